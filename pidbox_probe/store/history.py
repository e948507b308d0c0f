"""The rows of `probe history`.

`History` hands a row on hours late, once nothing more can follow from it. Until then the index
holds the row as it stands.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..calls.joiner import OPEN_S
from ..calls.selection import Selection
from ..fleet.model import Fleet
from ..reports.history.change import JOINED, LEFT, Change
from ..reports.history.history import History
from .index import Index, as_json
from .steps import Stretch
from .worker_sets import SetReader, SetWriter

_DECODER = msgspec.json.Decoder(Change)
# Empty fields are left out to save room, but not these: a time may be 0.
_REQUIRED = {field.name for field in msgspec.structs.fields(Change) if field.required}
_COLUMNS = "change, reached, addressed, confirmed"

_Key = tuple[float, str, str]


def _key(change: Change) -> _Key:
    return change.time, change.what, change.call or change.to


class HistoryWriter:
    """Rows before `since_t` are not written."""

    def __init__(self, index: Index, fleet: Fleet, sets: SetWriter, selection: Selection) -> None:
        self._index = index
        self._fleet = fleet
        self._sets = sets
        self.since_t = -inf
        self.history = History(fleet, self._on_final, selection)
        # The rows that were written as they stood.
        self._of_workers: dict[_Key, Change] = {}
        self._of_commands: dict[_Key, Change] = {}
        self._saved_t = -inf

    def _on_final(self, change: Change) -> None:
        if self._of_workers.pop(_key(change), None) != change:
            self._write(change)

    def save(self) -> None:
        of_workers = {_key(one): one for one in self.history.waiting_joins_and_leaves()}
        for key in self._of_workers.keys() - of_workers.keys():
            query = "DELETE FROM history WHERE time = ? AND what = ? AND subject = ?"
            self._index.write(query, *key)
        news = [one for key, one in of_workers.items() if self._of_workers.get(key) != one]
        since = min(self._saved_t, self._fleet.now) - 2 * OPEN_S
        commands = self.history.waiting_commands(since, -inf if news else since)
        of_commands = {_key(one): one for one in commands}
        news += [one for key, one in of_commands.items() if self._of_commands.get(key) != one]
        for change in news:
            self._write(change)
        self._of_workers = of_workers
        self._of_commands = of_commands
        self._saved_t = self._fleet.now

    def _write(self, change: Change) -> None:
        if change.time < self.since_t:
            return
        sets = (
            None if names is None else self._sets.id_of(frozenset(names), change.time)
            for names in (change.reached, change.addressed, change.confirmed or None)
        )
        rest = msgspec.to_builtins(replace(change, reached=None, addressed=None, confirmed=()))
        self._index.write(
            "REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(*_key(change), change.repeat_key, *sets),
            as_json({name: value for name, value in rest.items() if value or name in _REQUIRED}),
        )


def _change(sets: SetReader, text: str, *ids: int | None) -> Change:
    reached, addressed, confirmed = (None if id is None else sets.names(id) for id in ids)
    change = _DECODER.decode(text)
    return replace(change, reached=reached, addressed=addressed, confirmed=confirmed or ())


def every_row(index: Index, window: Stretch) -> Iterator[Change]:
    sets = SetReader(index)
    query = f"SELECT {_COLUMNS} FROM history WHERE time BETWEEN ? AND ? ORDER BY time, what DESC"
    return (_change(sets, *row) for row in index.each(query, *window))


def latest(index: Index, window: Stretch, limit: int) -> tuple[list[Change], int]:
    """The last rows that are no repeats, oldest first, and how many come before them."""
    sets = SetReader(index)
    within = "FROM history WHERE repeat_key IS NULL AND time BETWEEN ? AND ?"
    rows = index.rows(f"SELECT {_COLUMNS} {within} ORDER BY time DESC LIMIT ?", *window, limit)
    earlier = index.value(f"SELECT count(*) {within}", *window) - len(rows)
    return [_change(sets, *row) for row in reversed(rows)], earlier


class Repeat(NamedTuple):
    """A command that was sent `times` times. `change` is the last of them."""

    change: Change
    times: int
    first_t: float


def repeats(index: Index, window: Stretch) -> Iterator[Repeat]:
    """It goes from key to key, since grouping would sort a month of Flower's commands."""
    sets = SetReader(index)
    within = "FROM history WHERE repeat_key = ? AND time BETWEEN ? AND ?"
    key = ""
    while key := index.value("SELECT min(repeat_key) FROM history WHERE repeat_key > ?", key):
        last = f"SELECT {_COLUMNS} {within} ORDER BY time DESC LIMIT 1"
        for row in index.rows(last, key, *window):
            times = index.value(f"SELECT count(*) {within}", key, *window)
            first_t = index.value(f"SELECT min(time) {within}", key, *window)
            yield Repeat(_change(sets, *row), times, first_t)


def commands(index: Index, window: Stretch, width_s: float) -> list[tuple[str, float, int, str]]:
    """For each method that is no repeat, and each `width_s`: its first time, how many, an id."""
    return index.rows(
        "SELECT what, min(time), count(*), subject FROM history WHERE repeat_key IS NULL "
        "AND time BETWEEN ? AND ? AND what NOT IN (?, ?) GROUP BY what, CAST(time / ? AS INTEGER)",
        *(*window, JOINED, LEFT, width_s),
    )
