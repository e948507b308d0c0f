"""Why tasks wait while workers idle."""

from collections.abc import Iterator
from math import ceil
from statistics import median

from ..accounting.consumers import Window
from ..accounting.holdings import Imbalance
from ..accounting.snapshot import Snapshot
from ..protocol.text import counted, duration, some
from ..protocol.values import version_of
from .finding import Finding, remedy

SLOW_STRETCH_S = 2.0
STUCK_S = 30.0
MAX_HOARDERS = 20


def hoarding(s: Snapshot) -> Iterator[Finding]:
    for one in sorted(s.imbalances, key=lambda one: -one.held)[:MAX_HOARDERS]:
        work, free = one.work, sum(one.idle.values())
        could_start = min(one.held, free)
        summary = (
            f"It runs {work.active} and holds {counted(one.held, 'task')} of queue "
            f"{some(one.queues)} "
            f"that it cannot start, while there {'is' if free == 1 else 'are'} "
            f"{counted(free, 'free slot')} on {some(one.idle)}. "
            f"{could_start:,} could start now. More workers will not help: the tasks have left the "
            "queue."
        )
        is_passing = s.looks > 1 and not one.lasting
        if s.looks > 1:
            summary += f" Seen in {one.looks} of {s.looks} looks" + (
                ", so it may be a moment's." if is_passing else "."
            )
        if not one.queues_known:
            summary += " The idle workers' queues were not seen; `probe doctor` asks for them."
        yield Finding(
            "prefetch-hoarding",
            "info" if is_passing or not one.queues_known else "warning",
            one.worker,
            summary,
            {
                "active": work.active,
                "reserved": work.reserved,
                "concurrency": work.concurrency,
                "prefetch_count": work.prefetch_count,
                "queues": one.queues,
                "free_slots": one.idle,
                "could_start": could_start,
                "tasks": work.reserved_tasks or work.active_tasks,
                "source": work.sources.get("reserved"),
                "looks": s.looks,
                "looks_with_it": one.looks,
            },
            _hoarding_remedy(s, one),
        )


def _hoarding_remedy(s: Snapshot, one: Imbalance) -> str:
    work, parts = one.work, []
    if s.transport == "redis" and version_of(work.version) >= (5, 6):
        parts.append(
            remedy(
                "Let a worker take a task only when it has a free slot:",
                "worker_disable_prefetch = True",
            )
        )
    lead = "Or let" if parts else "Let"
    parts.append(
        remedy(
            f"{lead} it hold one task a slot. With late acks a task may run twice, so tasks must "
            "be idempotent:",
            "worker_prefetch_multiplier = 1",
            "task_acks_late = True",
        )
    )
    if slow := sorted(work.active_tasks or ())[:5]:
        routes = {name: {"queue": "slow"} for name in slow}
        parts.append(
            remedy(
                "Or give the slow tasks a queue and workers of their own:",
                f"task_routes = {routes!a}",
            )
        )
    return "\n".join(parts)


def _at_once(s: Snapshot, window: Window) -> int:
    worker = s.workers.get(window.row.worker or "")
    return (worker and worker.work.concurrency) or window.at_once


def _waiting_share(s: Snapshot, window: Window) -> float:
    """Little's law: of the time that messages were held, only this was not spent being handled."""
    slow = window.slow
    return max(1 - _at_once(s, window) * slow.busy_s / slow.held_s, 0) if slow.held_s else 0.0


def slow_consumers(s: Snapshot) -> Iterator[Finding]:
    slow: dict[str, list[Window]] = {}
    for window in s.windows:
        row = window.row
        queue = row.queue or f"a queue of {row.client}"
        if window.timed_out:
            yield _timed_out(queue, window)
        elif window.slow.acks >= 3 and window.slow.busy_s >= SLOW_STRETCH_S:
            if _waiting_share(s, window) >= 0.4:
                slow.setdefault(queue, []).append(window)
        elif window.stuck_s >= STUCK_S and (row.prefetch_count or 0) > _at_once(s, window):
            yield Finding(
                "slow-consumer",
                "info",
                queue,
                f"The window of {row.worker or row.client} was full for the last "
                f"{duration(window.stuck_s)}, with no ack.",
                {
                    "unacked": row.unacked,
                    "prefetch_count": row.prefetch_count,
                    "stuck_s": round(window.stuck_s, 1),
                },
                remedy(
                    "Its tasks are long, or it hangs. For a Celery worker, this tells:",
                    "probe doctor",
                ),
            )
    for queue, windows in slow.items():
        yield _slow(s, queue, windows)


def _slow(s: Snapshot, queue: str, windows: list[Window]) -> Finding:
    rows = [window.row for window in windows]
    rate = sum(w.slow.acks / w.slow.busy_s for w in windows)
    had_quick = all(w.quick.acks >= 10 and w.quick.busy_s for w in windows)
    quick_rate = sum(w.quick.acks / w.quick.busy_s for w in windows) if had_quick else None
    if quick_rate and quick_rate < 1.5 * rate:
        quick_rate = None
    held_s = sum(w.slow.held_s for w in windows) / sum(w.slow.acks for w in windows)
    share = median(_waiting_share(s, window) for window in windows)
    at_once = max(_at_once(s, window) for window in windows)
    # One for each handler, and a tenth of a second of work to cover the round trip.
    enough = at_once + ceil(0.1 * rate / len(windows)) * (rate / len(windows) >= 2)
    p50, p95, p99 = (median(getattr(row, f"ack_p{p}_s") or 0 for row in rows) for p in (50, 95, 99))
    unacked = s.queues[queue].unacked_peak if queue in s.queues else None
    fall = f", down from {quick_rate:,.1f}" if quick_rate else ""
    is_celery = any(row.worker for row in rows)
    return Finding(
        "slow-consumer",
        "warning",
        queue,
        f"{counted(len(rows), 'consumer')} kept a full window of {rows[0].prefetch_count} "
        f"({unacked or 0:,} unacked at the peak) and acked {rate:,.1f} a second{fall}. "
        "Deliver-to-ack: "
        f"P50 {duration(p50)}, P95 {duration(p95)}, P99 {duration(p99)}. While slow, a message "
        f"spent about {share:.0%} of {duration(held_s)} waiting behind the prefetch, "
        f"with {at_once} handled at a time.",
        {
            "consumers": len(rows),
            "prefetch_count": rows[0].prefetch_count,
            "unacked_peak": unacked,
            "acks_per_s": round(rate, 2),
            "acks_per_s_when_quick": quick_rate and round(quick_rate, 2),
            "ack_p50_s": p50,
            "ack_p95_s": p95,
            "ack_p99_s": p99,
            "waiting_share": round(share, 3),
            "waiting_s": round(share * held_s, 3),
            "handled_at_once": at_once,
            "suggested_prefetch": enough,
        },
        remedy(
            "A smaller window leaves messages in the queue, where other consumers can take them. "
            "It does not make the handler faster:",
            "worker_prefetch_multiplier = 1"
            if is_celery
            else f"channel.basic_qos(prefetch_count={enough})",
        ),
    )


def _timed_out(queue: str, window: Window) -> Finding:
    row = window.row
    return Finding(
        "slow-consumer",
        "error",
        queue,
        f"RabbitMQ closed the channel of {row.worker or row.client} with 406: an ack timed out. "
        "Its unacked messages will be delivered again.",
        {"code": 406, "client": row.client, "unacked_peak": row.unacked_peak, "text": row.closed},
        remedy(
            "Lower the prefetch, keep ETAs short, or allow more time in rabbitmq.conf:",
            "consumer_timeout = 7200000",
        ),
    )
