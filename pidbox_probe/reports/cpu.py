"""What the control plane may cost in CPU. Nothing here is measured, and the words say so."""

from typing import NamedTuple

from ..fleet.snapshot import Snapshot
from ..fleet.thresholds import COMMAND_CPU_S, INSPECT_RUN_CPU_S


class Estimate(NamedTuple):
    cores: float
    words: str


def _share(cores: float) -> str:
    return (
        f"{cores:,.1f} cores" if cores >= 1 else f"{cores:.{1 if cores >= 0.001 else 2}%} of a core"
    )


def of_reading(s: Snapshot) -> Estimate | None:
    gossip = s.events.gossip.messages
    if gossip is None or not s.has_rates:
        return None
    deliveries = s.totals.deliveries_known or 0
    cpu_s = gossip * s.abilities.gossip_cpu_s + deliveries * COMMAND_CPU_S
    each_ms = 1000 * (cpu_s / (gossip + deliveries) if cpu_s else COMMAND_CPU_S)
    cores = cpu_s / s.watched_s
    return Estimate(
        cores,
        f"Reading control messages costs the workers an estimated {_share(cores)}, at "
        f"{each_ms:.2f} ms each.",
    )


def of_start_ups(s: Snapshot) -> Estimate | None:
    """The wire shows that each check has a new app, and not that it has a new process."""
    pings = (one for one in s.series if one.method == "ping" and not one.is_probes)
    runs = sum(one.new_processes for one in pings if one.is_restarted)
    if not (runs and s.has_rates):
        return None
    cores = runs * INSPECT_RUN_CPU_S / s.watched_s
    return Estimate(
        cores,
        f"If the liveness checks run `celery inspect`, they use an estimated {_share(cores)} "
        f"({INSPECT_RUN_CPU_S:g} s of CPU per run).",
    )
