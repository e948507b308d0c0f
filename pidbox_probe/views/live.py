"""What is shown while events pass: lines, alerts, the live screen, and metrics."""

import sys
import time
from typing import TYPE_CHECKING

from ..bounded import Recent
from ..calls.selection import Selection
from ..events import Event, Note
from ..findings.alerts import Alerts
from ..pipeline import Pipeline, Result
from ..protocol.text import counted, plain
from . import words
from .lines import JsonLines, Lines, TextLines, alert_line
from .output import LiveOutput, Output

if TYPE_CHECKING:
    from .metrics import Metrics
    from .top import Top

# A snapshot of a large fleet is slow, and reading must have most of the time. So refreshes are a
# second apart at least, and take no more than this share of a core, up to the longest pause.
TOP_SHARE = 0.1
METRICS_SHARE = 0.05
ALERT_LINES_SHARE = 0.01
LONGEST_PAUSE_S = 30.0
MAX_REMEMBERED_NOTES = 100


def _status_lines(events: list[Event]) -> list[str]:
    return [plain(line) for line in map(words.status, events) if line]


class LiveView:
    """If `is_live`, the source cannot wait, so neither may the output."""

    def __init__(self, pipeline: Pipeline, is_live: bool) -> None:
        self._pipeline = pipeline
        self._is_live = is_live
        kind = LiveOutput if is_live else Output
        self.out = kind(sys.stdout)
        self.err = kind(sys.stderr)
        self.lines: Lines | None = None
        self.top: Top | None = None
        self.metrics: Metrics | None = None
        self._alerts = Alerts(pipeline.fleet)
        self._next_refresh = 0.0
        pipeline.on_batch = self._on_batch

    def show_lines(self, shown: Selection, as_json: bool) -> None:
        self.lines = (JsonLines if as_json else TextLines)(self._pipeline.fleet, shown)

    def _on_batch(self, events: list[Event]) -> None:
        if self.lines:
            self.out.offer(self.lines.take())
        if self._is_live and not self.top:
            self.err.offer(_status_lines(events))
        if (self._is_live or self.top or self.metrics) and time.monotonic() >= self._next_refresh:
            self._refresh()

    def _refresh(self) -> None:
        began = time.monotonic()
        began_cpu_s = time.thread_time()
        result = self._pipeline.result()
        transitions = self._alerts.update(result.present)
        if self.top:
            self.top.show(result, time.time() if self._is_live else result.snapshot.end)
        elif self._is_live:
            self.err.offer([alert_line(one) for one in transitions])
        if self.metrics:
            self.metrics.show(result, self._pipeline.fleet.watch.coverage, self._alerts.active)
        share = TOP_SHARE if self.top else METRICS_SHARE if self.metrics else ALERT_LINES_SHARE
        taken_s = time.thread_time() - began_cpu_s
        self._next_refresh = began + min(max(1, taken_s / share), LONGEST_PAUSE_S)

    def conclude(
        self, result: Result, *, as_json: bool, details: bool, next_step: str, patience_s: float
    ) -> None:
        """Prints the summary. A blocked reader may hold that up for `patience_s`."""
        from .summary import summary

        if self.lines:
            self.out.offer(self.lines.take())
            if result.snapshot.totals.bytes and not as_json:
                self.out.write("")
        output = self.err if as_json else self.out
        output.write(summary(result.snapshot, result.findings, output.is_terminal, details=details))
        self.out.close(patience_s)
        if self.out.dropped:
            left_out = counted(self.out.dropped, "line")
            self.err.write(
                f"{left_out} could not be printed while the output was blocked. All messages "
                "were still counted."
            )
        if not self.out.is_gone:
            self.err.write("", f"Next: {next_step}")
        self.err.close(patience_s)


class VisitsView:
    """The log and the metrics of `doctor --metrics`. Half a visit is never judged."""

    def __init__(self, pipeline: Pipeline, metrics: "Metrics") -> None:
        self._watch = pipeline.fleet.watch
        self._metrics = metrics
        self._alerts = Alerts(pipeline.fleet)
        # Each visit repeats its notes.
        self._said: Recent[str, None] = Recent(MAX_REMEMBERED_NOTES)
        self.err = LiveOutput(sys.stderr)
        pipeline.on_batch = self._on_batch

    def _on_batch(self, events: list[Event]) -> None:
        news = [event for event in events if self._is_news(event)]
        if lines := _status_lines(news):
            self.err.offer(lines)
            self._metrics.show_health(self._watch.coverage, self._watch.gaps.count)

    def _is_news(self, event: Event) -> bool:
        if type(event) is not Note or event.topic == "visit":
            return True
        is_new = event.text not in self._said
        self._said[event.text] = None
        return is_new

    def show_visit(self, result: Result) -> None:
        self.err.offer([alert_line(one) for one in self._alerts.update(result.present)])
        self._metrics.show(result, self._watch.coverage, self._alerts.active)
