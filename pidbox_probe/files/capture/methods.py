"""The AMQP methods that tell us something, through `pika.spec`.

A connection repeats the same few with little change, so each is decoded once and then shared.
"""

import struct
from functools import lru_cache
from typing import Any

from pika import exceptions, spec
from pika.spec import Basic

from ...events import Record
from ...protocol import celeryev, names, values
from ...protocol.messages import Message
from .frames import Content, Damaged

_MALFORMED = (
    struct.error,
    IndexError,
    ValueError,
    ArithmeticError,
    RecursionError,
    exceptions.AMQPError,
)
FROM_CLIENT = (Basic.Consume, Basic.Qos, Basic.Reject, spec.Channel.Open, spec.Queue.Bind)
FROM_BROKER = (Basic.ConsumeOk, Basic.Return, spec.Connection.Blocked, spec.Connection.Unblocked)
_FROM_EITHER = (Basic.Nack, Basic.Cancel, Basic.Recover, spec.Channel.Close, spec.Connection.Close)
# Connection.StartOk holds the password, and is never decoded.
RARE = [kind.INDEX for kind in (*FROM_CLIENT, *FROM_BROKER, *_FROM_EITHER)]
# More than the three short strings of a delivery can fill.
MAX_ROUTE_BYTES = 1024

_tag = struct.Struct("!Q").unpack_from
_ack = struct.Struct("!4xQB").unpack_from


class Route(Record, frozen=True):
    """`control` is the control exchange that a message went to or, if `direct`, the mailbox.

    `task_events` is the exchange of a message that has the routing key of a task event.
    """

    is_wanted: bool
    control: str | None
    task_events: str | None
    direct: bool
    consumer_tag: str
    is_own: bool
    redelivered: bool


@lru_cache(maxsize=1024)
def text(value: str | bytes | None) -> str:
    """Of a short string, which AMQP limits to 255 bytes."""
    return values.name(value) or ""


def _decode(payload: bytes) -> Any:
    kind: Any = spec.methods[int.from_bytes(payload[:4], "big")]
    try:
        return kind().decode(payload, 4)
    except _MALFORMED:
        raise Damaged from None


_shared = lru_cache(maxsize=1024)(_decode)


def rare(payload: bytes) -> Any:
    return _shared(payload) if len(payload) <= MAX_ROUTE_BYTES else _decode(payload)


@lru_cache(maxsize=1024)
def route(payload: bytes) -> Route:
    """Of a publish or a delivery. Besides control messages, Celery's events are wanted."""
    method = _decode(payload)
    target = method.exchange or method.routing_key
    control = text(target) if isinstance(target, str) and target.endswith(names.SUFFIX) else None
    consumer_tag = text(getattr(method, "consumer_tag", ""))
    key = text(method.routing_key) if method.exchange else ""
    # An app may send task events of its own kinds.
    is_custom = method.exchange == celeryev.EXCHANGE and key.startswith("task.")
    task_events = text(method.exchange) if key in celeryev.TASK_KEYS or is_custom else None
    return Route(
        is_wanted=bool(control or task_events) or key in celeryev.WORKER_KEYS,
        task_events=task_events,
        control=control,
        direct=not method.exchange,
        consumer_tag=consumer_tag,
        is_own=consumer_tag.startswith(names.OWN_PREFIX),
        redelivered=getattr(method, "redelivered", False),
    )


def deliver(payload: bytes) -> tuple[Route, int]:
    """With the delivery tag, which is all that differs from one delivery to the next."""
    try:
        at = 5 + payload[4]
        (tag,) = _tag(payload, at)
    except _MALFORMED:
        raise Damaged from None
    return route(payload[:at] + b"\0\0\0\0\0\0\0\0" + payload[at + 8 : MAX_ROUTE_BYTES]), tag


def ack(payload: bytes) -> tuple[Any, ...]:
    """The delivery tag, and the flags."""
    if len(payload) < 13:
        raise Damaged
    return _ack(payload)


def message(content: Content) -> Message:
    raw_properties, body, dropped = content
    properties = spec.BasicProperties()
    try:
        properties.decode(raw_properties)
    except _MALFORMED:
        return Message(body, "(damaged properties)", {}, dropped_bytes=dropped)
    return Message(
        body, properties.content_type, values.table(properties.headers), dropped_bytes=dropped
    )
