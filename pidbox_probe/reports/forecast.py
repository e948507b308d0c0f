"""What would this traffic cost in a fleet of another size?"""

from msgspec import Struct

from ..errors import ProbeError
from ..fleet.snapshot import Snapshot
from .bill import PER_WORKER, BillRow, Calls, bill, calls_by_cause
from .broker_load import BrokerLoad, broker_load

ASSUMPTIONS = (
    "Every worker receives every command.",
    "Each worker adds its own liveness check and its own mingle.",
    "Every other caller keeps its rate.",
    "Every worker replies to a call with no destination. An addressed call gets as many replies "
    "as now.",
    "Messages keep their size. The bytes of replies that were not seen are left out.",
    "The same share of the workers gossips, and each runs as many tasks as now.",
)


class Share(Struct, frozen=True):
    callers: tuple[str, ...]
    commands_per_s: float
    deliveries_per_s: float
    bytes_per_s: float


class Forecast(Struct, frozen=True):
    """`bill` is the whole control plane. The other rates, gossip aside, are of pidbox alone."""

    workers: int
    workers_seen: int
    deliveries_per_s: float
    bytes_per_s: float
    growing: Share
    fixed: Share
    gossip_deliveries_per_s: float | None
    bill: tuple[BillRow, ...]
    broker_load: BrokerLoad
    assumptions: tuple[str, ...] = ASSUMPTIONS


def forecast(s: Snapshot, workers: int) -> Forecast:
    seen = s.fleet_size
    if not seen:
        raise ProbeError(
            "a forecast needs to know how many workers there were, and this input names none. "
            "Record again with tracing or heartbeats on."
        )
    if not s.has_rates:
        raise ProbeError("a forecast needs rates, and this input is too short. Watch for a minute.")
    calls = calls_by_cause(s, workers)
    growing = _share([one for cause in calls if cause in PER_WORKER for one in calls[cause]])
    fixed = _share([one for cause in calls if cause not in PER_WORKER for one in calls[cause]])
    rows = bill(s, workers)
    gossip_per_s = sum(row.messages_per_s for row in rows if row.cause == "gossip")
    return Forecast(
        workers=workers,
        workers_seen=seen,
        deliveries_per_s=round(growing.deliveries_per_s + fixed.deliveries_per_s, 3),
        bytes_per_s=round(growing.bytes_per_s + fixed.bytes_per_s, 3),
        growing=growing,
        fixed=fixed,
        gossip_deliveries_per_s=None if s.events.gossip.messages is None else gossip_per_s,
        bill=rows,
        broker_load=broker_load(s, workers),
    )


def _share(calls: list[Calls]) -> Share:
    """As in `totals`, a reply's bytes count once."""
    return Share(
        callers=tuple(sorted({one.cost.caller or one.cost.series.method for one in calls})),
        commands_per_s=round(sum(one.per_s for one in calls), 3),
        deliveries_per_s=round(sum(one.per_s * one.cost.deliveries for one in calls), 3),
        bytes_per_s=round(sum(one.per_s * one.cost.bytes(reply_copies=1) for one in calls), 3),
    )
