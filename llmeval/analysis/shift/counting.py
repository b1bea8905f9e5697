"""Turn a score table into the counts of a shift test, and refuse the tables that it cannot test validly."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from llmeval.analysis.shift.arguments import as_numbers
from llmeval.arrays import Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.winning import log_evidence_of_difference
from llmeval.errors import InputError, require_choice
from llmeval.rows import AnalysisOptions, coded_table, groups, naming
from llmeval.sampling.chances import find_chances
from llmeval.sampling.series import Parts
from llmeval.scores.schema import judge_columns

USE_THE_DEFAULT = "Use the sequential comparison without an assumption."
# Each bin is one more share to estimate from the baseline. A rating scale fits; finer scores get quartiles.
_MOST_DISTINCT_SCORES = 8
# Above any real list of benchmarks, and a bound on the work, which grows with the number of groups.
_MOST_GROUPS = 2_000
# The log evidence at which task mixes differ. Equal mixes reach it in at most 1 table in 1,000.
_VISIBLY_UNEVEN = math.log(1_000)


@dataclass(frozen=True)
class ScoreBins:
    """x is the number of cuts that a judge's score reaches. A failed score reaches none."""

    column: str | None
    cuts: Floats

    @classmethod
    def of(cls, rows: pd.DataFrame, column: str | None = None, cuts: ArrayLike | None = None) -> "ScoreBins":
        """By default the first judge, cut between its values if it has few, and else at its quartiles."""
        judges = judge_columns(rows)
        if column is None and not judges:
            return cls(None, np.empty(0))
        column = judges[0] if column is None else column
        require_choice("judge", column, judges)
        if cuts is not None:
            given = np.unique(as_numbers("cuts", cuts))
            if not np.isfinite(given).all():
                raise InputError(f"cuts must be finite numbers, not {given.tolist()}.")
            return cls(column, given)
        scores = rows[column].dropna().to_numpy(float)
        distinct = np.unique(scores)
        if len(distinct) <= _MOST_DISTINCT_SCORES:
            return cls(column, (distinct[:-1] + distinct[1:]) / 2)
        # Cut in the gap beside each quartile, so that a heap of equal scores at either end gets its own bin.
        below = np.searchsorted(distinct, np.quantile(scores, [0.25, 0.5, 0.75], method="lower"))
        below = np.unique(np.minimum(below, len(distinct) - 2))
        return cls(column, (distinct[below] + distinct[below + 1]) / 2)

    @property
    def values(self) -> int:
        return len(self.cuts) + 1

    def encode(self, name: str, x: ArrayLike) -> Ints:
        scores = as_numbers(name, x)
        return np.where(np.isnan(scores), 0, np.searchsorted(self.cuts, scores, side="right"))


@dataclass(frozen=True)
class Groups:
    """x is the place of a row's group among `names`."""

    column: str
    names: pd.Index

    @classmethod
    def of(cls, rows: pd.DataFrame, column: str = "task") -> "Groups":
        if column not in rows:
            raise InputError(
                f"The concept-shift test needs each row's group, but the table has no column {column!r}. "
                "Add it, or name the column that holds the benchmark."
            )
        if column == "label" or column in judge_columns(rows):
            raise InputError(
                f"{column!r} describes the answer. Group by something that describes the question."
            )
        if empty := int(rows[column].isna().sum()):
            raise InputError(f"Column {column!r} is empty in {empty:,} rows. Give every row a group.")
        names = pd.Index(rows[column].unique()).sort_values()
        if len(names) > _MOST_GROUPS:
            raise InputError(
                f"Column {column!r} has {len(names):,} groups. Merge them into at most {_MOST_GROUPS:,}."
            )
        return cls(column, names)

    @property
    def values(self) -> int:
        return len(self.names)

    def encode(self, name: str, x: ArrayLike) -> Ints:
        groups = np.asarray(x, dtype=object)
        if groups.ndim != 1:
            raise InputError(f"{name} must be a flat list of the groups in column {self.column!r}.")
        codes = self.names.get_indexer(pd.Index(groups))
        if (codes < 0).any():
            at = int(codes.argmin())
            raise InputError(
                f"{name} holds {groups[at]!r} at position {at}, which is not in the baseline's column "
                f"{self.column!r}. Use its values, such as {self.names.tolist()[0]!r}."
            )
        return codes.astype(np.int64)


