"""The bill and the totals, as sums by minute and by hour.

A minute's bill is that of the difference between two snapshots. Each write adds to the sums what
has not been written yet, so the minute that is running can be written again and again.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..fleet.snapshot import Snapshot
from ..reports import bill as billing
from ..reports.bill import BillRow
from ..reports.broker_load import PROBE
from ..reports.difference import NOMINAL_S, difference
from ..reports.pidbox_costs import MESSAGES_A_REPLY
from .index import Index, as_json, id_of
from .steps import HOUR_S, MINUTE_S, Stretch, rows_of, start_of

# So many minutes are billed again when a caller's rhythm shows.
REVISED_MINUTES = 5

_WRITE_LOAD = (
    "INSERT INTO load VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) "
    "ON CONFLICT (step, start, cause) DO UPDATE SET messages = messages + ?4, "
    "bytes = bytes + ?5, saveable = saveable + ?6, connections = connections + ?7, "
    "reply_queues = reply_queues + ?8, is_inferred = max(is_inferred, ?9), "
    "advice = coalesce(?10, advice)"
)
_WRITE_TOTALS = (
    "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?10, ?11, ?9) "
    "ON CONFLICT (step, start) DO UPDATE SET commands = commands + ?3, "
    "commands_unknown = commands_unknown + ?4, deliveries = deliveries + ?5, "
    "discarded = discarded + ?6, replies = replies + ?7, undecoded = undecoded + ?8, "
    "visits = visits + ?9, is_inferred = max(is_inferred, ?10), "
    "may_lack_replies = max(may_lack_replies, ?11)"
)
_NO_LOAD = (0.0,) * 5


class Totals(NamedTuple):
    """`deliveries` and `discarded` leave out the commands of unknown reach."""

    commands: int = 0
    commands_unknown: int = 0
    deliveries: int = 0
    discarded: int = 0
    replies: int = 0
    undecoded: int = 0
    visits: int = 0


@dataclass
class _Minute:
    """The last two fields are what has been written."""

    start: int
    before: Snapshot | None
    after: Snapshot
    load: dict[str, tuple[float, ...]] = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)


def _callers(s: Snapshot) -> set[object]:
    return {(name, one.method, one.to) for name, group in s.steady_callers.items() for one in group}


def _own_messages(gained: Snapshot) -> float:
    """Those of our own visits, which are in no series and so not on the bill."""
    commands = gained.totals.commands - sum(one.commands for one in gained.series)
    replies = (gained.totals.replies or 0) - sum(one.replies for one in gained.series)
    has_visits = gained.visits.count and commands > 0
    return commands * (1 + gained.fleet_size) + MESSAGES_A_REPLY * replies if has_visits else 0


class LoadWriter:
    """`note` takes a time, and what the bill leaves out then."""

    def __init__(self, index: Index, note: Callable[[float, str], object]) -> None:
        self._index = index
        self._note = note
        self._minutes: deque[_Minute] = deque(maxlen=REVISED_MINUTES + 1)
        self._latest: Snapshot | None = None
        self._written_advice: dict[str, int] = {}

    def count_from(self, snapshot: Snapshot) -> None:
        self._latest = snapshot

    def save(self, t: float, snapshot: Snapshot) -> None:
        """What was counted since the last time goes to the minute of `t`."""
        before = self._latest
        start = start_of(t, MINUTE_S)
        if not self._minutes or self._minutes[-1].start != start:
            self._minutes.append(_Minute(start, before, snapshot))
        self._minutes[-1].after = self._latest = snapshot
        has_new_caller = before is not None and _callers(snapshot) - _callers(before)
        for minute in self._minutes if has_new_caller else [self._minutes[-1]]:
            gained = difference(minute.before, minute.after, snapshot)
            self._write_load(minute, gained)
            self._write_totals(minute, gained)
        if snapshot.watched_s >= MINUTE_S / 2:
            for text in billing.omissions(gained):
                self._note(t, text)

    def _write_load(self, minute: _Minute, gained: Snapshot) -> None:
        rows: dict[str, BillRow] = {item.row.cause: item.row for item in billing.items(gained)}
        load = {cause: _counts(row) for cause, row in rows.items()}
        if own := _own_messages(gained):
            load[PROBE] = (own, *_NO_LOAD[1:])
        for cause in load.keys() | minute.load.keys():
            pairs = zip(load.get(cause, _NO_LOAD), minute.load.get(cause, _NO_LOAD), strict=True)
            messages, size, *rest = (new - old for new, old in pairs)
            row = rows.get(cause)
            has_size = row.bytes_per_s is not None if row else cause != PROBE
            is_inferred = row.coverage != "observed" if row else cause == PROBE
            values = (cause, messages, size if has_size else None, *rest, is_inferred)
            self._add(_WRITE_LOAD, minute, *values, self._advice_id(row) if row else None)
        minute.load = load

    def _advice_id(self, row: BillRow) -> int:
        words = (row.who, row.grows, row.change, row.remedy, row.gives_up)
        id = id_of(as_json(words))
        if self._written_advice.get(row.cause) != id:
            self._written_advice[row.cause] = id
            self._index.write("INSERT OR IGNORE INTO advice VALUES (?, ?, ?, ?, ?, ?)", id, *words)
        return id

    def _write_totals(self, minute: _Minute, gained: Snapshot) -> None:
        row = gained.totals
        before = minute.before
        totals = Totals(
            commands=row.commands,
            commands_unknown=row.commands_unknown,
            deliveries=row.deliveries_known or 0,
            discarded=row.discarded_known or 0,
            replies=row.replies or 0,
            undecoded=sum(gained.undecoded.values())
            - sum(before.undecoded.values() if before else ()),
            visits=gained.visits.count - (before.visits.count if before else 0),
        )
        doubts = (gained.known_basis != "observed", gained.replies_basis != "complete")
        self._add(
            _WRITE_TOTALS,
            minute,
            *(new - old for new, old in zip(totals, minute.totals, strict=True)),
            *(doubt and totals.commands > 0 for doubt in doubts),
        )
        minute.totals = totals

    def _add(self, statement: str, minute: _Minute, *values: object) -> None:
        for step_s in (MINUTE_S, HOUR_S):
            self._index.write(statement, step_s, start_of(minute.start, step_s), *values)


def _counts(row: BillRow) -> tuple[float, ...]:
    rates = (
        row.messages_per_s,
        row.bytes_per_s or 0,
        row.saves_messages_per_s,
        row.connections_per_s,
        row.reply_queues_per_s,
    )
    return tuple(rate * NOMINAL_S for rate in rates)


def totals(index: Index, window: Stretch) -> tuple[Totals, bool, bool]:
    """Also whether some deliveries are inferred, and whether some replies were not visible."""
    sums = ", ".join(f"coalesce(sum({name}), 0)" for name in Totals._fields)
    [(*counts, is_inferred, may_lack_replies)] = index.rows(
        f"SELECT {sums}, max(is_inferred), max(may_lack_replies) "
        f"FROM {rows_of('totals', window, MINUTE_S)}"
    )
    return Totals(*counts), bool(is_inferred), bool(may_lack_replies)


def bill(index: Index, window: Stretch, watched_s: float) -> tuple[BillRow, ...]:
    """Of the whole minutes that the window touches. Each row has its latest words."""
    rows = rows_of("load", window, MINUTE_S)
    found = index.rows(
        "SELECT cause, messages, bytes, saveable, connections, reply_queues, is_inferred, "
        "who, grows, change, remedy, gives_up FROM (SELECT cause, sum(messages) AS messages, "
        "CASE WHEN count(bytes) = count(*) THEN sum(bytes) END AS bytes, sum(saveable) AS "
        "saveable, sum(connections) AS connections, sum(reply_queues) AS reply_queues, "
        f"max(is_inferred) AS is_inferred FROM {rows} GROUP BY cause) JOIN (SELECT cause, "
        f"advice, max(start) FROM {rows} WHERE advice NOT NULL GROUP BY cause) USING (cause) "
        "JOIN advice ON advice.id = advice WHERE messages >= 0.5 ORDER BY messages DESC"
    )
    total = sum(row[1] for row in found)

    def rate(count: float) -> float:
        return round(max(count, 0) / watched_s, 6)

    return tuple(
        BillRow(
            cause=cause,
            messages_per_s=rate(messages),
            bytes_per_s=None if size is None else rate(size),
            share=round(messages / total, 6),
            saves_messages_per_s=rate(saveable),
            connections_per_s=rate(connections),
            reply_queues_per_s=rate(queues),
            coverage="inferred" if is_inferred else "observed",
            **dict(zip(("who", "grows", "change", "remedy", "gives_up"), words, strict=True)),
        )
        for cause, messages, size, saveable, connections, queues, is_inferred, *words in found
    )


def by_cause(index: Index, window: Stretch, width_s: int) -> list[tuple[str, int, float]]:
    """For each cause and each `width_s`: its start, and the messages."""
    return index.rows(
        "SELECT cause, start / ?1 * ?1, max(sum(messages), 0) "
        f"FROM {rows_of('load', window, MINUTE_S, width_s)} GROUP BY 1, 2",
        width_s,
    )
