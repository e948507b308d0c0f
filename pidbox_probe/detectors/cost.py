"""Findings on what the control plane costs."""

from collections.abc import Iterator

from ..accounting.callers import FLOWER_PERIOD_S, Series
from ..accounting.snapshot import Snapshot
from ..protocol import names
from ..protocol.addressing import EVERYONE
from ..protocol.text import counted, duration, percent, shell, size, some
from .finding import Finding, Severity, remedy

DISCARD_CPU_S = 0.0001
# A tenth of a core, over the whole fleet.
WASTEFUL_DISCARDS_PER_S = 1000
STORM_ROUNDS_PER_MINUTE = 20
RESTARTS_PER_MINUTE = 5
HEAVY_BYTES = 1_000_000
LARGE_BYTES = 100_000

FLOWER, EXPORTER, INSIGHTS = "Flower", "an exporter", "celery-insights"
LIVENESS, BLIND_LIVENESS = "a liveness probe", "an unaddressed liveness probe"
PING_ONE = "probe ping celery@%h"


def filtered_fanout(s: Snapshot) -> Iterator[Finding]:
    discarded = (s.totals.discarded or 0) - s.own_discarded
    if discarded <= 0:
        return
    per_s = discarded / max(s.duration_s, 1)
    is_large = per_s >= WASTEFUL_DISCARDS_PER_S
    cpu_s = discarded * DISCARD_CPU_S
    yield Finding(
        "filtered-fanout",
        "warning" if is_large else "info",
        some(map(names.exchange, s.namespaces)),
        f"Workers discarded {counted(discarded, 'delivery', 'deliveries')} meant for others "
        f"({s.deliveries_basis}): about {duration(cpu_s)} of CPU in all, at 0.1 ms each.",
        {
            "addressed_commands": s.filtered,
            "discarded": discarded,
            "discarded_per_s": round(per_s, 3),
            "estimated_cpu_s": round(cpu_s, 4),
            "basis": s.deliveries_basis,
        },
        remedy(
            ("Call less often. " if is_large else "Harmless at this rate. ")
            + "On RabbitMQ, this liveness check reaches one worker only:",
            PING_ONE,
        ),
    )


def likely_caller(series: Series, peers: set[str]) -> str:
    """`peers` are the methods that are polled with the same period."""
    method = series.method
    if method == "enable_events" and abs((series.period_s or 0) - FLOWER_PERIOD_S) <= 0.5:
        return FLOWER
    if method == "ping" and len(series.to.destination) == 1:
        return LIVENESS
    # A new reply key each time is a new process each time.
    if (
        method == "ping"
        and series.to == EVERYONE
        and series.new_reply_keys >= 0.8 * series.commands
    ):
        return BLIND_LIVENESS
    insights = {"stats", "active", "registered", "scheduled", "reserved", "active_queues"}
    if method in insights and peers >= insights:
        return INSIGHTS
    if method in ("stats", "active_queues") and peers >= {"stats", "active_queues"}:
        return EXPORTER
    return f"a caller of {method}"


def steady_callers(s: Snapshot) -> dict[str, list[Series]]:
    steady = [one for one in s.series if one.period_s and one.method != "hello"]
    periods = {(one.method, round(one.period_s or 0, 1)) for one in steady}
    groups: dict[str, list[Series]] = {}
    for one in steady:
        own = one.period_s or 0
        peers = {method for method, period in periods if abs(period - own) <= 0.15 * own + 0.05}
        groups.setdefault(likely_caller(one, peers), []).append(one)
    return groups


