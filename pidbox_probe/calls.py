"""Events to calls: the one place that joins messages and removes duplicates.

Two real commands can be identical, so a message is known by its digest and by its occurrence
number in each source. A reply joins its command by ticket. A call stays open for a while, to
gather copies, replies and news of the roster, and is then settled.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec.structs import replace

from .bounded import Recent
from .events import (
    AT_ORIGIN,
    Command,
    Coverage,
    Deliveries,
    Delivery,
    Event,
    Record,
    Replies,
    Reply,
    Started,
    Undecoded,
)
from .protocol.addressing import EVERYONE, addressed
from .roster import Roster
from .selection import EVERYTHING, Selection

OPEN_S = 60.0
# Bounds the open calls at some tens of megabytes. A small command weighs 2.
MAX_OPEN_WEIGHT = 50_000
COPY_LAG_S = 5.0
ORPHAN_WAIT_S = 1.0
# A copy of a reply is recognised for at least this many replies.
REMEMBERED_REPLIES = 20_000
NOBODY: frozenset[str] = frozenset()

_Source = tuple[str, str]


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


class Call:
    """A command and what came of it.

    A `remnant` only carries replies: to a command that was not seen (`command` is None), or
    that was settled before they came.
    """

    __slots__ = (
        *("t", "command", "remnant", "selected", "replies", "origin", "routed"),
        *("copies", "answers", "garbled", "deadline", "weight"),
    )

    def __init__(self, t: float, command: Command | None, remnant: bool = False) -> None:
        self.t, self.command, self.remnant = t, command, remnant
        self.selected = True
        self.replies: Replies = "none"
        self.origin: str | None = None
        self.routed: frozenset[str] | None = None
        self.copies: dict[tuple[str, bool], float] | None = None
        self.answers: list[Answer] = []
        self.garbled = False
        self.deadline = command.t + command.timeout_s if command and command.timeout_s else None
        self.weight = 0


class Listener:
    """Hears of each message once, in the order of arrival."""

    def on_command(self, call: Call, command: Command) -> None: ...
    def on_delivery(self, call: Call, delivery: Delivery) -> None: ...
    def on_reply(self, call: Call, reply: Reply) -> None: ...
    def on_undecoded(self, message: Undecoded) -> None: ...
    def on_event(self, event: Event) -> None: ...
    def on_settled(self, call: Call, reach: Reach) -> None: ...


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


class _Sightings:
    """How often each source has shown the latest replies and undecoded messages."""

    def __init__(self) -> None:
        # Forgetting a whole generation costs far less than forgetting one by one.
        self._young: dict[str, _Source | dict[_Source, int]] = {}
        self._old = self._young.copy()
        # Entries share it, which keeps the tables small.
        self._source = "", ""

    def is_first(self, message: Reply | Undecoded) -> bool:
        digest, source = message.digest, self._source
        if message.source != source[0] or message.via != source[1]:
            source = self._source = message.source, message.via
        seen = self._young.get(digest) or self._old.get(digest)
        if len(self._young) >= REMEMBERED_REPLIES:
            self._old, self._young = self._young, {}
        if seen is None:
            # Most are seen once, and need no table.
            self._young[digest] = source
            return True
        if isinstance(seen, tuple):
            seen = self._young[digest] = {seen: 1}
        most = max(seen.values())
        seen[source] = seen.get(source, 0) + 1
        return seen[source] > most


@lru_cache(maxsize=16)
def _as_set(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(names)


class Calls:
    def __init__(
        self, listeners: Sequence[Listener] = (), selection: Selection = EVERYTHING
    ) -> None:
        self.listeners, self.selection = list(listeners), selection
        self.roster = Roster()
        self.coverage: Coverage | None = None
        self.now = 0.0
        self.commands = 0
        # Once this many commands are in, only what belongs to them is taken.
        self.limit: int | None = None
        self._open: deque[Call] = deque()
        self._weight = 0
        # No open call is old enough to settle before this time.
        self._due = 0.0
        # A command that was seen once needs no table.
        self._twins: dict[str, _Twins | Call] = {}
        self._tickets: dict[str, Call] = {}
        self._overdue: Recent[str, Command] = Recent(2000)
        self._orphans: dict[str | None, list[Reply]] = {}
        self._sightings = _Sightings()
        self._routed: tuple[tuple[str, ...], frozenset[str]] = (), NOBODY
        self._sees_deliveries = False
        self._anchored = False

    @property
    def is_full(self) -> bool:
        return self.limit is not None and self.commands >= self.limit

    def feed(self, event: Event) -> bool:
        """False if the event was refused, being past the limit."""
        if not self._anchored:
            self.selection, self._anchored = self.selection.anchored(event.t), True
        t = event.t
        if (t > self.now and (t > self._due or self._orphans)) or self._weight > MAX_OPEN_WEIGHT:
            self.advance(t)
        elif t > self.now:
            self.now = t
        # isinstance is slow on these classes, and this runs for every event.
        if type(event) is Reply:
            return self._on_reply(event)
        if type(event) is Command:
            return self._on_command(event) is not None
        if type(event) is Delivery:
            return self._on_delivery(event)
        if isinstance(event, Undecoded):
            return self._on_undecoded(event)
        if isinstance(event, Started) and not event.continued:
            self.finish()
            self.now, self.coverage, self._sees_deliveries = event.t, None, False
            self._sightings, self.roster = _Sightings(), Roster()
        elif isinstance(event, Coverage):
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
        pending = self._open
        while pending and (pending[0].t < t - OPEN_S or self._weight > MAX_OPEN_WEIGHT):
            self._settle(pending.popleft())
        self._due = pending[0].t + OPEN_S if pending else 0.0

    def finish(self) -> None:
        for ticket in list(self._orphans):
            self._adopt(ticket)
        while self._open:
            self._settle(self._open.popleft())
        self._due = 0.0

    def unsettled(self) -> Iterator[tuple[Call, Reach]]:
        return ((call, self.reach(call)) for call in self._open if call.selected)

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

    def _admit(self, call: Call, namespace: str, weight: int) -> Call:
        method = call.command.method if call.command else None
        call.selected = self.selection.has_call(call.t, method, namespace)
        self._open.append(call)
        call.weight = weight
        self._weight += weight
        return call

    def _on_command(self, command: Command) -> Call | None:
        twins = self._twins.get(command.digest)
        if isinstance(twins, Call):
            twins = self._twins[command.digest] = _Twins(twins)
        call = twins.match(command) if twins else None
        is_new = call is None
        if call is None:
            if self.is_full:
                return None
            slim = command if command.routed is None else replace(command, routed=None)
            weight = 2 + len(command.to.destination) // 8
            weight += command.body_bytes // 400 if command.body_bytes < 8000 else 20
            call = self._admit(Call(command.t, slim), command.namespace, weight)
            if twins:
                twins.calls[twins.settled + len(twins.calls)] = call
            else:
                self._twins[command.digest] = call
            self.commands += 1
        if command.source in AT_ORIGIN:
            call.replies = "complete"
            call.origin = command.source if call.origin in (None, "trace") else call.origin
        elif call.replies == "none":
            seen = self.coverage.replies if self.coverage else "partial"
            call.replies = "none" if seen == "none" else "partial"
        if command.routed is not None:
            # Sources repeat one tuple, and hashing it would cost a step for each worker.
            names, as_set = self._routed
            if command.routed is not names:
                as_set = as_set if command.routed == names else _as_set(command.routed)
                self._routed = command.routed, as_set
            call.routed = as_set
            if self.roster.routed_to(call.routed, command.t):
                self._add_weight(call, len(command.routed) // 8)
        if is_new:
            for listener in self.listeners if call.selected else ():
                listener.on_command(call, command)
            if command.ticket:
                self._tickets[command.ticket] = call
                for reply in self._orphans.pop(command.ticket, ()):
                    self._join(call, reply)
        return call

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
        self._add_weight(call, len(call.copies) % 4 == 0)
        if call.selected and self.selection.has_worker(delivery.worker):
            for listener in self.listeners:
                listener.on_delivery(call, delivery)
        return True

    def _on_reply(self, reply: Reply) -> bool:
        call = self._tickets.get(reply.ticket or "")
        if call is None and self.is_full:
            return False
        if not self._sightings.is_first(reply):
            return True
        if call:
            self._join(call, reply)
        else:
            # Its command may be just behind it, in another source.
            waiting = self._orphans.setdefault(reply.ticket, [])
            waiting.append(reply)
            if len(waiting) >= 10:
                self._adopt(reply.ticket)
        return True

    def _adopt(self, ticket: str | None) -> None:
        replies = self._orphans.pop(ticket)
        call = Call(replies[0].t, self._overdue.get(ticket or ""), remnant=True)
        self._admit(call, replies[0].namespace, 1)
        for reply in replies:
            self._join(call, reply)

    def _join(self, call: Call, reply: Reply) -> None:
        command, late = call.command, False
        if command and command.timeout_s and call.deadline:
            late = reply.t > call.deadline
            # kombu starts the caller's timeout again with each reply.
            if reply.t <= call.deadline < reply.t + command.timeout_s:
                call.deadline = reply.t + command.timeout_s
        worker, answers = reply.worker, call.answers
        self.roster.replied(worker, call.t, reply.t, reply.source != "delivery")
        if self.selection.has_worker(worker):
            answers.append(Answer(worker, reply.t, reply.body_bytes, late))
            if len(answers) & 1:
                self._add_weight(call, 1)
            if call.selected:
                for listener in self.listeners:
                    listener.on_reply(call, reply)

    def _on_undecoded(self, message: Undecoded) -> bool:
        call = self._tickets.get(message.ticket or "")
        if call:
            call.garbled = True
        elif self.is_full:
            return False
        is_first = self._sightings.is_first(message)
        if is_first and self.selection.has_call(message.t, None, message.namespace):
            for listener in self.listeners:
                listener.on_undecoded(message)
        return True

    def _settle(self, call: Call) -> None:
        self._weight -= call.weight
        reach, command = self.reach(call), call.command
        if command and not call.remnant:
            twins = self._twins.pop(command.digest)
            if type(twins) is _Twins and len(twins.calls) > 1:
                del twins.calls[twins.settled]
                twins.settled += 1
                self._twins[command.digest] = twins
            if command.ticket and self._tickets.get(command.ticket) is call:
                del self._tickets[command.ticket]
                if call.replies != "none" and len(call.answers) != reach.wanted:
                    self._overdue.put(command.ticket, replace(command, arguments=None, to=EVERYONE))
        for listener in self.listeners if call.selected else ():
            listener.on_settled(call, reach)

    def reach(self, call: Call) -> Reach:
        """The best that is known so far."""
        command = call.command
        if command is None or call.remnant:
            return Reach("unknown")
        basis: Deliveries = "observed"
        workers, unnamed = call.routed, NOBODY
        if workers is None and call.copies:
            workers, unnamed = self._name_copies(call)
        elif workers is None and self._sees_deliveries and not call.answers:
            workers = NOBODY
        elif workers is None:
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
        wanted = self._wanted_of_unnamed(call, command, workers, len(unnamed)) if unnamed else 0
        return Reach(
            basis, workers, unnamed, handled, None if wanted is None else wanted + len(handled)
        )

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
