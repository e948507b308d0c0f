"""Publishes commands and receives their replies. Only `inquiry` may import this."""

import uuid
from abc import ABC, abstractmethod

from ..protocol import names
from ..protocol.messages import Message
from .settings import BrokerSettings
from .survey import Survey

CONNECT_S = 7.0


class Sender(ABC):
    # Whether a command can go to one worker's mailbox, and spare the others.
    can_send_direct = False

    def __init__(self, broker: BrokerSettings) -> None:
        self.broker = broker
        self.reply_key = f"{names.OWN_PREFIX}{uuid.uuid4().hex[:12]}"
        self.reply_queue = names.reply_queue(self.reply_key, broker.namespace)
        # Workers that turned out to have no mailbox when they were written to.
        self.bounced: set[str] = set()

    @abstractmethod
    def publish(self, message: Message, only: str | None) -> None:
        """To every worker, or to the mailbox of `only`."""

    @abstractmethod
    def receive(self, timeout_s: float) -> list[tuple[float, Message]]:
        """The replies that have come, with their times. It waits at most this long for one."""

    @abstractmethod
    def survey(self) -> Survey:
        """Looks at the broker over the same connection."""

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
