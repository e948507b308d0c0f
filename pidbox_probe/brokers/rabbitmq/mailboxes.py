"""Decides when to look whether a worker has a mailbox on RabbitMQ.

Heartbeats do not name their namespace, and a busy worker sends none. Most looks leave a line
in the broker's log, so they are few: one for a new name, and more only in doubt.
"""

from dataclasses import dataclass
from math import inf

from ...bounded import has_room
from ...events import WorkerSeen

MAX_NAMES = 10_000
ROUND_S = 0.1
LOOKS_PER_ROUND = 5
QUIET_RECHECK_S = 10.0
ABSENT_RECHECK_S = 300.0
NAMED_RECHECK_S = 60.0


@dataclass
class _Name:
    due: float = 0.0
    looked: float = -inf
    exists: bool | None = None
    misses: int = 0
    beat: float = -inf


class Mailboxes:
    def __init__(self) -> None:
        self._names: dict[str, _Name] = {}
        self._next_round = 0.0

    def _get(self, worker: str) -> _Name | None:
        if worker not in self._names and has_room(self._names, worker, MAX_NAMES):
            self._names[worker] = _Name()
        return self._names.get(worker)

    def on_heartbeat(self, seen: WorkerSeen) -> None:
        if seen.starting:
            # Its mailbox may not be there yet. The next heartbeat starts afresh.
            self._names.pop(seen.worker, None)
        elif name := self._get(seen.worker):
            name.beat = seen.t
            if name.exists:
                name.due = seen.t + 1.5 * seen.period_s
            elif name.exists is False:
                name.due = name.looked + min(4**name.misses / 2, ABSENT_RECHECK_S)

    def on_gone(self, worker: str) -> None:
        self._names.pop(worker, None)

    def on_named(self, worker: str, t: float) -> None:
        name = self._get(worker)
        if name and t - max(name.looked, name.beat) > NAMED_RECHECK_S:
            name.due = 0

    def due(self, now: float) -> list[str]:
        if now < self._next_round:
            return []
        self._next_round = now + ROUND_S
        return [worker for worker, name in self._names.items() if name.due <= now][:LOOKS_PER_ROUND]

    def on_looked(self, worker: str, exists: bool | None, now: float) -> None:
        if name := self._names.get(worker):
            name.looked, name.exists = now, exists
            name.misses = 0 if exists else min(name.misses + 1, 8)
            name.due = now + QUIET_RECHECK_S if exists and name.beat > 0 else inf
