"""A worker crashes, restarts or reconnects again and again. A warning.

It is raised when a worker starts after short runs: each under 5 minutes, and all within 15. Two in
a row are enough if they sent heartbeats and no goodbye. Otherwise it needs three, under one name,
since a deploy and an autoscaler also start and stop workers. A run that ended while the broker was
lost does not count.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...bounded import Recent
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.process import End, Process
from ...fleet.snapshot import Snapshot
from ...protocol.text import duration, some
from ..detector import Detector, Shared
from ..finding import Finding

# Two may be a deploy and its rollback.
SHORT_RUNS = 3
CRASHES = 2
# Long enough for a liveness check to fail a few times, and for Kubernetes's longest back-off.
SHORT_RUN_S = 300.0
WITHIN_S = SHORT_RUNS * SHORT_RUN_S
KEPT_NEW_NAMES = 100
NEW_NAMES = "workers with a new name each time"


class _Loop(NamedTuple):
    latest_runs: list[Process]
    seen: Occurrences


class RestartLoop(Detector):
    id = "restart-loop"
    title = "A worker starts again and again"
    clears_after_s = 2 * SHORT_RUN_S

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._loops: Recent[str, _Loop] = self.table()
        self._with_new_names: deque[Process] = deque(maxlen=KEPT_NEW_NAMES)
        self.fleet.workers.followers.append(self._on_start)

    def _on_start(self, process: Process) -> None:
        if not self.fleet.selection.has_worker(process.name):
            return
        *earlier, _ = process.worker.processes
        if earlier:
            self._judge(process.name, earlier, process.first_sign_t)
            return
        self._judge(NEW_NAMES, filter(_has_vanished, self._with_new_names), process.first_sign_t)
        self._with_new_names.append(process)

    def _judge(self, subject: str, earlier: Iterable[Process], t: float) -> None:
        in_a_row: list[Process] = []
        for one in earlier:
            # Workers that ran side by side and died together are one failure.
            is_next = not in_a_row or _last_heard_t(in_a_row[-1]) <= one.first_sign_t
            if is_next and self._was_short(one, t):
                in_a_row.append(one)
        has_crashed = len(in_a_row) >= CRASHES and all(
            p.owes_a_goodbye for p in in_a_row[-CRASHES:]
        )
        if len(in_a_row) < SHORT_RUNS and not has_crashed:
            return
        seen = self._loops[subject].seen if subject in self._loops else NEVER
        self._loops[subject] = _Loop(in_a_row[-SHORT_RUNS:], self.once_more(seen, t))

    def _was_short(self, process: Process, t: float) -> bool:
        started_t = process.started_t
        if started_t is None or process.end is End.WATCH_ENDED:
            return False
        is_recent = t - WITHIN_S < started_t < process.until <= t
        is_brief = process.until - started_t < SHORT_RUN_S
        return is_recent and is_brief and not self.fleet.watch.gaps.touch(started_t, process.until)

    def looping(self) -> set[str]:
        """The workers of each loop that goes on."""
        lately = self.fleet.watch.ago(self.clears_after_s, needs_replies=False)
        loops = (loop for loop in self._loops.values() if loop.seen.last_t >= lately)
        return {run.name for loop in loops for run in loop.latest_runs}

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for subject, (runs, seen) in self._loops.items():
            names = [one.name for one in runs]
            ends = [_how_it_ended(one) for one in runs]
            longest_s = max(one.until - (one.started_t or one.since) for one in runs)
            yield self.finding(
                "warning",
                subject,
                summary=f"The last {len(runs)} runs of {some(set(names))} each lasted "
                f"{duration(longest_s)} or less. How each run ended: {', '.join(ends)}.",
                evidence={"workers": names, "longest_run_s": round(longest_s, 1), "ends": ends},
                remedy=f"Read the log of {names[-1]}, and find why each run ended.\n"
                "If it sent no goodbye (Celery's worker-offline event), look for an out-of-memory "
                "kill, or a task that kills its worker. If it sent one, look for a liveness check "
                "that fails. If it reconnected, look for the error that closed its connection.",
                seen=seen,
            )


def _has_vanished(process: Process) -> bool:
    return process.owes_a_goodbye and process.worker.processes == [process]


def _last_heard_t(process: Process) -> float:
    return process.heartbeat.t if process.heartbeat else process.until


def _how_it_ended(process: Process) -> str:
    if process.has_come_back:
        return "a reconnect"
    return "a goodbye" if process.was_heard_to_stop else "no goodbye"
