"""The lessons. Each asks what will happen, runs it, and explains the figures that it observed."""

import json
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from ..events import Command, Delivery, Event, Reply, WorkerSeen
from ..inquiry.ping import ping
from ..protocol import names
from ..protocol.text import counted, duration, size, some
from . import WORKERS as ALL_WORKERS
from .revoke import revoke
from .stage import Stage
from .stuck import stuck
from .twice import twice

WORKERS = ALPHA, BETA, GAMMA, DELTA = ALL_WORKERS[:4]
TIMEOUT_S = 10
REVOKED_IDS = 2000
TASKS = 6

E = TypeVar("E", bound=Event)


def _only(kind: type[E], events: list[Event]) -> list[E]:
    return [event for event in events if isinstance(event, kind)]


def _deliveries(events: list[Event]) -> str:
    return counted(len(_only(Delivery, events)), "delivery", "deliveries")


def _start(stage: Stage, *workers: str) -> None:
    stage.say(
        f"Starting {counted(len(workers), 'real Celery worker')}: {', '.join(workers)}.", "dim"
    )
    stage.fleet.start(*workers)


def _ping(stage: Stage, worker: str, timeout_s: float = TIMEOUT_S) -> object:
    return stage.fleet.app.control.inspect(destination=[worker], timeout=timeout_s).ping()


def fanout(stage: Stage) -> None:
    _start(stage, ALPHA, BETA, GAMMA)
    stage.show(f"app.control.inspect(destination=[{ALPHA!r}]).ping()")
    stage.ask("The ping names one worker. How many will receive it?")
    _ping(stage, ALPHA)
    events = stage.observe(1, 3, 1)
    received = [delivery.worker for delivery in _only(Delivery, events)]
    answered = [reply.worker for reply in _only(Reply, events)]
    stage.say(f"{len(received)} received it, and {len(answered)} answered: {some(answered)}.")
    stage.ask("Why? This is the message, as the tap took it from the exchange:")
    message = stage.fleet.last_tapped
    body = message.decode()
    route = message.delivery_info
    stage.show(
        f"exchange     {route['exchange']}",
        f"routing key  {route['routing_key']!r}",
        "body         "
        + json.dumps({key: body[key] for key in ("method", "destination")})[:-1]
        + ", ...}",
    )
    stage.say(
        "The exchange is a fanout and the routing key is empty, so the broker copies the message "
        "to every mailbox. The destination is inside the body: each worker must receive and "
        "decode the message to learn that it was for another."
    )


def replies(stage: Stage) -> None:
    fleet = stage.fleet
    _start(stage, ALPHA, BETA)
    stage.ask("Both workers are pinged. How will their replies find the caller?")
    fleet.app.control.ping(timeout=TIMEOUT_S, limit=2)
    events = stage.observe(1, 2, 2)
    [command] = _only(Command, events)
    stage.show(f"ticket     {command.ticket}", f"reply key  {command.reply_key}")
    matching = sum(reply.ticket == command.ticket for reply in _only(Reply, events))
    stage.say(
        f"The reply key routes a reply through the direct exchange "
        f"{names.reply_exchange(command.namespace)} to the caller's own queue. The ticket says "
        f"which call it answers: {matching} replies carried this one."
    )
    fleet.hold(1, fleet.venue.queue("tasks"))
    fleet.until(lambda: fleet.is_busy(ALPHA) or fleet.is_busy(BETA), "a task to start")
    busy = ALPHA if fleet.is_busy(ALPHA) else BETA
    stage.ask(
        f"Now {busy} runs a long task in its solo pool. It is pinged with a timeout of 1 s, and so "
        "is celery@nobody. Can the caller tell the busy one from the missing one?"
    )
    outcomes = {name: _ping(stage, name, 1) for name in (busy, "celery@nobody")}
    stage.show(*(f"ping {name}: {outcome}" for name, outcome in outcomes.items()))
    fleet.release()
    events = stage.observe(2, 4, 1)
    [late] = _only(Reply, events)
    asked_t = next(one.t for one in _only(Command, events) if one.ticket == late.ticket)
    stage.say(
        f'No: `celery inspect` prints "No nodes replied" for both. Yet {late.worker} did answer, '
        f"after {duration(late.t - asked_t)}, when its task ended and the caller had gone. Only "
        "someone who watches the replies can tell a slow worker from a dead one."
    )


def liveness(stage: Stage) -> None:
    _start(stage, *WORKERS)
    n = len(WORKERS)
    broker = stage.fleet.venue.broker
    stage.ask(
        f"A liveness check pings each of the {n} workers by name. How many deliveries is that?"
    )
    for worker in WORKERS:
        _ping(stage, worker)
    events = stage.observe(n, n * n, n)
    stage.say(
        f"{len(_only(Command, events))} pings made {_deliveries(events)}: N workers make N x N. A "
        "discard is cheap, though. Below thousands of workers, starting `celery inspect` for each "
        "check costs far more than the fan-out."
    )
    remedy = "`probe ping WORKER` writes straight to one worker's mailbox queue"
    if not broker or broker.transport != "rabbitmq":
        stage.say(
            f"The remedy: {remedy}. Only RabbitMQ has that route. To see it, add -b amqp://..."
        )
        return
    stage.ask(f"The remedy: {remedy}. How many deliveries now?")
    for worker in WORKERS:
        ping(broker, worker, TIMEOUT_S)
    stage.say(f"{n} pings made {_deliveries(stage.observe(0, n, n))}. No bystander got one.")


