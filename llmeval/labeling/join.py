"""Find the rows that a sheet's labels belong to."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats
from llmeval.errors import InputError
from llmeval.labeling.sheets import require_items, response_hashes, row_keys
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import ROW_KEY
from llmeval.scores.source import Source
from llmeval.scores.values import as_text
from llmeval.text import counted

# Short texts that a spreadsheet turns into neither a date nor another number.
_LEFT_ALONE = "[A-Za-z]|0|-?[1-9][0-9]{0,8}"
# Four letters among twelve letters and digits: more than a date or a number has.
_PROSE = "(?:[0-9]*[A-Za-z]){4}"
_PROSE_LENGTH = 12
# Unmatched labels that a message lists.
_EXAMPLES = 3

notes = logging.getLogger("llmeval")


def joined_labels(table: pd.DataFrame, sheets: Sequence[Source], replace: bool = False) -> Floats:
    """The labels of a cleaned table, with those of the sheets added."""
    require_items(table)
    keys = row_keys(table) if any("key" in sheet.frame.columns for sheet in sheets) else None
    found = pd.concat(
        [_matches(table, sheet, keys).assign(sheet=number) for number, sheet in enumerate(sheets)],
        ignore_index=True,
    )

    rows, given = found["row"].to_numpy(), found["label"].to_numpy()
    labels = table["label"].to_numpy(copy=True)
    held = labels[rows]
    labels[rows] = given

    def place(match: np.intp) -> str:
        return sheets[int(found["sheet"].iloc[match])].row(found["line"].iloc[match])

    if (overwritten := labels[rows] != given).any():
        match = overwritten.argmax()
        other = ((rows == rows[match]) & (given != given[match])).argmax()
        raise InputError(
            f"{place(match)} and {place(other)} give conflicting labels, {given[match]:g} and "
            f"{given[other]:g}, to {describe_row(table, rows[match])}. Keep the right one."
        )
    if not replace and (contradicted := ~np.isnan(held) & (held != given)).any():
        match = contradicted.argmax()
        raise InputError(
            f"{place(match)} gives {describe_row(table, rows[match])} the label {given[match]:g}, in "
            f"conflict with the table's {held[match]:g}. Correct the sheet, or use add-labels --replace."
        )
    if "label_prob" in table.columns and (undrawn := table["label_prob"].to_numpy()[rows] == 0).any():
        match = undrawn.argmax()
        raise InputError(
            f"{place(match)} labels {describe_row(table, rows[match])}, which had no chance of being "
            "drawn (its label_prob is 0). Remove the label."
        )
    if "status" in table.columns and len(failed := rows[table["status"].take(rows) == "failed"]):
        labels[failed] = np.nan
        notes.warning(f"Left out {counted(len(failed), 'label')} of failed requests, which have no response.")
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
    if (ambiguous := distinct["line"].duplicated()).any():
        line = distinct["line"][ambiguous].iloc[0]
        fitting = distinct[distinct["line"] == line]
        lacking = [name for name in ids if fitting[name].nunique(dropna=False) > 1]
        raise InputError(
            f"{sheet.row(line)} is ambiguous: {describe_row(sheet.frame, line)} fits {len(fitting):,} rows "
            f"of the table. Add {' and '.join(lacking)} to the sheet's columns."
        )
    lost = np.setdiff1d(wanted["line"], found["line"])
    if len(lost):
        examples = "; ".join(
            f"row {sheet.frame.index[line]} ({describe_row(sheet.frame, line) or wanted['key'].iloc[line]})"
            for line in lost[:_EXAMPLES]
        )
        report = (
            f"{sheet.name}: no row of the table matches {len(lost):,} of {counted(len(wanted), 'label')}: "
            f"{examples}{'; ...' if len(lost) > _EXAMPLES else ''}."
        )
        if found.empty:
            start = f", which starts with {describe_row(table, 0)}" if len(table) else ""
            raise InputError(f"{report} Check that the sheet was made for this table{start}.")
        notes.warning(report)
    if "response" in table.columns and len(found):
        found = _of_same_responses(found, table, sheet)
    return found[["line", "row", "label"]]


def still_random(changed: int, labeled: int) -> bool:
    """Whether a model's labels are still a fair sample without those whose responses changed.

    The responses that a rerun leaves the same are the easy or the short ones. Dropping k of n labels can
    move a rate by k / n, which is held to a fifth of its largest standard error, 0.5 / √n.

    >>> still_random(1, 200), still_random(2, 200)
    (True, False)
    """
    return 100 * changed**2 <= labeled


def _of_same_responses(found: pd.DataFrame, table: pd.DataFrame, sheet: Source) -> pd.DataFrame:
    """The matches without the labels that were given to another response than the table now has."""
    given = sheet.frame.reindex(columns=["response_hash", "response"]).take(found["line"].to_numpy())
    held = table.take(found["row"].to_numpy())
    comparable, differing = _compare_texts(given["response"], held["response"])
    hashed = given["response_hash"].notna().to_numpy()
    intact = (given["response_hash"] == response_hashes(held)).to_numpy()
    if 2 * (intact & differing).sum() > (intact & comparable).sum():
        raise InputError(
            f"{sheet.row(found['line'].iloc[(intact & differing).argmax()])} shows another response than "
            "its key stands for, as do most rows. Undo the sorting of a single column."
        )
    stale = np.where(hashed, ~intact, differing)
    if not stale.any():
        return found
    lines = found["line"][stale].unique()
    report = (
        f"{sheet.name}: {len(lines):,} of {counted(len(sheet.frame), 'label')} belong to other responses "
        f"than the table has now, as in row {sheet.frame.index[lines[0]]} "
        f"({describe_row(held, int(stale.argmax()))})."
    )
    models = held.get("model", pd.Series("", held.index))
    counts = pd.Series(stale).groupby(models.to_numpy()).agg(["sum", "size"])
    biased = [model for model, changed, labeled in counts.itertuples() if not still_random(changed, labeled)]
    unusable = stale | models.isin(biased).to_numpy()
    if others := int((unusable & ~stale).sum()):
        report += f" The same model's other {counted(others, 'label')} would be no random sample."
    remedy = "Label the new responses on a new sheet"
    if not hashed.any():
        remedy += "; if the sheet only rewords them, remove its response column"
    if unusable.all():
        raise InputError(f"{report} The sheet is of another run. {remedy}.")
    notes.warning(f"{report} These were left out. {remedy}.")
    return found[~unusable]


def _compare_texts(shown: pd.Series, held: pd.Series) -> tuple[Bools, Bools]:
    """Which pairs can be compared, and which of those differ.

    A spreadsheet may cut a text, garble all but ASCII, and turn a short one into a number or a date.
    """
    one, other = (as_text(texts).fillna("").str.strip().reset_index(drop=True) for texts in (shown, held))
    plain = one.str.fullmatch(_LEFT_ALONE) & other.str.fullmatch(_LEFT_ALONE)
    cut, whole = (it.str.replace("_x[0-9A-F]{4}_|[^A-Za-z0-9]", "", regex=True) for it in (one, other))
    long = cut.str.match(_PROSE) & whole.str.match(_PROSE)
    long &= np.minimum(cut.str.len(), whole.str.len()) >= _PROSE_LENGTH
    begins = np.array(list(map(str.startswith, whole.tolist(), cut.tolist())))
    return (plain | long).to_numpy(), ((plain & (one != other)) | (long & ~begins)).to_numpy()
