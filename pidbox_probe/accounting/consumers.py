"""How full is each AMQP consumer's window, and how long does it hold a message?"""

from collections import Counter

from ..bounded import has_room
from ..events import Ack, Closed, Consumer, Event, Handed, Record
from .histogram import Histogram

MAX_CONSUMERS = 5000
SLOW_ACK_S = 1.0


class Pace(Record, frozen=True):
    """Acks, the time that they were held, and the time in which the consumer had work."""

    acks: int = 0
    held_s: float = 0.0
    busy_s: float = 0.0


class ConsumerRow(Record, frozen=True, omit_defaults=False):
    queue: str | None
    client: str
    worker: str | None
    prefetch_count: int | None
    no_ack: bool | None
    deliveries: int
    redeliveries: int
    acks: int
    nacks: int
    rejects: int
    unacked: int | None
    unacked_peak: int | None
    ack_p50_s: float | None
    ack_p95_s: float | None
    ack_p99_s: float | None
    acks_per_s: float | None
    closed: str | None


class Window(Record, frozen=True):
    """What the slow-consumer finding needs beyond the public row."""

    row: ConsumerRow
    slow: Pace
    quick: Pace
    at_once: int
    stuck_s: float
    timed_out: bool


class _Consumer:
    def __init__(self, info: Consumer) -> None:
        self.info = info
        self.handed = self.redelivered = 0
        self.counts = dict.fromkeys(("ack", "nack", "reject", "dropped"), 0)
        self.held = Histogram()
        self.unacked: int | None = None if info.queue is None else 0
        self.peak = self.unacked
        self.paces = {True: [0, 0.0, 0.0], False: [0, 0.0, 0.0]}
        self.last_ack = 0.0
        self.overtook = 0
        self.full_since: float | None = None
        self.closed: Closed | None = None

    def on_ack(self, ack: Ack) -> None:
        self.counts[ack.outcome] += 1
        self.full_since = None
        if ack.outcome == "ack":
            held_s, since_last_s = ack.held_s, ack.t - self.last_ack
            self.held.add(held_s)
            if ack.overtook > self.overtook:
                self.overtook = ack.overtook
            pace = self.paces[ack.full and held_s >= SLOW_ACK_S]
            pace[0] += 1
            pace[1] += held_s
            if since_last_s > 0:
                pace[2] += held_s if held_s < since_last_s else since_last_s
            self.last_ack = ack.t

    def freeze(self, now: float) -> Window:
        info, counts, closed = self.info, self.counts, self.closed
        slow, quick = (Pace(int(p[0]), p[1], p[2]) for p in (self.paces[True], self.paces[False]))
        busy_s, times = slow.busy_s + quick.busy_s, self.held.percentiles()
        row = ConsumerRow(
            *(info.queue, info.client, info.worker, info.prefetch_count, info.no_ack),
            *(self.handed, self.redelivered, counts["ack"], counts["nack"], counts["reject"]),
            *(self.unacked, self.peak, times.p50, times.p95, times.p99),
            acks_per_s=round(counts["ack"] / busy_s, 3) if busy_s else None,
            closed=f"{closed.code} {closed.text}" if closed else None,
        )
        # Acks out of order, or a rate that one at a time could not reach, show concurrency.
        by_rate = round(self.held.smallest * slow.acks / slow.busy_s) if slow.busy_s else 0
        timed_out = bool(closed and closed.code == 406 and "timed out" in closed.text)
        stuck_s = now - self.full_since if self.full_since else 0.0
        return Window(row, slow, quick, max(self.overtook + 1, by_rate), stuck_s, timed_out)


class Consumers:
    def __init__(self) -> None:
        self._all: dict[str, _Consumer] = {}
        self._unacked: dict[str, int] = {}
        self.queue_peaks: dict[str, int] = {}
        self.errors: Counter[tuple[str, int, str]] = Counter()

    def feed(self, event: Event) -> None:
        if isinstance(event, Consumer):
            if event.consumer in self._all:
                self._all[event.consumer].info = event
            elif len(self._all) < MAX_CONSUMERS:
                self._all[event.consumer] = _Consumer(event)
        elif isinstance(event, Closed):
            if has_room(self.errors, error := (event.what, event.code, event.text), 50):
                self.errors[error] += 1
            for name in event.consumers:
                if name in self._all:
                    self._all[name].closed = event

    def on_task(self, event: Handed | Ack) -> None:
        consumer = self._all.get(event.consumer)
        if consumer is None:
            return
        if type(event) is Handed:
            consumer.handed += 1
            consumer.redelivered += event.redelivered
            if event.full:
                consumer.full_since = event.t
        elif type(event) is Ack:
            consumer.on_ack(event)
        queue, unacked = consumer.info.queue, event.unacked
        if unacked is not None and queue is not None:
            in_all = self._unacked.get(queue, 0) + unacked - (consumer.unacked or 0)
            self._unacked[queue], consumer.unacked = in_all, unacked
            if in_all > self.queue_peaks.get(queue, -1):
                self.queue_peaks[queue] = in_all
            if consumer.peak is None or unacked > consumer.peak:
                consumer.peak = unacked

    def snapshot(self, now: float) -> tuple[Window, ...]:
        return tuple(consumer.freeze(now) for consumer in self._all.values())
