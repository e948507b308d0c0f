"""Events to calls: the one place that joins messages and removes duplicates.

Two real commands can be identical, so a message is known by its digest and by its occurrence
number in each source. A reply joins its command by ticket. A call stays open for a while, to
gather copies, replies and news of the roster, and is then settled.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import floor

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from ..bounded import Recent
from ..events import (
    AT_ORIGIN,
    Ack,
    Command,
    Coverage,
    Deliveries,
    Delivery,
    Event,
    Handed,
    Record,
    Replies,
    Reply,
    Started,
    Undecoded,
)
from ..protocol.addressing import EVERYONE, addressed
from .copies import Sightings
from .roster import Roster
from .selection import EVERYTHING, Selection

OPEN_S = 60.0
# Bounds the open calls at some tens of megabytes. A small command weighs 4, and a reply 1.
MAX_OPEN_WEIGHT = 100_000
# Calls cost less when they are settled together: a second's at once, or this much weight.
SETTLED_WEIGHT = 500
COPY_LAG_S = 5.0
ORPHAN_WAIT_S = 1.0
NOBODY: frozenset[str] = frozenset()


class Answer(Record, frozen=True):
    worker: str
    t: float
    body_bytes: int
    late: bool


class Reach(Record, frozen=True):
    """Whom a command reached. `wanted` counts those that it was for; None if not known."""

    basis: Deliveries
    workers: frozenset[str] = NOBODY
    unnamed: frozenset[str] = NOBODY
    handled: frozenset[str] = NOBODY
    wanted: int | None = None

    @property
    def deliveries(self) -> int:
        return len(self.workers) + len(self.unnamed)


class Call(Struct, eq=False, gc=False):
    """A command and what came of it.

    A `remnant` only carries replies: to a command that was not seen (`command` is None), or
    that was settled before they came.
    """

    t: float
    command: Command | None
    weight: int
    timeout_s: float = 0.0
    deadline: float | None = None
    remnant: bool = False
    selected: bool = True
    replies: Replies = "none"
    origin: str | None = None
    routed: frozenset[str] | None = None
    copies: dict[tuple[str, bool], float] | None = None
    answers: list[Answer] = []
    garbled: bool = False


Settled = list[tuple[Call, Reach]]


class Listener:
    """Hears of each message once, in the order of arrival."""

    def on_command(self, call: Call, command: Command) -> None: ...
    def on_delivery(self, call: Call, delivery: Delivery) -> None: ...
    def on_reply(self, call: Call, reply: Reply) -> None: ...
    def on_undecoded(self, message: Undecoded) -> None: ...
    def on_event(self, event: Event) -> None: ...
    def on_settled(self, settled: Settled) -> None: ...

    def on_watched(self, until: float) -> None:
        """Comes before a `Started`, with the time of the latest event before it."""


class _Twins:
    """The open calls with one digest, and how far each source has got through them."""

    __slots__ = ("calls", "next", "settled")

    def __init__(self, first: Call) -> None:
        self.calls, self.settled = {0: first}, 0
        self.next = {(first.command.source, first.command.via): 1} if first.command else {}

    def match(self, command: Command) -> Call | None:
        source, end = (command.source, command.via), self.settled + len(self.calls)
        index = max(self.next.get(source, 0), self.settled)
        # A source that began late must not pair with calls from before. A mere copy may lag.
        last = end if command.source in AT_ORIGIN else end - 1
        while index < last and self.calls[index].t < command.t - COPY_LAG_S:
            index += 1
        if len(self.next) > 20_000:
            self.next.clear()
        self.next[source] = index + 1
        return self.calls.get(index)


@lru_cache(maxsize=16)
def _as_set(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(names)


class Calls:
    """Task events are most of a capture and no part of any call, so only `on_task` hears them."""

    def __init__(
        self,
        listeners: Sequence[Listener],
        on_task: Callable[[Handed | Ack], None],
        selection: Selection = EVERYTHING,
    ) -> None:
        self.listeners, self._on_task, self.selection = list(listeners), on_task, selection
        self._selects_all = selection == EVERYTHING
        self.roster = Roster()
        self.coverage: Coverage | None = None
        self.now = 0.0
        self.commands = 0
        # Once this many commands are in, only what belongs to them is taken.
        self.limit: int | None = None
        self._open: deque[Call] = deque()
        self._weight = 0
        # Nothing is old enough to settle before this time.
        self._due = 0.0
        # A command that was seen once needs no table.
        self._twins: dict[str, _Twins | Call] = {}
        self._tickets: dict[str | None, Call] = {}
        self._overdue: Recent[str | None, Command] = Recent(2000)
        self._orphans: dict[str | None, list[Reply]] = {}
        self._sightings = Sightings()
        self._routed: tuple[tuple[str, ...], frozenset[str]] = (), NOBODY
        self._sees_deliveries = False
        self._anchored = False

    @property
    def is_full(self) -> bool:
        return self.limit is not None and self.commands >= self.limit

    def feed(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events that were taken: all but those past the limit."""
        taken: list[Event] = []
        for event in events:
            t, before = event.t, self.now
            if t >= self._due or self._weight > MAX_OPEN_WEIGHT:
                if not self._anchored:
                    self.selection, self._anchored = self.selection.anchored(t), True
                self.advance(t)
            elif t > before:
                self.now = t
            # isinstance is slow on these classes.
            if type(event) is Reply:
                call = self._tickets.get(event.ticket)
                if call is None:
                    if not self._on_orphan(event):
                        continue
                elif self._sightings.is_first(event):
                    self._join(call, event)
            elif type(event) is Command:
                if self._on_command(event) is None:
                    continue
            elif type(event) is Handed or type(event) is Ack:
                if self._selects_all or self.selection.has_time(t):
                    self._on_task(event)
            elif not self._on_other(event, before):
                continue
            taken.append(event)
        return taken

    def _on_other(self, event: Event, before: float) -> bool:
        if type(event) is Delivery:
            return self._on_delivery(event)
        if type(event) is Undecoded:
            return self._on_undecoded(event)
        if type(event) is Started:
            for listener in self.listeners if before else ():
                listener.on_watched(before)
            if not event.continued:
                self.finish()
                self.now, self.coverage, self._sees_deliveries = event.t, None, False
                self._sightings, self.roster = Sightings(), Roster()
        elif type(event) is Coverage:
            self.coverage = event
        self.roster.feed(event)
        for listener in self.listeners:
            listener.on_event(event)
        return True

    def advance(self, t: float) -> None:
        if t > self.now:
            self.now = t
        while self._orphans:
            ticket, replies = next(iter(self._orphans.items()))
            if replies[0].t > t - ORPHAN_WAIT_S and len(self._orphans) < 1000:
                break
            self._adopt(ticket)
        is_heavy = self._weight > MAX_OPEN_WEIGHT
        self._settle(floor(t - OPEN_S), MAX_OPEN_WEIGHT - SETTLED_WEIGHT * is_heavy)
        oldest = self._open[0].t if self._open else t
        self._due = 0.0 if self._orphans else floor(oldest) + 1 + OPEN_S

    def finish(self) -> None:
        for ticket in list(self._orphans):
            self._adopt(ticket)
        self._settle(0, 0)
        self._due = 0.0

    def unsettled(self) -> Settled:
        """The open calls, as they would be settled now."""
        return [(call, self.reach(call)) for call in self._open if call.selected]

    def awaits_replies(self, longest_s: float) -> bool:
        """Whether an open call could still be answered."""
        for call in reversed(self._open):
            if call.t < self.now - longest_s:
                break
            if call.command and call.command.ticket and call.replies != "none":
                wanted = self.reach(call).wanted
                waiting = self.now < (call.deadline or call.t + 1)
                if waiting and (wanted is None or len(call.answers) < wanted):
                    return True
        return False

    def _on_command(self, command: Command) -> Call | None:
        twins = None
        if known := self._twins.get(command.digest):
            twins = _Twins(known) if isinstance(known, Call) else known
            self._twins[command.digest] = twins
            if call := twins.match(command):
                self._note_sighting(call, command)
                return call
        if self.limit is not None and self.is_full:
            return None
        t, size, ticket = command.t, command.body_bytes, command.ticket
        weight = 4 + len(command.to.destination) // 4 + (size // 200 if size < 8000 else 40)
        call = Call(t, command, weight)
        if timeout_s := command.timeout_s:
            call.timeout_s, call.deadline = timeout_s, t + timeout_s
        self._open.append(call)
        self._weight += weight
        self.commands += 1
        if twins is None:
            self._twins[command.digest] = call
        else:
            twins.calls[twins.settled + len(twins.calls)] = call
        self._note_sighting(call, command)
        if self._selects_all or self.selection.has_call(t, command.method, command.namespace):
            for listener in self.listeners:
                listener.on_command(call, command)
        else:
            call.selected = False
        if ticket:
            self._tickets[ticket] = call
            if ticket in self._orphans:
                for reply in self._orphans.pop(ticket):
                    self._join(call, reply)
        return call

    def _note_sighting(self, call: Call, command: Command) -> None:
        if command.source in AT_ORIGIN:
            call.replies = "complete"
            if call.origin is None or call.origin == "trace":
                call.origin = command.source
        elif call.replies == "none":
            seen = self.coverage.replies if self.coverage else "partial"
            call.replies = "none" if seen == "none" else "partial"
        if command.routed is not None:
            # Live sources repeat one tuple, and comparing it would cost a step for each worker.
            names, as_set = self._routed
            if command.routed is not names:
                if command.routed == names:
                    # Open calls share it, which keeps them small.
                    force_setattr(command, "routed", names)
                else:
                    as_set = _as_set(command.routed)
                    self._routed = command.routed, as_set
                    self._add_weight(call, len(as_set) // 4)
            call.routed = as_set
            self.roster.routed_to(as_set, command.t)

    def _add_weight(self, call: Call, weight: int) -> None:
        call.weight += weight
        self._weight += weight

    def _on_delivery(self, delivery: Delivery) -> bool:
        call = self._on_command(delivery.command)
        if call is None:
            return False
        self._sees_deliveries = True
        if call.copies is None:
            call.copies = {}
        call.copies[delivery.worker, delivery.named] = delivery.t
        self._add_weight(call, len(call.copies) % 2 == 0)
        if call.selected and self.selection.has_worker(delivery.worker):
            for listener in self.listeners:
                listener.on_delivery(call, delivery)
        return True

    def _on_orphan(self, reply: Reply) -> bool:
        if self.is_full:
            return False
        if self._sightings.is_first(reply):
            # Its command may be just behind it, in another source.
            waiting = self._orphans.setdefault(reply.ticket, [])
            waiting.append(reply)
            self._due = 0.0
            if len(waiting) >= 10:
                self._adopt(reply.ticket)
        return True

    def _adopt(self, ticket: str | None) -> None:
        replies, command = self._orphans.pop(ticket), self._overdue.get(ticket)
        t, method = replies[0].t, command.method if command else None
        is_selected = self.selection.has_call(t, method, replies[0].namespace)
        call = Call(t, command, 0, remnant=True, selected=is_selected)
        if command and command.timeout_s:
            call.timeout_s, call.deadline = command.timeout_s, command.t + command.timeout_s
        self._open.append(call)
        self._add_weight(call, 2)
        for reply in replies:
            self._join(call, reply)

    def _join(self, call: Call, reply: Reply) -> None:
        t, worker, deadline, late = reply.t, reply.worker, call.deadline, False
        if deadline is not None:
            if t > deadline:
                late = True
            # kombu starts the caller's timeout again with each reply.
            elif (renewed := t + call.timeout_s) > deadline:
                call.deadline = renewed
        self.roster.replied(worker, call.t, t, reply.source != "delivery")
        if self._selects_all or self.selection.has_worker(worker):
            call.answers.append(Answer(worker, t, reply.body_bytes, late))
            self._weight += 1
            if call.selected:
                for listener in self.listeners:
                    listener.on_reply(call, reply)

    def _on_undecoded(self, message: Undecoded) -> bool:
        call = self._tickets.get(message.ticket)
        if call:
            call.garbled = True
        elif self.is_full:
            return False
        is_first = self._sightings.is_first(message)
        if is_first and self.selection.has_call(message.t, None, message.namespace):
            for listener in self.listeners:
                listener.on_undecoded(message)
        return True

    def _settle(self, before: float, most_weight: int) -> None:
        pending, tickets, weight, settled = self._open, self._tickets, self._weight, Settled()
        while pending and (pending[0].t < before or weight > most_weight):
            call = pending.popleft()
            reach, command, answers = self.reach(call), call.command, len(call.answers)
            weight -= call.weight + answers
            if call.selected:
                settled.append((call, reach))
            if command is None or call.remnant:
                continue
            twins = self._twins.pop(command.digest)
            if type(twins) is _Twins and len(twins.calls) > 1:
                del twins.calls[twins.settled]
                twins.settled += 1
                self._twins[command.digest] = twins
            if tickets.get(command.ticket) is call:
                del tickets[command.ticket]
                if answers != reach.wanted and call.replies != "none":
                    slim = replace(command, arguments=None, to=EVERYONE, routed=None)
                    self._overdue.put(command.ticket, slim)
        self._weight = weight
        for listener in self.listeners if settled else ():
            listener.on_settled(settled)

    def reach(self, call: Call) -> Reach:
        """The best that is known so far."""
        command = call.command
        if command is None or call.remnant:
            return Reach("unknown")
        basis: Deliveries = "observed"
        workers, unnamed = call.routed, NOBODY
        if workers is None:
            if call.copies:
                workers, unnamed = self._name_copies(call)
            elif self._sees_deliveries and not call.answers:
                workers = NOBODY
            else:
                basis, workers = "inferred", self.roster.at(call.t)
                if workers is None:
                    return Reach("unknown")
                if command.direct:
                    workers = workers.intersection(command.to.destination)
                elif command.method == "hello":
                    # A worker says hello before it has a mailbox.
                    workers = workers - {command.sender}
        if self.selection.workers:
            workers, unnamed = self.selection.among(workers), self.selection.among(unnamed)
        handled = addressed(command.to, workers)
        if handled is None:
            return Reach(basis, workers, unnamed)
        wanted: int | None = len(handled)
        if unnamed:
            others = self._wanted_of_unnamed(call, command, workers, len(unnamed))
            wanted = None if others is None else others + len(handled)
        return Reach(basis, workers, unnamed, handled, wanted)

    def _name_copies(self, call: Call) -> tuple[frozenset[str], frozenset[str]]:
        """As many unnamed connections as workers unaccounted for: each of them got a copy."""
        copies = call.copies or {}
        named = _as_set(tuple(sorted(worker for worker, is_named in copies if is_named)))
        if len(named) == len(copies):
            return named, NOBODY
        unnamed = frozenset(worker for worker, is_named in copies if not is_named)
        others = self.roster.candidates(call.t) - named
        for rest in (others, others & self.roster.firsthand):
            if len(rest) == len(unnamed):
                return _as_set(tuple(sorted(named | rest))), NOBODY
        return named, unnamed

    def _wanted_of_unnamed(
        self, call: Call, command: Command, named: frozenset[str], unnamed: int
    ) -> int | None:
        if command.to == EVERYONE:
            return unnamed
        others = self.roster.candidates(call.t) - named
        if len(others) > unnamed:
            others &= self.roster.firsthand
        matching = addressed(command.to, others)
        if matching is None or len(others) > unnamed:
            return None
        # A worker that nothing has named would have replied, had the call been for it.
        all_named = command.to.destination and (named | others).issuperset(command.to.destination)
        would_reply = command.ticket and call.replies == "complete"
        return len(matching) if all_named or would_reply else None
