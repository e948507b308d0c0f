"""Both services, on real workers and brokers, through what months would bring."""

import os
import signal
import time

import pytest

from pidbox_probe import load

from ..support.waiting import until
from .scraping import Service

IDS = [f"{n:08d}-0000-4000-8000-000000000000" for n in range(2000)]
# docs/service.md states 45 s and one visit. The rest is for a busy machine.
CLEARS_WITHIN_S = 75


def listen(probe, url):
    recording = ("-o", "control.jsonl", "--append", "--rotate", "20kB", "--compress")
    return Service(probe, "listen", "-q", *recording, env=os.environ | {"CELERY_BROKER_URL": url})


def doctor(probe, url, *more):
    return Service(
        probe, "doctor", "--watch", 1, *more, env=os.environ | {"CELERY_BROKER_URL": url}
    )


def history(probe, *arguments):
    return probe.json("history", *probe.folder.glob("control.jsonl*"), *arguments)


def has_left(probe, worker):
    return [row["what"] for row in history(probe) if row["to"] == worker][-1] == "left"


def others_than_the_revoke(service):
    """The new workers never learn of the revoke, so that alert stays."""
    return {(id, subject) for id, subject in service.alarms() if id != "lost-revoke"}


def wait_for_recovery(fleet, tap, visits, workers):
    for service in (tap, visits):
        service.run.wait_for("gap: lost the broker")
    until(lambda: len(fleet.call("ping", limit=workers, timeout=2)) == workers, "the workers")
    until(lambda: tap.value("pidbox_workers") == workers, "the tap to hear them")
    visits.wait_for_refreshes(2)


