"""Make one row of a response that has a row for each rater, and keep the ratings beside their mean."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.scores.schema import (
    COMMENTS,
    DIGESTS,
    FINAL,
    KNOWN,
    RATINGS,
    ROW_KEY,
    TEXTS,
    column_for,
    folded,
    is_draw_column,
    is_judge_name,
    judge_columns,
)
from llmeval.scores.source import shown
from llmeval.scores.values import as_text, parse_numbers

_NO_CRITERION = re.compile(
    r"key|response_hash|comment|reference|answer|opponent_response|id|index|(unnamed|unused_|known_|run_).*"
    r"|.*_part_\d+|.*_by_rater|.*_drawn_in_folder|"
)


def is_criterion_name(name: str) -> bool:
    """Whether a column of this name can hold labels beside `label`."""
    plain = folded(name)
    return not (
        plain in KNOWN or is_judge_name(plain) or is_draw_column(plain) or _NO_CRITERION.fullmatch(plain)
    )


def adjudicated_rows(table: pd.DataFrame) -> Bools:
    if "adjudicated" not in table.columns:
        return np.zeros(len(table), bool)
    values, unreadable = parse_numbers(table["adjudicated"])
    # People tick a box with an x.
    return (values > 0) | unreadable


def consensus_by_group(groups: Ints, values: Floats, final: Bools, size: int) -> Floats:
    """`labels.rating.consensus` for many groups of ratings at once, each of them a rater's last word.

    >>> consensus_by_group(np.array([0, 0, 1, 1]), np.array([1.0, 0, 1, 0]), np.array([0, 0, 0, 1], bool), 3)
    array([0.5, 0. , nan])
    """
    rated = ~np.isnan(values)
    labels = np.array(pd.Series(values).groupby(groups).mean().reindex(range(size)), dtype=np.float64)
    labels[groups[rated & final]] = values[rated & final]
    return labels


def by_rater(rows: pd.Series, raters: pd.Series, said: pd.Series, size: int) -> "pd.Series[str]":
    """For each of `size` rows, a JSON object of what its raters `said`; null if it has none.

    >>> by_rater(pd.Series([1, 1]), pd.Series(["ann", "bo"]), pd.Series([1.0, 0.5]), 2).tolist()
    [nan, '{"ann": 1.0, "bo": 0.5}']
    """
    order = np.argsort(rows.to_numpy(), kind="stable")

    def as_json(cells: pd.Series) -> Any:
        codes, distinct = cells.factorize()
        texts = [json.dumps(cell, ensure_ascii=False) for cell in distinct.tolist()]
        return pa.array(texts, pa.string()).take(codes[order])

    counts = np.bincount(rows.to_numpy(np.int64), minlength=size)
    entries = pc.binary_join_element_wise(as_json(raters), as_json(said), ": ")
    lists = pa.ListArray.from_arrays(np.r_[0, np.cumsum(counts)], entries, mask=pa.array(counts == 0))
    return pd.Series(pc.binary_join_element_wise("{", pc.binary_join(lists, ", "), "}", ""), dtype="str")


def rater_columns(ratings: pd.DataFrame, size: int) -> dict[str, "pd.Series[str]"]:
    """Those of the RATER_COLUMNS that have something to say.

    `ratings` has each rating's row, `at`, and its `rater`, `label`, `final` and `comment`, oldest first.
    """
    rated, commented = ratings[ratings["label"].notna()], ratings[ratings["comment"] != ""]
    parts = {
        RATINGS: (rated[~rated["final"]], "label"),
        FINAL: (rated[rated["final"]].drop_duplicates("at", keep="last"), "label"),
        COMMENTS: (commented.assign(rater=_writers(commented)), "comment"),
    }
    return {
        name: by_rater(part["at"], part["rater"], part[said], size)
        for name, (part, said) in parts.items()
        if len(part)
    }


def _writers(ratings: pd.DataFrame) -> pd.Series:
    """The names under which comments stand. A rater who settles a dispute may have rated the view before."""
    return ratings["rater"].mask(ratings["final"], (ratings["rater"] + " (final)").str.lstrip())


def carried_ratings(table: pd.DataFrame, criterion: str = "label") -> pd.DataFrame:
    """The reverse of `rater_columns`, with the `value` of each rating. A skip with a comment has NaN."""
    given = [_unpacked(table, kind, criterion).assign(final=kind == FINAL) for kind in (RATINGS, FINAL)]
    ratings = pd.concat(given, ignore_index=True).rename(columns={"said": "value"})
    comments = _unpacked(table, COMMENTS, criterion).set_axis(["at", "writer", "comment"], axis=1)
    ratings = ratings.assign(writer=_writers(ratings), order=ratings.index).merge(
        comments, "outer", ["at", "writer"]
    )
    ratings = ratings.fillna({"rater": ratings["writer"], "comment": ""}).assign(
        final=ratings["final"].eq(True)
    )
    return ratings.sort_values(["at", "order"], ignore_index=True).drop(columns=["writer", "order"])


def _unpacked(table: pd.DataFrame, kind: str, criterion: str) -> pd.DataFrame:
    """What one of the RATER_COLUMNS holds: the position of a row, `at`, a `rater`, and what they `said`."""
    column, said_as = column_for(kind, criterion), str if kind == COMMENTS else float
    found: list[tuple[int, str, Any]] = []
    cells = as_text(table[column]).reset_index(drop=True).dropna() if column in table else pd.Series()
    for at, text in zip(cells.index.tolist(), cells.tolist(), strict=True):
        try:
            found += [(at, rater, said_as(said)) for rater, said in json.loads(text).items()]
        except (ValueError, TypeError, AttributeError):
            raise InputError(
                f"Cannot read {shown(text)} in the column {column!r}. Restore it, or remove the column."
            ) from None
    return pd.DataFrame(found, columns=["at", "rater", "said"]).astype(
        {"at": int, "rater": "str", "said": said_as}
    )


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
            means = consensus_by_group(groups[counted], values[counted], final[counted], size)[groups]
            if not np.array_equal(means[pooled], values[pooled], equal_nan=True):
                table[name] = np.where(pooled, means, values)
    comments = as_text(table["comment"]).fillna("") if "comment" in table.columns else ""
    for name, texts in rater_columns(distinct.assign(at=distinct["group"], comment=comments), size).items():
        table[name] = texts.take(groups).array
    table = table.drop(columns=["rater", "adjudicated"], errors="ignore")
    return table[~(pooled & given["group"].duplicated())]
