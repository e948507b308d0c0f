"""The report as one page that opens offline."""

from collections.abc import Sequence
from importlib.resources import files

import jinja2

from .. import __version__
from ..accounting.snapshot import Snapshot
from ..detectors.finding import Finding
from ..protocol.text import clip
from ..reports.call_log import Sample
from . import charts, text_tables, words
from .reserved import reserved_hint
from .text_tables import TextTable

MAX_ROWS = 500


def render(
    s: Snapshot, findings: list[Finding], sample: Sample, more: Sequence[TextTable] = ()
) -> str:
    assets = files(__package__) / "assets"
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["clip"] = clip
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    data = {
        "fanout": charts.fanout(s),
        "load": charts.load(s, sample),
        "matrix": charts.matrix(s),
        "latency": charts.latency(s),
        "tasks": charts.tasks(s),
        "calls": charts.calls(s, sample),
    }
    return environment.from_string((assets / "report.html").read_text("utf-8")).render(
        answer=words.answer(s),
        lead=[words.replies(s), words.coverage(s)],
        caveats=[*words.caveats(s), reserved_hint(s)],
        findings=findings,
        basis=s.known_basis,
        data=data,
        tables=[table for table in (*more, *text_tables.everything(s)) if table.rows],
        max_rows=MAX_ROWS,
        version=__version__,
        style=(assets / "report.css").read_text("utf-8"),
        script=(assets / "report.js").read_text("utf-8"),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )
