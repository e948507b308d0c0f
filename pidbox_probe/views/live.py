"""What is shown while events pass: lines, the live screen, and metrics."""

import sys
import time
from typing import TYPE_CHECKING

from ..calls.selection import Selection
from ..events import Event
from ..pipeline import Pipeline, Result
from ..protocol.text import counted, plain
from . import words
from .lines import JsonLines, Lines, TextLines
from .output import LiveOutput, Output

if TYPE_CHECKING:
    from .metrics import Metrics
    from .top import Top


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
        self._next_refresh = 0.0
        pipeline.on_batch = self._on_batch

    def show_lines(self, shown: Selection, as_json: bool) -> None:
        self.lines = (JsonLines if as_json else TextLines)(self._pipeline.calls, shown)

    def _on_batch(self, events: list[Event]) -> None:
        if self.lines:
            self.out.offer(self.lines.take())
        if self._is_live and not self.top:
            self.err.offer([plain(line) for line in map(words.status, events) if line])
        if (self.top or self.metrics) and time.monotonic() >= self._next_refresh:
            self._refresh()

    def _refresh(self) -> None:
        began = time.monotonic()
        result = self._pipeline.result()
        if self.top:
            self.top.show(result, time.time() if self._is_live else result.snapshot.end)
        if self.metrics:
            self.metrics.show(result, self._pipeline.calls.coverage)
        # Under a flood a snapshot is slow, and reading must have most of the time.
        self._next_refresh = began + max(1, 10 * (time.monotonic() - began))

    def conclude(self, result: Result, *, as_json: bool, next_step: str, patience_s: float) -> None:
        """Prints the summary. A blocked reader may hold that up for `patience_s`."""
        from .summary import summary

        if self.lines:
            self.out.offer(self.lines.take())
            if result.snapshot.totals.bytes and not as_json:
                self.out.write("")
        output = self.err if as_json else self.out
        output.write(summary(result.snapshot, result.findings, output.is_terminal))
        self.out.close(patience_s)
        if self.out.dropped:
            left_out = counted(self.out.dropped, "line")
            self.err.write(f"{left_out} left out while the output was blocked. All were counted.")
        if not self.out.is_gone:
            self.err.write("", f"Next: {next_step}")
        self.err.close(patience_s)
