"""The bill as tables, as the sentences that give it scale, and as parts of the JSON report."""

from typing import Any

from ..advice import savings as remedies
from ..fleet import scale
from ..fleet.coverage import weakest_deliveries
from ..fleet.load.events import Counted
from ..fleet.snapshot import Snapshot
from ..fleet.thresholds import HEAVY_DELIVERIES_PER_S, SHORTEST_FOR_RATES_S
from ..protocol.text import clip, counted, size, some
from ..reports import cpu
from ..reports.bill import BillRow, bill, caveats
from ..reports.comparison import Comparison
from ..reports.forecast import Forecast
from .text_tables import UNKNOWN, TextTable, number

_GROWS = {"linear": "N", "quadratic": "N x N"}
_WHO_WIDTH = 22
_CHANGE_WIDTH = 23
# What a change with a condition shares with Who, once the bytes have made room.
_WHO_AND_CHANGE_WIDTH = 55


def _size(value: float | None) -> str:
    return UNKNOWN if value is None else size(value)


def rate(per_s: float) -> str:
    return f"{per_s:.2f}" if per_s < 1 else number(per_s)


def _figures(row: BillRow) -> tuple[str, ...]:
    mark = "" if row.coverage == "observed" else "~"
    return (
        mark + rate(row.messages_per_s),
        _size(row.bytes_per_s),
        f"{row.share:.0%}" if row.share >= 0.01 else "<1%",
        _GROWS[row.grows],
        rate(row.saves_messages_per_s) if row.saves_messages_per_s else "-",
    )


def _table(title: str, first: str, rows: tuple[BillRow, ...], who_width: int) -> TextTable:
    columns = (first, "Who", "Change", "Msg/s", "Bytes/s", "Share", "Grows", "Saves")
    cells = [(row.cause, clip(row.who, who_width), row.change, *_figures(row)) for row in rows]
    return TextTable(title, columns, cells, words=3)


def _fitted(title: str, first: str, rows: tuple[BillRow, ...]) -> TextTable:
    """A change is never cut, since its condition must be read with it. The bytes give way."""
    longest = max((len(row.change) for row in rows), default=0)
    if longest <= _CHANGE_WIDTH:
        return _table(title, first, rows, _WHO_WIDTH)
    table = _table(title, first, rows, min(_WHO_WIDTH, _WHO_AND_CHANGE_WIDTH - longest))
    at = table.columns.index("Bytes/s")
    columns, *cells = (row[:at] + row[at + 1 :] for row in (table.columns, *table.rows))
    return table._replace(columns=columns, rows=cells)


def compact(s: Snapshot) -> TextTable:
    """At most 8 lines of 100 columns, with no notes."""
    return _fitted("The bill", "Cause", bill(s))


def detailed(s: Snapshot) -> TextTable:
    return with_advice(bill(s), caveats(s))


def with_advice(rows: tuple[BillRow, ...], more_notes: list[str]) -> TextTable:
    # A line to paste is a note of its own, so that it is not folded.
    notes = [
        line
        for row in rows
        if row.change != remedies.NONE.change
        for line in _advice(row).splitlines()
    ]
    notes += [
        "A message is one publish or one delivery, and bytes are those of the bodies. ~ marks "
        "what is inferred. N is the number of workers. No two savings count the same message.",
        *more_notes,
    ]
    return _table("The bill", "Cause", rows, 200)._replace(notes=tuple(notes))


def _advice(row: BillRow) -> str:
    said = f"{row.cause}: {row.remedy}"
    if row.saves_messages_per_s:
        said += "\n" if "\n" in said else " "
        said += f"Trade-off: {row.gives_up}"
    if row.cause == "liveness" and row.connections_per_s:
        said += (
            f" The checks also open and drop {number(60 * row.connections_per_s)} connections and "
            f"{number(60 * row.reply_queues_per_s)} reply queues per minute."
        )
    return said


def _counts(s: Snapshot) -> dict[str, Counted]:
    events = s.events
    worker_copies = events.worker_copies
    task_copies = events.task_copies
    monitors = Counted()
    if worker_copies.messages is not None and task_copies.messages is not None:
        monitors = Counted(
            messages=worker_copies.messages + task_copies.messages,
            bytes=(worker_copies.bytes or 0) + (task_copies.bytes or 0),
            basis=weakest_deliveries({worker_copies.basis, task_copies.basis}, "unknown"),
        )
    return {
        "worker_events": events.worker_events,
        "task_events": events.task_events,
        "gossip_deliveries": events.gossip,
        "monitor_deliveries": monitors,
    }


