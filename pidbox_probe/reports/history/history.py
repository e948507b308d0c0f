"""Turns calls and news of workers into rows, oldest first, in bounded memory.

A command's effect comes after it: a reply in a moment, a worker's exit in minutes, a start that
misses a revoke in hours. So each row waits, in order of time, until nothing more can follow from
it, and is then handed on. If too many wait, the oldest go early, with the effects seen so far.
"""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from operator import attrgetter

from ...calls.joiner import CLOCK_STEP_S
from ...calls.model import Call, Listener, Reach, Settled, call_id
from ...calls.selection import Selection
from ...events import Command, Note, Reply, Undecoded
from ...fleet.model import Fleet
from ...fleet.process import Process
from ...fleet.thresholds import LONGEST_PAUSE_S
from ...protocol.addressing import addressed, describe
from ...protocol.methods import REVOKE_EXPIRES_S, REVOKES, STATE_CHANGES
from ...protocol.text import counted
from . import arguments
from .change import JOINED, Change
from .comings import JoinOrLeave, joining, leaving
from .effects import Effects
from .senders import Origin, Senders

# A row weighs 1, and 1 more for each 20 ids, copies or replies. This is some tens of megabytes.
MAX_WAITING_WEIGHT = 20_000
_ITEMS_A_WEIGHT = 20
_TIME = attrgetter("t")
_WITH_LASTING_EFFECTS = REVOKES | {"shutdown"}


@dataclass(slots=True)
class _Asked:
    """A command that waits. It has no `reach` until its call is settled."""

    t: float
    call: Call
    command: Command
    workers_at_sender: tuple[str, ...]
    weight: int = 1
    reach: Reach | None = None
    sender: Origin = field(default_factory=Origin)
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

    def sentences(self) -> list[str]:
        texts = {
            "The search may have missed it: the list of ids was cut in {}.": (
                self.cut_revokes,
                "revoke",
            ),
            "The task may be covered by {} by stamped headers, which lists no ids.": (
                self.revokes_by_header,
                "revoke",
            ),
            "{} could not be decoded, and may have changed something.": (self.undecoded, "command"),
            "To limit memory, later effects of {} may be missing. Narrow the search.": (
                self.ended_early,
                "command",
            ),
            "To limit memory, {} were forgotten, and may be listed as joining again.": (
                self.forgotten_workers,
                "worker",
            ),
        }
        said = [text.format(counted(count, noun)) for text, (count, noun) in texts.items() if count]
        return [*said, *self.notes]


