"""Shows that an addressed call reaches every worker, by the workers' own mailbox clocks.

A clock rises by one for each message received and each reply sent, and jumps to any higher
clock in a message. Between its replies to two pings, it so counts what else a worker received.
"""

import time
from contextlib import closing
from typing import NamedTuple

from ..brokers.settings import BrokerSettings
from ..brokers.tap import Tap, open_tap
from ..events import Command, Gap, Source, Undecoded, WorkerSeen
from ..protocol.addressing import addressed
from ..protocol.text import some
from . import signing
from .caller import Caller

ATTEMPTS = 5
ROLL_CALL_S = 1.0


class Proof(NamedTuple):
    """A count is None where it could not be established; `problem` then says why."""

    sent: int
    destination: str | None
    received: dict[str, int | None]
    others_accounted: int = 0
    problem: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def holds(self) -> bool:
        return not self.problem and all(count == self.sent for count in self.received.values())


def prove(broker: BrokerSettings, destination: str | None, sent: int, timeout_s: float) -> Proof:
    tap = open_tap(broker)
    tap.start(roll_call="none")
    try:
        with closing(Caller(broker)) as caller:
            proof = _prove(caller, tap, destination, sent, timeout_s)
            return proof._replace(warnings=tuple(caller.sender.warnings))
    finally:
        tap.stop(lambda _: None)


def _unproved(sent: int, destination: str | None, workers: list[str], problem: str) -> Proof:
    received: dict[str, int | None] = dict.fromkeys(workers)
    return Proof(sent=sent, destination=destination, received=received, problem=problem)


def _prove(caller: Caller, tap: Tap, destination: str | None, sent: int, timeout_s: float) -> Proof:
    roll_call = caller.send("ping", timeout_s=timeout_s)
    caller.wait(lambda: False, min(ROLL_CALL_S, timeout_s))
    caller.wait(lambda: len(caller.answers(roll_call)) > 1, timeout_s - ROLL_CALL_S)
    workers = sorted(caller.answers(roll_call))
    if not workers:
        heard = (event for event in tap.take(0) if isinstance(event, WorkerSeen))
        signing.refuse_unsigned(caller.broker, heard)
    if len(workers) < 2:
        who = f"only {workers[0]}" if workers else "no worker"
        clue = caller.explain_silence(roll_call) or ""
        problem = f"The proof needs two workers, and {who} answered. {clue}".strip()
        return _unproved(0, destination, workers, problem)
    if destination and destination not in workers:
        problem = f"{destination} did not answer. These did: {some(workers, 10)}."
        return _unproved(0, destination, workers, problem)
    for _ in range(ATTEMPTS):
        proof = _attempt(caller, tap, workers, destination or workers[0], sent, timeout_s)
        if not proof.problem:
            break
    return proof


def _attempt(
    caller: Caller, tap: Tap, workers: list[str], destination: str, sent: int, timeout_s: float
) -> Proof:
    def ping_all() -> Command:
        caller.require_room(len(workers), pongs_only=True)
        command = caller.send("ping", timeout_s=timeout_s, has_room=True)
        caller.wait(lambda: caller.answers(command).keys() >= set(workers), timeout_s, renews=True)
        return command

    def inconclusive(why: str) -> Proof:
        return _unproved(sent, destination, workers, f"The run was inconclusive: {why}.")

    first = ping_all()
    for _ in range(sent):
        caller.send("ping", [destination], timeout_s=None)
    last = ping_all()
    own = {event.digest for event in caller.events if isinstance(event, Command)}
    others = _others_between(tap, first, last, own, timeout_s)
    if others is None:
        return inconclusive("the tap could not see all that was sent meanwhile")
    before = caller.answers(first)
    after = caller.answers(last)
    if len(caller.replies[first.ticket or ""]) > len(before):
        return inconclusive("two workers share a name")
    received: dict[str, int | None] = {}
    for worker in workers:
        start = before[worker].clock if worker in before else None
        end = after[worker].clock if worker in after else None
        if start is None or end is None:
            return inconclusive(f"{worker} did not answer both pings")
        ticks = _ticks_from(others, worker, start)
        if ticks is None:
            return inconclusive("other clients' commands moved the workers' clocks")
        # The last ping and the reply to it are two more.
        received[worker] = end - start - 2 - ticks
    proof = Proof(sent, destination, received, others_accounted=len(others))
    if proof.holds:
        return proof
    # Another's command close to ours may reach a worker and the tap in different orders.
    if others or any(count is None or not 0 <= count <= sent for count in received.values()):
        return inconclusive("other clients' commands could not be separated from ours")
    return proof


def _others_between(
    tap: Tap, first: Command, last: Command, own: set[str], timeout_s: float
) -> list[Command] | None:
    """Other clients' commands between our two pings. None if the tap may have missed one."""
    others: list[Command] | None = None
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        for event in tap.take(0.05):
            if (
                isinstance(event, (Gap, Undecoded))
                and others is not None
                and event.source != Source.REPLY_KEY
            ):
                return None
            if not isinstance(event, Command) or event.source == Source.TRACE:
                continue
            if event.digest == last.digest:
                return others
            if event.digest == first.digest and others is None:
                others = []
            elif others is not None and event.digest not in own:
                others.append(event)
    return None


def _ticks_from(others: list[Command], worker: str, clock: int) -> int | None:
    """How far these commands moved the worker's clock. None if that cannot be told."""
    ticks = 0
    for command in others:
        handled = addressed(command.to, frozenset({worker}))
        if handled is None or (command.clock or 0) > clock:
            return None
        ticks += 2 if handled and command.reply_key else 1
    return ticks
