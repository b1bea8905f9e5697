"""How each judge errs on each model, and what it is worth."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.options import AnalysisOptions
from llmeval.analysis.table.groups import Group, groups
from llmeval.analysis.table.opening import ScoreTable, open_table, value_range
from llmeval.arrays import Bounds, Floats
from llmeval.errors import InputError
from llmeval.sampling.series import Rows, Series, correlation
from llmeval.stats.contrast import Joint
from llmeval.stats.diagnostics import calibration_curve, calibration_slope, error_rates
from llmeval.stats.estimator import fit_series
from llmeval.stats.mean import estimate_series, summarise
from llmeval.stats.options import Options

_COLUMNS = (
    *("model", "judge", "n_labeled", "failure_rate", "judge_mean", "bias", "correlation", "agreement"),
    *("false_accept_rate", "false_reject_rate", "slope", "slope_se", "labels_saved", "note", "curve"),
)
# A gain in precision below this is not worth a judge's calls.
HELPFUL_GAIN = 1.1
# A judge is on another scale once this share of its scores lie this many label ranges from the middle.
_STRAY_SHARE, _STRAY_DISTANCE = 0.1, 0.75
# With this correlation a judge can add about a fifth to the labels, so a lesser gain has another cause.
_USEFUL_CORRELATION = 0.4


def diagnose(table: ScoreTable, *, bounds: Bounds | None = None, seed: int = 0) -> pd.DataFrame:
    """Show how each judge errs on each model, and how many labels it saves.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it: a row for each response, with its `label` where it has
        one. Every judge column is used.
    bounds : (float, float), optional
        The range that a label can take. By default it is 0 to 1 if the labels lie there, and else unknown.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    DataFrame
        A row for each `model` and `judge`, with the columns below. A figure that does not apply is NaN.

    Notes
    -----
        n_labeled          the model's labeled responses
        failure_rate       the share of responses that the judge did not score
        judge_mean         its mean score, uncorrected
        bias               that mean less the calibrated estimate, where the two share a scale
        correlation        of its score with the label
        agreement          how often both pass or both fail; a pass is above the middle of the scale
        false_accept_rate  the share of failing responses that it passes
        false_reject_rate  the share of passing responses that it fails
        slope, slope_se    of the label on the held-out calibrated score: 1 if calibration works
        labels_saved       how many more labels would give the same precision without this judge
        note               why it adds little, if it does
        curve              up to ten bins of the score: `count`, `score`, `calibrated` and `label`

    Examples
    --------
    >>> rows = pd.DataFrame({"label": [1, 0] * 10 + [None] * 80, "judge": [1, 1, 1, 0] * 25})
    >>> diagnose(rows)[["agreement", "false_accept_rate", "false_reject_rate"]]
       agreement  false_accept_rate  false_reject_rate
    0       0.75                0.5                0.0
    """
    opened = open_table(table, AnalysisOptions.among(locals())).answered()[0]
    opened.log_left_out()
    judges = [column.name for column in opened.columns if column.kind == "judge"]
    found = groups(opened)
    scale = opened.options.bounds or value_range(
        np.concatenate([[], *(it.series.core.labels for it in found)])
    )
    records = [
        {"model": group.key[0], "judge": judge, **_diagnosis(group, judge, opened.options, scale)}
        for group in found
        for judge in judges
    ]
    return pd.DataFrame(records, columns=list(_COLUMNS))


def _diagnosis(group: Group, judge: str, options: Options, scale: Bounds) -> dict[str, Any]:
    counts = {"n_labeled": group.n_labeled, "curve": []}
    if judge not in group.judges:
        return {**counts, "failure_rate": 1.0, "note": "It scored none of this model's responses."}
    series = _with_one_judge(group.series, judge)
    parts = np.array(series.collect(_score_summary))
    mass, scored, total = parts[:, :3].sum(axis=0)
    least, most = parts[:, 3].min(), parts[:, 4].max()
    counts |= {"failure_rate": max(1 - scored / mass, 0.0), "judge_mean": total / scored}
    try:
        fit = fit_series(series, options)
        alone = estimate_series(replace(series, predictive=False), options)
    except InputError as error:
        return {**counts, "note": str(error)}
    result = summarise(fit, Joint([fit], options).mean())
    rows = fit.calibrator.rows
    # With nothing unlabeled the estimate needs no calibration, but the reader still wants to see one.
    calibrated = (fit.calibration if fit.n_unlabeled else fit.calibrator.select()).held_out()
    score, label, weight = rows.x[:, 0], rows.labels, rows.weights
    same_scale = _on_scale(score, least, most, label, scale)
    figures = {
        **counts,
        "bias": total / scored - result.estimate if same_scale else math.nan,
        "correlation": correlation(score, label, weight),
        **(error_rates(score, label, weight, scale) if same_scale else {}),
        **calibration_slope(calibrated, rows),
        "labels_saved": result.n_labeled * ((alone.se / result.se) ** 2 - 1),
        "curve": calibration_curve(score, calibrated, label, weight),
    }
    return {**figures, "note": _why_not(figures, least == most, fit.n_unlabeled, np.ptp(label) == 0)}


def _on_scale(score: Floats, least: float, most: float, label: Floats, scale: Bounds) -> bool:
    """Whether scores that run from `least` to `most` use the labels' scale. A few strays do not matter."""
    low, high = scale
    wider = (abs(score - (low + high) / 2) > _STRAY_DISTANCE * (high - low)).mean() >= _STRAY_SHARE
    # Such as 1 to 5 beside labels of 1 to 10, or 0 to 1 beside labels of -1 to 1.
    narrower = (high > 1 and most <= max(1, (label.min() + label.max()) / 2)) or low + high <= 0 <= least
    return not (wider or narrower)


