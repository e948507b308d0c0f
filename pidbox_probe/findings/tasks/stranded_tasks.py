"""Redis has tasks that a worker took, and no running worker holds them. From `doctor`.

Their worker was killed, and they come back only after the visibility timeout. A warning, or info
if each will be back before its ETA. It is active until they are back.

A rate limit, a batch, a full pool, a worker that is shutting down and another fleet in the db are
ruled out first. RabbitMQ takes a dead worker's tasks back by itself.
"""

from collections import Counter
from collections.abc import Iterator
from math import inf

from ...events import UnackedTask
from ...fleet.thresholds import SWEEP_EVERY_S
from ...protocol.text import counted, period, some, timestamp
from ..states import account
from ..states.visit import Visit
from ..visit_detector import Case, VisitDetector

MAX_IDS = 20
_IN_DOUBT = (account.NOT_CHECKED, account.POOL_FULL, account.RATE_LIMITED, account.BATCHED)


class StrandedTasks(VisitDetector):
    id = "stranded-tasks"
    title = "A dead worker has left tasks stranded"

    def cases(self, visit: Visit) -> Iterator[Case]:
        for queue, one in self.queues.accounts.items():
            stranded = [entry for entry in one.unacked if entry.account.state == account.STRANDED]
            if stranded:
                tasks = [task for entry in stranded for task in entry.tasks]
                # Some that a worker may hold can be stranded too.
                is_cut = any(entry.account.state in _IN_DOUBT for entry in one.unacked)
                yield _case(queue, tasks, stranded[0].account.reason, is_cut, visit)


def _case(queue: str, tasks: list[UnackedTask], sign: str, is_cut: bool, visit: Visit) -> Case:
    timeout_s = visit.visibility_timeout_s
    back = {task: task.taken_t + timeout_s for task in tasks if task.taken_t}
    first_t = min(back.values(), default=None)
    last_t = max(back.values(), default=None)
    names = Counter(task.name or "?" for task in tasks)
    are_in_time = all((task.eta_t or 0) > back.get(task, inf) + SWEEP_EVERY_S for task in tasks)
    number = f"{'at least ' if is_cut else ''}{counted(len(tasks), 'unacked task')}"
    return Case(
        "info" if are_in_time else "warning",
        queue,
        summary=f"Redis has {number} ({some(names)}), and {sign}. {_when(last_t, visit)}",
        evidence={
            "count": len(tasks),
            "is_lower_bound": is_cut,
            "tasks": dict(names),
            "task_ids": [task.id for task in tasks[:MAX_IDS]],
            "visibility_timeout_s": timeout_s,
            "first_back_t": first_t,
            "last_back_t": last_t,
        },
        remedy="Keep a worker of this queue running, and they come back by themselves. If you send "
        "them again, each will run twice. Do not delete the `unacked` key: they would be lost.\n"
        "Find out why their worker was killed: look for an out-of-memory kill, or a grace period "
        "that is shorter than its longest task.",
    )


def _when(back_t: float | None, visit: Visit) -> str:
    timeout = f"the visibility timeout of {period(visit.visibility_timeout_s)}"
    if back_t is None:
        return f"They come back after {timeout}. To see when, add +zrange to this user's ACL."
    sweep = f"A running worker looks for such tasks about every {SWEEP_EVERY_S:g} s."
    if back_t <= visit.t:
        return f"They are past {timeout}, and due to come back. {sweep}"
    return (
        f"They come back in {period(back_t - visit.t)}, at about {timestamp(back_t)}, after "
        f"{timeout}."
    )
