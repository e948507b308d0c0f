"""`shutdown`, `revoke`, `rate_limit` or the like was sent. Info.

The evidence lists the last 100: when, to whom, and from whom where that is known.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...calls.model import Call
from ...events import Command
from ...fleet.load.callers import FLOWER
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...protocol.addressing import describe
from ...protocol.methods import STATE_CHANGES
from ...protocol.text import clip, counted, timestamp
from ..detector import Detector, Shared
from ..finding import Finding

KEPT_CHANGES = 100


@dataclass
class _Changes:
    seen: Occurrences = NEVER
    in_last_episode: int = 0
    trail: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=KEPT_CHANGES))


class StateChange(Detector):
    id = "state-change"
    title = "A command changed the workers"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._by_method: dict[str, _Changes] = {}

    def on_command(self, call: Call, command: Command) -> None:
        if command.method in STATE_CHANGES:
            changes = self._by_method.setdefault(command.method, _Changes())
            goes_on = command.t - changes.seen.last_t <= self.clears_after_s
            changes.in_last_episode = changes.in_last_episode + 1 if goes_on else 1
            changes.seen = self.once_more(changes.seen, command.t, command)
            changes.trail.append(
                {
                    "t": command.t,
                    "to": describe(command.to),
                    "sender": command.sender,
                    "arguments": command.arguments,
                }
            )

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for method, changes in self._by_method.items():
            # Flower's is a finding already.
            if method == "enable_events" and FLOWER in snapshot.steady_callers:
                continue
            count = changes.in_last_episode if since else changes.seen.count
            trail = list(changes.trail)[-count:]
            last = trail[-1]
            sender = f", from {last['sender']}" if last["sender"] else ""
            yield self.finding(
                "info",
                method,
                summary=f"{counted(count, 'command')}; the last at {timestamp(last['t'])}, to "
                f"{clip(last['to'], 80)}{sender}.",
                evidence={"method": method, "commands": count, "trail": trail},
                remedy="Check that it was intended. To see each one's sender and effect, run "
                f"`probe history` on a recording or a capture, with `--method {method}`.",
                seen=changes.seen,
            )
