"""A table as it was found, which knows how to point at its cells."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.errors import InputError

TableLike = str | PathLike[str] | pd.DataFrame
Tables = TableLike | Sequence[TableLike]
# Given a file's first HEAD_ROWS rows, the columns worth reading.
Chooser = Callable[[pd.DataFrame], Collection[str]]
HEAD_ROWS = 5000


def shown(value: Any) -> str:
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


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
        more = f" and {len(self.header) - 40:,} more" if len(self.header) > 40 else ""
        return f"Its columns are: {', '.join(name[:60] for name in self.header[:40])}{more}."

    def lacks(self, column: str, remedy: str) -> InputError:
        return InputError(f"{self.name} has no column {column!r}. {self.columns_text()} {remedy}")
