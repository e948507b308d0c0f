"""The RabbitMQ tap: every source that the broker offers, bound to its own queues.

Commands come from the fanout exchange. While tracing is on, each also comes from the trace
exchange, with the mailboxes that it reached, and so does every reply. Nothing says whether tracing
is on, so a command with no trace copy is the sign that it is off. The tap then races to bind each
caller's reply key, and learns who the workers are from heartbeats, replies, passive declares and
the management API.

Once a second it acks, checks whether its queue has lost anything, and binds again to exchanges
that were missing or may have been deleted.
"""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ...bounded import Recent
from ...errors import Lost, ProbeError
from ...events import (
    Command,
    Coverage,
    Gap,
    Mailbox,
    Note,
    Reply,
    Source,
    Started,
    Undecoded,
    WorkerSeen,
)
from ...protocol import celeryev, names, pidbox, values
from ...protocol.messages import Message
from ...protocol.text import shell
from ..settings import BrokerSettings
from ..tap import Session
from . import connection
from .alarm_watch import AlarmWatch
from .celery_events import TRACE, RabbitTaskSampler, TracedRoutes, traced_message
from .connection import ACCESS_REFUSED, NOT_FOUND, Link, Refused
from .mailbox_list import MailboxList
from .mailboxes import LEAVING_S, Mailboxes
from .management import Management
from .management_watch import QueueWatch
from .passive import look_at_mailboxes
from .reply_keys import ReplyKeys
from .tap_queue import TapQueue
from .usage_watch import UsageWatch

EVENTS = "amq.rabbitmq.event"
TICK_S = 1.0
# In a cluster only some nodes may trace. This keeps the status from flapping.
TRACE_STEADY_S = 5.0
# Waking for a heartbeat costs more than reading it. So in a large fleet, reads are this far apart.
GATHER_S = 0.005
GATHER_FROM_HEARTBEATS_A_TICK = 300
BOUND = 200
# How many ticks pass before a source is bound again, by how the last try ended.
RETRY_TICKS = {
    "fanout": {BOUND: 2, NOT_FOUND: 1},
    "heartbeats": {BOUND: 10, NOT_FOUND: 2},
    "reply keys": {BOUND: 3600, NOT_FOUND: 5},
}


@dataclass
class _Traced:
    """A traced command, and how many of its copies from the fanout exchange are still to come."""

    event: Command | Undecoded
    awaited: int = 0


