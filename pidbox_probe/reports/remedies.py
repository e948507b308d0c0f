"""The exact change for each cause on the bill, and what it gives up."""

from collections.abc import Collection
from typing import NamedTuple

from ..accounting.callers import FLOWER

SLOW_HEARTBEAT_S = 10


class Remedy(NamedTuple):
    """`change` fits a column."""

    change: str
    words: str
    gives_up: str


NONE = Remedy("-", "No change is worth making.", "Nothing.")
GOSSIP = Remedy(
    "--without-gossip",
    "Start the workers with --without-gossip.",
    "Workers no longer log each other's missed heartbeats and clock drift, or hold elections. "
    "Tasks and Flower do not need gossip.",
)
HEARTBEATS = Remedy(
    f"--heartbeat-interval {SLOW_HEARTBEAT_S}",
    f"Start the workers with --heartbeat-interval {SLOW_HEARTBEAT_S}.",
    f"Monitors take about {2 * SLOW_HEARTBEAT_S} s to notice that a worker has died.",
)
_NO_TASK_EVENTS = "Flower and exporters no longer show tasks, their states or their run times."
TASK_EVENTS = Remedy(
    "no -E",
    "Start the workers without -E and worker_send_task_events, turn task_send_sent_event off, and "
    "send no enable_events. Until they restart: celery control disable_events",
    _NO_TASK_EVENTS,
)
FLOWERS_EVENTS = Remedy(
    "--enable_events=false",
    "Flower turns task events on every 5 s with enable_events. Start it with "
    "--enable_events=false and the workers without -E, and turn task_send_sent_event off. Until "
    "they restart: celery control disable_events",
    _NO_TASK_EVENTS,
)
MINGLE = Remedy(
    "--without-mingle",
    "Start the workers with --without-mingle.",
    "A worker that starts no longer learns which tasks were revoked, and may run them.",
)
DIRECT_CHECKS = Remedy(
    "probe ping celery@%h",
    "Check with `probe ping celery@%h`, which reaches that worker alone.",
    "Nothing, but pidbox-probe-slim must be in the worker's image.",
)
FEWER_CHECKS = Remedy(
    "check half as often",
    "Double the period of the checks, and have each name its worker: `probe ping celery@%h`.",
    "A worker that hangs is noticed up to twice as late.",
)


def polling(callers: Collection[str]) -> Remedy:
    flower = "Start Flower with --enable_events=false."
    no_events = "Flower shows tasks only of workers that run with -E."
    halve = "Double the period of what polls, such as an exporter's scrape interval."
    stale = "Its figures are up to twice as old."
    if FLOWER not in callers:
        return Remedy("poll half as often", halve, stale)
    if len(callers) == 1:
        return Remedy("--enable_events=false", flower, no_events)
    return Remedy("poll half as often", f"{halve} {flower}", f"{stale} {no_events}")
