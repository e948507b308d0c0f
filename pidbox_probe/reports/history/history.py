"""Turns calls and news of workers into rows, oldest first, in bounded memory.

A command's effect comes after it: a reply in a moment, a worker's exit in minutes, a start that
misses a revoke in hours. So each row waits, in order of time, until nothing more can follow from
it, and is then handed on. If too many wait, the oldest go early, with the effects seen so far.
"""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from operator import attrgetter

from ...calls.joiner import CLOCK_STEP_S, CallJoiner
from ...calls.model import Call, Listener, Reach, Settled, call_id
from ...calls.selection import Selection
from ...events import Command, Event, Note, Reply, Started, Undecoded
from ...protocol.addressing import addressed, describe
from ...protocol.methods import REVOKE_EXPIRES_S, REVOKES, STATE_CHANGES
from . import arguments
from .change import Change
from .effects import Effects
from .membership import Membership, Move
from .senders import Sender, Senders

# A row weighs 1, and 1 more for each 20 ids, copies or replies. This is some tens of megabytes.
MAX_WAITING_WEIGHT = 20_000
_ITEMS_A_WEIGHT = 20
_TIME = attrgetter("t")


@dataclass(slots=True)
class _Asked:
    """A command that waits. It has no `reach` until its call is settled."""

    t: float
    call: Call
    command: Command
    workers_at_sender: tuple[str, ...]
    weight: int = 1
    reach: Reach | None = None
    sender: Sender = field(default_factory=Sender)
    effects: Effects = field(default_factory=Effects)


@dataclass
class Doubts:
    """What the history may lack. The first three count commands within the selection."""

    cut_revokes: int = 0
    revokes_by_header: int = 0
    undecoded: int = 0
    ended_early: int = 0
    forgotten_workers: int = 0
    notes: dict[str, None] = field(default_factory=dict)


