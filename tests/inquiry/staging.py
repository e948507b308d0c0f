"""Puts real workers into the states that `doctor` must name, and those that it must not.

Each worker is named for its case, and has a queue of that name, so that one fleet holds them all.
"""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.waiting import until

full = pytest.mark.full
pools = pytest.mark.parametrize(
    "pool", ["prefork", pytest.param("threads", marks=full), pytest.param("gevent", marks=full)]
)


def node(case):
    return f"{case}@host"


def is_redis(broker):
    return broker.url.startswith("redis")


def with_all_sources(broker):
    return () if is_redis(broker) else ("--management-url", broker.server.management)


def launch(fleet, case, pool, *flags, queue=None, **options):
    fleet.launch(node(case), pool=pool, flags=["-Q", queue or case, *flags], **options)


def lose_consumer(broker, fleet, case):
    assert fleet.call("lose_consumer", node(case)) == [{node(case): {"ok": "lost"}}]
    fleet.wait_for(node(case), "lost", 1)
    if is_redis(broker):
        # Its last BRPOP would still take a task.
        def has_stopped_polling():
            clients = broker.client.client_list()
            return any(one["cmd"] == "brpop" and int(one["idle"]) > 2 for one in clients)

        until(has_stopped_polling, "the last BRPOP to end")


def stop_children(fleet, case):
    [reply] = fleet.call("stats", node(case))
    children = reply[node(case)]["pool"]["processes"]
    for pid in children:
        os.kill(pid, signal.SIGSTOP)
    return children


def wait_until_listed(broker, queue, is_current):
    """The management API lags."""
    if not is_redis(broker):
        until(lambda: is_current(broker.server.api(f"queues/{broker.path}/{queue}")), queue)


def ping_all(probe, url, status_by_case):
    """What `ping --consuming` said of each worker, having checked its exit status."""

    def ping(case):
        arguments = ("ping", node(case), "-b", url, "--consuming", "--timeout", 30)
        done = probe(*arguments, status=status_by_case[case])
        return done.stdout + done.stderr

    with ThreadPoolExecutor() as threads:
        return dict(zip(status_by_case, threads.map(ping, status_by_case), strict=True))
