"""Counters to the rows of a snapshot. A figure that was not seen becomes None here."""

from collections import Counter

from .consumers import Window
from .histogram import Histogram, Percentiles
from .holdings import Figures, Work
from .load import Meter, WorkerLoad
from .snapshot import LoadRow, QueueRow, Rate, WorkerRow


def _rates(figures: dict[str, tuple[int | None, int]], duration_s: float) -> dict[str, Rate]:
    return {
        name: Rate(None, None)
        if total is None
        else Rate(round(total / max(duration_s, 1), 3), peak)
        for name, (total, peak) in figures.items()
    }


def _amplification(judged: int | None, discarded: int | None) -> float | None:
    if judged is None or discarded is None or judged <= discarded:
        return None
    return round(judged / (judged - discarded), 3)


def load_row(
    meter: Meter, latency: Histogram | None, duration_s: float, sees_replies: bool
) -> LoadRow:
    commands, copies, answers, size = meter.sums
    deliveries = None if meter.unknown else copies
    replies = answers if sees_replies or answers else None
    discarded = None if meter.unknown or 0 < copies == meter.unjudged else meter.discarded
    totals = {"commands": commands, "deliveries": deliveries, "replies": replies, "bytes": size}
    peaks = zip(totals.items(), meter.peaks, strict=True)
    return LoadRow(
        commands=commands,
        deliveries=deliveries,
        discarded=discarded,
        unjudged=meter.unjudged,
        replies=replies,
        bytes=size,
        amplification=_amplification(copies - meter.unjudged, discarded),
        per_second=_rates({name: (total, peak) for (name, total), peak in peaks}, duration_s),
        latency_s=latency.percentiles() if latency else Percentiles(),
    )


def worker_row(
    load: WorkerLoad,
    latency: Histogram | None,
    work: Work,
    duration_s: float,
    *,
    sees_deliveries: bool,
    sees_replies: bool,
    named: bool,
    last_seen: float | None,
    last_heartbeat: float | None,
    ping_s: float | None,
) -> WorkerRow:
    copies = sum(load.received.values())
    received = copies if sees_deliveries else None
    handled = sum(load.handled.values()) if sees_deliveries and named else None
    judged = copies - load.unjudged
    discarded = None if handled is None else judged - handled
    replies = load.replies if (sees_replies and named) or load.replies else None
    figures = {"deliveries": received, "replies": replies, "bytes": load.bytes}
    peaks = zip(figures.items(), load.peaks, strict=True)
    return WorkerRow(
        received=received,
        handled=handled,
        discarded=discarded,
        replies=replies,
        bytes=load.bytes,
        amplification=_amplification(judged, discarded),
        per_second=_rates({name: (total, peak) for (name, total), peak in peaks}, duration_s),
        latency_s=latency.percentiles() if latency else Percentiles(),
        received_by_method=dict(load.received),
        handled_by_method=dict(load.handled),
        named=named,
        last_seen=last_seen,
        last_heartbeat=last_heartbeat,
        ping_s=ping_s,
        work=work,
    )


def queue_rows(
    depths: dict[str, Figures],
    workers: dict[str, WorkerRow],
    windows: tuple[Window, ...],
    peaks: dict[str, int],
) -> dict[str, QueueRow]:
    served: dict[str, list[str]] = {}
    for name, row in workers.items():
        for queue in row.work.queues or ():
            served.setdefault(queue, []).append(name)
    captured: Counter[str] = Counter()
    clients: dict[str, set[str]] = {}
    for consumer in (window.row for window in windows):
        if consumer.queue and not consumer.no_ack:
            captured[consumer.queue] += consumer.unacked or 0
            clients.setdefault(consumer.queue, set()).add(consumer.client)
    rows = {}
    for queue in sorted({*depths, *served, *captured}):
        figures = {name: (f.value, f.source) for name, f in depths.get(queue, {}).items()}
        if queue in captured:
            figures["unacked"] = (captured[queue], "capture")
            figures["consumers"] = (len(clients[queue]), "capture")
        elif queue in served and "consumers" not in figures:
            figures["consumers"] = (len(served[queue]), "workers' replies")
        ready, unacked, consumers = (
            figures[name][0] if name in figures else None
            for name in ("ready", "unacked", "consumers")
        )
        sources = {name: source for name, (_, source) in figures.items()}
        rows[queue] = QueueRow(
            ready, unacked, peaks.get(queue), consumers, tuple(served.get(queue, ())), sources
        )
    return rows
