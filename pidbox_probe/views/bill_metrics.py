"""The bill as Prometheus counters, so that a query can take the rate of any window."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from ..fleet.snapshot import Snapshot
from ..reports.bill import Cause, bill
from ..reports.broker_load import broker_load
from .counters import LabelledCounters

# By the name of the metric: its help, and the field of `_Sums` that it shows.
_BY_CAUSE = {
    "bill_messages": ("Publishes and deliveries on the control plane.", "messages"),
    "bill_bytes": ("Bytes in the bodies of those messages.", "bytes"),
    "bill_saveable_messages": ("Messages that the advised change would have saved.", "saveable"),
}
_OF_THE_BROKER = {
    "broker_commands": ("Redis's commands.", "commands"),
    "broker_bytes": ("Bytes on the broker's wire.", "bytes"),
    "broker_new_connections": ("Connections that were opened to the broker.", "connections"),
}
# queue-polling, tasks, probe and unexplained.
_MORE_CAUSES = 4


class _BrokerSums(NamedTuple):
    commands: int | None
    bytes: int | None
    connections: int | None


class _Sums(NamedTuple):
    messages: int
    bytes: int | None
    saveable: int


class BillMetrics:
    def __init__(self) -> None:
        self._counters = LabelledCounters("cause", len(get_args(Cause)), _BY_CAUSE)
        # A cause whose messages have been put down to another keeps its counter.
        self._sums: dict[str, _Sums] = {}
        self._of_broker = LabelledCounters(
            "cause", len(get_args(Cause)) + _MORE_CAUSES, _OF_THE_BROKER
        )
        self._broker_sums: dict[str, _BrokerSums] = {}

    def families(self, s: Snapshot) -> Iterator[Metric]:
        seconds = s.watched_s
        for row in bill(s):
            self._sums[row.cause] = _Sums(
                messages=round(row.messages_per_s * seconds),
                bytes=None if row.bytes_per_s is None else round(row.bytes_per_s * seconds),
                saveable=round(row.saves_messages_per_s * seconds),
            )
        yield from self._counters.families(self._sums, list(self._sums))
        yield from self._broker_families(s)
        if s.events.gossip.messages is not None:
            about = "Workers that receive every heartbeat now."
            yield GaugeMetricFamily("pidbox_gossiping_workers", about, s.events.gossip_queues)

    def _broker_families(self, s: Snapshot) -> Iterator[Metric]:
        about = "Open connections at the broker."
        standing = GaugeMetricFamily("pidbox_broker_connections", about, labels=["cause"])
        for line in broker_load(s).lines:
            rates = (line.commands_per_s, line.bytes_per_s, line.connections_per_s)
            sums = (None if rate is None else round(rate * s.watched_s) for rate in rates)
            self._broker_sums[line.cause] = _BrokerSums(*sums)
            if line.connections is not None:
                standing.add_metric([line.cause], line.connections)
        yield from self._of_broker.families(self._broker_sums, list(self._broker_sums))
        yield standing
