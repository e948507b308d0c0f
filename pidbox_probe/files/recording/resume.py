"""Finds where a recording stopped, so that `--append` can go on from there.

However its writer ended, the live file is in one of three states. It ends with a whole line. Or it
ends in a cut line, which is dropped. Or a rotation was under way, and it is missing or has no
whole header, so the newest finished part tells the number and the time.
"""

import mmap
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ...errors import ProbeError
from ...events import Event, Gap, Mailbox, Replied, Started, Stopped, WorkerSeen
from ...protocol.standing import Standing
from ..streams import Input
from . import lines
from .parts import finished_parts
from .reader import Reader

# Sources lag behind each other, so the latest time is sought among this many of the last lines.
_TAIL_LINES = 100
_HEAD_BYTES = 4096
_MAX_TAIL_BYTES = 2**25
_OF_A_WORKER = (WorkerSeen, Mailbox, Replied)


class Ending(NamedTuple):
    """`whole_bytes` of the live file stay. With none, it starts anew as part `part`."""

    part: int
    whole_bytes: int = 0
    cut_bytes: int = 0
    lacks_newline: bool = False
    last_events: tuple[Event, ...] = ()

    def gap(self, until: float, source: str) -> list[Event]:
        """The time in which nothing was recorded, if anything was before it."""
        if not self.last_events:
            return []
        since = max(event.t for event in self.last_events)
        if isinstance(self.last_events[-1], Stopped):
            reason = "probe was stopped, and started again"
        elif self.cut_bytes:
            reason = "probe ended in the middle of a line, which was dropped, and started again"
        else:
            reason = "probe ended abruptly, and started again"
        return [Gap(since, source, reason, until=max(since, until))]


def check_appendable(path: Path, strict_mask: bool) -> int | None:
    """Returns the number of the live part, or None if it has no header yet."""
    if not path.exists():
        return None
    if not path.is_file():
        raise ProbeError(f"cannot append to {path}: it is not a regular file.")
    with closing(Input(str(path))) as source:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if lines.is_cut_header(head):
            return None
        if head[: len(source.magic)] != source.magic:
            raise ProbeError(f"cannot append to {path}: it is compressed. Unpack it first.")
        try:
            reader = Reader(source)
        except ProbeError as error:
            raise ProbeError(f"cannot append: {error}") from None
    # The other way round does no harm: the header goes on saying that the file is not strict.
    if reader.is_strict and not strict_mask:
        raise ProbeError(
            f"{path} is marked as strictly masked, so free text cannot be added to it. Leave out "
            "--no-strict-mask, or name another file."
        )
    return reader.part


def find_ending(path: Path, strict_mask: bool) -> Ending:
    parts = finished_parts(path)
    next_number = parts[-1].number + 1 if parts else 1
    live_number = check_appendable(path, strict_mask)
    if live_number is None:
        ending = Ending(next_number)
    else:
        ending = _ending_of_live_file(path, max(live_number, next_number))
    if parts and not ending.last_events:
        return ending._replace(last_events=_last_events(parts[-1].path))
    return ending


def _ending_of_live_file(path: Path, part: int) -> Ending:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        last_start = data.rfind(b"\n") + 1
        last_line = data[last_start : last_start + lines.MAX_LINE_BYTES]
        lacks_newline = bool(lines.as_object(last_line)) or not last_start
        whole_bytes = len(data) if lacks_newline else last_start
        events: list[Event] = []
        end = whole_bytes
        for _ in range(_TAIL_LINES):
            start = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
            events[:0] = lines.as_events(data[start:end])
            end = start
        return Ending(
            part=part,
            whole_bytes=whole_bytes,
            cut_bytes=len(data) - whole_bytes,
            lacks_newline=lacks_newline,
            last_events=tuple(events),
        )


def _last_events(path: Path) -> tuple[Event, ...]:
    events: list[Event] = []
    with closing(Input(str(path))) as source:
        for batch in Reader(source):
            events = (events + batch)[-_TAIL_LINES:]
    return tuple(events)


def last_workers(path: Path) -> list[str]:
    """The workers that the live file last showed to be there, however its watch ended."""
    if not (path.is_file() and path.stat().st_size):
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(b"\n" + lines.RESTATED) + 1
        tail = data[start : start + _MAX_TAIL_BYTES]
    standing = Standing()
    for line in tail.splitlines():
        for event in lines.as_events(line):
            if not isinstance(event, (Started, Stopped)):
                standing.feed(event)
    signs = (one for one in standing.restate(0).events[::-1] if isinstance(one, _OF_A_WORKER))
    return list(dict.fromkeys(sign.worker for sign in signs))
