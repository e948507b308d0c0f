"""What `listen`, `decode`, `report` and `doctor` print at their end.

The verdict comes first, then the findings, then the figures, then how well it all was seen. An
ordinary report fits on one screen: the figures take what they need, and the findings the rest.
"""

from collections.abc import Sequence

from ..findings import ABOUT_LOAD
from ..findings.finding import Finding
from ..findings.states import account
from ..fleet.snapshot import Snapshot
from ..protocol.text import clip, some
from ..reports.bill import caveats as bill_caveats
from ..reports.verdict import verdict
from . import bill, broker_load, checks, findings_text, text_tables, words, worker_groups
from .reserved import reserved_hint
from .terminal import TerminalText
from .text_tables import TextTable

SCREEN_LINES = 45
WORKER_ROWS = 5
FLEET_ROWS = 10
QUEUE_ROWS = 20
MOST_CAVEATS = 6


def summary(
    s: Snapshot,
    findings: list[Finding],
    is_terminal: bool,
    more: Sequence[TextTable] = (),
    details: bool = False,
) -> str:
    """`more` are tables that were asked for. They come last, and may run past the screen."""
    figures = TerminalText(is_terminal)
    figures.table(bill.detailed(s) if details else broker_load.first_screen(s))
    figures.say(f"{'' if details else broker_load.sentences(s)} {bill.sentences(s)}".strip())
    if details:
        figures.table(broker_load.detailed(s))
    figures.line()
    figures.say_by_sentence(words.commands(s))
    if details:
        figures.say(words.replies(s))
        figures.tables([bill.events(s), *text_tables.everything(s)])
    else:
        figures.table(worker_groups.traffic(s, findings, WORKER_ROWS), after_blank=False)
    figures.line()
    figures.say(words.coverage(s), "dim")
    left_out = "" if details or not bill.sentences(s) else " ".join(bill_caveats(s))
    caveats = [*words.losses(s), reserved_hint(s, findings), *words.context(s), left_out]
    _write_caveats(figures, caveats, details)
    text = _with_findings(s, findings, figures, details)
    text.tables(more)
    return str(text)


def visit(s: Snapshot, findings: list[Finding], is_terminal: bool, details: bool = False) -> str:
    figures = TerminalText(is_terminal)
    figures.line()
    figures.line(checks.fleet_answer(s))
    if details:
        figures.tables([text_tables.fleet(s), text_tables.queues(s), text_tables.tasks(s)])
        _write_queue_states(figures, s, len(s.states.queues))
    else:
        figures.table(worker_groups.fleet(s, findings, FLEET_ROWS), after_blank=False)
        _write_queue_states(figures, s, QUEUE_ROWS)
        findings = [one for one in findings if one.severity != "info" or one.id not in ABOUT_LOAD]
    figures.line()
    # A visit asks for what it needs, so the tap's advice on seeing more does not apply.
    _write_caveats(figures, [*words.losses(s), reserved_hint(s, findings)], details)
    return str(_with_findings(s, findings, figures, details))


def _write_queue_states(text: TerminalText, s: Snapshot, most: int) -> None:
    """A line for each queue with tasks in it, worst first."""
    queues = [
        (name, one)
        for name, one in s.states.queues.items()
        if s.queues[name].ready or s.queues[name].unacked
    ]
    queues.sort(key=lambda item: (account.rank(item[1].state), -item[1].backlog))
    text.line()
    for name, one in queues[:most]:
        text.say(f"Queue {clip(name, 60)} [{one.state}] {one.reason}.")
    if len(queues) > most:
        text.line(f"... and {len(queues) - most:,} more with tasks. --details has them.", "dim")
    with_tasks = dict(queues)
    empty = [
        n
        for n, one in s.states.queues.items()
        if one.state == account.EMPTY and n not in with_tasks
    ]
    if empty:
        text.say(f"No task is ready in queue {some(empty, 5)}.")


def _write_caveats(text: TerminalText, caveats: list[str], details: bool) -> None:
    caveats = [caveat for caveat in caveats if caveat]
    is_cut = not details and len(caveats) > MOST_CAVEATS + 1
    for caveat in caveats[:MOST_CAVEATS] if is_cut else caveats:
        text.say(caveat, "yellow")
    if is_cut:
        text.line(f"--details has {len(caveats) - MOST_CAVEATS:,} more notes like these.", "yellow")


def _with_findings(
    s: Snapshot, findings: list[Finding], figures: TerminalText, details: bool
) -> TerminalText:
    text = figures.new()
    conclusion = verdict(s, findings)
    findings_text.write_verdict(text, conclusion)
    text.say(words.narrowing(s), "yellow")
    # Finding no problem means little until it is known what was looked for.
    checked = " ".join(checks.sentences(s)) if details else checks.in_brief(s)
    if conclusion.level in ("ok", "info"):
        text.say(checked, "dim")
    elif details or checks.is_visit(s):
        figures.say(checked, "dim")
    if details:
        findings_text.write_all(text, findings)
    else:
        room = SCREEN_LINES - len(text) - len(figures)
        findings_text.write_within(text, findings, conclusion, room)
    text.extend(figures)
    return text
