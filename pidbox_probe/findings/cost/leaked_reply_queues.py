"""Reply queues have no reader. A warning. On RabbitMQ this needs `--management-url`."""

from collections.abc import Iterator

from ...advice.remedy import remedy
from ...events import (
    IDLE_REPLY_BINDINGS,
    LeakedReplies,
)
from ...fleet.occurrences import NEVER
from ...fleet.snapshot import Snapshot
from ...protocol import names
from ...protocol.text import counted, shell
from ..detector import Detector, Shared
from ..finding import Finding


class LeakedReplyQueues(Detector):
    id = "leaked-reply-queues"
    title = "Reply queues were left behind"
    clears_after_s = 0.0

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._latest: LeakedReplies | None = None
        self._seen = NEVER
        self._lasts = False

    def on_leaked_replies(self, leaked: LeakedReplies) -> None:
        if self._lasts:
            self._seen = self._seen.until(leaked.t)
        elif leaked.count:
            self._seen = self._seen.again(leaked.t)
        self._lasts = leaked.count > 0
        self._latest = leaked

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        leaked = self._latest
        if leaked is None or not self._lasts:
            return
        yield self.finding(
            "warning",
            "reply queues",
            summary=f"{counted(leaked.count, 'reply queue')} that no client reads, with "
            f"{counted(leaked.messages, 'message')}. A client that is killed while it waits leaves "
            "one.",
            evidence={"queues": leaked.count, "messages": leaked.messages, "names": leaked.names},
            remedy=_remedy(leaked, snapshot.locator),
            seen=self._seen,
            lasts=True,
        )


def _remedy(leaked: LeakedReplies, locator: tuple[str, ...]) -> str:
    cause = (
        "Give each liveness check a longer timeout than its `celery inspect`, so that it is not "
        "killed while it waits."
    )
    # Without its binding a waiting caller would get no reply, and its liveness check would fail.
    if leaked.key is not None and leaked.count >= IDLE_REPLY_BINDINGS:
        return (
            f"{cause}\nSome of these may belong to callers that still wait. Only while nothing "
            f"calls the workers, delete the Redis set {leaked.key} and the lists that it names."
        )
    if not (locator and leaked.names):
        return f"{cause} Then delete the queues that still have no reader: --json names them."
    is_cut = leaked.count > len(leaked.names)
    which = f"the first {len(leaked.names)} (then look again)" if is_cut else "them"
    where = " on the broker's host" if leaked.key is None else ""
    return remedy(f"{cause} To remove {which}{where}:", *_removal(leaked, locator))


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
