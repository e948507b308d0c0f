"""What did the control plane cost? In total, and by method, sender and worker.

A call's deliveries and replies count in the second of its command.
"""

from collections import defaultdict
from operator import add, attrgetter
from typing import NamedTuple

from ..bounded import OTHER, has_room
from ..calls.joiner import Answer, Call, Reach, Settled
from ..calls.roster import MAX_WORKERS
from ..protocol.addressing import EVERYONE

MAX_METHODS = 200
MAX_SENDERS = 500
MAX_CELLS = 100_000
MAX_UNSPREAD = 500_000
RECENT_SECONDS = 120

Group = frozenset[str]
_BODY_BYTES = attrgetter("body_bytes")


class Meter:
    """Sums and peaks a second of: commands, deliveries, replies, bytes."""

    __slots__ = ("_closed", "_now", "_peaks", "_second", "discarded", "unjudged", "unknown")

    def __init__(self) -> None:
        self._closed, self._peaks, self._now = [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]
        self._second = self.discarded = self.unjudged = 0
        self.unknown = False

    def add(self, second: int, commands: int, deliveries: int, replies: int, size: int) -> None:
        now = self._now
        if second > self._second:
            closed, peaks = self._closed, self._peaks
            for index, value in enumerate(now):
                closed[index] += value
                if value > peaks[index]:
                    peaks[index] = value
            self._second, self._now = second, [commands, deliveries, replies, size]
        else:
            now[0] += commands
            now[1] += deliveries
            now[2] += replies
            now[3] += size

    @property
    def sums(self) -> list[int]:
        return [a + b for a, b in zip(self._closed, self._now, strict=True)]

    @property
    def peaks(self) -> list[int]:
        return [max(pair) for pair in zip(self._peaks, self._now, strict=True)]


class WorkerLoad:
    __slots__ = ("bytes", "handled", "peaks", "received", "replies", "unjudged")

    def __init__(self) -> None:
        self.received: defaultdict[str, int] = defaultdict(int)
        self.handled: defaultdict[str, int] = defaultdict(int)
        self.replies = self.bytes = self.unjudged = 0
        self.peaks = [0, 0, 0]

    def note_peak(self, deliveries: int, replies: int, size: int) -> None:
        peaks = self.peaks
        if deliveries > peaks[0] or replies > peaks[1] or size > peaks[2]:
            self.peaks = [max(peaks[0], deliveries), max(peaks[1], replies), max(peaks[2], size)]


class _Unspread(dict[tuple[Group, str], int]):
    """Counts by group and method. `weight` is what the groups cost to keep."""

    weight = 0

    def __missing__(self, key: tuple[Group, str]) -> int:
        self.weight += 40 + len(key[0])
        return 0


class ByWorker:
    """Counts for a whole group of workers at once, so a call costs the same in any fleet."""

    def __init__(self) -> None:
        self._rows: defaultdict[str, WorkerLoad] = defaultdict(WorkerLoad)
        self._cells = 0
        self._received, self._handled = _Unspread(), _Unspread()
        self._unjudged: defaultdict[Group, int] = defaultdict(int)
        self._bytes: defaultdict[Group, int] = defaultdict(int)
        self._peaks: dict[Group, tuple[int, int]] = {}
        self._second = 0
        self._copies_now: dict[Group, list[int]] = {}
        self._replies_now: defaultdict[str, int] = defaultdict(int)
        self._reply_bytes_now: defaultdict[str, int] = defaultdict(int)

    def _row(self, worker: str) -> WorkerLoad:
        rows = self._rows
        return rows.get(worker) or rows[worker if len(rows) < MAX_WORKERS else OTHER]

    def add(self, second: int, method: str, alike: "_Alike") -> None:
        if (
            second > self._second
            or len(self._copies_now) > 256
            or len(self._replies_now) > MAX_WORKERS
        ):
            self._close_second()
            self._second = second
        reach, number = alike.reach, len(alike.handled)
        if group := reach.workers | reach.unnamed if reach.unnamed else reach.workers:
            self._received[group, method] += number
            now = self._copies_now.setdefault(group, [0, 0])
            now[0] += number
            now[1] += sum(alike.sizes)
            handled = self._handled
            for workers in alike.handled:
                handled[workers, method] += 1
            if reach.unnamed or reach.wanted is None:
                self._unjudged[reach.unnamed or group] += number
            if self._received.weight + handled.weight > MAX_UNSPREAD:
                self._spread()
        replies, sizes = self._replies_now, self._reply_bytes_now
        for answer in alike.answers:
            replies[answer.worker] += 1
            sizes[answer.worker] += answer.body_bytes

    def _close_second(self) -> None:
        copies, replies, sizes = self._copies_now, self._replies_now, self._reply_bytes_now
        all_bytes = 0
        for group, (number, size) in copies.items():
            all_bytes += size
            self._bytes[group] += size
            most, largest = self._peaks.get(group, (0, 0))
            self._peaks[group] = max(most, number), max(largest, size)
        # A worker's own peak differs from its group's only if it replied or is in two groups.
        if is_mixed := len(copies) > 1:
            replies = dict.fromkeys(frozenset().union(*copies), 0) | replies
        rows = self._rows
        for worker, answered in replies.items():
            row, size = rows.get(worker) or self._row(worker), sizes[worker]
            row.replies += answered
            row.bytes += size
            if is_mixed or answered > row.peaks[1] or size + all_bytes > row.peaks[2]:
                received = 0
                for group, (number, group_size) in copies.items():
                    if worker in group:
                        received += number
                        size += group_size
                row.note_peak(received, answered, size)
        copies.clear()
        sizes.clear()
        self._replies_now.clear()

    def _count(self, cells: defaultdict[str, int], method: str, number: int) -> None:
        if method not in cells:
            self._cells += 1
            method = method if self._cells < MAX_CELLS else OTHER
        cells[method] += number

    def _spread(self) -> None:
        for field, counts in (("received", self._received), ("handled", self._handled)):
            for (group, method), number in counts.items():
                for worker in group:
                    self._count(getattr(self._row(worker), field), method, number)
        self._received, self._handled = _Unspread(), _Unspread()
        for group, number in self._unjudged.items():
            for worker in group:
                self._row(worker).unjudged += number
        for group, (most, largest) in self._peaks.items():
            for worker in group:
                row = self._row(worker)
                row.bytes += self._bytes[group]
                row.note_peak(most, 0, largest)
        self._unjudged.clear()
        self._bytes.clear()
        self._peaks.clear()

    def rows(self) -> dict[str, WorkerLoad]:
        """Ends the running second, so call it on a copy while calls may still come."""
        self._close_second()
        self._spread()
        return dict(self._rows)


