"""Publishes commands and receives their replies. Only `inquiry` may import this."""

import uuid
from abc import ABC, abstractmethod

from ..protocol import names
from ..protocol.messages import Message
from .settings import BrokerSettings
from .survey import Survey


class Sender(ABC):
    # Whether a command can go to one worker's mailbox, and spare the others.
    can_send_direct = False

    def __init__(self, broker: BrokerSettings) -> None:
        self.broker = broker
        self.reply_key = f"{names.OWN_PREFIX}{uuid.uuid4().hex[:12]}"
        self.reply_queue = names.reply_queue(self.reply_key, broker.namespace)
        # Workers that turned out to have no mailbox when they were written to.
        self.bounced: set[str] = set()
        # What the user should know of the sending so far, each once.
        self.warnings: list[str] = []

    def expect_replies(self) -> str | None:
        """Call it before each command that wants replies. If it gives a reason, send nothing."""
        return None

    @abstractmethod
    def publish(self, message: Message, only: str | None) -> None:
        """To every worker, or to the mailbox of `only`."""

    @abstractmethod
    def receive(self, timeout_s: float) -> list[tuple[float, Message]]:
        """The replies that have come, with their times. It waits at most this long for one."""

    @abstractmethod
    def explain_silence(self) -> str | None:
        """What the broker knows of why nothing came. Raises Lost if it is the broker that hangs."""

    @abstractmethod
    def survey(self) -> Survey:
        """Looks at the broker, over the same connection where it can."""

    @abstractmethod
    def close(self) -> None:
        """Leaves no reply queue behind."""


def open_sender(broker: BrokerSettings) -> Sender:
    # Each client library takes a tenth of a second to import.
    if broker.transport == "rabbitmq":
        from .rabbitmq.sender import RabbitSender

        return RabbitSender(broker)
    from .redis.sender import RedisSender

    return RedisSender(broker)
