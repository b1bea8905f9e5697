"""Each model's mean label, with an interval."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from llmeval.analysis.options import AnalysisOptions, listed
from llmeval.analysis.table.groups import Group, groups
from llmeval.analysis.table.opening import ScoreTable, Table, failure_note, open_table
from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.scores.schema import standard_name
from llmeval.stats.mean import estimate_series
from llmeval.stats.options import Alternative, IntervalKind, Method, Options, Population, Regressor

_FIELDS = ("estimate", "se", "low", "high", "n_labeled", "n_unlabeled", "effective_labels", "method", "note")
_NO_ESTIMATE = {"n_labeled": 0, "n_unlabeled": 0, "method": "none", "note": ""}


def estimate(
    table: ScoreTable,
    by: str | Sequence[str] | None = None,
    *,
    method: Method | Regressor = "auto",
    interval: IntervalKind = "score",
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
    bounds: Bounds | None = None,
    population: Population = "infinite",
    covariates: Sequence[str] = (),
    macro: bool = False,
    min_bin_size: int = 1,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each model, and each value of `by`, calibrated on that row's own labels.

    `table` is a DataFrame, a path or a Dask DataFrame. Every judge column is used, with `task` and
    `covariates`. Items count the same, or with `macro` tasks do. Where the labels allow no estimate, it is
    NaN and `note` says what is needed. The other options are those of `mean`.

    >>> rows = pd.DataFrame({"model": "a", "label": [1] * 8 + [0] * 2})
    >>> estimate(rows)[["model", "estimate", "low", "high"]].round(2)
      model  estimate   low  high
    0     a       0.8  0.49  0.94
    """
    options = AnalysisOptions.among(locals())
    keys = [name for name in dict.fromkeys(map(standard_name, listed(by))) if name != "model"]
    opened = open_table(table, options, keys)
    opened.log_left_out()
    return estimate_table(opened, keys)


def estimate_table(opened: Table, keys: Sequence[str] = ()) -> pd.DataFrame:
    """`estimate`, for a table that was opened with the columns `keys`."""
    mix = "equal" if opened.options.macro else None
    failures = opened.count("model", *keys, where=lambda part: part.failed)
    found = {group.key: group for group in groups(opened.answered()[0], keys, mix)}
    titles = ["model", *(f"by_{name}" if name in (*_FIELDS, "judges", "n_failed") else name for name in keys)]
    records = []
    for key in [*found, *sorted(failures.keys() - found.keys(), key=str)]:
        record: dict[str, Any] = {**_NO_ESTIMATE, "judges": []}
        if key in found:
            record |= _estimate_group(found[key], opened.options)
        if failures[key]:
            record["note"] = f"{record['note']} {failure_note(failures[key])}".strip()
        records.append({**record, **dict(zip(titles, key, strict=True)), "n_failed": failures[key]})
    return pd.DataFrame(records, columns=[*titles, *_FIELDS[:-1], "judges", "n_failed", "note"])


def _estimate_group(group: Group, options: Options) -> dict[str, Any]:
    try:
        figures = vars(estimate_series(group.series, options))
    except InputError as error:
        unlabeled = sum(group.series.collect(len)) - group.n_labeled
        figures = {"n_labeled": group.n_labeled, "n_unlabeled": unlabeled, "note": str(error)}
    return {**figures, "judges": list(group.judges)}
