"""A worker has a mailbox, was asked, and did not answer.

An error, or a warning if it has answered since. From `doctor` it is info if the worker's heartbeats
show that it starts tasks. It is active while the worker is there and has not answered again.
"""

from collections.abc import Iterator

from ...advice import steps
from ...advice.remedy import remedy
from ...events import (
    Bindings,
)
from ...fleet.occurrences import between
from ...fleet.silences import Silence
from ...fleet.snapshot import Snapshot
from ...protocol.text import counted, shell, some
from ..detector import Detector, Shared
from ..finding import Finding, Severity
from ..states.worker_log import BUSY
from .deaf_worker import DeafWorker

_ASK_AGAIN = "Ask again, and wait longer. To name the fleet, add -A or the broker's -b:"


class SilentWorker(Detector):
    id = "silent-worker"
    title = "A worker does not answer"
    clears_after_s = 30.0
    needs_replies = True
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._deaf = shared.one(DeafWorker)

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        # A refused serializer and a deaf worker have findings of their own.
        silent = [
            one
            for one in snapshot.silences
            if not (one.accepted_types or self._deaf.was_deaf(one.worker, one.missed.last_t))
        ]
        for silence in sorted(silent, key=lambda silence: -silence.missed.count):
            yield self._named(silence, len(silent), snapshot)
        unheard, unsubscribed = self.fleet.workers.unheard_bindings()
        if snapshot.broker.bindings and len(unheard) > unsubscribed:
            yield self._unnamed(snapshot.broker.bindings, unheard, len(unheard) - unsubscribed)

    def _named(self, silence: Silence, in_all: int, snapshot: Snapshot) -> Finding:
        missed = silence.missed
        summary = (
            f"Its mailbox exists, and it did not answer {counted(missed.count, 'command')} "
            f"({', '.join(silence.methods)})."
        )
        if silence.has_answered_since:
            summary += " It has answered since."
        severity: Severity = "warning" if silence.has_answered_since else "error"
        if snapshot.states.workers.get(silence.worker) == BUSY:
            severity = "info"
            summary += " Its heartbeats show that it starts tasks, so it is probably only busy."
        return self.finding(
            severity,
            silence.worker,
            summary=summary,
            evidence={
                "unanswered": missed.count,
                "methods": silence.methods,
                "first_t": missed.first_t,
                "last_t": missed.last_t,
                "answered_since": silence.has_answered_since,
                "silent_workers": in_all,
            },
            remedy=_remedy(silence, snapshot),
            seen=missed,
            lasts=not (silence.has_answered_since or silence.is_gone),
        )

    def _unnamed(self, bindings: Bindings, unheard: list[str], silent: int) -> Finding:
        return self.finding(
            "error",
            f"{silent} of {some(unheard)}",
            summary="More workers are subscribed on Redis than answered. Redis does not say which "
            "they are.",
            evidence={
                "bindings": len(bindings.workers),
                "subscribers": bindings.subscribers,
                "workers": unheard,
            },
            remedy=remedy(
                "On the workers' hosts, see which still run:", "pgrep -af 'celery.*worker'"
            ),
            seen=between(bindings.t, bindings.t),
            lasts=True,
            key="(one of several)",
        )


def _remedy(silence: Silence, snapshot: Snapshot) -> str:
    row = snapshot.workers.get(silence.worker)
    pool = row and row.work.pool
    restart = steps.warm_restart(snapshot.transport)
    wait_longer = shell("probe", "ping", silence.worker, "--timeout", "60")
    if row and row.is_beat:
        return "Read its log. Beat stops answering when its scheduler has stalled."
    if silence.last_heartbeat_t > silence.missed.last_t and not silence.has_answered_since:
        return (
            "Read its log. It has sent a heartbeat since, so it is not frozen now. It may be a "
            "solo pool with a backlog, or it may refuse the command. If the fleet signs its "
            "messages (auth), run `probe doctor` with -A and its app."
        )
    if pool in ("prefork", "thread"):
        step = remedy(
            f"A {pool} pool answers while its tasks run, so its main process is frozen or short of "
            f"CPU. {_ASK_AGAIN}",
            wait_longer,
        )
        return f"{step}\nIf it still does not answer, it is frozen. {restart}"
    step = remedy(
        f"It is frozen or busy: a {pool or 'solo'} pool can be silent until the tasks that it has "
        f"taken are done. {_ASK_AGAIN}",
        wait_longer,
    )
    frozen = (
        "Wait as long as your longest task takes. Restart it only if its log shows no new task."
    )
    return f"{step}\n{frozen} {restart}"
