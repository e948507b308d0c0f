"""The broker hands out one task again and again, or will. A warning, from `doctor`.

It is raised when a task runs twice at once, and the later copy is a redelivery. Or when a
redelivered task is redelivered again, as a poison task is. Or beforehand,
when a task's ETA, wait or run goes past Redis's visibility timeout.

A `retry()` keeps its id but is no redelivery. A shutdown redelivers a task once.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...bounded import Recent
from ...events import RunningTask, Source, UnackedTask
from ...fleet.looks import Look
from ...fleet.thresholds import LONGEST_PAUSE_S
from ...protocol.text import period, some
from ..detector import Shared
from ..states import account
from ..states.visit import Visit
from ..visit_detector import Case, VisitDetector

MAX_REDELIVERED = 5000
MAX_IDS = 20
# A worker works out a task's start anew from two clocks, so one start may differ by a little.
SAME_START_S = 0.01
# A look may miss a task between two of its runs.
UNSEEN_S = 30.0
_HELD_BY_A_WORKER = (
    account.RUNNING,
    account.SCHEDULED,
    account.POOL_FULL,
    account.RATE_LIMITED,
    account.BATCHED,
)
_RAISE_TIMEOUT = (
    "Set the transport option visibility_timeout above the longest time that a task stays "
    "unacked. That includes its ETA, its wait in a worker and, with late acks, its run time. Set "
    "it for every worker in this db, since the shortest value applies to all. A killed worker's "
    "tasks then return later."
)


class _Repeat(NamedTuple):
    name: str
    id: str
    sign: str
    is_poison: bool = False
    is_forecast: bool = False


class _Redelivery(NamedTuple):
    """When it was, when we saw it, and the latest goodbye that has explained one of this task."""

    t: float
    seen_t: float
    spent_goodbye_t: float


class RepeatedTask(VisitDetector):
    id = "repeated-task"
    title = "A task runs more than once"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        # By id, retries, and whether it was started or taken.
        self._redelivered: Recent[tuple[str, int, str], _Redelivery] = Recent(MAX_REDELIVERED)
        # By id, the name of each that was redelivered twice, and when it was last seen.
        self._twice: dict[str, tuple[str, float]] = {}

    def cases(self, visit: Visit) -> Iterator[Case]:
        by_name: dict[str, dict[str, _Repeat]] = {}
        forecasts = list(self._past_the_timeout(visit))
        is_late = {one.id for one in forecasts}
        again = [one._replace(is_poison=one.id not in is_late) for one in self._again(visit)]
        twice = (*_at_once(visit.second), *_at_once(visit.first))
        for one in (*twice, *again, *forecasts):
            by_name.setdefault(one.name, {}).setdefault(one.id, one)
        for name, repeats in by_name.items():
            first = next(iter(repeats.values()))
            more = (
                f" The same is true of {len(repeats) - 1:,} more with this name."
                if len(repeats) > 1
                else ""
            )
            yield Case(
                "warning",
                name,
                summary=f"Task {first.id} {first.sign}.{more}",
                evidence={
                    "task": name,
                    "task_id": first.id,
                    "task_ids": list(repeats)[:MAX_IDS],
                    "has_happened": not first.is_forecast,
                    "visibility_timeout_s": visit.visibility_timeout_s
                    if _has_timeout(visit)
                    else None,
                },
                remedy=_remedy(first, visit),
                title="A task may run twice, because of the visibility timeout"
                if first.is_forecast
                else None,
            )

    def _again(self, visit: Visit) -> list[_Repeat]:
        goodbye_t = self.fleet.workers.last_goodbye_t()
        for look, seen_t in ((visit.first, visit.first_t), (visit.second, visit.t)):
            for key, name, t in _redeliveries(look):
                last = self._redelivered.get(key) or _Redelivery(t, seen_t, 0)
                spent_t = last.spent_goodbye_t
                if key[0] in self._twice:
                    self._twice[key[0]] = (name, seen_t)
                elif t > last.t + SAME_START_S:
                    # A worker that shuts down gives a task back once, some time after its goodbye.
                    if goodbye_t > max(spent_t, last.seen_t - LONGEST_PAUSE_S):
                        spent_t = goodbye_t
                    else:
                        self._twice[key[0]] = (name, seen_t)
                self._redelivered[key] = _Redelivery(max(t, last.t), seen_t, spent_t)
        self._twice = {id: one for id, one in self._twice.items() if visit.t - one[1] < UNSEEN_S}
        sign = "was redelivered, and then redelivered again"
        return [_Repeat(name, id, sign) for id, (name, _) in sorted(self._twice.items())]

    def _past_the_timeout(self, visit: Visit) -> Iterator[_Repeat]:
        timeout_s = visit.visibility_timeout_s
        past = f"past the visibility timeout of {period(timeout_s)}. Redis then hands it out again"
        for queue in self.queues.accounts.values():
            held = (e for e in queue.unacked if e.account.state in _HELD_BY_A_WORKER)
            for task in (task for entry in held for task in entry.tasks):
                if sign := _outlasts(task, timeout_s, visit.t):
                    yield _Repeat(task.name, task.id, f"{sign}, {past}", is_forecast=True)


def _has_timeout(visit: Visit) -> bool:
    """Whether the broker is one with a visibility timeout."""
    return all(depth.source != Source.PASSIVE_DECLARE for depth in visit.second.queues.values())


def _outlasts(task: UnackedTask, timeout_s: float, t: float) -> str | None:
    if task.taken_t is None or max(task.eta_t or 0, t) - task.taken_t <= timeout_s:
        return None
    if task.eta_t and task.eta_t > t:
        return f"has an ETA {period(task.eta_t - task.taken_t)} after a worker took it"
    return f"has been unacked for {period(t - task.taken_t)}"


def _running(look: Look) -> Iterator[tuple[str, RunningTask, float]]:
    """Each with its worker, and its start by our clock."""
    for name, worker in look.workers.items():
        for task in worker.running.running if worker.running else ():
            if task.id:
                yield name, task, task.started_t - worker.clock_ahead_s


def _at_once(look: Look) -> Iterator[_Repeat]:
    copies: dict[str, list[tuple[float, bool, str, str]]] = {}
    for worker, task, started_t in _running(look):
        copies.setdefault(task.id, []).append((started_t, task.redelivered, worker, task.name))
    for id, found in copies.items():
        _, is_redelivery, _, name = max(found)
        if len(found) > 1 and is_redelivery:
            workers = some({worker for _, _, worker, _ in found})
            yield _Repeat(name, id, f"runs {len(found)} times at once, on {workers}")


def _redeliveries(look: Look) -> Iterator[tuple[tuple[str, int, str], str, float]]:
    starts = {
        t.id: t for _, t, _ in sorted(_running(look), key=lambda one: one[2]) if t.redelivered
    }
    for task in starts.values():
        yield (task.id, 0, "started"), task.name, task.started_t
    for depth in look.queues.values():
        for held in depth.unacked_sample or ():
            if held.id and held.redelivered and held.taken_t:
                yield (held.id, held.retries, "taken"), held.name, held.taken_t


def _remedy(repeat: _Repeat, visit: Visit) -> str:
    if repeat.is_poison:
        return (
            f"Search the workers' logs for {repeat.id}. If it kills its process each time, as "
            "when it runs out of memory, task_reject_on_worker_lost brings it back for ever. "
            "Revoke that id only if you can afford to lose this task."
        )
    if _has_timeout(visit):
        return _RAISE_TIMEOUT
    return (
        "Read RabbitMQ's log, and find why the first worker's channel was closed. If an ack timed "
        "out, raise consumer_timeout above this task's longest run."
    )
