"""Looks at queues with a passive declare, which creates nothing."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...events import Mailbox, Note, Source
from ...protocol import names
from .connection import ACCESS_REFUSED, LOCKED, NOT_FOUND, Link, Refused

MAX_NAME_BYTES = 255
LOOK_TIMEOUT_S = 2.0
# Each takes a channel.
LOOKS_AT_ONCE = 25
# How RabbitMQ's 404 ends for a queue that exists: its node is down, or its process is.
_UNREACHABLE = ("is down or inaccessible", "due to timeout", "failed to restart", "by supervisor")


class QueueLook(NamedTuple):
    """`exists` is None if the broker would not say."""

    exists: bool | None
    ready: int | None = None
    consumers: int | None = None
    is_refused: bool = False
    is_unreachable: bool = False


def look_at(link: Link, queues: Iterable[str]) -> dict[str, QueueLook]:
    looks = dict.fromkeys(queues, QueueLook(exists=False))
    possible = [queue for queue in looks if len(queue.encode()) <= MAX_NAME_BYTES]
    for start in range(0, len(possible), LOOKS_AT_ONCE):
        batch = possible[start : start + LOOKS_AT_ONCE]
        answers = link.declare_passively(batch, LOOK_TIMEOUT_S)
        looks.update(zip(batch, map(_as_look, answers), strict=True))
    return looks


def _as_look(answer: Any) -> QueueLook:
    if answer is None or (isinstance(answer, Refused) and answer.text.endswith(_UNREACHABLE)):
        return QueueLook(exists=None, is_unreachable=True)
    if isinstance(answer, Refused):
        # Another connection's exclusive queue exists, but may not be looked at.
        exists = {NOT_FOUND: False, LOCKED: True}.get(answer.code)
        return QueueLook(exists=exists, is_refused=answer.code == ACCESS_REFUSED)
    return QueueLook(exists=True, ready=answer.message_count, consumers=answer.consumer_count)


def look_at_mailboxes(
    link: Link, workers: Iterable[str], namespace: str
) -> dict[str, Mailbox | Note | None]:
    """For each worker its mailbox, or the news that this user may not look."""
    owners = {names.mailbox(worker, namespace): worker for worker in workers}
    looks = look_at(link, owners)
    return {owners[queue]: _as_mailbox(owners[queue], look) for queue, look in looks.items()}


def _as_mailbox(worker: str, look: QueueLook) -> Mailbox | Note | None:
    if look.exists is None:
        loss = "a worker that is gone, or in another namespace, may be counted as present"
        return refusal_note("workers' mailboxes", loss) if look.is_refused else None
    return Mailbox(time.time(), Source.PASSIVE_DECLARE, worker, look.exists, look.consumers)


def refusal_note(what: str, loss: str) -> Note:
    text = (
        f"RabbitMQ refused a passive declare of {what}, so {loss}. Since 4.2.6 that needs a "
        "permission on the queue; see docs/brokers.md."
    )
    return Note(time.time(), Source.PASSIVE_DECLARE, "refused", text)
