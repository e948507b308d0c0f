"""Seeded stories of a fleet's traffic. Between them they raise every finding of format 1."""

import random

from pidbox_probe.events import (
    Ack,
    Bindings,
    Closed,
    Consumer,
    Gap,
    Handed,
    LeakedReplies,
    Mailbox,
    WorkerGone,
    WorkerSeen,
)
from pidbox_probe.protocol.bodies import MSGPACK

from .made import FLEET, T0, answered, command, heartbeats, in_order, reply, sent_as


def stats(slots=2, prefetch=8, pid=7):
    pool = {"implementation": "celery.concurrency.prefork:TaskPool", "max-concurrency": slots}
    return {"pid": pid, "prefetch_count": prefetch, "pool": pool}


def tasks(count, acknowledged=True):
    task = {"name": "nap", "delivery_info": {"routing_key": "celery"}, "acknowledged": acknowledged}
    return [task] * count


def look(t, held, fleet=FLEET):
    """One round of questions. `held` has each worker's active and reserved count."""
    results = {
        "stats": lambda name: stats(),
        "active_queues": lambda name: [{"name": "celery", "routing_key": "celery"}],
        "active": lambda name: tasks(held[name][0]),
        "reserved": lambda name: tasks(held[name][1], acknowledged=False),
    }
    for method, result in results.items():
        yield command(t, method, ticket=f"{method}{t}", routed=fleet)
        for name in held:
            yield reply(t + 0.01, name, f"{method}{t}", result(name))


def consumer(name, t, acks, held_s, prefetch=10):
    """A consumer whose window stays full, and that acks once a second."""
    yield Consumer(T0 + t, "capture", name, f"10.0.0.9:{len(name)}", "work", prefetch, False)
    yield Handed(T0 + t, "capture", name, prefetch, True)
    for n in range(acks):
        yield Ack(T0 + t + 1 + n, "capture", name, min(n + 1, held_s), "ack", prefetch - 1, True)
        yield Handed(T0 + t + 1 + n, "capture", name, prefetch, True)


def troubled(chance):
    """Each trouble at a time of its own."""
    at = lambda t: round(t + chance.random(), 3)  # noqa: E731
    yield from answered(1)
    yield command(at(5), to=["w@z"], ticket="typo")
    yield from answered(at(10), by=FLEET[:2])
    yield from answered(at(15), to=["w@b"], after_s=3)
    yield from answered(at(20), to=["w@a"], by=["w@a", "w@a"])
    yield command(25, to=["w@a"], ticket="odd")
    yield sent_as(reply(25.1, "w@a", "odd"), MSGPACK)
    yield from look(30, {"w@a": (2, 6), "w@b": (0, 0), "w@c": (1, 0)})
    yield from consumer("slow", 35, 8, 10.0)
    yield from consumer("dead", 35, 0, 0)
    yield Closed(T0 + 50, "capture", "10.0.0.9:4", "channel", 406, "ack timed out", ("dead",))
    for t in range(40, 70, 5):
        yield command(t, "enable_events")
        yield from answered(t + 2, to=["w@b"])
        yield command(at(t), "hello", arguments={"from_node": "w@c"})
    yield from answered(at(72), "revoked", to=["w@a"], result=["x" * 36] * 4000)
    yield from answered(at(74), "conf", to=["w@a"], result={"password": "made-up"})
    yield command(at(76), "revoke", arguments={"task_id": "abc"})
    yield LeakedReplies(T0 + 80, "bindings", 1, 2, ("k.reply.celery.pidbox",), "_kombu.binding.r")
    yield Bindings(T0 + 12, "publish", "_kombu.binding.celery.pidbox", (*FLEET, "w@old"), 3)


def deserted(chance):
    yield from heartbeats("w@far", 0, 20)
    yield Mailbox(T0 + 1, "passive declare", "w@far", False)
    yield command(2 + chance.random(), ticket="t", routed=())


def busy(chance):
    """Random calls on a fleet that changes, with no tracing."""
    for name in FLEET:
        yield from heartbeats(name, 0, 100)
    yield WorkerSeen(T0 + 30, "heartbeat", "w@d", starting=True)
    yield from heartbeats("w@d", 32, 60)
    yield WorkerGone(T0 + 60, "heartbeat", "w@d")
    yield Gap(T0 + 70, "tap", "lost the broker", T0 + 71)
    for _ in range(chance.randrange(20, 200)):
        yield from answered(
            round(chance.uniform(0, 95), 4),
            chance.choice(["ping", "stats", "registered"]),
            to=chance.sample(FLEET, chance.randrange(3)),
            after_s=chance.uniform(0.001, 0.2),
            source="fanout",
        )


STORIES = {
    troubled: ("observed", "complete"),
    deserted: ("observed", "complete"),
    busy: ("inferred", "partial"),
}


def tell(story, seed):
    return in_order(story(random.Random(seed)))
