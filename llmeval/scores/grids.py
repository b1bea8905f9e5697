"""Read CSV, TSV and xlsx files: find the header, and return every cell as text."""

import csv
import gzip
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd
import pyarrow as pa

from llmeval.errors import InputError
from llmeval.scores.schema import ANALYSED, KNOWN, folded, is_judge_name, standard_name
from llmeval.scores.source import Source
from llmeval.scores.values import cell_text

# Given a file's first rows, the columns worth reading.
Chooser = Callable[[pd.DataFrame], Collection[str]]
Row = Sequence[str]

HEAD_ROWS = 5000
_TITLE_ROWS = 50
# What a spreadsheet would run. The writer puts an apostrophe in front, and the reader takes it off.
FORMULA = r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"

notes = logging.getLogger("llmeval")


def open_text(path: Path, encoding: str = "utf-8-sig") -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, newline="")


def _header_row(rows: Iterable[Row], expected: Collection[str]) -> tuple[tuple[int, int], int]:
    """How much the best row looks like a header, and its position."""
    names = KNOWN | {folded(name) for name in expected}
    best, position = (0, 0), 0
    for number, row in enumerate(islice(rows, _TITLE_ROWS)):
        cells = {folded(cell[:200]) for cell in row} - {""}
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


def _frame(name: str, rows: list[Row], top: int) -> pd.DataFrame:
    """The rows below the header, which is at position `top`."""
    header = rows[top]
    names, width = _column_names(name, header), len(header)
    # Trailing cells may be left out only where no other value can have slid into their place.
    standard = [standard_name(column) for column in names]
    needed = [
        at for at, it in enumerate(standard, 1) if it != "label" and (it in ANALYSED or is_judge_name(it))
    ]
    body, numbers = [], []
    for number, row in enumerate(rows[top + 1 :], top + 2):
        if row == header or not "".join(row).strip():
            continue
        if len(row) != width:
            if row[0].startswith("#") and len(row) < width:
                continue
            if "".join(row[width:]).strip() or len(row) < max(needed, default=0):
                raise InputError(
                    f"{name}, row {number} has {len(row)} cells, but the header has {width}. "
                    "Give each column one cell, and put quotes around a cell that holds the separator."
                )
            row = [*row[:width], *[""] * (width - len(row))]
        body.append(row)
        numbers.append(number)
    cells = zip(*body, strict=True) if body else [()] * width
    frame = pd.DataFrame(
        {column: pd.array(values, "str") for column, values in zip(names, cells, strict=True)}
    )
    frame.index = pd.Index(numbers)
    unnamed = [column for column, cell in zip(names, header, strict=True) if not cell.strip()]
    return frame.where(frame != "").drop(
        columns=[it for it in unnamed if (frame[it].str.strip() == "").all()]
    )


def _without_total(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    first = frame.iloc[-2:, 0].fillna("").map(folded).tolist() if frame.size else []
    if (
        len(first) == 2
        and first[0] != first[1]
        and first[1].rstrip(":") in ("total", "totals", "grand_total")
    ):
        notes.warning(f"{name}, row {frame.index[-1]} is a total, and was left out.")
        return frame.iloc[:-1]
    return frame


class Dialect(NamedTuple):
    separator: str
    top: int  # The position of the header.
    spaced: bool  # A space follows each separator.


def find_dialect(name: str, text: Iterable[str], expected: Collection[str]) -> Dialect:
    csv.field_size_limit(2**31 - 1)
    lines = list(islice(text, _TITLE_ROWS))
    if not "".join(lines).strip():
        raise InputError(f"{name} is empty. It needs a header, and a row for each response.")
    separator = max(",\t;|", key=lambda it: _header_row(csv.reader(lines, delimiter=it), expected)[0])
    rows = list(csv.reader(lines, delimiter=separator))
    top = _header_row(rows, expected)[1]
    return Dialect(separator, top, any(cell.startswith(" ") for cell in rows[top][1:]))


def _records(name: str, lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    number = 1
    try:
        for row in csv.reader(
            lines, delimiter=dialect.separator, skipinitialspace=dialect.spaced, strict=True
        ):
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
            pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None),
            arrow_csv.ReadOptions(column_names=names, skip_rows=top + 1, block_size=1 << 24),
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
    # An empty row or a repeated header needs a look at every column.
    odd = frame.isna().all(axis=1).any() or (frame[wanted[0]] == wanted[0]).any()
    return None if odd else frame


def read_delimited(path: Path, expected: Collection[str], choose: Chooser | None) -> Source:
    name = str(path)
    with open_text(path) as file:
        separator, top, spaced = dialect = find_dialect(name, file, expected)
        file.seek(0)
        records = _records(name, file, dialect)
        rows = list(islice(records, HEAD_ROWS))
        frame = _frame(name, rows, top)
        header = list(frame.columns)
        if len(rows) == HEAD_ROWS:
            wanted = (choose and list(choose(frame))) or header
            plain = not spaced and all(rows[top]) and not any("\n" in "".join(row) for row in rows[: top + 1])
            large = _read_large(path, rows[top], top, separator, wanted) if plain else None
            frame = _frame(name, [*rows, *records], top) if large is None else large
    for column in frame.columns:
        if frame[column].str.startswith("'").any():
            frame[column] = frame[column].str.replace(f"^'({FORMULA})", r"\1", regex=True)
    return Source(name, _without_total(name, frame), header, untyped=True)


def read_workbook(path: Path, expected: Collection[str]) -> Source:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    sheets: dict[str, list[Row]] = {}
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # type: ignore[attr-defined]
            rows = [
                [cell_text(unescape(it) if isinstance(it, str) else it) or "" for it in row]
                for row in sheet.values
            ]
            width = max(map(len, rows), default=0)
            if any(map(any, rows)):
                sheets[sheet.title] = [row + [""] * (width - len(row)) for row in rows]
    if not sheets:
        raise InputError(f"{path} is empty. It needs a header, and a row for each response.")
    found = {title: _header_row(rows, expected) for title, rows in sheets.items()}
    most = max(score[0] for score, _ in found.values())
    titles = [title for title, (score, _) in found.items() if score[0] == most]
    if most and len(titles) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(titles)}. Save each as a file."
        )
    frame = _frame(str(path), sheets[titles[0]], found[titles[0]][1])
    return Source(str(path), _without_total(str(path), frame), list(frame.columns), untyped=True)
