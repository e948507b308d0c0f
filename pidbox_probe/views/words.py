"""The answer in sentences, and how it is known."""

from ..bounded import OTHER
from ..events import Coverage, Event, Gap, Note
from ..fleet.snapshot import Snapshot
from ..protocol.text import counted, duration, timestamp
from . import capture

_DELIVERIES = {
    "observed": "Deliveries are observed",
    "inferred": "Deliveries are inferred from the known workers",
    "unknown": "Deliveries are unknown",
}
_REPLIES = {
    "complete": "every reply is visible",
    "partial": "only some replies are visible",
    "none": "no reply is visible",
}


def _visibility(deliveries: str, replies: str) -> str:
    return f"{_DELIVERIES[deliveries]}, and {_REPLIES[replies]}."


def _deliveries(number: int) -> str:
    return counted(number, "delivery", "deliveries")


def narrowing(s: Snapshot) -> str:
    """Empty unless a filter was given."""
    named = s.selection.filters
    return f"Filter: {named}. Calls and workers that do not match are not counted." if named else ""


def answer(s: Snapshot) -> str:
    totals = s.totals
    if not totals.commands:
        matching = "matching " if s.selection.filters else ""
        return next(
            iter(s.notes_on("window")),
            f"0 {matching}commands were seen in {duration(s.duration_s)}.",
        )
    sentences = [f"{s.addressed:,} of {counted(totals.commands, 'command')} named a destination."]
    if totals.deliveries_known is None:
        return f"{sentences[0]} Who received them is not known."
    sentences.append(_fan_out(s, totals.deliveries_known))
    if s.known_basis == "inferred":
        sentences.append("Where deliveries were not seen, this assumes one per known worker.")
    if totals.commands_unknown:
        left_out = counted(totals.commands_unknown, "command")
        sentences.append(f"That leaves out {left_out}, whose receivers are not known.")
    return " ".join(sentences)


def commands(s: Snapshot) -> str:
    """As `answer`, but it speaks of destinations only if some command named one."""
    totals = s.totals
    if s.addressed or s.selection.workers or not totals.commands or totals.commands_unknown:
        return answer(s)
    inferred = " (inferred)" if s.known_basis == "inferred" else ""
    return (
        f"{counted(totals.commands, 'command')} for all workers made "
        f"{_deliveries(totals.deliveries or 0)} to {counted(s.workers_seen, 'worker')}{inferred}."
    )


def _fan_out(s: Snapshot, deliveries: int) -> str:
    if s.selection.workers:
        matching = counted(s.workers_seen, "matching worker")
        discarded = s.totals.discarded_known
        fate = "" if discarded is None else f", and discarded {discarded:,}"
        return f"{matching} received {_deliveries(deliveries)}{fate}."
    if not s.addressed or not deliveries:
        return f"{counted(s.workers_seen, 'worker')} received {_deliveries(deliveries)}."
    fewest, most = s.addressed_reach
    noun = "node" if any(row.is_beat for row in s.workers.values()) else "worker"
    who = counted(most, noun) if fewest == most else f"Between {fewest} and {most} {noun}s"
    if fewest == s.workers_seen > 1 and noun == "worker":
        who = "Both workers" if fewest == 2 else f"All {who}"
    received = f"{who} received {'each of them' if s.addressed > 1 else 'it'}"
    discarded = s.totals.discarded_known
    if discarded is None:
        return f"{received}. How many of {_deliveries(deliveries)} were discarded is not known."
    at_least = "at least " if s.totals.unjudged else ""
    return f"{received}, and discarded {at_least}{discarded:,} of {_deliveries(deliveries)}."


def replies(s: Snapshot) -> str:
    number = s.totals.replies
    times = s.totals.latency_s
    if not number:
        return ""
    seen = counted(number, "reply", "replies") + " seen"
    if times.p50 is None or times.p95 is None or times.p99 is None:
        return f"{seen}."
    return (
        f"{seen}: P50 {duration(times.p50)}, P95 {duration(times.p95)}, P99 {duration(times.p99)}."
    )


def coverage(s: Snapshot) -> str:
    where = f" on {s.watch.broker}" if s.watch and s.watch.broker else ""
    when = f" from {timestamp(s.spans[0][0])}" if s.spans else ""
    sources = f" Sources: {', '.join(s.sources)}." if s.sources else ""
    length = duration(s.duration_s)
    if s.gap_count and s.watched_s < s.duration_s:
        length = f"{duration(s.watched_s)} of {length}"
    return (
        f"Watched {length}{when}{where}. "
        f"{_visibility(s.deliveries_basis, s.replies_basis)}{sources}"
    )


def _times(number: int) -> str:
    return f" ({number:,} times)" if number > 1 else ""


def caveats(s: Snapshot) -> list[str]:
    """What the reader should know before trusting the figures."""
    return [*filter(None, [narrowing(s)]), *context(s), *losses(s)]


def context(s: Snapshot) -> list[str]:
    """What would show more, and what a capture held."""
    said = [s.advice] if s.advice else []
    if s.traffic:
        has_unnamed = not all(row.named for row in s.workers.values())
        said += capture.sentences(s.traffic, has_unnamed_workers=has_unnamed)
    return said


def losses(s: Snapshot) -> list[str]:
    said = []
    if s.gap_count:
        reasons = "; ".join(list(dict.fromkeys(gap.reason for gap in s.gaps))[:5])
        said.append(f"{counted(s.gap_count, 'gap')}, in which messages may be missing: {reasons}.")
    said += [f"{counted(n, 'message')} not decoded: {why}." for why, n in s.undecoded.items()]
    if s.forgotten:
        kinds = ", ".join(f"{count:,} {what}" for what, count in s.forgotten.items())
        said.append(
            f"To limit memory, some entries were dropped: {kinds}. The totals are still complete. "
            f"The counts of dropped rows are in the row {OTHER}."
        )
    return said + [text + _times(times) for (_, text), times in s.notes.items()]


def status(event: Event) -> str | None:
    """A line for standard error, if this event changes what can be seen."""
    if isinstance(event, Gap):
        return f"gap: {event.reason}"
    if isinstance(event, Note):
        return event.text
    if not isinstance(event, Coverage):
        return None
    if not event.commands:
        return event.advice
    seen = _visibility(event.deliveries, event.replies)
    sources = f"Sources: {', '.join(event.sources)}." if event.sources else ""
    return " ".join(filter(None, ["Every command is visible.", seen, event.advice, sources]))
