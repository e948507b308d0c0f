"""Prometheus counters by a label whose values come and go, such as the names of pods.

Only so many names have a label, and the rest share one. Each counter rises by what its rows have
gained since the last look, so a name that gains or loses its label makes no rate jump.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily

from ..bounded import OTHER
from ..protocol.text import clip


class LabelledCounters:
    """`metrics` has each counter's help, and the field of a row that it shows."""

    def __init__(self, label: str, limit: int, metrics: Mapping[str, tuple[str, str]]) -> None:
        self._label = label
        self._limit = limit
        self._metrics = metrics
        self.labelled: set[str] = set()
        # By metric: the highest count of each row, and the value of each label.
        self._highest: dict[str, dict[str, int]] = {name: {} for name in metrics}
        self._values: dict[str, Counter[str]] = {name: Counter() for name in metrics}

    def families(
        self, rows: Mapping[str, object], ranked: Sequence[str]
    ) -> Iterator[CounterMetricFamily]:
        """The first of `ranked` get the labels."""
        self.labelled = set([name for name in ranked if name != OTHER][: self._limit])
        for metric, (about, field) in self._metrics.items():
            counts = {name: getattr(row, field) for name, row in rows.items()}
            self._advance(metric, {name: n for name, n in counts.items() if n is not None})
            shown: Counter[str] = Counter()
            for name, value in self._values[metric].items():
                shown[clip(name, 100)] += value
            family = CounterMetricFamily(f"pidbox_{metric}", about, labels=[self._label])
            for label, value in shown.items():
                family.add_metric([label], value)
            yield family

    def _advance(self, metric: str, counts: dict[str, int]) -> None:
        highest = self._highest[metric]
        # A row that the tally has evicted is now a part of its row for the others.
        evicted = sum(highest.pop(name) for name in highest.keys() - counts.keys())
        if OTHER in counts:
            highest[OTHER] = highest.get(OTHER, 0) + evicted
        values = self._values[metric]
        for name in values.keys() - self.labelled - {OTHER}:
            del values[name]
        for name, count in counts.items():
            # An inferred count can be corrected downwards, which would read as a restart.
            gained = max(count - highest.get(name, 0), 0)
            highest[name] = highest.get(name, 0) + gained
            if name in self.labelled or gained:
                values[name if name in self.labelled else OTHER] += gained
