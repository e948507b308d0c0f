"""Read-only looks at a broker. A look creates nothing, and reaches no worker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from ..events import Event, Reply


class Survey(ABC):
    """Each look returns what it saw as events. One that the broker cannot offer returns none."""

    def listing(self) -> list[Event]:
        """What the broker lists of its own accord, before anything is sent."""
        return []

    @abstractmethod
    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        """Who should answer the broadcast that was just sent, at `t`."""

    def mailboxes(self, workers: Sequence[str]) -> list[Event]:
        """Whether these workers still have a mailbox."""
        return []

    @abstractmethod
    def queues(self, routing_keys: Mapping[str, str], named: Sequence[str]) -> list[Event]:
        """The depth of each queue. The user asked for those that are `named`."""

    def safe_to_list_held(self, stats: Mapping[str, Reply]) -> set[str] | None:
        """The workers that can serialize every task that they hold. None if that cannot be seen."""
        return None
