"""probe export"""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..calls.selection import Selection
from ..errors import require
from ..protocol.text import counted, plain
from . import options

if TYPE_CHECKING:
    from ..fleet.snapshot import Snapshot
    from ..reports.tables import Tables


@click.command("export", short_help="Export a recording or capture as CSV or Parquet.")
@options.files
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    required=True,
    help="The file to write: Parquet if its name ends in .parquet, and otherwise CSV. Give - for "
    "standard output.",
)
@options.force
@click.option(
    "--table",
    type=click.Choice(
        ["calls", "deliveries", "replies", "consumers", "history", "bill", "broker_load"]
    ),
    default="calls",
    show_default=True,
)
@options.selection
@options.strict_mask
def command(
    files: tuple[str, ...],
    output: Path,
    force: bool,
    table: str,
    selection: Selection,
    strict_mask: bool,
) -> None:
    """Writes one table of recordings or captures.

    \b
    Examples:
      probe export captures/fanout.pcap -o calls.csv
      probe export captures/fanout.pcap --table deliveries -o deliveries.parquet
    """
    require("pandas", None, "probe export")
    from ..files.recording import new_file
    from ..views import export, words
    from ..views.output import Output
    from .reading import check_output

    is_parquet = output.suffix.lower() == ".parquet"
    is_piped = str(output) == "-"
    if is_parquet:
        require("pyarrow", "parquet", "Parquet")
    if not is_piped:
        check_output(output, files, force)
    tables, snapshot = _read(files, selection, table, strict_mask)
    frame = getattr(tables, table)
    if is_piped:
        export.write_csv(frame, text := io.BytesIO())
        Output(sys.stdout).write(text.getvalue().decode().removesuffix("\n"))
    else:
        with new_file(output, force) as file:
            (export.write_parquet if is_parquet else export.write_csv)(frame, file)
        click.echo(plain(f"Wrote {counted(len(frame), 'row')} to {output}."), err=True)
    stated = [f"Filter: {selection.filters}."] if selection.filters else []
    for line in (*stated, *words.losses(snapshot)):
        click.echo(plain(line), err=True)


def _read(
    files: tuple[str, ...], selection: Selection, table: str, strict_mask: bool
) -> "tuple[Tables, Snapshot]":
    """Keeps only what this table needs."""
    from ..pipeline import Pipeline
    from ..reports.call_log import CallLog
    from ..reports.history.change import Change
    from ..reports.history.history import History
    from ..reports.tables import Tables
    from .reading import history_inputs, read, with_progress

    if table != "history":
        call_log = CallLog()
        snapshot = read(files, selection, call_log, strict_mask=strict_mask).snapshot
        return Tables(call_log.entries, snapshot), snapshot
    changes: list[Change] = []
    pipeline = Pipeline(
        Selection(namespace=selection.namespace, since=selection.since), strict_mask=strict_mask
    )
    history = History(pipeline.fleet, changes.append, selection)
    snapshot = pipeline.run(with_progress(history_inputs(files, selection))).snapshot
    history.finish()
    if outside := pipeline.fleet.watch.outside(history.selection.until.seconds):
        click.echo(outside, err=True)
    return Tables([], snapshot, changes), snapshot
