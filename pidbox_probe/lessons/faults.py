"""What a lesson's worker imports to be made to fail."""

from typing import Any

from celery.worker.control import control_command


def lose_consumer(state: Any) -> dict[str, str]:
    """Cancels the task consumer behind Celery's back, as a reconnect that goes wrong does."""
    consumer = state.consumer.task_consumer
    for tag in list(consumer._active_tags.values()):
        consumer.channel.basic_cancel(tag)
    return {"ok": "lost"}


control_command()(lose_consumer)
