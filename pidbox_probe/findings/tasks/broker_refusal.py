"""The broker refuses what Celery needs. An error, which gives the setting that cures it.

`doctor` finds a Redis that takes no writes, as a replica does; a RabbitMQ that refuses Celery's
queues, as 4.3 does by default; and a queue whose node is down. A capture shows the refused queues
too. It is active until `doctor` no longer finds it.

With `--management-url`, `doctor` also finds a queue at its max-length, and a task that is held past
RabbitMQ's ack timeout. The full queue is an error. The held task is a warning, and an error once
its worker has left. It is info if a worker may hold ETA tasks and `consumer_timeout` is below its
default. In a capture, an ack timeout is a `slow-consumer`.
"""

from collections.abc import Iterator

from ...advice.remedy import remedy
from ...events import Closed, Looked, Refusal
from ...fleet.occurrences import NEVER
from ...fleet.snapshot import Snapshot
from ...protocol.names import TRANSIENT_QUEUES_FEATURE
from ...protocol.text import counted, shell
from ..detector import Detector, Shared
from ..finding import Finding
from ..states.queue_log import QueueLog
from ..visit_detector import Case, Episodes
from .ack_timeouts import AckTimeouts

_REFUSES_QUEUES = "RabbitMQ refuses Celery's queues"
_EXCLUSIVE_QUEUES = (
    "On Celery 5.6, set control_queue_exclusive and event_queue_exclusive to True; 5.7 does so by "
    f"default. For an older Celery, set deprecated_features.permit.{TRANSIENT_QUEUES_FEATURE} "
    "to true in rabbitmq.conf, and restart each node."
)
_REDIS_HARM = "No task can be sent or taken, and workers may exit. The workers were not asked."
# The title, the cure, and the section of INFO that shows more.
_OF_REDIS = {
    Refusal.REPLICA: (
        "Redis is a read-only replica",
        "Point the broker URL at the master, or at Sentinel, and restart the workers. Promote this "
        "one only if no master is left: two masters would split the queues. This names its master:",
        "replication",
    ),
    Refusal.FAILED_SAVE: (
        "Redis takes no writes, because it cannot save",
        "Free disk space on its host, or repair the permissions of its `dir`. It takes writes "
        "again after its next save. Do not restart it first: what it has not saved would be lost. "
        "This shows the last save:",
        "persistence",
    ),
    Refusal.TOO_FEW_REPLICAS: (
        "Redis takes no writes, because it has too few replicas",
        "Bring its replicas back. Lower min-replicas-to-write only if you accept that a failover "
        "can lose tasks. To list the replicas:",
        "replication",
    ),
    Refusal.WRITES: (
        "Redis takes no writes",
        "Read its log. This counts its errors:",
        "errorstats",
    ),
}


class BrokerRefusal(Detector):
    id = "broker-refusal"
    title = "The broker refuses what Celery needs"
    clears_after_s = 0.0

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._queues = shared.one(QueueLog)
        self._episodes = Episodes(self)
        self._ack_timeouts = AckTimeouts(self.fleet.workers)
        self._closes = NEVER

    def on_closed(self, closed: Closed) -> None:
        if TRANSIENT_QUEUES_FEATURE in closed.text:
            self._closes = self._closes.plus(closed.t, apart_s=Detector.clears_after_s)

    def on_looked(self, looked: Looked) -> None:
        if visit := self._queues.ended_by(looked):
            refused = filter(None, (self._case(*one) for one in looked.refusals.items()))
            cases = [*refused, *self._ack_timeouts.cases(visit)]
            self._episodes.update(cases, visit.first_t, visit.t)

    def _case(self, cause: str, sign: str) -> Case | None:
        evidence = {"cause": cause, "sign": sign}
        started = self.fleet.watch.started
        broker = started.broker if started else ""
        if cause in _OF_REDIS:
            title, cure, section = _OF_REDIS[cause]
            info = shell("redis-cli", *(started.locator if started else ()), "info", section)
            summary = f"{sign}. {_REDIS_HARM}"
            return Case("error", broker, summary, evidence, remedy(cure, info), cause, title)
        if cause == Refusal.TRANSIENT_QUEUES:
            summary = (
                "Workers are missing or keep reconnecting, and RabbitMQ refused a queue that is "
                "neither durable nor exclusive. Celery before 5.7 needs those, and cannot start. "
                "If the workers already use the settings below, look for another cause."
            )
            return Case(
                "error", broker, summary, evidence, _EXCLUSIVE_QUEUES, cause, _REFUSES_QUEUES
            )
        if cause == Refusal.QUEUE_DOWN:
            summary = "RabbitMQ could not reach it, so the node that holds it is probably down."
            cure = remedy(
                "Start that node again: a classic queue lives on one node. Do not delete the "
                "queue, since its tasks would be lost. This shows which nodes run:",
                "rabbitmqctl cluster_status",
            )
            cure += "\nA quorum queue (x-queue-type) survives the loss of one node in three."
            return Case(
                "error", sign, summary, evidence, cure, cause, "RabbitMQ cannot reach a queue"
            )
        if cause == Refusal.QUEUE_FULL:
            summary = "For each new task RabbitMQ drops the oldest, or refuses the new one."
            cure = "Raise the queue's max-length, or start more workers of the same app for it."
            return Case(
                "error", sign, summary, evidence, cure, cause, "A queue is at its max-length"
            )
        return None

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        yield from self._episodes.findings()
        if closes := self._closes.count:
            lately = self.fleet.watch.ago(Detector.clears_after_s, needs_replies=False)
            yield self.finding(
                "error",
                Refusal.TRANSIENT_QUEUES,
                summary=f"It closed {counted(closes, 'connection')} with 541, for a queue that is "
                "neither durable nor exclusive. Celery before 5.7 needs those, and cannot start.",
                evidence={"cause": Refusal.TRANSIENT_QUEUES, "code": 541, "closes": closes},
                remedy=_EXCLUSIVE_QUEUES,
                seen=self._closes,
                lasts=self._closes.last_t >= lately,
                key="closed with 541",
                title=_REFUSES_QUEUES,
            )
