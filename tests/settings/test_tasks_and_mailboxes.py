"""The rows of the settings matrix that change where tasks wait, or who has a mailbox."""

import re
import signal
import socket
import time

import pytest

from ..support.brokers import RabbitMQ
from ..support.capture import Capture
from ..support.fleet import ALPHA, BETA
from ..support.probe import alarms, found
from ..support.strict_declares import StrictDeclares
from ..support.waiting import until
from .checks import assert_unharmed, run_every_command

pytestmark = pytest.mark.full

DURABLE = {"control_queue_durable": True, "control_queue_exclusive": False}


def management(broker):
    return () if broker.url.startswith("redis") else ("--management-url", broker.server.management)


def wait_for_statistics(broker, *, unacked, consumers):
    def have_come():
        channels = broker.server.api(f"vhosts/{broker.path}/channels")
        counts = [one.get("messages_unacknowledged") for one in channels]
        listed = broker.server.api(f"consumers/{broker.path}")
        ours = [one for one in listed if not one["queue"]["name"].startswith("celeryev")]
        is_whole = len(ours) == consumers and all(one["channel_details"] for one in ours)
        return is_whole and None not in counts and sorted(filter(None, counts)) == unacked

    if management(broker):
        until(have_come, "the broker's statistics")


def hoarded(report):
    [finding] = found(report, "prefetch-hoarding")
    return finding["severity"], finding["subject"], finding["evidence"]["reserved"]


def stop_cleanly(fleet, name):
    process = fleet.workers.pop(name).process
    process.terminate()
    process.wait(60)


def test_topic_routing(broker, new_fleet, probe):
    queue = {"exchange": "tasks", "exchange_type": "topic", "routing_key": "task.#"}
    fleet = new_fleet(broker.url, task_queues={"default": queue}, task_default_queue="default")
    fleet.start(ALPHA, pool="threads", concurrency=2)
    fleet.hold(6, exchange="tasks", routing_key="task.mail.send")
    fleet.wait_for(ALPHA, "taken", 6)
    fleet.start(BETA, pool="threads", concurrency=2)
    wait_for_statistics(broker, unacked=[4], consumers=4)

    report = probe.doctor(broker.url, *management(broker))
    assert hoarded(report) == ("warning", ALPHA, 4)
    assert report["queues"]["default"]["unacked"] == 4
    assert hoarded(probe.doctor(broker.url, "--ask-reserved")) == ("warning", ALPHA, 4)
    fleet.gate.touch()
    fleet.wait_for(ALPHA, "started", 6)
    run_every_command(probe, broker, fleet)


