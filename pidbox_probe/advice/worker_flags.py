"""Which changes to the workers are safe for the fleet that was seen. For findings and the bill.

A prefork pool wakes its worker's event loop when a task ends. The other pools may not, and the
worker then acks and fetches only when something else wakes it, such as gossip or a heartbeat. So
with fewer of those, or with a smaller prefetch, they can run far fewer tasks. docs/load.md has
the measurements.
"""

from typing import NamedTuple

from ..fleet.snapshot import Snapshot
from ..fleet.work import SOLO, THREADS, Work
from ..protocol.methods import REVOKES
from ..protocol.text import some
from ..protocol.values import version_of
from .running_workers import running_workers

PREFORK = "prefork"
GREEN_POOLS = ("gevent", "eventlet")
# kombu 5.7 wakes the loop for a threads or solo pool, and Celery 5.7 is the first to require it.
# An older Celery may have that kombu too, but nothing on the wire shows it.
WAKES_ITSELF_FROM = (5, 7)
# kombu 5.6 makes polling_interval the timeout of BRPOP, and Celery 5.6 requires that kombu.
POLLING_INTERVAL_FROM = (5, 6)
# Their replies list the revoked ids. The last is Celery 3.1's name.
_LISTING_REVOKES = ("hello", "revoked", "dump_revoked")
# Such a reply with no id is at most this much longer than its worker's name. An id adds 38 bytes.
_EMPTY_REPLY_BYTES = 50


class Caution(NamedTuple):
    """What comes before a change, in words that fit a column and in full.

    If it `forbids` the change, it is said in its place. Otherwise it is the change's condition.
    """

    brief: str
    words: str
    forbids: bool = False


IF_PREFORK = Caution(
    "if prefork",
    "First check that the workers use prefork, the default pool: any other pool can become much "
    "slower.",
)
_IF_PREFETCHING = Caution(
    "if prefetching",
    "First check that the workers keep the default prefetch: with worker_prefetch_multiplier at "
    "1, or worker_disable_prefetch, their pool can become much slower.",
)
_IF_NO_REVOKES = Caution("if no revokes", "First check that you never revoke tasks.")
_HAS_REVOKES = Caution(
    "keep: tasks are revoked",
    "Keep mingle on. This fleet revokes tasks, and mingle tells a new worker which ones.",
    forbids=True,
)


def against_fewer_events(s: Snapshot) -> Caution | None:
    """For --without-gossip and --heartbeat-interval. None if they are known to be safe.

    One worker decides for all, since it is woken by the heartbeats of the others too.
    """
    works = running_workers(s)
    if slowed := [name for name, work in works.items() if _needs_events(work)]:
        return Caution(
            "keep: the pool needs it",
            f"Leave gossip and heartbeats as they are. The pool of {some(slowed)} depends on them "
            "to wake up, and would run far fewer tasks without them.",
            forbids=True,
        )
    has_unseen_workers = not works or s.fleet_size > len(works.keys() | s.real_workers.keys())
    if has_unseen_workers or any(map(_is_pool_in_doubt, works.values())):
        return IF_PREFORK
    if any(_needs_prefetch(work, s.transport) for work in works.values()):
        return _IF_PREFETCHING
    return None


def _is_recent(work: Work) -> bool:
    return version_of(work.version) >= WAKES_ITSELF_FROM


def _needs_events(work: Work) -> bool:
    if work.pool == THREADS:
        return work.version is not None and not _is_recent(work)
    return work.pool in GREEN_POOLS and work.multiplier == 1


def _is_pool_in_doubt(work: Work) -> bool:
    if work.pool == THREADS:
        return work.version is None
    return work.pool not in (PREFORK, SOLO, *GREEN_POOLS)


def _needs_prefetch(work: Work, transport: str) -> bool:
    """Whether fewer events would slow it if its prefetch were low, which is not always seen."""
    if work.pool == THREADS:
        # Only Redis has worker_disable_prefetch.
        return transport == "redis"
    if work.pool == SOLO:
        return transport != "redis" and not _is_recent(work)
    return work.pool in GREEN_POOLS


def against_a_polling_interval(s: Snapshot) -> Caution:
    works = running_workers(s).values()
    if any(() < version_of(one.version) < POLLING_INTERVAL_FROM for one in works):
        words = "A longer polling interval saves nothing before Celery 5.6."
        return Caution("needs Celery 5.6", words, forbids=True)
    if any(one.pool in GREEN_POOLS for one in works):
        words = "Leave the polling as it is. A gevent or eventlet pool would start its tasks later."
        return Caution("keep: the pool needs it", words, forbids=True)
    checks = ["a stopping worker's grace period is 15 s longer than its longest task"]
    if not (works and all(one.pool for one in works)):
        checks.append("no pool is gevent or eventlet")
    if not (works and all(one.version for one in works)):
        checks.append("the workers have Celery 5.6 or later")
    return Caution(
        "check first",
        f"First check that {', and that '.join(checks)}. A worker may take one more task as it "
        "stops, and a kill would lose that.",
    )


def needs_its_prefetch(work: Work) -> bool:
    """Whether its pool is known to be one that a prefetch multiplier of 1 can slow."""
    if work.pool in (THREADS, SOLO):
        return not _is_recent(work)
    return work.pool not in (PREFORK, None)


def against_skipping_mingle(s: Snapshot) -> Caution:
    """For --without-mingle. No watch can show that a fleet never revokes."""
    # Airflow's scheduler revokes the tasks that are stuck in the queue.
    shows_revokes = (
        s.stack.is_airflow or not REVOKES.isdisjoint(s.methods) or _replies_list_revokes(s)
    )
    return _HAS_REVOKES if shows_revokes else _IF_NO_REVOKES


def _replies_list_revokes(s: Snapshot) -> bool:
    """A snapshot keeps only the size of replies, so that has to show it."""
    empty_bytes = _EMPTY_REPLY_BYTES + max(map(len, s.workers), default=0)
    replies = sum(s.methods[name].replies or 0 for name in _LISTING_REVOKES if name in s.methods)
    reply_bytes = sum(one.reply_bytes for one in s.series if one.method in _LISTING_REVOKES)
    return reply_bytes > replies * empty_bytes


def after(caution: Caution | None, change: str) -> str:
    """The words for a change, with its condition first."""
    if caution is None:
        return change
    if caution.forbids:
        return caution.words
    return f"{caution.words} Only then {change[0].lower()}{change[1:]}"
