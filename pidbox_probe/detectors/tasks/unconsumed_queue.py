"""Tasks wait in a queue that no worker consumes. It gives the nearest consumed name. From `doctor`.

An error. Info if a worker has just started or stopped or, on Redis, if a worker that could not be
asked may consume it. It is active until the queue is consumed or empty.
"""

from collections.abc import Iterator
from difflib import get_close_matches

from ...accounting.occurrences import between
from ...accounting.snapshot import Snapshot
from ...protocol.text import counted, shell, some
from ..detector import Detector
from ..finding import Finding, remedy

MAX_COMPARED_NAMES = 2000


class UnconsumedQueue(Detector):
    id = "unconsumed-queue"
    title = "Tasks wait in a queue that no worker consumes"
    clears_after_s = 0.0
    most_listed = 20

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        consumed = [name for name, row in snapshot.queues.items() if row.workers]
        worst_first = sorted(
            snapshot.health.unconsumed,
            key=lambda one: (one.has_ended, bool(one.doubt), -(one.depth.ready or 0)),
        )
        for rank, one in enumerate(worst_first):
            queue = one.depth.queue
            others = [name for name in consumed[:MAX_COMPARED_NAMES] if name != queue]
            # Comparing names is slow, and the rest are not listed.
            nearest = get_close_matches(queue, others) if rank < self.most_listed else []
            ready = counted(one.depth.ready or 0, "task")
            yield self.finding(
                "info" if one.doubt else "error",
                queue,
                summary=f"It holds {ready}, and no worker lists it. "
                f"{one.doubt or _instead(nearest, others, snapshot)}",
                evidence={"ready": one.depth.ready, "nearest": nearest, "consumed": others[:20]},
                remedy=_remedy(queue, nearest, snapshot),
                seen=between(one.first_t, one.last_t),
                lasts=not one.has_ended,
            )


def _instead(nearest: list[str], consumed: list[str], snapshot: Snapshot) -> str:
    if nearest:
        return f"The nearest consumed name is {nearest[0]}."
    if consumed:
        return f"The workers consume {some(consumed)}."
    if any(row.work.queues == () for row in snapshot.workers.values()):
        return "The workers list no queue at all, as after cancel_consumer."
    return "No worker answered."


def _remedy(queue: str, nearest: list[str], snapshot: Snapshot) -> str:
    running = sorted(name for name, row in snapshot.workers.items() if row.work.queues is not None)
    if not running:
        return remedy(
            "Start a worker for it:", shell("celery", "-A", "proj", "worker", "-Q", queue)
        )
    worker = min(snapshot.queues[nearest[0]].workers) if nearest else running[0]
    lasting = (
        f"If {nearest[0]} was meant, correct task_routes or the caller's queue."
        if nearest
        else "To make that last, add it to the worker's -Q."
    )
    step = remedy(
        "Let a worker that knows these tasks consume it, until that worker restarts:",
        shell("celery", "-A", "proj", "control", "add_consumer", queue, "-d", worker),
    )
    return f"{step}\n{lasting}"
