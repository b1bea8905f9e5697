"""Put labels into the user's own file, and leave the rest of it as it is."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.columnar import open_parquet
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.files import format_of, open_table, read_json, table_path
from llmeval.scores.grids import find_dialect, open_text
from llmeval.scores.join import joined_labels
from llmeval.scores.read import prepare
from llmeval.scores.schema import KNOWN, standard_name
from llmeval.scores.sheets import open_sheet
from llmeval.scores.source import Source
from llmeval.scores.values import as_text, natural_type
from llmeval.scores.write import replacing, write_table


def amend_labels(
    path: Path, sheets: Sequence[Path], layout: Layout, out: Path | None = None, replace: bool = False
) -> tuple[int, int, Path]:
    """Write the table with the sheets' labels, over itself or to `out`.

    Returns the number of labels that changed, the number there are now, and the file.
    """
    path = table_path(path)
    target = path if out is None else out.expanduser()
    if any(target.resolve() == sheet.resolve() for sheet in sheets):
        raise InputError(f"{target} is one of the sheets. Choose another file for --out.")
    opened = [open_sheet(sheet, layout.mapped) for sheet in sheets]
    sources, from_logs = prepare([path], layout, opened)
    rows, column = sources[0].frame, sources[0].written_as.get("label", "label")
    # Combining checks the rows against each other; a plain table then keeps even its duplicates.
    combined = combine(sources)
    table = combined if from_logs else rows
    labels = joined_labels(table, opened, replace)
    changed = ~np.isnan(labels) & (labels != table["label"].to_numpy())
    new = {
        row: int(it) if it.is_integer() else it
        for row, it in zip(table.index[changed], labels[changed].tolist(), strict=True)
    }
    in_place = target.resolve() == path.resolve()
    if from_logs and in_place:
        raise InputError(f"{path} is another tool's log, and stays as it is. Name a new table with --out.")
    if from_logs:
        write_table(table.assign(label=labels), target)
    elif not in_place:
        write_table(
            _relabeled(open_table(path, layout.expected()), column, new, rows["model"], target), target
        )
    elif new:
        _edit(path, layout, column, new)
    return len(new), int(np.count_nonzero(~np.isnan(labels))), target


def _with_labels(cells: pd.Series, new: Mapping[int, float]) -> pd.Series:
    """A label column with new values, in its own type if that can hold them."""
    values = pd.Series(new, dtype=object)
    if cells.dtype.kind in "fiub" or cells.isna().all() or pd.api.types.infer_dtype(cells) == "boolean":
        cells, values = cells.astype(float), values.astype(float)
    elif cells.dtype != object:
        cells, values = as_text(cells), as_text(values)
    return cells.mask(cells.index.isin(values.index), values)


def _relabeled(
    source: Source, column: str, new: Mapping[int, float], models: pd.Series, target: Path
) -> pd.DataFrame:
    frame = source.frame
    frame[column] = _with_labels(frame.get(column, pd.Series(np.nan, frame.index)), new)
    if format_of(target) not in ("csv", "tsv"):
        for name in frame.columns:
            if source.untyped and (name == column or standard_name(name) not in KNOWN):
                frame[name] = natural_type(frame[name])
    # A model named after its file must keep that name in another.
    if models.nunique() == 1 and "model" not in map(standard_name, frame.columns):
        frame["model"] = models
    return frame


def _edit(path: Path, layout: Layout, column: str, new: Mapping[int, float]) -> None:
    kind = format_of(path)
    if kind == "parquet":
        _edit_parquet(path, column, new)
    elif kind in ("csv", "tsv"):
        _edit_delimited(path, layout, column, new)
    elif kind == "xlsx" or not _edit_json(path, column, new):
        raise InputError(
            f"Rewriting {path} could lose what it holds beside the table. Name a new file with --out."
        )


def _edit_parquet(path: Path, column: str, new: Mapping[int, float]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_parquet(path) as file:
        table = file.read()
    index, at = pd.RangeIndex(1, len(table) + 1), table.schema.get_field_index(column)
    cells = table[column].to_pandas().set_axis(index) if at >= 0 else pd.Series(np.nan, index)
    labels = pa.array(_with_labels(cells, new))
    table = table.set_column(at, column, labels) if at >= 0 else table.append_column(column, labels)
    if described := table.schema.pandas_metadata:
        # pandas would force the column back into its old type.
        described["columns"] = [it for it in described["columns"] if it["name"] != column]
        table = table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(described)})
    with replacing(path) as out:
        pq.write_table(table, out)


def _edit_delimited(path: Path, layout: Layout, column: str, new: Mapping[int, float]) -> None:
    with open_text(path, "utf-8") as file:
        text = file.read()
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines = io.StringIO(text.removeprefix(mark), newline="").readlines()
    dialect = find_dialect(str(path), lines, layout.expected())
    reader = csv.reader(lines, delimiter=dialect.separator, skipinitialspace=dialect.spaced)
    edited, start, header, at = io.StringIO(mark, newline=""), 0, list[str](), 0
    edited.seek(len(mark))
    writer = csv.writer(edited, delimiter=dialect.separator)
    for number, row in enumerate(reader, 1):
        record, start = "".join(lines[start : reader.line_num]), reader.line_num
        if number == dialect.top + 1:
            header = row
            at = next((at for at, cell in enumerate(row) if cell.strip() == column), len(row))
        if number not in new and not (header and at == len(header) and len(row) >= at):
            edited.write(record)
            continue
        cells = row + [""] * (max(at + 1, len(header)) - len(row))
        cells[at] = column if row == header else str(new.get(number, ""))
        writer.writerow(cells)
        # Keep the record's own line ending.
        edited.seek(edited.tell() - 2)
        edited.truncate()
        edited.write(record[len(record.rstrip("\r\n")) :])
    with replacing(path) as out:
        out.write(edited.getvalue().encode())


def _edit_json(path: Path, column: str, new: Mapping[int, float]) -> bool:
    records, numbers = read_json(path)
    if not isinstance(records, list):
        return False
    for number, record in zip(numbers or range(1, len(records) + 1), records, strict=True):
        if number in new:
            record[column] = new[number]
    texts = (
        [json.dumps(it, ensure_ascii=False) for it in records]
        if numbers
        else [json.dumps(records, ensure_ascii=False, indent=2)]
    )
    with replacing(path) as out:
        out.write("".join(f"{text}\n" for text in texts).encode(errors="backslashreplace"))
    return True
