"""Looks at a queue with a passive declare, which creates nothing."""

import time
from typing import NamedTuple

from ...events import Mailbox, Note, Source
from ...protocol import names
from .connection import ACCESS_REFUSED, LOCKED, NOT_FOUND, Link, Refused

MAX_NAME_BYTES = 255


class QueueLook(NamedTuple):
    """`exists` is None if the broker would not say."""

    exists: bool | None
    ready: int | None = None
    consumers: int | None = None
    is_refused: bool = False


def look_at(link: Link, queue: str) -> QueueLook:
    if len(queue.encode()) > MAX_NAME_BYTES:
        return QueueLook(exists=False)
    try:
        found = link.attempt("queue_declare", queue, passive=True)
    except Refused as refusal:
        # Another connection's exclusive queue exists, but may not be looked at.
        exists = {NOT_FOUND: False, LOCKED: True}.get(refusal.code)
        return QueueLook(exists=exists, is_refused=refusal.code == ACCESS_REFUSED)
    return QueueLook(exists=True, ready=found.message_count, consumers=found.consumer_count)


def look_at_mailbox(link: Link, worker: str, namespace: str) -> Mailbox | Note | None:
    """The mailbox, or the news that this user may not look."""
    look = look_at(link, names.mailbox(worker, namespace))
    if look.exists is None:
        loss = "a worker that is gone, or in another namespace, may be taken for one that is here"
        return refusal_note("workers' mailboxes", loss) if look.is_refused else None
    return Mailbox(time.time(), Source.PASSIVE_DECLARE, worker, look.exists, look.consumers)


def refusal_note(what: str, loss: str) -> Note:
    text = (
        f"RabbitMQ refused a passive declare of {what}, so {loss}. Since 4.2.6 that needs a "
        "permission on the queue; see docs/brokers.md."
    )
    return Note(time.time(), Source.PASSIVE_DECLARE, "refused", text)
