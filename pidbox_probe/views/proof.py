"""What `prove` prints."""

import json
from typing import TYPE_CHECKING

from ..protocol.text import counted
from .terminal import TerminalText
from .text_tables import TextTable, number

if TYPE_CHECKING:
    from ..inquiry.prove import Proof


def as_json(proof: "Proof") -> str:
    workers = {
        name: {"received": count, "addressed": name == proof.destination}
        for name, count in proof.received.items()
    }
    about = {"holds": proof.holds, "problem": proof.problem, "others": proof.others_accounted}
    return json.dumps(
        {"sent": proof.sent, "destination": proof.destination, "workers": workers, **about}
    )


def as_text(proof: "Proof", is_terminal: bool) -> str:
    page, workers = TerminalText(is_terminal), counted(len(proof.received), "worker")
    sent = f"Sent {counted(proof.sent, 'ping')} addressed to {proof.destination} alone."
    outcome = f"All {workers} received every one." if proof.holds else "Not all received them."
    page.line(proof.problem or f"{sent} {outcome}", "bold")
    rows: list[tuple[str, ...]] = [
        (name, "yes" if name == proof.destination else "no", number(count))
        for name, count in proof.received.items()
    ]
    notes = [
        "The counts come from each worker's own counter of commands, its logical clock. A worker "
        "that does not answer is not listed."
    ]
    if proof.holds:
        notes.append("This is normal: the broker copies every command to every worker.")
    if proof.others_accounted:
        notes.append(f"{counted(proof.others_accounted, 'command')} from other clients subtracted.")
    columns = ("Worker", "Addressed", "Received")
    page.table(
        TextTable("", columns, rows, () if proof.problem else tuple(notes), words=2), len(rows)
    )
    return str(page)
