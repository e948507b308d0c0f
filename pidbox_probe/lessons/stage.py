"""What a scene works with: the fleet, the audience, and the count of what was observed."""

import sys
import time
from collections.abc import Callable

from ..errors import ProbeError
from ..events import Command, Delivery, Event, Reply, Stopped
from ..files.recording import Writer
from ..pipeline import Pipeline, Result
from ..views.lines import TextLines
from ..views.output import Output
from ..views.terminal import TerminalText
from .fleet import Fleet
from .session import opening
from .worker import SOURCE


class Stage:
    def __init__(
        self, fleet: Fleet, writer: Writer | None, strict_mask: bool, pause: Callable[[], None]
    ) -> None:
        self.fleet = fleet
        self.out = Output(sys.stdout)
        self._pause = pause
        self._pipeline = Pipeline(strict_mask=strict_mask)
        self._pipeline.recording = writer
        self._lines = TextLines(self._pipeline.fleet)
        self._taken = 0
        self._pipeline.feed(list(opening(fleet.venue)))

    def say(self, text: str, style: str = "") -> None:
        page = TerminalText(self.out.is_terminal)
        page.say(text, style)
        self.out.write(str(page), "")

    def explain(self, seen: str, is_usual: bool, why: str) -> None:
        """`why` holds only for the usual outcome."""
        if not is_usual:
            raise ProbeError(
                f"the lesson took an unusual turn, as it can on a busy machine. {seen} "
                "Run it again."
            )
        self.say(f"{seen} {why}")

    def show(self, *lines: str) -> None:
        page = TerminalText(self.out.is_terminal)
        for line in lines:
            page.line(f"    {line}", "green")
        self.out.write(str(page), "")

    def ask(self, question: str) -> None:
        self.say(question, "bold")
        self._pause()

    def observe(
        self, commands: int, deliveries: int, replies: int, shown: bool = True
    ) -> list[Event]:
        """Waits until at least so much has happened, and shows all that did."""
        seen = self.fleet.seen
        wanted = {Command: commands, Delivery: deliveries, Reply: replies}

        def is_in() -> bool:
            new = seen[self._taken :]
            return all(sum(isinstance(e, kind) for e in new) >= n for kind, n in wanted.items())

        self.fleet.until(is_in, "the workers")
        events = sorted(seen[self._taken :], key=lambda event: event.t)
        self._taken += len(events)
        self._pipeline.feed(events)
        if (lines := self._lines.take()) and shown:
            self.out.write(*lines, "")
        return events

    def finish(self) -> Result:
        self.observe(0, 0, 0)
        self._pipeline.feed([Stopped(time.time(), SOURCE)])
        return self._pipeline.finish()
