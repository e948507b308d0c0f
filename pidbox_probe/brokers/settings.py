"""All that says how to reach a fleet: the broker's address, Celery's names and kombu's options."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import ProbeError
from ..events import Stack
from ..protocol import celeryev
from ..protocol.text import clip
from . import endpoints
from .endpoints import Endpoint

Url = str | Sequence[str]
# kombu's `dumps`, for one serializer: it gives the content type, the encoding and the body.
Encoder = Callable[[Any], tuple[str, str, str | bytes]]

CONNECT_TIMEOUT_S = 7.0
MAX_NAMESPACE_BYTES = 200
AIRFLOW_BROKER_VARIABLE = "AIRFLOW__CELERY__BROKER_URL"

_OPTION_TYPES: dict[str, tuple[type, ...]] = {
    "master_name": (str,),
    "sep": (str,),
    "priority_steps": (list, tuple, range),
    "min_other_sentinels": (int,),
    "sentinel_kwargs": (dict, type(None)),
}
# On RabbitMQ, kombu passes the transport options to py-amqp over what the URL says.
_AMQP_OPTION_FIELDS = {
    "userid": "user",
    "password": "given_password",
    "virtual_host": "path",
    "login_method": "login_method",
}
_REFUSED_AMQP_OPTIONS = ("host", "authentication", "login_response")
# AMQPLAIN carries the same name and password as PLAIN, which is what we send for both.
_LOGIN_METHODS = (None, "PLAIN", "AMQPLAIN", "EXTERNAL")


@dataclass(frozen=True)
class BrokerSettings:
    """`endpoints` is where workers consume. Clients publish to `write_endpoints`, if it is set."""

    endpoints: tuple[Endpoint, ...]
    write_endpoints: tuple[Endpoint, ...] = ()
    namespace: str = "celery"
    event_exchange: str = celeryev.EXCHANGE
    event_queue_prefix: str = celeryev.QUEUE_PREFIX
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    serializer: str = "json"
    # Set with -A, for a serializer that only the app has, such as `auth`.
    app_encoder: Encoder | None = field(default=None, repr=False)
    accepts: tuple[str, ...] | None = None
    # Set with -A: those that the app sends tasks to.
    queues: tuple[str, ...] = ()
    # Set with -A: reads a task's state from the app's result backend.
    stored_state: Callable[[str], str | None] | None = field(default=None, repr=False)
    management_url: str | None = field(default=None, repr=False)
    stack: Stack = Stack()  # noqa: RUF009
    # Whether our own load on the broker is counted.
    is_metered: bool = False
    connect_timeout_s: float = CONNECT_TIMEOUT_S
    # How long a sender waits for the broker's answer to one request, once it is connected.
    answer_timeout_s: float | None = None

    @property
    def transport(self) -> str:
        return self.endpoints[0].transport

    def for_writing(self) -> "BrokerSettings":
        return replace(self, endpoints=self.write_endpoints or self.endpoints, write_endpoints=())

    @property
    def writes_elsewhere(self) -> bool:
        """Whether the write URL differs in more than its login, and so may be another broker."""
        places = [
            {(one.address, one.path) for one in side.endpoints}
            for side in (self, self.for_writing())
        ]
        return places[0] != places[1]

    def connecting_within(self, timeout_s: float) -> "BrokerSettings":
        return replace(self, connect_timeout_s=min(timeout_s, self.connect_timeout_s))


def from_url(
    url: Url, defaults: Mapping[str, Any] | None = None, write_url: Url | None = None
) -> BrokerSettings:
    reading = endpoints.parse(url, defaults or {})
    if not write_url or write_url == url:
        return BrokerSettings(reading)
    writing = endpoints.parse(write_url, defaults or {})
    if writing[0].transport != reading[0].transport:
        raise ProbeError(
            "broker_read_url and broker_write_url mix RabbitMQ and Redis. Name one with -b."
        )
    return BrokerSettings(reading, write_endpoints=writing)


def from_environment() -> BrokerSettings:
    """As in Celery, the read and write URLs win over the plain one."""
    plain = os.environ.get("CELERY_BROKER_URL")
    read_url = os.environ.get("CELERY_BROKER_READ_URL") or plain
    write_url = os.environ.get("CELERY_BROKER_WRITE_URL") or plain
    if url := read_url or write_url:
        return from_url(url, write_url=write_url)
    if url := os.environ.get(AIRFLOW_BROKER_VARIABLE):
        return replace(from_url(url), stack=Stack(is_airflow=True))
    raise ProbeError("no broker is named. Give -b URL or -A APP, or set CELERY_BROKER_URL.")


def checked(broker: BrokerSettings) -> BrokerSettings:
    """Applies the transport options that change a connection, and refuses what cannot work."""
    named = {"a namespace": broker.namespace, "an event exchange": broker.event_exchange}
    for what, name in named.items():
        if not name.isprintable() or len(name.encode()) > MAX_NAMESPACE_BYTES:
            raise ProbeError(
                f"{what} must be printable, and at most {MAX_NAMESPACE_BYTES} bytes long."
            )
    options = broker.options
    for name, kinds in _OPTION_TYPES.items():
        if name in options and not isinstance(options[name], kinds):
            raise ProbeError(f"the transport option {name} has the wrong type. See kombu's docs.")
    if broker.transport == "rabbitmq":
        return replace(
            broker,
            endpoints=tuple(_with_amqp_options(one, options) for one in broker.endpoints),
            write_endpoints=tuple(
                _with_amqp_options(one, options) for one in broker.write_endpoints
            ),
        )
    if options.get("sep") == "":
        raise ProbeError("the transport option sep cannot be empty.")
    if not all(isinstance(step, int) for step in options.get("priority_steps", [0]) or [None]):
        raise ProbeError("the transport option priority_steps must be a list of whole numbers.")
    return broker


def _with_amqp_options(endpoint: Endpoint, options: Mapping[str, Any]) -> Endpoint:
    for name in _REFUSED_AMQP_OPTIONS:
        if options.get(name):
            raise ProbeError(
                f"the transport option {name} is not supported. Name the broker and a user with a "
                f"""password in -b, and add: --transport-options '{{"{name}": null}}'"""
            )
    changes = {ours: options[its] for its, ours in _AMQP_OPTION_FIELDS.items() if options.get(its)}
    if options.get("ssl"):
        changes["tls"] = endpoints.tls_settings(options["ssl"])
    endpoint = replace(endpoint, **changes)
    if endpoint.login_method not in _LOGIN_METHODS:
        raise ProbeError(
            f"the login method {clip(str(endpoint.login_method), 30)} (broker_login_method) is not "
            "supported. Give -b with a user and a password, and ?login_method=PLAIN."
        )
    return endpoint
