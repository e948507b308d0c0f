"""Workers gossip: each receives every worker's heartbeat, so the load grows with N x N.

Info, or a warning from 1,000 deliveries per second, which a default fleet makes at 45 workers.
That is about a seventh of a core over the whole fleet on RabbitMQ, and nearly half of one on Redis.
[Cutting the load](load.md) says how it is known.
"""

from collections.abc import Iterator

from ...advice import worker_flags
from ...fleet import scale
from ...fleet.occurrences import between
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import HEAVY_DELIVERIES_PER_S
from ...protocol.text import counted, percent
from ..detector import Detector
from ..finding import Finding


class GossipLoad(Detector):
    id = "gossip-load"
    title = "Workers receive each other's heartbeats"
    clears_after_s = 30.0

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        events = snapshot.events
        # A doctor's visit is about faults, and leaves the load to `listen`.
        if snapshot.visits.count or not events.gossip.messages:
            return
        if since > snapshot.start:
            gossiping = round(scale.gossiping_workers(snapshot) or 0)
            per_s = scale.gossip_per_s(snapshot) or 0
        else:
            gossiping = round(scale.gossiping_workers(snapshot, scale.usual_size(snapshot)) or 0)
            per_s = events.gossip.messages / snapshot.watched_s
        is_heavy = per_s >= HEAVY_DELIVERIES_PER_S
        if not per_s:
            return
        cores = per_s * snapshot.abilities.gossip_cpu_s
        heavy_from = scale.heavy_from_workers(snapshot)
        advice = worker_flags.after(
            worker_flags.against_fewer_events(snapshot),
            "Add --without-gossip to your workers' command line, to turn gossip off.",
        )
        if not is_heavy:
            until = f"below about {heavy_from:,} workers" if heavy_from else "at this rate"
            advice = f"Harmless {until}.\n{advice}"
        receivers = counted(gossiping, "worker") if gossiping else "Workers"
        yield self.finding(
            "warning" if is_heavy else "info",
            "gossip",
            summary=f"{receivers} received every heartbeat: {per_s:,.1f} deliveries per second "
            f"({events.gossip.basis}). That uses an estimated {percent(cores)} of one core in "
            f"total, at {1000 * snapshot.abilities.gossip_cpu_s:.2f} ms each.",
            evidence={
                "gossiping_workers": gossiping,
                "gossip_deliveries": events.gossip.messages,
                "deliveries_per_s": round(per_s, 3),
                "estimated_cores": round(cores, 6),
                "warning_from_workers": heavy_from,
                "basis": events.gossip.basis,
            },
            remedy=advice,
            seen=between(events.first_t, events.last_t, ()),
        )
