"""Stages a fault on real workers, follows its remedy, and checks that only the fault has gone."""

import re
import signal
import subprocess
import sys

import amqp
import pytest

from pidbox_probe.advice.remedy import split_remedy

from ..inquiry import staging
from ..support.brokers import kill_group
from ..support.probe import alarms, found
from ..support.waiting import until
from .forms import lines_to_paste

pytestmark = pytest.mark.full

WELL, ILL = staging.node("well"), staging.node("ill")
WARM_RESTART = "through its supervisor, such as systemd or Kubernetes, with a warm shutdown"


def remedy(report, id):
    [finding] = found(report, id)
    return finding["remedy"]


def check_cured(operator, probe, *flags, **options):
    operator.check_no_harm(**options)
    assert alarms(probe.doctor(operator.broker.url, *flags)) == []


def test_a_queue_whose_tasks_no_running_worker_has(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(WELL)
    operator.send(20, "render", task="render")
    said = remedy(probe.doctor(broker.url, "-Q", "render"), "unconsumed-queue")
    warning = (
        "None of them knows its next task, render"
        if operator.is_redis
        else "It is not known whether"
    )
    operator.follow(said, "Start the worker that is meant", "must have these tasks", warning)
    operator.start(ILL, queues=["render"], fleet_renders=True)
    check_cured(operator, probe, "-Q", "render")


def test_a_queue_whose_task_crashed_its_worker(broker, new_operator, probe):
    operator = new_operator(broker, fleet_renders="with a bug", visibility_timeout=3600)
    operator.start(WELL)
    operator.start(ILL, queues=["render"])
    operator.send(8, "render", task="render")
    operator.fleet.workers[ILL].process.wait(60)
    said = remedy(probe.doctor(broker.url, "-Q", "render"), "unconsumed-queue")
    operator.read(split_remedy(said)[0], "meant for this queue", "will crash the next worker too")
    operator.follow(said, "only if", "none of them crashes a worker")
    # Only this one returns the crashed worker's tasks early, or they would move under `doctor`.
    early = {"visibility_timeout": 3}
    operator.start(ILL, queues=["render"], fleet_renders="mended", broker_transport_options=early)
    check_cured(operator, probe, "-Q", "render")


def test_a_queue_that_was_taken_off_its_worker(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(WELL, queues=["other"])
    operator.start(ILL, queues=[])
    operator.send(5)
    said = remedy(probe.doctor(broker.url), "unconsumed-queue")
    operator.follow(said, "with celery among its -Q")
    operator.restart(ILL, queues=["celery"])
    check_cured(operator, probe)


def test_a_lost_consumer(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(WELL, queues=["other"])
    operator.start(ILL)
    staging.lose_consumer(broker, operator.fleet, "ill")
    operator.send(8)
    # Its liveness check is for the worker's own host, which this is not.
    operator.read(remedy(probe.doctor(broker.url), "not-consuming"), WARM_RESTART)
    operator.restart(ILL)
    check_cured(operator, probe)


def test_a_stalled_pool(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(WELL, queues=["other"])
    operator.start(ILL)
    staging.stop_children(operator.fleet, "ill")
    operator.send(8)
    operator.follow(remedy(probe.doctor(broker.url), "stalled-pool"), WARM_RESTART)
    operator.restart(ILL)
    check_cured(operator, probe)


def test_the_restart_costs_a_worker_that_was_wrongly_suspected_no_task(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(ILL)
    operator.send(1, seconds=3)
    operator.send(8)
    operator.fleet.wait_for(ILL, "started", 1)
    operator.restart(ILL)
    check_cured(operator, probe)


def test_a_deaf_worker(redis, new_operator, probe):
    operator = new_operator(redis)
    operator.start(WELL, ILL)

    def patterns():
        return sum(int(one["psub"]) for one in redis.client.client_list())

    before = patterns()
    operator.fleet.cast("lose_mailbox", ILL)
    until(lambda: patterns() < before, "the subscription to end")
    operator.follow(remedy(probe.doctor(redis.url), "deaf-worker"), WARM_RESTART)
    operator.send(10, seconds=0.5)
    operator.restart(ILL)
    check_cured(operator, probe)


def test_a_frozen_worker(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(WELL, ILL)
    operator.fleet.workers[ILL].process.send_signal(signal.SIGSTOP)
    # Its line would wait for a minute.
    operator.read(remedy(probe.doctor(broker.url, "-d", ILL), "silent-worker"), WARM_RESTART)
    # Not sooner: Redis would answer its last BRPOP, and the freeze itself would lose that task.
    operator.send(10)
    operator.restart(ILL)
    check_cured(operator, probe)


def test_a_solo_pool_that_answers_late(vhost, new_operator, probe):
    operator = new_operator(vhost)
    operator.start(WELL, queues=["other"])
    operator.start(ILL, pool="solo")
    vhost.trace()

    def watch_a_ping():
        tap = probe.listen(vhost.url)
        operator.send(1, seconds=4)
        operator.fleet.wait_for(ILL, "started", 1)
        operator.fleet.call("ping", ILL, timeout=1)
        operator.check_no_harm()
        tap.wait_for('"kind":"reply"', where="recording")
        return tap.report()

    operator.follow(remedy(watch_a_ping(), "late-reply"), "`--pool prefork --concurrency 1`")
    operator.restart(ILL, pool="prefork", concurrency=1)
    assert alarms(watch_a_ping()) == []


def test_two_workers_with_one_name(redis, new_operator, probe):
    operator = new_operator(redis)
    operator.start(WELL, ILL)
    first = operator.fleet.workers[ILL]
    operator.start(ILL)
    operator.follow(remedy(probe.doctor(redis.url), "duplicate-node-name"), "set -n to a name")
    operator.send(10, seconds=0.5)
    operator.stop(ILL)
    operator.start("two@host")
    operator.fleet.workers[ILL] = first
    check_cured(operator, probe)


def test_a_killed_workers_mailbox(redis, new_operator, probe):
    operator = new_operator(redis)
    operator.start(WELL, ILL)
    operator.fleet.workers[ILL].kill()
    operator.send(5)
    said = remedy(probe.doctor(redis.url), "stale-mailbox")
    operator.start(ILL)
    # Followed late, when the worker is back.
    operator.follow(said, "start them again")
    operator.check_no_harm()
    assert redis.client.scard("_kombu.binding.celery.pidbox") == 2
    assert probe.doctor(redis.url)["findings"] == []


@pytest.mark.parametrize("version", ["newest", "5.3"])
def test_a_hoarder_with_a_smaller_prefetch(broker, version, new_operator, probe):
    operator = new_operator(broker, version, visibility_timeout=3600)
    operator.start(ILL)

    def visit_under_load():
        operator.fleet.hold(1)
        operator.fleet.wait_for(ILL, "started", 1)
        operator.send(3)
        operator.start(WELL)
        return probe.doctor(broker.url, "--ask-reserved")

    said = remedy(visit_under_load(), "prefetch-hoarding")
    settings = {"worker_prefetch_multiplier": 1, "task_acks_late": True}
    if operator.is_redis and version == "newest":
        settings = {"worker_disable_prefetch": True}
    operator.follow(said, *settings)
    operator.fleet.gate.touch()
    operator.check_no_harm()
    operator.stop(WELL)
    operator.restart(ILL, **settings)
    operator.fleet.gate.unlink()
    assert alarms(visit_under_load()) == []
    # The long task still runs, and none waits behind it.
    until(lambda: len(operator.ended(operator.fleet.workers[WELL])) == 3, "the short tasks")
    operator.fleet.gate.touch()
    check_cured(operator, probe)


def test_a_hoarder_whose_pool_needs_its_prefetch(broker, new_operator, probe):
    operator = new_operator(broker, "5.3", visibility_timeout=3600)
    operator.start(ILL, pool="threads")
    operator.fleet.hold(1)
    operator.fleet.wait_for(ILL, "started", 1)
    operator.send(3)
    operator.start(WELL)
    said = remedy(probe.doctor(broker.url, "--ask-reserved"), "prefetch-hoarding")
    assert "prefetch" not in said
    operator.follow(said, "First start a worker", "add a route for hold to your task_routes")
    operator.fleet.gate.touch()
    operator.check_no_harm()
    operator.fleet.gate.unlink()
    operator.start("slow@host", queues=["slow"])
    operator.fleet.settings["task_routes"] = {"hold": {"queue": "slow"}}
    operator.fleet.hold(1)
    operator.fleet.wait_for("slow@host", "started", 1)
    labels = operator.send(3)
    until(lambda: operator.ended().issuperset(labels), "the short tasks")
    assert alarms(probe.doctor(broker.url, "--ask-reserved")) == []
    operator.fleet.gate.touch()
    operator.check_no_harm()


def test_a_lost_revoke(broker, new_operator, probe, tmp_path):
    operator = new_operator(broker)
    operator.start(ILL, queues=[], mingle=True)
    tap = probe.listen(broker.url)
    with operator.fleet.client() as app:
        revoked = app.send_task("mark", ["revoked"]).id
    operator.send(5)
    operator.fleet.call("revoke", arguments={"task_id": revoked})
    operator.restart(ILL)
    beats = tap.recording.read_text().count('"kind":"worker_seen"')
    tap.wait_for('"kind":"worker_seen"', beats + 2, where="recording")
    said = remedy(tap.report(), "lost-revoke")
    operator.follow(said, "with this fleet's -A and broker", "own --statedb")
    operator.restart(ILL, add=["--statedb", tmp_path / "state"])
    words = re.search(r"`(control revoke .+)`", said)[1]
    assert operator.run(f"celery -A fleet_app {words} --timeout 5").returncode == 0
    operator.restart(ILL, queues=["celery"])
    check_cured(operator, probe)
    assert "revoked" not in operator.ended()


def test_replies_in_another_serializer(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(WELL, task_serializer="msgpack")
    operator.send(5, seconds=0.5)

    def visit(**settings):
        return probe.json("doctor", "-A", "fleet_app", env=operator.fleet.env(**settings))

    said = remedy(visit(), "serializer-mismatch")
    operator.follow(said, "Add msgpack to the caller's accept_content")
    mended = {"accept_content": ["json", "msgpack"]}
    assert operator.fleet.call("ping", settings=mended) == [{WELL: {"ok": "pong"}}]
    assert alarms(visit(**mended)) == []
    operator.check_no_harm()


def test_commands_in_another_serializer(vhost, new_operator, probe):
    operator = new_operator(vhost)
    theirs = {"task_serializer": "msgpack", "accept_content": ["msgpack"]}
    operator.start(WELL, **theirs)
    vhost.trace()

    def watch(*callers):
        tap = probe.listen(vhost.url)
        for settings in callers:
            operator.fleet.call("ping", timeout=2, settings=settings)
        operator.send(2, seconds=4, settings=theirs)
        operator.check_no_harm(settings=theirs)
        return tap.report()

    said = remedy(watch(theirs, {}, theirs), "serializer-mismatch")
    operator.follow(said, "Give the caller the workers' own task_serializer, msgpack")
    assert alarms(watch(theirs, theirs)) == []


def waiting_caller(operator):
    command = [sys.executable, "-m", "celery", "-A", "fleet_app", "inspect", "ping", "-t", "90"]
    bindings = "_kombu.binding.reply.celery.pidbox"
    before = operator.broker.client.scard(bindings)
    caller = subprocess.Popen([*command, "-d", ILL], env=operator.fleet.env())
    until(lambda: operator.broker.client.scard(bindings) > before, "the caller's binding")
    return caller


def test_a_reply_list_is_removed_and_a_waiting_caller_is_still_answered(redis, new_operator, probe):
    operator = new_operator(redis)
    operator.start(WELL, ILL)
    redis.client.sadd(
        "_kombu.binding.reply.celery.pidbox", "k\x06\x16\x06\x16k.reply.celery.pidbox"
    )
    redis.client.lpush("k.reply.celery.pidbox", "a reply")
    worker = operator.fleet.workers[ILL].process
    worker.send_signal(signal.SIGSTOP)
    operator.send(5)
    with waiting_caller(operator) as caller:
        said = remedy(probe.doctor(redis.url), "leaked-reply-queues")
        assert len(lines_to_paste(said)) == 2
        operator.follow(said)
        worker.send_signal(signal.SIGCONT)
        assert caller.wait(60) == 0
    check_cured(operator, probe)


def test_queues_of_a_dead_caller_and_a_dead_monitor_are_removed(vhost, new_operator, probe):
    operator = new_operator(vhost)
    operator.start(WELL)
    with vhost.channel() as channel:
        channel.queue_declare("k.reply.celery.pidbox", durable=True, auto_delete=False)
        expiry = {"x-expires": 600_000}
        channel.queue_declare("celeryev.1", durable=True, auto_delete=False, arguments=expiry)
        channel.queue_bind("celeryev.1", "celeryev", "#")
    staging.wait_until_listed(vhost, "celeryev.1", lambda queue: queue.get("messages_ready"))
    flags = staging.with_all_sources(vhost)
    report = probe.doctor(vhost.url, *flags)
    operator.send(5, seconds=1)
    for id in ("leaked-reply-queues", "stalled-monitor"):
        operator.follow(remedy(report, id), "on the broker's host", "delete_queue")
    check_cured(operator, probe, *flags)


def test_a_monitor_that_has_stopped_reading(vhost, new_operator, probe):
    operator = new_operator(vhost, event_queue_ttl=600)
    operator.start(WELL, flags=["-E"])
    monitor = operator.fleet.start_monitor()
    monitor.send_signal(signal.SIGSTOP)
    with vhost.channel() as channel:
        # More than the network's buffers hold.
        for _ in range(1500):
            channel.basic_publish(amqp.Message("x" * 20_000), "celeryev", "task.filler")
    queue = f"celeryev.{monitor.pid}"
    staging.wait_until_listed(vhost, queue, lambda row: row.get("messages_ready", 0) >= 100)
    flags = staging.with_all_sources(vhost)
    operator.send(5, seconds=1)
    said = remedy(probe.doctor(vhost.url, *flags), "stalled-monitor")
    operator.follow(said, "Restart the monitor")
    kill_group(monitor)
    operator.fleet.start_monitor()
    until(lambda: queue not in vhost.names("queues"), "the old queue to go")
    check_cured(operator, probe, *flags)


def test_a_long_list_of_revoked_ids(vhost, new_operator, probe, monkeypatch):
    operator = new_operator(vhost)
    operator.start(WELL)
    vhost.trace()

    def revoke_many_and_ask():
        tap = probe.listen(vhost.url)
        operator.fleet.cast("revoke", task_id=[f"{n:036}" for n in range(4000)])
        operator.fleet.call("revoked")
        tap.wait_for('"kind":"reply"', where="recording")
        return tap.report()

    said = remedy(revoke_many_and_ask(), "large-reply")
    operator.follow(said, "how many revoked tasks can be waiting", "CELERY_WORKER_REVOKES_MAX")
    monkeypatch.setenv("CELERY_WORKER_REVOKES_MAX", "500")
    operator.send(5, seconds=0.5)
    operator.restart(WELL)
    assert found(revoke_many_and_ask(), "large-reply") == []
    operator.check_no_harm()


def test_workers_in_two_time_zones(redis, new_operator, probe, monkeypatch):
    operator = new_operator(redis, "5.3")
    monkeypatch.setenv("TZ", "EAST-3")
    operator.start(ILL)
    monkeypatch.setenv("TZ", "UTC")
    operator.start(WELL)
    operator.follow(remedy(probe.doctor(redis.url), "clock-skew"), "If no task", "the same TZ")
    operator.send(5, countdown=3)
    operator.restart(ILL)
    operator.check_no_harm()
    assert probe.doctor(redis.url)["findings"] == []
