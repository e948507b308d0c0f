"""Standard output and error, written so that a slow reader cannot stall a tap."""

import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from math import inf
from typing import TextIO

from ..errors import ProbeError

MAX_WAITING_BYTES = 4 * 2**20


class Output:
    """Writes at once. `is_gone` turns true when the reader has left."""

    def __init__(self, stream: TextIO) -> None:
        self._descriptor, self._encoding = stream.fileno(), stream.encoding
        self.is_terminal = stream.isatty()
        self.is_gone = False
        self.dropped = 0

    def _encode(self, lines: Sequence[str]) -> bytes:
        return ("\n".join(lines) + "\n").encode(self._encoding, "backslashreplace")

    def _put(self, data: bytes) -> None:
        view = memoryview(data)
        try:
            while view and not self.is_gone:
                view = view[os.write(self._descriptor, view) :]
        except OSError as error:
            self.is_gone = True
            if not (isinstance(error, BrokenPipeError) or self.is_terminal):
                raise ProbeError(f"cannot write the output: {error.strerror}.") from None

    def write(self, *lines: str) -> None:
        self._put(self._encode(lines))

    def offer(self, lines: Sequence[str]) -> None:
        """For lines that may be left out when the reader is behind."""
        if lines:
            self.write(*lines)

    def close(self, patience_s: float = inf) -> None:
        pass


class LiveOutput(Output):
    """Writes from a thread of its own."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._waiting: deque[bytes] = deque()
        self._given = self._written = 0
        self._error: ProbeError | None = None
        self._wake = threading.Event()
        threading.Thread(target=self._run, name="outlet", daemon=True).start()

    def _run(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            while self._waiting:
                data = self._waiting.popleft()
                try:
                    self._put(data)
                except ProbeError as error:
                    self._error = error
                self._written += len(data)

    def write(self, *lines: str) -> None:
        data = self._encode(lines)
        self._given += len(data)
        self._waiting.append(data)
        self._wake.set()

    def offer(self, lines: Sequence[str]) -> None:
        if self._given - self._written > MAX_WAITING_BYTES:
            self.dropped += len(lines)
        else:
            super().offer(lines)

    def close(self, patience_s: float = inf) -> None:
        deadline = time.monotonic() + patience_s
        while self._written < self._given and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._error:
            raise self._error
