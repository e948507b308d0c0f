"""Workers send `hello` (mingle) too often as they start, or get large replies. A warning.

It is raised for 20 rounds in one minute, for 5 from one node, or for one that drew 1 MB of replies.
"""

from collections import Counter, deque
from collections.abc import Iterator

from ...advice import worker_flags
from ...bounded import MAX_WORKERS, Recent
from ...calls.model import Call
from ...events import (
    Command,
    Reply,
)
from ...fleet.occurrences import NEVER
from ...fleet.snapshot import Snapshot
from ...protocol.text import size
from ..detector import Detector, Shared
from ..finding import Finding

ROUNDS_PER_MINUTE = 20
RESTARTS_PER_MINUTE = 5
HEAVY_BYTES = 1_000_000


class MingleStorm(Detector):
    id = "mingle-storm"
    title = "Starting workers flood their peers"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._last_minute: deque[tuple[float, str]] = deque()
        self._last_minute_by_node: Counter[str] = Counter()
        self._round_bytes: Recent[str | None, int] = Recent(50)
        self._rounds = 0
        self._peak_per_minute = 0
        self._most_by_one = (0, "")
        self._heaviest_bytes = 0
        self._revoked_ids: int | None = None
        self._seen = NEVER

    def on_command(self, call: Call, command: Command) -> None:
        if command.method != "hello":
            return
        node = command.sender or "?"
        self._last_minute.append((command.t, node))
        self._last_minute_by_node[node] += 1
        while self._last_minute[0][0] < command.t - 60 or len(self._last_minute) > MAX_WORKERS:
            _, oldest = self._last_minute.popleft()
            self._last_minute_by_node[oldest] -= 1
            if not self._last_minute_by_node[oldest]:
                del self._last_minute_by_node[oldest]
        by_node = self._last_minute_by_node[node]
        self._rounds += 1
        self._peak_per_minute = max(self._peak_per_minute, len(self._last_minute))
        if by_node > self._most_by_one[0]:
            self._most_by_one = (by_node, node)
        if len(self._last_minute) >= ROUNDS_PER_MINUTE or by_node >= RESTARTS_PER_MINUTE:
            self._seen = self.once_more(self._seen, command.t, command)

    def on_reply(self, call: Call, reply: Reply) -> None:
        if call.command is None or call.command.method != "hello":
            return
        total = self._round_bytes.get(reply.ticket, 0) + reply.body_bytes
        self._round_bytes[reply.ticket] = total
        if total > self._heaviest_bytes:
            self._heaviest_bytes = total
            self._revoked_ids = reply.facts.items if reply.facts else None
        if total >= HEAVY_BYTES:
            self._seen = self.once_more(self._seen, reply.t, call.command)

    def on_restart(self, t: float) -> None:
        # Time may have gone back, and these would then never grow old.
        self._last_minute.clear()
        self._last_minute_by_node.clear()

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        if not self._seen.count:
            return
        yield self.finding(
            "warning",
            "hello",
            summary=" ".join(self._causes()),
            evidence={
                "rounds": self._rounds,
                "peak_per_minute": self._peak_per_minute,
                "heaviest_round_bytes": self._heaviest_bytes,
                "revoked_ids": self._revoked_ids,
            },
            remedy=self._remedy(snapshot),
            seen=self._seen,
        )

    def _remedy(self, snapshot: Snapshot) -> str:
        restarts, node = self._most_by_one
        step = "Start fewer workers at a time, and restart them less often."
        if restarts >= RESTARTS_PER_MINUTE:
            step = f"Read the log of {node}, to see why it keeps restarting or reconnecting."
        skip = worker_flags.after(
            worker_flags.against_skipping_mingle(snapshot),
            "Add --without-mingle to your workers' command line, to skip mingle.",
        )
        return f"{step}\n{skip}"

    def _causes(self) -> Iterator[str]:
        if self._peak_per_minute >= ROUNDS_PER_MINUTE:
            rounds = self._peak_per_minute
            yield (
                f"Workers said hello (mingle) {rounds:,} times in one minute, and every other "
                "worker answered each time."
            )
        restarts, node = self._most_by_one
        if restarts >= RESTARTS_PER_MINUTE:
            yield (
                f"{node} said hello {restarts:,} times in one minute: it keeps restarting or "
                "reconnecting."
            )
        if self._heaviest_bytes >= HEAVY_BYTES:
            ids = f", with {self._revoked_ids:,} revoked ids in one" if self._revoked_ids else ""
            yield f"One hello got {size(self._heaviest_bytes)} of replies{ids}."
