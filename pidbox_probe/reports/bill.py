"""The bill: what the control plane costs by cause, and what each change would save.

A message is one publish or one delivery, and each belongs to one cause. A saving counts only the
messages of its own cause, so the savings can be added up. A cause whose messages could not be
counted has no row. The same code gives the bill of what was watched and of a fleet of another size.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..advice import savings as remedies
from ..advice.savings import Remedy
from ..advice.spelling import spelled
from ..events import Deliveries
from ..fleet import scale
from ..fleet.coverage import weakest_deliveries
from ..fleet.load.callers import BLIND_LIVENESS, FLOWER, LIVENESS, SHORTEST_PERIOD_S, Series
from ..fleet.load.events import Counted
from ..fleet.prices import Prices
from ..fleet.snapshot import Snapshot
from ..protocol.addressing import EVERYONE
from ..protocol.text import counted, some
from .pidbox_costs import MESSAGES_A_REPLY, CallCost, call_costs, steady_rates

Cause = Literal["gossip", "heartbeats", "task-events", "mingle", "liveness", "polling", "commands"]

_QUADRATIC: tuple[Cause, ...] = ("gossip", "mingle", "liveness")
# As it starts, every Flower asks the first of these, and some versions the rest.
_ALWAYS_ASKED = frozenset({"stats", "conf", "registered", "active_queues"})
FLOWERS_QUESTIONS = _ALWAYS_ASKED | {"heartbeat", "scheduled", "active", "reserved", "revoked"}
# Each worker brings its own of these commands.
PER_WORKER: tuple[Cause, ...] = ("mingle", "liveness")


class BillRow(Struct, frozen=True, kw_only=True):
    """Its field names are keys of the JSON report. `change` is `remedy` in a few words.

    A change that has a condition starts with it, as in "if prefork: --without-gossip".

    `connections_per_s` and `reply_queues_per_s` are those that callers open and drop.
    """

    cause: Cause
    who: str
    messages_per_s: float
    bytes_per_s: float | None
    share: float
    grows: Literal["linear", "quadratic"]
    change: str
    remedy: str
    gives_up: str
    saves_messages_per_s: float
    coverage: Deliveries
    connections_per_s: float
    reply_queues_per_s: float


class Part(NamedTuple):
    """Some of a cause's messages, as rates. They are `calls`, or else events or copies of them."""

    messages: float
    bytes: float | None
    basis: Deliveries
    saved_share: float = 1.0
    connections: float = 0.0
    reply_queues: float = 0.0
    are_published: bool = False
    calls: "Calls | None" = None


class Item(NamedTuple):
    row: BillRow
    parts: list[Part]


class Calls(NamedTuple):
    """A series: what its mean call costs, and how many there are each second."""

    cost: CallCost
    per_s: float
    prices: Prices

    def part(self, saved_share: float) -> Part:
        cost = self.cost
        series = cost.series
        # A worker says hello over the connection that it keeps.
        runs = 0 if series.method == "hello" else series.new_processes
        run = self.prices.probe_ping if series.is_probes else self.prices.new_caller
        return Part(
            messages=self.per_s * cost.messages,
            bytes=self.per_s * cost.bytes(),
            basis=cost.basis,
            saved_share=saved_share,
            connections=self.per_s * run.connections * runs / series.commands,
            reply_queues=self.per_s * series.new_reply_keys / series.commands,
            calls=self,
        )


def bill(s: Snapshot, workers: int | None = None) -> tuple[BillRow, ...]:
    """Largest first. With `workers`, it is that of a fleet like this one, of that size."""
    rows = [item.row for item in items(s, workers)]
    total = sum(row.messages_per_s for row in rows)
    rows.sort(key=lambda row: -row.messages_per_s)
    return tuple(replace(row, share=round(row.messages_per_s / total, 6)) for row in rows)


def items(s: Snapshot, workers: int | None = None) -> list[Item]:
    """The bill's rows, with what each is made of. A watch that is too short for a rate has none."""
    rows = _Biller(s, workers).rows() if s.has_rates else ()
    stack = s.stack

    def for_the_stack(row: BillRow) -> BillRow:
        words = {
            name: spelled(getattr(row, name), stack) for name in ("change", "remedy", "gives_up")
        }
        return replace(row, **words)

    return [Item(for_the_stack(row), parts) for row, parts in rows if row.messages_per_s]


def calls_by_cause(s: Snapshot, workers: int) -> dict[Cause, list[Calls]]:
    """The pidbox traffic of a fleet like this one, of that size."""
    return _Biller(s, workers).calls


def has_flower(s: Snapshot) -> bool:
    return FLOWER in s.steady_callers


