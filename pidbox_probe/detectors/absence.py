"""The causes of "No nodes replied within time constraint"."""

from collections.abc import Iterator
from difflib import get_close_matches

from ..accounting.missed_replies import Silence
from ..accounting.snapshot import Snapshot
from ..protocol import names
from ..protocol.bodies import serializer_name
from ..protocol.text import counted, duration, shell, some
from .finding import Finding, Severity, remedy

MAX_PER_RULE = 20


def _is_empty(s: Snapshot) -> bool:
    never_there = s.watch is not None and not s.is_tapped
    return not s.workers and bool(s.unheard_calls or never_there or s.outsiders or _elsewhere(s))


def _elsewhere(s: Snapshot) -> list[str]:
    return [text for topic, text in s.notes if topic == "elsewhere"]


def no_workers(s: Snapshot) -> Iterator[Finding]:
    if not _is_empty(s):
        return
    namespace = (s.watch and s.watch.namespace) or some(s.namespaces)
    clues = _elsewhere(s)
    if s.outsiders:
        clues.append(
            f"{some(s.outsiders)} sent heartbeats but had no mailbox here: remote control is off, "
            "or the namespace (control_exchange) is another."
        )
    consumed = sorted(name for name, queue in s.queues.items() if queue.consumers)
    if consumed and not clues:
        clues.append(
            f"Yet queue {some(consumed)} has consumers, in another namespace or with remote "
            "control off."
        )
    asked = f"{counted(s.unheard_calls, 'call')} reached nobody." if s.unheard_calls else ""
    yield Finding(
        "no-workers",
        "error" if s.unheard_calls else "warning",
        namespace,
        " ".join(filter(None, [f"No worker was found in namespace {namespace}.", asked, *clues])),
        {"unanswered_calls": s.unheard_calls, "heartbeats_from": s.outsiders, "clues": clues},
        remedy(
            "Check that workers run with worker_enable_remote_control = True. To use the same "
            "broker, db, prefix and namespace as they do, give their app:",
            "probe doctor -A proj.celery",
        ),
    )


def unknown_destinations(s: Snapshot) -> Iterator[Finding]:
    if _is_empty(s):
        return
    known = [name for name, row in s.workers.items() if row.named]
    commonest = sorted(s.unknown_destinations.items(), key=lambda item: -item[1])
    for name, commands in commonest[:MAX_PER_RULE]:
        others = [other for other in known[:2000] if other != name]
        same_host = [other for other in others if other.partition("@")[2] == name]
        nearest = same_host[:3] or get_close_matches(name, others, n=3, cutoff=0.5)
        if name in s.outsiders:
            why = "It sends heartbeats, so its remote control is off or its namespace is another."
        elif name in known:
            why = "It had one at another time, so it was down or restarting."
        else:
            why = f"Nearest: {', '.join(nearest)}." if nearest else "It may have been killed."
        yield Finding(
            "unknown-destination",
            "warning",
            name,
            f"{counted(commands, 'command')} named it, but it had no mailbox. {why}",
            {"commands": commands, "nearest": nearest, "sends_heartbeats": name in s.outsiders},
            remedy(
                "Use the worker's full node name, as given to `celery worker -n`:",
                shell("probe", "ping", nearest[0]) if nearest else "probe doctor",
            ),
        )


def _refuses_serializer(s: Snapshot, silence: Silence) -> list[str]:
    """The types that it answers, if it was well and missed only others."""
    answered = s.signs.answered_in.get(silence.worker, {})
    row = s.workers.get(silence.worker)
    was_well = max(answered.values(), default=0) > silence.first_t or (
        row is not None and (row.last_heartbeat or 0) > silence.last_t + 0.5
    )
    return (
        sorted(answered) if was_well and answered.keys().isdisjoint(silence.content_types) else []
    )


def silent_workers(s: Snapshot) -> Iterator[Finding]:
    silent: list[Silence] = []
    refusing: dict[tuple[str, str], list[Silence]] = {}
    for silence in s.silences:
        if accepted := _refuses_serializer(s, silence):
            kinds = serializer_name(silence.content_types[0]), serializer_name(accepted[0])
            refusing.setdefault(kinds, []).append(silence)
        # A worker that answers late has a finding of its own.
        elif (
            silence.worker not in s.signs.late
            or silence.missed > s.signs.late[silence.worker].replies
        ):
            silent.append(silence)
    for (refused, taken), group in refusing.items():
        workers, missed = [one.worker for one in group], sum(one.missed for one in group)
        yield Finding(
            "serializer-mismatch",
            "error",
            some(workers),
            f"{counted(missed, 'command')} in {refused} got no answer, while commands in {taken} "
            "did.",
            {"workers": workers, "unanswered": missed, "refused": refused, "accepted": taken},
            remedy(
                "Send with the serializer that the workers accept. In the caller:",
                f"task_serializer = {taken!r}",
            ),
        )
    silent.sort(key=lambda silence: -silence.missed)
    for silence in silent[:MAX_PER_RULE]:
        yield _silent(s, silence, len(silent))


