"""What is on a page: of a whole input, or of one window of the index."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...findings.finding import Finding
from ...fleet.thresholds import LONGEST_PAUSE_S, SHORTEST_FOR_RATES_S
from ...pipeline import Result
from ...protocol.text import counted, period, some, timestamp
from ...reports.bill import BillRow
from ...reports.broker_load import PROBE
from ...reports.verdict import Verdict, of_the_past, verdict
from ...store import history, load, progress
from ...store.findings import Found
from ...store.index import Index
from ...store.steps import HOUR_S, MINUTE_S, Stretch
from ...store.watched import Watched, notes
from ...store.workers import deaths
from .. import bill, broker_load, checks, text_tables, words
from ..reserved import reserved_hint
from ..text_tables import TextTable
from . import now as present
from . import tables
from .now import Now
from .timeline import timeline

MAX_FINDINGS = 100
# The timeline has room for more of them.
MAX_CHARTED_FINDINGS = 1000
MAX_LINKED_WORKERS = 10


@dataclass(frozen=True, kw_only=True)
class Content:
    """`verdict` and `about` head the page. `fleet` are the tables of its queues and workers."""

    window: Stretch
    verdict: Verdict
    about: str
    narrowing: str = ""
    findings: list[Finding]
    findings_note: str = ""
    timeline: dict[str, Any]
    fan_out: str
    fleet: list[TextTable]
    history: TextTable
    cost: str
    bill: TextTable
    more: list[TextTable] = field(default_factory=list)
    seen: list[str]
    # Only the live page has these: the active findings, and the tables of the present.
    alerts: list[Finding] | None = None
    fleet_now: list[TextTable] = field(default_factory=list)


def names_in(finding: Finding) -> list[str]:
    """What its subject or its evidence may name of workers."""
    names: list[object] = [finding.subject]
    for value in finding.evidence.values():
        names += value if isinstance(value, (list, tuple, dict)) else [value]
    return list(dict.fromkeys(name for name in names if isinstance(name, str) and "@" in name))


def _workers_in(findings: Iterable[Finding]) -> dict[str, None]:
    return {name: None for one in findings for name in names_in(one)[:MAX_LINKED_WORKERS]}


def watched_in(index: Index, window: Stretch) -> Watched:
    is_rebuilding = bool(progress.left_over(index))
    return Watched(index, window, "not indexed yet" if is_rebuilding else "nothing was recorded")


def bill_of(index: Index, window: Stretch, watched: Watched) -> tuple[BillRow, ...]:
    seconds = watched.seconds(window.widened(MINUTE_S))
    return load.bill(index, window, seconds) if seconds >= SHORTEST_FOR_RATES_S else ()


def of_a_result(index: Index, result: Result, more: Sequence[TextTable] = ()) -> Content:
    """The index must be of the same input."""
    s, findings, _ = result
    times = [t for span in s.spans for t in span]
    window = Stretch(min(times, default=0), max(times, default=0))
    repeats = list(history.repeats(index, window))
    watched = watched_in(index, window)
    checked = " ".join(checks.sentences(s))
    other_tables = (text_tables.methods, text_tables.senders, text_tables.tasks)
    of_captures = (text_tables.consumers, text_tables.connections)
    return Content(
        window=window,
        verdict=verdict(s, findings),
        about=checks.fleet_answer(s) if checks.is_visit(s) else checks.in_brief(s, False),
        narrowing=words.narrowing(s),
        findings=findings,
        timeline=timeline(index, window, watched, findings, repeats, s.totals.commands),
        fan_out=f"{words.commands(s)} {words.replies(s)}",
        fleet=[
            tables.queues_of_a_snapshot(s),
            tables.workers_of_a_snapshot(s, _workers_in(findings), with_traffic=True),
        ],
        history=tables.history_of(index, window, repeats),
        cost=f"{broker_load.sentences(s)} {bill.sentences(s)}".strip(),
        bill=bill.detailed(s),
        more=[
            broker_load.detailed(s),
            *more,
            bill.events(s),
            text_tables.load(s),
            *(table(s) for table in (*other_tables, *of_captures)),
        ],
        seen=[
            words.coverage(s),
            checked,
            *words.context(s),
            *words.losses(s),
            reserved_hint(s, findings),
        ],
    )


def of_a_window(index: Index, window: Stretch, with_fleet: bool = True) -> Content:
    watched = watched_in(index, window)
    found = Found(index, window)
    findings = found.worst_first(MAX_CHARTED_FINDINGS)
    listed = findings[:MAX_FINDINGS]
    repeats = list(history.repeats(index, window))
    totals, is_inferred, may_lack_replies = load.totals(index, window)
    rows = bill_of(index, window, watched)
    seen = _seen(window, watched, totals)
    cut = f"Shows the worst {len(listed)} of {len(found.spans):,}. " if findings != listed else ""
    fleet = [tables.queues_of_a_window(index, window)]
    if with_fleet:
        fleet.append(tables.workers_of_a_window(index, window, _workers_in(listed)))
    return Content(
        window=window,
        verdict=of_the_past(findings) or _without_problems(index, window, watched, totals),
        about=seen,
        findings=listed,
        findings_note=f"{cut}Each finding is shown at its worst. Its counts may include time "
        "before this window.",
        timeline=timeline(index, window, watched, findings, repeats, totals.commands),
        fan_out=_fan_out(window, totals, is_inferred, may_lack_replies),
        fleet=fleet,
        history=tables.history_of(index, window, repeats),
        cost=_cost(index, window, watched, rows),
        bill=bill.with_advice(rows, []),
        seen=[seen, *notes(index, window)],
    )


def verdict_now(index: Index, now: Now) -> Verdict:
    t = now.snapshot.end if now.snapshot else 0
    return present.verdict_of(now, deaths(index, Stretch(t - LONGEST_PAUSE_S, t)))


def with_now(index: Index, content: Content, now: Now) -> Content:
    s = now.snapshot and present.of_the_present(now.snapshot)
    fleet_now = []
    if s:
        workers = tables.workers_of_a_snapshot(s, _workers_in(now.alerts), with_traffic=False)
        fleet_now = [tables.queues_of_a_snapshot(s), workers]
    return replace(
        content,
        verdict=verdict_now(index, now),
        about=present.summary(s) if s else "",
        alerts=now.worst_first,
        fleet_now=fleet_now,
    )


def _without_problems(
    index: Index, window: Stretch, watched: Watched, totals: load.Totals
) -> Verdict:
    """It is never OK, which would need each visit to have accounted for everything."""
    if not watched.seconds(window):
        return Verdict("warning", "Nothing was recorded in this window.", "Choose another time.")
    if died := deaths(index, window):
        text = f"In this window: {some(died)} died or froze. No warning or error was recorded."
        return Verdict("info", text, present.AFTER_A_DEATH)
    step = "" if totals.visits else present.NO_VISITS
    return Verdict("info", "No warning or error was recorded in this window.", step)


def _seen(window: Stretch, watched: Watched, totals: load.Totals) -> str:
    said = f"Watched {period(watched.seconds(window))}"
    if gaps := watched.gaps(window):
        longest = max(gaps, key=lambda gap: gap.overlap_s(*window))
        length = period(sum(gap.overlap_s(*window) for gap in gaps))
        which = "the longest: " if gaps[1:] else ""
        said += f", with {counted(len(gaps), 'gap')} of {length} in all ({which}{longest.reason})"
    visits = f" `doctor` made {counted(totals.visits, 'visit')}." if totals.visits else ""
    undecoded = f" {counted(totals.undecoded, 'message')} could not be decoded."
    return f"{said}.{visits}{undecoded if totals.undecoded else ''}"


def _minutes(window: Stretch) -> str:
    since, until = (timestamp(t)[:16] for t in window.widened(MINUTE_S))
    return f"From {since} to {until[11:] if until[:10] == since[:10] else until} UTC"


def _fan_out(
    window: Stretch, totals: load.Totals, is_inferred: bool, may_lack_replies: bool
) -> str:
    if not totals.commands:
        return ""
    said = f"{_minutes(window)}, {counted(totals.commands, 'command')}"
    said += ", counting probe's own," if totals.visits else ""
    if totals.commands == totals.commands_unknown:
        return f"{said} went to workers that are not known."
    said += (
        f" made {counted(totals.deliveries, 'delivery', 'deliveries')}"
        f"{' (inferred)' if is_inferred else ''}, and workers discarded {totals.discarded:,}."
    )
    if totals.commands_unknown:
        said += f" Who received {totals.commands_unknown:,} of the commands is not known."
    unseen = ", and others may not have been visible" if may_lack_replies else ""
    return f"{said} probe saw {counted(totals.replies, 'reply', 'replies')}{unseen}."


def _cost(index: Index, window: Stretch, watched: Watched, rows: Sequence[BillRow]) -> str:
    if not rows:
        return ""
    total = bill.rate(sum(row.messages_per_s for row in rows))
    said = f"{_minutes(window)}, these rows add up to {total} messages per second."
    by_cause = load.by_cause(index, window, HOUR_S)
    if own := sum(messages for cause, _, messages in by_cause if cause == PROBE):
        per_s = bill.rate(own / watched.seconds(window.widened(MINUTE_S)))
        said += f" The service's own visits added about {per_s}."
    return said
