"""Finds workers that hold a task past RabbitMQ's ack timeout, for `broker-refusal`.

RabbitMQ tells only the worker why it closed the channel, and does not say how long it has held a
message. So that time is the run of a late-acked task, or how long it was watched to hold tasks and
start none.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...advice import steps
from ...fleet.progress import Progress
from ...fleet.thresholds import DEPLOY_S, LONGEST_PAUSE_S
from ...fleet.workers import Workers
from ...protocol.text import counted, period
from ..finding import Severity
from ..states.visit import Visit
from ..visit_detector import Case

DEFAULT_TIMEOUT_S = 1800.0
# RabbitMQ looks for late acks this often.
TICK_S = 60.0


class _Holding(NamedTuple):
    """`progress` is the worker's pid and its count of started tasks."""

    since_t: float
    seen_t: float
    timeout_s: float
    unacked: int
    progress: tuple[int | None, int]
    may_wait_for_eta: bool


class AckTimeouts:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._holding: dict[str, _Holding] = {}
        # Those that left when their time was up, and when.
        self._closed: dict[str, tuple[_Holding, float]] = {}

    def cases(self, visit: Visit) -> Iterator[Case]:
        for name, old in self._holding.items():
            left_t = self._workers.of(name).changed_t
            if (
                left_t > old.seen_t
                and 0 <= left_t - old.since_t - old.timeout_s <= TICK_S + DEPLOY_S
            ):
                self._closed[name] = (old, left_t)
        self._closed = {
            n: one for n, one in self._closed.items() if visit.t - one[1] < LONGEST_PAUSE_S
        }
        now = {name: self._holding_of(worker) for name, worker in visit.workers.items()}
        self._holding = {name: one for name, one in now.items() if one}
        for name, (old, left_t) in self._closed.items():
            sign = f"The worker left after it had held a task for {period(left_t - old.since_t)}."
            yield _case("error", name, "An ack timeout closed a worker's channel", sign, old)
        for name, one in self._holding.items():
            held_s = one.seen_t - one.since_t
            if name in self._closed:
                continue
            if held_s >= one.timeout_s:
                sign = f"It has held a task for {period(held_s)}."
                yield _case(
                    "warning", name, "A task is held past RabbitMQ's ack timeout", sign, one
                )
            elif one.may_wait_for_eta and one.timeout_s < DEFAULT_TIMEOUT_S:
                sign = f"It holds {counted(one.unacked, 'unacked task')}, and waits for an ETA."
                yield _case(
                    "info", name, "A task may be held past RabbitMQ's ack timeout", sign, one
                )

    def _holding_of(self, worker: Progress) -> _Holding | None:
        after = worker.after
        if not (after.consuming and after.consuming.ack_timeout_s and after.consuming.unacked):
            return None
        progress = (after.stats.pid, after.activity.started)
        old = self._holding.get(worker.name)
        times = [old.since_t if old and old.progress == progress else after.t]
        ahead_s = worker.before.clock_ahead_s
        running = after.running.running if after.running else ()
        times += [task.started_t - ahead_s for task in running if task.is_unacked]
        return _Holding(
            since_t=min(times),
            seen_t=after.t,
            timeout_s=after.consuming.ack_timeout_s,
            unacked=after.consuming.unacked,
            progress=progress,
            may_wait_for_eta=worker.may_hold_eta_tasks,
        )


def _case(severity: Severity, name: str, title: str, sign: str, one: _Holding) -> Case:
    return Case(
        severity,
        name,
        summary=f"{sign} RabbitMQ's consumer_timeout is {period(one.timeout_s)}. After that it "
        "closes the channel, the worker exits, and the task is delivered again.",
        evidence={
            "cause": "ack timeout",
            "consumer_timeout_s": one.timeout_s,
            "unacked": one.unacked,
        },
        remedy=steps.RAISE_ACK_TIMEOUT,
        key=f"ack timeout/{name}",
        title=title,
    )
