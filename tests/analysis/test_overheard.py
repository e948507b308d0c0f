"""Findings from listening to real fleets, each with a near miss."""

import json
import signal
import sys
import threading
import time
import uuid
from statistics import mode

import pytest
from celery.app.control import Control

from ..support import raw
from ..support.brokers import kill_group, spawn
from ..support.fleet import ALPHA, BETA, GAMMA, NAMES
from ..support.probe import alarms, found
from ..support.waiting import free_port, until


@pytest.fixture
def traced(vhost):
    vhost.trace()
    return vhost


def severities(report, id):
    return {finding["subject"]: finding["severity"] for finding in found(report, id)}


def poll(fleet, period_s, rounds, *calls):
    """Makes each call once a period, evenly spread.

    As from a new process: its thread gives it a reply key of its own, and its `Control` a clock.
    """
    start, threads = time.monotonic(), []
    with fleet.client() as app:
        for index in range(rounds * len(calls)):
            time.sleep(max(start + index * period_s / len(calls) - time.monotonic(), 0))
            method, destination = calls[index % len(calls)]
            options = {"destination": destination, "reply": True, "timeout": 20}
            options["limit"] = len(destination or fleet.workers)
            threads.append(
                threading.Thread(target=Control(app).broadcast, args=[method], kwargs=options)
            )
            threads[-1].start()
        for thread in threads:
            thread.join()


@pytest.mark.full
def test_filtered_fanout_is_a_warning_only_when_the_waste_is_large(traced, new_fleet, probe):
    fleet = new_fleet(traced.url).start()
    broadcast = probe.listen(traced.url, "--count", 1)
    few = probe.listen(traced.url, "--count", 2)
    fleet.call("ping")
    fleet.call("ping", ALPHA)
    assert severities(broadcast.end(None).report(), "filtered-fanout") == {}
    assert severities(few.end(None).report(), "filtered-fanout") == {"celery.pidbox": "info"}
    flood = probe.listen(traced.url, "--quiet")
    with raw.publisher(traced) as publish:
        for _ in range(10_000):
            publish(raw.body("ping", "celery@none"))
    # The rate is over the whole watch, so the busiest second is cut out of it.
    lines = map(json.loads, flood.end().recording.read_text().splitlines())
    seconds = [int(line["t"]) for line in lines if line.get("kind") == "command"]
    busiest = mode(seconds)
    report = probe.json("report", flood.recording, "--since", busiest, "--until", busiest + 1)
    assert severities(report, "filtered-fanout") == {"celery.pidbox": "warning"}


def test_pollers_are_named(traced, new_fleet, probe):
    fleet = new_fleet(traced.url).start()
    tap = probe.listen(traced.url)
    poll(fleet, 1, 6, ("ping", None), ("ping", [ALPHA]), ("stats", None), ("active_queues", None))
    for pause_s in (0, 0.9, 0, 0.3, 0):
        time.sleep(pause_s)
        fleet.call("registered")
    report = tap.report()
    assert severities(report, "periodic-poller") == {
        "an unaddressed liveness probe": "warning",
        "a liveness probe": "info",
        "an exporter": "info",
    }
    for finding in found(report, "periodic-poller"):
        assert finding["evidence"]["period_s"] == pytest.approx(1, rel=0.1)


@pytest.mark.full
def test_a_healthy_fleet_with_flower_gives_nothing_above_info(traced, new_fleet, request, probe):
    fleet = new_fleet(traced.url).start(pool="prefork", mingle=True)
    tap = probe.listen(traced.url)
    command = [sys.executable, "-m", "celery", "-A", "fleet_app", "flower", "--address=127.0.0.1"]
    flower = spawn(
        [*command, f"--port={free_port()}"], fleet.folder / "flower.log", env=fleet.env()
    )
    request.addfinalizer(lambda: kill_group(flower))
    report = tap.wait_for("enable_events", times=3, where="out").report()
    assert (alarms(report), severities(report, "periodic-poller")) == ([], {"Flower": "info"})
    assert alarms(probe.doctor(traced.url)) == []


