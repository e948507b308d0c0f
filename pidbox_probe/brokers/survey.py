"""Read-only looks at a broker. A look creates nothing, and reaches no worker."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..events import Event, QueueDepth, Reply


@dataclass(frozen=True)
class WorkerProfile:
    """What a worker said of itself, by which a broker's connection may be matched to it."""

    queues: frozenset[str]
    concurrency: int | None
    prefetch_count: int | None
    active: int | None
    pool: str | None = None


class Survey(ABC):
    """Each look returns what it saw as events. One that the broker cannot offer returns none."""

    # Whether it shows every worker, also one that neither answers nor sends heartbeats.
    lists_workers = True
    # Whether RabbitMQ lets a worker raise its prefetch, as it does for each task with an ETA.
    has_global_qos = False

    def unchecked(self) -> dict[str, str]:
        """By the id of a finding, what the last looks could not show, and what would show it."""
        return {}

    def listing(self) -> list[Event]:
        """What the broker lists of its own accord, before anything is sent."""
        return []

    @abstractmethod
    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        """Who should answer the broadcast that was just sent, at `t`."""

    def reached(self, answered: Collection[str], duplicates: int) -> list[Event]:
        """Who got that broadcast. `duplicates` replies came under a name that had answered."""
        return []

    def mailboxes(self, workers: Sequence[str]) -> list[Event]:
        """Whether these workers still have a mailbox."""
        return []

    @abstractmethod
    def waiting_queues(
        self, skipped: Collection[str], likely: Collection[str], exchanges: Collection[str]
    ) -> list[str]:
        """The other task queues in which messages wait, and that may have no consumer.

        It tries those that are `likely`, and all that the broker lists. Workers use `exchanges`.
        """

    @abstractmethod
    def queues(
        self, routing_keys: Mapping[str, str], named: Sequence[str], stats: Mapping[str, Reply]
    ) -> list[Event]:
        """The depth of each queue. The user asked for those that are `named`."""

    @abstractmethod
    def glance(self, queues: Sequence[str]) -> list[QueueDepth]:
        """The depths that one small request for each queue shows. A refused one is left out."""

    def unacked_in_all(self, stats: Reply) -> int | None:
        """A count that includes all that this worker holds, if one small request shows it."""
        return None

    @abstractmethod
    def connections(self, polled_within_s: float) -> list[Event]:
        """Who waits for tasks, or has asked for one so lately, and who is behind with events."""

    def consuming(self, workers: Mapping[str, WorkerProfile]) -> list[Event]:
        """The queues on which each worker has a consumer."""
        return []

    def held(self, workers: Mapping[str, WorkerProfile]) -> list[Event]:
        """How many messages each worker has not acked."""
        return []

    def safe_to_list_held(self, stats: Mapping[str, Reply]) -> set[str] | None:
        """The workers that can serialize every task that they hold. None if that cannot be seen."""
        return None
