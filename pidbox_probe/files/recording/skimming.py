"""Leaves out the stretches of a recording that a question does not need, without decoding them.

A stretch runs from one `restated` line to the next, and can be read without those before it. What
comes before the first such line is always read, and so is all of a recording that has none.
"""

from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from itertools import chain, pairwise
from math import inf

from ...events import Restated
from ...protocol.methods import REVOKE_EXPIRES_S
from . import lines

# Events are a little out of order, and a call's replies follow it.
MARGIN_S = 60.0
# A longer stretch is read as it comes, which bounds the memory.
MAX_STRETCH_BYTES = 2**28
_BLOCK_BYTES = 2**20

# What a stretch holds if it has: the header of a joined file, which says how its lines are masked;
_HEADER = (b'{"format":"',)
# a revoke;
_REVOKE = (b'"task_ids":[',)
# a worker's start;
_START = (b'"starting":true', b'"method":"hello"')
# a change in what could be seen;
_SIGHT = (b'"kind":"gap"', b'"kind":"coverage"')
# or a revoke of tasks that it does not name.
_UNNAMED_TASKS = (b'"task_ids_cut"', b'_by_stamped_headers"', b'"kind":"undecoded"')


def _has_any(stretch: bytes, marks: Iterable[bytes]) -> bool:
    # Its own `restated` line holds no news.
    start = stretch.find(b"\n")
    return any(stretch.find(mark, start) >= 0 for mark in marks)


class Skim:
    """What a report needs: its window, and what shows a revoke that was lost before it."""

    def __init__(self, since: float, until: float) -> None:
        self.since = since - MARGIN_S
        self.until = until + MARGIN_S
        # Nothing outside these times is needed.
        self.earliest_t = self.since - REVOKE_EXPIRES_S
        self.latest_t = self.until
        self._has_revoke = False

    def needs(self, start: float, end: float, stretch: bytes) -> bool:
        """It is asked of each stretch in turn."""
        if end >= self.since:
            return start <= self.until
        if end < self.earliest_t:
            return False
        if _has_any(stretch, _REVOKE):
            self._has_revoke = True
            return True
        return self._has_revoke and _has_any(stretch, _START + _SIGHT)


class HistorySkim(Skim):
    """What the history needs: its commands, all of the next `effects_s`, and later starts.

    With `task_ids`, its commands are the revokes of those tasks.
    """

    def __init__(self, since: float, until: float, task_ids: Iterable[str], effects_s: float):
        super().__init__(since, until)
        self.earliest_t = self.since
        self.latest_t = self.until + REVOKE_EXPIRES_S
        self._ids = [lines.encode([task_id]).strip() for task_id in task_ids]
        self._effects_s = MARGIN_S if self._ids else effects_s
        self._command_t = -inf
        self._revoke_t = -inf

    def needs(self, start: float, end: float, stretch: bytes) -> bool:
        is_within = end >= self.since and start <= self.until
        if is_within and (not self._ids or _has_any(stretch, self._ids)):
            self._command_t = min(end, self.until)
            if self._ids or _has_any(stretch, (*_REVOKE, *_UNNAMED_TASKS)):
                self._revoke_t = self._command_t
            return True
        if start <= self._command_t + self._effects_s:
            return True
        if start <= self._revoke_t + REVOKE_EXPIRES_S and _has_any(stretch, _START):
            return True
        # The closing lines say what the search may have missed, and when the input ends.
        return is_within and (end == inf or _has_any(stretch, _SIGHT + _UNNAMED_TASKS))


def _stretches(stream: BufferedIOBase) -> Iterator[tuple[bytes, bool]]:
    """Whole lines, and whether they are one whole stretch."""
    held = bytearray()
    for block in lines.blocks(stream, _BLOCK_BYTES):
        for piece in lines.cut_before_restated(block):
            if piece.startswith(lines.RESTATED):
                if held:
                    yield bytes(held), True
                held = bytearray(piece)
            elif 0 < len(held) < MAX_STRETCH_BYTES:
                held += piece
            else:
                yield bytes(held + piece), False
                held = bytearray()
    if held:
        yield bytes(held), True


def _first_line(stretch: bytes) -> Restated | None:
    """None if it is damaged."""
    events = lines.as_events(stretch[: stretch.find(b"\n") + 1])
    return events[0] if events and type(events[0]) is Restated else None


def needed(stream: BufferedIOBase, skim: Skim, after: Restated | None) -> Iterator[bytes | None]:
    """The lines to read, with None for each stretch that is left out.

    `after` is the line that the next part begins with, if there is one.
    """
    dated = ((data, _first_line(data) if whole else None) for data, whole in _stretches(stream))
    for (data, start), (more, end) in pairwise(chain(dated, [(b"", after)])):
        if start is None:
            yield data
            continue
        is_needed = skim.needs(start.t, end.t if end else inf, data)
        # With no sound line to go on from, or if the clock stepped back, it has to be read.
        is_unbounded = has_stepped_back(start, end) if end else bool(more)
        yield data if is_needed or is_unbounded or _has_any(data, _HEADER) else None


def has_stepped_back(start: Restated, end: Restated) -> bool:
    return end.t < start.t or end.steps_back != start.steps_back
