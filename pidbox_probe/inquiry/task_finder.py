"""Where is one task now?

It looks in the order in which a task moves, so that one which moves on meanwhile is still met:
the queues, the unacked tasks, the workers, and the result backend. It does not send `query_task`,
whose reply holds the task's arguments as they are, and so can stop a worker.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from ..brokers.blocked import Blocked, Unsafe
from ..brokers.survey import Survey, Trail
from ..errors import ProbeError
from ..events import Reply
from ..findings.states import account
from ..findings.states.holders import Holders
from ..findings.states.queue_log import QueueLog
from ..fleet.model import Fleet
from ..fleet.task_place import TaskPlace
from ..protocol import facts, task_message, values
from ..protocol.bodies import Unreadable
from ..protocol.routing import queues_for
from ..protocol.text import some
from .caller import Caller
from .questions import Collect

FINISHED = ("SUCCESS", "FAILURE")
_STATE_BY_LIST = {"active": "running", "reserved": "held", "scheduled": "scheduled"}


class TaskFinder:
    def __init__(self, task_id: str, caller: Caller, fleet: Fleet, queues: QueueLog) -> None:
        self._id = task_id
        self._caller = caller
        self._fleet = fleet
        self._queues = queues
        self._place = TaskPlace(task_id)

    def skip(self, where: str) -> None:
        self._place.not_searched.append(where)

    def search_broker(self, survey: Survey, queues: Mapping[str, str]) -> None:
        trail = survey.find_task(self._id, queues)
        place = self._place
        place.searched += trail.searched
        place.not_searched += trail.not_searched
        message = trail.message
        if message is None:
            if trail.searched and (
                why := self._fleet.looks.visits.unchecked.get("unconsumed-queue")
            ):
                self.skip(f"other queues: they were not checked {why}")
            return
        place.name = message.name
        place.queue = trail.queue
        place.eta = message.eta_t
        place.expires = message.expires_t
        place.retries = message.retries
        place.redelivered = message.redelivered
        if trail.position:
            place.state = "queued"
            place.position = trail.position
        else:
            self._explain_unacked(trail, message)

    def _explain_unacked(self, trail: Trail, message: task_message.TaskMessage) -> None:
        place = self._place
        place.since = trail.taken_t
        place.state = "scheduled" if (message.eta_t or 0) > time.time() else "held"
        visit = self._queues.visit
        if not (visit and visit.looked.has_asked and trail.queue):
            return
        task = message.taken_at(trail.taken_t)
        holders = Holders(trail.queue, visit, self._queues.first_seen)
        entries = (
            self._queues.accounts[trail.queue].unacked
            if trail.queue in self._queues.accounts
            else ()
        )
        known = (entry.account for entry in entries if task in entry.tasks)
        explained = next(known, None) or holders.explain(task)
        possible = holders.possible(task)
        if explained.state == account.STRANDED:
            place.state = "stranded"
            place.returns = trail.taken_t and trail.taken_t + visit.visibility_timeout_s
        elif len(possible) == 1 and holders.are_all_known(task):
            place.worker = possible[0].name
        if explained.state != account.FLOWING:
            place.unacked_state = explained.state

    @contextmanager
    def reading_replies(self) -> Iterator[None]:
        self._caller.bodies = {}
        try:
            yield
        except (Blocked, Unsafe):
            self.skip("the workers, since the broker could not safely take their replies")
        finally:
            self._caller.bodies = None

    def _items(self, reply: Reply) -> list[object] | None:
        """Of the whole reply. None if it is no list, as when the worker failed to answer."""
        try:
            result = values.table((self._caller.bodies or {})[reply.digest].load()).get(
                reply.worker
            )
        except Unreadable:
            return None
        return result if isinstance(result, list) else None

    def search_lists(
        self, replies: Mapping[str, Mapping[str, Reply]], silent: Collection[str]
    ) -> None:
        """`replies` are by method and worker."""
        workers = {*self._fleet.looks.ended.workers, *silent}
        # One that runs matters most, so it comes last.
        for method in reversed(list(replies)):
            lists = {name: self._items(reply) for name, reply in replies[method].items()}
            answered = {name: items for name, items in lists.items() if items is not None}
            kind = "running" if method == "active" else method
            if answered:
                self._place.searched.append(f"the {kind} tasks of {some(answered)}")
            if missing := workers - answered.keys():
                self.skip(f"the {kind} tasks of {some(missing)}, which did not list them")
            for name, items in answered.items():
                self._search_list(name, method, items)
        if "reserved" not in replies and not self._has_unacked_tasks:
            self.skip(
                "the tasks that workers hold, since asking can hurt them (see --ask-reserved)"
            )

    @property
    def _has_unacked_tasks(self) -> bool:
        depths = self._fleet.looks.ended.queues.values()
        return any(depth.unacked_sample is not None for depth in depths)

    def _search_list(self, worker: str, method: str, items: list[object]) -> None:
        place = self._place
        for item in map(values.table, items):
            task = values.table(item.get("request", item))
            if task.get("id") != self._id:
                continue
            look = self._fleet.looks.ended.workers[worker]
            delivery = values.table(task.get("delivery_info"))
            keys = look.binding_keys
            queues = list(queues_for(values.name(delivery.get("routing_key")) or "", keys))
            running = facts.running_task(task)
            place.state = _STATE_BY_LIST[method]
            place.worker = worker
            place.name = values.name(task.get("type")) or place.name
            place.queue = place.queue or (queues[0] if len(queues) == 1 else None)
            place.redelivered = place.redelivered or delivery.get("redelivered") is True
            place.eta = task_message.time_of(item.get("eta")) or place.eta
            if running:
                place.since = running.started_t - look.clock_ahead_s

    def ask_if_revoked(
        self, serializers: Mapping[str, str], collect: Collect, timeout_s: float
    ) -> None:
        """Only one worker is asked, since the reply may be megabytes.

        That is the one with the task, or else the oldest, which has heard the most revokes.
        """
        workers = self._fleet.looks.ended.workers
        oldest = max(sorted(workers), key=lambda n: workers[n].activity.uptime_s or 0, default=None)
        worker = self._place.worker or oldest
        if worker is None:
            self.skip("the revoked tasks, since no worker answered")
            return
        caller = self._caller
        command = caller.send(
            "revoked", [worker], timeout_s=timeout_s, serializer=serializers[worker], direct=True
        )
        collect(lambda: caller.answers(command), timeout_s)
        reply = caller.answers(command).get(worker)
        ids = self._items(reply) if reply else None
        if ids is None:
            self.skip(f"the revoked tasks, since {worker} did not list them")
            return
        self._place.searched.append(f"the revoked tasks of {worker}")
        self._place.revoked = self._id in ids

    def place(self) -> TaskPlace:
        place = self._place
        self._read_backend()
        is_about = place.state != "not-found"
        if not is_about and place.stored_state in FINISHED:
            place.state = "finished"
        elif place.state != "running" and (place.revoked or place.stored_state == "REVOKED"):
            place.state = "revoked"
        return place

    def _read_backend(self) -> None:
        read = self._caller.broker.stored_state
        if read is None:
            self.skip("the result backend, since that needs -A")
            return
        try:
            self._place.stored_state = read(self._id)
        except ProbeError as why:
            self.skip(f"the result backend, since {why}")
        else:
            self._place.searched.append("the result backend")
