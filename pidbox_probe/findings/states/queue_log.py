"""Explains each queue at the end of each visit, and keeps what takes many visits to see."""

from typing import NamedTuple

from msgspec.structs import replace

from ...calls.model import Listener
from ...events import Looked, Note, UnackedTask
from ...fleet.snapshot import QueueState, Snapshot
from ...fleet.thresholds import LONGEST_PAUSE_S
from ..detector import Shared
from ..tasks.stuck_log import StuckLog
from . import account, ready, unacked
from .account import Entry
from .holders import SLACK_S, Starts
from .visit import Visit

NOT_LOOKED_AT = QueueState(
    account.NOT_CHECKED,
    "its tasks were not counted at the last check",
    account.NOT_CHECKED,
    account.NOT_CHECKED,
    0,
)
CUT_SHORT = replace(NOT_LOOKED_AT, reason="the check was stopped before it had looked twice")


def was_cut_short(snapshot: Snapshot) -> bool:
    return any(one.reason == CUT_SHORT.reason for one in snapshot.states.queues.values())


class QueueAccount(NamedTuple):
    """`unacked` is worst first. Since `still_since`, tasks have waited and none has left."""

    ready: Entry
    unacked: list[Entry]
    still_since: float | None
    backlog: int
    # The tag of its next message.
    oldest: str | None
    growth: int

    def as_state(self) -> QueueState:
        parts = [(self.ready, "ready"), *((entry, "unacked") for entry in self.unacked)]
        parts.sort(key=lambda part: account.rank(part[0].account.state))
        said = [f"{e.number:,} {kind}: {e.account.reason}" for e, kind in parts if e.number]
        is_unknown = self.ready.account.state == account.NOT_CHECKED
        return QueueState(
            # A count of unacked tasks that is missing says nothing against an empty queue.
            state=parts[0][0].account.state if said else self.ready.account.state,
            reason="; ".join(said)
            or ("the broker gave no count" if is_unknown else "no task waits"),
            ready_state=self.ready.account.state,
            unacked_state=self.unacked[0].account.state,
            backlog=self.backlog,
            growth=self.growth,
        )


class QueueLog(Listener):
    def __init__(self, shared: Shared) -> None:
        self._fleet = shared.fleet
        self._stuck = shared.one(StuckLog)
        self.has_other_fleet = False
        self._awaits_second_look = False
        # Of the last whole visit.
        self.visit: Visit | None = None
        self.accounts: dict[str, QueueAccount] = {}
        self.first_seen: dict[UnackedTask, Starts] = {}

    def on_note(self, note: Note) -> None:
        self.has_other_fleet |= note.topic == "other fleet"

    def on_restart(self, t: float) -> None:
        self.accounts = {q: one._replace(still_since=None) for q, one in self.accounts.items()}

    def states(self, snapshot: Snapshot) -> dict[str, QueueState]:
        states = dict.fromkeys(snapshot.queues if snapshot.visits.count else (), NOT_LOOKED_AT)
        states |= {name: one.as_state() for name, one in self.accounts.items()}
        for name, row in snapshot.queues.items() if self._awaits_second_look else ():
            if (row.ready or row.unacked) and states[name].state in (
                account.EMPTY,
                account.NOT_CHECKED,
            ):
                states[name] = replace(CUT_SHORT, backlog=row.ready or 0)
        return states

    def ended_by(self, looked: Looked) -> Visit | None:
        """The visit, if this look made it whole."""
        return self.visit if self.visit and self.visit.looked is looked else None

    def on_looked(self, looked: Looked) -> None:
        look = self._fleet.looks.ended
        self._awaits_second_look = look.has_tasks and looked.has_asked and not looked.is_second
        # A window may begin between two looks.
        if self._awaits_second_look or not self._fleet.looks.visits.count:
            return
        visit = self.visit = self._visit(looked)
        self._note_due_tasks(visit)
        self.accounts = {queue: self._explain(queue, visit) for queue in sorted(look.queues)}

    def _visit(self, looked: Looked) -> Visit:
        workers = self._fleet.workers
        looks = self._fleet.looks
        unheard, unsubscribed = workers.unheard_bindings()
        silent = [
            n for n in workers.present() - looks.ended.workers.keys() if not workers.of(n).is_beat
        ]
        if not silent and len(unheard) > unsubscribed:
            silent = ["a worker that subscribes"]
        return Visit(
            first=looks.visits.first,
            second=looks.ended,
            first_t=looks.visits.first_t,
            looked=looked,
            stuck=frozenset(self._stuck.suspects()),
            silent=tuple(sorted(silent)),
            # A worker whose remote control is off is an outsider.
            has_other_fleet=self.has_other_fleet or any(map(workers.is_there, workers.outsiders())),
            has_killed_workers=unsubscribed > 0,
            killed=frozenset(workers.surely_unsubscribed()),
            has_recent_goodbye=workers.last_goodbye_t() > looked.t - LONGEST_PAUSE_S,
        )

    def _note_due_tasks(self, visit: Visit) -> None:
        now = Starts.at(visit.first)
        self.first_seen = {
            task: self.first_seen.get(task, now)
            for depth in visit.first.queues.values()
            for task in depth.unacked_sample or ()
            if (task.eta_t or 0) < visit.first_t - SLACK_S
        }

    def _explain(self, queue: str, visit: Visit) -> QueueAccount:
        waiting = Entry(ready.explain(queue, visit), visit.second.ready(queue))
        held = unacked.explain(queue, visit, self.first_seen)
        has_waited = bool(visit.first.ready(queue))
        reserved = sum(one.number for one in held if one.account.state == account.POOL_FULL)
        depth = visit.second.queues[queue]
        if reserved and depth.unacked_sample is not None:
            # The due ones past the sample are newer still. Those that run are not waiting.
            sampled = sum((task.eta_t or 0) <= depth.t for task in depth.unacked_sample)
            running = sum(
                w.before.running.unacked for w in visit.workers_of(queue) if w.before.running
            )
            reserved += max((depth.unacked or 0) - (depth.scheduled or 0) - sampled - running, 0)
        return QueueAccount(
            ready=waiting,
            unacked=held,
            still_since=self._still_since(queue, visit) if has_waited and waiting.number else None,
            backlog=(waiting.number if has_waited else 0) + reserved,
            oldest=depth.oldest,
            growth=waiting.number - visit.first.ready(queue),
        )

    def _still_since(self, queue: str, visit: Visit) -> float | None:
        if ready.has_progress(queue, visit):
            return None
        before = self.accounts.get(queue)
        depth = visit.first.queues[queue]
        is_same = (
            before and before.oldest == depth.oldest and before.ready.number <= (depth.ready or 0)
        )
        return (before.still_since if before and is_same else None) or visit.first_t
