"""Read-only looks at a broker. A look creates nothing, and reaches no worker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..events import Event, Reply


@dataclass(frozen=True)
class WorkerProfile:
    """What a worker said of itself, by which a broker's connection may be matched to it."""

    queues: frozenset[str]
    concurrency: int | None
    prefetch_count: int | None
    active: int | None


class Survey(ABC):
    """Each look returns what it saw as events. One that the broker cannot offer returns none."""

    # Whether it shows every worker, also one that neither answers nor sends heartbeats.
    lists_workers = True

    def listing(self) -> list[Event]:
        """What the broker lists of its own accord, before anything is sent."""
        return []

    @abstractmethod
    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        """Who should answer the broadcast that was just sent, at `t`."""

    def reached(self, duplicates: int) -> list[Event]:
        """Who got that broadcast, given how many replies came under a name that had answered."""
        return []

    def mailboxes(self, workers: Sequence[str]) -> list[Event]:
        """Whether these workers still have a mailbox."""
        return []

    @abstractmethod
    def queues(self, routing_keys: Mapping[str, str], named: Sequence[str]) -> list[Event]:
        """The depth of each queue. The user asked for those that are `named`."""

    def held(self, workers: Mapping[str, WorkerProfile]) -> list[Event]:
        """How many messages each worker has not acked."""
        return []

    def safe_to_list_held(self, stats: Mapping[str, Reply]) -> set[str] | None:
        """The workers that can serialize every task that they hold. None if that cannot be seen."""
        return None
