"""Three known incidents on real brokers, each with its fix, and their near misses."""

import json
import math
import subprocess
import sys

import amqp
import celery
import pytest

from ..support import consumers
from ..support.brokers import RabbitMQ
from ..support.capture import Capture
from ..support.fleet import ALPHA, BETA, GAMMA
from ..support.marks import both_rabbits
from ..support.probe import alarms, found, shared
from ..support.waiting import until

FIX = {"task_acks_late": True, "worker_prefetch_multiplier": 1}


def pick(row, *keys):
    return tuple(row[key] for key in keys)


def load(fleet, name, tasks, taken, started, **options):
    fleet.hold(tasks, "PLANTED", **options)
    fleet.wait_for(name, "taken", taken)
    fleet.wait_for(name, "started", started)


def stop_and_purge(fleet):
    """`doctor` would find the tasks that it leaves."""
    fleet.stop()
    with fleet.client() as app, app.connection() as connection:
        queue = app.amqp.queues[app.conf.task_default_queue](connection)
        # RabbitMQ takes back the unacked ones when it sees the workers gone.
        until(lambda: queue.queue_declare().consumer_count == 0, "the workers to go")
        queue.purge()


@pytest.mark.full
def test_one_worker_and_six_long_tasks(broker, new_fleet, probe):
    flags = ("--ask-reserved",) if broker.url.startswith("amqp") else ()
    for name, settings, taken in (("before", {}, 5), ("after", FIX, 1)):
        fleet = new_fleet(broker.url, task_default_queue=name, **settings).start(
            ALPHA, pool="prefork"
        )
        load(fleet, ALPHA, 6, taken, 1)
        report = probe.doctor(broker.url, *flags, "-o", f"{name}.jsonl")
        worker = report["workers"][ALPHA]
        assert pick(worker, "active", "reserved", "multiplier", "acks_late") == (
            1,
            taken - 1,
            1 if settings else 4,
            bool(settings),
        )
        assert (report["queues"][name]["ready"], worker["active_tasks"]) == (6 - taken, {"hold": 1})
        assert worker["oldest_active_s"] > 0 and ("asked" in worker["sources"]["reserved"]) == bool(
            flags
        )
        assert found(report, "prefetch-hoarding") == []
        assert "PLANTED" not in (probe.folder / f"{name}.jsonl").read_text()
        stop_and_purge(fleet)
    figures = probe.json("report", "after.jsonl", "--baseline", "before.jsonl")["baseline"][
        "figures"
    ]
    assert (figures["reserved"], figures["ready"]) == (
        {"before": 4, "after": 0},
        {"before": 1, "after": 5},
    )


def hoarders(new_fleet, broker, taken, **settings):
    fleet = new_fleet(broker.url, **settings).start(ALPHA, pool="threads", concurrency=8)
    load(fleet, ALPHA, 30, taken, 8)
    return fleet.start(BETA, pool="threads", concurrency=8)


def check_hoarding(report):
    [finding] = found(report, "prefetch-hoarding")
    assert (finding["severity"], finding["subject"]) == ("warning", ALPHA)
    assert pick(finding["evidence"], "active", "reserved", "could_start") == (8, 22, 8)
    assert report["queues"]["celery"]["ready"] == 0
    return finding


def test_a_hoarder_and_its_fix(broker, new_fleet, probe):
    is_redis = broker.url.startswith("redis")
    flags = () if is_redis else ("--ask-reserved",)
    fleet = hoarders(new_fleet, broker, 30)
    finding = check_hoarding(probe.doctor(broker.url, *flags, "-o", "before.jsonl"))
    # Before Celery 5.7, a multiplier of 1 slows a pool of threads.
    is_advised = "worker_prefetch_multiplier" in finding["remedy"]
    assert is_advised == (celery.VERSION >= (5, 7))
    stop_and_purge(fleet)

    hoarders(new_fleet, broker, 8, task_default_queue="fixed", **FIX).wait_for(BETA, "started", 8)
    assert probe.doctor(broker.url, *flags, "-o", "after.jsonl")["queues"]["fixed"]["ready"] == 14
    baseline = probe.json("report", "after.jsonl", "--baseline", "before.jsonl")["baseline"]
    assert [f["id"] for f in baseline["findings_gone"]] == ["prefetch-hoarding"]
    # The first fleet was killed, and on Redis its tasks stay unacked.
    new = {"full-pool", "stranded-tasks"} if is_redis else {"full-pool"}
    assert {f["id"] for f in baseline["findings_new"]} == new


@pytest.mark.full
def test_two_full_workers_on_redis_are_named_together(redis, new_fleet, probe):
    fleet = new_fleet(redis.url)
    for name in (ALPHA, BETA):
        load(fleet.start(name, pool="threads"), name, 5, 5, 1)
    fleet.start(GAMMA, pool="threads")
    report = probe.doctor(redis.url)
    [finding] = found(report, "prefetch-hoarding")
    assert (finding["severity"], finding["subject"]) == ("warning", f"{ALPHA}, {BETA}")
    assert pick(finding["evidence"], "active", "reserved", "could_start") == (2, 8, 1)
    assert [row["reserved"] for row in report["workers"].values()] == [None, None, 0]

    fleet.workers[BETA].kill()
    report = probe.doctor(redis.url)
    [finding] = found(report, "prefetch-hoarding")
    assert (finding["severity"], report["workers"][ALPHA]["reserved"]) == ("info", None)
    assert f"only if {BETA}, which did not answer" in finding["summary"]


