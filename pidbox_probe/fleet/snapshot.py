"""The tally at one moment. Every view and every finding reads this, so they cannot disagree."""

from msgspec import Struct
from msgspec.structs import replace

from ..bounded import OTHER
from ..calls.selection import Selection
from ..events import Deliveries, Replies, Stack, Started
from .broker import Abilities, Broker, abilities
from .consumers import Window
from .gaps import Interval
from .histogram import Percentiles
from .levels import Levels
from .load.broker_counts import Measured
from .load.callers import Series
from .load.events import EventLoad
from .load.pidbox import Counts
from .load.traffic import Traffic
from .look_log import Visits
from .occurrences import Occurrences
from .prices import Prices, prices
from .silences import Silence
from .thresholds import SHORTEST_FOR_RATES_S
from .work import Work

# A key of `Snapshot.forgotten`.
WORKER_ROWS = "workers' rows"


class Rate(Struct, frozen=True):
    mean: float | None
    peak: int | None


class LoadRow(Struct, frozen=True):
    """`unjudged` deliveries are of commands whose addressing could not be worked out.

    `deliveries` and `discarded` are whole counts, so one command of unknown reach makes them None.
    The `_known` figures are those of the other commands.
    """

    commands: int
    deliveries: int | None
    discarded: int | None
    unjudged: int
    replies: int | None
    bytes: int
    amplification: float | None
    per_second: dict[str, Rate]
    latency_s: Percentiles
    commands_unknown: int
    deliveries_known: int | None
    discarded_known: int | None


class WorkerRow(Struct, frozen=True):
    """Unless `named`, the row's key is the address of a connection. `_known` is as in `LoadRow`.

    Beat has a row, since it receives commands, but does not count as a worker.
    """

    received: int | None
    handled: int | None
    discarded: int | None
    replies: int | None
    bytes: int
    amplification: float | None
    per_second: dict[str, Rate]
    latency_s: Percentiles
    received_by_method: dict[str, int]
    handled_by_method: dict[str, int]
    named: bool
    last_seen: float | None
    last_heartbeat: float | None
    ping_s: float | None
    present: bool
    received_known: int | None
    handled_known: int | None
    discarded_known: int | None
    work: Work
    is_beat: bool
    replies_coverage: Replies
    clock_skew_s: float | None


class QueueRow(Struct, frozen=True):
    ready: int | None
    unacked: int | None
    unacked_peak: int | None
    consumers: int | None
    workers: tuple[str, ...]
    sources: dict[str, str]


class QueueState(Struct, frozen=True):
    """`state` is the worse of those of its ready and its unacked tasks."""

    state: str
    reason: str
    ready_state: str
    unacked_state: str
    # How many tasks waited for a worker, or for a slot, at both of a visit's looks.
    backlog: int
    # By how many its ready tasks grew between those.
    growth: int | None = None


class States(Struct, frozen=True):
    """What `doctor` made of each worker and each queue, at its last visit."""

    workers: dict[str, str] = {}
    queues: dict[str, QueueState] = {}


class Snapshot(Struct, frozen=True, kw_only=True):
    # What was watched, and how well. `known_basis` leaves out commands of unknown reach.
    watch: Started | None
    selection: Selection
    spans: tuple[tuple[float, float], ...]
    # The time that every rate is taken over.
    watched_s: float
    namespaces: tuple[str, ...]
    deliveries_basis: Deliveries
    known_basis: Deliveries
    replies_basis: Replies
    sources: tuple[str, ...]
    advice: str
    is_tapped: bool
    undecoded: dict[str, int]
    gap_count: int
    gaps: tuple[Interval, ...]
    notes: dict[tuple[str, str], int]
    # How many of each kind of thing made room for newer ones.
    forgotten: dict[str, int]

    # The load. `addressed` counts the commands that named a destination.
    totals: LoadRow
    addressed: int
    addressed_reach: tuple[int, int]
    methods: dict[str, LoadRow]
    senders: dict[str, LoadRow]
    recent: dict[int, Counts]
    latencies: tuple[tuple[float, int], ...]
    series: tuple[Series, ...]
    steady_callers: dict[str, list[Series]]
    traffic: Traffic | None
    events: EventLoad
    measured: Measured

    # The workers. `usual_size` is how many a typical command reached, or else usually ran, or 0.
    workers: dict[str, WorkerRow]
    usual_size: int
    outsiders: tuple[str, ...]
    unaccounted_for: tuple[str, ...]
    overdue: frozenset[str]
    stopped: frozenset[str]
    has_clock_times: bool
    silences: tuple[Silence, ...]
    unheard_calls: Occurrences

    # The tasks.
    queues: dict[str, QueueRow]
    windows: tuple[Window, ...]
    levels: Levels
    visits: Visits
    broker: Broker
    has_airflow_tasks: bool
    # The findings work these out, from the rest.
    states: States = States()

    @property
    def duration_s(self) -> float:
        return sum(end - start for start, end in self.spans)

    @property
    def start(self) -> float:
        return self.spans[0][0] if self.spans else 0.0

    @property
    def end(self) -> float:
        """The time of the last that was watched. After a step of the clock, others are later."""
        return self.spans[-1][1] if self.spans else 0.0

    @property
    def transport(self) -> str:
        if self.traffic and {"redis", "amqp"} & self.traffic.by_protocol.keys() == {"redis"}:
            return "redis"
        return self.watch.transport if self.watch else ""

    @property
    def abilities(self) -> Abilities:
        return abilities(self.transport)

    @property
    def stack(self) -> Stack:
        told = self.watch.stack if self.watch else Stack()
        return replace(told, is_airflow=told.is_airflow or self.has_airflow_tasks)

    @property
    def prices(self) -> Prices:
        versions = (row.work.version for row in self.workers.values())
        return prices(self.transport, next(filter(None, versions), None))

    @property
    def has_rates(self) -> bool:
        return self.watched_s >= SHORTEST_FOR_RATES_S

    @property
    def locator(self) -> tuple[str, ...]:
        return self.watch.locator if self.watch else ()

    @property
    def real_workers(self) -> dict[str, WorkerRow]:
        return {name: row for name, row in self.workers.items() if not row.is_beat}

    @property
    def workers_seen(self) -> int:
        """At any time. A connection with no name may be one of the named workers."""
        named = sum(row.named for name, row in self.real_workers.items() if name != OTHER)
        unnamed = sum(not row.named for row in self.workers.values())
        return max(named, unnamed) + self.forgotten.get(WORKER_ROWS, 0)

    @property
    def fleet_size(self) -> int:
        """How many workers ran at a time. Where none has a name, the connections stand in."""
        return self.usual_size or self.workers_seen or len(self.outsiders)

    def notes_on(self, topic: str) -> list[str]:
        return [text for about, text in self.notes if about == topic]

    @property
    def has_no_workers(self) -> bool:
        """None was found, though one would have been."""
        was_never_there = bool(self.watch and self.spans) and not (self.is_tapped or self.traffic)
        clues = self.outsiders or self.notes_on("elsewhere") or self.notes_on("unsent")
        # If only beat is left, it answers the roll call.
        has_asked = self.unheard_calls.count or (self.visits.count and self.workers)
        return not self.real_workers and bool(has_asked or was_never_there or clues)
