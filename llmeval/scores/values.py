"""Read cells as people write them: numbers, verdicts, ids and text."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.arrays import Bools, Floats
from llmeval.scores.source import PIECE_ROWS, Source
from llmeval.scores.transcripts import as_json

_TEXT = pd.StringDtype("pyarrow", np.nan)
BLANKS = ("", "-", "–", "—", ".", "\\n", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_RIGHT = "true t yes y pass passed correct right good win won ✓ ✔ ✅ 👍 wahr vrai verdadero"
_WRONG = "false f no n fail failed incorrect wrong bad loss lose lost ✗ ✘ ❌ 👎 falsch faux falso"
_VERDICTS = {
    word: value
    for words, value in ((_RIGHT, 1.0), ("tie draw", 0.5), (_WRONG, 0.0))
    for word in words.split()
}
# In a battle, the row's model is on the left.
_SIDES = dict.fromkeys(["a", "left", "model_a", "model a"], 1.0) | {"tie (bothbad)": 0.5, "both_bad": 0.5}
_SIDES |= dict.fromkeys(["b", "right", "model_b", "model b"], 0.0)
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_LOST_DIGITS = "the id {} has lost digits. Store the ids as text."
# An id that may need tidying: blank, not ASCII, with space around it, or written as a decimal number.
_UNTIDY = r"^$|^[^!-~]|[^!-~]$|[^\x00-\x7f]|\+|\.0+$"
_WHOLE = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
# A spreadsheet shows up to 11 digits unasked, and rounds what is longer.
_ROUNDED_FROM = 1e11
# A column with a longer cell is text, and is not copied to find that out.
_LONGEST_NUMBER = 1000
_WIDE_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")
_SURROGATE = re.compile("[\ud800-\udfff]")


def cell_text(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell if cell.isascii() else _SURROGATE.sub("\ufffd", cell)
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, list | dict):
        return cell_text(json.dumps(cell, ensure_ascii=False, default=str))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if pd.isna(cell) else str(cell)


def attached_text(cell: Any) -> str | None:
    """A transcript or a context as a cell's text. It may hold arrays, or a library's own messages."""
    if isinstance(cell, list | tuple | dict | np.ndarray):
        cell = json.dumps(cell, ensure_ascii=False, default=as_json)
    return cell_text(cell)


def as_text(column: pd.Series, spell: Callable[[Any], str | None] = cell_text) -> pd.Series:
    """The column with dtype `str`, nulls kept. `spell` gives the text of a cell that is an object."""
    if column.dtype == _TEXT:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        names = as_text(column.cat.categories.to_series()).array
        return pd.Series(names.take(column.cat.codes.to_numpy(), allow_fill=True), column.index)
    if column.dtype.kind in "iu":
        return pd.Series(pa.array(column).cast(pa.large_string()), column.index, _TEXT)
    if isinstance(column.dtype, pd.StringDtype):
        return column.astype(_TEXT)
    # In pieces, since Python's copy of a long text can take four times the memory of Arrow's.
    cells = (column.iloc[start : start + PIECE_ROWS].tolist() for start in range(0, len(column), PIECE_ROWS))
    pieces = [pa.array(map(spell, piece), pa.large_string()) for piece in cells]
    return pd.Series(pa.chunked_array(pieces, pa.large_string()), column.index, _TEXT)


def plain_rows(table: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    """The rows as Python values, with None for every null."""
    columns = [table[name].astype(object).where(table[name].notna(), None).tolist() for name in table]
    return zip(*columns, strict=True)


def _floats(text: pd.Series) -> Floats:
    # Arrow rounds correctly, so a number reads back exactly as it was written.
    return np.array(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False))


def _spelled_numbers(cells: pd.Series, battle: bool) -> tuple[Floats, Bools]:
    """The values of a column's distinct cells, and which of them cannot be read."""
    cells = cells.str.normalize("NFKC").str.lower().str.replace("−", "-").str.replace("\ufe0f", "")
    cells = cells.str.strip().str.replace(r"(.)[.!]$", r"\1", regex=True)
    blank = cells.isin(BLANKS).to_numpy()
    percent = cells[~blank].str.endswith("%").all()
    if percent:
        cells = cells.str.removesuffix("%").str.strip()
    for group, point in ((",", r"\."), (r"\.", ","), (r"[ ']", "[.,]?")):
        separated = cells.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+{point}[0-9]*")
        cells = cells.mask(separated, cells.str.replace(group, "", regex=True))
    pointed = cells.str.replace(",", ".")
    numeric = pointed.str.fullmatch(NUMBER).to_numpy()
    commas = numeric & cells.str.contains(",").to_numpy()
    if commas.any():
        # 1,234 is a decimal only beside a cell such as 0,5; and there 1.234 may be a thousand.
        grouped = cells.str.fullmatch(THOUSANDS).to_numpy()
        numeric = numeric & ~(grouped & (~commas if (commas & ~grouped).any() else commas))
    values = _floats(pointed.where(numeric)) / (100 if percent else 1)
    # On a scale of 1 to 5, "yes" is not 1.
    if ((values[numeric] >= 0) & (values[numeric] <= 1)).all():
        # Beside "wrong", the word "right" names no side.
        sides = battle and not cells.isin(["wrong", "incorrect"]).any()
        verdicts = cells.map(_VERDICTS | _SIDES if sides else _VERDICTS).to_numpy(float)
        if not cells.isin(["pass", "passed"]).any() and (numeric | (verdicts > 0)).any():
            # Here "failed" may mean that the judge or the request did.
            verdicts = np.where(cells == "failed", np.nan, verdicts)
        values = np.where(numeric, values, verdicts)
    return values, np.isnan(values) & ~blank


