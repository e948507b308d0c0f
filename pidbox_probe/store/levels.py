"""The peaks of each step: of workers and busy slots, and of the tasks in each queue."""

from math import inf
from typing import NamedTuple

from ..calls.model import Listener
from ..events import Looked, QueueDepth
from ..findings.states import account
from ..pipeline import Pipeline
from .index import Index
from .steps import HOUR_S, MINUTE_S, SAMPLE_S, Stretch, rows_of, start_of


def _keeping_peaks(*columns: str) -> str:
    """SQLite's max() of two values is NULL if either is."""
    return ", ".join(
        f"{one} = coalesce(max({one}, excluded.{one}), {one}, excluded.{one})" for one in columns
    )


_WRITE_LEVELS = (
    "INSERT INTO levels VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (step, start) DO UPDATE SET "
    + _keeping_peaks("workers", "busy_slots", "slots", "ready", "unacked")
)
_WRITE_QUEUE = (
    "INSERT INTO queues VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (step, start, queue) "
    f"DO UPDATE SET {_keeping_peaks('ready', 'unacked')}, state_rank = min(state_rank, ?7), "
    "state = CASE WHEN ?7 <= state_rank THEN ?6 ELSE state END, "
    "reason = CASE WHEN ?7 <= state_rank THEN ?8 ELSE reason END"
)


def _sum(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


class LevelWriter(Listener):
    def __init__(self, index: Index, pipeline: Pipeline) -> None:
        self._index = index
        self._fleet = pipeline.fleet
        self._queue_log = pipeline.queue_log
        self._sampled_t = -inf
        pipeline.fleet.subscribe(self)

    def on_looked(self, looked: Looked) -> None:
        self.sample(looked.t, has_states=self._queue_log.ended_by(looked) is not None)

    def sample(self, t: float, has_states: bool = False) -> None:
        """A queue's depth counts only in the step in which it was read."""
        now = self._fleet.levels()
        if now.workers is None:
            return
        is_read = has_states or any(depth.t > self._sampled_t for depth in now.queues)
        queues = now.queues if is_read else ()
        self._sampled_t = self._fleet.now
        ready = _sum([depth.ready for depth in queues])
        unacked = _sum([depth.unacked for depth in queues])
        for step_s in (SAMPLE_S, MINUTE_S, HOUR_S):
            figures = (now.workers, now.busy_slots, now.slots, ready, unacked)
            self._index.write(_WRITE_LEVELS, step_s, start_of(t, step_s), *figures)
        for depth in queues:
            if depth.ready or depth.unacked:
                self._write_queue(t, depth, has_states)

    def _write_queue(self, t: float, depth: QueueDepth, has_states: bool) -> None:
        judged: tuple[object, ...] = (None, len(account.WORST_FIRST), None)
        if has_states and (explained := self._queue_log.accounts.get(depth.queue)):
            state = explained.as_state()
            judged = (state.state, account.rank(state.state), state.reason)
        for step_s in (MINUTE_S, HOUR_S):
            figures = (depth.queue, depth.ready, depth.unacked, *judged)
            self._index.write(_WRITE_QUEUE, step_s, start_of(t, step_s), *figures)


class Peaks(NamedTuple):
    start: int
    workers: int | None
    busy_slots: int | None
    slots: int | None
    ready: int | None
    unacked: int | None


def peaks(index: Index, window: Stretch, width_s: int) -> list[Peaks]:
    found = index.rows(
        "SELECT start / ?1 * ?1, max(workers), max(busy_slots), max(slots), max(ready), "
        f"max(unacked) FROM {rows_of('levels', window, SAMPLE_S, width_s)} GROUP BY 1 ORDER BY 1",
        width_s,
    )
    return [Peaks(*row) for row in found]


class QueuePeak(NamedTuple):
    """`state` is the worst that the queue had."""

    queue: str
    state: str | None
    reason: str | None
    ready: int | None
    unacked: int | None


def queues(index: Index, window: Stretch) -> list[QueuePeak]:
    """Those that held tasks, worst first."""
    rows = rows_of("queues", window, MINUTE_S)
    # With min() as its one aggregate, SQLite takes the other columns from that row.
    found = index.rows(
        f"SELECT queue, state, reason, ready, unacked FROM (SELECT queue, state, reason, "
        f"min(state_rank) AS worst FROM {rows} GROUP BY queue) JOIN (SELECT queue, max(ready) AS "
        f"ready, max(unacked) AS unacked FROM {rows} GROUP BY queue) USING (queue) "
        "ORDER BY worst, ready DESC, queue"
    )
    return [QueuePeak(*row) for row in found]
