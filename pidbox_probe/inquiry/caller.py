"""Sends inspect commands and collects their replies.

kombu's own collector is not used: it unpickles replies, and has been seen to miss some.
"""

import json
import pickle
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
from msgspec.structs import replace

from ..brokers.settings import Broker
from ..errors import ProbeError
from ..events import Command, Event, Reply
from ..protocol import bodies, messages, names
from ..protocol.messages import Message

READ_ONLY = frozenset(
    {"ping", "stats", "active", "reserved", "scheduled", "active_queues", "registered"}
)
CONNECT_S = 7.0

_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "json": lambda body: json.dumps(body).encode(),
    "msgpack": msgpack.packb,
    "pickle": lambda body: pickle.dumps(body, protocol=2),
}


class Caller(ABC):
    can_send_direct = False

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.key = f"{names.OWN_PREFIX}{uuid.uuid4().hex[:12]}"
        self.queue = names.reply_queue(self.key, broker.namespace)
        self.events: list[Event] = []
        self.replies: dict[str, list[Reply]] = {}
        # Workers that turned out to have no mailbox when they were written to.
        self.bounced: set[str] = set()

    @abstractmethod
    def _publish(self, message: Message, only: str | None) -> None: ...

    @abstractmethod
    def _receive(self, timeout_s: float) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Leaves no reply queue behind."""

    def send(
        self,
        method: str,
        to: Sequence[str] = (),
        *,
        timeout_s: float | None,
        arguments: dict[str, Any] | None = None,
        serializer: str | None = None,
        direct: bool = False,
    ) -> Command:
        """With no timeout, no reply is wanted. `direct` spares the other workers, if it can."""
        if method not in READ_ONLY:
            raise ValueError(f"{method} is not a read-only command")
        serializer = serializer or self.broker.serializer
        if serializer not in _ENCODERS:
            raise ProbeError(
                f"cannot send in {serializer}: only in {', '.join(_ENCODERS)}. Use -b, not -A."
            )
        namespace, t = self.broker.namespace, time.time()
        body: dict[str, Any] = {
            "method": method,
            "arguments": arguments or {},
            "destination": list(to) or None,
        }
        if timeout_s:
            body["ticket"] = ticket = str(uuid.uuid4())
            body["reply_to"] = {
                "exchange": names.reply_exchange(namespace),
                "routing_key": self.key,
            }
            self.replies[ticket] = []
        # A clock of 0 moves each worker's own by exactly one.
        headers = {"clock": 0, "expires": t + timeout_s if timeout_s else 0}
        tag = "" if self.can_send_direct else str(uuid.uuid4())
        message = Message(
            _ENCODERS[serializer](body), bodies.CONTENT_TYPES[serializer], headers, tag
        )
        direct = direct and self.can_send_direct
        command = messages.command(t, "inquiry", namespace, message)
        if not isinstance(command, Command):
            raise ProbeError(f"cannot send {method}: {command.reason}.")
        command = replace(
            command, sender="pidbox-probe", direct=direct, accepts=self.broker.accepts
        )
        self.events.append(command)
        self._publish(message, to[0] if direct else None)
        return command

    def _on_reply(self, message: Message) -> None:
        event = messages.reply(time.time(), "inquiry", self.broker.namespace, message)
        self.events.append(event)
        if isinstance(event, Reply) and event.ticket in self.replies:
            self.replies[event.ticket or ""].append(event)

    def answers(self, command: Command) -> dict[str, Reply]:
        return {reply.worker: reply for reply in self.replies[command.ticket or ""]}

    def wait(self, done: Callable[[], object], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not done() and (left := deadline - time.monotonic()) > 0:
            self._receive(min(left, 0.1))
