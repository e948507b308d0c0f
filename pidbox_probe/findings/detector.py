"""What every detector has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar, cast

from ..bounded import Recent
from ..calls.model import Listener
from ..events import Command
from ..fleet.model import Fleet
from ..fleet.occurrences import Occurrences
from ..fleet.snapshot import Snapshot
from .finding import Finding, Severity

MAX_SUBJECTS = 200
# Comparing names is slow, so the nearest one is sought among this many.
MAX_COMPARED_NAMES = 2000

_L = TypeVar("_L", bound=Listener)


class Shared:
    """Makes one listener of each class, for all that ask for it."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._made: dict[object, Listener] = {}

    def one(self, kind: "Callable[[Shared], _L]") -> _L:
        if kind not in self._made:
            self._made[kind] = kind(self)
            self.fleet.subscribe(self._made[kind])
        return cast(_L, self._made[kind])


class Detector(Listener, ABC):
    """All of one finding: its rule, its state and its words.

    It has the hooks of `Listener` that it needs, or none. It reads the fleet's state from
    `self.fleet`, and gets another detector from `shared.one(ItsClass)`.
    """

    id: ClassVar[str]
    title: ClassVar[str]
    # A finding is active until so much time has been watched since it was last seen.
    clears_after_s: ClassVar[float] = 120.0
    # Whether it can be checked only while every reply is visible.
    needs_replies: ClassVar[bool] = False
    # How many of its findings are listed at most. Yield the worst first.
    most_listed: ClassVar[int] = MAX_SUBJECTS

    def __init__(self, shared: Shared) -> None:
        self.fleet = shared.fleet
        self._tables: list[Recent[Any, Any]] = []

    @abstractmethod
    def findings(self, snapshot: Snapshot, since: float) -> Iterable[Finding]:
        """It must change no state. A report asks since 0, and a service since a moment ago.

        Those that are no longer active are taken out for the service. So `since` matters only
        where a finding's figures or severity depend on the time that it covers.
        """

    @classmethod
    def held_after_restart_s(cls, finding: Finding) -> float:
        """How long the alert of an earlier process holds, if this one does not find it again."""
        return cls.clears_after_s

    def table(self, limit: int = MAX_SUBJECTS) -> Recent[Any, Any]:
        """State by subject, whose evictions the report will mention."""
        self._tables.append(Recent(limit))
        return self._tables[-1]

    @property
    def evicted(self) -> int:
        return sum(table.evicted for table in self._tables)

    def once_more(
        self, seen: Occurrences, t: float, command: Command | None = None, count: int = 1
    ) -> Occurrences:
        """It begins a new episode if the finding had cleared by then."""
        return seen.plus(t, command, count, apart_s=self.clears_after_s)

    def finding(
        self,
        severity: Severity,
        subject: str,
        *,
        summary: str,
        evidence: dict[str, Any],
        remedy: str,
        seen: Occurrences,
        lasts: bool = False,
        key: str | None = None,
        title: str | None = None,
    ) -> Finding:
        """One that `lasts` is a state, which is active until something shows that it has ended.

        Give a `key` where the subject may change, or where two findings can share it, and a
        `title` where the detector's own would mislead.
        """
        return Finding(
            id=self.id,
            severity=severity,
            subject=subject,
            summary=summary,
            evidence=evidence,
            remedy=remedy,
            title=title or self.title,
            key=f"{self.id}/{key or subject}",
            first_seen=seen.first_t,
            last_seen=seen.last_t,
            active=lasts,
            calls=seen.calls,
            episodes=seen.episodes(lasts=False),
        )
