"""Each model's mean label, with an interval."""

import logging
import math
from collections.abc import Sequence, Set
from dataclasses import replace
from operator import attrgetter
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.metrics import bounds_for_reading, read_metrics, tables_of
from llmeval.arrays import Bounds
from llmeval.checks.stopped import record_for, stopped_estimates
from llmeval.errors import InputError
from llmeval.read import read_scores
from llmeval.rows import (
    Account,
    AnalysisOptions,
    Finding,
    Group,
    Readings,
    ScoreTable,
    Table,
    at_worst,
    disagreeing,
    disagreement_note,
    failure_note,
    groups,
    has_passed_over,
    judge_offer,
    listed,
    n_missing,
    naming,
    open_table,
    passed_over,
    per_item,
    skipped_note,
)
from llmeval.scores.directions import direction_by_name
from llmeval.scores.schema import standard_name
from llmeval.stats.mean import estimate_series
from llmeval.stats.options import (
    Alternative,
    Blanks,
    Failures,
    IntervalKind,
    MeanOver,
    Method,
    Options,
    Population,
    Regressor,
)
from llmeval.text import counted

_FIELDS = ("estimate", "se", "low", "high", "n_labeled", "n_unlabeled", "effective_labels", "method", "note")
_Figures = dict[str, Any]
_Key = tuple[Any, ...]
_ByGroup = dict[_Key, _Figures]
_EQUAL_VIEWS = (
    "The comparison needed no label for {} on which the models are the same, so the interval allows any "
    "value there. For each model's own score, label a round of `llmeval select --goal estimate`."
)
_NO_ESTIMATE: _Figures = {"n_labeled": 0, "n_unlabeled": 0, "method": "none", "note": ""}


def estimate(
    table: ScoreTable,
    by: str | Sequence[str] | None = None,
    *,
    metric: str | Sequence[str] | None = None,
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
    failures: Failures | None = None,
    blanks: Blanks | None = None,
    mean_over: MeanOver | None = None,
    pass_at: int | None = None,
    pass_all: int | None = None,
) -> pd.DataFrame:
    """Estimate each model's mean label, or several metrics, with confidence intervals.

    A few labels correct the judges' scores on all rows. Each model, and each value of `by`, is calibrated on
    its own labels, since a judge errs differently on each.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it: a row for each response, with its `label` where it has
        one. Every judge column is used.
    by : str or sequence of str, optional
        Columns to split by, such as "task".
    metric : str or sequence of str, optional
        What to estimate in place of the label: a column such as "latency", a scorer's or a judge's; "failed"
        for the share of failed requests; or a score in a harness's log. A list gives a scorecard, in which
        "label" may be one. `bounds` are then the label's, and the others' come from `llmeval.toml`.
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
        The range that a label can take. By default 0 to 1 for marks on that scale, and else unknown.
    population : {"infinite", "finite"}, default "infinite"
        Whether the answer is about items like these, or about exactly these: with fresh tries if they have
        several samples, and else these responses only.
    covariates : sequence of str, optional
        Other columns that help to predict the label. `task` is always used.
    macro : bool, default False
        Count each task the same, and not each item.
    min_bin_size : int, default 1
        The fewest labels in a step of the method "isotonic".
    seed : int, default 0
        The seed of every random choice.
    failures : {"unknown", "wrong", "ignore"}, default "unknown"
        How failed requests count. "unknown" takes the worst value for each end of the interval, so failures
        can delay a verdict and never cause one. "wrong" gives them the worst label. "ignore" leaves them out,
        which is safe only if they have nothing to do with the item.
    blanks : {"random", "skipped"}, optional
        Why some rows have no label: chance alone, or raters passed over them, so that they count at their
        worst. If you do not say, and something predicts which rows are blank, a verdict must hold either way.
    mean_over : {"items", "units"}, default "items"
        What counts the same in the mean: each item, or each unit such as a user, however many items it has.
    pass_at, pass_all : int, optional
        With several samples of each item and labels of 0 or 1: measure the chance that at least one of this
        many tries passes (pass@k), or that all of them do (pass^k). The counts are then of items, and the
        column `disagreeing` lists the items that have both a pass and a fail.

    Returns
    -------
    DataFrame
        A row for each `model` and value of `by`. `estimate` has the standard error `se` and the interval
        `low` to `high`. `n_labeled`, `n_unlabeled` and `n_failed` count responses, and `effective_labels` is
        the number of labels that alone would be as precise. `method` and `judges` are those used, and
        `unit` names what was taken as one independent draw. Where the labels allow no estimate it is NaN,
        and `note` says what is needed. It also says if the label's column is a judge's, and so an opinion.
        A scorecard has those rows for each `metric`, with its `bounds` and `higher_is_better`, which are None
        if unknown. Each interval has the error rate `alpha` by itself.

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
    >>> card = estimate(rows.assign(latency=range(10)), metric=["label", "latency"])
    >>> card[["metric", "estimate", "higher_is_better"]]
        metric  estimate  higher_is_better
    0    label       0.8              True
    1  latency       4.5             False
    """
    options = AnalysisOptions.among(locals())
    keys = [name for name in dict.fromkeys(map(standard_name, listed(by))) if name != "model"]
    if metric is None:
        return _with_findings(open_table(table, options, keys), keys)
    tables = _open_metrics(table, listed(metric), options, keys)
    if isinstance(metric, str):
        return _with_findings(tables[0], keys)
    return pd.concat([_on_scorecard(own, keys) for own in tables], ignore_index=True)


