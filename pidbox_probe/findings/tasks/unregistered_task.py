"""The workers of one queue have different tasks. A worker discards a task that it does not know.

From `doctor`. A warning if such a task is seen in the queue, or was run from it, or if two of its
workers have no task in common. Info if the workers merely differ, as in a deploy that adds a task.

A task that no worker knows is discarded at once, and is seen only while a backlog holds it.
"""

from collections.abc import Iterator
from itertools import combinations

from ...fleet.progress import Progress
from ...fleet.thresholds import STARTING_S
from ...protocol.routing import queues_for
from ...protocol.text import some
from ..states.visit import Visit
from ..visit_detector import Case, VisitDetector

MAX_NAMES = 20
# Comparing every two is slow, so no more of a queue's different sets of tasks are compared.
MAX_KINDS = 20


class UnregisteredTask(VisitDetector):
    id = "unregistered-task"
    title = "A worker discards tasks that it does not know"

    def cases(self, visit: Visit) -> Iterator[Case]:
        tasks = {name: worker.before.task_names for name, worker in visit.workers.items()}
        for queue in self.queues.accounts:
            workers = visit.workers_of(queue)
            kinds: dict[frozenset[str], list[str]] = {}
            for one in workers:
                if (names := tasks[one.name]) is not None:
                    kinds.setdefault(names, []).append(one.name)
            if case := _case(queue, kinds, _sent_to(queue, workers, visit)):
                yield case


def _sent_to(queue: str, workers: list[Progress], visit: Visit) -> set[str]:
    """The tasks that are known to have been sent to this queue."""
    seen: set[str | None] = set()
    for depth in filter(None, (look.queues.get(queue) for look in (visit.first, visit.second))):
        seen.update([depth.next_task], (task.name for task in depth.unacked_sample or ()))
    # Every kind of worker has been there for so long.
    uptimes = {w.before.task_names: _uptime_s(w) for w in sorted(workers, key=_uptime_s)}
    oldest_s = min(uptimes.values(), default=0)
    for one in workers:
        running = one.before.running
        keys = one.before.binding_keys
        if one.queues == {queue}:
            seen.update(_run_since(one, oldest_s))
        if running and all(list(queues_for(key, keys)) == [queue] for key in running.by_queue):
            seen.update(task.name for task in running.running)
    # `registered` leaves out Celery's own tasks.
    return {name for name in seen if name and not name.startswith("celery.")}


def _uptime_s(worker: Progress) -> float:
    return worker.after.activity.uptime_s or 0


def _run_since(worker: Progress, seconds: float) -> set[str]:
    """The tasks that it has surely run in so long. Before that, a deploy may have removed one."""
    # The totals may also have shadow names, which are no tasks.
    names = set(worker.after.activity.task_names or ()).intersection(worker.before.task_names or ())
    if _uptime_s(worker) <= seconds + STARTING_S:
        return names
    return names.difference(worker.before.activity.task_names or names)


def _case(queue: str, kinds: dict[frozenset[str], list[str]], sent: set[str]) -> Case | None:
    """`kinds` has the workers by the tasks that they know."""
    lacking = [names for names in kinds if sent - names]
    pairs = combinations(list(kinds)[:MAX_KINDS], 2)
    strangers = next(((a, b) for a, b in pairs if a.isdisjoint(b)), None)
    every = sent.union(*kinds)
    if lacking:
        missing = set().union(*(sent - names for names in lacking))
        sign = f"Such tasks are sent to queue {queue}, and each that it takes is lost."
    elif strangers:
        lacking = [min(strangers, key=lambda names: len(kinds[names]))]
        missing = every - lacking[0]
        other = strangers[strangers[0] == lacking[0]]
        sign = (
            f"It shares queue {queue} with {some(kinds[other], 2)}, but they have no task in "
            "common, so they run different apps."
        )
    else:
        lacking = [names for names in kinds if every - names]
        missing = set().union(*(every - names for names in lacking))
        sign = (
            f"Another worker of queue {queue} has these tasks. None of them was seen in that queue."
        )
    if not lacking:
        return None
    is_harmful = bool(strangers or sent & missing)
    workers = sorted(name for names in lacking for name in kinds[names])
    return Case(
        "warning" if is_harmful else "info",
        some(workers),
        summary=f"It does not know {some(missing, 5)}. {sign}",
        evidence={
            "queue": queue,
            "workers": workers[:MAX_NAMES],
            "missing": sorted(missing)[:MAX_NAMES],
            "seen": sorted(sent & missing)[:MAX_NAMES],
        },
        remedy=_remedy(is_harmful),
        key=queue,
        title=None if is_harmful else "The workers of a queue have different tasks",
    )


def _remedy(is_harmful: bool) -> str:
    if not is_harmful:
        return "If a deploy is under way, send the new tasks only when every worker has them."
    return (
        "If it runs old code, deploy the new code to it. If it is another app's worker, give that "
        "app a queue of its own, with task_default_queue.\n"
        "The discarded tasks do not come back. Its log has each, as 'Received unregistered task'."
    )