def events(s: Snapshot) -> TextTable:
    rows: list[tuple[str, ...]] = [
        (name.replace("_", " "), one.basis, number(one.messages), _size(one.bytes))
        for name, one in _counts(s).items()
    ]
    gossiping = [name for name, one in s.events.workers.items() if one.gossip]
    notes = (f"Gossiping: {some(gossiping, 10)}.",) if gossiping else ()
    columns = ("Events", "How known", "Messages", "Bytes")
    return TextTable("Events", columns, rows if s.events.worker_events.messages else [], notes, 2)


def sentences(s: Snapshot) -> str:
    """The total beside what gives it scale. Empty if there is no bill."""
    rows = bill(s)
    if not s.has_rates and (s.totals.commands or s.events.worker_events.messages):
        return f"No rates are shown: they need at least {SHORTEST_FOR_RATES_S:g} s of traffic."
    if not rows:
        return ""
    total = sum(row.messages_per_s for row in rows)
    if s.selection.filters:
        return (
            f"These rows add up to {rate(total)} messages/s. The filter narrows the calls, but "
            "not the heartbeats, the gossip or the task events."
        )
    is_whole = None not in (s.events.gossip.messages, s.events.task_events.messages)
    said = f"The control plane makes {'' if is_whole else 'at least '}{rate(total)} messages/s"
    if s.events.tasks:
        said += f" for {rate(s.events.tasks / s.watched_s)} tasks/s"
    reading = cpu.of_reading(s)
    harmless = _harmless_until(s, total) if reading else ""
    start_ups = cpu.of_start_ups(s)
    return " ".join(
        filter(
            None, [f"{said}.", reading and reading.words, harmless, start_ups and start_ups.words]
        )
    )


def _harmless_until(s: Snapshot, total_per_s: float) -> str:
    heavy_from = scale.heavy_from_workers(s)
    workers = s.fleet_size
    if (scale.gossip_per_s(s) or 0) >= HEAVY_DELIVERIES_PER_S:
        return "Twice the workers would make four times the gossip."
    if total_per_s >= HEAVY_DELIVERIES_PER_S:
        return ""
    if heavy_from is None:
        return "That is harmless."
    return (
        f"That is harmless at {counted(workers, 'worker')}; gossip starts to matter at about "
        f"{heavy_from:,} workers."
    )


def as_json(s: Snapshot) -> dict[str, Any]:
    """The keys `events` and `bill`. They are a public interface: add, and never rename."""
    counts = _counts(s)
    known = {one.basis for one in counts.values()} - {"unknown"}
    return {
        "events": {
            **{name: one.messages for name, one in counts.items()},
            "bytes": s.events.bytes,
            "coverage": (
                "unknown"
                if s.events.gossip.messages is None
                else weakest_deliveries(known, "unknown")
            ),
            "coverage_by_figure": {name: one.basis for name, one in counts.items()},
            "bytes_by_figure": {name: one.bytes for name, one in counts.items()},
            "tasks_started": s.events.tasks,
            "notes": [*filter(None, [sentences(s)]), *caveats(s)],
        },
        "bill": bill(s),
    }


def worker_json(s: Snapshot, name: str) -> dict[str, Any]:
    """More keys for a worker's row."""
    heard = s.events.workers.get(name)
    return {
        "gossip": heard.gossip if heard else None,
        "heartbeat_s": heard.heartbeat_s if heard else None,
    }


def forecast(f: Forecast) -> TextTable:
    total = sum(row.messages_per_s for row in f.bill)
    note = (
        f"That is {rate(total)} messages/s in total. Of those, "
        f"{number(f.gossip_deliveries_per_s)} are gossip deliveries and "
        f"{number(f.deliveries_per_s)} are deliveries of commands. Scaled from "
        f"{counted(f.workers_seen, 'worker')}. {' '.join(f.assumptions)}"
    )
    table = _fitted(f"Forecast for {counted(f.workers, 'worker')}", "Forecast", f.bill)
    return table._replace(notes=(note,))


def comparison(c: Comparison) -> TextTable:
    rows: list[tuple[str, ...]] = [
        (cause, number(pair.before), number(pair.after)) for cause, pair in c.bill.items()
    ]
    return TextTable("The bill against the baseline", ("Messages/s", "Before", "After"), rows)
