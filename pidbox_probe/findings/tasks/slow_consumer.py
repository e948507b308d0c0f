"""An AMQP consumer in a capture keeps its prefetch window full.

| Severity | Raised when |
| --- | --- |
| error | RabbitMQ closed its channel with 406, for an ack timeout |
| warning | acks took over 1 s, of which 40% or more was waiting, and this lasted 2 s or more |
| info | there was no ack for the last 30 s |
"""

from collections.abc import Iterator
from math import ceil
from statistics import median

from ...advice import steps
from ...advice.remedy import remedy
from ...fleet.consumers import Window
from ...fleet.occurrences import Occurrences, between
from ...fleet.snapshot import Snapshot
from ...fleet.work import Work
from ...protocol.text import counted, duration
from ..detector import Detector
from ..finding import Finding

SLOW_ACKS = 3
SLOW_FOR_S = 2.0
WAITING_SHARE = 0.4
STUCK_S = 30.0


class SlowConsumer(Detector):
    id = "slow-consumer"
    title = "Messages wait inside a consumer"

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        slow: dict[str, list[Window]] = {}
        for window in snapshot.windows:
            row = window.row
            queue = row.queue or f"a queue of {row.client}"
            if window.timed_out_t:
                yield self._timed_out(queue, window, window.timed_out_t)
            elif window.slow.acks >= SLOW_ACKS and window.slow.busy_s >= SLOW_FOR_S:
                if _waiting_share(snapshot, window) >= WAITING_SHARE:
                    slow.setdefault(queue, []).append(window)
            elif (
                window.full_since_t
                and snapshot.end - window.full_since_t >= STUCK_S
                and (row.prefetch_count or 0) > _at_once(snapshot, window)
            ):
                yield self._stuck(queue, window, between(window.full_since_t, snapshot.end))
        for queue, windows in slow.items():
            yield self._slow(snapshot, queue, windows)

    def _timed_out(self, queue: str, window: Window, t: float) -> Finding:
        row = window.row
        return self.finding(
            "error",
            queue,
            summary=f"RabbitMQ closed the channel of {row.worker or row.client} with 406: an ack "
            "timed out. Its unacked messages will be delivered again.",
            evidence={
                "code": 406,
                "client": row.client,
                "unacked_peak": row.unacked_peak,
                "text": row.closed,
            },
            remedy=steps.RAISE_ACK_TIMEOUT,
            seen=between(t, t),
            key=f"{queue}, timed out on {row.worker or row.client}",
        )

    def _stuck(self, queue: str, window: Window, seen: Occurrences) -> Finding:
        row = window.row
        stuck_s = seen.last_t - seen.first_t
        return self.finding(
            "info",
            queue,
            summary=f"The prefetch window of {row.worker or row.client} was full for the last "
            f"{duration(stuck_s)}, and nothing was acked.",
            evidence={
                "unacked": row.unacked,
                "prefetch_count": row.prefetch_count,
                "stuck_s": round(stuck_s, 1),
            },
            remedy=remedy(
                "Its tasks are long, or it hangs. For a Celery worker, this shows which:",
                "probe doctor",
            ),
            seen=seen,
            key=f"{queue}, full on {row.worker or row.client}",
        )

    def _slow(self, snapshot: Snapshot, queue: str, windows: list[Window]) -> Finding:
        rows = [window.row for window in windows]
        rate = sum(one.slow.acks / one.slow.busy_s for one in windows)
        quick_rate = _quick_rate(windows, rate)
        held_s = sum(one.slow.held_s for one in windows) / sum(one.slow.acks for one in windows)
        share = median(_waiting_share(snapshot, window) for window in windows)
        at_once = max(_at_once(snapshot, window) for window in windows)
        # One for each handler, and a tenth of a second of work to cover the round trip.
        each_per_s = rate / len(windows)
        enough = at_once + (ceil(0.1 * each_per_s) if each_per_s >= 2 else 0)
        p50 = median(row.ack_p50_s or 0 for row in rows)
        p95 = median(row.ack_p95_s or 0 for row in rows)
        p99 = median(row.ack_p99_s or 0 for row in rows)
        unacked = snapshot.queues[queue].unacked_peak if queue in snapshot.queues else None
        fall = f", down from {quick_rate:,.1f}" if quick_rate else ""
        return self.finding(
            "warning",
            queue,
            summary=f"{counted(len(rows), 'consumer')} kept a full prefetch window of "
            f"{rows[0].prefetch_count} ({unacked or 0:,} unacked at the peak) and acked "
            f"{rate:,.1f} per second{fall}. From delivery to ack: P50 {duration(p50)}, P95 "
            f"{duration(p95)}, P99 {duration(p99)}. While it was slow, a message spent about "
            f"{share:.0%} of {duration(held_s)} waiting inside the consumer, which handles "
            f"{at_once} at a time.",
            evidence={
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
            remedy=_smaller_window(snapshot, windows, enough),
            seen=between(
                min(one.slow.first_t for one in windows), max(one.slow.last_t for one in windows)
            ),
        )


def _smaller_window(snapshot: Snapshot, windows: list[Window], enough: int) -> str:
    gain = (
        "A smaller prefetch leaves messages in the queue, where other consumers can take them. It "
        "does not make the handler faster."
    )
    names = {window.row.worker for window in windows if window.row.worker}
    if not names:
        return f"In the consumer's basic_qos call, lower prefetch_count to {enough}. {gain}"
    works = [snapshot.workers[n].work if n in snapshot.workers else Work() for n in sorted(names)]
    changes = [steps.lower_prefetch(work, snapshot.transport) for work in works]
    if None in changes:
        return f"Make the tasks faster, or {steps.OWN_QUEUE.format(tasks='them')}"
    # The longest has the most conditions.
    return f"{max(filter(None, changes), key=len)} {gain}"


def _at_once(snapshot: Snapshot, window: Window) -> int:
    worker = snapshot.workers.get(window.row.worker or "")
    return (worker and worker.work.concurrency) or window.at_once


def _waiting_share(snapshot: Snapshot, window: Window) -> float:
    """Little's law: of the time that messages were held, only this was not spent being handled."""
    slow = window.slow
    handled_s = _at_once(snapshot, window) * slow.busy_s
    return max(1 - handled_s / slow.held_s, 0) if slow.held_s else 0.0


def _quick_rate(windows: list[Window], slow_rate: float) -> float | None:
    """The acks a second before they became slow, if that was seen and was clearly more."""
    if not all(one.quick.acks >= 10 and one.quick.busy_s for one in windows):
        return None
    rate = sum(one.quick.acks / one.quick.busy_s for one in windows)
    return rate if rate >= 1.5 * slow_rate else None
