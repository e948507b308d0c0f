import pytest

from pidbox_probe.events import WorkerSeen

from ...support.made import T0, findings, heartbeats
from ..visits import Worker, look, on_rabbitmq, on_redis, ping_reached, visit

WORKERS = [Worker(queue="emails")]
WAITING = visit(WORKERS, on_rabbitmq("email", ready=3, consumers=0))


def severities(events):
    return [one.severity for one in findings("unconsumed-queue", events)]


def test_it_gives_the_nearest_name():
    [finding] = findings("unconsumed-queue", WAITING)
    assert (finding.subject, finding.severity, finding.active) == ("email", "error", True)
    assert finding.evidence["nearest"] == ["emails"]
    assert "belong in emails" in finding.remedy


@pytest.mark.parametrize(
    "events",
    [
        visit(WORKERS, on_rabbitmq("email", consumers=0)),
        visit(WORKERS, on_rabbitmq("email", ready=3, consumers=1)),
        visit(WORKERS, on_redis("email", ready=3, has_tasks=False)),
        visit(WORKERS, on_redis("email", ready=3), then=[on_redis("email", ready=4, oldest="b")]),
    ],
    ids=["empty", "another's consumer", "not Celery's", "moving"],
)
def test_a_near_miss(events):
    assert severities(events) == []


@pytest.mark.parametrize(
    "events",
    [
        [*WAITING, WorkerSeen(T0 + 12, "heartbeat", "w@new", starting=True)],
        [*visit(WORKERS, on_redis("email", ready=3)), *heartbeats("w@silent", 0, 20)],
        visit(WORKERS, on_redis("email", ready=3, unacked=1)),
        visit(WORKERS, on_redis("email", ready=3, has_tasks=None)),
    ],
    ids=["deploy", "a silent worker", "something holds its tasks", "unreadable"],
)
def test_a_doubt_makes_it_info(events):
    assert severities(events) == ["info"]


@pytest.mark.parametrize(
    ("later", "is_active"),
    [
        (look(60, WORKERS, [], unchecked={"unconsumed-queue": "unless it is named"}), True),
        (look(60, WORKERS, []), False),
        (look(60, WORKERS, [on_rabbitmq("email", consumers=0)]), False),
        (look(60, [Worker(queue="email")], [on_redis("email", ready=3)]), False),
    ],
    ids=["out of sight", "deleted", "purged", "consumed"],
)
def test_it_ends_only_on_evidence(later, is_active):
    [finding] = findings("unconsumed-queue", [*WAITING, *later])
    assert finding.active == is_active


def test_what_a_killed_worker_held_is_no_sign_of_draining():
    killed = ping_reached(9, 1, ("w@a", "w@killed"))
    events = [killed, *heartbeats("w@a", 0, 20), *visit(WORKERS, on_redis("email", 3, unacked=1))]
    assert severities(events) == ["error"]
