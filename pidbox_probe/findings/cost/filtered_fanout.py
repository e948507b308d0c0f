"""Commands that named a destination also reached bystanders, which discarded them.

Info, or a warning from 1,000 discards per second. A discard costs a worker about 0.1 ms of CPU,
so that is a tenth of a core over the whole fleet.
"""

from collections.abc import Iterator

from ...advice import steps
from ...bounded import Recent
from ...calls.model import Call, Settled
from ...events import (
    Source,
)
from ...fleet.occurrences import NEVER
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import COMMAND_CPU_S, HEAVY_DELIVERIES_PER_S
from ...protocol import names
from ...protocol.text import counted, duration, some
from ..detector import Detector, Shared
from ..finding import Finding

KEPT_SECONDS = 600


class FilteredFanout(Detector):
    id = "filtered-fanout"
    title = "Workers discard commands meant for others"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._discards = NEVER
        self._by_second: Recent[int, int] = Recent(KEPT_SECONDS)

    def on_settled(self, settled: Settled) -> None:
        by_second: dict[int, list[tuple[Call, int]]] = {}
        for call, reach in settled:
            if (discarded := reach.discarded) and call.origin != Source.INQUIRY:
                by_second.setdefault(int(call.t), []).append((call, discarded))
        for second, calls in by_second.items():
            discarded = sum(count for _, count in calls)
            first, last = calls[0][0], calls[-1][0]
            seen = self.once_more(self._discards, first.t, first.command, discarded)
            self._discards = seen.plus(last.t, last.command, 0)
            self._by_second[second] = self._by_second.get(second, 0) + discarded

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        discarded = self._discards.count
        watched_s = snapshot.watched_s
        if since > snapshot.start:
            discarded = sum(n for second, n in self._by_second.items() if second >= int(since))
            watched_s = self.clears_after_s
        if not discarded:
            return
        per_s = discarded / watched_s
        is_wasteful = per_s >= HEAVY_DELIVERIES_PER_S
        cpu_s = discarded * COMMAND_CPU_S
        yield self.finding(
            "warning" if is_wasteful else "info",
            some(map(names.exchange, snapshot.namespaces)),
            summary=f"Workers discarded {counted(discarded, 'delivery', 'deliveries')} meant for "
            f"others ({snapshot.known_basis}). That cost an estimated {duration(cpu_s)} of CPU in "
            "total, at 0.1 ms each.",
            evidence={
                "addressed_commands": snapshot.addressed,
                "discarded": discarded,
                "discarded_per_s": round(per_s, 3),
                "estimated_cpu_s": round(cpu_s, 4),
                "basis": snapshot.known_basis,
            },
            remedy=_remedy(snapshot) if is_wasteful else "Harmless at this rate.",
            seen=self._discards,
            key="pidbox",
        )


def _remedy(snapshot: Snapshot) -> str:
    advice = "Call less often."
    if not snapshot.abilities.can_send_to_one_worker:
        return f"{advice} Redis has no way to send a command to one worker alone."
    if snapshot.methods.get("ping") and snapshot.methods["ping"].discarded_known:
        return (
            f"{advice}\n"
            f"`probe ping` reaches only the worker that it names. {steps.liveness_check(snapshot)}"
        )
    return f"{advice} Celery sends every command to every worker, whatever it names."
