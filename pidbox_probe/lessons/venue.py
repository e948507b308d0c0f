"""Where a lesson runs: the embedded broker, or a real one under names of the lesson's own."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..brokers.settings import BrokerSettings, checked, from_url
from ..errors import ProbeError
from ..protocol import names
from . import WORKERS, embedded

QUEUES = ("tasks", "other")


class Venue(NamedTuple):
    """`broker` is None for the embedded one."""

    namespace: str
    settings: dict[str, Any]
    broker: BrokerSettings | None

    def queue(self, which: str) -> str:
        return f"{self.namespace}.{which}"


@contextmanager
def open_venue(url: str | None, folder: Path) -> Iterator[Venue]:
    namespace = f"probe-lesson-{uuid.uuid4().hex[:8]}" if url else "celery"
    queues = [f"{namespace}.{which}" for which in QUEUES]
    events = f"{namespace}.events"
    exchanges = [names.exchange(namespace), names.reply_exchange(namespace), events, *queues]
    settings = {
        "control_exchange": namespace,
        "event_exchange": events,
        "event_queue_prefix": events,
        "task_default_queue": queues[0],
        # No other queue can be named, since it might be that of a real fleet.
        "task_queues": {queue: {"exchange": queue, "routing_key": queue} for queue in queues},
        "task_create_missing_queues": False,
        "broker_connection_retry_on_startup": False,
    }
    if not url:
        yield Venue(namespace, settings | embedded.settings(folder), None)
        return
    broker = checked(
        replace(
            from_url(url), namespace=namespace, event_exchange=events, event_queue_prefix=events
        )
    )
    broker = replace(broker, queues=tuple(queues))
    if broker.transport == "redis":
        # Without a prefix, `unacked` is shared, and our workers would requeue a fleet's tasks.
        broker = replace(broker, options={"global_keyprefix": f"{namespace}:"})
    settings |= {"broker_url": url, "broker_transport_options": broker.options}
    queues += [names.mailbox(worker, namespace) for worker in WORKERS]
    # Done first too, as the check that it can be done at the end.
    _remove(broker, queues, exchanges)
    try:
        yield Venue(namespace, settings, broker)
    finally:
        _remove(broker, queues, exchanges)


def _remove(broker: BrokerSettings, queues: list[str], exchanges: list[str]) -> None:
    if broker.transport == "redis":
        _remove_keys(broker)
        return
    from ..brokers.rabbitmq import connection as amqp

    with closing(amqp.connect(broker)) as link:
        for method, targets in (("queue_delete", queues), ("exchange_delete", exchanges)):
            for target in targets:
                try:
                    link.attempt(method, target)
                except amqp.Refused as refusal:
                    # A locked queue is exclusive, and goes with its connection.
                    if refusal.code == amqp.ACCESS_REFUSED:
                        raise ProbeError(
                            f"a lesson needs every right on its own names: {refusal}."
                        ) from None


def _remove_keys(broker: BrokerSettings) -> None:
    from redis.exceptions import ResponseError

    from ..brokers.redis import connection as redis

    with closing(redis.connect(broker)) as server, redis.failing_as_lost():
        try:
            for key in server.client.scan_iter(f"{server.prefix}*", count=1000):
                server.client.delete(key)
        except ResponseError as refusal:
            raise redis.denied(refusal) from None
