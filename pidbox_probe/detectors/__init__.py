"""From counts to causes. Each rule is a pure function of a snapshot (docs/findings.md)."""

from collections.abc import Iterable

from ..accounting.snapshot import Snapshot
from . import absence, audit, cost, prefetch
from .finding import SEVERITIES, Finding, Severity

__all__ = ["SEVERITIES", "Finding", "Severity", "find", "reaches"]

_RULES = (
    absence.no_workers,
    absence.unknown_destinations,
    absence.silent_workers,
    absence.stale_mailboxes,
    absence.late_replies,
    absence.duplicate_names,
    absence.unaccepted_replies,
    prefetch.hoarding,
    prefetch.slow_consumers,
    cost.filtered_fanout,
    cost.pollers,
    cost.mingle_storm,
    cost.large_replies,
    cost.leaked_reply_queues,
    audit.secrets,
    audit.state_changes,
)


def find(snapshot: Snapshot) -> list[Finding]:
    """Worst first."""
    found = (finding for rule in _RULES for finding in rule(snapshot))
    return sorted(found, key=lambda finding: -SEVERITIES.index(finding.severity))


def reaches(findings: Iterable[Finding], severity: Severity) -> bool:
    return any(SEVERITIES.index(f.severity) >= SEVERITIES.index(severity) for f in findings)
