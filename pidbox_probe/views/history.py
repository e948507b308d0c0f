"""The history as text and as JSON."""

import json
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, pairwise
from tempfile import SpooledTemporaryFile

from msgspec import to_builtins

from ..bounded import has_room
from ..fleet.gaps import Interval
from ..fleet.load.callers import FLOWER
from ..fleet.watch import Watch
from ..protocol.text import clip, counted, duration, plain, some, timestamp
from ..reports.history.change import Change
from ..reports.history.history import History
from .lines import WIDTH

MAX_LISTED_GAPS = 10
MAX_REPEATED_COMMANDS = 1000
_HELD_IN_MEMORY = 2**22
_INDENT = " " * 4
_NAMING_THE_SENDER = {
    "rabbitmq": "RabbitMQ shows the sender while tracing is on: rabbitmqctl trace_on -p VHOST.",
    "redis": "On Redis, `probe listen --monitor` shows the sender's address.",
}


def sender(change: Change) -> str:
    """Empty if nothing is known of it. To share an address with a worker says nothing."""
    who = change.sender or ""
    if change.connection:
        who = f"{change.user}@{change.connection}" if change.user else change.connection
    likely = f"likely {FLOWER}" if change.repeat_key and FLOWER in change.behind else ""
    return ", ".join(filter(None, (who, likely)))


def receivers(change: Change) -> str:
    if change.reached is None:
        return "not known"
    basis = " (inferred)" if change.coverage == "inferred" else ""
    if not change.addressed:
        return counted(len(change.reached), "worker") + basis
    others = len(change.reached) - len(change.addressed)
    rest = f", and {counted(others, 'other')}" if others > 0 else ""
    return f"{some(change.addressed)}{rest}{basis}"


def details(change: Change) -> str:
    is_inferred = change.call is None and change.coverage == "inferred"
    return change.details + (" (inferred)" if is_inferred else "")


def again(times: int, last_t: float) -> str:
    return f"{counted(times - 1, 'more time')}, until {timestamp(last_t)}" if times > 1 else ""


@dataclass(slots=True)
class Fold:
    """Commands that share one row."""

    first: Change
    last: Change
    times: int = 1

    def add(self, change: Change) -> None:
        self.last = change
        self.times += 1

    def is_like(self, change: Change) -> bool:
        return bool(change.call) and _likeness(change) == _likeness(self.first)


def _likeness(change: Change) -> object:
    asked = (change.what, change.to, change.details, change.task_ids)
    return (*asked, change.sender, change.connection, change.addressed, change.effect)


class HistoryText:
    """Folds the commands that are alike and in a row, and each sender's `enable_events`.

    The count of those is known only at the end, so the rows after the first wait in a file.
    """

    def __init__(self, write: Callable[..., object]) -> None:
        self._write = write
        self._latest: Fold | None = None
        # By repeat key: where its row goes among the held ones, and the row.
        self._repeats: dict[str, tuple[int, Fold]] = {}
        self._held = SpooledTemporaryFile(_HELD_IN_MEMORY, "w+", encoding="utf-8")  # noqa: SIM115
        self._held_lines = 0

    def add(self, change: Change) -> None:
        key = change.repeat_key
        if key in self._repeats:
            self._repeats[key][1].add(change)
        elif self._latest and self._latest.is_like(change):
            self._latest.add(change)
        else:
            self._put_latest()
            if key and has_room(self._repeats, key, MAX_REPEATED_COMMANDS):
                self._repeats[key] = (self._held_lines, Fold(change, change))
            else:
                self._latest = Fold(change, change)

    def _put_latest(self) -> None:
        lines = _lines(self._latest) if self._latest else []
        self._latest = None
        if self._repeats:
            self._held.writelines(f"{line}\n" for line in lines)
            self._held_lines += len(lines)
        elif lines:
            self._write(*lines)

    def finish(self) -> None:
        self._put_latest()
        with self._held as held:
            held.seek(0)
            done = 0
            for place, fold in (*self._repeats.values(), (self._held_lines, None)):
                for line in islice(held, place - done):
                    self._write(line.removesuffix("\n"))
                done = place
                if fold:
                    self._write(*_lines(fold))


