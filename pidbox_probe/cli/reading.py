"""Reads input files into a pipeline, with a progress bar for long ones."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..calls.model import Listener
from ..calls.selection import Selection
from ..errors import ProbeError
from ..events import Event
from ..files.inputs import Inputs
from ..files.recording import check_free
from ..files.recording.skimming import HistorySkim, Skim
from ..fleet.thresholds import LONGEST_PAUSE_S
from ..pipeline import Pipeline, Result
from ..protocol.strict import masked_strictly

if TYPE_CHECKING:
    from ..store.index import Index

LONG_BYTES = 20_000_000


def check_not_input(output: Path, inputs: Sequence[str]) -> None:
    if output.exists() and any(os.path.exists(one) and output.samefile(one) for one in inputs):
        raise ProbeError(f"{output} is an input too. Name another output file.")


def check_output(output: Path, inputs: Sequence[str], force: bool) -> None:
    check_not_input(output, inputs)
    check_free(output, force)


def with_progress(
    inputs: Inputs, wanted: bool = True, until: Callable[[], bool] = lambda: False
) -> Iterator[list[Event]]:
    batches = inputs.batches()
    if wanted and inputs.size >= LONG_BYTES and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("reading", total=inputs.size)
            for batch in batches:
                bar.update(task, completed=inputs.bytes_read)
                yield batch
                if until():
                    break
    yield from batches


def _selected(files: Sequence[str], selection: Selection) -> Iterator[list[Event]]:
    inputs = Inputs(files, selection.namespace)
    if selection.has_window and inputs.start:
        window = selection.anchored(inputs.start)
        inputs.skim = Skim(window.since.seconds, window.until.seconds)
    return with_progress(inputs)


def read_into(pipeline: Pipeline, files: Sequence[str]) -> Result:
    return pipeline.run(_selected(files, pipeline.fleet.selection))


def index_into(
    index: "Index",
    pipeline: Pipeline,
    files: Sequence[str],
    strict_mask: bool,
    judge_every_s: float,
) -> Result:
    import sqlite3

    from ..store.indexer import Indexer

    batches = _selected(files, pipeline.fleet.selection)
    indexer = Indexer(index, pipeline, judge_every_s)
    try:
        return indexer.run(masked_strictly(batches) if strict_mask else batches)
    except sqlite3.OperationalError as error:
        raise ProbeError(
            f"cannot write a temporary index ({error}). Set TMPDIR to a folder with more room."
        ) from None


def history_inputs(files: Sequence[str], selection: Selection, tasks: Sequence[str] = ()) -> Inputs:
    inputs = Inputs(files, selection.namespace)
    if (selection.has_window or tasks) and inputs.start:
        window = selection.anchored(inputs.start)
        since, until = window.since.seconds, window.until.seconds
        inputs.skim = HistorySkim(since, until, tasks, effects_s=LONGEST_PAUSE_S)
    return inputs


def read(
    files: Sequence[str], selection: Selection, *listeners: Listener, strict_mask: bool
) -> Result:
    return read_into(Pipeline(selection, listeners, strict_mask=strict_mask), files)
