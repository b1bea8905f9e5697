"""Read and write xlsx files."""

import io
import logging
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.formats.columnar import byte_stream
from llmeval.scores.formats.grids import Row, grid_frame, header_row, trimmed
from llmeval.scores.formats.limits import check_zip
from llmeval.scores.source import Source
from llmeval.scores.values import as_text, cell_text, plain_rows

EXCEL_CELL = 32_767
_EXCEL_ROWS = 1_048_575
# Thirty columns of a full sheet. Reading that many takes minutes, and one far cell can span far more.
_MOST_CELLS = 32_000_000
# Excel keeps 15 digits of a number, so a longer one is written as text.
_EXCEL_INTEGER = 10**15
# Widths of a column, in characters: room for a number, and for a line of text that is easy to read.
_NARROWEST, _WIDEST = 10, 70
# Characters that XML cannot hold, and text that looks like their escape.
_XML_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")

notes = logging.getLogger("llmeval")


def read_workbook(path: Path, expected: Collection[str]) -> Source:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    sheets: dict[str, list[Row]] = {}
    content = io.BytesIO(byte_stream(path).read())
    check_zip(path, ZipFile(content), "save it as .csv")
    try:
        book = load_workbook(content, read_only=True, data_only=True)
    except KeyError:
        raise InputError(f"{path} is not an Excel workbook. Save it as .xlsx or .csv.") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        rows, width = [], 0
        for row in sheet.values:
            rows.append([cell_text(unescape(cell) if isinstance(cell, str) else cell) or "" for cell in row])
            width = max(width, len(row))
            if len(rows) * width > _MOST_CELLS or len(rows) > _EXCEL_ROWS + 1:
                raise InputError(
                    f"{path}: the sheet {sheet.title} spans more than {_MOST_CELLS:,} cells or "
                    f"{_EXCEL_ROWS:,} rows, which is the limit. Delete any far cells, or save it as .csv."
                )
        if any(map(any, rows)):
            sheets[sheet.title] = [row + [""] * (width - len(row)) for row in rows]
    if not sheets:
        raise InputError(f"{path} is empty. It needs a header, and a row for each response.")
    found = {title: header_row(rows, expected) for title, rows in sheets.items()}
    most = max(score[0] for score, _ in found.values())
    titles = [title for title, (score, _) in found.items() if score[0] == most]
    if most and len(titles) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(titles)}. Save each as a file."
        )
    if others := [title for title, (score, _) in found.items() if 0 < score[0] < most]:
        notes.warning(
            f"{path}: read only the sheet {titles[0]}, and not {', '.join(others)}. "
            "To read several, save each as a file."
        )
    grid, top = sheets[titles[0]], found[titles[0]][1]
    frame = grid_frame(str(path), grid[top], grid[top + 1 :], top + 2)
    return Source(str(path), trimmed(str(path), frame, expected), list(frame.columns), untyped=True)


def write_workbook(table: pd.DataFrame, file: IO[bytes], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter

    if len(table) > _EXCEL_ROWS:
        raise InputError(f"{path}: a workbook holds {_EXCEL_ROWS:,} rows at most. Use .parquet or .csv.")
    longest = {name: as_text(table[name]).str.len().max() for name in table if table[name].dtype.kind == "O"}
    name = next((name for name, length in longest.items() if length > EXCEL_CELL), None)
    if name is not None:
        raise InputError(
            f"{path}: column {name!r} has a cell of over {EXCEL_CELL:,} characters, which a workbook "
            "cannot hold. Use .parquet or .jsonl."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")
    sheet.freeze_panes = "A2"
    for position, name in enumerate(table, 1):
        width = max(len(str(name)), longest.get(name, 0)) + 2
        sheet.column_dimensions[get_column_letter(position)].width = min(max(width, _NARROWEST), _WIDEST)
    wrapped = Alignment(wrap_text=True, vertical="top")

    def cell(value: Any) -> Any:
        if (
            value is None
            or isinstance(value, bool)
            or (isinstance(value, int) and abs(value) < _EXCEL_INTEGER)
        ):
            return value
        made = WriteOnlyCell(sheet)
        # openpyxl's own setter would round a number, cut a text and make a formula of "=1".
        if isinstance(value, float) and math.isfinite(value):
            made.data_type, content = "n", repr(value)
        else:
            content = _XML_ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", cell_text(value) or "")
            made.data_type, made.alignment = "s", wrapped
        made._value = content  # type: ignore[attr-defined]
        return made

    sheet.append([cell(str(name)) for name in table])
    for row in plain_rows(table):
        sheet.append([cell(value) for value in row])
    # A zip archive needs to seek, which a gzip stream cannot.
    book.save(buffer := io.BytesIO())
    file.write(buffer.getbuffer())