def _with_one_judge(series: Series, judge: str) -> Series:
    """The other columns stay, without predicting, since the labels may have been chosen by them."""
    order = sorted(range(len(series.columns)), key=lambda index: series.columns[index].name != judge)
    columns = (replace(series.columns[index], predicts=index == order[0]) for index in order)

    def reorder(rows: Rows) -> Rows:
        return replace(rows, x=rows.x[:, order])

    return Series(reorder(series.core), series.rest.map(reorder), tuple(columns))


def _score_summary(rows: Rows) -> list[float]:
    scored = ~np.isnan(rows.x[:, 0])
    score, weight = rows.x[scored, 0], rows.weights[scored]
    return [rows.weights.sum(), weight.sum(), weight @ score, *value_range(score)]


def _why_not(figures: dict[str, Any], constant: bool, n_unlabeled: int, labels_alike: bool) -> str:
    """Why the judge does not help, or nothing if it does."""
    labeled = figures["n_labeled"]
    if figures["labels_saved"] >= (HELPFUL_GAIN - 1) * labeled:
        return ""
    if n_unlabeled == 0:
        reason = "every response is labeled already"
    elif constant:
        reason = "it gives every response the same score"
    elif labels_alike:
        reason = "all labels are the same, so they cannot show what its scores mean"
    elif figures["failure_rate"] > 0.5:
        reason = f"it failed on {figures['failure_rate']:.0%} of the responses"
    elif math.isnan(figures["correlation"]):
        reason = "it gives every labeled response the same score"
    elif n_unlabeled < labeled and abs(figures["correlation"]) > _USEFUL_CORRELATION:
        reason = f"only {n_unlabeled:,} responses are unlabeled; have it score more"
    elif abs(figures["correlation"]) > _USEFUL_CORRELATION:
        reason = "the labels are too few, or on too few items, to calibrate it"
    else:
        reason = f"its scores predict the labels too weakly (correlation {figures['correlation']:.2f})"
    return f"It adds little, because {reason}."
