"""Looks at RabbitMQ: passive declares, and the management API where it is offered."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf

from msgspec.structs import replace

from ...errors import ProbeError
from ...events import (
    Consuming,
    Event,
    Facts,
    Held,
    Mailbox,
    Note,
    QueueDepth,
    Refusal,
    Reply,
    Source,
)
from ...protocol.text import some
from ..settings import BrokerSettings
from ..survey import Survey, Trail, WorkerProfile
from . import transient_queues, unacked
from .connection import Link
from .management import MAX_BINDING_LOOKS, Management, NoStatistics, doing_without
from .management_queues import QueueList
from .passive import QueueLook, look_at, look_at_mailboxes, refusal_note
from .queue_types import QueueTypes

MATCHED = f"{Source.MANAGEMENT}, matched by host and queues"
# After the management API has failed, a visit does without it for this long.
API_RETRY_S = 30.0


class RabbitSurvey(Survey):
    counts_consumers = True

    def __init__(self, broker: BrokerSettings, link: Link) -> None:
        self._broker = broker
        self._namespace = broker.namespace
        self._link = link
        url = broker.management_url
        self._given_api = Management(url, broker) if url else None
        # None while it fails.
        self._api = self._given_api
        self._api_retry_t = 0.0
        self._listed = QueueList((), self._namespace, 0)
        self._clients: list[unacked.Client] | None = None
        self._is_queue_list_cut = False
        self._has_names = bool(broker.queues)
        # The queues that this user may not look at: of workers, and others.
        self._refused: set[str] = set()
        self._refused_others: set[str] = set()
        self._unreachable: set[str] = set()
        self._full: set[str] = set()
        self._types = QueueTypes(link)
        self._unread: dict[str, Mailbox] = {}
        self.lists_workers = self._api is not None

    def unchecked(self) -> dict[str, str]:
        found = {}
        if self._api is None:
            found["unconsumed-queue"] = (
                "beyond those that were named: give --management-url"
                if self._has_names
                else "unless the queue is named: give --management-url, -A or -Q"
            )
            found["stalled-pool"] = "while its queue is empty: give --management-url"
            found["stalled-monitor"] = found["stranded-tasks"] = "without --management-url"
            if self._given_api:
                found = dict.fromkeys(found, "because the management API could not be read")
        elif self._clients is None:
            found["stalled-pool"] = "while its queue is empty, because the metrics collector is off"
            found["stranded-tasks"] = "because the metrics collector is off"
        if self._is_queue_list_cut:
            found["unconsumed-queue"] = f"past {MAX_BINDING_LOOKS} queues: name them with -Q or -A"
        if self._api and self._refused_others:
            found["unconsumed-queue"] = _may_not_see(self._refused_others)
        if self._refused:
            found["not-consuming"] = _may_not_see(self._refused)
        if self._unreachable:
            why = f"on queue {some(self._unreachable)}, which RabbitMQ could not reach"
            found["unconsumed-queue"] = found["not-consuming"] = why
        return found

    def refusals(self, are_workers_missing: bool) -> dict[str, str]:
        found = {Refusal.QUEUE_DOWN: some(self._unreachable)} if self._unreachable else {}
        if self._full:
            found[Refusal.QUEUE_FULL] = some(self._full)
        if are_workers_missing and transient_queues.are_refused(self._broker, self._link):
            found[Refusal.TRANSIENT_QUEUES] = "a trial declare"
        return found

    def find_task(self, task_id: str, routing_keys: Mapping[str, str]) -> Trail:
        return Trail(not_searched=["the queues, since RabbitMQ cannot list the messages in one"])

    def listing(self) -> list[Event]:
        if self._given_api is None or time.monotonic() < self._api_retry_t:
            return []
        self._api = self._given_api
        self.lists_workers = True
        try:
            self._listed = self._api.queues()
        except ProbeError as error:
            return self._do_without_api(error)
        events = self._listed.events()
        # The figures lag, so a worker that has just started may show no consumer yet. They are
        # believed only where a passive declare is refused.
        self._unread = {e.worker: e for e in events if isinstance(e, Mailbox) and e.consumers == 0}
        return [
            replace(e, consumers=None) if isinstance(e, Mailbox) and not e.consumers else e
            for e in events
        ]

    def _do_without_api(self, error: ProbeError) -> list[Event]:
        self._api = None
        self._api_retry_t = time.monotonic() + API_RETRY_S
        self.lists_workers = False
        self._listed = QueueList((), self._namespace, 0)
        self._clients = None
        return [doing_without(error)]

    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        return self.mailboxes(named)

    def mailboxes(self, workers: Sequence[str]) -> list[Event]:
        events: list[Event] = []
        refusal = None
        for worker, found in look_at_mailboxes(self._link, workers, self._namespace).items():
            if isinstance(found, Mailbox):
                events.append(found)
            elif found:
                refusal = found
                if worker in self._unread:
                    events.append(self._unread[worker])
        return [*events, refusal] if refusal else events

    def waiting_queues(
        self, skipped: Collection[str], likely: Collection[str], exchanges: Collection[str]
    ) -> list[str]:
        listed = self._listed
        # A passive declare would put off the expiry of a transient queue.
        left_out = listed.transient.union(listed.delaying, skipped)
        if self._api is None:
            names = sorted(set(likely) - left_out)
        else:
            names = sorted(
                name
                for name, depth in listed.depths.items()
                if name not in left_out
                if name in likely or depth.ready != 0 or depth.unacked
            )
            unknown = [name for name in names if name not in likely]
            self._is_queue_list_cut = len(unknown) > MAX_BINDING_LOOKS
            names = [name for name in names if name in likely] + [
                name
                for name in unknown[:MAX_BINDING_LOOKS]
                if self._is_celerys(name, self._api.bindings_of(name), exchanges)
            ]
        looks = look_at(self._link, names)
        self._unreachable = {name for name, look in looks.items() if look.is_unreachable}
        self._refused_others = {name for name, look in looks.items() if look.is_refused}
        held = {name for name, depth in listed.depths.items() if depth.unacked}
        return [
            name for name, look in looks.items() if look.ready or (look.exists and name in held)
        ]

    def _is_celerys(
        self, queue: str, bindings: set[tuple[str, str]], exchanges: Collection[str]
    ) -> bool:
        """Reading a message would take it out of its queue, so only the bindings can tell.

        Celery binds a queue that it creates to an exchange of the same name, by that name.
        """
        return any(
            exchange in exchanges or exchange == key == queue
            for exchange, key in bindings
            if not self._listed.dead_letter_routes.intersection([(exchange, key), (exchange, None)])
        )

    def learn_queues(self, listed: Iterable[Facts]) -> None:
        self._types.learn(listed)

    def consumers(self, queues: Sequence[str]) -> dict[str, int]:
        return {
            queue: look.consumers
            for queue, look in look_at(self._link, queues).items()
            if look.consumers is not None and (look.consumers or self._types.is_classic(queue))
        }

    def _depth(self, queue: str, look: QueueLook) -> QueueDepth:
        if self._types.is_stream(queue):
            # Its messages stay when they have been read, so they are no backlog either.
            look = QueueLook(exists=True)
        elif look.ready == look.consumers == 0 and not self._types.is_classic(queue):
            look = look._replace(consumers=None)
        return QueueDepth(
            time.time(), Source.PASSIVE_DECLARE, queue, ready=look.ready, consumers=look.consumers
        )

    def queues(
        self, routing_keys: Mapping[str, str], named: Sequence[str], stats: Mapping[str, Reply]
    ) -> list[Event]:
        depths = self._listed.depths
        events: list[Event] = []
        self._has_names |= bool(named)
        self._refused = set()
        self._full = set()
        # One that could not be reached has had its time in this visit.
        names = [queue for queue in routing_keys if queue not in self._unreachable]
        for queue, look in look_at(self._link, names).items():
            if queue in depths and look.exists is not False:
                events.append(depths[queue])
            if look.exists:
                events.append(self._depth(queue, look))
                if (look.ready or 0) >= self._listed.max_lengths.get(queue, inf):
                    self._full.add(queue)
            elif look.is_unreachable:
                self._unreachable.add(queue)
            elif look.is_refused:
                self._refused.add(queue)
            elif queue in named:
                why = "does not exist" if look.exists is False else "may not be looked at"
                text = f"Queue {queue} {why}."
                events.append(Note(time.time(), Source.PASSIVE_DECLARE, "queue", text))
        if self._listed.has_other_fleet:
            text = "Another fleet has mailboxes in this vhost, so its queues may be among these."
            events.append(Note(time.time(), Source.MANAGEMENT, "other fleet", text))
        if self._refused:
            loss = "its depth is known only from the management API, if at all"
            events.append(refusal_note(f"queue {some(self._refused)}", loss))
        return events

    def connections(self, polled_within_s: float) -> list[Event]:
        if self._api is None:
            return []
        try:
            self._clients = self._api.clients()
        except NoStatistics:
            self._clients = None
        except ProbeError as error:
            return self._do_without_api(error)
        return [self._api.event_backlogs(self._listed)]

    def consuming(self, workers: Mapping[str, WorkerProfile]) -> list[Event]:
        """As of the last look at the connections."""
        t = time.time()
        clients = self._clients or []
        held = unacked.by_mailbox(clients)
        limits = {one.mailbox_owner: one.ack_timeout_s for one in clients if one.ack_timeout_s}
        return [
            Consuming(
                t, Source.MANAGEMENT, name, tuple(sorted(queues)), held.get(name), limits.get(name)
            )
            for name, queues in unacked.possible_queues(clients, workers).items()
        ]

    def held(self, workers: Mapping[str, WorkerProfile]) -> list[Event]:
        """As of the last look at the connections."""
        clients = self._clients
        if self._api is None:
            return []
        if clients is None:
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
                    "worker's connection does not carry its name, and its host and queues match "
                    "more than one connection."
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


def _may_not_see(queues: set[str]) -> str:
    return f"on queue {some(queues)}, which this user may not see"
