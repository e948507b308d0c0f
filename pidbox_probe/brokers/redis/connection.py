"""A connection to Redis, and the names that kombu uses there."""

import socket
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel

from ...errors import Lost, ProbeError
from ...events import REDIS_SEPARATOR
from ...protocol import names
from ...protocol.text import clip
from .. import failures
from ..endpoints import Endpoint, verifies
from ..settings import CONNECT_TIMEOUT_S, BrokerSettings
from . import credentials
from .metering import metered

ANSWER_TIMEOUT_S = 7.0
_TLS_KEYS = (
    "ca_certs",
    "ca_path",
    "ca_data",
    "certfile",
    "keyfile",
    "password",
    "check_hostname",
    "ciphers",
    "min_version",
)
# How redis-py words a timeout on a connection that was accepted.
_SILENCE = "Timeout reading"
_FULL = "max number of clients"
# How redis-py words being turned away. The last means that the server spoke first.
_TURNED_AWAY = ("closed by server", "reset by peer", "Broken pipe", "Connection not ready")
FIRST_WORDS_S = 0.5


def _socket_settings(timeout_s: float) -> dict[str, Any]:
    settings = {
        "socket_connect_timeout": timeout_s,
        "socket_timeout": timeout_s,
        # Retries would hide a gap.
        "retry": Retry(NoBackoff(), 0),
    }
    # Every server and proxy speaks RESP2. redis-py 4 knows no other, nor the option.
    if int(redis.__version__.partition(".")[0]) >= 5:
        settings["protocol"] = 2
    return settings


def disconnect(client: Any) -> None:
    # In redis-py 4, `close` leaves the pool's sockets open.
    client.connection_pool.disconnect()


@contextmanager
def failing_as_lost() -> Iterator[None]:
    try:
        yield
    except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
        why = "it hangs: a request got no answer" if _SILENCE in str(error) else str(error)
        raise Lost(clip(why, 160)) from None


def denied(refusal: Exception) -> ProbeError:
    return ProbeError(
        f"Redis refused: {clip(str(refusal), 200)}. docs/brokers.md lists the ACL rules that "
        "probe needs."
    )


