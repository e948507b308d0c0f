"""Visits a fleet again and again.

The tap reconnects by itself. The caller does not, so after a failure a new one is opened,
and until then the tap is still read.
"""

import time
from collections.abc import Iterator
from math import inf

from ..brokers.settings import BrokerSettings
from ..brokers.tap import ROLL_CALL_S, Tap
from ..errors import CannotRecord, Lost, ProbeError
from ..events import Event, Note, Source
from ..fleet.task_place import TaskPlace
from ..pipeline import Pipeline
from ..protocol.masking import mask_text
from .caller import Caller
from .doctor import Doctor, Plan

RETRY_S = 3.0


class Rounds:
    """A visit begins every `period_s`. If it `persists`, only the first one's failure is raised."""

    def __init__(
        self,
        broker: BrokerSettings,
        tap: Tap,
        plan: Plan,
        pipeline: Pipeline,
        period_s: float,
        persists: bool,
    ) -> None:
        self._broker = broker
        self._tap = tap
        self._sink = pipeline.feed
        self._period_s = period_s
        self._persists = persists
        self._began = -inf
        self._caller: Caller | None = Caller(broker)
        self._doctor = Doctor(self._caller, tap, plan, pipeline)

    def close(self) -> None:
        if self._caller:
            self._caller.close()
        self._caller = None

    def take(self, events: list[Event]) -> None:
        """For what the tap has left when it stops."""
        self._doctor.take(events)

    def find_task(self, task_id: str) -> TaskPlace:
        return self._doctor.find_task(task_id)

    def visits(self, first: list[Event], is_patient: bool = False) -> Iterator[None]:
        """Yields after each whole visit. `first` is what the tap saw as it started.

        If it `is_patient`, even the first visit is tried again.
        """
        self.take(first)
        (self._visit_in_the_end if is_patient else self._visit_when_due)()
        while True:
            yield
            self._visit_in_the_end()

    def _visit_when_due(self) -> None:
        self._doctor.wait(lambda: False, self._began + self._period_s - time.monotonic())
        self._began = time.monotonic()
        self._doctor.visit()

    def _visit_in_the_end(self) -> None:
        last_failure = None
        while True:
            try:
                if self._caller is None:
                    self._reconnect()
                return self._visit_when_due()
            except (Lost, ProbeError) as error:
                if not self._persists or isinstance(error, CannotRecord):
                    raise
                self.close()
                if str(error) != last_failure:
                    last_failure = str(error)
                    text = f"A visit failed, and will be tried again: {mask_text(last_failure)}"
                    self._sink([Note(time.time(), Source.INQUIRY, "visit", text)])
            deadline = time.monotonic() + RETRY_S
            while time.monotonic() < deadline:
                self.take(self._tap.take(0.1))

    def _reconnect(self) -> None:
        self._caller = Caller(self._broker)
        self._doctor.go_on_with(self._caller)
        # The workers may be reconnecting too, and the tap has yet to hear them.
        self._doctor.wait(lambda: False, ROLL_CALL_S)
