"""The fleet as it is now."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from ...findings import DETECTORS
from ...findings.finding import SEVERITIES, Finding, Severity
from ...findings.states import worker_log
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import DEPLOY_S, LONGEST_PAUSE_S
from ...protocol.text import counted, period, some, timestamp
from ...reports.verdict import Verdict, verdict
from .. import checks

AFTER_A_DEATH = "Read the log of each, and look for an out-of-memory kill."
NO_VISITS = "Queues and pools were not checked, since the workers were not asked."
_ORDER = {detector.id: place for place, detector in enumerate(DETECTORS)}


class Trouble(NamedTuple):
    """Why the present is not known, and what to do about it."""

    text: str
    step: str


class Now(NamedTuple):
    """`snapshot` is of the last time that the fleet was judged, and None until then."""

    snapshot: Snapshot | None
    alerts: list[Finding]
    trouble: Trouble | None

    @property
    def worst_first(self) -> list[Finding]:
        return sorted(
            self.alerts, key=lambda one: (-SEVERITIES.index(one.severity), _ORDER.get(one.id, 0))
        )


def of_the_present(s: Snapshot) -> Snapshot:
    """Without the workers, the queues and the gaps of the time before."""
    workers = {
        name: row
        for name, row in s.workers.items()
        if row.present
        or (row.last_seen or 0) > s.end - LONGEST_PAUSE_S
        or s.states.workers.get(name) == worker_log.SILENT
    }
    read = {depth.queue for depth in s.levels.queues}
    return replace(
        s,
        workers=workers,
        queues={name: row for name, row in s.queues.items() if name in read},
        states=replace(s.states, queues={n: q for n, q in s.states.queues.items() if n in read}),
        unaccounted_for=tuple(name for name in s.unaccounted_for if name in workers),
        gap_count=sum(gap.end > s.end - DEPLOY_S for gap in s.gaps),
        undecoded={},
    )


def verdict_of(now: Now, died: list[str]) -> Verdict:
    """It is never OK while the fleet cannot be seen, or if workers `died` a moment ago."""
    worst: Severity = now.worst_first[0].severity if now.alerts else "info"
    if now.trouble:
        return Verdict("error" if worst == "error" else "warning", *now.trouble)
    if now.snapshot is None:
        text = "The service has just started, and has not checked the fleet yet."
        return Verdict(worst, text, "Wait a few seconds.")
    found = verdict(of_the_present(now.snapshot), now.worst_first)
    if found.is_all_clear and died:
        text = f"{some(died)} died or froze in the last {period(LONGEST_PAUSE_S)}."
        return Verdict("info", text, AFTER_A_DEATH)
    return found


def summary(s: Snapshot) -> str:
    """What only a visit shows has the time of that visit."""
    levels = s.levels
    said = []
    if levels.workers is not None:
        said.append(f"At {timestamp(s.end)[11:]}: {counted(levels.workers, 'worker')}")
        if levels.busy_slots is not None:
            slots = f" in {counted(levels.slots, 'slot')}" if levels.slots else ""
            said[-1] += f", running {counted(levels.busy_slots, 'task')}{slots}"
    if s.visits.count:
        states = Counter(s.states.workers.get(name, "unknown") for name in s.real_workers)
        parts = [f"{count:,} {state}" for state, count in states.most_common()]
        if ready := [depth.ready for depth in levels.queues if depth.ready is not None]:
            parts.append(f"{counted(sum(ready), 'task')} waiting in {counted(len(ready), 'queue')}")
        visited = timestamp(s.visits.first_t)[11:]
        said.append(f"At the last check, {visited}: {', '.join(parts) or 'no worker'}")
    unchecked = checks.in_brief(s, has_details=False) if s.visits.count else NO_VISITS
    return " ".join([*(f"{one}." for one in said), unchecked]).strip()
