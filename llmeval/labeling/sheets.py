"""Sheets on which people label responses, blind to the model and the judge."""

import hashlib
import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.labeling import label_studio
from llmeval.scores.clean import clean_ids
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import format_of, from_frame, open_table
from llmeval.scores.formats.workbooks import EXCEL_CELL
from llmeval.scores.formats.write import write_table
from llmeval.scores.schema import RESPONSES, ROW_KEY, folded, question_hash
from llmeval.scores.source import Source, TableLike
from llmeval.scores.values import as_text, read_numbers

_KEY = r"k[0-9a-f]{16}"
_SHOWN = ("prompt", "question", "reference", *RESPONSES)
# Excel counts some characters twice.
_PART = EXCEL_CELL // 2

notes = logging.getLogger("llmeval")


def require_items(table: pd.DataFrame) -> None:
    if "item" not in table.columns:
        raise InputError(
            "Labels find their rows by item, and the table has none. Add one, or pass --item-column."
        )


def row_keys(table: pd.DataFrame) -> pd.Series:
    """An opaque key for each row, from its task, item, model, sample and opponent.

    It starts with a letter, so no spreadsheet takes it for a number or a date.

    >>> row_keys(pd.DataFrame({"item": [1, "1.0"], "model": "new"})).nunique()
    1
    """
    source = from_frame(table)
    source.frame = source.frame.filter(ROW_KEY)
    clean_ids(source)
    ids = source.frame
    require_items(ids)
    usual = dict.fromkeys(ROW_KEY, "") | {"sample": "0", "model": "model"}
    parts = [
        as_text(ids[name]).fillna("").tolist() if name in ids.columns else [usual[name]] * len(ids)
        for name in ROW_KEY
    ]
    keys = [
        "k" + hashlib.blake2b("\x1f".join(row).encode(), digest_size=8).hexdigest()
        for row in zip(*parts, strict=True)
    ]
    return pd.Series(keys, table.index, "str", "key")


def response_hashes(rows: pd.DataFrame) -> list[str]:
    """A fingerprint of each row's responses, whatever their white space.

    A sheet carries it after the key, where it outlasts whatever a spreadsheet does to the text.

    >>> len(set(response_hashes(pd.DataFrame({"response": ["It is 4.", "It is 4.\\r\\n", "It is 5."]}))))
    2
    """
    texts = [as_text(cells).fillna("").tolist() for _, cells in rows.reindex(columns=RESPONSES).items()]
    return [question_hash("\0".join(pair))[-8:] for pair in zip(*texts, strict=True)]


def check_sheet_path(path: str | PathLike[str]) -> None:
    """Refuse a path at which writing a sheet would fail, or destroy anything but an unfilled sheet."""
    path = Path(path).expanduser()
    format_of(path)
    if not path.exists() or not path.stat().st_size:
        return
    try:
        sheet = open_sheet(path)
        added = {name.partition("_part_")[0] for name in sheet.header} - {"key", "label", *_SHOWN, *ROW_KEY}
        unfilled = "key" in sheet.frame.columns and sheet.frame.empty and not added
    except InputError:
        unfilled = False
    if not unfilled:
        raise InputError(f"{path} already holds labels or other data. Choose another name for the new sheet.")


