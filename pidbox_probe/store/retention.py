"""The index forgets what the recording has dropped."""

from . import calls, watched
from .index import Index
from .steps import HOUR_S, MINUTE_S, SAMPLE_S, start_of
from .worker_sets import REWRITTEN_AFTER_S


def forget_before(index: Index, t: float) -> None:
    """From the start of that minute on, all is kept."""
    t = start_of(t, MINUTE_S)
    extent = watched.extent(index)
    if extent is None or extent.since >= t:
        return
    calls.forget_before(index, t)
    for statement in (
        "DELETE FROM spans WHERE end < ?1",
        "UPDATE OR REPLACE spans SET start = ?1, "
        "end = (SELECT max(end) FROM spans WHERE start <= ?1) WHERE start < ?1",
        "DELETE FROM gaps WHERE end < ?1",
        "DELETE FROM notes WHERE minute < ?1",
        "DELETE FROM workers WHERE end < ?1",
        "DELETE FROM episodes WHERE end < ?1 AND key NOT IN (SELECT key FROM alerts)",
        "DELETE FROM history WHERE time < ?1",
        f"DELETE FROM worker_sets WHERE last_used < ?1 - {REWRITTEN_AFTER_S}",
    ):
        index.write(statement, t)
    for table in ("totals", "load", "levels", "queues"):
        for step_s in (SAMPLE_S, MINUTE_S, HOUR_S):
            index.write(f"DELETE FROM {table} WHERE step = ? AND start <= ?", step_s, t - step_s)