def _open_metrics(
    source: Any, names: Sequence[str], options: AnalysisOptions, keys: Sequence[str]
) -> list[Table]:
    if not names:
        raise InputError("metric is an empty list. Name a column, or leave it out for the label.")

    def read(label: Sequence[str] | None, columns: Sequence[str] | None) -> pd.DataFrame:
        keep = None if columns is None else [*keys, *options.covariates, *columns]
        return read_scores(source, metric=label, keep=keep, bounds=bounds_for_reading(names, options.bounds))

    if not hasattr(source, "npartitions"):
        source, names = read_metrics(source, names, read)
    return tables_of(source, names or ["label"], options, keys)


def _on_scorecard(table: Table, keys: Sequence[str]) -> pd.DataFrame:
    """One metric's rows of a scorecard."""
    with naming(table.metric):
        rows = _with_findings(table, keys, f"{table.metric}: ")
    direction = table.asked.design.higher_is_better
    facts: dict[str, Any] = {
        "metric": table.metric,
        "higher_is_better": direction_by_name(table.metric) if direction is None else direction,
        "bounds": table.options.bounds,
    }
    rows = rows.rename(columns={name: f"by_{name}" for name in facts})
    rows = rows.assign(**{name: [value] * len(rows) for name, value in facts.items()})
    return rows[["metric", *rows.columns.drop("metric")]]


def _with_findings(table: Table, keys: Sequence[str], prefix: str = "") -> pd.DataFrame:
    """The estimates with what they are about at the start of each note. The other findings are logged."""
    readings = Readings.of(table, compared=False)
    table, estimates = readings.first, estimate_table(readings, keys)
    account = Account(findings=table.findings, design=table.asked.design)
    for note in account.notes:
        if note not in account.scope:
            logging.getLogger("llmeval").warning(prefix + note)
    notes = [" ".join(filter(None, [*account.scope, note, judge_offer(table)])) for note in estimates["note"]]
    return estimates.assign(note=notes)


def estimate_table(readings: Readings, keys: Sequence[str] = ()) -> pd.DataFrame:
    """`estimate`, for a table that was opened with the columns `keys`."""
    if readings.first.asked.failures == "wrong":
        readings = readings.map(Table.directed)
    table = readings.first
    failed, skipped = (table.count("model", *keys, where=attrgetter(flag)) for flag in ("failed", "skipped"))
    found = (None if keys else stopped_estimates(table)) or _under_one_reading(table, keys)
    for finding, reading in readings.others:
        if not reading.raters_differ:
            second = _under_one_reading(reading, keys)
            found = {key: _under_both(own, second.get(key, own), finding) for key, own in found.items()}
    fields = [*_FIELDS[:-1], "judges", "unit", "n_failed", "note"]
    mixed = {}
    if table.options.k:
        mixed, fields = disagreeing(table, keys), [*fields, "disagreeing"]
    titles = ["model", *(f"by_{name}" if name in fields else name for name in keys)]
    records = []
    for key in [*found, *sorted(failed.keys() - found.keys(), key=str)]:
        record = {**_NO_ESTIMATE, "judges": [], **found.get(key, {}), "n_failed": failed[key]}
        notes = [record["note"]]
        if failed[key]:
            notes.append(failure_note(table, failed[key], key[0]))
        if skipped[key]:
            notes.append(skipped_note(table, skipped[key], key[0]))
        if key in mixed:
            notes.append(disagreement_note(mixed[key]))
        note = table.asked.design.worded(" ".join(notes).strip())
        record |= {"disagreeing": mixed.get(key, []), "unit": table.unit, "note": note}
        records.append(record | dict(zip(titles, key, strict=True)))
    return _with_models_known_throughout(table, keys, pd.DataFrame(records, columns=[*titles, *fields]))


