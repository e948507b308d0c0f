"""What to say when a full worker may be hoarding tasks, and that cannot be told."""

from ..events import Source
from ..findings.finding import Finding
from ..fleet.holdings import BY_QUEUE
from ..fleet.snapshot import Snapshot


def reserved_hint(s: Snapshot, findings: list[Finding]) -> str:
    """Gives the reason, and advises only a flag that was not given."""
    works = [row.work for row in s.workers.values()]
    full = [work for work in works if work.free_slots == 0 and work.reserved is None]
    wanted = {queue for work in full for queue in work.queues or ()}
    # The finding then names the full workers among which the tasks are.
    if any(one.evidence.get("source") == BY_QUEUE for one in findings):
        return ""
    if not any(work.free_slots and wanted.intersection(work.queues or ()) for work in works):
        return ""
    unknown = (
        "One worker is full while another has free slots. It is not known how many tasks the full "
        "one has prefetched."
    )
    topics = {topic for topic, _ in s.notes}
    is_visit = any(work.sources.get("concurrency") == "asked" for work in full)
    if is_visit and "reserved" in s.methods and "unasked" not in topics:
        return f"{unknown} It was asked, and did not answer in time."
    ask = "--ask-reserved (see its help)"
    if any(work.unacked is not None for work in full):
        why = "Its unacked tasks may be running, or waiting for an ETA."
        return f"{unknown} {why} To find out, run `probe doctor` with {ask}."
    if not s.abilities.has_management_api or "unacked" in topics:
        return f"{unknown} To find out, run `probe doctor` with {ask}."
    if Source.MANAGEMENT in s.sources or "management" in topics:
        return f"{unknown} `listen` reads no unacked counts; `probe doctor` does."
    why = "" if is_visit else " Its reply to `reserved` was not seen."
    return (
        f"{unknown}{why} To find out, run `probe doctor` with --management-url http://HOST:15672, "
        f"or {ask}."
    )
