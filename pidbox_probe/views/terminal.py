"""Paragraphs and tables for a terminal. All text passes through `plain`, and none is markup."""

import os
import re
import shutil
import textwrap
from collections.abc import Iterable

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.style import Style

from ..protocol.text import clip, plain
from .lines import WIDTH
from .text_tables import TextTable

MAX_ROWS = 50
MAX_CELL = 70
STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold cyan", "ok": "bold green"}

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z0-9])")


def has_colour(is_terminal: bool) -> bool:
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def table_lines(table: TextTable, rows: int, cell_width: int = MAX_CELL) -> list[str]:
    """The heading and the first rows, in columns."""
    cells = [
        [clip(cell, cell_width) for cell in row] for row in (table.columns, *table.rows[:rows])
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            padded.append(cell + padding if index < table.words else padding + cell)
        lines.append("  ".join(padded).rstrip())
    return lines


class TerminalText:
    """Lines of text. A name, a table's row or a command to paste is never folded."""

    def __init__(self, is_terminal: bool) -> None:
        self._is_terminal = is_terminal
        self._lines: list[str] = []
        self.width = min(shutil.get_terminal_size().columns, WIDTH) if is_terminal else WIDTH

    def __len__(self) -> int:
        return len(self._lines)

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip()

    def new(self) -> "TerminalText":
        """An empty text for the same terminal."""
        return TerminalText(self._is_terminal)

    def extend(self, other: "TerminalText") -> None:
        self._lines += other._lines

    def line(self, text: str = "", style: str = "") -> None:
        text = plain(text).rstrip()
        if style and has_colour(self._is_terminal):
            text = Style.parse(style).render(text, color_system=ColorSystem.STANDARD)
        self._lines.append(text)

    def say(self, text: str, style: str = "", indent: str = "") -> None:
        width = max(self.width - len(indent), 20)
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        for line in wrapper.wrap(plain(text)):
            self.line(indent + line, style)

    def say_by_sentence(self, text: str, style: str = "") -> None:
        """Folds between sentences where it can, so that each can be quoted and searched for."""
        line = ""
        for sentence in _SENTENCE_END.split(text):
            if len(f"{line} {sentence}") > self.width:
                self.say(line, style)
                line = ""
            line = f"{line} {sentence}".lstrip()
        self.say(line, style)

    def table(self, table: TextTable, rows: int = MAX_ROWS, after_blank: bool = True) -> None:
        if not table.rows:
            return
        if after_blank:
            self.line()
        heading, *body = table_lines(table, rows)
        self.line(heading, "bold")
        for line in body:
            self.line(line)
        if len(table.rows) > rows:
            self.line(f"... and {len(table.rows) - rows:,} more. --json has them.", "dim")
        for note in table.notes:
            self.say(note, "dim")

    def tables(self, tables: Iterable[TextTable]) -> None:
        for table in tables:
            self.table(table)