class _Alike(NamedTuple):
    """Calls of one second that differ only in whom they were for, their sizes and answers."""

    call: Call
    reach: Reach
    handled: list[Group]
    sizes: list[int]
    answers: list[Answer]


class Load:
    def __init__(self) -> None:
        self.total = Meter()
        self.methods: defaultdict[str, Meter] = defaultdict(Meter)
        self.senders: defaultdict[str, Meter] = defaultdict(Meter)
        self.workers = ByWorker()
        self.unnamed: set[str] = set()
        self.bases: set[str] = set()
        self.reply_coverage: set[str] = set()
        self.filtered = self.fewest = self.most = 0
        self.own_discarded = 0
        self.recent: dict[int, list[int]] = {}

    def add(self, settled: Settled) -> None:
        found: dict[object, _Alike] = {}
        for call, reach in settled:
            command = call.command
            key = (
                call.t // 1,
                command and (command.method, command.sender, command.to == EVERYONE),
                call.remnant,
                call.origin,
                call.replies,
                reach.basis,
                reach.workers,
                reach.unnamed,
                reach.wanted,
            )
            alike = found.get(key)
            if alike is None:
                alike = found[key] = _Alike(call, reach, [], [], [])
            alike.handled.append(reach.handled)
            alike.sizes.append(command.body_bytes if command else 0)
            alike.answers.extend(call.answers)
        for alike in found.values():
            self._add_alike(alike)

    def _add_alike(self, alike: _Alike) -> None:
        call, reach = alike.call, alike.reach
        command, second, meters, method = call.command, int(call.t), [self.total], ""
        if command:
            method = (
                command.method if has_room(self.methods, command.method, MAX_METHODS) else OTHER
            )
            meters.append(self.methods[method])
            if sender := command.sender:
                sender = sender if has_room(self.senders, sender, MAX_SENDERS) else OTHER
                meters.append(self.senders[sender])
        counts, size = (0, 0, len(alike.answers)), sum(map(_BODY_BYTES, alike.answers))
        if command and not call.remnant:
            number, each = len(alike.sizes), reach.deliveries
            counts = number, number * each, len(alike.answers)
            size += sum(alike.sizes) * (1 + each)
            discarded = 0 if reach.wanted is None else number * (each - reach.wanted)
            for meter in meters:
                meter.discarded += discarded
                meter.unjudged += number * each * (reach.wanted is None)
                meter.unknown |= reach.basis == "unknown"
            self.own_discarded += discarded * (call.origin == "inquiry")
            self.bases.add(reach.basis)
            self.reply_coverage.add(call.replies)
            if command.to != EVERYONE:
                self.fewest = min(self.fewest, each) if self.filtered else each
                self.most = max(self.most, each)
                self.filtered += number
            if reach.unnamed and len(self.unnamed) < MAX_WORKERS:
                self.unnamed |= reach.unnamed
        for meter in meters:
            meter.add(second, *counts, size)
        self.recent[second] = list(map(add, self.recent.get(second, (0, 0, 0)), counts))
        if len(self.recent) > RECENT_SECONDS:
            del self.recent[next(iter(self.recent))]
        self.workers.add(second, method, alike)
