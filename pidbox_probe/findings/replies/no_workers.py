"""No worker is in this namespace. If there are signs of workers elsewhere, it says where.

An error if a call reached nobody, or could not be sent because there was no worker. Otherwise a
warning.
"""

from collections.abc import Iterator

from ...fleet.occurrences import between
from ...fleet.snapshot import Snapshot
from ...protocol.text import counted, some
from ..detector import Detector, Shared
from ..finding import Finding
from ..states.worker_log import DRAINING, GONE, STOPPED
from .deaf_worker import DeafWorker

_START_AGAIN = "Start the workers again. If they crashed, read their logs first."
_FIND_THEM = (
    "Check that the workers are running, with worker_enable_remote_control on. If they are, give "
    "`probe doctor` their app with -A, so that it uses the same broker, db, prefix and namespace."
)


class NoWorkers(Detector):
    id = "no-workers"
    title = "No worker was found"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._deaf = shared.one(DeafWorker)

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        # These have findings of their own, which explain it.
        is_explained = snapshot.broker.has_alarm or self._deaf.has_deaf_workers()
        states = snapshot.states.workers
        running = [n for n, state in states.items() if state not in (GONE, STOPPED, DRAINING)]
        have_all_left = bool(states) and all(self.fleet.workers.of(n).is_beat for n in running)
        if is_explained or not snapshot.visits.has_asked:
            return
        if not (snapshot.has_no_workers or have_all_left):
            return
        namespace = (snapshot.watch and snapshot.watch.namespace) or some(snapshot.namespaces)
        unheard = snapshot.unheard_calls
        clues = _clues(snapshot)
        sentences = [f"No worker was found in namespace {namespace}."]
        if unheard.count:
            sentences.append(f"{counted(unheard.count, 'call')} reached nobody.")
        yield self.finding(
            "error" if unheard.count or snapshot.notes_on("unsent") else "warning",
            namespace,
            summary=" ".join(sentences + clues),
            evidence={
                "unanswered_calls": unheard.count,
                "heartbeats_from": snapshot.outsiders,
                "clues": clues,
            },
            remedy=_START_AGAIN if have_all_left and not running else _FIND_THEM,
            seen=between(snapshot.start, snapshot.end, unheard.calls),
        )


def _clues(snapshot: Snapshot) -> list[str]:
    clues = snapshot.notes_on("elsewhere")
    if gone := [name for name, state in snapshot.states.workers.items() if state == GONE]:
        clues.append(f"These are gone, and no shutdown was seen: {some(gone)}.")
    if snapshot.outsiders:
        clues.append(
            f"{some(snapshot.outsiders)} sent heartbeats but had no mailbox here: remote control "
            "is off, or it uses another namespace (control_exchange)."
        )
    consumed = [name for name, queue in snapshot.queues.items() if queue.consumers]
    if consumed and not clues:
        clues.append(
            f"But queue {some(consumed)} has consumers, so workers may run in another namespace, "
            "or with remote control off."
        )
    return clues
