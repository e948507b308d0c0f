"""The tally at one moment. Every view and every finding reads this, so they cannot disagree."""

from msgspec import Struct

from ..events import Bindings, Connection, Deliveries, LeakedReplies, Replies, Started
from .callers import Series
from .consumers import Window
from .histogram import Percentiles
from .holdings import Imbalance, Work
from .missed_replies import Silence
from .signs import Signs
from .timeline import Stretch


class Rate(Struct, frozen=True):
    mean: float | None
    peak: int | None


class LoadRow(Struct, frozen=True):
    """`unjudged` deliveries are of commands whose addressing could not be worked out."""

    commands: int
    deliveries: int | None
    discarded: int | None
    unjudged: int
    replies: int | None
    bytes: int
    amplification: float | None
    per_second: dict[str, Rate]
    latency_s: Percentiles


class WorkerRow(Struct, frozen=True):
    """Unless `named`, the row's key is the address of a connection."""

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
    work: Work


class QueueRow(Struct, frozen=True):
    ready: int | None
    unacked: int | None
    unacked_peak: int | None
    consumers: int | None
    workers: tuple[str, ...]
    sources: dict[str, str]


class Traffic(Struct, frozen=True):
    """What a capture held. `connections` are those with the most control bytes."""

    by_protocol: dict[str, tuple[int, int]]
    broker_bytes: int
    control_bytes: int
    publishes: int
    deliveries: int
    acks: int
    connections: tuple[Connection, ...]
    errors: dict[tuple[str, int, str], int]


class Snapshot(Struct, frozen=True, kw_only=True):
    watch: Started | None
    spans: tuple[tuple[float, float], ...]
    namespaces: tuple[str, ...]
    deliveries_basis: Deliveries
    replies_basis: Replies
    sources: tuple[str, ...]
    advice: str
    is_tapped: bool
    totals: LoadRow
    undecoded: dict[str, int]
    gap_count: int
    gaps: tuple[Stretch, ...]
    notes: dict[tuple[str, str], int]
    filtered: int
    filtered_reach: tuple[int, int]
    own_discarded: int
    methods: dict[str, LoadRow]
    senders: dict[str, LoadRow]
    workers: dict[str, WorkerRow]
    outsiders: tuple[str, ...]
    recent: dict[int, tuple[int, ...]]
    latencies: tuple[tuple[float, int], ...]
    series: tuple[Series, ...]
    silences: tuple[Silence, ...]
    unknown_destinations: dict[str, int]
    unheard_calls: int
    signs: Signs
    bindings: Bindings | None
    leaked: LeakedReplies | None
    queues: dict[str, QueueRow]
    looks: int
    imbalances: tuple[Imbalance, ...]
    windows: tuple[Window, ...]
    traffic: Traffic | None

    @property
    def duration_s(self) -> float:
        return sum(end - start for start, end in self.spans)

    @property
    def end(self) -> float:
        return max((end for _, end in self.spans), default=0.0)

    @property
    def transport(self) -> str:
        if self.traffic and "amqp" not in self.traffic.by_protocol:
            return "redis"
        return self.watch.transport if self.watch else ""

    @property
    def fleet_size(self) -> int:
        named = sum(row.named for row in self.workers.values())
        return max(named, len(self.workers) - named)
