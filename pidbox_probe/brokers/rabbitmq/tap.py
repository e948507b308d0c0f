"""The RabbitMQ tap: every source that the broker offers, bound to one queue."""

import contextlib
import time
from typing import Any

from msgspec.structs import replace

from ...bounded import Recent
from ...errors import Lost, ProbeError
from ...events import Command, Coverage, Gap, Mailbox, Started, Undecoded, WorkerSeen
from ...protocol import celeryev, names, pidbox, values
from ...protocol.messages import Message
from ...protocol.text import shell
from ..settings import BrokerSettings
from ..tap import Session
from . import connection
from .connection import ACCESS_REFUSED, NOT_FOUND, Link, Refused
from .mailboxes import Mailboxes
from .reply_keys import ReplyKeys
from .survey import look_at
from .tap_queue import TapQueue

TRACE, EVENTS = "amq.rabbitmq.trace", "amq.rabbitmq.event"
TICK_S = 1.0
# In a cluster only some nodes may trace. This keeps the status from flapping.
TRACE_STEADY_S = 5.0
BOUND = 200
# How many ticks pass before a source is bound again, by how the last try ended.
RETRY_TICKS = {
    "fanout": {BOUND: 2, NOT_FOUND: 1},
    "heartbeats": {BOUND: 10, NOT_FOUND: 2},
    "reply keys": {BOUND: 3600, NOT_FOUND: 5},
}


