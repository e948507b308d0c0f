"""Feeds events through a pipeline, and keeps the index in step with it.

Time is that of the events, so a recording gives the same sums whether it is read live or later.
"""

from collections.abc import Callable, Iterable
from math import inf

from ..calls.joiner import OPEN_S
from ..calls.model import Call, Listener
from ..calls.selection import Selection
from ..events import Command, Event, Gap, Restated, Source, Started, Visited
from ..findings.alerts import Alerts, Transition
from ..fleet.model import Fleet
from ..fleet.snapshot import Snapshot
from ..pipeline import Pipeline, Result
from .call_writer import CallWriter
from .findings import EpisodeWriter
from .history import HistoryWriter
from .index import Index
from .levels import LevelWriter
from .load import LoadWriter
from .steps import MINUTE_S, SAMPLE_S, start_of
from .watched import WatchedWriter
from .worker_sets import SetWriter
from .workers import LifetimeWriter

# A visit that has not ended by then is taken to have failed.
LONGEST_VISIT_S = 60.0
# These bound the memory.
MAX_WAITING_STATEMENTS = 10_000
MAX_WAITING_CALLS = 10_000
_INSTANT_S = 0.001


class _Visit(Listener):
    """When the visit that is under way began."""

    began_t = -inf

    def on_command(self, call: Call, command: Command) -> None:
        if command.source == Source.INQUIRY and command.method == "ping" and self.began_t < 0:
            self.began_t = command.t

    def on_visited(self, visited: Visited) -> None:
        self.began_t = -inf

    def on_gap(self, gap: Gap) -> None:
        self.began_t = -inf


class _Opening(Listener):
    """Says so if the reading begins in the middle of a watch."""

    def __init__(self, on_midway: Callable[[float], object]) -> None:
        self._on_midway = on_midway
        self._has_begun = False

    def on_started(self, started: Started) -> None:
        self._has_begun |= not started.continued

    def on_restated(self, restated: Restated) -> None:
        if not self._has_begun:
            self._on_midway(restated.t)
        self._has_begun = True


