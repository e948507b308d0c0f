"""The options that name a broker."""

import json
import os
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from ..errors import ProbeError
from .options import Command

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings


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
    url: str | None, app: str | None, namespace: str | None, more: str | None
) -> "BrokerSettings":
    from ..brokers import settings

    url = url or os.environ.get("CELERY_BROKER_URL")
    if not (url or app):
        raise ProbeError("no broker is named. Give -b URL or -A APP, or set CELERY_BROKER_URL.")
    found = settings.from_app(app, url) if app else settings.from_url(url or "")
    options = found.options | (_json_object(more) if more else {})
    return settings.checked(replace(found, namespace=namespace or found.namespace, options=options))


def broker(command: Command) -> Command:
    """Adds the options that name a broker, and passes it as `broker`."""

    @click.option("-b", "--broker", "url", metavar="URL", help="Or set CELERY_BROKER_URL.")
    @click.option("-A", "--app", metavar="APP", help="Take the settings of this Celery app.")
    @click.option("--namespace", help="Celery's control_exchange.  [default: celery]")
    @click.option("--transport-options", "more", metavar="JSON", help="As in Celery's settings.")
    @wraps(command)
    def with_broker(
        url: str | None, app: str | None, namespace: str | None, more: str | None, **rest: Any
    ) -> Any:
        return command(broker=_resolve(url, app, namespace, more), **rest)

    return with_broker


def management(command: Command) -> Command:
    """Goes right below `broker`, and adds the management API to what that passes."""

    @click.option(
        "--management-url",
        "url_of_api",
        metavar="URL",
        envvar="PROBE_MANAGEMENT_URL",
        help="RabbitMQ's management API, read for unacked tasks. Or set PROBE_MANAGEMENT_URL.",
    )
    @wraps(command)
    def with_management(broker: "BrokerSettings", url_of_api: str | None, **rest: Any) -> Any:
        if url_of_api and broker.transport != "rabbitmq":
            raise click.UsageError("--management-url is for RabbitMQ.")
        return command(broker=replace(broker, management_url=url_of_api), **rest)

    return with_management
