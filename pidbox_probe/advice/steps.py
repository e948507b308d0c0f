"""Steps that several remedies share."""

from collections.abc import Iterator

from ..fleet.snapshot import Snapshot
from ..fleet.work import THREADS, Work
from ..protocol.text import shell, some
from ..protocol.values import version_of
from . import worker_flags
from .remedy import remedy
from .running_workers import running_workers

OWN_QUEUE = (
    "give the slow tasks a queue of their own. First start a worker of the same app for the new "
    "queue. Only then add a route for {tasks} to your task_routes."
)
RAISE_ACK_TIMEOUT = (
    "Raise RabbitMQ's consumer_timeout above the longest time that a task stays unacked, or keep "
    "ETAs short. That time includes its ETA, its wait in the worker and, with late acks, its run "
    "time."
)
_ANSWERING_POOLS = (worker_flags.PREFORK, THREADS)


def warm_restart(transport: str) -> str:
    """Only the supervisor knows the process, and will start it again.

    A heartbeat's pid may be a container's, and a shutdown command only stops a worker.
    """
    step = (
        "Restart it through its supervisor, such as systemd or Kubernetes, with a warm shutdown "
        "that lets its running tasks end."
    )
    if transport != "redis":
        return step
    return (
        f"{step} If it has to be killed, its reserved tasks come back only after the visibility "
        "timeout, an hour by default."
    )


def restart_deaf_worker(version: str | None, transport: str) -> str:
    step = f"It does not recover by itself. {warm_restart(transport)}"
    if transport == "redis" and (version or "").startswith("5.3."):
        return f"{step}\nCelery {version} does this after Redis restarts, so try a later release."
    return step


def liveness_check(s: Snapshot, *flags: str) -> str:
    """The check to install. It fails only for status 1: status 2 is the broker's fault.

    A check with a wrong name, broker or serializer fails on every worker, so a trial comes first.
    """
    works = running_workers(s)
    names = sorted({_name_on_any_host(name) for name in works})
    name = names[0] if len(names) == 1 else "NAME"
    if s.watch and s.watch.namespace not in (None, "celery"):
        flags = (*flags, "--namespace", s.watch.namespace or "")
    ping = shell("probe", "ping", name, *flags, "--timeout", "10")
    check = shell("sh", "-c", f"timeout 50 {ping}; test $? -ne 1")
    words = (
        "Run this line in a worker's container or on its host. If it prints a pong, use it as the "
        "liveness check, with a timeout of 60 s:"
    )
    if not works or any(work.pool not in _ANSWERING_POOLS for work in works.values()):
        words = (
            "Do not use a ping check with a solo pool, or with gevent or eventlet if tasks can "
            f"block: such a worker cannot answer while busy. {words}"
        )
    if len(names) == 1:
        return remedy(words, check)
    seen = f", such as {some(names)}" if names else ""
    return f"{words} `{check}`. NAME is that worker's own node name{seen}."


def _name_on_any_host(name: str) -> str:
    return name.partition("@")[0].replace("%", "%%") + "@%h"


def lower_prefetch(work: Work, transport: str) -> str | None:
    """None where that would change nothing, or would slow the worker."""
    if worker_flags.needs_its_prefetch(work) or work.multiplier == 1:
        return None
    change = worker_flags.after(
        None if work.pool else worker_flags.IF_PREFORK, "Set its worker_prefetch_multiplier to 1."
    )
    if transport == "redis":
        return change
    return (
        "On RabbitMQ 4 or with quorum queues, leave its prefetch alone if it gets tasks with an "
        f"ETA: they would fill a small one. {change}"
    )


def against_hoarding(work: Work, transport: str) -> Iterator[str]:
    can_disable = transport == "redis" and version_of(work.version) >= (5, 6)
    if can_disable and work.pool == worker_flags.PREFORK:
        yield "Turn on its worker_disable_prefetch. It then takes a task only for a free slot."
        return
    if lower := lower_prefetch(work, transport):
        yield lower
    if not (work.acks_late or worker_flags.needs_its_prefetch(work)):
        limit = (
            "Redis's visibility_timeout (an hour by default)"
            if transport == "redis"
            else "RabbitMQ's consumer_timeout (30 minutes by default)"
        )
        pool = "" if work.pool else "its pool is prefork, "
        yield (
            f"Only if {pool}its tasks are safe to run twice, and all end well within {limit}, turn "
            "on task_acks_late. With a multiplier of 1, it then holds no task that it cannot start."
        )
