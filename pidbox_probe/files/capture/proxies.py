"""Of the two legs of a proxied connection, only the one that reaches the broker is read.

A proxy such as docker-proxy or HAProxy ends one TCP connection and opens another, so the two legs
share no sequence number, only their bytes. Equal bytes alone prove nothing: every worker gets the
same broadcast, and two workers with one name may send the same reply. But some publishes are
unique, because they hold a UUID or a timestamp. If most of the unique publishes that go to one
address then go to another, the first address is a proxy, and every connection to it is left out.

That evidence comes a moment after the first bytes that it is about. So bytes wait here in a queue:
they are searched for evidence as they go in, and read or left out as they come out. Most captures
show one broker address. They can hold no proxy, and after their first moments nothing waits.

A Redis server repeats every publish to its replicas, so those connections are left out too.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from ...bounded import Recent
from ...events import Event, Gap, Note, Source

# Celery's heartbeats, which are evidence, come this often.
WAIT_S = 2.0
MAX_WAITING_BYTES = 16 * 2**20
# One publish at two addresses may be a client's retry at another node of a cluster.
MIN_REPEATED_PUBLISHES = 2
_MAX_ADDRESSES = 1000
_REMEMBERED_PUBLISHES = 10_000
# The legs may cut a long publish in different places, so only its start is compared.
_COMPARED_BYTES = 1000
_OVERHEAD_BYTES = 200

_AMQP_PUBLISH = re.compile(rb"\x01..\0\0..\0\x3c\0\x28\0\0", re.DOTALL)
_AMQP_REPLY = re.compile(rb".reply\.", re.DOTALL)
_UNIQUE = re.compile(rb"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-|timestamp")
_REDIS_PUBLISH = re.compile(rb"\*3\r\n\$(?:7\r\nPUBLISH|5\r\nLPUSH)\r\n")
# kombu gives each message that it publishes a new UUID.
_DELIVERY_TAG = re.compile(rb'"delivery_tag": ?"([0-9a-f-]{36})"')
# A replica says this as it connects, and then once a second.
_REPLICA_SPEAKS = b"\r\n$8\r\nREPLCONF\r\n"

# Why a connection was left out. It stands for its protocol in the `Connection` event.
PROXIED = "proxied"
REPLICATION = "replication"

Sink = Callable[[float, bytes], None]


def _unique_publishes(protocol: str, data: bytes) -> Iterator[int]:
    """A hash of each publish in these bytes that no other client could have made."""
    if protocol == "amqp":
        for publish in _AMQP_PUBLISH.split(data)[1:]:
            start = publish[:_COMPARED_BYTES]
            if _UNIQUE.search(start) and not _AMQP_REPLY.match(start):
                yield hash(start)
    else:
        for publish in _REDIS_PUBLISH.split(data)[1:]:
            if tag := _DELIVERY_TAG.search(publish):
                yield hash(tag[1])


class Leg:
    """One connection. `addresses` has its two `ends`, and what NAT made of them."""

    def __init__(self, first: str, second: str) -> None:
        self.ends = [first, second]
        self.addresses = {first, second}
        self.protocol = ""
        self.was_read = False
        self.left_out_as: str | None = None
        self.first_publish_t: float | None = None
        self.has_other_leg = False


@dataclass
class _Server:
    """An address, with the unique publishes that went to it, and those that went on from it."""

    publishes: int = 0
    repeated: int = 0


class Proxies:
    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._is_waiting = False
        self._wait_until = -inf
        # By leg: its list of sinks, and what that held before its readers were put there.
        self._bypassed: dict[Leg, tuple[list[Sink], list[Sink]]] = {}
        # By protocol: the addresses that all connections have in common.
        self._common: dict[str, set[str]] = {}
        # Time, weight in bytes, method and arguments.
        self._queue: deque[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = deque()
        self._bytes = 0
        # By hash: when it was last seen, on which leg, and from which side.
        self._publishes: Recent[int, tuple[float, Leg, int]] = Recent(_REMEMBERED_PUBLISHES)
        self._servers: Recent[str, _Server] = Recent(_MAX_ADDRESSES)
        self._read_addresses: Recent[str, None] = Recent(_MAX_ADDRESSES)
        self._has_two_way_leg = False
        self._one_way_leg: Leg | None = None
        # By the address of a proxy: the address that it leads to.
        self._proxies: Recent[str, str] = Recent(_MAX_ADDRESSES)

    def add(self, t: float, leg: Leg, protocol: str) -> None:
        """Takes in a connection that has turned out to be a broker's."""
        leg.protocol = protocol
        if protocol not in self._common:
            self._common[protocol] = set(leg.ends)
            self._wait(t + WAIT_S)
        self.compare_addresses(leg)
        if not self._is_waiting:
            self._mark_read(leg)

    def compare_addresses(self, leg: Leg) -> None:
        """Bytes wait from the moment that no one address can be the broker of all connections."""
        if leg.protocol:
            self._common[leg.protocol] &= leg.addresses
            if not self._common[leg.protocol]:
                self._wait(inf)

    def call(self, t: float, method: Callable[..., None], *args: Any, size: int = 0) -> None:
        """Calls the method after all that came before it."""
        if not self._is_waiting:
            method(t, *args)
            return
        self._bytes += size + _OVERHEAD_BYTES
        self._queue.append((t, size + _OVERHEAD_BYTES, method, args))
        self.release(t)

    def sinks(self, leg: Leg, readers: Sequence[Sink]) -> list[Sink]:
        """By side: what takes the leg's bytes on their way to its readers."""
        sinks: list[Sink] = []

        def take(side: int, t: float, data: bytes) -> None:
            read = readers[side]
            if leg.protocol == "redis" and data.startswith(_REPLICA_SPEAKS, 2):
                leg.left_out_as = REPLICATION
            if self._is_waiting:
                for publish in _unique_publishes(leg.protocol, data):
                    self._on_publish(t, leg, side, publish)
                self.call(t, self._read_or_leave_out, leg, data, read, size=len(data))
            elif not leg.left_out_as:
                if leg.protocol == "amqp":
                    # There is nothing to look for until bytes wait again, so step out of the way.
                    self._bypassed[leg] = (sinks, sinks.copy())
                    sinks[:] = readers
                read(t, data)

        sinks += [partial(take, side) for side in (0, 1)]
        return sinks

    def _wait(self, until: float) -> None:
        self._wait_until = max(self._wait_until, until)
        self._is_waiting = True
        while self._bypassed:
            _, (sinks, ours) = self._bypassed.popitem()
            sinks[:] = ours

    def release(self, now: float) -> None:
        """Ends the waits that have run out by this time."""
        is_over = now >= self._wait_until
        queue = self._queue
        while queue and (
            is_over or abs(now - queue[0][0]) >= WAIT_S or self._bytes > MAX_WAITING_BYTES
        ):
            t, size, method, args = queue.popleft()
            self._bytes -= size
            method(t, *args)
        if is_over:
            self._is_waiting = False

    def _on_publish(self, t: float, leg: Leg, side: int, publish: int) -> None:
        address = leg.ends[1 - side]
        server = self._servers.get(address) or self._servers.put(address, _Server())
        server.publishes += 1
        if leg.first_publish_t is None:
            leg.first_publish_t = t
        earlier = self._publishes.get(publish)
        self._publishes[publish] = (t, leg, side)
        if earlier is None:
            return
        earlier_t, earlier_leg, earlier_side = earlier
        earlier_address = earlier_leg.ends[1 - earlier_side]
        if earlier_address not in leg.addresses and t - earlier_t <= WAIT_S:
            self._on_repeated(t, earlier_leg, proxy=earlier_address, broker=address)

    def _on_repeated(self, t: float, leg: Leg, proxy: str, broker: str) -> None:
        leg.has_other_leg = True
        server = self._servers.get(proxy)
        if server is None or proxy in self._proxies or self._proxies.get(broker) == proxy:
            return
        server.repeated += 1
        if server.repeated < MIN_REPEATED_PUBLISHES or 2 * server.repeated <= server.publishes:
            return
        self._proxies[proxy] = broker
        text = (
            f"{proxy} is a proxy for {broker}, and the capture holds both of its sides. The "
            f"connections to {proxy} were left out as copies."
        )
        if proxy in self._read_addresses:
            text += (
                " This was noticed late, so earlier messages that passed through both are counted "
                "twice."
            )
        self._events.append(Note(t, Source.CAPTURE, "proxy", text))

    def _read_or_leave_out(self, t: float, leg: Leg, data: bytes, read: Sink) -> None:
        if self._ends_at_a_proxy(leg):
            leg.left_out_as = PROXIED
        if leg.left_out_as:
            return
        if not leg.was_read:
            self._mark_read(leg)
        read(t, data)

    def _mark_read(self, leg: Leg) -> None:
        leg.was_read = True
        for address in leg.ends:
            self._read_addresses[address] = None

    def _ends_at_a_proxy(self, leg: Leg) -> bool:
        proxies = self._proxies
        for address in leg.addresses if proxies else ():
            if address in proxies:
                # Docker serves one published port by a proxy for some clients, and by NAT for
                # others. A connection that NAT took to the broker has no second leg.
                return proxies[address] not in leg.addresses
        return False

    def close(self, t: float, leg: Leg, is_one_way: bool, has_deliveries: bool) -> None:
        self._bypassed.pop(leg, None)
        if not is_one_way:
            self._has_two_way_leg = True
        elif has_deliveries and not leg.left_out_as:
            self._one_way_leg = leg
        if leg.left_out_as == PROXIED and leg.first_publish_t is not None and not leg.has_other_leg:
            reason = "a connection to a proxy was left out, and its other leg was not captured"
            self._events.append(Gap(leg.first_publish_t, Source.CAPTURE, reason, until=t))

    def finish(self, t: float) -> None:
        self.release(inf)
        # A filter on the broker's port lets through only the answers of a redirected leg. Those
        # hold no publish, so there is no evidence either way.
        if self._one_way_leg and self._has_two_way_leg:
            text = (
                f"Only one direction of {' -> '.join(self._one_way_leg.ends)} was captured. If it "
                "is redirected to a sidecar whose own connection is here too, its deliveries count "
                "twice. Capture on the outer interface alone, such as with -i eth0."
            )
            self._events.append(Note(t, Source.CAPTURE, "legs", text))

    @property
    def has_broker_traffic(self) -> bool:
        return bool(self._common)
