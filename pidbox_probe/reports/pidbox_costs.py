"""The pidbox messages of each series of commands: its publishes, deliveries and replies.

Deliveries and replies are summed by method, and shared out here among the method's series. Where
replies could not all be seen, each worker that was asked is taken to have answered.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..events import Deliveries
from ..fleet.load.callers import Series, callers_at_once
from ..fleet.snapshot import Snapshot

# A reply is published by its worker, and delivered to its caller.
MESSAGES_A_REPLY = 2


class CallCost(NamedTuple):
    """A mean call of one series. `caller` is the likely name of a steady one."""

    series: Series
    caller: str | None
    commands: float
    deliveries: float
    replies: float
    reply_bytes: float
    basis: Deliveries

    @property
    def messages(self) -> float:
        return 1 + self.deliveries + MESSAGES_A_REPLY * self.replies

    def bytes(self, reply_copies: int = MESSAGES_A_REPLY) -> float:
        command_bytes = self.series.command_bytes / self.series.commands
        reply_bytes = reply_copies * self.replies * self.reply_bytes
        return command_bytes * (1 + self.deliveries) + reply_bytes

    def in_fleet_of(self, workers: int) -> "CallCost":
        """A broadcast reaches them all, and the same share of them answers."""
        if self.series.is_direct:
            return self
        if self.series.to.destination or not self.deliveries:
            return self._replace(deliveries=workers)
        return self._replace(deliveries=workers, replies=workers * self.replies / self.deliveries)


def _asked(series: Series, reach: float) -> float:
    if not series.new_reply_keys:
        return 0
    return min(len(series.to.destination), reach) if series.to.destination else reach


def call_costs(s: Snapshot) -> Iterator[CallCost]:
    callers = {id(one): name for name, group in s.steady_callers.items() for one in group}
    by_method: defaultdict[str, list[Series]] = defaultdict(list)
    for one in s.series:
        by_method[one.method].append(one)
    for method, group in by_method.items():
        row = s.methods.get(method, s.totals)
        reached = row.commands - row.commands_unknown
        listed = sum(one.commands for one in group)
        direct = sum(one.commands for one in group if one.is_direct)
        broadcasts = reached - direct
        reach = max((row.deliveries_known or 0) - direct, 0) / broadcasts if broadcasts > 0 else 0
        reaches = [1 if one.is_direct else reach for one in group]
        asked = [_asked(one, its) for one, its in zip(group, reaches, strict=True)]
        all_asked = sum(one.commands * its for one, its in zip(group, asked, strict=True))
        # The method's own count would include the replies to our visits.
        seen = sum(one.replies for one in group)
        is_complete = s.replies_basis == "complete"
        answered = seen / all_asked if all_asked else 0
        mean_bytes = sum(one.reply_bytes for one in group) / seen if seen else 0
        is_observed = s.known_basis == "observed" and (is_complete or not all_asked)
        basis: Deliveries = "observed" if is_observed and not row.commands_unknown else "inferred"
        # The series of pods that are long gone have made room for others like them.
        weight = row.commands / listed if "regular callers" in s.forgotten else 1
        for one, its_reach, its_asked in zip(group, reaches, asked, strict=True):
            yield CallCost(
                series=one,
                caller=callers.get(id(one)),
                commands=one.commands * weight,
                deliveries=its_reach,
                replies=its_asked * (answered if is_complete else max(answered, 1)),
                reply_bytes=mean_bytes,
                basis=basis if reached else "unknown",
            )


def steady_rates(s: Snapshot) -> dict[int, float]:
    """By the id of each series that keeps a period: its commands a second while all workers run."""
    # A period is exact where a count over a short watch is not.
    rates = {id(one): 1 / one.period_s for one in s.series if one.period_s}
    for group in s.steady_callers.values():
        # Probes come and go with their pods, so not all of them ran at one time.
        running = callers_at_once(group) / sum(one.callers for one in group)
        for one in group:
            rates[id(one)] *= running * one.callers
    return rates