def _silent(s: Snapshot, silence: Silence, in_all: int) -> Finding:
    answered = s.signs.answered_in.get(silence.worker, {})
    recovered = max(answered.values(), default=0) > silence.last_t
    return Finding(
        "silent-worker",
        "warning" if recovered else "error",
        silence.worker,
        f"Its mailbox exists, and it did not answer {counted(silence.missed, 'command')} "
        f"({', '.join(silence.methods)})." + (" It has answered since." if recovered else ""),
        {
            "unanswered": silence.missed,
            "methods": silence.methods,
            "first_t": silence.first_t,
            "last_t": silence.last_t,
            "answered_since": recovered,
            "silent_workers": in_all,
        },
        remedy(
            "A solo pool that is busy with a task answers late; a frozen worker never does, and "
            "needs a restart. To tell which:",
            shell("probe", "ping", silence.worker, "--timeout", "60"),
        ),
    )


def stale_mailboxes(s: Snapshot) -> Iterator[Finding]:
    bindings = s.bindings
    if (
        not bindings
        or bindings.subscribers is None
        or len(bindings.workers) <= bindings.subscribers
    ):
        return
    dead = len(bindings.workers) - bindings.subscribers
    rows = s.workers
    unheard = [name for name in bindings.workers if name not in rows or not rows[name].last_seen]
    if not unheard:
        return
    summary = (
        f"Redis lists {counted(len(bindings.workers), 'worker')}, but only "
        f"{bindings.subscribers} subscribed. A killed worker leaves its binding behind."
    )
    if len(unheard) <= dead:
        namespace = bindings.key.rpartition(names.REDIS_BINDINGS)[2].removesuffix(names.SUFFIX)
        members = [
            names.redis_binding("", names.mailbox(name, namespace)) for name in unheard[:100]
        ]
        locator = s.watch.locator if s.watch else ()
        fix = remedy(
            "They do no harm. To remove them:",
            shell("redis-cli", *locator, "SREM", bindings.key, *members),
        )
    else:
        summary += (
            f" Of the {len(unheard)} that were not heard, {len(unheard) - dead} still subscribe."
        )
        fix = remedy(
            "See which of these still run, before you remove any:", "pgrep -af 'celery.*worker'"
        )
    evidence = {
        "bindings": len(bindings.workers),
        "subscribers": bindings.subscribers,
        "workers": unheard,
    }
    yield Finding("stale-mailbox", "info", some(unheard), summary, evidence, fix)
    if len(unheard) > dead:
        yield Finding(
            "silent-worker",
            "error",
            f"{len(unheard) - dead} of {some(unheard)}",
            "More workers subscribe than answered. Redis does not say which they are.",
            evidence,
            fix,
        )


def late_replies(s: Snapshot) -> Iterator[Finding]:
    worst = sorted(s.signs.late.items(), key=lambda item: -item[1].worst_s)
    for worker, late in worst[:MAX_PER_RULE]:
        pool = s.workers[worker].work.pool if worker in s.workers else None
        cause = (
            "Its pool is solo, which" if pool == "solo" else "The usual cause is a solo pool, which"
        )
        yield Finding(
            "late-reply",
            "warning",
            worker,
            f"{counted(late.replies, 'reply', 'replies')} came after the caller's timeout: at "
            f"worst after {duration(late.worst_s)}, with a timeout of {duration(late.timeout_s)}.",
            {
                "replies": late.replies,
                "worst_s": round(late.worst_s, 3),
                "timeout_s": late.timeout_s,
                "pool": pool,
            },
            remedy(
                f"{cause} answers nothing while a task runs. Use `--pool prefork` or `--pool "
                "threads`, or wait longer:",
                shell(
                    "celery",
                    "inspect",
                    "ping",
                    "-d",
                    worker,
                    "--timeout",
                    str(int(late.worst_s * 2) + 1),
                ),
            ),
        )


def duplicate_names(s: Snapshot) -> Iterator[Finding]:
    twins = [(worker, how) for worker, how in s.signs.twins.items() if worker in s.workers]
    for worker, how in twins[:MAX_PER_RULE]:
        yield Finding(
            "duplicate-node-name",
            "error",
            worker,
            f"Two processes use this name: {how}.",
            {"processes_at_least": 2, "shown_by": how},
            remedy(
                "Give each worker on a host a name of its own:",
                "celery -A proj worker -n one@%h",
                "celery -A proj worker -n two@%h",
            ),
        )


def unaccepted_replies(s: Snapshot) -> Iterator[Finding]:
    groups: dict[tuple[str, str, Severity], dict[str, int]] = {}
    for one, replies in s.signs.mismatches.items():
        # We read any reply, so ours being answered in kind is no fault of the fleet's.
        severity: Severity = "error" if one.refused else "info" if one.ours else "warning"
        key = serializer_name(one.asked_in), serializer_name(one.answered_in), severity
        groups.setdefault(key, {})[one.worker] = replies
    for (asked, answered, severity), workers in groups.items():
        outcome = (
            "The caller refuses that."
            if severity == "error"
            else f"A caller refuses that unless its accept_content lists {answered}."
        )
        yield Finding(
            "serializer-mismatch",
            severity,
            some(workers),
            f"Commands in {asked} got {counted(sum(workers.values()), 'reply', 'replies')} in "
            f"{answered}. {outcome}",
            {
                "workers": sorted(workers),
                "replies": sum(workers.values()),
                "command": asked,
                "reply": answered,
            },
            remedy(
                "Workers reply in their own task_serializer. Use one on both sides, or if you "
                "trust the broker, set in the caller:",
                f"accept_content = {[asked, answered]!r}",
            ),
        )
