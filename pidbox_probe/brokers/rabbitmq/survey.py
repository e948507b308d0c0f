"""Looks at RabbitMQ: passive declares, and the management API where it is offered."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ...events import Event, Held, Mailbox, Note, QueueDepth, Source
from ...protocol.text import some
from ..settings import BrokerSettings
from ..survey import Survey, WorkerProfile
from . import unacked
from .connection import Link
from .management import Management, NoStatistics
from .passive import look_at, look_at_mailbox, refusal_note

MATCHED = f"{Source.MANAGEMENT}, matched by host and queues"


class RabbitSurvey(Survey):
    def __init__(self, broker: BrokerSettings, link: Link) -> None:
        self._namespace = broker.namespace
        self._link = link
        self._api = Management(broker.management_url, broker) if broker.management_url else None
        self._depths: dict[str, QueueDepth] = {}
        self._unread: dict[str, Mailbox] = {}
        self.lists_workers = self._api is not None

    def listing(self) -> list[Event]:
        if self._api is None:
            return []
        listed = self._api.queues()
        self._depths = listed.depths
        events = listed.events()
        # The figures lag, so a worker that has just started may show no consumer yet. They are
        # believed only where a passive declare is refused.
        self._unread = {e.worker: e for e in events if isinstance(e, Mailbox) and e.consumers == 0}
        return [
            replace(e, consumers=None) if isinstance(e, Mailbox) and not e.consumers else e
            for e in events
        ]

    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        return self.mailboxes(named)

    def mailboxes(self, workers: Sequence[str]) -> list[Event]:
        events: list[Event] = []
        refusal = None
        for worker in workers:
            found = look_at_mailbox(self._link, worker, self._namespace)
            if isinstance(found, Mailbox):
                events.append(found)
            elif found:
                refusal = found
                if worker in self._unread:
                    events.append(self._unread[worker])
        return [*events, refusal] if refusal else events

    def queues(self, routing_keys: Mapping[str, str], named: Sequence[str]) -> list[Event]:
        events: list[Event] = [self._depths[name] for name in routing_keys if name in self._depths]
        refused = []
        for queue in routing_keys:
            look = look_at(self._link, queue)
            t = time.time()
            if look.exists:
                events.append(
                    QueueDepth(
                        t, Source.PASSIVE_DECLARE, queue, ready=look.ready, consumers=look.consumers
                    )
                )
            elif look.is_refused:
                refused.append(queue)
            elif queue in named:
                why = "does not exist" if look.exists is False else "may not be looked at"
                events.append(Note(t, Source.PASSIVE_DECLARE, "queue", f"Queue {queue} {why}."))
        if refused:
            loss = "its depth is known only from the management API, if at all"
            events.append(refusal_note(f"queue {some(refused)}", loss))
        return events

    def held(self, workers: Mapping[str, WorkerProfile]) -> list[Event]:
        if self._api is None:
            return []
        try:
            clients = self._api.clients()
        except NoStatistics:
            return [
                _no_count(
                    "RabbitMQ's metrics collector is off, so it gives no unacked counts. To turn "
                    "it on, set management_agent.disable_metrics_collector = false."
                )
            ]
        t = time.time()
        tied = unacked.by_mailbox(clients)
        matched = unacked.by_matching(clients, workers)
        events: list[Event] = [Held(t, Source.MANAGEMENT, *count) for count in tied.items()]
        events += [Held(t, MATCHED, *count) for count in matched.items()]
        missing = {name for name in workers if workers[name].queues} - tied.keys() - matched.keys()
        apart = {client.mailbox_owner for client in clients if not client.queues}
        if ambiguous := sorted(missing & apart):
            events.append(
                _no_count(
                    f"The unacked count of {some(ambiguous)} is not known. A gevent or eventlet "
                    "worker takes tasks on a connection that does not name it, and that could not "
                    "be told from the others by its host and queues."
                )
            )
        if unlisted := sorted(missing - apart):
            events.append(
                _no_count(
                    f"The management API has no unacked count for {some(unlisted)}. Its figures "
                    "lag by about 5 s."
                )
            )
        return events


def _no_count(text: str) -> Note:
    return Note(time.time(), Source.MANAGEMENT, "unacked", text)
