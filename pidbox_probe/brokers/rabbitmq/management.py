"""Reads RabbitMQ's management API: GET only, a page at a time."""

import base64
import json
import ssl
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ...errors import ProbeError
from ...events import Event, Held, LeakedReplies, Mailbox, Note, QueueDepth
from ...protocol import names, values
from ...protocol.text import clip, shell
from ...protocol.values import table
from ..settings import BrokerSettings

SOURCE = "management API"
PAGE_SIZE = 500
MAX_PAGES = 200
TIMEOUT_S = 4.0


class Management:
    """Logs in as the URL says, or else as the broker's user."""

    def __init__(self, url: str, broker: BrokerSettings) -> None:
        endpoint = broker.endpoints[0]
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.path:
                raise ValueError
            _ = parts.port
        except ValueError:
            raise ProbeError(
                "--management-url looks like http://host:15672, with any password percent-encoded."
            ) from None
        path = parts.path.rstrip("/").removesuffix("/api")
        self._base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}/api"
        user, password = endpoint.user or "guest", endpoint.password or "guest"
        if parts.username:
            user, password = unquote(parts.username), unquote(parts.password or "")
        self._login = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        self._vhost, self._namespace = quote(endpoint.path, safe=""), broker.namespace
        self._ca_file = (endpoint.tls or {}).get("ca_certs")

    def _get(self, path: str) -> Any:
        request = urllib.request.Request(f"{self._base}/{path}")
        # A redirect must not carry the password to another host.
        request.add_unredirected_header("Authorization", self._login)
        try:
            is_tls = self._base.startswith("https")
            context = ssl.create_default_context(cafile=self._ca_file) if is_tls else None
            with urllib.request.urlopen(request, timeout=TIMEOUT_S, context=context) as response:
                return json.load(response)
        except (OSError, ValueError, HTTPException) as error:
            is_denied = isinstance(error, urllib.error.HTTPError) and error.code in (401, 403)
            fix = (
                "Put user:password@ in --management-url, for a user with the monitoring tag."
                if is_denied
                else "Check --management-url, and that the rabbitmq_management plugin is on."
            )
            raise ProbeError(f"cannot read {self._base} ({clip(str(error), 120)}). {fix}") from None

    def _rows(self, path: str, columns: str) -> Iterator[dict[str, Any]]:
        for page in range(1, MAX_PAGES + 1):
            found = self._get(f"{path}?page={page}&page_size={PAGE_SIZE}&columns={columns}")
            # Some lists are not paged in some versions.
            rows = found if isinstance(found, list) else table(found).get("items")
            yield from map(table, rows if isinstance(rows, list) else ())
            pages = values.count(table(found).get("page_count")) or 0
            if pages > MAX_PAGES:
                raise ProbeError(
                    f"the management API lists over {MAX_PAGES * PAGE_SIZE:,} rows at {path}, "
                    "and reading them would burden the broker. Leave out --management-url."
                )
            if page >= pages:
                return

    def queues(self) -> tuple[list[Event], dict[str, QueueDepth]]:
        """Mailboxes and leaked reply queues, and the depth of every other queue."""
        t, namespace = time.time(), self._namespace
        events: list[Event] = []
        depths, leaked, namespaces = {}, {}, set()
        columns = "name,messages_ready,messages_unacknowledged,consumers,exclusive,arguments"
        for row in self._rows(f"queues/{self._vhost}", columns):
            name = values.name(row.get("name")) or ""
            ready, unacked, consumers = (
                values.count(row.get(key))
                for key in ("messages_ready", "messages_unacknowledged", "consumers")
            )
            if names.reply_queue_namespace(name):
                will_go = row.get("exclusive") or "x-expires" in table(row.get("arguments"))
                if consumers == 0 and not will_go:
                    leaked[name] = ready or 0
            elif worker := names.mailbox_owner(name, namespace):
                events.append(Mailbox(t, SOURCE, worker, True, consumers))
            elif name.endswith(names.SUFFIX):
                namespaces.add(name.removesuffix(names.SUFFIX).rpartition(".")[2])
            else:
                depths[name] = QueueDepth(t, SOURCE, name, ready, unacked, consumers)
        for other in sorted(namespaces)[:10] if not events else ():
            text = f"Mailboxes exist in another namespace. Try: {shell('--namespace', other)}"
            events.append(Note(t, SOURCE, "elsewhere", text))
        if leaked:
            events.append(
                LeakedReplies(
                    t, SOURCE, len(leaked), sum(leaked.values()), tuple(sorted(leaked)[:20])
                )
            )
        return events, depths

    def held(self) -> list[Held]:
        """A worker takes tasks and commands on one connection, which ties its channels to it."""
        t, workers, takes_tasks = time.time(), {}, set()
        for row in self._rows(f"consumers/{self._vhost}", "queue,channel_details,ack_required"):
            queue = values.name(table(row.get("queue")).get("name")) or ""
            connection = values.name(table(row.get("channel_details")).get("connection_name"))
            if worker := names.mailbox_owner(queue, self._namespace):
                workers[connection] = worker
            elif row.get("ack_required"):
                takes_tasks.add(connection)
        unacked: Counter[str] = Counter()
        for row in self._rows(
            f"vhosts/{self._vhost}/channels", "connection_details,messages_unacknowledged"
        ):
            connection = values.name(table(row.get("connection_details")).get("name"))
            count = values.count(row.get("messages_unacknowledged"))
            if (
                connection
                and connection in workers
                and connection in takes_tasks
                and count is not None
            ):
                unacked[workers[connection]] += count
        return [Held(t, SOURCE, worker, count) for worker, count in unacked.items()]
