"""Splits one direction of an AMQP 0-9-1 connection into methods and wanted messages.

A frame is a type, a channel, a length, a payload and an end byte. A message is a method frame, then
a header frame and body frames on the same channel, and frames of other channels may come between.

Bytes may come in any pieces, and may begin anywhere: out of step, it looks for the next frame.
The content of a message is skipped, never buffered, unless the handler of its method asks for it.
"""

import re
from collections.abc import Callable, Mapping
from struct import Struct, error

from pika import spec

from ...protocol.bodies import MAX_BODY_BYTES

MAX_FRAME_BYTES = 128 * 2**20
MAX_METHOD_BYTES = 131_072
GREETING = b"AMQP\x00\x00\x09\x01"

METHOD = 1
HEADER = 2
BODY = 3
HEARTBEAT = 8
_BAD = 0
_END = 0xCE
_header = Struct("!BHI").unpack_from
_index = Struct("!I").unpack_from
_header_and_index = Struct("!BHII").unpack_from
_body_size = Struct("!4xQ").unpack_from
_content_header = Struct("!BHI4xQ").unpack_from
_end_and_header = Struct("!BBHI").unpack_from
_FRAME_START = re.compile(
    rb"AMQP\x00\x00\x09\x01|\x08\x00{6}\xce|\x01..\x00[\x00\x01]..\x00[\x0a\x14\x28\x32\x3c\x55\x5a]\x00.",
    re.DOTALL,
)


# Properties, body, and the size of a body that was too large to keep.
Content = tuple[bytes, bytes, int]
# The last argument is the message's size on the wire.
OnContent = Callable[[float, Content, int], None]
# Takes the side, the time, the channel and the frame's payload.
OnMethod = Callable[[int, float, int, bytes], OnContent | None]


class Damaged(Exception):
    """A handler could not read its method."""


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


class _PartialContent:
    __slots__ = ("done", "left", "parts", "properties", "size", "wire_bytes")

    def __init__(self, done: OnContent, wire_bytes: int) -> None:
        self.done = done
        self.wire_bytes = wire_bytes
        self.properties: bytes | None = None
        self.parts: list[bytes] = []
        self.size = self.left = 0


class Frames:
    """`handlers` are by pika's index of a method. Other methods are skipped."""

    def __init__(
        self, side: int, handlers: Mapping[int, OnMethod], on_damage: Callable[[float, str], None]
    ) -> None:
        self._side = side
        self._handlers = handlers
        self._on_damage = on_damage
        self.reset()

    def reset(self) -> None:
        # Whether it knows where frames start, and whether the next byte starts one.
        self._in_step = self._at_frame = False
        self._parts: list[bytes] = []
        # The bytes that the frame in `_parts` lacks, and those left of a frame that is skipped.
        self._need = self._skip = 0
        self._contents: dict[int, _PartialContent] = {}

    def feed(self, t: float, data: bytes) -> None:
        at = 0
        if not self._at_frame:
            if self._need > len(data):
                self._need -= len(data)
                self._parts.append(data)
                return
            if self._parts:
                data = b"".join([*self._parts, data])
            at = self._skip
            self._parts = []
            self._need = self._skip = 0
            if not self._in_step:
                at = self._find_step(data, at)
        contents = self._contents
        size = len(data)
        last = size - 8 if self._in_step else -1
        while at <= last:
            try:
                kind, channel, length, index = _header_and_index(data, at)
            except error:
                kind, channel, length = _header(data, at)
                index = 0
            end = at + 7 + length
            if end < size and data[end] != _END:
                kind = _BAD
            if kind == METHOD and 4 <= length <= MAX_METHOD_BYTES:
                if end >= size:
                    self._need = end + 1 - size
                    break
                if channel in contents:
                    del contents[channel]
                if handler := self._handlers.get(index):
                    try:
                        done = handler(self._side, t, channel, data[at + 7 : end])
                    except Damaged:
                        self._on_damage(t, "a damaged AMQP method")
                    else:
                        if done:
                            end = self._begin(t, channel, done, data, at, end)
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
                last = last if self._in_step else -1
            at = end + 1
        self._at_frame = at == size and self._in_step
        if at < size:
            self._parts = [data[at:]]
        elif at > size:
            self._skip = at - size

    def _begin(
        self, t: float, channel: int, done: OnContent, data: bytes, at: int, end: int
    ) -> int:
        """Takes the content of the method from `at` to `end`. Returns where it stopped."""
        # Most often it follows at once, as a header and one body frame.
        if end + 20 < len(data):
            kind, same_channel, length, size = _content_header(data, end + 1)
            body_at = end + 16 + length
            body_end: int = body_at + size
            if (
                kind == HEADER
                and same_channel == channel
                and 12 <= length <= MAX_METHOD_BYTES
                and 0 < size <= MAX_BODY_BYTES
                and body_end < len(data)
                and data[body_end] == _END
                and _end_and_header(data, body_at - 8) == (_END, BODY, channel, size)
            ):
                content = data[end + 20 : body_at - 8], data[body_at:body_end], 0
                done(t, content, body_end + 1 - at)
                return body_end
        self._contents[channel] = _PartialContent(done, end + 1 - at)
        return end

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
