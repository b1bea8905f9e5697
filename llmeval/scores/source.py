"""A table as it was found, which knows how to point at its cells."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.errors import InputError
from llmeval.scores.schema import folded

TableLike = str | PathLike[str] | pd.DataFrame
Tables = TableLike | Sequence[TableLike]
# Given a file's first HEAD_ROWS rows, the columns worth reading.
Chooser = Callable[[pd.DataFrame], Collection[str]]
# Enough rows to show what each column holds, and few enough to parse in Python.
HEAD_ROWS = 5000
# Characters of a cell, and names of columns, that leave a message readable.
_SHOWN_LENGTH = 60
_SHOWN_COLUMNS = 40


def shown(value: Any) -> str:
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= _SHOWN_LENGTH else f"{text[: _SHOWN_LENGTH - 3]}..."


@dataclass
class Source:
    name: str
    frame: pd.DataFrame  # Its index numbers the rows as the user sees them.
    header: list[str]  # Every column, read or not.
    untyped: bool = False  # The format has no types, and no null apart from the empty cell.
    written_as: dict[str, str] = field(default_factory=dict)
    peek: Callable[[str], pd.Series | None] | None = None  # The first cells of a column that was not read.
    prompts: pd.Series | None = None  # Those of the first rows, to check against other tables.

    def row(self, position: int) -> str:
        return f"{self.name}, row {self.frame.index[position]}"

    def keep_columns(self, names: list[str]) -> None:
        if len(names) < len(self.frame.columns):
            self.frame = self.frame[names]

    def first_cells(self, column: str) -> pd.Series | None:
        """The start of a column in any spelling, whether it was read or not."""
        name = next((name for name in self.header if folded(name) == column), None)
        cells = None if name is None else (self.peek or self.frame.get)(name)
        return None if cells is None else cells.head(min(HEAD_ROWS, len(self.frame)))

    def refuse(self, wrong: Bools, column: str, problem: str) -> None:
        if wrong.any():
            raise InputError(self.describe(wrong, column, problem))

    def describe(self, wrong: Bools, column: str, problem: str) -> str:
        """Point at the first wrong row. `{}` in the problem stands for its cell."""
        first, count = int(wrong.argmax()), int(wrong.sum())
        problem = problem.replace("{}", shown(self.frame[column].iloc[first]))
        others = f" ({count:,} rows in all)" if count > 1 else ""
        return f"{self.row(first)}{others}, column {self.written_as.get(column, column)!r}: {problem}"

    def columns_text(self) -> str:
        if not self.header:
            return "It is empty."
        names = ", ".join(name[:_SHOWN_LENGTH] for name in self.header[:_SHOWN_COLUMNS])
        more = len(self.header) - _SHOWN_COLUMNS
        return f"Its columns are: {names}{f' and {more:,} more' if more > 0 else ''}."

    def lacks(self, column: str, remedy: str) -> InputError:
        return InputError(f"{self.name} has no column {column!r}. {self.columns_text()} {remedy}")
