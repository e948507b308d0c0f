"""Events to and from a file of JSON Lines. docs/recording.md describes the format."""

import codecs
import io
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Union

import msgspec
from msgspec.structs import force_setattr, replace

from .. import __version__
from ..bounded import Recent
from ..errors import ProbeError
from ..events import KINDS, Bindings, Command, Coverage, Event, Gap, Mailbox, Note, Started
from ..protocol.strict import StrictMask
from ..protocol.text import some
from .streams import Input

FORMAT = "pidbox-probe recording"
VERSION = 1
MAX_LINE_BYTES = 8 * 2**20
# A longer `routed` would be most of each line, so it is referred to while it stays the same.
SHORT_ROUTED = 10
# It is still written now and then, so that a damaged line costs little.
MAX_REFERENCES = 100
# Small enough that events are still in the processor's cache when they are counted.
_BATCH_BYTES = 2**14

_ENCODER = msgspec.json.Encoder()
_ANY_EVENT: Any = Union[tuple(KINDS.values())]  # noqa: UP007
_DECODER = msgspec.json.Decoder(_ANY_EVENT)
_BAD_LINE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def check_free(path: Path, force: bool) -> None:
    """Fails early for an output that could not be written, or that would replace a file."""
    if path.is_dir() or not path.parent.is_dir():
        raise ProbeError(f"cannot write {path}: name a file in a folder that exists.")
    if not force and path.is_file():
        raise ProbeError(f"{path} exists. Name another file, or add --force to replace it.")


def create(path: Path, force: bool) -> int:
    """A descriptor for a new file that only its owner can read."""
    check_free(path, force)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.fchmod(descriptor, 0o600)
    except OSError as error:
        raise ProbeError(f"cannot write {path}: {error.strerror}. Name another file.") from None
    return descriptor


@contextmanager
def new_file(path: Path, force: bool) -> Iterator[BinaryIO]:
    try:
        with open(create(path, force), "wb") as file:
            yield file
    except OSError as error:
        raise ProbeError(f"cannot write {path}: {error.strerror}. It is incomplete.") from None


def older_parts(path: Path) -> list[Path]:
    """The finished parts of a rotated recording, oldest first."""
    pattern = re.compile(re.escape(path.name) + r"\.\d{4,}(\.gz)?")
    return sorted(part for part in path.parent.iterdir() if pattern.fullmatch(part.name))


class Writer:
    """Nothing is buffered here: what `write` was given survives `kill -9`."""

    def __init__(
        self,
        path: Path,
        force: bool = False,
        rotate_bytes: int | None = None,
        keep: int = 0,
        strict_mask: bool = False,
    ) -> None:
        self._strict = StrictMask() if strict_mask else None
        self.path, self._rotate_bytes, self._keep = path, rotate_bytes, keep
        self._part = 1
        # What a part needs so that it can be read without those before it.
        self._context: dict[type, Event] = {}
        self._mailboxes: Recent[str, Event] = Recent(10_000)
        self._open(force)
        self.removed = older_parts(path) if rotate_bytes and force else []
        for part in self.removed:
            part.unlink()

    def _open(self, force: bool) -> None:
        self._descriptor, self._size = create(self.path, force), 0
        self._listed: Command | None = None
        self._references = 0
        header = {"format": FORMAT, "version": VERSION, "tool": __version__, "part": self._part}
        self._put(_ENCODER.encode(header) + b"\n")

    def _put(self, data: bytes) -> None:
        self._size += len(data)
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            raise ProbeError(
                f"cannot write {self.path}: {error.strerror}. What was recorded so far still "
                "opens. Free some space, or bound the recording with --rotate and --keep."
            ) from None

    def _shortened(self, event: Event) -> Event:
        if type(event) is not Command or len(event.routed or ()) <= SHORT_ROUTED:
            return event
        listed = self._listed
        if listed and listed.routed == event.routed and self._references < MAX_REFERENCES:
            self._references += 1
            return replace(event, routed=None, routed_like=listed.t)
        self._listed, self._references = event, 0
        return event

    def write(self, events: Sequence[Event]) -> None:
        if self._strict:
            events = self._strict.apply(events)
        if self._rotate_bytes is None:
            self._put(_ENCODER.encode_lines(map(self._shortened, events)))
            return
        for event in events:
            if self._size >= self._rotate_bytes:
                self._rotate(event.t)
            self._put(_ENCODER.encode(self._shortened(event)) + b"\n")
            if isinstance(event, (Started, Coverage, Bindings)):
                self._context[type(event)] = event
            elif isinstance(event, Mailbox) and event.exists:
                self._mailboxes.pop(event.worker, None)
            elif isinstance(event, Mailbox):
                self._mailboxes.put(event.worker, event)

    def _rotate(self, t: float) -> None:
        self.close()
        try:
            self.path.rename(f"{self.path}.{self._part:04d}")
            if self._keep and self._part >= self._keep:
                Path(f"{self.path}.{self._part - self._keep + 1:04d}").unlink(missing_ok=True)
        except OSError as error:
            raise ProbeError(f"cannot rotate {self.path}: {error.strerror}.") from None
        self._part += 1
        self._open(force=False)
        context = [
            replace(event, t=t, continued=True)
            if isinstance(event, Started)
            else replace(event, t=t)
            for event in (*self._context.values(), *self._mailboxes.values())
        ]
        self._put(_ENCODER.encode_lines(context))
        self._size = 0

    def close(self) -> None:
        os.close(self._descriptor)


