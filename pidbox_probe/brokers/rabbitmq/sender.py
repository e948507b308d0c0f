"""Sends commands on RabbitMQ."""

import time
from typing import Any

import pika

from ...protocol import messages, names
from ...protocol.messages import Message
from ..sender import CONNECT_S, Sender
from ..settings import BrokerSettings
from . import connection
from .connection import NOT_FOUND, Refused
from .survey import RabbitSurvey


class RabbitSender(Sender):
    can_send_direct = True

    def __init__(self, broker: BrokerSettings) -> None:
        super().__init__(broker)
        self._arrived: list[tuple[float, Message]] = []
        self._link = link = connection.connect(broker, CONNECT_S)
        self._channel = channel = link.channel()
        exchange = names.reply_exchange(broker.namespace)
        try:
            link.call(channel, "queue_declare", self.reply_queue, exclusive=True)
            try:
                link.attempt("queue_bind", self.reply_queue, exchange, self.reply_key)
            except Refused as refusal:
                if refusal.code != NOT_FOUND:
                    raise
                # Nobody has called yet. These are the settings that kombu declares it with.
                link.attempt("exchange_declare", exchange, "direct", durable=False)
                link.attempt("queue_bind", self.reply_queue, exchange, self.reply_key)
            link.call(channel, "basic_consume", self.reply_queue, self._on_message, auto_ack=True)
        except Refused as refusal:
            link.close()
            raise connection.denied(refusal) from None
        self._out: Any = None

    def _on_message(self, _channel: Any, _method: Any, properties: Any, body: bytes) -> None:
        message = Message(body, properties.content_type, properties.headers or {})
        self._arrived.append((time.time(), message))

    def _on_return(self, _channel: Any, method: Any, *_: Any) -> None:
        self.bounced.add(names.mailbox_owner(method.routing_key, self.broker.namespace) or "")

    def publish(self, message: Message, only: str | None) -> None:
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
                raise connection.denied(refusal) from None

    def receive(self, timeout_s: float) -> list[tuple[float, Message]]:
        self._link.pump(0 if self._arrived else timeout_s)
        arrived, self._arrived = self._arrived, []
        return arrived

    def survey(self) -> RabbitSurvey:
        return RabbitSurvey(self.broker, self._link)

    def close(self) -> None:
        self._link.close()