def parse_numbers(column: pd.Series, battle: bool = False) -> tuple[Floats, Bools]:
    """A column's values, NaN where blank or unreadable, and which cells are unreadable."""
    nothing = np.zeros(len(column), bool)
    if column.dtype.kind in "fiub" or pd.api.types.infer_dtype(column) in ("floating", "mixed-integer-float"):
        return column.to_numpy(float, na_value=np.nan), nothing
    text = as_text(column)
    try:
        return _floats(text), nothing
    except pa.ArrowInvalid:
        codes, cells = text.factorize()
        values, unreadable = _spelled_numbers(pd.Series(cells), battle)
        return np.append(values, np.nan)[codes], np.append(unreadable, False)[codes]


def has_battles(frame: pd.DataFrame) -> bool:
    return any(name in frame.columns and frame[name].count() for name in ("opponent", "opponent_response"))


def read_numbers(source: Source, name: str) -> Floats:
    """Turn a column into float64 in place, and return its values."""
    column = source.frame[name]
    values, unreadable = parse_numbers(column, has_battles(source.frame))
    source.refuse(
        unreadable,
        name,
        "cannot read {} as a score. Write a plain number such as 1234.5, or leave the cell empty. "
        "Words such as true/false, yes/no and pass/fail work in a column that runs from 0 to 1.",
    )
    if column.dtype != float:
        source.frame[name] = values
    source.refuse(np.isinf(values), name, "{} is not finite. Write a number, or leave the cell empty.")
    return values


def read_ids(source: Source, name: str) -> pd.Series:
    """Turn a column into ids in place: text, trimmed, with 1.0 as 1. Blank cells become null."""
    column = source.frame[name]
    # Version 1.0 of a model keeps its name.
    numbered = name not in ("model", "opponent")
    if column.dtype.kind == "f":
        values = column.to_numpy(float, na_value=np.nan)
        source.refuse(np.abs(values) >= 2**53, name, _LOST_DIGITS)
        if numbered and (np.isnan(values) | (values == np.rint(values))).all():
            column = column.astype("Int64")
    ids = as_text(column)
    # A few models fill many rows, so their names are checked once each.
    if (ids if numbered else ids.drop_duplicates()).str.contains(_UNTIDY).any():
        ids = ids.str.strip()
        if not ids.dropna().str.isascii().all():
            ids = ids.str.normalize("NFC").str.translate(_WIDE_DIGITS)
        if numbered:
            ids = _without_exponents(source, name, ids).str.replace(_WHOLE, r"\1", regex=True)
        ids = ids.where(ids != "")
    source.frame[name] = ids
    return ids


def _without_exponents(source: Source, name: str, ids: pd.Series) -> pd.Series:
    """Spell out the ids that a spreadsheet has shortened, as in 1.25E+02."""
    shortened = ids.str.fullmatch(r"[0-9](?:\.[0-9]+)?[Ee]\+[0-9]{1,2}").to_numpy(bool)
    if not shortened.any():
        return ids
    values = _floats(ids.where(shortened))
    source.refuse(values >= _ROUNDED_FROM, name, _LOST_DIGITS)
    return ids.mask(shortened, as_text(pd.Series(values, ids.index)))


def natural_type(column: pd.Series) -> pd.Series:
    """A column from a file without types, as numbers or booleans if that keeps its cells apart."""
    if column.dtype == object:
        if pd.api.types.infer_dtype(column) == "string":
            return as_text(column)
        whole = pd.api.types.infer_dtype(column) == "integer" and column.hasnans
        return column if whole else pd.Series(column.tolist(), column.index)
    if column.dtype != _TEXT or not column.count() or column.str.len().max() > _LONGEST_NUMBER:
        return column
    cells = pd.Series(column.dropna().unique())
    if not column.hasnans and cells.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        return pd.Series(pa.array(column).cast(pa.int64()).to_numpy(), column.index)
    if not column.hasnans and cells.str.lower().isin(["true", "false"]).all():
        return column.str.lower() == "true"
    # R and databases write a word for a missing number.
    cells = cells[~cells.str.lower().isin(BLANKS)]
    decimal = cells.str.fullmatch(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+(?:[eE][+-]?[0-9]+)?|[eE][+-][0-9]+)?")
    if len(cells) and decimal.all() and len(np.unique(_floats(cells))) == len(cells):
        return pd.Series(parse_numbers(column)[0], column.index)
    return column


def numbers_in(table: pd.DataFrame, column: str) -> Floats:
    """NaN where a cell holds no number, and throughout if the table lacks the column."""
    return parse_numbers(table[column])[0] if column in table else np.full(len(table), np.nan)


def failed_rows(table: pd.DataFrame) -> Bools:
    """The requests that got no response, in a cleaned table."""
    return (table["status"] == "failed").to_numpy() if "status" in table else np.zeros(len(table), bool)
