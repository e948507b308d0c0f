"""When was the tap watching, and when may it have missed something?"""

from collections import deque
from math import inf

from ..calls.selection import Selection
from ..events import Coverage, Event, Gap, Record, Started, Stopped

KEPT_GAPS = 1000


class Stretch(Record, frozen=True):
    start: float
    end: float
    reason: str


class Timeline:
    def __init__(self) -> None:
        self.watch: Started | None = None
        self.gap_count = 0
        self._gaps: deque[list[float]] = deque(maxlen=KEPT_GAPS)
        self._reasons: deque[str] = deque(maxlen=KEPT_GAPS)
        self._spans: list[list[float]] = []

    def feed(self, event: Event, selection: Selection) -> None:
        if isinstance(event, Started):
            self.watch = event
            if not (event.continued and self._spans):
                self._close_gaps(self._spans[-1][1] if self._spans else event.t)
                self._spans.append([event.t, event.t])
        elif isinstance(event, Gap):
            end = inf if event.until is None else event.until
            if event.t <= selection.until.seconds and end >= selection.since.seconds:
                self.gap_count += 1
                self._gaps.append([event.t, end])
                self._reasons.append(event.reason)
        elif isinstance(event, Stopped) or (isinstance(event, Coverage) and event.commands):
            self._close_gaps(event.t)

    def _close_gaps(self, t: float) -> None:
        for gap in self._gaps:
            if gap[1] == inf:
                gap[1] = max(t, gap[0])

    def extend(self, t: float) -> None:
        if not self._spans:
            self._spans.append([t, t])
        elif t > self._spans[-1][1]:
            self._spans[-1][1] = t

    def has_gap(self, start: float, end: float) -> bool:
        if not self._gaps:
            return False
        if self.gap_count > KEPT_GAPS and start <= self._gaps[0][1]:
            return True
        return any(a <= end and start <= b for a, b in reversed(self._gaps))

    def spans(self, selection: Selection) -> tuple[tuple[float, float], ...]:
        since, until = selection.since.seconds, selection.until.seconds
        cut = ((max(a, since), min(b, until)) for a, b in self._spans if b > 0)
        return tuple((a, b) for a, b in cut if a <= b)

    def gaps(self, now: float) -> tuple[Stretch, ...]:
        pairs = zip(self._gaps, self._reasons, strict=True)
        return tuple(Stretch(a, max(a, now) if b == inf else b, reason) for (a, b), reason in pairs)