def test_a_missing_reply_is_silence_only_where_it_could_be_seen(traced, new_fleet, probe):
    fleet = new_fleet(traced.url).start(ALPHA, BETA)
    sighted = probe.listen(traced.url)
    blind = probe.listen(traced.user(read=r"^pidbox-probe\.|celery"))
    fleet.call("ping")
    fleet.workers[BETA].process.send_signal(signal.SIGSTOP)
    afterwards = probe.listen(traced.url)
    # In this time the other worker sends a heartbeat, which shows that this fleet has them.
    assert len(fleet.call("ping", timeout=4)) == 1
    assert alarms(sighted.report()) == [("silent-worker", BETA)]
    assert alarms(blind.report()) == []
    assert alarms(afterwards.report()) == [("silent-worker", BETA)]


def test_mingle_large_replies_and_the_audit_trail(traced, new_fleet, probe):
    fleet = new_fleet(traced.url).start(ALPHA)
    light = probe.listen(traced.url)
    fleet.start(BETA, mingle=True).call("revoked", ALPHA)
    # Gossip shows only if the watch lasts two heartbeats.
    assert {f["id"] for f in light.report()["findings"]} - {"gossip-load"} == {"filtered-fanout"}

    heavy = probe.listen(traced.url)
    fleet.cast("revoke", task_id=[str(uuid.uuid4()) for _ in range(30_000)])
    fleet.cast("rate_limit", BETA, task_name="nap", rate_limit="1/m")
    fleet.call("revoked", ALPHA)
    fleet.start(GAMMA, mingle=True)
    report = heavy.report()
    assert alarms(report) == [("large-reply", "revoked"), ("mingle-storm", "hello")]
    assert found(report, "large-reply")[0]["evidence"]["items"] == 30_000
    changes = {f["subject"]: f["evidence"]["trail"] for f in found(report, "state-change")}
    assert list(changes) == ["revoke", "rate_limit"]
    assert changes["rate_limit"][0].items() >= {"to": BETA, "sender": "guest@127.0.0.1"}.items()


@pytest.mark.full
def test_a_worker_that_keeps_restarting(traced, new_fleet, probe):
    fleet, tap = new_fleet(traced.url), probe.listen(traced.url)
    fleet.start(ALPHA)
    tap.wait_for("Every command is visible")
    for _ in range(5):
        fleet.start(BETA, mingle=True).workers[BETA].kill()
        until(lambda: f"{BETA}.celery.pidbox" not in traced.names("queues"))
    assert alarms(tap.report()) == [("mingle-storm", "hello"), ("restart-loop", BETA)]


def test_a_secret_is_located_and_never_shown(traced, new_fleet, probe):
    fleet = new_fleet(traced.url).start(ALPHA)
    fleet.start(BETA, broker_transport_options={"vault_token": "PLANTED"})
    clean, both = probe.listen(traced.url, "--count", 2), probe.listen(traced.url)
    for method, worker in (("stats", ALPHA), ("conf", ALPHA), ("stats", BETA)):
        fleet.call(method, worker)
    assert alarms(clean.end(None).report()) == []
    [finding] = found(both.report(), "secret-on-the-wire")
    assert finding["evidence"]["paths"] == ["broker.transport_options.vault_token"]
    assert "PLANTED" not in both.out


@pytest.mark.full
def test_a_forecast_from_three_workers_holds_at_twelve(traced, new_fleet, probe):
    fleet, reports = new_fleet(traced.url), []
    for names in (NAMES, [f"celery@pod{n}" for n in range(9)]):
        fleet.start(*names)
        tap = probe.listen(traced.url, "--duration", 20)
        poll(fleet, 2, 11, ("stats", None), *(("ping", [name]) for name in fleet.workers))
        reports.append(probe.json("report", tap.end(None).recording, "--forecast", 12))
    forecast, measured = reports[0]["forecast"], reports[1]["totals"]["per_second"]
    print(forecast, measured)
    assert forecast["growing"]["callers"] == ["a liveness probe"]
    assert forecast["deliveries_per_s"] == pytest.approx(measured["deliveries"]["mean"], rel=0.1)
    assert forecast["bytes_per_s"] == pytest.approx(measured["bytes"]["mean"], rel=0.1)
