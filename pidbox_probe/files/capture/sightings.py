"""Messages in a capture to events, the same for AMQP and Redis."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from msgspec.structs import replace

from ...bounded import Recent
from ...events import Command, Delivery, Event, Reply, Undecoded
from ...protocol import celeryev, pidbox
from ...protocol.messages import Message

# A message as its transport carries it.
Wire = TypeVar("Wire", bound=Hashable)
# How long after a message its copies are taken to be the same one, for the caller's timeout.
_FRESH_S = 1.0


class Peers:
    """The two ends of a connection, and its counts. Which end is the client may show late."""

    def __init__(self, serial: int, first: str, second: str) -> None:
        self.serial, self._ends = serial, (first, second)
        # Until the traffic tells, the higher port is the likelier client.
        self.client_side = int(int(first.rpartition(":")[2]) < int(second.rpartition(":")[2]))
        self.control_bytes = self.publishes = self.deliveries = self.acks = 0
        self.workers: dict[str, None] = {}

    @property
    def client(self) -> str:
        return self._ends[self.client_side]

    @property
    def server(self) -> str:
        return self._ends[1 - self.client_side]

    def note_worker(self, name: str) -> None:
        if len(self.workers) < 10:
            self.workers[name] = None


class Sightings:
    """Each copy of a message has the same bytes, so it is `read` and decoded once.

    The time, the message and its size on the wire come last, as AMQP learns them last.
    """

    def __init__(self, namespace: str | None) -> None:
        self.events: list[Event] = []
        self.namespaces: Recent[str, None] = Recent(100)
        self._only = namespace
        self._commands: Recent[int, Command | Undecoded] = Recent(256)
        self._replies: Recent[int, Reply | Undecoded] = Recent(256)
        self._heartbeats: Recent[int, None] = Recent(4096)

    def wants(self, namespace: str) -> bool:
        if namespace not in self.namespaces:
            self.namespaces.put(namespace, None)
        return self._only in (None, namespace)

    def published(
        self,
        namespace: str,
        read: Callable[[Wire], Message],
        peers: Peers,
        via: str,
        direct: bool,
        t: float,
        wire: Wire,
        size: int,
    ) -> None:
        peers.control_bytes += size
        event = copy = pidbox.command(
            t, "capture", namespace, read(wire), via=via, client=peers.client
        )
        if isinstance(event, Command):
            # A copy does not show who sent it, unless its body does.
            sender = event.sender if event.method == "hello" else None
            copy = replace(event, client=None, sender=sender)
            event = replace(event, direct=True) if direct else event
        self._commands.put(hash((namespace, wire)), copy)
        self.events.append(event)

    def delivered(
        self,
        namespace: str,
        read: Callable[[Wire], Message],
        peers: Peers,
        via: str,
        worker: str | None,
        t: float,
        wire: Wire,
        size: int,
    ) -> None:
        peers.control_bytes += size
        event = self._commands.get(key := hash((namespace, wire)))
        if event is None or t - event.t > _FRESH_S:
            event = self._commands.put(key, pidbox.command(t, "delivery", namespace, read(wire)))
        event, client = replace(event, t=t, source="delivery", via=via), peers.client
        if isinstance(event, Command):
            self.events.append(
                Delivery(t, "capture", worker or client, event, bool(worker), client)
            )
        else:
            self.events.append(event)

    def replied(
        self,
        namespace: str,
        read: Callable[[Wire], Message],
        peers: Peers,
        published: bool,
        t: float,
        wire: Wire,
        size: int,
    ) -> None:
        peers.control_bytes += size
        # RabbitMQ may reorder the headers, so a reply's copy has other bytes.
        message = read(wire)
        key = hash((namespace, message.body, str(message.content_type), message.mark()))
        event = self._replies.get(key) or self._replies.put(
            key, pidbox.reply(t, "delivery", namespace, message)
        )
        if not published:
            event = replace(event, t=t, via=peers.client)
        elif isinstance(event, Reply):
            event = replace(event, t=t, source="capture", client=peers.client)
            peers.note_worker(event.worker)
        else:
            event = replace(event, t=t, source="capture")
        self.events.append(event)

    def worker_event(
        self, read: Callable[[Wire], Message], published: bool, t: float, wire: Wire, _size: int
    ) -> None:
        if hash(wire) not in self._heartbeats:
            self._heartbeats.put(hash(wire), None)
            if news := celeryev.heartbeat(t, "heartbeat" if published else "gossip", read(wire)):
                self.events.append(news)
