"""Asks a fleet once. What it learns leaves as events, for the tally to judge.

It must not hurt a sick fleet. A worker that cannot serialize a task's argument into its reply
may stop for good, so a question that lists tasks is sent only where that cannot happen.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..brokers.tap import Tap
from ..events import Command, Event, Facts, Mailbox, Note, Reply, WorkerGone, WorkerSeen
from ..protocol import bodies
from ..protocol.values import version_of
from .caller import Caller

# After the expected workers have answered, for twins and for those with no heartbeat.
STRAGGLERS_S = 0.5
# How long after the ping a late reply is waited for.
LINGER_S = 5.0
SAFE_ACTIVE_SINCE = (5, 3)


@dataclass(frozen=True)
class Plan:
    expected: Sequence[str] = ()
    queues: Sequence[str] = ()
    timeout_s: float = 2.0
    ask_reserved: bool = False


class Doctor:
    def __init__(
        self, caller: Caller, tap: Tap, plan: Plan, sink: Callable[[list[Event]], object]
    ) -> None:
        self._caller, self._tap, self._plan, self._sink = caller, tap, plan, sink
        self._survey = caller.sender.survey()
        self._beats: dict[str, WorkerSeen] = {}
        self._has_mailbox: dict[str, bool] = {}
        self._serializers: dict[str, str] = {}

    def take(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, WorkerSeen):
                self._beats[event.worker] = event
            elif isinstance(event, WorkerGone):
                self._beats.pop(event.worker, None)
            elif isinstance(event, Mailbox):
                self._has_mailbox[event.worker] = event.exists
        self._sink(events)

    def wait(self, done: Callable[[], object], timeout_s: float) -> None:
        def is_done() -> object:
            own, self._caller.events = self._caller.events, []
            self.take(own + self._tap.take(0))
            return done()

        self._caller.wait(is_done, timeout_s)

    def visit(self) -> None:
        caller, plan = self._caller, self._plan
        self.take(self._survey.listing())
        ping = caller.send("ping", timeout_s=plan.timeout_s)
        expected = self._expected(ping)
        if plan.expected:
            caller.send("ping", plan.expected, timeout_s=plan.timeout_s)
        self.wait(lambda: expected and caller.answers(ping).keys() >= expected, plan.timeout_s)
        self.wait(lambda: False, STRAGGLERS_S)
        pongs = caller.answers(ping)
        self._serializers = dict.fromkeys(pongs, caller.broker.serializer)
        pongs |= self._try_other_serializers(expected - pongs.keys(), ping)
        stats, served, _ = self._ask(
            ("stats", pongs, {}),
            ("active_queues", pongs, {}),
            ("registered", pongs, {"taskinfoitems": ["acks_late"]}),
        )
        queues = {queue: queue for queue in plan.queues or (() if pongs else ["celery"])}
        for reply in served.values():
            queues |= (reply.facts and reply.facts.queues) or {}
        self.take(self._survey.queues(queues, plan.queues))
        self._ask_about_tasks(stats)
        self.take(self._survey.mailboxes(sorted(expected - pongs.keys())[:100]))
        left_s = ping.t + max(LINGER_S, 2 * plan.timeout_s) - time.time()
        self.wait(
            lambda: (caller.answers(ping).keys() | pongs.keys()) >= self._still(expected), left_s
        )
        # An unknown worker is known only once the call to it has run out.
        if set(plan.expected) - pongs.keys():
            self.wait(lambda: False, ping.t + plan.timeout_s + 2 * STRAGGLERS_S - time.time())

    def _still(self, expected: set[str]) -> set[str]:
        return {worker for worker in expected if self._has_mailbox.get(worker, True)}

    def _expected(self, ping: Command) -> set[str]:
        """Those who should answer, by their heartbeats, mailboxes or bindings."""
        self._caller.events += self._survey.roster(ping.t, self._plan.expected)
        self.wait(lambda: True, 0)
        known = {*self._beats, *(name for name, exists in self._has_mailbox.items() if exists)}
        return self._still(known)

    def _try_other_serializers(self, silent: set[str], ping: Command) -> dict[str, Reply]:
        """A worker that goes on sending heartbeats may only have refused the message."""
        caller = self._caller
        well = sorted(
            name for name in silent if name in self._beats and self._beats[name].t > ping.t
        )
        groups = (
            [[name] for name in well[:50]] if caller.sender.can_send_direct else [well] * bool(well)
        )
        sent = [
            (kind, caller.send("ping", group, timeout_s=1, serializer=kind, direct=True))
            for kind in bodies.CONTENT_TYPES
            if kind != caller.broker.serializer
            for group in groups
        ]

        def answered() -> dict[str, Reply]:
            return {name: reply for _, one in sent for name, reply in caller.answers(one).items()}

        self.wait(lambda: answered().keys() >= set(well), 1)
        for kind, command in sent:
            self._serializers |= dict.fromkeys(caller.answers(command), kind)
        return answered()

    def _ask(self, *questions: tuple[str, Iterable[str], dict[str, Any]]) -> list[dict[str, Reply]]:
        """Sends all at once, each worker in a serializer that it has answered."""
        caller, timeout_s = self._caller, self._plan.timeout_s
        sent: list[list[Command]] = []
        for method, workers, arguments in questions:
            groups: dict[str, list[str]] = {}
            for worker in sorted(workers):
                groups.setdefault(self._serializers[worker], []).append(worker)
            sent.append(
                [
                    caller.send(
                        method, group, timeout_s=timeout_s, arguments=arguments, serializer=kind
                    )
                    for kind, group in groups.items()
                ]
            )
        commands = [command for group in sent for command in group]
        self.wait(
            lambda: all(len(caller.answers(c)) >= len(c.to.destination) for c in commands),
            timeout_s,
        )
        return [{name: r for c in group for name, r in caller.answers(c).items()} for group in sent]

    def _ask_about_tasks(self, stats: dict[str, Reply]) -> None:
        facts = {name: reply.facts or Facts() for name, reply in stats.items()}
        may_list_held = self._survey.safe_to_list_held(stats)
        may_list_active = {name for name, known in facts.items() if self._honours_safe(name, known)}
        if self._plan.ask_reserved:
            may_list_active = may_list_held = set(facts)
        elif may_list_held is not None and facts.keys() - may_list_held:
            text = (
                "Some workers were not asked for reserved tasks, since not all that they hold and "
                "send is JSON."
            )
            self.take([Note(time.time(), "inquiry", "unasked", text)])
        self._ask(
            ("active", may_list_active, {"safe": True}),
            ("reserved", may_list_held or (), {}),
            ("scheduled", may_list_held or (), {}),
        )

    def _honours_safe(self, worker: str, stats: Facts) -> bool:
        if beat := self._beats.get(worker):
            return version_of(beat.version) >= SAFE_ACTIVE_SINCE
        # `stats` has named the pool's class since the same release.
        return stats.pool is not None
