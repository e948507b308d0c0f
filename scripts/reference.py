"""Writes docs/commands.md from the commands' own help. Usage: python -m scripts.reference"""

from pathlib import Path

import click

from pidbox_probe.cli import probe

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
TOP = click.Context(probe, info_name="probe", terminal_width=100, **probe.context_settings)
_HEAD = """\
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


def page() -> str:
    sections = [_HEAD]
    for name, command in probe.commands.items():
        text = command.get_help(click.Context(command, TOP, name))
        sections.append(f"## probe {name}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
