import pytest

from ...support.made import command, findings

ID = "periodic-poller"


def polls(method, times, to=()):
    return [command(t, method, to, ticket=f"{method}{t}") for t in times]


@pytest.mark.parametrize(
    ("events", "name", "severity"),
    [
        (polls("enable_events", [0, 5, 10]), "Flower", "info"),
        (polls("ping", range(0, 40, 10), ["w@a"]), "a liveness probe", "info"),
        (polls("ping", range(0, 40, 10)), "an unaddressed liveness probe", "warning"),
        (polls("stats", range(4)) + polls("active_queues", range(4)), "an exporter", "info"),
    ],
)
def test_a_poller_is_named(events, name, severity):
    [finding] = findings(ID, events)
    assert (finding.subject, finding.severity) == (name, severity)


def test_few_or_uneven_calls_are_no_poller():
    assert findings(ID, polls("stats", [0, 10, 20])) == []
    assert findings(ID, polls("stats", [0, 1, 10, 13, 40, 42])) == []


def test_a_slow_poller_is_active_between_its_calls():
    events = polls("stats", range(0, 2400, 600))
    assert findings(ID, events, until=2900)[0].active
    assert not findings(ID, events, until=4000)[0].active
