"""The live screen. It draws frozen snapshots, in a thread of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..accounting.load import Counts
from ..accounting.snapshot import Snapshot
from ..calls.joiner import CallJoiner
from ..calls.selection import Selection
from ..detectors.finding import Finding
from ..pipeline import Result
from ..protocol.text import clip, counted, plain
from .lines import LatestCalls
from .terminal import SEVERITY_STYLES, grid_of, has_colour
from .text_tables import UNKNOWN, TextTable, number, seconds

# A full block would touch the line above.
_BARS = " ▁▂▃▄▅▆▇"
_MEAN_OVER_S = 5


def _text(words: str, style: str = "") -> Text:
    return Text(plain(words), style, no_wrap=True, overflow="ellipsis")


def _rates(s: Snapshot, now: float, width: int) -> Iterator[Text]:
    # The running second is not over, so it would always look low.
    span = range(int(now) - min(width - 39, 115), int(now))
    missed = {t for t in span if any(gap.start < t + 1 and t <= gap.end for gap in s.gaps[-20:])}
    for name in ("commands", "deliveries", "replies"):
        total = getattr(s.totals, "deliveries_known" if name == "deliveries" else name)
        counts = [getattr(s.recent.get(t, Counts()), name) for t in span]
        most = max(counts, default=0) or 1
        bars = (
            UNKNOWN if t in missed else _BARS[-(-count * 7 // most)]
            for t, count in zip(span, counts, strict=True)
        )
        rate = None if total is None else sum(counts[-_MEAN_OVER_S:]) / _MEAN_OVER_S
        line = _text(f"{name:10} {number(total):>13} {number(rate):>9}/s  ")
        yield line.append("".join(bars) if total is not None else "", "cyan")


def _workers(s: Snapshot, findings: list[Finding], now: float) -> TextTable:
    troubled = {finding.subject for finding in findings}
    rows: list[tuple[str, ...]] = [
        (
            name,
            *map(number, (row.received_known, row.handled_known, row.discarded_known)),
            seconds(row.latency_s.p50),
            f"{max(now - row.last_seen, 0):,.0f} s ago" if row.last_seen else UNKNOWN,
        )
        # In a large fleet, those that need a look must be among the rows that fit.
        for name, row in sorted(
            s.workers.items(), key=lambda item: (item[0] not in troubled, -(item[1].handled or 0))
        )
    ]
    return TextTable("", ("Worker", "Received", "Handled", "Discarded", "Reply", "Last seen"), rows)


def _methods_and_callers(s: Snapshot, rows: int, width: int) -> Table:
    callers = {name: sum(one.commands for one in some) for name, some in s.steady_callers.items()}
    callers |= {name: row.commands for name, row in s.senders.items()}
    methods = {name: row.commands for name, row in s.methods.items()}
    pair = Table.grid(padding=(0, 3))
    halves = []
    for title, counts in (("Method", methods), ("Caller", callers)):
        ranked = sorted(counts.items(), key=lambda item: -item[1])
        table = TextTable("", (title, "Commands"), [(name, number(n)) for name, n in ranked])
        halves.append(grid_of(table, rows, max(width // 2 - 14, 8)))
    pair.add_row(*halves)
    return pair


def screen(
    s: Snapshot, findings: list[Finding], latest: Sequence[str], now: float, width: int, height: int
) -> RenderableType:
    spare = max(height - 24, 0)
    method_rows, call_rows, finding_rows = 3 + spare // 8, 3 + spare // 4, 2 + spare // 8
    worker_rows = max(height - 11 - method_rows - call_rows - finding_rows, 1)
    where = f"{s.watch.broker or 'capture'}  " if s.watch else ""
    seen = f"Deliveries {s.deliveries_basis}, replies {s.replies_basis}"
    workers = _workers(s, findings, now)
    hidden = len(workers.rows) - worker_rows
    found = [
        _text(f"{f.id} ({clip(f.subject, 30)}): {f.summary}", SEVERITY_STYLES[f.severity])
        for f in findings[:finding_rows]
    ]
    return Group(
        _text(f"probe  {where}{s.duration_s:,.0f} s  Ctrl-C ends".ljust(width), "reverse"),
        _text(f"{seen}, {counted(s.gap_count, 'gap')}, {sum(s.undecoded.values()):,} undecoded."),
        _text(s.advice, "yellow"),
        *_rates(s, now, width),
        grid_of(workers, worker_rows, max(width - 56, 8)),
        _text(f"... and {counted(hidden, 'more worker')}" if hidden > 0 else "", "dim"),
        _methods_and_callers(s, method_rows, width),
        _text("Latest calls", "bold"),
        *map(_text, latest[-call_rows:]),
        _text(f"Findings: {len(findings) or 'none'}", "bold"),
        *found,
    )


class Top:
    def __init__(self, calls: CallJoiner, shown: Selection) -> None:
        self._latest = LatestCalls(calls, shown)
        self._frame: tuple[Snapshot, list[Finding], list[str], float] | None = None

    def show(self, result: Result, now: float) -> None:
        self._frame = result.snapshot, result.findings, list(self._latest.lines), now

    @contextmanager
    def on_screen(self) -> Iterator[None]:
        console = Console(color_system="standard" if has_colour(True) else None)

        def draw() -> RenderableType:
            return screen(*self._frame, *console.size) if self._frame else ""

        with Live(console=console, screen=True, refresh_per_second=2, get_renderable=draw):
            yield
