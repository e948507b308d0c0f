"""The state of each worker after `doctor`'s last roll call. The first rule that fits gives it."""

from ...calls.model import Call, Listener
from ...events import Command, Source
from ...fleet.process import End, Worker
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import LONGEST_PAUSE_S, STARTING_S
from ...protocol.addressing import EVERYONE
from ..detector import Shared
from ..replies.deaf_worker import DeafWorker
from ..tasks.restart_loop import RestartLoop
from . import account
from .queue_log import QueueLog

RESTARTING = "restarting"
DRAINING = "draining"
STOPPED = "stopped"
GONE = "gone"
NOT_ASKED = "not-asked"
ANSWERING = "answering"
STARTING = "starting"
BUSY = "busy"
SILENT = "silent"


class WorkerLog(Listener):
    def __init__(self, shared: Shared) -> None:
        self._fleet = shared.fleet
        self._queues = shared.one(QueueLog)
        self._loops = shared.one(RestartLoop)
        self._deaf = shared.one(DeafWorker)
        self._roll_call_t = 0.0
        # By worker, how many tasks its heartbeats had counted at the roll call.
        self._processed: dict[str, int | None] = {}

    def on_command(self, call: Call, command: Command) -> None:
        is_roll_call = command.method == "ping" and command.to == EVERYONE
        # A ping in another serializer is part of the same visit.
        if is_roll_call and command.source == Source.INQUIRY and self._is_between_visits():
            self._roll_call_t = command.t
            workers = self._fleet.workers.by_name.items()
            self._processed = {n: one.heartbeat.processed for n, one in workers if one.heartbeat}

    def _is_between_visits(self) -> bool:
        return self._fleet.looks.visits.first_t >= self._roll_call_t

    def has_answered(self, worker: Worker) -> bool:
        """Whether it has replied since the last roll call."""
        return worker.replied_t is not None and worker.replied_t >= self._roll_call_t

    def _is_busy(self, name: str) -> bool:
        """Whether its heartbeats show that it has started tasks since the roll call."""
        beat = self._fleet.workers.of(name).heartbeat
        before = self._processed.get(name)
        return beat is not None and before is not None and (beat.processed or 0) > before

    def states(self, snapshot: Snapshot) -> dict[str, str]:
        if not snapshot.visits.count:
            return {}
        workers = self._fleet.workers
        unheard, _ = workers.unheard_bindings()
        killed = {*workers.unattended, *workers.surely_unsubscribed()}
        names = {name for name, row in snapshot.workers.items() if row.named}
        names.update(filter(self._fleet.selection.has_worker, (*unheard, *killed)))
        looping = self._loops.looping()
        silent = {one.worker for one in snapshot.silences if not one.is_gone}
        silent.update(set(unheard) - killed)
        return {
            name: RESTARTING
            if name in looping
            else self._state(name, name in killed, name in silent)
            for name in sorted(names)
        }

    def _state(self, name: str, is_killed: bool, has_missed_calls: bool) -> str:
        workers = self._fleet.workers
        worker = workers.of(name)
        is_stopping = worker.current is not None and worker.current.was_heard_to_stop
        if worker.has_said_goodbye or (is_stopping and not workers.is_there(name)):
            return DRAINING if self._may_hold_tasks(worker) else STOPPED
        if self._deaf.is_deaf(name) and workers.is_there(name):
            return SILENT
        has_answered = self.has_answered(worker)
        has_ended = worker.current is not None and worker.current.end not in (None, End.WATCH_ENDED)
        if has_ended or (is_killed and not has_answered and not self._has_just_started(worker)):
            return GONE
        if not self._fleet.looks.visits.has_asked:
            return NOT_ASKED
        if has_answered:
            return ANSWERING
        if self._has_just_started(worker):
            return STARTING
        if self._is_busy(name):
            return BUSY
        return SILENT if has_missed_calls or workers.is_there(name) else GONE

    def _has_just_started(self, worker: Worker) -> bool:
        times = filter(None, (worker.started_t, worker.hello_t))
        return any(t > self._roll_call_t - STARTING_S for t in times)

    def _may_hold_tasks(self, worker: Worker) -> bool:
        """It says goodbye as its shutdown begins, and then waits for its running tasks."""
        is_recent = (worker.goodbye_t or 0) > self._fleet.now - LONGEST_PAUSE_S
        has_leftovers = any(
            entry.account.state == account.UNEXPLAINED
            for queue in self._queues.accounts.values()
            for entry in queue.unacked
        )
        return is_recent and has_leftovers and bool(worker.heartbeat and worker.heartbeat.active)
