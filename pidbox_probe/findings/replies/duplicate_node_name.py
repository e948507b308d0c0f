"""Two processes use one node name, and so one mailbox. An error.

It shows in two replies to one command, in two pids that take turns, or in a mailbox with two
consumers.
"""

from collections.abc import Iterator

from ...bounded import MAX_WORKERS, Recent
from ...calls.model import Call
from ...events import (
    Command,
    Mailbox,
    Record,
    Reply,
    WorkerSeen,
)
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ..detector import Detector, Shared
from ..finding import Finding

KEPT_PIDS = 4


class _Duplicate(Record, frozen=True):
    shown_by: str
    seen: Occurrences = NEVER


class DuplicateNodeName(Detector):
    id = "duplicate-node-name"
    title = "Two workers share a name"
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._duplicates: Recent[str, _Duplicate] = self.table()
        self._pids: Recent[str, list[int]] = Recent(MAX_WORKERS)
        # For the latest calls with several replies, so that each is not searched again.
        self._repliers: Recent[Call, set[str]] = Recent(50)

    def on_reply(self, call: Call, reply: Reply) -> None:
        if reply.facts and reply.facts.pid:
            self._on_pid(reply.worker, reply.facts.pid, reply.t)
        if len(call.replies) > 1 and call.command and reply.ticket:
            repliers = self._repliers.get(call)
            if repliers is None:
                repliers = self._repliers.put(call, {one.worker for one in call.replies[:-1]})
            if reply.worker in repliers:
                how = "one command was answered twice under this name"
                self._note(reply.worker, how, reply.t, call.command)
            repliers.add(reply.worker)

    def on_worker_seen(self, seen: WorkerSeen) -> None:
        if seen.starting:
            # In a container, a restarted worker may well get an earlier pid again.
            self._pids.pop(seen.worker, None)
        if seen.pid:
            self._on_pid(seen.worker, seen.pid, seen.t)

    def on_mailbox(self, mailbox: Mailbox) -> None:
        if (mailbox.consumers or 0) > 1 and not self.fleet.calls.is_restating:
            self._note(mailbox.worker, f"its mailbox has {mailbox.consumers} consumers", mailbox.t)

    def _on_pid(self, worker: str, pid: int, t: float) -> None:
        pids = self._pids.find(worker) or []
        if pids[-1:] == [pid]:
            return
        # A restart changes the pid once. Only a second process brings an old one back.
        if pid in pids:
            self._note(
                worker,
                f"heartbeats come from both pid {min(pid, pids[-1])} and pid {max(pid, pids[-1])}",
                t,
            )
        self._pids[worker] = [*pids, pid][-KEPT_PIDS:]

    def _note(self, worker: str, how: str, t: float, command: Command | None = None) -> None:
        old = self._duplicates.get(worker) or _Duplicate(how)
        self._duplicates[worker] = _Duplicate(old.shown_by, self.once_more(old.seen, t, command))

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for worker, duplicate in self._duplicates.items():
            if worker in snapshot.workers:
                yield self.finding(
                    "error",
                    worker,
                    summary=f"Two processes use this name: {duplicate.shown_by}.",
                    evidence={"processes_at_least": 2, "shown_by": duplicate.shown_by},
                    remedy="Give each a name of its own: on its command line, set -n to a name "
                    "such as one@%h or two@%h. Change the name in its liveness check at the same "
                    "time, or that check will fail.",
                    seen=duplicate.seen,
                )
