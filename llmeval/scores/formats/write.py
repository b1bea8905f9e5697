"""Write tables, whole or not at all."""

import csv
import gzip
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.databases import refuse_database
from llmeval.errors import InputError
from llmeval.scores.formats.columnar import is_zipped
from llmeval.scores.formats.files import format_of
from llmeval.scores.formats.grids import FORMULA
from llmeval.scores.formats.workbooks import write_workbook
from llmeval.scores.values import NUMBER, as_text, cell_text, plain_rows


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete and on disk."""
    refuse_database(path)
    target = path.expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            if is_zipped(path):
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
                    yield cast(IO[bytes], zipped)
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    finally:
        if draft.exists():
            draft.unlink()


def write_table(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a table in the format of the path's suffix. A failure leaves an existing file as it was.

    No cell runs as a formula: xlsx marks text as text, and in CSV and TSV such a cell gets a leading
    apostrophe, which our readers take off.

    >>> write_table(pd.DataFrame({"item": ["007"], "label": [1.0]}), "scores.csv")  # doctest: +SKIP
    """
    path = Path(path)
    kind = format_of(path)
    with replacing(path) as file:
        if kind == "parquet":
            _write_parquet(table, file)
        elif kind == "xlsx":
            write_workbook(table, file, path)
        elif kind in ("json", "jsonl"):
            names = [str(name) for name in table]
            write_records(
                (dict(zip(names, row, strict=True)) for row in plain_rows(table)), file, kind == "jsonl"
            )
        else:
            _write_delimited(table, file, "," if kind == "csv" else "\t")


def _write_parquet(table: pd.DataFrame, file: IO[bytes]) -> None:
    table = table.copy(deep=False)
    for name in table.columns[table.dtypes == np.dtype(object)]:
        try:
            storable = "struct<>" not in str(pa.array(table[name], from_pandas=True).type)
        except (pa.ArrowException, OverflowError, UnicodeError):
            storable = False
        if not storable:
            table[name] = as_text(table[name])
    table.to_parquet(file, index=False)


def _escape_formulas(text: pd.Series) -> pd.Series:
    risky = text.str.match(FORMULA) & ~text.str.fullmatch(NUMBER)
    return text.mask(risky, "'" + text) if risky.any() else text


def _write_delimited(table: pd.DataFrame, file: IO[bytes], separator: str) -> None:
    texts = {
        name: _escape_formulas(as_text(table[name])) for name in table if table[name].dtype.kind not in "fiub"
    }
    safe = pd.DataFrame({name: texts.get(name, table[name]) for name in table}, copy=False)
    # A spreadsheet set to another separator would split an unquoted cell, and could start a formula there.
    splits = any(text.str.contains("[,;\t]" + FORMULA).any() for text in texts.values())
    plain = all(text.str.isascii()[text.notna()].all() for text in texts.values())
    safe.to_csv(
        file,
        sep=separator,
        header=_escape_formulas(as_text(table.columns.to_series())).tolist(),
        index=False,
        # Excel reads UTF-8 only after a byte order mark.
        encoding="utf-8" if plain else "utf-8-sig",
        quoting=csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL,
        lineterminator="\r\n",
    )


def _plain(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell_text(cell)


def write_records(records: Iterable[Any], file: IO[bytes], lines: bool) -> None:
    """Write JSON Lines, or else an indented JSON list."""
    encode = json.JSONEncoder(ensure_ascii=False, default=_plain, indent=None if lines else 2).encode
    text = "\n".join(map(encode, records)) if lines else encode(list(records))
    file.write(f"{text}\n".encode(errors="backslashreplace"))
