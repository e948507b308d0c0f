"""How full the fleet is at this moment: its workers, their slots and its queues."""

from typing import NamedTuple

from ..events import QueueDepth
from .look_log import LookLog
from .thresholds import SAME_MOMENT_S
from .work import REPLY_PREFERRED_S
from .workers import Workers


class Levels(NamedTuple):
    """A figure that is not known is None. `queues` are those whose depth was read lately."""

    workers: int | None = None
    busy_slots: int | None = None
    slots: int | None = None
    queues: tuple[QueueDepth, ...] = ()


def levels(workers: Workers, looks: LookLog, now: float) -> Levels:
    """The slots are those of the workers that are there, as far as each has said."""
    busy = []
    slots = []
    present = [worker for worker in map(workers.of, workers.present()) if not worker.is_beat]
    for worker in present:
        look = looks.latest.workers.get(worker.name)
        if look and look.stats.concurrency:
            slots.append(look.stats.concurrency)
        if worker.heartbeat and worker.heartbeat.active is not None:
            busy.append(worker.heartbeat.active)
        elif look and look.active is not None:
            busy.append(look.active)
    visits = looks.visits
    since = visits.first_t - SAME_MOMENT_S if visits.count else now - REPLY_PREFERRED_S
    depths = looks.latest.queues.values()
    return Levels(
        workers=len(present),
        busy_slots=sum(busy) if busy else None,
        slots=sum(slots) if slots else None,
        queues=tuple(one for one in depths if one.t >= since and one.has_tasks is not False),
    )
