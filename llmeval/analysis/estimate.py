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
    """Estimate each model's mean label, with a confidence interval.

    A few labels correct the judges' scores on all rows. Each model, and each value of `by`, is calibrated on
    its own labels, since a judge errs differently on each.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it: a row for each response, with its `label` where it has
        one. Every judge column is used.
    by : str or sequence of str, optional
        Columns to split by, such as "task".
    method : str or regressor, default "auto"
        How the judges' scores become a prediction of the label: "auto", "labeled-only", "ppi", "ppi++",
        "aipw", "aipw-em", "linear", "prognostic-linear", "platt", "isotonic", "spline", "histogram",
        "venn-abers", or an object with `fit` and `predict`. `mean` describes them.
    interval : {"score", "wald", "bootstrap", "jackknife"}, default "score"
        How the interval is made. "score" is the one to use with few labels, or near the ends of the range.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        "greater" spends all of `alpha` on the lower end of the interval, and "less" on the upper end.
    bounds : (float, float), optional
        The range that a label can take. By default it is 0 to 1 if the labels lie there, and else unknown.
    population : {"infinite", "finite"}, default "infinite"
        Whether the answer is about items like these, or about exactly these rows.
    covariates : sequence of str, optional
        Other columns that help to predict the label. `task` is always used.
    macro : bool, default False
        Count each task the same, and not each item.
    min_bin_size : int, default 1
        The fewest labels in a step of the method "isotonic".
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    DataFrame
        A row for each `model` and value of `by`. `estimate` has the standard error `se` and the interval
        `low` to `high`. `n_labeled`, `n_unlabeled` and `n_failed` count responses, and `effective_labels` is
        the number of labels that alone would be as precise. `method` and `judges` are those used. Where the
        labels allow no estimate it is NaN, and `note` says what is needed.

    Raises
    ------
    InputError
        If the table or an option cannot be used.

    Notes
    -----
    With f the label as predicted from the scores, the estimate is

        mean(f) over all rows + mean(label - f) over the labeled rows

    The second term removes the judge's bias, provided that the labeled rows were drawn at random.

    References
    ----------
    The methods' names follow arXiv 2604.21260.

    Examples
    --------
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
    failures = opened.count("model", *keys, where=lambda part: part.failed)
    answered = groups(opened.answered()[0], keys, "equal" if opened.options.macro else None)
    found = {group.key: group for group in answered}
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
