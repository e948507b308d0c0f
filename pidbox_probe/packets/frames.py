"""Splits one direction of an AMQP 0-9-1 connection into methods and wanted messages.

Bytes may come in any pieces, and may begin anywhere: out of step, it looks for the next frame.
The content of a message is skipped, never buffered, unless `on_method` asks for it.
"""

import re
from collections.abc import Callable
from struct import Struct
from typing import NamedTuple

from pika import spec

from ..protocol.bodies import MAX_BODY_BYTES

MAX_FRAME_BYTES = 128 * 2**20
MAX_METHOD_BYTES = 131_072
GREETING = b"AMQP\x00\x00\x09\x01"

METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
_END = 0xCE
_header = Struct("!BHI").unpack_from
_index = Struct("!I").unpack_from
_body_size = Struct("!4xQ").unpack_from
_FRAME_START = re.compile(
    rb"AMQP\x00\x00\x09\x01|\x08\x00{6}\xce|\x01..\x00[\x00\x01]..\x00[\x0a\x14\x28\x32\x3c\x55\x5a]\x00.",
    re.DOTALL,
)


class Content(NamedTuple):
    properties: bytes
    body: bytes
    # The size of a body that was too large to keep.
    dropped_bytes: int
    wire_bytes: int


OnContent = Callable[[float, Content], None]


def next_frame(data: bytes, at: int = 0) -> tuple[int, bool]:
    """Where a frame starts, and True; or from where to keep bytes for another look, and False."""
    while match := _FRAME_START.search(data, at):
        at = match.start()
        if data[at] != METHOD:
            return at, True
        end = at + 7 + _header(data, at)[2]
        if _index(data, at + 7)[0] in spec.methods and end >= at + 11:
            if end >= len(data):
                return at, False
            if data[end] == _END:
                return at, True
        at += 1
    return max(len(data) - 10, at), False


class _Partial:
    __slots__ = ("done", "left", "parts", "properties", "size", "wire_bytes")

    def __init__(self, done: OnContent, wire_bytes: int) -> None:
        self.done, self.wire_bytes = done, wire_bytes
        self.properties: bytes | None = None
        self.parts: list[bytes] = []
        self.size = self.left = 0


class Frames:
    def __init__(
        self,
        on_method: Callable[[float, int, int, bytes], OnContent | None],
        on_damage: Callable[[float, str], None],
    ) -> None:
        self._on_method, self._on_damage = on_method, on_damage
        self.reset()

    def reset(self) -> None:
        self._in_step = False
        self._parts: list[bytes] = []
        self._need = self._skip = 0
        self._contents: dict[int, _Partial] = {}

    def feed(self, t: float, data: bytes) -> None:
        at = self._skip
        if at >= len(data):
            self._skip -= len(data)
            return
        if self._parts:
            self._parts.append(data)
            self._need -= len(data)
            if self._need > 0:
                return
            data, self._parts = b"".join(self._parts), []
        size, contents, need = len(data), self._contents, 0
        while at < size:
            if not self._in_step:
                at, self._in_step = next_frame(data, at)
                if not self._in_step:
                    break
            if size - at < 8:
                break
            kind, channel, length = _header(data, at)
            end = at + 7 + length
            content = contents.get(channel) if contents else None
            if HEADER <= kind <= BODY:
                is_kept = content is not None and (kind == HEADER or content.size <= MAX_BODY_BYTES)
                is_sane = length <= (MAX_FRAME_BYTES if kind == BODY else MAX_METHOD_BYTES)
                is_sane = is_sane and not (content and kind == BODY and length > content.left)
            elif data.startswith(GREETING, at):
                at += 8
                continue
            else:
                is_kept = kind == METHOD
                is_sane = (
                    4 <= length <= MAX_METHOD_BYTES if is_kept else kind == HEARTBEAT and not length
                )
            if not is_sane or (end < size and data[end] != _END):
                self._on_damage(t, "a damaged or oversized AMQP frame")
                self._in_step, at = False, at + 1
                contents.clear()
                continue
            if is_kept and end >= size:
                need = end + 1 - size
                break
            if kind == METHOD:
                if content:
                    del contents[channel]
                if done := self._on_method(t, channel, _index(data, at + 7)[0], data[at + 7 : end]):
                    contents[channel] = _Partial(done, length + 8)
            elif content and kind != HEARTBEAT:
                self._add(t, channel, content, kind, length, data[at + 7 : end] if is_kept else b"")
            at = end + 1
        self._skip, self._need = max(at - size, 0), need
        if at < size:
            self._parts = [data[at:]]

    def _add(
        self, t: float, channel: int, content: _Partial, kind: int, length: int, data: bytes
    ) -> None:
        content.wire_bytes += length + 8
        if kind == HEADER:
            content.properties = data[12:]
            content.size = content.left = _body_size(data)[0] if length >= 12 else 0
        elif content.properties is not None:
            content.left -= length
            if data:
                content.parts.append(data)
        if content.properties is not None and content.left <= 0:
            del self._contents[channel]
            dropped = min(content.size, 2**53) if content.size > MAX_BODY_BYTES else 0
            content.done(
                t, Content(content.properties, b"".join(content.parts), dropped, content.wire_bytes)
            )
