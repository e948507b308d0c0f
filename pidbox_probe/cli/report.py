"""probe report"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..calls.selection import Selection
from ..errors import ProbeError, require
from ..protocol.text import plain
from . import options

if TYPE_CHECKING:
    from ..detectors.finding import Severity
    from ..pipeline import Result
    from ..reports.call_log import Sample
    from ..views.text_tables import TextTable


@click.command("report", short_help="Analyse recordings and captures.")
@options.files
@options.as_json
@click.option("--details", is_flag=True, help="Every finding whole, and every table.")
@click.option("--html", type=options.FILE, help="Also write a page that opens offline.")
@options.force
@click.option(
    "--forecast", type=click.IntRange(1, 10**7), metavar="N", help="Add the load at N workers."
)
@click.option(
    "--baseline",
    multiple=True,
    type=click.Path(readable=False),
    help="Compare with this earlier input. Repeat it for rotated parts.",
)
@click.option("--call", "ticket", metavar="TICKET", help="Show one call. Its start is enough.")
@options.selection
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
    from ..detectors.finding import reaches
    from ..reports import comparison
    from ..reports import forecast as forecasting
    from ..reports.call_log import Sample
    from ..views import document, summary, text_tables
    from ..views.output import Output
    from .reading import check_output, read

    if ticket is not None:
        if html or forecast or baseline or fail_on:
            raise click.UsageError(
                "--call cannot go with --html, --forecast, --baseline or --fail-on."
            )
        return _show_call(files, selection, ticket, as_json)
    if html:
        require("plotly", None, "--html")
        check_output(html, files + baseline, force)
    out = Output(sys.stdout)
    sample = Sample()
    result = read(files, selection, sample) if html else read(files, selection)
    snapshot, findings, _ = result
    more: dict[str, Any] = {}
    extra = []
    if forecast:
        more["forecast"] = forecasting.forecast(snapshot, forecast)
        extra.append(text_tables.forecast(more["forecast"]))
    if baseline:
        more["baseline"] = comparison.compare(read(baseline, selection), result)
        extra.append(text_tables.comparison(more["baseline"]))
    if html:
        _write_page(html, force, files, selection, result, sample, extra)
    if as_json:
        out.write(document.document(snapshot, findings, **more))
    else:
        out.write(summary.summary(snapshot, findings, out.is_terminal, extra, details))
    if html:
        click.echo(plain(f"Wrote {html}."), err=True)
    return int(bool(fail_on and reaches(findings, fail_on)))


def _write_page(
    path: Path,
    force: bool,
    files: tuple[str, ...],
    selection: Selection,
    result: "Result",
    sample: "Sample",
    extra: "list[TextTable]",
) -> None:
    from ..files.recording import new_file
    from ..reports.call_log import CallLog
    from ..views.html import render
    from .reading import read

    # Which calls the findings cite is known only now. A pipe cannot be read again.
    cited = {call for finding in result.findings for call in finding.calls}
    missing = cited.difference(entry.id for entry in sample.entries)
    if missing and all(Path(file).is_file() for file in files):
        call_log = CallLog(missing.__contains__)
        read(files, selection, call_log)
        sample.add_cited(entry for entry in call_log.entries if not entry.call.replies_only)
    inputs = [Path(file).name for file in files]
    page = render(result.snapshot, result.findings, sample, inputs, extra).encode()
    with new_file(path, force) as file:
        file.write(page)


def _show_call(files: tuple[str, ...], selection: Selection, start: str, as_json: bool) -> int:
    from ..reports.call_log import CallLog
    from ..views import call
    from ..views.output import Output
    from .reading import read

    out = Output(sys.stdout)
    call_log = CallLog(lambda id: bool(id and id.startswith(start)))
    read(files, selection, call_log)
    if len(tickets := {entry.id for entry in call_log.entries}) != 1:
        raise ProbeError(
            f"{len(tickets) or 'no'} tickets start with '{start}'. To list them all: "
            "probe export FILE -o -"
        )
    entry = call_log.joined()
    out.write(call.as_json(entry) if as_json else call.as_text(entry, out.is_terminal))
    return 0
