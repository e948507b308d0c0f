"""Prometheus metrics from the latest snapshot. A figure that is not known has no sample."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from .. import __version__
from ..bounded import OTHER
from ..errors import ProbeError
from ..events import Coverage, Deliveries, Replies
from ..findings.finding import SEVERITIES, Finding
from ..fleet.levels import Levels
from ..fleet.snapshot import Snapshot
from ..pipeline import Result
from ..protocol.text import clip
from .alert_gauge import AlertGauge
from .bill_metrics import BillMetrics
from .counters import LabelledCounters

MAX_METHOD_LABELS = 100
MAX_WORKER_LABELS = 500
MAX_QUEUE_LABELS = 500
# Long enough for its last counts to be scraped.
GONE_WORKER_KEPT_S = 600
BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)

# By the name of the metric: its help, and the field of a row that it shows.
_BY_METHOD = {
    "commands": ("Commands published.", "commands"),
    "deliveries": ("Copies of commands that reached workers.", "deliveries_known"),
    "discarded": ("Deliveries to a worker that was not addressed.", "discarded_known"),
    "replies": ("Replies seen.", "replies"),
    "body_bytes": ("Bytes in the bodies of commands, their copies and replies.", "bytes"),
    "commands_unknown": ("Commands whose receivers are not known.", "commands_unknown"),
}
_BY_WORKER = {
    "worker_received": ("Commands that a worker received.", "received_known"),
    "worker_handled": ("Received commands that were addressed to the worker.", "handled_known"),
    "worker_replies": ("Replies seen from a worker.", "replies"),
}


class Metrics(Collector):
    """`about` are the labels of `pidbox_info`. Without `has_load`, no message is counted."""

    def __init__(self, about: Mapping[str, str] = {}, has_load: bool = True) -> None:
        self._info = GaugeMetricFamily(
            "pidbox_info", "What this process watches.", labels=["version", *about]
        )
        self._info.add_metric([__version__, *about.values()], 1)
        self._has_load = has_load
        self._figures: list[Metric] = []
        self._active: list[Metric] = []
        self._health: list[Metric] = []
        self._alerts = AlertGauge()
        self._bill = BillMetrics()
        self._by_method = LabelledCounters("method", MAX_METHOD_LABELS, _BY_METHOD)
        self._by_worker = LabelledCounters("worker", MAX_WORKER_LABELS, _BY_WORKER)
        # When each was last present.
        self._present_t: dict[str, float] = {}

    def serve(self, host: str, port: int) -> str:
        """Returns the URL."""
        registry = CollectorRegistry()
        registry.register(self)
        try:
            port = start_http_server(port, host, registry)[0].server_port
        except OSError as error:
            raise ProbeError(
                f"cannot serve metrics on {host}:{port}: {error.strerror}. Choose another "
                "--metrics."
            ) from None
        return f"http://[{host}]:{port}/metrics" if ":" in host else f"http://{host}:{port}/metrics"

    def collect(self) -> list[Metric]:
        return [self._info, *self._figures, *self._active, *self._health]

    def show(
        self, result: Result, coverage: Coverage | None, alerts: Sequence[Finding] = ()
    ) -> None:
        s = result.snapshot
        self._figures = [
            *(self._counters(s) if self._has_load else ()),
            *_levels(s.levels),
            _findings(result.findings),
            GaugeMetricFamily(
                "pidbox_updated_timestamp_seconds", "Time of these figures.", time.time()
            ),
        ]
        self.show_alerts(alerts, s.end)
        self.show_health(coverage, s.gap_count)

    def show_alerts(self, alerts: Sequence[Finding], now: float) -> None:
        self._active = [self._alerts.family(alerts, now)]

    def show_health(self, coverage: Coverage | None, gap_count: int) -> None:
        """What is known without a snapshot."""
        is_up = bool(coverage and coverage.commands)
        self._health = [
            GaugeMetricFamily("pidbox_tap_up", "1 while commands can be seen.", is_up),
            CounterMetricFamily("pidbox_gaps", "Stretches that may lack messages.", gap_count),
            _coverage(coverage),
        ]

    def _counters(self, s: Snapshot) -> Iterator[Metric]:
        commonest = sorted(s.methods, key=lambda method: -s.methods[method].commands)
        yield from self._by_method.families(s.methods, commonest)
        yield from self._by_worker.families(s.workers, self._workers_to_label(s))
        undecoded = sum(s.undecoded.values())
        yield CounterMetricFamily("pidbox_undecoded", "Bodies that could not be read.", undecoded)
        yield _latency(s)
        yield from self._bill.families(s)

    def _workers_to_label(self, s: Snapshot) -> list[str]:
        """Those that are there come first, and then those that left a short while ago."""
        self._present_t = {
            name: s.end if row.present else self._present_t.get(name, row.last_seen or s.end)
            for name, row in s.workers.items()
        }
        lately = [name for name, t in self._present_t.items() if t > s.end - GONE_WORKER_KEPT_S]
        return sorted(
            lately,
            key=lambda name: (
                not s.workers[name].present,
                name not in self._by_worker.labelled,
                -self._present_t[name],
            ),
        )


def _latency(s: Snapshot) -> Metric:
    buckets = [(str(le), sum(n for at, n in s.latencies if at <= le)) for le in BUCKETS_S]
    return HistogramMetricFamily(
        "pidbox_reply_latency_seconds",
        "Time from a command to each of its replies.",
        [*buckets, ("+Inf", sum(n for _, n in s.latencies))],
        sum(at * n for at, n in s.latencies),
    )


def _levels(levels: Levels) -> Iterator[Metric]:
    gauges = {
        "workers": ("Workers known to be there now.", levels.workers),
        "busy_slots": ("Tasks that those workers run.", levels.busy_slots),
        "slots": ("Tasks that those workers could run at once.", levels.slots),
    }
    for name, (about, value) in gauges.items():
        if value is not None:
            yield GaugeMetricFamily(f"pidbox_{name}", about, value)
    fullest = sorted(levels.queues, key=lambda one: -(one.ready or 0) - (one.unacked or 0))
    for kind, about in (("ready", "wait in a queue"), ("unacked", "workers have not acked")):
        tasks: Counter[str] = Counter()
        for rank, depth in enumerate(fullest):
            if (count := getattr(depth, kind)) is not None:
                tasks[clip(depth.queue, 200) if rank < MAX_QUEUE_LABELS else OTHER] += count
        name = f"pidbox_queue_{kind}_tasks"
        family = GaugeMetricFamily(name, f"Tasks that {about}.", labels=["queue"])
        for queue, count in tasks.items():
            family.add_metric([queue], count)
        yield family


def _coverage(coverage: Coverage | None) -> Metric:
    levels = GaugeMetricFamily(
        "pidbox_coverage", "1 for the level that holds now.", labels=["of", "level"]
    )
    for what, kind in (("deliveries", Deliveries), ("replies", Replies)):
        for level in get_args(kind):
            levels.add_metric([what, level], getattr(coverage, what, None) == level)
    return levels


def _findings(findings: list[Finding]) -> Metric:
    found = GaugeMetricFamily(
        "pidbox_findings", "Findings since the tap began.", labels=["id", "severity"]
    )
    counts = Counter((finding.id, finding.severity) for finding in findings)
    for name in sorted({name for name, _ in counts}):
        for severity in SEVERITIES:
            found.add_metric([name, severity], counts[name, severity])
    return found
