"""The one model of the fleet, which findings, the history and `doctor` all read."""

from collections.abc import Iterable

from ..calls.joiner import CallJoiner
from ..calls.model import Call, Listener, Reach
from ..calls.selection import EVERYTHING, Selection
from ..calls.window import Window
from ..events import Event
from .broker import Broker
from .levels import Levels, levels
from .look_log import LookLog
from .reach import reach
from .watch import Watch
from .workers import Workers


class Fleet:
    """Its own parts hear of each event first, so a listener finds them up to date."""

    def __init__(self, selection: Selection = EVERYTHING) -> None:
        self.selection = selection
        self.window = Window(selection)
        self.calls = CallJoiner(selection, self.reach)
        self.watch = Watch(self.calls, self.window)
        self.workers = Workers(self.calls, self.watch, self.window)
        self.broker = Broker()
        self.looks = LookLog(self.workers)
        # Those that wait for the window to open.
        self._waiting: list[Listener] = []
        self.subscribe(self.watch, self.workers, self.broker, self.looks)

    @property
    def now(self) -> float:
        """The time of the latest event."""
        return self.calls.now

    def reach(self, call: Call) -> Reach:
        return reach(call, self.workers, self.calls)

    def levels(self) -> Levels:
        """With the broker lost, no worker is heard, which does not show that none is there."""
        coverage = self.watch.coverage
        can_see = coverage is not None and coverage.commands
        return levels(self.workers, self.looks, self.now) if can_see else Levels()

    def subscribe(self, *listeners: Listener) -> None:
        is_early = self.selection.has_window and not self.window.is_open
        for listener in listeners:
            if is_early and not listener.hears_the_past:
                self._waiting.append(listener)
            else:
                self.calls.subscribe(listener)

    def feed(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events that were taken."""
        if self.window.is_open and not self.selection.has_window:
            return self.calls.feed(events)
        events = list(events)
        if not self.window.is_open:
            del events[: len(self.calls.feed(self.window.past(events)))]
            if not events:
                return []
            self.window.is_open = True
            if self.selection.has_window:
                self._open_window(events[0])
        within, has_gone_on = self.window.within(events)
        taken = self.calls.feed(within)
        if has_gone_on and self.watch.started:
            self.calls.advance(self.window.until)
        return taken

    def _open_window(self, first: Event) -> None:
        self.calls.forget_calls()
        self.watch.forget_before(self.window.since)
        self.workers.forget()
        self.subscribe(*self._waiting)
        self.calls.feed(self.window.opening(first))

    def finish(self) -> None:
        if self.selection.has_window and not self.window.is_open:
            # The input ended before the window, so nobody is known to have been there.
            self.watch.forget_before(self.window.since)
            self.workers.forget()
        self.calls.finish()
