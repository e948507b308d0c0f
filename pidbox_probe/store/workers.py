"""Each worker's lifetime: a row for every process, from its start to its end."""

from typing import NamedTuple

from ..fleet.model import Fleet
from ..fleet.process import End, Process, Sign
from ..fleet.thresholds import LONGEST_PAUSE_S
from ..reports.history.comings import leaving
from .index import Index
from .steps import Stretch

STARTED = "started"
# The values of `ending`.
LEFT = "left"
DIED = "died"
RECONNECTED = "reconnected"
GONE = "gone"
UNWATCHED = "unwatched"

_WITHIN = "start <= ?2 AND (end >= ?1 OR end IS NULL)"


class Lifetime(NamedTuple):
    name: str
    pid: int | None
    start: float
    end: float | None
    start_was_seen: bool
    ending: str | None


def _ending(process: Process, fleet: Fleet) -> str | None:
    if fleet.workers.runs(process):
        return None
    if process.has_come_back:
        return RECONNECTED
    if process.was_heard_to_stop:
        return LEFT
    if process.end is End.WATCH_ENDED or fleet.watch.gaps.at(process.until):
        return UNWATCHED
    return DIED if process.owes_a_goodbye and leaving(process, fleet) else GONE


class LifetimeWriter:
    def __init__(self, index: Index, fleet: Fleet) -> None:
        self._index = index
        self._fleet = fleet
        # Whether the events are read for the second time, so that their workers have rows.
        self.is_rereading = False
        # Nothing before this time is written.
        self.since_t = 0.0
        # The `first_seen` of each process's row, and what was last written to it.
        self._rows: dict[Process, tuple[float, Lifetime | None]] = {}
        fleet.workers.followers.append(self._follow)

    def _follow(self, process: Process) -> None:
        first_seen = max(process.first_sign_t, self.since_t) or process.since
        if self.is_rereading and process.first_sign is Sign.UNDATED:
            query = "SELECT max(first_seen) FROM workers WHERE name = ? AND first_seen <= ?"
            first_seen = self._index.value(query, process.name, self._fleet.now) or first_seen
        self._rows[process] = (first_seen, None)

    def save(self, is_last: bool) -> None:
        fleet = self._fleet
        settled_t = fleet.now - LONGEST_PAUSE_S
        for process, (first_seen, written) in list(self._rows.items()):
            lifetime = self._lifetime(process, is_last)
            if lifetime != written:
                self._write(process.name, first_seen, lifetime)
                self._rows[process] = (first_seen, lifetime)
            if max(fleet.workers.left_t(process), fleet.watch.unbroken_since_t) < settled_t:
                del self._rows[process]

    def _lifetime(self, process: Process, is_last: bool) -> Lifetime | None:
        """None for what is no worker of this fleet."""
        fleet = self._fleet
        worker = process.worker
        is_real = process.until > process.since and not (worker.is_beat or worker.is_outsider)
        if not (is_real and fleet.selection.has_worker(process.name)):
            return None
        ending = _ending(process, fleet) or (UNWATCHED if is_last else None)
        was_seen = process.first_sign is not Sign.UNDATED and process.is_new is not False
        start = max(process.since, fleet.watch.began_t or 0, self.since_t)
        until = min(process.until, fleet.now)
        if ending == DIED and (last := process.heartbeat):
            # Its mailbox may have outlasted it.
            until = min(until, last.t + last.period_s)
        if ending and until < self.since_t:
            return None
        end = max(until, start) if ending else None
        return Lifetime(process.name, process.pid, start, end, was_seen, ending)

    def _write(self, name: str, first_seen: float, lifetime: Lifetime | None) -> None:
        if lifetime is None:
            query = "DELETE FROM workers WHERE name = ? AND first_seen = ?"
            self._index.write(query, name, first_seen)
            return
        self._index.write(
            "INSERT INTO workers VALUES (?2, ?1, ?3, ?4, ?5, ?6, ?7) "
            "ON CONFLICT (name, first_seen) DO UPDATE SET pid = coalesce(?3, pid), "
            "start = min(start, ?4), end = ?5, start_was_seen = max(start_was_seen, ?6), "
            "ending = ?7",
            first_seen,
            *lifetime,
        )


def end_all(index: Index, t: float) -> None:
    """For the rows of a watch that has ended."""
    index.write(
        "UPDATE workers SET end = max(start, ?), ending = ? WHERE end IS NULL", t, UNWATCHED
    )


def count_names(index: Index, window: Stretch) -> int:
    return int(index.value(f"SELECT count(DISTINCT name) FROM workers WHERE {_WITHIN}", *window))


def names(index: Index, window: Stretch, limit: int, only_died: bool = False) -> list[str]:
    """First those that died most often, and most lately."""
    died = f"ending = '{DIED}' AND end <= ?2"
    found = index.rows(
        f"SELECT name FROM workers WHERE {_WITHIN} {f'AND {died}' if only_died else ''} "
        f"GROUP BY name ORDER BY total({died}) DESC, max(coalesce(end, ?2)) DESC, name LIMIT ?3",
        *window,
        limit,
    )
    return [name for (name,) in found]


def deaths(index: Index, window: Stretch) -> list[str]:
    """The names of those that died in it."""
    query = "SELECT DISTINCT name FROM workers WHERE ending = ? AND end BETWEEN ? AND ?"
    return [name for (name,) in index.rows(query, DIED, *window)]


def lifetimes(index: Index, window: Stretch, name: str) -> list[Lifetime]:
    found = index.rows(
        "SELECT name, pid, start, end, start_was_seen, ending FROM workers "
        f"WHERE name = ?3 AND {_WITHIN} ORDER BY first_seen",
        *window,
        name,
    )
    return [Lifetime(*row) for row in found]


def comings(index: Index, window: Stretch, width_s: float) -> list[tuple[str, float, int, str]]:
    """For each kind of start or end, and each `width_s`: its first time, how many, and a name."""
    return index.rows(
        f"SELECT '{STARTED}', min(start), count(*), name FROM workers "
        "WHERE start_was_seen AND start BETWEEN ?1 AND ?2 GROUP BY CAST(start / ?3 AS INTEGER) "
        "UNION ALL SELECT ending, min(end), count(*), name FROM workers "
        f"WHERE ending != '{UNWATCHED}' AND end BETWEEN ?1 AND ?2 "
        "GROUP BY ending, CAST(end / ?3 AS INTEGER)",
        *window,
        width_s,
    )
