"""What every row of the settings matrix goes through.

A row starts a fleet of two or more idle workers with some setting, and calls `run_every_command`.
That checks what must hold on any fleet, and returns the reports for the row's own checks.
"""

from typing import NamedTuple

from ..support.capture import Capture
from ..support.waiting import until


class Reports(NamedTuple):
    """`listen` and `decode` saw the same two pings: one to all, and one to the first worker."""

    listen: dict
    decode: dict
    doctor: dict
    prove: dict


def run_every_command(probe, broker, fleet, *where, env=None, listen=(), doctor=()):
    """`where` names the broker, by default with -b. `listen` and `doctor` are further flags."""
    where = where or ("-b", broker.url)
    listened, decoded = _watch_two_pings(probe, broker, fleet, [*where, *listen], env)

    for name in fleet.workers:
        assert f"{name}: pong" in probe("ping", name, *where, "-t", 30, env=env).stdout

    proof = probe.json("prove", *where, "--count", 3, "-t", 10, env=env)
    received = {name: row["received"] for name, row in proof["workers"].items()}
    assert received == dict.fromkeys(fleet.workers, 3)

    visit = probe.json("doctor", *where, "-t", 10, *doctor, env=env)
    assert {name for name, row in visit["workers"].items() if row["replies"]} == set(fleet.workers)

    assert_unharmed(fleet)
    return Reports(listen=listened, decode=decoded, doctor=visit, prove=proof)


def _watch_two_pings(probe, broker, fleet, flags, env):
    tap = probe.listen(None, *flags, env=env)
    fleet.forget()
    with Capture(broker.port, probe.folder / f"watch-{len(probe.running)}.pcap") as capture:
        assert len(fleet.call("ping")) == len(fleet.workers)
        assert len(fleet.call("ping", next(iter(fleet.workers)))) == 1
        fleet.wait_received(2)
    listened = tap.report()
    recording = capture.with_suffix(".jsonl")
    probe("decode", capture, "-o", recording)
    decoded = probe.json("report", recording)

    deliveries = sum(row["received"] for row in fleet.truth().values())
    expected = {"commands": 2, "deliveries": deliveries, "undecoded": 0}
    for report in (listened, decoded):
        assert {key: report["totals"][key] for key in expected} == expected
    return listened, decoded


def assert_unharmed(fleet):
    """Every worker answers Celery's own ping, and runs a task from a queue that it alone serves."""
    assert {name for reply in fleet.call("ping") for name in reply} == set(fleet.workers)
    for number, (name, worker) in enumerate(fleet.workers.items()):
        queue = f"unharmed-{number}"
        started = worker.counts()["started"]
        fleet.call("add_consumer", name, arguments={"queue": queue})
        with fleet.client() as app:
            app.send_task("nap", [0], queue=queue)
        until(lambda w=worker, n=started: w.counts()["started"] > n, f"{name} to run a task")
