"""Reads RabbitMQ's management API: GET only, a page at a time."""

import base64
import json
import ssl
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from ...errors import ProbeError
from ...events import Backlog, Event, EventBacklogs, Note, Source, Usage
from ...protocol import celeryev, names, values
from ...protocol.text import clip
from ...protocol.values import table
from ..settings import BrokerSettings
from .management_queues import QueueList
from .unacked import Client

PAGE_SIZE = 500
MAX_PAGES = 200
TIMEOUT_S = 4.0
MAX_BINDING_LOOKS = 50
GOSSIP_KEY = "worker.#"


class NoStatistics(ProbeError):
    """The API answers 400 for connections and consumers while its metrics collector is off."""


class NotThere(ProbeError):
    """The API answers 404 for a queue that has just gone."""


def doing_without(error: ProbeError) -> Note:
    text = f"Going on without the management API: {error}"
    return Note(time.time(), Source.MANAGEMENT, "management", text)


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
                "--management-url must look like http://host:15672, with any password "
                "percent-encoded."
            ) from None
        path = parts.path.rstrip("/").removesuffix("/api")
        self._base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}/api"
        user = endpoint.user or "guest"
        password = endpoint.password or "guest"
        if parts.username:
            user = unquote(parts.username)
            password = unquote(parts.password or "")
        self._login = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        self._vhost = quote(endpoint.path, safe="")
        self._namespace = broker.namespace
        self._event_exchange = broker.event_exchange
        self._event_queue_prefix = broker.event_queue_prefix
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
            status = error.code if isinstance(error, urllib.error.HTTPError) else None
            fix = (
                "Put user:password@ in --management-url, for a user with the monitoring tag."
                if status in (401, 403)
                else "Check --management-url, and that the rabbitmq_management plugin is on."
            )
            kind = {400: NoStatistics, 404: NotThere}.get(status or 0, ProbeError)
            raise kind(f"cannot read {self._base} ({clip(str(error), 120)}). {fix}") from None

    def _rows(self, path: str, columns: str, **filters: str) -> Iterator[dict[str, Any]]:
        for page in range(1, MAX_PAGES + 1):
            query = {"page": page, "page_size": PAGE_SIZE, "columns": columns, **filters}
            found = self._get(f"{path}?{urlencode(query, safe=',')}")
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

    def mailbox_owners(self) -> set[str]:
        """The broker filters by name and leaves out its statistics, which makes this cheap."""
        suffix = names.exchange(self._namespace)
        rows = self._rows(f"queues/{self._vhost}", "name", name=suffix, disable_stats="true")
        queues = (values.name(row.get("name")) or "" for row in rows)
        owners = (
            names.mailbox_owner(queue, self._namespace)
            for queue in queues
            if not names.reply_queue_namespace(queue)
        )
        return set(filter(None, owners))

    def queues(self) -> QueueList:
        columns = (
            "name,messages_ready,messages_unacknowledged,consumers,exclusive,auto_delete,arguments,"
            "effective_policy_definition"
        )
        rows = list(self._rows(f"queues/{self._vhost}", columns))
        return QueueList(rows, self._namespace, time.time())

    def usage(self) -> tuple[Usage, int | None]:
        """And the connections that stand. Only the bytes are of this vhost alone."""
        overview = table(self._get("overview?columns=churn_rates,object_totals"))
        churn = table(overview.get("churn_rates"))
        try:
            vhost = table(self._get(f"vhosts/{self._vhost}?columns=recv_oct,send_oct"))
        except ProbeError:
            vhost = {}
        sizes = [values.count(vhost.get(name)) for name in ("recv_oct", "send_oct")]
        total = Usage(
            bytes=None if None in sizes else sum(filter(None, sizes)),
            new_connections=values.count(churn.get("connection_created")),
            new_queues=values.count(churn.get("queue_created")),
        )
        return total, values.count(table(overview.get("object_totals")).get("connections"))

    def bindings_of(self, queue: str) -> set[tuple[str, str]]:
        """Each exchange that the queue is bound to, with the key. The default one is left out."""
        try:
            rows = self._get(f"queues/{self._vhost}/{quote(queue, safe='')}/bindings")
        except NotThere:
            return set()
        return {
            (exchange, values.name(row.get("routing_key")) or "")
            for row in map(table, rows if isinstance(rows, list) else ())
            if (exchange := values.name(row.get("source")))
        }

    def event_backlogs(self, listed: QueueList) -> EventBacklogs:
        """A gossiping worker's queue has the same kind of name, and only its key tells."""
        readers = {
            depth.queue: Backlog(depth.ready or 0, depth.consumers)
            for depth in listed.transient_backlogs()[:MAX_BINDING_LOOKS]
            if any(
                exchange == self._event_exchange and key != GOSSIP_KEY
                for exchange, key in self.bindings_of(depth.queue)
            )
        }
        return EventBacklogs(listed.t, Source.MANAGEMENT, "messages", readers)

    def event_queues(self) -> list[Event]:
        """Nothing if the exchange is not there."""
        exchange = quote(self._event_exchange, safe="")
        try:
            rows = self._get(f"exchanges/{self._vhost}/{exchange}/bindings/source")
        except NotThere:
            return []
        bindings = (
            (values.name(row.get("routing_key")) or "", values.name(row.get("destination")) or "")
            for row in map(table, rows if isinstance(rows, list) else ())
        )
        return [celeryev.queues(time.time(), Source.MANAGEMENT, bindings, self._event_queue_prefix)]

    def clients(self) -> list[Client]:
        """The connections that consume. May raise NoStatistics."""
        clients: dict[str | None, Client] = defaultdict(Client)
        columns = "queue,channel_details,ack_required,consumer_timeout"
        for row in self._rows(f"consumers/{self._vhost}", columns):
            queue = values.name(table(row.get("queue")).get("name")) or ""
            channel = table(row.get("channel_details"))
            client = clients[values.name(channel.get("connection_name"))]
            client.host = values.name(channel.get("peer_host"))
            if worker := names.mailbox_owner(queue, self._namespace):
                client.mailbox_owner = worker
            elif row.get("ack_required"):
                client.queues.add(queue)
                if timeout_s := values.seconds(
                    (values.count(row.get("consumer_timeout")) or 0) / 1000
                ):
                    client.ack_timeout_s = min(timeout_s, client.ack_timeout_s or timeout_s)
        # A consumer is listed a moment before its connection is.
        clients.pop(None, None)
        columns = "connection_details,messages_unacknowledged"
        for row in self._rows(f"vhosts/{self._vhost}/channels", columns):
            owner = clients.get(values.name(table(row.get("connection_details")).get("name")))
            count = values.count(row.get("messages_unacknowledged"))
            if owner and count is not None:
                owner.unacked = (owner.unacked or 0) + count
        return list(clients.values())
