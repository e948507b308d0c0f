"""A worker has taken tasks, and its pool starts none. An error.

`doctor` asked twice. The worker ran no task either time, and started none in between. A child that
is still starting, a rate limit and tasks with an ETA are ruled out first. It is active until the
worker starts a task or is gone. A child that hangs inside a task looks like a long task, and is not
found.

This can be a false alarm, so do not kill the worker. Restart it through its supervisor, with a warm
shutdown that lets its tasks end.
"""

from collections.abc import Iterator

from ...advice import steps
from ...fleet.snapshot import Snapshot
from ..detector import Detector, Shared
from ..finding import Finding
from .stuck_log import StuckLog


class StalledPool(Detector):
    id = "stalled-pool"
    title = "A worker's pool starts no tasks"
    clears_after_s = 0.0
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._log = shared.one(StuckLog)

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for one in self._log.of_kind(self.id):
            [worker] = one.fault.workers
            pid, _ = one.progress[worker]
            pool = snapshot.workers[worker].work.pool if worker in snapshot.workers else None
            yield self.finding(
                "error",
                worker,
                summary=one.fault.sign,
                evidence=one.evidence | {"pid": pid, "pool": pool},
                remedy=steps.warm_restart(snapshot.transport),
                seen=one.seen,
                lasts=not one.has_ended,
            )