def _lines(fold: Fold) -> list[str]:
    change = fold.first
    lead = f"{timestamp(change.time)}  "
    if change.call is None:
        return [plain(f"{lead}{change.to} {change.what}: {details(change)}")]
    lines = [plain(f"{lead}{change.what} {clip(change.details, 300)}".rstrip())]
    fields = {
        "to": f"{clip(change.to, 300)}; received by: {receivers(change)}",
        # A rhythm may name the sender only later.
        "from": sender(fold.last) or "not known",
        "effect": change.effect,
        "again": again(fold.times, fold.last.time),
    }
    for label, text in fields.items():
        if text:
            lines += _wrapped(text, f"{_INDENT}{label:<8}")
    return lines


def _wrapped(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        plain(text),
        WIDTH,
        initial_indent=lead,
        subsequent_indent="  " if text.startswith("- ") else " " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


class HistoryJson:
    """Writes one array, with a row a line."""

    def __init__(self, write: Callable[..., object]) -> None:
        self._write = write
        self._held: str | None = None

    def add(self, change: Change) -> None:
        self._write("[" if self._held is None else f"{self._held},")
        self._held = json.dumps(to_builtins(change))

    def finish(self) -> None:
        self._write(*(["[]"] if self._held is None else [self._held, "]"]))


class Closing:
    """What a reader must know to trust the rows, or their absence."""

    def __init__(self) -> None:
        self.rows = 0
        self._unnamed = 0

    def add(self, change: Change) -> None:
        self.rows += 1
        self._unnamed += bool(change.call and not change.sender)

    def lines(self, history: History, watch: Watch, tasks: tuple[str, ...]) -> list[str]:
        until = history.selection.until.seconds
        if outside := watch.outside(until):
            return _wrapped(outside)
        if tasks:
            found = counted(self.rows, "revoke") if self.rows else "No revoke"
            found += f" of {some(tasks)}"
        else:
            found = counted(self.rows, "change") if self.rows else "No change"
        said = _period(found, watch, until) + history.doubts.sentences()
        if named := history.selection.filters:
            said.append(f"Filter: {named}. Other changes are not listed.")
        if tasks:
            said.append(
                "This lists only revokes. To see where a task is now: probe doctor --task ID"
            )
        if self._unnamed:
            how = _NAMING_THE_SENDER.get(watch.started.transport if watch.started else "", "")
            said.append(
                f"The sender of {counted(self._unnamed, 'command')} is not known. {how} "
                "A capture on the broker's host has every sender's address."
            )
        return [line for text in said for line in _wrapped(" ".join(text.split()))]


def _period(found: str, watch: Watch, until_t: float) -> list[str]:
    spans = [(start, min(end, until_t)) for start, end in watch.spans if start <= until_t]
    if not spans:
        return [f"{found}: the input holds no event."]
    start = min(since for since, _ in spans)
    end = max(until for _, until in spans)
    gaps = [gap for gap in watch.listed_gaps() if gap.start <= end and gap.end >= start]
    for (_, ended), (began, _) in pairwise(spans):
        if began > ended and not any(gap.start <= began and gap.end >= ended for gap in gaps):
            gaps.append(Interval(ended, began, "no input covers it"))
    unlisted = watch.gaps.dropped_after(start)
    covered = f"{found} from {timestamp(start)} to {timestamp(end)}"
    if not (gaps or unlisted):
        return [f"{covered}, with no gap."]
    said = [f"{covered}. A change may be missing in {counted(len(gaps), 'gap')}:"]
    longest = sorted(gaps, key=lambda gap: gap.start - gap.end)[:MAX_LISTED_GAPS]
    for gap in sorted(longest, key=lambda gap: gap.start):
        said.append(f"- {timestamp(gap.start)}, for {duration(gap.end - gap.start)}: {gap.reason}")
    if len(gaps) > len(longest):
        said.append(f"- and {len(gaps) - len(longest):,} shorter. Narrow the time to list them.")
    if unlisted:
        said.append(f"Up to {unlisted:,} earlier gaps are not listed. Give fewer files at a time.")
    return said
