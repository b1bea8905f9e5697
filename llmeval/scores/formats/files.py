"""Open a table in any format, without interpreting its columns."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from llmeval.databases import is_database
from llmeval.errors import InputError
from llmeval.scores.formats.columnar import is_zipped, read_parquet, read_uniform_lines
from llmeval.scores.formats.grids import open_text, read_delimited
from llmeval.scores.formats.limits import check_width, reading
from llmeval.scores.formats.workbooks import read_workbook
from llmeval.scores.schema import standard_name
from llmeval.scores.source import HEAD_ROWS, PIECE_ROWS, Chooser, Source, TableLike
from llmeval.scores.transcripts import ATTACHED
from llmeval.scores.values import as_text, cell_text

RUN_TABLE, RUN_STORE = "scores.parquet", "run.sqlite"
Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".txt": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
}


def bare_path(path: Path) -> Path:
    return path.with_suffix("") if is_zipped(path) else path


def format_of(path: Path) -> Format:
    suffix = bare_path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(
            f"Cannot tell the format of {path}. Use a .csv, .tsv, .json, .jsonl, .parquet or .xlsx file."
        )
    return _FORMATS[suffix]


def table_path(source: object) -> Path:
    """The file that a source names: a run's folder stands for its table."""
    if not isinstance(source, str | PathLike):
        raise InputError(f"A table is a path or a pandas DataFrame, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path / RUN_TABLE if (path / RUN_TABLE).is_file() else path


def parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files that make up a folder's table, in the order of their numbers."""
    if (folder / "_delta_log").exists() or any(folder.glob("metadata/*.metadata.json")):
        raise InputError(
            f"{folder} is a Delta or Iceberg table, whose files include deleted rows. Export it as Parquet."
        )
    parts = [
        path
        for path in folder.rglob("*")
        if _FORMATS.get(path.suffix.lower()) == "parquet"
        and path.is_file()
        and not is_database(path)
        and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    ]
    if any(path.name == RUN_TABLE and "=" not in path.parent.name for path in parts):
        raise InputError(f"{folder} holds the folders of runs. Name each of those that you want.")
    return sorted(parts, key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(path)))


def read_json(path: Path) -> tuple[Any, list[int] | None]:
    """A JSON document; or the records of a JSON Lines file, with their line numbers."""
    with reading(path), open_text(path, newline=None) as file:
        text = file.read()
        if not text.strip():
            raise InputError(f"{path} is empty. It needs a record for each response.")
        try:
            return json.loads(text), None
        except ValueError as error:
            if not str(error).startswith("Extra data") and format_of(path) == "json":
                raise InputError(f"{path} is not valid JSON: {error}. Mend it or export it again.") from None
    records = dict(_numbered_records(path))
    return list(records.values()), list(records)


def _numbered_records(path: Path) -> Iterator[tuple[int, Any]]:
    with reading(path), open_text(path, newline=None) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    yield number, json.loads(line)
                except ValueError as error:
                    problem = getattr(error, "msg", error)
                    raise InputError(
                        f"{path}, line {number} is not valid JSON: {problem}. Mend or remove it."
                    ) from None


def _records_in(document: dict[str, Any]) -> list[Any]:
    """The rows of an object: one that wraps them, one of pandas' layouts, or else a single row."""
    match document:
        case {"columns": [*names], "data": [*rows]} if _all(str, names) and _all(list, rows):
            return [dict(zip(names, row, strict=False)) for row in rows]
    values = list(document.values())
    wrapped = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(wrapped) == 1 and not {"label", "response"} & document.keys():
        return wrapped[0]
    if _all(dict, values) or (_all(list, values) and len(set(map(len, values))) == 1):
        return pd.DataFrame(document, dtype=object).to_dict("records")
    return [document]


def _all(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)


