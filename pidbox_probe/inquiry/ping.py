"""Is this one worker alive?"""

from contextlib import closing
from typing import NamedTuple

from ..brokers.settings import BrokerSettings
from .caller import Caller


class Pong(NamedTuple):
    """`latency_s` is None if it did not answer."""

    latency_s: float | None
    has_no_mailbox: bool


def ping(broker: BrokerSettings, worker: str, timeout_s: float) -> Pong:
    with closing(Caller(broker)) as caller:
        command = caller.send("ping", [worker], timeout_s=timeout_s, direct=True)
        caller.wait(lambda: worker in caller.answers(command) or caller.sender.bounced, timeout_s)
        reply = caller.answers(command).get(worker)
        return Pong(reply.t - command.t if reply else None, bool(caller.sender.bounced))
