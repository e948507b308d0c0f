"""A snapshot's tables as cells of text, for the terminal and the page alike."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..fleet.snapshot import LoadRow, Rate, Snapshot, WorkerRow
from ..fleet.work import Work
from ..protocol.text import counted, duration, size, some
from ..reports.comparison import Comparison

UNKNOWN = "?"
FLEET_COLUMNS = (
    "Worker",
    "State",
    "Celery",
    "Pool",
    "Queues",
    "Reply",
    "Slots",
    "Active",
    "Reserved",
)


class TextTable(NamedTuple):
    """The first `words` columns hold text, and the others figures."""

    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    notes: tuple[str, ...] = ()
    words: int = 1
    # For a page: where each row leads, such as ("call", ITS_ID), and its first and last time.
    links: tuple[tuple[str, str] | None, ...] = ()
    times: tuple[tuple[float, float], ...] = ()


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.3g}"


def seconds(value: float | None) -> str:
    return UNKNOWN if value is None else duration(value)


def _bytes(value: float | None) -> str:
    return UNKNOWN if value is None else size(value)


def _rate(rate: Rate) -> str:
    return UNKNOWN if rate.mean is None else f"{rate.mean:,.1f} ({rate.peak:,})"


def replies_seen(count: int | None, s: Snapshot) -> str:
    """Where only some replies were visible, there may have been more, and 0 would say nothing."""
    if s.replies_basis == "complete":
        return number(count)
    return f"{count:,}+" if count else UNKNOWN


def _tail(row: LoadRow | WorkerRow, s: Snapshot) -> tuple[str, ...]:
    amplification = (
        "-" if row.amplification is None or s.selection.workers else f"{row.amplification:.1f}"
    )
    p95 = "-" if row.latency_s.p95 is None else duration(row.latency_s.p95)
    return (
        number(row.discarded_known),
        replies_seen(row.replies, s),
        size(row.bytes),
        amplification,
        p95,
    )


_TAIL = ("Discarded", "Replies", "Bytes", "Ampl.", "P95")


def load(s: Snapshot) -> TextTable:
    totals = s.totals
    rows: list[tuple[str, ...]] = []
    for name, rate in totals.per_second.items() if totals.bytes else ():
        show = _bytes if name == "bytes" else number
        total = totals.deliveries_known if name == "deliveries" else getattr(totals, name)
        if name == "replies" and s.replies_basis != "complete":
            rows.append((name, replies_seen(total, s), UNKNOWN, UNKNOWN))
            continue
        rows.append((name, show(total), show(rate.mean), show(rate.peak)))
    note = (
        f"Amplification: {totals.amplification or 0:.2f} deliveries for each delivery that was "
        "not discarded."
    )
    notes = (note,) if totals.amplification and not s.selection.workers else ()
    return TextTable("Load", ("Load", "Total", "Mean/s", "Peak/s"), rows, notes)


def _by(s: Snapshot, kind: str, loads: Mapping[str, LoadRow]) -> TextTable:
    rows = [
        (
            name,
            number(r.commands),
            _rate(r.per_second["commands"]),
            number(r.deliveries_known),
            *_tail(r, s),
        )
        for name, r in sorted(loads.items(), key=lambda item: (-item[1].commands, item[0]))
    ]
    return TextTable(
        f"By {kind.lower()}", (kind, "Commands", "/s (peak)", "Deliveries", *_TAIL), rows
    )


def methods(s: Snapshot) -> TextTable:
    return _by(s, "Method", s.methods)


def senders(s: Snapshot) -> TextTable:
    return _by(s, "Sender", s.senders)


def workers(s: Snapshot, first: Collection[str] = ()) -> TextTable:
    rows = [
        (
            name,
            number(r.received_known),
            _rate(r.per_second["deliveries"]),
            number(r.handled_known),
            *_tail(r, s),
        )
        for name, r in sorted(s.workers.items(), key=lambda item: item[0] not in first)
    ]
    outside = f"Sending heartbeats, with no mailbox in this namespace: {some(s.outsiders)}."
    notes = (outside,) if s.outsiders else ()
    return TextTable(
        "By worker", ("Worker", "Received", "/s (peak)", "Handled", *_TAIL), rows, notes
    )


def fleet(s: Snapshot) -> TextTable:
    rows: list[tuple[str, ...]] = []
    for name, row in s.workers.items():
        work = row.work
        queues = UNKNOWN if work.queues is None else some(work.queues)
        reply = "none" if row.ping_s is None else duration(row.ping_s)
        figures = map(number, (work.concurrency, work.active, work.reserved, work.prefetch_count))
        words = (s.states.workers.get(name), work.version, work.pool)
        rows.append((name, *(word or UNKNOWN for word in words), queues, reply, *figures))
    return TextTable("Fleet", (*FLEET_COLUMNS, "Prefetch"), rows, words=5)


def _sources(of: Iterable[Mapping[str, str]]) -> tuple[str, ...]:
    figures: dict[str, set[str]] = {}
    for sources in of:
        for figure, source in sources.items():
            if figure not in ("version", "pool"):
                figures.setdefault(source, set()).add(figure)
    parts = (f"{', '.join(sorted(names))} ({source})" for source, names in sorted(figures.items()))
    return (f"Sources: {'; '.join(parts)}.",) if figures else ()


def _task_names(name: str, work: Work) -> str:
    parts = [
        f"{verb} {some((f'{task} x{count}' for task, count in tasks.items()), 5)}"
        for verb, tasks in (("runs", work.active_tasks), ("holds", work.reserved_tasks))
        if tasks
    ]
    if work.scheduled:
        parts.append(f"keeps {counted(work.scheduled, 'task')} for an ETA")
    return f"{name} {'; '.join(parts)}." if parts else ""


def queues(s: Snapshot) -> TextTable:
    """Those in which the most tasks wait come first."""
    rows: list[tuple[str, ...]] = [
        (name, number(queue.ready), number(queue.unacked), number(queue.consumers))
        for name, queue in sorted(s.queues.items(), key=lambda item: -(item[1].ready or 0))
    ]
    sources = _sources(queue.sources for queue in s.queues.values())
    return TextTable("Queues", ("Queue", "Ready", "Unacked", "Consumers"), rows, sources)


def tasks(s: Snapshot) -> TextTable:
    """By queue. Of its workers, those that hold the most come first."""
    works = {
        name: row.work
        for name, row in sorted(s.workers.items(), key=lambda item: -(item[1].work.reserved or 0))
        if row.work.reserved is not None
        or row.work.active_tasks
        or (row.work.concurrency and row.work.active is not None)
    }
    rows: list[tuple[str, ...]] = [
        (
            UNKNOWN if w.queues is None else some(w.queues, 2),
            name,
            *map(number, (w.concurrency, w.prefetch_count, w.multiplier)),
            {None: UNKNOWN, True: "yes", False: "no"}[w.acks_late],
            *map(number, (w.active, w.reserved)),
            "-" if w.active == 0 else seconds(w.oldest_active_s),
        )
        for name, w in sorted(works.items(), key=lambda item: item[1].queues or ())
    ]
    held = tuple(filter(None, (_task_names(name, work) for name, work in works.items())))[:10]
    columns = ("Queues", "Worker", "Slots", "Prefetch", "Mult.", "Late acks", "Active", "Reserved")
    notes = held + _sources(work.sources for work in works.values())
    return TextTable("Tasks by worker", (*columns, "Oldest"), rows, notes, words=2)


def consumers(s: Snapshot) -> TextTable:
    rows: list[tuple[str, ...]] = [
        (
            c.worker or c.client,
            c.queue or UNKNOWN,
            *map(number, (c.prefetch_count, c.unacked_peak, c.acks)),
            *map(seconds, (c.ack_p50_s, c.ack_p95_s, c.ack_p99_s)),
            number(c.redeliveries),
        )
        for c in sorted((window.row for window in s.windows), key=lambda c: -c.deliveries)
        if c.deliveries and not c.no_ack and (c.queue or c.acks)
    ]
    columns = ("Consumer", "Queue", "Prefetch", "Peak", "Acks", "P50", "P95", "P99", "Redelivered")
    note = "Peak is the most unacked at once. The percentiles are of the time from delivery to ack."
    return TextTable("Consumers", columns, rows, (note,), words=2)


def connections(s: Snapshot) -> TextTable:
    held = [one for one in s.traffic.connections if one.control_bytes] if s.traffic else []
    rows: list[tuple[str, ...]] = [
        (one.client, some(one.workers, 2) or "-", size(one.total_bytes), size(one.control_bytes))
        for one in held
    ]
    return TextTable("Connections", ("Connection", "Worker", "Bytes", "Control"), rows, words=2)


def everything(s: Snapshot, first: Collection[str] = ()) -> list[TextTable]:
    """The workers in `first` lead their table, which may be cut."""
    return [
        load(s),
        methods(s),
        workers(s, first),
        senders(s),
        queues(s),
        tasks(s),
        consumers(s),
        connections(s),
    ]


def comparison(c: Comparison) -> TextTable:
    rows: list[tuple[str, ...]] = [
        (name, number(pair.before), number(pair.after))
        for name, pair in c.figures.items()
        if pair.before is not None or pair.after is not None
    ]
    groups = {"gone": c.findings_gone, "new": c.findings_new, "still there": c.findings_kept}
    notes = tuple(
        f"Findings {word}: {'; '.join(f'{f.id} ({f.subject})' for f in found) or 'none'}."
        for word, found in groups.items()
    )
    return TextTable("Against the baseline", ("Figure", "Before", "After"), rows, notes)
