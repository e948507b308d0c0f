"""Steadies the findings that hold now into alerts, which a person can be woken by.

A detector judges each moment afresh, so near a threshold it may change its mind from one second
to the next. An alert rises at once, and so does its severity. Everything else has to last:

- It clears once its finding has been absent for `CLEAR_S`.
- Its severity falls, or its subject changes, once the new one has held for `RELABEL_S`.
- One that keeps coming back, as from a faulty job that runs every five minutes, is from its third
  rise on held for `RECURRENCE_S`.
- Nothing clears while the broker is lost, or before the workers have had time to reconnect. But
  no alert is held for longer than `UNCHECKED_S` without being checked.

All these times are times watched, in which a gap does not count.
"""

from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Literal, NamedTuple

from ..bounded import Recent
from ..calls.model import Listener
from ..events import Coverage, Gap
from ..fleet.model import Fleet
from ..fleet.thresholds import RECONNECT_S, UNCHECKED_S
from . import DETECTORS
from .detector import Detector
from .finding import SEVERITIES, Finding

CLEAR_S = 15.0
RELABEL_S = 120.0
RECURRENCE_S = 900.0
RECURRING_RISES = 3
MAX_REMEMBERED = 2000


class Transition(NamedTuple):
    t: float
    what: Literal["raised", "changed", "cleared"]
    finding: Finding


@dataclass(slots=True)
class _Alert:
    shown: Finding
    rises: int
    # When its finding was last there, and when that last had the labels that are shown.
    seen_t: float
    agreed_t: float
    # When its finding's episode began.
    since_t: float
    # How much longer it is held, if it is from before a restart and has not been found again.
    grace_s: float = 0.0


def _labels(finding: Finding) -> tuple[str, str]:
    return finding.severity, finding.subject


def grace_s(finding: Finding) -> float:
    """The time that an alert from before a restart has to be found again."""
    detector = next((one for one in DETECTORS if one.id == finding.id), Detector)
    return RECONNECT_S + detector.held_after_restart_s(finding)


class Alerts(Listener):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._active: dict[str, _Alert] = {}
        # When each cleared, and how many rises in a row it had had.
        self._cleared: Recent[str, tuple[float, int]] = Recent(MAX_REMEMBERED)
        self._blind_until_t = -inf
        # The keys of the active alerts whose finding has been seen to end.
        self.clearing: set[str] = set()
        fleet.subscribe(self)

    @property
    def active(self) -> list[Finding]:
        """Oldest first."""
        return [alert.shown for alert in self._active.values()]

    def since_t(self, key: str) -> float | None:
        """When the finding of an active alert began, however often it has paused since."""
        return self._active[key].since_t if key in self._active else None

    def restore(self, finding: Finding, since_t: float) -> None:
        """Takes over an alert of an earlier process. It gets the time to be found again."""
        self._active[finding.key] = _Alert(finding, 1, inf, inf, since_t, grace_s(finding))

    def on_gap(self, gap: Gap) -> None:
        if gap.until is not None:
            self._blind_until_t = max(self._blind_until_t, gap.until + RECONNECT_S)

    def on_coverage(self, coverage: Coverage) -> None:
        if coverage.commands:
            self._blind_until_t = min(self._blind_until_t, coverage.t + RECONNECT_S)
        elif self._fleet.watch.gaps.open_since is not None:
            self._blind_until_t = self._fleet.watch.gaps.open_since + UNCHECKED_S

    def on_restart(self, t: float) -> None:
        # Time may go back, and none of these would then grow old.
        self._cleared.clear()
        if self._fleet.watch.gaps.open_since is None:
            self._blind_until_t = min(self._blind_until_t, t + RECONNECT_S)

    def update(self, present: list[Finding]) -> list[Transition]:
        now = self._fleet.now
        can_see = now >= self._blind_until_t

        @cache
        def ago(seconds: float) -> float:
            return self._fleet.watch.ago(seconds) if can_see else -inf

        # The worst comes first, and stands for any other with its key.
        by_key = {finding.key: finding for finding in reversed(present)}
        transitions = [
            transition
            for finding in reversed(by_key.values())
            if (transition := self._on_present(finding, now, ago(RELABEL_S)))
        ]
        for key, alert in list(self._active.items()):
            alert.seen_t = min(alert.seen_t, now)
            hold_s = RECURRENCE_S if alert.rises >= RECURRING_RISES else CLEAR_S
            if key not in by_key and alert.seen_t <= ago(hold_s + alert.grace_s):
                del self._active[key]
                self._cleared[key] = (now, alert.rises)
                transitions.append(Transition(now, "cleared", alert.shown))
        absent = self._active.keys() - by_key.keys() if can_see else ()
        self.clearing = {key for key in absent if not self._active[key].grace_s}
        return transitions

    def _on_present(self, finding: Finding, now: float, relabel_t: float) -> Transition | None:
        alert = self._active.get(finding.key)
        if alert is None:
            cleared_t, rises = self._cleared.pop(finding.key, (-inf, 0))
            rises = rises + 1 if now - cleared_t < RECURRENCE_S else 1
            since_t = finding.episodes[-1].start
            self._active[finding.key] = _Alert(finding, rises, now, now, since_t)
            return Transition(now, "raised", finding)
        alert.seen_t = now
        alert.grace_s = 0.0
        alert.agreed_t = min(alert.agreed_t, now)
        agrees = _labels(finding) == _labels(alert.shown)
        is_worse = SEVERITIES.index(finding.severity) > SEVERITIES.index(alert.shown.severity)
        if not (agrees or is_worse or alert.agreed_t <= relabel_t):
            return None
        alert.shown = finding
        alert.agreed_t = now
        return None if agrees else Transition(now, "changed", finding)
