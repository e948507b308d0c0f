"""Gathers replies and the broker's counts into looks.

`latest` has the newest figure of each kind, from anyone. `doctor` marks the end of its looks, and
those of its last visit are kept apart, since only they are whole.

Others' questions come with no such mark. So a *round* ends when a worker's active, reserved or
unacked count is given a second time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..bounded import MAX_WORKERS, Recent
from ..calls.model import Call, Listener
from ..events import (
    Command,
    Consumer,
    Consuming,
    Facts,
    Held,
    Looked,
    Pollers,
    QueueDepth,
    Reply,
    Restated,
    Source,
    Tasks,
)
from ..protocol.names import is_airflow_task, is_beat
from .holdings import BY_QUEUE, Holding, holdings, scheduled_by
from .looks import ASKED, OVERHEARD, TASK_LISTS, Figure, Look, WorkerLook, question_of
from .thresholds import SAME_MOMENT_S
from .work import Work, WorkerState, active_by_heartbeat, as_one, worker_states
from .workers import Workers

MAX_QUEUES = 5000
# The `stats` of one of `doctor`'s looks are sent within this time.
ONE_LOOK_S = 1.0


@dataclass(frozen=True)
class Visits:
    """`doctor`'s. The rest is of the latest: its first look, and what it could not check."""

    count: int = 0
    first: Look = field(default_factory=Look)
    first_t: float = 0.0
    unchecked: dict[str, str] = field(default_factory=dict)
    has_asked: bool = True


