"""A change is advised plainly only where it is known to be safe. Else its condition comes first."""

import pytest

from pidbox_probe.advice.remedy import split_remedy
from pidbox_probe.calls.selection import Selection
from pidbox_probe.events import IDLE_REPLY_BINDINGS, LeakedReplies, WorkerSeen
from pidbox_probe.protocol.bodies import MSGPACK, PICKLE
from pidbox_probe.reports.bill import bill
from pidbox_probe.views.summary import summary

from ..findings.visits import Worker, asked, on_rabbitmq, on_redis, visit
from ..support import stories
from ..support.made import T0, answered, command, heartbeats, reply, sent_as
from .forms import lines_to_paste
from .scenes import blind_checks, gossiping, remedy_of, seen_on, stats

OLD, NEW = "5.6.3", "5.7.0"
PREFORK = ("prefork", OLD)
FLAGS = {"gossip": "--without-gossip", "heartbeats": "--heartbeat-interval 10"}


def rows(result, workers=None):
    return {row.cause: row for row in bill(result.snapshot, workers)}


def first_screen(result):
    lines = summary(result.snapshot, result.findings, False).splitlines()
    assert len(lines) <= 45 and max(map(len, lines)) <= 100
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("transport", "worker", "condition"),
    [
        ("redis", PREFORK, ""),
        ("redis", ("prefork", None, 1), ""),
        ("rabbitmq", ("thread", NEW), ""),
        ("rabbitmq", ("solo", NEW), ""),
        ("redis", ("solo", OLD), ""),
        ("rabbitmq", ("solo", OLD), "if prefetching: "),
        ("redis", ("thread", NEW), "if prefetching: "),
        ("redis", ("gevent", NEW), "if prefetching: "),
        ("rabbitmq", ("thread", None), "if prefork: "),
        ("rabbitmq", (None, OLD), "if prefork: "),
        ("redis", (None, NEW), "if prefork: "),
        ("redis", ("custom", NEW), "if prefork: "),
    ],
)
def test_fewer_events_are_advised_with_the_condition_first(transport, worker, condition):
    result = seen_on(transport, gossiping(PREFORK, worker))
    screen = first_screen(result)
    for cause, flag in FLAGS.items():
        assert f"  {condition}{flag}  " in screen
        for row in (rows(result)[cause], rows(result, 200)[cause]):
            assert row.change == condition + flag and row.saves_messages_per_s
            assert row.remedy.startswith("First check" if condition else f"Add {flag} to")
    before, flag, _ = remedy_of("gossip-load", result).partition(FLAGS["gossip"])
    assert flag and ("First check" in before) == bool(condition)


@pytest.mark.parametrize("worker", [("thread", OLD), ("gevent", NEW, 1), ("eventlet", OLD, 1)])
def test_fewer_events_are_not_advised_where_one_pool_needs_them(worker):
    events = gossiping(PREFORK, worker)
    if worker[0] != "thread":
        # With no task held for an ETA, its prefetch count shows the multiplier.
        events += answered(4, "scheduled", ["w@1"], result=[], routed=("w@0", "w@1"))
    result = seen_on("redis", events)
    said = first_screen(result) + summary(result.snapshot, result.findings, False, details=True)
    assert "The pool of w@1" in remedy_of("gossip-load", result)
    for cause, flag in FLAGS.items():
        assert flag not in said and f"{cause}: Leave gossip and heartbeats as they are" in said
        for row in (rows(result)[cause], rows(result, 200)[cause]):
            assert row.messages_per_s and not row.saves_messages_per_s
            assert flag not in row.change + row.remedy


def test_a_worker_that_the_selection_leaves_out_is_not_taken_to_be_safe():
    events = gossiping(PREFORK, ("thread", OLD))
    result = seen_on("redis", events, selection=Selection(workers=("w@0",)))
    assert rows(result)["gossip"].change == "if prefork: --without-gossip"


def test_beat_is_no_worker_whose_pool_or_name_matters():
    names = ["celery@a", "celerybeat@a"]
    workers = gossiping(PREFORK, PREFORK, names=["celery@a", "celery@b"])
    result = seen_on("redis", [*workers, *blind_checks([*names, "celery@b"])])
    assert result.snapshot.workers["celerybeat@a"].is_beat and result.snapshot.fleet_size == 2
    assert rows(result)["gossip"].change == FLAGS["gossip"]
    assert "ping celery@%h " in lines_to_paste(remedy_of("periodic-poller", result))[0]


