"""Is this one worker alive?"""

from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ..brokers.failures import MIN_TIMEOUT_S
from ..brokers.settings import BrokerSettings
from ..events import Reply, Undecoded
from .caller import Caller

if TYPE_CHECKING:
    from .consuming import Consumption


class Pong(NamedTuple):
    """`latency_s` is None if it did not answer. `clue` may then say why."""

    latency_s: float | None
    has_no_mailbox: bool
    clue: str | None = None
    warnings: tuple[str, ...] = ()
    consumption: "Consumption | None" = None


def ping(broker: BrokerSettings, worker: str, timeout_s: float, consuming: bool = False) -> Pong:
    # A liveness check has an outer timeout, which must not run out on a broker that hangs.
    broker = broker.connecting_within(timeout_s)
    broker = replace(broker, answer_timeout_s=max(timeout_s, MIN_TIMEOUT_S))
    with closing(Caller(broker)) as caller:
        command = caller.send("ping", [worker], timeout_s=timeout_s, direct=True)
        if caller.unsent_reason:
            return Pong(latency_s=None, has_no_mailbox=True, clue=caller.unsent_reason)

        def reply() -> Reply | Undecoded | None:
            # No other worker answers this ticket, so a reply that we cannot read counts too.
            return caller.answers(command).get(worker) or caller.unreadable.get(command.ticket)

        sender = caller.sender
        caller.wait(lambda: reply() or sender.bounced, timeout_s)
        answer = reply()
        consumption = None
        if answer and consuming:
            from .consuming import ConsumingCheck

            consumption = ConsumingCheck(caller, worker, timeout_s).run()
        return Pong(
            latency_s=answer.t - command.t if answer else None,
            has_no_mailbox=bool(sender.bounced),
            clue=None if answer or sender.bounced else caller.explain_silence(command),
            warnings=tuple(sender.warnings),
            consumption=consumption,
        )
