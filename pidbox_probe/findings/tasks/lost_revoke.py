"""A worker started after a revoke, and cannot know of it. It would run the task. A warning.

A revoke lives only in the memory of the workers that got it, and a new worker learns it from them
by mingle. This comes only from watched traffic: the revoke and the start must both be seen. It is
active until the worker is gone, the ids are revoked again, or the revoke is three hours old, when
Celery forgets it anyway. Whether the task is still queued, and `--statedb`, cannot be seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from ...bounded import MAX_WORKERS, Recent
from ...calls.model import Call, call_id
from ...events import Command, Restated, WorkerSeen
from ...fleet.occurrences import between, merged
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import SAME_NEWS_S, UNCHECKED_S
from ...protocol.addressing import EVERYONE
from ...protocol.methods import REVOKE_EXPIRES_S
from ...protocol.text import counted, shell, some
from ..detector import Detector, Shared
from ..finding import Finding

# A worker forgets the oldest past this many too, so none that matters is lost.
MAX_TASK_IDS = 50_000
MAX_IN_REMEDY = 20
# A hello that follows the heartbeat does so at once. No alert is raised in between.
HELLO_FOLLOWS_S = 1.0

NO_MINGLE = "runs without mingle"
NO_PEER = "no running worker was left to tell it"
_KEEP_MINGLE = "For its next start, take --without-mingle off its command line."
# A worker does not start if it cannot open the file, and writes it only when it exits.
_KEEP_STATE = (
    "Restart workers one at a time, so that a running one can always pass the revokes on. Or give "
    "each worker its own --statedb file, in a writable folder that survives restarts. A worker "
    "that is killed does not save that file."
)


@dataclass(slots=True)
class _Start:
    """The worker that started at `t` knows every revoke since `knows_since_t`."""

    t: float
    knows_since_t: float
    why: str = NO_MINGLE


@dataclass(slots=True)
class _Loss:
    why: str
    task_ids: list[str]
    count: int
    call: str
    first_t: float


class LostRevoke(Detector):
    id = "lost-revoke"
    title = "A worker does not know that a task was revoked"
    clears_after_s = 0.0
    hears_the_past = True

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        # Oldest first: the time and the call of each id's latest revoke.
        self._revoked: Recent[str, tuple[float, str]] = Recent(MAX_TASK_IDS)
        self._starts: Recent[str, _Start] = Recent(MAX_WORKERS)
        self._losses: Recent[str, _Loss] = self.table(MAX_WORKERS)

    def on_command(self, call: Call, command: Command) -> None:
        if command.task_ids:
            if command.to == EVERYONE:
                revoke = (command.t, call_id(command))
                for task_id in command.task_ids:
                    self._revoked[task_id] = revoke
        elif command.method == "hello" and command.sender:
            self._on_hello(command.sender, command.t)

    def _on_hello(self, name: str, t: float) -> None:
        start = self._starts.get(name)
        if start and start.why == NO_MINGLE and t - start.t < SAME_NEWS_S:
            self._losses.pop(name, None)
            self._judge(name, start, hello_t=t)

    def on_worker_seen(self, seen: WorkerSeen) -> None:
        process = self.fleet.workers.of(seen.worker).current if seen.starting else None
        if process is None or process.is_new is False:
            return
        start = self._starts.put(seen.worker, _Start(seen.t, knows_since_t=seen.t))
        was_in_gap = self.fleet.watch.gaps.touch(seen.t - SAME_NEWS_S, seen.t)
        if was_in_gap or self.fleet.selection.methods:
            # Its hello may have been missed.
            start.knows_since_t = -inf
        self._judge(seen.worker, start, process.hello_t)

    @classmethod
    def held_after_restart_s(cls, finding: Finding) -> float:
        return UNCHECKED_S

    def on_restart(self, t: float) -> None:
        # Workers may have started, and revokes been sent, in the time between.
        self._revoked.clear()
        self._starts.clear()

    def on_restated(self, restated: Restated) -> None:
        """A loss that ended before the window is none of its business."""
        if restated.t == self.fleet.window.since:
            there = {one.worker for one in restated.events if type(one) is WorkerSeen}
            for name in list(self._losses):
                if not self._is_unaware(name, restated.t) or name not in there:
                    del self._losses[name]

    def _judge(self, name: str, start: _Start, hello_t: float | None) -> None:
        if hello_t is not None:
            start.why = NO_PEER
            peers = map(self._starts.get, self.fleet.workers.present_at(hello_t) - {name})
            known = (peer.knows_since_t if peer else -inf for peer in peers)
            start.knows_since_t = min(start.knows_since_t, min(known, default=inf))
        if lost := self._unknown_to(start, start.t):
            call = self._revoked[lost[-1]][1]
            self._losses[name] = _Loss(start.why, lost[-MAX_IN_REMEDY:], len(lost), call, start.t)

    def _unknown_to(self, start: _Start, now: float) -> list[str]:
        if start.knows_since_t == -inf:
            return []
        return [
            task_id
            for task_id, (t, _) in self._revoked.items()
            if now - REVOKE_EXPIRES_S < t < start.knows_since_t
        ]

    def _is_unaware(self, name: str, now: float) -> bool:
        """Whether a revoke that has not expired is older than all that it knows."""
        live = (t for t, _ in self._revoked.values() if t > now - REVOKE_EXPIRES_S)
        return name in self._starts and next(live, inf) < self._starts[name].knows_since_t

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        workers = self.fleet.workers
        for why in (NO_PEER, NO_MINGLE):
            losses = {
                name: loss
                for name, loss in self._losses.items()
                if loss.why == why and self.fleet.selection.has_worker(name)
                if not workers.of(name).is_outsider
                if snapshot.end - loss.first_t >= HELLO_FOLLOWS_S
                if loss.first_t >= self.fleet.window.since or name in snapshot.workers
            }
            lasting = {
                name: loss
                for name, loss in losses.items()
                if workers.is_there(name) and self._is_unaware(name, snapshot.end)
            }
            if losses:
                yield self._finding(lasting or losses, bool(lasting), snapshot)

    def _finding(self, losses: dict[str, _Loss], lasts: bool, snapshot: Snapshot) -> Finding:
        name, loss = max(losses.items(), key=lambda item: item[1].first_t)
        # Some may have been revoked again since.
        lost = self._unknown_to(self._starts[name], snapshot.end) if lasts else []
        task_ids = lost[-MAX_IN_REMEDY:] or loss.task_ids
        count = len(lost) or loss.count
        again = "them" if count <= len(task_ids) else f"them (here are the last {len(task_ids)})"
        revoke = shell("control", "revoke", *task_ids)
        step = (
            f"If the tasks may still be queued, revoke {again} again. Run `celery` with this "
            f"fleet's -A and broker, and add: `{revoke}`"
        )
        lasting = _KEEP_MINGLE if loss.why == NO_MINGLE else _KEEP_STATE
        episodes = (
            between(one.first_t, snapshot.end if lasts else one.first_t, (loss.call,))
            for one in losses.values()
        )
        return self.finding(
            "warning",
            some(losses),
            summary=f"It started after the revoke of {counted(count, 'task')} "
            f"({some(task_ids, 1)}), and {loss.why}. Unless it has a --statedb, it would run "
            f"{'that task' if count == 1 else 'them'}.",
            evidence={
                "workers": sorted(losses),
                "why": loss.why,
                "tasks": count,
                "task_ids": task_ids,
            },
            remedy=f"{step}\n{lasting}",
            seen=merged(episodes),
            lasts=lasts,
            key="no mingle" if loss.why == NO_MINGLE else "no peer",
        )
