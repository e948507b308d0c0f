"""The lesson on why a task runs twice. It needs a broker that delivers a task again."""

import time
import uuid
from typing import Any

from ..protocol.text import counted, some
from . import WORKERS
from .stage import Stage

ALPHA, BETA = WORKERS[:2]
VISIBILITY_TIMEOUT_S = 2


def twice(stage: Stage) -> None:
    stage.ask(
        f"{ALPHA} is killed while it runs a task. Then {BETA} starts. Does the task run again?"
    )
    stage.say(
        f"{_interrupt(stage, acks_late=False, kills=True)} By default a worker acknowledges a task "
        "as it starts it. The broker then forgets the task, so a crash loses it."
    )
    stage.ask("The same again, with task_acks_late on. How often does the task start now?")
    stage.say(
        f"{_interrupt(stage, acks_late=True, kills=True)} With late acks, a worker acknowledges a "
        "task when it ends. The broker cannot know how far the dead worker got, so it delivers the "
        "task again."
    )
    if _has_visibility_timeout(stage):
        stage.ask(
            "Now no worker is killed, but the task runs for longer than the visibility_timeout. "
            f"That is {VISIBILITY_TIMEOUT_S} s here, and 1 h by default. How often does it start?"
        )
        stage.say(
            f"{_interrupt(stage, acks_late=True, kills=False)} Both run it at the same time. Redis "
            "cannot see whether a worker is alive, so Celery sends any task again that has gone "
            "unacknowledged for that long. A countdown that long does the same, even with early "
            "acks. Keep visibility_timeout above your longest task and your longest countdown."
        )
    stage.say(
        "So early acks can lose a task, and late acks can repeat it. Use late acks only for tasks "
        "that are safe to run twice. `probe doctor` names a task that is being repeated."
    )


def _has_visibility_timeout(stage: Stage) -> bool:
    broker = stage.fleet.venue.broker
    return broker is not None and broker.transport == "redis"


def _interrupt(stage: Stage, *, acks_late: bool, kills: bool) -> str:
    """Says how often the task started."""
    fleet = stage.fleet
    settings: dict[str, Any] = {"task_acks_late": acks_late}
    if _has_visibility_timeout(stage):
        options = fleet.venue.settings["broker_transport_options"]
        settings["broker_transport_options"] = options | {
            "visibility_timeout": VISIBILITY_TIMEOUT_S
        }
    task_id, later_id = str(uuid.uuid4()), str(uuid.uuid4())
    fleet.start(ALPHA, pool="threads", slots=2, **settings)
    fleet.hold(1, fleet.venue.queue("tasks"), task_id)
    fleet.until(lambda: fleet.fates(task_id, "started"), "the task to start")
    # A worker that has stopped consuming cannot take its own task again.
    fleet.app.control.cancel_consumer(fleet.venue.queue("tasks"), reply=True, timeout=10, limit=1)
    time.sleep(VISIBILITY_TIMEOUT_S + 1)
    if kills:
        fleet.stop(ALPHA)
    fleet.start(BETA, pool="threads", slots=2, **settings)
    # Once a later task has run, the first would have come again if it was going to.
    fleet.app.send_task("short", task_id=later_id)
    fleet.until(lambda: fleet.fates(later_id, "finished"), "a later task")
    starts = fleet.fates(task_id, "started")
    fleet.release()
    running = [name for name in starts if name in fleet.workers]
    fleet.until(lambda: len(fleet.fates(task_id, "finished")) == len(running), "the task to end")
    fleet.shut_down(*fleet.workers)
    fleet.close_gate()
    stage.observe(0, 0, 0, shown=False)
    return f"It started {counted(len(starts), 'time')}: on {some(starts)}."
