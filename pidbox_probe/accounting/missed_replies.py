"""Who should have answered, and did not? Only what could not have been missed is counted."""

from collections import Counter

from msgspec.structs import replace

from ..bounded import has_room
from ..calls.joiner import Call, Calls, Reach, Settled
from ..calls.roster import MAX_WORKERS
from ..events import Command, Record
from .timeline import Timeline

MAX_UNKNOWN = 200
# For a call whose own timeout is not known.
PATIENCE_S = 5.0


class Silence(Record, frozen=True):
    worker: str
    missed: int
    first_t: float
    last_t: float
    methods: tuple[str, ...]
    content_types: tuple[str, ...]


class Answers:
    def __init__(self) -> None:
        self.silences: dict[str, Silence] = {}
        self.unknown: Counter[str] = Counter()
        self.unheard = 0

    def add(
        self, settled: Settled, calls: Calls, timeline: Timeline, traced: dict[str, float]
    ) -> None:
        for call, reach in settled:
            if (command := call.command) is None:
                continue
            answers, named = len(call.answers), len(command.to.destination)
            if call.remnant:
                self._forgive(call)
            elif call.replies == "complete" and not call.garbled:
                if not answers or answers != reach.wanted or answers < named:
                    self._judge(call, command, reach, calls, timeline, traced)
            elif named:
                self._judge(call, command, reach, calls, timeline, traced)

    def _judge(
        self,
        call: Call,
        command: Command,
        reach: Reach,
        calls: Calls,
        timeline: Timeline,
        traced: dict[str, float],
    ) -> None:
        is_complete = call.replies == "complete" and not call.garbled
        answered = {answer.worker for answer in call.answers}
        # A cast needs no waiting for, but its copies are still on their way for a moment.
        end = (call.deadline or call.t + PATIENCE_S) if command.ticket else call.t
        if timeline.has_gap(call.t - 1, end + 1):
            return
        is_over = calls.now >= end
        for name in command.to.destination:
            if name not in answered and self._is_unknown(name, call, reach, calls, is_over):
                self.unknown[name] += 1
        if not (is_complete and command.ticket and is_over) or command.method == "shutdown":
            return
        if not answered and not reach.deliveries and command.method != "hello":
            self.unheard += 1
        roster = calls.roster
        for worker in reach.handled - answered:
            # A cluster traces node by node, and this worker's node may not be traced.
            if call.origin == "trace" and traced.get(worker, end) >= call.t:
                continue
            if reach.basis == "inferred" and roster.alive.get(worker, 0) < call.t:
                continue
            if not call.t - 1 <= roster.left.get(worker, 0) <= end + PATIENCE_S:
                self._miss(worker, command)

    def _is_unknown(self, name: str, call: Call, reach: Reach, calls: Calls, is_over: bool) -> bool:
        roster = calls.roster
        if name in reach.workers or reach.unnamed or not calls.selection.has_worker(name):
            return False
        if not has_room(self.unknown, name, MAX_UNKNOWN):
            return False
        if call.routed is not None or name in roster.no_mailbox:
            return True
        if roster.bindings:
            return name not in roster.bindings.workers and name not in roster.alive
        # A capture may hold one host's workers only, so the name must appear nowhere in it.
        could_tell = roster.heartbeat or (call.command and call.command.ticket and is_over)
        return bool(
            call.origin == "capture" and call.copies and could_tell and name not in roster.alive
        )

    def _miss(self, worker: str, command: Command) -> None:
        if has_room(self.silences, worker, MAX_WORKERS):
            old = self.silences.get(worker) or Silence(worker, 0, command.t, command.t, (), ())
            self.silences[worker] = Silence(
                worker,
                old.missed + 1,
                old.first_t,
                command.t,
                tuple(dict.fromkeys((*old.methods, command.method)))[:5],
                tuple(dict.fromkeys((*old.content_types, command.content_type))),
            )

    def _forgive(self, call: Call) -> None:
        for answer in call.answers:
            if (old := self.silences.pop(answer.worker, None)) and old.missed > 1:
                self.silences[answer.worker] = replace(old, missed=old.missed - 1)
