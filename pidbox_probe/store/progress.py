"""How far the recording is indexed, so that nothing is lost or counted twice.

Each start of the service indexes the recording from its end at that time. What is left of the time
before is a *task*, for another process. A task's progress is committed with the rows that it wrote.
"""

from collections import deque
from typing import NamedTuple

from ..calls.joiner import OPEN_S
from ..files.recording.follower import START, Block, Position
from . import workers
from .index import Index, Unusable
from .steps import Stretch

# What came this long before a place shows which calls were open there.
_REREAD_S = 2 * OPEN_S


class Task(NamedTuple):
    """The lines up to `done` are indexed. Reading can begin at `entry`."""

    id: int
    entry: Position
    done: Position
    done_t: float
    end: Position | None = None
    end_t: float | None = None


def _task(row: tuple[int, ...]) -> Task:
    end = None if row[6] is None else Position(*row[6:8])
    return Task(row[0], Position(*row[1:3]), Position(*row[3:5]), row[5], end, row[8])


def _write(index: Index, task: Task) -> None:
    index.write(
        "REPLACE INTO progress VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(task.id, *task.entry, *task.done, task.done_t, *(task.end or (None, None))),
        task.end_t,
    )


def begin(index: Index, start: Position, t: float) -> Task:
    """The live task, which has no end. The one before it ends where this one starts."""
    rows = index.rows("SELECT * FROM progress WHERE end_part IS NULL")
    before = _task(rows[0]) if rows else Task(0, START, START, 0.0)
    if before.done > start:
        raise Unusable("it holds more than the recording does")
    workers.end_all(index, before.done_t)
    _write(index, before._replace(end=start, end_t=t))
    if before.entry == start:
        end(index, before)
    live = Task(before.id + 1, start, start, t)
    _write(index, live)
    return live


def end(index: Index, task: Task) -> None:
    index.write("DELETE FROM progress WHERE id = ?", task.id)


def left_over(index: Index) -> list[Task]:
    """The latest first."""
    rows = index.rows("SELECT * FROM progress WHERE end_part NOT NULL ORDER BY id DESC")
    return [_task(row) for row in rows]


def behind(index: Index) -> Stretch | None:
    """The time in which the index may lack something."""
    query = "SELECT min(done_time), max(end_time) FROM progress WHERE end_part NOT NULL"
    [(since, until)] = index.rows(query)
    return None if since is None else Stretch(since, until)


class Progress:
    """Of one task."""

    def __init__(self, index: Index, task: Task) -> None:
        self._index = index
        self._task = task
        # Places where reading can begin, with their times.
        self._entries = deque([(0.0, task.entry)])

    def passed(self, block: Block, t: float) -> None:
        entries = self._entries
        if block.is_entry:
            entries.append((t, block.start))
        while len(entries) > 1 and abs(t - entries[1][0]) > _REREAD_S:
            entries.popleft()
        if block.end > self._task.done:
            self._task = self._task._replace(entry=entries[0][1], done=block.end, done_t=t)

    def save(self) -> None:
        _write(self._index, self._task)
