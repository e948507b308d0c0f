"""Broker messages to events. Every source comes through here, so masking is never skipped."""

import base64
import json
from hashlib import blake2b
from typing import Any

from ..events import Command, Record, Reply, Undecoded, WorkerGone, WorkerSeen
from . import addressing, bodies, facts, values
from .bodies import Unreadable
from .masking import Masked, mask

MAX_TIMEOUT_S = 3600
MAX_HEARTBEAT_BYTES = 65_536
_NO_ARGUMENTS = Masked(None, (), ())


class Message(Record, frozen=True):
    body: bytes
    content_type: Any
    headers: dict[str, Any]
    # Virtual transports tag each publish, which tells identical commands apart.
    tag: str = ""
    # Set when the body was too large to keep.
    dropped_bytes: int = 0

    def mark(self) -> str:
        """What tells it from another message with the same body."""
        return f"{self.tag} {self.headers.get('clock')} {self.headers.get('ticket')}"

    def digest(self, namespace: str, content: bytes) -> str:
        """A hash of a secret would confirm a guess at it, so `content` must hold none."""
        mark = f"{namespace} {self.mark()} "
        return blake2b(mark.encode(errors="replace") + content, digest_size=8).hexdigest()

    def load(self) -> Any:
        if self.dropped_bytes:
            raise Unreadable(f"larger than {bodies.MAX_BODY_BYTES // 2**20} MiB")
        compression = self.headers.get("compression")
        kind = values.name(self.content_type) or "(none)"
        return bodies.loads(self.body, kind, values.name(compression) if compression else None)


def unwrap(envelope: bytes) -> Message:
    """Opens the JSON envelope of Redis and the other virtual transports."""
    try:
        if len(envelope) > 2 * bodies.MAX_BODY_BYTES:
            return Message(envelope[:1024], None, {}, dropped_bytes=len(envelope))
        outer = bodies.parse_json(envelope)
        properties = values.table(outer.get("properties"))
        encoded = properties.get("body_encoding") == "base64"
        return Message(
            base64.b64decode(outer["body"]) if encoded else outer["body"].encode(),
            outer.get("content-type"),
            values.table(outer.get("headers")),
            values.name(properties.get("delivery_tag")) or "",
        )
    except (Unreadable, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return Message(envelope, "(not a kombu envelope)", {})


def wrap(message: Message, exchange: str) -> bytes:
    return json.dumps(
        {
            "body": base64.b64encode(message.body).decode(),
            "content-type": message.content_type,
            "content-encoding": content_encoding(message.content_type),
            "headers": message.headers,
            "properties": {
                "body_encoding": "base64",
                "delivery_tag": message.tag,
                "delivery_info": {"exchange": exchange, "routing_key": ""},
                "delivery_mode": 1,
                "priority": 0,
            },
        }
    ).encode()


def content_encoding(content_type: str) -> str:
    return "utf-8" if content_type == bodies.JSON else "binary"


def _undecoded(
    t: float, source: str, namespace: str, message: Message, role: Any, why: Unreadable, via: str
) -> Undecoded:
    size = message.dropped_bytes or len(message.body)
    ticket = values.name(message.headers.get("ticket"))
    digest = message.digest(namespace, b"%d" % size)
    return Undecoded(t, source, digest, namespace, role, str(why), size, ticket, via)


def command(
    t: float,
    source: str,
    namespace: str,
    message: Message,
    *,
    via: str = "",
    client: str | None = None,
    user: str | None = None,
    routed: tuple[str, ...] | None = None,
) -> Command | Undecoded:
    try:
        body = message.load()
        if not isinstance(body, dict) or not isinstance(body.get("method"), str):
            raise Unreadable("not a command: it names no method")
    except Unreadable as why:
        return _undecoded(t, source, namespace, message, "command", why, via)
    method = values.name(body["method"]) or "(empty)"
    arguments = body.get("arguments")
    safe = mask(arguments) if arguments else _NO_ARGUMENTS
    # The port is new with each connection, so it does not identify a sender.
    sender = client and client.rpartition(":")[0]
    if method == "hello":
        sender, user = values.name(values.table(arguments).get("from_node")) or sender, None
    timeout_s = (values.seconds(message.headers.get("expires")) or 0) - t
    reply_to = values.table(body.get("reply_to"))
    to, ticket = addressing.read(body), values.name(body.get("ticket"))
    content = ascii((method, to, ticket, safe.value)).encode() if safe.paths else message.body
    return Command(
        t,
        source,
        message.digest(namespace, content),
        namespace,
        method,
        len(message.body),
        to=to,
        arguments=safe.value,
        ticket=ticket,
        reply_key=values.name(reply_to.get("routing_key")),
        timeout_s=round(timeout_s, 3) if 0 < timeout_s <= MAX_TIMEOUT_S else None,
        clock=values.count(message.headers.get("clock")),
        content_type=values.name(message.content_type) or "",
        via=via,
        client=client,
        sender=f"{user}@{sender}" if user and sender else sender,
        routed=routed,
        masked=safe.paths,
        secrets=safe.secrets,
    )


def reply(
    t: float,
    source: str,
    namespace: str,
    message: Message,
    *,
    via: str = "",
    client: str | None = None,
) -> Reply | Undecoded:
    try:
        body = message.load()
        if not isinstance(body, dict) or len(body) != 1 or not values.name(next(iter(body))):
            raise Unreadable("not a reply: it names no worker")
    except Unreadable as why:
        return _undecoded(t, source, namespace, message, "reply", why, via)
    [(raw_name, result)] = body.items()
    worker = values.name(raw_name) or ""
    is_pong = result == {"ok": "pong"}
    safe = Masked(result, (), ()) if is_pong else mask(result)
    return Reply(
        t,
        source,
        message.digest(namespace, f"{worker} {len(message.body)}".encode()),
        namespace,
        worker,
        len(message.body),
        ticket=values.name(message.headers.get("ticket")),
        result=safe.value,
        facts=None if is_pong else facts.read(result, len(message.body)),
        clock=values.count(message.headers.get("clock")),
        content_type=values.name(message.content_type) or "",
        via=via,
        client=client,
        masked=safe.paths,
        secrets=safe.secrets,
    )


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
    return WorkerSeen(
        t,
        source,
        worker,
        period_s=min(values.seconds(body.get("freq")) or 2.0, MAX_TIMEOUT_S),
        starting=kind == "worker-online",
        version=values.name(body.get("sw_ver")),
        pid=values.count(body.get("pid")),
        active=values.count(body.get("active")),
    )
