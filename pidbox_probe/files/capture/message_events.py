"""Messages in a capture to events, the same for AMQP and Redis."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from msgspec.structs import replace

from ...bounded import Recent
from ...events import Command, Delivery, Event, Note, Reply, Source, Undecoded
from ...protocol import pidbox
from ...protocol.messages import Message
from .celery_events import CeleryEvents
from .peers import Peers

# A message as its transport carries it.
Wire = TypeVar("Wire", bound=Hashable)
# How long after a message its copies are taken to be the same one, for the caller's timeout.
_FRESH_S = 1.0


class MessageEvents:
    """Each copy of a message has the same bytes, so it is `read` and decoded once.

    The time, the message and its size on the wire come last, as AMQP learns them last.
    """

    def __init__(self, namespace: str | None) -> None:
        self.events: list[Event] = []
        self.celery_events = CeleryEvents(self.events)
        self.namespaces: Recent[str, None] = Recent(100)
        self._only = namespace
        self._commands: Recent[int, Command | Undecoded] = Recent(256)
        self._replies: Recent[int, Reply | Undecoded] = Recent(256)
        # By message: the client and the server of the connection that it was published on.
        self._publishers: Recent[int, tuple[str, str]] = Recent(256)
        self._warned_servers: Recent[tuple[str, str], None] = Recent(100)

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
            t, Source.CAPTURE, namespace, read(wire), via=via, client=peers.client
        )
        if isinstance(event, Command):
            # A copy does not show who sent it, unless its body does.
            sender = event.sender if event.method == "hello" else None
            copy = replace(event, client=None, sender=sender)
            event = replace(event, direct=True) if direct else event
        key = hash((namespace, wire))
        self._commands.put(key, copy)
        if event.ticket:
            self._warn_of_two_legs(t, key, peers, is_unique=True)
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
            event = self._commands.put(
                key, pidbox.command(t, Source.DELIVERY, namespace, read(wire))
            )
        event = replace(event, t=t, source=Source.DELIVERY, via=via)
        client = peers.client
        if isinstance(event, Command):
            self.events.append(
                Delivery(
                    t,
                    Source.CAPTURE,
                    worker=worker or client,
                    command=event,
                    named=bool(worker),
                    client=client,
                )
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
            key, pidbox.reply(t, Source.DELIVERY, namespace, message)
        )
        if published:
            # On AMQP, two workers with one name can send the very same bytes.
            self._warn_of_two_legs(t, key, peers, is_unique=bool(message.tag))
        if not published:
            event = replace(event, t=t, via=peers.client)
        elif isinstance(event, Reply):
            event = replace(event, t=t, source=Source.CAPTURE, client=peers.client)
            peers.note_worker(event.worker)
        else:
            event = replace(event, t=t, source=Source.CAPTURE)
        self.events.append(event)

    def _warn_of_two_legs(self, t: float, key: int, peers: Peers, is_unique: bool) -> None:
        """Catches the proxies that `proxies` has too little evidence to merge."""
        this = (peers.client, peers.server)
        other = self._publishers.get(key)
        self._publishers[key] = this
        if other is None or other == this or (other[1] == this[1] and not is_unique):
            return
        if (servers := (other[1], this[1])) not in self._warned_servers:
            self._warned_servers[servers] = None
            text = (
                f"One message was published on both {' -> '.join(other)} and {' -> '.join(this)}. "
                "If these are the two sides of a proxy, its messages are counted twice, and each "
                "worker looks like two with the same name. Capture only one side."
            )
            self.events.append(Note(t, Source.CAPTURE, "legs", text))