def write_sheet(rows: pd.DataFrame, path: str | PathLike[str], seed: int = 0) -> None:
    """Write score-table rows for labeling, in random order: a key, the texts and an empty label.

    A `.json` path gets Label Studio tasks. A file that holds labels is never overwritten.

    >>> write_sheet(rows, "to_label.xlsx")  # doctest: +SKIP
    """
    path = Path(path)
    check_sheet_path(path)
    shown = [name for name in _SHOWN if name in rows.columns and rows[name].notna().any()]
    if "prompt" not in shown or "response" not in shown:
        # Without the texts, the labeler needs the ids to look them up.
        hidden = ("model", "opponent", "sample") if "response" in shown else ()
        ids = [name for name in ROW_KEY if name in rows.columns and name not in hidden]
        shown = [name for name in ids if name == "item" or rows[name].nunique() > 1] + shown
    if "model" in shown:
        notes.warning(f"The table has no response column, so {path} names each row's model and is not blind.")
    keys = row_keys(rows) + "-" + response_hashes(rows) if "response" in shown else row_keys(rows)
    sheet = pd.DataFrame({"key": keys.array} | {name: as_text(rows[name]).fillna("").array for name in shown})
    sheet = sheet.drop_duplicates("key").sort_values("key")
    sheet = sheet.iloc[np.random.default_rng(seed).permutation(len(sheet))]
    # An item's rows stay together, so that half of a sheet holds whole pairs.
    item = rows.filter(["task", "item"]).iloc[sheet.index]
    number = item.groupby(list(item.columns), sort=False).ngroup().to_numpy()
    places = np.random.default_rng([seed, 1]).permutation(len(sheet))
    sheet = sheet.iloc[np.argsort(places[number], kind="stable")]
    kind = format_of(path)
    if kind == "json":
        write_table(pd.DataFrame({"data": sheet.to_dict("records")}), path)
    else:
        write_table((_split_long_texts(sheet) if kind == "xlsx" else sheet).assign(label=np.nan), path)


def _split_long_texts(sheet: pd.DataFrame) -> pd.DataFrame:
    """Continue a text that is too long for one cell in the next columns."""
    parts = {}
    for name, text in sheet.items():
        for number, start in enumerate(range(0, max([1, *text.str.len()]), _PART), 1):
            parts[f"{name}_part_{number}" if start else name] = text.str.slice(start, start + _PART)
    return pd.DataFrame(parts)


def is_drawn_sheet(frame: pd.DataFrame) -> bool:
    """Whether `write_sheet` made these rows."""
    return "key" in frame.columns and bool(as_text(frame["key"]).str.match(_KEY).any())


def open_sheet(sheet: TableLike, mapped: Mapping[str, str] | None = None) -> Source:
    """The labeled rows of a filled sheet, a plain table or a Label Studio export.

    They have `label`; either `key` and `response_hash`, or `item` and the other ids; and any `response`.
    `mapped` holds the user's names for columns, which the sheet may or may not use.
    """
    mapped = mapped or {}
    source = open_table(sheet, ["key", *mapped.values()])
    if isinstance(sheet, pd.DataFrame):
        source.name = "the sheet"
    controls = label_studio.flatten(source)
    present = {folded(name): name for name in source.frame.columns}
    used = {role: name for role, name in mapped.items() if folded(name) in present}
    if "label" not in used and "label" not in present and controls:
        if len(controls) > 1:
            raise InputError(
                f"{source.name} has several answers a task: {', '.join(controls)}. "
                "Choose with --label-column."
            )
        used["label"] = controls[0]
    Layout(used).apply(source)
    frame = source.frame
    if "key" in present and present["key"] in frame.columns:
        keys = as_text(frame.pop(present["key"])).str.strip().str.lower()
        # Beside an item, a column of that name may be the user's own.
        if "item" not in frame.columns or keys.str.match(_KEY).any():
            frame[["key", "response_hash"]] = keys.str.extract(rf"(?s)^({_KEY}|.*)(?:-(\w+))?$").fillna(
                {0: keys}
            )
    if "label" not in frame.columns:
        raise source.lacks("label", "Give that name to the column of labels.")
    if "key" not in frame.columns and "item" not in frame.columns:
        raise source.lacks("key", "Labels find their rows by the sheet's key, or by item and model.")
    labeled = ~np.isnan(read_numbers(source, "label"))
    ids = (
        ["key", "response_hash"]
        if "key" in frame.columns
        else [name for name in ROW_KEY if name in frame.columns]
    )
    source.frame = frame[labeled].filter([*ids, "label", "response"])
    for name in {"key", "item"}.intersection(ids):
        source.refuse(
            source.frame[name].isna().to_numpy(), name, "a label has no row to go to. Fill this in."
        )
    clean_ids(source)
    return source