def rows_of(table: pd.DataFrame, model: str | None) -> pd.DataFrame:
    """One model's rows, which must be independent, equally weighted, and labeled 0 or 1."""
    models = sorted(table["model"].unique())
    if model is None and len(models) != 1:
        raise InputError(
            f"The table holds {len(models)} models. Name the baseline with model=: {', '.join(models)}."
        )
    model = models[0] if model is None else model
    require_choice("model", model, models)
    rows = table[table["model"] == model]
    if "status" in rows:  # a request that failed left no answer to score
        rows = rows[(rows["status"] != "failed") | rows["label"].notna()]
    labels = rows["label"].dropna()
    if labels.empty:
        raise InputError(f"{model!r} has no labels. Label some of its rows, drawn at random.")
    if not (binary := labels.isin([0, 1])).all():
        raise InputError(
            f"The shift tests need labels of 0 or 1, but {model!r} has {labels[~binary].iloc[0]:g} in column "
            f"'label'. {USE_THE_DEFAULT}"
        )
    if "label_prob" in rows and rows["label_prob"].nunique() > 1:
        raise InputError(
            f"The shift tests need labels drawn uniformly, but column 'label_prob' varies for {model!r}. "
            f"{USE_THE_DEFAULT}"
        )
    if "weight" in rows and rows["weight"].nunique() > 1:
        raise InputError("The shift tests cannot use column 'weight'. Remove it to weigh all rows equally.")
    if repeats := _repeats(rows):
        raise InputError(
            f"The shift tests need independent rows, but {model!r} has {repeats}. {USE_THE_DEFAULT}"
        )
    return rows


def require_same_tasks(old: pd.DataFrame, new: pd.DataFrame) -> None:
    """An easier mix of tasks raises accuracy, and can leave P(x|y) just as label shift assumes."""
    if "task" not in old:
        return
    counts = pd.concat([rows["task"].value_counts() for rows in (old, new)], axis=1).fillna(0)
    if log_evidence_of_difference(*counts.to_numpy(int).T) > _VISIBLY_UNEVEN:
        raise InputError(
            "The models met the tasks in different proportions, which the label-shift test would take for a "
            f"difference between them. {USE_THE_DEFAULT}"
        )


def item_key(rows: pd.DataFrame) -> list[str]:
    return [name for name in ("task", "item") if name in rows] if "item" in rows else []


def _repeats(rows: pd.DataFrame) -> str | None:
    if "cluster" in rows and rows["cluster"].dropna().duplicated().any():
        return "several rows with one value in column 'cluster'"
    if "item" in rows:
        again = rows["item"][rows.duplicated(item_key(rows))].dropna()
        return f"repeated samples of item {again.iloc[0]!r}" if len(again) else None
    return (
        "repeated samples in column 'sample'" if "sample" in rows and rows["sample"].nunique() > 1 else None
    )


def count_rows(rows: pd.DataFrame, coding: ScoreBins | Groups) -> Counts:
    """One model's counts. They carry no weights, so labels that were drawn unevenly are refused."""
    rows = rows.drop(columns=["label_prob", "weight", "opponent"], errors="ignore")
    options = AnalysisOptions(covariates=[coding.column] if coding.column else [])
    [group] = groups(coded_table(Parts([rows]), rows, options))
    with naming(group.key[0]):
        if (chances := find_chances(group.series)).beyond_doubt:
            raise InputError(
                f"The labels are spread unevenly over {chances.axes}, so they are not a uniform sample. "
                f"{USE_THE_DEFAULT}"
            )
    x = coding.encode("x", np.zeros(len(rows)) if coding.column is None else rows[coding.column].to_numpy())
    labels = rows["label"].to_numpy(float)
    labeled = ~np.isnan(labels)
    return Counts.of_rows(labels[labeled].astype(np.int64), x[labeled], x[~labeled], coding.values)
