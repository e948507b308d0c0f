"""Turns the whole lines of a recording into events. Damage becomes a note and a gap."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO

from ...errors import ProbeError
from ...events import KINDS, Event, Gap, Note, Restated, Source, Started
from ...protocol.strict import StrictEvents
from .earlier import up_to_date
from .lines import FORMAT, MAX_LINE_BYTES, VERSION, as_events, as_object, has_strict_rules
from .repeats import Restorer

# Small enough that events are still in the processor's cache when they are counted.
BATCH_BYTES = 2**14


def lines_of(stream: BinaryIO) -> Iterator[bytes]:
    for line in iter(partial(stream.readline, MAX_LINE_BYTES), b""):
        yield line.removeprefix(codecs.BOM_UTF8)


class Decoder:
    """A batch is `StrictEvents` if the header above its lines says that they are masked already."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._t = 0.0
        self._damaged = 0
        self._is_cut = False
        self._has_strict_rules = False
        self._restorer = Restorer()
        # Whether what came just before the next line was not read.
        self.is_adrift = True

    def take_header(self, line: dict[str, Any]) -> bool:
        """False if it is no header."""
        if line.get("format") != FORMAT or not isinstance(line.get("version"), int):
            return False
        if line["version"] > VERSION:
            raise ProbeError(
                f"{self._name} has recording format {line['version']}, and this release reads up "
                f"to {VERSION}. Upgrade pidbox-probe."
            )
        self._has_strict_rules = has_strict_rules(line)
        return True

    def decode(self, whole_lines: bytes) -> Iterator[list[Event]]:
        for events in self._batches(whole_lines):
            self._t = events[-1].t
            self._without_repeats(events)
            self._restorer.restore(events)
            yield events if isinstance(events, StrictEvents) else list(map(up_to_date, events))

    def at_end(self, is_broken: bool) -> list[Event]:
        """What is left to say of the last lines."""
        events = list(self._damage(self._damaged - self._is_cut, self._t, self._t))
        if self._is_cut or is_broken:
            text = f"{self._name} is cut short: its last line was skipped."
            events.append(Note(self._t, Source.FILE, "cut", text))
        self._damaged = 0
        self._is_cut = False
        return events

    def _without_repeats(self, events: list[Event]) -> None:
        """A `restated` line is news only where reading begins, or goes on after a jump."""
        if not self.is_adrift and Restated not in map(type, events):
            return
        kept = []
        for event in events:
            if self.is_adrift or type(event) is not Restated:
                kept.append(event)
            self.is_adrift &= type(event) is Started and event.continued
        events[:] = kept

    def _batches(self, lines: bytes) -> Iterator[list[Event]]:
        if not self._damaged and (events := as_events(lines)):
            yield StrictEvents(events) if self._has_strict_rules else events
            return
        # Files that were joined with `cat` each have a header, and may differ in their masking.
        marked = [(self._has_strict_rules, event) for event in self._one_by_one(lines)]
        for is_strict, run in groupby(marked, key=lambda pair: pair[0]):
            events = [event for _, event in run]
            yield StrictEvents(events) if is_strict else events

    def _one_by_one(self, lines: bytes) -> Iterator[Event]:
        for line in lines_of(io.BytesIO(lines)):
            for event in (events := as_events(line)):
                if self._damaged:
                    yield from self._damage(self._damaged, self._t or event.t, event.t)
                    self._damaged = 0
                    self._is_cut = False
                self._t = event.t
                yield event
            if not events and line.strip():
                self._on_other_line(line)

    def _on_other_line(self, line: bytes) -> None:
        """The header of a joined file, a kind from a later release, or damage."""
        other = as_object(line)
        kind = other.get("kind")
        if not self.take_header(other) and (not isinstance(kind, str) or kind in KINDS):
            self._is_cut = not line.endswith(b"\n")
            self._damaged += 1
            # The damage may hide the header of a file that is not strict.
            self._has_strict_rules = False

    def _damage(self, lines: int, since: float, until: float) -> Iterator[Event]:
        if lines:
            yield Gap(since, Source.FILE, "damaged lines in the recording", until=until)
        for _ in range(lines):
            yield Note(
                since, Source.FILE, "damaged", f"A damaged line of {self._name} was skipped."
            )
