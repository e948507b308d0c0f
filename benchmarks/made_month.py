"""A simulated month of 50 workers on Redis, as `probe serve` records it.

The rates keep the benchmark short enough to run. A real fleet has more of the first three, so
its recording is larger, and `probe report` takes longer on an hour of it.

    a heartbeat from each worker    every 10 s (Celery: 2 s)
    a liveness ping to each worker  every 5 minutes
    a visit                         every 30 minutes (the service: 30 s)
    Flower's enable_events          every 5 s
    the tap's counts                every 10 s
    a revoke                        every hour
    a killed worker                 every 8 hours, which is back after 3 minutes
    a rolling deploy                every day, with new names
    a backlog                       every day, for 2 hours
    a lost broker                   every 3 days, for 5 minutes
"""

import json
import uuid
from collections import Counter
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from pidbox_probe import events
from pidbox_probe.files.recording import RecordingOptions
from pidbox_probe.files.recording.parts import Retention
from pidbox_probe.protocol import pidbox
from pidbox_probe.protocol.messages import Message
from tests.support import simulated_workers
from tests.support.simulated_workers import CONCURRENCY, JSON, TASKS

HOUR_S = 3600
WORKERS = 50
HEARTBEAT_S = 10
PING_S = 300
VISIT_S = 1800
FLOWER_S = 5
COUNTS_S = 10
DEPLOY_HOUR = 10
BACKLOG_HOURS = (15, 16)
# Seconds into their hours. No two of these troubles meet, so that each has one right reading.
FIRST_VISIT_AT = 900
KILLED_AT, BACK_AT = 1200, 1380
REVOKED_AT = 1500
LOST_AT, FOUND_AT = 2100, 2400
MAILBOXES = "_kombu.binding.celery.pidbox"
QUESTIONS = {
    "stats": {},
    "active_queues": {},
    "registered": {"taskinfoitems": ["acks_late", "rate_limit", "flush_every"]},
    "active": {"safe": True},
}


class Life(NamedTuple):
    """One process of a worker. The times are seconds into the month."""

    slot: int
    name: str
    pid: int
    since: float
    until: float
    ending: str | None


def _id(*seed):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(seed)))


def _lives(slot, hours):
    def name(release):
        return f"celery@shop-worker-{_id(release)[:8]}-{_id(release, slot)[:5]}"

    life = Life(slot, name(-1), 7, -HOUR_S, hours * HOUR_S, None)
    for hour in range(hours):
        start = hour * HOUR_S
        if hour % 24 == DEPLOY_HOUR:
            turn = start + HEARTBEAT_S * (slot + 1)
            yield life._replace(until=turn + 15, ending="left")
            life = life._replace(name=name(hour), pid=7, since=turn)
        elif hour % 8 == 3 and hour // 8 % WORKERS == slot:
            yield life._replace(until=start + KILLED_AT, ending="died")
            life = life._replace(pid=life.pid + 1, since=start + BACK_AT)
    yield life


def _busy_s(t):
    """For how long there have been backlogs until this time."""
    days, of_the_day = divmod(t, 24 * HOUR_S)
    whole = len(BACKLOG_HOURS) * HOUR_S
    return days * whole + min(max(of_the_day - BACKLOG_HOURS[0] * HOUR_S, 0), whole)


def _is_busy(t):
    return t // HOUR_S % 24 in BACKLOG_HOURS


def _processed(life, t):
    return int(_busy_s(t) - _busy_s(life.since))


