"""A connection to Redis, and the names that kombu uses there."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from ..settings import BrokerSettings, Endpoint, tls_failure, unreachable, verifies

ANSWER_TIMEOUT_S = 4.0
_TLS_KEYS = ("ca_certs", "ca_path", "ca_data", "certfile", "keyfile", "password", "check_hostname")


def _common(timeout_s: float) -> dict[str, Any]:
    # Retries would hide a gap. RESP2 is the one that every server and proxy speaks.
    return {
        "socket_connect_timeout": timeout_s,
        "socket_timeout": timeout_s,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
    }


@contextmanager
def failing_as_lost() -> Iterator[None]:
    try:
        yield
    except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
        raise Lost(clip(str(error), 160)) from None


def denied(refusal: Exception) -> ProbeError:
    return ProbeError(
        f"Redis refused: {clip(str(refusal), 200)}. docs/brokers.md has the least ACL."
    )


class Server:
    """The Redis that a fleet uses: behind Sentinel, the master at the time of connecting."""

    def __init__(self, broker: BrokerSettings, endpoint: Endpoint, timeout_s: float) -> None:
        self.broker, self.endpoint, self.db = broker, endpoint, int(endpoint.path)
        self.prefix = str(broker.options.get("global_keyprefix") or "")
        self.separator: str = broker.options.get("sep", REDIS_SEPARATOR)
        self._timeout_s = timeout_s
        self._sentinel: Any = None
        self.host, self.port = endpoint.host, endpoint.port
        try:
            if endpoint.scheme == "sentinel":
                self._sentinel = self._connect_sentinels()
                self.host, self.port = self._master()
            self.client = self.new_client(self.db)
            self.client.ping()
        except exceptions.NoPermissionError:
            pass
        except (exceptions.RedisError, OSError) as error:
            raise self._explain(error) from None
        self._timeout_s = ANSWER_TIMEOUT_S

    def _connect_sentinels(self) -> Any:
        options = self.broker.options
        if not options.get("master_name"):
            raise ProbeError(
                "Sentinel needs the name of its master. Add: "
                """--transport-options '{"master_name": "NAME"}'"""
            )
        addresses = [(endpoint.host, endpoint.port) for endpoint in self.broker.endpoints]
        settings = _common(self._timeout_s / len(addresses)) | (
            options.get("sentinel_kwargs") or {}
        )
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
        endpoint, text = self.endpoint, str(error)
        if isinstance(error, exceptions.AuthenticationError) or "AUTH" in text:
            return ProbeError(
                f"{endpoint.address} refused the login. Check the user name and password in the "
                "URL."
            )
        if "No master found" in text:
            return ProbeError(
                f"no Sentinel at {endpoint.address} knows that master. Check the address, "
                "master_name and sentinel_kwargs."
            )
        if "DB index" in text:
            return ProbeError(f"{endpoint.address} has no db {self.db}. Check the end of the URL.")
        if endpoint.tls is not None and "refused" not in text:
            return tls_failure(endpoint, text)
        is_alien = isinstance(error, exceptions.InvalidResponse)
        return unreachable(endpoint, "it does not answer as Redis" if is_alien else text)

    def new_client(self, db: int) -> Any:
        endpoint, settings = self.endpoint, _common(self._timeout_s)
        if endpoint.scheme == "redis+socket":
            settings["unix_socket_path"] = endpoint.host
        else:
            settings |= {"host": self.host, "port": self.port}
        if (tls := endpoint.tls) is not None:
            settings |= {f"ssl_{key}": tls[key] for key in _TLS_KEYS if key in tls}
            settings |= {"ssl": True, "ssl_cert_reqs": "required" if verifies(tls) else "none"}
        return redis.Redis(db=db, username=endpoint.user, password=endpoint.password, **settings)

    @property
    def locator(self) -> tuple[str, ...]:
        if self.endpoint.scheme == "redis+socket":
            return ("-s", self.host, "-n", str(self.db))
        tls = () if self.endpoint.tls is None else ("--tls",)
        return ("-h", self.host, "-p", str(self.port), "-n", str(self.db), *tls)

    def bindings_key(self, exchange: str) -> str:
        return self.prefix + names.REDIS_BINDINGS + exchange

    def channels(self, exchange: str, routing_key: str = "") -> list[str]:
        options = self.broker.options
        template = options.get("fanout_prefix", True)
        template = template if isinstance(template, str) else "/{db}." if template else ""
        spellings = [template.replace("{db}", str(self.db))]
        # Through Sentinel, older kombu leaves the {db} in the name as it is.
        if self._sentinel is not None and template not in spellings:
            spellings.append(template)
        topic = f"/{routing_key}" if routing_key and options.get("fanout_patterns", True) else ""
        return [self.prefix + spelling + exchange + topic for spelling in spellings]

    def close(self) -> None:
        self.client.close()
        for sentinel in self._sentinel.sentinels if self._sentinel else ():
            sentinel.close()


def connect(broker: BrokerSettings, timeout_s: float) -> Server:
    """Tries a failover list in order, within the time. A list of Sentinels is one choice."""
    is_sentinel = broker.endpoints[0].scheme == "sentinel"
    endpoints, errors = broker.endpoints[: 1 if is_sentinel else None], []
    for endpoint in endpoints:
        try:
            return Server(broker, endpoint, timeout_s / len(endpoints))
        except ProbeError as error:
            errors.append(str(error))
    raise ProbeError(" ".join(dict.fromkeys(errors)))
