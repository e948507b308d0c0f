"""A file in which the workers note what they see and do, a line at a time."""

from pathlib import Path
from typing import Literal

import msgspec

from ..events import Delivery, Mailbox, Reply, Undecoded, WorkerGone, WorkerSeen


class TaskNews(msgspec.Struct, frozen=True, tag_field="kind", tag="task"):
    worker: str
    what: Literal["started", "finished", "failed", "was revoked"]
    task: str
    id: str


Noted = Delivery | Reply | Undecoded | Mailbox | WorkerSeen | WorkerGone | TaskNews
_DECODER = msgspec.json.Decoder(Noted)


class Journal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "journal"
        self._path.touch()
        self._read_bytes = 0

    def note(self, news: object) -> None:
        if news is not None:
            with self._path.open("ab", buffering=0) as file:
                file.write(msgspec.json.encode(news) + b"\n")

    def read(self) -> list[Noted]:
        """What was noted since the last time."""
        with self._path.open("rb") as file:
            file.seek(self._read_bytes)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._read_bytes += len(whole + newline)
        return _DECODER.decode_lines(whole)