@pytest.mark.parametrize("pool", ["gevent", "eventlet"])
def test_a_pool_whose_mailbox_has_a_connection_of_its_own(pool, vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start(ALPHA, pool=pool, concurrency=2)
    fleet.hold(6)
    fleet.wait_for(ALPHA, "started", 2)
    fleet.start(BETA, pool=pool, concurrency=2)
    wait_for_statistics(vhost, unacked=[4], consumers=4)
    assert hoarded(probe.doctor(vhost.url, *management(vhost))) == ("warning", ALPHA, 4)

    with Capture(vhost.port, probe.folder / "asked.pcap") as capture:
        for method in ("stats", "active_queues", "active", "reserved"):
            fleet.call(method)
    # The pool stops reading when it is full, so the worker knows of one task only.
    assert hoarded(probe.json("report", capture)) == ("warning", ALPHA, 1)

    with vhost.channel() as stranger:
        stranger.basic_consume("celery", callback=print)
        wait_for_statistics(vhost, unacked=[4], consumers=5)
        notes = " ".join(probe.doctor(vhost.url, *management(vhost))["notes"])
    assert "match more than one connection" in notes and "--management-url" not in notes
    fleet.gate.touch()
    fleet.wait_for(ALPHA, "started", 6)
    run_every_command(probe, vhost, fleet)


@pytest.mark.parametrize("flags", [["--without-heartbeat"], ["--heartbeat-interval", "600"]])
def test_a_worker_whose_heartbeats_do_not_come(flags, vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start(ALPHA).start(BETA, flags=flags)
    blind = probe.listen(vhost.url)
    listed = probe.listen(vhost.url, *management(vhost))
    for _ in range(3):
        fleet.call("ping", ALPHA)
    fleet.wait_received(3)
    totals = listed.report()["totals"]
    assert (totals["discarded"], totals["deliveries"]) == (3, 6)
    assert "counts may miss a worker" not in listed.out
    assert "counts may miss a worker" in " ".join(blind.report()["notes"])
    reports = run_every_command(probe, vhost, fleet, listen=management(vhost))
    assert f"No heartbeat came from {BETA}" in " ".join(reports.doctor["notes"])

    fleet.workers[BETA].process.send_signal(signal.SIGSTOP)
    assert alarms(probe.doctor(vhost.url, *management(vhost))) == [("silent-worker", BETA)]


def test_a_management_api_that_hangs_does_not_stall_the_tap(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start(ALPHA)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        tap = probe.listen(vhost.url, "--management-url", url)
        fleet.call("ping")
        tap.wait_for("Going on without the management API")
        assert tap.report()["totals"].items() >= {"commands": 1, "deliveries": 1}.items()


def test_a_durable_mailbox_of_a_stopped_worker(broker, new_fleet, probe):
    fleet = new_fleet(broker.url, **DURABLE, control_queue_expires=600).start(ALPHA, BETA)
    run_every_command(probe, broker, fleet)
    taps = []
    if management(broker):
        broker.trace()
        taps.append(probe.listen(broker.url))
        fleet.call("ping")
    stop_cleanly(fleet, BETA)
    reports = [probe.doctor(broker.url, *management(broker))]
    if taps:
        taps.append(probe.listen(broker.url))
        # It waits for a second reply, so its call runs out.
        assert len(fleet.call("ping", limit=2, timeout=3)) == 1
        reports += [tap.report() for tap in taps]
        broker.trace(on=False)
        reports.append(probe.doctor(broker.url, "-d", BETA))
    for report in reports:
        assert [finding["subject"] for finding in found(report, "stale-mailbox")] == [BETA]
        assert found(report, "silent-worker") == []
    assert_unharmed(fleet)


def test_watching_lets_a_stale_mailbox_expire(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url, **DURABLE, control_queue_expires=8).start(ALPHA, BETA)
    probe.start("doctor", "-b", vhost.url, "-d", BETA, *management(vhost), "--watch", 1)
    probe.listen(vhost.url, *management(vhost))
    stop_cleanly(fleet, BETA)
    until(lambda: f"{BETA}.celery.pidbox" not in vhost.names("queues"), "the mailbox to expire")


def test_the_solo_pool(broker, new_fleet, probe):
    fleet = new_fleet(broker.url).start(ALPHA, BETA, pool="solo", concurrency=2)
    reports = run_every_command(probe, broker, fleet, doctor=["--ask-reserved"])
    for row in reports.doctor["workers"].values():
        assert (row["concurrency"], row["prefetch_count"], row["multiplier"]) == (1, 8, 4)
        assert row["sources"]["multiplier"] == "assumed"


@pytest.fixture
def own_vhost(request, tmp_path_factory):
    """On a RabbitMQ of its own, with these Erlang flags."""

    def start(flags):
        server = RabbitMQ("any", tmp_path_factory.mktemp("rabbitmq"), erlang_flags=flags)
        request.addfinalizer(server.stop)
        return server.vhost()

    return start


def test_the_metrics_collector_is_off(own_vhost, new_fleet, probe):
    vhost = own_vhost("-rabbitmq_management_agent disable_metrics_collector true")
    fleet = new_fleet(vhost.url).start(ALPHA, BETA)
    flags = management(vhost)
    reports = run_every_command(probe, vhost, fleet, listen=flags, doctor=flags)
    queue = reports.doctor["queues"]["celery"]
    assert (queue["ready"], queue["unacked"], queue["consumers"]) == (0, None, 2)
    assert "metrics collector is off" in " ".join(reports.doctor["notes"])
    assert "management API" in reports.listen["coverage"]["sources"]


def test_a_quiet_tap_outlasts_the_consumer_timeout(own_vhost, new_fleet, probe):
    vhost = own_vhost("-rabbit consumer_timeout 4000 -rabbit channel_tick_interval 300")
    fleet = new_fleet(vhost.url).start(ALPHA, BETA, flags=["--without-heartbeat"])
    tap = probe.listen(vhost.url)
    fleet.call("ping")
    # Only time can show that the timeout does not strike.
    time.sleep(8)
    fleet.call("ping")
    assert tap.report()["totals"].items() >= {"commands": 2, "gaps": 0}.items()
    run_every_command(probe, vhost, fleet, listen=management(vhost))


def test_passive_declares_are_refused(vhost, request, new_fleet, probe):
    fleet = new_fleet(vhost.url).start(ALPHA, BETA)
    proxy = StrictDeclares(vhost.port)
    request.addfinalizer(proxy.stop)
    url = vhost.user(configure=r"^pidbox-probe\.|^reply\.celery\.pidbox$")
    url = url.replace(f":{vhost.port}/", f":{proxy.port}/")
    reports = run_every_command(probe, vhost, fleet, "-b", url)

    def refused(report):
        return set(re.findall("refused a passive declare of (.*?),", " ".join(report["notes"])))

    assert refused(reports.listen) == {"workers' mailboxes"}
    assert refused(reports.doctor) == {"workers' mailboxes", "queue celery"}
    assert alarms(reports.doctor) == []