def pollers(s: Snapshot) -> Iterator[Finding]:
    for name, group in steady_callers(s).items():
        commands = sum(one.commands for one in group)
        share = commands / max(s.totals.commands, 1)
        period_s = sorted(one.period_s or 0 for one in group)[len(group) // 2]
        methods = sorted({one.method for one in group})
        callers = sum(one.callers for one in group) if "liveness" in name else 1
        severity: Severity = "warning" if name == BLIND_LIVENESS else "info"
        many = f" from {callers:,} callers" if callers > 1 else ""
        pace = f"{', '.join(methods)} every {period_s:.1f} s{many}"
        summary = f"{pace}: {percent(share)} of all commands."
        if name == BLIND_LIVENESS:
            summary += " It names no worker, so it passes when any sibling answers."
            fix = remedy("Ask the worker that the probe is for:", PING_ONE)
        elif name == LIVENESS:
            fix = remedy(
                "Below thousands of workers, starting `celery inspect` (about 0.5 s of CPU) costs "
                "far more than the fan-out. This check is lighter:",
                PING_ONE,
            )
        elif name == FLOWER:
            fix = remedy(
                "Harmless. If the workers run with -E, it can be turned off:",
                "celery flower --enable_events=false",
            )
        else:
            fix = remedy(
                "If you do not need it this often, poll less. To watch it:",
                shell("probe", "listen", "--method", methods[0]),
            )
        evidence = {
            "likely": name,
            "methods": methods,
            "period_s": round(period_s, 2),
            "callers": callers,
            "commands": commands,
            "share_of_commands": round(share, 3),
            "reply_bytes": sum(one.reply_bytes for one in group),
            "senders": sorted({one.sender for one in group if one.sender})[:20],
        }
        yield Finding("periodic-poller", severity, name, summary, evidence, fix)


def mingle_storm(s: Snapshot) -> Iterator[Finding]:
    mingle = s.signs.mingle
    node, restarts = mingle.most_by_one or ("", 0)
    causes = []
    if mingle.peak_per_minute >= STORM_ROUNDS_PER_MINUTE:
        causes.append(
            f"{mingle.peak_per_minute:,} hello rounds in one minute, each answered by every worker."
        )
    if restarts >= RESTARTS_PER_MINUTE:
        causes.append(
            f"{node} said hello {restarts:,} times in one minute: it keeps restarting or "
            "reconnecting."
        )
    if mingle.heaviest_bytes >= HEAVY_BYTES:
        ids = f", with {mingle.revoked_ids:,} revoked ids in one" if mingle.revoked_ids else ""
        causes.append(f"One hello drew {size(mingle.heaviest_bytes)} of replies{ids}.")
    if causes:
        yield Finding(
            "mingle-storm",
            "warning",
            "hello",
            " ".join(causes),
            {
                "rounds": mingle.rounds,
                "peak_per_minute": mingle.peak_per_minute,
                "heaviest_round_bytes": mingle.heaviest_bytes,
                "revoked_ids": mingle.revoked_ids,
            },
            remedy(
                "If new workers need not learn of earlier revokes, skip the round:",
                "celery -A proj worker --without-mingle",
            ),
        )


def large_replies(s: Snapshot) -> Iterator[Finding]:
    for method, large in s.signs.large.items():
        if large.largest_bytes < LARGE_BYTES:
            continue
        filling = large.filled_by or (
            "task ids" if "revoked" in method else "one list" if large.items else "one value"
        )
        items = f" ({counted(large.items, 'item')})" if large.items else ""
        yield Finding(
            "large-reply",
            "warning" if large.largest_bytes >= HEAVY_BYTES else "info",
            method,
            f"{large.worker} replied with {size(large.largest_bytes)}, filled by {filling}{items}.",
            {
                "method": method,
                "largest_bytes": large.largest_bytes,
                "replies": large.replies,
                "worker": large.worker,
                "filled_by": filling,
                "items": large.items,
            },
            remedy(
                "Keep fewer revoked ids. In the workers' environment:",
                "CELERY_WORKER_REVOKES_MAX=5000",
            )
            if "revoked" in method
            else remedy(
                "Pass tasks a reference and not their data, and ask one worker, less often:",
                shell("celery", "inspect", method, "-d", large.worker),
            ),
        )


def leaked_reply_queues(s: Snapshot) -> Iterator[Finding]:
    leaked = s.leaked
    if not leaked or not leaked.count:
        return
    locator = s.watch.locator if s.watch else ()
    if leaked.key is None:
        commands = [
            shell("rabbitmqctl", "delete_queue", *locator, name, "--if-unused")
            for name in leaked.names
        ]
    else:
        prefix = leaked.key.rpartition(names.REDIS_BINDINGS)[0]
        members = [
            names.redis_binding(name.rpartition(".reply.")[0], name) for name in leaked.names
        ]
        commands = [
            shell("redis-cli", *locator, "SREM", leaked.key, *members),
            shell("redis-cli", *locator, "DEL", *(prefix + name for name in leaked.names)),
        ]
    first = (
        f"the first {len(leaked.names)} (then look again)"
        if leaked.count > len(leaked.names)
        else "them"
    )
    yield Finding(
        "leaked-reply-queues",
        "warning",
        "reply queues",
        f"{counted(leaked.count, 'reply queue')} that no client reads, with "
        f"{counted(leaked.messages, 'message')}. A client that is killed while it waits leaves "
        "one.",
        {"queues": leaked.count, "messages": leaked.messages, "names": leaked.names},
        remedy(
            f"Give liveness probes longer than their inspect timeout. To remove {first}:", *commands
        ),
    )
