"""Taps the broker, makes the visits, and records both. It judges nothing."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..brokers.settings import BrokerSettings
from ..brokers.tap import Tap
from ..errors import CannotRecord, Lost, ProbeError
from ..events import Event, Note, Source
from ..files.recording import RecordingOptions
from ..files.recording.parts import finished_parts
from ..files.recording.resume import last_workers
from ..inquiry.doctor import Plan
from ..inquiry.rounds import RETRY_S, Rounds
from ..pipeline import Pipeline
from ..protocol.masking import mask_text
from .live_process import PULSE_S, LiveProcess


class Visits(NamedTuple):
    broker: BrokerSettings
    plan: Plan
    every_s: float


class _Stopped(Exception):
    pass


@dataclass
class Recorder:
    """With no `visits`, it sends nothing. `on_serving` is called once the page can be opened.

    `more_events` is asked after each batch, for what the tap cannot see.
    """

    open_tap: Callable[[], Tap]
    visits: Visits | None
    recording: RecordingOptions
    live: LiveProcess
    say: Callable[[str], object]
    on_serving: Callable[[], object]
    more_events: Callable[[], list[Event]] = list

    def __post_init__(self) -> None:
        path = self.recording.path
        # A first failure may be a wrong URL. With a past to show, the page is worth serving anyway.
        self._is_set_up = path.exists() or bool(finished_parts(path))
        self._is_serving = False
        self._trouble = ""
        self._stops = 0

    def stop(self, *_: object) -> None:
        """A signal handler. The watch ends between two batches, so that none is lost."""
        self._stops += 1
        # `timeout` signals twice, so it is a third that means "now".
        if self._stops > 2:
            raise KeyboardInterrupt

    def run(self) -> None:
        """Until it is stopped. After a failure, a new watch begins."""
        while not self._stops:
            try:
                self._watch()
            except (ProbeError, Lost) as error:
                if not self._is_set_up:
                    raise
                self._wait_after(error)

    def _wait_after(self, error: Exception) -> None:
        trouble = mask_text(str(error))
        if isinstance(error, CannotRecord):
            trouble = f"cannot write {self.recording.path.name}: {error.cause}."
        if trouble != self._trouble:
            self.say(f"Nothing is being recorded: {trouble} It tries again every {RETRY_S:g} s.")
        self._trouble = trouble
        deadline = time.monotonic() + RETRY_S
        while time.monotonic() < deadline and not self._stops:
            self.live.pulse(None, trouble, isinstance(error, CannotRecord))
            self._announce()
            time.sleep(PULSE_S)

    def _announce(self) -> None:
        if not self._is_serving:
            self._is_serving = self._is_set_up = True
            self.on_serving()

    def _watch(self) -> None:
        pipeline = Pipeline(strict_mask=self.recording.strict_mask)
        tap = self.open_tap()
        first = tap.start(roll_call="full" if self.visits else "as needed")
        sink: Callable[[list[Event]], object] = pipeline.feed
        with ExitStack() as stack:
            stack.callback(tap.abandon)
            rounds = None
            if self.visits:
                broker, plan, every_s = self.visits
                plan = replace(plan, remembered=last_workers(self.recording.path))
                rounds = Rounds(broker, tap, plan, pipeline, every_s, persists=True)
                stack.callback(rounds.close)
                sink = rounds.take
            writer = pipeline.recording = stack.enter_context(closing(self.recording.open()))
            self.live.pulse(writer)
            self._announce()
            if self._trouble:
                text = f"Nothing was recorded for a while: {self._trouble}"
                first.append(Note(time.time(), Source.TAP, "service", text))
            pipeline.on_batch = lambda _: self._on_recorded(pipeline)
            try:
                if rounds:
                    for _ in rounds.visits(first, is_patient=True):
                        pass
                pipeline.feed(first)
                pipeline.follow(tap, lambda: False)
            except _Stopped:
                pipeline.on_batch = None
                tap.stop(sink)
                pipeline.flush()

    def _on_recorded(self, pipeline: Pipeline) -> None:
        if self._stops:
            raise _Stopped
        self._trouble = ""
        if not self.recording.path.exists():
            # The lines would go on into a file that has no name, and the index is of the old one.
            self.live.close()
            raise CannotRecord("", "it was moved or deleted")
        self.live.pulse(pipeline.recording)
        if more := self.more_events():
            pipeline.feed(more)
