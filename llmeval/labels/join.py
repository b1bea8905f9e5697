"""Turn sheets and stored ratings into a table's labels.

A row's label is the mean of its ratings, unless one is an adjudication. It goes into `label` only if the row
was drawn for labeling. Otherwise it goes into `known_label`, which no analysis counts: people fix the
failures that they have read, so the rows whose labels happen to be known are no random sample.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from llmeval.labels.draws.asked import with_askers
from llmeval.labels.draws.carried import unpack
from llmeval.labels.given import earlier_ratings, sheet_ratings
from llmeval.labels.label_column import Filled, LabelColumn, own_pairs, show_raters
from llmeval.labels.match import CleanedTable
from llmeval.labels.rating import Show
from llmeval.labels.ratings import as_frame
from llmeval.labels.sheets import Sheet, require_items
from llmeval.labels.stored import StoredLabels
from llmeval.labels.views import VIEW_COLUMNS, Views
from llmeval.scores.schema import KNOWN_LABEL, folded
from llmeval.scores.source import Source
from llmeval.scores.values import numbers_in


@dataclass
class Joined:
    """The `table` with its labels, and by column, what the ratings of that criterion came to."""

    table: pd.DataFrame
    filled: dict[str, Filled] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)  # Those of the criteria that the sheets rate.
    on_sheets: pd.DataFrame = field(default_factory=as_frame)  # Their ratings, also those that are not new.


def label_name(sources: Sequence[Source]) -> str:
    """The files' own name for the column that the table calls `label`."""
    return next((source.written_as["label"] for source in sources if "label" in source.written_as), "label")


def with_labels(table: pd.DataFrame, sheets: Sequence[Sheet]) -> pd.DataFrame:
    """A cleaned table with the labels of the sheets, and of no project."""
    return join(table, sheets, StoredLabels()).table


def needed_columns(sheets: Sequence[Sheet], rated: Collection[str]) -> list[str]:
    """The columns that joining must see, given the criteria whose stored ratings are wanted."""
    names = [*rated, *(folded(name) for sheet in sheets for name in sheet.criteria)]
    # Reading and hashing every text can take longer than the analysis.
    if rated or any(len(sheet.frame.filter(["response_hash", *VIEW_COLUMNS]).columns) for sheet in sheets):
        return [*names, *VIEW_COLUMNS]
    return names


def join(
    table: pd.DataFrame,
    sheets: Sequence[Sheet],
    stored: StoredLabels,
    label: str = "label",
    replace: bool = False,
    views: dict[Show, Views] | None = None,
    criteria: Collection[str] | None = None,
    in_files: pd.DataFrame | None = None,
) -> Joined:
    """`criteria` picks among the stored ratings, by name. For `views` and `in_files`, see `CleanedTable`."""
    cleaned, label = CleanedTable(table, views or {}, in_files), folded(label)
    if label != "label" and KNOWN_LABEL in table:  # It holds the labels of another criterion.
        table = table.drop(columns=KNOWN_LABEL)
    ratings = stored.ratings_of(cleaned, criteria).assign(sheet=-1, line=-1) if stored.paths else as_frame()
    if not sheets and ratings.empty:
        return Joined(table)
    asked = pd.DataFrame(columns=["sheet", "line", "at"], dtype=int)
    frames = [ratings] if len(ratings) else [ratings.assign(sheet=0, line=0)]
    for number, sheet in enumerate(sheets):
        require_items(table)
        if sheet.earlier:
            frames.append(earlier_ratings(cleaned, sheet, label, ratings).assign(sheet=number, line=-1))
        else:
            given, lines = sheet_ratings(cleaned, sheet, label)
            frames.append(given.assign(sheet=number))
            asked = pd.concat([asked, lines.assign(sheet=number)], ignore_index=True)
    names = [*(name for sheet in sheets for name in sheet.criteria), *table.columns]
    spelled, joined = {folded(name): name for name in names}, Joined(table.copy(deep=False))
    ratings = pd.concat(frames, ignore_index=True)
    joined.on_sheets = ratings[ratings["line"] >= 0]
    with_sheets = [draws for draws in unpack(table)[1] if draws.listed.any()] if cleaned.drawn.any() else []
    for criterion, own in ratings.groupby("criterion", sort=False):
        column = "label" if criterion == label else spelled.get(str(criterion), str(criterion))
        # With --label-column, the ratings of `label` are for a column that was set aside.
        if column != "label" or criterion == label:
            joined.filled[column] = LabelColumn(cleaned, sheets, column, replace).fill(
                joined.table, own, asked
            )
            if (own["sheet"] >= 0).any():
                joined.columns.append(column)
            if with_sheets:
                in_cells = ~np.isnan(numbers_in(table if in_files is None else in_files, column))
                pairs = own_pairs(cleaned, own)
                joined.table = with_askers(joined.table, with_sheets, str(criterion), pairs, in_cells)
    if "label" in joined.filled:
        show_raters(joined.table, joined.filled["label"].counting)
    return joined