class RabbitSession(Session):
    def __init__(self, broker: BrokerSettings, timeout_s: float) -> None:
        super().__init__()
        self._link = connection.connect(broker, timeout_s)
        self._broker, self._namespace = broker, broker.namespace
        self._fanout = names.exchange(broker.namespace)
        self._replies = names.reply_exchange(broker.namespace)
        self._status: dict[str, int] = {}
        self._mailboxes = Mailboxes()
        self._traced: Recent[int, list[Any]] = Recent(5000)
        self._owners: Recent[tuple[Any, ...], tuple[str, ...]] = Recent(8)
        self._is_tracing, self._untraced_at = False, 0.0
        self._ticks, self._ticked = 0, time.time()
        self._commands = self._commands_witnessed = 0
        self._was_caught_up = self._is_overflowing = False
        self._verified = time.time()
        self._doubt: Gap | None = None

    def open(self) -> Started:
        endpoint = self._link.endpoint
        started = Started(
            time.time(), "tap", "rabbitmq", str(endpoint), self._namespace, ("-p", endpoint.path)
        )
        try:
            self._queue = TapQueue(self._link, self._on_message)
        except Refused as refusal:
            raise connection.denied(refusal) from None
        self._keys = ReplyKeys(self._link, self._queue.name, self._replies)
        # The trace goes first, so that no command is seen without its trace copy.
        for source in ("trace", "fanout", "heartbeats", "reply keys", "queue events"):
            self._bind(source)
        if self._status["trace"] == BOUND:
            self._test_tracing()
        if self._status["fanout"] == ACCESS_REFUSED and not self._is_tracing:
            raise connection.denied(Refused(ACCESS_REFUSED, f"no read access to {self._fanout}"))
        self._announce()
        return started

    def _bind(self, source: str) -> None:
        queue = self._queue.name
        exchange, keys = {
            "trace": (
                TRACE,
                [f"publish.{x}" for x in (self._replies, self._fanout, self._queue.exchange)],
            ),
            "fanout": (self._fanout, [""]),
            "heartbeats": (self._broker.event_exchange, ["worker.#"]),
            "reply keys": (self._replies, [queue]),
            "queue events": (EVENTS, ["queue.created"]),
        }[source]
        try:
            if source == "fanout" and self._status.get(source) != BOUND:
                self._link.attempt("queue_bind", self._queue.witness, exchange, "")
            for key in keys:
                self._link.attempt("queue_bind", queue, exchange, key)
            self._status[source] = BOUND
        except Refused as refusal:
            self._status[source] = refusal.code

    def _test_tracing(self) -> None:
        """Publishes to our own exchange, to no queue, and looks for the trace copy.

        A broker with an alarm blocks whoever publishes, so this has a connection of its own.
        """
        with contextlib.suppress(ProbeError, Lost, Refused):
            link = Link(self._link.endpoint, 2)
            with contextlib.closing(link):
                channel, confirmed = link.channel(), list[object]()
                link.call(channel, "confirm_delivery", confirmed.append)
                channel.basic_publish(self._queue.exchange, "is tracing on?", b"")
                link.wait(lambda: confirmed, 1)
        self._link.wait(lambda: self._is_tracing, 0.1)

    def _announce(self, again: bool = False) -> None:
        status, tracing = self._status, self._is_tracing
        sources = [name for name, code in status.items() if code == BOUND and name != "trace"]
        trace_on = shell("rabbitmqctl", "trace_on", "-p", self._link.endpoint.path)
        if status["fanout"] == NOT_FOUND:
            advice = (
                f"The exchange {self._fanout} does not exist: no worker with remote control has "
                "used this vhost and namespace since the broker started. Waiting for it."
            )
        elif tracing:
            advice = ""
        elif status["trace"] == ACCESS_REFUSED:
            advice = f"For exact counts, let this user read {TRACE} and run: {trace_on}"
        else:
            advice = f"Tracing is off. For exact counts, run: {trace_on}"
        has_fanout = status["fanout"] == BOUND
        # A missing reply exchange is no obstacle: the first caller declares it.
        has_keys = status["reply keys"] != ACCESS_REFUSED
        coverage = Coverage(
            time.time(),
            "tap",
            has_fanout or (tracing and status["fanout"] != NOT_FOUND),
            "observed" if tracing else "inferred" if "heartbeats" in sources else "unknown",
            "complete" if tracing else "partial" if has_keys else "none",
            tuple(
                (["trace"] if tracing else [])
                + [name for name in sources if name != "reply keys"]
                + (["reply keys"] if has_keys and not tracing else [])
            ),
            advice,
        )
        self.announce(coverage, again)

    def _on_message(self, method: Any, properties: Any, body: bytes) -> None:
        t, exchange, headers = time.time(), method.exchange, properties.headers or {}
        if exchange == TRACE:
            self._on_trace(t, headers, body)
            return
        message = Message(body, properties.content_type, headers)
        if exchange == self._fanout:
            self._on_command(t, message)
        elif exchange == self._replies:
            self.events.append(pidbox.reply(t, "reply key", self._namespace, message))
        elif exchange == EVENTS:
            self._on_queue_created(t, headers)
        elif news := celeryev.heartbeat(t, "heartbeat", message):
            self.events.append(news)
            if isinstance(news, WorkerSeen):
                self._mailboxes.on_heartbeat(news)
            else:
                self._mailboxes.on_gone(news.worker)

    def _on_trace(self, t: float, trace: dict[str, Any], body: bytes) -> None:
        if not self._is_tracing and t - self._untraced_at > TRACE_STEADY_S:
            self._set_tracing(True)
        properties = values.table(trace.get("properties"))
        message = Message(
            body, properties.get("content_type"), values.table(properties.get("headers"))
        )
        client = (values.name(trace.get("connection")) or "").partition(" -> ")[0] or None
        if trace.get("exchange_name") == self._replies:
            self.events.append(pidbox.reply(t, "trace", self._namespace, message, client=client))
        elif trace.get("exchange_name") == self._fanout:
            user, routed = values.name(trace.get("user")), self._routed(trace.get("routed_queues"))
            event = pidbox.command(
                t, "trace", self._namespace, message, client=client, user=user, routed=routed
            )
            self.events.append(event)
            self._doubt = None
            key = _key(message)
            (self._traced.get(key) or self._traced.put(key, [0, event]))[0] += 1

    def _routed(self, queues: Any) -> tuple[str, ...] | None:
        if not isinstance(queues, list):
            return None
        key = tuple(queue for queue in queues if isinstance(queue, str))
        if key not in self._owners:
            owners = (values.name(names.mailbox_owner(queue, self._namespace)) for queue in key)
            self._owners.put(key, tuple(sorted(filter(None, owners))))
        return self._owners[key]

    def _on_command(self, t: float, message: Message) -> None:
        self._commands += 1
        event: Command | Undecoded
        traced = self._traced.get(key := _key(message)) if self._traced else None
        if traced:
            traced[0] -= 1
            if not traced[0]:
                del self._traced[key]
            event = replace(traced[1], t=t, source="fanout")
            self.events.append(replace(event, routed=None) if isinstance(event, Command) else event)
            return
        if self._is_tracing:
            self._untraced_at = t
            self._set_tracing(False)
        self._end_doubt()
        event = pidbox.command(t, "fanout", self._namespace, message)
        self.events.append(event)
        if isinstance(event, Command):
            if event.reply_key and self._status.get("reply keys") != ACCESS_REFUSED:
                self._keys.bind(event.reply_key, t, event.timeout_s)
            for worker in event.to.destination[:100]:
                self._mailboxes.on_named(worker, t)

    def _on_queue_created(self, t: float, event: dict[str, Any]) -> None:
        queue = values.name(event.get("name")) or ""
        key = queue.removesuffix(f".{self._replies}")
        if key != queue and event.get("vhost") == self._link.endpoint.path and not self._is_tracing:
            self._keys.bind(key, t, None)

    def _set_tracing(self, is_tracing: bool) -> None:
        self._is_tracing = is_tracing
        if self._coverage:
            self._announce()

    def _end_doubt(self) -> None:
        if self._doubt:
            self.events.append(self._doubt)
            self._doubt = None

    def poll(self, timeout_s: float) -> None:
        self._link.pump(timeout_s)
        now = time.time()
        for worker in self._mailboxes.due(now):
            exists, _, consumers = look_at(self._link, names.mailbox(worker, self._namespace))
            self._mailboxes.on_looked(worker, exists, now)
            if exists is not None:
                self.events.append(Mailbox(now, "passive declare", worker, exists, consumers))
        if abs(now - self._ticked) >= TICK_S:
            self._ticks += 1
            self._check_loss(now)
            self._rebind(now)
            self._keys.tick(now)
            self._ticked = now

    def _check_loss(self, now: float) -> None:
        if self._queue.overflowed():
            if not self._is_overflowing:
                reason = "the tap fell behind, and its queue dropped the oldest messages"
                self.events.append(Gap(self._ticked, "tap", reason))
            self._is_overflowing = True
        elif self._is_overflowing:
            self._is_overflowing = False
            self._announce(again=True)
        has_new = self._was_caught_up and self._commands > self._commands_witnessed
        if self._queue.witnessed():
            self._verified = self._ticked
        elif has_new and self._status["fanout"] == BOUND:
            reason = f"the exchange {self._fanout} was deleted and declared again"
            self.events.append(Gap(self._verified, "tap", reason, until=now))
            del self._status["fanout"]
            self._bind("fanout")
        self._was_caught_up = not self._queue.backlog()
        self._commands_witnessed = self._commands

    def _rebind(self, now: float) -> None:
        before = self._status["fanout"]
        for source, status in list(self._status.items()):
            has_just_appeared = before != BOUND == self._status["fanout"] and status == NOT_FOUND
            if has_just_appeared or not self._ticks % RETRY_TICKS.get(source, {}).get(status, 60):
                self._bind(source)
        after = self._status["fanout"]
        if before == BOUND != after:
            self.events.append(
                Gap(now - 2 * TICK_S, "tap", f"the exchange {self._fanout} was deleted")
            )
        elif before == NOT_FOUND != after and not self._is_tracing:
            # It is a gap unless the next command shows that tracing covered it.
            reason = f"{self._fanout} appeared a moment before the tap could bind to it"
            self._doubt = Gap(self._ticked, "tap", reason, until=now)
        self._announce()

    def drain(self) -> None:
        if not self._queue.drain():
            self.events.append(Gap(time.time(), "tap", "the tap ended with messages unread"))
        self._check_loss(time.time())
        self._end_doubt()

    def close(self) -> None:
        self._link.close()

    @property
    def heard(self) -> float:
        # What arrived after the last check for loss may have been stale.
        return self._ticked

    @property
    def awaits_roster(self) -> bool:
        return not self._is_tracing and self._status["heartbeats"] == BOUND


def _key(message: Message) -> int:
    headers = message.headers
    return hash((message.body, str(headers.get("clock")), str(headers.get("expires"))))
