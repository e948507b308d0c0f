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
# How many task events of each second are opened for their sender's name.
EXAMPLES = 10


def _body(read: Callable[[Wire], Message], wire: Wire) -> bytes:
    # AMQP's content has its body apart, which spares decoding the properties.
    return wire[1] if isinstance(wire, tuple) else read(wire).body


class CeleryEvents:
    def __init__(self, events: list[Event]) -> None:
        self._events = events
        # By the hash of an event: whether its publish was seen. A full table becomes the older one.
        self._seen: dict[int, bool] = {}
        self._seen_before: dict[int, bool] = {}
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
        body = _body(read, wire)
        if receiver:
            self._sums[receiver] += 1
            self._sums["copy_bytes"] += len(body)
        if self._is_new(body, is_publish=receiver is None):
            source = Source.GOSSIP if receiver else Source.HEARTBEAT
            if news := celeryev.heartbeat(t, source, read(wire)):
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
        body = _body(read, wire)
        sums = self._sums
        if not is_publish:
            peers.gets_task_events = True
            sums["task_copies"] += 1
            sums["copy_bytes"] += len(body)
        if self._is_new(body, is_publish):
            sums["task_events"] += 1
            sums["task_bytes"] += len(body)
            is_example = sums["task_events"] <= EXAMPLES
            if is_example and (sender := values.name(read(wire).headers.get("hostname"))):
                self._senders.add(sender)

    def _is_new(self, body: bytes, is_publish: bool) -> bool:
        key = hash(body)
        was_published = self._seen.get(key, self._seen_before.get(key))
        if was_published is None or is_publish:
            if len(self._seen) >= REMEMBERED:
                self._seen_before = self._seen
                self._seen = {}
            self._seen[key] = is_publish
        # A copy can be captured ahead of its publish. A second publish is a second event.
        return was_published is None or (is_publish and was_published)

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
