"""Where are the tasks? What each worker runs and holds, and who could have run them instead."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..events import Record, Tasks

# Figures further apart than this do not describe one moment.
SAME_MOMENT_S = 15.0
DEFAULT_MULTIPLIER = 4


class Figure(NamedTuple):
    value: Any
    t: float
    source: str


Figures = dict[str, Figure]


class Work(Record, frozen=True, omit_defaults=False):
    """One worker's tasks. `scheduled` are those held for an ETA."""

    version: str | None = None
    pool: str | None = None
    concurrency: int | None = None
    queues: tuple[str, ...] | None = None
    active: int | None = None
    reserved: int | None = None
    scheduled: int | None = None
    unacked: int | None = None
    prefetch_count: int | None = None
    multiplier: int | None = None
    acks_late: bool | None = None
    oldest_active_s: float | None = None
    active_tasks: dict[str, int] | None = None
    reserved_tasks: dict[str, int] | None = None
    sources: dict[str, str] = {}  # noqa: RUF012

    @property
    def free_slots(self) -> int | None:
        if self.active is None or not self.concurrency:
            return None
        return max(self.concurrency - self.active, 0)


class Holding(NamedTuple):
    """A worker at one moment. `waiting` counts its reserved tasks by their possible queues."""

    name: str
    t: float
    work: Work
    waiting: dict[frozenset[str], int] | None


class Imbalance(Record, frozen=True):
    """A worker that held tasks while others on their queue had free slots."""

    worker: str
    work: Work
    idle: dict[str, int]
    queues: tuple[str, ...]
    held: int
    queues_known: bool
    looks: int = 1
    lasting: bool = False
    last_look: int = 0


def holdings(workers: dict[str, Figures], depths: dict[str, Figures]) -> list[Holding]:
    certain = [_holding(name, figures, depths, None) for name, figures in workers.items()]
    # The smallest multiplier in use makes for the most ETA tasks, and so the least alarm.
    usual = min((h.work.multiplier for h in certain if h.work.multiplier), default=0)
    return [
        _holding(h.name, workers[h.name], depths, usual)
        if h.work.unacked and h.work.reserved is None
        else h
        for h in certain
    ]


def _holding(name: str, given: Figures, depths: dict[str, Figures], usual: int | None) -> Holding:
    figures = dict(given)
    beat, asked = figures.pop("beat", None), figures.get("active")
    if beat and (asked is None or beat.t - asked.t > 4 * SAME_MOMENT_S):
        figures["active"] = Figure((beat.value, None), beat.t, "heartbeat")
    value = {key: figure.value for key, figure in figures.items()}
    sources = {key: figure.source for key, figure in figures.items() if key != "first_qos"}
    (active, running), (reserved, held), (scheduled, _) = (
        value.get(kind, (None, None)) for kind in ("active", "reserved", "scheduled")
    )
    slots, prefetch, unacked = (
        value.get(key) for key in ("concurrency", "prefetch_count", "unacked")
    )
    acks_late = _acks_late(value.get("acks_late"), running, held)
    if acks_late is not None and "acks_late" not in sources:
        sources["acks_late"] = sources["active"]
    can_derive = unacked is not None and active is not None and slots
    if reserved is None and can_derive and (running or not active or acks_late is not None):
        rest = max(value["unacked"] - (running.unacked if running else active * bool(acks_late)), 0)
        scheduled = _eta_tasks(rest, active, value["concurrency"], prefetch, usual)
        if scheduled is not None:
            reserved, figures["reserved"] = rest - scheduled, figures["unacked"]
            sources["reserved"] = sources["scheduled"] = f"inferred from {sources['unacked']}"
    multiplier = _multiplier(prefetch, scheduled, slots, value.get("first_qos"))
    if multiplier is not None:
        sources["multiplier"] = "inferred"
    t = figures["active"].t if "active" in figures else 0.0
    started = running.oldest_start if running else None
    queues = value.get("queues")
    work = Work(
        version=value.get("version"),
        pool=value.get("pool"),
        concurrency=slots,
        queues=None if queues is None else tuple(sorted(queues)),
        active=active,
        reserved=reserved,
        scheduled=scheduled,
        unacked=unacked,
        prefetch_count=prefetch,
        multiplier=multiplier,
        acks_late=acks_late,
        oldest_active_s=round(max(t - started, 0), 1) if started else None,
        active_tasks=running.by_name if running else None,
        reserved_tasks=held.by_name if held else None,
        sources=sources,
    )
    is_current = reserved is not None and abs(figures["reserved"].t - t) <= SAME_MOMENT_S
    return Holding(
        name, t, work, _waiting(reserved, held, queues or {}, depths) if is_current else None
    )


