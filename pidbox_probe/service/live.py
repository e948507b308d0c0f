"""The process that reads the recording as it grows, keeps the index, and serves the page."""

import socket
import sqlite3
import sys
import threading
import time
from math import inf
from pathlib import Path

import msgspec

from ..errors import ProbeError
from ..files.inputs import Inputs
from ..files.recording.follower import Follower
from ..files.recording.parts import finished_parts
from ..findings.finding import Finding
from ..pipeline import Pipeline
from ..protocol.text import plain
from ..store import findings, progress, retention
from ..store.index import Index, Unusable, is_damage, remove
from ..store.indexer import Indexer
from ..views.live import LONGEST_PAUSE_S
from ..views.output import LiveOutput
from ..web import app
from ..web.site import Site
from . import backfill
from .children import Child, become_child, leave, listen_to_parent
from .folder import INDEX, RECORDING
from .live_process import PATIENCE_S, Pulse, Settings
from .present import Present

POLL_S = 0.1
# A refresh takes no more than this share of a core, and they are a second apart at least.
REFRESH_SHARE = 0.2
# What the recorder has seen may be this much older than its pulse.
IN_FLIGHT_S = 1.0
TIDY_EVERY_S = 10.0
# While the index cannot be written, so many statements are kept. Then the process starts again.
MAX_UNWRITTEN = 200_000


