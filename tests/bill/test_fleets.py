"""Events as counted live and in captures, against what real workers and a monitor counted."""

import json
import signal
import time

import amqp
import pytest
from celery.events import Event

from ..support.capture import Capture
from ..support.fleet import ALPHA, BETA, GAMMA
from ..support.waiting import until
from .site import FIGURES, Site

QUICK = ("--heartbeat-interval", "1")
GOSSIP = {ALPHA: True, BETA: True, GAMMA: False}
NAMES = {"event_exchange": "shop.ev", "event_queue_prefix": "shopq"}


def start(site):
    """The worker that does not gossip runs the tasks, so its clock is the one that leads."""
    site.hush.touch()
    site.start_monitor()
    site.fleet.start(ALPHA, BETA, flags=(*QUICK, "-Q", "idle"))
    site.fleet.start(GAMMA, flags=(*QUICK, "--without-gossip", "-E"))
    until(lambda: site.monitor_counts()["ready"], "the monitor")


def work(site):
    """Returns the truth, once all that was sent has arrived."""
    site.hush.unlink()
    with site.fleet.client() as app:
        for beats in range(1, 7):
            for _ in range(6):
                app.send_task("nap", [0, "PLANTED"])
            for name in GOSSIP:
                site.fleet.wait_for(name, "worker_events", beats)
    site.fleet.wait_for(GAMMA, "started", 36)
    site.hush.touch()
    readings = []

    def has_settled():
        counts = site.counts()
        readings.append({name: counts[name] for name in FIGURES})
        published = counts["worker_events"] + counts["task_events"]
        return counts["monitor_deliveries"] == published and readings[-20:] == readings[-1:] * 20

    until(has_settled, "the last events")
    return readings[-1]


def figures(report):
    return {name: report["events"][name] for name in FIGURES}


def gossip(report):
    return {name: report["workers"][name]["gossip"] for name in GOSSIP}


def test_live_and_in_a_capture_that_starts_midstream(broker, probe, request):
    site = Site(request, broker.url, **NAMES)
    start(site)
    tap = probe.listen(broker.url, "--event-exchange", "shop.ev", "--event-queue-prefix", "shopq")
    with Capture(broker.port, probe.folder / "c.pcap") as path:
        truth = work(site)
    captured = probe.json("report", path)
    assert figures(captured) == truth
    live = tap.report()
    assert gossip(live) == gossip(captured) == GOSSIP
    assert live["events"]["gossip_deliveries"] == pytest.approx(truth["gossip_deliveries"], rel=0.1)
    # Plain AMQP does not show monitors.
    monitors = None if broker.url.startswith("amqp") else truth["monitor_deliveries"]
    assert figures(live).items() >= {"monitor_deliveries": monitors}.items()
    assert (live["events"]["worker_events"], live["events"]["task_events"]) == (
        truth["worker_events"],
        truth["task_events"],
    )
    probe("decode", path, "-o", "c.jsonl")
    assert probe.json("report", "c.jsonl") == captured
    assert "PLANTED" not in tap.recording.read_text() + (probe.folder / "c.jsonl").read_text()


@pytest.mark.full
def test_a_capture_from_before_the_workers_start(broker, probe, request):
    site = Site(request, broker.url)
    with Capture(broker.port, probe.folder / "c.pcap") as path:
        start(site)
        truth = work(site)
    report = probe.json("report", path)
    assert (figures(report), gossip(report)) == (truth, GOSSIP)
    assert report["events"]["coverage"] == "observed"


@pytest.mark.full
@pytest.mark.parametrize("source", ["trace", "management API"])
def test_rabbitmq_lists_monitors_and_gossip_without_heartbeats(source, vhost, probe, request):
    site = Site(request, vhost.url)
    start(site)
    site.fleet.start("quiet@delta", flags=("--without-heartbeat", "-Q", "idle"))
    vhost.trace(source == "trace")
    flags = () if source == "trace" else ("--management-url", vhost.server.management)
    site.hush.unlink()
    with site.driven(10):
        tap = probe.listen(vhost.url, *flags)
        tap.wait_for('"gossip":3,"monitors":1,"task_monitors":1', where="recording")
        tap.wait_for("event_counts", times=3, where="recording")
        events = tap.report()["events"]
    published = events["worker_events"] + events["task_events"]
    assert events["gossip_deliveries"] == pytest.approx(3 * events["worker_events"], rel=0.1)
    assert events["monitor_deliveries"] == pytest.approx(published, rel=0.1)


def test_redis_does_not_count_the_bindings_of_the_killed(redis, probe, request):
    site = Site(request, redis.url)
    site.fleet.start(ALPHA, flags=QUICK)
    for key in ("#", "worker.#", "worker.#"):
        member = f"{key}\x06\x16\x06\x16celeryev.{redis.client.incr('n')}"
        redis.client.sadd("_kombu.binding.celeryev", member)
    events = probe.listen(redis.url).wait_for("event_queues", where="recording").report()["events"]
    assert (events["gossip_deliveries"], events["monitor_deliveries"]) == (
        events["worker_events"],
        0,
    )


@pytest.mark.parametrize("key", ["task.multi", "worker.heartbeat"])
def test_no_flood_of_events_pushes_a_command_out(key, vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start(ALPHA, flags=["--without-gossip"])
    tap = probe.listen(vhost.url)
    tap.send(signal.SIGSTOP)
    fleet.cast("ping")
    body = json.dumps(Event(key.replace(".", "-"), hostname=ALPHA, args="x" * 500_000))
    with vhost.channel() as channel:
        for _ in range(140):
            message = amqp.Message(body, content_type="application/json")
            channel.basic_publish_confirm(message, "celeryev", key)
    tap.send(signal.SIGCONT)
    assert tap.report()["totals"]["commands"] == 1


def test_task_events_do_not_cut_off_a_stopped_tap_on_redis(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    tap = probe.listen(redis.url)
    tap.send(signal.SIGSTOP)
    for _ in range(140):
        redis.client.publish("/0.celeryev/task.multi", "x" * 500_000)
    fleet.cast("ping")
    assert 20e6 < redis.client.info()["used_memory_peak"] < 50e6
    tap.send(signal.SIGCONT)
    assert tap.report()["totals"].items() >= {"commands": 1, "gaps": 0}.items()


@pytest.mark.full
def test_a_flood_of_task_events_is_sampled(broker, new_fleet, probe):
    fleet = new_fleet(broker.url).start(ALPHA)
    tap = probe.listen(broker.url)
    count = 60_000
    with fleet.client() as app, app.events.default_dispatcher() as dispatcher:
        began = time.monotonic()
        for number in range(count):
            time.sleep(max(began + number / 2000 - time.monotonic(), 0))
            dispatcher.send("task-started", uuid=number)
    events = tap.report()["events"]
    print(f"counted {events['task_events']} of {count} in {time.monotonic() - began:.0f} s")
    assert events["task_events"] == pytest.approx(count, rel=0.25)
    # On a slow machine the sender may stay below RabbitMQ's allowance.
    is_sampled = events["coverage_by_figure"]["task_events"] == "inferred"
    assert is_sampled or (broker.url.startswith("amqp") and events["task_events"] == count)
