"""Who was there, and when. Every rule on the life of a worker is in this file.

A worker that discards a command says nothing, so its life is pieced together from other news.

1. A process begins with its first sign of life: a heartbeat, a hello, a reply, its mailbox, or its
   place among the queues that a command was routed to.
2. It ends when it says goodbye, when its mailbox is gone or has no consumer, or when another
   process takes its name.
3. If it sends heartbeats, it also ends when the next one is overdue. It does not while the broker
   shows its mailbox, nor while the broker is lost or blocked, when no heartbeat could come.
4. If the same process is heard again, it was there all along.
5. A process that announces itself has only reconnected if it has run tasks already. If it has run
   none, it is new, unless the one before it had the same pid and had run none either.

A heartbeat does not name its namespace, so a worker that turns out to have no mailbox here is an
outsider. Replies alone do not list a fleet, since bystanders send none. Where nothing else lists
the workers, Redis's bindings stand in, though they keep those that were killed.

Silence is not an event: a process has a time `until`, which each sign of life moves on. So it
makes no difference when, or how often, anyone asks.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from math import inf
from operator import attrgetter

from ..bounded import MAX_WORKERS, Recent
from ..calls.joiner import OPEN_S, CallJoiner
from ..calls.model import NOBODY, Call, Listener
from ..calls.window import Window
from ..events import (
    Bindings,
    Command,
    Coverage,
    Gap,
    Mailbox,
    Replied,
    Reply,
    Restated,
    Routed,
    Source,
    Started,
    Traced,
    WorkerGone,
    WorkerSeen,
)
from ..protocol.celeryev import overdue_after_s
from .clocks import steady_skew_s
from .presence import Presence
from .process import End, Process, Sign, Tracing, Worker
from .thresholds import (
    LONGEST_PAUSE_S,
    MAILBOX_LOOK_S,
    OVERTAKEN_S,
    SAME_NEWS_S,
    START_UP_S,
    STARTING_S,
)
from .watch import Watch

KEPT_PROCESSES = 4
KEPT_BINDINGS = 16
TIDY_EVERY_S = 10.0
_INSTANT_S = 1e-6
_UNHEARD_OF = Worker("")


def _follows_on(last: WorkerSeen | None, seen: WorkerSeen) -> bool:
    """Whether one process may have sent both."""
    if last is None or last.pid != seen.pid:
        return False
    return (seen.processed or 0) >= (last.processed or 0)


class Workers(Listener):
    hears_the_past = True
    hears_every_call = True

    def __init__(self, calls: CallJoiner, watch: Watch, window: Window) -> None:
        self._calls = calls
        self._watch = watch
        self._window = window
        # Each hears of every process of the window as it begins.
        self.followers: list[Callable[[Process], object]] = []
        self.forget()

    def forget(self) -> None:
        self.by_name: Recent[str, Worker] = Recent(MAX_WORKERS, self._evict)
        self._presence = Presence()
        # Those that had ended by this time are not of the window.
        self._since = -inf
        self._tidy_t = -inf
        # When a worker last said that it started or stopped.
        self.announced_t = -inf
        self._commanded_t = -inf
        self._forget_lists()

    def _forget_lists(self) -> None:
        self.bindings: Bindings | None = None
        self.has_heartbeats = False
        self._has_untraced_node = False
        # Mailboxes that nobody consumes, and since when. A durable one outlasts its worker.
        self.unattended: dict[str, float] = {}
        self._bound: deque[tuple[float, frozenset[str]]] = deque(maxlen=KEPT_BINDINGS)
        self._routed: frozenset[str] | None = None
        # Those that were named by something that names bystanders too, and the others.
        self._listed: set[str] = set()
        self._unlisted: set[str] = set()

    def _evict(self, name: str, worker: Worker) -> None:
        self._presence.remove(worker.processes)
        self._listed.discard(name)
        self._unlisted.discard(name)
        self.unattended.pop(name, None)

    # Questions.

    def of(self, name: str) -> Worker:
        """What is known of a worker, to read."""
        return self.by_name.find(name) or Worker(name)

    def runs(self, process: Process) -> bool:
        """Whether it is there now, in this namespace or another."""
        return process.until > self._calls.now or self.left_t(process) > self._calls.now

    def left_t(self, process: Process) -> float:
        """When it ended. One that fell silent in an outage is missed only once that is over."""
        outage = self._watch.outages.at(process.until)
        return min(outage.end, process.end_t) if outage else process.until

    def is_there(self, name: str) -> bool:
        return any(map(self.runs, self.of(name).processes))

    def may_answer(self, name: str) -> bool:
        """Whether it is worth waiting for. Silence does not rule it out: it may only be busy."""
        worker = self.by_name.find(name) or _UNHEARD_OF
        return not (worker.has_said_goodbye or worker.lacks_mailbox or name in self.unattended)

    def present(self) -> frozenset[str]:
        """The workers of this namespace that are there now, and beat."""
        now = self._calls.now
        names = self.present_at(now)
        if self._watch.outages.at(now):
            running = filter(self.runs, self._presence.recent())
            return names.union(one.name for one in running if not one.worker.is_outsider)
        return names

    def present_at(self, t: float) -> frozenset[str]:
        """For a time within the last minute."""
        names = self._presence.at(t).workers
        return names if self._listed else self._bound_at(t) or names

    def receivers(self, t: float) -> frozenset[str] | None:
        """Those that got a command sent at this time. None if nothing lists the workers."""
        return self._presence.at(t).receivers if self._listed else self._bound_at(t)

    def _bound_at(self, t: float) -> frozenset[str] | None:
        earlier = (names for since, names in reversed(self._bound) if since <= t)
        return next(earlier, self._bound[0][1]) if self._bound else None

    def candidates(self, t: float) -> frozenset[str]:
        """Who an unnamed connection could be. Workers known by replies alone have no dates."""
        names = self._presence.at(t).receivers
        return names | self._unlisted if self._unlisted else names

    def absent_from(self, routed: frozenset[str], t: float) -> set[str]:
        """Those whose mailbox took a copy at this time, with no worker to read it."""
        return {
            name for name in self.unattended if name in routed and (self.of(name).heard_t or 0) < t
        }

    def unheard_bindings(self) -> tuple[list[str], int]:
        """The workers that Redis lists and that were not heard, and how many do not subscribe."""
        bindings = self.bindings
        if bindings is None or bindings.subscribers is None:
            return [], 0
        unsubscribed = len(bindings.workers) - bindings.subscribers
        since_t = bindings.t - STARTING_S
        unheard = [name for name in bindings.workers if (self.of(name).heard_t or 0) <= since_t]
        return (unheard, unsubscribed) if unsubscribed > 0 else ([], 0)

    def surely_unsubscribed(self) -> list[str]:
        """The unheard workers that Redis lists, if none of them can still be subscribed."""
        unheard, count = self.unheard_bindings()
        return unheard if len(unheard) <= count else []

    def last_goodbye_t(self) -> float:
        """0 if no worker has said goodbye."""
        return max((worker.goodbye_t or 0 for worker in self.by_name.values()), default=0)

    def unaccounted_for(self) -> set[str]:
        """Those that are not heard, and of which nothing shows whether they froze or died."""
        names = {
            one.name
            for one in self._of_the_window()
            if one.current and one.current.end is None and not self.is_there(one.name)
            if not one.is_outsider
        }
        bound = map(self.of, self._bound_at(inf) or () if self.has_heartbeats else ())
        return names.union(one.name for one in bound if not (one.heard_t or one.is_beat))

    def overdue(self) -> set[str]:
        """Those that send heartbeats and have missed one, while their mailbox keeps them there."""
        now = self._calls.now
        return {
            one.name
            for one in self.by_name.values()
            if one.current and one.current.heartbeat and one.current.due_t < now < one.current.until
        }

    def stopped(self) -> set[str]:
        return {one.name for one in self.by_name.values() if one.has_said_goodbye}

    def members(self) -> set[str]:
        """The workers of this namespace that were there at some time in the window."""
        names = {one.name for one in self._of_the_window() if not one.is_outsider}
        return names if self._listed else names.union(self._bound_at(inf) or ())

    def is_within_reach(self, name: str) -> bool:
        """Whether it has a mailbox here, or is too new for any command to have shown that."""
        worker = self.of(name)
        process = worker.current
        if worker.is_confirmed or process is None or process.first_sign is Sign.UNDATED:
            return worker.is_confirmed
        return worker.is_firsthand and self._commanded_t < process.first_sign_t + START_UP_S

    def outsiders(self) -> set[str]:
        return {one.name for one in self._of_the_window() if one.is_outsider and one.heartbeat}

    def _of_the_window(self) -> list[Worker]:
        return [
            worker
            for worker in self.by_name.values()
            if any(one.until > max(one.since, self._since) for one in worker.processes)
            or self.is_there(worker.name)
        ]

    def seconds_by_size(self) -> dict[int, float]:
        """How long each number of workers ran."""
        return self._presence.seconds_by_size(self._calls.now)

    # Signs of life.

    def on_worker_seen(self, seen: WorkerSeen) -> None:
        worker = self._heard_of(seen.worker, seen.t)
        allowed_s = overdue_after_s(seen.period_s)
        process = self._announced(worker, seen) if seen.starting else self._sender(worker, seen)
        if process is None:
            return
        if process.heartbeat is None:
            self._date_by_heartbeat(process, seen.t, allowed_s)
            # From now on its silence counts.
            process.due_t = min(process.due_t, seen.t + allowed_s)
            self._presence.changed(process)
        elif (skew_s := steady_skew_s(process.heartbeat, seen)) is not None:
            worker.skew_s = skew_s
            worker.skew_t = seen.t
        process.heartbeat_before = process.heartbeat
        process.heartbeat = worker.heartbeat = seen
        worker.heard_t = seen.t
        worker.is_firsthand |= seen.source != Source.GOSSIP
        self.has_heartbeats = True
        self.unattended.pop(seen.worker, None)
        if not worker.is_outsider:
            self._list(seen.worker)
        self._keep_alive(process, seen.t + allowed_s)

    def _date_by_heartbeat(self, process: Process, t: float, allowed_s: float) -> None:
        """For one that was known by a reply alone. Its first heartbeat says more of its start."""
        if process.first_sign is not Sign.UNDATED or process is not process.worker.processes[0]:
            return
        process.since = min(process.since, t - allowed_s)
        is_fresh = t - process.first_sign_t <= allowed_s and not self._calls.is_restating
        if is_fresh and not self._is_early(t, allowed_s):
            process.first_sign = Sign.HEARTBEAT

    def _announced(self, worker: Worker, seen: WorkerSeen) -> Process:
        """Rule 5. Celery announces a worker when it starts, and whenever it reconnects."""
        t = seen.t
        worker.started_t = self.announced_t = t
        self._set_mailbox(worker, t, exists=True)
        with_pid = [one for one in worker.processes if one.heartbeat and one.pid == seen.pid]
        before = with_pid[-1] if with_pid and seen.pid else None
        process = worker.current
        if process and self._awaits_announcement(process, t):
            if process.first_sign is Sign.HELLO:
                # It says hello before it has a mailbox.
                process.since = t
            process.first_sign = Sign.ONLINE
        else:
            process = self._begin(worker, Sign.ONLINE, t, since=t)
        process.is_new = self._is_new(seen, before)
        if before and not process.is_new:
            before.has_come_back = True
        return process

    def _awaits_announcement(self, process: Process, t: float) -> bool:
        """Whether it began just now with its hello or its mailbox."""
        is_recent = t - process.first_sign_t < SAME_NEWS_S
        is_dated = process.first_sign is not Sign.UNDATED
        return is_recent and is_dated and process.heartbeat is None and process.end is None

    def _is_new(self, seen: WorkerSeen, before: Process | None) -> bool | None:
        """`before` had the same pid. In a container, pids repeat."""
        if seen.processed:
            # A new worker announces itself before it takes its first task.
            return False
        last = before.heartbeat if before else None
        if before is None or last is None or last.processed:
            return True
        # It says goodbye before it reconnects, too. If we lost the broker, so may it have.
        has_cause_to_reconnect = self._watch.gaps.touch(last.t, seen.t)
        return None if before.end is End.GOODBYE and not has_cause_to_reconnect else False

    def _sender(self, worker: Worker, seen: WorkerSeen) -> Process | None:
        """The process that sent this heartbeat. None if it was overtaken by its goodbye."""
        t = seen.t
        current = worker.current
        if current and current.pid == seen.pid:
            if current.end is None and t < current.until:
                return current
            if current.end is End.GOODBYE and t < current.until + OVERTAKEN_S:
                return None
        same = [one for one in reversed(worker.processes) if self._may_have_sent(one, seen)]
        if same:
            # Rule 4. A goodbye with no pid may have been that of a worker with the same name.
            return min(same, key=lambda one: one.end is End.GOODBYE)
        allowed_s = overdue_after_s(seen.period_s)
        since = t - allowed_s if current is None else min(max(t - allowed_s, current.until), t)
        process = self._begin(worker, self._dated(Sign.HEARTBEAT, worker, t, allowed_s), t, since)
        if current and current.end is None and _follows_on(current.heartbeat, seen):
            # After a long pause, such as one task of the solo pool.
            process.is_new = False
        return process

    def _may_have_sent(self, process: Process, seen: WorkerSeen) -> bool:
        last = process.heartbeat
        if last is None:
            return not process.was_seen_to_end and self._may_go_on(process, seen.t)
        return _follows_on(last, seen) and self._may_go_on(process, seen.t)

    def _may_go_on(self, process: Process, t: float) -> bool:
        """Whether its pause, if any, was short. A gap or an outage does not count."""
        if process.until > (self._watch.outage_start(t) or t) - LONGEST_PAUSE_S:
            return True
        was_cut_off = process.end is End.WATCH_ENDED or self._watch.gaps.at(process.until)
        return bool(was_cut_off) and t - self._watch.unbroken_since_t < LONGEST_PAUSE_S

    def _dated(self, sign: Sign, worker: Worker, t: float, allowed_s: float = 0.0) -> Sign:
        return Sign.UNDATED if self._is_early(t, allowed_s) and not worker.processes else sign

    def _is_early(self, t: float, allowed_s: float) -> bool:
        """Those that are first heard just after the watch began were there already."""
        return t - (self._watch.began_t or t) < max(MAILBOX_LOOK_S, allowed_s)

    def on_command(self, call: Call, command: Command) -> None:
        self._commanded_t = command.t
        if command.method != "hello" or not command.sender:
            return
        t = command.t
        worker = self._heard_of(command.sender, t)
        worker.hello_t = t
        process = worker.current
        # Each start has one hello. Without heartbeats, nothing else may show a restart.
        is_another = process is not None and process.hello_t is not None and not worker.heartbeat
        if process is None or process.end or process.until <= t or is_another:
            is_new = process is None
            process = self._begin(worker, Sign.HELLO, t, since=t)
            process.is_new = is_new or None
            self._keep_alive(process, t + START_UP_S if worker.heartbeat else inf)
        if t - process.first_sign_t < SAME_NEWS_S:
            process.hello_t = t

    def on_reply(self, call: Call, reply: Reply) -> None:
        self._on_answer(reply, call.t)
        activity = reply.facts and reply.facts.activity
        if activity and activity.uptime_s is not None and (one := self.of(reply.worker).current):
            one.up_since = reply.t - activity.uptime_s

    def on_replied(self, replied: Replied) -> None:
        self._on_answer(replied, replied.t)

    def _on_answer(self, reply: Reply | Replied, asked_t: float) -> None:
        t = reply.t
        worker = self.by_name.find(reply.worker) or _UNHEARD_OF
        process = worker.current
        is_no_news = (
            process is not None
            and process.since <= asked_t <= t < process.until
            and worker.is_confirmed
            and worker.no_mailbox_until < asked_t
        )
        if not is_no_news:
            worker = self._heard_of(reply.worker, t)
            if self._confirm(worker, Sign.UNDATED, asked_t, asked_t, t + _INSTANT_S):
                self.unattended.pop(worker.name, None)
        worker.heard_t = worker.replied_t = t
        if reply.source == Source.TRACE and worker.current:
            worker.current.tracing.confirm(t)
        if reply.source != Source.DELIVERY:
            worker.is_firsthand = True

    def on_mailbox(self, mailbox: Mailbox) -> None:
        t = mailbox.t
        worker = self._heard_of(mailbox.worker, t)
        if not mailbox.exists:
            self.unattended.pop(worker.name, None)
            self._on_no_mailbox(worker, t)
        elif mailbox.consumers == 0:
            self._on_no_consumer(worker, t)
        else:
            if mailbox.consumers or mailbox.source == Source.CAPTURE:
                self.unattended.pop(worker.name, None)
            self._on_attended_mailbox(worker, mailbox.source, t)

    def _on_attended_mailbox(self, worker: Worker, source: str, t: float) -> None:
        lately = max(t - START_UP_S, worker.started_t or 0)
        process = worker.current
        if source == Source.CAPTURE:
            worker.started_t = t
            self._confirm(worker, Sign.MAILBOX_OPENED, t, t, t + START_UP_S)
            self._list(worker.name)
        elif source == Source.BINDINGS and process:
            # Redis keeps the bindings of killed workers, so this shows no life.
            self._set_confirmed(worker, t)
        elif source == Source.MANAGEMENT and process and self._has_just_ended(process, t):
            return
        elif source in (Source.MANAGEMENT, Source.CONNECTIONS):
            # These list every worker, where the others were asked about one.
            sign = self._dated(Sign.LISTED, worker, t)
            self._confirm(worker, sign, t, lately, t + MAILBOX_LOOK_S)
            self._list(worker.name)
            worker.heard_t = t
        else:
            self._confirm(worker, Sign.UNDATED, t, lately, t + MAILBOX_LOOK_S)
            if source != Source.BINDINGS:
                worker.heard_t = t

    def _has_just_ended(self, process: Process, t: float) -> bool:
        return process.was_seen_to_end and t - process.until < SAME_NEWS_S

    def on_routed(self, routed: Routed) -> None:
        self.on_routes(frozenset(routed.workers), routed.t)

    def on_routes(self, mailboxes: frozenset[str], t: float) -> None:
        before = self._routed
        if mailboxes is before:
            return
        self._routed = mailboxes
        for name in sorted(mailboxes.difference(before or (), self.unattended)):
            worker = self._heard_of(name, t)
            self._confirm(worker, Sign.UNDATED if before is None else Sign.ROUTED, t, t, t)
            self._list(name)
        for name in sorted((before or NOBODY) - mailboxes):
            process = self.of(name).current
            if process and t - (process.worker.started_t or -inf) < START_UP_S:
                # It has only just started again, and has no mailbox yet.
                self._keep_alive(process, t)
            elif process:
                self._on_no_mailbox(process.worker, t)

    def on_bindings(self, bindings: Bindings) -> None:
        self.bindings = bindings
        names = NOBODY if bindings.subscribers == 0 else frozenset(bindings.workers)
        if names != self._bound_at(inf):
            self._bound.append((bindings.t, names))
        if bindings.subscribers == 0 and not self._watch.outages.at(bindings.t):
            for worker in map(self.of, bindings.workers):
                if worker.heartbeat is None:
                    self._end(worker.current, End.NO_CONNECTION, bindings.t)

    def _confirm(self, worker: Worker, sign: Sign, t: float, since: float, until: float) -> bool:
        """Takes in a sign that it had a mailbox here at `t`. False if that is old news."""
        process = worker.current
        if process and process.was_seen_to_end:
            # It says goodbye a moment before it cancels its consumer.
            if t < process.until + (OVERTAKEN_S if process.end is End.GOODBYE else 0):
                return False
            since = max(since, process.until)
        if process is None or process.was_seen_to_end or not self._may_go_on(process, t):
            process = self._begin(worker, sign, t, since)
        elif since < process.since and process.first_sign is not Sign.ONLINE:
            process.since = since
            self._presence.changed(process)
        self._set_confirmed(worker, t)
        self._keep_alive(process, until if worker.heartbeat else inf)
        return True

    def _set_confirmed(self, worker: Worker, t: float) -> None:
        worker.is_confirmed = True
        self._set_mailbox(worker, t, exists=True)
        if worker.heartbeat:
            self._list(worker.name)
        elif worker.name not in self._listed:
            self._unlisted.add(worker.name)

    # Ends.

    def on_worker_gone(self, gone: WorkerGone) -> None:
        t = gone.t
        worker = self._heard_of(gone.worker, t)
        self.announced_t = t
        if gone.source == Source.CONNECTIONS:
            self._end(worker.current, End.NO_CONNECTION, t)
            return
        if not worker.processes:
            self._begin(worker, Sign.UNDATED, t, since=t).until = t + _INSTANT_S
        own = [one for one in worker.processes if gone.pid is None or one.pid in (None, gone.pid)]
        if own:
            worker.goodbye_t = t
            own[-1].was_heard_to_stop = True
            if own[-1].end is None and self._may_go_on(own[-1], t):
                # Rule 4: it may have been too busy to send heartbeats.
                self._keep_alive(own[-1], t)
            self._end(own[-1], End.GOODBYE, t)
            self._give_name_back(worker, t)

    def _give_name_back(self, worker: Worker, t: float) -> None:
        """A second worker of one name announces itself, is refused its mailbox, and leaves."""
        for process in worker.processes:
            last = process.heartbeat
            if process.end is End.REPLACED and last:
                due_t = last.t + overdue_after_s(last.period_s)
                if due_t > t:
                    self._keep_alive(process, due_t)

    def _on_no_mailbox(self, worker: Worker, t: float) -> None:
        self._set_mailbox(worker, t, exists=False)
        if worker.is_outsider:
            self._listed.discard(worker.name)
        else:
            self._end(worker.current, End.NO_MAILBOX, t)

    def _on_no_consumer(self, worker: Worker, t: float) -> None:
        self._set_mailbox(worker, t, exists=True)
        self.unattended.setdefault(worker.name, t)
        if worker.heard_t is None:
            # The mailbox was all that was known of it, so there never was a worker.
            for process in worker.processes:
                process.until = process.since
            self._presence.remove(worker.processes)
            worker.processes.clear()
            worker.current = None
        self._end(worker.current, End.NO_CONSUMER, t)

    def on_coverage(self, coverage: Coverage) -> None:
        if coverage.deliveries != "observed" and self._routed is not None:
            routed = self._routed
            self._routed = None
            for name in routed:
                if (process := self.of(name).current) and not process.end:
                    self._keep_alive(process, coverage.t)

    def on_started(self, started: Started) -> None:
        if not started.continued:
            self._end_watch(started.t)

    def on_restated(self, restated: Restated) -> None:
        if not self.by_name:
            self._since = restated.t
            self._presence.count_from(restated.t)
        self._end_watch(restated.t)

    def _end_watch(self, t: float) -> None:
        """The next input may be of another fleet, so nobody is there until heard again."""
        spans = self._watch.spans
        end_t = spans[-2][1] if len(spans) > 1 and spans[-1][0] == t else t
        for worker in self.by_name.values():
            for process in worker.processes:
                process.tracing.doubt(end_t)
                if process.until > end_t:
                    self._end(process, End.WATCH_ENDED, min(end_t, t))
        self._forget_lists()

    def on_restart(self, t: float) -> None:
        """Follows a step back of the clock. Each worker goes on as a process of the new time."""
        step_s = t - self._calls.now
        if step_s >= 0:
            return
        self._presence.forget_before(self._calls.now)
        self._presence.count_from(t)
        self._tidy_t = -inf
        self._since = -inf
        self._bound = deque([(t, names) for _, names in self._bound][-1:], KEPT_BINDINGS)
        for worker in self.by_name.values():
            worker.shift(step_s)
            self._presence.remove(worker.processes)
            worker.processes.clear()
            if old := worker.current:
                names = ("since", "until", "due_t", "end_t")
                times = {name: getattr(old, name) + step_s for name in names}
                new = replace(old, first_sign=Sign.UNDATED, first_sign_t=-inf, **times)
                new.tracing = Tracing()
                self._add(new, is_news=new.until > t)

    # Whose replies the trace shows. A cluster traces node by node.

    def on_traced(self, sample: Traced) -> None:
        for name in sample.traced:
            if process := self.of(name).current:
                process.tracing.confirm(sample.t)
        for name in sample.untraced:
            self._has_untraced_node = True
            if process := self.of(name).current:
                process.tracing.refute()

    def on_gap(self, gap: Gap) -> None:
        if gap.until is None:
            # A node that restarts no longer traces.
            for worker in self.by_name.values():
                if worker.current:
                    worker.current.tracing.doubt(gap.t)

    def may_be_untraced(self, name: str, asked_t: float) -> bool:
        """Whether it may have answered a command of that time where the trace does not reach."""
        earlier = [one for one in self.of(name).processes if one.since <= asked_t]
        if not earlier or earlier[-1].tracing.covers(asked_t):
            return not earlier
        # Heartbeats reach us from every node. So a worker that sends none is not just unseen.
        if last := earlier[-1].heartbeat:
            return asked_t < last.t + overdue_after_s(last.period_s)
        return self._has_untraced_node or not self.has_heartbeats

    # The table.

    def _heard_of(self, name: str, t: float) -> Worker:
        """Also makes it the last to be evicted."""
        if t >= self._tidy_t:
            self._tidy_t = t + TIDY_EVERY_S
            # No open call is older, so none will ask who was there.
            oldest_t = t - OPEN_S - TIDY_EVERY_S
            self._presence.forget_before(min(oldest_t, self._watch.outage_start(t) or inf))
        return self.by_name.put(name, self.by_name.find(name) or Worker(name))

    def _list(self, name: str) -> None:
        self._listed.add(name)
        self._unlisted.discard(name)

    def _set_mailbox(self, worker: Worker, t: float, *, exists: bool) -> None:
        if exists != worker.lacks_mailbox:
            return
        if exists:
            worker.no_mailbox_until = t
        else:
            worker.no_mailbox_since = t if worker.is_confirmed else -inf
            worker.no_mailbox_until = inf
        for process in worker.processes:
            self._presence.changed(process)

    def _begin(self, worker: Worker, sign: Sign, t: float, since: float) -> Process:
        if self._calls.is_restating:
            sign = Sign.UNDATED
        process = Process(worker, sign, t, since, until=since, due_t=since)
        if (before := worker.current) and self.runs(before):
            self._end(before, End.REPLACED, since)
        if worker.hello_t and t - worker.hello_t < SAME_NEWS_S:
            process.hello_t = worker.hello_t
        self._add(process)
        return process

    def _add(self, process: Process, is_news: bool = True) -> None:
        worker = process.worker
        earlier = list(worker.processes)
        if len(earlier) == KEPT_PROCESSES:
            earlier.remove(min(earlier, key=attrgetter("until")))
        worker.processes = [*earlier, process]
        worker.current = process
        self._presence.changed(process, process.since)
        for follower in self.followers if is_news and self._window.is_open else ():
            follower(process)

    def _keep_alive(self, process: Process, t: float) -> None:
        """Until this time at least. It takes back any end."""
        if t > process.due_t:
            process.due_t = t
        is_held = self._routed is not None and process.worker.name in self._routed
        until = inf if is_held else process.due_t
        if until != process.until:
            self._presence.changed(process, min(until, process.until))
            process.until = until
        process.end = None
        process.end_t = inf
        namesake = process.worker.current
        if namesake and namesake is not process and namesake.until > namesake.due_t:
            # A mailbox speaks for one process of its name alone.
            namesake.until = namesake.due_t
            self._presence.changed(namesake, namesake.until)
        process.worker.current = process

    def _end(self, process: Process | None, end: End, t: float) -> None:
        if process is None or process.was_seen_to_end:
            return
        process.end = end
        process.end_t = min(process.end_t, t)
        process.until = process.due_t = min(process.until, t)
        self._presence.changed(process, process.until)
        if process.was_seen_to_end and self._routed and process.name in self._routed:
            self._routed -= {process.name}