def _with_models_known_throughout(table: Table, keys: Sequence[str], estimates: pd.DataFrame) -> pd.DataFrame:
    """The estimates, with an ordinary one for each model whose values an early stop left complete."""
    if not (stopped := record_for(table, table.models)) or stopped.known.empty:
        return estimates
    ordinary = open_table(stopped.known, replace(table.asked, baseline=None, candidate=None), keys)
    known = estimate_table(Readings(ordinary), keys)
    others = estimates[~estimates["model"].isin(known["model"])]
    both = pd.concat([known[known["model"].isin(table.models)], others])
    order = pd.Index(estimates["model"].unique()).get_indexer(pd.Index(both["model"]))
    return both.take(order.argsort(kind="stable")).reset_index(drop=True)


def _under_one_reading(table: Table, keys: Sequence[str]) -> _ByGroup:
    found = _estimate_groups(per_item(table, (), keys).answered(), keys)
    if n_missing(table):
        lacking = table.count("model", *keys, where=lambda part: part.failed | part.skipped)
        found |= _with_missing_values(table, keys, found, lacking.keys())
    if has_passed_over(table) and not table.options.k:
        found |= _with_equal_views(table, keys)
    return found


def _under_both(first: _Figures, second: _Figures, finding: Finding) -> _Figures:
    """The figures that hold under a second reading too, with its finding as a note if that widens them."""
    both = _spanning(first, [first, second])
    if all(both.get(end) == first.get(end) for end in ("low", "high")):
        return both
    return both | {"note": f"{both['note']} {finding.action}".strip()}


def _with_missing_values(table: Table, keys: Sequence[str], seen: _ByGroup, lacking: Set[_Key]) -> _ByGroup:
    """The figures of the groups that are `lacking` values, with each end from the case worst for it."""
    lower, upper = (_estimate_groups(at_worst(table, raised, keys), keys) for raised in ((), table.models))
    found = {}
    for key in seen.keys() & lacking:
        main, cases = seen[key], [lower[key], upper[key]]
        if "estimate" in main and all("estimate" in case for case in cases):
            main = main | {"se": lower[key]["se"]}
            # Unless a failure has a value of its own, the estimate is that of the values that were seen.
            if table.options.failures == "wrong" or table.options.k:
                main["estimate"] = fmean(case["estimate"] for case in cases)
        found[key] = _spanning(main, cases)
    return found


def _with_equal_views(table: Table, keys: Sequence[str]) -> _ByGroup:
    """The figures of the groups with rows that a comparison passed over, which may have any value."""
    passed, rows = table.count("model", *keys, where=passed_over), table.count("model", *keys)
    table = table.with_unknown(passed_over).asking(sequential=False)
    seen = _estimate_groups(table.answered(), keys)
    found = _with_missing_values(table, keys, seen, passed.keys())
    least, most = table.options.bounds or table.label_range
    for key, figures in found.items():
        figures["n_unlabeled"] += passed[key]
        if "estimate" in figures:
            figures["effective_labels"] = math.nan
            figures["note"] = f"{figures['note']} {_EQUAL_VIEWS.format(counted(passed[key], 'response'))}"
            # Models agree mostly where both are right, so the other rows' mean is shown only if those that
            # were passed over cannot move it by more than its own error.
            if (most - least) * passed[key] / rows[key] > (seen[key]["high"] - seen[key]["low"]) / 2:
                figures["estimate"] = figures["se"] = math.nan
    return found


def _spanning(main: _Figures, cases: Sequence[_Figures]) -> _Figures:
    """`main` with the interval that holds every case's. If any has no interval, neither has the result."""
    if refused := [figures for figures in (main, *cases) if "estimate" not in figures]:
        return refused[0] | {name: main[name] for name in ("n_labeled", "n_unlabeled")}
    low, high = min(case["low"] for case in cases), max(case["high"] for case in cases)
    return main | {"estimate": float(np.clip(main["estimate"], low, high)), "low": low, "high": high}


def _estimate_groups(table: Table, keys: Sequence[str]) -> _ByGroup:
    found = groups(table, keys, "equal" if table.options.macro else None)
    return {group.key: _estimate_group(group, table.options) for group in found}


def _estimate_group(group: Group, options: Options) -> dict[str, Any]:
    try:
        figures = vars(estimate_series(group.series, options))
    except InputError as error:
        unlabeled = sum(group.series.collect(len)) - group.n_labeled
        figures = {"n_labeled": group.n_labeled, "n_unlabeled": unlabeled, "note": str(error)}
    return {**figures, "judges": list(group.judges)}
