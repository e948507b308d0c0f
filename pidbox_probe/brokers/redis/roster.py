"""What the Redis tap can learn about who the workers are.

Heartbeats show life, but not the namespace. Bindings show the namespace, but outlive a killed
worker. So a worker is a member if it has both. For one that is bound and never heard, see
`quiet_workers`. Where that cannot tell either, a note says so.
"""

from collections.abc import Callable

from msgspec.structs import replace

from ...bounded import MAX_WORKERS, Recent
from ...events import Bindings, Event, Mailbox, Note, Source, WorkerGone, WorkerSeen
from ...protocol.celeryev import overdue_after_s
from ...protocol.names import is_beat
from ...protocol.text import some
from . import bindings, keys
from .connection import Server
from .quiet_workers import TaskConsumers

LOOK_EVERY_S = 10.0
# Just over Celery's heartbeat period, and within the tap's roll call.
SECOND_LOOK_S = 2.1
# On a busy host a heartbeat comes late, so a worker is not called quiet before this.
NOTE_AFTER_S = 6.0


class RedisRoster:
    def __init__(self, server: Server, emit: Callable[[Event], object]) -> None:
        self._server = server
        self._emit = emit
        self._leaks = keys.ReplyLeaks(server)
        self._consumers = TaskConsumers(server)
        self.bindings: Bindings | None = None
        self.next_look_t = 0.0
        self._listed_t = 0.0
        self._first_look_t: float | None = None
        self._has_mailbox: Recent[str, bool] = Recent(MAX_WORKERS)
        # None for a worker that said that it stopped.
        self._heard_until: Recent[str, float | None] = Recent(MAX_WORKERS)
        # Those that were never heard at the last look, and the verdict on them.
        self._unheard: set[str] = set()
        self._inferred: set[str] = set()
        self._doubted: set[str] = set()
        self._has_judged = False
        self._last_notes: dict[str, str | None] = {}

    @property
    def is_complete(self) -> bool:
        if self.bindings is None:
            return False
        return self._has_judged or all(map(self._has_mailbox.get, self._workers(self.bindings)))

    def _workers(self, listed: Bindings) -> list[str]:
        return [name for name in listed.workers if not is_beat(name, name in self._heard_until)]

    def live_workers(self, t: float) -> int:
        heard = sum(until is not None and until >= t for until in self._heard_until.values())
        return heard + len(self._inferred)

    def on_worker_event(self, news: WorkerSeen | WorkerGone) -> None:
        worker = news.worker
        if isinstance(news, WorkerGone):
            self._heard_until[worker] = None
        else:
            self._heard_until[worker] = news.t + overdue_after_s(news.period_s)
        self._inferred.discard(worker)
        self._doubted.discard(worker)
        if isinstance(news, WorkerGone) or news.starting:
            self._has_mailbox.pop(worker, None)
        elif not self._has_mailbox.get(worker):
            self._check_mailbox(news.t, worker)

    def _check_mailbox(self, t: float, worker: str) -> None:
        if self.bindings is None:
            return
        is_stale = worker not in self._has_mailbox or self.bindings.subscribers == 0
        if is_stale and t - self._listed_t > 1:
            self._list_bindings(t)
        elif is_stale and worker not in self.bindings.workers:
            # It may have bound since. A new list for each would hold up a large fleet's tap.
            return
        exists = worker in self.bindings.workers
        if self._has_mailbox.get(worker) != exists:
            self._has_mailbox[worker] = exists
            self._emit(Mailbox(t, Source.BINDINGS, worker, exists))

    def look(self, t: float) -> None:
        """Reads the binding sets. The second look comes early, so that a short watch has two."""
        if self._first_look_t is None:
            self._first_look_t = t
        settled_t = self._first_look_t + SECOND_LOOK_S
        self.next_look_t = settled_t if t < settled_t else t + LOOK_EVERY_S
        self._list_bindings(t)
        if leaked := self._leaks.look(t):
            self._emit(leaked)
        if self.bindings is None:
            return
        if self.bindings.workers:
            problem = bindings.unsplittable_replies(self._server, self._leaks.members)
            self._note(t, "reply bindings", problem)
        self._look_for_quiet_workers(t, self.bindings, may_judge=t >= settled_t)
        if t >= self._first_look_t + NOTE_AFTER_S:
            self._note_quiet_workers(t)

    def finish(self, t: float) -> None:
        if t - self._listed_t > 1:
            self.look(t)
        self._note_quiet_workers(t)

    def _list_bindings(self, t: float) -> None:
        self._listed_t = t
        bound = bindings.read_mailboxes(self._server)
        if bound is None:
            return
        self._note(t, "separator", bindings.disagreement(self._server, bound))
        new = keys.as_event(self._server, bound, t)
        if self.bindings is None or new != replace(self.bindings, t=t):
            self.bindings = new
            self._emit(new)

    def _look_for_quiet_workers(self, t: float, listed: Bindings, may_judge: bool) -> None:
        for worker in sorted(self._inferred.difference(listed.workers)):
            self._inferred.remove(worker)
            self._emit(Mailbox(t, Source.BINDINGS, worker, exists=False))
        unheard_before = self._unheard
        self._unheard = {
            worker for worker in self._workers(listed) if worker not in self._heard_until
        }
        self._doubted &= self._unheard
        if not self._unheard:
            return
        consumers = self._consumers.count()
        # A worker that has only just bound has had no time to send a heartbeat.
        if not may_judge or not self._unheard <= unheard_before:
            return
        self._has_judged = True
        if consumers is not None and self._are_all_alive(t, consumers):
            for worker in sorted(self._unheard - self._inferred):
                self._emit(Mailbox(t, Source.CONNECTIONS, worker, exists=True))
            self._inferred = set(self._unheard)
            self._doubted = set()
        else:
            for worker in sorted(self._inferred):
                self._emit(WorkerGone(t, Source.CONNECTIONS, worker))
            self._inferred = set()
            # With no subscriber at all there is no doubt: all were killed.
            self._doubted = set() if listed.subscribers == 0 else set(self._unheard)

    def _are_all_alive(self, t: float, consumers: int) -> bool:
        heard_until = [until for until in self._heard_until.values() if until is not None]
        if self._inferred == self._unheard:
            return consumers - sum(until >= t for until in heard_until) >= len(self._unheard)
        # A worker whose heartbeats have paused may only be busy, and still hold its connection.
        has_one_each = consumers - len(heard_until) == len(self._unheard)
        return has_one_each and self._consumers.is_only_fleet()

    def _note_quiet_workers(self, t: float) -> None:
        text = None
        if self._inferred:
            text = (
                "These workers sent no heartbeat, but are counted as alive: "
                f"{some(self._inferred)}. Redis has as many connections waiting for tasks as it "
                "lists workers."
            )
        elif self._doubted:
            why = (
                self._consumers.obstacle
                or "Redis's connections do not show that all of them are alive"
            )
            # With no heartbeat at all, the bindings are the only roster that there is.
            outcome = (
                "They are counted only once they reply, so the counts may be too low."
                if self._heard_until
                else "All are counted, so the counts may be too high."
            )
            text = (
                f"Redis lists these workers, but they sent no heartbeat: {some(self._doubted)}. "
                f"They may have been killed, or have heartbeats turned off, and {why}. {outcome}"
            )
        self._note(t, "roster", text)

    def _note(self, t: float, topic: str, text: str | None) -> None:
        """Says a thing when it becomes true, not at every look."""
        if text and text != self._last_notes.get(topic):
            self._emit(Note(t, Source.BINDINGS, topic, text))
        self._last_notes[topic] = text
