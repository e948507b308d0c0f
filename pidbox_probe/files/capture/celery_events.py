"""Celery's events in a capture: a `WorkerSeen` for each heartbeat, and sums for all else.

An event counts once, when it is published or when the first copy shows of one that was published
out of sight. Events are told by their routing key, so the exchange may have any name. A task could
have a key like `task.sent` too, so an exchange must first be seen to carry a real event.

A copy went to a gossiping worker or to a monitor. The key that the receiver bound says which. For
a consumer from before the capture, its other traffic may: only a monitor gets task events, and
only a worker gets commands. Until then its copies are unplaced, and the accounting sorts them.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from math import inf
from typing import Literal, TypeVar

from ...bounded import Recent
from ...events import Event, EventCounts, Source
from ...protocol import celeryev, values
from ...protocol.messages import Message
from .peers import Peers

Wire = TypeVar("Wire", bound=Hashable)
# Who got a copy. None is for a publish.
Receiver = Literal["gossip", "monitor", "unplaced"] | None

REPORT_S = 1.0
# Enough for the copies of an event to pass, at thousands of events a second.
REMEMBERED = 20_000
MAX_SENDERS = 10


class CeleryEvents:
    def __init__(self, events: list[Event]) -> None:
        self._events = events
        # By the hash of an event: the size of its body, and whether its publish was seen.
        self._seen: Recent[int, tuple[int, bool]] = Recent(REMEMBERED)
        self._exchanges: Recent[str, None] = Recent(100)
        self._sums: Counter[str] = Counter()
        self._senders: set[str] = set()
        self._gossipers: set[str] = set()
        self._began_t: float | None = None
        self._due_t = -inf

    def on_gossiper(self, worker: str) -> None:
        self._gossipers.add(worker)

    def worker_event(
        self,
        read: Callable[[Wire], Message],
        peers: Peers,
        receiver: Receiver,
        t: float,
        wire: Wire,
        size: int,
    ) -> None:
        if t >= self._due_t:
            self.report(t)
        peers.worker_event_bytes += size
        message, body_bytes = self._sight(read, wire, is_publish=receiver is None)
        if receiver:
            self._sums[receiver] += 1
            self._sums["copy_bytes"] += body_bytes
        if message:
            source = Source.GOSSIP if receiver else Source.HEARTBEAT
            if news := celeryev.heartbeat(t, source, message):
                self._events.append(news)
            else:
                self._sums["other_worker_events"] += 1

    def task_event(
        self,
        read: Callable[[Wire], Message],
        peers: Peers,
        exchange: str,
        is_publish: bool,
        t: float,
        wire: Wire,
        size: int,
    ) -> None:
        if exchange not in self._exchanges:
            if not (exchange == celeryev.EXCHANGE or celeryev.is_task_event(read(wire))):
                return
            self._exchanges[exchange] = None
        if t >= self._due_t:
            self.report(t)
        peers.task_event_bytes += size
        message, body_bytes = self._sight(read, wire, is_publish)
        if not is_publish:
            peers.gets_task_events = True
            self._sums["task_copies"] += 1
            self._sums["copy_bytes"] += body_bytes
        if message:
            self._sums["task_events"] += 1
            self._sums["task_bytes"] += body_bytes
            sender = values.name(message.headers.get("hostname"))
            if sender and len(self._senders) < MAX_SENDERS:
                self._senders.add(sender)

    def _sight(
        self, read: Callable[[Wire], Message], wire: Wire, is_publish: bool
    ) -> tuple[Message | None, int]:
        """The message if it has yet to be counted, and the size of its body."""
        # RabbitMQ may reorder the properties, so of AMQP's content only the body is the same.
        key = hash(wire[1] if isinstance(wire, tuple) else wire)
        if seen := self._seen.find(key):
            body_bytes, was_published = seen
            if not is_publish:
                return None, body_bytes
            if not was_published:
                self._seen[key] = (body_bytes, True)
                return None, body_bytes
        message = read(wire)
        body_bytes = message.dropped_bytes or len(message.body)
        self._seen[key] = (body_bytes, is_publish)
        return message, body_bytes

    def report(self, t: float, is_last: bool = False) -> None:
        began_t = t if self._began_t is None else self._began_t
        sums = self._sums
        # Even empty sums are news at the end: they say that the events were counted.
        if sums or self._gossipers or is_last:
            self._events.append(
                EventCounts(
                    t if is_last else min(t, began_t + REPORT_S),
                    Source.CAPTURE,
                    seconds=round(min(max(t - began_t, 0), REPORT_S), 6),
                    task_events=sums["task_events"],
                    task_bytes=sums["task_bytes"],
                    task_senders=tuple(sorted(self._senders)),
                    other_worker_events=sums["other_worker_events"],
                    gossip_copies=sums["gossip"],
                    monitor_copies=sums["monitor"],
                    unplaced_copies=sums["unplaced"],
                    task_copies=sums["task_copies"],
                    copy_bytes=sums["copy_bytes"],
                    gossipers=tuple(sorted(self._gossipers)),
                )
            )
        self._sums = Counter()
        self._senders = set()
        self._gossipers = set()
        self._began_t = t
        self._due_t = t + REPORT_S
