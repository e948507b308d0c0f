"""The alerts for stuck workers, from a `doctor` that lists no reserved tasks."""

import os
import signal

import pytest

from ..inquiry import staging
from ..inquiry.staging import launch, node
from ..support.waiting import until
from .scraping import Service


@pytest.mark.full
def test_each_rises_once_and_clears_with_its_cause(broker, new_fleet, probe):
    fleet = new_fleet(broker.url)
    launch(fleet, "lost", "prefork")
    launch(fleet, "stalled", "prefork")
    launch(fleet, "skewed", "threads", fleet_clock_skew_s=120)
    fleet.wait_ready()
    sources = staging.with_all_sources(broker)
    visits = Service(probe, "doctor", "-b", broker.url, *sources, "--watch", 1)
    staging.lose_consumer(broker, fleet, "lost")
    children = staging.stop_children(fleet, "stalled")
    for queue, count in (("lost", 5), ("stalled", 8), ("nobodys", 3)):
        fleet.nap(count, queue=queue)
    faults = {
        ("not-consuming", node("lost")),
        ("stalled-pool", node("stalled")),
        ("clock-skew", node("skewed")),
        ("unconsumed-queue", "nobodys"),
    }
    until(lambda: visits.alarms() >= faults, "every alert")
    visits.wait_for_refreshes(4)
    assert visits.alarms() == faults

    for pid in children:
        os.kill(pid, signal.SIGCONT)
    for case in ("lost", "skewed"):
        fleet.workers.pop(node(case)).kill()
    launch(fleet, "new", "threads", queue="lost,nobodys")
    fleet.wait_ready()
    until(lambda: not visits.alarms() & faults, "every alert to clear", timeout=90)
    print(visits.run.err)
    for id, subject in faults:
        said = [what for what, about in visits.logged(id) if about == subject]
        assert said == ["raised", "cleared"]
