"""Workers with rare or no heartbeats, which Redis lists just as it lists killed ones."""

import pytest

from ..support.fleet import ALPHA, BETA, GAMMA
from ..support.probe import alarms
from .checks import run_every_command

QUIET = ["--without-heartbeat"]


def received(report):
    return {name: row["received"] for name, row in report["workers"].items()}


def roster_note(report):
    [note] = [note for note in report["notes"] if "no heartbeat" in note]
    return note


def watch_one_ping(probe, url, fleet):
    tap = probe.listen(url)
    fleet.call("ping", ALPHA)
    return tap.report()


@pytest.mark.full
@pytest.mark.parametrize("version", ["newest", "5.3"])
@pytest.mark.parametrize("flags", [QUIET, ["--heartbeat-interval", "60"]], ids=["none", "rare"])
def test_every_command(redis, version, flags, new_fleet, probe):
    fleet = new_fleet(redis.url, version).start(ALPHA).start(BETA, flags=flags)
    reports = run_every_command(probe, redis, fleet)
    assert received(reports.listen) == {ALPHA: 2, BETA: 2}
    assert alarms(reports.listen) == []


def test_a_quiet_worker_is_counted_until_it_is_killed(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA).start(BETA, flags=QUIET)
    report = watch_one_ping(probe, redis.url, fleet)
    assert received(report) == {ALPHA: 1, BETA: 1}
    assert f"but are counted as alive: {BETA}" in roster_note(report)

    fleet.workers[BETA].kill()
    report = watch_one_ping(probe, redis.url, fleet)
    assert received(report) == {ALPHA: 1}
    assert "may be too low" in roster_note(report)


@pytest.mark.full
def test_one_that_is_killed_during_the_watch_stops_counting(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA).start(BETA, flags=QUIET)
    tap = probe.listen(redis.url)
    fleet.call("ping", ALPHA)
    fleet.workers[BETA].kill()
    tap.wait_for("worker_gone", where="recording")
    fleet.call("ping", ALPHA)
    assert received(tap.report()) == {ALPHA: 2, BETA: 1}


@pytest.mark.full
def test_where_it_cannot_be_told_that_is_said(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA).start(BETA, GAMMA, flags=QUIET)
    report = watch_one_ping(probe, redis.user("~* &* +@all -client"), fleet)
    assert received(report) == {ALPHA: 1} and "CLIENT LIST" in roster_note(report)

    fleet.workers[GAMMA].kill()
    report = watch_one_ping(probe, redis.url, fleet)
    assert received(report) == {ALPHA: 1} and "may be too low" in roster_note(report)

    # Its connection makes up for the killed worker's.
    new_fleet(redis.url, broker_transport_options={"global_keyprefix": "b:"}).start("other@h")
    report = watch_one_ping(probe, redis.url, fleet)
    assert received(report) == {ALPHA: 1} and "another fleet" in roster_note(report)

    fleet.workers[ALPHA].kill()
    assert "may be too high" in roster_note(probe.listen(redis.url).report())
