"""The options that name a broker."""

import json
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from .options import Command

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings

_NAME_OPTIONS = ("namespace", "event_exchange", "event_queue_prefix")


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise click.BadParameter(
            """give a JSON object, such as '{"global_keyprefix": "app:"}'.""",
            param_hint="--transport-options",
        )
    return value


def _resolve(
    url: str | None, app: str | None, transport_options: str | None, names: dict[str, Any]
) -> "BrokerSettings":
    """`names` are those of the exchanges and queues that were given, by their setting."""
    from ..brokers import settings
    from ..brokers.app_settings import from_app

    if app:
        found = from_app(app, url)
    else:
        found = settings.from_url(url) if url else settings.from_environment()
    options = found.options | (_json_object(transport_options) if transport_options else {})
    return settings.checked(replace(found, options=options, **names))


def broker(command: Command) -> Command:
    """Adds the options that name a broker, and passes it as `broker`: None for `files`."""

    @click.option(
        "-b",
        "--broker",
        "url",
        metavar="URL",
        help="The broker, as in Celery's broker_url. Or set CELERY_BROKER_URL or "
        "AIRFLOW__CELERY__BROKER_URL.",
    )
    @click.option(
        "-A",
        "--app",
        metavar="APP",
        help="Use the broker and the settings of this Celery app, as `celery -A` does.",
    )
    @click.option("--namespace", help="Celery's control_exchange.  [default: celery]")
    @click.option(
        "--event-exchange",
        metavar="NAME",
        help="Celery's setting of that name.  [default: celeryev]",
    )
    @click.option(
        "--event-queue-prefix",
        metavar="NAME",
        help="Celery's setting of that name.  [default: celeryev]",
    )
    @click.option("--transport-options", metavar="JSON", help="Celery's broker_transport_options.")
    @wraps(command)
    def with_broker(
        url: str | None,
        app: str | None,
        transport_options: str | None,
        **rest: Any,
    ) -> Any:
        given = {name: rest.pop(name) for name in _NAME_OPTIONS}
        names = {name: value for name, value in given.items() if value}
        if rest.get("files"):
            if url or app or transport_options or names:
                raise click.UsageError("name files or a broker, and not both.")
            return command(broker=None, **rest)
        found = _resolve(url, app, transport_options, names)
        # Whoever gives --timeout does not want to wait much longer for a broker that hangs.
        source = click.get_current_context().get_parameter_source("timeout_s")
        if source == ParameterSource.COMMANDLINE:
            found = found.connecting_within(rest["timeout_s"])
        return command(broker=found, **rest)

    return with_broker


def management(command: Command) -> Command:
    """Goes right below `broker`, and adds the management API to what that passes."""

    @click.option(
        "--management-url",
        "url_of_api",
        metavar="URL",
        envvar="PROBE_MANAGEMENT_URL",
        help="RabbitMQ's management API. It shows unacked tasks, and workers that send no "
        "heartbeats. Or set PROBE_MANAGEMENT_URL.",
    )
    @wraps(command)
    def with_management(
        broker: "BrokerSettings | None", url_of_api: str | None, **rest: Any
    ) -> Any:
        if broker is None:
            return command(broker=None, **rest)
        if url_of_api and broker.transport != "rabbitmq":
            # The variable may be set for another fleet on the same host.
            source = click.get_current_context().get_parameter_source("url_of_api")
            if source == ParameterSource.COMMANDLINE:
                raise click.UsageError("--management-url is for RabbitMQ.")
            url_of_api = None
        return command(broker=replace(broker, management_url=url_of_api), **rest)

    return with_management


monitor = click.option(
    "--monitor",
    is_flag=True,
    help="On Redis, see the replies too. This uses MONITOR, which can make a busy server several "
    "times slower. If probe stalls, Redis buffers up to its pub/sub limit for it (32 MB by "
    "default).",
)
