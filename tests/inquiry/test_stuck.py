"""Each reason why a task does not run, on real workers."""

import os
import signal

import celery
import pytest

from ..support.capture import Capture
from ..support.probe import alarms, found
from ..support.waiting import until
from . import staging
from .rights import least
from .staging import full, is_redis, launch, node, ping_all, pools, with_all_sources


@pools
def test_each_fault_is_named(broker, pool, new_fleet, probe):
    fleet = new_fleet(broker.url)
    launch(fleet, "lost", pool)
    launch(fleet, "emails", pool, fleet_clock_skew_s=120)
    launch(fleet, "stalled", "prefork")
    fleet.wait_ready()
    staging.lose_consumer(broker, fleet, "lost")
    staging.stop_children(fleet, "stalled")
    for queue, count in (("lost", 5), ("stalled", 8), ("email", 3)):
        fleet.nap(count, queue=queue)
    fleet.wait_for(node("stalled"), "taken", 4)
    staging.wait_until_listed(broker, "email", lambda queue: queue.get("messages_ready"))

    url = least(broker, "doctor") if is_redis(broker) else broker.url
    report = probe.doctor(url, *with_all_sources(broker), "-o", "visit.jsonl")

    assert alarms(report) == [
        ("clock-skew", node("emails")),
        ("not-consuming", node("lost")),
        ("stalled-pool", node("stalled")),
        ("unconsumed-queue", "email"),
    ]
    assert all(finding["active"] for finding in report["findings"])
    assert node("lost") in report["verdict"]["text"]
    assert found(report, "not-consuming")[0]["evidence"]["ready"] == broker.ready("lost") == 5
    assert found(report, "unconsumed-queue")[0]["evidence"]["nearest"] == ["emails"]
    assert report["workers"][node("emails")]["clock_skew_s"] == pytest.approx(120, abs=2)
    assert (
        report["answer"]
        == "3 of 3 known workers answered. Tasks: 0 running, 12 waiting in 4 queues."
    )
    assert alarms(probe.json("report", "visit.jsonl")) == alarms(report)
    # The second look lists no tasks.
    asked = {method: row["commands"] for method, row in report["methods"].items()}
    assert (asked["stats"], asked["active"], asked.get("reserved")) == (2, 2, None)

    # A liveness check needs proof, which only RabbitMQ's count of consumers gives.
    ping_all(probe, broker.url, {"lost": 0 if is_redis(broker) else 1, "stalled": 0, "emails": 0})
    assert "pong" in probe("ping", node("lost"), "-b", broker.url).stdout


@full
@pools
@pytest.mark.parametrize("kind", ["redis", "3", "4"])
def test_a_lost_consumer_beside_a_healthy_sibling(
    kind, pool, new_redis, rabbitmq, new_fleet, probe
):
    broker = new_redis() if kind == "redis" else rabbitmq(kind).vhost()
    fleet = new_fleet(broker.url)
    for case in ("lost", "well"):
        launch(fleet, case, pool, queue="shared")
    fleet.wait_ready()
    staging.lose_consumer(broker, fleet, "lost")
    staging.wait_until_listed(broker, "shared", lambda queue: queue.get("consumers") == 1)

    either = [("not-consuming", f"1 of {node('lost')}, {node('well')}")]
    report = probe.doctor(broker.url)
    assert alarms(report) == either
    assert "does not say which" in found(report, "not-consuming")[0]["summary"]
    ping_all(probe, broker.url, {"lost": 0, "well": 0})
    named = [("not-consuming", node("lost"))]
    if not is_redis(broker):
        # Nothing ties a gevent worker to its second connection but the host, which these share.
        expected = either if pool == "gevent" else named
        assert alarms(probe.doctor(broker.url, *with_all_sources(broker))) == expected

    visit = probe.start("doctor", "-b", broker.url, "-o", ...)
    visit.wait_for('"kind":"looked"', where="recording")
    fleet.nap(3, queue="shared")
    assert alarms(visit.end(None).report()) == named

    fleet.hold(10, queue="shared")
    fleet.wait_for(node("well"), "started", 4)
    assert alarms(probe.doctor(broker.url)) == named
    ping_all(probe, broker.url, {"lost": 0, "well": 0})


