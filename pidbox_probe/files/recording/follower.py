"""Reads a rotated recording while it is being written, from any place in it."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...errors import ProbeError
from ...events import Event, Gap, Source
from ..streams import Input
from . import lines
from .decoder import BATCH_BYTES, Decoder
from .parts import finished_parts
from .resume import find_ending

_SKIPPED_AT_ONCE_BYTES = 2**20


class Position(NamedTuple):
    """The start of a line. `offset` counts the bytes of the part as it was before compression."""

    part: int
    offset: int


START = Position(1, 0)


class Block(NamedTuple):
    """Some whole lines. If it `is_entry`, it begins by saying how things stand."""

    start: Position
    end: Position
    is_entry: bool
    batches: list[list[Event]]


def end_of(path: Path) -> Position:
    """Where a writer that appends will put its next line."""
    ending = find_ending(path, strict_mask=True)
    return Position(ending.part, ending.whole_bytes + ending.lacks_newline)


class Follower:
    def __init__(self, path: Path, start: Position) -> None:
        self._path = path
        self._at = start
        self._until: Position | None = None
        self._decoder = Decoder(path.name)
        self._latest_t = 0.0
        self._has_skipped_parts = False

    def blocks(self, until: Position | None = None) -> Iterator[Block | None]:
        """None whenever all that is written has been read. Without `until`, it never ends."""
        self._until = until
        while not self._is_done():
            for data in self._rest_of_part():
                for piece in lines.cut_before_restated(data) if data else ():
                    yield self._block(piece)
                    if self._is_done():
                        return
                if not data:
                    yield None

    def _is_done(self) -> bool:
        return self._until is not None and self._at >= self._until

    def _block(self, data: bytes) -> Block:
        start = self._at
        if self._until and self._until.part == start.part:
            data = data[: self._until.offset - start.offset]
        self._at = Position(start.part, start.offset + len(data))
        batches = [batch for batch in self._decoder.decode(data) if batch]
        if batches and self._has_skipped_parts and self._latest_t:
            gap = Gap(self._latest_t, Source.FILE, "parts are missing", until=batches[0][0].t)
            batches.insert(0, [gap])
        if batches:
            self._has_skipped_parts = False
            self._latest_t = batches[-1][-1].t
        return Block(start, self._at, not start.offset or data.startswith(lines.RESTATED), batches)

    def _rest_of_part(self) -> Iterator[bytes]:
        """Whole lines, or none at the live file's end. It moves on to the next part when done."""
        # The live file is opened first, so that it cannot be a later part than the list implies.
        live = None
        with suppress(FileNotFoundError):
            live = self._path.open("rb", buffering=0)
        try:
            parts = finished_parts(self._path)
            if part := next((one for one in parts if one.number >= self._at.part), None):
                self._go_to(part.number)
                yield from self._of_finished(part.path)
            elif live:
                self._go_to(_number_in_header(live) or self._at.part)
                yield from self._of_live(live)
            else:
                yield b""
        finally:
            if live:
                live.close()

    def _go_to(self, part: int) -> None:
        if part > self._at.part:
            self._at = Position(part, 0)
            self._has_skipped_parts = self._decoder.is_adrift = True

    def _of_finished(self, path: Path) -> Iterator[bytes]:
        try:
            source = Input(str(path))
        except ProbeError:
            if path.exists():
                raise
            # It was compressed or deleted just now.
            return
        with closing(source):
            self._decoder.take_header(lines.as_object(source.head(200).partition(b"\n")[0]))
            for left in range(self._at.offset, 0, -_SKIPPED_AT_ONCE_BYTES):
                source.stream.read(min(left, _SKIPPED_AT_ONCE_BYTES))
            yield from lines.blocks(source.stream, BATCH_BYTES)
            if source.broken:
                self._has_skipped_parts = self._decoder.is_adrift = True
        self._at = Position(self._at.part + 1, 0)

    def _of_live(self, file: BinaryIO) -> Iterator[bytes]:
        self._decoder.take_header(_header(file))
        while True:
            # This is asked first, since lines may be added just before a rotation.
            is_rotated = not _is_at(file, self._path)
            data = _whole_lines(file, self._at.offset)
            if is_rotated and not data:
                break
            yield data
        self._at = Position(self._at.part + 1, 0)


def _header(file: BinaryIO) -> dict[str, object]:
    return lines.as_object(os.pread(file.fileno(), 200, 0).partition(b"\n")[0])


def _number_in_header(file: BinaryIO) -> int | None:
    number = _header(file).get("part")
    return number if isinstance(number, int) else None


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _whole_lines(file: BinaryIO, offset: int) -> bytes:
    """A line that is not whole may be cut off again, by the writer that follows a killed one."""
    size = BATCH_BYTES
    while True:
        data = os.pread(file.fileno(), size, offset)
        if b"\n" in data or len(data) < size:
            return data[: data.rfind(b"\n") + 1]
        if size >= lines.MAX_LINE_BYTES:
            return data
        size = min(2 * size, lines.MAX_LINE_BYTES)
