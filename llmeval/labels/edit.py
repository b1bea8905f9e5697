"""Write numbers into cells of the user's own file, and leave the rest of it as it is."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.guard import require_writable
from llmeval.scores.columns import Layout
from llmeval.scores.formats.columnar import open_parquet
from llmeval.scores.formats.files import format_of, read_json
from llmeval.scores.formats.grids import find_dialect, open_text
from llmeval.scores.formats.write import replacing, write_records
from llmeval.scores.schema import ANALYSED, IDS, folded, is_judge_name
from llmeval.scores.values import THOUSANDS, as_text

# By the file's own column names, the numbers to write, indexed by its row numbers.
Changes = Mapping[str, pd.Series]
_DECIMAL = re.compile(r"\s*[+-]?[0-9]*([.,])[0-9]+(?:[eE][+-]?[0-9]+)?\s*%?\s*")
_LIKE_THOUSANDS = re.compile(rf"\s*{THOUSANDS}\s*")


def _as_written(new: pd.Series) -> dict[int, float]:
    """One column's changes for a file of text, in which whole numbers have no decimals."""
    cells = zip(new.index.tolist(), new.astype(float).tolist(), strict=True)
    return {row: int(value) if value.is_integer() else value for row, value in cells}


def edit_cells(path: Path, layout: Layout, changes: Changes) -> None:
    """Rewrite the file once, whole or not at all. A column that it lacks is added at the end.

    >>> edit_cells(Path("scores.csv"), Layout({}), {"label": pd.Series({2: 1, 5: 0.5})})  # doctest: +SKIP
    """
    require_editable(path)
    kind = format_of(path)
    if kind == "parquet":
        _edit_parquet(path, changes)
    elif kind in ("csv", "tsv"):
        _edit_delimited(path, layout, changes)
    else:
        _edit_json(path, changes)


def require_editable(path: Path) -> None:
    require_writable(path)
    kind = format_of(path)
    if kind == "xlsx" or (kind in ("json", "jsonl") and not isinstance(read_json(path)[0], list)):
        raise InputError(
            f"Rewriting {path} could lose what it holds beside the table. Name a new file with --out."
        )


def with_numbers(cells: pd.Series, new: pd.Series) -> pd.Series:
    """A column with new values, in its own type if that can hold them."""
    if cells.dtype.kind in "fiub" or cells.isna().all() or pd.api.types.infer_dtype(cells) == "boolean":
        cells, values = cells.astype(float), new.astype(float)
    else:
        values = pd.Series(_as_written(new), dtype=object)
        if cells.dtype != object:
            cells, values = as_text(cells), as_text(values)
    return cells.mask(cells.index.isin(values.index), values)


def _edit_parquet(path: Path, changes: Changes) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_parquet(path) as file:
        table = file.read()
    index = pd.RangeIndex(1, len(table) + 1)
    for column, new in changes.items():
        at = table.schema.get_field_index(column)
        cells = table[column].to_pandas().set_axis(index) if at >= 0 else pd.Series(np.nan, index)
        filled = pa.array(with_numbers(cells, new))
        table = table.set_column(at, column, filled) if at >= 0 else table.append_column(column, filled)
    if described := table.schema.pandas_metadata:
        # pandas would force the columns back into their old types.
        described["columns"] = [entry for entry in described["columns"] if entry["name"] not in changes]
        table = table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(described)})
    with replacing(path) as out:
        pq.write_table(table, out)


def _edit_delimited(path: Path, layout: Layout, changes: Changes) -> None:
    with open_text(path, "utf-8") as file:
        text = file.read()
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines = io.StringIO(text.removeprefix(mark), newline="").readlines()
    dialect = find_dialect(str(path), lines, layout.expected())
    reader, ahead = dialect.reader(lines), dialect.reader(lines)
    header = next(islice(ahead, dialect.top, None))
    spell = _with_comma if _has_decimal_commas(header, ahead, layout) else str
    names = [cell.strip() for cell in header]
    added = [name for name in changes if name not in names]
    places = [([*names, *added].index(name), _as_written(new)) for name, new in changes.items()]
    changed = set[int]().union(*(new for _, new in places))
    records, start = [mark], 0
    writer = csv.writer(SimpleNamespace(write=records.append), delimiter=dialect.separator)
    for number, row in enumerate(reader, 1):
        record, start = "".join(lines[start : reader.line_num]), reader.line_num
        if number not in changed and not (added and number > dialect.top and len(row) >= len(header)):
            records.append(record)
            continue
        cells = header + added if row == header else row + [""] * (len(header) + len(added) - len(row))
        for at, new in places:
            if number in new:
                cells[at] = spell(new[number])
        writer.writerow(cells)
        # Keep the record's own line ending.
        records[-1] = records[-1].removesuffix("\r\n") + record[len(record.rstrip("\r\n")) :]
    with replacing(path) as out:
        out.write("".join(records).encode())


def _has_decimal_commas(header: Sequence[str], rows: Iterable[Sequence[str]], layout: Layout) -> bool:
    """Whether the first score that plainly has decimals has a comma before them."""
    mapped = (layout.mapped.get("label", "label"), *(layout.judges or ()))
    scores = ANALYSED.difference(IDS, ["sample"]).union(map(folded, mapped))
    places = [at for at, name in enumerate(map(folded, header)) if name in scores or is_judge_name(name)]
    for cell in (row[at] for row in rows for at in places if at < len(row)):
        if (decimal := _DECIMAL.fullmatch(cell)) and not _LIKE_THOUSANDS.fullmatch(cell):
            return decimal[1] == ","
    return False


def _with_comma(number: object) -> str:
    text = str(number).replace(".", ",")
    # 1,125 could be read as a thousand and more.
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def _edit_json(path: Path, changes: Changes) -> None:
    records, numbers = read_json(path)
    written = {column: _as_written(new) for column, new in changes.items()}
    for number, record in zip(numbers or range(1, len(records) + 1), records, strict=True):
        for column, new in written.items():
            if number in new:
                record[column] = new[number]
    with replacing(path) as out:
        write_records(records, out, lines=bool(numbers))
