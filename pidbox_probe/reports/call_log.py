"""Keeps calls one by one, for the views that need more than counts."""

from collections.abc import Callable
from typing import NamedTuple

from ..calls.model import Call, Listener, Reach, Settled, call_id
from ..events import Command, Reply


class Lane(NamedTuple):
    """One worker's part in a call. Times are from the command; None if not seen."""

    worker: str
    addressed: bool | None
    received_s: float | None
    replied_s: float | None
    late: bool


class Entry(NamedTuple):
    call: Call
    reach: Reach
    replies: list[Reply]

    @property
    def id(self) -> str | None:
        return call_id(self.call.command) if self.call.command else self.replies[0].ticket

    @property
    def command(self) -> Command:
        """For an entry that is not of replies only."""
        assert self.call.command
        return self.call.command

    @property
    def deliveries(self) -> int | None:
        return None if self.reach.basis == "unknown" else self.reach.deliveries

    @property
    def replies_seen(self) -> int | None:
        return len(self.call.replies) or (None if self.call.reply_coverage == "none" else 0)

    def lanes(self) -> list[Lane]:
        """Those that replied come first, then the others that were addressed."""
        call = self.call
        first_replies = {reply.worker: reply for reply in reversed(call.replies)}
        copies = {worker: t for (worker, _), t in (call.copies or {}).items()}
        lanes = []
        for worker in self.reach.workers | self.reach.unnamed | first_replies.keys():
            reply = first_replies.get(worker)
            lanes.append(
                Lane(
                    worker,
                    addressed=True if reply else self.is_for(worker),
                    received_s=self.after_s(copies[worker]) if worker in copies else None,
                    replied_s=self.after_s(reply.t) if reply else None,
                    late=bool(reply and reply.late),
                )
            )
        return sorted(lanes, key=lambda one: (one.replied_s is None, not one.addressed, one.worker))

    def after_s(self, t: float) -> float:
        return round(max(t - self.call.t, 0), 6)

    def is_for(self, worker: str) -> bool | None:
        if worker in self.reach.handled:
            return True
        return None if worker in self.reach.unnamed or self.reach.wanted is None else False


class CallLog(Listener):
    """Every call whose id `keeps` takes, with its replies."""

    def __init__(self, keeps: Callable[[str | None], bool] = lambda id: True) -> None:
        self._keeps = keeps
        self._replies: dict[Call, list[Reply]] = {}
        self.entries: list[Entry] = []

    def on_reply(self, call: Call, reply: Reply) -> None:
        if self._keeps(reply.ticket):
            self._replies.setdefault(call, []).append(reply)

    def on_settled(self, settled: Settled) -> None:
        for call, reach in settled:
            replies = self._replies.pop(call, [])
            if replies or (call.command and self._keeps(call_id(call.command))):
                self.entries.append(Entry(call, reach, replies))

    def joined(self) -> Entry:
        """The entries of one ticket as one: replies that come very late are settled apart."""
        first, *later = self.entries
        for entry in later:
            first.call.replies += entry.call.replies
            first.replies.extend(entry.replies)
        return first
