"""Four or more commands came at a steady period. It is active until three periods pass with none.

Info, or a warning for a liveness ping that names no worker. The poller's name is a guess from its
pattern:

| Likely name | Pattern |
| --- | --- |
| Flower | `enable_events` every 5 s |
| an exporter | `stats` and `active_queues`, at one period |
| celery-insights | those, with `active`, `registered`, `scheduled` and `reserved` |
| probe doctor | the questions of `doctor --watch` |
| a liveness probe | `ping` to one worker |
| an unaddressed liveness probe | `ping` to all, from a new process each time |
"""

from collections.abc import Iterator
from statistics import median_high

from ...advice import steps
from ...advice.remedy import remedy
from ...fleet.load.callers import BLIND_LIVENESS, DOCTOR, FLOWER, LIVENESS, Series, callers_at_once
from ...fleet.occurrences import between
from ...fleet.snapshot import Snapshot
from ...protocol.text import percent, shell
from ..detector import Detector
from ..finding import Finding

MISSED_PERIODS = 3


class PeriodicPoller(Detector):
    id = "periodic-poller"
    title = "Something polls the workers"
    clears_after_s = 30.0

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for name, group in snapshot.steady_callers.items():
            yield self._finding(name, group, snapshot)

    def _finding(self, name: str, group: list[Series], snapshot: Snapshot) -> Finding:
        commands = sum(one.commands for one in group)
        share = commands / max(snapshot.totals.commands, 1)
        period_s = median_high(one.period_s or 0 for one in group)
        methods = sorted({one.method for one in group})
        callers = callers_at_once(group) if name in (LIVENESS, BLIND_LIVENESS) else 1
        many = f" from {callers:,} callers" if callers > 1 else ""
        summary = (
            f"{', '.join(methods)} every {period_s:.1f} s{many}: {percent(share)} of all commands."
        )
        if name == BLIND_LIVENESS:
            summary += " It names no worker, so it passes when any other worker answers."
        latest = sorted(group, key=lambda one: -one.last_t)
        lately = self.fleet.watch.ago(MISSED_PERIODS * period_s)
        return self.finding(
            "warning" if name == BLIND_LIVENESS else "info",
            name,
            summary=summary,
            evidence={
                "likely": name,
                "methods": methods,
                "period_s": round(period_s, 2),
                "callers": callers,
                "commands": commands,
                "share_of_commands": round(share, 3),
                "reply_bytes": sum(one.reply_bytes for one in group),
                "senders": sorted({one.sender for one in group if one.sender})[:20],
            },
            remedy=_remedy(name, methods[0], snapshot),
            seen=between(
                min(one.first_t for one in group),
                latest[0].last_t,
                tuple(one.last_call for one in latest),
            ),
            lasts=latest[0].last_t >= lately,
            title="A dead worker would pass your check" if name == BLIND_LIVENESS else None,
        )


def _remedy(caller: str, method: str, snapshot: Snapshot) -> str:
    if caller == BLIND_LIVENESS:
        return f"Make each check ping only its own worker. {steps.liveness_check(snapshot)}"
    if caller == LIVENESS:
        return (
            "Each run of `celery inspect` needs an estimated 0.5 s of CPU to start. Unless you "
            "have thousands of workers, that costs far more than its messages. Replace `celery "
            f"inspect ping` with `probe ping`. {steps.liveness_check(snapshot)}"
        )
    if caller == DOCTOR:
        return "If you do not need it this often, give it a longer --watch."
    if caller == FLOWER:
        return (
            "Harmless. If the workers send task events anyway, add --enable_events=false to "
            "Flower's flags."
        )
    return remedy(
        "If you do not need it this often, poll less. To watch it:",
        shell("probe", "listen", "--method", method),
    )
