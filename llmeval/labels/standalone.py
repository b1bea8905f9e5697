"""Tables that need no project: one with all that an analysis uses, and one with a row for each rating."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from llmeval.labels.join import Joined
from llmeval.labels.label_column import show_raters
from llmeval.labels.show import columns_named, shown_to_any, with_columns
from llmeval.labels.views import VIEW_COLUMNS, views_of
from llmeval.scores.exported import with_settings
from llmeval.scores.raters import carried_ratings
from llmeval.scores.schema import ROW_KEY, folded

_ABOUT = ["criterion", "rater", "value", "final", "comment", "time"]


def standalone_table(joined: Joined, label: str, attrs: Mapping[str, Any]) -> pd.DataFrame:
    """The table with the raters of every criterion, and with its `attrs` in a column."""
    table = joined.table.copy(deep=False)
    for column, filled in joined.filled.items():
        if column != "label":
            show_raters(table, filled.counting, column)
    # Under --label-column, the table's own `label` was set aside, and would be in the way of doing so again.
    table = table.drop(columns=["unused_label"] if label != "label" else [], errors="ignore")
    table.attrs = {}
    criteria = {
        label if name == "label" else name: facts for name, facts in attrs.get("criteria", {}).items()
    }
    settings = {
        "criteria": criteria,
        "label": label if label != "label" else None,
        "design": attrs.get("design"),
    }
    return with_settings(table, settings)


def ratings_table(joined: Joined, label: str) -> pd.DataFrame:
    """Each rating that counts, once, with the ids and texts of the first row that it is for."""
    table = joined.table
    parts = [pd.DataFrame(columns=[*_ABOUT, "at"]).astype({"at": int, "value": float, "final": bool})]
    for column, filled in joined.filled.items():
        given = filled.counting.drop_duplicates("rating")
        times = pd.to_datetime(given["given"].replace(0, np.nan), unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
        name = folded(label) if column == "label" else column
        parts.append(given.assign(criterion=name, value=given["label"], time=times)[[*_ABOUT, "at"]])
    stored = joined.filled["label"].counting["at"] if "label" in joined.filled else pd.Series()
    carried = _carried_ratings(table)
    parts.append(carried[~carried["at"].isin(stored)].assign(criterion=folded(label)))
    ratings = pd.concat(parts, ignore_index=True).sort_values("at", kind="stable", ignore_index=True)
    further = columns_named(table, shown_to_any(table)).values()
    texts = [name for name in dict.fromkeys([*VIEW_COLUMNS, *further]) if name not in (*ROW_KEY, *_ABOUT)]
    rows = table.filter([*ROW_KEY, *texts]).take(ratings["at"].to_numpy()).reset_index(drop=True)
    return pd.concat([rows.filter(ROW_KEY), ratings[_ABOUT], rows.filter(texts)], axis=1)


def _carried_ratings(table: pd.DataFrame) -> pd.DataFrame:
    """The ratings that the table's own columns hold. Those that rows with one view share come once."""
    ratings = carried_ratings(table)
    show = with_columns("response", shown_to_any(table))
    views = views_of(table, show).hashes[ratings["at"]] if len(ratings) else 0
    return ratings[~ratings.assign(view=views).duplicated(["view", "rater", "final", "value"])]
