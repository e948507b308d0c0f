"""Who holds a queue's unacked tasks, and why. The first rule that fits gives the state.

Redis shows the tasks, and `holders` explains each. RabbitMQ gives only a count, and takes back by
itself what a dead worker held.
"""

from collections.abc import Mapping
from math import inf

from ...events import UnackedTask
from . import account, holders
from .account import UNEXPLAINED, Account, Entry
from .holders import Holders, Starts
from .ready import excuse_of, stuck_among
from .visit import Visit

_PAST_THE_SAMPLE = Account(account.NOT_CHECKED, "only the oldest were checked")


def explain(queue: str, visit: Visit, first_seen: Mapping[UnackedTask, Starts]) -> list[Entry]:
    """`first_seen` has the workers' counts as they were when each task was first seen due."""
    count = visit.unacked(queue)
    if count == 0:
        return [Entry(Account(account.EMPTY, ""), 0)]
    if count is None:
        return [Entry(Account(account.NOT_CHECKED, "the broker gave no count"), 0)]
    if not visit.looked.has_asked:
        return [Entry(Account(account.NOT_CHECKED, "the workers were not asked"), count)]
    depth = visit.second.queues[queue]
    if depth.unacked_sample is None:
        return [Entry(_by_count(queue, count, visit), count)]
    found: dict[Account, list[UnackedTask]] = {}
    for task, one in Holders(queue, visit, first_seen).explain_all(depth.unacked_sample):
        found.setdefault(one, []).append(task)
    entries = [Entry(one, len(tasks), tuple(tasks)) for one, tasks in found.items()]
    if rest := count - len(depth.unacked_sample):
        entries.append(Entry(_PAST_THE_SAMPLE, rest))
    return sorted(entries, key=lambda entry: account.rank(entry.account.state))


def _by_count(queue: str, count: int, visit: Visit) -> Account:
    workers = visit.workers_of(queue)
    if any(one.has_worked for one in workers):
        return Account(account.FLOWING, "its workers start tasks")
    if stuck := stuck_among(workers, visit):
        return stuck
    if sum(one.before.running.unacked for one in workers if one.before.running) >= count:
        return holders.RUNNING
    if any(one.is_full for one in workers):
        return holders.RESERVED
    if any(one.before.registered and one.may_be_rate_limited for one in workers):
        return holders.RATE_LIMITED
    if any(one.before.registered and one.before.registered.batched for one in workers):
        return holders.BATCHED
    if any(one.may_hold_eta_tasks for one in workers):
        return holders.SCHEDULED
    if visit.silent:
        return holders.silent(visit)
    if excuse := next(filter(None, map(excuse_of, workers)), None):
        return excuse
    if not workers and not visit.has_killed_workers:
        return holders.of_other_fleet(visit) or holders.DRAINING
    return Account(
        UNEXPLAINED,
        "its workers have free slots, so they may wait for an ETA, or the count may lag",
        "See who holds them: `rabbitmqctl list_channels connection messages_unacknowledged`.",
        inf,
    )
