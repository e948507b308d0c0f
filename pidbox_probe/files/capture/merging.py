"""Several capture files to one run of packets, on one clock.

Rotated files follow each other. Files from two hosts, such as the two sides of a NAT, overlap and
hold the same packets, each by its own host's clock. Reassembly merges copies only if they come
close together, so such files are read side by side, with the difference of their clocks taken out.

A first pass finds that difference. It notes the times of a sample of each file's segments. A
segment is picked by a hash of its position (see `tcp`), so every file picks the same ones. The
median difference between the times of the segments that two files share is that of their clocks.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf
from operator import itemgetter

from ...bounded import Recent
from ...events import MAX_TIME, Note, Source
from ...protocol.text import duration
from .arrivals import Arrival
from .link import Dissector, Packet
from .tcp import is_made_up

SAMPLED_SEGMENTS = 1000
# Rotated files may share a few segments, if those were sent again just as the file changed.
MIN_SHARED_SEGMENTS = 5
# Files that share no segment and overlap by less than this are not worth a note.
MIN_OVERLAP_S = 1.0
_REMEMBERED_SAMPLES = 100 * SAMPLED_SEGMENTS
_BATCH_PACKETS = 1000

# Reads the file with this path from its start.
Read = Callable[[str], Iterator[Arrival]]


@dataclass
class _File:
    """`start` and `end` are by the common clock, which this file's is `ahead_s` ahead of."""

    path: str
    start: float = inf
    end: float = -inf
    ahead_s: float = 0.0
    shares_packets_with: str | None = None


def _sample(path: str, arrivals: Iterable[Arrival]) -> tuple[_File, dict[int, float]]:
    """The file's span, and by hash the times of the segments that have the lowest hashes."""
    file = _File(path)
    dissector = Dissector()
    times: dict[int, float] = {}
    highest = inf
    for packets in arrivals:
        if not isinstance(packets, list):
            continue
        if sane := [t for t, _, _ in packets if 0 <= t < MAX_TIME]:
            file.start = min(file.start, sane[0])
            file.end = max(file.end, sane[-1])
        for t, _, seq, ack, _, payload, _ in dissector.segments(packets):
            if payload and (mark := hash((seq, ack))) < highest and not is_made_up(seq, ack):
                times.setdefault(mark, t)
        if len(times) > SAMPLED_SEGMENTS:
            times = dict(sorted(times.items())[:SAMPLED_SEGMENTS])
            highest = max(times)
    return file, times


def _on_one_clock(paths: Sequence[str], read: Read) -> Iterator[_File]:
    known: Recent[int, tuple[float, str]] = Recent(_REMEMBERED_SAMPLES)
    for path in paths:
        file, times = _sample(path, read(path))
        shared = [mark for mark in times if mark in known]
        if len(shared) >= MIN_SHARED_SEGMENTS:
            differences = sorted(times[mark] - known[mark][0] for mark in shared)
            file.ahead_s = differences[len(differences) // 2]
            file.shares_packets_with = known[shared[0]][1]
            file.start -= file.ahead_s
            file.end -= file.ahead_s
        for mark, t in times.items():
            known.setdefault(mark, (t - file.ahead_s, path))
        yield file


def _overlapping_groups(files: Iterable[_File]) -> Iterator[list[_File]]:
    group: list[_File] = []
    end = -inf
    for file in sorted(files, key=lambda file: file.start):
        if group and file.start >= end:
            yield group
            group = []
        group.append(file)
        end = max(end, file.end)
    yield group


def _notes(group: Sequence[_File]) -> Iterator[Note]:
    longest = group[0]
    for file in group:
        overlap_s = 0.0 if file is longest else min(file.end, longest.end) - file.start
        t = file.start if 0 <= file.start < MAX_TIME else 0.0
        if other := file.shares_packets_with:
            text = f"{file.path} and {other} overlap. The packets that are in both were merged."
            if abs(file.ahead_s) >= 0.001:
                moved = "back" if file.ahead_s > 0 else "forward"
                text += f" The times of the first were moved {moved} {duration(abs(file.ahead_s))}."
            yield Note(t, Source.FILE, "overlap", text)
        elif overlap_s >= MIN_OVERLAP_S and not longest.shares_packets_with:
            text = (
                f"{longest.path} and {file.path} overlap by {duration(overlap_s)}, and no packet "
                "was found in both. They were read side by side, each by its own clock."
            )
            yield Note(t, Source.FILE, "overlap", text)
        if file.end > longest.end:
            longest = file


def _side_by_side(group: Sequence[_File], read: Read) -> Iterator[Arrival]:
    notes: list[Arrival] = []

    def packets_of(file: _File) -> Iterator[Packet]:
        for arrival in read(file.path):
            if isinstance(arrival, list):
                for t, link_type, data in arrival:
                    yield t - file.ahead_s, link_type, data
            else:
                notes.append(arrival)

    merged = heapq.merge(*map(packets_of, group), key=itemgetter(0))
    while packets := list(islice(merged, _BATCH_PACKETS)):
        yield packets
    yield from notes


def merge(paths: Sequence[str], look: Read, read: Read) -> Iterator[Arrival]:
    """`look` is for the first pass. The first of the paths has the common clock."""
    for group in _overlapping_groups(_on_one_clock(paths, look)):
        if len(group) == 1 and not group[0].ahead_s:
            yield from read(group[0].path)
        else:
            yield from _side_by_side(group, read)
        yield from _notes(group)
