"""Percentiles in bounded memory."""

from array import array
from collections import Counter
from collections.abc import Iterable
from math import ceil, floor, inf, log2

from ..events import Record

# Each bucket is 1% wider than the last, so a percentile is off by 0.5% at most.
_STEP = log2(1.01)
_SMALLEST_S = 1e-6
# Times are put into buckets this many at once, which costs less than one by one.
_BATCH = 128


class Percentiles(Record, frozen=True, omit_defaults=False):
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None


def buckets_of(times: list[float]) -> tuple[list[int], float, float]:
    """The bucket of each time, then the smallest time and the largest."""
    return [floor(log2(seconds + _SMALLEST_S) / _STEP) for seconds in times], min(times), max(times)


class Histogram:
    __slots__ = ("_buckets", "_largest", "_new", "_smallest")

    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self._new = array("d")
        self._smallest, self._largest = inf, 0.0

    def add(self, seconds: float) -> None:
        self._new.append(seconds if seconds > 0.0 else 0.0)
        if len(self._new) >= _BATCH:
            self._sort_in()

    def _sort_in(self) -> None:
        if self._new:
            self.count(*buckets_of(self._new.tolist()))
            del self._new[:]

    def count(self, buckets: Iterable[int], smallest: float, largest: float) -> None:
        self._buckets.update(buckets)
        self._smallest, self._largest = min(self._smallest, smallest), max(self._largest, largest)

    @property
    def smallest(self) -> float:
        self._sort_in()
        return self._smallest

    def merge(self, other: "Histogram") -> None:
        other._sort_in()
        self.count(other._buckets, other._smallest, other._largest)

    def bins(self) -> list[tuple[float, int]]:
        """The middle of each bucket, ascending, with its count."""
        self._sort_in()
        middles = ((1.01 ** (b + 0.5) - _SMALLEST_S, n) for b, n in sorted(self._buckets.items()))
        return [(min(max(middle, self._smallest), self._largest), n) for middle, n in middles]

    def percentiles(self) -> Percentiles:
        bins = self.bins()
        ranks = [ceil(share * self._buckets.total()) for share in (0.5, 0.95, 0.99)]
        found: list[float] = []
        seen = 0
        for middle, number in bins:
            seen += number
            while len(found) < len(ranks) and seen >= ranks[len(found)]:
                found.append(round(middle, 6))
        return Percentiles(*found)
