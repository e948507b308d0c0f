"""`doctor` cannot explain the state of a worker or of some tasks. It gives the figures.

A warning. Info if a harmless reason is likely, which it names. If a temporary reason, such as a
child that is starting, lasts too long, it becomes a warning. A figure that the broker cannot give
is reported as "not checked" instead.
"""

from collections.abc import Iterator
from math import inf

from ...fleet.occurrences import between
from ...fleet.process import End, Worker
from ...fleet.progress import Progress
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import DEPLOY_S, LONGEST_PAUSE_S
from ...protocol.text import counted, period
from ..detector import Shared
from ..finding import Finding, Severity
from ..replies.deaf_worker import DeafWorker
from ..states import account, worker_log
from ..states.account import Account, Entry
from ..states.queue_log import QueueAccount
from ..states.ready import PASSED_OVER, WATCH
from ..states.visit import Visit
from ..visit_detector import Case, VisitDetector
from . import stuck
from .restart_loop import SHORT_RUN_S, RestartLoop


class Unexplained(VisitDetector):
    id = "unexplained"
    title = "Tasks wait, and the cause was not found"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._deaf = shared.one(DeafWorker)
        self._loops = shared.one(RestartLoop)
        self._worker_log = shared.one(worker_log.WorkerLog)
        # By key, since when tasks have been left over with no lasting reason.
        self._left_since: dict[str, float] = {}
        self._left_before: dict[str, float] = {}

    @classmethod
    def held_after_restart_s(cls, finding: Finding) -> float:
        """A new process cannot know of a worker that vanished before it began."""
        is_back = finding.evidence.get("has_started_again")
        return 0.0 if is_back is None else _vanished_for_s(is_back)

    def cases(self, visit: Visit) -> Iterator[Case]:
        self._left_before, self._left_since = self._left_since, {}
        for worker in self.fleet.workers.by_name.values():
            if self.fleet.selection.has_worker(worker.name) and (
                case := self._crash(worker, visit)
            ):
                yield case
        yield from filter(None, map(_without_queues, visit.workers.values()))
        claimed = {depth.queue for depth in stuck.unconsumed(visit.first, visit.second)}
        for queue, one in self.queues.accounts.items():
            if left := _left_of_ready(queue, one, queue in claimed, visit):
                yield self._case(queue, "ready", left, visit)
            unexplained = (e for e in one.unacked if e.account.state == account.UNEXPLAINED)
            if left := min(unexplained, key=lambda entry: entry.account.excused_s, default=None):
                yield self._case(queue, "unacked", left, visit)
            elif case := _extra_consumers(queue, one, visit):
                yield case

    def _case(self, queue: str, kind: str, entry: Entry, visit: Visit) -> Case:
        key = f"{queue}/{kind}"
        excused_s = entry.account.excused_s
        since_t = self._left_before.get(key, visit.first_t)
        if excused_s < inf:
            self._left_since[key] = since_t
        lasted_s = visit.t - since_t
        is_excused = lasted_s < excused_s
        summary = f"{counted(entry.number, f'{kind} task')}: {entry.account.reason}."
        if is_excused and excused_s < inf:
            summary += f" Under --watch, this becomes a warning after {period(excused_s)}."
        elif excused_s and not is_excused:
            summary += f" But that has lasted {period(lasted_s)}, which is too long."
        workers = visit.workers_of(queue)
        return Case(
            "info" if is_excused else "warning",
            queue,
            summary=summary,
            evidence={
                "ready": visit.second.queues[queue].ready,
                "unacked": visit.unacked(queue),
                "unexplained": entry.number,
                "workers": [one.name for one in workers[:20]],
                "slots": sum(one.slots for one in workers),
                "active": sum(one.active or 0 for one in workers),
                "lasted_s": round(lasted_s, 1),
            },
            remedy=entry.account.look_at,
            key=key,
            title="Tasks wait, probably for a harmless reason" if is_excused else None,
        )

    def _crash(self, worker: Worker, visit: Visit) -> Case | None:
        current = worker.current
        is_killed = worker.name in visit.killed and worker.name not in visit.second.workers
        is_back = current is not None and self.fleet.workers.runs(current) and not is_killed
        last = next(
            (one for one in reversed(worker.processes) if not is_back or one is not current), None
        )
        if not (last and last.heartbeat and last.owes_a_goodbye) or last.end is End.WATCH_ENDED:
            return None
        # A busy broker holds heartbeats up, so a late one says nothing of a worker that answers.
        is_only_overdue = last is current and last.end is None and not is_killed
        if is_only_overdue and self._worker_log.has_answered(worker):
            return None
        heard_t = last.heartbeat.t
        has_namesake = any(
            one is not last and one.since < heard_t < one.until for one in worker.processes
        )
        is_old = visit.t - heard_t > _vanished_for_s(is_back)
        if has_namesake or is_old or worker.is_outsider or worker.name in self._loops.looping():
            return None
        summary = f"It was last heard {period(max(visit.t - heard_t, 0))} ago."
        if last.started_t and heard_t - last.started_t < SHORT_RUN_S:
            summary += f" It had run for only {period(heard_t - last.started_t)}."
        return Case(
            "warning",
            worker.name,
            summary=f"{summary} It has started again." if is_back else summary,
            evidence={"last_seen": heard_t, "has_started_again": is_back},
            remedy="Read its log, and look for an out-of-memory kill. To see whether it is a "
            "restart loop, run `probe doctor` with --watch 10.",
            key=f"vanished/{worker.name}",
            title="A worker vanished without shutting down",
        )

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        """Whether a worker has missed a call is known only later, so those are judged here."""
        yield from super().findings(snapshot, since)
        visit = self.queues.visit
        if visit is None or not visit.looked.has_asked:
            return
        missed = {one.worker for one in snapshot.silences}
        for name, state in snapshot.states.workers.items():
            worker = self.fleet.workers.of(name)
            is_named = name in missed or self._deaf.is_deaf(name) or worker.heard_t is None
            is_named |= state == worker_log.SILENT and self._crash(worker, visit) is not None
            if case := _of_worker(worker, state, is_named, visit):
                seen = between(min(worker.heard_t or visit.t, visit.t), visit.t)
                yield self.finding(**case._asdict(), seen=seen, lasts=True)


