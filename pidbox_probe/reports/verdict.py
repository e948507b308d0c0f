"""Is there a problem, and what should be done first?"""

from typing import Literal

from msgspec import Struct

from ..advice import steps
from ..advice.remedy import split_remedy
from ..findings.finding import Finding
from ..findings.states import account
from ..findings.states.queue_log import CUT_SHORT, was_cut_short
from ..findings.states.ready import OWN_QUEUE
from ..fleet.snapshot import QueueState, Snapshot
from ..fleet.thresholds import LARGE_CPU_SHARE
from ..protocol.text import clip, counted, some
from . import cpu

Level = Literal["ok", "info", "warning", "error"]

_CAPTURE_AGAIN = (
    "Capture on the broker's host, with the port that is in the broker's URL:\n"
    "    sudo tcpdump -i any -w broker-$(date +%s).pcap 'tcp port 5672 or tcp port 6379'"
)
# What a restart loop leads to. A broker's error leads to anything.
_SYMPTOMS_OF_A_LOOP = frozenset(
    {"no-workers", "silent-worker", "deaf-worker", "unconsumed-queue", "duplicate-node-name"}
)
_OF_THE_BROKER = ("broker-alarm", "broker-refusal", "broker-limit")
# From `doctor`, these keep it from being all clear, also as info. The first is named first.
_LEFT_OVER = (
    "unconsumed-queue",
    "unexplained",
    "stranded-tasks",
    "broker-refusal",
    "silent-worker",
    "unregistered-task",
    "full-pool",
)
_ABOUT_A_QUEUE = ("stranded-tasks", "full-pool", "unexplained", "broker-refusal")
_ADD_A_WORKER = "If they must start sooner, start another worker of the same app for that queue."
_ETA_STEP = "If other tasks must not wait behind them, give tasks with an ETA a queue of their own."


class Verdict(Struct, frozen=True):
    """`first_step` is in the form of a remedy. `finding` is the key of the one that it is about.

    It `is_all_clear` if there is no problem, no task is backed up, and nothing is left over.
    """

    level: Level
    text: str
    first_step: str
    finding: str | None = None
    is_all_clear: bool = False


def verdict(s: Snapshot, findings: list[Finding]) -> Verdict:
    """`findings` are worst first."""
    problems = [one for one in findings if one.severity != "info"]
    if problems:
        return _of_problems(problems, s)
    if outside := s.notes_on("window"):
        text = f"Nothing could be checked. {outside[0]}"
        return Verdict("warning", text, "Widen --since and --until.")
    if not s.spans and not s.traffic:
        return Verdict("warning", "Nothing could be checked: the input is empty.", "Record again.")
    if s.traffic and not s.traffic.broker_bytes:
        text = "Nothing could be checked: the capture holds no broker traffic that can be read."
        is_tls = "tls" in s.traffic.by_protocol
        step = "If the TLS traffic is the broker's, run `probe listen` with -A and your app."
        return Verdict("warning", text, step if is_tls else _CAPTURE_AGAIN)
    return _with_leftovers(s, findings) or _without_problems(s, findings)


def of_the_past(findings: list[Finding]) -> Verdict | None:
    """For a window of the index, which has no snapshot. None if it held no problem."""
    problems = [one for one in findings if one.severity != "info"]
    if not problems:
        return None
    first = _cause(problems)
    text = f"{first.title}: {clip(first.subject, 60)}." if first.subject else f"{first.title}."
    if len(problems) > 1:
        text += f" It had {counted(len(problems) - 1, 'more problem')}."
    step = split_remedy(first.remedy)[0]
    return Verdict(problems[0].severity, f"In this window: {text}", step, first.key)


def _of_problems(problems: list[Finding], s: Snapshot) -> Verdict:
    first = _cause(problems)
    text = _named(first, s)
    if not first.active:
        text += " That is over now."
    text += _backlog(s)
    if len(problems) > 1:
        is_cut = any(f"{one.id} findings" in s.forgotten for one in problems)
        text += f" {_there_are(len(problems) - 1, 'more problem', is_cut)}."
    return Verdict(problems[0].severity, text, split_remedy(first.remedy)[0], first.key)


def _cause(problems: list[Finding]) -> Finding:
    """The worst, unless another has led to it."""
    worst = [one for one in problems if one.severity == problems[0].severity]
    first = next((one for one in worst if one.active), worst[0])
    active = [one for one in problems if one.active]
    causes = [one for one in active if one.id in _OF_THE_BROKER and one.severity == "error"]
    if first.id in _SYMPTOMS_OF_A_LOOP:
        causes += [one for one in active if one.id == "restart-loop"]
    return causes[0] if causes else first


