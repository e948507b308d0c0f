"""Runs every detector, and gathers their findings."""

from typing import NamedTuple

from msgspec.structs import replace

from ..advice.spelling import spelled
from ..calls.model import Settled
from ..fleet.model import Fleet
from ..fleet.occurrences import Episode
from ..fleet.snapshot import Snapshot, States
from ..fleet.thresholds import UNCHECKED_S
from ..protocol.text import duration, timestamp
from . import DETECTORS
from .detector import Detector, Shared
from .finding import SEVERITIES, Finding
from .states.queue_log import QueueLog
from .states.worker_log import WorkerLog


class Found(NamedTuple):
    """Worst first. `present` are all that hold now, judged on the last minutes alone.

    `unlisted` counts, by id, the findings that were evicted or are past the limit of their kind.
    """

    findings: list[Finding]
    present: list[Finding]
    unlisted: dict[str, int]


class AllDetectors:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        shared = Shared(fleet)
        self._detectors = [shared.one(detector) for detector in DETECTORS]
        self._workers = shared.one(WorkerLog)
        self.queue_log = shared.one(QueueLog)

    def states(self, snapshot: Snapshot) -> States:
        return States(self._workers.states(snapshot), self.queue_log.states(snapshot))

    def find(self, snapshot: Snapshot, unsettled: Settled) -> Found:
        found = Found([], [], {})
        for detector in (one.with_open(unsettled) for one in self._detectors):
            lately = self._fleet.watch.ago(
                detector.clears_after_s, needs_replies=detector.needs_replies
            )
            ever = [self._dated(one, detector, lately) for one in detector.findings(snapshot, 0.0)]
            # The active ones come first, so that no number of old ones can hide them.
            ever.sort(key=lambda finding: not finding.active)
            now = (
                self._dated(one, detector, lately) for one in detector.findings(snapshot, lately)
            )
            found.findings.extend(ever[: detector.most_listed])
            found.present.extend(one for one in now if one.active)
            if unlisted := len(ever[detector.most_listed :]) + detector.evicted:
                found.unlisted[detector.id] = unlisted
        stack = snapshot.stack
        for findings in (found.findings, found.present):
            findings[:] = [replace(one, remedy=spelled(one.remedy, stack)) for one in findings]
            findings.sort(key=lambda finding: -SEVERITIES.index(finding.severity))
        return found

    def _dated(self, finding: Finding, detector: Detector, lately: float) -> Finding:
        """Says whether it is active. One that cannot be checked stays so for a stated time."""
        is_recent = detector.clears_after_s > 0 and finding.last_seen >= lately
        if not (finding.active or is_recent):
            return finding
        watch = self._fleet.watch
        blind_t = watch.unchecked_since(needs_replies=detector.needs_replies)
        if blind_t is not None and finding.last_seen <= blind_t:
            why = (
                "probe no longer hears the broker"
                if watch.lost_since
                else "not every reply is visible"
            )
            summary = (
                f"{finding.summary} Since {timestamp(blind_t)} this cannot be checked, because "
                f"{why}. If that lasts for {duration(UNCHECKED_S)}, the finding is cleared."
            )
            finding = replace(finding, summary=summary)
            if self._fleet.now - blind_t >= UNCHECKED_S:
                return replace(finding, active=False)
        episodes = (*finding.episodes[:-1], Episode(finding.episodes[-1].start, None))
        return replace(finding, active=True, episodes=episodes)
