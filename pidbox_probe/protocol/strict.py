"""`--strict-mask`: takes the free text out of events that are already masked.

Masking hides what looks like a secret. This works the other way round, and keeps only what it
knows. A *shape* says where one of Celery's own bodies holds a name or an id. Everything that no
shape covers keeps its lists, records and small numbers, and loses its text.

A reply does not name its method, and a custom command may answer in any shape. So a reply has a
shape only if its ticket is that of one of Celery's commands, seen before it.
"""

import os
import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from msgspec.structs import asdict, replace

from ..bounded import Recent
from ..events import Closed, Command, Delivery, Event, Facts, Reply, Undecoded
from .masking import MASK, TASK_ARGUMENTS, WHOLE_BODY

TEXT = "<text>"
NUMBER = "<number>"
# A longer number may be that of a card, a phone or an account.
MAX_NUMBER = 10**6
REMEMBERED_TICKETS = 50_000

# A pattern for a text, a shape for each key of a record, or None. A list has its items' shape.
Shape = re.Pattern[str] | dict[str, "Shape"] | None
# In a record's shape, it stands for keys that are themselves names or ids.
_ANY_NAME = "*"

_NAME = re.compile(r"\S*")
_FIELD = re.compile(r"(?=.{1,40}$)[a-z]{1,15}(?:[_-][a-z]{1,15})*")
# What masking leaves in place of a value.
_MARKER = re.compile(r"\**|\.\.\.|<(?:\d+ (?:more|bytes)|object|large number|nested too deep)>")
_ERROR_CODE = re.compile(r"[A-Z_]{1,30}(?= - |$)")


def _names(keys: str) -> dict[str, Shape]:
    return dict.fromkeys(keys.split(), _NAME)


_FIXED_ANSWERS = (
    r"pong|unknown task|terminate: tasks unknown|reload started|pool will (?:grow|shrink)"
    r"|(?:new rate limit set|rate limit disabled|time limits set) successfully"
    r"|task events (?:already )?(?:en|dis)abled|event dispatcher unavailable"
    r"|autoscale now max=\d+ min=\d+"
)
_ANY_ANSWER: dict[str, Shape] = dict.fromkeys(("ok", "error"), re.compile(_FIXED_ANSWERS))
_REVOKED = _ANY_ANSWER | {
    "ok": re.compile(
        rf"{_FIXED_ANSWERS}|terminate: [^\s,]+(?:, [^\s,]+)*"
        r"|tasks (?:[^\s,]+, )*\S+(?: flagged as revoked|\.\.\.)"
    )
}
_CONSUMING = _ANY_ANSWER | {
    "ok": re.compile(r"(?:add consumer|(?:no longer|already) consuming from) \S+")
}
_TASK = _names("id name type hostname time_start worker_pid") | {
    "delivery_info": _names("exchange routing_key")
}
_EXCHANGE = _names("name type")
_STATS: Shape = _names("pid clock uptime prefetch_count") | {
    "total": {_ANY_NAME: _NAME},
    "rusage": {_ANY_NAME: _NAME},
    "pool": _names("implementation max-tasks-per-child processes")
    | {"writes": _names("total avg all raw strategy")},
    "broker": _names("hostname userid virtual_host transport login_method failover_strategy"),
}
_SETTINGS = _names(
    "include imports accept_content result_accept_content task_serializer result_serializer "
    "event_serializer timezone task_default_queue task_default_exchange task_default_routing_key "
    "control_exchange event_exchange worker_pool"
)
_TASK_OPTION = r"(?:exchange|routing_key|queue|rate_limit|acks_late|(?:soft_)?time_limit)=\S+"

# Celery's commands, from celery/worker/control.py: the shapes of the arguments and of the reply.
_COMMANDS: dict[str, tuple[Shape, Shape]] = {
    "active": (None, _TASK),
    "active_queues": (None, _names("name routing_key alias") | {"exchange": _EXCHANGE}),
    "add_consumer": (_names("queue exchange exchange_type routing_key"), _CONSUMING),
    "cancel_consumer": (_names("queue"), _CONSUMING),
    "clock": (None, _names("clock")),
    "conf": (None, _SETTINGS),
    "hello": ({"from_node": _NAME, "revoked": {_ANY_NAME: _NAME}}, _names("revoked clock")),
    "pool_restart": (_names("modules"), _ANY_ANSWER),
    "query_task": (_names("ids"), {_ANY_NAME: _TASK}),
    "rate_limit": (_names("task_name rate_limit"), _ANY_ANSWER),
    "registered": (
        _names("taskinfoitems"),
        re.compile(rf"\S+(?: \[{_TASK_OPTION}(?: {_TASK_OPTION})*\])?"),
    ),
    "reserved": (None, _TASK),
    "revoke": (_names("task_id signal"), _REVOKED),
    "revoke_by_stamped_headers": (_names("signal"), _ANY_ANSWER),
    "revoked": (None, _NAME),
    "scheduled": (None, _names("eta") | {"request": _TASK}),
    "stats": (None, _STATS),
    "terminate": (_names("task_id signal"), _REVOKED),
    "time_limit": (_names("task_name"), _ANY_ANSWER),
}


