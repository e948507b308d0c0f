"""Sends commands on Redis. `bindings` says why the reply binding takes such care."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import RedisError, ResponseError

from ...errors import ProbeError
from ...protocol import messages, names
from ...protocol.messages import Message
from ..sender import Sender
from ..settings import BrokerSettings
from . import bindings, connection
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
        self._server = server = connection.connect(broker.for_writing())
        self._client = server.client
        self._bindings_key = server.bindings_key(names.reply_exchange(broker.namespace))
        self._reply_list = ""
        # Our member of that set, from the moment that it may be there.
        self._binding: str | None = None
        self._subscribers_by_channel: dict[str, int] = {}

    def expect_replies(self) -> str | None:
        # Each time: a watch may outlast the fleet, and Celery 5.7 sweeps the set of replies.
        with _explained():
            bound = bindings.read_mailboxes(self._server)
            if bound is None:
                self._warn_of_guess()
            elif not bound.workers:
                self._unbind()
                self._subscribers_by_channel.clear()
                return (
                    f"Redis had no worker's binding in {bound.key}, so nothing was sent: only a "
                    "binding shows which separator (the transport option sep) is safe to write."
                )
            elif problem := (
                bindings.disagreement(self._server, bound)
                or bindings.unsplittable_replies(self._server)
            ):
                raise ProbeError(f"nothing was sent, since it could stop workers. {problem}")
            self._bind()
        return None

    def _warn_of_guess(self) -> None:
        server = self._server
        key = server.bindings_key(names.exchange(self.broker.namespace))
        warning = (
            f"This Redis user may not read the workers' bindings, so the separator "
            f"{json.dumps(server.separator)} was used unchecked. If their transport option sep is "
            f"another, that can stop them. Add to its ACL: +smembers %R~{key}"
        )
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _bind(self) -> None:
        server = self._server
        binding = names.redis_binding(self.reply_key, self.reply_queue, server.separator)
        if not names.splits_in_three(binding, server.separator):
            raise ProbeError(
                f"nothing was sent: the transport option sep, {json.dumps(server.separator)}, "
                f"occurs in the name {self.reply_queue}, so workers could not split its binding."
            )
        if binding != self._binding:
            self._unbind()
        self._binding = binding
        self._reply_list = server.prefix + self.reply_queue + server.reply_list_suffix()
        self._client.sadd(self._bindings_key, binding)

    def _unbind(self) -> None:
        if self._binding is not None:
            self._client.srem(self._bindings_key, self._binding)
            self._client.delete(self._reply_list)
            self._binding = None

    def publish(self, message: Message, only: str | None) -> None:
        exchange = names.exchange(self.broker.namespace)
        envelope = messages.wrap(message, exchange)
        with _explained():
            for channel in self._server.channels(exchange):
                self._subscribers_by_channel[channel] = self._client.publish(channel, envelope)

    def receive(self, timeout_s: float) -> list[tuple[float, Message]]:
        if self._binding is None:
            time.sleep(timeout_s)
            return []
        with _explained():
            # A timeout that rounds to 0 would wait for ever.
            popped = self._client.brpop(self._reply_list, max(timeout_s, 0.01))
        return [(time.time(), messages.unwrap(popped[1]))] if popped else []

    def explain_silence(self) -> str | None:
        if not self._subscribers_by_channel or any(self._subscribers_by_channel.values()):
            return None
        return (
            f"Nothing subscribes to {next(iter(self._subscribers_by_channel))}: no worker runs, "
            "or the workers' transport option fanout_prefix is another."
        )

    def survey(self) -> RedisSurvey:
        return RedisSurvey(self._server, self._subscribers_by_channel)

    def close(self) -> None:
        with suppress(RedisError, OSError, ProbeError):
            # After a signal in BRPOP, redis-py before 4.5.5 would read its answer as the next one.
            self._client.connection_pool.disconnect()
            self._unbind()
        self._server.close()
