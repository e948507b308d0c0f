"""Times in which something may have been missed. Those that overlap are one."""

from bisect import bisect_left, bisect_right
from math import inf
from operator import attrgetter

from msgspec.structs import replace

from ..events import Record

KEPT_GAPS = 1000
KEPT_REASONS = 3


class Interval(Record, frozen=True):
    """While it lasts, its `end` is infinity."""

    start: float
    end: float
    reason: str

    def overlap_s(self, start: float, end: float) -> float:
        return max(min(end, self.end) - max(start, self.start), 0)


class Gaps:
    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit or KEPT_GAPS
        self.count = 0
        self.dropped = 0
        # In the order of their times.
        self.kept: list[Interval] = []

    def add(self, start: float, end: float, reason: str) -> Interval | None:
        """Returns the oldest gap, if it had to make room."""
        first = bisect_left(self.kept, start, key=attrgetter("end"))
        last = bisect_right(self.kept, end, key=attrgetter("start"))
        parts = [*self.kept[first:last], Interval(start, max(end, start), reason)]
        reasons = list(dict.fromkeys(one for part in parts for one in part.reason.split("; ")))
        self.count += len(parts) == 1
        self.kept[first:last] = [
            Interval(
                min(part.start for part in parts),
                max(part.end for part in parts),
                "; ".join(reasons[:KEPT_REASONS]),
            )
        ]
        if len(self.kept) <= self._limit:
            return None
        self.dropped += 1
        return self.kept.pop(0)

    def at(self, t: float) -> Interval | None:
        if not self.kept:
            return None
        index = bisect_right(self.kept, t, key=attrgetter("end"))
        return next((gap for gap in self.kept[index : index + 1] if gap.start <= t), None)

    @property
    def open_since(self) -> float | None:
        return self.kept[-1].start if self.kept and self.kept[-1].end == inf else None

    def close(self, t: float) -> None:
        if (start := self.open_since) is not None:
            self.kept[-1] = replace(self.kept[-1], end=max(t, start))

    def forget_before(self, t: float) -> None:
        self.kept = [gap for gap in self.kept if gap.end > t]
        self.count = len(self.kept)
        self.dropped = 0

    def dropped_after(self, t: float) -> int:
        """How many gaps that are no longer kept may have come after this time."""
        return self.dropped if self.dropped and t <= self.kept[0].end else 0

    def touch(self, start: float, end: float) -> bool:
        if not self.kept:
            return False
        first = bisect_left(self.kept, start, key=attrgetter("end"))
        is_touched = first < len(self.kept) and self.kept[first].start <= end
        return is_touched or bool(self.dropped_after(start))