@full
def test_the_liveness_check_is_small(broker, new_fleet, probe):
    fleet = new_fleet(broker.url)
    for case in ("lost", "well"):
        launch(fleet, case, "threads")
    staging.lose_consumer(broker, fleet.wait_ready(), "lost")
    fleet.nap(5, queue="lost")
    fleet.forget()
    said = ping_all(probe, broker.url, {"lost": 0 if is_redis(broker) else 1})
    truth = fleet.truth()
    if is_redis(broker):
        assert truth[node("lost")]["handled"] == 1 and "was not checked" in said["lost"]
    else:
        assert (truth[node("lost")]["handled"], truth[node("well")]["received"]) == (5, 0)


@full
def test_a_stalled_pool_that_has_emptied_its_queue(broker, new_fleet, probe):
    fleet = new_fleet(broker.url)
    launch(fleet, "stalled", "prefork")
    children = staging.stop_children(fleet.wait_ready(), "stalled")
    fleet.nap(2, queue="stalled")
    fleet.wait_for(node("stalled"), "taken", 2)
    staging.wait_until_listed(broker, "stalled", lambda q: q.get("messages_unacknowledged") == 2)
    if not is_redis(broker):
        plain = probe.doctor(broker.url)
        assert alarms(plain) == []
        assert "--management-url" in plain["checks"]["not_checked"]["stalled-pool"]
    ping_all(probe, broker.url, {"stalled": 0})

    flags = (*with_all_sources(broker), "--watch", 1, "--metrics", "127.0.0.1:0", "-o", ...)
    watch = probe.start("doctor", "-b", broker.url, *flags)
    watch.wait_for('"is_second":true', where="recording")
    os.kill(children[0], signal.SIGCONT)
    fleet.wait_for(node("stalled"), "started", 2)
    looks = watch.recording.read_text().count('"kind":"looked"')
    report = watch.wait_for('"kind":"looked"', looks + 2, where="recording").report()
    [finding] = found(report, "stalled-pool")
    assert (finding["subject"], finding["active"]) == (node("stalled"), False)
    assert "reserved" not in report["methods"]


@full
@pools
def test_cancel_consumer_on_every_worker(broker, pool, new_fleet, probe):
    fleet = new_fleet(broker.url).start(node("a"), node("b"), pool=pool)
    fleet.call("cancel_consumer", arguments={"queue": "celery"})
    if is_redis(broker):
        until(lambda: not any("b" in one["flags"] for one in broker.client.client_list()))
    staging.wait_until_listed(broker, "celery", lambda queue: queue.get("consumers") == 0)
    until(lambda: not any(r for one in fleet.call("active_queues") for r in one.values()))
    fleet.nap(5)
    report = probe.doctor(broker.url)
    assert alarms(report) == [("unconsumed-queue", "celery")]
    [finding] = found(report, "unconsumed-queue")
    assert "cancel_consumer" in finding["summary"]
    assert "was not checked" in ping_all(probe, broker.url, {"a": 0})["a"]


@full
def test_plain_amqp_needs_the_queues_name(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url, task_routes={"nap": {"queue": "mail"}}).start(node("a"))
    fleet.nap(2)
    text = " ".join(probe("doctor", "-b", vhost.url).stdout.split())
    assert "Not fully checked: unconsumed queues" in text and "Add --management-url" in text
    expected = [("unconsumed-queue", "mail")]
    assert alarms(probe.doctor(vhost.url, "-Q", "mail")) == expected
    assert alarms(probe.json("doctor", "-A", "fleet_app", env=fleet.env())) == expected


@pytest.mark.parametrize("pool", ["prefork", pytest.param("threads", marks=full)])
@pytest.mark.skipif(
    celery.VERSION < (5, 7), reason="an old kombu keeps a cancelled consumer's subscription"
)
def test_a_worker_that_has_lost_its_subscription_is_deaf(redis, pool, new_fleet, probe):
    fleet = new_fleet(redis.url).start(node("deaf"), node("well"), pool=pool)

    def patterns():
        return sum(int(one["psub"]) for one in redis.client.client_list())

    before = patterns()
    fleet.cast("lose_mailbox", node("deaf"))
    until(lambda: patterns() < before, "the subscription to end")
    assert alarms(probe.doctor(redis.url)) == [("deaf-worker", node("deaf"))]


