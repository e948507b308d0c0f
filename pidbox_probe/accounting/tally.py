"""Streams events in bounded memory, and yields frozen snapshots."""

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy

from ..bounded import OTHER, has_room
from ..calls.joiner import Call, Calls, Listener, Settled
from ..calls.roster import MAX_WORKERS
from ..calls.selection import EVERYTHING, Selection
from ..events import (
    Command,
    Connection,
    Coverage,
    Deliveries,
    Event,
    LeakedReplies,
    Note,
    Replies,
    Reply,
    Undecoded,
)
from . import rows
from .callers import Callers
from .consumers import Consumers
from .holdings import Work
from .latencies import Latencies
from .load import Load, WorkerLoad
from .missed_replies import Answers
from .signs import SignReader
from .snapshot import Snapshot, WorkerRow
from .tasks import TaskTracker
from .timeline import Timeline
from .traffic import Connections

MAX_NOTES = 50
_WEAKEST_DELIVERIES: tuple[Deliveries, ...] = ("unknown", "inferred", "observed")
_WEAKEST_REPLIES: tuple[Replies, ...] = ("none", "partial", "complete")


class Tally(Listener):
    def __init__(self, selection: Selection = EVERYTHING) -> None:
        self._timeline = Timeline()
        self._load, self._answers, self._latencies = Load(), Answers(), Latencies()
        self._callers, self._signs, self._workload = Callers(), SignReader(), TaskTracker()
        self._consumers, self._connections = Consumers(), Connections()
        self.calls = Calls([self], self._consumers.on_task, selection)
        self._first_traced: dict[str, float] = {}
        self._namespaces: set[str] = set()
        self._undecoded: Counter[str] = Counter()
        self._notes: Counter[tuple[str, str]] = Counter()
        self._sources: dict[str, None] = {}
        self._is_tapped = False
        self._leaked: LeakedReplies | None = None

    def feed(self, events: Iterable[Event]) -> list[Event]:
        """Returns the events that were taken."""
        return self.calls.feed(events)

    def on_watched(self, until: float) -> None:
        self._timeline.extend(until)

    def on_command(self, call: Call, command: Command) -> None:
        if len(self._namespaces) < 20:
            self._namespaces.add(command.namespace)
        if command.source != "inquiry":
            self._callers.on_command(command)
        self._signs.on_command(command)

    def on_reply(self, call: Call, reply: Reply) -> None:
        command, worker = call.command, reply.worker
        self._signs.on_reply(call, reply)
        traced = self._first_traced
        if worker not in traced and reply.source == "trace" and len(traced) < MAX_WORKERS:
            traced[worker] = reply.t
        if reply.facts:
            source = "asked" if call.origin == "inquiry" else "overheard"
            self._workload.on_reply(
                worker, command.method if command else "", reply.facts, reply.t, source
            )
        if command:
            self._latencies.add(command, reply)
            self._callers.on_reply(command, reply.body_bytes)

    def on_undecoded(self, message: Undecoded) -> None:
        reason = message.reason if has_room(self._undecoded, message.reason, MAX_NOTES) else OTHER
        self._undecoded[reason] += 1

    def on_event(self, event: Event) -> None:
        selection = self.calls.selection
        self._timeline.feed(event, selection)
        if isinstance(event, Note):
            if has_room(self._notes, note := (event.topic, event.text), MAX_NOTES):
                self._notes[note] += 1
        elif isinstance(event, Coverage):
            self._sources.update(dict.fromkeys(event.sources[: MAX_NOTES - len(self._sources)]))
            self._is_tapped |= event.commands
        elif isinstance(event, Connection):
            self._connections.add(event)
        elif isinstance(event, LeakedReplies):
            self._leaked = event
        elif event.t <= selection.until.seconds:
            self._workload.feed(event)
            self._consumers.feed(event)
            if event.t >= selection.since.seconds:
                self._signs.on_event(event)

    def on_settled(self, settled: Settled) -> None:
        self._load.add(settled)
        self._answers.add(settled, self.calls, self._timeline, self._first_traced)

    def finish(self) -> Snapshot:
        self.calls.finish()
        return self.snapshot()

    def snapshot(self) -> Snapshot:
        calls, timeline, latencies = self.calls, self._timeline, self._latencies
        timeline.extend(calls.now)
        latencies.sort_in()
        # Open calls are counted as they stand, on copies, since they may still change.
        load, answers = deepcopy(self._load), deepcopy(self._answers)
        load.add(unsettled := calls.unsettled())
        answers.add(unsettled, calls, timeline, self._first_traced)
        coverage = calls.coverage or Coverage(0, "", False, "unknown", "none")
        deliveries = next((b for b in _WEAKEST_DELIVERIES if b in load.bases), coverage.deliveries)
        replies = next((b for b in _WEAKEST_REPLIES if b in load.reply_coverage), coverage.replies)
        spans = timeline.spans(calls.selection)
        duration_s, sees_replies = sum(b - a for a, b in spans), replies != "none"
        workers = self._workers(load, duration_s, deliveries, sees_replies)
        windows = tuple(
            window
            for window in self._consumers.snapshot(calls.now)
            if calls.selection.has_worker(window.row.worker or window.row.client)
        )
        looks, imbalances = self._workload.imbalances()
        latency = latencies.total()
        return Snapshot(
            watch=timeline.watch,
            spans=spans,
            namespaces=tuple(sorted(self._namespaces)),
            deliveries_basis=deliveries,
            replies_basis=replies,
            sources=tuple(self._sources),
            advice=coverage.advice,
            is_tapped=self._is_tapped,
            totals=rows.load_row(load.total, latency, duration_s, sees_replies),
            undecoded=dict(self._undecoded),
            gap_count=timeline.gap_count,
            gaps=timeline.gaps(calls.now),
            notes=dict(self._notes),
            filtered=load.filtered,
            filtered_reach=(load.fewest, load.most),
            own_discarded=load.own_discarded,
            methods={
                name: rows.load_row(meter, latencies.by_method.get(name), duration_s, sees_replies)
                for name, meter in load.methods.items()
            },
            senders={
                name: rows.load_row(meter, latencies.by_sender.get(name), duration_s, sees_replies)
                for name, meter in load.senders.items()
            },
            workers=workers,
            outsiders=tuple(sorted(calls.roster.outsiders)),
            recent={second: tuple(counts) for second, counts in load.recent.items()},
            latencies=tuple(latency.bins()),
            series=self._callers.snapshot(),
            silences=tuple(answers.silences.values()),
            unknown_destinations=dict(answers.unknown),
            unheard_calls=answers.unheard,
            signs=self._signs.snapshot(),
            bindings=calls.roster.bindings,
            leaked=self._leaked,
            queues=rows.queue_rows(
                self._workload.depths, workers, windows, self._consumers.queue_peaks
            ),
            looks=looks,
            imbalances=tuple(imbalances.values()),
            windows=windows,
            traffic=self._connections.snapshot(dict(self._consumers.errors)),
        )

    def _workers(
        self, load: Load, duration_s: float, basis: Deliveries, sees_replies: bool
    ) -> dict[str, WorkerRow]:
        roster, loads, work = self.calls.roster, load.workers.rows(), self._workload.work()
        names = set(loads)
        # A worker that was seen to receive nothing belongs to another namespace.
        if basis != "observed" or not load.bases:
            names |= set(filter(self.calls.selection.has_worker, roster.members))
        result, pings = {}, self._latencies.last_ping
        for name in sorted(names):
            row = loads.get(name) or WorkerLoad()
            result[name] = rows.worker_row(
                row,
                self._latencies.by_worker.get(name),
                work.get(name) or Work(),
                duration_s,
                sees_deliveries=basis != "unknown" and bool(row.received or not load.unnamed),
                sees_replies=sees_replies,
                named=name not in load.unnamed,
                last_seen=roster.alive.get(name),
                last_heartbeat=roster.heartbeat.get(name),
                ping_s=round(pings[name], 6) if name in pings else None,
            )
        return result
