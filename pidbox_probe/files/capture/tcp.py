"""TCP segments to ordered bytes, with a gap wherever some are missing.

Each direction of a connection knows the sequence number that it expects next. A segment with that
number goes straight to the connection's reader. One with a lower number was seen before, and is
counted as a copy. One with a higher number is kept until the hole before it is filled.

A direction *waits* in three cases: it has a hole; it acknowledges bytes of the other direction that
were not seen yet; or its SYN was not seen and its first bytes are less than a moment old, so that
earlier ones may still come. While any direction waits, the bytes of all the others are held back
too, and later released in the order of their times. A reader therefore sees a message before the
messages that it caused. A wait that runs out becomes a gap.

NAT changes addresses and ports, but not sequence numbers. Each end picks its first number at
random, so a segment's seq and ack together, its *position*, are 64 bits that no other connection
has. When a recent position shows again under other addresses, the two connections are one. From
then on the second pair of addresses is an alias of the first, and its segments are mere copies.

A redirect within one host, as to a sidecar, shows each packet once: requests with the new address,
and answers with the old. So a connection of which one direction was seen also notes the position at
which its answer will start. Whatever shows that position is its other half.
"""

import heapq
from collections.abc import Callable, Iterable
from itertools import count, islice
from math import inf
from typing import Any, NamedTuple, Protocol

from . import link
from .link import ACK, FIN, RST, SYN, Segment

MAX_CONNECTIONS = 50_000
MAX_WAITING_BYTES = 16 * 2**20
# A copy under other addresses is recognised if it comes within this many segments.
REMEMBERED_POSITIONS = 20_000
MAX_ALIASES = 16
HOLE_WAIT_S = 3.0
START_WAIT_S = 0.1
# Retransmissions may follow a FIN.
LINGER_S = 5.0
_SWEEP_S = 0.05
# A segment is acknowledged within this time.
_ANSWER_S = 0.5
_WRAP = 2**32 - 1
_HALF = 2**31
# Sequence numbers this far apart are not of one connection.
_FAR = 2**28
_NEAR_ZERO = 2**20
# About what Python needs to keep a segment, besides its payload.
_OVERHEAD_BYTES = 200
_IS_ORDINARY = [flags & (SYN | ACK | FIN | RST) == ACK for flags in range(256)]
_MISSING = "packets are missing from the capture"


class Reader(Protocol):
    """Takes one connection's bytes. Side 0 is the one that was seen first."""

    # By side. A reader may change them as it learns what the bytes are.
    sinks: list[Callable[[float, bytes], None]]

    def alias(self, first: str, second: str) -> None: ...
    def redirect(self, side: int, target: str) -> None: ...
    def gap(self, t: float, side: int, reason: str) -> None: ...
    def end(self, t: float) -> None: ...
    def close(self, t: float, total_bytes: int, is_one_way: bool, is_new: bool) -> None: ...


class _Pending(NamedTuple):
    t: float
    payload: bytes
    cut: int
    ack: int | None


class _Direction:
    __slots__ = (
        *("key", "aliases", "reader", "serial", "opened", "side", "peer", "next", "isn", "ack"),
        *("pending", "order", "origin", "t", "since", "size"),
    )
    peer: "_Direction"

    def __init__(self, key: bytes, reader: Reader, serial: int, opened: float, side: int) -> None:
        self.key = key
        self.aliases: list[bytes] = []
        self.reader = reader
        self.serial = serial
        self.opened = opened
        self.side = side
        # The seq that is expected, the seq of the SYN, and the latest ack.
        self.next: int | None = None
        self.isn: int | None = None
        self.ack: int | None = None
        # By seq: the segments that have to wait.
        self.pending: dict[int, _Pending] = {}
        # A heap of the pending seqs, each as its distance from `origin`, the first that waited.
        self.order: list[int] = []
        self.origin = 0
        # The time of the latest bytes that were delivered, and the time at which the wait began.
        self.t = 0.0
        self.since = 0.0
        self.size = 0

    @property
    def connection_bytes(self) -> int:
        return self.size + self.peer.size

    @property
    def was_seen(self) -> bool:
        return self.ack is not None or self.next is not None or bool(self.pending)

    def lowest(self) -> int:
        return (self.origin + self.order[0]) & _WRAP

    def give(self, t: float, data: bytes) -> None:
        self.reader.sinks[self.side](t, data)


