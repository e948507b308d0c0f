"""Redis is at or near its limit on memory or on connections, or may evict queues.

An error if it refuses writes or connections, or evicts under an `allkeys` policy. A warning if it
is at 90% of a limit, evicts keys that expire, or has a policy that can evict queues. It needs INFO,
and is active until a later check shows otherwise.
"""

from collections.abc import Iterator

from ...advice.remedy import remedy
from ...events import Limits, Looked, Refusal, Source
from ...fleet.snapshot import Snapshot
from ...protocol.text import counted, shell, size
from ..detector import Detector, Shared
from ..finding import Finding, Severity
from ..visit_detector import Case, Episodes

NEAR_SHARE = 0.9
# Redis stays a little under its limit, since it refuses or evicts as soon as it is over.
FULL_SHARE = 0.99
# A counter that has risen within this time still rises.
RISING_S = 60.0
_MORE_MEMORY = (
    "Raise its maxmemory, if its host has the room. Or remove keys that are not Celery's, such as "
    "a cache's. Do not flush the db: it holds the queues. This shows what uses the memory:"
)
_NO_EVICTION = (
    "Give Celery a Redis of its own, with maxmemory-policy noeviction. Change the policy of this "
    "one only if it has room to spare: a full Redis then refuses writes, and its workers exit."
)


class BrokerLimit(Detector):
    id = "broker-limit"
    title = "Redis is at a limit"
    clears_after_s = 0.0

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._episodes = Episodes(self)
        self._limits: Limits | None = None
        # By counter, when it was last seen to rise.
        self._rose_t: dict[str, float] = {}
        self._refusals: dict[str, str] = {}

    def on_limits(self, limits: Limits) -> None:
        for counter in ("evicted_keys", "refused_writes", "refused_clients"):
            if self._limits and getattr(limits, counter) > getattr(self._limits, counter):
                self._rose_t[counter] = limits.t
        self._limits = limits
        self._judge(limits.t)

    def on_looked(self, looked: Looked) -> None:
        self._refusals = looked.refusals
        self._judge(looked.t)

    def on_restart(self, t: float) -> None:
        self._limits = None
        self._rose_t = {}

    def _judge(self, t: float) -> None:
        limits = self._limits or Limits(t, Source.INFO)
        rising = {name for name, rose_t in self._rose_t.items() if t - rose_t < RISING_S}
        started = self.fleet.watch.started
        cli = ("redis-cli", *(started.locator if started else ()))
        cases = (
            _memory(limits, rising, self._refusals.get(Refusal.MEMORY), cli),
            _connections(limits, rising, self._refusals.get(Refusal.CONNECTIONS), cli),
        )
        self._episodes.update(filter(None, cases), t, t)

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        return self._episodes.findings()


def _memory(
    now: Limits, rising: set[str], refusal: str | None, cli: tuple[str, ...]
) -> Case | None:
    share = now.used_bytes / now.max_bytes if now.max_bytes else 0
    policy = now.eviction_policy
    usage = (
        f"It uses {size(now.used_bytes)} of its maxmemory of {size(now.max_bytes)}, with the "
        f"policy {policy}."
    )
    more_memory = remedy(_MORE_MEMORY, shell(*cli, "info", "memory"))
    evicted = f"It has evicted {counted(now.evicted_keys, 'key')} since it started."
    is_evicting = "evicted_keys" in rising or (now.evicted_keys and share >= NEAR_SHARE)

    def case(severity: Severity, title: str, summary: str, fix: str) -> Case:
        figures = ("used_bytes", "max_bytes", "eviction_policy", "evicted_keys", "refused_writes")
        evidence = {name: getattr(now, name) if now.max_bytes else None for name in figures}
        return Case(severity, "maxmemory", summary, evidence, fix, title=title)

    if now.max_bytes and policy.startswith("allkeys"):
        loss = "An evicted queue loses all of its tasks, with no error."
        fix = f"{_NO_EVICTION}\n{more_memory}"
        if is_evicting:
            return case(
                "error", "Redis evicts keys, and may evict queues", f"{usage} {evicted} {loss}", fix
            )
        if not refusal:
            summary = " ".join(filter(None, [usage, evicted if now.evicted_keys else "", loss]))
            return case("warning", "Redis may evict queues when it is full", summary, fix)
    if refusal or "refused_writes" in rising or (share >= FULL_SHARE and not is_evicting):
        signs = [usage if now.max_bytes else "", f"{refusal}." if refusal else ""]
        harm = "A full Redis takes no task, and a worker exits when a write is refused."
        title = (
            "Redis is full" if share >= FULL_SHARE or not now.max_bytes else "Redis is nearly full"
        )
        return case("error", title, " ".join(filter(None, [*signs, harm])), more_memory)
    if is_evicting:
        summary = (
            f"{usage} {evicted} This policy evicts only keys that expire, such as results. Queues "
            "are safe."
        )
        return case("warning", "Redis evicts keys that expire", summary, more_memory)
    if share >= NEAR_SHARE:
        return case("warning", "Redis is nearly full", usage, more_memory)
    return None


def _connections(
    now: Limits, rising: set[str], refusal: str | None, cli: tuple[str, ...]
) -> Case | None:
    is_refusing = "refused_clients" in rising or 0 < now.max_clients <= now.clients
    if not (is_refusing or refusal or 0 < NEAR_SHARE * now.max_clients <= now.clients):
        return None
    summary = (
        f"It has {now.clients:,} of its {now.max_clients:,} connections, and has refused "
        f"{now.refused_clients:,} since it started. A worker needs about 10."
    )
    return Case(
        "error" if is_refusing or refusal else "warning",
        "maxclients",
        summary=f"{summary} {refusal}." if refusal else summary,
        evidence={
            name: getattr(now, name) for name in ("clients", "max_clients", "refused_clients")
        },
        remedy=remedy(
            "Raise its maxclients, or find who holds the connections:",
            shell(*cli, "client", "list"),
        ),
        title=f"Redis is {'at' if is_refusing else 'near'} its limit of connections",
    )