class LookLog(Listener):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._by_worker: Recent[str, WorkerLook] = Recent(MAX_WORKERS, self._evict)
        self._by_queue: Recent[str, QueueDepth] = Recent(MAX_QUEUES)
        self.latest = Look(self._by_worker, self._by_queue)
        # By queue and by figure.
        self.queue_sources: Recent[str, dict[str, str]] = Recent(MAX_QUEUES)
        self.visits = Visits()
        # The look that `doctor` ended last, and the one that it is making.
        self.ended = Look()
        self._open = Look()
        self._opened_t = 0.0
        self._is_past_first_look = False
        # Reading may begin in the middle of a visit, and half a visit must not be judged.
        self._has_missed_roll_call = False
        # For each worker, the counts that this round has given.
        self._in_round: dict[str, set[str]] = {}
        # What cannot be put down to one worker in this round, and who else may hold it.
        self._shared: list[Holding] = []
        self.absent: tuple[str, ...] = ()
        # Each is called as a round ends, while `round` still gives its figures.
        self.round_followers: list[Callable[[], object]] = []
        self._worker_queues_forgotten = 0
        self.has_airflow_tasks = False

    def forgotten(self) -> dict[str, int]:
        """How many of each kind of thing were evicted to make room."""
        return {
            "workers' task counts": self._by_worker.evicted,
            "queues": self._by_queue.evicted + self._worker_queues_forgotten,
        }

    def work(self, names: set[str]) -> dict[str, Work]:
        looks = {name: self._with_heartbeat(name) for name in names.union(self._by_worker)}
        return {state.name: state.work for state in worker_states(looks)}

    def round(self) -> list[WorkerState]:
        """The workers of this round so far, and each group that cannot be told apart."""
        states = worker_states(
            {name: self._with_heartbeat(name) for name in sorted(self._in_round)}
        )
        by_name = {state.name: state for state in states}
        return states + [
            as_one([by_name[name] for name in one.workers], one)
            for one in self._shared
            if by_name.keys() >= set(one.workers)
        ]

    def _with_heartbeat(self, name: str) -> WorkerLook:
        look = self._by_worker.get(name) or WorkerLook()
        return replace(look, heartbeat=self._workers.of(name).heartbeat)

    def _evict(self, worker: str, _: WorkerLook) -> None:
        self._in_round.pop(worker, None)

    def _latest_of(self, worker: str) -> WorkerLook:
        """Also makes this worker the last to be evicted."""
        return self._by_worker.put(worker, self._by_worker.get(worker) or WorkerLook())

    def on_command(self, call: Call, command: Command) -> None:
        # Only a first look asks these.
        if command.method in ("ping", "registered") and command.source == Source.INQUIRY:
            self._is_past_first_look = False
            self._has_missed_roll_call &= command.method != "ping"

    def on_restated(self, restated: Restated) -> None:
        self._has_missed_roll_call = not self.visits.count

    def on_reply(self, call: Call, reply: Reply) -> None:
        facts = reply.facts
        if facts is None or not (question := question_of(call.method, facts)):
            return
        names = facts.acks_late or (facts.activity and facts.activity.task_names) or ()
        self.has_airflow_tasks |= any(map(is_airflow_task, names))
        is_asked = call.origin == Source.INQUIRY
        if question in TASK_LISTS and facts.tasks is None:
            facts = Facts(items=facts.items, tasks=Tasks())
        # A second look lists the running tasks only to compare them, and is no round.
        if not (is_asked and question in TASK_LISTS and self._is_past_first_look):
            source = ASKED if is_asked else OVERHEARD
            self._add(reply.worker, question, Figure(facts, reply.t, source))
        if not is_asked:
            return
        if facts.activity and call.t > self._opened_t + ONE_LOOK_S:
            # What is left is of a visit that failed.
            self._open = Look()
            self._opened_t = call.t
        self._open.add_reply(reply.worker, call.method, facts, reply.t, call.t)

    def _add(self, worker: str, question: str, answer: Figure[Facts]) -> None:
        latest = self._latest_of(worker)
        if question in ("active", "reserved"):
            self._enter_round(worker, question)
        says_less = question == "registered" and answer.value.acks_late is None
        if not (says_less and latest.registered):
            latest.answers[question] = answer
        if question in TASK_LISTS:
            self._pin_heartbeat(worker, answer.t)

    def on_held(self, held: Held) -> None:
        latest = self._latest_of(held.worker)
        self._enter_round(held.worker, "unacked")
        latest.unacked = Figure(held.unacked, held.t, held.source)
        self._pin_heartbeat(held.worker, held.t)

    def _enter_round(self, worker: str, count_name: str) -> None:
        """Comes before the count is stored, since the round that it may end needs the old one."""
        if count_name in self._in_round.get(worker, ()):
            for follower in self.round_followers:
                follower()
            self._in_round.clear()
            self._shared = []
        self._in_round.setdefault(worker, set()).add(count_name)

    def _pin_heartbeat(self, worker: str, t: float) -> None:
        """Keeps the active count that went with this moment, where no reply gave one."""
        answers = self._by_worker[worker].answers
        active = answers.get("active")
        is_answered = active and active.source != Source.HEARTBEAT and t - active.t <= SAME_MOMENT_S
        if not is_answered and (beat := active_by_heartbeat(self._workers.of(worker).heartbeat)):
            answers["active"] = beat

    def on_queue_depth(self, depth: QueueDepth) -> None:
        self.latest.add_depth(depth)
        self.has_airflow_tasks |= is_airflow_task(depth.next_task or "")
        given = (
            one for one in ("ready", "unacked", "consumers") if getattr(depth, one) is not None
        )
        sources = self.queue_sources.get(depth.queue, {}) | dict.fromkeys(given, depth.source)
        self.queue_sources[depth.queue] = sources
        # The management API's depths lag, and would make a worker that has just started look stuck.
        if depth.source != Source.MANAGEMENT:
            self._open.add_depth(depth)
        elif depth.unacked is not None:
            self._open.lagging_unacked[depth.queue] = depth.unacked

    def on_pollers(self, pollers: Pollers) -> None:
        self._open.pollers = pollers

    def on_consuming(self, consuming: Consuming) -> None:
        if worker := self._open.workers.get(consuming.worker):
            worker.consuming = consuming

    def on_consumer(self, consumer: Consumer) -> None:
        if not consumer.worker or not consumer.queue or consumer.no_ack:
            return
        latest = self._latest_of(consumer.worker)
        queues = dict((latest.listed or Facts()).queues or {})
        queues.setdefault(consumer.queue, consumer.queue)
        if len(queues) > MAX_QUEUES:
            del queues[next(iter(queues))]
            self._worker_queues_forgotten += 1
        latest.answers["active_queues"] = Figure(Facts(queues=queues), consumer.t, Source.CAPTURE)
        if latest.first_prefetch_count is None:
            latest.first_prefetch_count = consumer.prefetch_count

    def on_restart(self, t: float) -> None:
        self._open = Look()
        self._opened_t = 0.0

    def on_looked(self, looked: Looked) -> None:
        if self._has_missed_roll_call and looked.has_asked:
            self._open = Look()
            return
        self._is_past_first_look = True
        look = self.ended = self._open
        self._open = Look()
        visits = self.visits
        since_t = visits.first_t if looked.is_second else 0
        for name, worker in look.workers.items():
            heartbeat = self._workers.of(name).heartbeat
            worker.heartbeat = heartbeat if heartbeat and heartbeat.t > since_t else None
        if looked.is_second:
            self.visits = replace(visits, unchecked=looked.unchecked)
        else:
            self.visits = Visits(
                visits.count + 1, look, looked.t, looked.unchecked, looked.has_asked
            )
            if any(depth.scheduled is not None for depth in look.queues.values()):
                self._infer_reserved(look, looked.t)

    def _infer_reserved(self, look: Look, t: float) -> None:
        """Where `doctor` did not ask for the reserved tasks, the queues' counts stand in.

        A bound worker that did not answer may hold any of those tasks, even if it was killed.
        """
        bound = self._workers.bindings.workers if self._workers.bindings else ()
        absent = tuple(n for n in bound if n not in look.workers and not is_beat(n, False))
        own: dict[str, Holding] = {}
        unsure = []
        for one in holdings(look):
            if len(one.workers) > 1 or (absent and one.by_queue):
                unsure.append(one)
            else:
                own[one.workers[0]] = one
        unasked = [name for name, worker in look.workers.items() if worker.reserved is None]
        by_queue = look.workers_by_queue()
        for name in unasked:
            answers = self._latest_of(name).answers
            self._enter_round(name, "reserved")
            answers.pop("reserved", None)
            answers.pop("scheduled", None)
            if name in own:
                answers["reserved"] = Figure(own[name].as_list(), t, BY_QUEUE)
            if (scheduled := scheduled_by(name, look, by_queue)) is not None:
                answers["scheduled"] = Figure(Facts(items=scheduled), t, BY_QUEUE)
            self._pin_heartbeat(name, t)
        self.absent = absent
        self._shared = [one for one in unsure if set(one.workers).issubset(unasked)]