def is_made_up(seq: int, ack: int) -> bool:
    """Tools that make up captures start every connection near 0, so their positions repeat."""
    return abs(_ahead(seq, 0)) < _NEAR_ZERO and abs(_ahead(ack, 0)) < _NEAR_ZERO


def _ahead(seq: int, of: int) -> int:
    return ((seq - of + _HALF) & _WRAP) - _HALF


def _acks_unseen(one: _Direction, ack: int | None) -> bool:
    # A FIN is acked as one byte.
    return ack is not None and one.peer.next is not None and 1 < ack - one.peer.next & _WRAP < _FAR


class Reassembler:
    def __init__(self, open_reader: Callable[[str, str], Reader]) -> None:
        self._open_reader = open_reader
        self._directions: dict[bytes, _Direction] = {}
        self._aliases: dict[bytes, _Direction] = {}
        # By position: the key of the direction that showed it first.
        self._positions: dict[tuple[int, int], bytes] = {}
        self._waiting: dict[_Direction, None] = {}
        self._ended: dict[_Direction, float] = {}
        # A heap of calls to readers: time, order, method, arguments and weight in bytes.
        self._held: list[tuple[float, int, Callable[..., None], tuple[Any, ...], int]] = []
        self._order = count()
        self._bytes = 0
        self._next_sweep = 0.0
        self.copies = 0
        self.translated_connections = 0

    def feed(self, segments: Iterable[Segment]) -> None:
        if len(self._positions) > 2 * REMEMBERED_POSITIONS:
            # Forgetting many at once costs far less than forgetting one for each segment.
            older = len(self._positions) - REMEMBERED_POSITIONS
            self._positions = dict(islice(self._positions.items(), older, None))
        directions = self._directions
        first_to_show = self._positions.setdefault
        # Until then, no wait runs out and nothing is held back.
        calm_until = -inf
        for t, key, seq, ack, flags, payload, cut in segments:
            one = directions.get(key)
            # Nearly every segment is simply the next one, and takes this short way.
            if (
                t < calm_until
                and one is not None
                and seq == one.next
                and _IS_ORDINARY[flags]
                and (ack == one.peer.next or not _acks_unseen(one, ack))
                and not cut
                and (not payload or first_to_show((seq, ack), key) is key)
            ):
                one.ack = ack
                if payload:
                    size = len(payload)
                    one.next = (seq + size) & _WRAP
                    one.size += size
                    if t > one.t:
                        one.t = t
                    one.reader.sinks[one.side](one.t, payload)
                continue
            if t >= self._next_sweep or self._bytes > MAX_WAITING_BYTES:
                self.sweep(t)
            self._on_segment(t, key, seq, ack, flags, payload, cut)
            calm_until = -inf if self._waiting or self._held else self._next_sweep

    def _find(self, key: bytes) -> _Direction | None:
        return self._directions.get(key) or self._aliases.get(key)

    def _is_awaited(self, seq: int, ack: int) -> bool:
        """Whether a connection's missing half starts at this position."""
        half = self._find(self._positions.get((seq, ack), b""))
        return half is not None and not half.was_seen and not is_made_up(seq, ack)

    def _on_segment(
        self, t: float, key: bytes, seq: int, ack: int, flags: int, payload: bytes, cut: int
    ) -> None:
        one = self._find(key)
        has_data = bool(payload or cut)
        if one is None:
            if not (has_data or flags & SYN or self._is_awaited(seq, ack)):
                return
            one = self._open(t, key)
        if flags & SYN:
            one = self._on_syn(t, one, key, seq)
        if flags & ACK:
            if has_data or flags & SYN or not one.was_seen:
                one = self._merge_if_copy(t, one, seq, ack)
            one.ack = ack
        if flags & SYN:
            seq = (seq + 1) & _WRAP
        if flags & ACK and not one.peer.was_seen:
            self._positions.setdefault((ack, (seq + len(payload) + cut) & _WRAP), one.peer.key)
        if has_data and not flags & RST:
            self._on_payload(t, one, seq, payload, cut)
        elif key != one.key and not flags & SYN:
            self.copies += 1
        if flags & (FIN | RST):
            first = one.peer if one.side else one
            if first not in self._ended:
                self._ended[first] = t
                self._call(max(t, one.t), one.reader.end)

    def _open(self, t: float, key: bytes) -> _Direction:
        if len(self._directions) >= 2 * MAX_CONNECTIONS:
            oldest = next(iter(self._ended or self._directions.values()))
            if oldest not in self._ended:
                self._call(
                    t, oldest.reader.gap, 0, f"more than {MAX_CONNECTIONS:,} open connections"
                )
            self._close(t, oldest)
        back = link.reverse(key)
        reader = self._open_reader(link.source(key), link.source(back))
        serial = next(self._order)
        one = _Direction(key, reader, serial, opened=t, side=0)
        one.peer = _Direction(back, reader, serial, opened=t, side=1)
        one.peer.peer = one
        self._directions[back] = one.peer
        self._directions[key] = one
        return one

    def _on_syn(self, t: float, one: _Direction, key: bytes, isn: int) -> _Direction:
        if one.isn == isn:
            self.copies += 1
            return one
        fits = all(0 < _ahead(seq, isn) < _FAR for seq in one.pending)
        if one.next is not None or not fits:
            # The port is in use again.
            self._close(t, one)
            one = self._open(t, key)
        one.isn = isn
        one.next = (isn + 1) & _WRAP
        self._catch_up(one)
        return one

    def _merge_if_copy(self, t: float, one: _Direction, seq: int, ack: int) -> _Direction:
        """Returns the direction that the segment at this position belongs to from now on."""
        first = self._find(self._positions.setdefault((seq, ack), one.key))
        if first is None or first.reader is one.reader or is_made_up(seq, ack):
            return one
        if first.next is not None and abs(_ahead(seq, first.next)) >= _FAR:
            # Its addresses have since gone to another connection.
            return one
        # A reader that has begun cannot begin again. If both have, the first has read this segment
        # already. If neither has, the older connection has the address that the client dialled.
        if not first.connection_bytes and (one.connection_bytes or one.serial < first.serial):
            kept = one
            copy = first
        else:
            kept = first
            copy = one
        if first.was_seen:
            kept.reader.alias(link.source(copy.key), link.source(copy.peer.key))
        else:
            kept.reader.redirect(kept.side, link.target(one.key))
            kept.reader.redirect(kept.peer.side, link.source(first.key))
        self._merge(t, kept, copy)
        return kept

    def _merge(self, t: float, kept: _Direction, copy: _Direction) -> None:
        self.translated_connections += not kept.aliases
        self.translated_connections -= bool(copy.aliases)
        for to, of in ((kept, copy), (kept.peer, copy.peer)):
            self._directions.pop(of.key, None)
            self._waiting.pop(of, None)
            self._ended.pop(of, None)
            for key in (of.key, *of.aliases):
                self._aliases[key] = to
                to.aliases.append(key)
            while len(to.aliases) > MAX_ALIASES:
                self._aliases.pop(to.aliases.pop(0), None)
            if to.ack is None:
                to.ack = of.ack
            if of.isn is not None and to.next is None:
                to.isn = of.isn
                to.next = of.next
            elif of.isn is not None:
                self.copies += 1
            for seq, pending in of.pending.items():
                self._bytes -= len(pending.payload) + _OVERHEAD_BYTES
                self._keep(to, seq, pending)
        # The connection that is kept counts as the new one.
        self._call(t, copy.reader.close, copy.connection_bytes, False, False)
        self._catch_up(kept)

    def _on_payload(self, t: float, one: _Direction, seq: int, payload: bytes, cut: int) -> None:
        if one.next is not None and (ahead := _ahead(seq, one.next)) <= 0:
            if ahead <= -_FAR:
                self._give_up(one)
                self._call(
                    t,
                    one.reader.gap,
                    one.side,
                    "a connection was opened again, and its start was not captured",
                )
                one.next = None
            elif not _acks_unseen(one, one.ack):
                self._deliver(one, seq, t, payload, cut)
                self._catch_up(one)
                return
        self._keep(one, seq, _Pending(t, payload, cut, one.ack))

    def _keep(self, one: _Direction, seq: int, new: _Pending) -> None:
        """Of two segments with one seq, the longer is kept."""
        if not one.pending:
            one.origin = seq
        old = one.pending.get(seq)
        if old is None:
            heapq.heappush(one.order, _ahead(seq, one.origin))
            self._bytes += len(new.payload) + _OVERHEAD_BYTES
            one.pending[seq] = new
        else:
            self.copies += 1
            if len(new.payload) > len(old.payload):
                self._bytes += len(new.payload) - len(old.payload)
                one.pending[seq] = new
        if one not in self._waiting:
            self._waiting[one] = None
            one.since = new.t

    def _deliver(self, one: _Direction, seq: int, t: float, payload: bytes, cut: int) -> None:
        known = -_ahead(seq, one.next or 0)
        if known >= len(payload) + cut:
            self.copies += 1
            return
        one.next = (seq + len(payload) + cut) & _WRAP
        one.t = max(t, one.t)
        if known < len(payload):
            one.size += len(payload) - known
            self._call(one.t, one.give, payload[known:], size=len(payload))
        if cut:
            self._call(one.t, one.reader.gap, one.side, "packets were cut short by the snap length")

    def _catch_up(self, one: _Direction) -> None:
        # What one direction yields may be what the other was waiting for.
        while self._drain(one) | self._drain(one.peer):
            pass
        self._release()

    def _give_up(self, one: _Direction) -> None:
        self._drain(one, give_up=True)
        self._drain(one.peer, give_up=True)
        self._release()

    def _drain(self, one: _Direction, give_up: bool = False) -> bool:
        """Delivers what is pending and in order. True if there was any."""
        pending = one.pending
        before = len(pending)
        if not pending or (one.next is None and not give_up):
            return False
        while pending:
            t, payload, cut, ack = pending[seq := one.lowest()]
            has_hole = one.next is not None and _ahead(seq, one.next) > 0
            if not give_up:
                if has_hole or _acks_unseen(one, ack):
                    return len(pending) < before
                # It comes after what it answers.
                t = max(t, one.peer.t) if ack == one.peer.next else t
            if has_hole:
                self._call(max(t, one.t), one.reader.gap, one.side, _MISSING)
            if has_hole or one.next is None:
                one.next = seq
            self._bytes -= len(payload) + _OVERHEAD_BYTES
            del pending[seq]
            heapq.heappop(one.order)
            self._deliver(one, seq, t, payload, cut)
        del self._waiting[one]
        return True

    def _begin(self, one: _Direction) -> None:
        """With no SYN, the lowest seq that has come is the first."""
        one.next = one.lowest()
        self._catch_up(one)

    def _call(self, t: float, method: Callable[..., None], *args: Any, size: int = 0) -> None:
        if self._waiting or self._held:
            self._bytes += size + _OVERHEAD_BYTES
            heapq.heappush(self._held, (t, next(self._order), method, args, size + _OVERHEAD_BYTES))
        else:
            method(t, *args)

    def _release(self) -> None:
        limit = next(iter(self._waiting)).since if self._waiting else inf
        held = self._held
        while held and held[0][0] < limit:
            t, _, method, args, size = heapq.heappop(held)
            self._bytes -= size
            method(t, *args)

    def sweep(self, t: float) -> None:
        """Ends the waits that have run out by this time."""
        self._next_sweep = t + _SWEEP_S
        for one in list(self._waiting):
            waited_s = abs(t - one.since) if one.pending else 0
            if one.next is None and waited_s > START_WAIT_S:
                self._begin(one)
            elif waited_s > HOLE_WAIT_S or self._bytes > MAX_WAITING_BYTES:
                self._give_up(one)
        self._release()
        while self._ended:
            one, ended = next(iter(self._ended.items()))
            if t - ended < LINGER_S:
                break
            self._close(ended, one)

    def _close(self, t: float, one: _Direction) -> None:
        self._ended.pop(one.peer if one.side else one, None)
        for side in (one, one.peer):
            self._give_up(side)
            self._directions.pop(side.key, None)
            while side.aliases:
                self._aliases.pop(side.aliases.pop(), None)
            if _acks_unseen(side.peer, side.peer.ack):
                self._call(side.t, side.reader.gap, side.side, _MISSING)
        is_new = one.isn is not None or one.peer.isn is not None
        had_time = t - one.opened > _ANSWER_S or is_new
        is_one_way = had_time and not (one.was_seen and one.peer.was_seen)
        self._call(
            max(t, one.t, one.peer.t), one.reader.close, one.connection_bytes, is_one_way, is_new
        )

    def finish(self, t: float) -> None:
        for one in list(self._waiting):
            self._give_up(one)
        for one in list(self._directions.values()):
            if one.key in self._directions:
                self._close(t, one)
        self._release()
