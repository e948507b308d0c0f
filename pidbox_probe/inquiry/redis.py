"""Asking on Redis."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import RedisError, ResponseError

from ..brokers import redis
from ..brokers.settings import Broker
from ..events import Bindings, QueueDepth
from ..protocol import bodies, messages, names, values
from ..protocol.messages import Message
from ..taps import redis_keys
from .caller import CONNECT_S, Caller

MAX_HELD_TASKS = 10_000
MAX_HELD_BYTES = 64 * 2**20
PRIORITY_STEPS = (0, 3, 6, 9)


@contextmanager
def _explained() -> Iterator[None]:
    with redis.failing_as_lost():
        try:
            yield
        except ResponseError as refusal:
            raise redis.denied(refusal) from None


class RedisCaller(Caller):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._server = server = redis.connect(broker, CONNECT_S)
        self._client = server.client
        self._bindings = server.bindings_key(names.reply_exchange(broker.namespace))
        self._member = names.redis_binding(self.key, self.queue)
        self._reached: dict[str, int] = {}
        self.unacked_key = str(broker.options.get("unacked_key", "unacked"))

    def _publish(self, message: Message, only: str | None) -> None:
        exchange = names.exchange(self.broker.namespace)
        envelope, channels = messages.wrap(message, exchange), self._server.channels(exchange)
        with _explained():
            # Each time, since Celery 5.7 sweeps this set when its own entries expire.
            self._client.sadd(self._bindings, self._member)
            reached = [self._client.publish(channel, envelope) for channel in channels]
            self._reached = dict(zip(channels, reached, strict=True))

    def _receive(self, timeout_s: float) -> None:
        with _explained():
            # A timeout that rounds to 0 would wait for ever.
            if popped := self._client.brpop(self._server.prefix + self.queue, max(timeout_s, 0.01)):
                self._on_reply(messages.unwrap(popped[1]))

    def bindings(self, t: float) -> Bindings | None:
        """The listed workers, and how many subscribers the last publish reached."""
        with _explained():
            listed = redis_keys.bindings(self._server, t)
            try:
                # Workers subscribe by pattern, and taps by name.
                taps = {c.decode(): n for c, n in self._client.pubsub_numsub(*self._reached)}
            except ResponseError:
                taps = dict.fromkeys(self._reached, 1)
        counts = [n - taps[channel] for channel, n in self._reached.items() if n > taps[channel]]
        # A worker may subscribe to both of Sentinel's spellings, so two counts cannot be added.
        subscribers = sum(counts) if len(counts) < 2 else None
        return listed and Bindings(t, "publish", listed.key, listed.workers, subscribers)

    def held_tasks(self) -> tuple[Counter[str], bool] | None:
        """Unacked tasks by routing key, and whether all are JSON. None if not all were read."""
        all_json, size, key = True, 0, self._server.prefix + self.unacked_key
        with redis.failing_as_lost():
            try:
                held: dict[bytes, str] = {}
                for tag, entry in self._client.hscan_iter(key, count=100):
                    size += len(entry)
                    if len(held) >= MAX_HELD_TASKS or size > MAX_HELD_BYTES:
                        return None
                    envelope, _, routing_key = json.loads(entry)
                    held[tag] = values.name(routing_key) or ""
                    all_json &= envelope["content-type"] == bodies.JSON
            except (ResponseError, ValueError, TypeError, KeyError, RecursionError):
                return None
        return Counter(held.values()), all_json

    def look_at_queues(self, queues: dict[str, str], unacked: Counter[str] | None) -> None:
        """`queues` maps each to its routing key."""
        options, prefix = self.broker.options, self._server.prefix
        separator = options.get("sep", names.REDIS_SEPARATOR)
        suffixes = [
            f"{separator}{n}" if n else "" for n in options.get("priority_steps", PRIORITY_STEPS)
        ]
        for queue, key in queues.items():
            with redis.failing_as_lost(), suppress(ResponseError):
                ready = sum(self._client.llen(prefix + queue + suffix) for suffix in suffixes)
                self.events.append(QueueDepth(time.time(), "Redis list", queue, ready))
            if unacked is not None:
                held = sum(unacked[name] for name in {queue, key})
                self.events.append(QueueDepth(time.time(), "unacked hash", queue, None, held))

    def close(self) -> None:
        with suppress(RedisError, OSError):
            self._client.srem(self._bindings, self._member)
            self._client.delete(self._server.prefix + self.queue)
        self._server.close()
