"""A worker's heartbeats go on, but it can receive no command. An error.

Celery 5.3.6 gets into this state after Redis restarts, and then takes no tasks either. `listen`
needs 12 s to be sure, and on Redis sees it only if no worker subscribes. It is active until the
worker answers, reconnects or is gone.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...advice import steps
from ...bounded import MAX_WORKERS, Recent
from ...events import Bindings, Looked, Mailbox, Source, WorkerGone, WorkerSeen
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...protocol.celeryev import overdue_after_s
from ..detector import Detector, Shared
from ..finding import Finding

# A worker that is only busy or frozen stops its heartbeats too, and one that refuses a command
# still subscribes. So it takes one of these signs from the broker, with heartbeats after it.
_NOT_REACHED = "it is not subscribed to commands on Redis"
_NO_PATTERN = "nothing on Redis subscribes to commands"
_NO_MAILBOX = "it has lost its mailbox"
_NO_CONNECTION = "no connection to Redis subscribes to commands or asks for tasks"
# A worker that starts or reconnects shows a sign for a moment, so each has a time to outlast. A
# tap reads the bindings again within 10 s.
OUTLAST_TAP_S = 12.0
OUTLAST_PING_S = 0.5


class _Deaf(NamedTuple):
    """`suspected_t` is that of the suspicion that its latest episode bore out."""

    seen: Occurrences
    sign: str
    suspected_t: float
    heartbeat: WorkerSeen


class _Suspicion(NamedTuple):
    sign: str
    t: float
    certain_t: float


class DeafWorker(Detector):
    id = "deaf-worker"
    title = "A worker looks alive but hears nothing"
    clears_after_s = 0.0
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._workers = self.fleet.workers
        self._deaf: Recent[str, _Deaf] = self.table(MAX_WORKERS)
        self._suspicions: Recent[str, _Suspicion] = Recent(MAX_WORKERS)
        # The process that each mailbox was last seen with.
        self._mailbox_pids: Recent[str, int | None] = Recent(MAX_WORKERS)
        self._unbound: Recent[str, None] = Recent(MAX_WORKERS)
        self._ping: Bindings | None = None
        # Those whose loop was running when the ping was sent.
        self._running_at_ping: set[str] = set()

    def is_deaf(self, name: str) -> bool:
        """Whether it was found deaf, and has not answered, reconnected or left since."""
        return name in self._deaf and self._suspicion(name) is not None and self._is_borne_out(name)

    def has_deaf_workers(self) -> bool:
        return any(map(self.is_deaf, self._deaf))

    def was_deaf(self, name: str, t: float) -> bool:
        return self.is_deaf(name) or (name in self._deaf and t <= self._deaf[name].seen.last_t)

    def _suspicion(self, name: str) -> _Suspicion | None:
        """A reply since then refutes it."""
        suspicion = self._suspicions.find(name)
        has_answered = suspicion and (self._workers.of(name).replied_t or 0) > suspicion.t
        return None if has_answered else suspicion

    def _is_borne_out(self, name: str) -> bool:
        return name in self._deaf and self._deaf[name].suspected_t == self._suspicions[name].t

    def _suspect(self, name: str, sign: str, t: float, outlast_s: float) -> None:
        old = self._suspicion(name)
        if old is None or t + outlast_s < old.certain_t:
            self._suspicions[name] = _Suspicion(sign, t, t + outlast_s)
        if seen := self._workers.of(name).heartbeat:
            self._confirm(seen)

    def _confirm(self, seen: WorkerSeen) -> None:
        name = seen.worker
        suspicion = self._suspicion(name)
        if suspicion and seen.t >= suspicion.certain_t:
            before = self._deaf[name].seen if name in self._deaf else NEVER
            episodes = before if self._is_borne_out(name) else before.again(suspicion.t)
            self._deaf[name] = _Deaf(episodes.until(seen.t), suspicion.sign, suspicion.t, seen)

    def _running(self, name: str, t: float) -> WorkerSeen | None:
        """Its latest heartbeat, if that shows its loop running at this time."""
        seen = self._workers.of(name).heartbeat
        if seen is None or seen.starting:
            return None
        # The tap's look at the broker may itself have held the next one up.
        return seen if t - seen.t < seen.period_s + overdue_after_s(seen.period_s) else None

    def on_worker_seen(self, seen: WorkerSeen) -> None:
        if seen.starting:
            self._running_at_ping.discard(seen.worker)
            self._suspicions.pop(seen.worker, None)
        elif self._suspicions:
            self._confirm(seen)

    def on_worker_gone(self, gone: WorkerGone) -> None:
        self._suspicions.pop(gone.worker, None)

    def on_bindings(self, bindings: Bindings) -> None:
        if bindings.source == Source.PUBLISH:
            if self._ping is None or self._ping.t != bindings.t:
                self._ping = bindings
                self._running_at_ping = {
                    n for n in bindings.workers if self._running(n, bindings.t)
                }
        elif bindings.subscribers == 0:
            for name in bindings.workers:
                self._suspect(name, _NO_PATTERN, bindings.t, OUTLAST_TAP_S)
        else:
            # The new subscriber may be another worker, so only a mere suspicion is dropped.
            for name, suspicion in list(self._suspicions.items()):
                if suspicion.sign == _NO_PATTERN and not self._is_borne_out(name):
                    del self._suspicions[name]

    def on_mailbox(self, mailbox: Mailbox) -> None:
        name = mailbox.worker
        if mailbox.exists and mailbox.consumers != 0:
            seen = self._workers.of(name).heartbeat
            self._mailbox_pids[name] = seen.pid if seen else None
            self._unbound.pop(name, None)
            if name in self._suspicions and self._suspicions[name].sign == _NO_MAILBOX:
                del self._suspicions[name]
        elif seen := self._running(name, mailbox.t):
            if seen.pid is not None and seen.pid == self._mailbox_pids.get(name):
                self._suspect(name, _NO_MAILBOX, mailbox.t, OUTLAST_TAP_S)
            elif mailbox.source == Source.BINDINGS:
                self._unbound[name] = None

    def on_looked(self, looked: Looked) -> None:
        """`doctor` has asked for `stats` all that answered its ping."""
        if looked.is_second or not looked.has_asked:
            return
        look = self.fleet.looks.ended
        ping = self._ping
        self._ping = None
        if ping and ping.subscribers is not None and ping.subscribers <= len(look.workers):
            for name in self._running_at_ping.difference(look.workers):
                self._suspect(name, _NOT_REACHED, ping.t, OUTLAST_PING_S)
        # With remote control off, a worker has no binding either, but it asks for tasks.
        if look.pollers and look.pollers.count == look.pollers.subscribers == 0:
            for name in self._unbound:
                if (seen := self._running(name, looked.t)) and seen.active == 0:
                    self._suspect(name, _NO_CONNECTION, seen.t, 0)

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for name, deaf in self._deaf.items():
            beat = deaf.heartbeat
            if self.fleet.selection.has_worker(name):
                yield self.finding(
                    "error",
                    name,
                    summary=f"Its heartbeats go on, but {deaf.sign}. It gets no command, and may "
                    "take no tasks either.",
                    evidence={"sign": deaf.sign, "version": beat.version, "pid": beat.pid},
                    remedy=steps.restart_deaf_worker(beat.version, snapshot.transport),
                    seen=deaf.seen,
                    lasts=self.is_deaf(name) and self._workers.is_there(name),
                )