class Month:
    """`truth` counts what `record` has written."""

    def __init__(self, start, hours):
        self.start = start
        self.hours = hours
        self.end = start + hours * HOUR_S
        self.truth = Counter()
        self._lives = [life for slot in range(WORKERS) for life in _lives(slot, hours)]

    def record(self, path):
        """Rotated and compressed as the service does by default."""
        options = RecordingOptions(
            path=path, rotate_bytes=10**8, retention=Retention(compress=True)
        )
        with closing(options.open()) as recording:
            recording.write(self._head(0))
            for hour in range(self.hours):
                recording.write(made := self._hour(hour))
                self._count(made)
            recording.write([events.Stopped(self.end, "tap")])
        self.truth.update(life.ending for life in self._lives if life.ending)
        self.truth["started"] = sum(life.since >= 0 for life in self._lives)

    def record_alone(self, hour, path):
        stopped = events.Stopped(self.start + (hour + 1) * HOUR_S, "tap")
        with closing(RecordingOptions(path=path).open()) as recording:
            recording.write([*self._head(hour * HOUR_S), *self._hour(hour), stopped])
        return path

    def _count(self, made):
        self.truth["events"] += len(made)
        for event in made:
            kind = type(event)
            if kind is events.Command and event.source == "subscription":
                self.truth.update(("commands", event.method))
            elif kind is not events.WorkerSeen:
                self.truth[kind.__name__] += 1

    def _alive(self, t, lives=None):
        return [life for life in lives or self._lives if life.since <= t < life.until]

    def _head(self, t):
        started = events.Started(self.start + t, "tap", "redis", "redis://broker:6379/0", "celery")
        return [started, self._bindings(t, self._alive(t)), self._coverage(t)]

    def _coverage(self, t):
        sources = ("subscription", "heartbeats", "bindings")
        return events.Coverage(self.start + t, "tap", True, "inferred", "none", sources)

    def _bindings(self, t, alive):
        names = tuple(sorted(life.name for life in alive))
        return events.Bindings(self.start + t, "bindings", MAILBOXES, names)

    def _hour(self, hour):
        since, until = hour * HOUR_S, (hour + 1) * HOUR_S
        lives = [life for life in self._lives if life.since < until and life.until > since]
        made = [self._command(since + REVOKED_AT + 0.5, "revoke", task_id=_id(hour))]
        for life in lives:
            made += self._of_a_worker(life, since, until)
        made += (self._command(t + 0.3, "enable_events") for t in range(since, until, FLOWER_S))
        for t in range(since + COUNTS_S - 1, until, COUNTS_S):
            made += self._counts(t)
        for t in range(since + FIRST_VISIT_AT, until, VISIT_S):
            made += self._visit(t + 0.7, self._alive(t, lives))
        if hour % 72 == 29:
            lost, found = since + LOST_AT, since + FOUND_AT
            made = [one for one in made if not lost <= one.t - self.start <= found]
            made.append(events.Gap(self.start + lost, "tap", "lost the broker"))
            made += (self._bindings(found, self._alive(found)), self._coverage(found))
        return sorted(made, key=lambda event: event.t)

    def _of_a_worker(self, life, since, until):
        beat = events.WorkerSeen(0, "heartbeat", life.name, HEARTBEAT_S, False, "5.7.0", life.pid)
        beat = replace(beat, utc_offset_h=0, body_bytes=290)
        active = CONCURRENCY * _is_busy(since)
        first, last = int(max(since, life.since)), int(min(until, life.until))
        for t in range(first, last, HEARTBEAT_S):
            # Real times have many digits, which take room.
            sent_t = self.start + t + life.slot * 0.09 + t * 7919 % 10007 / 10**6
            yield replace(
                beat,
                t=sent_t + 0.00061,
                sent_t=sent_t,
                starting=t == life.since,
                active=active,
                processed=_processed(life, t),
                clock=int(t - life.since) + 1,
            )
            if t == life.since:
                yield events.Mailbox(sent_t + 1, "bindings", life.name, True)
        for t in range(since + life.slot * PING_S // WORKERS, until, PING_S):
            if life.since + 2 * HEARTBEAT_S <= t < life.until - HEARTBEAT_S:
                yield self._command(t + 0.6, "ping", [life.name], _id(life.name, t))
        if life.ending == "left" and life.until <= until:
            yield events.WorkerGone(self.start + life.until, "heartbeat", life.name, life.pid)

    def _counts(self, t):
        at = self.start + t
        usage = events.Usage(600 + t % 37, 150_000 + t % 9973, t % 3)
        yield events.EventCounts(at, "subscription", COUNTS_S, 0)
        yield events.Limits(at, "INFO", 9_000_000 + t % 99_991, 0, "noeviction", 160, 10_000)
        yield events.BrokerCounts(
            at, "INFO", COUNTS_S, usage, events.Usage(6, 9000, 0), 160, 3, 500, 0
        )

    def _command(self, t, method, to=None, ticket=None, **arguments):
        body = {"method": method, "arguments": arguments, "destination": to}
        if ticket:
            reply_to = {"exchange": "reply.celery.pidbox", "routing_key": _id(ticket)}
            body |= {"ticket": ticket, "reply_to": reply_to}
        headers = {"clock": 1, "expires": self.start + t + 2 if ticket else 0}
        message = Message(json.dumps(body).encode(), JSON, headers)
        return pidbox.command(self.start + t, "subscription", "celery", message)

    def _ask(self, t, alive, method, arguments):
        ticket = _id(method, t)
        heard = self._command(t + 0.001, method, None, ticket, **arguments)
        yield replace(heard, t=self.start + t, source="inquiry", sender="pidbox-probe")
        yield heard
        for life in alive:
            body = json.dumps({life.name: self._answer(life, t, method, arguments)}).encode()
            message = Message(body, JSON, {"ticket": ticket, "clock": int(t - life.since)})
            yield pidbox.reply(
                self.start + t + 0.01 + life.slot / 997, "inquiry", "celery", message
            )

    def _answer(self, life, t, method, arguments):
        answer = simulated_workers.Worker(life.name, life.pid, "redis").answer(method, arguments)
        if method == "stats":
            started = answer["pool"]["writes"]["total"] = _processed(life, t)
            return answer | {"uptime": int(t - life.since), "total": {TASKS[0]: started}}
        if method == "active" and _is_busy(t):
            task = {"name": TASKS[0], "type": TASKS[0], "time_start": self.start + t - 1}
            task |= {"acknowledged": True, "delivery_info": {"routing_key": "celery"}}
            return [task | {"id": _id(life.name, t, n)} for n in range(CONCURRENCY)]
        return answer

    def _visit(self, t, alive):
        yield from self._ask(t, alive, "ping", {})
        yield replace(self._bindings(t, alive), source="publish", subscribers=len(alive))
        for life in alive:
            yield events.Mailbox(self.start + t, "publish", life.name, True)
        yield from self._look(t + 0.5, alive, is_second=False)
        if _is_busy(t):
            t += 4.5
            yield from self._look(t + 0.5, alive, is_second=True)
        yield events.Visited(self.start + t + 1, "inquiry")

    def _look(self, t, alive, is_second):
        for place, (method, arguments) in enumerate(QUESTIONS.items()):
            yield from self._ask(t + place / 20, alive, method, arguments)
        at = self.start + t + 0.3
        depth = events.QueueDepth(at, "Redis list", "celery", 0, priority_steps=())
        if _is_busy(t):
            ready = int(t % (24 * HOUR_S) - BACKLOG_HOURS[0] * HOUR_S) * 5
            depth = replace(depth, ready=ready, oldest=_id(t), has_tasks=True, next_task=TASKS[0])
        yield depth
        held = 4 * CONCURRENCY * len(alive) * _is_busy(t)
        yield events.QueueDepth(at, "unacked hash", "celery", unacked=held, scheduled=0)
        yield events.Pollers(at, "connections", 0 if held else len(alive), len(alive))
        yield events.Looked(at + 0.1, "inquiry", is_second, stuck_after_s=300.0)