def from_json(path: Path, document: Any, numbers: list[int] | None = None) -> Source:
    """A table from records, from an object that wraps them, or from an object of columns."""
    if isinstance(document, dict):
        document = [document] if format_of(path) == "jsonl" else _records_in(document)
    if not isinstance(document, list):
        raise InputError(f"{path} holds no table. It needs a list with an object for each response.")
    index = pd.Index(numbers) if numbers else pd.RangeIndex(1, len(document) + 1)
    for number, record in zip(index, document, strict=True):
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {number} is not an object. Write each row as {{...}}.")
    check_width(str(path), len(set().union(*document)))
    frame = pd.DataFrame(document, index, dtype=object).rename(columns=cell_text)
    return Source(str(path), frame.where(frame.notna(), None), list(frame.columns))


def from_frame(frame: pd.DataFrame, name: str = "the table") -> Source:
    frame, metric = frame.copy(deep=False), frame.attrs.get("metric")
    settings = {
        key: frame.attrs[key] for key in ("criteria", "design") if isinstance(frame.attrs.get(key), dict)
    }
    frame.attrs = {}  # pandas would copy them at every step
    # `set_index("item")` moves a column; it does not remove it.
    indexed = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if indexed:
        frame = frame.reset_index(indexed)
    header = [str(column) for column in frame.columns.tolist()]
    if len(set(header)) < len(header):
        twice = next(column for column in header if header.count(column) > 1)
        raise InputError(f"{name} has two columns named {twice!r}. Rename or remove one.")
    if frame.columns.dtype != "str":
        frame.columns = pd.Index(header)
    return Source(name, frame, header, metric=metric, settings=settings)


def first_records(path: Path, count: int) -> list[Any]:
    """The start of a JSON Lines file, as far as it is valid."""
    records = []
    with reading(path), open_text(path, newline=None) as file, suppress(json.JSONDecodeError):
        for line in islice(file, count):
            records.append(json.loads(line))
    return records


def _read_lines(path: Path, choose: Chooser | None) -> Source:
    if len(first_records(path, 2)) < 2:  # It may be one document.
        return from_json(path, *read_json(path))
    pieces = _pieces(path, lists_as_text=choose is not None)
    frames = list(islice(pieces, HEAD_ROWS // PIECE_ROWS))
    has_long_start = sum(map(len, frames)) == frames[-1].index[-1] == HEAD_ROWS
    if has_long_start and (large := read_uniform_lines(path, pd.concat(frames), choose)):
        return large
    frame = pd.concat([*frames, *pieces])
    check_width(str(path), len(frame.columns))
    objects = frame.columns[frame.dtypes == np.dtype(object)]
    frame[objects] = frame[objects].where(frame[objects].notna(), None)
    return Source(str(path), frame, list(frame.columns))


def _pieces(path: Path, lists_as_text: bool) -> Iterator[pd.DataFrame]:
    """The rows of a JSON Lines file. As objects, transcripts would take several times the file's size."""
    lines = _numbered_records(path)
    while records := dict(islice(lines, PIECE_ROWS)):
        frame = from_json(path, list(records.values()), list(records)).frame
        for name in frame.columns if lists_as_text else ():
            if standard_name(name) in ATTACHED and any(isinstance(cell, list) for cell in frame[name]):
                # Without the copy, the other columns would keep the lists alive, as they share one array.
                frame = frame.assign(**{name: as_text(frame[name])}).copy()
        yield frame


def open_table(source: TableLike, expected: Collection[str] = (), choose: Chooser | None = None) -> Source:
    """Open a table. `expected` names columns that help to find the header; `choose` may save reading some.

    With `choose`, the table is one of responses, and its transcripts and contexts may come as text.
    """
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    path = table_path(source)
    if path.is_dir():
        if not (parts := parquet_parts(path)):
            raise InputError(f"{path} is a folder without a {RUN_TABLE}. Name the files in it.")
        with reading(path):
            return read_parquet(path, choose, parts)
    kind = format_of(path)
    with reading(path):
        if not path.stat().st_size:
            raise InputError(f"{path} is empty. It needs a row for each response.")
        if kind == "json":
            return from_json(path, *read_json(path))
        if kind == "jsonl":
            return _read_lines(path, choose)
        if kind == "parquet":
            return read_parquet(path, choose)
        return read_workbook(path, expected) if kind == "xlsx" else read_delimited(path, expected, choose)
