"""A reply came after its caller's timeout. A warning.

A command carries its deadline, set by the caller's clock. People choose round timeouts. So if the
timeout is more than 0.1 s away from a multiple of 0.5 s, that clock is off, and `probe` allows 10 s
more before it calls a reply late.
"""

from collections.abc import Iterator

from ...bounded import Recent
from ...calls.model import Call
from ...events import Command, Record, Reply, Source
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...protocol.text import counted, duration
from ..detector import Detector, Shared
from ..finding import Finding

# A timeout is worked out from the caller's clock, which may differ a little from ours.
CLOCK_SLACK_S = 0.1
ROUND_S = 0.5
SKEWED_SLACK_S = 10.0


class _Late(Record, frozen=True):
    seen: Occurrences = NEVER
    worst_s: float = 0.0
    timeout_s: float = 0.0


class LateReply(Detector):
    id = "late-reply"
    title = "A worker answers too late"
    needs_replies = True
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._by_worker: Recent[str, _Late] = self.table(2000)

    def on_reply(self, call: Call, reply: Reply) -> None:
        if call.deadline and call.command and reply.t > call.deadline + CLOCK_SLACK_S:
            command = call.command
            if _may_be_skewed(call, command) and reply.t <= call.deadline + SKEWED_SLACK_S:
                return
            if self.fleet.broker.had_alarm(command.t, reply.t):
                return
            old = self._by_worker.get(reply.worker, _Late())
            worst = max((old.worst_s, old.timeout_s), (reply.t - command.t, command.timeout_s or 0))
            self._by_worker[reply.worker] = _Late(
                self.once_more(old.seen, reply.t, command), *worst
            )

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for worker, late in sorted(self._by_worker.items(), key=lambda item: -item[1].worst_s):
            pool = snapshot.workers[worker].work.pool if worker in snapshot.workers else None
            longer_s = int(late.worst_s * 2) + 1
            yield self.finding(
                "warning",
                worker,
                summary=f"{counted(late.seen.count, 'reply', 'replies')} came after the caller's "
                f"timeout: at worst after {duration(late.worst_s)}, with a timeout of "
                f"{duration(late.timeout_s)}.",
                evidence={
                    "replies": late.seen.count,
                    "worst_s": round(late.worst_s, 3),
                    "timeout_s": late.timeout_s,
                    "pool": pool,
                },
                remedy=f"Raise the caller's timeout to {longer_s} s. {_cause(pool)}",
                seen=late.seen,
            )


def _may_be_skewed(call: Call, command: Command) -> bool:
    if call.origin in (Source.INQUIRY, Source.LESSON):
        return False
    timeout_s = command.timeout_s or 0
    round_s = max(round(timeout_s / ROUND_S), 1) * ROUND_S
    return abs(timeout_s - round_s) > CLOCK_SLACK_S


def _cause(pool: str | None) -> str:
    if pool in ("gevent", "eventlet"):
        return (
            f"Its pool is {pool}, which answers nothing while a task computes or makes a blocking "
            "call. If a prefork worker of the same app runs, route such tasks to its queue."
        )
    if pool in ("prefork", "thread"):
        return (
            f"A {pool} pool answers while its tasks run, so its main process was held up. Look for "
            "a lack of CPU or a slow signal handler."
        )
    cause = "Its pool is solo" if pool == "solo" else "The usual cause is a solo pool"
    return (
        f"{cause}, which answers nothing while a task runs. If its tasks can run in a child "
        "process, change its flags to `--pool prefork --concurrency 1`."
    )
