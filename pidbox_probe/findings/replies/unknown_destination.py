"""A command named a node that has no mailbox. It gives the nearest names. A warning."""

from collections.abc import Iterator
from difflib import get_close_matches

from ...advice.remedy import remedy
from ...bounded import Recent
from ...calls.model import Call, Settled
from ...events import (
    Command,
    Source,
)
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...fleet.waiting import has_timed_out, is_near_a_gap
from ...protocol.names import is_own_reply_key
from ...protocol.text import counted, shell
from ..detector import MAX_COMPARED_NAMES, Detector, Shared
from ..finding import Finding


class UnknownDestination(Detector):
    id = "unknown-destination"
    title = "A command named a worker that is not there"
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._by_name: Recent[str, Occurrences] = self.table()

    def on_settled(self, settled: Settled) -> None:
        # A flood names the same few again and again, so the table is written once a batch.
        found: dict[str, Occurrences] = {}
        for call, reach in settled:
            command = call.command
            if command is None or reach.unnamed or reach.workers.issuperset(command.to.destination):
                continue
            # Our later questions go to those that answered, of which one may just have left.
            if command.method != "ping" and _is_ours(call, command):
                continue
            if is_near_a_gap(call, command, self.fleet.watch.gaps):
                continue
            accounted_for = reach.workers | call.repliers if call.replies else reach.workers
            for name in command.to.destination:
                if name not in accounted_for and self._has_no_mailbox(name, call, command):
                    before = found.get(name) or self._by_name.get(name, NEVER)
                    found[name] = self.once_more(before, call.t, command)
        self._by_name.update(found)

    def _has_no_mailbox(self, name: str, call: Call, command: Command) -> bool:
        workers = self.fleet.workers
        if name in workers.unattended or not self.fleet.selection.has_worker(name):
            return False
        worker = workers.of(name)
        if call.routed is not None or worker.lacks_mailbox:
            return True
        if worker.heard_t is not None:
            return False
        if workers.bindings:
            return name not in workers.bindings.workers
        # A capture may hold one host's workers only, so the name must appear nowhere in it.
        went_unanswered = command.ticket and has_timed_out(call, command, self.fleet.now)
        could_tell = workers.has_heartbeats or went_unanswered
        return bool(call.origin == Source.CAPTURE and call.copies and could_tell)

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        if snapshot.has_no_workers:
            return
        known = [name for name, row in snapshot.workers.items() if row.named]
        lately = [item for item in self._by_name.items() if item[1].last_t >= since]
        for rank, (name, seen) in enumerate(sorted(lately, key=lambda item: -item[1].count)):
            # Comparing names is slow, and the rest are unlikely to be listed.
            nearest = _nearest(name, known) if rank < self.most_listed else []
            if name in snapshot.outsiders:
                why = (
                    "It sends heartbeats, so its remote control is off, or it uses another "
                    "namespace."
                )
            elif name in snapshot.workers:
                why = "It had a mailbox at another time, so it was down or restarting."
            else:
                why = f"Nearest: {', '.join(nearest)}." if nearest else "It may have been killed."
            yield self.finding(
                "warning",
                name,
                summary=f"{counted(seen.count, 'command')} named it, but it had no mailbox. {why}",
                evidence={
                    "commands": seen.count,
                    "nearest": nearest,
                    "sends_heartbeats": name in snapshot.outsiders,
                },
                remedy=remedy(
                    "Check the name that the caller uses. It must be the full node name, as given "
                    "to `celery worker -n`. To see who answers:",
                    shell("probe", "ping", nearest[0]) if nearest else "probe doctor",
                ),
                seen=seen,
            )


def _is_ours(call: Call, command: Command) -> bool:
    """Sent by this process, or by a `probe doctor` that it overhears."""
    return call.origin == Source.INQUIRY or is_own_reply_key(command.reply_key)


def _nearest(name: str, known: list[str]) -> list[str]:
    others = [other for other in known[:MAX_COMPARED_NAMES] if other != name]
    same_host = [other for other in others if other.partition("@")[2] == name]
    return same_host[:3] or get_close_matches(name, others, n=3, cutoff=0.5)
