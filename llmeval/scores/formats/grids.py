"""Read CSV, TSV and other grids of cells: find the header, and return every cell as text."""

import codecs
import csv
import gzip
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.arrays import Bools
from llmeval.errors import InputError
from llmeval.scores.formats.columnar import BLOCK_BYTES, byte_stream, is_zipped
from llmeval.scores.formats.limits import CHUNK_BYTES, check_gzip, check_width, reading
from llmeval.scores.schema import ANALYSED, KNOWN, SUMMARY, folded, is_judge_name, standard_name
from llmeval.scores.source import HEAD_ROWS, Chooser, Source

Row = Sequence[str]

# The header is looked for in this many rows, far more than any title takes.
_TITLE_ROWS = 50
# Only the start of a cell can make it a column's name, and folding a long response is slow.
_LONGEST_NAME = 200
# What a spreadsheet would run. The writer puts an apostrophe in front, and the reader takes it off.
FORMULA = r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"
# Rows at the end that are searched for names such as Average.
_SUMMARY_ROWS = 10

notes = logging.getLogger("llmeval")


def open_text(path: Path, encoding: str = "utf-8-sig", newline: str | None = "") -> IO[str]:
    if is_zipped(path):
        check_gzip(path)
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
    check_width(name, len(header))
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
        at
        for at, name in enumerate(standard, 1)
        if name != "label" and (name in ANALYSED or is_judge_name(name))
    ]
    body, numbers = [], []
    for number, row in enumerate(rows, start):
        if row == header or not any(map(str.strip, row)):
            continue
        if len(row) != width:
            if row[0].startswith("#") and len(row) < width:
                continue
            if "".join(row[width:]).strip() or len(row) < max(needed, default=0):
                has_row_names = number == start and len(row) == width + 1
                raise InputError(
                    f"{name}, row {number} has {len(row)} cells, but the header has {width}. "
                    "Give each column one cell, and put quotes around a cell that holds the separator."
                    + (" In R, write with row.names = FALSE." if has_row_names else "")
                )
            row = [*row[:width], *[""] * (width - len(row))]
        body.append(row)
        numbers.append(number)
    frame = pd.DataFrame(body, np.array(numbers, int), names, dtype="str")
    return frame.where(frame != "")


def _summary_rows(column: pd.Series) -> Bools:
    """The last rows with names such as Average, and any such row among items that are numbered."""
    found = np.zeros(len(column), bool)
    numbered = standard_name(column.name) == "item" and any(map(str.isdigit, str(column.iloc[0])))
    if not numbered and not column.tail(_SUMMARY_ROWS).str.fullmatch(SUMMARY).any():
        return found
    named = column.str.fullmatch(SUMMARY).to_numpy(bool)
    if numbered and named.any() and column[~named].dropna().str.contains("[0-9]").all():
        return named
    # A name that comes twice is that of a model or a task.
    found[named] = ~column[named].duplicated(keep=False)
    last: Bools = np.logical_and.accumulate(found[::-1])[::-1]
    return last


def trimmed(name: str, frame: pd.DataFrame, expected: Collection[str]) -> pd.DataFrame:
    """Without a spreadsheet's empty columns and its rows of totals and averages."""
    for column in frame.columns.tolist():
        if column.startswith("unnamed_") and not frame[column].count():
            del frame[column]
    if len(frame) < 2:
        return frame
    summaries = np.zeros(len(frame), bool)
    ids = {"item", *map(folded, expected)}
    for column in [name for at, name in enumerate(frame.columns) if not at or folded(name) in ids]:
        summaries |= _summary_rows(frame[column])
    if summaries.any():
        others = f" ({summaries.sum():,} rows in all)" if summaries.sum() > 1 else ""
        notes.warning(
            f"{name}, row {frame.index[summaries][0]}{others} is a total or an average, and was left out."
        )
        return frame[~summaries]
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
    present = [mark for mark in ",\t;|" if mark in start] or [","]
    separator = max(present, key=lambda mark: header_row(csv.reader(lines, delimiter=mark), expected)[0])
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


