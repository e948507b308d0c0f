import pytest

from ...support.made import findings
from ..outages import OLD_CODE, TWO_APPS
from ..visits import Worker, on_redis, visit

ID = "unregistered-task"


def test_a_sibling_ran_the_task_from_their_queue():
    [finding] = findings(ID, OLD_CODE)
    assert (finding.severity, finding.subject) == ("warning", "w@a")
    assert finding.evidence["missing"] == ["nap"]


@pytest.mark.parametrize(
    ("events", "severities"),
    [
        (TWO_APPS, ["warning"]),
        (visit([Worker(active=1)], on_redis(ready=1, next_task="render")), ["warning"]),
        (visit([Worker(), Worker("w@b", tasks=("nap", "new"))], on_redis()), ["info"]),
        (
            visit([Worker(), Worker("w@b", "mail", tasks=("mail",))], on_redis(), on_redis("mail")),
            [],
        ),
        (visit([Worker(active=1)], on_redis(ready=1, next_task="celery.chord_unlock")), []),
    ],
    ids=[
        "different apps",
        "next in the queue",
        "a deploy adds one",
        "other queues",
        "Celery's own",
    ],
)
def test_the_severity(events, severities):
    assert [one.severity for one in findings(ID, events)] == severities


def test_a_deploy_that_removes_a_task_which_once_ran():
    old = Worker(tasks=("nap", "kept"), started=5, up_since=-900)
    events = visit([old, Worker("w@new", tasks=("kept",), up_since=0)], on_redis())
    assert [one.severity for one in findings(ID, events)] == ["info"]


def test_a_shadow_name_is_no_task():
    # Its totals name a task that it has not registered.
    assert findings(ID, visit([Worker(tasks=("mail",), started=5)], on_redis())) == []
