"""The service's folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ProbeError

RECORDING = "control.jsonl"
INDEX = "index.sqlite"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes it if need be. The kernel drops the lock however the process ends."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise ProbeError(f"cannot use the folder {folder}: {cause}. Give another --data.") from None
    try:
        if not os.access(folder, os.W_OK):
            raise ProbeError(f"cannot write to the folder {folder}. Give another --data.")
        if not _lock(descriptor):
            raise ProbeError(
                f"another probe serve is using {folder}. Stop it first, or give another --data."
            )
        yield
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    # Some network file systems have no locks.
    with suppress(OSError):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
