"""Turn sheets and stored ratings into a table's labels.

A row's label is the mean of its ratings, unless one is an adjudication. It goes into `label` only if the row
was drawn for labeling. Otherwise it goes into `known_label`, which no analysis counts: people fix the
failures that they have read, so the rows whose labels happen to be known are no random sample.
"""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.labels.label_column import LabelColumn, labels_of, own_pairs
from llmeval.labels.match import CleanedTable, match
from llmeval.labels.old_store import RatingStore, as_frame, current
from llmeval.labels.sheets import Sheet, require_items
from llmeval.labels.views import VIEW_COLUMNS, Show, Views, row_hashes
from llmeval.scores.raters import adjudicated_rows
from llmeval.scores.schema import KNOWN_LABEL, folded
from llmeval.scores.source import Source
from llmeval.scores.values import as_text
from llmeval.text import counted

_UNIT = ["view", "row", "criterion"]

notes = logging.getLogger("llmeval")


@dataclass
class Joined:
    table: pd.DataFrame
    columns: list[str]  # Those of the criteria that the sheets rate.
    added: pd.DataFrame  # The ratings that the stores lack.
    stored: pd.DataFrame  # Those that they have, and that still hold.
    outdated: pd.DataFrame  # Those of rows that have no texts, and no longer the label that they gave.


def label_name(sources: Sequence[Source]) -> str:
    """The files' own name for the column that the table calls `label`."""
    return next((it.written_as["label"] for it in sources if "label" in it.written_as), "label")


def with_labels(
    table: pd.DataFrame, sheets: Sequence[Sheet], paths: Sequence[Path] = (), label: str = "label"
) -> pd.DataFrame:
    """A cleaned table with the labels of the sheets, and of the ratings stored beside the files at `paths`.

    `label` comes from `label_name`, so that a rating stays with its criterion under --label-column.
    """
    return join(table, sheets, paths, label).table


def stored_ratings(paths: Sequence[Path]) -> pd.DataFrame:
    """The history of each table's store, with the `store`'s number and the rating's `id` in it."""
    found = [RatingStore(path).history().rename_axis("id").reset_index() for path in paths]
    frames = [it.assign(store=number) for number, it in enumerate(found) if len(it)]
    return pd.concat([as_frame().assign(id=0, store=0), *frames], ignore_index=True)


def needed_columns(sheets: Sequence[Sheet], paths: Sequence[Path], keep: Collection[str] | None) -> list[str]:
    """The columns that joining must see. None, if the stores add nothing that analyses use."""
    if not sheets and not paths:
        return []
    stored = stored_ratings(paths)
    names = [*stored["criterion"].unique(), *(folded(it) for sheet in sheets for it in sheet.criteria)]
    if not len(stored) and not any(
        len(it.frame.filter(["response_hash", *VIEW_COLUMNS]).columns) for it in sheets
    ):
        return names
    # Reading and hashing every text can take longer than the analysis.
    settled = stored["merged"].all() and not stored.duplicated(_UNIT).any()
    return [] if settled and keep is not None and not sheets else [*names, *VIEW_COLUMNS]


def join(
    table: pd.DataFrame,
    sheets: Sequence[Sheet],
    paths: Sequence[Path] = (),
    label: str = "label",
    replace: bool = False,
    views: dict[Show, Views] | None = None,
) -> Joined:
    """`views` are the table's, if the caller has worked them out already."""
    stored = stored_ratings(paths)
    if folded(label) != "label" and KNOWN_LABEL in table:  # It holds the labels of another criterion.
        table = table.drop(columns=KNOWN_LABEL)
    if not sheets and stored.empty:
        return Joined(table, [], stored, stored, stored)
    if sheets:
        require_items(table)
    cleaned, label = CleanedTable(table, views or {}), folded(label)
    given, asked = _of_sheets(cleaned, sheets, paths, label)
    ratings = pd.concat([stored.assign(sheet=-1, line=-1), given.assign(id=-1, store=-1)], ignore_index=True)
    spelled = {folded(it): it for it in [*(it for sheet in sheets for it in sheet.criteria), *table.columns]}
    table, columns, added, outdated = table.copy(deep=False), list[str](), [ratings.head(0)], list[int]()
    for criterion, own in ratings.groupby("criterion", sort=False):
        column = "label" if criterion == label else spelled.get(str(criterion), str(criterion))
        # With --label-column, the ratings of `label` are for a column that was set aside.
        if column != "label" or criterion == label:
            new, old = LabelColumn(cleaned, sheets, column, replace).fill(table, own, asked)
            added, outdated = [*added, new], outdated + old
            if column in table and (own["sheet"] >= 0).any():
                columns.append(column)
    gone = stored.index.isin(outdated)
    return Joined(table, columns, pd.concat(added), stored[~gone], stored[gone])


