"""How a lesson's recording opens. Its workers note all that happens, so it needs no real tap."""

import time

from ..brokers.tap import Session
from ..events import Coverage, Started
from . import embedded
from .venue import Venue
from .worker import SOURCE


def opening(venue: Venue) -> tuple[Started, Coverage]:
    t = time.time()
    broker = venue.broker
    where = (
        (broker.transport, str(broker.endpoints[0]))
        if broker
        else (embedded.DRIVER, "the embedded broker")
    )
    coverage = Coverage(t, SOURCE, True, "observed", "complete", ("tap", "the workers"))
    return Started(t, SOURCE, *where, venue.namespace), coverage


class EmbeddedSession(Session):
    """Stands where the playground's recorder expects a tap."""

    def __init__(self, venue: Venue) -> None:
        super().__init__()
        self._venue = venue

    def open(self) -> Started:
        started, coverage = opening(self._venue)
        self.announce(coverage)
        return started

    def poll(self, timeout_s: float) -> None:
        time.sleep(timeout_s)

    def drain(self) -> None:
        pass

    def close(self) -> None:
        pass

    @property
    def heard(self) -> float:
        return time.time()

    @property
    def awaits_roster(self) -> bool:
        return False