class Indexer:
    """It judges the findings after each visit and every `judge_every_s`, but never within a visit.

    With `judge_every_s` infinite, it does so only at the end.

    Nothing is in the index until `save` has been called, and the index has been committed.
    """

    def __init__(self, index: Index, pipeline: Pipeline, judge_every_s: float = MINUTE_S) -> None:
        self.pipeline = pipeline
        self.alerts = Alerts(pipeline.fleet)
        # Whether the index's alerts are to be this one's, and who else hears of each judgement.
        self.keeps_alerts = True
        self.on_judged: Callable[[Result, list[Transition]], object] | None = None
        self._index = index
        self._fleet = fleet = pipeline.fleet
        self._judge_every_s = judge_every_s
        self._judged_t: float | None = None
        self._sample_t = -inf
        self._is_rereading = False
        self._visit = _Visit()
        fleet.subscribe(self._visit, _Opening(self._begin_at))
        sets = SetWriter(index)
        self._watched = WatchedWriter(index, fleet)
        self._lifetimes = LifetimeWriter(index, fleet)
        self._episodes = EpisodeWriter(index, self.alerts)
        self._calls = CallWriter(index, fleet, sets)
        self._levels = LevelWriter(index, pipeline)
        self._load = LoadWriter(index, self._watched.note)
        # A row of the history says whom its command reached, also among the other workers.
        selection = fleet.selection
        self._whole_fleet = Fleet(Selection(since=selection.since)) if selection.workers else None
        self._history = HistoryWriter(index, self._whole_fleet or fleet, sets, selection)

    def _begin_at(self, t: float) -> None:
        """What is restated of the time before is for the indexer of that time to write."""
        if not self._is_rereading:
            self._lifetimes.since_t = self._history.since_t = t

    def reread_until(self, t: float) -> None:
        """The events up to this time are indexed, and come again only to show how things stood.

        The calls that were still open then are written again. Call `go_on` when they are through.
        """
        self._is_rereading = self._lifetimes.is_rereading = True
        self._calls.since_t = self._history.since_t = t - OPEN_S

    def go_on(self) -> None:
        self._is_rereading = self._lifetimes.is_rereading = False
        self._load.count_from(self._snapshot())

    @property
    def is_due(self) -> bool:
        """Whether so much waits that it should be saved."""
        waits = self._index.waiting > MAX_WAITING_STATEMENTS
        return waits or self._calls.waiting > MAX_WAITING_CALLS

    @property
    def is_in_a_visit(self) -> bool:
        return 0 <= self._fleet.now - self._visit.began_t < LONGEST_VISIT_S

    def feed(self, events: list[Event]) -> None:
        """They must be masked already, or need no masking, if a selection names workers."""
        start = 0
        for place, event in enumerate(events):
            if event.t >= self._sample_t:
                self._feed(events, start, place)
                start = place
                self._on_sample_time(event)
            if type(event) is Visited:
                self._feed(events, start, place + 1)
                start = place + 1
                if self._judge_every_s < inf and not self._is_rereading:
                    self.judge()
        self._feed(events, start, len(events))
        # The clock may have stepped back.
        self._sample_t = min(self._sample_t, start_of(self._fleet.now, SAMPLE_S) + 2 * SAMPLE_S)

    def _feed(self, events: list[Event], start: int, end: int) -> None:
        if start < end:
            # A batch's class says whether it is masked already.
            batch = type(events)(events[start:end])
            self.pipeline.feed(batch)
            if self._whole_fleet:
                self._whole_fleet.feed(batch)

    def advance(self, t: float) -> None:
        """Nothing more has happened until this time."""
        if self._fleet.watch.started:
            if t >= self._sample_t:
                self._on_sample_time(Event(t, Source.FILE))
            self.pipeline.flush(t)
            self._fleet.calls.advance(t)

    def _on_sample_time(self, next_event: Event) -> None:
        fleet = self._fleet
        ended_t = self._sample_t
        self._sample_t = start_of(next_event.t, SAMPLE_S) + SAMPLE_S
        is_watched = fleet.watch.started and fleet.window.is_open and ended_t > -inf
        if self._is_rereading or not is_watched or fleet.now >= fleet.window.until:
            return
        t = min(fleet.now, ended_t - _INSTANT_S)
        self._levels.sample(t)
        if start_of(t, MINUTE_S) != start_of(next_event.t, MINUTE_S):
            snapshot = self._snapshot()
            self._load.save(t, snapshot)
            self._calls.save(snapshot, [])
        if type(next_event) is not Started:
            self._judge_if_due()

    def _snapshot(self) -> Snapshot:
        return self.pipeline.snapshot(self._fleet.calls.unsettled())

    def _judge_if_due(self) -> None:
        now = self._fleet.now
        self._judged_t = self._judged_t or now
        is_due = abs(now - self._judged_t) >= self._judge_every_s
        if is_due and not (self._is_rereading or self.is_in_a_visit):
            self.judge()

    def judge(self, result: Result | None = None) -> Result:
        result = result or self.pipeline.result()
        self._judged_t = self._fleet.now
        transitions = self.alerts.update(result.present)
        self._episodes.save(result)
        if self.keeps_alerts:
            self._episodes.save_alerts(transitions)
        if self.on_judged:
            self.on_judged(result, transitions)
        return result

    def save(self, snapshot: Snapshot | None = None, is_last: bool = False) -> None:
        """Writes all that was fed, as it stands. A `snapshot` of this moment saves making one."""
        fleet = self._fleet
        if self._is_rereading or not (fleet.window.is_open and fleet.watch.spans):
            return
        unsettled = fleet.calls.unsettled()
        snapshot = snapshot or self.pipeline.snapshot(unsettled)
        # The end of a window belongs to the minute before it.
        t = min(fleet.now, fleet.window.until - _INSTANT_S)
        self._levels.sample(t)
        self._load.save(t, snapshot)
        self._calls.save(snapshot, unsettled)
        self._history.save()
        self._lifetimes.save(is_last)
        self._watched.save()

    def finish(self) -> Result:
        result = self.judge(self.pipeline.finish())
        if self._whole_fleet:
            self._whole_fleet.finish()
        history = self._history.history
        history.finish()
        for text in history.doubts.sentences():
            self._watched.note(result.snapshot.end, text)
        self.save(result.snapshot, is_last=True)
        return result

    def run(self, batches: Iterable[list[Event]]) -> Result:
        """Indexes an input that ends."""
        for batch in batches:
            self.feed(batch)
            if self.is_due:
                self.save()
                self._index.commit()
        result = self.finish()
        self._index.commit()
        return result
