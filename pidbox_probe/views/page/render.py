"""Fills the page's templates."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
import msgspec
from markupsafe import Markup, escape

from ... import __version__
from ...protocol.text import clip, period, timestamp
from ...store.index import Index
from ..findings_text import headline
from . import messages, tables
from .content import MAX_LINKED_WORKERS, Content, names_in

MAX_TABLE_ROWS = 500
MAX_EVIDENCE_CHARS = 1000
# They run as one, in this order.
_SCRIPTS = ("common.js", "timeline.js", "diagram.js", "messages.js", "page.js")
POLICY = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'self'"
_ASSETS = files(__package__) / "assets"


@cache
def assets() -> dict[str, str]:
    """The style and the scripts, by the names under which they are served."""
    return {
        "page.css": (_ASSETS / "page.css").read_text("utf-8"),
        "plotly.js": (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        "page.js": "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS),
    }


@cache
def _policy_of_a_file() -> str:
    digests = (sha256(assets()[name].encode()).digest() for name in ("plotly.js", "page.js"))
    scripts = " ".join(f"'sha256-{b64encode(digest).decode()}'" for digest in digests)
    return f"{POLICY}; style-src 'unsafe-inline'; script-src {scripts}"


def _prose(text: str) -> Markup:
    """Escaped, with what stands in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(clip(text, 2000)))))


def _evidence(value: object) -> str:
    value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        value = [f"{name}: {one}" for name, one in value.items()]
    if isinstance(value, (list, tuple)) and all(isinstance(one, str) for one in value):
        value = ", ".join(value) or "none"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return clip("not known" if value is None else text, MAX_EVIDENCE_CHARS)


def _script_data(value: object) -> Markup:
    """JSON that cannot end its element."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
    )
    environment.filters |= {
        "clip": clip,
        "evidence": _evidence,
        "headline": headline,
        "period": period,
        "prose": _prose,
        "quoted": lambda text: quote(text, safe="", errors="replace"),
        "script_data": _script_data,
        "timestamp": timestamp,
    }
    environment.globals |= {"version": __version__, "max_rows": MAX_TABLE_ROWS}
    return environment.get_template("page.html")


def _render(content: Content, source: str, data: Mapping[str, Any], **more: Any) -> str:
    listed = {
        row[0]
        for table in (*content.fleet, *content.fleet_now)
        if table.title == tables.WORKERS
        for row in table.rows
    }
    return _template().render(
        page=content,
        source=source,
        workers_of=lambda one: [n for n in names_in(one) if n in listed][:MAX_LINKED_WORKERS],
        data={"timeline": content.timeline, "isNarrowed": bool(content.narrowing), **data},
        **more,
    )


def as_file(index: Index, content: Content, source: str) -> str:
    """A page that opens offline. `source` says what was watched."""
    findings = sorted(content.findings, key=lambda one: one.key != content.verdict.finding)
    cited = [call for one in findings for call in one.calls]
    calls = messages.for_a_file(index, content.window, cited, bool(content.verdict.finding))
    data = {"calls": calls, "isServed": False}
    return _render(content, source, data, served=None, assets=assets(), policy=_policy_of_a_file())


class Served(msgspec.Struct, kw_only=True):
    """What only a served page has. `now` is the verdict of the present, on a page of the past."""

    calls: dict[str, Any]
    is_live: bool
    follows: bool
    is_stale: bool = False
    now: str = ""
    notice: str = ""
    leads_with_messages: bool = False


def as_served(content: Content, source: str, served: Served) -> str:
    data = {"calls": served.calls, "isServed": True, "isLive": served.is_live}
    data |= {"follows": served.follows, "isStale": served.is_stale}
    return _render(content, source, data, served=served)
