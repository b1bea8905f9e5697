"""Sheets on which people label responses, blind to the model and the judge."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.guard import locked, require_replaceable
from llmeval.labels import label_studio
from llmeval.labels.rating import UNNAMED, Show
from llmeval.labels.show import ATTACHED_COLUMNS, BARE, OPPONENT, columns_named, further_columns, main_text
from llmeval.labels.views import VIEW_COLUMNS, attached_in, shown_texts, views_of, with_sides_swapped
from llmeval.scores.clean import clean_ids
from llmeval.scores.columns import Layout
from llmeval.scores.exported import take_settings
from llmeval.scores.formats.files import format_of, from_frame, open_table, table_path
from llmeval.scores.formats.workbooks import EXCEL_CELL
from llmeval.scores.formats.write import write_table
from llmeval.scores.raters import is_criterion_name
from llmeval.scores.schema import RESPONSES, ROW_KEY, folded, question_hash
from llmeval.scores.source import Source, TableLike
from llmeval.scores.transcripts import readable
from llmeval.scores.values import as_text, numbers_in, parse_numbers, read_numbers

_KEY = r"k[0-9a-f]{16}"


class Mark(NamedTuple):
    """What the letter between a line's key and its view's hash says.

    A `shared` line stands for every drawn row with that view, and any other for its own row only. With
    `in_folder`, the record of the draw is in the project's folder, and not in the table's columns.
    """

    show: Show
    shared: bool
    in_folder: bool = False


MARKS = {
    "w": Mark("response", True),
    "a": Mark("answer", True),
    "t": Mark("response", False),
    "s": Mark("answer", False),
    "p": Mark("response", True, in_folder=True),
    "q": Mark("answer", True, in_folder=True),
    # Earlier releases wrote these two.
    "v": Mark(BARE, True),
    "r": Mark(BARE, False),
}
# Before the name of a further column that a sheet shows, which so cannot be taken for a criterion.
ON_SHEET = "shown_"
_ABOUT_RATING = ("rater", "adjudicated", "comment")
# Excel counts some characters twice.
_PART = EXCEL_CELL // 2

notes = logging.getLogger("llmeval")


@dataclass
class Sheet(Source):
    """The labeled rows of a filled sheet, a plain table, a Label Studio export or an earlier run."""

    criteria: list[str] = field(default_factory=list)  # The columns of labels, `label` first.
    path: Path | None = None
    rater: str = UNNAMED  # Who gave the labels that have no name beside them.
    earlier: bool = False  # A score table, whose labels were drawn for itself.
    shortened: bool = False  # A spreadsheet or a reader may have taken its ids for numbers.
    shown: list[str] = field(default_factory=list)  # The folded names of the further columns that it shows.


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
        as_text(ids[name]).fillna("").to_numpy() if name in ids.columns else [usual[name]] * len(ids)
        for name in ROW_KEY
    ]
    keys = [
        "k" + hashlib.blake2b("\x1f".join(row).encode(), digest_size=8).hexdigest()
        for row in zip(*parts, strict=True)
    ]
    return pd.Series(keys, table.index, "str", "key")


def response_hashes(rows: pd.DataFrame) -> list[str]:
    """A fingerprint of each row's responses, whatever their white space.

    Sheets of version 0.1.0 carry it after the key, where today's carry the view's hash.

    >>> len(set(response_hashes(pd.DataFrame({"response": ["It is 4.", "It is 4.\\r\\n", "It is 5."]}))))
    2
    """
    texts = [as_text(cells).fillna("").tolist() for _, cells in rows.reindex(columns=RESPONSES).items()]
    return [question_hash("\0".join(pair))[-8:] for pair in zip(*texts, strict=True)]


def check_sheet_path(path: str | PathLike[str]) -> None:
    """Refuse a path at which writing a sheet would fail, or destroy anything but an unfilled sheet."""
    format_of(Path(path))
    require_replaceable(
        Path(path), "already holds labels or other data. Choose another name for the new sheet.", _is_unfilled
    )


def _is_unfilled(path: Path) -> bool:
    source = open_table(path, ["key"])
    label_studio.flatten(source)
    ours = {"key", "rater", "adjudicated", *VIEW_COLUMNS, *ROW_KEY}
    others = [name for name in source.frame.columns if name.partition("_part_")[0] not in ours]
    others = [name for name in others if not name.startswith(ON_SHEET)]
    return is_drawn_sheet(source.frame) and not source.frame[others].count().any()


def write_sheet(
    rows: pd.DataFrame,
    path: str | PathLike[str],
    seed: int = 0,
    *,
    show: Show = "response",
    criteria: Sequence[str] = (),
    raters: Sequence[str] = (),
    ordered: bool = False,
    adjudicating: bool = False,
    in_folder: bool = False,
    draws_id: str = "",
    reserved: Mapping[int, str] | None = None,
) -> int:
    """Write score-table rows for labeling: a key, the texts and an empty column for each criterion.

    The order is random, unless `ordered` keeps that of the rows. Rows that record their draw get one line for
    each view, and so do rows whose draw is `in_folder`, whose labels `add-labels` keeps out of the table's
    cells. Each key ends with the `draws_id` of the draws that ask. `raters` each get a run of items, but for
    the rows that are `reserved` for one of them, by their places. With `adjudicating`, its labels overrule
    other ratings. A `.json` path gets Label Studio tasks. A file that holds labels is never overwritten.
    Returns its length.

    >>> write_sheet(rows, "to_label.xlsx")  # doctest: +SKIP
    """
    path = Path(path)
    criteria = list(dict.fromkeys(criteria or ["label"]))
    named = [name for name in criteria if name != "label"]
    if taken := [name for name in named if not is_criterion_name(name) or _is_for_reading(name)]:
        raise InputError(f"A criterion cannot be called {taken[0]!r}, which means something else. Rename it.")
    if both := [name for name in named if folded(name) in further_columns(show)]:
        raise InputError(f"--show {both[0]} would tell raters about the labels. Show another column.")
    rows = rows if ordered else rows.iloc[_random_order(rows, seed)]
    views = views_of(rows, show)
    texts = _texts_on_sheet(rows, show, views.swapped)
    keys, shared = row_keys(rows), adjudicating or in_folder or "draw_round" in rows.columns
    if "response" in texts or in_folder or further_columns(show):
        meant = Mark(main_text(show), shared, in_folder)
        mark = next(letter for letter, meaning in MARKS.items() if meaning == meant)
        keys += pd.array([f"-{mark}{view:016x}{draws_id}" for view in views.hashes.tolist()], "str")
    ids = _ids_to_look_up(rows, texts)
    if "model" in ids:
        notes.warning(f"The table has no response column, so {path} names each row's model and is not blind.")
    sheet = pd.DataFrame(
        {"key": keys.array} | {name: as_text(cells).fillna("").array for name, cells in (ids | texts).items()}
    )
    first = ~pd.Series(views.hashes if shared else keys.array).duplicated().to_numpy()
    sheet = sheet[first]
    if raters:
        # A harsh rater then lowers both sides of a comparison alike.
        # With a run each, the rows that a slow rater has not reached do not look skipped.
        item = _item_numbers(rows[first])
        sheet = sheet.assign(rater=np.array(raters)[item * len(raters) // (item.max(initial=0) + 1)])
        sheet["rater"] = pd.Series(reserved or {}, dtype="str").reindex(sheet.index).fillna(sheet["rater"])
    if adjudicating:
        sheet = sheet.assign(adjudicated="yes")
    kind = format_of(path)
    with locked(path):
        check_sheet_path(path)
        if kind == "json":
            write_table(pd.DataFrame({"data": sheet.to_dict("records")}), path)
        else:
            sheet = _split_long_texts(sheet) if kind == "xlsx" else sheet
            write_table(sheet.assign(**dict.fromkeys(criteria, np.nan)), path)
    return len(sheet)


def _item_numbers(rows: pd.DataFrame) -> Ints:
    require_items(rows)
    items = rows.groupby([name for name in ("task", "item") if name in rows], sort=False)
    return np.asarray(items.ngroup(), np.int64)


def _random_order(rows: pd.DataFrame, seed: int) -> Ints:
    """The rows' positions, shuffled by item, so that half of a sheet holds whole pairs."""
    order = np.argsort(row_keys(rows).to_numpy())[np.random.default_rng(seed).permutation(len(rows))]
    places = np.random.default_rng([seed, 1]).permutation(len(rows))
    return order[np.argsort(places[_item_numbers(rows.iloc[order])], kind="stable")]


