"""Packets to events: puts the stages together, and says what the capture could show."""

from collections.abc import Iterable, Iterator
from itertools import count
from operator import itemgetter

from ...events import MAX_TIME, Coverage, Event, Note, Packets, Replies, Source, Started, Stopped
from .arrivals import PAUSE_S, Arrival
from .link import Dissector, Packet
from .message_events import MessageEvents
from .peers import Peers
from .proxies import Proxies
from .stream import Stream
from .tcp import Reassembler

KEPT_UDP_PORTS = 10
_LAST_TIME = MAX_TIME - 1.0
_SOURCES = (Source.CAPTURE,)
_time = itemgetter(0)


def _with_sane_times(packets: list[Packet], now: float) -> Iterator[Packet]:
    for t, link_type, data in packets:
        now = t if 0 <= t < _LAST_TIME else now
        yield now, link_type, data


class _Decoder:
    def __init__(self, namespace: str | None) -> None:
        self._namespace = namespace
        self._messages = MessageEvents(namespace)
        # Every stage adds to this one list.
        self._events = self._messages.events
        self._dissector = Dissector()
        self._proxies = Proxies(self._events)
        self._reassembler = Reassembler(self._open_stream)
        self._serials = count(1)
        self._named_link_types: set[int] = set()
        self._start: float | None = None
        self._claimed: Replies | None = None
        # The time of the latest event that was handed out, of the latest packet, and since then.
        self._shown_t = 0.0
        self._now = 0.0
        self._idle_s = 0.0

    def _open_stream(self, first: str, second: str) -> Stream:
        return Stream(Peers(next(self._serials), first, second), self._messages, self._proxies)

    def feed(self, arrival: Arrival) -> list[Event]:
        opening: list[Event] = []
        if not isinstance(arrival, list):
            self._proxies.call(self._now, lambda _t: self._events.append(arrival))
        elif arrival:
            packets = self._advance_clock(arrival)
            if self._start is None:
                self._start = self._shown_t = packets[0][0]
                opening.append(Started(self._start, Source.CAPTURE, namespace=self._namespace))
            self._reassembler.feed(self._dissector.segments(packets))
            self._name_unknown_link_types()
            self._proxies.release(self._now)
        else:
            self._idle_s += PAUSE_S
            self._reassembler.sweep(self._now + self._idle_s)
            self._proxies.release(self._now + self._idle_s)
        return opening + self._take_events()

    def finish(self) -> list[Event]:
        self._reassembler.finish(self._now)
        self._proxies.finish(self._now)
        if self._proxies.has_broker_traffic:
            self._messages.celery_events.report(self._now, is_last=True)
        events = self._take_events()
        if self._claimed is None:
            events.append(
                Coverage(
                    self._now,
                    Source.CAPTURE,
                    commands=False,
                    deliveries="unknown",
                    replies="none",
                    sources=_SOURCES,
                )
            )
        return [*events, self._account(), Stopped(self._now, Source.CAPTURE)]

    def _advance_clock(self, packets: list[Packet]) -> list[Packet]:
        """Returns the packets, with any impossible time replaced by the one before it."""
        # Sorting times that are nearly in order is faster than min and max.
        times = sorted(map(_time, packets))
        latest = times[-1]
        if times[0] < 0 or latest >= _LAST_TIME:
            packets = list(_with_sane_times(packets, self._now))
            latest = max(map(_time, packets))
        self._now = max(self._now, latest)
        self._idle_s = 0.0
        return packets

    def _name_unknown_link_types(self) -> None:
        unknown = self._dissector.unknown_link_types
        for link_type in sorted(unknown - self._named_link_types):
            self._named_link_types.add(link_type)
            text = (
                f"Packets of link type {link_type} were skipped. Capture on an Ethernet "
                "interface, or with -i any."
            )
            self._events.append(Note(self._now, Source.CAPTURE, "link", text))

    def _take_events(self) -> list[Event]:
        events = [*self._new_coverage(), *self._events]
        self._events.clear()
        if events:
            self._shown_t = events[-1].t
        return events

    def _new_coverage(self) -> Iterator[Coverage]:
        """Nothing is claimed before there is broker traffic, and less after unreadable packets."""
        replies: Replies = "partial" if self._dissector.unreadable else "complete"
        if self._proxies.has_broker_traffic and replies != self._claimed:
            self._claimed = replies
            yield Coverage(
                self._shown_t,
                Source.CAPTURE,
                commands=True,
                deliveries="observed",
                replies=replies,
                sources=_SOURCES,
            )

    def _account(self) -> Packets:
        dissector = self._dissector
        udp_ports = dissector.udp_ports.most_common(KEPT_UDP_PORTS)
        return Packets(
            self._now,
            Source.CAPTURE,
            read=dissector.read,
            copies=self._reassembler.copies,
            translated_connections=self._reassembler.translated_connections,
            tunnelled=dict(dissector.tunnelled),
            skipped=dict(dissector.skipped),
            unreadable=dissector.unreadable,
            udp_ports={str(port): packets for port, packets in udp_ports},
        )


def decode(arrivals: Iterable[Arrival], namespace: str | None = None) -> Iterator[list[Event]]:
    """Yields the events of each arrival."""
    decoder = _Decoder(namespace)
    yield from map(decoder.feed, arrivals)
    yield decoder.finish()
