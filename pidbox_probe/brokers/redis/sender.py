"""Sends commands on Redis.

A command names no reply exchange, so each worker pushes its reply straight to our list. We write
no binding, which could stop the workers (see `bindings`), and we need none of theirs.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from redis.exceptions import RedisError, ResponseError

from ...errors import ProbeError
from ...protocol import messages, names
from ...protocol.messages import Message
from ..sender import Sender
from ..settings import BrokerSettings
from ..survey import Survey
from . import bindings, connection, room
from .reply_list import ReplyList

MAX_EVENTS_AT_ONCE = 5000
MAX_PRIORITY = 9

_MAY_LACK_ROOM = (
    "This Redis user may not run INFO, so probe could not fully check that Redis has room for the "
    "workers' replies. A worker exits if a full Redis refuses its reply. Add to the user's ACL: "
    "+info"
)
_MAY_LEAVE_A_KEY = (
    "This Redis user may not make its reply list expire, so a late reply would leave a key "
    "behind. Add to the user's ACL: +lpush +llen +expire"
)


@contextmanager
def _explained() -> Iterator[None]:
    with connection.failing_as_lost():
        try:
            yield
        except ResponseError as refusal:
            raise connection.denied(refusal) from None


class RedisSender(Sender):
    def __init__(self, broker: BrokerSettings) -> None:
        super().__init__(broker)
        self.reply_to = {"exchange": "", "routing_key": self.reply_queue}
        self._server = connection.connect(broker.for_writing())
        self._has_asked = False
        self._events: Any = None
        self._subscribers_by_channel: dict[str, int] = {}

    @cached_property
    def _replies(self) -> ReplyList:
        server = self._server
        if server.reply_list_suffix() and "sep" not in self.broker.options:
            # The list's name then holds the separator. A wrong one would only hide the replies.
            bindings.read_mailboxes(server)
        key = server.prefix + self.reply_queue + server.reply_list_suffix()
        return ReplyList(server.client, key)

    def expect_replies(self, reply_bytes: int) -> None:
        trial_key = f"{self._server.prefix}{self.reply_key}.trial"
        with _explained():
            if not room.require(self._server, trial_key, reply_bytes):
                self.warn(_MAY_LACK_ROOM)
            self._replies.expect()
        self._has_asked = True
        if not self._replies.expires:
            self.warn(_MAY_LEAVE_A_KEY)

    def publish(self, message: Message, only: str | None) -> bool:
        exchange = names.exchange(self.broker.namespace)
        envelope = messages.wrap(message, exchange)
        with _explained():
            for channel in self._server.channels(exchange):
                count = self._server.client.publish(channel, envelope)
                self._subscribers_by_channel[channel] = count
        return any(self._subscribers_by_channel.values())

    def receive(self, timeout_s: float) -> list[tuple[float, Message]]:
        if not self._has_asked:
            time.sleep(timeout_s)
            return []
        with _explained():
            envelopes = self._replies.take(timeout_s)
        t = time.time()
        return [(t, messages.unwrap(envelope)) for envelope in envelopes]

    def follow_events(self, routing_keys: Sequence[str]) -> bool:
        server = self._server
        exchange = self.broker.event_exchange
        channels = {one for key in routing_keys for one in server.channels(exchange, key)}
        subscription = server.client.connection_pool.make_connection()
        with connection.failing_as_lost():
            try:
                subscription.send_command("SUBSCRIBE", *channels)
                subscription.read_response()
            except ResponseError:
                subscription.disconnect()
                return False
        self._events = subscription
        return True

    def events(self) -> list[Message]:
        items: list[Any] = []
        with connection.failing_as_lost():
            while self._events and len(items) < MAX_EVENTS_AT_ONCE and self._events.can_read(0):
                items.append(self._events.read_response())
        return [messages.unwrap(item[2]) for item in items if item[0] == b"message"]

    def explain_silence(self) -> str | None:
        if any(self._subscribers_by_channel.values()):
            with _explained():
                self._require_free_connections()
                self._require_right_list()
            return None
        return (
            f"Nothing subscribes to {next(iter(self._subscribers_by_channel))}: no worker runs, "
            "or the workers use another db, key prefix or fanout_prefix."
        )

    def _require_free_connections(self) -> None:
        info = room.read_info(self._server) or {}
        if 0 < info.get("maxclients", 0) <= info.get("connected_clients", 0):
            raise ProbeError(
                f"no reply came, but Redis is at its maxclients, {info['maxclients']:,}, so a "
                "worker may be unable to connect for its reply."
            )

    def _require_right_list(self) -> None:
        """Workers whose priority_steps lack 0 reply to a list that is named after another step."""
        server = self._server
        if server.reply_list_suffix():
            return
        bindings.read_mailboxes(server)
        stem = server.prefix + self.reply_queue + server.separator
        if server.client.delete(*(f"{stem}{step}" for step in range(1, MAX_PRIORITY + 1))):
            raise ProbeError(
                "the reply went to another list, since the workers' transport option "
                "priority_steps does not start with 0. Give that option, or their app with -A."
            )

    def survey(self) -> Survey:
        # Every pod runs `ping`, which starts sooner without this.
        from .survey import RedisSurvey

        return RedisSurvey(self._server, self._subscribers_by_channel)

    def close(self, is_answered: bool) -> None:
        if self._events:
            self._events.disconnect()
        if self._has_asked:
            with suppress(RedisError, OSError, ProbeError):
                # After a signal, redis-py before 4.5.5 would take a pending answer for the next.
                self._server.client.connection_pool.disconnect()
                self._replies.close(is_answered)
        self._server.close()
