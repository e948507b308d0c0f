"""Sums and peaks are kept for steps of several lengths, so that a month is few rows."""

from math import ceil, floor
from typing import NamedTuple

SAMPLE_S = 10
MINUTE_S = 60
HOUR_S = 3600


class Stretch(NamedTuple):
    since: float
    until: float

    @property
    def seconds(self) -> float:
        return self.until - self.since

    def widened(self, step_s: int) -> "Stretch":
        """To whole steps."""
        return Stretch(start_of(self.since, step_s), ceil(self.until / step_s) * step_s)


def start_of(t: float, step_s: int) -> int:
    return floor(t / step_s) * step_s


def rows_of(table: str, window: Stretch, finest_s: int, coarsest_s: int = HOUR_S) -> str:
    """A subquery for the fewest rows that cover the window, once it is widened to `finest_s`."""
    coarse_s = next(step for step in (HOUR_S, MINUTE_S, finest_s) if step <= coarsest_s)
    since, until = window.widened(finest_s)
    first = min(ceil(since / coarse_s) * coarse_s, until)
    last = max(start_of(until, coarse_s), first)
    ranges = ((finest_s, since, first), (coarse_s, first, last), (finest_s, last, until))
    parts = (
        f"SELECT * FROM {table} WHERE step = {step} AND start >= {start:.0f} AND start < {end:.0f}"
        for step, start, end in ranges
    )
    return f"({' UNION ALL '.join(parts)})"