def omissions(s: Snapshot) -> list[str]:
    """What the bill leaves out."""
    events = s.events
    said = []
    missing = {"gossip": events.gossip, "task events": events.task_events}
    if unknown := [name for name, count in missing.items() if count.messages is None]:
        said.append(f"The bill leaves out {' and '.join(unknown)}, which could not be counted.")
    if events.worker_events.messages and events.worker_copies.messages is None:
        which = "monitors other than Flower" if has_flower(s) else "any monitors"
        said.append(f"The bill leaves out the copies of events that went to {which}.")
    return said


def caveats(s: Snapshot) -> list[str]:
    """Those, and what it assumes."""
    said = omissions(s)
    if flowers_start(s):
        said.append(
            "Flower sends its start-up commands only once, so a longer watch would show a "
            "lower rate."
        )
    if s.events.task_events.basis == "inferred":
        said.append("Task events were counted for a part of the time, and scaled up.")
    if s.replies_basis != "complete" and any(one.new_reply_keys for one in s.series):
        said.append(
            "Some replies were not visible, so the bill assumes one from each worker that was "
            "asked. Their bytes are left out."
        )
    return said


def _row(cause: Cause, who: str, remedy: Remedy, parts: list[Part]) -> Item:
    sizes = [part.bytes for part in parts if part.bytes is not None]
    is_observed = weakest_deliveries({part.basis for part in parts}, "unknown") == "observed"
    saved = sum(part.messages * part.saved_share for part in parts) if remedy.saves else 0.0
    row = BillRow(
        cause=cause,
        who=who,
        messages_per_s=round(sum(part.messages for part in parts), 6),
        bytes_per_s=round(sum(sizes), 3) if len(sizes) == len(parts) else None,
        share=0.0,
        grows="quadratic" if cause in _QUADRATIC else "linear",
        change=remedy.change,
        remedy=remedy.words,
        gives_up=remedy.gives_up,
        saves_messages_per_s=round(saved, 6),
        coverage="observed" if is_observed else "inferred",
        connections_per_s=round(sum(part.connections for part in parts), 6),
        reply_queues_per_s=round(sum(part.reply_queues for part in parts), 6),
    )
    return Item(row, parts)


