"""Paragraphs and tables for a terminal. All text passes through `plain`, and none is markup."""

import io
import os
import shutil
import textwrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..detectors.finding import Finding
from ..protocol.text import clip, plain
from .lines import WIDTH
from .text_tables import TextTable

MAX_ROWS = 50
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold cyan"}


def has_colour(is_terminal: bool) -> bool:
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def grid_of(table: TextTable, rows: int, name_width: int = 70) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, column in enumerate(table.columns):
        grid.add_column(Text(column), justify="left" if index < table.words else "right")
    for row in table.rows[:rows]:
        grid.add_row(*(Text(clip(cell, name_width)) for cell in row))
    return grid


class TerminalText:
    def __init__(self, is_terminal: bool) -> None:
        self._text = io.StringIO()
        self._width = min(shutil.get_terminal_size().columns, WIDTH) if is_terminal else WIDTH
        # Wide enough that no name or pasteable command is ever folded.
        self._console = Console(
            file=self._text,
            width=1000,
            height=25,
            force_terminal=has_colour(is_terminal),
            color_system="standard" if has_colour(is_terminal) else None,
        )

    def __str__(self) -> str:
        return "\n".join(line.rstrip() for line in self._text.getvalue().rstrip().split("\n"))

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(plain(text), style), soft_wrap=True)

    def say(self, text: str, style: str = "", indent: str = "") -> None:
        width = max(self._width - len(indent), 20)
        for line in textwrap.wrap(
            plain(text), width, break_long_words=False, break_on_hyphens=False
        ):
            self.line(indent + line, style)

    def table(self, table: TextTable, rows: int = MAX_ROWS) -> None:
        if table.rows:
            self.line()
            self._console.print(grid_of(table, rows))
            if len(table.rows) > rows:
                self.line(f"... and {len(table.rows) - rows:,} more. --json has them.", "dim")
            for note in table.notes:
                self.say(note, "dim")

    def findings(self, findings: list[Finding]) -> None:
        if not findings:
            self.line()
            self.line("No findings.")
        for finding in findings:
            self.line()
            heading = f"{finding.severity}: {finding.id} ({clip(finding.subject, 120)})"
            self.line(heading, SEVERITY_STYLES[finding.severity])
            self.say(finding.summary, indent="  ")
            for line in finding.remedy.split("\n"):
                if line.startswith(" "):
                    self.line(line, "green")
                else:
                    self.say(line, indent="  ")
