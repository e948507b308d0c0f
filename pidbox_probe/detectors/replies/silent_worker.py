"""A worker has a mailbox, was asked, and did not answer.

An error, or a warning if it has answered since. It is active while the worker is there and has
not answered again.
"""

from collections.abc import Iterator

from ...accounting.missed_replies import Silence
from ...accounting.occurrences import between
from ...accounting.snapshot import Snapshot
from ...events import (
    Bindings,
)
from ...protocol.text import counted, shell, some
from ..detector import Detector
from ..finding import Finding, remedy


class SilentWorker(Detector):
    id = "silent-worker"
    title = "A worker does not answer"
    clears_after_s = 30.0
    most_listed = 20

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        # One that only refuses a serializer has a finding of its own.
        silent = [silence for silence in snapshot.silences if not silence.accepted_types]
        for silence in sorted(silent, key=lambda silence: -silence.missed.count):
            yield self._named(silence, len(silent))
        unheard, unsubscribed = snapshot.unheard_bindings()
        if snapshot.bindings and len(unheard) > unsubscribed:
            yield self._unnamed(snapshot.bindings, unheard, len(unheard) - unsubscribed)

    def _named(self, silence: Silence, in_all: int) -> Finding:
        missed = silence.missed
        summary = (
            f"Its mailbox exists, and it did not answer {counted(missed.count, 'command')} "
            f"({', '.join(silence.methods)})."
        )
        if silence.has_answered_since:
            summary += " It has answered since."
        return self.finding(
            "warning" if silence.has_answered_since else "error",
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
            remedy=remedy(
                "A solo pool that is busy with a task answers late; a frozen worker never does, "
                "and needs a restart. To tell which:",
                shell("probe", "ping", silence.worker, "--timeout", "60"),
            ),
            seen=missed,
            lasts=not (silence.has_answered_since or silence.is_gone),
        )

    def _unnamed(self, bindings: Bindings, unheard: list[str], silent: int) -> Finding:
        return self.finding(
            "error",
            f"{silent} of {some(unheard)}",
            summary="More workers subscribe than answered. Redis does not say which they are.",
            evidence={
                "bindings": len(bindings.workers),
                "subscribers": bindings.subscribers,
                "workers": unheard,
            },
            remedy=remedy("See which of these still run:", "pgrep -af 'celery.*worker'"),
            seen=between(bindings.t, bindings.t),
            lasts=True,
            key="(one of several)",
        )
