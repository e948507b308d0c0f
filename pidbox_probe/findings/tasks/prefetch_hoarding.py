"""A worker holds tasks that it cannot start, while another on that queue has a free slot.

A warning. Info if it did not last from one check to the next, or if the idle workers' queues are
not known.

Redis does not say who holds a task. So if several workers are full, it names them all. And it is
info if Redis lists a worker that did not answer, since a killed worker's tasks look the same.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ...advice import steps
from ...bounded import MAX_WORKERS, Recent
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...protocol.text import counted, some
from ..detector import Detector, Shared
from ..finding import Finding
from .imbalances import Imbalance, find_imbalances
from .stuck_log import StuckLog


class _Hoard(NamedTuple):
    """`seen` counts the looks that showed it. It is `lasting` if two of them were in a row."""

    latest: Imbalance
    seen: Occurrences
    last_look: int
    is_lasting: bool


class PrefetchHoarding(Detector):
    id = "prefetch-hoarding"
    title = "One worker holds tasks that others could run"
    clears_after_s = 30.0
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._stuck = shared.one(StuckLog)
        self._hoards: Recent[str, _Hoard] = self.table(MAX_WORKERS)
        # Those that could be judged.
        self._looks = 0
        self.fleet.looks.round_followers.append(self._end_round)

    def _end_round(self) -> None:
        self._looks, found = self._judge_round()
        self._hoards.update(found)

    def _judge_round(self) -> tuple[int, dict[str, _Hoard]]:
        """The number of looks with this one, and what this one shows."""
        looks = self.fleet.looks
        states = looks.round()
        if all(state.reserved is None for state in states):
            return self._looks, {}
        found = {}
        for new in find_imbalances(states, looks.latest):
            old = self._hoards.get(new.worker) or _Hoard(new, NEVER, -1, is_lasting=False)
            goes_on = old.last_look == self._looks
            found[new.worker] = _Hoard(
                replace(new, absent=looks.absent) if new.among else new,
                seen=old.seen.plus(new.t) if goes_on else old.seen.again(new.t),
                last_look=self._looks + 1,
                is_lasting=old.is_lasting or goes_on,
            )
        return self._looks + 1, found

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        looks, found = self._judge_round()
        stuck = self._stuck.named_workers()
        for hoard in sorted({**self._hoards, **found}.values(), key=lambda one: -one.latest.held):
            one = hoard.latest
            # A stuck worker would not run the tasks either.
            if stuck.issuperset(one.idle):
                continue
            work = one.work
            is_passing = looks > 1 and not hoard.is_lasting
            rows = map(snapshot.workers.get, one.among or [one.worker])
            # Later looks may show nothing of what is reserved, and so not be judged.
            is_still_full = any(row and row.present and not row.work.free_slots for row in rows)
            yield self.finding(
                "info" if is_passing or one.absent or not one.queues_known else "warning",
                one.worker,
                summary=_summary(hoard, looks, is_passing),
                evidence={
                    "workers": one.among or (one.worker,),
                    "active": work.active,
                    "reserved": work.reserved,
                    "concurrency": work.concurrency,
                    "prefetch_count": work.prefetch_count,
                    "queues": one.queues,
                    "free_slots": one.idle,
                    "could_start": min(one.held, sum(one.idle.values())),
                    "tasks": work.reserved_tasks or work.active_tasks,
                    "source": work.sources.get("reserved"),
                    "looks": looks,
                    "looks_with_it": hoard.seen.count,
                },
                remedy=_remedy(one, snapshot.transport),
                seen=hoard.seen,
                lasts=hoard.last_look == looks and is_still_full,
                title="Tasks wait in a worker while others could run them" if one.among else None,
            )


def _summary(hoard: _Hoard, looks: int, is_passing: bool) -> str:
    one = hoard.latest
    free = sum(one.idle.values())
    held = f"{counted(one.held, 'task')} of queue {some(one.queues)}"
    subject = f"It runs {one.work.active} and holds {held} that it"
    if len(one.among) > 1:
        subject = f"Between them they run {one.work.active} and hold {held} that they"
    summary = (
        f"{subject} cannot start, while there {'is' if free == 1 else 'are'} "
        f"{counted(free, 'free slot')} on {some(one.idle)}. {min(one.held, free):,} could start "
        "now. More workers will not help: the tasks have left the queue."
    )
    if one.absent:
        summary = (
            f"This is true only if {some(one.absent)}, which did not answer, has none of these "
            f"tasks. {summary}"
        )
    if looks > 1:
        doubt = ", so it may have been brief" if is_passing else ""
        summary += f" Seen in {hoard.seen.count} of {looks} checks{doubt}."
    if not one.queues_known:
        summary += " The idle workers' queues were not seen; `probe doctor` asks for them."
    return summary


def _remedy(one: Imbalance, transport: str) -> str:
    changes = list(steps.against_hoarding(one.work, transport))
    slow = some(one.work.active_tasks or ["those tasks"], 5)
    own_queue = steps.OWN_QUEUE.format(tasks=slow)
    if one.absent:
        changes.insert(
            0,
            "First check whether a worker was killed in the last hour. Its tasks come back after "
            "the visibility timeout, and need no change of settings.",
        )
    return "\n".join([*changes, f"{'Or' if changes else 'To avoid it,'} {own_queue}"])
