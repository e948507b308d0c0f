"""The one run loop: events go to the tally, to its listeners and to the recording."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .accounting.snapshot import Snapshot
from .accounting.tally import Tally
from .calls.joiner import Listener
from .calls.selection import EVERYTHING, Selection
from .detectors import Finding, find
from .events import Event
from .files.recording import Writer


class Result(NamedTuple):
    snapshot: Snapshot
    findings: list[Finding]


class Pipeline:
    def __init__(
        self, selection: Selection = EVERYTHING, listeners: Sequence[Listener] = ()
    ) -> None:
        self._tally = Tally(selection)
        self.calls = self._tally.calls
        self.calls.listeners += listeners
        self.recording: Writer | None = None

    def feed(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events that were taken."""
        taken = self._tally.feed(events)
        if self.recording and taken:
            self.recording.write(taken)
        return taken

    def run(self, batches: Iterable[list[Event]]) -> Result:
        for batch in batches:
            self.feed(batch)
        return self.finish()

    def result(self) -> Result:
        snapshot = self._tally.snapshot()
        return Result(snapshot, find(snapshot))

    def finish(self) -> Result:
        self.calls.finish()
        return self.result()
