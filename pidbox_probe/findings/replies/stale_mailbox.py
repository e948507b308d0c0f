"""A mailbox has outlasted its worker. Info.

Redis keeps the binding of a killed worker. Seeing that needs `doctor`, or a Redis with no
subscriber at all. RabbitMQ keeps the mailbox of a stopped one under `control_queue_durable`.
"""

from collections.abc import Iterator

from ...advice.remedy import remedy
from ...events import (
    Bindings,
)
from ...fleet.occurrences import between
from ...fleet.snapshot import Snapshot
from ...protocol import names
from ...protocol.text import counted, some
from ..detector import Detector, Shared
from ..finding import Finding


class StaleMailbox(Detector):
    id = "stale-mailbox"
    title = "A worker is gone, but its mailbox is left"
    clears_after_s = 0.0

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._unsubscribed_since_t: float | None = None

    def on_bindings(self, bindings: Bindings) -> None:
        if bindings.subscribers is None:
            return
        if len(bindings.workers) > bindings.subscribers:
            self._unsubscribed_since_t = self._unsubscribed_since_t or bindings.t
        else:
            self._unsubscribed_since_t = None

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        unheard, unsubscribed = self.fleet.workers.unheard_bindings()
        if snapshot.broker.bindings and unheard:
            yield self._on_redis(snapshot.broker.bindings, unheard, unsubscribed)
        unattended = {
            name: t
            for name, t in self.fleet.workers.unattended.items()
            if self.fleet.selection.has_worker(name)
        }
        if unattended:
            yield self._on_rabbitmq(snapshot, unattended)

    def _on_redis(self, bindings: Bindings, unheard: list[str], unsubscribed: int) -> Finding:
        summary = (
            f"Redis lists {counted(len(bindings.workers), 'worker')}, but only "
            f"{bindings.subscribers} subscribed. A killed worker leaves its binding behind."
        )
        if len(unheard) <= unsubscribed:
            # No command to remove them: by the time it is pasted, a worker may be back.
            fix = (
                "If you still need these workers, start them again.\n"
                "Only if a worker is gone for good, remove its entry from the Redis set "
                f"{bindings.key}."
            )
        else:
            still = len(unheard) - unsubscribed
            summary += f" {len(unheard)} workers were silent, and {still} of them still subscribe."
            fix = remedy(
                "On the workers' hosts, see which still run:",
                "pgrep -af 'celery.*worker'",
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
        queues = [names.mailbox(name, namespace) for name in unattended]
        return self.finding(
            "info",
            some(unattended),
            summary=f"{counted(len(unattended), 'mailbox', 'mailboxes')} that no worker reads. "
            "With control_queue_durable, a stopped worker leaves its mailbox behind.",
            evidence={"workers": sorted(unattended), "consumers": 0},
            remedy="If they should run, start them again: each then gets the commands that wait "
            "for it, such as a revoke or a shutdown.\nOnly if a worker is gone for good, delete "
            f"its queue: {some(queues)}.",
            seen=between(min(unattended.values()), max(unattended.values())),
            lasts=True,
            key="queues",
        )
