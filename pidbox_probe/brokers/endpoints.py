"""A broker's URL, read as kombu reads it."""

import logging
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from kombu.utils.url import parse_url

from ..errors import ProbeError
from ..protocol.text import clip
from .failures import described

AMQP_SCHEMES = ("amqp", "amqps", "pyamqp", "librabbitmq")
REDIS_SCHEMES = ("redis", "rediss", "sentinel", "redis+socket")

_DEFAULT_PORTS = {"amqps": 5671, "sentinel": 26379}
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
    given_password: str | Callable[[], str] | None = field(default=None, repr=False)
    tls: dict[str, Any] | None = field(default=None, repr=False)
    login_method: str | None = None
    # The dotted name of a class of redis-py's CredentialProvider.
    credential_provider: str | None = None

    @property
    def password(self) -> str | None:
        """A callable is asked each time, since it may hand out tokens that expire."""
        if not callable(self.given_password):
            return self.given_password
        try:
            return self.given_password()
        except Exception as error:
            raise ProbeError(f"the app's broker_password failed ({described(error)}).") from None

    @property
    def transport(self) -> str:
        return transport_of(self.scheme)

    @property
    def address(self) -> str:
        if self.scheme == "redis+socket":
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}/{self.path}"


def transport_of(scheme: str) -> str:
    return "rabbitmq" if scheme in AMQP_SCHEMES else "redis"


def verifies(tls: dict[str, Any]) -> bool:
    """Only an explicit CERT_NONE turns verification off."""
    return tls.get("cert_reqs", "required") not in (ssl.CERT_NONE, "none", "CERT_NONE")


def tls_settings(given: Any) -> dict[str, Any]:
    options = given if isinstance(given, dict) else {}
    tls = {key.removeprefix("ssl_"): value for key, value in options.items()}
    # kombu 5.3 leaves this option of a URL as text.
    if isinstance(tls.get("check_hostname"), str):
        tls["check_hostname"] = tls["check_hostname"].lower() != "false"
    return tls


def parse(url: str | Sequence[str], defaults: Mapping[str, Any]) -> tuple[Endpoint, ...]:
    """A URL or a failover list. `defaults` has kombu's names, and fills in what a URL omits."""
    given = url.split(";") if isinstance(url, str) else url
    urls = [one.strip() for one in given if one.strip()] or [""]
    # All schemes first: a ; in a password shows as a second URL that has none.
    schemes = [_scheme(one) for one in urls]
    if len(set(map(transport_of, schemes))) > 1:
        raise ProbeError("a failover list cannot mix RabbitMQ and Redis. Give one of them.")
    return tuple(_endpoint(one, defaults) for one in urls)


def _scheme(url: str) -> str:
    scheme, mark, _ = url.partition("://")
    scheme = scheme.lower()
    if not mark or not scheme.replace("+", "").replace("-", "").isalnum():
        raise ProbeError(f"the broker URL has no scheme. Write it as {_EXAMPLE}. {_QUOTE}")
    if scheme not in AMQP_SCHEMES + REDIS_SCHEMES:
        raise ProbeError(
            f"the scheme {clip(scheme, 30)}:// is not supported. This tool works with RabbitMQ and "
            f"Redis only: use {_EXAMPLE}."
        )
    return scheme


def _parts(url: str) -> dict[str, Any]:
    """What the URL gives, under kombu's names."""
    try:
        parts = parse_url(url)
    except (ValueError, KeyError, TypeError):
        # The error's own text may quote part of the password.
        raise ProbeError(f"the broker URL has a bad port or option. {_QUOTE}") from None
    has_login = parts["userid"] or parts["password"] or "://@" in url.replace(":@", "@")
    if "@" in url and not has_login:
        raise ProbeError(f"the broker URL has an @ after its host. {_QUOTE}")
    return {key: value for key, value in parts.items() if value is not None}


def _socket_parts(url: str) -> dict[str, Any]:
    """Here the path is the socket, and kombu takes the db from the query."""
    url, _, query = url.partition("?")
    parts = _parts(url)
    parts["hostname"] = "/" + parts.get("virtual_host", "").lstrip("/")
    options = dict(parse_qsl(query))
    return parts | {name: options.get(name) for name in ("virtual_host", "credential_provider")}


def _redis_db(path: object) -> str:
    db = str(path or "").strip("/") or "0"
    if not db.isdecimal():
        raise ProbeError("a Redis URL must end in the number of a db, as in redis://host:6379/0.")
    return db


def _endpoint(url: str, defaults: Mapping[str, Any]) -> Endpoint:
    scheme = _scheme(url)
    is_amqp = scheme in AMQP_SCHEMES
    parts = {**defaults, **(_socket_parts(url) if scheme == "redis+socket" else _parts(url))}
    tls = None
    if scheme in ("amqps", "rediss") or parts.get("ssl") not in (None, False, "0", "false", {}):
        tls = tls_settings(defaults.get("ssl")) | tls_settings(parts.get("ssl"))
    path = parts.get("virtual_host")
    return Endpoint(
        scheme=scheme,
        host=parts.get("hostname") or "localhost",
        port=int(parts.get("port") or _DEFAULT_PORTS.get(scheme, 5672 if is_amqp else 6379)),
        path=(path or "/") if is_amqp else _redis_db(path),
        user=parts.get("userid"),
        given_password=parts.get("password"),
        tls=tls,
        login_method=parts.get("login_method"),
        credential_provider=parts.get("credential_provider"),
    )
