"""Counts task events on RabbitMQ without receiving them, and samples the trace for their copies.

Each has a small queue of its own, so that no flood of events can push a command out. The consumer
of such a queue takes a few messages and then waits. A purge drops the rest, and says how many.
"""

from collections.abc import Callable
from typing import Any

from ...events import EventQueues, Source
from ...protocol import names, values
from ...protocol.messages import Message
from ..settings import BrokerSettings
from ..task_sampler import TaskSampler, Unavailable
from .connection import Link, Refused
from .tap_queue import ROUTES_BOUND, TASK_EVENTS_BOUND, Bound, declare

TRACE = "amq.rabbitmq.trace"
WINDOW_S = 0.5
ALLOWED_PER_S = 1000
EXAMPLES = 5
TASK_KEY = "task.#"
# A little over Celery's heartbeat period.
ROUTES_WINDOW_S = 2.5
ROUTES_EVERY_S = 15.0
# How many traced events a window reads in search of a heartbeat among the task events.
MAX_SEARCHED = 200


class _SampleQueue:
    def __init__(
        self, link: Link, name: str, bound: Bound, on_message: Callable[[Any, bytes], None]
    ) -> None:
        self._link = link
        self.name = name
        self._on_message = on_message
        self._received = 0
        self._last_tag = 0
        self._channel = link.channel()
        declare(link, self._channel, name, bound)
        link.call(self._channel, "basic_qos", prefetch_count=EXAMPLES)
        link.call(self._channel, "basic_consume", name, self._deliver, consumer_tag=name)

    def _deliver(self, channel: Any, method: Any, properties: Any, body: bytes) -> None:
        self._received += 1
        self._last_tag = method.delivery_tag
        self._on_message(properties, body)

    def empty(self) -> int:
        """Returns how many messages came since the last time."""
        purged = int(self._link.call(self._channel, "queue_purge", self.name).message_count)
        received = self._received
        self._received = 0
        self.ask_for_more()
        return purged + received

    def ask_for_more(self) -> None:
        if self._last_tag and self._channel.is_open:
            self._channel.basic_ack(self._last_tag, multiple=True)
            self._last_tag = 0


class RabbitTaskSampler(TaskSampler):
    def __init__(self, link: Link, tap_name: str, exchange: str) -> None:
        super().__init__(Source.TAP, WINDOW_S, ALLOWED_PER_S)
        self._link = link
        self._exchange = exchange
        self._queue = _SampleQueue(link, f"{tap_name}.tasks", TASK_EVENTS_BOUND, self._on_message)
        self._example_bytes = 0
        self._has_exchange = False
        self._is_refused = False
        self._is_wanted = False

    def _on_message(self, properties: Any, body: bytes) -> None:
        self._example_bytes = len(body)
        self.on_example(Message(body, properties.content_type, properties.headers or {}))

    def on_exchange(self, *, exists: bool, is_refused: bool) -> None:
        """Takes the outcome of each try to bind the heartbeats. With no exchange, none is sent."""
        self._has_exchange = exists
        self._is_refused = is_refused
        if self._is_wanted and exists:
            try:
                self._change("queue_bind")
            except Unavailable:
                self._is_refused = True

    def _change(self, method: str) -> None:
        try:
            self._link.attempt(method, self._queue.name, self._exchange, TASK_KEY)
        except Refused:
            raise Unavailable from None

    def start(self) -> None:
        if self._is_refused:
            raise Unavailable
        if self._has_exchange:
            self._change("queue_bind")
        self._is_wanted = True

    def take(self) -> int:
        if self._is_refused:
            raise Unavailable
        try:
            count = self._queue.empty()
        except Refused:
            raise Unavailable from None
        # A queue that was nearly full may have dropped some.
        fullness = max(
            count / TASK_EVENTS_BOUND.messages,
            count * self._example_bytes / TASK_EVENTS_BOUND.bytes,
        )
        self.is_inexact |= fullness > 0.5
        return count

    def stop(self) -> int:
        self._is_wanted = False
        if self._has_exchange:
            self._change("queue_unbind")
        return self.take()


class TracedRoutes:
    """The trace copy of an event lists the queues that it went to, but not their keys.

    So a queue is known to be a monitor's only once a task event has gone to it.
    """

    def __init__(self, link: Link, tap_name: str, broker: BrokerSettings) -> None:
        self._link = link
        self._name = f"{tap_name}.routes"
        self._key = f"publish.{broker.event_exchange}"
        self._prefix = broker.event_queue_prefix
        self._queue: _SampleQueue | None = None
        self._is_bound = False
        self._due_t = 0.0
        # Where the latest event of each group went.
        self._routes: dict[str, set[str]] = {}
        self._has_news = False
        self._left_to_search = 0

    def _on_message(self, properties: Any, body: bytes) -> None:
        trace = properties.headers or {}
        keys = trace.get("routing_keys")
        queues = trace.get("routed_queues")
        if keys and isinstance(keys, list) and isinstance(queues, list):
            group = (values.name(keys[0]) or "").partition(".")[0]
            if group in ("worker", "task"):
                named = (queue for queue in queues if isinstance(queue, str))
                self._routes[group] = {q for q in named if not q.startswith(names.OWN_PREFIX)}
                self._has_news = True
            if group == "worker":
                self._left_to_search = 0
        if self._queue and self._left_to_search:
            self._left_to_search -= 1
            self._queue.ask_for_more()

    def tick(self, now: float, is_wanted: bool) -> list[EventQueues]:
        try:
            if self._queue and self._is_bound:
                if now >= self._due_t:
                    self._link.attempt("queue_unbind", self._name, TRACE, self._key)
                    self._is_bound = False
                    self._due_t = now + ROUTES_EVERY_S
                self._queue.empty()
            elif is_wanted and now >= self._due_t:
                self._open(now)
        except Refused:
            self._is_bound = False
            self._due_t = now + ROUTES_EVERY_S
        return self._news(now)

    def _open(self, now: float) -> None:
        if self._queue is None:
            self._queue = _SampleQueue(self._link, self._name, ROUTES_BOUND, self._on_message)
        self._routes.pop("task", None)
        self._left_to_search = MAX_SEARCHED
        self._link.attempt("queue_bind", self._name, TRACE, self._key)
        self._is_bound = True
        self._due_t = now + ROUTES_WINDOW_S

    def _news(self, now: float) -> list[EventQueues]:
        if not (self._has_news and "worker" in self._routes):
            return []
        self._has_news = False
        listeners = self._routes["worker"]
        gossip = {queue for queue in listeners if queue.startswith(f"{self._prefix}.")}
        if "task" not in self._routes:
            others = len(listeners - gossip)
            return [EventQueues(now, Source.TRACE, monitors=others, unplaced=len(gossip))]
        gossip -= self._routes["task"]
        queues = EventQueues(
            now,
            Source.TRACE,
            gossip=len(gossip),
            monitors=len(listeners - gossip),
            task_monitors=len(self._routes["task"]),
        )
        return [queues]