class Live:
    def __init__(self, settings: Settings, log: LiveOutput) -> None:
        self._settings = settings
        self._log = log
        self._recording = Path(settings.folder) / RECORDING
        self._path = Path(settings.folder) / INDEX
        try:
            task = self._open_index()
        except Exception as error:
            if not is_damage(error):
                raise
            self._drop_index(error)
            task = self._open_index()
        self._inode = self._path.stat().st_ino
        self._progress = progress.Progress(self._index, task)
        pipeline = Pipeline(strict_mask=settings.strict_mask)
        self._fleet = pipeline.fleet
        self._indexer = Indexer(self._index, pipeline, judge_every_s=0)
        self._restore_alerts(self._alerts)
        self.present = Present(self._indexer, settings, self._say)
        self._backfill: Child | None = None
        self._is_backfilled = False
        self._damage: BaseException | None = None
        self._refresh_at = self._tidy_at = -inf
        self._oldest_part: Path | None = None

    def _restore_alerts(self, stored: list[tuple[Finding, float]]) -> None:
        alerts = self._indexer.alerts
        for finding, since_t in stored:
            if alerts.since_t(finding.key) is None:
                alerts.restore(finding, since_t)

    def _say(self, line: str) -> None:
        self._log.offer([line])

    def _open_index(self) -> progress.Task:
        self._index = Index(self._path, self._settings.strict_mask)
        try:
            self._alerts = findings.alerts(self._index)
            task = progress.begin(self._index, self._settings.start, time.time())
            self._index.commit()
        except BaseException:
            self._index.close()
            raise
        return task

    def _drop_index(self, why: BaseException) -> None:
        self._say(f"The index is rebuilt from the recording: {plain(str(why))}.")
        remove(self._path)

    def serve(self) -> None:
        settings = self._settings
        site = Site(
            Index(self._path, settings.strict_mask),
            settings.source,
            self.present.now,
            leads_with_messages=settings.leads_with_messages,
        )
        routes = app.make_app(site, self.present.metrics, self.present.health, self._on_damage)
        arguments = (routes, socket.socket(fileno=settings.listener), settings.access)
        threading.Thread(target=app.run, args=arguments, name="web", daemon=True).start()

    def _on_damage(self, error: BaseException) -> None:
        self._damage = error

    def on_pulse(self, line: bytes) -> None:
        self.present.pulse = msgspec.json.decode(line, type=Pulse)

    def follow(self) -> None:
        """Until the recorder's last line, or until the index has to be rebuilt."""
        try:
            self._follow()
        except Exception as error:
            if not is_damage(error):
                raise
            self._stop_backfill()
            self._drop_index(error)
        finally:
            self._stop_backfill()

    def _follow(self) -> None:
        present = self.present
        # It is taken before reading, so all that it speaks of is read when the end is reached.
        pulse = present.pulse
        for block in Follower(self._recording, self._settings.start).blocks():
            if block:
                for batch in block.batches:
                    self._indexer.feed(batch)
                self._progress.passed(block, self._fleet.now)
                present.read_t = max(present.read_t, self._fleet.now)
            elif pulse.is_last:
                break
            else:
                if not pulse.trouble:
                    self._indexer.advance(pulse.t - IN_FLIGHT_S)
                present.read_t = time.time()
                time.sleep(POLL_S)
                pulse = present.pulse
            if time.monotonic() >= self._refresh_at or (block and self._is_due()):
                self._refresh()
        self._refresh()

    def _is_due(self) -> bool:
        return self._indexer.is_due and not self.present.index_failure

    def _refresh(self) -> None:
        began_cpu_s = time.thread_time()
        indexer = self._indexer
        can_judge = self._fleet.watch.started and self.present.is_recording
        result = indexer.judge() if can_judge and not indexer.is_in_a_visit else None
        indexer.save(result.snapshot if result else None)
        self._progress.save()
        self._commit()
        if not self.present.index_failure:
            self._tend_backfill()
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + TIDY_EVERY_S
            self._forget_what_was_dropped()
        self.present.refresh()
        taken_s = time.thread_time() - began_cpu_s
        self.present.pause_s = min(max(1, taken_s / REFRESH_SHARE), LONGEST_PAUSE_S)
        self._refresh_at = time.monotonic() + self.present.pause_s

    def _commit(self) -> None:
        if self._damage:
            raise self._damage
        if not self._path.exists() or self._path.stat().st_ino != self._inode:
            raise Unusable("it was deleted or replaced")
        try:
            self._index.commit()
            self.present.index_failure = ""
        except sqlite3.OperationalError as error:
            if is_damage(error) or self._index.waiting > MAX_UNWRITTEN:
                raise
            if str(error) != self.present.index_failure:
                self._say(f"Cannot write the index: {error}. It is tried again.")
            self.present.index_failure = str(error)

    def _tend_backfill(self) -> None:
        """One that has failed is started again."""
        if self._backfill and (status := self._backfill.status) is not None:
            self._stop_backfill()
            if status == backfill.DAMAGED:
                raise Unusable("it is damaged")
            self._is_backfilled = status == 0
            self._restore_alerts(findings.alerts(self._index))
        if not (self._backfill or self._is_backfilled) and time.monotonic() >= self._tidy_at:
            settings = backfill.Settings(self._settings.folder, self._settings.strict_mask)
            self._backfill = Child(backfill.__name__, settings)

    def _stop_backfill(self) -> None:
        if self._backfill:
            self._backfill.close()
        self._backfill = None

    def _forget_what_was_dropped(self) -> None:
        oldest = next((part.path for part in finished_parts(self._recording)), self._recording)
        # The live file keeps its name, though it may be a later part by now.
        if oldest == self._oldest_part != self._recording and self._is_backfilled:
            return
        try:
            start = Inputs([str(oldest)]).start
        except ProbeError:
            # It was compressed or deleted just now.
            return
        if start:
            self._oldest_part = oldest
            retention.forget_before(self._index, start)


def main() -> None:
    settings = become_child(Settings, niceness=5)
    # The page's thread waits this long for its turn, at each row that it reads.
    sys.setswitchinterval(0.0005)
    log = LiveOutput(sys.stderr)
    status = 0
    try:
        live = Live(settings, log)
        listen_to_parent(live.on_pulse)
        live.serve()
        live.follow()
    except Exception as error:
        log.write(f"Cannot keep the index: {plain(repr(error))}")
        status = 1
    log.close(PATIENCE_S)
    leave(status)
