"""A worker holds tasks that it cannot start, while another on that queue has a free slot.

A warning. Info if it did not last from one look to the next, or if the idle workers' queues are
not known.
"""

from collections.abc import Iterator

from ...accounting.imbalances import Imbalance
from ...accounting.occurrences import between
from ...accounting.snapshot import Snapshot
from ...protocol.text import counted, some
from ...protocol.values import version_of
from ..detector import Detector
from ..finding import Finding, remedy


class PrefetchHoarding(Detector):
    id = "prefetch-hoarding"
    title = "One worker holds tasks that others could run"
    clears_after_s = 30.0
    most_listed = 20

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        stuck = {
            name
            for one in snapshot.health.stuck
            if one.fault.is_named and not one.has_ended
            for name in one.fault.workers
        }
        for one in sorted(snapshot.imbalances, key=lambda one: -one.held):
            # A stuck worker would not run the tasks either.
            if stuck.issuperset(one.idle):
                continue
            work = one.work
            is_passing = snapshot.looks > 1 and not one.lasting
            row = snapshot.workers.get(one.worker)
            yield self.finding(
                "info" if is_passing or not one.queues_known else "warning",
                one.worker,
                summary=_summary(one, snapshot.looks, is_passing),
                evidence={
                    "active": work.active,
                    "reserved": work.reserved,
                    "concurrency": work.concurrency,
                    "prefetch_count": work.prefetch_count,
                    "queues": one.queues,
                    "free_slots": one.idle,
                    "could_start": min(one.held, sum(one.idle.values())),
                    "tasks": work.reserved_tasks or work.active_tasks,
                    "source": work.sources.get("reserved"),
                    "looks": snapshot.looks,
                    "looks_with_it": one.looks,
                },
                remedy=_remedy(one, snapshot.transport),
                seen=between(one.first_t, one.last_t),
                lasts=one.last_look == snapshot.looks and row is not None and row.present,
            )


def _summary(one: Imbalance, looks: int, is_passing: bool) -> str:
    free = sum(one.idle.values())
    summary = (
        f"It runs {one.work.active} and holds {counted(one.held, 'task')} of queue "
        f"{some(one.queues)} that it cannot start, while there {'is' if free == 1 else 'are'} "
        f"{counted(free, 'free slot')} on {some(one.idle)}. {min(one.held, free):,} could start "
        "now. More workers will not help: the tasks have left the queue."
    )
    if looks > 1:
        doubt = ", so it may be a moment's" if is_passing else ""
        summary += f" Seen in {one.looks} of {looks} looks{doubt}."
    if not one.queues_known:
        summary += " The idle workers' queues were not seen; `probe doctor` asks for them."
    return summary


def _remedy(one: Imbalance, transport: str) -> str:
    parts = []
    if transport == "redis" and version_of(one.work.version) >= (5, 6):
        parts.append(
            remedy(
                "Let a worker take a task only when it has a free slot:",
                "worker_disable_prefetch = True",
            )
        )
    settings = [] if one.work.multiplier == 1 else ["worker_prefetch_multiplier = 1"]
    words = f"{'Or let' if parts else 'Let'} it hold one task a slot"
    if not one.work.acks_late:
        settings.append("task_acks_late = True")
        words += ". With late acks a task may run twice, so tasks must be idempotent"
    if settings:
        parts.append(remedy(f"{words}:", *settings))
    if slow := sorted(one.work.active_tasks or ())[:5]:
        routes = {name: {"queue": "slow"} for name in slow}
        parts.append(
            remedy(
                f"{'Or give' if parts else 'Give'} the slow tasks a queue of their own:",
                f"task_routes = {routes!a}",
            )
        )
    return "\n".join(parts) or "Give the slow tasks a queue and workers of their own."
