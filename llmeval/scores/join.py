"""Find the rows that a sheet's labels belong to."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import ROW_KEY
from llmeval.scores.sheets import row_keys
from llmeval.scores.source import Source
from llmeval.scores.values import as_text
from llmeval.text import counted

notes = logging.getLogger("llmeval")


def joined_labels(table: pd.DataFrame, sheets: Sequence[Source], replace: bool = False) -> Floats:
    """The labels of a cleaned table, with those of the sheets added."""
    if "item" not in table.columns:
        raise InputError(
            "Labels find their rows by item, and the table has none. Add one, or pass --item-column."
        )
    keys = row_keys(table) if any("key" in sheet.frame.columns for sheet in sheets) else None
    found = pd.concat(
        [_matches(table, sheet, keys).assign(sheet=number) for number, sheet in enumerate(sheets)],
        ignore_index=True,
    )

    def place(match: int) -> str:
        return sheets[int(found["sheet"].iloc[match])].row(found["line"].iloc[match])

    rows, given = found["row"].to_numpy(), found["label"].to_numpy()
    labels = table["label"].to_numpy(copy=True)
    held = labels[rows]
    labels[rows] = given
    for match in np.flatnonzero(labels[rows] != given)[:1]:
        other = np.flatnonzero((rows == rows[match]) & (given != given[match]))[0]
        raise InputError(
            f"{place(match)} and {place(other)} give conflicting labels, {given[match]:g} and "
            f"{given[other]:g}, to {describe_row(table, rows[match])}. Keep the right one."
        )
    for match in np.flatnonzero(~np.isnan(held) & (held != given) & (not replace))[:1]:
        raise InputError(
            f"{place(match)} gives {describe_row(table, rows[match])} the label {given[match]:g}, "
            "in conflict "
            f"with the table's {held[match]:g}. Correct the sheet, or use add-labels --replace."
        )
    if "label_prob" in table.columns:
        for match in np.flatnonzero(table["label_prob"].to_numpy()[rows] == 0)[:1]:
            raise InputError(
                f"{place(match)} labels {describe_row(table, rows[match])}, which had no chance of being "
                "drawn (its label_prob is 0). Remove the label."
            )
    if "status" in table.columns:
        failed = rows[(table["status"].take(rows) == "failed").to_numpy()]
        if len(failed):
            labels[failed] = np.nan
            notes.warning(
                f"Left out {counted(len(failed), 'label')} of failed requests, which have no response."
            )
    return labels


def _matches(table: pd.DataFrame, sheet: Source, keys: pd.Series | None) -> pd.DataFrame:
    """For each label that has a row: its `line` in the sheet, the `row` in the table and the `label`."""
    ids = [name for name in ROW_KEY if name in table.columns]
    if "key" in sheet.frame.columns:
        on, rows = ["key"], pd.DataFrame({"key": keys})
    else:
        on, rows = [name for name in ids if name in sheet.frame.columns], table[ids]
    for name in sheet.frame.columns.intersection(list(ROW_KEY)).difference(ids):
        if sheet.frame[name].nunique() > 1:
            raise InputError(
                f"{sheet.name} tells its rows apart by {name}, and the table has no such column. "
                "Add it to the table, or remove it from the sheet."
            )
    if sheet.frame.empty:
        notes.warning(f"{sheet.name} holds no labels yet.")
        return pd.DataFrame({"line": np.zeros(0, int), "row": np.zeros(0, int), "label": np.zeros(0)})
    wanted = sheet.frame[on].apply(as_text).assign(line=range(len(sheet.frame)), label=sheet.frame["label"])
    lead = "key" if on == ["key"] else "item"
    near = np.flatnonzero(rows[lead].isin(wanted[lead]))
    found = wanted.merge(
        pd.DataFrame({name: as_text(rows[name].take(near)) for name in rows}).assign(row=near), on=on
    )
    distinct = found.drop_duplicates(["line", *rows.columns])
    for line in distinct["line"][distinct["line"].duplicated()].head(1):
        rivals = distinct[distinct["line"] == line]
        lacking = [name for name in ids if rivals[name].nunique(dropna=False) > 1]
        raise InputError(
            f"{sheet.row(line)} is ambiguous: {describe_row(sheet.frame, line)} fits {len(rivals):,} rows of "
            f"the table. Add {' and '.join(lacking)} to the sheet's columns."
        )
    lost = np.setdiff1d(wanted["line"], found["line"])
    if len(lost):
        examples = "; ".join(
            f"row {sheet.frame.index[line]} ({describe_row(sheet.frame, line) or wanted['key'].iloc[line]})"
            for line in lost[:3]
        )
        report = (
            f"{sheet.name}: no row of the table matches {len(lost):,} of {counted(len(wanted), 'label')}: "
            f"{examples}{'; ...' if len(lost) > 3 else ''}."
        )
        if found.empty:
            start = f", which starts with {describe_row(table, 0)}" if len(table) else ""
            raise InputError(f"{report} Check that the sheet was made for this table{start}.")
        notes.warning(report)
    if on == ["key"] and "response" in table.columns and "response" in sheet.frame.columns:
        _check_responses(sheet, found["line"].to_numpy(), table["response"].take(found["row"].to_numpy()))
    return found[["line", "row", "label"]]


def _check_responses(sheet: Source, lines: Ints, responses: pd.Series) -> None:
    """Refuse a sheet that showed other responses. Only letters count: a spreadsheet may garble the rest."""
    shown, held = (
        as_text(texts)
        .str.slice(0, 2000)
        .str.replace("[^A-Za-z]+", "", regex=True)
        .fillna("")
        .str.slice(0, 200)
        .to_numpy()
        for texts in (sheet.frame["response"].take(lines), responses)
    )
    comparable = np.array([min(len(one), len(other)) >= 12 for one, other in zip(shown, held, strict=True)])
    differing = comparable & (shown != held)
    if 2 * differing.sum() > comparable.sum():
        raise InputError(
            f"{sheet.row(lines[differing.argmax()])} shows another response than the table has for its key, "
            "as do most rows. The sheet belongs to another run, or one of its columns was sorted alone."
        )