class History(Listener):
    """Hands each row to `sink`. Call `finish` once the calls are finished.

    Give the fleet no more of the `selection` than its `since`, or an effect past its end is not
    seen. With `tasks`, only the revokes of those are rows.
    """

    def __init__(
        self,
        fleet: Fleet,
        sink: Callable[[Change], object],
        selection: Selection | None = None,
        tasks: Collection[str] = (),
    ) -> None:
        self._fleet = fleet
        self._sink = sink
        self._selection = selection or fleet.selection
        self._tasks = frozenset(tasks)
        self._senders = Senders(fleet.workers.is_there)
        self._asked: deque[_Asked] = deque()
        # The processes that may yet get a row, and whether their `joined` is still to come.
        self._processes: dict[Process, bool] = {}
        self._unsettled: dict[Call, _Asked] = {}
        self._by_ticket: dict[str | None, _Asked] = {}
        self._weight = 0
        self._most_weight = MAX_WAITING_WEIGHT
        self._due_t = inf
        self.doubts = Doubts()
        fleet.workers.followers.append(self._follow)
        fleet.subscribe(self, self._senders)

    @property
    def selection(self) -> Selection:
        """Its times are epoch times once the first event is in."""
        if (first_t := self._fleet.window.first_t) is not None:
            self._selection = self._selection.anchored(first_t)
        return self._selection

    def _follow(self, process: Process) -> None:
        self._processes[process] = True
        self._pass_time()

    def on_restart(self, t: float) -> None:
        if t < self._fleet.now - CLOCK_STEP_S:
            # Nothing that follows can be an effect of what came before.
            self.finish()
        self._due_t = t + LONGEST_PAUSE_S

    def on_note(self, note: Note) -> None:
        if note.topic in ("clock", "part", "overlap"):
            self.doubts.notes[note.text] = None

    def on_undecoded(self, message: Undecoded) -> None:
        self.doubts.undecoded += message.role == "command" and self.selection.has_time(message.t)

    def on_command(self, call: Call, command: Command) -> None:
        if command.method not in STATE_CHANGES:
            return
        selection = self.selection
        if not (
            selection.has_time(command.t) and selection.has_call(command.method, command.namespace)
        ):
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
                asked.effects.add_pools(asked.command, reach, self._fleet)
                asked.sender = self._senders.name(asked.command, asked.workers_at_sender)
                items = len(asked.command.task_ids) + len(call.replies) + len(call.copies or ())
                asked.weight += items // _ITEMS_A_WEIGHT
                self._weight += asked.weight
        self._pass_time()

    def _pass_time(self) -> None:
        """Rows are handed on in bunches, since each time takes a step for every process."""
        now = self._fleet.now
        is_full = self._weight + len(self._processes) > self._most_weight
        if not (is_full or now >= self._due_t):
            self._due_t = min(self._due_t, now + LONGEST_PAUSE_S)
            return
        self._due_t = now + LONGEST_PAUSE_S
        # Just after a gap, the workers have yet to be heard again.
        if is_full or now - self._fleet.watch.unbroken_since_t >= LONGEST_PAUSE_S:
            self._hand_on(now - REVOKE_EXPIRES_S, MAX_WAITING_WEIGHT // 2 if is_full else inf)
        # What cannot go yet, such as a running process, must not bring this back at once.
        waiting = self._weight + len(self._processes)
        self._most_weight = max(MAX_WAITING_WEIGHT, waiting + MAX_WAITING_WEIGHT // 4)

    def finish(self) -> None:
        self._hand_on(inf, inf)
        self.doubts.forgotten_workers = self._fleet.workers.by_name.evicted

    def waiting_joins_and_leaves(self) -> list[Change]:
        """The workers' rows that `sink` has yet to get. Later news may take some of them back."""
        return list(filter(None, map(self._of_worker, self._joins_and_leaves())))

    def waiting_commands(self, since: float, lasting_since: float) -> Iterator[Change]:
        """The commands that `sink` has yet to get, with their effects so far.

        Those that a worker's start or end can bear on are given from `lasting_since` on.
        """
        joins_and_leaves = self._joins_and_leaves()
        for asked in self._asked:
            is_lasting = asked.command.method in _WITH_LASTING_EFFECTS
            if asked.t < (lasting_since if is_lasting else since):
                continue
            so_far = replace(asked, effects=asked.effects.of_replies())
            if asked.reach is None:
                so_far.sender = self._senders.name(asked.command, asked.workers_at_sender)
            later = joins_and_leaves[bisect_left(joins_and_leaves, asked.t, key=_TIME) :]
            reach = asked.reach or self._fleet.reach(asked.call)
            if change := self._of_command(so_far, reach, later):
                yield change

    def _joins_and_leaves(self) -> list[JoinOrLeave]:
        """As they stand now, oldest first."""
        rows: list[JoinOrLeave] = []
        for process, is_new in list(self._processes.items()):
            left = leaving(process, self._fleet)
            found = [joining(process, self._fleet) if is_new else None, left]
            rows += filter(None, found)
            if not any(found) and process.until < self._fleet.now - REVOKE_EXPIRES_S:
                del self._processes[process]
        return sorted(rows, key=_TIME)

    def _hand_on(self, before_t: float, most_weight: float) -> None:
        joins_and_leaves = deque(self._joins_and_leaves())
        while self._asked or joins_and_leaves:
            command_t = self._asked[0].t if self._asked else inf
            worker_t = joins_and_leaves[0].t if joins_and_leaves else inf
            t = min(command_t, worker_t)
            if t >= before_t and self._weight + len(joins_and_leaves) <= most_weight:
                return
            if worker_t < command_t:
                self._hand_on_join_or_leave(joins_and_leaves.popleft())
            elif (reach := self._asked[0].reach) is None:
                return
            else:
                self._hand_on_command(
                    self._asked.popleft(), reach, joins_and_leaves, is_early=t >= before_t
                )

    def _hand_on_join_or_leave(self, news: JoinOrLeave) -> None:
        if news.what != JOINED:
            self._processes.pop(news.process)
        elif news.process in self._processes:
            self._processes[news.process] = False
        if change := self._of_worker(news):
            self._sink(change)

    def _of_worker(self, news: JoinOrLeave) -> Change | None:
        """None unless it is selected."""
        worker = news.process.worker
        selection = self.selection
        is_selected = (
            selection.has_time(news.t)
            and selection.has_method(news.what)
            and selection.has_worker(worker.name)
        )
        if self._tasks or not is_selected:
            return None
        elsewhere = "; it has no mailbox in this namespace" if worker.is_outsider else ""
        return Change(
            time=news.t,
            what=news.what,
            to=worker.name,
            details=news.how + elsewhere,
            coverage="observed" if news.is_observed else "inferred",
        )

    def _hand_on_command(
        self, asked: _Asked, reach: Reach, later: Iterable[JoinOrLeave], is_early: bool
    ) -> None:
        self._weight -= asked.weight
        self._by_ticket.pop(asked.command.ticket, None)
        if change := self._of_command(asked, reach, later):
            self.doubts.ended_early += is_early and change.what in _WITH_LASTING_EFFECTS
            self._sink(change)

    def _of_command(
        self, asked: _Asked, reach: Reach, later: Iterable[JoinOrLeave]
    ) -> Change | None:
        """None unless it is selected."""
        asked.effects.add_pools(asked.command, reach, self._fleet)
        asked.effects.add_joins_and_leaves(asked.command, reach, later)
        is_selected = self._concerns_a_selected_worker(asked, reach)
        return self._change(asked, reach) if is_selected else None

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
            left_after_s={name: round(news.t - asked.t, 3) for name, news in effects.left.items()},
            started_later=tuple(effects.started_later),
        )
