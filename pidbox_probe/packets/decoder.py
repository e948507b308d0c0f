"""Packets to events. A connection's protocol is told by its bytes, never by its port."""

import re
from collections.abc import Iterable, Iterator
from itertools import count

from ..events import MAX_TIME, Connection, Coverage, Event, Gap, Note, Started, Stopped
from . import link
from .amqp import AmqpConnection
from .files import PAUSE_S, Arrival
from .frames import next_frame
from .redis import RedisConnection
from .resp import ARRAY_START
from .sightings import Peers, Sightings
from .tcp import Reassembler

# A stream that shows neither protocol in this many bytes is left alone.
MAX_UNIDENTIFIED_BYTES = 32 * 2**20
_LAST_TIME = MAX_TIME - 1.0
_TLS_RECORD = re.compile(rb"[\x14-\x17]\x03[\x00-\x04][\x00-\x48]")
_OTHER_PROTOCOL = re.compile(rb"SSH-|HTTP/1|(?:GET|POST|PUT|HEAD) /|PRI \* HTTP")


class _Stream:
    """Reads one TCP connection."""

    def __init__(self, peers: Peers, sightings: Sightings) -> None:
        self._peers, self._sightings = peers, sightings
        self._protocol: str | None = None
        self._meaning: AmqpConnection | RedisConnection | None = None
        self._unread = [b"", b""]
        self._bytes = self._tls_records = 0
        self._gap_until = 0.0
        self._early_gap: Gap | None = None

    def data(self, t: float, side: int, data: bytes) -> None:
        self._bytes += len(data)
        if self._meaning:
            self._meaning.sides[side].feed(t, data)
        elif self._protocol is None:
            self._identify(t, side, data)

    def _identify(self, t: float, side: int, new: bytes) -> None:
        data = self._unread[side] + new
        keep_from, is_amqp = next_frame(data)
        array = ARRAY_START.search(data)
        if self._bytes == len(new) and _OTHER_PROTOCOL.match(data):
            self._protocol = "other"
        elif is_amqp or array:
            is_amqp = is_amqp and not (array and array.start() < keep_from)
            self._protocol, kind = (
                ("amqp", AmqpConnection) if is_amqp else ("redis", RedisConnection)
            )
            self._meaning = kind(self._peers, self._sightings, self._on_damage)
            if self._early_gap:
                self._sightings.events.append(self._early_gap)
            self._meaning.sides[1 - side].feed(t, self._unread[1 - side])
            self._meaning.sides[side].feed(t, data)
        else:
            self._tls_records += bool(_TLS_RECORD.match(new))
            if self._tls_records >= 3 or self._bytes > MAX_UNIDENTIFIED_BYTES:
                self._protocol = "tls" if self._tls_records else "other"
        self._unread[side] = (
            b"" if self._protocol else data[max(min(keep_from, len(data) - 20), 0) :]
        )

    def _on_damage(self, t: float, reason: str) -> None:
        # One gap a second is enough for a stream that is damaged throughout.
        if t > self._gap_until:
            self._gap_until = min(t + 1, MAX_TIME)
            self._sightings.events.append(Gap(t, "capture", reason, until=self._gap_until))

    def gap(self, t: float, side: int, reason: str) -> None:
        if self._meaning:
            self._meaning.gap(side)
            self._on_damage(t, reason)
        else:
            self._unread[side] = b""
            self._early_gap = Gap(
                self._early_gap.t if self._early_gap else t, "capture", reason, until=t
            )

    def end(self, t: float) -> None:
        if self._meaning:
            self._meaning.end(t)

    def close(self, t: float) -> None:
        peers, events = self._peers, self._sightings.events
        protocol = self._protocol or ("tls" if self._tls_records else "other")
        if self._protocol is None and protocol == "other" and self._early_gap:
            # Too little of it was captured to tell that it was not a broker's.
            events.append(self._early_gap)
        if self._bytes:
            counts = (
                self._bytes,
                peers.control_bytes,
                peers.publishes,
                peers.deliveries,
                peers.acks,
            )
            events.append(
                Connection(
                    t,
                    "capture",
                    peers.client,
                    peers.server,
                    protocol,
                    *counts,
                    tuple(peers.workers),
                )
            )


def decode(arrivals: Iterable[Arrival], namespace: str | None = None) -> Iterator[list[Event]]:
    """Yields the events of each arrival."""
    sightings, serials = Sightings(namespace), count(1)
    streams = Reassembler(
        lambda first, second: _Stream(Peers(next(serials), first, second), sightings)
    )
    events, unknown_links = sightings.events, set[int]()
    find_segment, feed = link.segment, streams.feed
    now = idle_s = 0.0
    has_started = False
    for packets in arrivals:
        if not isinstance(packets, list):
            events.append(packets)
            packets = []
        elif packets:
            idle_s = 0.0
        else:
            idle_s += PAUSE_S
            streams.sweep(now + idle_s)
        for t, link_type, data in packets:
            if now < t < _LAST_TIME:
                now = t
            elif not 0 <= t < _LAST_TIME:
                t = now
            if not has_started:
                has_started = True
                events.append(Started(t, "capture", "", "", namespace))
                events.append(Coverage(t, "capture", True, "observed", "complete", ("capture",)))
            if segment := find_segment(link_type, data):
                feed(t, segment)
            elif link_type not in link.LINK_TYPES and link_type not in unknown_links:
                unknown_links.add(link_type)
                text = (
                    f"Packets of link type {link_type} were skipped. Capture on an Ethernet "
                    "interface, or with -i any."
                )
                events.append(Note(t, "capture", "link", text))
        yield events[:]
        events.clear()
    streams.finish(now)
    yield [*events, Stopped(now, "capture")]