def test_the_core_on_redis(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start("w@a", "w@b")
    tap = listen(probe, redis.url)
    visits = doctor(probe, redis.url, "-o", "visits.jsonl")
    [info] = visits.samples("pidbox_info")
    about = {"broker": f"127.0.0.1:{redis.port}", "vhost": "0", "namespace": "celery"}
    assert about.items() <= info.labels.items()
    assert not visits.samples("pidbox_commands_total")

    redis.restart()
    wait_for_recovery(fleet, tap, visits, workers=2)
    fleet.cast("revoke", task_id=IDS, terminate=False)
    until(lambda: tap.logged("state-change") == [("raised", "revoke")], "the line")
    tap.run.end(signal.SIGKILL, -signal.SIGKILL)
    tap = listen(probe, redis.url)
    fleet.workers["w@b"].process.send_signal(signal.SIGSTOP)
    until(lambda: ("silent-worker", "w@b") in visits.alarms(), "the alert")

    visits.run.end(signal.SIGTERM)
    tap.run.end(signal.SIGTERM)
    [row] = history(probe, "--task", IDS[-1])
    assert (row["task_ids"], row["reached"]) == (IDS, ["w@a", "w@b"])
    methods = set(load(probe.folder / "visits.jsonl").calls.method)
    assert "stats" in methods and not methods & {"reserved", "scheduled"}


@pytest.mark.full
def test_reserved_is_sent_when_it_is_asked_for(redis, new_fleet, probe):
    new_fleet(redis.url).start("w@a")
    doctor(probe, redis.url, "--ask-reserved", "-o", "visits.jsonl").run.end(signal.SIGTERM)
    assert {"reserved", "scheduled"} <= set(load(probe.folder / "visits.jsonl").calls.method)


@pytest.mark.full
@pytest.mark.timeout(600)
def test_a_deploy_a_broker_restart_a_kill_and_a_frozen_worker(broker, new_fleet, probe):
    url = broker.url
    is_rabbitmq = url.startswith("amqp")
    if is_rabbitmq:
        broker.trace()
    fleet = new_fleet(url).start("w@old-1", "w@old-2")
    tap = listen(probe, url)
    visits = doctor(probe, url)
    workers = fleet.workers

    # A rolling deploy, after a revoke that the new workers cannot know of.
    fleet.cast("revoke", task_id=IDS)
    limit = {"task_name": "hold", "rate_limit": "5/m"}
    assert len(fleet.call("rate_limit", arguments=limit)) == 2
    revoked_t = time.time()
    until(lambda: time.time() > revoked_t + 3, "the revoke to be clearly earlier")
    fleet.start("w@new-1")
    fleet.cast("shutdown", "w@old-1")
    workers.pop("w@old-1").process.wait(60)
    fleet.start("w@new-2")
    workers["w@old-2"].process.terminate()
    workers.pop("w@old-2").process.wait(60)
    visits.wait_for_refreshes(2)
    assert "raised error" not in tap.run.err + visits.run.err

    (broker.server if is_rabbitmq else broker).restart()
    wait_for_recovery(fleet, tap, visits, workers=2)
    until(lambda: not others_than_the_revoke(visits), "a quiet fleet", timeout=200)
    visits_log_before = len(visits.logged("silent-worker"))

    # The tap is killed, and misses a revoke.
    first_log = tap.logged("state-change")
    tap.run.end(signal.SIGKILL, -signal.SIGKILL)
    fleet.cast("revoke", task_id="unseen")
    tap = listen(probe, url)
    fleet.cast("revoke", task_id="seen")

    # One worker freezes and thaws. Then the other freezes and is replaced.
    workers["w@new-1"].process.send_signal(signal.SIGSTOP)
    until(lambda: others_than_the_revoke(visits) == {("silent-worker", "w@new-1")}, "an alert")
    visits.wait_for_refreshes(3)
    workers["w@new-1"].process.send_signal(signal.SIGCONT)
    workers["w@new-2"].process.send_signal(signal.SIGSTOP)
    until(lambda: ("silent-worker", "w@new-2") in visits.alarms(), "the second alert")
    thawed = ("silent-worker", "w@new-1")
    until(lambda: thawed not in visits.alarms(), "the first to clear", CLEARS_WITHIN_S)
    assert ("silent-worker", "w@new-2") in visits.alarms()
    workers.pop("w@new-2").kill()
    fleet.start("w@new-3")
    replaced = ("silent-worker", "w@new-2")
    until(lambda: replaced not in visits.alarms(), "the second to clear", CLEARS_WITHIN_S)
    assert visits.logged("silent-worker")[visits_log_before:] == [
        ("raised", "w@new-1"),
        ("raised", "w@new-2"),
        ("cleared", "w@new-1"),
        ("cleared", "w@new-2"),
    ]
    assert visits.logged("lost-revoke")[0][0] == "raised"
    assert {("raised", method) for method in ("revoke", "rate_limit", "shutdown")} <= {*first_log}
    until(lambda: has_left(probe, "w@new-2"), "the history to give it up", timeout=120)
    visits.run.end(signal.SIGTERM)
    tap.run.end(signal.SIGTERM)

    print(probe("history", *probe.folder.glob("control.jsonl*")).stdout)
    rows = history(probe)
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    commands = [row for row in rows if row["call"]]
    assert [row["what"] for row in commands] == ["revoke", "rate_limit", "shutdown", "revoke"]
    big, rate_limit, shutdown, seen = commands
    assert (big["task_ids"], big["reached"]) == (IDS, ["w@old-1", "w@old-2"])
    assert big["started_later"] == ["w@new-1", "w@new-2", "w@new-3"]
    assert (seen["task_ids"], seen["started_later"]) == (["seen"], ["w@new-3"])
    assert list(shutdown["left_after_s"]) == ["w@old-1"]
    # Without tracing or MONITOR no reply is visible, and so no effect is claimed.
    assert rate_limit["confirmed"] == (["w@old-1", "w@old-2"] if is_rabbitmq else [])
    assert rate_limit["user"] == ("guest" if is_rabbitmq else None)
    moves = [(row["what"], row["to"]) for row in rows if not row["call"]]
    assert moves[:4] == [
        ("joined", "w@new-1"),
        ("left", "w@old-1"),
        ("joined", "w@new-2"),
        ("left", "w@old-2"),
    ]
    assert sorted(moves[-2:]) == [("joined", "w@new-3"), ("left", "w@new-2")]
    said = probe("history", *probe.folder.glob("control.jsonl*"), "--task", "unseen").stdout
    assert "No revoke" in said and "lost the broker" in said and "ended abruptly" in said


@pytest.mark.full
def test_an_alert_outlasts_a_lost_connection(broker, new_fleet, new_proxy, probe):
    fleet = new_fleet(broker.url).start("w@a", "w@b")
    proxy = new_proxy(broker.port)
    visits = doctor(probe, proxy.url(broker))
    fleet.workers["w@b"].process.send_signal(signal.SIGSTOP)
    until(lambda: ("silent-worker", "w@b") in visits.alarms(), "the alert")
    proxy.refusing = True
    proxy.cut()
    until(lambda: visits.value("pidbox_tap_up") == 0, "the outage to show")
    cut_t = time.time()
    until(lambda: time.time() > cut_t + 20, "what was known of the worker to grow old")
    assert ("silent-worker", "w@b") in visits.alarms()
    proxy.refusing = False
    visits.wait_for_refreshes(1)
    name = "pidbox_updated_timestamp_seconds"
    back_t = visits.value(name)
    until(lambda: visits.value(name) > back_t + 55, "longer than it takes to clear", timeout=120)
    assert visits.logged("silent-worker") == [("raised", "w@b")]
