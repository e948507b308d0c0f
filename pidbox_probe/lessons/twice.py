"""The lesson on why a task runs twice."""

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
    starts = _interrupt(stage, acks_late=False, kills=True)
    stage.explain(
        _times(starts),
        starts == [ALPHA],
        "By default a worker acknowledges a task as it starts it. The broker then forgets the "
        "task, so a crash loses it.",
    )
    stage.ask("The same again, with task_acks_late on. How often does the task start now?")
    starts = _interrupt(stage, acks_late=True, kills=True)
    stage.explain(
        _times(starts),
        starts == [ALPHA, BETA],
        "With late acks, a worker acknowledges a task when it ends. The broker cannot know how "
        "far the dead worker got, so it delivers the task again.",
    )
    if _has_visibility_timeout(stage):
        _outlast_the_timeout(stage)
    else:
        stage.say(
            "On Redis, a long task can also run twice when no worker dies. That part of the lesson "
            "needs a real Redis. Start one with `redis-server` or `docker run --rm -p "
            "127.0.0.1:6379:6379 redis`, and add: -b redis://localhost"
        )
    stage.say(
        "So early acks can lose a task, and late acks can repeat it. Use late acks only for tasks "
        "that are safe to run twice. `probe doctor` names a task that is being repeated."
    )


def _outlast_the_timeout(stage: Stage) -> None:
    stage.say(
        "RabbitMQ does that at once. On Redis it happens only after the visibility_timeout, which "
        f"is 1 h by default. This lesson sets it to {VISIBILITY_TIMEOUT_S} s."
    )
    stage.ask(
        f"Now no worker is killed. {ALPHA} runs the task for longer than that timeout, and takes "
        f"no other. Then {BETA} starts. How often does the task start?"
    )
    starts = _interrupt(stage, acks_late=True, kills=False)
    stage.explain(
        _times(starts),
        starts == [ALPHA, BETA],
        "Both run it at the same time. Redis cannot see whether a worker is alive. So if a task is "
        "not acknowledged in that time, Celery sends it again. A countdown that long does the "
        "same, even with early acks. Keep visibility_timeout above your longest task and your "
        "longest countdown.",
    )


def _times(starts: list[str]) -> str:
    return f"It started {counted(len(starts), 'time')}: on {some(starts)}."


def _has_visibility_timeout(stage: Stage) -> bool:
    broker = stage.fleet.venue.broker
    return broker is not None and broker.transport == "redis"


def _interrupt(stage: Stage, *, acks_late: bool, kills: bool) -> list[str]:
    """The workers on which the task started."""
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
    return starts
