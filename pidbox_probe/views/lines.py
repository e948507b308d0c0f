"""A line a message, as text or as JSON."""

import json
import time
from abc import abstractmethod
from collections import deque
from functools import lru_cache
from typing import Any

from ..calls.model import Call, Listener, Reach
from ..calls.selection import EVERYTHING, Selection
from ..events import Addressing, Command, Delivery, Event, Gap, Reply, Source, Undecoded
from ..findings.alerts import Transition
from ..fleet.model import Fleet
from ..protocol.addressing import addressed, describe
from ..protocol.text import clip, counted, duration, plain, size, some

WIDTH = 100
# These sources give each delivery a line of its own, after the command's.
_WITH_COPIES = (Source.CAPTURE, Source.DELIVERY, Source.LESSON)


def _is_shown(call: Call, command: Command, fleet: Fleet, shown: Selection) -> bool:
    if not shown.has_method(command.method):
        return False
    if not shown.workers:
        return True
    if command.to.destination:
        return any(map(shown.has_worker, command.to.destination))
    known = fleet.reach(call).workers or fleet.workers.present_at(call.t)
    return command.to.pattern is None or bool(addressed(command.to, shown.among(known)))


def _reach_now(call: Call, command: Command, fleet: Fleet) -> Reach | None:
    return None if command.source in _WITH_COPIES else fleet.reach(call)


class Lines(Listener):
    """Gathers lines until they are taken. `shown` narrows them, and not what is counted."""

    def __init__(self, fleet: Fleet, shown: Selection = EVERYTHING) -> None:
        self._fleet = fleet
        self._shown = shown
        self._lines: list[str] = []
        fleet.subscribe(self)

    def take(self) -> list[str]:
        lines = self._lines
        self._lines = []
        return lines

    @abstractmethod
    def command(self, command: Command, reach: Reach | None) -> str: ...

    @abstractmethod
    def delivery(self, delivery: Delivery, is_for_it: bool | None) -> str: ...

    @abstractmethod
    def reply(self, call: Call, reply: Reply) -> str: ...

    @abstractmethod
    def undecoded(self, message: Undecoded) -> str: ...

    def on_command(self, call: Call, command: Command) -> None:
        if _is_shown(call, command, self._fleet, self._shown):
            self._lines.append(self.command(command, _reach_now(call, command, self._fleet)))

    def on_delivery(self, call: Call, delivery: Delivery) -> None:
        command = delivery.command
        worker = delivery.worker
        if self._shown.has_method(command.method) and self._shown.has_worker(worker):
            handled = addressed(command.to, frozenset({worker})) if delivery.named else None
            self._lines.append(self.delivery(delivery, None if handled is None else bool(handled)))

    def on_reply(self, call: Call, reply: Reply) -> None:
        method = call.command.method if call.command else None
        if self._shown.has_method(method) and self._shown.has_worker(reply.worker):
            self._lines.append(self.reply(call, reply))

    def on_undecoded(self, message: Undecoded) -> None:
        if not (self._shown.methods or self._shown.workers):
            self._lines.append(self.undecoded(message))


_MILLISECONDS = [f".{n:03d}" for n in range(1000)]


@lru_cache(maxsize=4)
def _second(second: int) -> str:
    return time.strftime("%H:%M:%S", time.gmtime(second))


def clock(t: float) -> str:
    return _second(int(t)) + _MILLISECONDS[int(t % 1 * 1000)]


def _line(t: float, kind: str, method: str, ticket: str | None, text: str) -> str:
    line = f"{clock(t)} {kind.ljust(5)} {(ticket or '-')[:6].ljust(6)} {method.ljust(8)} {text}"
    return line if len(line) <= WIDTH and line.isprintable() else clip(line, WIDTH)


@lru_cache(maxsize=1024)
def _route(to: Addressing, reach: Reach | None, room: int) -> str:
    """Whom it was for and who got it, in the fullest words that fit."""
    whom = plain(describe(to))
    if reach is None or reach.basis == "unknown":
        return f"to {whom}"
    mark = " (inferred)" if reach.basis == "inferred" else ""
    others = reach.workers - reach.handled
    if reach.wanted is None or not others:
        tails = [f"reached {counted(reach.deliveries, 'worker')}"]
    else:
        lead = "also reached" if reach.wanted else "only reached"
        tails = [f"{lead} {some(others, limit)}" for limit in (4, 1)]
        tails.append(f"{lead} {counted(len(others), 'other')}")
    for tail in tails:
        if len(text := f"to {whom}; {tail}{mark}") <= room:
            return text
    return f"to {clip(whom, max(room - len(tail + mark) - 5, 12))}; {tail}{mark}"