class History(Listener):
    """Hands each row to `sink`. Call `finish` once the calls are finished.

    Give the `selection` here, and none to the calls, or an effect just past its end is not seen.
    With `tasks`, only the revokes of those are rows.
    """

    def __init__(
        self,
        calls: CallJoiner,
        sink: Callable[[Change], object],
        selection: Selection | None = None,
        tasks: Collection[str] = (),
    ) -> None:
        self._calls = calls
        self._sink = sink
        self._selection = selection
        self._tasks = frozenset(tasks)
        self._members = Membership(calls, self._on_move)
        self._senders = Senders(self._members.is_present)
        self._asked: deque[_Asked] = deque()
        self._moves: list[Move] = []
        self._unsettled: dict[Call, _Asked] = {}
        self._by_ticket: dict[str | None, _Asked] = {}
        self._weight = 0
        self._latest_t = 0.0
        self._handed_t = 0.0
        self.doubts = Doubts()
        calls.subscribe(self, self._members, self._senders)

    @property
    def selection(self) -> Selection:
        """Its times are epoch times once the first event is in."""
        return self._selection or self._calls.selection

    def on_event(self, event: Event) -> None:
        self._selection = self._selection and self._selection.anchored(event.t)
        is_step = type(event) is Note and event.topic == "clock"
        is_new_input = type(event) is Started and not event.continued
        if is_step or (is_new_input and event.t < self._latest_t - CLOCK_STEP_S):
            self.finish()
            self._members.start_afresh()
            self._latest_t = self._handed_t = 0.0
        if type(event) is Note and event.topic in ("clock", "part", "overlap"):
            self.doubts.notes[event.text] = None
        self._pass_time(event.t)

    def on_undecoded(self, message: Undecoded) -> None:
        self.doubts.undecoded += message.role == "command" and self.selection.has_time(message.t)

    def on_command(self, call: Call, command: Command) -> None:
        if command.method not in STATE_CHANGES:
            return
        self._selection = self._selection and self._selection.anchored(command.t)
        if not self.selection.has_call(command.t, command.method, command.namespace):
            return
        if self._tasks and not self._revokes_a_task(command):
            return
        asked = _Asked(call.t, call, command, self._senders.workers_at(command))
        insort(self._asked, asked, key=_TIME)
        self._unsettled[call] = asked
        if command.ticket:
            self._by_ticket[command.ticket] = asked

    def _revokes_a_task(self, command: Command) -> bool:
        ids, cut = arguments.task_ids(command)
        if not self._tasks.isdisjoint(ids):
            return True
        self.doubts.cut_revokes += cut > 0
        self.doubts.revokes_by_header += command.method == "revoke_by_stamped_headers"
        return False

    def on_reply(self, call: Call, reply: Reply) -> None:
        if asked := self._by_ticket.get(reply.ticket):
            asked.effects.add_reply(reply)

    def on_settled(self, settled: Settled) -> None:
        for call, reach in settled if self._unsettled else ():
            if asked := self._unsettled.pop(call, None):
                asked.reach = reach
                asked.sender = self._senders.name(asked.command, asked.workers_at_sender)
                items = len(asked.command.task_ids) + len(call.replies) + len(call.copies or ())
                asked.weight += items // _ITEMS_A_WEIGHT
                self._weight += asked.weight
        self._pass_time(settled[-1][0].t)

    def _on_move(self, move: Move) -> None:
        # A silence is known only later, when the rows of its time may have been handed on.
        move.t = max(move.t, self._handed_t)
        insort(self._moves, move, key=_TIME)
        self._weight += 1

    def _pass_time(self, t: float) -> None:
        self._latest_t = max(self._latest_t, t)
        self._hand_on(self._latest_t - REVOKE_EXPIRES_S)

    def finish(self) -> None:
        self._hand_on(inf)
        self.doubts.forgotten_workers = self._members.forgotten

    def _hand_on(self, before_t: float) -> None:
        while self._asked or self._moves:
            is_move = self._moves and not (self._asked and self._asked[0].t <= self._moves[0].t)
            t = self._moves[0].t if is_move else self._asked[0].t
            if t >= before_t and self._weight <= MAX_WAITING_WEIGHT:
                return
            if is_move:
                self._hand_on_move(self._moves.pop(0))
            elif (reach := self._asked[0].reach) is None:
                return
            else:
                self._hand_on_command(self._asked.popleft(), reach, is_early=t >= before_t)
            self._handed_t = t

    def _hand_on_move(self, move: Move) -> None:
        self._weight -= 1
        selection = self.selection
        member = move.member
        is_selected = (
            selection.has_time(move.t)
            and selection.has_method(move.what)
            and selection.has_worker(member.name)
        )
        if is_selected and not (move.is_taken_back or self._tasks):
            elsewhere = "; it has no mailbox in this namespace" if member.is_outsider else ""
            change = Change(
                time=move.t,
                what=move.what,
                to=member.name,
                details=move.how + elsewhere,
                coverage="observed" if move.is_observed else "inferred",
            )
            self._sink(change)

    def _moves_after(self, t: float) -> Iterator[Move]:
        later = islice(self._moves, bisect_left(self._moves, t, key=_TIME), None)
        return (move for move in later if not move.is_taken_back)

    def _hand_on_command(self, asked: _Asked, reach: Reach, is_early: bool) -> None:
        command = asked.command
        self._weight -= asked.weight
        self._by_ticket.pop(command.ticket, None)
        asked.effects.add_moves(command, reach, self._moves_after(asked.t))
        if self._concerns_a_selected_worker(asked, reach):
            self.doubts.ended_early += is_early and command.method in (*REVOKES, "shutdown")
            self._sink(self._change(asked, reach))

    def _concerns_a_selected_worker(self, asked: _Asked, reach: Reach) -> bool:
        globs = self.selection.workers
        if not globs:
            return True
        to = asked.command.to
        if reach.basis == "unknown" or reach.unnamed or reach.wanted is None:
            # It may have been for any worker that it does not rule out.
            names = frozenset(globs)
            has_glob = any(mark in glob for glob in globs for mark in "*?[")
            if not to.destination and (has_glob or addressed(to, names) != frozenset()):
                return True
        concerned = (*to.destination, *reach.handled, *asked.effects.started_later)
        return any(map(self.selection.has_worker, (*concerned, *asked.call.repliers)))

    def _change(self, asked: _Asked, reach: Reach) -> Change:
        command = asked.command
        effects = asked.effects
        ids, cut = arguments.task_ids(command)
        sought = tuple(sorted(self._tasks.intersection(ids))) if self._tasks else ids
        is_known = reach.basis != "unknown"
        return Change(
            time=asked.t,
            what=command.method,
            to=describe(command.to),
            details=arguments.details(command, sought, len(ids) + cut),
            call=call_id(command),
            arguments=command.arguments,
            task_ids=ids,
            task_ids_cut=cut,
            sender=command.sender,
            user=asked.sender.user,
            address=asked.sender.address,
            connection=asked.sender.connection,
            behind=asked.sender.behind,
            reached=tuple(sorted(reach.workers | reach.unnamed)) if is_known else None,
            addressed=None if reach.wanted is None else tuple(sorted(reach.handled)),
            coverage=reach.basis,
            effect=effects.in_words(asked.call, reach),
            confirmed=tuple(sorted(effects.confirmed)),
            refused=effects.refused,
            left_after_s={name: round(move.t - asked.t, 3) for name, move in effects.left.items()},
            started_later=tuple(effects.started_later),
        )