class _Biller:
    def __init__(self, s: Snapshot, workers: int | None) -> None:
        self._s = s
        self._workers = workers
        self._is_forecast = workers is not None
        self._size = workers or scale.usual_size(s)
        self._scale = workers / s.fleet_size if workers else 1.0
        self._watched_s = s.watched_s
        self.calls = self._calls_by_cause()

    def rows(self) -> Iterator[Item]:
        events = self._s.events
        if events.gossip.messages:
            yield self._gossip()
        if events.worker_events.messages:
            yield self._heartbeats()
        if events.task_events.messages:
            yield self._task_events()
        if calls := self.calls["mingle"]:
            parts = [call.part(1) for call in calls]
            yield _row("mingle", "workers that start", remedies.mingle(self._s), parts)
        if self.calls["liveness"]:
            yield self._liveness()
        if self.calls["polling"]:
            yield self._polling()
        if calls := self.calls["commands"]:
            parts = [call.part(0) for call in calls]
            once = flowers_start(self._s)
            who = {"Flower's start" if call.cost.series in once else "others" for call in calls}
            yield _row(
                "commands",
                "other callers" if who == {"others"} else some(who),
                remedies.NONE,
                parts,
            )

    def _calls_by_cause(self) -> defaultdict[Cause, list[Calls]]:
        s = self._s
        costs = list(call_costs(s))
        rates = steady_rates(s) if self._is_forecast else {}
        # A watch of a minute sees too few of each worker's checks to find their period. So it is
        # enough that one worker is pinged again.
        has_checks = any(_pings_one_worker(cost) and _repeats(cost.series) for cost in costs)
        if self._is_forecast:
            once = flowers_start(s)
            costs = [cost for cost in costs if cost.series not in once]
        prices = s.prices
        calls: defaultdict[Cause, list[Calls]] = defaultdict(list)
        for cost in costs:
            cause = self._cause(cost, has_checks)
            per_s = rates.get(id(cost.series), cost.commands / self._watched_s)
            growth = self._scale if cause in PER_WORKER else 1
            sized = cost.in_fleet_of(self._workers) if self._workers else cost
            calls[cause].append(Calls(sized, per_s * growth, prices))
        return calls

    def _cause(self, cost: CallCost, has_checks: bool) -> Cause:
        method = cost.series.method
        if method == "hello":
            return "mingle"
        if cost.caller in (LIVENESS, BLIND_LIVENESS) or (has_checks and _pings_one_worker(cost)):
            return "liveness"
        # The change that stops the task events stops this command too.
        if method == "enable_events" and self._s.events.task_events.messages:
            return "task-events"
        return "polling" if cost.caller else "commands"

    def _part(self, count: Counted, per_s: float, saved_share: float = 1.0) -> Part:
        size = None if count.bytes is None else per_s * count.bytes / (count.messages or 1)
        return Part(per_s, size, "inferred" if self._is_forecast else count.basis, saved_share)

    def _with_monitors(self, published: Counted, copies: Counted, part: Part) -> list[Part]:
        """The events, and their copies to monitors. Unless the broker tells, Flower is the one."""
        if copies.messages is None:
            monitors = 1.0 if has_flower(self._s) else 0.0
        else:
            monitors = copies.messages / (published.messages or 1)
        size = None if part.bytes is None else part.bytes * monitors
        return [
            part._replace(are_published=True),
            Part(part.messages * monitors, size, copies.basis, part.saved_share),
        ]

    def _of_the_fleet(self, workers: float) -> str:
        count = round(workers)
        whole = counted(self._size, "worker")
        return whole if count >= self._size else f"{count:,} of {whole}"

    def _gossip(self) -> Item:
        s = self._s
        if self._is_forecast:
            per_s = scale.gossip_per_s(s, self._workers) or 0
        else:
            per_s = (s.events.gossip.messages or 0) / self._watched_s
        gossiping = scale.gossiping_workers(s, self._size)
        who = self._of_the_fleet(gossiping) if gossiping else "workers"
        return _row("gossip", who, remedies.gossip(s), [self._part(s.events.gossip, per_s)])

    def _heartbeats(self) -> Item:
        events = self._s.events
        steady_per_s = scale.heartbeats_per_s(self._s)
        if self._is_forecast:
            per_s = scale.heartbeats_per_s(self._s, self._workers)
        else:
            per_s = (events.worker_events.messages or 0) / self._watched_s
        periods_s = [one.heartbeat_s for one in events.running().values()]
        slow_per_s = sum(1 / max(period_s, remedies.SLOW_HEARTBEAT_S) for period_s in periods_s)
        saved_share = 1 - slow_per_s / steady_per_s if steady_per_s else 0
        part = self._part(events.worker_events, per_s, saved_share)
        return _row(
            "heartbeats",
            self._of_the_fleet(scale.sending_workers(self._s, self._size)),
            remedies.heartbeats(self._s) if saved_share else remedies.NONE,
            self._with_monitors(events.worker_events, events.worker_copies, part),
        )

    def _task_events(self) -> Item:
        events = self._s.events
        seconds = self._watched_s if self._s.traffic else max(events.task_seconds, 1)
        per_s = (events.task_events.messages or 0) / seconds * self._scale
        part = self._part(events.task_events, per_s)
        parts = self._with_monitors(events.task_events, events.task_copies, part)
        enabling = self.calls["task-events"]
        parts += [call.part(1) for call in enabling]
        if has_flower(self._s):
            return _row(
                "task-events",
                "Flower's enable_events",
                remedies.task_events(self._s, is_flowers=True),
                parts,
            )
        who = "enable_events" if enabling else "-E, or enable_events"
        return _row("task-events", who, remedies.task_events(self._s, is_flowers=False), parts)

    def _liveness(self) -> Item:
        calls = self.calls["liveness"]
        checks = self._scale * sum(call.cost.series.callers or 1 for call in calls)
        who = counted(min(round(checks), self._size) or 1, "check")
        are_direct = all(call.cost.series.is_direct for call in calls)
        if are_direct or not self._s.abilities.can_send_to_one_worker:
            remedy = remedies.fewer_checks(self._s)
            parts = [call.part(1 - _answered_once(call.cost) / 2) for call in calls]
        else:
            remedy = remedies.direct_checks(self._s)
            parts = [call.part(1 - _answered_once(call.cost, deliveries=1)) for call in calls]
        return _row("liveness", who, remedy, parts)

    def _polling(self) -> Item:
        calls = self.calls["polling"]
        callers = {call.cost.caller or "" for call in calls}
        parts = [call.part(1 if call.cost.caller == FLOWER else 0.5) for call in calls]
        return _row("polling", some(callers), remedies.polling(callers), parts)


def _repeats(series: Series) -> bool:
    return series.last_t - series.first_t >= SHORTEST_PERIOD_S


def flowers_start(s: Snapshot) -> list[Series]:
    """As Flower starts, it asks every worker each of these questions once."""
    asked = [one for one in s.series if one.method in FLOWERS_QUESTIONS and one.to == EVERYONE]
    once = [one for one in asked if one.period_s is None]
    return once if {one.method for one in once} >= _ALWAYS_ASKED else []


def _pings_one_worker(cost: CallCost) -> bool:
    return cost.series.method == "ping" and len(cost.series.to.destination) == 1


def _answered_once(cost: CallCost, deliveries: float | None = None) -> float:
    """The share of a check's messages that is left when it asks one worker only."""
    kept = cost.deliveries if deliveries is None else min(deliveries, cost.deliveries)
    return (1 + kept + MESSAGES_A_REPLY * min(cost.replies, 1)) / cost.messages
