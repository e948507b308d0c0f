"""Asking on RabbitMQ."""

import time
from collections.abc import Iterable
from typing import Any

import pika

from ..brokers import amqp
from ..brokers.amqp import NOT_FOUND, Refused
from ..brokers.settings import Broker
from ..events import Mailbox, Note, QueueDepth
from ..protocol import messages, names
from ..protocol.messages import Message
from .caller import CONNECT_S, Caller


class RabbitCaller(Caller):
    can_send_direct = True

    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._link = link = amqp.connect(broker, CONNECT_S)
        self._channel = channel = link.channel()
        exchange = names.reply_exchange(broker.namespace)
        try:
            link.call(channel, "queue_declare", self.queue, exclusive=True)
            try:
                link.attempt("queue_bind", self.queue, exchange, self.key)
            except Refused as refusal:
                if refusal.code != NOT_FOUND:
                    raise
                # Nobody has called yet. These are the settings that kombu declares it with.
                link.attempt("exchange_declare", exchange, "direct", durable=False)
                link.attempt("queue_bind", self.queue, exchange, self.key)
            link.call(channel, "basic_consume", self.queue, self._on_message, auto_ack=True)
        except Refused as refusal:
            link.close()
            raise amqp.denied(refusal) from None
        self._out: Any = None

    def _on_message(self, _channel: Any, _method: Any, properties: Any, body: bytes) -> None:
        self._on_reply(Message(body, properties.content_type, properties.headers or {}))

    def _on_return(self, _channel: Any, method: Any, *_: Any) -> None:
        self.bounced.add(names.mailbox_owner(method.routing_key, self.broker.namespace) or "")

    def _publish(self, message: Message, only: str | None) -> None:
        link, namespace = self._link, self.broker.namespace
        if self._out is None or not self._out.is_open:
            self._out = link.channel()
            self._out.add_on_return_callback(self._on_return)
        exchange, key = (
            ("", names.mailbox(only, namespace)) if only else (names.exchange(namespace), "")
        )
        encoding = messages.content_encoding(message.content_type)
        properties = pika.BasicProperties(message.content_type, encoding, message.headers)
        self._out.basic_publish(exchange, key, message.body, properties, mandatory=bool(only))
        try:
            # A publish has no answer, so this fetches its refusal, if there is one.
            link.call(self._out, "basic_qos", timeout_s=CONNECT_S)
        except Refused as refusal:
            if refusal.code != NOT_FOUND:
                raise amqp.denied(refusal) from None

    def _receive(self, timeout_s: float) -> None:
        self._link.pump(timeout_s)

    def look_at_mailboxes(self, workers: Iterable[str]) -> None:
        for worker in workers:
            exists, _, consumers = self._link.look_at(names.mailbox(worker, self.broker.namespace))
            if exists is not None:
                self.events.append(
                    Mailbox(time.time(), "passive declare", worker, exists, consumers)
                )

    def look_at_queues(self, queues: Iterable[str], named: Iterable[str]) -> None:
        for queue in queues:
            exists, ready, consumers = self._link.look_at(queue)
            if exists:
                self.events.append(
                    QueueDepth(time.time(), "passive declare", queue, ready, None, consumers)
                )
            elif queue in named:
                why = "does not exist" if exists is False else "may not be looked at"
                self.events.append(
                    Note(time.time(), "passive declare", "queue", f"Queue {queue} {why}.")
                )

    def close(self) -> None:
        self._link.close()
