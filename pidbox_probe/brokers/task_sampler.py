"""Counts task events for a tap, at a cost that does not grow with their number.

It counts in short windows. While the events are few, one window follows another and the count is
exact. Once they have used up an allowance, it pauses between the windows, and takes the rate in a
pause to be the mean of the rates before and after it. A few events of each window are opened, for
their size and their sender's name. Nothing else of them is read or kept.
"""

import random
import time
from abc import ABC, abstractmethod

from ..events import EventCounts
from ..protocol import values
from ..protocol.messages import Message

# The allowance that a quiet time saves up, so that a burst is counted whole.
SAVED_UP_S = 10
MAX_PAUSE_S = 4.0
RETRY_S = 10.0
REPORT_S = 1.0
QUIET_REPORT_S = 10.0
MAX_SENDERS = 10


class Unavailable(Exception):
    """The broker will not let task events be counted now."""


class TaskSampler(ABC):
    """`start`, `take` and `stop` may raise Unavailable. That time is then not counted."""

    def __init__(self, source: str, window_s: float, allowed_per_s: int) -> None:
        self._source = source
        self._window_s = window_s
        self._allowed_per_s = allowed_per_s
        self._allowance = float(allowed_per_s * SAVED_UP_S)
        self._is_open = False
        # When the running window or pause began, and when it ends, by the monotonic clock.
        self._began = self._due = time.monotonic()
        self._pause_s = 0.0
        # Of the last window. None if there is none to go by.
        self._rate: float | None = None
        self._mean_bytes = 0.0
        self._sizes: list[int] = []
        # What has not been reported yet.
        self._seconds = 0.0
        self._count = 0.0
        self._senders: set[str] = set()
        self._unread_worker_events = 0
        self.is_inexact = False

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def take(self) -> int:
        """How many came since the last time. It passes a few of them to `on_example`."""

    @abstractmethod
    def stop(self) -> int:
        """Returns how many more had come."""

    def on_example(self, message: Message) -> None:
        self._sizes.append(message.dropped_bytes or len(message.body))
        sender = values.name(message.headers.get("hostname"))
        if sender and len(self._senders) < MAX_SENDERS:
            self._senders.add(sender)

    def on_unread_worker_event(self) -> None:
        self._unread_worker_events += 1

    def news(self) -> list[EventCounts]:
        if time.monotonic() < self._due:
            return []
        self._step()
        is_busy = self._count >= 1 or self._unread_worker_events
        return self._report() if self._seconds >= (REPORT_S if is_busy else QUIET_REPORT_S) else []

    def finish(self) -> list[EventCounts]:
        if self._is_open:
            self._step(is_last=True)
        elif self._rate is not None:
            self._add(time.monotonic() - self._began, self._rate)
        return self._report() if self._seconds else []

    def _step(self, is_last: bool = False) -> None:
        try:
            if self._is_open:
                self._end_window(is_last)
            else:
                self._open()
        except Unavailable:
            self.is_inexact = True
            self._is_open = False
            self._rate = None
            self._due = time.monotonic() + RETRY_S

    def _open(self) -> None:
        now = time.monotonic()
        self.start()
        self._is_open = True
        self._pause_s = 0.0 if self._rate is None else now - self._began
        self._began = now
        self._due = now + self._window_s

    def _end_window(self, is_last: bool) -> None:
        count = self.take()
        now = time.monotonic()
        window_s = max(now - self._began, 1e-3)
        earned = self._allowed_per_s * (window_s + self._pause_s)
        self._allowance = min(self._allowance + earned, self._allowed_per_s * SAVED_UP_S) - count
        is_over = self._allowance < 0 and count > self._allowed_per_s * window_s
        self._allowance = max(self._allowance, 0)
        if is_over or is_last:
            count += self.stop()
            self._is_open = False
        rate = count / window_s
        if self._pause_s:
            self._add(self._pause_s, ((self._rate or 0) + rate) / 2)
            self._pause_s = 0.0
        self._seconds += window_s
        self._count += count
        self._rate = rate
        self._began = now
        self._due = now + (self._next_pause_s(rate) if is_over else self._window_s)

    def _next_pause_s(self, rate: float) -> float:
        pause_s = min(self._window_s * (rate / self._allowed_per_s - 1), MAX_PAUSE_S)
        # A fixed pause could fall into step with a periodic load.
        return pause_s * random.uniform(0.7, 1.3)

    def _add(self, unseen_s: float, rate: float) -> None:
        self._seconds += unseen_s
        self._count += unseen_s * rate
        self.is_inexact = True

    def _report(self) -> list[EventCounts]:
        if self._sizes:
            self._mean_bytes = sum(self._sizes) / len(self._sizes)
        count = round(self._count)
        counts = EventCounts(
            time.time(),
            self._source,
            seconds=round(self._seconds, 3),
            task_events=count,
            task_bytes=round(count * self._mean_bytes),
            sampled=self.is_inexact,
            task_senders=tuple(sorted(self._senders)),
            other_worker_events=self._unread_worker_events,
        )
        self._seconds = self._count = 0.0
        self._unread_worker_events = 0
        self._sizes = []
        self._senders = set()
        self.is_inexact = False
        return [counts]
