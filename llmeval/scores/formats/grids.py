"""Read CSV, TSV and other grids of cells: find the header, and return every cell as text."""

import csv
import gzip
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.errors import InputError
from llmeval.scores.formats.columnar import BLOCK_BYTES, byte_stream, is_zipped
from llmeval.scores.schema import ANALYSED, KNOWN, folded, is_judge_name, standard_name
from llmeval.scores.source import HEAD_ROWS, Chooser, Source

Row = Sequence[str]

# The header is looked for in this many rows, far more than any title takes.
_TITLE_ROWS = 50
# Only the start of a cell can make it a column's name, and folding a long response is slow.
_LONGEST_NAME = 200
# What a spreadsheet would run. The writer puts an apostrophe in front, and the reader takes it off.
FORMULA = r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"

notes = logging.getLogger("llmeval")


def open_text(path: Path, encoding: str = "utf-8-sig", newline: str | None = "") -> IO[str]:
    return (gzip.open if is_zipped(path) else open)(path, "rt", encoding=encoding, newline=newline)


def header_row(rows: Iterable[Row], expected: Collection[str]) -> tuple[tuple[int, int], int]:
    """How much the best row looks like a header, and its position."""
    names = KNOWN | {folded(name) for name in expected}
    best, position = (0, 0), 0
    for number, row in enumerate(islice(rows, _TITLE_ROWS)):
        cells = {folded(cell[:_LONGEST_NAME]) for cell in row} - {""}
        known = sum(cell in names or is_judge_name(cell) for cell in cells)
        if (known, len(cells)) > best and (known > best[0] or not known):
            best, position = (known, len(cells)), number
    return best, position


def _column_names(name: str, header: Row) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        cell = re.sub(f"^'({FORMULA})", r"\1", cell).strip() or f"unnamed_{position}"
        if cell in names and (standard_name(cell) in KNOWN or is_judge_name(standard_name(cell))):
            raise InputError(f"{name} has two columns named {cell!r}. Rename or remove one.")
        names[f"{cell}_{position}" if cell in names else cell] = None
    return list(names)


def grid_frame(name: str, header: Row, rows: Iterable[Row], start: int) -> pd.DataFrame:
    """A table of the rows, of which the first has the number `start`."""
    names, width = _column_names(name, header), len(header)
    # Trailing cells may be left out only where no other value can have slid into their place.
    standard = [standard_name(column) for column in names]
    needed = [
        at for at, it in enumerate(standard, 1) if it != "label" and (it in ANALYSED or is_judge_name(it))
    ]
    body, numbers = [], []
    for number, row in enumerate(rows, start):
        if row == header or not any(map(str.strip, row)):
            continue
        if len(row) != width:
            if row[0].startswith("#") and len(row) < width:
                continue
            if "".join(row[width:]).strip() or len(row) < max(needed, default=0):
                raise InputError(
                    f"{name}, row {number} has {len(row)} cells, but the header has {width}. "
                    "Give each column one cell, and put quotes around a cell that holds the separator."
                    + " In R, write with row.names = FALSE."
                    * (number == start and len(row) == width + 1)
                )
            row = [*row[:width], *[""] * (width - len(row))]
        body.append(row)
        numbers.append(number)
    frame = pd.DataFrame(body, np.array(numbers, int), names, dtype="str")
    return frame.where(frame != "")


def trimmed(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Without a spreadsheet's empty columns and its row of totals."""
    for column in frame.columns.tolist():
        if column.startswith("unnamed_") and not frame[column].count():
            del frame[column]
    first = [folded(cell).rstrip(":") for cell in frame.iloc[-2:, 0]] if frame.size else []
    if len(first) == 2 and first[0] != first[1] and first[1] in ("total", "totals", "grand_total"):
        notes.warning(f"{name}, row {frame.index[-1]} is a total, and was left out.")
        return frame.iloc[:-1]
    return frame


class Dialect(NamedTuple):
    separator: str
    top: int  # The position of the header.
    spaced: bool  # A space follows each separator.

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.spaced, strict=strict)


def find_dialect(name: str, text: Iterable[str], expected: Collection[str]) -> Dialect:
    csv.field_size_limit(2**31 - 1)
    lines = list(islice(text, _TITLE_ROWS))
    start = "".join(lines)
    if not start.strip():
        raise InputError(f"{name} is empty. It needs a header, and a row for each response.")
    present = [it for it in ",\t;|" if it in start] or [","]
    separator = max(present, key=lambda it: header_row(csv.reader(lines, delimiter=it), expected)[0])
    rows = list(csv.reader(lines, delimiter=separator))
    top = header_row(rows, expected)[1]
    return Dialect(separator, top, any(cell.startswith(" ") for cell in rows[top][1:]))


def _records(name: str, lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    number = 1
    try:
        for row in dialect.reader(lines, strict=True):
            yield row
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{name}, row {number} has a quote that is out of place ({error}). Put quotes around "
            'the whole cell, and write a quote inside it as "".'
        ) from None


def _read_large(path: Path, header: Row, top: int, separator: str, wanted: list[str]) -> pd.DataFrame | None:
    """Read a rectangular file at Arrow's speed; None if it has ragged rows."""
    from pyarrow import csv as arrow_csv

    names = _column_names(str(path), header)
    try:
        table = arrow_csv.read_csv(
            byte_stream(path),
            arrow_csv.ReadOptions(column_names=names, skip_rows=top + 1, block_size=BLOCK_BYTES),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    frame: pd.DataFrame = table.to_pandas()
    frame.index += top + 2
    empty_or_header = frame.isna().all(axis=1) | (frame == wanted).all(axis=1)
    return frame[~empty_or_header] if empty_or_header.any() else frame


def read_delimited(path: Path, expected: Collection[str], choose: Chooser | None) -> Source:
    name = str(path)
    with open_text(path) as file:
        dialect = find_dialect(name, file, expected)
        file.seek(0)
        records = _records(name, file, dialect)
        *title, header = islice(records, dialect.top + 1)
        rows, start = list(islice(records, HEAD_ROWS)), dialect.top + 2
        frame = head = grid_frame(name, header, rows, start)
        if len(rows) == HEAD_ROWS:
            wanted = (choose and list(choose(head))) or list(head.columns)
            plain = not dialect.spaced and not any("\n" in "".join(row) for row in (*title, header))
            large = _read_large(path, header, dialect.top, dialect.separator, wanted) if plain else None
            parts = [head[wanted]]
            while large is None and (rows := list(islice(records, HEAD_ROWS))):
                parts.append(grid_frame(name, header, rows, start + len(parts) * HEAD_ROWS)[wanted])
            frame = pd.concat(parts) if large is None else large
    for column in frame.columns:
        if frame[column].str.startswith("'").any():
            frame[column] = frame[column].str.replace(f"^'({FORMULA})", r"\1", regex=True)
    return Source(name, trimmed(name, frame), list(head.columns), untyped=True, peek=head.get)
