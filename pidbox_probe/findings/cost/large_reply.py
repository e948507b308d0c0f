"""A reply is large. It says what fills it. Info from 100 kB, and a warning from 1 MB."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from ...bounded import Recent
from ...calls.model import Call
from ...events import (
    Facts,
    Reply,
)
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...protocol.facts import LARGE_BYTES as COUNTED_BYTES
from ...protocol.text import counted, size
from ..detector import Detector, Shared
from ..finding import Finding

INFO_BYTES = 100_000
WARNING_BYTES = 1_000_000


@dataclass
class _Large:
    largest: Reply
    replies: int = 0
    seen: Occurrences = NEVER
    # When one last reached WARNING_BYTES.
    warning_t: float = -inf


class LargeReply(Detector):
    id = "large-reply"
    title = "A reply is large"
    needs_replies = True

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._by_method: Recent[str, _Large] = self.table()

    def on_reply(self, call: Call, reply: Reply) -> None:
        if reply.body_bytes < COUNTED_BYTES:
            return
        method = call.method
        # Those belong to mingle-storm.
        if method == "hello":
            return
        large = self._by_method.put(method, self._by_method.get(method) or _Large(reply))
        large.replies += 1
        if reply.body_bytes > large.largest.body_bytes:
            large.largest = reply
        if reply.body_bytes >= INFO_BYTES:
            large.seen = self.once_more(large.seen, reply.t, call.command)
        if reply.body_bytes >= WARNING_BYTES:
            large.warning_t = reply.t

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for method, large in self._by_method.items():
            if not large.seen.count:
                continue
            reply = large.largest
            facts = reply.facts or Facts()
            filling = _filling(method, facts)
            items = f" ({counted(facts.items, 'item')})" if facts.items else ""
            yield self.finding(
                "warning" if large.warning_t >= since else "info",
                method,
                summary=f"{reply.worker} replied with {size(reply.body_bytes)}. Its largest part "
                f"is {filling}{items}.",
                evidence={
                    "method": method,
                    "largest_bytes": reply.body_bytes,
                    "replies": large.replies,
                    "worker": reply.worker,
                    "filled_by": filling,
                    "items": facts.items,
                },
                remedy=_remedy(method),
                seen=large.seen,
            )


def _filling(method: str, facts: Facts) -> str:
    if facts.largest:
        return facts.largest
    if "revoked" in method:
        return "task ids"
    return "one list" if facts.items else "one value"


def _remedy(method: str) -> str:
    ask_less = "Have the caller ask less often, and name the worker that it needs."
    if "revoked" in method:
        return (
            f"{ask_less}\nIf you know how many revoked tasks can be waiting at one time, you can "
            "lower CELERY_WORKER_REVOKES_MAX to well above that. A worker forgets the oldest ids "
            "past that limit, and would run those tasks."
        )
    return f"{ask_less} If task arguments make it large, pass tasks a reference and not their data."