def _texts_on_sheet(rows: pd.DataFrame, show: Show, swapped: Bools) -> dict[str, pd.Series]:
    texts = as_read(with_sides_swapped(shown_texts(rows, show), swapped), show)
    if "question" not in rows.columns:
        texts = texts.rename(columns={"question": "prompt"})
    # That a context is empty is something to see.
    return {name: texts[name] for name in texts.columns if texts[name].notna().any() or _is_for_reading(name)}


def as_read(texts: pd.DataFrame, show: Show) -> pd.DataFrame:
    """Shown texts as a sheet has them: transcripts and contexts in plain text, and further columns marked."""
    attached = [name for name in texts.columns if name in ATTACHED_COLUMNS]
    plain = texts.assign(**{name: readable_cells(name, texts[name]) for name in attached})
    further = columns_named(texts, further_columns(show))
    return plain.rename(columns={own: ON_SHEET + name for name, own in further.items()})


def readable_cells(name: str, cells: pd.Series) -> pd.Series:
    """A column of transcripts or contexts in plain text."""
    return as_text(as_text(cells).map(partial(readable, name.removeprefix(OPPONENT)), na_action="ignore"))


def _is_for_reading(name: str) -> bool:
    """Whether a sheet has a transcript, a context or a further column under this name."""
    return folded(name) in ATTACHED_COLUMNS or folded(name).startswith(ON_SHEET)