class RabbitSession(Session):
    def __init__(
        self, broker: BrokerSettings, timeout_s: float, count_events: bool = False
    ) -> None:
        super().__init__()
        self._counts_events = count_events
        self._task_sampler: RabbitTaskSampler | None = None
        self._routes: TracedRoutes | None = None
        url = broker.management_url
        self._list = MailboxList(Management(url, broker)) if url else None
        self._queue_watch = QueueWatch(Management(url, broker)) if url else None
        self._usage_watch = UsageWatch(Management(url, broker)) if url and count_events else None
        self._alarm: AlarmWatch | None = None
        self._link = connection.connect(broker, timeout_s)
        self._broker = broker
        self._namespace = broker.namespace
        self._fanout = names.exchange(broker.namespace)
        self._replies = names.reply_exchange(broker.namespace)
        self._status: dict[str, int] = {}
        self._mailboxes = Mailboxes()
        self._traced: Recent[int, _Traced] = Recent(5000)
        self._owners: Recent[tuple[Any, ...], tuple[str, ...]] = Recent(8)
        self._last_routed: tuple[str, ...] = ()
        self._notes_given: set[str] = set()
        self._is_tracing = False
        self._untraced_at = 0.0
        self._ticks = 0
        self._heartbeats_this_tick = 0
        self._gathers = False
        self._read_at = 0.0
        self._ticked = time.time()
        self._commands = 0
        self._commands_witnessed = 0
        self._was_caught_up = False
        self._is_overflowing = False
        self._verified = time.time()
        self._doubt: Gap | None = None

    def open(self) -> Started:
        endpoint = self._link.endpoint
        started = Started(
            time.time(),
            Source.TAP,
            transport="rabbitmq",
            broker=str(endpoint),
            namespace=self._namespace,
            locator=("-p", endpoint.path),
            stack=self._broker.stack,
        )
        if self._usage_watch:
            self._usage_watch.start()
        try:
            self._queue = TapQueue(self._link, self._on_message)
            if self._counts_events:
                name = self._queue.name
                exchange = self._broker.event_exchange
                self._task_sampler = RabbitTaskSampler(self._link, name, exchange)
                self._routes = TracedRoutes(self._link, name, self._broker, self._queue.backlog)
        except Refused as refusal:
            raise connection.denied(refusal) from None
        self._keys = ReplyKeys(self._link, self._queue.name, self._replies)
        self._alarm = AlarmWatch(endpoint, self._queue.exchange, started.t)
        # The trace goes first, so that no command is seen without its trace copy.
        for source in ("trace", "fanout", "heartbeats", "reply keys", "queue events"):
            self._bind(source)
        if self._status["trace"] == BOUND:
            self._test_tracing()
        if self._status["fanout"] == ACCESS_REFUSED and not self._is_tracing:
            raise connection.denied(Refused(ACCESS_REFUSED, f"no read access to {self._fanout}"))
        if self._task_sampler:
            self.events += self._task_sampler.news()
        self._announce()
        return started

    def _bind(self, source: str) -> None:
        queue = self._queue.heartbeats if source == "heartbeats" else self._queue.name
        exchange, keys = {
            "trace": (
                TRACE,
                [f"publish.{x}" for x in (self._replies, self._fanout, self._queue.exchange)],
            ),
            "fanout": (self._fanout, [""]),
            "heartbeats": (self._broker.event_exchange, [celeryev.GOSSIP_KEY]),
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
        if source == "heartbeats" and self._task_sampler:
            status = self._status[source]
            is_refused = status not in (BOUND, NOT_FOUND)
            self._task_sampler.on_exchange(exists=status == BOUND, is_refused=is_refused)

    def _test_tracing(self) -> None:
        """Publishes to our own exchange, to no queue, and looks for the trace copy.

        A broker with an alarm blocks whoever publishes, so this has a connection of its own.
        """
        with contextlib.suppress(ProbeError, Lost, Refused):
            link = Link(self._link.endpoint, 2)
            with contextlib.closing(link):
                channel = link.channel()
                confirmed: list[object] = []
                link.call(channel, "confirm_delivery", confirmed.append)
                channel.basic_publish(self._queue.exchange, "is tracing on?", b"")
                link.wait(lambda: confirmed, 1)
        self._link.wait(lambda: self._is_tracing, 0.1)

    @property
    def _has_list(self) -> bool:
        return bool(self._list and self._list.is_readable)

    def _announce(self, again: bool = False) -> None:
        status = self._status
        tracing = self._is_tracing
        # A missing reply exchange is no obstacle: the first caller declares it.
        has_keys = status["reply keys"] != ACCESS_REFUSED
        is_used = {
            "trace": tracing,
            "fanout": status["fanout"] == BOUND,
            "heartbeats": status["heartbeats"] == BOUND,
            "queue events": status["queue events"] == BOUND,
            "reply keys": has_keys and not tracing,
            Source.MANAGEMENT: self._has_list,
        }
        has_roster = is_used["heartbeats"] or self._has_list
        coverage = Coverage(
            time.time(),
            Source.TAP,
            commands=is_used["fanout"] or (tracing and status["fanout"] != NOT_FOUND),
            deliveries="observed" if tracing else "inferred" if has_roster else "unknown",
            replies="complete" if tracing else "partial" if has_keys else "none",
            sources=tuple(source for source, used in is_used.items() if used),
            advice=self._advice(),
        )
        self.announce(coverage, again)

    def _advice(self) -> str:
        if self._status["fanout"] == NOT_FOUND:
            return (
                f"The exchange {self._fanout} does not exist: no worker with remote control has "
                "used this vhost and namespace since the broker started. Waiting for it."
            )
        if self._is_tracing:
            return ""
        roster = ""
        if not self._has_list:
            roster = "The counts may miss a worker that sends no heartbeats, or sends them rarely"
            roster += ". " if self._list else "; --management-url lists them all. "
        trace_on = shell("rabbitmqctl", "trace_on", "-p", self._link.endpoint.path)
        if self._status["trace"] == ACCESS_REFUSED:
            return f"{roster}For exact counts, let this user read {TRACE} and run: {trace_on}"
        return f"{roster}Tracing is off. For exact counts, run: {trace_on}"

    def _on_message(self, method: Any, properties: Any, body: bytes) -> None:
        t = time.time()
        exchange = method.exchange
        headers = properties.headers or {}
        if exchange == TRACE:
            self._on_trace(t, headers, body)
            return
        message = Message(body, properties.content_type, headers)
        if exchange == self._fanout:
            self._on_command(t, message)
        elif exchange == self._replies:
            self._on_reply(pidbox.reply(t, Source.REPLY_KEY, self._namespace, message))
        elif exchange == EVENTS:
            self._on_queue_created(t, headers)
        elif news := celeryev.heartbeat(t, Source.HEARTBEAT, message):
            self.events.append(news)
            self._heartbeats_this_tick += 1
            if self._alarm:
                self._alarm.on_published(t)
            if isinstance(news, WorkerSeen):
                self._mailboxes.on_heartbeat(news)
                if self._routes:
                    self._routes.on_heartbeat(news)
            else:
                self._mailboxes.on_gone(news.worker, t)
        elif self._task_sampler:
            self._task_sampler.on_unread_worker_event()

    def _on_reply(self, reply: Reply | Undecoded) -> None:
        self.events.append(reply)
        if isinstance(reply, Reply):
            self._mailboxes.on_reply(reply.worker, reply.t)

    def _on_trace(self, t: float, trace: dict[str, Any], body: bytes) -> None:
        if not self._is_tracing and t - self._untraced_at > TRACE_STEADY_S:
            self._set_tracing(True)
        message = traced_message(trace, body)
        client = (values.name(trace.get("connection")) or "").partition(" -> ")[0] or None
        if trace.get("exchange_name") == self._replies:
            self._on_reply(pidbox.reply(t, Source.TRACE, self._namespace, message, client=client))
        elif trace.get("exchange_name") == self._fanout:
            user = values.name(trace.get("user"))
            routed = self._routed(trace.get("routed_queues"))
            if routed is not None and routed is not self._last_routed:
                for worker in set(routed).difference(self._last_routed):
                    self._mailboxes.on_listed(worker)
                self._last_routed = routed
            event = pidbox.command(
                t, Source.TRACE, self._namespace, message, client=client, user=user, routed=routed
            )
            self.events.append(event)
            self._doubt = None
            key = _key(message)
            (self._traced.get(key) or self._traced.put(key, _Traced(event))).awaited += 1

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
            traced.awaited -= 1
            if not traced.awaited:
                del self._traced[key]
            event = replace(traced.event, t=t, source=Source.FANOUT)
            self.events.append(replace(event, routed=None) if isinstance(event, Command) else event)
            return
        if self._is_tracing:
            self._untraced_at = t
            self._set_tracing(False)
        self._end_doubt()
        event = pidbox.command(t, Source.FANOUT, self._namespace, message)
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
        if self._gathers:
            time.sleep(max(self._read_at + GATHER_S - time.monotonic(), 0))
            self._read_at = time.monotonic()
        self._link.pump(timeout_s)
        now = time.time()
        if self._list:
            self._read_list(self._list)
        self._look_at_mailboxes(now)
        if self._task_sampler:
            self.events += self._task_sampler.news()
        if abs(now - self._ticked) >= TICK_S:
            self._ticks += 1
            self._gathers = self._heartbeats_this_tick >= GATHER_FROM_HEARTBEATS_A_TICK
            self._heartbeats_this_tick = 0
            self._queue.ack()
            self._check_loss(now)
            self._rebind(now)
            self._keys.tick(now)
            if self._routes:
                self.events += self._routes.tick(
                    now, is_tracing=self._is_tracing, has_list=self._has_list
                )
            if self._alarm:
                self.events += self._alarm.news(now)
            if self._queue_watch:
                self.events += self._queue_watch.news(now)
            if self._usage_watch:
                self.events += self._usage_watch.news()
            self._ticked = now

    def _read_list(self, mailbox_list: MailboxList) -> None:
        was_readable = mailbox_list.is_readable
        for event in mailbox_list.news():
            if isinstance(event, Mailbox) and event.exists:
                if self._mailboxes.is_stale(event.worker):
                    # The list knows less than the look that found no consumer.
                    continue
                self._mailboxes.on_listed(event.worker)
            self.events.append(event)
        if mailbox_list.is_readable != was_readable:
            self._announce()

    def _look_at_mailboxes(self, now: float) -> None:
        due = self._mailboxes.due(now)
        looks = look_at_mailboxes(self._link, due, self._namespace) if due else {}
        for worker, found in looks.items():
            if isinstance(found, Mailbox):
                self._mailboxes.on_looked(
                    worker,
                    now,
                    exists=found.exists,
                    consumers=found.consumers,
                    has_list=self._is_tracing or self._has_list,
                )
                self.events.append(found)
            else:
                self._mailboxes.on_looked(worker, now, exists=None, consumers=None)
                if found:
                    self._say_once(found)
        if self._mailboxes.evicted:
            text = "There were too many worker names, so the oldest are no longer checked."
            self._say_once(Note(now, Source.TAP, "forgotten", text))

    def _say_once(self, note: Note) -> None:
        if note.topic not in self._notes_given:
            self._notes_given.add(note.topic)
            self.events.append(note)

    def _check_loss(self, now: float) -> None:
        if self._queue.overflowed():
            if not self._is_overflowing:
                reason = "the tap fell behind, and its queue dropped the oldest messages"
                self.events.append(Gap(self._ticked, Source.TAP, reason))
            self._is_overflowing = True
        elif self._is_overflowing:
            self._is_overflowing = False
            self._announce(again=True)
        has_new = self._was_caught_up and self._commands > self._commands_witnessed
        if self._queue.witnessed():
            self._verified = self._ticked
        elif has_new and self._status["fanout"] == BOUND:
            reason = f"the exchange {self._fanout} was deleted and declared again"
            self.events.append(Gap(self._verified, Source.TAP, reason, until=now))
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
                Gap(now - 2 * TICK_S, Source.TAP, f"the exchange {self._fanout} was deleted")
            )
        elif before == NOT_FOUND != after and not self._is_tracing:
            # It is a gap unless the next command shows that tracing covered it.
            reason = f"{self._fanout} appeared a moment before the tap could bind to it"
            self._doubt = Gap(self._ticked, Source.TAP, reason, until=now)
        self._announce()

    def drain(self) -> None:
        if not self._queue.drain():
            self.events.append(Gap(time.time(), Source.TAP, "the tap ended with messages unread"))
        if self._task_sampler:
            self.events += self._task_sampler.finish()
        self._look_at_mailboxes(time.time() + LEAVING_S)
        self._check_loss(time.time())
        self._end_doubt()
        if self._usage_watch:
            self.events += self._usage_watch.news()

    def close(self) -> None:
        if self._usage_watch:
            self._usage_watch.close()
        if self._alarm:
            self._alarm.close()
        self._link.close()

    @property
    def heard(self) -> float:
        # What arrived after the last check for loss may have been stale.
        return self._ticked

    @property
    def awaits_roster(self) -> bool:
        if self._list and self._list.is_readable is None:
            return True
        return not self._is_tracing and self._status["heartbeats"] == BOUND


def _key(message: Message) -> int:
    headers = message.headers
    return hash((message.body, str(headers.get("clock")), str(headers.get("expires"))))
