"""Writes the docs that come from the code. Usage: python -m scripts.reference"""

from importlib import import_module
from pathlib import Path

import click

from pidbox_probe.cli import probe
from pidbox_probe.findings import DETECTORS

DOCS = Path(__file__).parents[1] / "docs"
TOP = click.Context(probe, info_name="probe", terminal_width=100, **probe.context_settings)
_COMMANDS = """\
# Commands

<!-- Written by `make docs` from the help texts. -->

Data goes to standard output, and status to standard error. An existing output file is kept unless
`--force` is given.

| Exit status | Means |
| --- | --- |
| 0 | done |
| 1 | the check failed: `ping`, `prove` or `--fail-on` |
| 2 | bad usage, unreadable input, a failed write or no broker |
| 130 | interrupted before there was a result |
"""


_FINDINGS = """\
# Findings

<!-- Written by `make docs` from the detectors' docstrings. -->

`listen`, `decode`, `report` and `doctor` give findings, worst first, one for each cause. `probe`
never runs a remedy. `--fail-on warning` gives exit status 1 on a `warning` or an `error`, for CI
and cron. A small healthy fleet, with Flower beside it, normally has nothing above `info`. A large
one with Celery's defaults gets a warning for [`gossip-load`](#gossip-load).

Look a finding up by the id in its square brackets. Its title may be more specific than those below.

| JSON key | Holds |
| --- | --- |
| `id`, `title`, `severity` | the kind of finding, as on this page |
| `subject`, `remedy` | what it is about, and what to do |
| `summary`, `evidence` | what shows it, in words and in figures |
| `key` | a stable id for this cause. It does not change with the figures or the severity |
| `first_seen`, `last_seen` | when it was first and last shown to be true, in Unix time |
| `active` | whether it still held at the end. A gap in the recording does not end a finding |
| `episodes` | each time that it held, as `start` and `end`, which is `null` while it is active |
| `calls` | up to five calls that show it, as `--call` of `probe report` takes them |
"""


def commands() -> str:
    sections = [_COMMANDS]
    for name, command in probe.commands.items():
        text = command.get_help(click.Context(command, TOP, name))
        sections.append(f"## probe {name}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


def findings() -> str:
    groups: dict[str, list[str]] = {}
    for detector in DETECTORS:
        module = import_module(detector.__module__)
        entry = f"### {detector.id}\n\n{module.__doc__}".strip()
        if detector.clears_after_s:
            seconds = f"{detector.clears_after_s:g} s"
            entry += f"\n\nIt stays active for at least {seconds} after it was last seen."
        groups.setdefault(str(module.__package__), []).append(entry + "\n")
    titles = (f"| {one.title} | [`{one.id}`](#{one.id}) |\n" for one in DETECTORS)
    sections = [_FINDINGS, "| `probe` says | Its id |\n| --- | --- |\n" + "".join(titles)]
    for package, entries in groups.items():
        sections += [f"## {import_module(package).__doc__}", *entries]
    return "\n".join(sections)


PAGES = {DOCS / "commands.md": commands, DOCS / "findings.md": findings}

if __name__ == "__main__":
    for path, write in PAGES.items():
        path.write_text(write())
