"""Looks at Redis's keys, for the questions that `doctor` asks."""

import time
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace
from redis.exceptions import ResponseError

from ...events import Bindings, Event, Limits, Mailbox, Note, Refusal, Reply, Source
from ...protocol.text import counted, some
from ..blocked import Unsafe
from ..survey import Survey, Trail
from . import clients, keys, limits, task_queues, task_search, unacked
from .connection import Server, failing_as_lost

MAX_WAITING_QUEUES = 200
# A worker opens so many more connections for its first reply.
CONNECTIONS_FOR_A_REPLY = 2


class RedisSurvey(Survey):
    """`reached` is kept by the sender: how many subscribers its last publish had, by channel."""

    def __init__(self, server: Server, reached: Mapping[str, int]) -> None:
        self._server = server
        self._reached = reached
        self._bindings: Bindings | None = None
        self._subscribers: int | None = None
        # Those that an earlier visit showed not to subscribe. Redis keeps their bindings.
        self._killed: set[str] = set()
        self._bound = task_queues.BoundQueues(server)
        self._is_queue_list_cut = False
        self._clients_obstacle: str | None = None
        self._unacked_obstacle: str | None = None
        self._unread_queues: set[str] = set()
        self._had_unacked: set[str] = set()
        self._limits: Limits | None = None

    def unchecked(self) -> dict[str, str]:
        found = {}
        cut = "too many have messages" if self._is_queue_list_cut else None
        if why := self._bound.obstacle or cut:
            found["unconsumed-queue"] = f"for some queues, because {why}: name them with -Q or -A"
        if self._clients_obstacle:
            found["not-consuming"] = f"while its queue is empty, because {self._clients_obstacle}"
            found["stalled-monitor"] = f"because {self._clients_obstacle}"
        if self._unread_queues:
            found["full-pool"] = f"on queue {some(self._unread_queues)}, which LLEN cannot read"
        if self._unacked_obstacle:
            found["stranded-tasks"] = found["repeated-task"] = f"because {self._unacked_obstacle}"
        if self._limits is None:
            found["broker-limit"] = "because INFO was refused (+info)"
        return found

    def listing(self) -> list[Event]:
        with failing_as_lost():
            self._limits = limits.read(self._server)
        return [self._limits] if self._limits else []

    def require_connections(self, workers: int) -> None:
        if not (self._limits and self._limits.max_clients):
            return
        free = max(self._limits.max_clients - self._limits.clients, 0)
        needed = CONNECTIONS_FOR_A_REPLY * workers
        if free < needed:
            sign = (
                f"Redis has room for {counted(free, 'more connection')}, and the replies may need"
            )
            raise Unsafe(Refusal.CONNECTIONS, f"{sign} {needed:,}")

    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        with failing_as_lost():
            listed = keys.bindings(self._server, t)
            subscribers = self._subscribers = self._subscribed_workers()
        self.unanswered = None
        self.lists_workers = listed is not None
        self._bindings = listed and replace(listed, source=Source.PUBLISH, subscribers=subscribers)
        return [self._bindings] if self._bindings else []

    def reached(self, answered: Collection[str], duplicates: int) -> list[Event]:
        listed = self._bindings
        if self._subscribers is not None:
            self.unanswered = max(self._subscribers - duplicates - len(answered), 0)
        if listed is None or listed.subscribers is None:
            return []
        # Processes that share a name have one binding, and would hide a worker that was killed.
        names = max(listed.subscribers - duplicates, 0)
        if names >= len(listed.workers):
            return _with_mailboxes(listed.workers, listed.t)
        events: list[Event] = [replace(listed, subscribers=names)] if duplicates else []
        unheard = set(listed.workers).difference(answered)
        self._killed = unheard if names <= len(answered) else unheard & self._killed
        others = [name for name in listed.workers if name not in self._killed]
        return events + _with_mailboxes(others, listed.t) if names == len(others) else events

    def _subscribed_workers(self) -> int | None:
        try:
            # Workers subscribe by pattern, and taps by name.
            taps = {c.decode(): n for c, n in self._server.client.pubsub_numsub(*self._reached)}
        except ResponseError:
            taps = dict.fromkeys(self._reached, 1)
        counts = [n - taps[channel] for channel, n in self._reached.items() if n > taps[channel]]
        # A worker may subscribe to both of Sentinel's spellings, so two counts cannot be added.
        return sum(counts) if len(counts) < 2 else None

    def waiting_queues(
        self, skipped: Collection[str], likely: Collection[str], exchanges: Collection[str]
    ) -> list[str]:
        server = self._server
        with failing_as_lost():
            bound = self._bound.find({*exchanges, *likely})
            others = task_queues.lengths(server, sorted(bound.union(likely).difference(skipped)))
            waiting = [queue for queue, by_key in others.items() if any(by_key.values())]
            self._is_queue_list_cut = len(waiting) > MAX_WAITING_QUEUES
            return [
                queue
                for queue in waiting[:MAX_WAITING_QUEUES]
                if task_queues.depth(server, queue, others[queue]).has_tasks is not False
            ]

    def queues(
        self, routing_keys: Mapping[str, str], named: Sequence[str], stats: Mapping[str, Reply]
    ) -> list[Event]:
        server = self._server
        with failing_as_lost():
            held, unsure = self._unacked(routing_keys, stats)
            # A queue whose only worker was killed may have nothing but unacked tasks.
            # It is looked at once more when they have gone, to show that.
            others = sorted({*(held or ()), *self._had_unacked} - routing_keys.keys())
            self._had_unacked = set(held or ())
            self._is_queue_list_cut |= len(others) > MAX_WAITING_QUEUES
            queues = [*routing_keys, *others[:MAX_WAITING_QUEUES]]
            found = task_queues.lengths(server, queues)
            events: list[Event] = [task_queues.depth(server, *one) for one in found.items()]
        self._unread_queues = set(queues) - found.keys()
        if self._bound.has_other_fleet:
            text = "Another fleet has mailboxes in this db, so its queues may be among these."
            events.append(Note(time.time(), Source.SCAN, "other fleet", text))
        if held is not None:
            events += [unacked.depth(q, held.get(q, ())) for q in queues if q not in unsure]
        if unknown := unsure.intersection(queues):
            self._unacked_obstacle = f"the tasks of queue {some(unknown)} cannot be told apart"
            text = (
                f"The unacked count of queue {some(unknown)} is not known: Redis keeps a task's "
                "routing key, and some of those lead to no single queue."
            )
            events.append(Note(time.time(), Source.UNACKED, "unacked", text))
        return events

    def _unacked(
        self, routing_keys: Mapping[str, str], stats: Mapping[str, Reply]
    ) -> tuple[dict[str, list[unacked.Entry]] | None, set[str]]:
        """As `unacked.by_queue`, but None if some would be missing."""
        self._unacked_obstacle = None
        ours = unacked.hash_name(self._server)
        if not all(one.facts and one.facts.unacked_key == ours for one in stats.values()):
            self._unacked_obstacle = "a worker has another unacked_key, or ack_emulation off"
            return None, set()
        try:
            return unacked.by_queue(self._server, routing_keys)
        except unacked.Unread as why:
            self._unacked_obstacle = f"the unacked tasks were not read: {why}"
            return None, set()

    def connections(self, polled_within_s: float) -> list[Event]:
        server = self._server
        with failing_as_lost():
            listed = clients.list_clients(server)
            if listed is None:
                self._clients_obstacle = "CLIENT LIST was refused (+client|list)"
                return []
            self._clients_obstacle = None
            return [
                clients.pollers(server, listed, polled_within_s),
                clients.event_backlogs(server, listed),
            ]

    def find_task(self, task_id: str, routing_keys: Mapping[str, str]) -> Trail:
        with failing_as_lost():
            return task_search.find(self._server, task_id, routing_keys)


def _with_mailboxes(workers: Sequence[str], t: float) -> list[Event]:
    return [Mailbox(t, Source.PUBLISH, name, exists=True) for name in workers]
