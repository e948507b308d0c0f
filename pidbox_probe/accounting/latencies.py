"""How long replies took: in all, and by method, sender and worker."""

from collections import defaultdict

from ..bounded import OTHER, has_room
from ..calls.roster import MAX_WORKERS
from ..events import Command, Reply
from .histogram import Histogram, buckets_of
from .load import MAX_METHODS, MAX_SENDERS

# Times wait until there are this many, so that each goes into its bucket once and not alone.
BATCH = 20_000


class _ByName(dict[str, Histogram]):
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __missing__(self, name: str) -> Histogram:
        return self.setdefault(name if len(self) < self._limit else OTHER, Histogram())


class Latencies:
    """The tables are up to date after `sort_in`."""

    def __init__(self) -> None:
        self.by_method, self.by_sender = _ByName(MAX_METHODS), _ByName(MAX_SENDERS)
        self.by_worker = _ByName(MAX_WORKERS)
        self.last_ping: dict[str, float] = {}
        self._new: defaultdict[tuple[str, str | None, str], list[float]] = defaultdict(list)
        self._room = BATCH

    def add(self, command: Command, reply: Reply) -> None:
        seconds = reply.t - command.t if reply.t > command.t else 0.0
        method, worker, pings = command.method, reply.worker, self.last_ping
        if method == "ping" and has_room(pings, worker, MAX_WORKERS):
            pings[worker] = seconds
        self._new[method, command.sender, worker].append(seconds)
        self._room -= 1
        if not self._room:
            self.sort_in()

    def sort_in(self) -> None:
        for (method, sender, worker), times in self._new.items():
            found = buckets_of(times)
            self.by_method[method].count(*found)
            self.by_worker[worker].count(*found)
            if sender:
                self.by_sender[sender].count(*found)
        self._new.clear()
        self._room = BATCH

    def total(self) -> Histogram:
        total = Histogram()
        for histogram in self.by_method.values():
            total.merge(histogram)
        return total
