"""A table as CSV or Parquet."""

import re
from typing import BinaryIO

import pandas as pd

from ..protocol.text import plain

# A spreadsheet runs a cell that starts so. Some locales also end a cell at a semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def _inert(cell: str) -> str:
    return _FORMULA.sub(r"\1'", plain(cell))


def write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    texts = {
        str(name): column.map(_inert, na_action="ignore")
        for name, column in frame.items()
        if isinstance(column.dtype, pd.StringDtype)
    }
    frame.assign(**texts).to_csv(file, index=False, date_format="%Y-%m-%dT%H:%M:%S.%fZ")


def write_parquet(frame: pd.DataFrame, file: BinaryIO) -> None:
    frame.to_parquet(file, index=False)
