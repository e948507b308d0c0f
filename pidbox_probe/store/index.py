"""Opens the index, and writes to it in transactions."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from ..errors import ProbeError
from ..files.recording.lines import STRICT_RULES

# Raise it with any change to schema.sql or to the meaning of a column. The index is then rebuilt.
VERSION = 1
LONGEST_READ_S = 10.0
_BUSY_TIMEOUT_S = 60.0


class Unusable(Exception):
    """The index is damaged, or is of another version or recording. It has to be made anew."""


class TooMuch(ProbeError):
    """A question is past a limit. A shorter window would do."""


def is_damage(error: BaseException) -> bool:
    """As against a full disk or a lock, which pass."""
    if type(error) is sqlite3.OperationalError:
        return str(error).startswith(("no such ", "Could not decode"))
    return type(error) is sqlite3.DatabaseError or isinstance(
        error, (msgspec.DecodeError, Unusable)
    )


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def id_of(text: str) -> int:
    """An id that any process can work out, with no look-up."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "big", signed=True)


def remove(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class Index:
    """One connection. With no `path` it is a temporary file, which SQLite leaves nowhere."""

    def __init__(self, path: Path | None = None, strict_mask: bool = True) -> None:
        if path and not path.exists():
            # SQLite gives its other files the permissions of this one.
            path.touch(0o600)
        self._connection = sqlite3.connect(
            path or "", _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        self._waiting: list[tuple[str, Any]] = []
        self._masking = STRICT_RULES if strict_mask else 0
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        if not self.rows("SELECT 1 FROM sqlite_master LIMIT 1"):
            schema = (files(__package__) / "schema.sql").read_text("utf-8")
            self._connection.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN; {schema} PRAGMA user_version = {VERSION};"
                f"INSERT INTO about VALUES ({self._masking}); COMMIT;"
            )
        if (version := self.value("PRAGMA user_version")) != VERSION:
            raise Unusable(f"its schema has version {version}, and not {VERSION}")
        if self.value("SELECT masking FROM about") != self._masking:
            raise Unusable("it was made with other masking")
        self._connection.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16000000;"
        )

    def close(self) -> None:
        self._connection.close()

    def check(self) -> None:
        """Reads every page."""
        if (said := self.value("PRAGMA quick_check(1)")) != "ok":
            raise Unusable(" ".join(said.split()))

    def write(self, statement: str, *values: object) -> None:
        """It takes effect at the next `commit`."""
        self._waiting.append((statement, values))

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def commit(self) -> None:
        """All or nothing. After a failure, the statements wait for the next try."""
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for statement, values in self._waiting:
                self._connection.execute(statement, values)
        self._waiting = []

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The questions within see one state of the index, and have a limited time."""
        deadline = time.monotonic() + LONGEST_READ_S
        self._connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        self._connection.execute("BEGIN")
        try:
            yield
        except sqlite3.OperationalError:
            if time.monotonic() <= deadline:
                raise
            raise TooMuch(
                f"this takes over {LONGEST_READ_S:g} s. Ask for a shorter time."
            ) from None
        finally:
            self._connection.set_progress_handler(None, 0)
            self._connection.rollback()

    def each(self, query: str, *values: object) -> Iterator[Any]:
        return self._connection.execute(query, values)

    def rows(self, query: str, *values: object) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.rows(query, *values)), None)
