"""The time that was watched: its spans, its gaps, and what could be seen."""

from math import inf

from msgspec.structs import replace

from ..calls.joiner import CallJoiner
from ..calls.model import Listener
from ..calls.window import Window
from ..events import Alarm, Coverage, Gap, Restated, Source, Started, Stopped, Visited
from ..protocol.text import timestamp
from .gaps import Gaps, Interval
from .thresholds import RECONNECT_S, UNCHECKED_S

Span = tuple[float, float]


class Watch(Listener):
    """A span is a time watched. Each input has its own, and a step of the clock begins another.

    Spans and gaps are those of the window.
    """

    hears_the_past = True

    def __init__(self, calls: CallJoiner, window: Window) -> None:
        self._calls = calls
        self._window = window
        self.started: Started | None = None
        self.coverage: Coverage | None = None
        # Whoever asks gets the replies, whatever the tap sees.
        self.has_own_replies = False
        self.gaps = Gaps()
        # When the first watch began, and since when the latest has seen without a break.
        self.began_t: float | None = None
        self.unbroken_since_t = -inf
        self._ended_spans: list[Span] = []
        self._span_start: float | None = None
        # The gaps in which nothing at all was seen. A capture's gap is of one connection only.
        self._lost = Gaps()
        self._dropped_lost_s = 0.0
        # The times in which a tap that had seen every reply no longer did.
        self._reply_gaps = Gaps()
        # The times in which no heartbeat could be expected, and what now keeps them away.
        self.outages = Gaps()
        self._outage_causes: set[type] = set()

    def forget_before(self, t: float) -> None:
        """The window opens. A gap that is open is said again if it lasts into it."""
        self._end_gaps(self._calls.now)
        self.gaps.forget_before(t)
        self._lost.forget_before(t)
        self._reply_gaps = Gaps()
        self.outages = Gaps()
        self._dropped_lost_s = 0.0
        self.coverage = self.began_t = None

    def on_restart(self, t: float) -> None:
        if self._span_start is not None:
            self._ended_spans.append((self._span_start, self._calls.now))
        self._span_start = t

    def on_started(self, started: Started) -> None:
        self.started = started
        if self._span_start is None:
            self._span_start = self._calls.now
        if self.began_t is None or self._calls.is_restating:
            self.began_t = min(started.t, self.began_t or inf)
        if not started.continued:
            ended_t = self._ended_spans[-1][1] if self._ended_spans else started.t
            self._end_gaps(ended_t)
            self.coverage = None
            self.unbroken_since_t = started.t
            self._end_outage(ended_t)

    def on_restated(self, restated: Restated) -> None:
        # A gap that goes on is among its events.
        self._end_gaps(restated.t)
        self._end_outage(restated.t)

    def on_stopped(self, stopped: Stopped) -> None:
        self._end_gaps(stopped.t)

    def on_gap(self, gap: Gap) -> None:
        self.unbroken_since_t = max(self.unbroken_since_t, gap.until or gap.t)
        if gap.until is None:
            self._set_outage(Gap, gap.t, is_on=True)
        elif gap.source != Source.CAPTURE:
            self.outages.add(gap.t, gap.until + RECONNECT_S, "")
        end = inf if gap.until is None else gap.until
        self.gaps.add(gap.t, end, gap.reason)
        if gap.source != Source.CAPTURE and (dropped := self._lost.add(gap.t, end, gap.reason)):
            self._dropped_lost_s += self._seconds_in_spans(dropped)

    def on_coverage(self, coverage: Coverage) -> None:
        if coverage.commands:
            if Gap in self._outage_causes:
                self.unbroken_since_t = coverage.t
            self._end_gaps(coverage.t)
            self._set_outage(Gap, coverage.t, is_on=False)
        if coverage.replies == "complete":
            self._reply_gaps.close(coverage.t)
        elif self.coverage and self.coverage.replies == "complete":
            self._reply_gaps.add(coverage.t, inf, "replies were not all visible")
        self.coverage = coverage

    def on_visited(self, visited: Visited) -> None:
        self.has_own_replies = True

    def on_alarm(self, alarm: Alarm) -> None:
        self._set_outage(Alarm, alarm.t, is_on=bool(alarm.reason))

    def _end_gaps(self, t: float) -> None:
        self.gaps.close(t)
        self._lost.close(t)

    def _set_outage(self, cause: type, t: float, is_on: bool) -> None:
        if is_on:
            self._outage_causes.add(cause)
            self.outages.add(t, inf, "")
        elif cause in self._outage_causes:
            self._outage_causes.remove(cause)
            if not self._outage_causes:
                self.outages.close(t + RECONNECT_S)

    def _end_outage(self, t: float) -> None:
        self._outage_causes.clear()
        self.outages.close(t)

    def outage_start(self, t: float) -> float | None:
        """If the broker was lost or blocked at this time or just before it: since when."""
        outage = self.outages.at(t)
        return outage.start if outage else None

    def unchecked_since(self, *, needs_replies: bool) -> float | None:
        """Since when we have seen nothing or, with `needs_replies`, no longer every reply."""
        if needs_replies and not self.has_own_replies:
            return self._reply_gaps.open_since or self.lost_since
        return self.lost_since

    @property
    def lost_since(self) -> float | None:
        """Since when the broker has been lost, also if the watch has stopped since."""
        return self._lost.kept[-1].start if Gap in self._outage_causes and self._lost.kept else None

    @property
    def spans(self) -> tuple[Span, ...]:
        now = self._calls.now
        running = (now if self._span_start is None else self._span_start, now)
        since = self._window.since
        until = self._window.until
        cut = (
            (max(start, since), min(end, until))
            for start, end in (*self._ended_spans, running)
            if end > 0
        )
        return tuple((start, end) for start, end in cut if start <= end)

    @property
    def watched_s(self) -> float:
        """The time that every rate is taken over: the spans less the gaps, and 1 s at least."""
        lost_s = self._dropped_lost_s + sum(map(self._seconds_in_spans, self._lost.kept))
        return max(sum(end - start for start, end in self.spans) - lost_s, 1)

    def _seconds_in_spans(self, gap: Interval) -> float:
        return sum(gap.overlap_s(*span) for span in self.spans)

    def _is_lost(self, span: Span) -> bool:
        """Whether a window cut it to a time in which the broker was lost."""
        start, end = span
        is_cut = start == self._window.since
        return is_cut and any(gap.start <= start and end <= gap.end for gap in self._lost.kept)

    def outside(self, until: float = inf) -> str | None:
        """Says so if the window has nothing in common with the time watched, up to `until`."""
        window = self._window
        until = min(until, window.until)
        spans = ((start, min(end, until)) for start, end in self.spans if start <= until)
        if window.first_t is None or not all(map(self._is_lost, spans)):
            return None
        if window.since > until:
            return "--since is later than --until."
        begins = timestamp(window.first_t)
        if until < window.first_t:
            return f"The time asked for ends before the input begins, at {begins}."
        if window.is_open:
            return "The time asked for lies in a gap, when nothing was watching."
        return (
            f"The time asked for begins after the input ends. The input runs from {begins} to "
            f"{timestamp(window.last_t)}."
        )

    def is_total(self, gap: Interval) -> bool:
        """Whether nothing at all was seen in it."""
        return self._lost.touch(gap.start, gap.end)

    def listed_gaps(self) -> tuple[Interval, ...]:
        """One that is open ends now."""
        now = self._calls.now
        return tuple(
            replace(gap, end=max(now, gap.start)) if gap.end == inf else gap
            for gap in self.gaps.kept
        )

    def ago(self, seconds: float, *, needs_replies: bool = False) -> float:
        """The time since which so many seconds were watched.

        A gap stops the count, so that nothing ends for lack of sight. But a long one does not.
        """
        now = self._calls.now
        gaps = list(self.gaps.kept)
        if needs_replies and not self.has_own_replies:
            gaps += self._reply_gaps.kept
        short = [gap for gap in gaps if min(gap.end, now) - gap.start < UNCHECKED_S]
        short.sort(key=lambda gap: -gap.end)
        for start, end in reversed(self.spans):
            for gap in short:
                if gap.start < end and gap.end > start:
                    if end - gap.end >= seconds:
                        break
                    seconds -= max(end - gap.end, 0)
                    end = max(gap.start, start)
            if end - start >= seconds:
                return end - seconds
            seconds -= end - start
        return 0.0
