"""A broker's address and options, read as Celery reads them."""

import logging
import os
import ssl
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl

from kombu.utils.url import parse_url

from ..errors import ProbeError, require
from ..protocol import bodies
from ..protocol.masking import mask_text
from ..protocol.text import clip

_AMQP = ("amqp", "amqps", "pyamqp", "librabbitmq")
_REDIS = ("redis", "rediss", "sentinel", "redis+socket")
MAX_NAMESPACE_BYTES = 200
_OPTION_TYPES: dict[str, tuple[type, ...]] = {
    "master_name": (str,),
    "sep": (str,),
    "priority_steps": (list, tuple, range),
    "min_other_sentinels": (int,),
    "sentinel_kwargs": (dict, type(None)),
}
_EXAMPLE = "amqp://user:password@host:5672/vhost or redis://host:6379/0"
_QUOTE = "Percent-encode any / ? # ; or [ in the password."

# kombu would log that it turns verification off, which we do not.
logging.getLogger("kombu").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Endpoint:
    """`path` is the vhost or the db. The keys of `tls` are Celery's, less any `ssl_` prefix."""

    scheme: str
    host: str
    port: int
    path: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: dict[str, Any] | None = field(default=None, repr=False)
    login_method: str | None = None

    @property
    def address(self) -> str:
        if self.scheme == "redis+socket":
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}/{self.path}"


@dataclass(frozen=True)
class BrokerSettings:
    endpoints: tuple[Endpoint, ...]
    namespace: str = "celery"
    event_exchange: str = "celeryev"
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    serializer: str = "json"
    accepts: tuple[str, ...] | None = None
    management_url: str | None = field(default=None, repr=False)

    @property
    def transport(self) -> str:
        return "rabbitmq" if self.endpoints[0].scheme in _AMQP else "redis"


def _scheme(url: str) -> str:
    scheme, mark, _ = url.partition("://")
    scheme = scheme.lower()
    if not mark or not scheme.replace("+", "").replace("-", "").isalnum():
        raise ProbeError(f"the broker URL has no scheme. Write it as {_EXAMPLE}. {_QUOTE}")
    if scheme not in _AMQP + _REDIS:
        raise ProbeError(
            f"cannot tap the scheme {clip(scheme, 30)}://. A tap needs a broadcast that it can "
            f"join without changing anything, which only RabbitMQ and Redis offer: use {_EXAMPLE}."
        )
    return scheme


def _tls(given: Any) -> dict[str, Any]:
    options = given if isinstance(given, dict) else {}
    return {key.removeprefix("ssl_"): value for key, value in options.items()}


def _endpoint(url: str, defaults: dict[str, Any]) -> Endpoint:
    scheme = _scheme(url)
    socket_db = None
    if scheme == "redis+socket":
        # Here the path is the socket, and kombu takes the db from the query.
        url, _, query = url.partition("?")
        socket_db = dict(parse_qsl(query)).get("virtual_host")
    try:
        parts = parse_url(url)
    except (ValueError, KeyError, TypeError):
        # The error's own text may quote part of the password.
        raise ProbeError(f"the broker URL has a bad port or option. {_QUOTE}") from None
    if (
        "@" in url
        and not (parts["userid"] or parts["password"])
        and "://@" not in url.replace(":@", "@")
    ):
        raise ProbeError(f"the broker URL has an @ after its host. {_QUOTE}")
    parts = defaults | {key: value for key, value in parts.items() if value is not None}
    tls = None
    if scheme in ("amqps", "rediss") or parts.get("ssl") not in (None, False, "0", "false", {}):
        tls = _tls(defaults.get("ssl")) | _tls(parts.get("ssl"))
    host, path = parts.get("hostname") or "localhost", parts.get("virtual_host")
    if scheme in _AMQP:
        port, path = 5671 if scheme == "amqps" else 5672, path or "/"
    else:
        port = 26379 if scheme == "sentinel" else 6379
        if scheme == "redis+socket":
            host, path = "/" + (path or "").lstrip("/"), socket_db
        path = str(path or "").strip("/") or "0"
        if not path.isdecimal():
            raise ProbeError("a Redis URL ends in the number of a db, as in redis://host:6379/0.")
    user, password = parts.get("userid"), parts.get("password")
    port = int(parts.get("port") or port)
    return Endpoint(scheme, host, port, path, user, password, tls, parts.get("login_method"))


def from_url(url: str | Sequence[str], defaults: dict[str, Any] | None = None) -> BrokerSettings:
    urls = [one.strip() for one in (url.split(";") if isinstance(url, str) else url) if one.strip()]
    for one in urls or [""]:
        _scheme(one)
    endpoints = tuple(_endpoint(one, defaults or {}) for one in urls)
    if len({endpoint.scheme in _AMQP for endpoint in endpoints}) > 1:
        raise ProbeError("a failover list cannot mix RabbitMQ and Redis. Give one of them.")
    return BrokerSettings(endpoints)


def from_app(name: str, url: str | None) -> BrokerSettings:
    """Imports the user's app, as `celery -A` does. A given `url` replaces the app's."""
    require("celery", "demo", "-A")
    from celery.app.utils import find_app

    sys.path.insert(0, os.getcwd())
    try:
        conf = find_app(name).conf
        url = url or conf.broker_read_url or "amqp://"
    except Exception as error:
        why = clip(mask_text(f"{type(error).__name__}: {error}"), 200)
        raise ProbeError(
            f"cannot load the app {name} ({why}). Run from where `celery -A {name}` works."
        ) from None
    defaults = {
        "ssl": conf.broker_use_ssl,
        "userid": conf.broker_user,
        "password": conf.broker_password,
        "port": conf.broker_port,
        "virtual_host": conf.broker_vhost,
        "login_method": conf.broker_login_method,
    }
    return replace(
        from_url(url, defaults),
        namespace=conf.control_exchange,
        event_exchange=conf.event_exchange,
        options=dict(conf.broker_transport_options or {}),
        serializer=conf.task_serializer,
        accepts=tuple(bodies.CONTENT_TYPES.get(kind, kind) for kind in conf.accept_content),
    )


def checked(broker: BrokerSettings) -> BrokerSettings:
    """Refuses settings that a client library would trip over later."""
    if not broker.namespace.isprintable() or len(broker.namespace.encode()) > MAX_NAMESPACE_BYTES:
        raise ProbeError(f"a namespace is printable, and {MAX_NAMESPACE_BYTES} bytes at most.")
    for name, kinds in _OPTION_TYPES.items():
        if name in broker.options and not isinstance(broker.options[name], kinds):
            raise ProbeError(f"the transport option {name} has the wrong type. See kombu's docs.")
    return broker


def verifies(tls: dict[str, Any]) -> bool:
    """Only an explicit CERT_NONE turns verification off."""
    return tls.get("cert_reqs", "required") not in (ssl.CERT_NONE, "none", "CERT_NONE")


def tls_failure(endpoint: Endpoint, why: object) -> ProbeError:
    return ProbeError(
        f"TLS with {endpoint.address} failed ({clip(str(why), 160)}). Check that the port speaks "
        "TLS, and give ?ssl_ca_certs=FILE&ssl_certfile=FILE&ssl_keyfile=FILE in the URL, or use -A."
    )


def unreachable(endpoint: Endpoint, why: object) -> ProbeError:
    return ProbeError(
        f"cannot connect to {endpoint.address} ({clip(str(why), 160)}). Check the host and the "
        "port, and that the broker is running."
    )
