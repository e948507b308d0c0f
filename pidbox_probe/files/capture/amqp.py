"""What one AMQP connection meant: control messages, heartbeats, consumers and closes.

Publishes, deliveries and acks are nearly all of the traffic, and have handlers of their own. The
first two return a function for the content if it is one of Celery's messages, and None to skip it.
A connection gets a worker's name when it binds a mailbox queue and then consumes from it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pika import spec
from pika.spec import Basic

from ...bounded import Recent
from ...events import Alarm, Closed, Mailbox, Source
from ...protocol import celeryev, names
from . import methods
from .celery_events import Receiver
from .channel import Channel, Subscription
from .frames import Frames, OnContent, OnMethod
from .message_events import MessageEvents
from .methods import MAX_ROUTE_BYTES, Route, text
from .peers import Peers

MAX_CHANNELS = 2048
_OK = (0, 200)


class AmqpConnection:
    def __init__(
        self, peers: Peers, messages: MessageEvents, on_damage: Callable[[float, str], None]
    ) -> None:
        self._peers = peers
        self._messages = messages
        self._channels: dict[int, Channel] = {}
        # By queue: the worker.
        self._mailboxes: dict[str, str] = {}
        self._worker: str | None = None
        self._gets_commands = False
        # The queues that were bound for worker events alone, and whether one is consumed.
        self._gossip_queues: Recent[str, None] = Recent(100)
        self._gossips = False
        handlers: dict[int, OnMethod] = dict.fromkeys(methods.RARE, self._on_rare)
        handlers[Basic.Publish.INDEX] = self._on_publish
        handlers[Basic.Deliver.INDEX] = self._on_deliver
        handlers[Basic.Ack.INDEX] = self._on_ack
        self.sides = [Frames(side, handlers, on_damage) for side in (0, 1)]

    def _channel(self, number: int, is_new: bool = False) -> Channel:
        if is_new or number not in self._channels:
            if len(self._channels) >= MAX_CHANNELS:
                del self._channels[next(iter(self._channels))]
            name = f"{self._peers.client}#{self._peers.serial}/{number}"
            self._channels[number] = Channel(name, self._messages.events, is_new)
        return self._channels[number]

    def _on_publish(self, side: int, _t: float, _number: int, payload: bytes) -> OnContent | None:
        peers = self._peers
        peers.client_side = side
        peers.publishes += 1
        route = methods.route(payload[:MAX_ROUTE_BYTES])
        return self._follow(route, None) if route.is_wanted else None

    def _on_deliver(self, side: int, t: float, number: int, payload: bytes) -> OnContent | None:
        peers = self._peers
        peers.client_side = 1 - side
        peers.deliveries += 1
        route, tag = methods.deliver(payload)
        channel = self._channels.get(number) or self._channel(number)
        name = route.consumer_tag
        if route.is_own:
            return None
        consumer = channel.consumers.get(name) or channel.consume(name, None, None)
        if not route.control:
            if not consumer.is_listed:
                channel.announce(t, consumer, peers.client, self._worker)
            channel.deliver(t, consumer, tag, route.redelivered)
        return self._follow(route, consumer) if route.is_wanted else None

    def _on_ack(self, side: int, t: float, number: int, payload: bytes) -> None:
        # From the broker, an ack confirms a publish.
        if side == self._peers.client_side:
            tag, flags = methods.ack(payload)
            self._peers.acks += 1
            (self._channels.get(number) or self._channel(number)).settle(t, tag, flags & 1, "ack")

    def _on_rare(self, side: int, t: float, number: int, payload: bytes) -> None:
        kind = type(method := methods.rare(payload))
        if kind in methods.FROM_BROKER:
            self._peers.client_side = 1 - side
        elif kind in methods.FROM_CLIENT:
            self._peers.client_side = side
        channel = self._channel(number, kind is spec.Channel.Open)
        client = self._peers.client
        if kind is spec.Queue.Bind:
            control = names.parse_exchange(text(method.exchange))
            queue = text(method.queue)
            if method.routing_key == celeryev.GOSSIP_KEY:
                self._gossip_queues[queue] = None
            owner = names.mailbox_owner(queue, control[0]) if control and not control[1] else None
            if (
                control
                and owner
                and self._messages.wants(control[0])
                and len(self._mailboxes) < 100
            ):
                self._mailboxes[queue] = owner
        elif kind is Basic.Qos:
            for consumer in channel.qos(method.prefetch_count, method.global_qos):
                channel.announce(t, consumer, client, self._worker)
        elif kind is Basic.Consume:
            channel.starting = [*channel.starting[-100:], (text(method.queue), method.no_ack)]
            if method.nowait:
                self._on_consuming(t, channel, text(method.consumer_tag), -1)
        elif kind is Basic.ConsumeOk:
            if channel.starting:
                self._on_consuming(t, channel, text(method.consumer_tag), 0)
        elif kind is Basic.Cancel:
            # It stays known, since deliveries may still be on their way.
            self._on_cancelled(t, channel.consumers.get(text(method.consumer_tag)))
        elif kind is Basic.Reject:
            channel.settle(t, method.delivery_tag, False, "reject")
        elif kind is Basic.Nack:
            if side == self._peers.client_side:
                channel.settle(t, method.delivery_tag, method.multiple, "nack")
        elif kind is Basic.Recover:
            channel.settle(t, 0, True, "dropped")
        elif kind is Basic.Return:
            self._closed(t, "return", method, [])
        elif kind is spec.Channel.Close:
            self._closed(t, "channel", method, [number])
        elif kind is spec.Connection.Close:
            self._closed(t, "connection", method, list(self._channels))
        elif kind is spec.Connection.Blocked:
            self._messages.events.append(Alarm(t, Source.CAPTURE, text(method.reason) or "?"))
        elif kind is spec.Connection.Unblocked:
            self._messages.events.append(Alarm(t, Source.CAPTURE))

    def _on_consuming(self, t: float, channel: Channel, tag: str, which: int) -> None:
        consumer = channel.consume(tag, *channel.starting.pop(which))
        if owner := self._mailboxes.get(consumer.queue or ""):
            self._worker = owner
            self._peers.note_worker(owner)
            self._messages.events.append(Mailbox(t, Source.CAPTURE, owner, True))
        if not tag.startswith(names.OWN_PREFIX):
            self._gossips |= consumer.queue in self._gossip_queues
            if self._gossips and self._worker:
                self._messages.celery_events.on_gossiper(self._worker)
            channel.announce(t, consumer, self._peers.client, self._worker)

    def _on_cancelled(self, t: float, consumer: Subscription | None) -> None:
        if consumer and (owner := self._mailboxes.pop(consumer.queue or "", None)):
            self._messages.events.append(Mailbox(t, Source.CAPTURE, owner, False))

    def _closed(self, t: float, what: Any, method: Any, numbers: list[int]) -> None:
        channels = [self._channels.pop(number) for number in numbers]
        consumers = [one for channel in channels for one in channel.consumers.values()]
        if method and method.reply_code not in _OK:
            listed = tuple(one.id for one in consumers if one.is_listed and not one.no_ack)
            self._messages.events.append(
                Closed(
                    t,
                    Source.CAPTURE,
                    client=self._peers.client,
                    what=what,
                    code=method.reply_code,
                    text=text(method.reply_text),
                    consumers=listed,
                )
            )
        for channel in channels:
            channel.close(t)
        for consumer in consumers:
            self._on_cancelled(t, consumer)

    def _follow(self, route: Route, consumer: Subscription | None) -> OnContent | None:
        """What to do with the content of a publish, or of a delivery to `consumer`."""
        messages = self._messages
        peers = self._peers
        read = methods.message
        if route.task_events:
            count = messages.celery_events.task_event
            return partial(count, read, peers, route.task_events, consumer is None)
        if not route.control:
            receiver = self._receiver(consumer) if consumer else None
            return partial(messages.celery_events.worker_event, read, peers, receiver)
        if route.direct:
            namespace = self._namespace_of(route.control)
            is_reply = False
        else:
            namespace, is_reply = names.parse_exchange(route.control) or ("", False)
        if not namespace or not messages.wants(namespace):
            return None
        if is_reply:
            return partial(messages.replied, namespace, read, peers, consumer is None)
        if consumer is None:
            return partial(messages.published, namespace, read, peers, "", route.direct)
        queue = route.control if route.direct else consumer.queue
        worker = names.mailbox_owner(queue, namespace) if queue else None
        if queue and not worker:
            return None
        self._gets_commands = True
        if worker and consumer.queue is None:
            # A direct message names the queue of a consumer from before the capture.
            consumer.queue = queue
        return partial(messages.delivered, namespace, read, peers, consumer.id, worker)

    def _receiver(self, consumer: Subscription) -> Receiver:
        """Of a worker event."""
        if consumer.queue is not None:
            return "gossip" if consumer.queue in self._gossip_queues else "monitor"
        if self._gets_commands:
            return "gossip"
        return "monitor" if self._peers.gets_task_events else "unplaced"

    def _namespace_of(self, mailbox: str) -> str:
        known = (one for one in self._messages.namespaces if names.mailbox_owner(mailbox, one))
        return max(known, key=len, default=mailbox.removesuffix(names.SUFFIX).rpartition(".")[2])

    def gap(self, side: int) -> None:
        self.sides[side].reset()
        for channel in self._channels.values():
            channel.lose_track()
            channel.starting.clear()

    def end(self, t: float) -> None:
        self._closed(t, "connection", None, list(self._channels))
