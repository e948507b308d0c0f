"""Tasks wait in a queue that no worker consumes. It gives the nearest consumed name. From `doctor`.

An error. Info for its first 60 s if a worker has just started or stopped, and for 10 minutes if its
worker seems to be shutting down. On Redis, also info if a worker that could not be asked may
consume it. It is active until the queue is consumed or empty.

On Redis it also says which running workers have registered the queue's next task.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from ...advice.running_workers import running_workers
from ...bounded import Recent
from ...events import Looked, QueueDepth
from ...fleet.looks import Look
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import DEPLOY_S, LONGEST_PAUSE_S
from ...protocol.text import counted, period, shell, some
from ..detector import MAX_COMPARED_NAMES, Detector, Shared
from ..finding import Finding
from ..states.holders import DRAINING
from ..states.queue_log import QueueLog
from . import stuck

MAX_QUEUES = 1000


class _Unconsumed(NamedTuple):
    """`doubt` says who might consume it all the same."""

    depth: QueueDepth
    seen: Occurrences
    doubt: str | None
    has_ended: bool = False


class UnconsumedQueue(Detector):
    id = "unconsumed-queue"
    title = "Tasks wait in a queue that no worker consumes"
    clears_after_s = 0.0
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._queues: Recent[str, _Unconsumed] = self.table(MAX_QUEUES)
        self._log = shared.one(QueueLog)

    def on_looked(self, looked: Looked) -> None:
        look = self.fleet.looks.ended
        self._end_served(look, has_all_queues=self.id not in looked.unchecked)
        visit = self.fleet.looks.visits
        for depth in stuck.unconsumed(visit.first, look) if looked.is_second else ():
            old = self._queues.get(depth.queue) or _Unconsumed(depth, NEVER, None, has_ended=True)
            seen = old.seen.again(visit.first_t) if old.has_ended else old.seen
            doubt = self._who_might_consume(depth, visit.first, seen.spans[-1][0], looked.t)
            # A worker that comes or goes does not undo what was certain.
            was_certain = not (old.has_ended or old.doubt)
            self._queues[depth.queue] = _Unconsumed(
                depth, seen.until(looked.t), None if was_certain else doubt
            )

    def _end_served(self, look: Look, has_all_queues: bool) -> None:
        listed = look.workers_by_queue()
        for queue, one in list(self._queues.items()):
            depth = look.queues.get(queue)
            is_served = (depth.ready == 0 or depth.consumers) if depth else has_all_queues
            if not one.has_ended and (is_served or queue in listed):
                self._queues[queue] = one._replace(has_ended=True)

    def _who_might_consume(
        self, depth: QueueDepth, look: Look, since_t: float, t: float
    ) -> str | None:
        workers = self.fleet.workers
        if t - min(workers.announced_t, since_t) < DEPLOY_S:
            return (
                "A worker has just started or stopped, so a deploy may be under way. After "
                f"{period(DEPLOY_S)} this is an error."
            )
        held = self._log.accounts[depth.queue].unacked
        if t - since_t < LONGEST_PAUSE_S and any(entry.account == DRAINING for entry in held):
            return (
                "Some of its tasks are unacked, so its worker may be shutting down. Under --watch, "
                f"this is an error after {period(LONGEST_PAUSE_S)}."
            )
        # RabbitMQ has counted its consumers, and Redis cannot.
        if depth.consumers is not None:
            return None
        if depth.has_tasks is None:
            return (
                "The list might not be a Celery queue. To check, probe's Redis user needs +lindex."
            )
        # A worker whose remote control is off is an outsider.
        running = workers.present().union(filter(workers.is_there, workers.outsiders()))
        if unasked := [
            name for name in running - look.workers.keys() if not workers.of(name).is_beat
        ]:
            return f"It may be the queue of {some(unasked)}, which did not answer."
        if self._log.has_other_fleet:
            return "It may be the queue of another fleet in this db."
        return None

    def _who_has(self, task: str | None, snapshot: Snapshot) -> list[str] | None:
        """The running workers that have registered it. None unless that is known."""
        # `registered` leaves out Celery's own tasks.
        if task is None or task.startswith("celery."):
            return None
        looks = self.fleet.looks.latest.workers
        known = {n: looks[n].task_names if n in looks else None for n in running_workers(snapshot)}
        having = [name for name, tasks in known.items() if tasks and task in tasks]
        return having or (None if None in known.values() else [])

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        consumed = [name for name, row in snapshot.queues.items() if row.workers]
        worst_first = sorted(
            self._queues.values(),
            key=lambda one: (one.has_ended, bool(one.doubt), -(one.depth.ready or 0)),
        )
        for rank, one in enumerate(worst_first):
            queue = one.depth.queue
            others = [name for name in consumed[:MAX_COMPARED_NAMES] if name != queue]
            # Comparing names is slow, and the rest are not listed.
            is_listed = rank < self.most_listed
            nearest = get_close_matches(queue, others) if is_listed else []
            task = one.depth.next_task
            having = self._who_has(task, snapshot) if is_listed else None
            ready = counted(one.depth.ready or 0, "task")
            nobody = "no worker that answered" if one.doubt else "no worker"
            yield self.finding(
                "info" if one.doubt else "error",
                queue,
                summary=f"It holds {ready}, and {nobody} consumes it. "
                f"{one.doubt or _instead(nearest, others, snapshot)}",
                evidence={
                    "ready": one.depth.ready,
                    "nearest": nearest,
                    "consumed": others[:20],
                    "next_task": task,
                    "registered_on": having and having[:20],
                },
                remedy=_remedy(queue, nearest, _running_workers_step(task, having, snapshot)),
                seen=one.seen,
                lasts=not one.has_ended,
            )


def _instead(nearest: list[str], consumed: list[str], snapshot: Snapshot) -> str:
    if nearest:
        return f"The most similar queue that has a worker is {nearest[0]}."
    if consumed:
        return f"The workers consume {some(consumed)}."
    if any(row.work.queues == () for row in snapshot.workers.values()):
        return "The workers list no queue at all, as after cancel_consumer."
    return "No worker answered."


def _remedy(queue: str, nearest: list[str], running_workers_step: str) -> str:
    own_worker = (
        f"Start the worker that is meant for this queue, with {shell(queue)} among its -Q. It must "
        "have these tasks registered: a worker discards a task that it does not know. If it has "
        "crashed, read its log first: a task that crashed it will crash the next worker too."
    )
    mistyped = (
        f"If these tasks belong in {nearest[0]}, correct their route. The tasks that wait "
        "here still need a worker."
        if nearest
        else ""
    )
    return "\n".join(filter(None, [own_worker, running_workers_step, mistyped]))


def _running_workers_step(task: str | None, having: list[str] | None, snapshot: Snapshot) -> str:
    """Only the next task was seen, so no running worker is known to be fit for the whole queue."""
    if not running_workers(snapshot):
        return ""
    if having == []:
        return (
            "Do not give this queue to a running worker. None of them knows its next task, "
            f"{task}, so they would discard it."
        )
    known = "It is not known whether the running workers have these tasks."
    if having:
        known = (
            f"Its next task, {task}, is registered on {some(having)}. The other tasks were not "
            "checked."
        )
    return (
        f"{known} Add this queue to a worker's -Q only if that worker knows all of these tasks, "
        "and none of them crashes a worker."
    )
