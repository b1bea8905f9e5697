"""Make one row of a response that has a row for each rater, and keep the ratings beside their mean."""

import json
import re

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.scores.schema import (
    DIGESTS,
    KNOWN,
    RATINGS,
    ROW_KEY,
    TEXTS,
    folded,
    is_judge_name,
    judge_columns,
)
from llmeval.scores.values import as_text, parse_numbers

_NO_CRITERION = re.compile(
    r"key|response_hash|comment|reference|answer|opponent_response|id|index|(unnamed|unused_|known_|run_).*"
    r"|.*_part_\d+|"
)


def is_criterion_name(name: str) -> bool:
    """Whether a column of this name can hold labels beside `label`."""
    plain = folded(name)
    return not (plain in KNOWN or is_judge_name(plain) or _NO_CRITERION.fullmatch(plain))


def adjudicated_rows(table: pd.DataFrame) -> Bools:
    if "adjudicated" not in table.columns:
        return np.zeros(len(table), bool)
    values, unreadable = parse_numbers(table["adjudicated"])
    # People tick a box with an x.
    return (values > 0) | unreadable


def consensus(groups: Ints, values: Floats, adjudicated: Bools, size: int) -> Floats:
    """Each group's last adjudication, or else the mean of its ratings; NaN if it has none.

    >>> consensus(np.array([0, 0, 1, 1]), np.array([1.0, 0, 1, 0]), np.array([0, 0, 0, 1], bool), 3)
    array([0.5, 0. , nan])
    """
    rated = ~np.isnan(values)
    labels = np.array(pd.Series(values).groupby(groups).mean().reindex(range(size)), dtype=np.float64)
    labels[groups[rated & adjudicated]] = values[rated & adjudicated]
    return labels


def ratings_text(rows: Ints, raters: list[str], values: Floats, size: int) -> "pd.Series[str]":
    """For each row that has ratings, a JSON object of each rater's."""
    found: dict[int, dict[str, float]] = {}
    for row, rater, value in zip(rows.tolist(), raters, values.tolist(), strict=True):
        found.setdefault(row, {})[rater] = value
    texts = {row: json.dumps(it, ensure_ascii=False) for row, it in found.items()}
    return pd.Series(texts, dtype="str").reindex(range(size))


def pool_raters(table: pd.DataFrame) -> pd.DataFrame:
    """Merge the rows that differ only in who rated, and how. Other repeats stay, as duplicates."""
    if "rater" not in table.columns:
        return table
    same = [*table.columns.intersection([*ROW_KEY, *TEXTS, *DIGESTS]), *judge_columns(table)]
    groups = table.groupby(same, sort=False, dropna=False).ngroup().to_numpy()
    final, raters = adjudicated_rows(table), as_text(table["rater"]).str.strip().fillna("")
    given = pd.DataFrame({"group": groups, "rater": raters, "final": final, "label": table["label"]})
    distinct = given.drop_duplicates()
    # One rater with two opinions of a response is a mistake, and not two ratings.
    torn = distinct["group"][
        distinct.dropna().duplicated(["group", "rater", "final"]).reindex(distinct.index, fill_value=False)
    ]
    several = distinct["group"].duplicated(keep=False) & ~distinct["group"].isin(torn)
    if not several.any():
        return table
    counted = distinct.index.to_numpy()
    pooled, size = np.isin(groups, distinct["group"][several]), int(groups.max()) + 1
    table = table.copy(deep=False)
    for name in ["label", *filter(is_criterion_name, table.columns)]:
        if table[name].dtype.kind in "fiub":
            values = table[name].to_numpy(float, na_value=np.nan)
            means = consensus(groups[counted], values[counted], final[counted], size)[groups]
            if not np.array_equal(means[pooled], values[pooled], equal_nan=True):
                table[name] = np.where(pooled, means, values)
    rated = distinct[~distinct["final"] & distinct["label"].notna()]
    texts = ratings_text(rated["group"].to_numpy(), rated["rater"].tolist(), rated["label"].to_numpy(), size)
    table[RATINGS] = texts.take(groups).array
    table = table.drop(columns=["rater", "adjudicated"], errors="ignore")
    return table[~(pooled & given["group"].duplicated())]
