"""The answer in sentences, and how it is known."""

from ..accounting.snapshot import Snapshot, Traffic
from ..events import Coverage, Event, Gap, Note
from ..protocol.text import counted, duration, percent, size, timestamp

_REPLIES = {
    "complete": "every reply was visible",
    "partial": "only some replies were visible",
    "none": "no reply was visible",
}
_PROTOCOLS = {"amqp": "AMQP", "redis": "Redis", "tls": "TLS", "other": "other TCP"}


def _deliveries(number: int) -> str:
    return counted(number, "delivery", "deliveries")


def answer(s: Snapshot) -> str:
    totals = s.totals
    if not totals.commands:
        return f"0 commands were seen in {duration(s.duration_s)}."
    named = f"{s.filtered:,} of {counted(totals.commands, 'command')} named a destination."
    if totals.deliveries is None:
        return f"{named} Who received them is not known."
    fewest, most = s.filtered_reach
    if not s.filtered or not totals.deliveries:
        reach = f"{counted(s.fleet_size, 'worker')} received {_deliveries(totals.deliveries)}."
    else:
        each = "each of them" if s.filtered > 1 else "it"
        who = counted(most, "worker") if fewest == most else f"Between {fewest} and {most} workers"
        if fewest == s.fleet_size > 1:
            who = "Both workers" if fewest == 2 else f"All {who}"
        fate = (
            f". How many of {_deliveries(totals.deliveries)} were discarded is not known"
            if totals.discarded is None
            else f", and discarded {'at least ' * bool(totals.unjudged)}{totals.discarded:,} "
            f"of {_deliveries(totals.deliveries)}"
        )
        reach = f"{who} received {each}{fate}."
    inferred = " That is inferred from the workers known to exist."
    return f"{named} {reach}{inferred * (s.deliveries_basis == 'inferred')}"


def replies(s: Snapshot) -> str:
    number, times = s.totals.replies, s.totals.latency_s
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
    return (
        f"Watched {duration(s.duration_s)}{when}{where}. Deliveries are {s.deliveries_basis}, "
        f"and {_REPLIES[s.replies_basis]}.{sources}"
    )


def _capture(s: Snapshot, traffic: Traffic) -> list[str]:
    held = ", ".join(
        f"{counted(count, _PROTOCOLS.get(protocol, protocol) + ' connection')} ({size(total)})"
        for protocol, (count, total) in sorted(traffic.by_protocol.items())
    )
    said = [f"The capture holds {held}."]
    if traffic.broker_bytes:
        said[0] += (
            f" Broker traffic: {counted(traffic.publishes, 'publish', 'publishes')}, "
            f"{_deliveries(traffic.deliveries)} and {counted(traffic.acks, 'ack')}. The control "
            f"plane is {percent(traffic.control_bytes / traffic.broker_bytes)} of its bytes."
        )
    if "tls" in traffic.by_protocol:
        said.append("TLS traffic cannot be read. If it is the broker's, use `probe listen`.")
    for (what, code, text), times in traffic.errors.items():
        happened = "A message was returned" if what == "return" else f"A {what} was closed"
        said.append(f"{happened} with {code}{_times(times)}: {text}")
    if not all(row.named for row in s.workers.values()):
        said.append("A connection that could not be tied to a worker is listed by its address.")
    return said


def _times(number: int) -> str:
    return f" ({number:,} times)" if number > 1 else ""


def caveats(s: Snapshot) -> list[str]:
    """What the reader should know before trusting the figures."""
    said = [s.advice] if s.advice else []
    if s.traffic:
        said += _capture(s, s.traffic)
    elif "capture" in s.sources and not s.totals.commands:
        said.append("The capture holds no TCP data.")
    return said + losses(s)


def losses(s: Snapshot) -> list[str]:
    said = []
    if s.gap_count:
        reasons = "; ".join(list(dict.fromkeys(gap.reason for gap in s.gaps))[:5])
        said.append(f"{counted(s.gap_count, 'gap')}, in which messages may be missing: {reasons}.")
    said += [f"{counted(n, 'message')} not decoded: {why}." for why, n in s.undecoded.items()]
    return said + [text + _times(times) for (_, text), times in s.notes.items()]


def reserved_hint(s: Snapshot) -> str:
    works = [row.work for row in s.workers.values()]
    full = [work for work in works if work.free_slots == 0 and work.reserved is None]
    wanted = {queue for work in full for queue in work.queues or ()}
    if not any(work.free_slots and wanted.intersection(work.queues or ()) for work in works):
        return ""
    by_api = "--management-url http://HOST:15672, or " * (s.transport != "redis")
    return (
        "One worker is full and another has free slots, but what the full one holds in reserve "
        f"is not known. To tell, run `probe doctor` with {by_api}--ask-reserved (see its help)."
    )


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
    seen = f"deliveries {event.deliveries}, replies {event.replies}"
    return f"seeing: commands, {seen} (from {', '.join(event.sources)}). {event.advice}".strip()
