"""Looks at Redis's keys, for the questions that `doctor` asks."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace
from redis.exceptions import ResponseError

from ...events import Event, Mailbox, QueueDepth, Reply
from ...protocol import bodies, values
from ..survey import Survey
from . import keys
from .connection import Server, failing_as_lost

MAX_HELD_TASKS = 10_000
MAX_HELD_BYTES = 64 * 2**20
PRIORITY_STEPS = (0, 3, 6, 9)


class RedisSurvey(Survey):
    """`reached` is kept by the sender: how many subscribers its last publish had, by channel."""

    def __init__(self, server: Server, reached: Mapping[str, int]) -> None:
        self._server = server
        self._reached = reached
        self._unacked_key = str(server.broker.options.get("unacked_key", "unacked"))
        self._is_all_json = False

    def roster(self, t: float, named: Sequence[str]) -> list[Event]:
        with failing_as_lost():
            listed = keys.bindings(self._server, t)
            subscribers = self._subscribed_workers()
        if listed is None:
            return []
        events: list[Event] = [replace(listed, source="publish", subscribers=subscribers)]
        # If every binding has its subscriber, each of these workers got the broadcast.
        if (subscribers or 0) >= len(listed.workers):
            events += [Mailbox(t, "publish", name, True) for name in listed.workers]
        return events

    def _subscribed_workers(self) -> int | None:
        try:
            # Workers subscribe by pattern, and taps by name.
            taps = {c.decode(): n for c, n in self._server.client.pubsub_numsub(*self._reached)}
        except ResponseError:
            taps = dict.fromkeys(self._reached, 1)
        counts = [n - taps[channel] for channel, n in self._reached.items() if n > taps[channel]]
        # A worker may subscribe to both of Sentinel's spellings, so two counts cannot be added.
        return sum(counts) if len(counts) < 2 else None

    def queues(self, routing_keys: Mapping[str, str], named: Sequence[str]) -> list[Event]:
        unacked, self._is_all_json = self._held_tasks() or (None, False)
        server = self._server
        steps = server.broker.options.get("priority_steps", PRIORITY_STEPS)
        suffixes = [f"{server.separator}{step}" if step else "" for step in steps]
        events: list[Event] = []
        for queue, key in routing_keys.items():
            with failing_as_lost(), suppress(ResponseError):
                ready = sum(server.client.llen(server.prefix + queue + end) for end in suffixes)
                events.append(QueueDepth(time.time(), "Redis list", queue, ready))
            if unacked is not None:
                held = sum(unacked[name] for name in {queue, key})
                events.append(QueueDepth(time.time(), "unacked hash", queue, None, held))
        return events

    def _held_tasks(self) -> tuple[Counter[str], bool] | None:
        """Unacked tasks by routing key, and whether all are JSON. None if not all were read."""
        is_all_json = True
        size = 0
        held: dict[bytes, str] = {}
        key = self._server.prefix + self._unacked_key
        with failing_as_lost():
            try:
                for tag, entry in self._server.client.hscan_iter(key, count=100):
                    size += len(entry)
                    if len(held) >= MAX_HELD_TASKS or size > MAX_HELD_BYTES:
                        return None
                    envelope, _, routing_key = json.loads(entry)
                    held[tag] = values.name(routing_key) or ""
                    is_all_json &= envelope["content-type"] == bodies.JSON
            except (ResponseError, ValueError, TypeError, KeyError, RecursionError):
                return None
        return Counter(held.values()), is_all_json

    def safe_to_list_held(self, stats: Mapping[str, Reply]) -> set[str]:
        """As of the last look at the queues."""
        return {
            name
            for name, reply in stats.items()
            if self._is_all_json
            and reply.content_type == bodies.JSON
            and reply.facts
            and reply.facts.unacked_key == self._unacked_key
        }
