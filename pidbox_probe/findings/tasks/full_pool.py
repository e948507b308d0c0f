"""Every slot of a queue's workers is busy, and tasks wait. It says what runs. From `doctor`.

Info while the pools finish tasks. A warning when they have finished none for 5 minutes, or for the
time that `--stuck-after` gives. The age of the newest running task shows that in one visit. It
stays info if no waiting task can be seen: the queue is empty, and the workers' reserved tasks
cannot be counted.
"""

from collections import Counter
from collections.abc import Iterator

from ...events import Tasks
from ...fleet.progress import Progress
from ...protocol.text import counted, period, some
from ..detector import Shared
from ..states import account
from ..states.queue_log import QueueAccount
from ..states.visit import Visit
from ..visit_detector import Case, VisitDetector


class FullPool(VisitDetector):
    id = "full-pool"
    title = "Every slot is busy, and tasks wait"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        # By worker, pid and count of started tasks, when that was first seen.
        self._counted_since: dict[tuple[str, int | None, int], float] = {}

    def cases(self, visit: Visit) -> Iterator[Case]:
        self._counted_since = {
            _count(one): self._counted_since.get(_count(one), one.after.t)
            for one in visit.workers.values()
        }
        named: set[str] = set()
        for queue, one in sorted(self.queues.accounts.items(), key=lambda it: not it[1].backlog):
            workers = [w for w in visit.workers_of(queue) if w.active or not w.standby_queues]
            is_waiting = one.ready.account.state in (
                account.POOL_FULL,
                account.FLOWING,
                account.EMPTY,
            )
            if not (is_waiting and workers and all(w.is_full for w in workers)):
                continue
            is_still = min(map(self._still_s, workers)) >= visit.stuck_after_s
            # An empty queue adds nothing about workers that another queue's finding names.
            names = {w.name for w in workers}
            if one.backlog or (is_still and visit.unacked(queue) is None and not names <= named):
                named |= names
                yield self._case(queue, one, workers, visit)

    def _still_s(self, worker: Progress) -> float:
        """A full pool starts a task whenever it finishes one."""
        if worker.has_started_tasks:
            return 0.0
        watched_s = max(worker.after.t - self._counted_since[_count(worker)], worker.seconds)
        t, running = _running(worker)
        return max(t - running.newest_start, watched_s) if running.newest_start else watched_s

    def _case(self, queue: str, one: QueueAccount, workers: list[Progress], visit: Visit) -> Case:
        still_s = min(map(self._still_s, workers))
        is_stuck = still_s >= visit.stuck_after_s
        lists = list(map(_running, workers))
        running = sum((Counter(tasks.by_name) for _, tasks in lists), Counter[str]())
        ages = [t - tasks.oldest_start for t, tasks in lists if tasks.oldest_start]
        slots = sum(w.slots for w in workers)
        names = [w.name for w in workers]
        what = some(f"{name} x{count}" for name, count in running.items()) or "tasks"
        oldest = f", the oldest for {period(max(*ages, 0))}" if ages else ""
        progress = f"None has finished for {period(still_s)}." if still_s else "Tasks do finish."
        waiting = f"Tasks that wait for a slot: {one.backlog:,}."
        if not one.backlog:
            waiting = "More tasks may wait inside the workers, which could not be checked."
        return Case(
            "warning" if is_stuck and one.backlog else "info",
            queue,
            summary=f"{waiting} {some(names)}, with "
            f"{counted(slots, 'slot')}, {'runs' if len(names) == 1 else 'run'} {what}{oldest}. "
            f"{progress}",
            evidence={
                "waiting": one.backlog,
                "workers": names[:20],
                "slots": slots,
                "running": dict(running),
                "oldest_running_s": round(max(ages), 1) if ages else None,
                "nothing_finished_s": round(still_s, 1),
                "stuck_after_s": visit.stuck_after_s,
            },
            remedy=_remedy(is_stuck, visit),
            title="Every slot is busy, and no task finishes" if is_stuck else None,
        )


def _running(worker: Progress) -> tuple[float, Tasks]:
    """Its own clock's time at the second look, and the tasks that it last listed."""
    tasks = worker.after.running or worker.before.running or Tasks()
    return worker.before.clock_t + worker.seconds, tasks


def _count(worker: Progress) -> tuple[str, int | None, int]:
    return worker.name, worker.after.stats.pid, worker.after.activity.started


def _remedy(is_stuck: bool, visit: Visit) -> str:
    more = "start another worker of the same app for this queue"
    if not is_stuck:
        return (
            f"If they must start sooner, {more}. This becomes a warning when no task has finished "
            f"for {period(visit.stuck_after_s)} (--stuck-after)."
        )
    return (
        "Find what the running tasks wait for, such as a lock, a call with no timeout, or the "
        f"result of another task. Meanwhile, {more}: it takes those that are still in the queue.\n"
        "A warm shutdown would wait for these tasks, and a kill loses those that were acked early. "
        "Give such tasks a timeout. If they are meant to run this long, raise --stuck-after."
    )
