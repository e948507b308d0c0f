"""The events of `doctor`'s visits, made from the bodies that workers reply with."""

from dataclasses import dataclass, field

from pidbox_probe.events import Bindings, Consuming, Looked, Pollers, QueueDepth, UnackedTask

from ..support.made import T0, command, reply


@dataclass
class Worker:
    """One with a single slot. What is None is not asked. `starts` tasks between two looks."""

    name: str = "w@a"
    queue: str | None = "celery"
    pid: int = 7
    active: int | None = 0
    reserved: int | None = None
    started: int = 0
    starts: int = 0
    unstarted: int = 0
    prefetch_count: int = 4
    child_is_up: bool = True
    rate_limit: str | None = None
    cpu_share: float = 0.001
    arguments: dict = field(default_factory=dict)
    consuming: tuple | None = None
    unacked: int | None = None
    ack_timeout_s: float | None = None
    up_since: float | None = None
    tasks: tuple = ("nap",)
    options: str = ""
    # The items of its reply to `active`, and those at the second look if they differ.
    runs: tuple = ()
    then_runs: tuple | None = None
    more_queues: tuple = ()

    def stats(self, t, is_second):
        started = self.started + (self.starts if is_second else 0)
        writes = {"total": started + self.unstarted, "inqueues": {"total": int(self.child_is_up)}}
        pool = {"implementation": "celery.concurrency.prefork:TaskPool", "processes": [8]}
        return {
            "total": {"nap": started} if started else {},
            "pid": self.pid,
            "uptime": None if self.up_since is None else int(t - self.up_since),
            "prefetch_count": self.prefetch_count,
            "pool": pool | {"writes": writes},
            "rusage": {"utime": 1 + t * self.cpu_share, "stime": 0.5},
        }

    def answers(self, t, is_second):
        yield "stats", self.stats(t, is_second)
        row = {"name": self.queue, "routing_key": self.queue, "queue_arguments": self.arguments}
        more = [{"name": name, "routing_key": name} for name in self.more_queues]
        yield "active_queues", [row, *more] if self.queue else []
        if self.runs:
            yield "active", list(self.then_runs or self.runs if is_second else self.runs)
        if is_second:
            return
        limit = f" rate_limit={self.rate_limit}" if self.rate_limit else ""
        yield (
            "registered",
            [f"{name} [acks_late=False{limit}{self.options}]" for name in self.tasks],
        )
        for method, count in (("active", self.active), ("reserved", self.reserved)):
            if count is not None and not (self.runs and method == "active"):
                yield method, [{"name": "nap", "delivery_info": {}}] * count


def asked(t, worker, method, result, source="inquiry"):
    ticket = f"{method}-{worker}-{t}"
    yield command(t, method, [worker], ticket, source=source, routed=(worker,))
    yield reply(t + 0.01, worker, ticket, result, source)


def on_rabbitmq(queue="celery", ready=0, consumers=1):
    return lambda t: QueueDepth(t, "passive declare", queue, ready, consumers=consumers)


def on_redis(queue="celery", ready=0, unacked=0, oldest="a", has_tasks=True, **more):
    return lambda t: QueueDepth(
        t, "Redis list", queue, ready, unacked, oldest=oldest, has_tasks=has_tasks, **more
    )


def pollers(count, subscribers=10, connections=None):
    return lambda t: Pollers(t, "connections", count, subscribers, connections)


def running(id, since, name="nap", redelivered=False):
    delivery = {"routing_key": "celery", "redelivered": redelivered}
    about = {"id": id, "type": name, "time_start": T0 + since, "acknowledged": False}
    return about | {"delivery_info": delivery}


def taken(id, t, name="nap", eta=None, **more):
    return UnackedTask(id, name, T0 + t, eta and T0 + eta, **more)


def holding(*tasks, **more):
    """A queue on Redis with these unacked tasks."""
    due = [task for task in tasks if not task.eta_t]
    names = tuple({task.name for task in due})
    counts = {"unacked": len(tasks), "scheduled": len(tasks) - len(due)}
    return on_redis(**counts, unacked_tasks=names, unacked_sample=tasks, **more)


def ping_reached(t, subscribers, bound):
    return Bindings(T0 + t, "publish", "_kombu.binding.celery.pidbox", bound, subscribers)


def look(t, workers, broker, is_second=False, **unchecked):
    for worker in workers:
        for method, result in worker.answers(t, is_second):
            yield from asked(t, worker.name, method, result)
        if worker.consuming is not None:
            yield Consuming(
                T0 + t + 0.1,
                "management API",
                worker.name,
                worker.consuming,
                worker.unacked,
                worker.ack_timeout_s,
            )
    yield from (figure(T0 + t + 0.1) for figure in broker)
    yield Looked(T0 + t + 0.2, "inquiry", is_second, **unchecked)


def visit(workers, *broker, t=10, then=None, **looked):
    """Two looks. `then` is what the broker shows at the second, if that differs."""
    return [*look(t, workers, broker), *look(t + 4.3, workers, then or broker, True, **looked)]


def visits(workers, *broker, until, every=30):
    return [one for t in range(10, until, every) for one in visit(workers, *broker, t=t)]
