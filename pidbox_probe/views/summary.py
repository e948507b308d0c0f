"""What `listen`, `decode`, `report` and `doctor` print at their end."""

from collections.abc import Sequence

from ..accounting.snapshot import Snapshot
from ..detectors.finding import Finding
from ..protocol.text import counted
from . import text_tables, words
from .reserved import reserved_hint
from .terminal import MAX_ROWS, TerminalText
from .text_tables import TextTable

_CONNECTION_ROWS = 8


def summary(
    s: Snapshot, findings: list[Finding], is_terminal: bool, more: Sequence[TextTable] = ()
) -> str:
    page = TerminalText(is_terminal)
    # Unfolded, so that it can be quoted and searched for.
    page.line(words.answer(s), "bold")
    page.say(words.replies(s))
    page.say(words.coverage(s), "dim")
    for caveat in words.caveats(s):
        page.line(caveat, "yellow")
    for table in text_tables.everything(s):
        page.table(table, _CONNECTION_ROWS if table.title == "Connections" else MAX_ROWS)
    page.say(reserved_hint(s), "yellow")
    page.findings(findings)
    for table in more:
        page.table(table)
    return str(page)


def visit(s: Snapshot, findings: list[Finding], is_terminal: bool) -> str:
    page, fleet = TerminalText(is_terminal), text_tables.fleet(s)
    answered = sum(row.ping_s is not None for row in s.workers.values())
    page.line(f"{answered:,} of {counted(len(s.workers), 'known worker')} answered.", "bold")
    for caveat in words.caveats(s)[bool(s.advice) :]:
        page.line(caveat, "yellow")
    page.table(fleet, len(fleet.rows))
    for table in text_tables.queues(s):
        page.table(table)
    page.say(reserved_hint(s), "yellow")
    page.findings(findings)
    return str(page)