def _acks_late(registered: Any, running: Tasks | None, held: Tasks | None) -> bool | None:
    """For the tasks at hand. None where they differ, since it is set by task."""
    if registered:
        late, early = map(set, registered)
        at_hand = {*(running.by_name if running else ()), *(held.by_name if held else ())}
        kinds = {name in late for name in at_hand & (late | early) or late | early}
        return kinds.pop() if len(kinds) == 1 else None
    total = sum(running.by_name.values()) if running else 0
    return running.unacked == total if running and total and running.unacked in (0, total) else None


def _eta_tasks(
    held: int, active: int, slots: int, prefetch: int | None, usual: int | None
) -> int | None:
    """How many of `held` wait for an ETA. The broker cannot tell, but each raises the prefetch."""
    if active < slots or not held:
        return held
    if prefetch == slots:
        return 0
    if prefetch and usual:
        return min(max(prefetch - slots * usual, 0), held)
    return 0 if usual == 0 and prefetch == slots * DEFAULT_MULTIPLIER else None


def _multiplier(
    prefetch: int | None, eta: int | None, slots: int | None, first: int | None
) -> int | None:
    if prefetch is None or not slots:
        return None
    if eta is not None and prefetch:
        base = prefetch - eta
    elif prefetch in (0, slots):
        base = prefetch
    elif first is not None:
        base = first
    else:
        return None
    return base // slots if base >= 0 and base % slots == 0 else None


def _waiting(
    count: int, held: Tasks | None, queues: dict[str, str], depths: dict[str, Figures]
) -> dict[frozenset[str], int]:
    if held and held.by_queue:
        # Tasks carry a routing key, which need not be the name of their queue.
        by_key = {key: queue for queue, key in queues.items()} | {queue: queue for queue in queues}
        waiting: Counter[frozenset[str]] = Counter()
        for key, number in held.by_queue.items():
            waiting[frozenset({by_key.get(key, key)})] += number
        return dict(waiting)
    unacked = {queue: depths.get(queue, {}).get("unacked") for queue in queues}
    possible = frozenset(queue for queue, figure in unacked.items() if not figure or figure.value)
    return {possible: count} if count and possible else {}


def imbalances(moment: list[Holding]) -> Iterator[Imbalance]:
    by_queues: dict[tuple[str, ...] | None, list[Holding]] = {}
    for other in moment:
        if other.work.free_slots and not other.work.reserved:
            by_queues.setdefault(other.work.queues, []).append(other)
    for holder in moment:
        if holder.waiting and holder.work.free_slots == 0:
            found = _imbalance(holder, by_queues, True) or _imbalance(holder, by_queues, False)
            if found:
                yield found


def _imbalance(
    holder: Holding, by_queues: dict[tuple[str, ...] | None, list[Holding]], queues_known: bool
) -> Imbalance | None:
    idle: dict[str, int] = {}
    shared: set[frozenset[str]] = set()
    waiting = holder.waiting or {}
    for queues, others in by_queues.items():
        if (queues is not None) == queues_known:
            takes = {source for source in waiting if queues is None or source.issubset(queues)}
            fresh = [h for h in others[:100] if takes and abs(h.t - holder.t) <= SAME_MOMENT_S]
            idle |= {other.name: other.work.free_slots or 0 for other in fresh}
            shared |= takes if fresh else set()
    if not idle:
        return None
    names = tuple(sorted(frozenset().union(*shared)))
    held = sum(waiting[source] for source in shared)
    return Imbalance(holder.name, holder.work, idle, names, held, queues_known)
