"""What was counted between two snapshots of one watch, in the form that the bill reads."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ..fleet.load.callers import Series
from ..fleet.snapshot import Snapshot

# The difference counts as this long, so a rate times this is a count.
NOMINAL_S = 60.0

_S = TypeVar("_S", bound=Struct)
_OF_A_ROW = (
    "commands",
    "commands_unknown",
    "deliveries_known",
    "discarded_known",
    "replies",
)
_OF_A_SERIES = (
    "commands",
    "command_bytes",
    "replies",
    "reply_bytes",
    "new_reply_keys",
    "new_processes",
)
_EVENT_COUNTS = ("worker_events", "task_events", "gossip", "worker_copies", "task_copies")


def _gained(after: _S, before: _S | None, fields: tuple[str, ...]) -> _S:
    """A count that is not known stays so."""
    counts = {name: getattr(after, name) for name in fields}
    known = {name: count for name, count in counts.items() if count is not None}
    return replace(
        after, **{name: n - (getattr(before, name, 0) or 0) for name, n in known.items()}
    )


def _by_key(s: Snapshot | None) -> dict[object, Series]:
    return {(one.method, one.to): one for one in s.series} if s else {}


def difference(before: Snapshot | None, after: Snapshot, latest: Snapshot) -> Snapshot:
    """Callers are named as in `latest`, since a rhythm shows only after a few calls.

    An inferred count can be corrected downwards, so a difference may be below 0.
    """
    earlier = _by_key(before)
    known = _by_key(latest)
    series: dict[object, Series] = {}
    for key, one in _by_key(after).items():
        old = earlier.get(key)
        # One that was evicted and has come back counts from 0 again.
        gained = _gained(one, old if old and old.first_t == one.first_t else None, _OF_A_SERIES)
        if gained.commands > 0:
            counts = {name: getattr(gained, name) for name in _OF_A_SERIES}
            series[key] = replace(known.get(key, one), **counts)
    steady = {
        name: [series[key] for one in group if (key := (one.method, one.to)) in series]
        for name, group in latest.steady_callers.items()
    }
    events = {
        name: _gained(
            getattr(after.events, name),
            getattr(before.events, name) if before else None,
            ("messages", "bytes"),
        )
        for name in _EVENT_COUNTS
    }
    return replace(
        after,
        watched_s=NOMINAL_S,
        totals=_gained(after.totals, before.totals if before else None, _OF_A_ROW),
        methods={
            method: _gained(row, before.methods.get(method) if before else None, _OF_A_ROW)
            for method, row in after.methods.items()
        },
        series=tuple(series.values()),
        steady_callers={name: group for name, group in steady.items() if group},
        events=replace(after.events, task_seconds=NOMINAL_S, **events),
        forgotten={},
    )
