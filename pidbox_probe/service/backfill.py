"""The process that indexes what was recorded before the service started, and checks the index."""

import sys
import time
from pathlib import Path

from msgspec import Struct

from ..files.recording.follower import Follower
from ..findings.alerts import grace_s
from ..pipeline import Pipeline
from ..protocol.text import plain
from ..store import findings, progress
from ..store.index import Index, is_damage
from ..store.indexer import Indexer
from .children import become_child, leave, listen_to_parent
from .folder import INDEX, RECORDING

# Its exit status if the index is damaged.
DAMAGED = 3
COMMIT_EVERY_S = 2.0
# Each snapshot has a row for every worker that its pipeline has known. So after this much of the
# recording, a new pipeline goes on from the last commit, as it would after a restart.
RENEW_EVERY_S = 86_400.0
# It also judges after each visit.
JUDGE_EVERY_S = 300.0


class Settings(Struct, frozen=True):
    folder: str
    strict_mask: bool


def run_task(index: Index, recording: Path, task: progress.Task, strict_mask: bool) -> None:
    rest: progress.Task | None = task
    while rest:
        _run_a_stretch(index, recording, rest, strict_mask)
        rest = next((one for one in progress.left_over(index) if one.id == task.id), None)


def _run_a_stretch(index: Index, recording: Path, task: progress.Task, strict_mask: bool) -> None:
    indexer = Indexer(index, Pipeline(strict_mask=strict_mask), JUDGE_EVERY_S)
    indexer.keeps_alerts = False
    fleet = indexer.pipeline.fleet
    renew_after_s = RENEW_EVERY_S
    follower = Follower(recording, task.entry)
    done = progress.Progress(index, task)
    due = time.monotonic() + COMMIT_EVERY_S
    for until in (task.done, task.end):
        is_rereading = until is task.done and task.entry < task.done
        if is_rereading:
            indexer.reread_until(task.done_t)
        for block in follower.blocks(until):
            # The recording is shorter than it was.
            if block is None:
                break
            for batch in block.batches:
                indexer.feed(batch)
            done.passed(block, fleet.now)
            if not is_rereading and (indexer.is_due or time.monotonic() >= due):
                is_old = fleet.watch.watched_s > renew_after_s and not indexer.is_in_a_visit
                indexer.save(indexer.judge().snapshot if is_old else None)
                done.save()
                index.commit()
                if is_old:
                    return
                due = time.monotonic() + COMMIT_EVERY_S
        if is_rereading:
            indexer.go_on()
            renew_after_s += fleet.watch.watched_s
    indexer.finish()
    # If the index was lost, only the recording knows which alerts were active.
    for finding in indexer.alerts.active:
        if time.time() - (task.end_t or 0) < grace_s(finding):
            findings.add_alert(index, finding, indexer.alerts.since_t(finding.key))
    progress.end(index, task)
    index.commit()


def main() -> None:
    settings = become_child(Settings, niceness=10)
    listen_to_parent()
    folder = Path(settings.folder)
    status = 0
    try:
        index = Index(folder / INDEX, settings.strict_mask)
        for task in progress.left_over(index):
            run_task(index, folder / RECORDING, task, settings.strict_mask)
        index.check()
    except Exception as error:
        print(
            f"Cannot index the earlier recording: {plain(repr(error))}", file=sys.stderr, flush=True
        )
        status = DAMAGED if is_damage(error) else 1
    leave(status)
