"""Looks at RabbitMQ: passive declares, and the management API where it is offered."""

import time
from collections.abc import Mapping, Sequence

from ...events import Event, Mailbox, Note, QueueDepth
from ...protocol import names
from ..settings import BrokerSettings
from ..survey import Survey
from .connection import LOCKED, NOT_FOUND, Link, Refused
from .management import Management

SOURCE = "passive declare"


def look_at(link: Link, queue: str) -> tuple[bool | None, int | None, int | None]:
    """Whether a queue exists, its ready messages and its consumers. Creates nothing."""
    if len(queue.encode()) > 255:
        return False, None, None
    try:
        found = link.attempt("queue_declare", queue, passive=True)
    except Refused as refusal:
        # Another connection's exclusive queue exists, but may not be looked at.
        return {NOT_FOUND: False, LOCKED: True}.get(refusal.code), None, None
    return True, found.message_count, found.consumer_count


class RabbitSurvey(Survey):
    def __init__(self, broker: BrokerSettings, link: Link) -> None:
        self._namespace = broker.namespace
        self._link = link
        self._api = Management(broker.management_url, broker) if broker.management_url else None
        self._depths: dict[str, QueueDepth] = {}

    def listing(self) -> list[Event]:
        if self._api is None:
            return []
        events, self._depths = self._api.queues()
        return events

    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        return self.mailboxes(named)

    def mailboxes(self, workers: Sequence[str]) -> list[Event]:
        events: list[Event] = []
        for worker in workers:
            exists, _, consumers = look_at(self._link, names.mailbox(worker, self._namespace))
            if exists is not None:
                events.append(Mailbox(time.time(), SOURCE, worker, exists, consumers))
        return events

    def queues(self, routing_keys: Mapping[str, str], named: Sequence[str]) -> list[Event]:
        events: list[Event] = [*self._api.held()] if self._api else []
        events += [self._depths[queue] for queue in routing_keys if queue in self._depths]
        for queue in routing_keys:
            exists, ready, consumers = look_at(self._link, queue)
            if exists:
                events.append(QueueDepth(time.time(), SOURCE, queue, ready, None, consumers))
            elif queue in named:
                why = "does not exist" if exists is False else "may not be looked at"
                events.append(Note(time.time(), SOURCE, "queue", f"Queue {queue} {why}."))
        return events
