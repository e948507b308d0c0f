"""Follows, for a tap, the queues of events and of replies that the management API lists.

A request can take seconds, in which the tap must go on reading. So each runs in a thread.
"""

import queue
import threading
import time
from math import inf

from ...errors import ProbeError
from ...events import Event
from .management import Management

PERIOD_S = 10.0
# On a large broker, the pause is this many times as long as the request.
PAUSE_RATIO = 50


class QueueWatch:
    def __init__(self, api: Management) -> None:
        self._api = api
        self._results: queue.SimpleQueue[tuple[list[Event], float]] = queue.SimpleQueue()
        self._due_t = 0.0
        # How many reply queues had no reader at the last look. None before the first.
        self._leaked: int | None = None
        self._had_backlogs = True

    def news(self, now: float) -> list[Event]:
        """It never waits."""
        if now >= self._due_t:
            self._due_t = inf
            threading.Thread(target=self._fetch, name="queues", daemon=True).start()
        if self._results.empty():
            return []
        events, took_s = self._results.get()
        self._due_t = now + max(PERIOD_S, PAUSE_RATIO * took_s)
        return events

    def _fetch(self) -> None:
        began = time.monotonic()
        try:
            events = self._look()
        except ProbeError:
            # The tap's list of mailboxes says that the API cannot be read.
            self._results.put(([], 0))
        else:
            self._results.put((events, time.monotonic() - began))

    def _look(self) -> list[Event]:
        listed = self._api.queues()
        events = self._api.event_queues()
        backlogs = self._api.event_backlogs(listed)
        if backlogs.readers or self._had_backlogs:
            events.append(backlogs)
        self._had_backlogs = bool(backlogs.readers)
        leaked = listed.leaked_replies()
        if leaked.count != self._leaked:
            events.append(leaked)
        self._leaked = leaked.count
        return events
