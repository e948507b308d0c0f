"""Messages in a capture to events, the same for AMQP and Redis."""

from collections.abc import Callable

from msgspec.structs import replace

from ..bounded import Recent
from ..events import Command, Delivery, Event, Undecoded
from ..protocol import messages
from ..protocol.messages import Message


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
    """Each copy of a message has the same bytes, so it is decoded once: `key` stands for them."""

    def __init__(self, namespace: str | None) -> None:
        self.events: list[Event] = []
        self.namespaces: Recent[str, None] = Recent(100)
        self._only = namespace
        self._commands: Recent[int, Command | Undecoded] = Recent(256)
        self._heartbeats: Recent[int, None] = Recent(4096)

    def wants(self, namespace: str) -> bool:
        self.namespaces.put(namespace, None)
        return self._only in (None, namespace)

    def published(
        self, t: float, namespace: str, message: Message, peers: Peers, via: str, direct: bool
    ) -> None:
        event = messages.command(t, "capture", namespace, message, via=via, client=peers.client)
        self.events.append(
            replace(event, direct=True) if direct and isinstance(event, Command) else event
        )

    def delivered(
        self,
        t: float,
        namespace: str,
        key: object,
        read: Callable[[], Message],
        peers: Peers,
        via: str,
        worker: str | None,
    ) -> None:
        cache_key = hash((namespace, key))
        event = self._commands.get(cache_key)
        if event is None or t - event.t > 1:
            event = self._commands.put(
                cache_key, messages.command(t, "delivery", namespace, read())
            )
        event = replace(event, t=t, via=via)
        if isinstance(event, Command):
            self.events.append(
                Delivery(t, "capture", worker or peers.client, event, bool(worker), peers.client)
            )
        else:
            self.events.append(event)

    def replied(
        self, t: float, namespace: str, message: Message, peers: Peers, published: bool
    ) -> None:
        source, via, client = (
            ("capture", "", peers.client) if published else ("delivery", peers.client, None)
        )
        event = messages.reply(t, source, namespace, message, via=via, client=client)
        self.events.append(event)
        if published and not isinstance(event, Undecoded):
            peers.note_worker(event.worker)

    def worker_event(
        self, t: float, key: object, read: Callable[[], Message], published: bool
    ) -> None:
        if hash(key) not in self._heartbeats:
            self._heartbeats.put(hash(key), None)
            if news := messages.heartbeat(t, "heartbeat" if published else "gossip", read()):
                self.events.append(news)