def gossip(stage: Stage) -> None:
    fleet = stage.fleet
    stage.say(
        f"Starting 2 real Celery workers that gossip, as is the default: {ALPHA}, {BETA}.", "dim"
    )
    fleet.start(ALPHA, BETA, gossip=True, heartbeats=True)
    stage.ask("They have no tasks. Each sends one heartbeat. How many deliveries is that?")
    stage.say(f"{_round_of_heartbeats(stage, 2)}: each worker gets every one, even its own.")
    stage.ask(f"Now {GAMMA} and {DELTA} join. How many deliveries for twice the workers?")
    fleet.start(GAMMA, DELTA, gossip=True, heartbeats=True)
    stage.say(
        f"{_round_of_heartbeats(stage, 4)}: N workers make N x N. By default there is a round "
        "every 2 s, so 140 idle workers make 9,800 deliveries per second."
    )
    stage.ask("All four start again, with --without-gossip on their command line. How many now?")
    fleet.stop(*WORKERS)
    fleet.start(*WORKERS, heartbeats=True)
    stage.say(
        f"{_round_of_heartbeats(stage, 0)}. Flower would still get the heartbeats. With a few "
        "workers gossip is harmless; with dozens it is most of the control plane. If your workers "
        "use prefork, the default pool, the flag is safe. Other pools can become much slower, "
        "since gossip also wakes them. `probe listen --duration 60` gives the bill for your own "
        "fleet, and says which case it is."
    )


def _round_of_heartbeats(stage: Stage, gossiping: int) -> str:
    """Follows each worker's next heartbeat, until all have sent one more."""
    fleet = stage.fleet
    stage.observe(0, 0, 0)
    seen_before = len(fleet.seen)

    def sent_by(worker: str) -> list[WorkerSeen]:
        return [one for one in _only(WorkerSeen, fleet.seen[seen_before:]) if one.worker == worker]

    fleet.until(lambda: all(len(sent_by(name)) > 1 for name in fleet.workers), "heartbeats")
    followed = {(name, sent_by(name)[0].sent_t) for name in fleet.workers}

    def copies() -> int:
        return sum((copy.worker, copy.sent_t) in followed for copy in fleet.gossip)

    fleet.until(lambda: copies() >= gossiping * len(followed), "the gossip")
    return f"{len(followed)} heartbeats made {counted(copies(), 'delivery', 'deliveries')}"


def mingle(stage: Stage) -> None:
    fleet = stage.fleet
    _start(stage, ALPHA, BETA)
    fleet.app.control.revoke([str(uuid.uuid4()) for _ in range(REVOKED_IDS)])
    stage.observe(1, 2, 0, shown=False)
    stage.ask(
        f"{REVOKED_IDS:,} task ids were revoked. Now {GAMMA} starts. What will it ask, and whom?"
    )
    fleet.start(GAMMA, mingle=True)
    answers = _only(Reply, stage.observe(1, 2, 2))
    ids = max((reply.facts.items or 0 for reply in answers if reply.facts), default=0)
    stage.say(
        f"It said hello to everyone. {len(answers)} peers each sent their whole list of {ids:,} "
        f"revoked ids: {size(sum(reply.body_bytes for reply in answers))} for one start. When N "
        "workers restart, that is up to N x N such replies. Only a fleet that never revokes should "
        "skip the round with --without-mingle: here, the new worker would run revoked tasks."
    )


def prefetch(stage: Stage) -> None:
    stage.ask(f"{TASKS} long tasks wait. A worker with one slot starts. How many will it take?")
    active, reserved, ready = _take_tasks(stage, ALPHA, "tasks", {})
    stage.say(
        f"With the defaults: {active} active, {reserved} reserved, {ready} ready. The {reserved} "
        "reserved tasks have left the queue, so a second worker could not help with them."
    )
    fix = {"task_acks_late": True, "worker_prefetch_multiplier": 1}
    stage.ask(
        f"Again, with {TASKS} new tasks, task_acks_late on, and a worker_prefetch_multiplier of 1. "
        "How many now?"
    )
    active, reserved, ready = _take_tasks(stage, BETA, "other", fix)
    stage.say(
        f"With the fix: {active} active, {reserved} reserved, {ready} ready, which any worker can "
        "take. Use late acks only for tasks that are safe to run twice, and that end before the "
        "broker's timeout for an ack. A small prefetch can slow any pool but prefork."
    )


def _take_tasks(stage: Stage, worker: str, which: str, settings: dict[str, Any]) -> tuple[int, ...]:
    fleet = stage.fleet
    queue = fleet.venue.queue(which)
    fleet.hold(TASKS, queue)
    # On the embedded broker, only a thread pool answers while all its slots are busy.
    fleet.start(worker, pool="threads", task_default_queue=queue, **settings)
    fleet.until(lambda: fleet.is_busy(worker), "a task to start")
    inspect = fleet.app.control.inspect(destination=[worker], timeout=TIMEOUT_S)
    readings: list[tuple[int, ...]] = []

    def has_settled() -> bool:
        held = [len((ask() or {}).get(worker, ())) for ask in (inspect.active, inspect.reserved)]
        readings.append((*held, fleet.note_depth(queue)))
        return readings[-3:] == readings[-1:] * 3 and sum(readings[-1]) == TASKS

    fleet.until(has_settled, "the worker to take its tasks")
    for ask in (inspect.scheduled, inspect.stats, inspect.active_queues):
        ask()
    asked = 2 * len(readings) + 3
    stage.observe(asked, asked, asked, shown=False)
    fleet.stop(worker)
    return readings[-1]


SCENES: dict[str, Callable[[Stage], None]] = {
    scene.__name__: scene
    for scene in (fanout, replies, liveness, gossip, mingle, prefetch, stuck, revoke, twice)
}
