"""Has a counter for each question listen to the calls, and puts their answers into a snapshot."""

from copy import copy

from ..calls.model import Settled
from ..events import Coverage, Deliveries, Replies, Source
from ..protocol.text import some
from . import rows
from .consumers import Consumers
from .coverage import CoverageLog, weakest_deliveries, weakest_replies
from .load.broker_counts import BrokerCounter, Measured
from .load.by_worker import WorkerLoad
from .load.callers import Callers, steady_callers, weighted_median
from .load.events import EventTally
from .load.pidbox import Load
from .load.traffic import TrafficCounter
from .model import Fleet
from .silences import Silences
from .snapshot import WORKER_ROWS, Snapshot, WorkerRow

_NO_COVERAGE = Coverage(0, Source.TAP, commands=False, deliveries="unknown", replies="none")


def _less_if_untraced(replies: Replies, is_untraced: bool) -> Replies:
    return "partial" if is_untraced and replies == "complete" else replies


class Tally:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._coverage = CoverageLog()
        self._load = Load()
        self._callers = Callers()
        self._silences = Silences(fleet)
        self._events = EventTally(fleet)
        self._consumers = Consumers()
        self._traffic = TrafficCounter()
        self._broker_counter = BrokerCounter()
        fleet.subscribe(self._coverage, self._load, self._callers, self._silences)
        fleet.subscribe(self._events, self._consumers, self._traffic, self._broker_counter)

    def snapshot(self, unsettled: Settled) -> Snapshot:
        """The calls that are still open are counted as they stand."""
        fleet = self._fleet
        watch = fleet.watch
        watched_s = watch.watched_s
        load = self._load.with_open(unsettled)
        silences = self._silences.with_open(unsettled)
        coverage = watch.coverage or _NO_COVERAGE
        deliveries = weakest_deliveries(load.bases, coverage.deliveries)
        known_basis = weakest_deliveries(load.bases - {"unknown"}, deliveries)
        traced_replies = weakest_replies(load.reply_coverage, coverage.replies)
        traffic = self._traffic.snapshot(dict(self._consumers.errors))
        if traffic:
            traced_replies = traffic.weaken(traced_replies)
        replies = _less_if_untraced(traced_replies, bool(silences.untraced))
        sees_replies = replies != "none"
        workers = self._worker_rows(load, silences, watched_s, known_basis, traced_replies)
        series = self._callers.snapshot()
        windows = tuple(
            window
            for window in self._consumers.snapshot()
            if fleet.selection.has_worker(window.row.worker or window.row.client)
        )
        heartbeats = (worker.heartbeat for worker in fleet.workers.by_name.values())
        return Snapshot(
            watch=watch.started,
            selection=fleet.selection,
            spans=watch.spans,
            watched_s=watched_s,
            namespaces=tuple(sorted(self._coverage.namespaces)),
            deliveries_basis=deliveries,
            known_basis=known_basis,
            replies_basis=replies,
            sources=tuple(self._coverage.sources),
            advice=coverage.advice,
            is_tapped=self._coverage.has_seen_commands,
            undecoded=self._coverage.undecoded(),
            gap_count=watch.gaps.count,
            gaps=watch.listed_gaps(),
            notes=self._notes(silences),
            forgotten=self._forgotten(load, silences),
            totals=rows.load_row(load.total, watched_s, sees_replies),
            addressed=load.addressed,
            addressed_reach=(
                min(load.addressed_reach, default=0),
                max(load.addressed_reach, default=0),
            ),
            methods={
                name: rows.load_row(meter, watched_s, sees_replies)
                for name, meter in load.methods.all().items()
            },
            senders={
                name: rows.load_row(meter, watched_s, sees_replies)
                for name, meter in load.senders.all().items()
            },
            recent=dict(load.recent),
            latencies=tuple(load.total.latency.bins()),
            series=series,
            steady_callers=steady_callers(series),
            traffic=traffic,
            events=self._events.snapshot(),
            measured=self._measured(watched_s),
            has_airflow_tasks=fleet.looks.has_airflow_tasks,
            workers=workers,
            usual_size=self._usual_size(load, workers),
            outsiders=tuple(sorted(fleet.workers.outsiders())),
            unaccounted_for=tuple(sorted(fleet.workers.unaccounted_for())),
            overdue=frozenset(fleet.workers.overdue()),
            stopped=frozenset(fleet.workers.stopped()),
            has_clock_times=any(beat and beat.sent_t for beat in heartbeats),
            silences=silences.all(),
            unheard_calls=silences.unheard,
            queues=rows.queue_rows(
                fleet.looks, workers, windows, dict(self._consumers.queue_peaks)
            ),
            windows=windows,
            levels=fleet.levels(),
            visits=fleet.looks.visits,
            broker=copy(fleet.broker),
        )

    def _measured(self, watched_s: float) -> Measured:
        selection = self._fleet.selection
        if selection.methods or selection.workers:
            # The totals would hold what the selection leaves out.
            return Measured()
        return self._broker_counter.snapshot(None if selection.has_window else watched_s)

    def _worker_rows(
        self, load: Load, silences: Silences, watched_s: float, basis: Deliveries, replies: Replies
    ) -> dict[str, WorkerRow]:
        fleet = self._fleet
        loads = load.workers.all()
        present = fleet.workers.present()
        # One that has no row may have had one, which is now counted among the others.
        members = present if load.workers.by_name.evicted else fleet.workers.members()
        if load.bases == {"observed"}:
            # A worker that was seen to receive nothing belongs to another namespace.
            members = set(filter(fleet.workers.is_within_reach, members))
        names = {*loads, *filter(fleet.selection.has_worker, members)}
        has_unnamed = not all(one.is_named for one in loads.values())
        work = fleet.looks.work(names)
        result = {}
        for name in sorted(names):
            own = loads.get(name) or WorkerLoad()
            is_untraced = name in silences.untraced
            result[name] = rows.worker_row(
                own,
                fleet.workers.of(name),
                work[name],
                watched_s,
                is_present=name in present,
                # It may be behind one of the unnamed connections.
                sees_deliveries=basis != "unknown" and bool(own.received or not has_unnamed),
                is_whole="unknown" not in load.bases,
                replies_coverage=_less_if_untraced(replies, is_untraced),
                is_untraced=is_untraced,
            )
        return result

    def _usual_size(self, load: Load, workers: dict[str, WorkerRow]) -> int:
        """The commands show it best, since they also reach the workers that say nothing."""
        to_beat = sum(row.received_known or 0 for row in workers.values() if row.is_beat)
        beats = round(to_beat / max(load.broadcast_reach.total(), 1))
        reached = max(weighted_median(load.broadcast_reach) - beats, 0)
        ran = weighted_median(self._fleet.workers.seconds_by_size())
        return reached or min(ran, len(workers))

    def _notes(self, silences: Silences) -> dict[tuple[str, str], int]:
        notes = {}
        if outside := self._fleet.watch.outside():
            notes["window", outside] = 1
        if silences.untraced:
            text = (
                f"The trace showed no reply from {some(silences.untraced)} to some commands. A "
                "cluster traces node by node, so those replies may have been sent. Turn tracing "
                "on for each node, or ask the workers with `probe doctor`."
            )
            notes["untraced", text] = 1
        return notes | dict(self._coverage.notes)

    def _forgotten(self, load: Load, silences: Silences) -> dict[str, int]:
        counts = {
            WORKER_ROWS: load.workers.by_name.evicted,
            "methods' rows": load.methods.named.evicted,
            "senders' rows": load.senders.named.evicted,
            "workers on the roster": self._fleet.workers.by_name.evicted,
            "workers' clocks": self._events.evicted,
            "silent workers": silences.evicted,
            "regular callers": self._callers.evicted,
            "consumers": self._consumers.by_id.evicted,
            "kinds of broker error": self._consumers.errors.evicted,
            "namespaces": self._coverage.namespaces.evicted,
            "notes": self._coverage.notes.evicted,
            **self._fleet.looks.forgotten(),
        }
        return {what: count for what, count in counts.items() if count}
