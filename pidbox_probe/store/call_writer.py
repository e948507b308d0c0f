"""Writes each call as it opens, and again whenever more is known of it."""

from copy import copy
from math import inf
from typing import Any

from ..bounded import Recent
from ..calls.joiner import MAX_OVERDUE
from ..calls.model import Call, Listener, Reach, Settled, call_id
from ..events import Command, Source
from ..fleet.model import Fleet
from ..fleet.snapshot import Snapshot
from ..fleet.waiting import end_of_wait
from ..protocol.addressing import describe
from ..protocol.methods import STATE_CHANGES
from ..reports.bill import flowers_start
from .calls import KEYS_PER_MICROSECOND, Details
from .index import Index, as_json
from .worker_sets import SetWriter

MAX_UNREACHED = 20
# Flower sends enable_events every few seconds.
_RARE_CHANGES = STATE_CHANGES - {"enable_events"}
# A call's key in the index, the call, and whom it reached.
_Overdue = tuple[int, Call, Reach]


class CallWriter(Listener):
    """Calls before `since_t` are not written."""

    def __init__(self, index: Index, fleet: Fleet, sets: SetWriter) -> None:
        self._index = index
        self._fleet = fleet
        self._sets = sets
        self.since_t = -inf
        self._keys: dict[Call, int] = {}
        self._next_keys: Recent[int, int] = Recent(KEYS_PER_MICROSECOND)
        self._settled: Settled = []
        # How each open call stood when it was last written.
        self._written: dict[Call, object] = {}
        # By ticket, the settled calls that lack a reply.
        self._overdue: Recent[str | None, _Overdue] = Recent(MAX_OVERDUE)
        self._callers: dict[object, str] = {}
        fleet.subscribe(self)

    @property
    def waiting(self) -> int:
        return len(self._settled)

    def on_command(self, call: Call, command: Command) -> None:
        microsecond = round(call.t * 10**6)
        key = self._next_keys.find(microsecond) or microsecond * KEYS_PER_MICROSECOND
        self._next_keys[microsecond] = key + 1
        self._keys[call] = key

    def on_settled(self, settled: Settled) -> None:
        # They wait for the next snapshot, which may name their senders.
        self._settled += settled

    def save(self, snapshot: Snapshot, unsettled: Settled) -> None:
        named = {**snapshot.steady_callers, "Flower, as it starts": flowers_start(snapshot)}
        self._callers = {
            (one.method, one.to, one.sender): name for name, group in named.items() for one in group
        }
        for call, reach in self._settled:
            self._save_settled(call, reach)
        self._settled = []
        # These are not yet settled, so they are joined to their calls for this writing only.
        joined: dict[str | None, _Overdue] = {}
        for call, reach in unsettled:
            if (command := call.command) is None:
                continue
            if not call.replies_only:
                self._write_if_changed(self._keys[call], call, command, reach)
            elif earlier := joined.get(command.ticket) or self._overdue.get(command.ticket):
                joined[command.ticket] = self._write_joined(earlier, call, command)

    def _save_settled(self, call: Call, reach: Reach) -> None:
        command = call.command
        if command is None:
            return
        if not call.replies_only:
            key = self._keys.pop(call)
            self._write_if_changed(key, call, command, reach)
            del self._written[call]
            if command.ticket and call.reply_coverage != "none" and call.lacks_replies(reach):
                self._overdue[command.ticket] = (key, call, reach)
        elif earlier := self._overdue.get(command.ticket):
            self._overdue[command.ticket] = self._write_joined(earlier, call, command)

    def _write_joined(self, earlier: _Overdue, late: Call, command: Command) -> _Overdue:
        """`late` holds replies that came after their call had been settled."""
        key, call, reach = earlier
        whole = copy(call)
        whole.replies = call.replies + late.replies
        self._write(key, whole, whole.command or command, reach)
        return key, whole, reach

    def _write_if_changed(self, key: int, call: Call, command: Command, reach: Reach) -> None:
        caller = self._callers.get((command.method, command.to, command.sender))
        state = (len(call.replies), reach, self._silence(call, command, reach), caller)
        if self._written.get(call) != state:
            self._written[call] = state
            self._write(key, call, command, reach)

    def _silence(self, call: Call, command: Command, reach: Reach) -> Any:
        if not command.ticket:
            return "none wanted"
        if call.replies_seen(reach) != "complete" or call.has_undecoded_reply:
            return "not seen"
        if not call.lacks_replies(reach):
            return "not sent"
        watch = self._fleet.watch
        end = end_of_wait(call, command)
        if watch.gaps.touch(call.t, end):
            return "not seen"
        is_watched = any(since <= call.t and end <= until for since, until in watch.spans)
        return "not sent" if is_watched else "awaited"

    def _write(self, key: int, call: Call, command: Command, reach: Reach) -> None:
        if call.t < self.since_t:
            return
        answered = frozenset(call.repliers)
        details = self._details(call, command, reach, answered)
        lacks_replies = details.silence == "not sent" and call.lacks_replies(reach)
        is_unusual = bool(
            lacks_replies
            or command.method in _RARE_CHANGES
            or details.unreached
            or details.late
            or details.twice
        )
        is_own = call.origin == Source.INQUIRY
        caller = self._callers.get((command.method, command.to, command.sender))
        sets = (
            None if reach.basis == "unknown" else reach.workers,
            None if reach.wanted is None and not reach.handled else reach.handled,
            answered or None,
        )
        self._index.write(
            "REPLACE INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(key, call_id(command), command.method, describe(command.to), command.sender),
            *(None if is_own else caller, is_own, is_unusual),
            *(None if names is None else self._sets.id_of(names, call.t) for names in sets),
            as_json(details),
        )

    def _details(
        self, call: Call, command: Command, reach: Reach, answered: frozenset[str]
    ) -> Details:
        first = {reply.worker: reply for reply in reversed(call.replies)}
        names = sorted(answered)
        again = {reply.worker for reply in call.replies if reply is not first[reply.worker]}
        unreached: list[str] = []
        if reach.basis == "observed" and not reach.unnamed:
            named = filter(self._fleet.selection.has_worker, command.to.destination)
            unreached = [one for one in named if one not in reach.workers and one not in first]
        arguments = command.arguments
        if command.task_ids and isinstance(arguments, dict):
            arguments = {name: one for name, one in arguments.items() if name != "task_id"}
        return Details(
            namespace=command.namespace,
            coverage=reach.basis,
            silence=self._silence(call, command, reach),
            deliveries=None if reach.basis == "unknown" else reach.deliveries,
            discarded=reach.discarded,
            replies=len(call.replies),
            reply_ms=tuple([round(max(first[name].t - call.t, 0) * 1000, 1) for name in names]),
            late=tuple([place for place, name in enumerate(names) if first[name].late]),
            twice=tuple([place for place, name in enumerate(names) if name in again]),
            unnamed=tuple(sorted(reach.unnamed)),
            unreached=tuple(unreached[:MAX_UNREACHED]),
            is_direct=command.direct,
            timeout_s=round(command.timeout_s, 3) if command.ticket and command.timeout_s else None,
            arguments=arguments or None,
            task_ids=command.task_ids,
            task_ids_cut=command.task_ids_cut,
        )
