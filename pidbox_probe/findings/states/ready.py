"""Why a queue's ready tasks wait. The first rule that fits gives the state."""

from collections.abc import Callable
from math import inf

from ...events import Facts
from ...fleet.progress import Progress
from ...fleet.thresholds import DEPLOY_S, LONGEST_PAUSE_S
from ...protocol.text import counted, some
from . import account
from .account import UNEXPLAINED, Account
from .visit import Visit

WATCH = "See whether that lasts: run `probe doctor` with --watch 10."
OWN_QUEUE = (
    "If other tasks must not wait behind them, give the tasks with a rate limit a queue and a "
    "worker of their own."
)
PASSED_OVER = Account(account.POOL_FULL, "its workers are busy with tasks of other queues")


def explain(queue: str, visit: Visit) -> Account:
    workers = visit.workers_of(queue)
    accounts = (rule(queue, workers, visit) for rule in _RULES)
    return next(filter(None, accounts), None) or _left_over(workers, visit)


def has_progress(queue: str, visit: Visit) -> bool:
    return visit.has_moved(queue) or any(_works_on(queue, one) for one in visit.workers_of(queue))


def _works_on(queue: str, worker: Progress) -> bool:
    """Whether it started tasks that may be this queue's. Redis shows when that has moved."""
    is_blind = worker.second.queues[queue].oldest is None
    return worker.has_worked and (len(worker.queues) == 1 or is_blind)


def _names(workers: list[Progress]) -> str:
    return some((one.name for one in workers), 2)


