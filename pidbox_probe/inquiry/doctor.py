"""Asks a fleet once. What it learns leaves as events, for the tally to judge.

It must not hurt a sick fleet. A worker that cannot serialize a task's argument into its reply
may stop for good, so a question that lists tasks is sent only where that cannot happen.

A visit calls the roll, and then looks at the workers that answered and at the queues. If it finds
any task, it looks again a few seconds later, since only movement tells stuck from slow.
"""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ..brokers.blocked import Blocked, Unsafe
from ..brokers.survey import WorkerProfile
from ..brokers.tap import Tap
from ..events import (
    Alarm,
    Command,
    Event,
    Facts,
    Looked,
    Mailbox,
    Note,
    Reply,
    Source,
    Visited,
    WorkerSeen,
)
from ..fleet.task_place import TaskPlace
from ..fleet.thresholds import SECOND_LOOK_AFTER_S, STARTING_S, STUCK_AFTER_S
from ..pipeline import Pipeline
from ..protocol.text import some
from ..protocol.values import seconds, version_of
from . import signing, suspicions
from .caller import Caller
from .questions import MAX_NAMED_WORKERS, Questions
from .queues import QueueChoice
from .task_finder import TaskFinder

# After the expected workers have answered, for namesakes and those with no heartbeat.
STRAGGLERS_S = 0.5
# How long after the ping a late reply is waited for.
LINGER_S = 5.0
SAFE_ACTIVE_SINCE = (5, 3)
ACTIVE: dict[str, dict[str, Any]] = {"active": {"safe": True}}
TASK_OPTIONS = ["acks_late", "rate_limit", "flush_every"]
# Between two BRPOPs a worker is not blocked for a moment. Redis gives whole seconds.
POLLED_WITHIN_S = 1.0
MAX_SILENT_LOOKS = 100
# A restart loop and a poison task need more time to show. So after a crash or a redelivery, the
# first visit looks again this often, until so long after the start.
LOOP_LOOK_EVERY_S = 2.0
LOOP_WATCH_S = 11.5


@dataclass(frozen=True)
class Plan:
    expected: Sequence[str] = ()
    queues: Sequence[str] = ()
    default_queue: str = "celery"
    timeout_s: float = 2.0
    ask_reserved: bool = False
    stuck_after_s: float = STUCK_AFTER_S
    # The workers of an earlier watch. One that has frozen will not announce itself again.
    remembered: Sequence[str] = ()


