"""Sets of workers' names. Call after call reaches the same set, so each is stored once."""

import msgspec

from ..bounded import Recent
from .index import Index, as_json, id_of
from .steps import HOUR_S

# A set's `last_used` is at most this much too early.
REWRITTEN_AFTER_S = HOUR_S
_REMEMBERED_SMALL_SETS = 5000
_REMEMBERED_LARGE_SETS = 100


class SetWriter:
    def __init__(self, index: Index) -> None:
        self._index = index
        # The id of each, and when it was last written.
        self._small: Recent[frozenset[str], tuple[int, float]] = Recent(_REMEMBERED_SMALL_SETS)
        self._large: Recent[frozenset[str], tuple[int, float]] = Recent(_REMEMBERED_LARGE_SETS)

    def id_of(self, names: frozenset[str], t: float) -> int:
        known = self._small if len(names) < 4 else self._large
        found = known.find(names)
        if found is None or t - found[1] >= REWRITTEN_AFTER_S:
            text = as_json(sorted(names))
            found = known.put(names, (id_of(text), t))
            self._index.write(
                "INSERT INTO worker_sets VALUES (?1, ?2, ?3) ON CONFLICT (id) "
                "DO UPDATE SET last_used = max(last_used, ?2)",
                *found,
                text,
            )
        return found[0]


class SetReader:
    """For one answer. It keeps each set that was asked for."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._names: dict[int, tuple[str, ...]] = {}

    def names(self, id: int) -> tuple[str, ...]:
        """In order."""
        if id not in self._names:
            text = self._index.value("SELECT names FROM worker_sets WHERE id = ?", id)
            self._names[id] = msgspec.json.decode(text or "[]", type=tuple[str, ...])
        return self._names[id]
