"""Sees replies without tracing, by binding their routing keys too.

The reply exchange is direct, so a second binding gets a copy and the caller still gets its own.
The binding races the reply, and often loses.
"""

from pika.exceptions import AMQPError

from .connection import Channel, Link

MAX_KEYS = 500
BINDS_PER_TICK = 100
GRACE_S = 5.0
LONGEST_S = 60.0


class ReplyKeys:
    def __init__(self, link: Link, queue: str, exchange: str) -> None:
        self._link = link
        self._queue = queue
        self._exchange = exchange
        self._channel: Channel = link.channel()
        # When each binding may go, with the key that was used longest ago first.
        self._until: dict[str, float] = {}
        self._allowance = BINDS_PER_TICK

    def bind(self, key: str, t: float, timeout_s: float | None) -> None:
        """Does not wait for the broker, so it may be called from a consumer's callback."""
        if key not in self._until:
            if not self._allowance or not self._channel.is_open:
                return
            self._allowance -= 1
            try:
                if len(self._until) >= MAX_KEYS:
                    self._unbind(next(iter(self._until)))
                self._channel.queue_bind(self._queue, self._exchange, key)
            except AMQPError:
                return
        until = t + min((timeout_s or 1) + GRACE_S, LONGEST_S)
        self._until[key] = max(until, self._until.pop(key, 0))

    def tick(self, now: float) -> None:
        self._allowance = BINDS_PER_TICK
        if not self._channel.is_open:
            self._channel = self._link.channel()
        # Dropping thousands of bindings at once, as closing would, stalls the broker.
        for key in [key for key, until in self._until.items() if until < now][:BINDS_PER_TICK]:
            self._unbind(key)

    def _unbind(self, key: str) -> None:
        del self._until[key]
        self._channel.queue_unbind(self._queue, self._exchange, key)