@both_rabbits
@pytest.mark.full
def test_a_hoarder_through_the_management_api(vhost, new_fleet, probe):
    hoarders(new_fleet, vhost, 30)
    blind = probe("doctor", "-b", vhost.url).stdout
    assert "--management-url" in blind and "prefetch-hoarding" not in blind

    def unacked():
        return [
            one.get("messages_unacknowledged")
            for one in vhost.server.api(f"vhosts/{vhost.path}/channels")
        ]

    until(lambda: 22 in unacked(), "the broker's statistics")
    report = probe.doctor(
        vhost.url, "--management-url", vhost.server.management, "--watch", 1, "--visits", 2
    )
    assert check_hoarding(report)["evidence"]["looks_with_it"] == 2
    assert report["queues"]["celery"]["unacked"] == 22 and "reserved" not in report["methods"]


@pytest.mark.full
def test_eta_tasks_and_other_queues_are_not_hoarded(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA, pool="threads", flags=["-Q", "celery,own"])
    load(fleet, ALPHA, 3, 3, 1, queue="own")
    load(fleet, ALPHA, 5, 8, 1, countdown=3000)
    fleet.start(BETA, pool="threads").hold(2, queue="orphan")
    report = probe.doctor(redis.url, "-Q", "orphan")
    assert [report["workers"][name]["reserved"] for name in (ALPHA, BETA)] == [2, 0]
    asked = probe.doctor(redis.url, "--ask-reserved")["workers"][ALPHA]
    assert pick(asked, "reserved", "scheduled", "prefetch_count", "multiplier") == (2, 5, 9, 4)
    assert alarms(report) == [("unconsumed-queue", "orphan")]
    assert (found(report, "prefetch-hoarding"), report["queues"]["orphan"]["ready"]) == ([], 2)


def run_consumers(vhost, path, prefetch, *paces):
    with vhost.channel() as channel:
        channel.queue_declare("work", durable=True, auto_delete=False)
        for _ in range(consumers.CONSUMERS * (consumers.QUICK + consumers.SLOW)):
            channel.basic_publish(amqp.Message(b"x"), routing_key="work")
    with Capture(vhost.port, path):
        command = [sys.executable, consumers.__file__, vhost.url, prefetch, *paces]
        return sorted(json.loads(subprocess.check_output([*map(str, command)], timeout=100)))


@pytest.mark.full
def test_plain_consumers_whose_handler_becomes_slow(vhost, probe):
    before, after, quick = (probe.folder / f"{name}.pcap" for name in ("before", "after", "quick"))
    times = run_consumers(vhost, before, 100, 0.002, 0.06)
    report = probe.json("report", before)
    [finding] = found(report, "slow-consumer")
    evidence = finding["evidence"]
    assert pick(evidence, "consumers", "prefetch_count", "unacked_peak") == (10, 100, 1000)
    assert evidence["acks_per_s"] == pytest.approx(10 / 0.06, rel=0.2)
    assert evidence["acks_per_s_when_quick"] > 3 * evidence["acks_per_s"]
    assert evidence["waiting_share"] > 0.9 and evidence["suggested_prefetch"] <= 10
    for percent in (50, 95, 99):
        own = times[math.ceil(percent / 100 * len(times)) - 1]
        assert evidence[f"ack_p{percent}_s"] == pytest.approx(own, rel=0.05)

    run_consumers(vhost, after, 10, 0.002, 0.06)
    baseline = probe.json("report", after, "--baseline", before)["baseline"]
    assert baseline["figures"]["unacked_peak"] == {"before": 1000, "after": 100}
    assert [f["id"] for f in baseline["findings_gone"]] == ["slow-consumer"]

    run_consumers(vhost, quick, 100, 0.001, 0.001)
    assert probe.json("report", quick)["findings"] == []


@pytest.mark.full
def test_an_ack_timeout_is_named(request, tmp_path_factory, probe):
    timeouts = "-rabbit consumer_timeout 1000 -rabbit channel_tick_interval 300"
    server = RabbitMQ("3", tmp_path_factory.mktemp("rabbitmq"), erlang_flags=timeouts)
    request.addfinalizer(server.stop)
    vhost = server.vhost()
    with Capture(server.port, probe.folder / "c.pcap") as path, vhost.channel() as channel:
        channel.queue_declare("work")
        channel.basic_publish(amqp.Message(b"x"), routing_key="work")
        channel.basic_consume("work", callback=lambda message: None)
        with pytest.raises(amqp.PreconditionFailed):
            while True:
                channel.connection.drain_events(timeout=60)
    [finding] = probe.json("report", path)["findings"]
    assert (finding["id"], finding["severity"], finding["evidence"]["code"]) == (
        "slow-consumer",
        "error",
        406,
    )


def test_the_reference_capture(probe):
    report = probe.json("report", shared("prefetch-hoarding.pcap"))
    truth = json.loads(shared("prefetch-hoarding.truth.json").read_text())
    for name, snapshot in truth["snapshot"].items():
        assert report["workers"][name].items() >= snapshot.items()
    assert ("prefetch-hoarding", "celery@early") in alarms(report)
    [consumer] = [one for one in report["consumers"] if one["acks"]]
    assert pick(consumer, "queue", "prefetch_count", "unacked_peak") == ("celery", 8, 8)
    assert pick(consumer, "ack_p50_s", "ack_p99_s") == pytest.approx((4, 8), rel=0.02)
