"""Tell the answers to a draw's open sheet from the labels that other draws have asked for.

Runs share views, so labeling one fills in scattered rows of another's sheet. Those are the rows on which the
runs agree. They are no random sample, and do not show how far that sheet has been filled in.
"""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.labels.draws.carried import ASKED_BY, IN_TABLE, Carried
from llmeval.scores.values import as_text

_ANOTHER_TABLE = "another table"


def _askers(table: pd.DataFrame, criterion: str) -> pd.Series:
    """By position, the cells that say which draws asked for the criterion's label."""
    cells = table.get(ASKED_BY + criterion, pd.Series(None, table.index, "str"))
    return as_text(cells).replace("", None).reset_index(drop=True)


def has_askers(table: pd.DataFrame, criterion: str) -> Bools:
    """The rows of which it is recorded which draws asked for their labels."""
    return _askers(table, criterion).notna().to_numpy()


def borrowed_rows(table: pd.DataFrame, draws: Carried, criterion: str) -> Bools:
    """Which of the draws' rows are on their open sheet, and have only been rated for other draws."""
    if ASKED_BY + criterion not in table:
        return np.zeros(len(draws.rows), bool)
    askers, borrowed = _askers(table, criterion).take(draws.rows), draws.listed
    for name in {draws.heading.draws_id} | {IN_TABLE}.intersection(draws.heading.replaces):
        borrowed = borrowed & ~askers.str.contains(json.dumps(name), regex=False, na=True).to_numpy(bool)
    return borrowed


def with_askers(
    table: pd.DataFrame, carried: Sequence[Carried], criterion: str, pairs: pd.DataFrame, in_cells: Bools
) -> pd.DataFrame:
    """The table with a record of which draws asked for the labels on its open sheets.

    `pairs` has each rating of the criterion with a row, `at`, that it is for. Nothing is recorded for a label
    that may answer any sheet: one that the files hold `in_cells`, or that a plain table gave to a single row.
    """
    before = _askers(table, criterion)
    open_rows = np.zeros(len(table), bool)
    for draws in carried:
        open_rows[draws.rows[draws.listed]] = True
    open_rows &= ~in_cells | before.notna().to_numpy()
    pairs = pairs[open_rows[pairs["at"]]]
    unstated = pairs["at"][(pairs["draw"] == "") & (pairs["row"] != 0)]

    found: dict[int, set[str]] = {}
    # The sheets of earlier releases name no draw, and neither do the columns that record their draws. But
    # their labels go into the cells of their own table, so one that is missing here went to another.
    unnamed = np.where(pairs["merged"] & (pairs["line"] < 0), _ANOTHER_TABLE, IN_TABLE)
    names = pairs["draw"].mask(pairs["draw"] == "", unnamed)
    for row, name in zip(pairs["at"].tolist(), names.tolist(), strict=True):
        found.setdefault(row, set()).add(name)
    for row, text in zip(found, before.take(list(found)).fillna("").tolist(), strict=True):
        found[row].update(text.split('"')[1::2])
    texts = pd.Series({row: json.dumps(sorted(names)) for row, names in found.items()}, dtype="str")
    askers = texts.reindex(before.index).fillna(before).mask(before.index.isin(unstated))

    recorded = table.assign(**{ASKED_BY + criterion: askers.array})
    # With a single record, the column matters only if it names another.
    matters = any(borrowed_rows(recorded, draws, criterion).any() for draws in carried) or (
        askers.notna().any() and any(draws.heading.id != IN_TABLE for draws in carried)
    )
    return recorded if matters or before.notna().any() else table


def only_borrowed_rows(table: pd.DataFrame, carried: Sequence[Carried], criterion: str) -> Bools:
    """The rows of the table whose label is borrowed for each of these draws that drew them."""
    borrowed, answered = np.zeros((2, len(table)), bool)
    for draws in carried:
        own = borrowed_rows(table, draws, criterion)
        borrowed[draws.rows[own]], answered[draws.rows[draws.drawn & ~own]] = True, True
    return np.asarray(borrowed & ~answered)
