"""Celery's own events, which travel on the exchange `celeryev`."""

from ..events import WorkerGone, WorkerSeen
from . import values
from .bodies import SIGNED, Unreadable
from .messages import Message

MAX_HEARTBEAT_BYTES = 65_536
MAX_PERIOD_S = 3600


def heartbeat(t: float, source: str, message: Message) -> WorkerSeen | WorkerGone | None:
    """None for any other event. Events are no control messages, so a bad one is not counted."""
    try:
        body = values.table(message.load()) if len(message.body) <= MAX_HEARTBEAT_BYTES else {}
    except Unreadable:
        return None
    worker, kind = values.name(body.get("hostname")), body.get("type")
    if worker and kind == "worker-offline":
        return WorkerGone(t, source, worker)
    if not worker or kind not in ("worker-heartbeat", "worker-online"):
        return None
    zone = body.get("utcoffset")
    return WorkerSeen(
        t,
        source,
        worker,
        period_s=min(values.seconds(body.get("freq")) or 2.0, MAX_PERIOD_S),
        starting=kind == "worker-online",
        version=values.name(body.get("sw_ver")),
        pid=values.count(body.get("pid")),
        active=values.count(body.get("active")),
        signed=message.content_type == SIGNED,
        processed=values.count(body.get("processed")),
        clock=values.count(body.get("clock")),
        body_bytes=len(message.body),
        sent_t=values.seconds(body.get("timestamp")),
        utc_offset_h=zone if type(zone) is int and abs(zone) <= 24 else None,
    )