def _none(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    ready = visit.second.queues[queue].ready
    if ready == 0:
        return Account(account.EMPTY, "")
    if ready is None:
        return Account(account.NOT_CHECKED, "the broker gave no count")
    if not visit.looked.has_asked:
        return Account(account.NOT_CHECKED, "the workers were not asked")
    return None


def _flowing(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    busy = [one for one in workers if one.has_worked]
    if not (busy and has_progress(queue, visit)):
        return None
    started = sum(one.after.activity.started - one.before.activity.started for one in busy)
    change = visit.second.ready(queue) - visit.first.ready(queue)
    trend = f"grew by {change:,}" if change > 0 else f"shrank by {-change:,}"
    work = f"started {counted(started, 'task')}" if started else "ran batches"
    trend = trend if change else "kept its length"
    reason = f"in {visit.seconds:.0f} s its workers {work}, and it {trend}"
    return Account(account.FLOWING, reason)


def _unlisted(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    if visit.is_listed(queue):
        return None
    if visit.has_moved(queue):
        return Account(account.FLOWING, "a consumer that did not answer takes them")
    consumers = visit.second.consumers(queue)
    if visit.silent and consumers != 0:
        reason = (
            f"no worker that answered consumes them, and {some(visit.silent, 2)} did not answer"
        )
        return Account(account.SILENT_WORKER, reason)
    if not consumers:
        return Account(account.NOT_CONSUMED, "no worker consumes them")
    reason = f"RabbitMQ counts {counted(consumers, 'consumer')} that took none and did not answer"
    look_at = (
        "Find that consumer with `rabbitmqctl list_consumers`. It may be a frozen worker, a solo "
        "pool in a long task, or a worker with remote control off."
    )
    if visit.has_other_fleet or "stalled-monitor" not in visit.looked.unchecked:
        # The management API would have listed the mailbox of a frozen worker.
        reason += ", probably of another fleet or a worker that is shutting down"
        return Account(
            UNEXPLAINED, reason, look_at, inf if visit.has_other_fleet else LONGEST_PAUSE_S
        )
    return Account(UNEXPLAINED, reason, f"{look_at} --management-url names a frozen one.")


def _unread(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    if not workers or any(one.reads(queue) for one in workers):
        return None
    steps = ", ".join(map(str, visit.second.queues[queue].priority_steps or ()))
    return Account(
        UNEXPLAINED,
        f"they have priority {steps}, which is not among their workers' priority_steps",
        "Give the callers and the workers the same transport option priority_steps.",
    )


def _stuck(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    return stuck_among(workers, visit)


def _pool_full(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    workers = [one for one in workers if queue not in one.standby_queues or one.active]
    if not workers or not all(one.is_full or one.has_started_tasks for one in workers):
        return None
    if any(one.has_started_tasks for one in workers):
        return PASSED_OVER
    return Account(account.POOL_FULL, f"every slot of {_names(workers)} is busy")


def _just_sent(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    if visit.first.ready(queue):
        return None
    return Account(UNEXPLAINED, "they were sent during this check", WATCH, DEPLOY_S)


def _rate_limited(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    """A worker's prefetch fills up with the tasks that a limit holds back, and it takes no more."""
    held = visit.second.queues[queue].unacked_tasks
    limited = [one for one in workers if one.before.registered and one.may_limit(held)]
    if not limited or held == ():
        return None
    names = {
        name for one in limited for name in (one.before.registered or Facts()).rate_limited_names
    }
    tasks = some(names.intersection(held or names) or names, 2)
    reason = f"the rate limit of {tasks} has filled the prefetch of {_names(limited)}"
    return Account(account.RATE_LIMITED, reason, OWN_QUEUE)


def _scheduled(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    free = [one for one in workers if not one.is_full]
    reason = f"tasks that wait for an ETA fill the prefetch of {_names(free)}"
    count = visit.second.queues[queue].scheduled
    if count == 0 or not free or not all(one.may_be_full_of_eta_tasks for one in free):
        return None
    if count or all(one.may_hold_eta_tasks for one in free):
        return Account(account.SCHEDULED, reason)
    if any(map(excuse_of, free)):
        return None
    look_at = "If the app sends no task with an ETA or a countdown, read that worker's log."
    return Account(UNEXPLAINED, f"probably {reason}", look_at, inf)


def _left_over(workers: list[Progress], visit: Visit) -> Account:
    free = [one for one in workers if not one.is_full]
    for one in free:
        if excuse := excuse_of(one):
            return excuse
    if batching := [one for one in free if one.before.registered and one.before.registered.batched]:
        reason = f"{_names(batching)} may be filling or running a batch"
        return Account(UNEXPLAINED, reason, WATCH, LONGEST_PAUSE_S)
    if visit.changing:
        reason = f"{some(visit.changing, 2)} started, stopped or fell silent during this check"
        return Account(UNEXPLAINED, reason, WATCH, DEPLOY_S)
    return Account(
        UNEXPLAINED,
        f"{_names(free)} had a free slot, and started none in {visit.seconds:.0f} s",
        f"Read the log of {_names(free)}.",
    )


def _discarded(queue: str, workers: list[Progress], visit: Visit) -> Account | None:
    if not (workers and visit.has_moved(queue)):
        return None
    return Account(
        UNEXPLAINED,
        "workers take them but start none, so they may be expired, revoked or unknown tasks",
        f"Search the log of {_names(workers)} for 'Discarding' and 'unregistered'.",
        inf,
    )


def stuck_among(workers: list[Progress], visit: Visit) -> Account | None:
    stuck = [one for one in workers if one.name in visit.stuck]
    return Account(account.STUCK, f"{_names(stuck)} starts none") if stuck else None


def excuse_of(worker: Progress) -> Account | None:
    """A harmless reason why this worker may start nothing, though it seems to have a free slot."""
    name = worker.name
    log = f"Read the log of {name}."
    if worker.before.activity.children_starting or worker.after.activity.children_starting:
        return Account(UNEXPLAINED, f"a child of {name} is still starting", log, DEPLOY_S)
    if worker.may_be_replacing_children:
        return Account(UNEXPLAINED, f"{name} may be replacing its children", log, DEPLOY_S)
    if worker.active is None:
        reason = f"{name} may be busy: Celery before 5.3 cannot safely be asked what it runs"
        return Account(UNEXPLAINED, reason, log, inf)
    if worker.before.registered is None:
        return Account(UNEXPLAINED, f"{name} may have a rate limit: it did not say", log, DEPLOY_S)
    if not worker.polls_promptly or worker.standby_queues:
        reason = f"{name} polls rarely, or is the standby of a single active consumer"
        return Account(UNEXPLAINED, reason, log, LONGEST_PAUSE_S)
    return None


_RULES: tuple[Callable[[str, list[Progress], Visit], Account | None], ...] = (
    _none,
    _unread,
    _flowing,
    _unlisted,
    _stuck,
    _pool_full,
    _just_sent,
    _rate_limited,
    _discarded,
    _scheduled,
)
