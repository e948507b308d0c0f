"""A mailbox has outlasted its worker. Info.

Redis keeps the binding of a killed worker. Seeing that takes `doctor`, or a Redis with no
subscriber at all. RabbitMQ keeps the mailbox of a stopped one under `control_queue_durable`.
"""

from collections.abc import Iterator

from ...accounting.occurrences import between
from ...accounting.snapshot import Snapshot
from ...calls.joiner import CallJoiner
from ...events import (
    Bindings,
    Event,
)
from ...protocol import names
from ...protocol.text import counted, shell, some
from ..detector import Detector
from ..finding import Finding, remedy

MAX_IN_REMEDY = 100


class StaleMailbox(Detector):
    id = "stale-mailbox"
    title = "A mailbox has outlasted its worker"
    clears_after_s = 0.0

    def __init__(self, calls: CallJoiner) -> None:
        super().__init__(calls)
        self._unsubscribed_since_t: float | None = None

    def on_event(self, event: Event) -> None:
        if type(event) is Bindings and event.subscribers is not None:
            if len(event.workers) > event.subscribers:
                self._unsubscribed_since_t = self._unsubscribed_since_t or event.t
            else:
                self._unsubscribed_since_t = None

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        unheard, unsubscribed = snapshot.unheard_bindings()
        if snapshot.bindings and unheard:
            yield self._on_redis(snapshot, snapshot.bindings, unheard, unsubscribed)
        unattended = {
            name: t
            for name, t in self.calls.roster.unattended.items()
            if self.calls.selection.has_worker(name) and t <= self.calls.selection.until.seconds
        }
        if unattended:
            yield self._on_rabbitmq(snapshot, unattended)

    def _on_redis(
        self, snapshot: Snapshot, bindings: Bindings, unheard: list[str], unsubscribed: int
    ) -> Finding:
        summary = (
            f"Redis lists {counted(len(bindings.workers), 'worker')}, but only "
            f"{bindings.subscribers} subscribed. A killed worker leaves its binding behind."
        )
        if len(unheard) <= unsubscribed:
            namespace = bindings.key.rpartition(names.REDIS_BINDINGS)[2].removesuffix(names.SUFFIX)
            members = [
                names.redis_binding("", names.mailbox(name, namespace), bindings.separator)
                for name in unheard[:MAX_IN_REMEDY]
            ]
            fix = remedy(
                "They do no harm. To remove them:",
                shell("redis-cli", *snapshot.locator, "SREM", bindings.key, *members),
            )
        else:
            still = len(unheard) - unsubscribed
            summary += f" Of the {len(unheard)} that were not heard, {still} still subscribe."
            fix = remedy(
                "See which of these still run, before you remove any:", "pgrep -af 'celery.*worker'"
            )
        return self.finding(
            "info",
            some(unheard),
            summary=summary,
            evidence={
                "bindings": len(bindings.workers),
                "subscribers": bindings.subscribers,
                "workers": unheard,
            },
            remedy=fix,
            seen=between(self._unsubscribed_since_t or bindings.t, bindings.t),
            lasts=True,
            key="bindings",
        )

    def _on_rabbitmq(self, snapshot: Snapshot, unattended: dict[str, float]) -> Finding:
        namespace = (snapshot.watch and snapshot.watch.namespace) or "celery"
        queues = [names.mailbox(name, namespace) for name in sorted(unattended)[:MAX_IN_REMEDY]]
        return self.finding(
            "info",
            some(unattended),
            summary=f"{counted(len(unattended), 'mailbox', 'mailboxes')} that no worker reads. "
            "With control_queue_durable, a stopped worker leaves its mailbox behind.",
            evidence={"workers": sorted(unattended), "consumers": 0},
            remedy=remedy(
                "A worker that starts under this name will run the commands that wait there. If "
                "it is gone for good:",
                *(
                    shell("rabbitmqctl", "delete_queue", *snapshot.locator, queue, "--if-unused")
                    for queue in queues
                ),
            ),
            seen=between(min(unattended.values()), max(unattended.values())),
            lasts=True,
            key="queues",
        )