def _quotes_are_regular(path: Path, separator: str) -> bool:
    """Whether quotes open and close only at the edges of cells. Arrow would read on after any other."""
    edge = np.zeros(256, bool)
    edge[list(f'{separator}"\r\n'.encode())] = True
    count, before = 0, b"\n"
    with byte_stream(path) as stream:
        chunk = stream.read(CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
        while chunk:
            following = stream.read(CHUNK_BYTES)
            if b'"' in chunk:
                text = np.frombuffer(before + chunk + (following[:1] or b"\n"), np.uint8)
                quotes = np.flatnonzero(text[1:-1] == ord('"')) + 1
                opening, closing = quotes[count % 2 :: 2], quotes[1 - count % 2 :: 2]
                if not (edge[text[opening - 1]].all() and edge[text[closing + 1]].all()):
                    return False
                count += len(quotes)
            chunk, before = following, chunk[-1:]
    return count % 2 == 0


def _by_arrow(path: Path, header: Row, dialect: Dialect, wanted: list[str]) -> Iterator[pd.DataFrame]:
    """The rows of a rectangular file, in batches. A ragged row raises ArrowInvalid."""
    from pyarrow import csv as arrow_csv

    names, start = _column_names(str(path), header), dialect.top + 2
    for batch in arrow_csv.open_csv(
        byte_stream(path),
        arrow_csv.ReadOptions(column_names=names, skip_rows=dialect.top + 1, block_size=BLOCK_BYTES),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator, newlines_in_values=True, ignore_empty_lines=False
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
        ),
    ):
        yield batch.to_pandas().set_axis(pd.RangeIndex(start, start := start + len(batch)))


def _by_python(path: Path, header: Row, dialect: Dialect, wanted: list[str]) -> Iterator[pd.DataFrame]:
    with open_text(path) as file:
        records = islice(_records(str(path), file, dialect), dialect.top + 1, None)
        yield from (piece[wanted] for piece in _pieces(str(path), header, records, dialect.top + 2))


def _pieces(name: str, header: Row, records: Iterator[Row], start: int) -> Iterator[pd.DataFrame]:
    """The records as one or more tables, of which each ends once it has about CHUNK_BYTES of text."""
    rows, size = [], 0
    for row in records:
        rows.append(row)
        size += sum(map(len, row))
        if size > CHUNK_BYTES:
            yield grid_frame(name, header, rows, start)
            rows, size, start = [], 0, start + len(rows)
    yield grid_frame(name, header, rows, start)


def _unescaped(cells: pd.Series) -> pd.Series:
    escaped = cells.str.startswith("'").any()
    return cells.str.replace(f"^'({FORMULA})", r"\1", regex=True) if escaped else cells


def read_delimited(path: Path, expected: Collection[str], choose: Chooser | None) -> Source:
    name = str(path)
    with open_text(path) as file:
        dialect = find_dialect(name, file, expected)
        file.seek(0)
        records = _records(name, file, dialect)
        *title, header = islice(records, dialect.top + 1)
        frame = head = pd.concat(_pieces(name, header, islice(records, HEAD_ROWS), dialect.top + 2))
        has_more = next(records, None) is not None
    read = _by_python
    if has_more:
        wanted = (choose and list(choose(head))) or list(head.columns)
        if head.columns[0].startswith("unnamed_") or "item" not in map(standard_name, wanted):
            # Only the first column would show a row of averages.
            wanted = list(dict.fromkeys([head.columns[0], *wanted]))
        plain = not dialect.spaced and not any("\n" in "".join(row) for row in (*title, header))
        if plain and _quotes_are_regular(path, dialect.separator):
            with suppress(pa.ArrowInvalid):
                frame, read = pd.concat(_by_arrow(path, header, dialect, wanted)), _by_arrow
        if frame is head:
            frame = pd.concat(_by_python(path, header, dialect, wanted))
        empty_or_header = frame.isna().all(axis=1) | (frame == wanted).all(axis=1)
        frame = frame[~empty_or_header] if empty_or_header.any() else frame
    for column in frame.columns:
        frame[column] = _unescaped(frame[column])
    frame = trimmed(name, frame, expected)
    numbers = frame.index

    def stream(column: str) -> Iterator[pd.Series]:
        with reading(path):
            for batch in filter(len, read(path, header, dialect, [column])):
                kept = numbers[numbers.slice_indexer(batch.index[0], batch.index[-1])]
                yield _unescaped(batch[column] if len(kept) == len(batch) else batch[column].loc[kept])

    return Source(name, frame, list(head.columns), untyped=True, stream=stream)
