"""What one AMQP connection meant: control messages, heartbeats, consumers and closes."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from pika import exceptions, spec
from pika.spec import Basic

from ..events import Closed, Mailbox
from ..protocol import names, values
from ..protocol.messages import Message
from .channel import Channel, Subscription
from .frames import Content, Frames, OnContent
from .sightings import Peers, Sightings

MAX_CHANNELS = 2048
_MALFORMED = (
    struct.error,
    IndexError,
    ValueError,
    ArithmeticError,
    RecursionError,
    exceptions.AMQPError,
)
_FROM_CLIENT = (
    Basic.Publish,
    Basic.Consume,
    Basic.Qos,
    Basic.Reject,
    spec.Channel.Open,
    spec.Queue.Bind,
)
_FROM_BROKER = (Basic.Deliver, Basic.ConsumeOk, Basic.Return)
_OTHER = (
    Basic.Ack,
    Basic.Nack,
    Basic.Cancel,
    Basic.Recover,
    spec.Channel.Close,
    spec.Connection.Close,
)
# Connection.StartOk holds the password, and is never decoded.
_DECODED: dict[int, Any] = {kind.INDEX: kind for kind in (*_FROM_CLIENT, *_FROM_BROKER, *_OTHER)}
_WORKER_EVENTS = ("worker.heartbeat", "worker.online", "worker.offline")
_OK = (0, 200)


def _message(content: Content) -> Message:
    raw_properties, body, dropped, _ = content
    properties = spec.BasicProperties()
    try:
        properties.decode(raw_properties)
    except _MALFORMED:
        return Message(body, "(damaged properties)", {}, dropped_bytes=dropped)
    return Message(
        body, properties.content_type, values.table(properties.headers), dropped_bytes=dropped
    )


def _text(value: object) -> str:
    return values.name(value) or ""


class AmqpConnection:
    def __init__(
        self, peers: Peers, sightings: Sightings, on_damage: Callable[[float, str], None]
    ) -> None:
        self._peers, self._sightings = peers, sightings
        self._channels: dict[int, Channel] = {}
        # By queue: the worker.
        self._mailboxes: dict[str, str] = {}
        self._worker: str | None = None
        self._on_damage = on_damage
        self.sides = [Frames(partial(self._on_method, side), on_damage) for side in (0, 1)]

    def _channel(self, number: int, is_new: bool = False) -> Channel:
        if is_new or number not in self._channels:
            if len(self._channels) >= MAX_CHANNELS:
                del self._channels[next(iter(self._channels))]
            name = f"{self._peers.client}#{self._peers.serial}/{number}"
            self._channels[number] = Channel(name, self._sightings.events, is_new)
        return self._channels[number]

    def _on_method(
        self, side: int, t: float, number: int, index: int, payload: bytes
    ) -> OnContent | None:
        kind, peers = _DECODED.get(index), self._peers
        if kind is None:
            return None
        if kind is Basic.Publish:
            peers.client_side = side
            peers.publishes += 1
            if b".pidbox" not in payload and b"worker." not in payload:
                return None
        method: Any = kind()
        try:
            method.decode(payload, 4)
        except _MALFORMED:
            self._on_damage(t, "a damaged AMQP method")
            return None
        if kind in _FROM_BROKER:
            peers.client_side = 1 - side
        elif kind in _FROM_CLIENT:
            peers.client_side = side
        if kind is Basic.Deliver:
            return self._on_deliver(t, number, method)
        if kind is Basic.Publish:
            return self._route(method, None)
        if kind in (Basic.Ack, Basic.Nack, Basic.Reject):
            # From the broker, these confirm a publish.
            if side == peers.client_side:
                peers.acks += kind is Basic.Ack
                multiple = getattr(method, "multiple", False)
                self._channel(number).settle(
                    t, method.delivery_tag, multiple, kind.__name__.lower()
                )
        else:
            self._on_rare(t, number, method)
        return None

    def _on_rare(self, t: float, number: int, method: Any) -> None:
        channel, client = (
            self._channel(number, isinstance(method, spec.Channel.Open)),
            self._peers.client,
        )
        if isinstance(method, spec.Queue.Bind):
            control, queue = names.parse_exchange(_text(method.exchange)), _text(method.queue)
            owner = names.mailbox_owner(queue, control[0]) if control and not control[1] else None
            if (
                control
                and owner
                and self._sightings.wants(control[0])
                and len(self._mailboxes) < 100
            ):
                self._mailboxes[queue] = owner
        elif isinstance(method, Basic.Qos):
            for consumer in channel.qos(method.prefetch_count, method.global_qos):
                channel.announce(t, consumer, client, self._worker)
        elif isinstance(method, Basic.Consume):
            channel.starting = [*channel.starting[-100:], (_text(method.queue), method.no_ack)]
            if method.nowait:
                self._on_consuming(t, channel, _text(method.consumer_tag), -1)
        elif isinstance(method, Basic.ConsumeOk):
            if channel.starting:
                self._on_consuming(t, channel, _text(method.consumer_tag), 0)
        elif isinstance(method, Basic.Cancel):
            # It stays known, since deliveries may still be on their way.
            self._on_cancelled(t, channel.consumers.get(_text(method.consumer_tag)))
        elif isinstance(method, Basic.Recover):
            channel.settle(t, 0, True, "dropped")
        elif isinstance(method, Basic.Return):
            self._closed(t, "return", method, [])
        elif isinstance(method, spec.Channel.Close):
            self._closed(t, "channel", method, [number])
        elif isinstance(method, spec.Connection.Close):
            self._closed(t, "connection", method, list(self._channels))

    def _on_consuming(self, t: float, channel: Channel, tag: str, which: int) -> None:
        consumer = channel.consume(tag, *channel.starting.pop(which))
        if owner := self._mailboxes.get(consumer.queue or ""):
            self._worker = owner
            self._peers.note_worker(owner)
            self._sightings.events.append(Mailbox(t, "capture", owner, True))
        if not tag.startswith(names.OWN_PREFIX):
            channel.announce(t, consumer, self._peers.client, self._worker)

    def _on_cancelled(self, t: float, consumer: Subscription | None) -> None:
        if consumer and (owner := self._mailboxes.pop(consumer.queue or "", None)):
            self._sightings.events.append(Mailbox(t, "capture", owner, False))

    def _closed(self, t: float, what: Any, method: Any, numbers: list[int]) -> None:
        channels = [self._channels.pop(number) for number in numbers]
        consumers = [one for channel in channels for one in channel.consumers.values()]
        if method and method.reply_code not in _OK:
            listed = tuple(one.id for one in consumers if one.is_listed and not one.no_ack)
            text = _text(method.reply_text)
            self._sightings.events.append(
                Closed(t, "capture", self._peers.client, what, method.reply_code, text, listed)
            )
        for channel in channels:
            channel.close(t)
        for consumer in consumers:
            self._on_cancelled(t, consumer)

    def _on_deliver(self, t: float, number: int, method: Any) -> OnContent | None:
        self._peers.deliveries += 1
        channel, tag = self._channel(number), _text(method.consumer_tag)
        if tag.startswith(names.OWN_PREFIX):
            return None
        consumer = channel.consumers.get(tag) or channel.consume(tag, None, None)
        exchange = method.exchange or method.routing_key
        if not (isinstance(exchange, str) and exchange.endswith(names.SUFFIX)):
            if not consumer.is_listed:
                channel.announce(t, consumer, self._peers.client, self._worker)
            channel.deliver(t, consumer, method.delivery_tag, method.redelivered)
        return self._route(method, consumer) if method.exchange != "amq.rabbitmq.trace" else None

    def _route(self, method: Any, consumer: Subscription | None) -> OnContent | None:
        """What to do with the content of a publish, or of a delivery to `consumer`."""
        key = method.routing_key
        if key in _WORKER_EVENTS:
            return partial(self._on_worker_event, consumer is None)
        target = method.exchange or key
        if not isinstance(target, str) or not target.endswith(names.SUFFIX):
            return None
        target, queue = _text(target), consumer.queue if consumer else None
        if method.exchange:
            namespace, is_reply = names.parse_exchange(target) or ("", False)
        else:
            namespace, is_reply, queue = self._namespace_of(target), False, target
        if not namespace or not self._sightings.wants(namespace):
            return None
        if is_reply:
            return partial(self._on_reply, namespace, consumer is None)
        if consumer is None:
            return partial(self._on_published, namespace, not method.exchange)
        worker = names.mailbox_owner(queue, namespace) if queue else None
        if queue and not worker:
            return None
        if worker and consumer.queue is None:
            # A direct message names the queue of a consumer from before the capture.
            consumer.queue = queue
        return partial(self._on_delivered, namespace, consumer.id, worker)

    def _namespace_of(self, mailbox: str) -> str:
        known = (one for one in self._sightings.namespaces if names.mailbox_owner(mailbox, one))
        return max(known, key=len, default=mailbox.removesuffix(names.SUFFIX).rpartition(".")[2])

    def _on_published(self, namespace: str, direct: bool, t: float, content: Content) -> None:
        self._peers.control_bytes += content.wire_bytes
        self._sightings.published(t, namespace, _message(content), self._peers, "", direct)

    def _on_delivered(
        self, namespace: str, via: str, worker: str | None, t: float, content: Content
    ) -> None:
        self._peers.control_bytes += content.wire_bytes
        read = partial(_message, content)
        self._sightings.delivered(t, namespace, content[:3], read, self._peers, via, worker)

    def _on_reply(self, namespace: str, published: bool, t: float, content: Content) -> None:
        self._peers.control_bytes += content.wire_bytes
        self._sightings.replied(t, namespace, _message(content), self._peers, published)

    def _on_worker_event(self, published: bool, t: float, content: Content) -> None:
        self._sightings.worker_event(t, content.body, partial(_message, content), published)

    def gap(self, side: int) -> None:
        self.sides[side].reset()
        for channel in self._channels.values():
            channel.lose_track()
            channel.starting.clear()

    def end(self, t: float) -> None:
        self._closed(t, "connection", None, list(self._channels))
