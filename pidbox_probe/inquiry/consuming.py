"""Does this one worker, which has answered a ping, also take and start tasks?

A liveness check kills on the answer, so it fails only on evidence, and any doubt passes. Every pod
runs it, so it stops as early as it can: a worker that runs a task, or whose queues are empty, needs
no second look. It never asks for reserved or scheduled tasks, which can stop a worker.
"""

import time
from functools import cached_property
from typing import Any, NamedTuple

from ..brokers.survey import Survey
from ..errors import Lost, ProbeError
from ..events import Reply
from ..protocol import stuck
from ..protocol.looks import SECOND_LOOK_AFTER_S, Look
from ..protocol.text import counted, some
from .caller import Caller

MAX_QUEUES = 20


class Consumption(NamedTuple):
    """`text` is what was seen or, with no fault, what could not be told."""

    fault: stuck.Fault | None
    text: str


class _Doubt(Exception):
    """The check ends here, and passes."""


class ConsumingCheck:
    def __init__(self, caller: Caller, worker: str, timeout_s: float) -> None:
        self._caller = caller
        self._worker = worker
        self._timeout_s = timeout_s
        # For all of its questions together, so that a probe's outer timeout can allow for it.
        self._deadline = time.monotonic() + timeout_s + SECOND_LOOK_AFTER_S

    @cached_property
    def _survey(self) -> Survey:
        return self._caller.sender.survey()

    def run(self) -> Consumption:
        try:
            return self._judge()
        except (_Doubt, Lost, ProbeError) as why:
            return Consumption(None, f"Could not tell whether it takes tasks: {why}.")

    def _judge(self) -> Consumption:
        first, stats = self._look()
        worker = first.workers[self._worker]
        has_backlog = any(map(first.ready, worker.queues))
        # `stats` has named the pool's class since the release that made `active` safe.
        if has_backlog and worker.stats.pool is not None:
            self._ask(first, "active", safe=True)
            if worker.active is not None and worker.active < (worker.stats.concurrency or 0):
                self._ask(first, "registered", taskinfoitems=["acks_late", "rate_limit"])
                first.unacked_in_all = self._survey.unacked_in_all(stats)
        if not stuck.faults(first, first):
            return self._passed(first)
        self._caller.wait(lambda: False, SECOND_LOOK_AFTER_S)
        second, stats = self._look()
        second.unacked_in_all = self._survey.unacked_in_all(stats)
        if faults := stuck.faults(first, second):
            return Consumption(faults[0], faults[0].sign)
        return Consumption(None, "It seemed stuck, but things had moved at a second look.")

    def _look(self) -> tuple[Look, Reply]:
        look = Look(has_global_qos=self._survey.has_global_qos)
        stats = self._ask(look, "stats")
        if self._worker not in look.workers:
            raise _Doubt("its stats are not Celery's")
        self._ask(look, "active_queues")
        queues = sorted(look.workers[self._worker].queues)
        if not queues:
            raise _Doubt("it lists no queue, as after cancel_consumer")
        for depth in self._survey.glance(queues[:MAX_QUEUES]):
            look.add(depth)
        if not look.queues:
            raise _Doubt(f"the broker did not show queue {some(queues)} to this user")
        return look, stats

    def _ask(self, look: Look, method: str, **arguments: Any) -> Reply:
        caller = self._caller
        command = caller.send(
            method, [self._worker], timeout_s=self._timeout_s, arguments=arguments, direct=True
        )
        left_s = min(self._timeout_s, self._deadline - time.monotonic())
        caller.wait(lambda: caller.answers(command) or caller.unreadable, left_s)
        reply = caller.answers(command).get(self._worker)
        if reply is None or reply.facts is None:
            raise _Doubt(f"no answer to {method} could be read")
        look.add_reply(self._worker, method, reply.facts, reply.t)
        return reply

    def _passed(self, look: Look) -> Consumption:
        worker = look.workers[self._worker]
        if why := stuck.doubts(look).get(self._worker):
            raise _Doubt(why)
        if worker.active:
            text = f"It runs {counted(worker.active, 'task')}."
        else:
            text = "No task waits in its queues, so could not tell whether it would start one."
        if unseen := worker.queues - look.queues.keys():
            text += f" Queue {some(unseen)} was not looked at."
        return Consumption(None, text)
