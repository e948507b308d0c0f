"""The data behind the timeline. Its size does not grow with the window or with the fleet.

A row has either `lanes` of bars and marks, or `series` of figures. What is close in time is merged.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import ceil
from typing import Any

from msgspec import Struct

from ...bounded import OTHER
from ...findings.finding import SEVERITIES, Finding
from ...fleet.thresholds import SHORTEST_FOR_RATES_S
from ...protocol.text import clip, counted, period, some, timestamp
from ...store import calls, history, levels, load, workers
from ...store.index import Index
from ...store.steps import HOUR_S, MINUTE_S, SAMPLE_S, Stretch, start_of
from ...store.watched import Watched
from .labels import labels

# So many marks fit side by side.
COLUMNS = 240
MAX_LANES = 12
MAX_WORKER_LANES = 32
MAX_METHODS = 6
# Up to this length and so many commands, a window also shows its commands one by one.
SHORT_WINDOW_S = 20 * MINUTE_S
MAX_CHARTED_COMMANDS = 50_000
_WIDTHS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1200, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
# By a start or an ending: the label of its lane, its tone and its symbol.
_COMINGS = {
    workers.STARTED: ("started", "ok", "triangle-up"),
    workers.LEFT: ("left", "soft", "triangle-down"),
    workers.RECONNECTED: ("reconnected", "warning", "circle-open"),
    workers.GONE: ("gone", "warning", "triangle-down"),
    workers.DIED: ("died or froze", "error", "x"),
}

# The name of a parameter of the page's address, and its value.
Link = tuple[str, str]


class Bar(Struct, array_like=True):
    start: float
    end: float
    tone: str
    text: str
    link: Link | None = None


class Mark(Struct, array_like=True):
    t: float
    symbol: str
    tone: str
    text: str
    link: Link | None = None


class Lane(Struct):
    label: str
    bars: list[Bar] = []
    marks: list[Mark] = []


class Series(Struct):
    """Each point holds for `width_s` from its time. `kind` is line, dots or bars."""

    name: str
    kind: str
    width_s: float
    points: Sequence[tuple[float, float]]


class Row(Struct):
    title: str
    lanes: list[Lane] = []
    series: list[Series] = []


def timeline(
    index: Index,
    window: Stretch,
    watched: Watched,
    findings: Sequence[Finding],
    repeats: Sequence[history.Repeat],
    commands: int,
) -> dict[str, Any]:
    notes: list[str] = []
    rows = [
        _findings(findings, window),
        _workers(index, window, notes),
        _changes(index, window, repeats),
        *_levels(index, window),
        _load(index, window, watched),
    ]
    if window.seconds <= SHORT_WINDOW_S and commands <= MAX_CHARTED_COMMANDS:
        rows.append(_commands(index, window))
    gaps = (Bar(gap.start, gap.end, "", clip(gap.reason, 200)) for gap in watched.gaps(window))
    if merged := _merged(gaps, window):
        rows.insert(0, Row("Gaps, in which messages may be missing", [Lane("gap", merged)]))
    return {
        "since": window.since,
        "until": window.until,
        "rows": [row for row in rows if row.lanes or row.series],
        "gaps": [(gap.start, gap.end) for gap in merged],
        "notes": notes,
    }


def _width_s(window: Stretch, at_least_s: int) -> int:
    needed_s = max(window.seconds / COLUMNS, at_least_s)
    return next((one for one in _WIDTHS_S if one >= needed_s), ceil(needed_s / HOUR_S) * HOUR_S)


def _column_s(window: Stretch) -> float:
    return max(window.seconds / COLUMNS, 0.001)


def _merged(bars: Iterable[Bar], window: Stretch) -> list[Bar]:
    """Cut to the window. Those of one tone that are less than a column apart become one."""
    column_s = _column_s(window)
    groups: list[list[Bar]] = []
    latest: dict[str, list[Bar]] = {}
    for bar in sorted(bars, key=lambda bar: bar.start):
        if (group := latest.get(bar.tone)) and bar.start - group[0].end < column_s:
            group[0].end = max(group[0].end, bar.end)
        else:
            groups.append(group := [])
            latest[bar.tone] = group
        group.append(bar)
    for bar, *others in groups:
        bar.text += f", and {len(others):,} more" if others else ""
        bar.text += f"\n{_when(bar, window)}"
        bar.start = max(bar.start, window.since)
        bar.end = min(bar.end, window.until)
    return [group[0] for group in groups]


def _when(bar: Bar, window: Stretch) -> str:
    length = "on" if bar.end >= window.until else f"for {period(bar.end - bar.start)}"
    return f"from {timestamp(bar.start)} {length}"


def _findings(findings: Sequence[Finding], window: Stretch) -> Row:
    """A lane for each id. `findings` are worst first."""
    by_id: defaultdict[str, list[Bar]] = defaultdict(list)
    for finding in findings:
        # Those have a row of their own.
        if finding.id == "state-change":
            continue
        lane = finding.id if finding.id in by_id or len(by_id) < MAX_LANES - 1 else OTHER
        text = f"{finding.severity}: {finding.title}: {clip(finding.subject, 80)}"
        link = ("finding", finding.key)
        by_id[lane] += [
            Bar(one.start, one.end or window.until, finding.severity, text, link)
            for one in finding.episodes
        ]
    lanes = [Lane(id, _merged(bars, window)) for id, bars in by_id.items()]
    for one in lanes:
        # The worst is drawn last, and so on top.
        one.bars.sort(key=lambda bar: SEVERITIES.index(bar.tone))
    return Row("Findings", lanes)


def _workers(index: Index, window: Stretch, notes: list[str]) -> Row:
    count = workers.count_names(index, window)
    if count <= MAX_WORKER_LANES:
        names = workers.names(index, window, MAX_WORKER_LANES)
        return Row("Workers: ▲ started, ▼ left, ✕ died or froze", _lifetimes(index, window, names))
    lanes = {kind: Lane(label) for kind, (label, _, _) in _COMINGS.items()}
    for kind, t, number, name in workers.comings(index, window, _column_s(window)):
        label, tone, symbol = _COMINGS[kind]
        others = f" and {number - 1:,} more" if number > 1 else ""
        text = f"{clip(name, 120)}{others} {label}\n{timestamp(t)}"
        lanes[kind].marks.append(Mark(t, symbol, tone, text))
    died = workers.names(index, window, MAX_LANES, only_died=True)
    own = f" Only the {len(died)} that died most often have a lane." if died else ""
    notes.append(f"The starts and ends of {count:,} workers are shown together.{own}")
    together = [lane for lane in lanes.values() if lane.marks]
    return Row("Workers", [*together, *_lifetimes(index, window, died)])


def _lifetimes(index: Index, window: Stretch, names: list[str]) -> list[Lane]:
    label_of = labels(names)
    column_s = _column_s(window)
    lanes = []
    for name in sorted(names):
        link = ("worker", name)
        shown = clip(name, 200)
        bars = []
        times: dict[tuple[str, float], float] = {}
        for life in workers.lifetimes(index, window, name):
            bars.append(Bar(life.start, life.end or window.until, "alive", shown, link))
            if life.start_was_seen and life.start >= window.since:
                times.setdefault((workers.STARTED, life.start // column_s), life.start)
            if life.end and life.ending in _COMINGS and life.end <= window.until:
                times.setdefault((life.ending, life.end // column_s), life.end)
        marks = []
        for (kind, _), t in times.items():
            label, tone, symbol = _COMINGS[kind]
            marks.append(Mark(t, symbol, tone, f"{shown} {label}\n{timestamp(t)}", link))
        lanes.append(Lane(label_of[name], _merged(bars, window), marks))
    return lanes


def _changes(index: Index, window: Stretch, repeats: Sequence[history.Repeat]) -> Row:
    lanes: dict[str, Lane] = {}
    for method, t, number, id in history.commands(index, window, _column_s(window)):
        text = f"{counted(number, f'{method} command')}\n{timestamp(t)}"
        mark = Mark(t, "diamond", "change", text, ("call", id))
        lanes.setdefault(method, Lane(method)).marks.append(mark)
    bars = [
        Bar(first_t, last.time, "change", counted(times, "time"), ("call", last.call or ""))
        for last, times, first_t in repeats
    ]
    if bars:
        lanes[""] = Lane(some({one.change.what for one in repeats}), _merged(bars, window))
    label_of = labels(lane.label for lane in lanes.values())
    shown = [Lane(label_of[lane.label], lane.bars, lane.marks) for lane in lanes.values()]
    return Row("Commands that change the workers", shown)


def _levels(index: Index, window: Stretch) -> list[Row]:
    width_s = _width_s(window, SAMPLE_S)
    peaks = levels.peaks(index, window, width_s)

    def series(kind: str, **names: str) -> list[Series]:
        points = {
            name: [(one.start, n) for one in peaks if (n := getattr(one, field)) is not None]
            for field, name in names.items()
        }
        return [Series(name, kind, width_s, found) for name, found in points.items() if found]

    running = series("line", workers="workers")
    is_flat = len({one.workers for one in peaks}) == 1 and (peaks[0].workers or 0) <= MAX_LANES
    backlog = series("dots", ready="ready", unacked="unacked")
    has_tasks = any(one.ready or one.unacked for one in peaks)
    slots = series("line", busy_slots="busy", slots="all slots")
    return [
        Row("Workers running", series=[] if is_flat else running),
        Row("Backlog in all queues", series=backlog if has_tasks else []),
        Row("Slots", series=slots if any(one.busy_slots or one.slots for one in peaks) else []),
    ]


def _load(index: Index, window: Stretch, watched: Watched) -> Row:
    width_s = _width_s(window, MINUTE_S)
    since, until = window.widened(MINUTE_S)
    points: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for cause, start, messages in load.by_cause(index, window, width_s):
        seconds = watched.seconds(Stretch(max(start, since), min(start + width_s, until)))
        if messages >= 0.5 and seconds >= SHORTEST_FOR_RATES_S:
            points[cause].append((start, float(f"{messages / seconds:.4g}")))
    series = [Series(cause, "bars", width_s, found) for cause, found in points.items()]
    return Row("Control-plane messages per second, by cause", series=series)


def _commands(index: Index, window: Stretch) -> Row:
    width_s = _width_s(window, 1)
    counts: defaultdict[str, defaultdict[float, float]] = defaultdict(lambda: defaultdict(float))
    found = calls.by_method(index, window, width_s)
    totals: Counter[str] = Counter()
    for method, _, number in found:
        totals[method] += number
    commonest = dict(totals.most_common(MAX_METHODS))
    for method, t, number in found:
        name = clip(method, 24) if method in commonest else OTHER
        counts[name][start_of(t + 0.001, width_s)] += number / width_s
    series = [Series(name, "bars", width_s, sorted(one.items())) for name, one in counts.items()]
    return Row("Commands per second, by method", series=series)
