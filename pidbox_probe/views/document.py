"""The report as one JSON object. Its keys are a public interface: add, and never rename."""

import json
from typing import Any

from msgspec import to_builtins

from ..accounting.snapshot import Snapshot, WorkerRow
from ..detectors import Finding
from . import words

_CONNECTION_KEYS = ("client", "server", "protocol", "total_bytes", "control_bytes", "workers")


def _worker(row: WorkerRow) -> dict[str, Any]:
    fields: dict[str, Any] = to_builtins(row)
    work: dict[str, Any] = fields.pop("work")
    return fields | work


def _capture(s: Snapshot) -> dict[str, Any] | None:
    if (traffic := s.traffic) is None:
        return None
    share = traffic.control_bytes / traffic.broker_bytes if traffic.broker_bytes else None
    return {
        "broker_bytes": traffic.broker_bytes,
        "control_bytes": traffic.control_bytes,
        "control_share": share and round(share, 6),
        "publishes": traffic.publishes,
        "deliveries": traffic.deliveries,
        "acks": traffic.acks,
        "protocols": {
            protocol: {"connections": count, "bytes": size}
            for protocol, (count, size) in traffic.by_protocol.items()
        },
        "errors": [
            {"what": what, "code": code, "text": text, "count": count}
            for (what, code, text), count in traffic.errors.items()
        ],
        "connections": [
            {key: getattr(one, key) for key in _CONNECTION_KEYS} for one in traffic.connections
        ],
    }


def document(s: Snapshot, findings: list[Finding], **more: object) -> str:
    counts = {"undecoded": sum(s.undecoded.values()), "gaps": s.gap_count, "addressed": s.filtered}
    report = {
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
        "capture": _capture(s),
        "gaps": s.gaps,
        "notes": [*words.caveats(s), *filter(None, [words.reserved_hint(s)])],
        "findings": findings,
        **more,
    }
    return json.dumps(to_builtins(report), indent=2)
