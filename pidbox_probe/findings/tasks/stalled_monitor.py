"""A reader of Celery's events, such as Flower, has stalled or died, and its events pile up.

A warning, which is active while they do. On RabbitMQ this needs `--management-url`, and 100 waiting
events if the queue still has a consumer. On Redis it needs CLIENT LIST, and shows only once the
network's own buffers, some megabytes, are full.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...advice.remedy import remedy
from ...bounded import Recent
from ...events import Backlog, EventBacklogs
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...protocol.text import counted, duration, shell, size
from ..detector import Detector, Shared
from ..finding import Finding

MIN_MESSAGES = 100
MIN_LASTING_S = 3.0
# A message TTL makes a full queue rise and fall, so it counts as catching up only below this.
CATCHING_UP = 0.5


@dataclass
class _Behind:
    unit: str
    backlog: Backlog
    seen: Occurrences
    has_ended: bool = False


class StalledMonitor(Detector):
    id = "stalled-monitor"
    title = "A monitor does not read its events"
    clears_after_s = 0.0
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        # Those that were behind at the latest look, and since when.
        self._suspects: dict[str, tuple[Backlog, float]] = {}
        self._behind: Recent[str, _Behind] = self.table()

    def on_event_backlogs(self, event: EventBacklogs) -> None:
        self._suspects = {
            reader: self._suspects.get(reader, (backlog, event.t))
            for reader, backlog in event.readers.items()
            if event.unit == "bytes" or backlog.consumers == 0 or backlog.waiting >= MIN_MESSAGES
        }
        for reader, behind in self._behind.items():
            behind.has_ended |= reader not in self._suspects
        for reader, (first, since_t) in self._suspects.items():
            backlog = event.readers[reader]
            if event.t - since_t >= MIN_LASTING_S and backlog.waiting > CATCHING_UP * first.waiting:
                old = self._behind.get(reader) or _Behind("", backlog, NEVER, has_ended=True)
                seen = old.seen.again(since_t) if old.has_ended else old.seen
                self._behind[reader] = _Behind(event.unit, backlog, seen.until(event.t))

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for reader, one in sorted(self._behind.items(), key=lambda item: -item[1].backlog.waiting):
            yield self.finding(
                "warning",
                reader,
                summary=_summary(one),
                evidence={one.unit: one.backlog.waiting, "consumers": one.backlog.consumers},
                remedy=_remedy(reader, one, snapshot.locator),
                seen=one.seen,
                lasts=not one.has_ended,
            )


def _summary(one: _Behind) -> str:
    start, end = one.seen.spans[-1]
    behind = f"has been behind for {duration(end - start)}"
    if one.unit == "bytes":
        return (
            f"Redis holds {size(one.backlog.waiting)} for this subscriber, which {behind}. That "
            "counts towards maxmemory. Redis does not say what it subscribes to."
        )
    reader = f"Its consumer {behind}." if one.backlog.consumers else "It has no consumer."
    return f"This queue of events holds {counted(one.backlog.waiting, 'message')}. {reader}"


def _remedy(reader: str, one: _Behind, locator: tuple[str, ...]) -> str:
    if one.unit == "bytes":
        # Workers subscribe in the same way, and one that loses its connection may stay deaf.
        return (
            f"Find the process that connects from {reader}. If it is a monitor, restart it. If it "
            "is a worker, leave it connected: it may only be busy."
        )
    if one.backlog.consumers:
        return remedy(
            "Restart the monitor. On the broker's host, this shows its connection:",
            shell("rabbitmqctl", "list_consumers", *locator, "queue_name", "channel_pid"),
        )
    gone = "Its monitor is gone, and a new monitor will not reuse this queue."
    if not locator:
        return f"{gone} Delete this one."
    return remedy(
        f"{gone} To remove this one, on the broker's host:",
        shell("rabbitmqctl", "delete_queue", *locator, reader, "--if-unused"),
    )