def _vanished_for_s(is_back: bool) -> float:
    return DEPLOY_S if is_back else LONGEST_PAUSE_S


def _left_of_ready(
    queue: str, one: QueueAccount, is_unconsumed: bool, visit: Visit
) -> Entry | None:
    ready = one.ready
    state = ready.account.state
    if state == account.NOT_CONSUMED and not is_unconsumed:
        reason = "no worker consumes them, but the queue changed during this check"
        return ready._replace(account=Account(account.UNEXPLAINED, reason, WATCH, DEPLOY_S))
    still_s = visit.t - (one.still_since or visit.t)
    is_passed_over = ready.account == PASSED_OVER
    if is_passed_over and still_s >= visit.stuck_after_s:
        reason = (
            f"no task has left this queue for {period(still_s)}, while its workers run other "
            "queues' tasks"
        )
        look_at = (
            "Check the workers' transport option queue_order_strategy, or give this queue a "
            "worker of its own."
        )
        return ready._replace(account=Account(account.UNEXPLAINED, reason, look_at))
    next_task = visit.second.queues[queue].next_task
    is_blocked = next_task and not any(w.may_limit((next_task,)) for w in visit.workers_of(queue))
    if state == account.RATE_LIMITED and is_blocked and still_s >= visit.stuck_after_s:
        reason = f"{ready.account.reason}. So {next_task} has waited {period(still_s)}"
        return ready._replace(account=Account(account.UNEXPLAINED, reason, ready.account.look_at))
    return ready if state == account.UNEXPLAINED else None


def _extra_consumers(queue: str, one: QueueAccount, visit: Visit) -> Case | None:
    """A frozen worker sends no heartbeat, so on RabbitMQ its consumer may be all that shows it."""
    counts = [look.consumers(queue) or 0 for look in (visit.first, visit.second)]
    extra = min(counts) - len(visit.workers_of(queue))
    is_known = visit.silent or visit.changing or visit.has_other_fleet
    if extra <= 0 or is_known or one.ready.account.state == account.UNEXPLAINED:
        return None
    return Case(
        "info",
        queue,
        summary=f"RabbitMQ counts {counted(extra, 'consumer')} beyond the workers that answered. "
        "That may be another program, or a solo pool in a long task. It may also be a frozen "
        "worker, which keeps the tasks that it has taken.",
        evidence={"consumers": min(counts), "workers": len(visit.workers_of(queue))},
        remedy="Find it with `rabbitmqctl list_consumers`. --management-url names a frozen worker.",
        key=f"{queue}/consumers",
        title="A queue has a consumer that did not answer",
    )


def _of_worker(worker: Worker, state: str, is_named: bool, visit: Visit) -> Case | None:
    """Another finding may have `is_named` it already."""
    name = worker.name

    def case(severity: Severity, title: str, summary: str, remedy: str) -> Case:
        evidence = {"state": state, "last_seen": worker.heard_t}
        return Case(severity, name, summary, evidence, remedy, f"worker/{name}", title)

    if state == worker_log.SILENT and not is_named:
        summary = "It seems to be there, and did not answer the ping. It may have died just now."
        return case("warning", "A worker did not answer", summary, f"Read its log. {WATCH}")
    if state == worker_log.ANSWERING and name not in visit.second.workers and not worker.is_beat:
        summary = "It answered the ping, but not `stats`. It has probably begun a blocking task."
        return case(
            "info",
            "A worker answered only the ping",
            summary,
            "Ask again, with a longer --timeout.",
        )
    return None


def _without_queues(worker: Progress) -> Case | None:
    if (
        not (worker.before.listed and worker.after.listed)
        or worker.before.queues
        or worker.after.queues
    ):
        return None
    return Case(
        "info",
        worker.name,
        summary="It lists no queue, as after cancel_consumer, and so takes no tasks.",
        evidence={"queues": []},
        remedy="If it should take tasks, restart it through its supervisor.",
        key=f"no queue/{worker.name}",
        title="A worker consumes no queue",
    )
