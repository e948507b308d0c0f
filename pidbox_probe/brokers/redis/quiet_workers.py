"""Tells a worker that sends no heartbeat from a killed one, as far as Redis allows.

Both have a binding, and no key, subscription or connection carries a worker's name. But a live
worker keeps exactly one connection blocked in BRPOP for its tasks, which CLIENT LIST shows. Take
away the workers whose heartbeats are heard. If what is left equals the number of bindings that
were never heard of, all of those are alive. Any other number names nobody.

A caller that waits for replies is blocked in BRPOP too, so a connection counts only once it was
blocked at two looks in a row. Another fleet's workers in the same db would count as well, so
beside one no quiet worker is counted.
"""

import time
from typing import Any

from redis.exceptions import ResponseError

from . import keys
from .connection import Server

# CLIENT LIST holds Redis up for a time that grows with the number of its clients.
MAX_CLIENTS = 5000


class TaskConsumers:
    """Counts the connections on which workers wait for tasks."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._waiting_before: set[str] = set()
        self._consumers: set[str] = set()
        self._is_only_fleet: bool | None = None
        # Why there is no count, once that is so for good.
        self.obstacle: str | None = None

    def count(self) -> int | None:
        clients = self._list_clients()
        if clients is None:
            return None
        popping = [one for one in clients if one.get("cmd") == "brpop"]
        # Between two BRPOPs a worker is not blocked for a moment.
        waiting = {one["id"] for one in popping if "b" in one["flags"] or one["idle"] == "0"}
        # A worker whose prefetch is full stops waiting, and keeps its connection.
        self._consumers &= {one["id"] for one in popping}
        self._consumers |= waiting & self._waiting_before
        self._waiting_before = waiting
        # Every worker subscribes by pattern too, which other users of BRPOP seldom do.
        subscribers = sum(one.get("psub", "0") != "0" for one in clients)
        return min(len(self._consumers), subscribers)

    def _list_clients(self) -> list[dict[str, Any]] | None:
        if self.obstacle:
            return None
        try:
            clients = self._server.client.client_list()
        except ResponseError:
            self.obstacle = (
                "CLIENT LIST, which could show the difference, was refused (add +client|list to "
                "the ACL)"
            )
            return None
        if len(clients) > MAX_CLIENTS:
            self.obstacle = f"Redis has over {MAX_CLIENTS:,} clients, too many to keep listing"
            return None
        return [one for one in clients if one.get("db") == str(self._server.db)]

    def is_only_fleet(self) -> bool:
        """Whether no other prefix or namespace has mailboxes in this db. It scans once."""
        if self._is_only_fleet is None:
            server = self._server
            found = keys.mailbox_sets(server, server.db, time.monotonic() + keys.SCAN_S)
            ours = (server.prefix, server.broker.namespace)
            self._is_only_fleet = all((one.prefix, one.namespace) == ours for one in found)
        if not self._is_only_fleet:
            self.obstacle = "another fleet shares the db, so counting connections does not help"
        return self._is_only_fleet
