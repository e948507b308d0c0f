"""What did the control plane cost? In total, and by method, sender and worker.

A call's deliveries and replies count in the second of its command.
"""

from collections import defaultdict
from operator import add

from ..bounded import OTHER, has_room
from ..calls import Call, Reach
from ..roster import MAX_WORKERS

MAX_METHODS = 200
MAX_SENDERS = 500
MAX_CELLS = 100_000
RECENT_SECONDS = 120

Group = frozenset[str]
_NO_REPLIES = [0, 0]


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


class ByWorker:
    """Counts for a whole group of workers at once, so a call costs the same in any fleet."""

    def __init__(self) -> None:
        self._rows: defaultdict[str, WorkerLoad] = defaultdict(WorkerLoad)
        self._cells = 0
        self._received: defaultdict[tuple[Group, str], int] = defaultdict(int)
        self._handled: defaultdict[tuple[Group, str], int] = defaultdict(int)
        self._unjudged: defaultdict[Group, int] = defaultdict(int)
        self._bytes: defaultdict[Group, int] = defaultdict(int)
        self._peaks: dict[Group, tuple[int, int]] = {}
        self._second = 0
        self._copies_now: dict[Group, list[int]] = {}
        self._replies_now: dict[str, list[int]] = {}

    def _row(self, worker: str) -> WorkerLoad:
        rows = self._rows
        return rows.get(worker) or rows[worker if len(rows) < MAX_WORKERS else OTHER]

    def add(self, second: int, call: Call, reach: Reach, method: str, body_bytes: int) -> None:
        if (
            second > self._second
            or len(self._copies_now) > 256
            or len(self._replies_now) > MAX_WORKERS
        ):
            self._close_second()
            self._second = second
        group = reach.workers | reach.unnamed if reach.unnamed else reach.workers
        if group:
            self._received[group, method] += 1
            now = self._copies_now.get(group) or self._copies_now.setdefault(group, [0, 0])
            now[0] += 1
            now[1] += body_bytes
            if len(reach.handled) > 1:
                self._handled[reach.handled, method] += 1
            else:
                for worker in reach.handled:
                    self._count(self._row(worker).handled, method, 1)
            if reach.unnamed or reach.wanted is None:
                self._unjudged[
                    group if reach.wanted is None and not reach.unnamed else reach.unnamed
                ] += 1
            if len(self._received) + len(self._handled) > 512:
                self._spread()
        for answer in call.answers:
            now = self._replies_now.setdefault(answer.worker, [0, 0])
            now[0] += 1
            now[1] += answer.body_bytes

    def _close_second(self) -> None:
        copies, replies = self._copies_now, self._replies_now
        for group, (number, size) in copies.items():
            self._bytes[group] += size
            most, largest = self._peaks.get(group, (0, 0))
            self._peaks[group] = max(most, number), max(largest, size)
        # A worker's own peak differs from its group's only if it replied or is in two groups.
        is_mixed, all_bytes = len(copies) > 1, sum(size for _, size in copies.values())
        if is_mixed:
            replies = dict.fromkeys(frozenset().union(*copies), _NO_REPLIES) | replies
        for worker, (answered, size) in replies.items():
            row = self._row(worker)
            row.replies += answered
            row.bytes += size
            if is_mixed or answered > row.peaks[1] or size + all_bytes > row.peaks[2]:
                received = 0
                for group, (number, group_size) in copies.items():
                    if worker in group:
                        received += number
                        size += group_size
                row.note_peak(received, answered, size)
        self._copies_now, self._replies_now = {}, {}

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
            counts.clear()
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


class _Share:
    """One method from one sender in the running second, so that a call is added only once."""

    def __init__(self, method: str, meters: list[Meter]) -> None:
        self.method, self.meters = method, meters
        self.commands = self.deliveries = self.replies = self.size = 0
        self.discarded = self.unjudged = 0
        self.bases: set[str] = set()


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
        self._second = 0
        self._shares: dict[tuple[str, str | None] | None, _Share] = {}

    def _share(self, key: tuple[str, str | None] | None) -> _Share:
        meters, method = [self.total], ""
        if key:
            method, sender = key
            method = method if has_room(self.methods, method, MAX_METHODS) else OTHER
            meters.append(self.methods[method])
            if sender:
                sender = sender if has_room(self.senders, sender, MAX_SENDERS) else OTHER
                meters.append(self.senders[sender])
        if len(self._shares) >= MAX_SENDERS:
            self.flush()
        return self._shares.setdefault(key, _Share(method, meters))

    def add(self, call: Call, reach: Reach) -> None:
        command, second = call.command, int(call.t)
        if second != self._second:
            self.flush()
            self._second = second
        key = (command.method, command.sender) if command else None
        share, body_bytes = self._shares.get(key) or self._share(key), 0
        for answer in call.answers:
            share.replies += 1
            share.size += answer.body_bytes
        if command and not call.remnant:
            deliveries, body_bytes = reach.deliveries, command.body_bytes
            share.commands += 1
            share.deliveries += deliveries
            share.size += body_bytes * (1 + deliveries)
            share.bases.add(reach.basis)
            if reach.wanted is None:
                share.unjudged += deliveries
            else:
                share.discarded += deliveries - reach.wanted
                if call.origin == "inquiry":
                    self.own_discarded += deliveries - reach.wanted
            self.reply_coverage.add(call.replies)
            if command.to.destination or command.to.pattern is not None:
                if deliveries < self.fewest or not self.filtered:
                    self.fewest = deliveries
                if deliveries > self.most:
                    self.most = deliveries
                self.filtered += 1
            if reach.unnamed and len(self.unnamed) < MAX_WORKERS:
                self.unnamed |= reach.unnamed
        self.workers.add(second, call, reach, share.method, body_bytes)

    def flush(self) -> None:
        """Brings `bases`, `recent` and the meters up to date."""
        for share in self._shares.values():
            counts = share.commands, share.deliveries, share.replies
            for meter in share.meters:
                meter.add(self._second, *counts, share.size)
                meter.discarded += share.discarded
                meter.unjudged += share.unjudged
                meter.unknown |= "unknown" in share.bases
            self.bases |= share.bases
            before = self.recent.get(self._second, (0, 0, 0))
            self.recent[self._second] = list(map(add, before, counts))
        if len(self.recent) > RECENT_SECONDS:
            del self.recent[next(iter(self.recent))]
        self._shares.clear()
