"""Healthy set-ups that look like the outages of test_outages.py. None raises more than info."""

import signal

import pytest

from ..support.probe import alarms, found
from ..support.waiting import until
from .outages import send, start, states, visit, wait_unacked
from .staging import full, node

pytestmark = full


def quiet(probe, broker, *flags):
    report = visit(probe, broker, *flags)
    assert alarms(report) == []
    return report


def test_an_idle_fleet_is_all_clear(broker, new_fleet, probe):
    start(new_fleet(broker.url), "a", "b")
    report = quiet(probe, broker)
    assert report["verdict"]["is_all_clear"] and states(report) == {"celery": "empty"}
    assert set(report["worker_states"].values()) == {"answering"}


def test_a_busy_fleet_is_said_to_be_backed_up(broker, new_fleet, probe):
    fleet = start(new_fleet(broker.url), "a", concurrency=2)
    send(fleet, "nap", 0.5, count=300)
    report = quiet(probe, broker, "--stuck-after", 3)
    assert "backed up in queue celery" in report["verdict"]["text"].partition(". ")[0]
    assert report["queues"]["celery"]["ready_state"] == "flowing"
    assert "There is nothing to do" not in report["verdict"]["first_step"]


def test_a_retry_is_no_repeat(broker, new_fleet, probe):
    fleet = start(new_fleet(broker.url, fleet_outages=True), "a", "b")
    send(fleet, "retrying")
    quiet(probe, broker, "--watch", 1, "--visits", 3)


def test_a_clean_shutdown_is_no_repeat(broker, new_fleet, probe):
    fleet = start(new_fleet(broker.url, task_acks_late=True), "old")
    send(fleet, "nap", 3)
    send(fleet, "hold", "never")
    send(fleet, "nap", 0, countdown=900)
    fleet.wait_for(node("old"), "taken", 3)
    fleet.workers[node("old")].process.send_signal(signal.SIGTERM)
    fleet.workers[node("old")].process.wait(60)
    start(fleet, "new").wait_for(node("new"), "taken", 2)
    quiet(probe, broker)


@pytest.mark.parametrize("version", ["newest", "5.3", "4.4"])
def test_tasks_held_for_a_rate_limit_or_an_eta(redis, version, new_fleet, probe):
    # A binding that a killed worker left must not make them look stranded.
    fleet = start(new_fleet(redis.url, version), "killed", queue="other")
    fleet.workers[node("killed")].kill()
    start(start(fleet, "limited", queue="limited"), "eta", queue="eta")
    send(fleet, "limited", count=3, queue="limited")
    send(fleet, "nap", 0, count=3, countdown=900, queue="eta")
    wait_unacked(redis, 5)
    report = quiet(probe, redis)
    assert states(report) == {"limited": "rate-limited", "eta": "scheduled"}


def test_celery_batches(broker, new_fleet, probe):
    fleet = new_fleet(broker.url, "5.3", fleet_batches=True, worker_prefetch_multiplier=0)
    send(start(fleet, "a"), "batch", count=6)
    wait_unacked(broker, 6)
    assert states(quiet(probe, broker)) == {"celery": "batched"}


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_draining_worker_beside_its_successor(broker, pool, new_fleet, probe):
    fleet = start(new_fleet(broker.url, task_acks_late=True), "old", pool=pool)
    send(fleet, "hold", "never", count=2)
    wait_unacked(broker, 2)
    old = fleet.workers[node("old")]
    old.process.send_signal(signal.SIGTERM)
    until(lambda: "Warm shutdown" in old.log.read_text(), "the shutdown to begin")
    start(fleet, "new", pool=pool)
    report = visit(probe, broker)
    assert found(report, "stranded-tasks") == []
    # A gevent worker still answers, and it does hold a task that the new one could run.
    assert alarms(report) == ([("prefetch-hoarding", node("old"))] if pool == "gevent" else [])


@pytest.mark.parametrize("queue", ["celery", "theirs"])
def test_a_second_fleet_in_the_same_db(broker, queue, new_fleet, probe):
    settings = {"control_exchange": "other", "event_exchange": "other-events"}
    other = start(new_fleet(broker.url, task_acks_late=True, **settings), "theirs", queue=queue)
    send(other, "hold", "never", count=4, queue=queue)
    wait_unacked(broker, 4, queue)
    start(new_fleet(broker.url), "ours")
    quiet(probe, broker)


def test_a_limit_on_tasks_with_an_eta(broker, new_fleet, probe):
    fleet = start(new_fleet(broker.url, worker_eta_task_limit=4), "a")
    send(fleet, "nap", 0, count=10, countdown=900)
    wait_unacked(broker, 4)
    quiet(probe, broker)


def test_a_child_that_takes_long_to_exit(broker, new_fleet, probe):
    fleet = new_fleet(broker.url, fleet_child_exit_s=40)
    start(fleet, "a", flags=["--max-tasks-per-child", "1"])
    send(fleet, "nap", 0, count=10)
    fleet.wait_for(node("a"), "started", 1)
    quiet(probe, broker)


def test_children_that_are_replaced_after_each_task(redis, new_fleet, probe):
    fleet = start(new_fleet(redis.url), "a", concurrency=2, flags=["--max-tasks-per-child", "1"])
    send(fleet, "nap", 0.1, count=600)
    quiet(probe, redis, "--watch", 1, "--visits", 5)


def test_a_solo_pool_with_a_large_prefetch(vhost, new_fleet, probe):
    fleet = start(
        new_fleet(vhost.url, worker_prefetch_multiplier=200), "a", pool="solo", flags=["-E"]
    )
    send(fleet, "nap", 0.5, count=200)
    quiet(probe, vhost)
