"""Containers that endless new keys cannot grow."""

from collections import OrderedDict
from collections.abc import Collection
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

OTHER = "(other)"


class Recent(OrderedDict[K, V]):
    """A mapping that forgets the entry that was `put` longest ago."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: K, value: V) -> V:
        if key in self:
            self.move_to_end(key)
        elif len(self) >= self.limit:
            self.popitem(False)
        self[key] = value
        return value


def has_room(table: Collection[object], key: object, limit: int) -> bool:
    return len(table) < limit or key in table
