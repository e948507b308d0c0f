"""Tables of workers in which those that are alike share a line, and the odd ones come first."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from statistics import median

from ..findings.finding import Finding
from ..fleet.snapshot import Snapshot, WorkerRow
from ..protocol.text import counted, duration, shorten, some
from .text_tables import FLEET_COLUMNS, UNKNOWN, TextTable, number, replies_seen

NAMES_WIDTH = 44
# A count is unusual if it is this far from the median, as a share of it and as a number.
UNUSUAL_SHARE = 0.25
UNUSUAL_COUNT = 2
SLOW_TIMES_MEDIAN = 10
SLOW_S = 0.1

_Group = dict[str, WorkerRow]
_Figure = Callable[[WorkerRow], float | None]

_COUNTS: tuple[_Figure, ...] = (
    lambda row: row.received_known,
    lambda row: row.handled_known,
    lambda row: row.discarded_known,
)
_REPLIES: _Figure = attrgetter("replies")


def traffic(
    s: Snapshot, findings: list[Finding], most_rows: int, names_width: int = NAMES_WIDTH
) -> TextTable:
    """What each worker received and answered."""
    rows = s.workers.values()
    sees_all_replies = s.replies_basis == "complete"
    # Where only some replies were seen, their number says nothing of the worker.
    compared = (*_COUNTS, _REPLIES) if sees_all_replies else _COUNTS
    medians = [_median(map(figure, rows)) for figure in compared]
    usual_p95_s = _median(row.latency_s.p95 for row in rows)

    def exactly(row: WorkerRow) -> Hashable:
        return *(figure(row) for figure in compared), _is_slow(row.latency_s.p95, usual_p95_s)

    def roughly(row: WorkerRow) -> Hashable:
        sides = (_side(figure(row), usual) for figure, usual in zip(compared, medians, strict=True))
        return *sides, _is_slow(row.latency_s.p95, usual_p95_s)

    likeness = [exactly] if len(rows) <= most_rows else [roughly]
    cells = [
        (
            name,
            *(_range(map(figure, group.values())) for figure in _COUNTS),
            _replies(group, s),
            _slowest((row.latency_s.p95 for row in group.values()), "-"),
        )
        for name, group in _groups(s, findings, likeness, most_rows, names_width)
    ]
    columns = ("Worker", "Received", "Handled", "Discarded", "Replies", "Reply P95")
    return TextTable("Workers", columns, cells, _notes(s, cells))


def fleet(s: Snapshot, findings: list[Finding], most_rows: int) -> TextTable:
    """What `doctor` learnt of each worker."""
    usual_ping_s = _median(row.ping_s for row in s.workers.values())

    states = {id(row): s.states.workers.get(name) for name, row in s.workers.items()}

    def state(row: WorkerRow) -> Hashable:
        return states.get(id(row)), _is_slow(row.ping_s, usual_ping_s), row.work.free_slots == 0

    def setup(row: WorkerRow) -> Hashable:
        work = row.work
        return state(row), work.version, work.pool, work.queues, work.concurrency

    cells: list[tuple[str, ...]] = []
    for name, group in _groups(s, findings, (setup, state), most_rows, names_width=24):
        works = [row.work for row in group.values()]
        queues = {queue for work in works for queue in work.queues or ()}
        knows_queues = any(work.queues is not None for work in works)
        cells.append(
            (
                name,
                _one_of(s.states.workers.get(one) for one in group),
                _one_of(work.version for work in works),
                _one_of(work.pool for work in works),
                shorten(some(queues, 2) or "-", 14) if knows_queues else UNKNOWN,
                _slowest((row.ping_s for row in group.values()), "none"),
                _range(work.concurrency for work in works),
                _range(work.active for work in works),
                _range(work.reserved for work in works),
            )
        )
    return TextTable("Fleet", FLEET_COLUMNS, cells, _notes(s, cells), words=5)


def _groups(
    s: Snapshot,
    findings: list[Finding],
    likenesses: Sequence[Callable[[WorkerRow], Hashable]],
    most_rows: int,
    names_width: int,
) -> list[tuple[str, _Group]]:
    """By the first of `likenesses` that fits. Workers with a problem come first, and are marked."""
    problems = {one.subject: one.id for one in reversed(findings) if one.severity != "info"}
    groups: dict[Hashable, _Group] = {}
    for likeness in likenesses:
        groups = {}
        for name, row in s.workers.items():
            groups.setdefault((problems.get(name), row.named, likeness(row)), {})[name] = row
        if len(groups) <= most_rows:
            break
    ordered = sorted(groups.values(), key=lambda group: (min(group) not in problems, len(group)))
    if len(ordered) > most_rows:
        rest = {name: row for group in ordered[most_rows - 1 :] for name, row in group.items()}
        ordered[most_rows - 1 :] = [rest]
    named = []
    for group in ordered:
        mark = "! " if group.keys() <= problems.keys() else ""
        named.append((mark + _names(sorted(group), names_width - len(mark)), group))
    return named


def _names(names: list[str], width: int) -> str:
    if len(names) == 1:
        return shorten(names[0], width)
    if len(names) <= 4 and len(listed := ", ".join(names)) <= width:
        return listed
    others = f" and {counted(len(names) - 1, 'other')}"
    return shorten(names[0], width - len(others)) + others


def _notes(s: Snapshot, cells: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    notes = []
    if len(cells) < len(s.workers):
        notes.append(
            "Where workers share a row, the counts are per worker and the time is the slowest."
        )
    if any(row[0].startswith("! ") for row in cells):
        notes.append("! marks a problem.")
    if s.outsiders:
        notes.append(f"Sending heartbeats, with no mailbox in this namespace: {some(s.outsiders)}.")
    return (" ".join(notes),) if notes else ()


def _median(values: Iterable[float | None]) -> float:
    return median([value for value in values if value is not None] or [0])


def _side(count: float | None, usual: float) -> int | None:
    """Below, near or above the usual."""
    if count is None:
        return None
    is_near = abs(count - usual) <= max(UNUSUAL_SHARE * usual, UNUSUAL_COUNT)
    return 0 if is_near else 1 if count > usual else -1


def _is_slow(seconds: float | None, usual_s: float) -> bool:
    return seconds is not None and seconds > max(SLOW_TIMES_MEDIAN * usual_s, SLOW_S)


def _range(counts: Iterable[float | None]) -> str:
    known = sorted({count for count in counts if count is not None})
    if len(known) > 1:
        return f"{number(known[0])}-{number(known[-1])}"
    return number(known[0]) if known else UNKNOWN


def _slowest(times_s: Iterable[float | None], if_none: str) -> str:
    known = [seconds for seconds in times_s if seconds is not None]
    return duration(max(known)) if known else if_none


def _replies(group: _Group, s: Snapshot) -> str:
    counts = [row.replies for row in group.values()]
    if s.replies_basis == "complete":
        return _range(counts)
    return replies_seen(min(count or 0 for count in counts), s)


def _one_of(values: Iterable[str | None]) -> str:
    distinct = {value for value in values if value is not None}
    if len(distinct) > 1:
        return "mixed"
    return shorten(distinct.pop(), 10) if distinct else UNKNOWN
