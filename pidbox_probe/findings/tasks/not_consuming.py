"""A worker answers and lists a queue, but takes no tasks from it. An error, from `doctor`.

RabbitMQ counts fewer consumers than workers that list the queue; or tasks wait while the worker has
room for them; or too few connections ask Redis for a task. If the counts do not show which worker
is stuck, the finding lists the candidates. It is active until the consumer is back or the worker is
gone.

This can be a false alarm, so do not kill the worker. Restart it through its supervisor, with a warm
shutdown that lets its tasks end.
"""

from collections.abc import Iterator

from ...advice import steps
from ...fleet.snapshot import Snapshot
from ..detector import Detector, Shared
from ..finding import Finding
from .stuck import Fault
from .stuck_log import StuckLog


class NotConsuming(Detector):
    id = "not-consuming"
    title = "A worker answers but takes no tasks"
    clears_after_s = 0.0
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._log = shared.one(StuckLog)
        self._tables.append(self._log.faults)

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for one in self._log.of_kind(self.id):
            fault = one.fault
            unnamed = "" if fault.is_named else " The broker does not say which worker is stuck."
            yield self.finding(
                "error",
                one.subject,
                summary=fault.sign + unnamed,
                evidence=one.evidence,
                remedy=_remedy(fault, snapshot),
                seen=one.seen,
                lasts=not one.has_ended,
            )


def _remedy(fault: Fault, snapshot: Snapshot) -> str:
    restart = steps.warm_restart(snapshot.transport)
    if not fault.is_named:
        step = f"Do this for one worker at a time. {restart}"
        if snapshot.abilities.has_management_api and "stalled-monitor" in snapshot.visits.unchecked:
            step += " Or first run `probe doctor` with --management-url, which names the stuck one."
        return step
    if fault.figures.get("consumers") != 0:
        return restart
    return (
        f"{restart}\nIf this is a classic queue, and the app never cancels its own consumer, a "
        f"liveness check can find this fault. {steps.liveness_check(snapshot, '--consuming')}"
    )
