"""Opens an input, gzipped or not, from a file or a pipe."""

import gzip
import io
import os
import stat
import sys
import zlib
from typing import Any

from ..errors import ProbeError

STDIN = "-"
_BUFFER_BYTES = 2**18


class _Counting(io.RawIOBase):
    """Lets a pipe be looked into, and ends a damaged stream quietly with `broken` set."""

    def __init__(self, read: Any) -> None:
        self._read, self._ahead = read, b""
        self.position, self.broken = 0, False

    def readable(self) -> bool:
        return True

    def _more(self, size: int) -> bytes:
        try:
            return b"" if self.broken else bytes(self._read(size))
        except (EOFError, OSError, zlib.error):
            self.broken = True
            return b""

    def head(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._more(size - len(self._ahead))):
            self._ahead += more
        return self._ahead

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), _BUFFER_BYTES)
        data, self._ahead = self._ahead[:size] or self._more(size), self._ahead[size:]
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class Input:
    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == STDIN else path
        try:
            target = sys.stdin.fileno() if path == STDIN else path
            self._file = io.FileIO(target, closefd=path != STDIN)
        except OSError as error:
            raise ProbeError(f"cannot read {path}: {error.strerror}. Check the path.") from None
        status = os.fstat(self._file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self._outer = self._inner = _Counting(self._file.read)
        if self._outer.head(2) == b"\x1f\x8b":
            self._inner = _Counting(gzip.GzipFile(fileobj=self._outer).read1)
        self.magic = self._inner.head(4)
        self.stream = io.BufferedReader(self._inner, _BUFFER_BYTES)

    @property
    def bytes_read(self) -> int:
        """Of the file as it is stored."""
        return self._outer.position

    @property
    def content_bytes(self) -> int:
        return self._inner.position

    @property
    def broken(self) -> bool:
        return self._inner.broken

    def close(self) -> None:
        self._file.close()
