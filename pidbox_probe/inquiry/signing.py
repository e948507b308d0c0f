"""Workers that use Celery's `auth` serializer refuse a command that is not signed."""

from collections.abc import Iterable

from ..brokers.settings import BrokerSettings
from ..errors import ProbeError
from ..events import WorkerSeen


def signs(broker: BrokerSettings) -> bool:
    return broker.serializer == "auth"


def refuse_unsigned(broker: BrokerSettings, heartbeats: Iterable[WorkerSeen]) -> None:
    """Raises if every worker that was heard signs, and we cannot."""
    if {heartbeat.signed for heartbeat in heartbeats} == {True} and not signs(broker):
        raise ProbeError(
            "the workers use the auth serializer, and refuse commands that are not signed. Give "
            "their app, which signs them, as in -A proj.celery. `probe listen` works without it."
        )
