"""Sends inspect commands and collects their replies.

kombu's own collector is not used: it unpickles replies, and has been seen to miss some.
"""

import json
import pickle
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
from msgspec.structs import replace

from ..brokers.sender import open_sender
from ..brokers.settings import BrokerSettings
from ..errors import ProbeError
from ..events import Command, Event, Reply
from ..protocol import bodies, names, pidbox
from ..protocol.messages import Message

READ_ONLY = frozenset(
    {"ping", "stats", "active", "reserved", "scheduled", "active_queues", "registered"}
)

_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "json": lambda body: json.dumps(body).encode(),
    "msgpack": msgpack.packb,
    "pickle": lambda body: pickle.dumps(body, protocol=2),
}


class Caller:
    def __init__(self, broker: BrokerSettings) -> None:
        self.broker = broker
        self.sender = open_sender(broker)
        self.events: list[Event] = []
        self.replies: dict[str, list[Reply]] = {}

    def close(self) -> None:
        self.sender.close()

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
                "routing_key": self.sender.reply_key,
            }
            self.replies[ticket] = []
        # A clock of 0 moves each worker's own by exactly one.
        headers = {"clock": 0, "expires": t + timeout_s if timeout_s else 0}
        tag = "" if self.sender.can_send_direct else str(uuid.uuid4())
        message = Message(
            _ENCODERS[serializer](body), bodies.CONTENT_TYPES[serializer], headers, tag
        )
        direct = direct and self.sender.can_send_direct
        command = pidbox.command(t, "inquiry", namespace, message)
        if not isinstance(command, Command):
            raise ProbeError(f"cannot send {method}: {command.reason}.")
        command = replace(
            command, sender="pidbox-probe", direct=direct, accepts=self.broker.accepts
        )
        self.events.append(command)
        self.sender.publish(message, to[0] if direct else None)
        return command

    def _on_reply(self, t: float, message: Message) -> None:
        event = pidbox.reply(t, "inquiry", self.broker.namespace, message)
        self.events.append(event)
        if isinstance(event, Reply) and event.ticket in self.replies:
            self.replies[event.ticket or ""].append(event)

    def answers(self, command: Command) -> dict[str, Reply]:
        return {reply.worker: reply for reply in self.replies[command.ticket or ""]}

    def wait(self, done: Callable[[], object], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not done() and (left := deadline - time.monotonic()) > 0:
            for t, message in self.sender.receive(min(left, 0.1)):
                self._on_reply(t, message)
