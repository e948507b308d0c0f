"""Splits one direction of an AMQP 0-9-1 connection into methods and wanted messages.

Bytes may come in any pieces, and may begin anywhere: out of step, it looks for the next frame.
The content of a message is skipped, never buffered, unless `on_method` asks for it.
"""

import re
from collections.abc import Callable
from struct import Struct

from pika import spec

from ..protocol.bodies import MAX_BODY_BYTES

MAX_FRAME_BYTES = 128 * 2**20
MAX_METHOD_BYTES = 131_072
GREETING = b"AMQP\x00\x00\x09\x01"

METHOD, HEADER, BODY, HEARTBEAT, _BAD = 1, 2, 3, 8, 0
_END = 0xCE
_header = Struct("!BHI").unpack_from
_index = Struct("!I").unpack_from
_body_size = Struct("!4xQ").unpack_from
_FRAME_START = re.compile(
    rb"AMQP\x00\x00\x09\x01|\x08\x00{6}\xce|\x01..\x00[\x00\x01]..\x00[\x0a\x14\x28\x32\x3c\x55\x5a]\x00.",
    re.DOTALL,
)


# Properties, body, and the size of a body that was too large to keep.
Content = tuple[bytes, bytes, int]
# The last argument is the message's size on the wire.
OnContent = Callable[[float, Content, int], None]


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
        side: int,
        on_method: Callable[[int, float, int, bytes], OnContent | None],
        on_damage: Callable[[float, str], None],
    ) -> None:
        self._side, self._on_method, self._on_damage = side, on_method, on_damage
        self.reset()

    def reset(self) -> None:
        self._in_step = False
        self._parts: list[bytes] = []
        self._need = self._skip = 0
        self._contents: dict[int, _Partial] = {}

    def feed(self, t: float, data: bytes) -> None:
        at, size = self._skip, len(data)
        if at >= size:
            self._skip -= size
            return
        if self._parts:
            self._parts.append(data)
            self._need -= size
            if self._need > 0:
                return
            data, self._parts = b"".join(self._parts), []
            size = len(data)
        contents, last = self._contents, size - 8
        if not self._in_step:
            at = self._find_step(data, at)
        while at <= last and self._in_step:
            kind, channel, length = _header(data, at)
            end = at + 7 + length
            if end < size and data[end] != _END:
                kind = _BAD
            if kind == METHOD and 4 <= length <= MAX_METHOD_BYTES:
                if end >= size:
                    self._need = end + 1 - size
                    break
                if channel in contents:
                    del contents[channel]
                if done := self._on_method(self._side, t, channel, data[at + 7 : end]):
                    contents[channel] = _Partial(done, length + 8)
            elif (kind == HEADER and length <= MAX_METHOD_BYTES) or (
                kind == BODY
                and length <= MAX_FRAME_BYTES
                and (channel not in contents or length <= contents[channel].left)
            ):
                if channel in contents:
                    is_kept = kind == HEADER or contents[channel].size <= MAX_BODY_BYTES
                    if is_kept and end >= size:
                        self._need = end + 1 - size
                        break
                    self._add(t, channel, kind, length, data[at + 7 : end] if is_kept else b"")
            elif data.startswith(GREETING, at):
                end = at + 7
            elif kind != HEARTBEAT or length:
                self._on_damage(t, "a damaged or oversized AMQP frame")
                contents.clear()
                end = self._find_step(data, at + 1) - 1
            at = end + 1
        if at < size:
            self._skip, self._parts = 0, [data[at:]]
        else:
            self._skip = at - size

    def _find_step(self, data: bytes, at: int) -> int:
        at, self._in_step = next_frame(data, at)
        return at

    def _add(self, t: float, channel: int, kind: int, length: int, data: bytes) -> None:
        content = self._contents[channel]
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
            whole = content.properties, b"".join(content.parts), dropped
            content.done(t, whole, content.wire_bytes)
