"""A worker answers and lists a queue, but takes no tasks from it. An error, from `doctor`.

RabbitMQ counts fewer consumers than workers that list the queue; or tasks wait while the worker has
room for them; or too few connections ask Redis for a task. Where the counts name no worker, the
subject says among which it is. It is active until the consumer is back or the worker is gone.
"""

from collections.abc import Iterator

from ...accounting.occurrences import between
from ...accounting.snapshot import Snapshot
from ...protocol.stuck import Fault
from ...protocol.text import shell
from .. import stuck_workers
from ..detector import Detector
from ..finding import Finding, remedy


class NotConsuming(Detector):
    id = "not-consuming"
    title = "A worker answers but takes no tasks"
    clears_after_s = 0.0
    most_listed = 20

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for one in stuck_workers.of_kind(self.id, snapshot):
            fault = one.fault
            unnamed = "" if fault.is_named else " The broker does not say which worker is stuck."
            yield self.finding(
                "error",
                stuck_workers.subject(fault),
                summary=fault.sign + unnamed,
                evidence=stuck_workers.evidence(fault),
                remedy=_remedy(fault, snapshot),
                seen=between(one.first_t, one.last_t),
                lasts=not one.has_ended,
            )


def _remedy(fault: Fault, snapshot: Snapshot) -> str:
    if fault.is_named:
        worker = fault.workers[0]
        step = remedy(
            "Restart it, since it does not notice that its consumer is gone. If a supervisor will "
            "start it again:",
            shell("celery", "-A", "proj", "control", "shutdown", "-d", worker),
        )
        return f"{step}\n{stuck_workers.liveness_advice(worker)}"
    if snapshot.transport == "rabbitmq" and "stalled-monitor" in snapshot.health.unchecked:
        return remedy(
            "Restart them one at a time, or first let the management API name the stuck one:",
            "probe doctor --management-url http://HOST:15672",
        )
    return remedy(
        "Restart them one at a time. Or send tasks, and see whose `total` stands still:",
        shell("celery", "-A", "proj", "inspect", "stats", "-d", ",".join(fault.workers[:20])),
    )