def _named(finding: Finding, s: Snapshot) -> str:
    if finding.id in _ABOUT_A_QUEUE and finding.subject in s.queues:
        return f"{finding.title}: queue {clip(finding.subject, 60)}."
    return (
        f"{finding.title}: {clip(finding.subject, 60)}." if finding.subject else f"{finding.title}."
    )


def _backlog(s: Snapshot) -> str:
    waiting = {name: one.backlog for name, one in s.states.queues.items() if one.backlog}
    if not waiting:
        return ""
    total = sum(waiting.values())
    where = f"queue {clip(min(waiting), 60)}" if len(waiting) == 1 else f"{len(waiting):,} queues"
    held = total - sum(
        min(s.queues[name].ready or 0, n) for name, n in waiting.items() if name in s.queues
    )
    inside = f", {held:,} of them in workers" if 0 < held < total else ""
    return (
        f" {counted(total, 'task')} {'is' if total == 1 else 'are'} backed up in {where}{inside}."
    )


def _why_backed_up(queue: QueueState) -> tuple[str, str]:
    """In a sentence, and with what to do."""
    if queue.ready_state == account.RATE_LIMITED:
        return "Tasks that a rate limit holds back fill the workers' prefetch.", OWN_QUEUE
    if queue.ready_state == account.SCHEDULED:
        return "Tasks that wait for an ETA fill the workers' prefetch.", _ETA_STEP
    if queue.ready_state == account.FLOWING and queue.growth:
        return f"The backlog {'grows' if queue.growth > 0 else 'shrinks'}.", _ADD_A_WORKER
    return "", "" if queue.state == account.NOT_CHECKED else _ADD_A_WORKER


def _with_leftovers(s: Snapshot, findings: list[Finding]) -> Verdict | None:
    left = [one for id in _LEFT_OVER for one in findings if one.id == id and one.active]
    backlog = _backlog(s).strip()
    step = ""
    if backlog:
        why, step = _why_backed_up(max(s.states.queues.values(), key=lambda one: one.backlog))
        backlog = f"{backlog} {why}".strip()
    elif was_cut_short(s):
        backlog = f"Some tasks were not accounted for, since {CUT_SHORT.reason}."
    if not left:
        return (
            Verdict("info", backlog, step or "Ask the fleet again:\n    probe doctor")
            if backlog
            else None
        )
    kinds = {one.id: one for one in reversed(left)}
    named = [_named(kinds[id], s) for id in _LEFT_OVER if id in kinds]
    text = " ".join(filter(None, [backlog, *named]))
    return Verdict("info", text, split_remedy(left[0].remedy)[0], left[0].key)


def _without_problems(s: Snapshot, findings: list[Finding]) -> Verdict:
    text = "No problem was found" + (" in what the filter matches" if s.selection.filters else "")
    step = "There is nothing to do."
    if s.gap_count or s.undecoded or (s.traffic and s.traffic.weaken("complete") != "complete"):
        text += " in what could be seen, but some messages were missed"
        step = "Read the notes at the end, which say what was missed."
    elif s.unaccounted_for and not s.visits.count:
        text += f", but {some(s.unaccounted_for)} may be frozen or killed: no heartbeat came"
        step = "To find out which, ask the workers:\n    probe doctor"
    elif not s.workers and not s.totals.commands:
        text += ", but no worker and no command was seen"
        step = "Watch for longer, or ask the workers:\n    probe doctor"
    elif s.totals.commands and s.replies_basis != "complete" and not s.visits.count:
        text += ". Replies were not all visible, so a worker that does not answer would be missed"
        step = "To check that every worker answers, run:\n    probe doctor"
    start_ups = cpu.of_start_ups(s)
    if start_ups and start_ups.cores >= LARGE_CPU_SHARE:
        step = f"Replace `celery inspect ping` with `probe ping`. {steps.liveness_check(s)}"
        return Verdict("info", f"{text}. {start_ups.words}", split_remedy(step)[0])
    reading = cpu.of_reading(s)
    if reading and reading.cores >= LARGE_CPU_SHARE:
        text += f". {reading.words}"
        return Verdict("info", text, "In the table below, make the change with the largest saving.")
    if not findings:
        return Verdict("ok", f"{text}.", step, is_all_clear=True)
    text += f". {_there_are(len(findings), 'finding')} for information."
    return Verdict("info", text, step, is_all_clear=True)


def _there_are(number: int, noun: str, at_least: bool = False) -> str:
    verb = "is" if number == 1 else "are"
    return f"There {verb} {'at least ' if at_least else ''}{counted(number, noun)}"
