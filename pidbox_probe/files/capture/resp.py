"""Splits one direction of a Redis connection, RESP2 or RESP3, into its top-level arrays.

Each element starts with a line that has its type and, for a string or a list, its length. A stack
holds how many elements each open list still lacks, and an array is whole when the stack is empty.

Bytes may come in any pieces, and may begin anywhere: out of step, it looks for the next array.
Only the first few strings of an array are kept; anything else in it becomes b"".
"""

import re
from collections.abc import Callable

from ...protocol.bodies import MAX_BODY_BYTES

# An envelope holds its body in base64.
MAX_STRING_BYTES = 2 * MAX_BODY_BYTES
MAX_LINE_BYTES = 2**20
MAX_DEPTH = 32
KEPT_ITEMS = 10

ARRAY_START = re.compile(rb"[*>]\d{1,4}\r\n\$\d{1,9}\r\n")
_STRINGS = b"$!="
_LISTS = b"*>~"
_MAPS = b"%|"
_SIMPLE = b"+-:_,#("


class Resp:
    def __init__(
        self,
        on_array: Callable[[float, list[bytes], int], None],
        on_damage: Callable[[float, str], None],
    ) -> None:
        self._on_array = on_array
        self._on_damage = on_damage
        self.reset()

    def reset(self) -> None:
        self._in_step = False
        self._parts: list[bytes] = []
        self._need = self._skip = self._wire_bytes = 0
        self._open: list[int] = []
        self._items: list[bytes] = []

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
            data = b"".join(self._parts)
            self._parts = []
        size = len(data)
        self._need = 0
        while at < size:
            if not self._in_step:
                match = ARRAY_START.search(data, at)
                if match is None:
                    at = max(size - 20, at)
                    break
                at = match.start()
                self._in_step = True
            try:
                after = self._step(t, data, at)
            except ValueError as why:
                self._on_damage(t, f"damaged Redis traffic ({why})")
                self.reset()
                after = at + 1
            if after is None:
                break
            at = after
        self._skip = max(at - size, 0)
        if at < size:
            self._parts = [data[at:]]

    def _step(self, t: float, data: bytes, at: int) -> int | None:
        """Reads one element and returns where the next starts, or None for more bytes."""
        line_end = data.find(b"\r\n", at)
        if line_end < 0:
            if len(data) - at > MAX_LINE_BYTES:
                raise ValueError("an overlong line")
            return None
        kind = data[at]
        after = line_end + 2
        value = b""
        if kind in _STRINGS or kind in _LISTS or kind in _MAPS:
            digits = data[at + 1 : line_end]
            if not (len(digits) <= 12 and (digits.isdigit() or digits == b"-1")):
                raise ValueError("a bad length")
            length = int(digits)
            if kind in _STRINGS and length >= 0:
                start = after
                after += length + 2
                if length > MAX_STRING_BYTES:
                    self._on_damage(t, "an oversized Redis value")
                elif len(self._open) == 1 and len(self._items) < KEPT_ITEMS:
                    if after > len(data):
                        self._need = after - len(data)
                        return None
                    if data[after - 2 : after] != b"\r\n":
                        raise ValueError("a bad string")
                    value = data[start : after - 2]
            elif length > 0:
                if len(self._open) >= MAX_DEPTH:
                    raise ValueError("nested too deep")
                self._open.append(length * 2 if kind in _MAPS else length)
                self._wire_bytes += after - at
                return after
        elif kind not in _SIMPLE and self._open:
            # At the top, this would be an inline command.
            raise ValueError("an unknown type")
        if self._open:
            self._wire_bytes += after - at
            self._close_item(t, value)
        return after

    def _close_item(self, t: float, value: bytes) -> None:
        open_ = self._open
        while open_:
            if len(open_) == 1 and len(self._items) < KEPT_ITEMS:
                self._items.append(value)
            open_[-1] -= 1
            if open_[-1]:
                return
            open_.pop()
        items = self._items
        wire_bytes = self._wire_bytes
        self._items = []
        self._wire_bytes = 0
        self._on_array(t, items, wire_bytes)
