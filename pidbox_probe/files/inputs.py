"""Files to events. Content, not the name, tells a recording from a capture.

Files are read in the order of their first events, so rotated parts are one whole. Captures that
overlap are merged (see `capture.merging`). A recording has no packets to tell a copy by, so where
one overlaps another input, a note names the two.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from ..errors import ProbeError
from ..events import MAX_TIME, Event, Note, Source, Started
from ..protocol.text import duration, some, timestamp
from . import recording
from .capture import merging, pcap
from .capture.arrivals import Arrival, as_it_arrives
from .streams import STDIN, Input, display_name

# How a line of `--json` starts. A line of a recording has no spaces.
_JSON_LINE = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{"kind": "\w+", "t": ')


class _File(NamedTuple):
    path: str
    is_capture: bool
    start: float = 0.0
    part: int = 1
    # A pipe can be opened only once.
    pipe: Input | None = None


def _is_capture(source: Input) -> bool:
    return source.magic in pcap.MAGICS


def _recording(source: Input) -> recording.Reader:
    if _JSON_LINE.match(source.head(40)):
        raise ProbeError(
            f"{source.name} holds the lines of `listen --json` or `decode --json`, which leave out "
            "some of what a report needs. Run that command with -o FILE, and give FILE here."
        )
    return recording.Reader(source)


def _survey(path: str) -> _File:
    source = Input(path)
    if source.size is None or path == STDIN:
        return _File(path, _is_capture(source), pipe=source)
    with closing(source):
        if _is_capture(source):
            first = next(pcap.read(source), None)
            return _File(path, is_capture=True, start=first[0][0] if isinstance(first, list) else 0)
        reader = _recording(source)
        event = next(chain.from_iterable(reader), None)
        return _File(path, is_capture=False, start=event.t if event else 0, part=reader.part)


def _order(file: _File) -> tuple[float, int]:
    # A later part that holds no event was begun as its writer ended, so it is the last.
    is_unwritten = file.part > 1 and not file.start
    return MAX_TIME if is_unwritten else file.start, file.part


class _Overlaps:
    """Notices a watch that begins before an earlier one has ended."""

    def __init__(self) -> None:
        self._end = 0.0
        self._name = ""

    def note(self, name: str, start: float, margin_s: float = 0.0) -> Iterator[Note]:
        if 0 <= start < self._end - margin_s:
            later = "a later watch in it" if name == self._name else name
            text = (
                f"{self._name} and {later} overlap in time: the second begins at "
                f"{timestamp(start)}, {duration(self._end - start)} before the first ends. A "
                "message that is in both counts twice. For true counts, report on each by itself."
            )
            yield Note(start, Source.FILE, "overlap", text)

    def extend(self, name: str, t: float) -> None:
        if t > self._end:
            self._end = t
            self._name = name

    def in_events(self, name: str, batches: Iterable[list[Event]]) -> Iterator[list[Event]]:
        for batch in batches:
            # Looking at each event in Python would slow every report.
            if Started in map(type, batch):
                for event in batch:
                    if type(event) is Started and not event.continued:
                        for note in self.note(name, event.t):
                            yield [note]
                    self.extend(name, event.t)
            elif batch:
                self.extend(name, batch[-1].t)
            yield batch

    def in_packets(self, name: str, arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
        is_first = True
        for arrival in arrivals:
            yield arrival
            if isinstance(arrival, list) and arrival[-1][0] < MAX_TIME:
                if is_first:
                    yield from self.note(name, arrival[0][0], merging.MIN_OVERLAP_S)
                    is_first = False
                self.extend(name, arrival[-1][0])


class Inputs:
    def __init__(
        self,
        paths: Sequence[str],
        namespace: str | None = None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        unique = {os.path.realpath(path): path for path in paths}.values()
        self._files = sorted(map(_survey, unique), key=_order)
        self._pipes = {file.path: file.pipe for file in self._files if file.pipe}
        self._namespace = namespace
        self._should_stop = should_stop
        self._open: list[Input] = []
        self._done_bytes = 0
        self.is_pipe = bool(self._pipes)
        self.size = 0 if self.is_pipe else sum(os.path.getsize(file.path) for file in self._files)

    @property
    def bytes_read(self) -> int:
        return self._done_bytes + sum(source.bytes_read for source in self._open)

    @contextmanager
    def _opened(self, path: str) -> Iterator[Input]:
        source = self._pipes.get(path) or Input(path)
        self._open.append(source)
        with closing(source):
            yield source
        self._open.remove(source)
        self._done_bytes += source.bytes_read

    def batches(self) -> Iterator[list[Event]]:
        overlaps = _Overlaps()
        for is_capture, files in groupby(self._files, key=lambda file: file.is_capture):
            group = list(files)
            if is_capture:
                name = some(display_name(file.path) for file in group)
                yield from overlaps.in_events(name, self._captures(group))
                continue
            for batch in self._recordings(group, overlaps):
                yield batch
                if self._should_stop():
                    return

    def _captures(self, group: Sequence[_File]) -> Iterator[list[Event]]:
        pcap.load_scapy()
        from .capture.decoder import decode

        paths = [file.path for file in group]
        if any(file.pipe for file in group):
            # Merging takes two passes, which a pipe does not allow.
            overlaps = _Overlaps()
            each = (overlaps.in_packets(display_name(path), self._packets(path)) for path in paths)
            arrivals = as_it_arrives(chain.from_iterable(each), self._should_stop)
        elif len(paths) > 1:
            arrivals = self._until_stopped(merging.merge(paths, self._first_pass, self._packets))
        else:
            arrivals = self._until_stopped(self._packets(paths[0]))
        return decode(arrivals, self._namespace)

    def _until_stopped(self, arrivals: Iterator[Arrival]) -> Iterator[Arrival]:
        return takewhile(lambda _: not self._should_stop(), arrivals)

    def _first_pass(self, path: str) -> Iterator[Arrival]:
        with closing(Input(path)) as source:
            yield from self._until_stopped(pcap.read(source))

    def _packets(self, path: str) -> Iterator[Arrival]:
        with self._opened(path) as source:
            yield from pcap.read(source)

    def _recordings(self, group: Sequence[_File], overlaps: _Overlaps) -> Iterator[list[Event]]:
        if group[0].part > 1:
            text = (
                f"{group[0].path} is part {group[0].part} of a rotated recording. "
                "The parts before it were not given, or were not kept."
            )
            yield [Note(group[0].start, Source.FILE, "part", text)]
        for before, file in zip([group[0], *group], group, strict=False):
            if file.part > before.part + 1 and file.start:
                text = (
                    f"Parts are missing between {before.path} and {file.path}. If the recording "
                    "was rotated just now, run this again."
                )
                yield [Note(file.start, Source.FILE, "part", text)]
            with self._opened(file.path) as source:
                yield from overlaps.in_events(source.name, _recording(source))
