"""One call, whole."""

import json
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from ..protocol.addressing import describe
from ..protocol.text import duration, size, timestamp
from ..reports.call_log import Entry
from .terminal import TerminalText
from .text_tables import UNKNOWN, TextTable


def as_json(entry: Entry, filters: str) -> str:
    command = entry.call.command
    parts: dict[str, Any] = {
        # `workers` tells whom it was routed to.
        "command": command and replace(command, routed=None),
        "coverage": {
            "deliveries": entry.reach.basis,
            "replies": entry.call.replies_seen(entry.reach),
        },
        "workers": [lane._asdict() for lane in entry.lanes()],
        "replies": entry.replies,
        "filter": filters or None,
    }
    return json.dumps(to_builtins(parts), indent=2)


def as_text(entry: Entry, filters: str, is_terminal: bool) -> str:
    page = TerminalText(is_terminal)
    page.say(filters and f"Filter: {filters}. Workers that do not match are not listed.", "yellow")
    call = entry.call
    command = call.command
    if command:
        page.line(f"{command.method} to {describe(command.to)}, at {timestamp(call.t)}", "bold")
        facts = {
            "ticket": command.ticket,
            "reply key": command.reply_key,
            "sender": command.sender,
            "timeout": command.timeout_s and duration(command.timeout_s),
            "body": f"{size(command.body_bytes)} of {command.content_type}",
            "arguments": command.arguments and json.dumps(command.arguments),
            "coverage": f"deliveries {entry.reach.basis}, replies {call.replies_seen(entry.reach)}",
        }
        for name, value in facts.items():
            if value:
                page.line(f"{name:10} {value}")
    else:
        page.line("Its command was not seen.", "bold")
    rows: list[tuple[str, ...]] = []
    for lane in entry.lanes():
        unseen = "none" if call.replies_seen(entry.reach) == "complete" else "none seen"
        reply = unseen if lane.replied_s is None else duration(lane.replied_s)
        if lane.late:
            reply += " late"
        received = entry.reach.basis if lane.received_s is None else duration(lane.received_s)
        addressed = {True: "yes", False: "no", None: UNKNOWN}[lane.addressed]
        rows.append((lane.worker, addressed, received, reply))
    page.table(
        TextTable("", ("Worker", "Addressed", "Received", "Reply"), rows, words=2), len(rows)
    )
    for one in entry.replies:
        page.line()
        page.line(f"{one.worker} replied with {size(one.body_bytes)}:", "bold")
        for line in json.dumps(one.result, indent=2).split("\n"):
            page.line(line)
    return str(page)
