"""Containers that endless new keys cannot grow."""

from collections.abc import Callable, Collection
from typing import TypeVar

from cachetools import FIFOCache

K = TypeVar("K")
V = TypeVar("V")

OTHER = "(other)"


class Recent(FIFOCache[K, V]):
    """A mapping that, when full, forgets the entry that was set longest ago, and counts that."""

    def __init__(self, limit: int, on_evict: Callable[[K, V], object] | None = None) -> None:
        super().__init__(limit)
        self.evicted = 0
        self._on_evict = on_evict

    def put(self, key: K, value: V) -> V:
        self[key] = value
        return value

    def popitem(self) -> tuple[K, V]:
        key, value = super().popitem()
        self.evicted += 1
        if self._on_evict:
            self._on_evict(key, value)
        return key, value


def has_room(table: Collection[object], key: object, limit: int) -> bool:
    return len(table) < limit or key in table
