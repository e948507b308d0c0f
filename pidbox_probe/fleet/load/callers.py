"""Who keeps calling, and how often? Reply keys do not name a caller, so rhythm has to.

Commands with one method and one addressing are a series. A series that keeps a period is steady,
and its pattern suggests who sends it. One-off commands have a table of their own, so that no
number of them can push a regular caller out.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from ...bounded import OTHER, Recent, has_room
from ...calls.model import Call, Listener, call_id
from ...events import Addressing, Command, Record, Reply, Source
from ...protocol.addressing import EVERYONE
from ...protocol.names import is_own_reply_key
from .pidbox import MAX_METHODS

MAX_SERIES = 5000
MAX_DESTINATIONS = 50
MIN_CALLS = 4
SHORTEST_PERIOD_S = 0.2
FLOWER_PERIOD_S = 5.0
# The share of calls from a new process. With one line, a caller near it would cross it often.
RESTARTED_SHARE = 0.8
STAYS_RESTARTED_SHARE = 0.4

FLOWER = "Flower"
EXPORTER = "an exporter"
INSIGHTS = "celery-insights"
DOCTOR = "probe doctor"
LIVENESS = "a liveness probe"
BLIND_LIVENESS = "an unaddressed liveness probe"

_INSIGHTS_METHODS = {"stats", "active", "registered", "scheduled", "reserved", "active_queues"}
_EXPORTER_METHODS = {"stats", "active_queues"}
# Stands for the addressing of commands that are counted together.
_SOME = Addressing((OTHER,))

_Key = tuple[str, Addressing]


class Series(Record, frozen=True):
    """Commands with one method and addressing. `callers` take turns, each every `period_s`."""

    method: str
    to: Addressing
    commands: int
    command_bytes: int
    replies: int
    reply_bytes: int
    sender: str | None
    new_reply_keys: int
    new_processes: int
    # Each call comes from a process of its own.
    is_restarted: bool
    # The latest went to its worker's mailbox alone, and was sent by `probe`.
    is_direct: bool
    is_probes: bool
    period_s: float | None
    callers: int
    first_t: float
    last_t: float
    last_call: str


@dataclass(slots=True)
class _Series:
    times: deque[float]
    first_t: float
    commands: int = 0
    command_bytes: int = 0
    replies: int = 0
    reply_bytes: int = 0
    new_reply_keys: int = 0
    new_processes: int = 0
    is_restarted: bool = False
    is_direct: bool = False
    reply_key: str | None = None
    sender: str | None = None
    last_call: str = ""


def rhythm(times: list[float], most_callers: int, min_calls: int) -> tuple[float | None, int]:
    """The period, and the fewest callers whose interleaved calls explain `times`."""
    for callers in range(1, most_callers + 1):
        if len(times) < max(min_calls, 3 if callers == 1 else 3 * callers + 2):
            break
        laps = [b - a for a, b in zip(times, times[callers:], strict=False)]
        period = median(laps)
        # Sums of more random intervals look steadier, so the allowance shrinks.
        allowance = 0.2 * period / callers
        steady = sum(abs(lap - period) <= allowance for lap in laps)
        if period >= SHORTEST_PERIOD_S and steady >= 0.8 * len(laps):
            return period, callers
    return None, 0


def _is_flowers(method: str, period_s: float | None) -> bool:
    return method == "enable_events" and abs((period_s or 0) - FLOWER_PERIOD_S) <= 0.5


def _freeze(key: _Key, series: _Series) -> Series:
    method, to = key
    times = list(series.times)
    period_s, callers = rhythm(times, 80 if key == ("ping", EVERYONE) else 1, MIN_CALLS)
    # Flower's period is known, so fewer calls are enough.
    if period_s is None and _is_flowers(method, (early := rhythm(times, 1, 3))[0]):
        period_s, callers = early
    return Series(
        method=method,
        to=to,
        commands=series.commands,
        command_bytes=series.command_bytes,
        replies=series.replies,
        reply_bytes=series.reply_bytes,
        sender=series.sender,
        new_reply_keys=series.new_reply_keys,
        new_processes=series.new_processes,
        is_restarted=series.is_restarted,
        is_direct=series.is_direct,
        is_probes=is_own_reply_key(series.reply_key),
        period_s=period_s,
        callers=callers,
        first_t=series.first_t,
        last_t=times[-1] if times else series.first_t,
        last_call=series.last_call,
    )


class Callers(Listener):
    """What `probe` itself sends is left out."""

    def __init__(self) -> None:
        self._one_offs: Recent[_Key, _Series] = Recent(MAX_SERIES, self._add_to_rest)
        self._regulars: Recent[_Key, _Series] = Recent(MAX_SERIES, self._on_regular_evicted)
        # What is not followed series by series, by method. It has no times, and so no rhythm.
        self._rest: dict[_Key, _Series] = {}

    def _rest_of(self, method: str, to: Addressing, t: float) -> _Series:
        key = (method, to if to == EVERYONE else _SOME)
        if not has_room(self._rest, key, MAX_METHODS):
            key = (OTHER, key[1])
        return self._rest.setdefault(key, _Series(deque(maxlen=0), t))

    def _add_to_rest(self, key: _Key, series: _Series) -> None:
        rest = self._rest_of(*key, series.first_t)
        rest.commands += series.commands
        rest.command_bytes += series.command_bytes
        rest.replies += series.replies
        rest.reply_bytes += series.reply_bytes
        rest.new_reply_keys += series.new_reply_keys
        rest.new_processes += series.new_processes

    def _on_regular_evicted(self, key: _Key, series: _Series) -> None:
        # A steady caller's rate is told by those of its kind that remain, as when pods change.
        if _freeze(key, series).period_s is None:
            self._add_to_rest(key, series)

    def _series_for(self, command: Command) -> _Series:
        if len(command.to.destination) > MAX_DESTINATIONS:
            return self._rest_of(command.method, command.to, command.t)
        key = (command.method, command.to)
        series = self._regulars.find(key)
        if series and command.t // 1 == series.times[-1] // 1:
            # It was marked as recent this very second.
            return series
        if series := series or self._one_offs.pop(key, None):
            return self._regulars.put(key, series)
        kept = 256 if key == ("ping", EVERYONE) else 32
        return self._one_offs.put(key, _Series(deque(maxlen=kept), command.t))

    def on_command(self, call: Call, command: Command) -> None:
        if command.source == Source.INQUIRY:
            return
        series = self._series_for(command)
        series.times.append(command.t)
        series.commands += 1
        series.command_bytes += command.body_bytes
        if command.reply_key != series.reply_key:
            series.new_reply_keys += 1
            series.reply_key = command.reply_key
            series.is_direct = command.direct
            # Each thread has its own reply key, but only a new process starts the clock again.
            series.new_processes += (command.clock or 0) <= 1
        if series.commands >= MIN_CALLS:
            needed = STAYS_RESTARTED_SHARE if series.is_restarted else RESTARTED_SHARE
            series.is_restarted = series.new_processes >= needed * series.commands
        series.sender = command.sender
        series.last_call = call_id(command)

    def on_reply(self, call: Call, reply: Reply) -> None:
        command = call.command
        # A settled command no longer has its addressing.
        if command and command.source != Source.INQUIRY and not call.replies_only:
            key = (command.method, command.to)
            series = self._regulars.find(key) or self._one_offs.get(key)
            series = series or self._rest_of(*key, reply.t)
            series.replies += 1
            series.reply_bytes += reply.body_bytes

    @property
    def evicted(self) -> int:
        return self._regulars.evicted

    def snapshot(self) -> tuple[Series, ...]:
        tables = (self._regulars, self._one_offs, self._rest)
        found = (_freeze(*item) for table in tables for item in table.items() if item[1].commands)
        return tuple(sorted(found, key=lambda series: series.first_t))


def _likely_caller(series: Series, peers: set[str]) -> str:
    """`peers` are the methods that are polled with the same period."""
    method = series.method
    if _is_flowers(method, series.period_s):
        return FLOWER
    if method == "ping" and len(series.to.destination) == 1:
        return LIVENESS
    if series.is_probes:
        return DOCTOR
    if method == "ping" and series.to == EVERYONE and series.is_restarted:
        return BLIND_LIVENESS
    if method in _INSIGHTS_METHODS and peers >= _INSIGHTS_METHODS:
        return INSIGHTS
    if method in _EXPORTER_METHODS and peers >= _EXPORTER_METHODS:
        return EXPORTER
    return f"a caller of {method}"


def steady_callers(all_series: Sequence[Series]) -> dict[str, list[Series]]:
    """The steady series, by who is likely to send them."""
    steady = [(one, one.period_s) for one in all_series if one.period_s and one.method != "hello"]
    periods = {(one.method, round(period_s, 1)) for one, period_s in steady}
    groups: dict[str, list[Series]] = {}
    for one, own_s in steady:
        peers = {method for method, period in periods if abs(period - own_s) <= 0.15 * own_s + 0.05}
        groups.setdefault(_likely_caller(one, peers), []).append(one)
    return groups


def weighted_median(weights: Mapping[int, float]) -> int:
    """0 if there is nothing to weigh."""
    left = sum(weights.values()) / 2
    for value in sorted(weights, reverse=True):
        left -= weights[value]
        if left <= 0:
            return value
    return 0


def callers_at_once(group: Sequence[Series]) -> int:
    """How many of these steady callers ran at the time of a typical call. Pods come and go."""
    edges = []
    for one in group:
        half_s = (one.period_s or 0) / 2
        edges += [(one.first_t - half_s, one.callers), (one.last_t + half_s, -one.callers)]
    weights: defaultdict[int, float] = defaultdict(float)
    running = 0
    for (t, change), (next_t, _) in pairwise(sorted(edges)):
        running += change
        weights[running] += running * (next_t - t)
    return max(weighted_median(weights), 1)
