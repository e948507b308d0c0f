"""The verdict and the findings, for a terminal."""

from ..advice.remedy import split_remedy
from ..findings.finding import Finding
from ..protocol.text import clip, some, timestamp
from ..reports.verdict import Verdict
from .terminal import STYLES, TerminalText


def headline(verdict: Verdict) -> str:
    return f"{'OK' if verdict.is_all_clear else verdict.level.upper()}: {verdict.text}"


def style_of(verdict: Verdict) -> str:
    return STYLES["ok" if verdict.is_all_clear else verdict.level]


def by_kind(findings: list[Finding], verdict: Verdict) -> list[list[Finding]]:
    """Those with one id and severity together. The verdict's own comes first."""
    kinds: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda one: one.key != verdict.finding):
        kinds.setdefault((finding.id, finding.severity), []).append(finding)
    return list(kinds.values())


def write_verdict(text: TerminalText, verdict: Verdict) -> None:
    text.say(headline(verdict), style_of(verdict))
    _write_remedy(text, f"First step: {verdict.first_step}", indent="")


def write_all(text: TerminalText, findings: list[Finding]) -> None:
    for finding in findings:
        text.line()
        _write_finding(text, finding, [])
        _write_remedy(text, finding.remedy)
        if finding.calls:
            text.say(
                f"To see a call that shows it, add --call with one of: {', '.join(finding.calls)}",
                "dim",
                indent="  ",
            )


def write_within(text: TerminalText, findings: list[Finding], verdict: Verdict, lines: int) -> None:
    """Findings of one kind share an entry. If room is short, the last lose their detail."""
    kinds = by_kind(findings, verdict)
    forms = [_forms(text, kind, verdict) for kind in kinds]
    chosen = [0] * len(forms)

    def height() -> int:
        return sum(len(options[n]) for options, n in zip(forms, chosen, strict=True))

    for briefer in (1, 2):
        for index in reversed(range(1, len(forms))):
            if height() + 2 > lines:
                chosen[index] = briefer
    if forms:
        text.line()
    for options, n in zip(forms, chosen, strict=True):
        text.extend(options[n])
    if any(chosen) or len(kinds) < len(findings):
        text.line("Add --details to see each finding in full, with what to do.", "dim")


def _forms(text: TerminalText, kind: list[Finding], verdict: Verdict) -> list[TerminalText]:
    """Whole, without its remedy, and as its heading alone."""
    first, *others = kind
    whole = text.new()
    _write_finding(whole, first, others)
    steps = split_remedy(first.remedy)
    _write_remedy(whole, "\n".join(steps[1:] if first.key == verdict.finding else steps))
    summarised = text.new()
    _write_finding(summarised, first, others)
    heading = text.new()
    _write_heading(heading, first, len(others))
    return [whole, summarised, heading]


def _write_heading(text: TerminalText, finding: Finding, others: int = 0) -> None:
    more = f" and {others:,} more" if others else ""
    start = f"{finding.severity}: {finding.title} ("
    end = f"{more}) [{finding.id}]"
    subject = clip(finding.subject, max(text.width - len(start + end), 24))
    text.say(start + subject + end, STYLES[finding.severity])


def _write_finding(text: TerminalText, finding: Finding, others: list[Finding]) -> None:
    _write_heading(text, finding)
    ended = "" if finding.active else f" It was last seen at {timestamp(finding.last_seen)}."
    text.say(finding.summary + ended, indent="  ")
    if others:
        subjects = some((clip(one.subject, 60) for one in others), 5)
        text.say(f"Also: {subjects}.", indent="  ")


def _write_remedy(text: TerminalText, remedy: str, indent: str = "  ") -> None:
    for line in remedy.splitlines():
        if line.startswith(" "):
            text.line(line, "green")
        else:
            text.say(line, indent=indent)
