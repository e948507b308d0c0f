"""What would this traffic cost in a fleet of another size?"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from ..accounting.callers import BLIND_LIVENESS, LIVENESS, Series, callers_at_once
from ..accounting.snapshot import Snapshot
from ..errors import ProbeError

ASSUMPTIONS = (
    "Every worker receives every command.",
    "Liveness probes and hello rounds grow with the fleet: each worker has its own.",
    "Every other caller keeps its rate.",
    "A call with no destination draws a reply from each worker; an addressed one draws as many as "
    "now.",
    "Bodies keep their size. Replies that were not seen are not counted.",
)
_GROWING = (LIVENESS, BLIND_LIVENESS, "hello")


class _Rate(NamedTuple):
    caller: str
    series: Series
    commands_per_s: float


class Share(Struct, frozen=True):
    callers: tuple[str, ...]
    commands_per_s: float
    deliveries_per_s: float
    bytes_per_s: float


class Forecast(Struct, frozen=True):
    workers: int
    workers_seen: int
    deliveries_per_s: float
    bytes_per_s: float
    growing: Share
    fixed: Share
    assumptions: tuple[str, ...] = ASSUMPTIONS


def forecast(s: Snapshot, workers: int) -> Forecast:
    seen = s.fleet_size
    if not seen:
        raise ProbeError(
            "a forecast needs to know how many workers there were, and this input names none. "
            "Record again with tracing or heartbeats on."
        )
    scale = workers / seen
    rates = list(_rates(s))
    growing = _share([one for one in rates if one.caller in _GROWING], workers, scale, scale)
    fixed = _share([one for one in rates if one.caller not in _GROWING], workers, scale, 1)
    return Forecast(
        workers=workers,
        workers_seen=seen,
        deliveries_per_s=round(growing.deliveries_per_s + fixed.deliveries_per_s, 3),
        bytes_per_s=round(growing.bytes_per_s + fixed.bytes_per_s, 3),
        growing=growing,
        fixed=fixed,
    )


def _rates(s: Snapshot) -> Iterator[_Rate]:
    for caller, group in s.steady_callers.items():
        # Probes come and go with their pods, so not all of them ran at one time.
        running = callers_at_once(group) / sum(one.callers for one in group)
        for one in group:
            # A period is exact where a count over a short watch is not.
            yield _Rate(caller, one, running * one.callers / (one.period_s or 1))
    for one in s.series:
        if not one.period_s:
            yield _Rate(one.method, one, one.commands / max(s.duration_s, 1))
        elif one.method == "hello":
            yield _Rate(one.method, one, 1 / one.period_s)


def _share(rates: list[_Rate], workers: int, scale: float, growth: float) -> Share:
    commands_per_s = bytes_per_s = 0.0
    for _, series, per_s in rates:
        reply_bytes = series.reply_bytes * (1 if series.to.destination else scale)
        each_bytes = (series.command_bytes * (1 + workers) + reply_bytes) / series.commands
        commands_per_s += per_s * growth
        bytes_per_s += per_s * growth * each_bytes
    return Share(
        callers=tuple(sorted({one.caller for one in rates})),
        commands_per_s=round(commands_per_s, 3),
        deliveries_per_s=round(commands_per_s * workers, 3),
        bytes_per_s=round(bytes_per_s, 3),
    )
