"""`probe serve` on real fleets, through what can go wrong with the service itself."""

import os
import re
import resource
import signal
from pathlib import Path

import pytest

from ..support.fleet import ALPHA, BETA
from ..support.marks import on_redis_and_in_full_on_rabbitmq, only_in_full
from ..support.serving import Served
from ..support.waiting import until


def revoked(served):
    return [id for row in served.api("history") for id in row["task_ids"]]


def revoke(fleet, served, *ids):
    for id in ids:
        fleet.cast("revoke", task_id=id)
    until(lambda: ids[-1] in revoked(served), "the revoke")


def child_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children")
    return int(until(children.read_text, "a child").split()[0])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def counts_as_the_recording(served, probe):
    """Once it has stopped."""
    served.run.end(signal.SIGTERM)
    report = probe.json("report", *served.data.glob("control.jsonl*"))
    [(in_sums,)] = served.sql("SELECT sum(commands) FROM totals WHERE step = 3600")
    assert [(in_sums,)] == served.sql("SELECT count(*) FROM calls")
    assert in_sums == report["totals"]["commands"]
    return report


@pytest.mark.parametrize("broker", ["vhost", *only_in_full("redis")], indirect=True)
def test_after_a_kill_nothing_is_lost_or_doubled_and_the_alert_goes_on(broker, new_fleet, probe):
    fleet = new_fleet(broker.url).start(ALPHA, BETA)
    served = Served(probe, "-b", broker.url, "--watch", 2, "--rotate", "30kB")
    until(lambda: served.verdict().startswith("OK"), "the first visit")
    assert "another probe serve" in probe.refuses(*served.arguments)
    revoke(fleet, served, "one", "two")
    fleet.workers[BETA].process.send_signal(signal.SIGSTOP)
    frozen = ("silent-worker", BETA)
    until(lambda: frozen in served.alarms(), "the alert")
    until(lambda: served.sql("SELECT 1 FROM alerts WHERE key LIKE 'silent%'"), "its row")

    page_process = child_of(served.run.process.pid)
    served.kill()
    until(lambda: not is_running(page_process), "the page's process to end")
    served.start()
    assert frozen in served.alarms()
    revoke(fleet, served, "three")
    # The frozen worker sends nothing, and is still asked for.
    until(lambda: re.search(rf'data-worker="{BETA}">.*?>silent<', served.get().text, re.DOTALL))
    assert revoked(served) == ["one", "two", "three"]
    [finding] = [one for one in served.api("findings") if one["id"] == "silent-worker"]
    assert finding["active"] and len(finding["episodes"]) == 1
    assert "silent-worker" not in "".join(re.findall("(?:raised|cleared).*", served.run.err))
    assert served.sql("SELECT reason LIKE 'probe ended%' FROM gaps") == [(1,)]
    assert counts_as_the_recording(served, probe)["totals"]["gaps"] == 1
    assert list(served.data.glob("*.gz"))


def test_passive_sends_nothing(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    served = Served(probe, "-b", redis.url, "--passive")
    revoke(fleet, served, "one")
    until(lambda: "Queues and pools were not checked" in served.get().text, "the verdict")
    assert served.samples("pidbox_queue_ready_tasks") == []
    served.run.end()
    assert fleet.truth()[ALPHA]["received"] == 1


@on_redis_and_in_full_on_rabbitmq
def test_the_metrics_of_a_backlog(broker, new_fleet, probe):
    fleet = new_fleet(broker.url, worker_prefetch_multiplier=1, task_acks_late=True)
    fleet.start(ALPHA, pool="prefork", concurrency=2)
    fleet.hold(7)
    served = Served(probe, "-b", broker.url, "--watch", 1)

    def values(name):
        return [(*one.labels.values(), one.value) for one in served.samples(f"pidbox_{name}")]

    until(lambda: values("queue_ready_tasks") == [("celery", 5)], "the depth")
    until(lambda: values("busy_slots") == values("slots") == [(2,)], "the slots")
    assert values("queue_unacked_tasks") == ([("celery", 2)] if "redis" in broker.url else [])
    until(lambda: served.sql("SELECT 1 FROM queues WHERE state = 'pool-full' AND ready = 5"))


def overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * (path.stat().st_size - offset))