def starts(revoked_ids):
    for t in range(1, 6):
        result = {"revoked": ["0" * 36] * revoked_ids, "clock": 123_456}
        yield from answered(t, "hello", result=result, arguments={"from_node": "w@a"})


def test_skipping_mingle_has_its_condition_first():
    result = seen_on("redis", starts(0))
    row = rows(result)["mingle"]
    assert row.change == "if no revokes: --without-mingle" and row.change in first_screen(result)
    first, second = split_remedy(remedy_of("mingle-storm", result))
    assert first.startswith("Read the log of w@a")
    for words in (row.remedy, second):
        assert words.startswith("First check that you never revoke") and "--without-mingle" in words


@pytest.mark.parametrize(
    "events",
    [
        [*starts(1)],
        [*starts(0), command(9, "revoke", arguments={"task_id": "a"})],
        [*starts(0), command(9, "revoke_by_stamped_headers")],
        [*starts(0), *answered(9, "revoked", result=["0" * 36] * 20)],
    ],
    ids=["in a hello's reply", "a revoke", "by headers", "in a list of them"],
)
def test_skipping_mingle_is_not_advised_beside_revokes(events):
    result = seen_on("redis", events)
    row = rows(result)["mingle"]
    assert not row.saves_messages_per_s
    assert "--without-mingle" not in row.change + row.remedy + remedy_of("mingle-storm", result)


def checked(names, pool="prefork", transport="rabbitmq", **options):
    events = [*gossiping(*[(pool, NEW)] * len(names), names=names), *blind_checks(names)]
    result = seen_on(transport, events, **options)
    return remedy_of("periodic-poller", result), rows(result)["liveness"].remedy


@pytest.mark.parametrize("transport", ["rabbitmq", "redis"])
def test_a_liveness_check_has_the_workers_own_name_and_namespace(transport):
    line = "sh -c 'timeout 50 probe ping mail@%h --namespace shop --timeout 10; test $? -ne 1'"
    for remedy in checked(["mail@a", "mail@b"], transport=transport, namespace="shop"):
        assert lines_to_paste(remedy) == [line] and "If it prints a pong" in remedy


def test_no_liveness_check_is_offered_to_paste_where_the_names_differ():
    for remedy in checked(["mail@a", "web@a"]):
        assert lines_to_paste(remedy) == [] and "such as mail@%h, web@%h" in remedy


@pytest.mark.parametrize("pool", ["prefork", "thread", "solo", "gevent", None])
def test_a_liveness_check_warns_first_of_a_pool_that_a_task_blocks(pool):
    for remedy in checked(["w@a", "w@b"], pool):
        assert ("Do not use a ping check with a solo pool" in remedy) == (
            pool not in ("prefork", "thread")
        )


@pytest.mark.parametrize(
    ("events", "id", "is_offered"),
    [
        (visit([Worker()], on_rabbitmq(ready=3, consumers=0)), "not-consuming", True),
        (visit([Worker(), Worker("w@b")], on_rabbitmq(consumers=1)), "not-consuming", False),
        (visit([Worker()], on_redis(ready=3)), "not-consuming", False),
        (visit([Worker(unstarted=1)], on_rabbitmq(ready=4)), "stalled-pool", False),
    ],
)
def test_consuming_is_offered_only_for_the_fault_that_it_finds(events, id, is_offered):
    remedy = remedy_of(id, seen_on("rabbitmq", events))
    assert "warm shutdown" in split_remedy(remedy)[0] and ("--consuming" in remedy) == is_offered


def unconsumed(next_task, *more):
    events = [*visit([Worker()], on_redis("render", ready=3, next_task=next_task)), *more]
    return split_remedy(remedy_of("unconsumed-queue", seen_on("redis", events)))


