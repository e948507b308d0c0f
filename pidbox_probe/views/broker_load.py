"""The load in the broker's own units, as tables and sentences."""

from ..advice import savings as remedies
from ..fleet.snapshot import Snapshot
from ..protocol.text import clip, counted, size
from ..reports.bill import bill as bill_rows
from ..reports.broker_load import DAY_S, PROBE, UNEXPLAINED, BrokerLoad, Line, broker_load
from ..reports.comparison import Comparison
from . import bill
from .text_tables import UNKNOWN, TextTable, number

# What Who and Change share of a line of 100 columns.
_WORDS_WIDTH = 43
# With less room than this, Who is left out.
_LEAST_WHO_WIDTH = 13
# The workers' upkeep comes in bursts, about once a minute.
SHORTEST_FOR_A_DAY_S = 30.0
_NAMES = {
    "commands_per_s": "commands/s",
    "bytes_per_s": "bytes/s",
    "connections": "standing connections",
    "connections_per_s": "new connections/s",
    "queues_per_s": "new queues/s",
}


def _figure(value: float | None, times: float = 1) -> str:
    if value is None:
        return UNKNOWN
    sign = "-" if value < 0 else ""
    return sign + bill.rate(abs(value) * times) if round(value * times, 2) else "-"


def _bytes(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return ("-" if value < 0 else "") + size(abs(value)) if round(value) else "-"


def _standing(value: float | None) -> str:
    return UNKNOWN if value is None else f"{round(value):,}" if round(value) else "-"


def _is_by_commands(load: BrokerLoad) -> bool:
    return load.ranked_by == "commands_per_s"


def _main(load: BrokerLoad, line: Line) -> tuple[str, str]:
    """What it costs and what its change saves, in the unit that matters on this broker."""
    if _is_by_commands(load):
        cost, saved = _figure(line.commands_per_s), _figure(line.saves_commands_per_s or 0)
    else:
        cost = _figure(line.connections_per_s, 60)
        saved = _figure(line.saves_connections_per_s or 0, 60)
    # On Redis, gossip costs a few commands a minute to keep its subscription.
    saves_only_bytes = (saved == "-" or line.cause == "gossip") and line.saves_bytes_per_s
    return cost, "bytes" if saves_only_bytes else saved


def _unit(load: BrokerLoad) -> str:
    return "Cmd/s" if _is_by_commands(load) else "New/min"


def _is_worth_showing(load: BrokerLoad) -> bool:
    """Without its totals, RabbitMQ's units add little to the messages."""
    return load.coverage == "observed" or (load.coverage == "inferred" and _is_by_commands(load))


def first_screen(s: Snapshot) -> TextTable:
    """The one table of the load: the bill, in the broker's units where those are known."""
    load = broker_load(s)
    if not _is_worth_showing(load):
        return bill.compact(s)
    messages: dict[str, float] = {row.cause: row.messages_per_s for row in bill_rows(s)}
    who_width = _WORDS_WIDTH - max(len(line.change) for line in load.lines)
    has_who = who_width >= _LEAST_WHO_WIDTH
    rows: list[tuple[str, ...]] = []
    for line in load.lines:
        cost, saved = _main(load, line)
        figures = (
            _figure(messages.get(line.cause, 0)),
            _bytes(line.bytes_per_s),
            _standing(line.connections),
        )
        who = [clip(line.who, who_width)] if has_who else []
        rows.append((line.cause, *who, line.change, *figures, cost, saved))
    columns = (
        "Msg/s",
        "Wire/s",
        "Conns",
        _unit(load),
        "Saves/s" if _is_by_commands(load) else "Saves/min",
    )
    words = ("Cause", "Who", "Change") if has_who else ("Cause", "Change")
    return TextTable("The bill", (*words, *columns), rows, words=len(words))


def sentences(s: Snapshot) -> str:
    load = broker_load(s)
    if s.selection.filters or not _is_worth_showing(load):
        return ""
    unit = load.ranked_by or ""
    total = getattr(load.less_our_own(), unit) or 0
    lines = getattr(load.sum_of_lines(), unit) or 0
    saved = sum(getattr(line, f"saves_{unit}") or 0 for line in load.lines)
    saving = (
        f" The changes above would save {saved / max(total, lines):.0%} of it: see --details."
        if saved > 0
        else ""
    )
    if load.coverage != "observed":
        inferred = _amount(load, lines, s)
        return (
            f"The broker's own totals are not known. The rows above add up to {inferred}.{saving}"
        )
    own = (getattr(load, unit) or 0) - total
    beside = (
        f", plus {_amount(load, own, s, brief=True)} from probe itself" if own > total / 20 else ""
    )
    share = f" The known causes explain {lines / total:.0%} of that." if total else ""
    counter = "The capture shows" if s.traffic else "The broker counts"
    return f"{counter} {_amount(load, total, s)}{beside}.{share}{saving}"


def _amount(load: BrokerLoad, per_s: float, s: Snapshot, brief: bool = False) -> str:
    """A short watch may be all one burst, so it is not scaled up."""
    what = "" if brief else " Redis commands" if _is_by_commands(load) else " new connections"
    if s.watched_s < SHORTEST_FOR_A_DAY_S:
        return f"{round(per_s * s.watched_s):,}{what}" + (
            "" if brief else f" in {s.watched_s:.0f} s"
        )
    count, span = (per_s * DAY_S, "day") if _is_by_commands(load) else (per_s * 60, "minute")
    return f"about {number(float(f'{count:.2g}'))}{what}" + ("" if brief else f" per {span}")


def _table(title: str, first: str, load: BrokerLoad) -> TextTable:
    rows: list[tuple[str, ...]] = [
        (
            line.cause,
            *([_figure(line.commands_per_s)] if _is_by_commands(load) else []),
            _bytes(line.bytes_per_s),
            _standing(line.connections),
            _figure(line.connections_per_s, 60),
            _figure(line.queues_per_s, 60),
            _savings(line),
        )
        for line in load.lines
    ]
    commands = ("Commands/s",) if _is_by_commands(load) else ()
    columns = (first, *commands, "Wire/s", "Open", "New/min", "Queues/min", "Saves")
    return TextTable(title, columns, rows)


def _savings(line: Line) -> str:
    parts = (
        (_figure(line.saves_commands_per_s or 0), " cmd/s"),
        (_bytes(line.saves_bytes_per_s or 0), "/s"),
        (_figure(line.saves_connections_per_s or 0, 60), " new/min"),
    )
    return ", ".join(figure + unit for figure, unit in parts if figure != "-") or "-"


def detailed(s: Snapshot) -> TextTable:
    load = broker_load(s)
    on_the_bill = {row.cause for row in bill_rows(s)}
    notes = [
        f"{line.cause}: {line.remedy}"
        + (f" Trade-off: {line.gives_up}" if line.saves_commands_per_s else "")
        for line in load.lines
        if line.cause not in on_the_bill and line.remedy != remedies.NONE.words
    ]
    if owners := load.connections_by_owner:
        listed = ", ".join(f"{name} {count:,}" for name, count in owners.items())
        notes.append(f"Open connections by owner: {listed}.")
    notes.append(
        f"{sentences(s)} Open and New count connections. Each row is an estimate: a count of "
        f"messages times their usual cost. The row `{PROBE}`, if any, is this tool's own load, "
        f"and is measured. `{UNEXPLAINED}` is the rest of the broker's load, such as a cache, "
        "results or another fleet. If it is negative, the estimates are too high."
        if load.coverage == "observed"
        else f"These are estimates, from the usual cost of each message. {_how_to_measure(s)}"
    )
    return _table("The broker's load", "Broker load", load)._replace(notes=tuple(notes))


def _how_to_measure(s: Snapshot) -> str:
    if s.traffic:
        return "The broker's totals are known only for a whole capture, with no filter."
    needs = "--management-url and 15 s" if s.abilities.has_management_api else "INFO (+info)"
    return f"To read the broker's own totals, `probe listen` needs {needs}."


def forecast(load: BrokerLoad, workers: int) -> TextTable:
    return _table(
        f"The broker's load at {counted(workers, 'worker')}", "Broker forecast (inferred)", load
    )


def comparison(c: Comparison) -> TextTable:
    rows: list[tuple[str, ...]] = [
        (_NAMES[unit], number(pair.before), number(pair.after))
        for unit, pair in c.broker_load.items()
        if pair.before or pair.after
    ]
    first = f"Broker ({c.broker_load_coverage})"
    return TextTable("The broker against the baseline", (first, "Before", "After"), rows)
