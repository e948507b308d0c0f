"""Has this one worker, which has answered a ping, lost the only consumer of one of its queues?

It has if, at two looks, it lists a queue on which the broker counts no consumer at all, and none
of its counters of tasks has moved in between. Anything less passes, and so does any doubt.
"""

import time

from ..errors import Lost, ProbeError
from ..events import Facts
from ..fleet.thresholds import SECOND_LOOK_AFTER_S
from ..protocol.text import some
from .caller import Caller

MAX_QUEUES = 20


class _Doubt(Exception):
    """The check ends here, and passes."""


class ConsumerCheck:
    def __init__(self, caller: Caller, worker: str, timeout_s: float) -> None:
        self._caller = caller
        self._worker = worker
        self._timeout_s = timeout_s
        # For all of its questions together, so that a check's outer timeout can allow for it.
        self._deadline = time.monotonic() + timeout_s + SECOND_LOOK_AFTER_S

    def run(self) -> tuple[bool, str]:
        """Whether it passes, and what was seen."""
        try:
            return self._judge()
        except (_Doubt, Lost, ProbeError) as why:
            return True, f"Its consumer was not checked: {why}."

    def _judge(self) -> tuple[bool, str]:
        survey = self._caller.sender.survey()
        if not survey.counts_consumers:
            raise _Doubt("Redis does not count a queue's consumers")
        listed = self._ask("active_queues")
        queues = sorted(listed.queues or ())
        if not queues:
            raise _Doubt("it lists no queue, as after cancel_consumer")
        survey.learn_queues([listed])
        counts = survey.consumers(queues[:MAX_QUEUES])
        unconsumed = [queue for queue, count in counts.items() if not count]
        if not unconsumed:
            if unseen := set(queues) - counts.keys():
                raise _Doubt(
                    f"the broker's count of consumers for queue {some(unseen)} is not reliable"
                )
            return True, "Each of its queues has a consumer."
        progress = self._progress()
        self._caller.wait(lambda: False, SECOND_LOOK_AFTER_S)
        counts = survey.consumers(unconsumed)
        lost = [q for q in self._ask("active_queues").queues or () if counts.get(q) == 0]
        if not lost:
            return True, f"Queue {some(unconsumed)} had no consumer, but only for a moment."
        if self._progress() != progress:
            return True, f"Queue {some(lost)} has no consumer, but the worker still starts tasks."
        return False, (
            f"It lists queue {some(lost)}, on which RabbitMQ counts no consumer, and it started "
            f"no task in {SECOND_LOOK_AFTER_S:g} s."
        )

    def _progress(self) -> tuple[int | None, ...]:
        stats = self._ask("stats")
        if stats.activity is None:
            raise _Doubt("its stats are not Celery's")
        return stats.pid, stats.activity.started, stats.activity.handed

    def _ask(self, method: str) -> Facts:
        caller = self._caller
        command = caller.send(method, [self._worker], timeout_s=self._timeout_s, direct=True)
        left_s = min(self._timeout_s, self._deadline - time.monotonic())
        caller.wait(lambda: caller.answers(command) or caller.unreadable, left_s)
        reply = caller.answers(command).get(self._worker)
        if reply is None or reply.facts is None:
            raise _Doubt(f"no answer to {method} could be read")
        return reply.facts
