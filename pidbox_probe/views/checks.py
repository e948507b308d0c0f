"""What was checked for why a task does not run, and what could not be."""

from collections import Counter
from typing import Any

from ..findings.states import worker_log
from ..findings.states.queue_log import CUT_SHORT, was_cut_short
from ..fleet.snapshot import Snapshot
from ..protocol.text import counted, some

# Each check, by the id of its finding, in the words of a list.
SUBJECTS = {
    "unconsumed-queue": "unconsumed queues",
    "not-consuming": "lost consumers",
    "stalled-pool": "stalled pools",
    "full-pool": "full pools",
    "stranded-tasks": "unacked tasks",
    "repeated-task": "repeated tasks",
    "unregistered-task": "unregistered tasks",
    "deaf-worker": "deaf workers",
    "clock-skew": "clocks",
    "lost-revoke": "lost revokes",
    "stalled-monitor": "stalled monitors",
    "broker-alarm": "broker alarms",
    "broker-limit": "Redis's limits",
}
_NEED_A_LOOK = (
    "unconsumed-queue",
    "not-consuming",
    "stalled-pool",
    "full-pool",
    "stranded-tasks",
    "repeated-task",
    "unregistered-task",
)
_NEED_HEARTBEATS = ("deaf-worker", "clock-skew", "lost-revoke")


def not_checked(s: Snapshot) -> dict[str, str]:
    """By id, the words that follow "not checked": when, why, or what it would take."""
    visits = s.visits
    found: dict[str, str] = {}
    if not visits.count and s.broker.has_alarm:
        return {id: "during the alarm" for id in _ids(s) if id != "broker-alarm"}
    if not s.has_clock_times:
        found |= dict.fromkeys(_NEED_HEARTBEATS, "because no heartbeat was seen")
    if visits.count:
        found |= visits.unchecked
        if visits.count == 1:
            found["lost-revoke"] = "because that needs a longer watch (use `probe listen`)"
        if unknown := [n for n, one in visits.first.workers.items() if one.task_names is None]:
            found["unregistered-task"] = f"on {some(unknown, 1)}, whose tasks are not all known"
        if was_cut_short(s):
            found |= dict.fromkeys(_NEED_A_LOOK, f"because {CUT_SHORT.reason}")
        if not visits.has_asked:
            found |= dict.fromkeys((*_NEED_A_LOOK, "deaf-worker"), "because no worker was asked")
        return found
    found |= dict.fromkeys(_NEED_A_LOOK, "because the workers were not asked (run `probe doctor`)")
    if s.broker.backlogs is None:
        found["stalled-monitor"] = _needs_for_backlogs(s)
    if s.broker.limits is None:
        found["broker-limit"] = "in a capture" if s.traffic else "without INFO"
    if "broker-alarm" in _ids(s) and not (s.broker.has_tested_alarm or s.traffic):
        found["broker-alarm"] = "in this input"
    return found


def _needs_for_backlogs(s: Snapshot) -> str:
    if s.traffic:
        return "in a capture"
    return "without --management-url" if s.abilities.has_management_api else "without CLIENT LIST"


def _ids(s: Snapshot) -> list[str]:
    left_out = "broker-limit" if s.abilities.has_alarms else "broker-alarm"
    return [id for id in SUBJECTS if id != left_out]


def sentences(s: Snapshot) -> list[str]:
    missing = not_checked(s)
    checked = [SUBJECTS[id] for id in _ids(s) if id not in missing]
    by_reason: dict[str, list[str]] = {}
    for id in _ids(s):
        if id in missing:
            by_reason.setdefault(missing[id], []).append(SUBJECTS[id])
    found = [f"Checked: {', '.join(checked)}."] if checked else []
    return found + [f"Not checked: {', '.join(what)} {why}." for why, what in by_reason.items()]


def in_brief(s: Snapshot, has_details: bool = True) -> str:
    """One line on what was not checked, with the one step that would check the most."""
    if not is_visit(s):
        more = " (--details lists all checks.)" if has_details else ""
        return f"Queues and pools were not checked. Run `probe doctor` for those.{more}"
    missing = {id: why for id, why in not_checked(s).items() if id in _ids(s)}
    # One visit never shows a lost revoke, so saying that each time would hide the rest.
    subjects = [SUBJECTS[id] for id in _ids(s) if id in missing and id != "lost-revoke"]
    if not subjects:
        return ""
    listed = ", ".join(subjects[:2]) + (f" and {len(subjects) - 2} more" if subjects[2:] else "")
    needs_api = any("--management-url" in why for why in missing.values())
    why = "--details says why." if has_details else "`probe doctor --details` says why."
    step = "Add --management-url." if needs_api else why
    return f"Not fully checked: {listed}. {step}"


def as_json(s: Snapshot) -> dict[str, Any]:
    missing = not_checked(s)
    return {
        "checked": [id for id in _ids(s) if id not in missing],
        "not_checked": {id: missing[id] for id in _ids(s) if id in missing},
    }


def is_visit(s: Snapshot) -> bool:
    """Whether `doctor` made this report."""
    return bool(s.visits.count) or s.broker.has_blocked_a_visit


def fleet_answer(s: Snapshot) -> str:
    """`doctor`'s answer."""
    if not s.visits.count:
        return "No worker could be asked, since the broker took no messages."
    beats = {name for name, row in s.workers.items() if row.is_beat}
    states = Counter(state for name, state in s.states.workers.items() if name not in beats)
    workers = s.real_workers
    answered = sum(row.ping_s is not None for row in workers.values())
    answer = f"{answered:,} of {counted(len(workers), 'known worker')} answered."
    if not s.visits.has_asked:
        answer = "The workers were not asked."
    elif others := [
        f"{n:,} {state}" for state, n in states.items() if state != worker_log.ANSWERING
    ]:
        answer += f" Workers: {', '.join(others)}."
    if any(row.is_beat and row.ping_s is not None for row in s.workers.values()):
        answer += " Beat answered too."
    active = [row.work.active for row in s.workers.values() if row.work.active is not None]
    ready = [row.ready for row in s.queues.values() if row.ready is not None]
    parts = [f"{sum(active):,} running"] if active else []
    if ready:
        parts.append(f"{sum(ready):,} waiting in {counted(len(ready), 'queue')}")
    return f"{answer} Tasks: {', '.join(parts)}." if parts else answer