@pytest.mark.parametrize(
    ("next_task", "words"),
    [
        (
            "render",
            "Do not give this queue to a running worker. None of them knows its next task, render",
        ),
        ("nap", "Its next task, nap, is registered on w@a. The other tasks were not checked. Add"),
        (None, "It is not known whether the running workers have these tasks. Add this"),
        ("celery.chord_unlock", "It is not known"),
    ],
)
def test_an_unconsumed_queue_gets_its_own_worker_first(next_task, words):
    first, second = unconsumed(next_task)
    assert first.startswith("Start the worker that is meant") and "will crash the next" in first
    assert second.startswith(words)


def test_a_list_of_tasks_that_was_cut_does_not_show_that_one_is_missing():
    many = [f"task{n} [acks_late=False]" for n in range(1001)]
    assert unconsumed("task1000", *asked(20, "w@a", "registered", many))[1].startswith("It is not")


def hoarding(transport, pool, version):
    events = [
        *stories.look(5, {"w@a": (2, 6), "w@b": (0, 0)}),
        *answered(6, "stats", ["w@a"], result=stats(pool)),
        *heartbeats("w@a", 0, 8, version=version),
    ]
    return remedy_of("prefetch-hoarding", seen_on(transport, events, until=8))


@pytest.mark.parametrize(
    ("transport", "pool", "version", "settings"),
    [
        ("redis", "prefork", OLD, ["disable_prefetch"]),
        ("redis", "prefork", "5.5.3", ["prefetch_multiplier", "acks_late"]),
        ("rabbitmq", "prefork", NEW, ["prefetch_multiplier", "acks_late"]),
        ("redis", "thread", NEW, ["prefetch_multiplier", "acks_late"]),
        ("redis", "thread", OLD, []),
        ("redis", "gevent", NEW, []),
    ],
)
def test_a_smaller_prefetch_is_advised_only_for_a_pool_that_bears_it(
    transport, pool, version, settings
):
    remedy = hoarding(transport, pool, version)
    names = ("disable_prefetch", "prefetch_multiplier", "acks_late")
    assert [name for name in names if name in remedy] == settings
    assert remedy.index("First start a worker") < remedy.index("add a route for nap")


@pytest.mark.parametrize(
    ("transport", "limit"), [("redis", "visibility_timeout"), ("rabbitmq", "consumer_timeout")]
)
def test_late_acks_come_after_the_brokers_own_limit(transport, limit):
    remedy = hoarding(transport, "prefork", "5.3.6")
    assert remedy.index("safe to run twice") < remedy.index(limit) < remedy.index("task_acks_late")


@pytest.mark.parametrize("content_type", [PICKLE, MSGPACK])
def test_pickle_is_accepted_only_by_one_who_trusts_the_broker(content_type):
    events = [command(1, to=["w@a"], ticket="t"), sent_as(reply(1.1, "w@a", "t"), content_type)]
    remedy = remedy_of("serializer-mismatch", seen_on("redis", events))
    assert remedy.startswith("First check that you trust") == (content_type == PICKLE)
    assert "keep what is there" in remedy


@pytest.mark.parametrize(
    ("count", "options", "lines"),
    [(IDLE_REPLY_BINDINGS - 1, {}, 2), (IDLE_REPLY_BINDINGS, {}, 0), (1, {"locator": ()}, 0)],
    ids=["all unread", "some may still wait", "on an unknown Redis"],
)
def test_reply_lists_are_removed_only_if_nobody_waits_on_them(count, options, lines):
    names = tuple(f"k{n}.reply.celery.pidbox" for n in range(count))
    leaked = LeakedReplies(T0 + 5, "bindings", count, 50, names, "_kombu.binding.r")
    remedy = remedy_of("leaked-reply-queues", seen_on("redis", [leaked], **options))
    assert len(lines_to_paste(remedy)) == lines


@pytest.mark.parametrize(
    ("has_hello", "words"), [(False, "take --without-mingle off"), (True, "writable folder")]
)
def test_a_lost_revoke_is_kept_next_time_by_what_was_missing(has_hello, words):
    hello = command(39, "hello", source="fanout", arguments={"from_node": "w@new"})
    events = [
        command(10, "revoke", source="fanout", arguments={"task_id": "id-1"}),
        *[hello] * has_hello,
        WorkerSeen(T0 + 40, "heartbeat", "w@new", starting=True, pid=2),
    ]
    assert words in remedy_of("lost-revoke", seen_on("redis", events, until=45))
