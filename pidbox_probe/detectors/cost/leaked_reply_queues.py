"""Reply queues have no reader. A warning. On RabbitMQ this takes `--management-url`."""

from collections.abc import Iterator

from ...accounting.occurrences import between
from ...accounting.snapshot import Snapshot
from ...calls.joiner import CallJoiner
from ...events import (
    Event,
    LeakedReplies,
)
from ...protocol import names
from ...protocol.text import counted, shell
from ..detector import Detector
from ..finding import Finding, remedy


class LeakedReplyQueues(Detector):
    id = "leaked-reply-queues"
    title = "Reply queues were left behind"
    clears_after_s = 0.0

    def __init__(self, calls: CallJoiner) -> None:
        super().__init__(calls)
        self._latest: LeakedReplies | None = None
        self._first_t = 0.0

    def on_event(self, event: Event) -> None:
        if type(event) is LeakedReplies:
            if self._latest is None:
                self._first_t = event.t
            self._latest = event if event.count else None

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        leaked = self._latest
        if leaked is None:
            return
        is_cut = leaked.count > len(leaked.names)
        which = f"the first {len(leaked.names)} (then look again)" if is_cut else "them"
        yield self.finding(
            "warning",
            "reply queues",
            summary=f"{counted(leaked.count, 'reply queue')} that no client reads, with "
            f"{counted(leaked.messages, 'message')}. A client that is killed while it waits leaves "
            "one.",
            evidence={"queues": leaked.count, "messages": leaked.messages, "names": leaked.names},
            remedy=remedy(
                f"Give liveness probes longer than their inspect timeout. To remove {which}:",
                *_removal(leaked, snapshot.locator),
            ),
            seen=between(self._first_t, leaked.t),
            lasts=True,
        )


def _removal(leaked: LeakedReplies, locator: tuple[str, ...]) -> list[str]:
    if leaked.key is None:
        return [
            shell("rabbitmqctl", "delete_queue", *locator, name, "--if-unused")
            for name in leaked.names
        ]
    prefix = leaked.key.rpartition(names.REDIS_BINDINGS)[0]
    members = [
        names.redis_binding(name.rpartition(".reply.")[0], name, leaked.separator)
        for name in leaked.names
    ]
    return [
        shell("redis-cli", *locator, "SREM", leaked.key, *members),
        shell("redis-cli", *locator, "DEL", *(prefix + name for name in leaked.names)),
    ]
