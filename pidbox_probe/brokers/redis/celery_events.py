"""Counts task events on Redis, and the queues that are bound to the events."""

import time
from typing import Any

from msgspec.structs import replace
from redis.exceptions import RedisError, ResponseError

from ...events import EventQueues, Source
from ...protocol import celeryev, messages
from ..task_sampler import TaskSampler, Unavailable
from . import clients
from .connection import Server

WINDOW_S = 0.2
ALLOWED_PER_S = 200
EXAMPLES = 10
LOOK_EVERY_S = 10.0
# By then each worker has sent a heartbeat.
FIRST_LOOK_S = 2.5


def is_task_envelope(envelope: bytes) -> bool:
    return b'"routing_key": "task.' in envelope


class RedisTaskSampler(TaskSampler):
    """It has its own connection, so that no flood of task events can cut off the commands."""

    def __init__(self, server: Server) -> None:
        super().__init__(Source.SUBSCRIPTION, WINDOW_S, ALLOWED_PER_S)
        exchange = server.broker.event_exchange
        self._channels = {
            channel for key in celeryev.TASK_KEYS for channel in server.channels(exchange, key)
        }
        # With the transport option fanout_patterns off, all events share one channel.
        self._has_worker_events = not self._channels.isdisjoint(server.channels(exchange))
        self._connection: Any = server.client.connection_pool.make_connection()

    def start(self) -> None:
        self._exchange(("SUBSCRIBE", *self._channels), [b"subscribe", len(self._channels)])

    def take(self) -> int:
        # The answer comes behind every event that Redis already holds for us.
        return self._exchange(("PING",), [b"pong"])

    def stop(self) -> int:
        return self._exchange(("UNSUBSCRIBE",), [b"unsubscribe", 0])

    def _exchange(self, command: tuple[str, ...], answer: list[object]) -> int:
        """Returns how many events came before the answer."""
        count = 0
        try:
            self._connection.send_command(*command, check_health=False)
            while (item := self._connection.read_response())[::2] != answer:
                if item[0] == b"message" and self._is_task_event(item[2]):
                    count += 1
                    if count <= EXAMPLES:
                        self.on_example(messages.unwrap(item[2]))
        except ResponseError:
            # A refused PING is an answer too. With no UNSUBSCRIBE, closing does the same.
            if command[0] != "PING":
                self.close()
            if command[0] == "SUBSCRIBE":
                raise Unavailable from None
        except (RedisError, OSError):
            self.close()
            raise Unavailable from None
        return count

    def _is_task_event(self, envelope: bytes) -> bool:
        return not self._has_worker_events or is_task_envelope(envelope)

    def close(self) -> None:
        self._connection.disconnect()


class EventBindings:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._last: EventQueues | None = None
        self._may_list_clients = True
        self.due_t = time.time() + FIRST_LOOK_S

    def look(self, t: float, live_workers: int) -> list[EventQueues]:
        """An event, if the picture has changed."""
        server = self._server
        self.due_t = t + LOOK_EVERY_S
        try:
            members = server.client.smembers(server.bindings_key(server.broker.event_exchange))
        except ResponseError:
            return []
        fields = (member.decode(errors="replace").split(server.separator) for member in members)
        bindings = ((parts[0], parts[-1]) for parts in fields)
        queues = celeryev.queues(t, Source.BINDINGS, bindings, server.broker.event_queue_prefix)
        if queues.monitors or queues.task_monitors:
            queues = self._without_killed_monitors(queues, live_workers)
        if self._last and replace(self._last, t=t) == queues:
            return []
        self._last = queues
        return [queues]

    def _without_killed_monitors(self, queues: EventQueues, live_workers: int) -> EventQueues:
        """Each live mailbox, gossip queue and monitor subscribes on a connection of its own."""
        listed = clients.list_clients(self._server) if self._may_list_clients else None
        if listed is None or len(listed) > clients.MAX_CLIENTS:
            self._may_list_clients = False
            return queues
        live = max((clients.pollers(self._server, listed).subscribers or 0) - live_workers, 0)
        monitors = max(queues.monitors, queues.task_monitors)
        if live >= queues.gossip + monitors:
            return queues
        # Some were killed, and only the workers' clocks can tell of which kind.
        unplaced = min(monitors, live)
        return EventQueues(queues.t, queues.source, gossip=live - unplaced, unplaced=unplaced)
