"""What a finding is."""

from typing import Any, Literal

from msgspec import Struct

Severity = Literal["info", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")


class Finding(Struct, frozen=True):
    """`summary` says the evidence in words. Indented lines of `remedy` can be pasted."""

    id: str
    severity: Severity
    subject: str
    summary: str
    evidence: dict[str, Any]
    remedy: str


def remedy(words: str, *commands: str) -> str:
    return "\n".join([words, *(f"    {command}" for command in commands)])
