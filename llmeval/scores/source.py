"""A table as it was found, which knows how to point at its cells."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.scores.nested import field_names

TableLike = str | PathLike[str] | pd.DataFrame
Tables = TableLike | Sequence[TableLike]
# Given a file's first HEAD_ROWS rows, the columns worth reading.
Chooser = Callable[[pd.DataFrame], Collection[str]]
# Enough rows to show what each column holds, and few enough to parse in Python.
HEAD_ROWS = 5000
# Rows of a long text that are in memory at once, when it is only compared.
BATCH_ROWS = 50_000
# Rows that are held as Python objects at once: of long transcripts, some tens of megabytes.
PIECE_ROWS = 500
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
    stream: Callable[[str], Iterable[pd.Series]] | None = None  # A column that was not read, in batches.
    texts: dict[str, pd.Series | str] = field(default_factory=dict)  # By our name: the cells, or the column.
    metric: str | None = None  # The name that the label had.
    settings: dict[str, Any] = field(default_factory=dict)  # What it says of itself; see settings.py.
    is_run: bool = False
    renamed: dict[str, str] = field(default_factory=dict)  # By a rerun's name, the name in the file.

    def row(self, position: int) -> str:
        return f"{self.name}, row {self.frame.index[position]}"

    def keep_columns(self, names: list[str]) -> None:
        if len(names) < len(self.frame.columns):
            self.frame = self.frame[names]

    def batches(self, text: str) -> Iterable[pd.Series]:
        """One of `texts`, whether it was read or not."""
        found = self.texts[text]
        if isinstance(found, str):
            assert self.stream is not None
            return self.stream(found)
        return (found.iloc[start : start + BATCH_ROWS] for start in range(0, len(found) or 1, BATCH_ROWS))

    def converted(self, text: str, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
        """A short form of each cell of a text, which is never in memory whole."""
        whole: pd.Series = pd.concat(map(convert, self.batches(text)))
        return whole.set_axis(self.frame.index)

    def cells(self, text: str, positions: Ints) -> pd.Series:
        """Some cells of a text, indexed by their positions."""
        found, start = [], 0
        for batch in self.batches(text):
            here = np.unique(positions[(positions >= start) & (positions < start + len(batch))])
            found.append(batch.iloc[here - start].set_axis(here))
            start += len(batch)
        cells: pd.Series = pd.concat(found)
        return cells.reindex(positions)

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
        columns = list(dict.fromkeys([*self.header, *field_names(self.frame)]))
        names = ", ".join(name[:_SHOWN_LENGTH] for name in columns[:_SHOWN_COLUMNS])
        more = len(columns) - _SHOWN_COLUMNS
        return f"Its columns are: {names}{f' and {more:,} more' if more > 0 else ''}."

    def lacks(self, column: str, remedy: str) -> InputError:
        return InputError(f"{self.name} has no column {column!r}. {self.columns_text()} {remedy}")
