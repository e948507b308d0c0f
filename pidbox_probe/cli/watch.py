"""What `listen` and `decode` share: events go to the tally, the recording and the screen."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

import click

from ..accounting.tally import Tally
from ..calls.selection import Selection
from ..detectors import Severity, find, reaches
from ..events import Event
from ..files.recording import RecordingOptions, Writer
from ..protocol.text import counted, plain, shell
from ..views import words
from ..views.lines import JsonLines, TextLines
from ..views.output import LiveOutput, Output
from . import signals

if TYPE_CHECKING:
    from ..views.metrics import Metrics
    from ..views.top import Top

# The longest that --count waits for the replies to its last commands.
LINGER_S = 3.0
# How long a blocked reader may hold up the end, after SIGTERM.
PATIENCE_S = 3.0


@dataclass(frozen=True)
class Wishes:
    recording: RecordingOptions | None
    duration_s: float | None
    count: int | None
    methods: tuple[str, ...]
    workers: tuple[str, ...]
    as_json: bool
    top: bool
    quiet: bool
    metrics: tuple[str, int] | None
    fail_on: Severity | None

    def __post_init__(self) -> None:
        if self.top and (self.as_json or not sys.stdout.isatty()):
            raise click.UsageError("--top needs a terminal, and cannot go with --json.")
        if self.recording:
            self.recording.check()


class Watch:
    """If `is_live`, the source cannot wait, so neither may the output."""

    def __init__(self, wishes: Wishes, is_live: bool) -> None:
        self._wishes, self._is_live = wishes, is_live
        self._out, self._err = map(LiveOutput if is_live else Output, (sys.stdout, sys.stderr))
        self.tally = Tally()
        self.tally.calls.limit = wishes.count
        kind, shown = JsonLines if wishes.as_json else TextLines, (wishes.methods, wishes.workers)
        self._lines = None if wishes.quiet else kind(self.tally.calls, Selection(*shown))
        self._writer: Writer | None = None
        self._top: Top | None = None
        self._metrics: Metrics | None = None
        self._signals: list[int] = []
        self._ends_at = self._full_at = inf
        self._next_view = 0.0

    @contextmanager
    def running(self, announcement: str = "") -> Iterator[None]:
        """Entered once the source is open, so that a failure there replaces no file."""
        wishes, said = self._wishes, [announcement] * bool(announcement)
        with ExitStack() as stack:
            stack.enter_context(signals.handled_by(self._on_signal))
            if wishes.metrics:
                from ..views.metrics import Metrics

                self._metrics = Metrics()
                port = self._metrics.serve(*wishes.metrics)
                said.insert(0, f"metrics on http://{wishes.metrics[0]}:{port}/metrics")
            if wishes.recording:
                self._writer = wishes.recording.open()
                stack.callback(self._writer.close)
            self._err.offer([plain(line) for line in said])
            if wishes.top:
                from ..views.top import Top

                self._err.close(PATIENCE_S)
                self._top = Top()
                stack.enter_context(self._top.on_screen())
            self._ends_at = time.monotonic() + (wishes.duration_s or inf)
            yield

    def _on_signal(self, number: int, _: object) -> None:
        self._signals.append(number)
        # `timeout` signals twice, so it is a third that means "now".
        if len(self._signals) > 2:
            raise KeyboardInterrupt

    def is_over(self) -> bool:
        now, calls = time.monotonic(), self.tally.calls
        if calls.is_full:
            self._full_at = min(self._full_at, now)
            waited_s = now - self._full_at
            # A command's copies, and news of the roster, come a moment after it.
            if waited_s > LINGER_S or (waited_s > 0.2 and not calls.awaits_replies(LINGER_S)):
                return True
        # With a recording or metrics to feed, a reader that has left is no reason to end.
        is_unread = self._out.is_gone and not (self._writer or self._metrics)
        return bool(self._signals) or now >= self._ends_at or is_unread

    def take(self, events: list[Event]) -> None:
        taken = self.tally.feed(events)
        if self._writer and taken:
            self._writer.write(taken)
        lines = self._lines.take() if self._lines else []
        if self._top:
            self._top.latest.extend(line for line in lines[-500:] if line[13:16] in ("cal", "cas"))
        else:
            self._out.offer(lines)
            if self._is_live:
                self._err.offer([plain(line) for line in map(words.status, taken) if line])
        if (self._top or self._metrics) and time.monotonic() >= self._next_view:
            self._refresh_views()

    def _refresh_views(self) -> None:
        began, snapshot = time.monotonic(), self.tally.snapshot()
        if self._top:
            self._top.show(snapshot, time.time() if self._is_live else snapshot.end)
        if self._metrics:
            self._metrics.show(snapshot, self.tally.calls.coverage)
        # Under a flood a snapshot is slow, and reading must have most of the time.
        self._next_view = began + max(1, 10 * (time.monotonic() - began))

    def conclude(self, unrecorded_hint: str) -> int:
        from ..views.summary import summary

        wishes, snapshot = self._wishes, self.tally.finish()
        findings, outlet = find(snapshot), self._err if self._wishes.as_json else self._out
        self._out.offer(self._lines.take() if self._lines and not self._top else [])
        had_lines = self._lines and snapshot.totals.bytes and not (wishes.as_json or wishes.top)
        outlet.write(*[""] * bool(had_lines), summary(snapshot, findings, outlet.is_terminal))
        patience_s = PATIENCE_S if set(self._signals) - {signal.SIGINT} else inf
        self._out.close(patience_s)
        if self._out.dropped:
            left_out = counted(self._out.dropped, "line")
            self._err.write(f"{left_out} left out while the output was blocked. All were counted.")
        if not self._out.is_gone:
            self._err.write("", f"Next: {next_command(wishes.recording) or unrecorded_hint}")
        self._err.close(patience_s)
        return int(bool(wishes.fail_on and reaches(findings, wishes.fail_on)))


def next_command(recording: RecordingOptions | None) -> str:
    if recording is None:
        return ""
    parts = "*" if recording.rotate_bytes else ""
    return f"probe report {shell(str(recording.path))}{parts} --html report.html"