class Server:
    """The Redis that a fleet uses: behind Sentinel, the master at the time of connecting."""

    def __init__(self, broker: BrokerSettings, endpoint: Endpoint, timeout_s: float) -> None:
        self.broker = broker
        self.endpoint = endpoint
        self.db = int(endpoint.path)
        self.prefix = str(broker.options.get("global_keyprefix") or "")
        # Reading the workers' bindings replaces this with the one that they use.
        self.separator: str = broker.options.get("sep", REDIS_SEPARATOR)
        self.host = endpoint.host
        self.port = endpoint.port
        self._login = credentials.login(endpoint)
        self._sentinel: Any = None
        answer_timeout_s = broker.answer_timeout_s or ANSWER_TIMEOUT_S
        self._timeout_s = timeout_s
        try:
            if endpoint.scheme == "sentinel":
                self._sentinel = self._connect_sentinels()
                self.host, self.port = self._master()
            self.client = self.new_client(self.db)
            self._greet(then_timeout_s=answer_timeout_s)
        except (exceptions.RedisError, OSError) as error:
            raise self._explain(error) from None
        self._timeout_s = answer_timeout_s

    def _greet(self, then_timeout_s: float) -> None:
        try:
            self.client.ping()
        except exceptions.ResponseError as error:
            # After a failed save Redis refuses PING, and still serves reads.
            if not (isinstance(error, exceptions.NoPermissionError) or "MISCONF" in str(error)):
                raise
        # A socket keeps the timeout that it was opened with.
        if then_timeout_s > self._timeout_s:
            disconnect(self.client)
            self._timeout_s = then_timeout_s
            self.client = self.new_client(self.db)

    def _connect_sentinels(self) -> Any:
        options = self.broker.options
        if not options.get("master_name"):
            raise ProbeError(
                "Sentinel needs the name of its master. Add: "
                """--transport-options '{"master_name": "NAME"}'"""
            )
        addresses = [(endpoint.host, endpoint.port) for endpoint in self.broker.endpoints]
        settings = _socket_settings(self._timeout_s / len(addresses))
        settings |= options.get("sentinel_kwargs") or {}
        sentinel: Any = Sentinel
        return sentinel(addresses, options.get("min_other_sentinels", 0), settings)

    def _master(self) -> tuple[str, int]:
        host, port = self._sentinel.discover_master(self.broker.options["master_name"])
        return host, port

    def has_moved(self) -> bool:
        try:
            return self._sentinel is not None and self._master() != (self.host, self.port)
        except exceptions.RedisError:
            return False

    def _explain(self, error: Exception) -> ProbeError:
        address = self.endpoint.address
        text = str(error)
        if isinstance(error, exceptions.AuthenticationError) or "AUTH" in text:
            return failures.login_refused(address)
        # redis-py reports a TLS handshake that times out as a failure to connect.
        if _SILENCE in text or "handshake operation timed out" in str(error.__context__):
            return failures.hangs(address, self._timeout_s)
        if "No master found" in text:
            return ProbeError(
                f"no Sentinel at {address} knows that master. Check the address, "
                "master_name and sentinel_kwargs."
            )
        was_turned_away = any(words in text for words in _TURNED_AWAY)
        if _FULL in text or (was_turned_away and _FULL in self._first_words()):
            return failures.at_connection_limit(address, "CLIENT LIST (the limit is maxclients)")
        if isinstance(error, exceptions.BusyLoadingError):
            return ProbeError(f"{address} is still loading its data. Try again when it has.")
        if "DB index" in text:
            return ProbeError(f"{address} has no db {self.db}. Check the end of the URL.")
        if isinstance(error, exceptions.ResponseError):
            return ProbeError(f"{address} refuses every request: {clip(text, 200)}")
        is_unreached = "refused" in text or isinstance(error, exceptions.TimeoutError)
        if self.endpoint.tls is not None and not is_unreached:
            return failures.tls_failure(address, text)
        is_alien = isinstance(error, exceptions.InvalidResponse)
        return failures.unreachable(address, "it does not answer as Redis" if is_alien else text)

    def _first_words(self) -> str:
        """Redis says why it turns a client away. A client that writes first may lose that."""
        if self.endpoint.scheme == "redis+socket":
            return ""
        try:
            with socket.create_connection((self.host, self.port), FIRST_WORDS_S) as plain:
                return plain.recv(200).decode(errors="replace")
        except OSError:
            return ""

    def new_client(self, db: int) -> Any:
        settings = _socket_settings(self._timeout_s) | self._login
        if self.endpoint.scheme == "redis+socket":
            settings["unix_socket_path"] = self.host
        else:
            settings |= {"host": self.host, "port": self.port}
        if (tls := self.endpoint.tls) is not None:
            # redis-py before 6 would not check the host's name.
            settings["ssl_check_hostname"] = verifies(tls)
            settings |= {f"ssl_{key}": tls[key] for key in _TLS_KEYS if key in tls}
            settings |= {"ssl": True, "ssl_cert_reqs": "required" if verifies(tls) else "none"}
        client: Any = redis.Redis(db=db, **settings)
        if self.broker.is_metered:
            pool = client.connection_pool
            pool.connection_class = metered(pool.connection_class)
        return client

    @property
    def locator(self) -> tuple[str, ...]:
        if self.endpoint.scheme == "redis+socket":
            return ("-s", self.host, "-n", str(self.db))
        tls = () if self.endpoint.tls is None else ("--tls",)
        return ("-h", self.host, "-p", str(self.port), "-n", str(self.db), *tls)

    def bindings_key(self, exchange: str) -> str:
        return self.prefix + names.REDIS_BINDINGS + exchange

    def reply_list_suffix(self) -> str:
        """Replies have priority 0. If `priority_steps` lacks it, kombu uses another step's list."""
        steps = self.broker.options.get("priority_steps", [0])
        step = steps[bisect(steps, 0) - 1]
        return f"{self.separator}{step}" if step else ""

    def channels(self, exchange: str, routing_key: str = "") -> list[str]:
        options = self.broker.options
        template = options.get("fanout_prefix", True)
        if not isinstance(template, str):
            template = "/{db}." if template else ""
        spellings = [template.replace("{db}", str(self.db))]
        # Through Sentinel, older kombu leaves the {db} in the name as it is.
        if self._sentinel is not None and template not in spellings:
            spellings.append(template)
        topic = f"/{routing_key}" if routing_key and options.get("fanout_patterns", True) else ""
        return [self.prefix + spelling + exchange + topic for spelling in spellings]

    def close(self) -> None:
        disconnect(self.client)
        for sentinel in self._sentinel.sentinels if self._sentinel else ():
            disconnect(sentinel)


def connect(broker: BrokerSettings, timeout_s: float = CONNECT_TIMEOUT_S) -> Server:
    # A list of Sentinels is one choice.
    is_sentinel = broker.endpoints[0].scheme == "sentinel"
    return failures.first_reachable(
        broker.endpoints[:1] if is_sentinel else broker.endpoints,
        partial(Server, broker),
        min(timeout_s, broker.connect_timeout_s),
    )