@lru_cache(maxsize=1024)
def _receipt(worker: str, is_for_it: bool | None) -> str:
    fate = {True: ", which handles it", False: ", which discards it", None: ""}[is_for_it]
    return f"received by {clip(worker, 34)}{fate}"


def _command_line(command: Command, reach: Reach | None) -> str:
    route = _route(command.to, reach, WIDTH - 27 - max(len(command.method), 8))
    kind = "call" if command.ticket else "cast"
    return _line(command.t, kind, command.method, command.ticket, route)


class TextLines(Lines):
    def command(self, command: Command, reach: Reach | None) -> str:
        return _command_line(command, reach)

    def delivery(self, delivery: Delivery, is_for_it: bool | None) -> str:
        command = delivery.command
        text = _receipt(delivery.worker, is_for_it)
        return _line(delivery.t, "copy", command.method, command.ticket, text)

    def reply(self, call: Call, reply: Reply) -> str:
        command = call.command
        after = f" after {duration(max(reply.t - command.t, 0))}" if command else ""
        late = ", late" if call.replies[-1].late else ""
        text = f"from {clip(reply.worker, 34)}{after}{late}, {size(reply.body_bytes)}"
        return _line(reply.t, "reply", command.method if command else "?", reply.ticket, text)

    def undecoded(self, message: Undecoded) -> str:
        text = f"undecoded {message.role}, {size(message.body_bytes)}: {message.reason}"
        return _line(message.t, "bad", "?", message.ticket, text)


def alert_line(transition: Transition) -> str:
    finding = transition.finding
    line = (
        f"{clock(transition.t)} {transition.what} {finding.severity}: {finding.id} "
        f"({clip(finding.subject, 120)})"
    )
    return line if transition.what == "cleared" else f"{line}. {clip(finding.summary, 400)}"


class LatestCalls(Listener):
    """The lines of the latest commands, for the live screen."""

    def __init__(self, fleet: Fleet, shown: Selection) -> None:
        self._fleet = fleet
        self._shown = shown
        self.lines: deque[str] = deque(maxlen=50)
        fleet.subscribe(self)

    def on_command(self, call: Call, command: Command) -> None:
        if _is_shown(call, command, self._fleet, self._shown):
            self.lines.append(_command_line(command, _reach_now(call, command, self._fleet)))


def _json(kind: str, event: Event, **fields: Any) -> str:
    return json.dumps({"kind": kind, "t": event.t, "source": event.source, **fields})


class JsonLines(Lines):
    def command(self, command: Command, reach: Reach | None) -> str:
        known = reach if reach and reach.basis != "unknown" else None
        return _json(
            "command",
            command,
            namespace=command.namespace,
            method=command.method,
            ticket=command.ticket,
            destination=command.to.destination or None,
            pattern=command.to.pattern,
            matcher=command.to.matcher,
            arguments=command.arguments,
            sender=command.sender,
            body_bytes=command.body_bytes,
            basis=reach and reach.basis,
            received_by=known and sorted(known.workers),
            handled_by=sorted(known.handled) if known and known.wanted is not None else None,
        )

    def delivery(self, delivery: Delivery, is_for_it: bool | None) -> str:
        command = delivery.command
        about = {"method": command.method, "ticket": command.ticket}
        return _json("delivery", delivery, **about, worker=delivery.worker, addressed=is_for_it)

    def reply(self, call: Call, reply: Reply) -> str:
        command = call.command
        return _json(
            "reply",
            reply,
            method=command and command.method,
            ticket=reply.ticket,
            worker=reply.worker,
            latency_s=command and round(max(reply.t - command.t, 0), 6),
            late=call.replies[-1].late,
            body_bytes=reply.body_bytes,
            result=reply.result,
        )

    def undecoded(self, message: Undecoded) -> str:
        about = {"role": message.role, "reason": message.reason}
        return _json("undecoded", message, **about, body_bytes=message.body_bytes)

    def on_gap(self, gap: Gap) -> None:
        self._lines.append(_json("gap", gap, reason=gap.reason, until=gap.until))
