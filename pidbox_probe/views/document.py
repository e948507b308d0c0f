"""The report as one JSON object. Its keys are a public interface: add, and never rename."""

import json
from typing import Any

from msgspec import to_builtins

from ..findings.finding import Finding
from ..fleet.snapshot import QueueState, Snapshot
from ..reports.broker_load import broker_load
from ..reports.verdict import verdict
from . import bill, capture, checks, words
from .reserved import reserved_hint


def _worker(s: Snapshot, name: str) -> dict[str, Any]:
    fields: dict[str, Any] = to_builtins(s.workers[name])
    work: dict[str, Any] = fields.pop("work")
    return fields | work | {"state": s.states.workers.get(name)} | bill.worker_json(s, name)


def _queue(s: Snapshot, name: str) -> dict[str, Any]:
    """Only `doctor` gives a queue a state."""
    state = s.states.queues.get(name)
    judged = to_builtins(state) if state else dict.fromkeys(QueueState.__struct_fields__)
    fields: dict[str, Any] = to_builtins(s.queues[name]) | judged
    return fields


def document(s: Snapshot, findings: list[Finding], **more: object) -> str:
    counts = {"undecoded": sum(s.undecoded.values()), "gaps": s.gap_count, "addressed": s.addressed}
    report = {
        "verdict": verdict(s, findings),
        "answer": checks.fleet_answer(s) if checks.is_visit(s) else words.answer(s),
        "checks": checks.as_json(s),
        "start": s.spans[0][0] if s.spans else None,
        "duration_s": round(s.duration_s, 6),
        "watched_s": round(s.watched_s, 6) if s.spans else 0,
        "namespaces": s.namespaces,
        "filter": s.selection.filters or None,
        "totals": to_builtins(s.totals) | counts,
        "coverage": {
            "deliveries": s.deliveries_basis,
            "replies": s.replies_basis,
            "sources": s.sources,
        },
        **bill.as_json(s),
        "broker_load": broker_load(s),
        "methods": s.methods,
        "senders": s.senders,
        "workers": {name: _worker(s, name) for name in s.workers},
        "outsiders": s.outsiders,
        "worker_states": s.states.workers,
        "queues": {name: _queue(s, name) for name in s.queues},
        "consumers": [window.row for window in s.windows],
        "capture": capture.as_json(s.traffic) if s.traffic else None,
        "gaps": s.gaps,
        "notes": [*words.caveats(s), *filter(None, [reserved_hint(s, findings)])],
        "forgotten": s.forgotten,
        "findings": findings,
        **more,
    }
    return json.dumps(to_builtins(report), indent=2)
