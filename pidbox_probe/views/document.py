"""The report as one JSON object. Its keys are a public interface: add, and never rename."""

import json
from typing import Any

from msgspec import to_builtins

from ..accounting.snapshot import Snapshot, WorkerRow
from ..detectors.finding import Finding
from ..reports.verdict import verdict
from . import capture, words
from .reserved import reserved_hint


def _worker(row: WorkerRow) -> dict[str, Any]:
    fields: dict[str, Any] = to_builtins(row)
    work: dict[str, Any] = fields.pop("work")
    return fields | work


def document(s: Snapshot, findings: list[Finding], **more: object) -> str:
    counts = {"undecoded": sum(s.undecoded.values()), "gaps": s.gap_count, "addressed": s.addressed}
    report = {
        "verdict": verdict(s, findings),
        "answer": words.answer(s),
        "start": s.spans[0][0] if s.spans else None,
        "duration_s": round(s.duration_s, 6),
        "namespaces": s.namespaces,
        "totals": to_builtins(s.totals) | counts,
        "coverage": {
            "deliveries": s.deliveries_basis,
            "replies": s.replies_basis,
            "sources": s.sources,
        },
        "methods": s.methods,
        "senders": s.senders,
        "workers": {name: _worker(row) for name, row in s.workers.items()},
        "outsiders": s.outsiders,
        "queues": s.queues,
        "consumers": [window.row for window in s.windows],
        "capture": capture.as_json(s.traffic) if s.traffic else None,
        "gaps": s.gaps,
        "notes": [*words.caveats(s), *filter(None, [reserved_hint(s)])],
        "forgotten": s.forgotten,
        "findings": findings,
        **more,
    }
    return json.dumps(to_builtins(report), indent=2)