@full
@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_celery_5_3_goes_deaf_when_redis_restarts(redis, pool, new_fleet, probe):
    fleet = new_fleet(redis.url, "5.3").start(node("deaf"), pool=pool, mingle=True)
    for _ in range(12):
        redis.restart()
        with redis.client.pubsub() as heartbeats:
            heartbeats.subscribe("/0.celeryev/worker.heartbeat")
            for _ in range(2):
                until(lambda: heartbeats.get_message(True), "a heartbeat")
        if redis.client.pubsub_numpat() == 0:
            break
    else:
        pytest.fail("Celery 5.3 outlasted every restart")
    tap = probe.listen(redis.url)
    fleet.nap(8)
    report = probe.doctor(redis.url)
    assert alarms(report) == [("deaf-worker", node("deaf"))]
    assert "5.3" in found(report, "deaf-worker")[0]["remedy"]
    tap.wait_for('"kind":"worker_seen"', 9, where="recording")
    assert alarms(tap.report()) == [("deaf-worker", node("deaf"))]


@pytest.mark.parametrize(
    ("broker", "pool"),
    [
        ("redis", "threads"),
        *(pytest.param("vhost", pool, marks=full) for pool in ("prefork", "threads")),
        pytest.param("redis", "prefork", marks=full),
    ],
    indirect=["broker"],
)
def test_a_revoke_is_lost_on_a_worker_that_cannot_mingle(broker, pool, new_fleet, probe):
    fleet = new_fleet(broker.url)
    launch(fleet, "old", pool)
    fleet.wait_ready()
    tap = probe.listen(broker.url)
    fleet.nap(1, queue="alone", task_id="revoked-1")
    fleet.nap(1, queue="mingles", task_id="revoked-2")
    fleet.call("revoke", arguments={"task_id": ["revoked-1", "revoked-2"]})
    launch(fleet, "alone", pool)
    launch(fleet, "mingles", pool, mingle=True)
    fleet.wait_ready().wait_for(node("alone"), "started", 1)
    until(lambda: broker.ready("mingles") == 0)
    for case in ("alone", "mingles"):
        tap.wait_for(f'"source":"heartbeat","worker":"{node(case)}"', 2, where="recording")

    report = tap.report()
    assert alarms(report) == [("lost-revoke", node("alone"))]
    assert found(report, "lost-revoke")[0]["evidence"]["task_ids"] == ["revoked-1", "revoked-2"]
    assert fleet.workers[node("mingles")].counts()["started"] == 0


@full
@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_blocked_loop_is_told_from_a_skewed_clock(broker, pool, new_fleet, probe):
    fleet = new_fleet(broker.url)
    launch(fleet, "blocked", pool)
    launch(fleet, "behind", pool, fleet_clock_skew_s=-120)
    fleet.wait_ready()
    tap = probe.listen(broker.url)
    beat = f'"source":"heartbeat","worker":"{node("blocked")}"'
    tap.wait_for(beat, 2, where="recording")
    fleet.call("block_loop", node("blocked"), timeout=60, arguments={"seconds": 20})
    tap.wait_for(beat, tap.recording.read_text().count(beat) + 2, where="recording")
    causes = {
        one["subject"]: (one["severity"], one["evidence"]["cause"])
        for one in found(tap.report(), "clock-skew")
    }
    assert causes == {node("behind"): ("warning", "clock"), node("blocked"): ("info", "blocked")}
    assert "Substantial drift" in fleet.workers[node("blocked")].log.read_text()


def flood_with_events(fleet, count):
    with fleet.client() as app, app.events.default_dispatcher() as events:
        for _ in range(count):
            events.send("task-succeeded", uuid="x", result="x" * 20_000)


