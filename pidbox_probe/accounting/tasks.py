"""Gathers the latest figures on each worker's tasks and each queue, with their sources."""

from typing import Any

from msgspec.structs import replace

from ..bounded import has_room
from ..calls.roster import MAX_WORKERS
from ..events import Consumer, Event, Facts, Held, QueueDepth, Tasks, WorkerSeen
from .holdings import SAME_MOMENT_S, Figure, Holding, Imbalance, Work, holdings, imbalances

MAX_QUEUES = 5000

_TASK_LISTS = {
    "active": "active",
    "reserved": "reserved",
    "scheduled": "scheduled",
    # Celery 3.1's names.
    "dump_active": "active",
    "dump_reserved": "reserved",
    "dump_schedule": "scheduled",
}


class TaskTracker:
    """A look is one round of figures. It ends when one of them is given again."""

    def __init__(self) -> None:
        self._figures: dict[str, dict[str, Figure]] = {}
        self.depths: dict[str, dict[str, Figure]] = {}
        self._in_look: set[tuple[str, str]] = set()
        self._looks = 0
        self._imbalances: dict[str, Imbalance] = {}

    def _set(self, worker: str, name: str, value: Any, t: float, source: str) -> None:
        if value is not None and has_room(self._figures, worker, MAX_WORKERS):
            if name in ("active", "reserved", "unacked"):
                if (worker, name) in self._in_look:
                    self._looks, self._imbalances = self.imbalances()
                    self._in_look.clear()
                self._in_look.add((worker, name))
            self._figures.setdefault(worker, {})[name] = Figure(value, t, source)

    def on_reply(self, worker: str, method: str, facts: Facts, t: float, source: str) -> None:
        if (kind := _TASK_LISTS.get(method)) and facts.items is not None:
            self._set(worker, kind, (facts.items, facts.tasks or Tasks()), t, source)
            self._pin_heartbeat(worker, t)
        elif method == "active_queues" and facts.items is not None:
            self._set(worker, "queues", facts.queues or {}, t, source)
        elif facts.acks_late is not None:
            self._set(worker, "acks_late", (facts.acks_late, facts.acks_early or ()), t, source)
        for name in ("pool", "concurrency", "prefetch_count"):
            self._set(worker, name, getattr(facts, name), t, source)

    def _pin_heartbeat(self, worker: str, t: float) -> None:
        """Keeps the active count that went with this moment, where no reply gave one."""
        figures = self._figures.get(worker, {})
        beat, active = figures.get("beat"), figures.get("active")
        if beat and (not active or active.source == "heartbeat" or t - active.t > SAME_MOMENT_S):
            figures["active"] = Figure((beat.value, None), beat.t, "heartbeat")

    def feed(self, event: Event) -> None:
        if isinstance(event, WorkerSeen):
            self._set(event.worker, "version", event.version, event.t, "heartbeat")
            self._set(event.worker, "beat", event.active, event.t, "heartbeat")
        elif isinstance(event, Held):
            self._set(event.worker, "unacked", event.unacked, event.t, event.source)
            self._pin_heartbeat(event.worker, event.t)
        elif isinstance(event, QueueDepth) and has_room(self.depths, event.queue, MAX_QUEUES):
            depth = self.depths.setdefault(event.queue, {})
            for name in ("ready", "unacked", "consumers"):
                if (value := getattr(event, name)) is not None:
                    depth[name] = Figure(value, event.t, event.source)
        elif isinstance(event, Consumer) and event.worker and event.queue and not event.no_ack:
            known = self._figures.get(event.worker, {})
            queues = known["queues"].value if "queues" in known else {}
            if len(queues) < MAX_QUEUES:
                self._set(
                    event.worker, "queues", {event.queue: event.queue} | queues, event.t, "capture"
                )
            if "first_qos" not in known:
                self._set(event.worker, "first_qos", event.prefetch_count, event.t, "capture")

    def work(self) -> dict[str, Work]:
        return {holding.name: holding.work for holding in self._holdings(list(self._figures))}

    def _holdings(self, workers: list[str]) -> list[Holding]:
        return holdings({name: self._figures[name] for name in workers}, self.depths)

    def imbalances(self) -> tuple[int, dict[str, Imbalance]]:
        """The looks that could be judged, this one included, and what they showed."""
        moment = self._holdings(sorted({worker for worker, _ in self._in_look}))
        found = dict(self._imbalances)
        if all(holding.waiting is None for holding in moment):
            return self._looks, found
        look = self._looks + 1
        for new in imbalances(moment):
            old = found.get(new.worker)
            lasting = old is not None and (old.lasting or old.last_look == look - 1)
            looks = old.looks + 1 if old else 1
            found[new.worker] = replace(new, looks=looks, lasting=lasting, last_look=look)
        return look, found
