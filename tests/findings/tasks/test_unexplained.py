import pytest

from pidbox_probe.events import WorkerGone, WorkerSeen
from pidbox_probe.reports.verdict import verdict
from pidbox_probe.views.findings_text import headline

from ...support.made import T0, command, findings, heartbeats, in_order, run
from .. import outages
from ..visits import Worker, holding, on_rabbitmq, on_redis, taken, visit, visits

ID = "unexplained"


def severities(events, **options):
    return [one.severity for one in findings(ID, events, **options) if one.active]


def first_line(events):
    snapshot, found, _ = run(in_order(events))
    return headline(verdict(snapshot, found))


def test_what_no_rule_explains_is_a_warning_with_its_figures():
    [finding] = findings(ID, outages.IDLE_BESIDE_A_BACKLOG)[:1]
    assert (finding.severity, finding.evidence["ready"], finding.evidence["active"]) == (
        "warning",
        9,
        0,
    )


def test_a_consumer_that_neither_answers_nor_takes_tasks():
    unseen = {"unchecked": {"stalled-monitor": "without --management-url"}}
    assert severities(visit([], on_rabbitmq(ready=9), **unseen)) == ["warning"]


@pytest.mark.parametrize(
    ("workers", "queue", "excused_s"),
    [
        ([Worker(child_is_up=False)], on_redis(ready=9), 60),
        ([Worker()], holding(taken("a", -50)), 600),
    ],
    ids=["a child starts", "a worker drains"],
)
def test_a_passing_reason_counts_only_for_its_time(workers, queue, excused_s):
    assert severities(visits(workers, queue, until=excused_s - 10), until=900) == ["info"]
    assert severities(visits(workers, queue, until=excused_s + 40), until=900) == ["warning"]


def test_a_deploy_is_no_excuse_for_ever():
    starts = [WorkerSeen(T0 + t, "heartbeat", f"w@{t}", starting=True) for t in range(5, 100, 20)]
    events = [*starts, *visits([], on_rabbitmq(ready=9, consumers=0), until=101)]
    assert [one.severity for one in findings("unconsumed-queue", events, until=110)] == ["error"]


def test_a_worker_that_vanished():
    events = [*heartbeats("w@b", 0, 10, pid=3), *visit([Worker()], on_redis(), t=60)]
    [finding] = findings(ID, events)
    assert (finding.subject, finding.severity, finding.active) == ("w@b", "warning", True)
    [later] = findings(ID, [*events, *visit([Worker()], on_redis(), t=800)], until=900)
    assert not later.active


def test_a_worker_that_answers_has_not_vanished_though_its_heartbeat_is_late():
    def visited(t, workers):
        return [command(t - 1, "ping", source="inquiry"), *visit(workers, on_redis(), t=t)]

    events = [*heartbeats("w@a", 0, 10, pid=7), *visited(14, [Worker()])]
    assert findings(ID, events) == []
    [finding] = findings(ID, [*events, *visited(60, [])])
    assert (finding.key, finding.active) == ("unexplained/vanished/w@a", True)


def test_a_heartbeat_may_follow_a_goodbye():
    goodbye = WorkerGone(T0 + 6.5, "heartbeat", "w@b", 3)
    events = [*heartbeats("w@b", 0, 10, pid=3), goodbye, *visit([Worker()], on_redis(), t=60)]
    assert findings(ID, events) == []


def test_a_rate_limit_that_blocks_other_tasks():
    def watched(next_task):
        queue = holding(*(taken(id, 0) for id in "abcd"), ready=7, next_task=next_task)
        events = visits([Worker(rate_limit="1/h", started=1)], queue, until=400)
        return severities(events, until=500)

    assert (watched("nap"), watched("celery.other")) == ([], ["warning"])


def test_a_window_that_cuts_a_visit():
    events = visit([Worker(active=1)], on_redis(ready=494))
    first_look = [one for one in events if one.t < T0 + 12]
    assert first_line(first_look).startswith("INFO: 494 tasks are backed up")
    assert findings(ID, [one for one in events if one.t > T0 + 12]) == []


def test_a_count_that_the_broker_cannot_show_is_not_unexplained():
    snapshot, found, _ = run(in_order(visit([Worker()], on_rabbitmq())))
    assert found == [] and snapshot.states.queues["celery"].unacked_state == "not-checked"


@pytest.mark.parametrize(
    ("events", "start"),
    [
        (visit([Worker()], on_redis()), "OK"),
        (visit([Worker(starts=9)], on_redis(ready=494)), "INFO: 494 tasks are backed up"),
        (
            visit(
                [Worker(rate_limit="1/h", started=1)],
                holding(*(taken(id, 0) for id in "abcd"), ready=7),
            ),
            "INFO: 7 tasks are backed up in queue celery. Tasks that a rate limit",
        ),
        (
            visit([Worker(), Worker("w@b", tasks=("nap", "new"))], on_redis()),
            "INFO: The workers of a queue have different tasks",
        ),
        (
            [outages.limits(max_bytes=10**6), *visit([], on_rabbitmq(ready=3, consumers=0))],
            "ERROR: Redis is full",
        ),
    ],
    ids=["idle", "busy", "limited", "a deploy", "the broker is the cause"],
)
def test_the_first_line(events, start):
    assert first_line(events).startswith(start)
