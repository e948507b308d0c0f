"""One AMQP channel's consumers: their prefetch windows, deliveries and acks.

Each delivery waits in a table, by its tag, until an ack, nack or reject settles it. That gives how
long it was held. How many are unacked is known only for a consumer that was seen to start, on a
channel that has had no gap; otherwise that count is None.
"""

from collections import OrderedDict
from itertools import islice, takewhile
from typing import Any

from ...events import Ack, Consumer, Event, Handed, Source
from ...protocol import names

MAX_UNACKED = 100_000
MAX_CONSUMERS = 1000
# A window counts as full from this share on, since acks come in bursts.
FULL = 0.9


class Subscription:
    """With no `queue`, it began before the capture."""

    __slots__ = ("id", "is_listed", "limit", "no_ack", "queue", "unacked")

    def __init__(
        self, name: str, queue: str | None, no_ack: bool | None, limit: int | None
    ) -> None:
        self.id = name
        self.queue = queue
        self.no_ack = no_ack
        self.limit = limit
        self.unacked = 0
        self.is_listed = False


class Channel:
    def __init__(self, name: str, events: list[Event], is_new: bool) -> None:
        self._name = name
        self._events = events
        # For each consumer that starts later, and for all together. 0 is no limit.
        self._each = self._shared = 0 if is_new else None
        self._is_exact = True
        self.consumers: dict[str, Subscription] = {}
        self.starting: list[tuple[str, bool]] = []
        self._unacked: OrderedDict[int, tuple[float, Subscription, bool]] = OrderedDict()

    def consume(self, tag: str, queue: str | None, no_ack: bool | None) -> Subscription:
        if len(self.consumers) >= MAX_CONSUMERS:
            del self.consumers[next(iter(self.consumers))]
        limit = None if queue is None else self._each
        self.consumers[tag] = Subscription(f"{self._name}/{tag}", queue, no_ack, limit)
        return self.consumers[tag]

    def _prefetch(self, consumer: Subscription) -> int | None:
        limits = [limit for limit in (consumer.limit, self._shared) if limit]
        if limits:
            return min(limits)
        return None if consumer.limit is None else 0

    def announce(self, t: float, consumer: Subscription, client: str, worker: str | None) -> None:
        """Mailboxes and reply queues are reported as commands and replies instead."""
        if not (consumer.queue or "").endswith(names.SUFFIX):
            consumer.is_listed = True
            prefetch = None if consumer.no_ack else self._prefetch(consumer)
            self._events.append(
                Consumer(
                    t,
                    Source.CAPTURE,
                    consumer=consumer.id,
                    client=client,
                    queue=consumer.queue,
                    prefetch_count=prefetch,
                    no_ack=consumer.no_ack,
                    worker=worker,
                )
            )

    def qos(self, count: int, is_shared: bool) -> list[Subscription]:
        """Returns the listed consumers whose window has changed."""
        if not is_shared:
            self._each = count
            return []
        self._shared = count
        return [one for one in self.consumers.values() if one.is_listed and not one.no_ack]

    def _is_full(self, consumer: Subscription, share: float) -> bool:
        own = consumer.limit
        shared = self._shared
        if own and consumer.unacked >= share * own:
            return True
        return len(self._unacked) >= share * shared if shared else False

    def deliver(self, t: float, consumer: Subscription, tag: int, redelivered: bool) -> None:
        if len(self._unacked) >= MAX_UNACKED:
            self.lose_track()
        is_counted = self._is_exact and consumer.queue is not None
        is_full = False
        if not consumer.no_ack:
            consumer.unacked += 1
            self._unacked[tag] = (t, consumer, False)
            if is_counted and self._is_full(consumer, FULL):
                self._unacked[tag] = (t, consumer, True)
                is_full = self._is_full(consumer, 1)
        unacked = consumer.unacked if is_counted else None
        self._events.append(
            Handed(
                t,
                Source.CAPTURE,
                consumer=consumer.id,
                unacked=unacked,
                full=is_full,
                redelivered=redelivered,
            )
        )

    def settle(self, t: float, tag: int, multiple: bool, outcome: Any) -> None:
        """With `multiple`, tag 0 means all."""
        unacked = self._unacked
        if multiple:
            tags = list(takewhile(lambda older: older <= tag or not tag, unacked))
            owners = {unacked[each][1] for each in tags}
            was_full = {one: self._is_full(one, FULL) for one in owners}
            for each in tags:
                self._release(t, each, outcome, was_full[unacked[each][1]], 0)
        elif tag in unacked:
            consumer = unacked[tag][1]
            overtook = 0
            if next(iter(unacked)) != tag and consumer.queue is not None:
                overtook = sum(1 for _ in takewhile(tag.__gt__, islice(unacked, 1000)))
            self._release(t, tag, outcome, self._is_full(consumer, FULL), overtook)

    def _release(self, t: float, tag: int, outcome: Any, was_full: bool, overtook: int) -> None:
        since, consumer, met_full = self._unacked.pop(tag)
        consumer.unacked -= 1
        is_counted = self._is_exact and consumer.queue is not None
        # Several times as fast as round().
        held_s = int((t - since) * 1e6 + 0.5) / 1e6 if t > since else 0.0
        self._events.append(
            Ack(
                t,
                Source.CAPTURE,
                consumer=consumer.id,
                held_s=held_s,
                outcome=outcome,
                unacked=consumer.unacked if is_counted else None,
                full=met_full or (was_full and is_counted),
                overtook=overtook,
            )
        )

    def lose_track(self) -> None:
        """After a gap, what is unacked can no longer be counted."""
        self._is_exact = False
        self._unacked.clear()

    def close(self, t: float) -> None:
        # A consumer from before the capture may never have owed an ack.
        for tag in [tag for tag, (_, one, _) in self._unacked.items() if one.no_ack is None]:
            del self._unacked[tag]
        self.settle(t, 0, True, "dropped")
