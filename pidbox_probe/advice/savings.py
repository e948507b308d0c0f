"""The exact change for each cause on the bill, and what it gives up."""

from collections.abc import Collection
from typing import NamedTuple

from ..fleet.load.callers import FLOWER
from ..fleet.snapshot import Snapshot
from . import steps, worker_flags
from .worker_flags import Caution

SLOW_HEARTBEAT_S = 10
POLLING_INTERVAL_S = 10


class Remedy(NamedTuple):
    """`change` fits a column. Unless it `saves`, it says why nothing should be changed."""

    change: str
    words: str
    gives_up: str
    saves: bool = True


NONE = Remedy("-", "No change is needed.", "Nothing.", saves=False)
_GOSSIP = Remedy(
    "--without-gossip",
    "Add --without-gossip to your workers' command line.",
    "Workers no longer log each other's missed heartbeats or clock drift, and cannot hold "
    "elections. Flower does not need gossip.",
)
_HEARTBEATS = Remedy(
    f"--heartbeat-interval {SLOW_HEARTBEAT_S}",
    f"Add --heartbeat-interval {SLOW_HEARTBEAT_S} to your workers' command line.",
    f"Monitors need about {2 * SLOW_HEARTBEAT_S} s to notice that a worker has died.",
)
_NO_TASK_EVENTS = "Flower and exporters no longer show tasks, their states or their run times."
_STOP_TASK_EVENTS = (
    "take -E off your workers' command line, and turn off worker_send_task_events and "
    "task_send_sent_event. To stop the events now on workers without -E, call "
    "control.disable_events() on your own app."
)
_TASK_EVENTS = Remedy(
    "no -E",
    f"If nothing needs task events, send no enable_events, {_STOP_TASK_EVENTS}",
    _NO_TASK_EVENTS,
)
_FLOWERS_EVENTS = Remedy(
    "--enable_events=false",
    "Flower turns task events on every 5 s. If nothing needs them, add --enable_events=false to "
    f"Flower's flags, {_STOP_TASK_EVENTS}",
    _NO_TASK_EVENTS,
)
_POLLING_INTERVAL = Remedy(
    f"polling_interval {POLLING_INTERVAL_S}",
    f"Set the transport option polling_interval to {POLLING_INTERVAL_S}, for the workers alone.",
    f"A shutdown, and an add_consumer, take up to {POLLING_INTERVAL_S} s longer. Tasks start as "
    "soon as before.",
)
_MINGLE = Remedy(
    "--without-mingle",
    "Add --without-mingle to your workers' command line.",
    "A worker that starts no longer learns which tasks were revoked, and may run them.",
)


def _cautious(remedy: Remedy, caution: Caution | None) -> Remedy:
    if caution is None:
        return remedy
    words = worker_flags.after(caution, remedy.words)
    if caution.forbids:
        return NONE._replace(change=caution.brief, words=words)
    return remedy._replace(change=f"{caution.brief}: {remedy.change}", words=words)


def gossip(s: Snapshot) -> Remedy:
    return _cautious(_GOSSIP, worker_flags.against_fewer_events(s))


def task_events(s: Snapshot, is_flowers: bool) -> Remedy:
    remedy = _FLOWERS_EVENTS if is_flowers else _TASK_EVENTS
    if not s.stack.is_airflow:
        return remedy
    # Its worker has no -E.
    words = remedy.words.replace(_STOP_TASK_EVENTS, "and then restart the workers.")
    return remedy._replace(words=words, change=remedy.change if is_flowers else "no enable_events")


def heartbeats(s: Snapshot) -> Remedy:
    if s.stack.is_airflow:
        return NONE._replace(words="Airflow's worker has no flag or setting for its heartbeats.")
    return _cautious(_HEARTBEATS, worker_flags.against_fewer_events(s))


def queue_polling(s: Snapshot) -> Remedy:
    return _cautious(_POLLING_INTERVAL, worker_flags.against_a_polling_interval(s))


def mingle(s: Snapshot) -> Remedy:
    return _cautious(_MINGLE, worker_flags.against_skipping_mingle(s))


def direct_checks(s: Snapshot) -> Remedy:
    return Remedy(
        "probe ping",
        f"`probe ping` reaches only the worker that it names. {steps.liveness_check(s)}",
        "Nothing, but pidbox-probe-slim must be in the worker's image.",
    )


def fewer_checks(s: Snapshot) -> Remedy:
    return Remedy(
        "check half as often",
        "Run the liveness checks half as often. Each must name its worker. "
        f"{steps.liveness_check(s)}",
        "A worker that hangs is noticed up to twice as late.",
    )


def polling(callers: Collection[str]) -> Remedy:
    flower = "Add --enable_events=false to Flower's flags."
    no_events = "Flower shows tasks only of workers that run with -E."
    halve = "Poll half as often: for an exporter, double its scrape interval."
    stale = "Its figures are up to twice as old."
    if FLOWER not in callers:
        return Remedy("poll half as often", halve, stale)
    if len(callers) == 1:
        return Remedy("--enable_events=false", flower, no_events)
    return Remedy("poll half as often", f"{halve} {flower}", f"{stale} {no_events}")
