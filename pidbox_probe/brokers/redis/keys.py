"""Read-only looks at Redis's keys, each bounded. A refused look finds nothing."""

import json
import re
import time
from contextlib import closing, suppress
from itertools import islice

from redis.exceptions import ResponseError

from ...events import Bindings, LeakedReplies, Note
from ...protocol import names, values
from ...protocol.text import shell
from .connection import Server

MAX_BINDINGS = 10_000
MAX_REPLY_KEYS = 1000
SCAN_S = 1.5
DBS = 16
# A live caller may wait long with an empty list, but not this many at once.
IDLE_BINDINGS = 10

_BINDINGS_KEY = re.compile(r"(.*)_kombu\.binding\.(?!reply\.)(.+)\.pidbox", re.DOTALL)


def bindings(server: Server, t: float) -> Bindings | None:
    namespace = server.broker.namespace
    key = server.bindings_key(names.exchange(namespace))
    try:
        members = server.client.smembers(key)
    except ResponseError:
        return None
    queues = (names.redis_binding_queue(m.decode(errors="replace")) for m in members)
    owners = (values.name(names.mailbox_owner(queue, namespace)) for queue in queues)
    workers = tuple(sorted(filter(None, owners))[:MAX_BINDINGS])
    subscribers = None
    # Workers subscribe by pattern. With no pattern in use at all, none is there.
    with suppress(ResponseError):
        subscribers = 0 if workers and server.client.pubsub_numpat() == 0 else None
    return Bindings(t, "bindings", key, workers, subscribers)


def elsewhere(server: Server, t: float) -> list[Note]:
    """Mailboxes under another db, prefix or namespace, with the flags that would reach them."""
    notes, deadline = [], time.monotonic() + SCAN_S
    for db in dict.fromkeys((server.db, *range(DBS))):
        with suppress(ResponseError), closing(server.new_client(db)) as client:
            cursor = None
            while cursor != 0 and time.monotonic() < deadline:
                cursor, keys = client.scan(cursor or 0, "*_kombu.binding.*.pidbox", 1000)
                for key in keys:
                    match = _BINDINGS_KEY.fullmatch(values.name(key) or "")
                    if match and (flags := _flags(server, db, match[1], match[2])):
                        text = f"Mailboxes exist at {match[0]} in db {db}. Try: {shell(*flags)}"
                        notes.append(Note(t, "scan", "elsewhere", text))
    return notes[:10]


def _flags(server: Server, db: int, prefix: str, namespace: str) -> list[str]:
    flags = []
    if db != server.db:
        endpoint = server.endpoint
        mark = "?virtual_host=" if endpoint.scheme == "redis+socket" else "/"
        flags += ["-b", f"{endpoint.scheme}://{endpoint.address}{mark}{db}"]
    if prefix != server.prefix:
        flags += ["--transport-options", json.dumps({"global_keyprefix": prefix})]
    return flags + (["--namespace", namespace] if namespace != server.broker.namespace else [])


class ReplyLeaks:
    """A live caller empties its list at once, so one that is full at two looks has no reader."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._key = server.bindings_key(names.reply_exchange(server.broker.namespace))
        self._before: dict[str, int] = {}
        self._reported: LeakedReplies | None = None

    def look(self, t: float) -> LeakedReplies | None:
        """An event, if the picture has changed."""
        client, now = self._server.client, {}
        with suppress(ResponseError):
            members = list(islice(client.sscan_iter(self._key, count=500), MAX_REPLY_KEYS))
            queues = [names.redis_binding_queue(m.decode(errors="replace")) for m in members]
            lengths = client.pipeline(transaction=False)
            for queue in queues:
                lengths.llen(self._server.prefix + queue)
            now = dict(zip(queues, lengths.execute(), strict=True))
        lasting = {queue: length for queue, length in now.items() if queue in self._before}
        unread = {queue: n for queue, n in lasting.items() if n and self._before[queue]}
        leaked = lasting if len(lasting) >= IDLE_BINDINGS else unread
        self._before = now
        if len(leaked) == (self._reported.count if self._reported else 0):
            return None
        listed = tuple(values.name(queue) or "" for queue in sorted(leaked)[:20])
        self._reported = LeakedReplies(
            t, "bindings", len(leaked), sum(leaked.values()), listed, self._key
        )
        return self._reported