@dataclass(frozen=True)
class RecordingOptions:
    """Where and how to record. It is opened late, so that a failed start replaces no file."""

    path: Path
    force: bool = False
    rotate_bytes: int | None = None
    keep: int = 0
    strict_mask: bool = False
    # Tells the user what opening did to the files that were there.
    announce: Callable[[str], None] = field(default=lambda _: None, compare=False)

    def check(self) -> None:
        """Fails early if `open` would."""
        check_free(self.path, force=True)
        parts = older_parts(self.path) if self.rotate_bytes else []
        if parts and not self.force:
            raise ProbeError(
                f"a rotated recording exists at {self.path}. Name another file, or add --force to "
                f"replace it and delete its finished parts: {some(part.name for part in parts)}."
            )
        check_free(self.path, self.force)

    def open(self) -> Writer:
        writer = Writer(self.path, self.force, self.rotate_bytes, self.keep, self.strict_mask)
        for part in writer.removed:
            self.announce(f"--force deleted {part}")
        return writer


def _object(line: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except _BAD_LINE:
        return {}


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    for line in iter(partial(stream.readline, MAX_LINE_BYTES), b""):
        yield line.removeprefix(codecs.BOM_UTF8)


def _events(lines: bytes) -> list[Event]:
    """Empty if any of it is not an event."""
    try:
        return _DECODER.decode_lines(lines)
    except _BAD_LINE:
        return []


class Reader:
    """Yields what a recording holds, in batches. Damage becomes a note and a gap, not an error."""

    def __init__(self, source: Input) -> None:
        self._source, self._name = source, source.name
        self._t, self._damaged, self._is_cut = 0.0, 0, False
        header = _object(next((line for line in _lines(source.stream) if line.strip()), b""))
        if not self._is_header(header):
            what = (
                "is empty" if not source.magic else "is not a capture (pcap, pcapng) or a recording"
            )
            raise ProbeError(
                f"{self._name} {what}. A recording is the UTF-8 file that `probe listen -o FILE` "
                "writes, with its first line."
            )
        self.part = header["part"] if isinstance(header.get("part"), int) else 1

    def _is_header(self, line: dict[str, Any]) -> bool:
        if line.get("format") != FORMAT or not isinstance(line.get("version"), int):
            return False
        if line["version"] > VERSION:
            raise ProbeError(
                f"{self._name} has recording format {line['version']}, and this release reads up "
                f"to {VERSION}. Upgrade pidbox-probe."
            )
        return True

    def __iter__(self) -> Iterator[list[Event]]:
        stream = self._source.stream
        listed: Command | None = None
        while data := stream.read1(_BATCH_BYTES):
            if not data.endswith(b"\n"):
                begun = len(data) - data.rfind(b"\n") - 1
                data += stream.readline(MAX_LINE_BYTES - begun)
            events = [] if self._damaged else _events(data)
            events = events or list(self._one_by_one(data))
            for event in events:
                if type(event) is Command:
                    if event.routed and len(event.routed) > SHORT_ROUTED:
                        listed = event
                    elif listed and event.routed_like == listed.t:
                        # Nothing else has seen this event yet.
                        force_setattr(event, "routed", listed.routed)
                        force_setattr(event, "routed_like", None)
            if events:
                self._t = events[-1].t
                yield events
        events = list(self._damage(self._damaged - self._is_cut, self._t, self._t))
        if self._is_cut or self._source.broken:
            text = f"{self._name} is cut short: its last line was skipped."
            events.append(Note(self._t, "file", "cut", text))
        yield events

    def _one_by_one(self, lines: bytes) -> Iterator[Event]:
        for line in _lines(io.BytesIO(lines)):
            for event in (events := _events(line)):
                if self._damaged:
                    yield from self._damage(self._damaged, self._t or event.t, event.t)
                    self._damaged, self._is_cut = 0, False
                self._t = event.t
                yield event
            if not (events or self._is_skipped(line)):
                self._is_cut = not line.endswith(b"\n")
                self._damaged += 1

    def _is_skipped(self, line: bytes) -> bool:
        """A blank line, the header of a joined file, or a kind from a later release."""
        other = _object(line)
        kind = other.get("kind")
        is_new_kind = isinstance(kind, str) and kind not in KINDS
        return not line.strip() or self._is_header(other) or is_new_kind

    def _damage(self, lines: int, since: float, until: float) -> Iterator[Event]:
        if lines:
            yield Gap(since, "file", "damaged lines in the recording", until=until)
        for _ in range(lines):
            yield Note(since, "file", "damaged", f"A damaged line of {self._name} was skipped.")
