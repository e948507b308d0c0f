"""Packets to events. A connection's protocol is told by its bytes, never by its port."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from operator import itemgetter

from ...events import MAX_TIME, Connection, Coverage, Event, Gap, Note, Started, Stopped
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
_time, _link_type = itemgetter(0), itemgetter(1)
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
        self.sinks: list[Callable[[float, bytes], None]] = [
            partial(self._identify, side) for side in (0, 1)
        ]

    def _identify(self, side: int, t: float, new: bytes) -> None:
        if self._protocol:
            return
        self._bytes += len(new)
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
            self.sinks = [one.feed for one in self._meaning.sides]
            self.sinks[1 - side](t, self._unread[1 - side])
            self.sinks[side](t, data)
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

    def close(self, t: float, total_bytes: int) -> None:
        peers, events = self._peers, self._sightings.events
        protocol = self._protocol or ("tls" if self._tls_records else "other")
        if self._protocol is None and protocol == "other" and self._early_gap:
            # Too little of it was captured to tell that it was not a broker's.
            events.append(self._early_gap)
        if total_bytes:
            counts = (peers.control_bytes, peers.publishes, peers.deliveries, peers.acks)
            ends, workers = (peers.client, peers.server), tuple(peers.workers)
            events.append(Connection(t, "capture", *ends, protocol, total_bytes, *counts, workers))


def _with_sane_times(packets: list[link.Packet], now: float) -> Iterator[link.Packet]:
    for t, link_type, data in packets:
        now = t if 0 <= t < _LAST_TIME else now
        yield now, link_type, data


def decode(arrivals: Iterable[Arrival], namespace: str | None = None) -> Iterator[list[Event]]:
    """Yields the events of each arrival."""
    sightings, serials = Sightings(namespace), count(1)
    streams = Reassembler(
        lambda first, second: _Stream(Peers(next(serials), first, second), sightings)
    )
    events, unknown_links = sightings.events, set[int]()
    now = idle_s = 0.0
    has_started = False
    for packets in arrivals:
        if not isinstance(packets, list):
            events.append(packets)
        elif not packets:
            idle_s += PAUSE_S
            streams.sweep(now + idle_s)
        else:
            times = sorted(map(_time, packets))
            if times[0] < 0 or (latest := times[-1]) >= _LAST_TIME:
                packets = list(_with_sane_times(packets, now))
                latest = max(map(_time, packets))
            now, idle_s = max(now, latest), 0.0
            if not has_started:
                has_started, t = True, packets[0][0]
                events.append(Started(t, "capture", "", "", namespace))
                events.append(Coverage(t, "capture", True, "observed", "complete", ("capture",)))
            streams.feed(segments := link.segments(packets))
            for link_type in map(_link_type, packets) if len(segments) < len(packets) else ():
                if link_type not in link.LINK_TYPES and link_type not in unknown_links:
                    unknown_links.add(link_type)
                    text = (
                        f"Packets of link type {link_type} were skipped. Capture on an Ethernet "
                        "interface, or with -i any."
                    )
                    events.append(Note(now, "capture", "link", text))
        yield events[:]
        events.clear()
    streams.finish(now)
    yield [*events, Stopped(now, "capture")]
