"""Sends commands on Redis."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import RedisError, ResponseError

from ...protocol import messages, names
from ...protocol.messages import Message
from ..sender import CONNECT_S, Sender
from ..settings import BrokerSettings
from . import connection
from .survey import RedisSurvey


@contextmanager
def _explained() -> Iterator[None]:
    with connection.failing_as_lost():
        try:
            yield
        except ResponseError as refusal:
            raise connection.denied(refusal) from None


class RedisSender(Sender):
    def __init__(self, broker: BrokerSettings) -> None:
        super().__init__(broker)
        self._server = server = connection.connect(broker, CONNECT_S)
        self._client = server.client
        self._bindings = server.bindings_key(names.reply_exchange(broker.namespace))
        self._member = names.redis_binding(self.reply_key, self.reply_queue)
        self._reached: dict[str, int] = {}

    def publish(self, message: Message, only: str | None) -> None:
        exchange = names.exchange(self.broker.namespace)
        envelope = messages.wrap(message, exchange)
        with _explained():
            # Each time, since Celery 5.7 sweeps this set when its own entries expire.
            self._client.sadd(self._bindings, self._member)
            for channel in self._server.channels(exchange):
                self._reached[channel] = self._client.publish(channel, envelope)

    def receive(self, timeout_s: float) -> list[tuple[float, Message]]:
        key = self._server.prefix + self.reply_queue
        with _explained():
            # A timeout that rounds to 0 would wait for ever.
            popped = self._client.brpop(key, max(timeout_s, 0.01))
        return [(time.time(), messages.unwrap(popped[1]))] if popped else []

    def survey(self) -> RedisSurvey:
        return RedisSurvey(self._server, self._reached)

    def close(self) -> None:
        with suppress(RedisError, OSError):
            self._client.srem(self._bindings, self._member)
            self._client.delete(self._server.prefix + self.reply_queue)
        self._server.close()