def _of_sheets(
    cleaned: CleanedTable, sheets: Sequence[Sheet], paths: Sequence[Path], label: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings, each with its `sheet` and `line`; and the rows, `at`, that each line was asked for."""
    given = [as_frame().assign(sheet=0, line=0)]
    asked = [pd.DataFrame(columns=["sheet", "line", "at"], dtype=int)]
    for number, sheet in enumerate(sheets):
        # A sheet without names is one rater's, who keeps that name from whichever folder it is added.
        name = f"sheet {number + 1}"
        if sheet.path is not None:
            name = os.path.relpath(sheet.path.resolve(), paths[0].resolve().parent) if paths else sheet.name
            name = "/".join(part for part in Path(name).parts if part not in ("..", os.sep))
        if sheet.earlier:
            given.append(_of_earlier(cleaned, sheet, name, label).assign(sheet=number, line=-1))
        elif sheet.frame.empty:
            notes.warning(f"{sheet.name} holds no labels yet.")
        else:
            matched = match(cleaned, sheet)
            asked.append(matched.asked.assign(sheet=number))
            given += [
                _of_column(cleaned, sheet, matched.lines, column, name).assign(
                    criterion=label if column == "label" else folded(column), sheet=number
                )
                for column in sheet.criteria
                if column == "label" or not _is_copied(cleaned.table, sheet, column)
            ]
    ratings = pd.concat(given, ignore_index=True).assign(merged=True)
    return ratings, pd.concat(asked, ignore_index=True)


def _is_copied(table: pd.DataFrame, sheet: Sheet, column: str) -> bool:
    """A sheet made from the table's rows brings its other numbers along, such as a cost."""
    if "key" in sheet.frame or column not in table:
        return False
    filled, unlabeled = table[column].notna(), table["label"].isna()
    return bool(filled.all() or (sheet.frame["label"].count() and filled[unlabeled].mean() > 0.5))


def _of_column(
    cleaned: CleanedTable, sheet: Sheet, lines: pd.DataFrame, column: str, rater: str
) -> pd.DataFrame:
    values = sheet.frame[column].to_numpy()
    if "opponent_response" in cleaned.table and cleaned.views("response").swapped.any():
        sheet.refuse(
            (values < 0) | (values > 1),
            column,
            "{} is no result of a battle. Write A or 1 if the first response won, B or 0 if not, or tie.",
        )
    cells = sheet.frame.take(lines["line"].to_numpy())
    about = cells.reindex(columns=["rater", "comment"])
    ratings = lines[["line", "view", "row", "show"]].assign(
        value=np.where(lines["swapped"], 1 - cells[column], cells[column]),
        rater=as_text(about["rater"]).str.strip().replace("", None).fillna(rater).array,
        comment=as_text(about["comment"]).fillna("").array,
        adjudicated=adjudicated_rows(cells),
    )
    return ratings.dropna(subset="value")


def _of_earlier(cleaned: CleanedTable, sheet: Sheet, rater: str, label: str) -> pd.DataFrame:
    """An earlier table's stored ratings, and the labels in its cells that these do not account for."""
    paths = [sheet.path] if sheet.path else []
    source = folded(sheet.written_as.get("label", "label"))
    earlier = CleanedTable(with_labels(sheet.frame.reset_index(drop=True), [], paths, source))
    stored = current(stored_ratings(paths)).drop(columns=["id", "store"])
    pairs = own_pairs(earlier, stored[stored["criterion"] == source])
    rated, views = labels_of(pairs, len(earlier.table)), earlier.views("response")
    cells = earlier.table.reindex(columns=["label", "run_label"])
    # A grader's verdict is no person's label.
    values = cells["label"].mask(cells["label"] == cells["run_label"]).to_numpy()
    extra = ~np.isnan(values) & ~np.isclose(values, rated) & views.seen & ~earlier.failed
    own = pd.DataFrame(
        {"view": views.hashes, "row": row_hashes(earlier.table), "value": views.oriented(values)}
        | {"adjudicated": ~np.isnan(rated)}
    )[extra].assign(criterion=source, rater=rater, comment="", show="response")
    ratings = pd.concat([stored, own], ignore_index=True)
    ratings["criterion"] = (
        ratings["criterion"].replace(source, label) if source != "label" else ratings["criterion"]
    )
    held = [cleaned.views(show).hashes[cleaned.views(show).seen] for show in ratings["show"].unique()]
    fitting = ratings["view"].isin(np.concatenate([np.zeros(0, np.uint64), *held]))
    notes.info(
        f"{sheet.name} has labels for {counted(ratings['view'][fitting].nunique(), 'view')} of this table. "
        "They count where a draw of select lands on them."
    )
    return ratings[fitting]
