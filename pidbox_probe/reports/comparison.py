"""Did the fix work? One snapshot beside an earlier one."""

from msgspec import Struct

from ..accounting.snapshot import Snapshot
from ..detectors.finding import Finding
from ..pipeline import Result


class Pair(Struct, frozen=True):
    before: float | None
    after: float | None


class Comparison(Struct, frozen=True):
    figures: dict[str, Pair]
    findings_gone: list[Finding]
    findings_new: list[Finding]
    findings_kept: list[Finding]


def _total(values: list[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _figures(s: Snapshot) -> dict[str, float | None]:
    totals = s.totals
    works = [row.work for row in s.workers.values()]
    queues = s.queues.values()
    discarded = totals.discarded
    return {
        **{f"{name}_per_s": rate.mean for name, rate in totals.per_second.items()},
        "discarded_per_s": None
        if discarded is None
        else round(discarded / max(s.duration_s, 1), 3),
        "amplification": totals.amplification,
        "reply_p95_s": totals.latency_s.p95,
        "workers": s.fleet_size,
        "active": _total([work.active for work in works]),
        "reserved": _total([work.reserved for work in works]),
        "ready": _total([queue.ready for queue in queues]),
        "unacked_peak": _total([queue.unacked_peak for queue in queues]),
        "ack_p95_s": max((w.row.ack_p95_s for w in s.windows if w.row.ack_p95_s), default=None),
    }


def compare(before: Result, after: Result) -> Comparison:
    old = {finding.key: finding for finding in before.findings}
    new = {finding.key: finding for finding in after.findings}
    earlier = _figures(before.snapshot)
    later = _figures(after.snapshot)
    return Comparison(
        figures={name: Pair(earlier[name], value) for name, value in later.items()},
        findings_gone=[finding for key, finding in old.items() if key not in new],
        findings_new=[finding for key, finding in new.items() if key not in old],
        findings_kept=[finding for key, finding in new.items() if key in old],
    )
