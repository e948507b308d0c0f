"""Chooses the queues that `doctor` looks at."""

from collections.abc import Iterable, Sequence

from ..bounded import Recent
from ..brokers.survey import Survey
from ..events import Facts

MAX_REMEMBERED = 1000


class QueueChoice:
    """Those that workers list or the user `named`, and any other task queue that has messages.

    `routed` are the app's. They count only while messages wait in them, as do the `default` queue
    and those that a worker listed at an earlier visit.
    """

    def __init__(self, named: Sequence[str], routed: Sequence[str], default: str) -> None:
        self._named = named
        self._default = default
        self._routed = routed
        self._once_listed: Recent[str, None] = Recent(MAX_REMEMBERED)
        self._waited: list[str] = []

    def choose(self, survey: Survey, listed: Iterable[Facts], has_workers: bool) -> dict[str, str]:
        """Each with its binding key. `listed` are the replies to `active_queues`."""
        # One in which messages waited is looked at once more, to show that they have gone.
        always = [*self._named, *self._waited]
        if not (has_workers or self._named):
            always.append(self._default)
        queues = {queue: queue for queue in always}
        exchanges: set[str] = set()
        for facts in listed:
            queues |= facts.queues or {}
            exchanges.update(facts.exchanges)
            self._once_listed.update(dict.fromkeys(facts.queues or ()))
        likely = {self._default, *self._routed, *self._once_listed, *self._waited}
        skipped = queues.keys() - self._waited
        self._waited = survey.waiting_queues(skipped, likely, exchanges)
        return {queue: queue for queue in self._waited} | queues
