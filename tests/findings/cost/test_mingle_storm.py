import pytest

from ...support.made import answered, command, findings

ID = "mingle-storm"


def hellos(nodes, every_s):
    return [command(n * every_s, "hello", arguments={"from_node": x}) for n, x in enumerate(nodes)]


def heavy(ids):
    return answered(1, "hello", result={"revoked": ["x" * 36] * ids})


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (hellos(map(str, range(20)), 1), "hello (mingle) 20 times"),
        (hellos(["w@a"] * 5, 10), "w@a said hello 5 times"),
        ([*heavy(9000)], "9,000 revoked ids"),
    ],
)
def test_each_cause(events, cause):
    [finding] = findings(ID, events)
    assert cause in finding.summary


def test_just_short_of_each():
    assert findings(ID, hellos(map(str, range(19)), 1)) == []
    assert findings(ID, hellos(["w@a"] * 5, 16)) == []
    assert findings(ID, heavy(8000)) == []
