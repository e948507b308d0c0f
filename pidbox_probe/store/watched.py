"""The time that was watched: its spans, its gaps, and the notes on it."""

from bisect import bisect_right
from itertools import accumulate
from operator import itemgetter

from ..bounded import Recent
from ..calls.model import Listener
from ..events import Note
from ..fleet.gaps import Gaps, Interval
from ..fleet.model import Fleet
from .index import Index
from .steps import HOUR_S, MINUTE_S, Stretch, start_of

MAX_NOTES = 20
_REMEMBERED_NOTES = 1000


class WatchedWriter(Listener):
    def __init__(self, index: Index, fleet: Fleet) -> None:
        self._index = index
        self._fleet = fleet
        self._written: set[object] = set()
        # When each was last written.
        self._notes: Recent[str, float] = Recent(_REMEMBERED_NOTES)
        fleet.subscribe(self)

    def on_note(self, note: Note) -> None:
        self.note(note.t, note.text)

    def note(self, t: float, text: str) -> None:
        """One that keeps coming is written a few times in an hour."""
        if abs(t - self._notes.get(text, -HOUR_S)) >= HOUR_S / 4:
            self._notes[text] = t
            minute = start_of(t, MINUTE_S)
            self._index.write("INSERT OR IGNORE INTO notes VALUES (?, ?)", minute, text)

    def save(self) -> None:
        watch = self._fleet.watch
        spans = set(watch.spans)
        gaps = set(watch.listed_gaps())
        for span in spans - self._written:
            self._index.write(
                "INSERT INTO spans VALUES (?1, ?2) ON CONFLICT (start) "
                "DO UPDATE SET end = max(end, ?2)",
                *span,
            )
        for gap in gaps - self._written:
            values = (gap.start, gap.end, gap.reason, watch.is_total(gap))
            self._index.write("REPLACE INTO gaps VALUES (?, ?, ?, ?)", *values)
        self._written = {*spans, *gaps}


def extent(index: Index) -> Stretch | None:
    """From the first that is indexed to the last."""
    [(first, last)] = index.rows("SELECT min(start), max(end) FROM spans")
    return None if first is None else Stretch(first, last)


def notes(index: Index, window: Stretch) -> list[str]:
    """The latest first."""
    found = index.rows(
        "SELECT text FROM notes WHERE minute >= ? AND minute < ? "
        "GROUP BY text ORDER BY max(minute) DESC",
        *window.widened(MINUTE_S),
    )
    more = [f"There are {len(found) - MAX_NOTES:,} more notes. Choose a shorter time to see them."]
    return [text for (text,) in found[:MAX_NOTES]] + (more if found[MAX_NOTES:] else [])


class Watched:
    """Of one window. `gaps` include the times that no span covers, from the first span on."""

    def __init__(self, index: Index, window: Stretch, uncovered_reason: str) -> None:
        until = window.until
        window = window.widened(MINUTE_S)
        within = "WHERE end >= ? AND start <= ? ORDER BY start"
        rows = index.rows(f"SELECT start, end, reason, is_total FROM gaps {within}", *window)
        spans = united(index.rows(f"SELECT start, end FROM spans {within}", *window))
        lost = united([(start, end) for start, end, _, is_total in rows if is_total])
        self._seen = _without(spans, lost)
        self._seconds_before = [0.0, *accumulate(end - start for start, end in self._seen)]
        whole = extent(index)
        indexed = [(max(whole.since, window.since), until)] if whole else []
        uncovered = _without(indexed, united(sorted(spans + lost)))
        gaps = Gaps(limit=len(rows) + len(uncovered))
        for start, end, reason, _ in rows:
            gaps.add(start, end, reason)
        for start, end in uncovered:
            gaps.add(start, end, uncovered_reason)
        self._gaps = gaps.kept

    def gaps(self, window: Stretch) -> list[Interval]:
        return [gap for gap in self._gaps if gap.end >= window.since and gap.start <= window.until]

    def seconds(self, stretch: Stretch) -> float:
        return self._seconds_until(stretch.until) - self._seconds_until(stretch.since)

    def _seconds_until(self, t: float) -> float:
        begun = bisect_right(self._seen, t, key=itemgetter(0))
        return self._seconds_before[begun] - (max(self._seen[begun - 1][1] - t, 0) if begun else 0)


_Spans = list[tuple[float, float]]


def united(in_order: _Spans) -> _Spans:
    merged: _Spans = []
    for start, end in in_order:
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _without(spans: _Spans, holes: _Spans) -> _Spans:
    """Both are in order, and neither overlaps itself."""
    left: _Spans = []
    for start, end in spans:
        for hole_start, hole_end in holes[bisect_right(holes, start, key=itemgetter(1)) :]:
            if hole_start >= end:
                break
            left.append((start, hole_start))
            start = hole_end
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]
