"""The fleet as it is now."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from ...findings import DETECTORS
from ...findings.finding import SEVERITIES, Finding
from ...findings.states import worker_log
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import DEPLOY_S, LONGEST_PAUSE_S
from ...protocol.text import counted, timestamp
from ...reports.verdict import Verdict, verdict
from .. import checks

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


def verdict_of(now: Now) -> Verdict:
    """While the fleet cannot be seen, it is never OK."""
    if now.trouble:
        is_error = any(one.severity == "error" for one in now.alerts)
        return Verdict("error" if is_error else "warning", *now.trouble)
    if now.snapshot is None:
        return Verdict("info", "The service has just started.", "Wait a few seconds.")
    return verdict(of_the_present(now.snapshot), now.worst_first)


def summary(s: Snapshot) -> str:
    levels = s.levels
    said = [f"As of {timestamp(s.end)}:"]
    if s.visits.count:
        states = Counter(s.states.workers.get(name, "unknown") for name in s.real_workers)
        listed = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        said.append(f"{counted(states.total(), 'worker')}{f' ({listed})' if listed else ''}.")
    else:
        said.append(
            "not known." if levels.workers is None else f"{counted(levels.workers, 'worker')}."
        )
    if levels.busy_slots is not None:
        slots = f" in {counted(levels.slots, 'slot')}" if levels.slots else ""
        said.append(f"{counted(levels.busy_slots, 'task')} running{slots}.")
    if ready := [depth.ready for depth in levels.queues if depth.ready is not None]:
        said.append(f"{sum(ready):,} waiting in {counted(len(ready), 'queue')}.")
    return " ".join([*said, checks.in_brief(s, has_details=False)]).strip()
