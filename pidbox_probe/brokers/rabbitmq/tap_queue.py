"""The tap's own queue on RabbitMQ: bounded, gone with the connection, and honest about loss.

Two one-message queues stand beside it. What overflows is dead-lettered to `lost`. `witness` is
bound to the fanout exchange once only, so a command that it misses shows that the exchange was
deleted and declared again, which RabbitMQ does not otherwise tell.
"""

import time
import uuid
from collections.abc import Callable
from typing import Any

from ...errors import Lost
from ...protocol.names import OWN_PREFIX
from .connection import Link, Refused

MAX_BYTES = 64_000_000
MAX_MESSAGES = 200_000
# Unacked messages escape the bounds above.
PREFETCH = 40
DRAIN_S = 5.0


class TapQueue:
    def __init__(self, link: Link, on_message: Callable[[Any, Any, bytes], None]) -> None:
        self._link = link
        self._on_message = on_message
        self.name = f"{OWN_PREFIX}{uuid.uuid4().hex[:12]}"
        self.exchange = f"{self.name}.dropped"
        self.witness = f"{self.name}.witness"
        self._lost = f"{self.name}.lost"
        self._received = 0
        self._unacked_tag: int | None = None
        self._channel = link.channel()
        self._declare(self._lost, {"x-max-length": 1})
        self._declare(self.witness, {"x-max-length": 1})
        # Sent together with its binding, so that no kill can leave the exchange behind.
        self._channel.exchange_declare(self.exchange, "direct", auto_delete=True)
        self._call("queue_bind", self._lost, self.exchange, "lost")
        overflow = {"x-dead-letter-exchange": self.exchange, "x-dead-letter-routing-key": "lost"}
        self._declare(self.name, {"x-max-length": MAX_MESSAGES, **overflow})
        self._call("basic_qos", prefetch_count=PREFETCH)
        self._channel.add_on_cancel_callback(lambda _: self._channel.close())
        # The tag lets `probe decode` tell this consumer from a worker.
        self._call("basic_consume", self.name, self._deliver, consumer_tag=self.name)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._link.call(self._channel, method, *args, **kwargs)

    def _declare(self, queue: str, arguments: dict[str, Any]) -> None:
        bounds = {
            "x-queue-type": "classic",
            "x-overflow": "drop-head",
            "x-max-length-bytes": MAX_BYTES,
        }
        self._call("queue_declare", queue, exclusive=True, arguments=bounds | arguments)

    def _deliver(self, channel: Any, method: Any, properties: Any, body: bytes) -> None:
        self._received += 1
        self._unacked_tag = method.delivery_tag
        if self._received % (PREFETCH // 2) == 0:
            self.ack()
        self._on_message(method, properties, body)

    def ack(self) -> None:
        """Acks all so far. A quiet tap must call this, or `consumer_timeout` closes its channel."""
        if self._unacked_tag is not None and self._channel.is_open:
            self._channel.basic_ack(self._unacked_tag, multiple=True)
            self._unacked_tag = None

    def _ask(self, method: str, *args: Any, **kwargs: Any) -> int:
        try:
            return int(self._call(method, *args, **kwargs).message_count)
        except Refused as refusal:
            raise Lost(f"the tap's queue is gone: {refusal}") from None

    def backlog(self) -> int:
        return self._ask("queue_declare", self.name, passive=True)

    def overflowed(self) -> bool:
        return self._ask("queue_purge", self._lost) > 0

    def witnessed(self) -> bool:
        return self._ask("queue_purge", self.witness) > 0

    def drain(self) -> bool:
        """Reads what is queued now. False if there was no time for all of it."""
        goal = self.backlog() + self._received
        deadline = time.monotonic() + DRAIN_S
        while self._received < goal and time.monotonic() < deadline and self.backlog():
            self._link.wait(lambda: self._received >= goal, 0.2)
        return self._received >= goal or not self.backlog()
