"""Opens an input, compressed or not, from a file or a pipe."""

import bz2
import gzip
import io
import lzma
import os
import stat
import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..errors import ProbeError

STDIN = "-"
_BUFFER_BYTES = 2**18
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError)
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zX": lzma.open,
}
# pzstd starts a file with a skippable frame.
_ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


class _Counting(io.RawIOBase):
    """Lets a pipe be looked into, and ends a damaged stream quietly with `broken` set."""

    def __init__(self, read: Any, damage: tuple[type[Exception], ...] = _DAMAGE) -> None:
        self._read = read
        self._damage = damage
        self._ahead = b""
        self.position = 0
        self.broken = False

    def readable(self) -> bool:
        return True

    def _more(self, size: int) -> bytes:
        try:
            return b"" if self.broken else bytes(self._read(size))
        except self._damage:
            self.broken = True
            return b""

    def head(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._more(size - len(self._ahead))):
            self._ahead += more
        return self._ahead

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), _BUFFER_BYTES)
        data = self._ahead[:size] or self._more(size)
        self._ahead = self._ahead[size:]
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def _decompressed(stored: _Counting, name: str) -> _Counting:
    magic = stored.head(4)
    if magic in _ZSTD_MAGICS:
        try:
            zstd = import_module(
                "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
            )
        except ImportError:
            raise ProbeError(
                f"{name} is compressed with zstd. Run `pip install backports.zstd`, or pipe it "
                "in through `zstd -dc`."
            ) from None
        return _Counting(zstd.open(stored).read1, (*_DAMAGE, zstd.ZstdError))
    for start, decompress in _DECOMPRESSORS.items():
        if magic.startswith(start):
            return _Counting(decompress(stored).read1)
    return stored


class Input:
    def __init__(self, path: str) -> None:
        self.name = display_name(path)
        try:
            target = sys.stdin.fileno() if path == STDIN else path
            self._file = io.FileIO(target, closefd=path != STDIN)
        except OSError as error:
            raise ProbeError(f"cannot read {path}: {error.strerror}. Check the path.") from None
        status = os.fstat(self._file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self._outer = _Counting(self._file.read)
        self._inner = _decompressed(self._outer, self.name)
        self.magic = self._inner.head(4)
        self.stream = io.BufferedReader(self._inner, _BUFFER_BYTES)

    def head(self, size: int) -> bytes:
        """At least the first `size` bytes, if there are so many. They are still to be read."""
        return self._inner.head(size)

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