def _ids_to_look_up(rows: pd.DataFrame, texts: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
    """The columns of ids that a labeler needs where the sheet lacks the texts."""
    if "response" in texts and ("prompt" in texts or "question" in texts):
        return {}
    hidden = ("model", "opponent", "sample") if "response" in texts else ()
    ids = [name for name in ROW_KEY if name in rows.columns and name not in hidden]
    return {name: rows[name] for name in ids if name == "item" or rows[name].nunique() > 1}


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


def is_score_table(frame: pd.DataFrame) -> bool:
    """Whether these rows are a run's, or all that `select` drew from, and so no sheet."""
    undrawn = (numbers_in(frame, "draw_round") == 0).any()
    return not is_drawn_sheet(frame) and bool("run_label" in frame.columns or undrawn)


def open_sheet(given: TableLike, mapped: Mapping[str, str] | None = None) -> Sheet:
    """Read the rows that have a label.

    They have the criteria; either `key` and `response_hash`, or `item` and the other ids; and any texts,
    `rater`, `adjudicated` and `comment`. `mapped` holds the user's names for columns, which the sheet may or
    may not use. An earlier table keeps all its rows and columns.
    """
    mapped = mapped or {}
    sheet = Sheet(**vars(open_table(given, ["key", *mapped.values()])))
    if isinstance(given, pd.DataFrame):
        sheet.name = "the sheet"
    else:
        sheet.path = table_path(given)
    controls = label_studio.flatten(sheet)
    texts = _columns_for_reading(sheet.frame)
    controls = controls and [name for name in controls if name not in texts]
    whole = [name for name in texts if not re.search(r"_part_\d+$", name)]
    sheet.shown = [folded(name).removeprefix(ON_SHEET) for name in whole if name.startswith(ON_SHEET)]
    take_settings(sheet)
    present = {folded(name): name for name in sheet.frame.columns}
    used = {role: name for role, name in mapped.items() if folded(name) in present}
    if "label" not in used and "label" not in present and controls is not None and len(controls) == 1:
        used["label"] = controls[0]
    Layout(used).apply(sheet)
    frame = sheet.frame
    if "key" in present and present["key"] in frame.columns:
        keys = as_text(frame.pop(present["key"])).str.strip().str.lower()
        # Beside an item, a column of that name may be the user's own.
        if "item" not in frame.columns or keys.str.match(_KEY).any():
            parts = keys.str.extract(rf"(?s)^({_KEY}|.*)(?:-(\w+))?$")
            frame[["key", "response_hash"]] = parts.fillna({0: keys})
    if "comment" in present and present["comment"] in frame.columns:
        frame["comment"] = frame.pop(present["comment"])
    sheet.earlier = "response" in frame.columns and is_score_table(frame)
    sheet.criteria = ["label"] if sheet.earlier else _criteria(sheet, controls, texts)
    if "key" not in frame.columns and "item" not in frame.columns:
        raise sheet.lacks("key", "Labels find their rows by the sheet's key, or by item and model.")
    if "label" not in frame.columns:
        frame["label"] = np.nan
    labeled = np.any([~np.isnan(read_numbers(sheet, name)) for name in sheet.criteria], axis=0)
    ids = ["key", "response_hash"] if "key" in frame.columns else [name for name in ROW_KEY if name in frame]
    sheet.shortened = "item" in ids and (sheet.untyped or pd.api.types.infer_dtype(frame["item"]) != "string")
    if not sheet.earlier:
        shown = [name for name in dict.fromkeys([*VIEW_COLUMNS, *whole]) if name not in sheet.criteria]
        sheet.frame = frame[labeled].filter([*ids, *sheet.criteria, *_ABOUT_RATING, *shown])
    for name in {"key", "item"}.intersection(ids):
        sheet.refuse(sheet.frame[name].isna().to_numpy(), name, "a label has no row to go to. Fill this in.")
    clean_ids(sheet)
    return sheet


def _columns_for_reading(frame: pd.DataFrame) -> list[str]:
    """The columns that hold no criterion, even if their cells are numbers.

    On the sheets of earlier releases, which showed no such columns, a criterion may have had their names.
    """
    names = [name for name in map(str, frame.columns) if _is_for_reading(name)]
    if not is_drawn_sheet(frame):
        return [name for name in names if name in attached_in(frame)]
    letters = as_text(frame["key"]).str.extract(rf"{_KEY}-(\w)\w{{16}}", expand=False)
    return [] if all(MARKS.get(letter, MARKS["t"]).show == BARE for letter in letters.unique()) else names


def _criteria(sheet: Sheet, controls: Sequence[str] | None, texts: Sequence[str]) -> list[str]:
    """`label`, and the further columns that hold scores. On a sheet of ours, those may have some typos."""
    frame, keyed = sheet.frame, "key" in sheet.frame.columns
    unlabeled = frame["label"].isna() if "label" in frame.columns else pd.Series(False, frame.index)
    # In a copy of a table with a few labels, numbers on the unlabeled rows are data, such as a cost.
    sparse = not keyed and 0.5 < unlabeled.mean() < 1
    further = []
    for name in filter(is_criterion_name, frame.columns if controls is None else controls):
        is_text = name in texts or name not in frame.columns
        if not is_text and not (sparse and frame[name][unlabeled].notna().mean() > 0.5):
            values, unreadable = parse_numbers(frame[name])
            readable = np.count_nonzero(~np.isnan(values))
            allowed = readable if keyed else 0
            if unreadable.sum() <= allowed and (readable or "label" not in frame.columns):
                further.append(name)
    # One column of scores in a plain table is more likely the label under another name.
    if "label" not in frame.columns and len(further) < (1 if keyed else 2):
        raise sheet.lacks("label", "Give that name to the column of labels, or name it with --label-column.")
    return ["label", *further]