class Doctor:
    # New at each roll call.
    _questions: Questions

    def __init__(self, caller: Caller, tap: Tap, plan: Plan, pipeline: Pipeline) -> None:
        self._caller = caller
        self._tap = tap
        self._plan = plan
        self._pipeline = pipeline
        self._fleet = pipeline.fleet
        self._workers = pipeline.fleet.workers
        self._survey = caller.sender.survey()
        self._queues = QueueChoice(plan.queues, caller.broker.queues, plan.default_queue)
        self._was_blocked = False
        # Of the latest visit: its queues with their binding keys, and the workers that were silent.
        self._looked_at: dict[str, str] = {}
        self._silent_ones: set[str] = set()

    def take(self, events: list[Event]) -> None:
        self._pipeline.feed([event for event in events if not self._is_superseded(event)])

    def go_on_with(self, caller: Caller) -> None:
        """After a lost connection. What is known stays: a frozen worker will not say it again."""
        self._caller = caller
        self._survey = caller.sender.survey()

    def _is_superseded(self, event: Event) -> bool:
        """Whether a visit has better evidence than this of who is there."""
        if isinstance(event, Note):
            # The tap's doubts about its roster, which the ping settles.
            return event.topic == "roster" and event.source != Source.INQUIRY
        if not isinstance(event, Mailbox):
            return False
        if event.source == Source.MANAGEMENT:
            # It lags, so it does not overrule a look that found no consumer.
            return event.exists and self._is_stale(event.worker)
        # The tap's guess from a count of connections, where a publish counts the subscribers.
        return event.source == Source.CONNECTIONS

    def _is_beat(self, name: str) -> bool:
        return self._workers.of(name).is_beat

    def _is_stale(self, worker: str) -> bool:
        return worker in self._workers.unattended

    def _present(self, workers: Iterable[str]) -> set[str]:
        return set(filter(self._workers.may_answer, workers))

    def _heartbeats(self) -> dict[str, WorkerSeen]:
        """The latest of each worker that has not said goodbye."""
        return {
            name: worker.heartbeat
            for name, worker in self._workers.by_name.items()
            if worker.heartbeat and not worker.has_said_goodbye
        }

    def wait(self, done: Callable[[], object], timeout_s: float, *, renews: bool = False) -> None:
        def is_done() -> object:
            own = self._caller.events
            self._caller.events = []
            self.take(own + self._tap.take(0))
            return done()

        self._caller.wait(is_done, timeout_s, renews=renews)

    def _collect(self, done: Callable[[], object], timeout_s: float) -> None:
        self.wait(done, timeout_s, renews=True)

    def visit(self) -> None:
        try:
            self._visit()
        except Blocked as alarm:
            self._was_blocked = True
            self.take([Alarm(time.time(), Source.INQUIRY, alarm.reason)])
        except Unsafe as refusal:
            self._only_read(refusal)
        self.take([Visited(time.time(), Source.INQUIRY)])

    def _only_read(self, refusal: Unsafe) -> None:
        self.take(self._survey.listing())
        queues = self._looked_at = self._queues.choose(self._survey, [], has_workers=False)
        self.take(self._survey.queues(queues, self._plan.queues, {}))
        looked = self._looked(is_second=False)
        self.take([replace(looked, refusals={refusal.cause: refusal.sign}, has_asked=False)])

    def _looked(self, is_second: bool, are_workers_missing: bool = False) -> Looked:
        return Looked(
            time.time(),
            Source.INQUIRY,
            is_second,
            unchecked=self._survey.unchecked(),
            refusals=self._survey.refusals(are_workers_missing),
            stuck_after_s=self._plan.stuck_after_s,
            visibility_timeout_s=seconds(self._caller.broker.options.get("visibility_timeout")),
        )

    def _end_look(self, is_second: bool, answered: Collection[str]) -> None:
        self.take([self._looked(is_second, suspicions.may_be_kept_out(self._fleet, answered))])

    def find_task(self, task_id: str) -> TaskPlace:
        """After a visit."""
        finder = TaskFinder(task_id, self._caller, self._fleet, self._pipeline.queue_log)
        finder.search_broker(self._survey, self._looked_at)
        if self._fleet.looks.visits.count and self._fleet.looks.visits.has_asked:
            with finder.reading_replies():
                look = self._fleet.looks.ended
                stats = {name: worker.stats for name, worker in look.workers.items()}
                finder.search_lists(
                    self._ask_about_tasks(stats, self._silent_ones), self._silent_ones
                )
                finder.ask_if_revoked(
                    self._questions.serializers, self._collect, self._plan.timeout_s
                )
        else:
            finder.skip("the workers, since the broker could not safely take their replies")
        return finder.place()

    def _visit(self) -> None:
        caller = self._caller
        plan = self._plan
        caller.forget_replies()
        self.take(self._survey.listing())
        self._look_for_remembered()
        beats = self._heartbeats()
        signing.refuse_unsigned(caller.broker, map(beats.__getitem__, self._present(beats)))
        ping, expected, pongs = self._call_roll()
        if self._was_blocked:
            self._was_blocked = False
            self.take([Alarm(time.time(), Source.INQUIRY)])
        self._examine({name for name in pongs if not self._is_beat(name)}, expected - pongs.keys())
        left_s = ping.t + max(LINGER_S, 2 * plan.timeout_s) - time.time()
        self.wait(
            lambda: (caller.answers(ping).keys() | pongs.keys()) >= self._present(expected), left_s
        )
        # An unknown worker is known only once the call to it has run out.
        if set(plan.expected) - pongs.keys():
            self.wait(lambda: False, ping.t + plan.timeout_s + 2 * STRAGGLERS_S - time.time())

    def _look_for_remembered(self) -> None:
        if not self._fleet.looks.visits.count:
            unheard = [name for name in self._plan.remembered if name not in self._workers.by_name]
            found = self._survey.mailboxes(unheard[:MAX_SILENT_LOOKS])
            self.take([one for one in found if isinstance(one, Mailbox) and one.exists])

    def _silent(self, expected: set[str], ping: Command, pongs: dict[str, Reply]) -> list[str]:
        answered = self._caller.answers(ping).keys() | pongs.keys()
        return sorted(self._present(expected) - answered)[:MAX_SILENT_LOOKS]

    def _call_roll(self) -> tuple[Command, set[str], dict[str, Reply]]:
        """Pings all. Returns the ping, those who should answer, and the answers so far."""
        caller = self._caller
        plan = self._plan
        present = self._present(self._workers.by_name)
        # One that has replied to us keeps the connections for it.
        new = [name for name in present if self._workers.of(name).replied_t is None]
        self._survey.require_connections(len(new))
        caller.require_room(len(present), pongs_only=True)
        ping = caller.send("ping", timeout_s=plan.timeout_s, has_room=True)
        self._look_at_roster(ping)
        expected = self._expected(ping)
        if plan.expected:
            caller.send("ping", plan.expected, timeout_s=plan.timeout_s, has_room=True)
        self._collect(
            lambda: expected and caller.answers(ping).keys() >= self._present(expected),
            plan.timeout_s,
        )
        self._collect(lambda: False, STRAGGLERS_S)
        # The ping's own route, in the trace, names those that froze before we came.
        expected |= self._expected(ping)
        pongs = caller.answers(ping)
        duplicates = len(caller.replies[ping.ticket or ""]) - len(pongs)
        self.take(self._survey.reached(pongs, duplicates))
        back = sorted(pongs.keys() - self._present(pongs))
        self.take(self._survey.mailboxes([*self._silent(expected, ping, pongs), *back]))
        self._questions = Questions(caller, self._collect, pongs, plan.timeout_s)
        # A worker that did not get the ping cannot have refused it.
        if not signing.signs(caller.broker) and self._survey.unanswered != 0:
            silent = self._present(expected) - pongs.keys()
            if refusing := self._refusing(silent, ping):
                are_all = len(refusing) == len(silent) and not pongs
                pongs |= self._questions.ping_in_other_serializers(refusing, are_all)
        unheard = [name for name in pongs.keys() - self._heartbeats() if not self._is_beat(name)]
        if unheard and not self._survey.lists_workers:
            self._note(
                "roster",
                f"No heartbeat came from {some(unheard)}. Such a worker is known only if it "
                "answers, so a silent one may be missing here. Name it with -d, or on RabbitMQ "
                "give --management-url.",
            )
        return ping, expected, pongs

    def _look_at_roster(self, ping: Command) -> None:
        # A look at a stale mailbox would put off its expiry.
        named = [worker for worker in self._plan.expected if not self._is_stale(worker)]
        self._caller.events += self._survey.roster(ping.t, named)
        self.wait(lambda: True, 0)

    def _expected(self, ping: Command) -> set[str]:
        """Those who should answer, by their heartbeats, mailboxes or bindings."""
        known = self._workers.by_name
        starting = {name for name in known if (known[name].started_t or 0) > ping.t - STARTING_S}
        reached = self._fleet.broker.last_publish
        # Bindings outlast killed workers, so they count only if each is known to subscribe.
        is_whole = reached is not None and (reached.subscribers or 0) >= len(reached.workers)
        subscribed = reached.workers if reached and is_whole else ()
        return self._present({*known, *subscribed}) - starting

    def _examine(self, workers: set[str], silent: set[str]) -> None:
        """Asks the `workers` that answered, and the broker, where the tasks are."""
        began_t = time.time()
        stats, served, _ = self._ask(
            workers,
            {"stats": {}, "active_queues": {}, "registered": {"taskinfoitems": TASK_OPTIONS}},
        )
        listed = [_facts(reply) for reply in served.values()]
        self._survey.learn_queues(listed)
        queues = self._queues.choose(self._survey, listed, has_workers=bool(workers))
        self._looked_at = queues
        self._silent_ones = silent
        self.take(self._survey.queues(queues, self._plan.queues, stats))
        active = self._ask_about_tasks(_all_facts(stats), silent)["active"]
        profiles = {
            name: WorkerProfile(
                queues=frozenset(_facts(served.get(name)).queues or ()),
                concurrency=_facts(reply).concurrency,
                prefetch_count=_facts(reply).prefetch_count,
                active=self._active_count(name, active.get(name)),
                pool=_facts(reply).pool,
            )
            for name, reply in stats.items()
        }
        self.take(self._survey.connections(POLLED_WITHIN_S))
        self.take([*self._survey.held(profiles), *self._survey.consuming(profiles)])
        self._end_look(is_second=False, answered=workers)
        if not suspicions.needs_second_look(self._fleet):
            return
        self._look_again(SECOND_LOOK_AFTER_S, queues, profiles, began_t)
        last_t = (self._fleet.watch.began_t or 0) + LOOP_WATCH_S - LOOP_LOOK_EVERY_S
        while time.time() < last_t and suspicions.may_be_a_loop(self._fleet):
            self._look_again(LOOP_LOOK_EVERY_S, queues, profiles, began_t)

    def _look_again(
        self,
        after_s: float,
        queues: dict[str, str],
        profiles: dict[str, WorkerProfile],
        began_t: float,
    ) -> None:
        self.wait(lambda: False, after_s)
        self.take(self._survey.listing())
        stats, _ = self._ask(profiles, {"stats": {}, "active_queues": {}})
        self.take(self._survey.queues(queues, (), stats))
        self._ask_what_runs(_all_facts(stats), self._silent_ones)
        self.take(self._survey.connections(time.time() - began_t))
        self.take(self._survey.consuming(profiles))
        self._end_look(is_second=True, answered=stats)

    def _active_count(self, worker: str, reply: Reply | None) -> int | None:
        if reply:
            return _facts(reply).items
        beat = self._workers.of(worker).heartbeat
        return beat.active if beat else None

    def _note(self, topic: str, text: str) -> None:
        self.take([Note(time.time(), Source.INQUIRY, topic, text)])

    def _refusing(self, silent: set[str], ping: Command) -> list[str]:
        """Those that have had time to answer: their loop runs, and they start no tasks.

        Each worker that does not accept a serializer logs a CRITICAL line for a ping in it, so a
        worker that may only be busy is not asked.
        """

        def heartbeats_since(name: str) -> list[WorkerSeen]:
            process = self._workers.of(name).current
            latest = (process.heartbeat_before, process.heartbeat) if process else ()
            return [beat for beat in latest if beat and beat.t > ping.t]

        def of_the_silent() -> dict[str, list[WorkerSeen]]:
            still_silent = silent.difference(self._caller.answers(ping))
            return {name: heartbeats_since(name) for name in still_silent}

        self.wait(
            lambda: all(len(beats) != 1 for beats in of_the_silent().values()),
            ping.t + LINGER_S - time.time(),
        )
        return sorted(
            name
            for name, beats in of_the_silent().items()
            if len(beats) == 2 and beats[0].processed == beats[1].processed
        )

    def _ask(
        self,
        workers: Collection[str],
        arguments_by_method: dict[str, dict[str, Any]],
        *,
        by_name: bool = False,
    ) -> list[dict[str, Reply]]:
        """The replies to each question."""
        replies = self._questions.ask(
            workers,
            arguments_by_method,
            by_name=by_name,
            has_left=lambda name: self._workers.of(name).has_said_goodbye,
        )
        return list(replies.values())

    def _ask_about_tasks(
        self, stats: dict[str, Facts], silent: set[str]
    ) -> dict[str, dict[str, Reply]]:
        """The replies, by method and worker."""
        if not self._plan.ask_reserved:
            return {"active": self._ask_what_runs(stats, silent)}
        questions = {**ACTIVE, "reserved": {}, "scheduled": {}}
        return dict(zip(questions, self._ask(stats, questions), strict=True))

    def _ask_what_runs(self, stats: dict[str, Facts], silent: set[str]) -> dict[str, Reply]:
        others = {*self._questions.serializers, *self._heartbeats(), *silent}.difference(stats)
        safe = [name for name in stats if self._honours_safe(name, stats[name])]
        is_safe_for_all = (
            len(safe) == len(stats)
            and all(self._is_beat(name) or self._honours_safe(name, Facts()) for name in others)
            and (self._survey.unanswered or 0) <= len(silent)
        )
        if not is_safe_for_all and len(safe) > MAX_NAMED_WORKERS:
            text = (
                "No worker was asked which tasks it runs. That may hurt a Celery before 5.3, and "
                "the others are too many to name. Their heartbeats give the counts."
            )
            self._note("unasked", text)
            return {}
        return self._ask(safe, ACTIVE, by_name=not is_safe_for_all)[0]

    def _honours_safe(self, worker: str, stats: Facts) -> bool:
        if beat := self._workers.of(worker).heartbeat:
            return version_of(beat.version) >= SAFE_ACTIVE_SINCE
        # `stats` has named the pool's class since the same release. An older solo pool is
        # recognised too, but runs no task while it answers.
        return stats.pool is not None


def _facts(reply: Reply | None) -> Facts:
    return (reply and reply.facts) or Facts()


def _all_facts(replies: dict[str, Reply]) -> dict[str, Facts]:
    return {name: _facts(reply) for name, reply in replies.items()}
