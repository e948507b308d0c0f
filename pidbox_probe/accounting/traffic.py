"""What share of a capture's bytes was the control plane's?"""

import heapq
from collections import Counter

from ..bounded import has_room
from ..events import Connection
from .snapshot import Traffic

KEPT_CONNECTIONS = 500
BROKER_PROTOCOLS = ("amqp", "redis")


class Connections:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._sums: Counter[str] = Counter()
        self._busiest: list[tuple[int, int, int, Connection]] = []

    def add(self, connection: Connection) -> None:
        protocol = (
            connection.protocol if has_room(self._counts, connection.protocol, 10) else "other"
        )
        self._counts[protocol] += 1
        self._bytes[protocol] += connection.total_bytes
        if protocol in BROKER_PROTOCOLS:
            for name in ("control_bytes", "publishes", "deliveries", "acks"):
                self._sums[name] += getattr(connection, name)
            entry = (
                connection.control_bytes,
                connection.total_bytes,
                -self._counts.total(),
                connection,
            )
            push = heapq.heappush if len(self._busiest) < KEPT_CONNECTIONS else heapq.heappushpop
            push(self._busiest, entry)

    def snapshot(self, errors: dict[tuple[str, int, str], int]) -> Traffic | None:
        if not self._counts:
            return None
        sums = self._sums
        return Traffic(
            {protocol: (count, self._bytes[protocol]) for protocol, count in self._counts.items()},
            sum(self._bytes[protocol] for protocol in BROKER_PROTOCOLS),
            *(sums["control_bytes"], sums["publishes"], sums["deliveries"], sums["acks"]),
            connections=tuple(entry[-1] for entry in sorted(self._busiest, reverse=True)),
            errors=errors,
        )
