"""Opens an output file: private, never replaced by accident, and with one writer at a time.

A writer holds a lock on the file itself. The kernel drops it when the process ends, however it
ends, so there is no lock file to go stale or to be taken for an input.
"""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import CannotRecord, ProbeError


def in_use(path: Path) -> ProbeError:
    return ProbeError(f"another probe is writing {path}. Stop it first, or name another file.")


def is_locked(path: Path) -> bool:
    try:
        if path.is_file():
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def check_free(path: Path, force: bool) -> None:
    """Fails early for an output that could not be written, or that would replace a file."""
    if path.is_dir() or not path.parent.is_dir():
        raise ProbeError(f"cannot write {path}: name a file in a folder that exists.")
    if is_locked(path):
        raise in_use(path)
    if not force and path.is_file():
        raise ProbeError(f"{path} exists. Name another file, or add --force to replace it.")


def claim(path: Path, *, wait: bool = False) -> BinaryIO:
    """Opens a file for appending, unbuffered and locked. What it holds is left as it is."""
    try:
        flags = os.O_WRONLY | os.O_APPEND | (0 if path.exists() else os.O_CREAT | os.O_EXCL)
        # A link may point to a file that is yet to be made.
        target = path if path.exists() else os.path.realpath(path)
        file = open(os.open(target, flags, 0o600), "ab", buffering=0)  # noqa: SIM115
    except FileExistsError:
        raise in_use(path) from None
    except OSError as error:
        said = f"cannot write {path}: {error.strerror}. Name another file."
        raise CannotRecord(said, error.strerror) from None
    if is_regular(file) and not _lock(file, path, wait):
        file.close()
        raise in_use(path)
    return file


def _lock(file: BinaryIO, path: Path, wait: bool) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        # Its writer may have rotated it away since it was opened.
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:
        # Some network file systems have no locks.
        return True


def is_regular(file: BinaryIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def empty(file: BinaryIO) -> None:
    """Makes a claimed file as good as new: empty, and readable only by its owner."""
    if is_regular(file):
        os.fchmod(file.fileno(), 0o600)
        file.truncate(0)


@contextmanager
def new_file(path: Path, force: bool) -> Iterator[BinaryIO]:
    check_free(path, force)
    try:
        with claim(path) as file:
            empty(file)
            with open(file.fileno(), "wb", closefd=False) as buffered:
                yield buffered
    except OSError as error:
        raise ProbeError(f"cannot write {path}: {error.strerror}. It is incomplete.") from None
