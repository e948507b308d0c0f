"""The page's own tables: workers, queues and the history."""

from collections.abc import Collection, Sequence

from ...findings.states import account
from ...fleet.snapshot import Snapshot
from ...protocol.text import counted, duration, some, timestamp
from ...store import history, levels, workers
from ...store.index import Index
from ...store.steps import Stretch
from ..history import Fold, again, details, receivers, sender
from ..text_tables import UNKNOWN, TextTable, number, replies_seen

MAX_ROWS = 200
WORKERS = "Workers"
_NOT_KNOWN = "not known"


def _trimmed(table: TextTable) -> TextTable:
    """Without the columns of which nothing is known."""
    kept = [
        place
        for place in range(len(table.columns))
        if any(row[place] not in (UNKNOWN, "") for row in table.rows)
    ]
    columns, *rows = (tuple(row[place] for place in kept) for row in (table.columns, *table.rows))
    return table._replace(columns=columns, rows=rows, words=sum(n < table.words for n in kept))


def _first(total: int, noun: str, order: str) -> tuple[str, ...]:
    return (f"Shows {MAX_ROWS} of {counted(total, noun)}: {order}.",) if total > MAX_ROWS else ()


def _unasked_state(name: str, s: Snapshot) -> str:
    """What can be said of a worker without asking it."""
    if name in s.stopped:
        return "stopped"
    if name in s.overdue:
        return "no heartbeat"
    return "running" if s.workers[name].present else "no sign of life"


def workers_of_a_snapshot(s: Snapshot, first: Collection[str], with_traffic: bool) -> TextTable:
    """Those in `first` lead, and then those that do not simply answer."""
    states = {name: _unasked_state(name, s) for name in s.workers}
    states |= {name: state for name, state in s.states.workers.items() if name in states}
    is_well = ("running", "answering")
    names = sorted(states, key=lambda name: (name not in first, states[name] in is_well, name))
    rows: list[tuple[str, ...]] = []
    for name in names[:MAX_ROWS]:
        row = s.workers[name]
        work = row.work
        traffic = (
            *map(number, (row.received_known, row.handled_known, row.discarded_known)),
            replies_seen(row.replies, s),
            UNKNOWN if row.latency_s.p95 is None else duration(row.latency_s.p95),
        )
        rows.append(
            (
                name,
                states[name] if s.visits.count or not with_traffic else "",
                UNKNOWN if work.queues is None else some(work.queues) or "none",
                *map(number, (work.concurrency, work.active, work.reserved)),
                *(traffic if with_traffic else ()),
            )
        )
    columns = ("Worker", "State", "Queues", "Slots", "Active", "Reserved")
    more = ("Received", "Handled", "Discarded", "Replies", "Reply P95") if with_traffic else ()
    notes = _first(len(names), "worker", "first those in findings")
    if s.outsiders:
        notes += (f"Sending heartbeats, with no mailbox in this namespace: {some(s.outsiders)}.",)
    links = tuple(("answered", row[0]) for row in rows)
    return _trimmed(TextTable(WORKERS, (*columns, *more), rows, notes, 3, links))


def queues_of_a_snapshot(s: Snapshot) -> TextTable:
    states = s.states.queues

    def rank(name: str) -> tuple[int, int]:
        worse = account.rank(states[name].state) if name in states else 0
        return worse, -(s.queues[name].ready or 0)

    rows: list[tuple[str, ...]] = []
    for name in sorted(s.queues, key=rank)[:MAX_ROWS]:
        queue = s.queues[name]
        judged = (states[name].state, states[name].reason) if name in states else ("", "")
        rows.append((name, *judged, *map(number, (queue.ready, queue.unacked, queue.consumers))))
    columns = ("Queue", "State", "Why", "Ready", "Unacked", "Consumers")
    notes = _first(len(s.queues), "queue", "the worst")
    return _trimmed(TextTable("Queues", columns, rows, notes, words=3))


def workers_of_a_window(index: Index, window: Stretch, first: Collection[str]) -> TextTable:
    rows: list[tuple[str, ...]] = []
    for name in list(dict.fromkeys([*first, *workers.names(index, window, MAX_ROWS)]))[:MAX_ROWS]:
        if lives := workers.lifetimes(index, window, name):
            ended = [one for one in lives if one.end and one.end <= window.until]
            last = lives[-1]
            rows.append(
                (
                    name,
                    timestamp(max(lives[0].start, window.since)),
                    f"{timestamp(last.end or 0)} ({last.ending})" if last in ended else "the end",
                    number(sum(one.start_was_seen and one.start >= window.since for one in lives)),
                    number(sum(one.ending == workers.DIED for one in ended)),
                )
            )
    notes = _first(workers.count_names(index, window), "worker", "first those that died")
    links = tuple(("answered", row[0]) for row in rows)
    columns = ("Worker", "There from", "Until", "Starts", "Died or froze")
    return TextTable(WORKERS, columns, rows, notes, 3, links)


def queues_of_a_window(index: Index, window: Stretch) -> TextTable:
    found = levels.queues(index, window)
    rows: list[tuple[str, ...]] = [
        (one.queue, one.state or "", one.reason or "", number(one.ready), number(one.unacked))
        for one in found[:MAX_ROWS]
    ]
    columns = ("Queue", "Worst state", "Why", "Most ready", "Most unacked")
    notes = _first(len(found), "queue", "the worst")
    return _trimmed(TextTable("Queues that held tasks", columns, rows, notes, words=3))


def history_of(index: Index, window: Stretch, repeats: Sequence[history.Repeat]) -> TextTable:
    """The latest row comes first."""
    changes, earlier = history.latest(index, window, MAX_ROWS)
    folds: list[Fold] = []
    for change in changes:
        if folds and folds[-1].is_like(change):
            folds[-1].add(change)
        else:
            folds.append(Fold(change, change))
    found = [(one.first.time, one.last, one.times) for one in folds]
    found += [(one.first_t, one.change, one.times) for one in repeats[:MAX_ROWS]]
    found.sort(key=lambda one: -one[0])
    rows: list[tuple[str, ...]] = [
        (
            timestamp(t),
            change.what,
            change.to,
            "; ".join(filter(None, (details(change), again(times, change.time)))),
            (sender(change) or _NOT_KNOWN) if change.call else "",
            receivers(change) if change.call else "",
            change.effect or "",
        )
        for t, change, times in found
    ]
    notes = []
    if left_out := earlier + len(repeats[MAX_ROWS:]):
        notes.append(
            f"{counted(left_out, 'earlier row')} left out. Choose an earlier time, or run "
            "`probe history`."
        )
    columns = ("Time", "What", "To", "Details", "From", "Received by", "Effect")
    links = tuple(("call", change.call) if change.call else None for _, change, _ in found)
    times = tuple((t, change.time) for t, change, _ in found)
    return _trimmed(TextTable("History", columns, rows, tuple(notes), len(columns), links, times))
