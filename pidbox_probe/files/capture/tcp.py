"""TCP segments to ordered bytes, with a gap wherever some are missing.

A direction *waits* while it has a hole, while it answers bytes that were not seen yet, and briefly
at its first bytes if its SYN was not seen. While any waits, the bytes of all others are held back
too, so that a reader sees a message before what it caused.
"""

import heapq
from collections.abc import Callable, Iterable
from itertools import count
from math import inf
from typing import Any, Protocol

from . import link
from .link import ACK, FIN, RST, SYN, Segment

MAX_CONNECTIONS = 50_000
MAX_WAITING_BYTES = 16 * 2**20
HOLE_WAIT_S = 3.0
START_WAIT_S = 0.1
# Retransmissions may follow a FIN.
LINGER_S = 5.0
_SWEEP_S = 0.05
_WRAP, _HALF = 2**32 - 1, 2**31
_FAR = 2**28
_OVERHEAD = 200
_IS_ORDINARY = [flags & (SYN | ACK | FIN | RST) == ACK for flags in range(256)]
_MISSING = "packets are missing from the capture"


class Reader(Protocol):
    """Takes one connection's bytes. Side 0 is the one that was seen first."""

    # By side. A reader may change them as it learns what the bytes are.
    sinks: list[Callable[[float, bytes], None]]

    def gap(self, t: float, side: int, reason: str) -> None: ...
    def end(self, t: float) -> None: ...
    def close(self, t: float, total_bytes: int) -> None: ...


class _Direction:
    __slots__ = (
        *("key", "reader", "side", "peer", "next", "isn", "ack"),
        *("pending", "order", "origin", "t", "since", "size"),
    )
    peer: "_Direction"

    def __init__(self, key: bytes, reader: Reader, side: int) -> None:
        self.key, self.reader, self.side = key, reader, side
        self.next: int | None = None
        self.isn: int | None = None
        self.ack: int | None = None
        # By seq: time, payload, bytes cut off, ack.
        self.pending: dict[int, tuple[float, bytes, int, int | None]] = {}
        # A heap of the pending seqs, each as its distance from the first that had to wait.
        self.order: list[int] = []
        self.t = self.since = 0.0
        self.size = self.origin = 0

    def lowest(self) -> int:
        return (self.origin + self.order[0]) & _WRAP

    def give(self, t: float, data: bytes) -> None:
        self.reader.sinks[self.side](t, data)


def _ahead(seq: int, of: int) -> int:
    return ((seq - of + _HALF) & _WRAP) - _HALF


def _acks_unseen(one: _Direction, ack: int | None) -> bool:
    # A FIN is acked as one byte.
    return ack is not None and one.peer.next is not None and 1 < ack - one.peer.next & _WRAP < _FAR


class Reassembler:
    def __init__(self, open_reader: Callable[[str, str], Reader]) -> None:
        self._open_reader = open_reader
        self._directions: dict[bytes, _Direction] = {}
        self._waiting: dict[_Direction, None] = {}
        self._ended: dict[_Direction, float] = {}
        self._held: list[tuple[float, int, Callable[..., None], tuple[Any, ...], int]] = []
        self._order = count()
        self._bytes = 0
        self._next_sweep = 0.0

    def feed(self, segments: Iterable[Segment]) -> None:
        # Until then, no wait runs out and nothing is held back.
        directions, calm_until = self._directions, -inf
        for t, key, seq, ack, flags, payload, cut in segments:
            one = directions.get(key)
            if (
                t < calm_until
                and one is not None
                and seq == one.next
                and _IS_ORDINARY[flags]
                and (ack == one.peer.next or not _acks_unseen(one, ack))
                and not cut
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

    def _on_segment(
        self, t: float, key: bytes, seq: int, ack: int, flags: int, payload: bytes, cut: int
    ) -> None:
        one = self._directions.get(key)
        if flags & SYN:
            one, seq = self._on_syn(t, one or self._open(t, key), seq), (seq + 1) & _WRAP
        elif one is None:
            if not (payload or cut):
                return
            one = self._open(t, key)
        if flags & ACK:
            one.ack = ack
        if (payload or cut) and not flags & RST:
            self._on_payload(t, one, seq, payload, cut)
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
        one, peer = _Direction(key, reader, 0), _Direction(back, reader, 1)
        one.peer, peer.peer = peer, one
        self._directions[back] = peer
        self._directions[key] = one
        return one

    def _on_syn(self, t: float, one: _Direction, isn: int) -> _Direction:
        if one.isn != isn:
            fits = all(0 < _ahead(seq, isn) < _FAR for seq in one.pending)
            if one.next is not None or not fits:
                # The port is in use again.
                self._close(t, one)
                one = self._open(t, one.key)
            one.isn, one.next = isn, (isn + 1) & _WRAP
            self._catch_up(one)
        return one

    def _on_payload(self, t: float, one: _Direction, seq: int, payload: bytes, cut: int) -> None:
        if one.next is not None and (ahead := _ahead(seq, one.next)) <= 0:
            if ahead <= -_FAR:
                self._give_up(one)
                self._call(t, one.reader.gap, one.side, "a connection began again, unseen")
                one.next = None
            elif not _acks_unseen(one, one.ack):
                self._deliver(one, seq, t, payload, cut)
                self._catch_up(one)
                return
        if not one.pending:
            one.origin = seq
        if (old := one.pending.get(seq)) is None:
            heapq.heappush(one.order, _ahead(seq, one.origin))
        if old is None or len(payload) > len(old[1]):
            self._bytes += len(payload) - len(old[1]) if old else len(payload) + _OVERHEAD
            one.pending[seq] = (t, payload, cut, one.ack)
        if one not in self._waiting:
            self._waiting[one], one.since = None, t

    def _deliver(self, one: _Direction, seq: int, t: float, payload: bytes, cut: int) -> None:
        known = -_ahead(seq, one.next or 0)
        if known >= len(payload) + cut:
            return
        one.next, one.t = (seq + len(payload) + cut) & _WRAP, max(t, one.t)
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
        pending, before = one.pending, len(one.pending)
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
            self._bytes -= len(payload) + _OVERHEAD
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
            self._bytes += size + _OVERHEAD
            heapq.heappush(self._held, (t, next(self._order), method, args, size + _OVERHEAD))
        else:
            method(t, *args)

    def _release(self) -> None:
        limit, held = next(iter(self._waiting)).since if self._waiting else inf, self._held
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
            if _acks_unseen(side.peer, side.peer.ack):
                self._call(side.t, side.reader.gap, side.side, _MISSING)
        self._call(max(t, one.t, one.peer.t), one.reader.close, one.size + one.peer.size)

    def finish(self, t: float) -> None:
        for one in list(self._waiting):
            self._give_up(one)
        for one in list(self._directions.values()):
            if one.key in self._directions:
                self._close(t, one)
        self._release()
