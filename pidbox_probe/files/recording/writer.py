"""Writes events to a recording, and starts a new part when the live file is full."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ...errors import CannotRecord, ProbeError
from ...events import Event, Source
from ...protocol.standing import Standing
from ...protocol.strict import StrictMask
from ...protocol.text import some
from .. import outputs
from . import lines
from .parts import PartCleaner, Retention, finished_parts, part_path
from .repeats import Shortener
from .resume import Ending, check_appendable, find_ending
from .skimming import MARGIN_S

# How things stand is said again this often, so that a reader can begin there.
RESTATE_EVERY_BYTES = 2**20
# But it may fill no more of a recording than this.
_RESTATED_ONE_PART_IN = 20


def check_writable(
    path: Path, *, force: bool, append: bool, rotates: bool, strict_mask: bool
) -> None:
    outputs.check_free(path, force=True)
    _check_not_rotating(path)
    if append:
        check_appendable(path, strict_mask)
        return
    parts = finished_parts(path) if rotates else []
    if parts and not force:
        raise ProbeError(
            f"a rotated recording exists at {path}. Name another file, or add --force to replace "
            f"it and delete its finished parts: {some(part.path.name for part in parts)}. "
            "`probe listen --append` goes on with it."
        )
    outputs.check_free(path, force)


def _check_not_rotating(path: Path) -> None:
    """A writer keeps its lock on the part that it has finished until it has locked the next."""
    if any(outputs.is_locked(part.path) for part in finished_parts(path)[-1:]):
        raise outputs.in_use(path)


class Writer:
    """Nothing is buffered here: what `write` was given survives `kill -9`.

    `announce` tells the user what happened to files other than the one being written.
    """

    def __init__(
        self,
        path: Path,
        force: bool = False,
        rotate_bytes: int | None = None,
        *,
        retention: Retention | None = None,
        append: bool = False,
        strict_mask: bool = True,
        announce: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.path = path
        self._rotate_bytes = rotate_bytes
        self._is_strict = strict_mask
        self._mask = StrictMask()
        self._standing = Standing()
        self._latest_t = 0.0
        self._steps_back = 0
        self._shortener = Shortener()
        self._cleaner: PartCleaner | None = None
        check_writable(
            path, force=force, append=append, rotates=bool(rotate_bytes), strict_mask=strict_mask
        )
        self._file = outputs.claim(path)
        try:
            _check_not_rotating(path)
            ending = find_ending(path, strict_mask) if append else self._replace(announce)
            self._ending: Ending | None = ending
            self._part = ending.part
            self._size_bytes = ending.whole_bytes
            self._restate_at_bytes = ending.whole_bytes + RESTATE_EVERY_BYTES
            if rotate_bytes:
                self._cleaner = PartCleaner(path, retention or Retention(), ending.part, announce)
            self._go_on_from(ending)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                said = f"cannot write {path}: {error.strerror}."
                raise CannotRecord(said, error.strerror) from None
            raise

    def _replace(self, announce: Callable[[str], None]) -> Ending:
        for part in finished_parts(self.path) if self._rotate_bytes else ():
            part.path.unlink()
            announce(f"--force deleted {part.path}")
        return Ending(part=1)

    def _go_on_from(self, ending: Ending) -> None:
        if not ending.whole_bytes:
            outputs.empty(self._file)
            self._put(lines.header(self._part, self._is_strict))
        elif ending.lacks_newline:
            self._put(b"\n")
        elif ending.cut_bytes:
            self._file.truncate(ending.whole_bytes)

    def write(self, events: Sequence[Event]) -> None:
        if self._is_strict:
            # A pipeline's batches are masked already. This keeps the header true for any caller.
            events = [*self._mask.apply(events), *self._mask.release()]
        if self._ending and events:
            self._put(lines.encode(self._ending.gap(events[0].t, Source.TAP)))
            self._ending = None
        if self._rotate_bytes is None:
            self._put_events(events)
            return
        for event in events:
            if self._size_bytes >= self._rotate_bytes:
                self._rotate(event.t)
            self._put_events([event])

    def restate_next(self) -> None:
        """Makes the present end of the recording a place where reading can begin."""
        self._restate_at_bytes = 0

    def _put_events(self, events: Sequence[Event]) -> None:
        if events and self._size_bytes >= self._restate_at_bytes:
            self._put(self._restatement(events[0].t))
        self._put(lines.encode(map(self._shortener.shortened, events)))
        for event in events:
            self._standing.feed(event)
            if event.t > self._latest_t:
                self._latest_t = event.t
            elif event.t < self._latest_t - MARGIN_S:
                self._latest_t = event.t
                self._steps_back += 1
                self._restate_at_bytes = 0

    def _restatement(self, t: float) -> bytes:
        """Empty between two watches, and for a fleet that is too large for one line."""
        restated = replace(self._standing.restate(t), steps_back=self._steps_back)
        line = lines.encode([restated]) if self._standing.started else b""
        self._shortener = Shortener()
        apart_bytes = max(RESTATE_EVERY_BYTES, _RESTATED_ONE_PART_IN * len(line))
        self._restate_at_bytes = self._size_bytes + apart_bytes
        return line if len(line) < lines.MAX_LINE_BYTES else b""

    def _put(self, data: bytes) -> None:
        self._size_bytes += len(data)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise CannotRecord(
                f"cannot write {self.path}: {error.strerror}. What was recorded so far still "
                "opens. Free some space, or bound the recording with --rotate and --keep. "
                "`probe listen --append` goes on with it.",
                error.strerror,
            ) from None

    def _rotate(self, t: float) -> None:
        try:
            self.path.rename(part_path(self.path, self._part))
            with self._file:
                # A second writer may hold the new file for the moment that it takes to be refused.
                self._file = outputs.claim(self.path, wait=True)
        except OSError as error:
            said = f"cannot rotate {self.path}: {error.strerror}."
            raise CannotRecord(said, error.strerror) from None
        self._part += 1
        if self._cleaner:
            self._cleaner.on_rotated(self._part)
        self._size_bytes = 0
        started = [replace(self._standing.started, t=t)] if self._standing.started else []
        header = lines.header(self._part, self._is_strict)
        self._put(header + lines.encode(started) + self._restatement(t))
        self._size_bytes = 0

    def close(self) -> None:
        # The lock goes last, so that the next writer finds no part half compressed.
        with self._file:
            if self._cleaner:
                self._cleaner.close()