class _Body:
    """One body without its free text, and the paths into it."""

    def __init__(self, value: Any, shape: Shape) -> None:
        self._kept_keys = {WHOLE_BODY, "", *TASK_ARGUMENTS}
        self.value = self._strip(value, shape)

    def _strip(self, value: Any, shape: Shape) -> Any:
        if isinstance(value, str):
            is_known = isinstance(shape, re.Pattern) and shape.fullmatch(value)
            return value if is_known or _MARKER.fullmatch(value) else TEXT
        if isinstance(value, list):
            return [self._strip(item, shape) for item in value]
        if isinstance(value, dict):
            return self._record(value, shape if isinstance(shape, dict) else {})
        is_small = value is None or abs(value) < MAX_NUMBER
        return value if is_small or shape is _NAME else NUMBER

    def _record(self, record: dict[str, Any], shapes: dict[str, Shape]) -> dict[str, Any]:
        kept = {}
        key_shape = _NAME if _ANY_NAME in shapes else _FIELD
        for position, (key, value) in enumerate(record.items(), 1):
            is_kept = key in shapes or key == "..." or key_shape.fullmatch(key)
            if is_kept:
                self._kept_keys.add(key)
            shape = shapes.get(key, shapes.get(_ANY_NAME))
            kept[key if is_kept else f"<key {position}>"] = self._strip(value, shape)
        return kept

    def paths(self, paths: tuple[str, ...]) -> tuple[str, ...]:
        """A path is made of keys, so it shows only those that the body still does."""
        stripped = (".".join(map(self._step, path.split("."))) for path in paths)
        return tuple(dict.fromkeys(stripped))

    def _step(self, step: str) -> str:
        return step if step.replace("[]", "") in self._kept_keys else MASK


def _facts(facts: Facts, is_celerys: bool) -> Facts:
    if is_celerys and facts.tasks:
        return facts
    # Unless tasks fill the reply, `largest` is one of its keys.
    largest = facts.largest and (facts.largest if _FIELD.fullmatch(facts.largest) else TEXT)
    if is_celerys:
        return replace(facts, largest=largest)
    counts: dict[str, Any] = {
        field: value for field, value in asdict(facts).items() if isinstance(value, int)
    }
    return Facts(largest=largest, **counts)


class StrictMask:
    def __init__(self) -> None:
        self._reply_shapes: Recent[str, Shape] = Recent(REMEMBERED_TICKETS)
        self._digest_key = os.urandom(16)

    def apply(self, events: Sequence[Event]) -> list[Event]:
        return [self._event(event) for event in events]

    def _event(self, event: Event) -> Event:
        if isinstance(event, Command):
            return self._command(event)
        if isinstance(event, Reply):
            return self._reply(event)
        if isinstance(event, Delivery):
            return replace(event, command=self._command(event.command))
        if isinstance(event, Undecoded):
            # A content type that we do not know is quoted, and is whatever its sender wrote.
            reason = re.sub(r"(unknown (?:content type|compression)) .*", r"\1", event.reason)
            return replace(event, digest=self._digest(event.digest), reason=reason)
        if isinstance(event, Closed):
            code = _ERROR_CODE.match(event.text)
            text = code[0] if code else TEXT
            # These words tell a consumer timeout from the other closes with its code.
            return replace(event, text=f"{text} - timed out" if "timed out" in event.text else text)
        return event

    def _digest(self, digest: str) -> str:
        """A plain hash would confirm a guess at the dropped text. The key is never written."""
        return blake2b(digest.encode(), key=self._digest_key, digest_size=8).hexdigest()

    def _command(self, command: Command) -> Command:
        shape, reply_shape = _COMMANDS.get(command.method, (None, None))
        if command.ticket and reply_shape:
            self._reply_shapes.put(command.ticket, reply_shape)
        body = _Body(command.arguments, shape)
        return replace(
            command,
            digest=self._digest(command.digest),
            arguments=body.value,
            masked=body.paths(command.masked),
            secrets=body.paths(command.secrets),
        )

    def _reply(self, reply: Reply) -> Reply:
        shape = self._reply_shapes.get(reply.ticket or "")
        body = _Body(reply.result, shape or _ANY_ANSWER)
        return replace(
            reply,
            digest=self._digest(reply.digest),
            result=body.value,
            facts=reply.facts and _facts(reply.facts, is_celerys=shape is not None),
            masked=body.paths(reply.masked),
            secrets=body.paths(reply.secrets),
        )
