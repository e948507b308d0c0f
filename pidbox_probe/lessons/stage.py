"""What a scene works with: the fleet, the audience, and the count of what was observed."""

import sys
import time
from collections.abc import Callable

from ..accounting.snapshot import Snapshot
from ..accounting.tally import Tally
from ..events import Command, Coverage, Delivery, Event, Reply, Started, Stopped
from ..files.recording import Writer
from ..views.lines import TextLines
from ..views.output import Output
from ..views.terminal import Page
from .fleet import Fleet
from .worker import SOURCE


class Stage:
    def __init__(self, fleet: Fleet, writer: Writer | None, pause: Callable[[], None]) -> None:
        self.fleet, self._writer, self._pause = fleet, writer, pause
        self.out, self.tally = Output(sys.stdout), Tally()
        self._lines, self._taken = TextLines(self.tally.calls), 0
        venue, t = fleet.venue, time.time()
        broker = venue.broker
        where = (
            (broker.transport, str(broker.endpoints[0]))
            if broker
            else ("filesystem", "the embedded broker")
        )
        coverage = Coverage(t, SOURCE, True, "observed", "complete", ("tap", "the workers"))
        self._take([Started(t, SOURCE, *where, venue.namespace), coverage])

    def _take(self, events: list[Event]) -> None:
        self.tally.feed(events)
        if self._writer:
            self._writer.write(events)

    def say(self, text: str, style: str = "") -> None:
        page = Page(self.out.is_terminal)
        page.say(text, style)
        self.out.write(str(page), "")

    def show(self, *lines: str) -> None:
        page = Page(self.out.is_terminal)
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
        seen, wanted = self.fleet.seen, {Command: commands, Delivery: deliveries, Reply: replies}

        def is_in() -> bool:
            new = seen[self._taken :]
            return all(sum(isinstance(e, kind) for e in new) >= n for kind, n in wanted.items())

        self.fleet.until(is_in, "the workers")
        events = sorted(seen[self._taken :], key=lambda event: event.t)
        self._taken += len(events)
        self._take(events)
        if (lines := self._lines.take()) and shown:
            self.out.write(*lines, "")
        return events

    def finish(self) -> Snapshot:
        self.observe(0, 0, 0)
        self._take([Stopped(time.time(), SOURCE)])
        return self.tally.finish()