DAMAGE = {
    "overwritten": lambda path: overwrite(path, 0),
    "half overwritten": lambda path: overwrite(path, path.stat().st_size // 8192 * 4096),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("damage", ["half overwritten", *only_in_full("overwritten", "deleted")])
def test_a_damaged_index_is_rebuilt(damage, redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    served = Served(probe, "-b", redis.url, "--passive", "--rotate", "2kB")
    revoke(fleet, served, *"abcdefghij")
    served.run.end()
    served.checkpoint()
    DAMAGE[damage](served.data / "index.sqlite")
    served.start()
    fleet.cast("revoke", task_id="k")
    until(lambda: served.get("api/history").text.count('"revoke"') == 11, "the whole history")
    assert revoked(served) == [*"abcdefghijk"]
    counts_as_the_recording(served, probe)


@pytest.mark.parametrize("fault", only_in_full("killed", "index deleted", "frozen"))
def test_the_tap_does_not_depend_on_the_pages_process(fault, redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    served = Served(probe, "-b", redis.url, "--passive")
    revoke(fleet, served, "before")
    page_process = child_of(served.run.process.pid)
    if fault == "index deleted":
        (served.data / "index.sqlite").unlink()
    else:
        os.kill(page_process, signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    fleet.cast("revoke", task_id="meanwhile")
    until(lambda: "meanwhile" in (served.data / "control.jsonl").read_text(), "the recording")
    if fault == "frozen":
        os.kill(page_process, signal.SIGCONT)
    else:
        served.run.wait_for("is started again")
    revoke(fleet, served, "after")
    assert revoked(served) == ["before", "meanwhile", "after"]
    assert counts_as_the_recording(served, probe)["totals"]["gaps"] == 0


@pytest.mark.parametrize("fault", ["killed", *only_in_full("index deleted")])
def test_a_death_counts_once_and_is_never_ok(fault, redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA, BETA)
    served = Served(probe, "-b", redis.url, "--passive")
    until(lambda: served.verdict().startswith("OK"), "the workers")
    fleet.workers[BETA].kill()
    until(lambda: f"{BETA} died or froze" in served.verdict(), "the verdict")
    if fault == "killed":
        os.kill(child_of(served.run.process.pid), signal.SIGKILL)
    else:
        (served.data / "index.sqlite").unlink()
    served.run.wait_for("is started again")
    revoke(fleet, served, "after")
    assert [row["to"] for row in served.api("history") if row["what"] == "left"] == [BETA]
    assert served.sql("SELECT name FROM workers WHERE ending = 'died'") == [(BETA,)]
    assert served.sql("SELECT name FROM workers WHERE end IS NULL") == [(ALPHA,)]


@pytest.mark.full
def test_an_alert_that_only_the_recording_knows_comes_back(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA, BETA)
    served = Served(probe, "-b", redis.url, "--watch", 2)
    until(lambda: served.verdict().startswith("OK"), "the first visit")
    fleet.workers[BETA].kill()
    vanished = f"SELECT 1 FROM alerts WHERE key = 'unexplained/vanished/{BETA}'"
    until(lambda: served.sql(vanished), "the alert")
    served.run.end()
    for path in served.data.glob("index*"):
        path.unlink()
    served.start()
    until(lambda: "vanished without shutting down" in served.verdict(), "the alert")


@pytest.mark.full
def test_a_full_disk_is_a_gap_and_the_page_says_so(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    served = Served(probe, "-b", redis.url, "--watch", 1, "-Q", "orphans")
    fleet.hold(3, queue="orphans")
    revoke(fleet, served, "before")
    until(lambda: served.sql("SELECT 1 FROM alerts WHERE key LIKE 'unconsumed%'"), "the alert")
    # A limit on the size of files fails a write in the middle of a line, as a full disk does.
    recorder = served.run.process.pid
    processes = (recorder, child_of(recorder))
    full = (served.data / "control.jsonl").stat().st_size + 50
    for pid in processes:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (full, resource.RLIM_INFINITY))
    until(lambda: "Nothing is being recorded: cannot write" in served.verdict(), "the page")
    assert served.get("healthz").status == 503
    until(lambda: served.samples("pidbox_tap_up")[0].value == 0, "the metric")

    for pid in processes:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    until(lambda: "stale" not in served.verdict(), "the page")
    revoke(fleet, served, "after")
    assert revoked(served) == ["before", "after"]
    assert not re.search(r"cleared \w+: unconsumed-queue", served.run.err)
    assert served.sql("SELECT count(*) FROM gaps") == [(1,)]
    assert counts_as_the_recording(served, probe)["totals"]["gaps"] == 1


@pytest.mark.full
def test_with_a_past_to_show_it_serves_while_the_broker_is_down(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    served = Served(probe, "-b", redis.url, "--passive")
    revoke(fleet, served, "before")
    served.run.end()
    redis.stop()
    assert "127.0.0.1" in probe.refuses("serve", "-b", redis.url, "--data", "new", "--http", 0)
    served.start()
    until(lambda: "Nothing is being recorded" in served.verdict(), "the page")
    assert revoked(served) == ["before"] and served.get("healthz").status == 200
    redis.start()
    until(lambda: served.samples("pidbox_tap_up")[0].value, "the broker")


@pytest.mark.full
def test_the_index_keeps_to_the_recordings_retention(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    served = Served(probe, "-b", redis.url, "--passive", "--rotate", "1kB", "--keep", 2)
    revoke(fleet, served, "old")
    until(lambda: revoked(served) == [], "the index to forget", timeout=150)
