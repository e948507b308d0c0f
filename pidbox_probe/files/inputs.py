"""Files to events. Content, not the name, tells a recording from a capture."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from ..events import Event, Note, Started, Stopped
from . import recording
from .capture import files
from .streams import STDIN, Input

_ENDS = frozenset({Started, Stopped})


class _File(NamedTuple):
    is_capture: bool
    start: float
    part: int
    path: str
    # A pipe can be opened only once.
    pipe: Input | None


def _is_capture(source: Input) -> bool:
    return source.magic in files.MAGICS


def _survey(path: str) -> _File:
    source = Input(path)
    if source.size is None or path == STDIN:
        return _File(_is_capture(source), 0, 1, path, source)
    with closing(source):
        if _is_capture(source):
            first = next(files.read(source), None)
            return _File(True, first[0][0] if isinstance(first, list) else 0, 1, path, None)
        reader = recording.Reader(source)
        event = next(chain.from_iterable(reader), None)
        return _File(False, event.t if event else 0, reader.part, path, None)


class Inputs:
    """Reads files in the order of their first events, so rotated parts are one whole."""

    def __init__(
        self,
        paths: Sequence[str],
        namespace: str | None = None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        unique = {os.path.realpath(path): path for path in paths}.values()
        self._files = sorted(map(_survey, unique), key=lambda file: (file.start, file.part))
        self._namespace, self._should_stop = namespace, should_stop
        self._current: Input | None = None
        self._done_bytes = 0
        self.is_pipe = any(file.pipe for file in self._files)
        self.size = 0 if self.is_pipe else sum(os.path.getsize(file.path) for file in self._files)

    @property
    def bytes_read(self) -> int:
        return self._done_bytes + (self._current.bytes_read if self._current else 0)

    def _opened(self, group: Sequence[_File]) -> Iterator[Input]:
        for file in group:
            self._current = file.pipe or Input(file.path)
            with closing(self._current):
                yield self._current
            self._done_bytes, self._current = self.bytes_read, None

    def batches(self) -> Iterator[list[Event]]:
        latest = 0.0
        for is_capture, group in groupby(self._files, key=lambda file: file.is_capture):
            for batch in (self._captures if is_capture else self._recordings)(list(group)):
                for event in () if _ENDS.isdisjoint(map(type, batch)) else batch:
                    if type(event) is Stopped:
                        latest = max(latest, event.t)
                    elif type(event) is Started and event.t < latest:
                        text = "Some inputs overlap in time. A message in two of them counts twice."
                        yield [Note(event.t, "file", "overlap", text)]
                yield batch
                if self._should_stop() and not is_capture:
                    return

    def _captures(self, group: Sequence[_File]) -> Iterator[list[Event]]:
        files.load_scapy()
        from .capture.decoder import decode

        packets = chain.from_iterable(map(files.read, self._opened(group)))
        if self.is_pipe:
            return decode(files.as_it_arrives(packets, self._should_stop), self._namespace)
        return decode(takewhile(lambda _: not self._should_stop(), packets), self._namespace)

    def _recordings(self, group: Sequence[_File]) -> Iterator[list[Event]]:
        if group[0].part > 1:
            text = (
                f"{group[0].path} is part {group[0].part} of a rotated recording. "
                "The parts before it were not given, or were not kept."
            )
            yield [Note(group[0].start, "file", "part", text)]
        for source in self._opened(group):
            yield from recording.Reader(source)
