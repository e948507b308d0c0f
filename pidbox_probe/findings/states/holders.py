"""Who holds each of a queue's unacked tasks on Redis, which does not say who took one.

So each task is set against the workers that were up when it was taken, and against what their
prefetch has room for.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from ...events import UnackedTask
from ...fleet.looks import Look
from ...fleet.progress import Progress
from ...fleet.thresholds import DEFAULT_MULTIPLIER, DEPLOY_S, LONGEST_PAUSE_S, STARTING_S
from ...fleet.work import SOLO
from ...protocol.text import some
from . import account
from .account import UNEXPLAINED, Account
from .ready import excuse_of, stuck_among
from .visit import Visit

# Redis gives the times of a connection in whole seconds.
SLACK_S = 2.0
# A slot that starts so many tasks between two looks is often free for a moment, however many wait.
QUICK_STARTS = 10

RUNNING = Account(account.RUNNING, "they run")
SCHEDULED = Account(account.SCHEDULED, "they wait for an ETA")
RATE_LIMITED = Account(account.RATE_LIMITED, "they wait for a rate limit")
BATCHED = Account(account.BATCHED, "they wait for their batch")
RESERVED = Account(account.POOL_FULL, "they wait in a worker for a free slot")
DRAINING = Account(
    UNEXPLAINED,
    "no worker that answered holds them, so their worker is probably shutting down",
    "See whether a worker is still shutting down. If none is, their worker was killed.",
    LONGEST_PAUSE_S,
)
_TAKEN_JUST_NOW = Account(account.FLOWING, "a worker took them during this check")
_MAY_RUN = Account(account.RUNNING, "they may be running")
_STRANDED = Account(account.STRANDED, "no running worker holds them")
_OF_THE_KILLED = Account(account.STRANDED, "no worker that answered holds them, and one was killed")
_MAY_BE_STRANDED = Account(
    UNEXPLAINED,
    "they wait for an ETA, but the running workers seem to hold fewer of them, so a killed worker "
    "may have had some",
    "Those come back only after the visibility timeout, which may be past their ETA. To see which "
    "the workers hold, read the help of --ask-reserved.",
    inf,
)


def silent(visit: Visit) -> Account:
    reason = f"{some(visit.silent, 2)} did not answer, and may hold them"
    return Account(account.SILENT_WORKER, reason)


def of_other_fleet(visit: Visit) -> Account | None:
    if not visit.has_other_fleet:
        return None
    reason = "no worker that answered holds them, so they are probably another fleet's"
    return Account(UNEXPLAINED, reason, "Ask that fleet too, with its --namespace.", inf)


@dataclass(frozen=True, eq=False)
class Starts:
    """By worker and pid, the count of started tasks by which it has run all that it held then."""

    through_at: Mapping[tuple[str, int | None], int]

    @classmethod
    def at(cls, look: Look) -> "Starts":
        held = sum(depth.unacked or 0 for depth in look.queues.values())
        workers = look.workers.items()
        return cls({(name, one.stats.pid): one.activity.started + held for name, one in workers})

    def is_through(self, worker: Progress) -> bool:
        """A pool starts its tasks in order, unless one went to a child that then exited."""
        count = self.through_at.get((worker.name, worker.after.stats.pid), inf)
        activity = worker.after.activity
        return activity.started > count and not (worker.unstarted or activity.max_tasks_per_child)


class Holders:
    def __init__(self, queue: str, visit: Visit, first_seen: Mapping[UnackedTask, Starts]) -> None:
        self._queue = queue
        self._visit = visit
        self._first_seen = first_seen
        self._workers = visit.takers_of(queue)
        self._oldest: dict[object, tuple[float, Account] | None] = {}

    def explain_all(self, tasks: Sequence[UnackedTask]) -> Iterator[tuple[UnackedTask, Account]]:
        """`tasks` are oldest first. It is the oldest that count as more than the workers hold."""
        accounts = [self.explain(task) for task in tasks]
        in_workers = (RUNNING, _MAY_RUN, _TAKEN_JUST_NOW, RESERVED, RATE_LIMITED, BATCHED)
        # A task with an ETA is held on top of the prefetch.
        pairs = list(zip(tasks, accounts, strict=True))
        excess = sum(not task.eta_t and one in in_workers for task, one in pairs) - self._room
        for task, one in pairs:
            if excess > 0 and not task.eta_t and one in (RESERVED, RATE_LIMITED, BATCHED):
                excess -= 1
                yield task, self._elsewhere(task)
            else:
                yield task, one

    @property
    def _room(self) -> float:
        if self._visit.changing:
            return inf
        counts = ((one.before.stats, one.after.stats) for one in self._workers)
        return sum(max(a.prefetch_count or inf, b.prefetch_count or inf) for a, b in counts)

    def explain(self, task: UnackedTask) -> Account:
        if task.id in self._visit.running_ids:
            return RUNNING
        is_scheduled = (task.eta_t or 0) > self._visit.first_t - SLACK_S
        if (task.taken_t or 0) > self._visit.first_t or not self._was_there(task):
            return SCHEDULED if is_scheduled else _TAKEN_JUST_NOW
        if is_scheduled and self._held_by("any", lambda _: SCHEDULED, task):
            return _MAY_BE_STRANDED if self._are_scheduled_in_doubt else SCHEDULED
        return self._in_a_worker(task) or self._elsewhere(task)

    @cached_property
    def _at_first_look(self) -> set[UnackedTask]:
        depth = self._visit.first.queues.get(self._queue)
        return set(depth.unacked_sample or ()) if depth else set()

    def _was_there(self, task: UnackedTask) -> bool:
        """At the first look. If its time is known, that shows it for one outside the sample too."""
        return task in self._at_first_look or (task.taken_t or inf) < self._visit.first_t - DEPLOY_S

    @cached_property
    def _are_scheduled_in_doubt(self) -> bool:
        """Each raises its worker's prefetch count by one, from a base that can only be guessed."""
        counts = (look.queues.get(self._queue) for look in (self._visit.first, self._visit.second))
        scheduled = min(depth.scheduled or 0 if depth else 0 for depth in counts)
        held = 0.0
        for one in self._workers:
            count = one.after.stats.prefetch_count or inf
            usual = DEFAULT_MULTIPLIER * one.slots
            held += count - (usual if count >= usual else one.slots)
        return self._visit.has_killed_workers and scheduled > held

    def possible(self, task: UnackedTask) -> list[Progress]:
        """The workers that answered and may have taken it."""
        return [one for one in self._workers if one.started_between[0] <= (task.taken_t or inf)]

    def _held_by(
        self, key: object, rule: Callable[[Progress], Account | None], task: UnackedTask
    ) -> Account | None:
        """What the rule says of the oldest worker that it fits, if that was up for this task.

        A fleet may have thousands of workers, so each rule runs once for its `key`.
        """
        if key not in self._oldest:
            fitting = (
                (one.started_between[0], said) for one in self._workers if (said := rule(one))
            )
            self._oldest[key] = next(fitting, None)
        oldest = self._oldest[key]
        return oldest[1] if oldest and oldest[0] <= (task.taken_t or inf) else None

    def _in_a_worker(self, task: UnackedTask) -> Account | None:
        starts = self._first_seen.get(task)

        def waiting(worker: Progress) -> Account | None:
            return None if starts and starts.is_through(worker) else self._why_not_started(worker)

        by_name = self._held_by((task.name, bool(task.id)), lambda one: _by_name(one, task), task)
        return by_name or self._held_by(starts, waiting, task)

    def _why_not_started(self, worker: Progress) -> Account | None:
        """A worker with a free slot starts at once what it takes."""
        started = worker.after.activity.started - worker.before.activity.started
        # A solo pool answers only between two tasks.
        is_busy = started >= (
            1 if worker.before.stats.pool == SOLO else QUICK_STARTS * worker.slots
        )
        recycles = started and (worker.unstarted or worker.after.activity.max_tasks_per_child)
        if worker.is_full or (worker.after.active or 0) >= worker.slots or is_busy or recycles:
            return RESERVED
        if worker.unstarted and (fault := stuck_among([worker], self._visit)):
            return fault
        if worker.has_unstarted_in_children:
            reason = f"{worker.name} may have handed them to a child that has not started them"
            return Account(UNEXPLAINED, reason, f"Read the log of {worker.name}.", DEPLOY_S)
        return excuse_of(worker)

    def are_all_known(self, task: UnackedTask) -> bool:
        """Whether no worker but those that answered can have taken it."""
        visit = self._visit
        may_be_others = visit.silent or visit.has_killed_workers or visit.has_other_fleet
        return not may_be_others and self._is_no_other_holder(task, among=self.possible(task))

    def _elsewhere(self, task: UnackedTask) -> Account:
        visit = self._visit
        if self._is_no_other_holder(task, among=[]):
            return _STRANDED
        if visit.silent:
            return silent(visit)
        if other := of_other_fleet(visit):
            return other
        if visit.has_killed_workers and not (visit.has_recent_goodbye or visit.changing):
            return _OF_THE_KILLED
        return DRAINING

    def _is_no_other_holder(self, task: UnackedTask, among: list[Progress]) -> bool:
        """Whoever took it keeps the connection on which it did, also while it shuts down.

        So each connection that fits its time must be of a worker that answered, or `among` these.
        """
        visit = self._visit
        pollers = visit.second.pollers
        if not pollers or pollers.connections is None or visit.changing:
            return False
        # Behind a proxy, the list of connections may not be that of the workers.
        if pollers.subscribers < len(visit.workers):
            return False
        if len(pollers.connections) <= visit.consuming_count:
            return True
        if task.taken_t is None:
            return False
        held_s = pollers.t - task.taken_t
        times = pollers.connections
        fitting = sum(idle_s - SLACK_S <= held_s <= age_s + SLACK_S for age_s, idle_s in times)
        own = {
            name for name, up_t in visit.polling_since.items() if up_t + STARTING_S < task.taken_t
        }
        return fitting <= len(own.union(one.name for one in among))


def _by_name(worker: Progress, task: UnackedTask) -> Account | None:
    registered = worker.before.registered
    if registered and task.name in registered.batched:
        return BATCHED
    if registered and worker.may_limit((task.name,)):
        return RATE_LIMITED
    return _MAY_RUN if _may_run_unlisted(worker, task) else None


def _may_run_unlisted(worker: Progress, task: UnackedTask) -> bool:
    """Whether it runs unacked tasks that we cannot tell from this one."""
    running = worker.before.running
    if running is None:
        registered = worker.before.registered
        is_acked_early = registered is not None and task.name in (registered.acks_early or ())
        return bool(worker.active) and not is_acked_early
    listed = sum(one.is_unacked for one in running.running) if task.id else 0
    return running.unacked > listed
