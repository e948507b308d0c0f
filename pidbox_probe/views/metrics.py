"""Prometheus metrics from the latest snapshot. A figure that is not known has no sample."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from ..accounting.snapshot import Snapshot
from ..bounded import OTHER, has_room
from ..detectors import SEVERITIES, find
from ..errors import ProbeError
from ..events import Coverage, Deliveries, Replies
from ..protocol.text import clip

MAX_LABELS = {"method": 100, "worker": 500}
BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)

_BY_METHOD = {
    "commands": "Commands published.",
    "deliveries": "Copies of commands that reached workers.",
    "discarded": "Deliveries to a worker that was not addressed.",
    "replies": "Replies seen.",
    "bytes": "Bytes in the bodies of commands, their copies and replies.",
}
_BY_WORKER = {
    "received": "Commands that a worker received.",
    "handled": "Received commands that were addressed to the worker.",
    "replies": "Replies seen from a worker.",
}


class Metrics(Collector):
    def __init__(self) -> None:
        self._families: list[Metric] = []
        self._labels: dict[str, set[str]] = {"method": set(), "worker": set()}
        self._highest: dict[str, Counter[str]] = {}

    def serve(self, host: str, port: int) -> int:
        registry = CollectorRegistry()
        registry.register(self)
        try:
            return int(start_http_server(port, host, registry)[0].server_port)
        except OSError as error:
            raise ProbeError(
                f"cannot serve metrics on {host}:{port}: {error.strerror}. Choose another "
                "--metrics."
            ) from None

    def collect(self) -> list[Metric]:
        return self._families

    def show(self, s: Snapshot, coverage: Coverage | None) -> None:
        self._families = [*self._counters(s), _latency(s), *_gauges(s, coverage)]

    def _counter(
        self, name: str, about: str, label: str, values: Mapping[str, int | None]
    ) -> Metric:
        now, known = Counter[str](), self._labels[label]
        for key, value in values.items():
            if value is not None:
                key = clip(key, 100)
                known.add(key := key if has_room(known, key, MAX_LABELS[label]) else OTHER)
                now[key] += value
        # An inferred count can be corrected downwards, which would read as a restart.
        highest = self._highest.setdefault(name, Counter())
        family = CounterMetricFamily(f"pidbox_{name}", about, labels=[label])
        for key, value in now.items():
            highest[key] = max(highest[key], value)
            family.add_metric([key], highest[key])
        return family

    def _counters(self, s: Snapshot) -> Iterator[Metric]:
        for name, about in _BY_METHOD.items():
            values = {method: getattr(row, name) for method, row in s.methods.items()}
            yield self._counter("body_bytes" if name == "bytes" else name, about, "method", values)
        for name, about in _BY_WORKER.items():
            values = {worker: getattr(row, name) for worker, row in s.workers.items()}
            yield self._counter(f"worker_{name}", about, "worker", values)
        undecoded = sum(s.undecoded.values())
        yield CounterMetricFamily("pidbox_undecoded", "Bodies that could not be read.", undecoded)
        yield CounterMetricFamily("pidbox_gaps", "Stretches that may lack messages.", s.gap_count)


def _latency(s: Snapshot) -> Metric:
    buckets = [(str(le), sum(n for at, n in s.latencies if at <= le)) for le in BUCKETS_S]
    return HistogramMetricFamily(
        "pidbox_reply_latency_seconds",
        "Time from a command to each of its replies.",
        [*buckets, ("+Inf", sum(n for _, n in s.latencies))],
        sum(at * n for at, n in s.latencies),
    )


def _gauges(s: Snapshot, coverage: Coverage | None) -> Iterator[Metric]:
    is_up = bool(coverage and coverage.commands)
    yield GaugeMetricFamily("pidbox_tap_up", "1 while commands can be seen.", is_up)
    yield GaugeMetricFamily(
        "pidbox_updated_timestamp_seconds", "Time of these figures.", time.time()
    )
    levels = GaugeMetricFamily(
        "pidbox_coverage", "1 for the level that holds now.", labels=["of", "level"]
    )
    for what, kind in (("deliveries", Deliveries), ("replies", Replies)):
        for level in get_args(kind):
            levels.add_metric([what, level], getattr(coverage, what, None) == level)
    yield levels
    found = GaugeMetricFamily(
        "pidbox_findings", "Findings since the tap began.", labels=["id", "severity"]
    )
    counts = Counter((finding.id, finding.severity) for finding in find(s))
    for name in sorted({name for name, _ in counts}):
        for severity in SEVERITIES:
            found.add_metric([name, severity], counts[name, severity])
    yield found
