"""Reads a recording, also a damaged one."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...errors import ProbeError
from ...events import Event, Restated
from ..streams import Input
from .decoder import BATCH_BYTES, Decoder, lines_of
from .lines import FORMAT, VERSION, as_object, blocks, is_cut_header
from .parts import finished_parts
from .skimming import Skim, needed


class Reader(Decoder):
    """Yields what one file of a recording holds, in batches."""

    def __init__(self, source: Input) -> None:
        super().__init__(source.name)
        self._source = source
        first_line = next((line for line in lines_of(source.stream) if line.strip()), b"")
        header = as_object(first_line) or self._unwritten_header(first_line)
        if not self.take_header(header):
            what = (
                "is empty" if not source.magic else "is not a capture (pcap, pcapng) or a recording"
            )
            raise ProbeError(
                f"{self._name} {what}. A recording is the UTF-8 file that `probe listen -o FILE` "
                "writes, and must still have its first line."
            )
        self.part = header["part"] if isinstance(header.get("part"), int) else 1
        self.is_strict = header.get("strict_mask") is True

    def _unwritten_header(self, first_line: bytes) -> dict[str, Any]:
        """A kill or a full disk can end a rotation with a live file that holds nothing yet."""
        is_unwritten = self._source.size == len(first_line) and is_cut_header(first_line)
        if is_unwritten and (parts := finished_parts(Path(self._name))):
            return {"format": FORMAT, "version": VERSION, "part": parts[-1].number + 1}
        return {}

    def __iter__(self) -> Iterator[list[Event]]:
        return self._events(blocks(self._source.stream, BATCH_BYTES))

    def skimmed(self, skim: Skim, after: Restated | None) -> Iterator[list[Event]]:
        """Less the stretches that are not needed. The next part begins with `after`."""
        return self._events(self._needed_lines(skim, after))

    def _needed_lines(self, skim: Skim, after: Restated | None) -> Iterator[bytes]:
        for data in needed(self._source.stream, skim, after):
            if data is None:
                self.is_adrift = True
            else:
                yield from blocks(io.BytesIO(data), BATCH_BYTES)

    def _events(self, whole_lines: Iterable[bytes]) -> Iterator[list[Event]]:
        for data in whole_lines:
            yield from self.decode(data)
        yield self.at_end(self._source.broken)
