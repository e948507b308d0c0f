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
    knowing = _who_remembers(stage, first)
    stage.explain(
        f"These workers keep the revoked ids in memory: {some(knowing)}.",
        knowing == [ALPHA, BETA],
        "The broker has passed the command on, and keeps no copy. A revoke is a cast: a command "
        "that asks for no reply.",
    )

    stage.ask("Now the first task arrives. Does the broker deliver it?")
    seen, has_run = _send(stage, first)
    stage.explain(seen, not has_run, "So yes: a revoke takes no task out of its queue.")

    stage.ask(f"{GAMMA} starts, and so has missed the revoke. Will it know of it?")
    fleet.start(GAMMA, mingle=True)
    stage.observe(1, 2, 2)
    knowing = _who_remembers(stage, second)
    stage.explain(
        f"These workers now know of the revoke: {some(knowing)}.",
        GAMMA in knowing,
        "A worker that starts says hello, and its peers reply with their revoked ids. That step is "
        "called mingle.",
    )

    stage.ask(
        f"A deploy stops all three, and then {DELTA} starts. What happens to the second task?"
    )
    fleet.shut_down(*fleet.workers)
    fleet.start(DELTA, mingle=True)
    stage.observe(1, 0, 0)
    seen, has_run = _send(stage, second)
    stage.explain(
        seen,
        has_run,
        "No peer was left to tell it of the revoke. To keep revokes through a restart, give each "
        "worker a --statedb file on a disk that survives it, or restart a few workers at a time. "
        "If a task must never run, have it check a flag in your own database.",
    )


def _who_remembers(stage: Stage, task_id: str) -> list[str]:
    fleet = stage.fleet
    count = len(fleet.workers)
    lists = fleet.app.control.inspect(timeout=TIMEOUT_S, limit=count).revoked() or {}
    stage.observe(1, count, count, shown=False)
    return sorted(name for name, ids in lists.items() if task_id in ids)


def _send(stage: Stage, task_id: str) -> tuple[str, bool]:
    """What became of it, and whether it ran."""
    fleet = stage.fleet
    fleet.app.send_task("short", task_id=task_id)
    fleet.until(lambda: any(news.id == task_id for news in fleet.tasks), "the task")
    if ran := fleet.fates(task_id, "started"):
        return f"{ran[0]} ran it.", True
    return f"{fleet.fates(task_id, 'was revoked')[0]} received it, and discarded it.", False
