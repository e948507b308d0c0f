"""The lines of a recording: a header, and then one event each."""

from collections.abc import Iterator
from io import BufferedIOBase
from typing import Any, Union

import msgspec

from ... import __version__
from ...events import KINDS, Event

FORMAT = "pidbox-probe recording"
VERSION = 1
# Raise it when strict masking drops more, so that the recordings from before are masked again.
STRICT_RULES = 3
MAX_LINE_BYTES = 8 * 2**20
# How a `restated` line starts.
RESTATED = b'{"kind":"restated","t":'

_ANY_EVENT: Any = Union[tuple(KINDS.values())]  # noqa: UP007
_DECODER = msgspec.json.Decoder(_ANY_EVENT)
_BAD_LINE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

encode = msgspec.json.Encoder().encode_lines


def header(part: int, strict_mask: bool) -> bytes:
    fields = {"format": FORMAT, "version": VERSION, "tool": __version__, "part": part}
    strict = {"strict_mask": True, "strict_rules": STRICT_RULES} if strict_mask else {}
    return encode([fields | strict])


def has_strict_rules(header: dict[str, Any]) -> bool:
    """Whether the lines after this header were masked as this release would mask them."""
    return header.get("strict_mask") is True and header.get("strict_rules") == STRICT_RULES


def is_cut_header(data: bytes) -> bool:
    """Whether a writer may have got just this far with a new file."""
    opening = b'{"format":"%s",' % FORMAT.encode()
    return b"\n" not in data and opening.startswith(data[: len(opening)])


def blocks(stream: BufferedIOBase, size_bytes: int) -> Iterator[bytes]:
    """Whole lines, about so many bytes at a time. A line past the limit is cut."""
    while data := stream.read1(size_bytes):
        if not data.endswith(b"\n"):
            begun = len(data) - data.rfind(b"\n") - 1
            data += stream.readline(MAX_LINE_BYTES - begun)
        yield data


def cut_before_restated(block: bytes) -> Iterator[bytes]:
    start = 0
    while end := block.find(b"\n" + RESTATED, start) + 1:
        yield block[start:end]
        start = end
    yield block[start:]


def as_object(line: bytes) -> dict[str, Any]:
    """Empty if it is no JSON object."""
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except _BAD_LINE:
        return {}


def as_events(lines: bytes) -> list[Event]:
    """Empty if any of it is not an event."""
    try:
        return _DECODER.decode_lines(lines)
    except _BAD_LINE:
        return []
