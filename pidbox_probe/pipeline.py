"""The one run loop: events are masked, joined into calls, counted, judged and recorded."""

import time
from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from .calls.model import Listener, Settled
from .calls.selection import EVERYTHING, Selection
from .events import Event
from .files.recording import Writer
from .findings.all_detectors import AllDetectors
from .findings.finding import Finding
from .fleet.model import Fleet
from .fleet.snapshot import Snapshot
from .fleet.tally import Tally
from .protocol.strict import StrictEvents, StrictMask

if TYPE_CHECKING:
    from .brokers.tap import Tap

POLL_S = 0.1


class Result(NamedTuple):
    """`findings` are of all that was watched. `present` are those that hold now."""

    snapshot: Snapshot
    findings: list[Finding]
    present: list[Finding]


class Pipeline:
    def __init__(
        self,
        selection: Selection = EVERYTHING,
        listeners: Sequence[Listener] = (),
        *,
        strict_mask: bool = True,
    ) -> None:
        self._mask = StrictMask() if strict_mask else None
        self.fleet = Fleet(selection)
        self._tally = Tally(self.fleet)
        self._detectors = AllDetectors(self.fleet)
        self.queue_log = self._detectors.queue_log
        self.fleet.subscribe(*listeners)
        self.recording: Writer | None = None
        # Hears of each batch once it is counted and recorded, also of an empty one.
        self.on_batch: Callable[[list[Event]], object] | None = None

    def feed(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events that were taken."""
        return self._take(self._mask.apply(events) if self._mask else events)

    def _take(self, events: Iterable[Event]) -> list[Event]:
        taken = self.fleet.feed(events)
        if self._mask:
            taken = StrictEvents(taken)
        if self.recording and taken:
            self.recording.write(taken)
        if self.on_batch:
            self.on_batch(taken)
        return taken

    def flush(self, now: float = inf) -> None:
        """Feeds the replies that the mask holds back. Call it before the recording is closed."""
        if self._mask and (replies := self._mask.release(now)):
            self._take(replies)

    def run(self, batches: Iterable[list[Event]]) -> Result:
        for batch in batches:
            self.feed(batch)
        return self.finish()

    def follow(self, tap: "Tap", is_over: Callable[[], bool]) -> None:
        """Feeds what a started tap sees, and then stops it."""
        while not is_over():
            if not (events := tap.take(POLL_S)):
                now = time.time()
                self.flush(now)
                self.fleet.calls.advance(now)
            self.feed(events)
        tap.stop(self.feed)

    def snapshot(self, unsettled: Settled) -> Snapshot:
        """The figures alone, which cost less than a result."""
        return self._tally.snapshot(unsettled)

    def result(self) -> Result:
        unsettled = self.fleet.calls.unsettled()
        snapshot = self.snapshot(unsettled)
        snapshot = replace(snapshot, states=self._detectors.states(snapshot))
        found = self._detectors.find(snapshot, unsettled)
        unlisted = {f"{id} findings": count for id, count in found.unlisted.items()}
        snapshot = replace(snapshot, forgotten=snapshot.forgotten | unlisted)
        return Result(snapshot, found.findings, found.present)

    def finish(self) -> Result:
        self.flush()
        self.fleet.finish()
        return self.result()
