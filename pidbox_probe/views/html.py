"""The report as one page that opens offline."""

import re
from collections.abc import Sequence
from importlib.resources import files

import jinja2
from markupsafe import Markup, escape

from .. import __version__
from ..accounting.snapshot import Snapshot
from ..detectors.finding import Finding
from ..protocol.text import clip, timestamp
from ..reports.call_log import Sample
from ..reports.verdict import verdict
from . import call_list, charts, text_tables, words
from .findings_text import headline
from .reserved import reserved_hint
from .text_tables import TextTable

MAX_ROWS = 500
MAX_LINKED_WORKERS = 10
SCRIPTS = ("common.js", "charts.js", "calls.js")


def _prose(text: str) -> Markup:
    """Escaped, with what stands in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(clip(text, 2000)))))


def _workers_of(finding: Finding, s: Snapshot) -> list[str]:
    """The known workers that its subject or its evidence names."""
    names: list[object] = [finding.subject]
    for value in finding.evidence.values():
        names += value if isinstance(value, (list, tuple, dict)) else [value]
    known = (name for name in names if isinstance(name, str) and name in s.workers)
    return list(dict.fromkeys(known))[:MAX_LINKED_WORKERS]


def render(
    s: Snapshot,
    findings: list[Finding],
    sample: Sample,
    inputs: Sequence[str],
    more: Sequence[TextTable] = (),
) -> str:
    assets = files(__package__) / "assets"
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"clip": clip, "prose": _prose, "timestamp": timestamp}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    entries = sample.entries
    conclusion = verdict(s, findings)
    linked = {finding.key: _workers_of(finding, s) for finding in findings}
    in_findings = {worker for workers in linked.values() for worker in workers}
    cited = next((one.calls for one in findings if one.key == conclusion.finding), ())
    data = {
        "fanout": charts.fanout(s, in_findings),
        "load": charts.load(s, sample),
        "matrix": charts.matrix(s, in_findings),
        "latency": charts.latency(s),
        "tasks": charts.tasks(s),
        "calls": call_list.calls(s, entries, cited[0] if cited else None),
    }
    tables = [*more, *text_tables.everything(s, first=in_findings)]
    return environment.from_string((assets / "report.html").read_text("utf-8")).render(
        verdict=conclusion,
        headline=headline(conclusion),
        inputs=inputs,
        start=s.start,
        answer=words.answer(s),
        replies=words.replies(s),
        coverage=words.coverage(s),
        caveats=[*words.caveats(s), reserved_hint(s)],
        findings=findings,
        workers_of=linked,
        listed_calls={entry.id for entry in entries},
        basis=s.known_basis,
        data=data,
        tables=[table for table in tables if table.rows],
        max_rows=MAX_ROWS,
        version=__version__,
        style=(assets / "report.css").read_text("utf-8"),
        script="\n".join((assets / name).read_text("utf-8") for name in SCRIPTS),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )
