"""The Redis tap. It subscribes and reads, and writes nothing."""

import codecs
import re
import time
from typing import Any

from redis.exceptions import ResponseError

from ...bounded import Recent, has_room
from ...errors import Lost
from ...events import Bindings, Command, Coverage, Gap, Mailbox, Started, WorkerSeen
from ...protocol import celeryev, messages, names, pidbox, values
from ..settings import BrokerSettings
from ..tap import Session
from . import connection, keys

PING_S = 1.0
SILENCE_S = 10
SURVEY_S = 10.0
DRAIN_S = 5.0

_MONITORED = re.compile(
    rb'\S+ \[(\d+) (\S+)\] "(publish|lpush)" "((?:[^"\\]|\\.){1,900}\.pidbox)" "', re.IGNORECASE
)
_PLAIN_REPLY_KEY = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _unquote(text: bytes) -> bytes:
    # MONITOR escapes bytes as a Python literal would.
    return codecs.escape_decode(text)[0]


class RedisSession(Session):
    def __init__(self, broker: BrokerSettings, timeout_s: float, monitor: bool) -> None:
        super().__init__()
        self._server = server = connection.connect(broker, timeout_s)
        self._namespace, self._wants_monitor = broker.namespace, monitor
        self._channels = [c.encode() for c in server.channels(names.exchange(broker.namespace))]
        self._connection: Any = None
        self._is_monitoring = self._has_heartbeats = False
        self._heard = self._pinged = time.time()
        self._unanswered_pings = 0
        self._surveyed = self._listed = 0.0
        self._bindings: Bindings | None = None
        self._leaks = keys.ReplyLeaks(server)
        self._has_mailbox: dict[str, bool] = {}
        self._reply_keys: Recent[str, None] = Recent(5000)

    def open(self) -> Started:
        server = self._server
        started = Started(
            time.time(), "tap", "redis", str(server.endpoint), self._namespace, server.locator
        )
        with connection.failing_as_lost():
            self._connection = server.client.connection_pool.make_connection()
            advice = self._subscribe()
            self._survey(started.t)
            if not (self._bindings and self._bindings.workers and self._bindings.subscribers != 0):
                self.events += keys.elsewhere(server, started.t)
        flags = {"heartbeats": self._has_heartbeats, "bindings": self._bindings is not None}
        roster = [name for name, is_there in flags.items() if is_there]
        sources = ("monitor" if self._is_monitoring else "subscription", *roster)
        replies: Any = "complete" if self._is_monitoring else "none"
        self.announce(
            Coverage(
                started.t,
                "tap",
                True,
                "inferred" if roster else "unknown",
                replies,
                sources,
                advice,
            )
        )
        return started

    def _subscribe(self) -> str:
        """Returns what would show more."""
        socket, broker = self._connection, self._server.broker
        advice = "To see the replies too, add --monitor (it slows a busy Redis)."
        # Sent together: SUBSCRIBE brings MONITOR under the limit on pub/sub output buffers.
        commands = [("MONITOR",)] * self._wants_monitor + [("SUBSCRIBE", *self._channels)]
        socket.send_packed_command(socket.pack_commands(commands))
        if self._wants_monitor:
            try:
                socket.read_response()
                self._is_monitoring, advice = True, ""
            except ResponseError:
                advice = "MONITOR was refused, so no reply can be seen. Its ACL rule is +monitor."
        try:
            self._await_subscription(len(self._channels))
        except ResponseError as refusal:
            raise connection.denied(refusal) from None
        kinds = ("worker.heartbeat", "worker.online", "worker.offline")
        beats = {c for kind in kinds for c in self._server.channels(broker.event_exchange, kind)}
        socket.send_command("SUBSCRIBE", *beats)
        try:
            self._await_subscription(len(self._channels) + len(beats))
            self._has_heartbeats = True
        except ResponseError:
            pass
        return advice

    def _await_subscription(self, total: int) -> None:
        while (item := self._connection.read_response())[::2] != [b"subscribe", total]:
            self._on_item(item)

    def _on_item(self, item: Any) -> None:
        self._heard = t = time.time()
        if isinstance(item, bytes):
            if match := _MONITORED.match(item):
                self._on_monitored(t, match, item[match.end() : -1])
        elif item[0] == b"pong":
            self._unanswered_pings -= 1
        elif item[0] != b"message":
            return
        elif item[1] not in self._channels:
            self._on_worker_event(t, item[2])
        elif not self._is_monitoring:
            self._on_command(t, "subscription", item[1], item[2], None)

    def _on_command(
        self, t: float, source: str, channel: bytes, data: bytes, client: str | None
    ) -> None:
        # Through Sentinel one command may be published under both spellings.
        via = "" if channel == self._channels[0] else "{db}"
        event = pidbox.command(
            t, source, self._namespace, messages.unwrap(data), via=via, client=client
        )
        self.events.append(event)
        if client and isinstance(event, Command) and event.reply_key:
            self._reply_keys.put(event.reply_key, None)

    def _on_monitored(self, t: float, match: re.Match[bytes], data: bytes) -> None:
        db, client, target = int(match[1]), values.name(match[2]), _unquote(match[4])
        if match[3].lower() == b"publish":
            if target in self._channels:
                self._on_command(t, "monitor", target, _unquote(data), client)
            return
        queue, prefix = target.decode(errors="replace"), self._server.prefix
        key = queue.removeprefix(prefix).removesuffix(f".{names.reply_exchange(self._namespace)}")
        # A fleet under a longer prefix has keys that end in the same way.
        is_ours = key in self._reply_keys or _PLAIN_REPLY_KEY.fullmatch(key)
        if db == self._server.db and queue.startswith(prefix) and is_ours:
            message = messages.unwrap(_unquote(data))
            self.events.append(pidbox.reply(t, "monitor", self._namespace, message, client=client))

    def _on_worker_event(self, t: float, data: bytes) -> None:
        news = celeryev.heartbeat(t, "heartbeat", messages.unwrap(data))
        if news is None:
            return
        self.events.append(news)
        worker, known = news.worker, self._has_mailbox
        if not isinstance(news, WorkerSeen) or news.starting:
            known.pop(worker, None)
        elif (
            self._bindings and not known.get(worker) and has_room(known, worker, keys.MAX_BINDINGS)
        ):
            is_stale = worker not in known or self._bindings.subscribers == 0
            if is_stale and (t - self._listed > 1 or worker not in self._bindings.workers):
                self._list_bindings(t)
            exists = worker in self._bindings.workers
            if known.get(worker) != exists:
                known[worker] = exists
                self.events.append(Mailbox(t, "bindings", worker, exists))

    def _list_bindings(self, t: float) -> None:
        old, new = self._bindings, keys.bindings(self._server, t)
        self._listed = t
        if new and (not old or (old.workers, old.subscribers) != (new.workers, new.subscribers)):
            self._bindings = new
            self.events.append(new)

    def _survey(self, t: float) -> None:
        # The second look comes early, so that a short watch has two.
        self._surveyed = t if self._surveyed else t - SURVEY_S + 2
        self._list_bindings(t)
        if leaked := self._leaks.look(t):
            self.events.append(leaked)

    def _read(self, timeout_s: float) -> None:
        for _ in range(200):
            if not self._connection.can_read(timeout_s):
                return
            try:
                self._on_item(self._connection.read_response())
            except ResponseError:
                # A refused PING is an answer too.
                self._unanswered_pings -= 1
            timeout_s = 0

    def _ping(self) -> None:
        self._unanswered_pings += 1
        self._connection.send_command("PING", check_health=False)

    def poll(self, timeout_s: float) -> None:
        with connection.failing_as_lost():
            self._read(timeout_s)
            now = time.time()
            if abs(now - self._pinged) < PING_S:
                return
            if self._unanswered_pings > SILENCE_S and now - self._heard > SILENCE_S:
                raise Lost("the broker went silent")
            if self._server.has_moved():
                raise Lost("Sentinel chose another master")
            self._pinged = now
            self._ping()
            if now - self._surveyed >= SURVEY_S:
                self._survey(now)

    def drain(self) -> None:
        deadline = time.monotonic() + DRAIN_S
        with connection.failing_as_lost():
            self._ping()
            while self._unanswered_pings > 0 and time.monotonic() < deadline:
                self._read(0.05)
            if self._unanswered_pings > 0:
                self.events.append(Gap(self._heard, "tap", "the tap ended with messages unread"))
            elif time.time() - self._listed > 1:
                self._survey(time.time())

    def close(self) -> None:
        if self._connection:
            self._connection.disconnect()
        self._server.close()

    @property
    def heard(self) -> float:
        # What arrived after the last ping may have been stale.
        return min(self._heard, self._pinged)

    @property
    def awaits_roster(self) -> bool:
        listed = self._bindings.workers if self._bindings else None
        is_complete = listed is not None and all(map(self._has_mailbox.get, listed))
        return self._has_heartbeats and not is_complete
