"""Is this one worker alive?"""

from contextlib import closing
from typing import NamedTuple

from ..brokers.settings import Broker
from . import open_caller


class Pong(NamedTuple):
    """`latency_s` is None if it did not answer."""

    latency_s: float | None
    has_no_mailbox: bool


def ping(broker: Broker, worker: str, timeout_s: float) -> Pong:
    with closing(open_caller(broker)) as caller:
        command = caller.send("ping", [worker], timeout_s=timeout_s, direct=True)
        caller.wait(lambda: worker in caller.answers(command) or caller.bounced, timeout_s)
        reply = caller.answers(command).get(worker)
        return Pong(reply.t - command.t if reply else None, bool(caller.bounced))
