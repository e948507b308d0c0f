"""On a shared RabbitMQ, these keep a student's slip from destroying a real fleet's tasks.

On Redis, the fleet's key prefix already does that.
"""

import logging
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

import amqp
from celery.worker.consumer import Consumer


def consume_only(queues: Collection[str]) -> None:
    """For a worker. After an `add_consumer`, it would discard the tasks that it does not know."""
    add = Consumer.add_task_queue

    def add_if_own(consumer: Any, queue: str, *_: Any, **__: Any) -> None:
        if queue in queues:
            add(consumer, queue)
        else:
            logging.getLogger(__name__).error("%s is not one of this fleet's queues", queue)

    Consumer.add_task_queue = add_if_own


def empty_only_within(namespace: str) -> None:
    """For the second terminal, where `celery purge -Q` takes the name of any queue."""

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(channel: Any, queue: str = "", *arguments: Any, **options: Any) -> Any:
            if namespace not in queue:
                raise SystemExit(f"{queue} is not a queue of the playground, so it was left alone.")
            return method(channel, queue, *arguments, **options)

        return call

    amqp.Channel.queue_purge = guarded(amqp.Channel.queue_purge)
    amqp.Channel.queue_delete = guarded(amqp.Channel.queue_delete)
