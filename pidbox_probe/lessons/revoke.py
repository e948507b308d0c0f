"""The lesson on who remembers a revoke."""

import uuid

from ..protocol.text import some
from . import WORKERS
from .stage import Stage

ALPHA, BETA, GAMMA, DELTA = WORKERS[:4]
TIMEOUT_S = 10


def revoke(stage: Stage) -> None:
    fleet = stage.fleet
    first, second = str(uuid.uuid4()), str(uuid.uuid4())
    stage.say(f"Starting 2 real Celery workers: {ALPHA}, {BETA}.", "dim")
    fleet.start(ALPHA, BETA)
    stage.show("app.control.revoke([first, second])")
    stage.ask("Two tasks are revoked before any worker has them. Who remembers that?")
    fleet.app.control.revoke([first, second])
    stage.observe(1, 2, 0)
    stage.say(
        f"The workers do, in their memory: {_who_remembers(stage, first)}. The broker does not. It "
        "has passed the command on, and keeps no copy."
    )

    stage.ask("Now the first task arrives. Does the broker deliver it?")
    stage.say(f"Yes. {_send(stage, first)} A revoke takes no task out of its queue.")

    stage.ask(f"{GAMMA} starts, and so has missed the revoke. Will it know of it?")
    fleet.start(GAMMA, mingle=True)
    stage.observe(1, 2, 2)
    stage.say(
        f"These know of it now: {_who_remembers(stage, second)}. A worker that starts says hello, "
        "and its peers reply with their revoked ids. That step is called mingle."
    )

    stage.ask(
        f"A deploy stops all three, and then {DELTA} starts. What happens to the second task?"
    )
    fleet.stop(*fleet.workers)
    fleet.start(DELTA, mingle=True)
    stage.observe(1, 0, 0)
    stage.say(
        f"{_send(stage, second)} No peer was left to tell it of the revoke. To keep revokes "
        "through a restart, give each worker a --statedb file that outlasts it, or restart a few "
        "workers at a time. If a task must never run, have it check a flag in your own database."
    )


def _who_remembers(stage: Stage, task_id: str) -> str:
    fleet = stage.fleet
    count = len(fleet.workers)
    lists = fleet.app.control.inspect(timeout=TIMEOUT_S, limit=count).revoked() or {}
    stage.observe(1, count, count, shown=False)
    return some(name for name, ids in lists.items() if task_id in ids)


def _send(stage: Stage, task_id: str) -> str:
    """What became of it."""
    fleet = stage.fleet
    fleet.app.send_task("short", task_id=task_id)
    fleet.until(lambda: any(news.id == task_id for news in fleet.tasks), "the task")
    if ran := fleet.fates(task_id, "started"):
        return f"{ran[0]} ran it."
    return f"{fleet.fates(task_id, 'was revoked')[0]} received it, and discarded it."