@pytest.mark.parametrize("broker", ["redis", pytest.param("vhost", marks=full)], indirect=True)
def test_a_monitor_that_has_stopped_reading(broker, new_fleet, probe):
    fleet = new_fleet(broker.url, event_queue_ttl=600).start(node("a"))
    stalled, well = (fleet.start_monitor() for _ in range(2))
    stalled.send_signal(signal.SIGSTOP)
    flood_with_events(fleet, 1000)
    if is_redis(broker):

        def behind():
            return [one for one in broker.client.client_list() if one["omem"] != "0"]

        until(lambda: len(behind()) == 1, "the other monitor to catch up")
        reader = behind()[0]["addr"]
    else:
        reader = f"celeryev.{stalled.pid}"
        staging.wait_until_listed(
            broker, reader, lambda queue: queue.get("messages_ready", 0) > 100
        )
        other = f"celeryev.{well.pid}"
        staging.wait_until_listed(broker, other, lambda queue: queue.get("messages_ready") == 0)
    assert alarms(probe.doctor(broker.url, *with_all_sources(broker))) == [
        ("stalled-monitor", reader)
    ]


@full
def test_listen_sees_the_queue_of_a_dead_monitor_grow_and_go(vhost, new_fleet, probe):
    settings = {"event_queue_durable": True, "event_queue_exclusive": False, "event_queue_ttl": 600}
    fleet = new_fleet(vhost.url).start(node("a"))
    monitor = fleet.start_monitor(**settings)
    monitor.kill()
    queue = f"celeryev.{monitor.pid}"
    staging.wait_until_listed(vhost, queue, lambda listed: listed.get("messages_ready"))
    tap = probe.listen(vhost.url, *with_all_sources(vhost))
    tap.wait_for(queue, 2, where="recording")
    with vhost.channel() as channel:
        channel.queue_delete(queue)
    tap.wait_for('"unit":"messages"}', where="recording")
    [finding] = found(tap.report(), "stalled-monitor")
    assert (finding["subject"], finding["active"]) == (queue, False)


@pytest.mark.parametrize(
    ("vhost", "resource", "setting", "low", "usual"),
    [
        ("any", "memory", "set_vm_memory_high_watermark", "0.0001", "0.6"),
        pytest.param("3", "disk", "set_disk_free_limit", "1000000GB", "50MB", marks=full),
    ],
    indirect=["vhost"],
)
def test_a_broker_alarm(vhost, resource, setting, low, usual, new_fleet, probe):
    new_fleet(vhost.url).start(node("a"))
    tap = probe.listen(vhost.url)
    vhost.server.ctl(setting, low)
    try:
        report = probe.doctor(vhost.url)
        assert alarms(report) == [("broker-alarm", f"low on {resource}")]
        assert "alarm" in probe.refuses("ping", node("a"), "-b", vhost.url, "--consuming")
        tap.wait_for(f"low on {resource}", where="recording")
    finally:
        vhost.server.ctl(setting, usual)
    alarms_seen = tap.recording.read_text().rpartition("low on")[0].count('"kind":"alarm"')
    tap.wait_for('"kind":"alarm"', alarms_seen + 1, where="recording")
    [finding] = found(tap.report(), "broker-alarm")
    assert not finding["active"]


@full
def test_a_capture_shows_an_alarm_a_skew_and_a_lost_revoke(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url)
    with Capture(vhost.port, probe.folder / "faults.pcap") as capture:
        fleet.start(node("old"), pool="threads", fleet_clock_skew_s=120)
        fleet.call("revoke", arguments={"task_id": "revoked"})
        fleet.start(node("new"), pool="threads")
        tap = probe.listen(vhost.url).wait_for('"kind":"worker_seen"', 6, where="recording")
        vhost.server.ctl("set_vm_memory_high_watermark", "0.0001")
        try:
            tap.wait_for("low on memory", where="recording")
        finally:
            vhost.server.ctl("set_vm_memory_high_watermark", "0.6")
    assert alarms(probe.json("report", capture)) == [
        ("broker-alarm", "low on memory"),
        ("clock-skew", node("old")),
        ("lost-revoke", node("new")),
    ]
