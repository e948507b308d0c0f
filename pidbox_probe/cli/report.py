"""probe report"""

import sys
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..calls.selection import Selection
from ..errors import ProbeError, require
from ..protocol.text import plain
from . import options

if TYPE_CHECKING:
    from ..findings.finding import Severity


@click.command("report", short_help="Report the load and the problems in a recording or capture.")
@options.files
@options.as_json
@options.details
@click.option("--html", type=options.FILE, help="Also write a page that opens offline.")
@options.force
@click.option(
    "--forecast",
    type=click.IntRange(1, 10**7),
    metavar="N",
    help="Also estimate the load with N workers.",
)
@click.option(
    "--baseline",
    multiple=True,
    type=click.Path(readable=False),
    help="Compare with this earlier input. Repeat it for rotated parts.",
)
@click.option(
    "--call",
    "ticket",
    metavar="TICKET",
    help="Show one command with its deliveries and replies. The start of its ticket is enough.",
)
@options.selection
@options.strict_mask
@options.fail_on
def command(
    files: tuple[str, ...],
    as_json: bool,
    details: bool,
    html: Path | None,
    force: bool,
    forecast: int | None,
    baseline: tuple[str, ...],
    ticket: str | None,
    selection: Selection,
    strict_mask: bool,
    fail_on: "Severity | None",
) -> int:
    """Says what the control plane cost, and what was wrong.

    FILES are recordings or captures, gzipped or not. Rotated parts are read as one.

    \b
    Examples:
      probe report captures/fanout.pcap
      probe report captures/liveness.pcap --forecast 200
      probe report captures/fanout.pcap --html report.html
    """
    from ..files.outputs import new_file
    from ..findings.finding import reaches
    from ..pipeline import Pipeline
    from ..reports import comparison
    from ..reports import forecast as forecasting
    from ..views import bill, broker_load, document, summary, text_tables
    from ..views.output import Output
    from .reading import check_output, read, read_into

    if ticket is not None:
        if html or forecast or baseline or fail_on:
            raise click.UsageError(
                "--call cannot go with --html, --forecast, --baseline or --fail-on."
            )
        return _show_call(files, selection, ticket, as_json, strict_mask)
    if html:
        require("plotly", None, "--html")
        check_output(html, files + baseline, force)
    out = Output(sys.stdout)
    pipeline = Pipeline(selection, strict_mask=strict_mask)
    if html:
        from ..store.index import Index
        from .reading import index_into

        result = index_into(index := Index(), pipeline, files, strict_mask, judge_every_s=inf)
    else:
        result = read_into(pipeline, files)
    snapshot, findings, _ = result
    more: dict[str, Any] = {}
    extra = []
    if forecast:
        more["forecast"] = forecasting.forecast(snapshot, forecast)
        extra.append(bill.forecast(more["forecast"]))
        extra.append(broker_load.forecast(more["forecast"].broker_load, forecast))
    if baseline:
        before = read(baseline, selection, strict_mask=strict_mask)
        more["baseline"] = comparison.compare(before, result)
        extra += [text_tables.comparison(more["baseline"]), bill.comparison(more["baseline"])]
        extra.append(broker_load.comparison(more["baseline"]))
    if html:
        from ..views.page.content import of_a_result
        from ..views.page.render import as_file

        names = ", ".join(Path(file).name for file in files)
        content = as_file(index, of_a_result(index, result, extra), names).encode()
        with new_file(html, force) as file:
            file.write(content)
    if as_json:
        out.write(document.document(snapshot, findings, **more))
    else:
        out.write(summary.summary(snapshot, findings, out.is_terminal, extra, details))
    if html:
        click.echo(plain(f"Wrote {html}."), err=True)
    return int(bool(fail_on and reaches(findings, fail_on)))


def _show_call(
    files: tuple[str, ...], selection: Selection, start: str, as_json: bool, strict_mask: bool
) -> int:
    from ..reports.call_log import CallLog
    from ..views import call
    from ..views.output import Output
    from .reading import read

    out = Output(sys.stdout)
    call_log = CallLog(lambda id: bool(id and id.startswith(start)))
    read(files, selection, call_log, strict_mask=strict_mask)
    if len(tickets := {entry.id for entry in call_log.entries}) != 1:
        raise ProbeError(
            f"{len(tickets) or 'no'} tickets start with '{start}'. To list them all: "
            "probe export FILE -o -"
        )
    entry = call_log.joined()
    filters = selection.filters
    out.write(
        call.as_json(entry, filters) if as_json else call.as_text(entry, filters, out.is_terminal)
    )
    return 0
