"""What would this traffic cost in a fleet of another size?"""

from msgspec import Struct

from ..accounting.callers import Series
from ..accounting.snapshot import Snapshot
from ..detectors.cost import BLIND_LIVENESS, LIVENESS, steady_callers
from ..errors import ProbeError

ASSUMPTIONS = (
    "Every worker receives every command.",
    "Liveness probes and hello rounds grow with the fleet: each worker has its own.",
    "Every other caller keeps its rate.",
    "A call with no destination draws a reply from each worker; an addressed one draws as many as "
    "now.",
    "Bodies keep their size. Replies that were not seen are not counted.",
)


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
    labels = {id(one): name for name, group in steady_callers(s).items() for one in group}
    shares: dict[bool, list[tuple[str, Series]]] = {True: [], False: []}
    for one in s.series:
        label = labels.get(id(one), one.method)
        shares[label in (LIVENESS, BLIND_LIVENESS, "hello")].append((label, one))
    growing = _share(shares[True], s.duration_s, workers, workers / seen, workers / seen)
    fixed = _share(shares[False], s.duration_s, workers, workers / seen, 1)
    return Forecast(
        workers,
        seen,
        round(growing.deliveries_per_s + fixed.deliveries_per_s, 3),
        round(growing.bytes_per_s + fixed.bytes_per_s, 3),
        growing,
        fixed,
    )


def _share(
    group: list[tuple[str, Series]], duration_s: float, workers: int, scale: float, growth: float
) -> Share:
    commands = size = 0.0
    for _, one in group:
        # A period is exact where a count over a short watch is not.
        rate = one.callers / one.period_s if one.period_s else one.commands / max(duration_s, 1)
        replies = one.reply_bytes * (1 if one.to.destination else scale)
        commands += rate * growth
        size += rate * growth * (one.command_bytes * (1 + workers) + replies) / one.commands
    callers = tuple(sorted({label for label, _ in group}))
    return Share(callers, round(commands, 3), round(commands * workers, 3), round(size, 3))
