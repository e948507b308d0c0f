"""The lesson on a worker that answers and takes no tasks, and on one that only seems to."""

import time

from ..events import QueueDepth, Reply
from ..findings.tasks import stuck as rules
from ..fleet.looks import Look
from ..fleet.progress import progress_by_worker
from ..fleet.thresholds import SECOND_LOOK_AFTER_S
from ..protocol.text import counted
from . import faults
from .stage import Stage
from .worker import SOURCE

STUCK = "celery@alpha"
LIMITED = "celery@beta"
TASKS = 8
TIMEOUT_S = 10
QUESTIONS: dict[str, dict[str, object]] = {
    "stats": {},
    "active_queues": {},
    "active": {"safe": True},
    "registered": {"taskinfoitems": ["acks_late", "rate_limit"]},
}


def stuck(stage: Stage) -> None:
    fleet = stage.fleet
    queues = {STUCK: fleet.venue.queue("tasks"), LIMITED: fleet.venue.queue("other")}
    stage.say(f"Starting 2 real Celery workers, each with a queue: {STUCK}, {LIMITED}.", "dim")
    # The tasks end at once.
    fleet.release()
    for worker, queue in queues.items():
        fleet.start(worker, pool="threads", task_default_queue=queue, imports=[faults.__name__])
    _call(stage, STUCK, "lose_consumer")
    _call(stage, LIMITED, "rate_limit", task_name="hold", rate_limit="1/h")
    for queue in queues.values():
        fleet.hold(TASKS, queue)
    fleet.until(lambda: fleet.is_busy(LIMITED), "a task to start")
    stage.ask(
        f"Each was sent {TASKS} tasks. One has lost its consumer, and the other is healthy, under "
        "a rate limit. Which of them passes a ping?"
    )
    passed = [worker for worker in queues if _call(stage, worker, "ping", shown=True)]
    first = _look(stage, queues)
    stage.show(
        *(
            f"{name}  lists its queue: {'yes' if queues[name] in worker.queues else 'no'}  "
            f"active: {worker.active}  ready: {first.ready(queues[name])}"
            for name, worker in first.workers.items()
        )
    )
    stage.say(
        f"{len(passed)} of 2 passed. A ping goes to a worker's mailbox, and tasks come through "
        "another consumer. Both workers run nothing while tasks wait."
    )
    stage.ask("How can you tell them apart? `probe doctor` looks again after a few seconds:")
    time.sleep(SECOND_LOOK_AFTER_S)
    second = _look(stage, queues)
    found = rules.faults(first, second)
    for fault in found:
        stage.say(f"{fault.workers[0]} is {fault.kind}. {fault.sign}")
    for name, progress in progress_by_worker(first, second).items():
        if progress.may_be_rate_limited:
            stage.say(
                f"{name} passes, since a rate limit may hold its tasks back: `registered` "
                "shows the limit."
            )
    stage.say(
        f"So `doctor` found {counted(len(found), 'stuck worker')} where a ping found "
        f"{2 - len(passed)}. Only movement shows which is stuck and which is slow. Even that is a "
        "suspicion, since a few healthy set-ups look the same. So run `probe doctor` when tasks "
        "wait, and give a stuck worker a warm restart. Do not let a liveness check kill on it."
    )


def _call(
    stage: Stage, worker: str, method: str, shown: bool = False, **arguments: object
) -> Reply:
    stage.fleet.app.control.broadcast(
        method, arguments, destination=[worker], reply=True, timeout=TIMEOUT_S, limit=1
    )
    events = stage.observe(1, len(stage.fleet.workers), 1, shown=shown)
    return next(event for event in events if isinstance(event, Reply))


def _look(stage: Stage, queues: dict[str, str]) -> Look:
    look = Look()
    for worker, queue in queues.items():
        for method, arguments in QUESTIONS.items():
            reply = _call(stage, worker, method, False, **arguments)
            if reply.facts:
                look.add_reply(worker, method, reply.facts, reply.t)
        look.add_depth(QueueDepth(time.time(), SOURCE, queue, stage.fleet.note_depth(queue)))
    return look
