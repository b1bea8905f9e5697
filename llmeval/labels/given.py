"""The ratings that a sheet, or an earlier run, gives to a table."""

import logging

import numpy as np
import pandas as pd

from llmeval.labels.draws.carried import IN_TABLE, PURPOSE
from llmeval.labels.label_column import labels_of, own_pairs
from llmeval.labels.match import CleanedTable, match
from llmeval.labels.rating import UNNAMED
from llmeval.labels.ratings import as_frame, last_words, with_usual_fields
from llmeval.labels.sheets import Sheet
from llmeval.labels.stored import StoredLabels, for_table
from llmeval.labels.views import row_hashes
from llmeval.scores.raters import adjudicated_rows
from llmeval.scores.schema import folded
from llmeval.scores.values import as_text
from llmeval.text import counted

notes = logging.getLogger("llmeval")


def sheet_ratings(cleaned: CleanedTable, sheet: Sheet, label: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings, each with its `line`; and the rows, `at`, whose cells each line is to fill."""
    if sheet.frame.empty:
        notes.warning(f"{sheet.name} holds no labels yet.")
        return as_frame().assign(line=0), pd.DataFrame(columns=["line", "at"], dtype=int)
    matched = match(cleaned, sheet)
    ratings = [
        _of_column(cleaned, sheet, matched.lines, column).assign(
            criterion=label if column == "label" else folded(column)
        )
        for column in sheet.criteria
        if column == "label" or not _is_copied(cleaned.table, sheet, column)
    ]
    return with_usual_fields(pd.concat(ratings)), matched.asked


def _is_copied(table: pd.DataFrame, sheet: Sheet, column: str) -> bool:
    """Whether a sheet made from the table's rows has only brought this column along, such as a cost."""
    if "key" in sheet.frame or column not in table:
        return False
    filled, unlabeled = table[column].notna(), table["label"].isna()
    return bool(filled.all() or (sheet.frame["label"].count() and filled[unlabeled].mean() > 0.5))


def _of_column(cleaned: CleanedTable, sheet: Sheet, lines: pd.DataFrame, column: str) -> pd.DataFrame:
    values = sheet.frame[column].to_numpy()
    if "opponent_response" in cleaned.table and cleaned.views("response").swapped.any():
        sheet.refuse(
            (values < 0) | (values > 1),
            column,
            "{} is no result of a battle. Write A or 1 if the first response won, B or 0 if not, or tie.",
        )
    cells = sheet.frame.take(lines["line"].to_numpy())
    about = cells.reindex(columns=["rater", "comment"])
    ratings = lines[["line", "view", "row", "show", "merged", "draw"]].assign(
        value=np.where(lines["swapped"], 1 - cells[column], cells[column]),
        rater=as_text(about["rater"]).str.strip().replace("", None).fillna(sheet.rater).array,
        comment=as_text(about["comment"]).fillna("").array,
        final=adjudicated_rows(cells),
    )
    return ratings.dropna(subset="value")


def earlier_ratings(cleaned: CleanedTable, sheet: Sheet, label: str, held: pd.DataFrame) -> pd.DataFrame:
    """An earlier table's stored ratings, and the labels in its cells that these do not account for.

    Those that are `held` already are left out, as when both tables are in one project.
    """
    source = folded(sheet.written_as.get("label", "label"))
    earlier = CleanedTable(sheet.frame.reset_index(drop=True))
    stored = StoredLabels([sheet.path]).ratings_of(earlier) if sheet.path else as_frame()
    stored = last_words(stored[stored["origin"].eq("") | stored["view"].isin(_seen(earlier))])
    pairs = own_pairs(earlier, stored[stored["criterion"] == source])
    rated, views = labels_of(pairs, len(earlier.table)), earlier.views("response")
    cells = earlier.table.reindex(columns=["label", "run_label"])
    # A grader's verdict is no person's label.
    values = cells["label"].mask(cells["label"] == cells["run_label"]).to_numpy()
    extra = ~np.isnan(values) & ~np.isclose(values, rated) & views.seen & ~earlier.failed
    # Nor is a cell that was filled before the last ratings came.
    extra[pairs["at"][~pairs["merged"]]] = False
    own = pd.DataFrame(
        {"view": views.hashes, "row": row_hashes(earlier.table), "value": views.oriented(values)}
        | {"final": ~np.isnan(rated), "draw": _first_draws(earlier.table)}
    )[extra].assign(criterion=source, rater=UNNAMED)
    ratings = for_table(cleaned, pd.concat([stored, with_usual_fields(own)], ignore_index=True))
    notes.info(
        f"{sheet.name} has labels for {counted(ratings['view'].nunique(), 'view')} of this table. "
        "They count where a draw of select lands on them."
    )
    if source != "label":
        ratings["criterion"] = ratings["criterion"].replace(source, label)
    key = ["view", "criterion", "given"]
    is_held = pd.MultiIndex.from_frame(ratings[key]).isin(pd.MultiIndex.from_frame(held[key]))
    return ratings[~is_held].assign(merged=True, origin="")


def _first_draws(table: pd.DataFrame) -> list[str]:
    """By row, the id of the draws in the table's plain columns, for which its cells were filled in."""
    purposes = as_text(table.reindex(columns=[PURPOSE])[PURPOSE])
    return purposes.str.extract('"id":"([0-9a-f]{16})', expand=False).fillna(IN_TABLE).tolist()


def _seen(cleaned: CleanedTable) -> pd.Index:
    views = cleaned.views("response")
    return pd.Index(views.hashes[views.seen])
