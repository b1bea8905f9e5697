"""How each judge errs on each model, and what it is worth."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.agreement import beside_people
from llmeval.analysis.costs import priced_account
from llmeval.arrays import Bounds, Floats
from llmeval.errors import InputError
from llmeval.rows import (
    AnalysisOptions,
    Group,
    ScoreTable,
    Table,
    groups,
    judge_offer,
    open_table,
    value_range,
    with_judges_in_doubt,
)
from llmeval.sampling.series import Rows, Series, correlation
from llmeval.scores.schema import RATINGS
from llmeval.stats.contrast import Joint
from llmeval.stats.estimator import MIN_LABELED, Fit, fit_series
from llmeval.stats.judge_quality import calibration_curve, calibration_slope, error_rates, ties_with_best
from llmeval.stats.options import Blanks, Failures, MeanOver

_COLUMNS = (
    *("model", "judge", "n_labeled", "failure_rate", "judge_mean", "bias", "correlation", "agreement"),
    *("false_accept_rate", "false_reject_rate", "slope", "slope_se", "labels_saved", "standing"),
    *("with_rater", "between_raters", "note", "curve"),
)
# A gain in precision below this is not worth a judge's calls.
HELPFUL_GAIN = 1.1
# A judge is on another scale once this share of its scores lie this many label ranges from the middle.
_STRAY_SHARE, _STRAY_DISTANCE = 0.1, 0.75
# With this correlation a judge can add about a fifth to the labels, so a lesser gain has another cause.
_USEFUL_CORRELATION = 0.4
_UNUSED_NOTE = "It matches every label or nearly, yet scores other rows differently, so it saves no labels."
_STOPPED_NOTE = "The labels that it saves cannot be measured on draws that stopped early."


def diagnose(
    table: ScoreTable,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    bounds: Bounds | None = None,
    failures: Failures | None = None,
    blanks: Blanks | None = None,
    mean_over: MeanOver | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Show how each judge errs on each model, how many labels it saves, and which rows count.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it: a row for each response, with its `label` where it has
        one. Every judge column is used.
    baseline, candidate : str, optional
        Two models, to diagnose only their rows and to account for their comparison.
    bounds : (float, float), optional
        The range that a label can take. By default 0 to 1 for marks on that scale, and else unknown.
    failures, blanks, mean_over : str, optional
        As for `compare`.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    DataFrame
        A row for each `model` and `judge`, with the columns below. A figure that does not apply is NaN.
        Its `attrs["account"]` has the unit and each rule that acts, with the rows and the width that it costs
        the comparison of two models, or else the models' estimates on average.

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
        standing           over all models: "best", "tied for best", "helps" or "adds little"
        with_rater         its correlation with one person's rating, on the responses that several rated
        between_raters     the correlation of two people's ratings of those responses
        note               why it adds little, if it does
        curve              up to ten bins of the score: `count`, `score`, `calibrated` and `label`

    Examples
    --------
    >>> rows = pd.DataFrame({"label": [1, 0] * 10 + [None] * 80, "judge": [1, 1, 1, 0] * 25})
    >>> diagnose(rows)[["agreement", "false_accept_rate", "false_reject_rate"]]
       agreement  false_accept_rate  false_reject_rate
    0       0.75                0.5                0.0
    """
    opened = open_table(table, AnalysisOptions.among(locals()), views=True, every_judge=True)
    found = diagnose_table(opened)
    account = priced_account(opened)
    found["note"] = [" ".join([*account.scope, note]).strip() for note in found["note"]]
    found.attrs["account"] = account
    return found


def diagnose_table(table: Table) -> pd.DataFrame:
    """`diagnose`, for an opened table. A bias is measured from the estimate that its options give."""
    opened = table.answered()
    judges = opened.judges
    scale = opened.options.bounds or opened.label_range
    records = [record for group in groups(opened) for record in _diagnoses(group, judges, opened, scale)]
    found = pd.DataFrame(records, columns=[*_COLUMNS, "on_scale", "variances"])
    # A judge that shares the labels' scale on one model does on all, even where its scores stray or bunch.
    on_scale = found["on_scale"].eq(True).groupby(found["judge"]).transform("any")
    if table.stopped:
        # Only the drawn rows are at hand, and what a judge saves lies in the others.
        measured = found["labels_saved"].notna()
        found.loc[measured, ["labels_saved", "variances"]] = np.nan
        found.loc[measured, "note"] = _STOPPED_NOTE
    for judge, models in with_judges_in_doubt(opened)[0].set_aside.items():
        unused = (found["judge"] == judge) & found["model"].isin(models)
        found.loc[unused, ["labels_saved", "variances", "note"]] = 0.0, np.nan, _UNUSED_NOTE
    found = found.assign(bias=found["bias"].where(on_scale), standing=found["judge"].map(_standings(found)))
    if opened.frame is not None and RATINGS in opened.frame:
        people = beside_people(opened.frame, judges).set_index(["model", "judge"])
        found[people.columns] = people.reindex(pd.MultiIndex.from_frame(found[["model", "judge"]])).to_numpy()
    notes = (f"{table.asked.design.worded(note)} {judge_offer(table)}".strip() for note in found["note"])
    return found.assign(note=list(notes))[list(_COLUMNS)]


def _diagnoses(group: Group, judges: Sequence[str], table: Table, scale: Bounds) -> list[dict[str, Any]]:
    """A record for each judge of one model. How its labels were drawn is worked out once, from all judges."""
    series, options = group.series, table.options
    place = {column.name: at for at, column in enumerate(series.columns)}
    refusal = ""
    try:
        whole = fit_series(group.series, options)
        estimate, options = Joint([whole], options).mean().reported, replace(options, method="auto")
        alone = fit_series(replace(group.series, predictive=False), options, whole.drawn)
        se_alone = Joint([alone], options).mean().se
    except InputError as error:
        refusal = str(error)
    records = []
    for judge in judges:
        record: dict[str, Any] = {"model": group.key[0], "judge": judge, "n_labeled": group.n_labeled}
        records.append(record)
        record |= {"curve": [], "failure_rate": 1.0, "note": "It scored none of this model's responses."}
        if judge not in place:
            continue
        own = _with_one_column(series, place[judge])
        parts = np.array(own.collect(_score_summary))
        mass, scored, total = parts[:, :3].sum(axis=0)
        record |= {"failure_rate": max(1 - scored / mass, 0.0), "judge_mean": total / scored, "note": refusal}
        if refusal:
            continue
        fit = fit_series(own, options, whole.drawn)
        least, most = parts[:, 3].min(), parts[:, 4].max()
        record |= _figures(fit, se_alone, (least, most), scale)
        record["bias"] = total / scored - estimate
        alike = np.ptp(fit.calibrator.rows.labels) == 0
        record["note"] = _why_not(record, least == most, fit.n_unlabeled, alike)
    return records


def _figures(fit: Fit, se_alone: float, score_range: Bounds, scale: Bounds) -> dict[str, Any]:
    rows, uncertainty = fit.calibrator.rows, Joint([fit], fit.options).mean()
    # With nothing unlabeled the estimate needs no calibration, but the reader still wants to see one.
    only_shown = not fit.n_unlabeled and fit.units >= MIN_LABELED
    calibrated = (fit.calibrator.select() if only_shown else fit.calibration).held_out()
    score, label, weight = rows.x[:, 0], rows.labels, rows.weights
    on_scale = _on_scale(score, *score_range, label, scale)
    figures = {
        "on_scale": on_scale,
        "correlation": correlation(score, label, weight),
        **(error_rates(score, label, weight, scale) if on_scale else {}),
        **calibration_slope(calibrated, rows),
        "curve": calibration_curve(score, calibrated, label, weight),
        "labels_saved": 0.0,
    }
    if not se_alone or not uncertainty.se:
        return figures
    squares = uncertainty.residual**2
    variances = (squares + (uncertainty.se**2 - squares.sum()) / len(squares)) / se_alone**2
    return figures | {"labels_saved": len(rows) * (1 / variances.sum() - 1), "variances": variances}


def _standings(found: pd.DataFrame) -> dict[str, str]:
    """Each judge's `standing`, from its variance over that of labels alone, averaged over the models."""
    measured = found.dropna(subset="variances")
    if measured.empty:
        return {}
    judges, blocks = found["judge"].unique().tolist(), []
    for _, own in measured.groupby("model"):
        of_judge, size = dict(zip(own["judge"], own["variances"], strict=True)), len(own["variances"].iloc[0])
        blocks.append(np.array([of_judge.get(judge, np.full(size, 1 / size)) for judge in judges]))
    ratios, tied = ties_with_best(blocks)
    helps = ratios * HELPFUL_GAIN <= 1
    top = "best" if (tied & helps).sum() == 1 else "tied for best"
    return dict(
        zip(judges, np.where(helps, np.where(tied, top, "helps"), "adds little").tolist(), strict=True)
    )


def _on_scale(score: Floats, least: float, most: float, label: Floats, scale: Bounds) -> bool:
    """Whether scores that run from `least` to `most` use the labels' scale. A few strays do not matter."""
    low, high = scale
    wider = (abs(score - (low + high) / 2) > _STRAY_DISTANCE * (high - low)).mean() >= _STRAY_SHARE
    # Such as 1 to 5 beside labels of 1 to 10, or 0 to 1 beside labels of -1 to 1.
    narrower = (high > 1 and most <= max(1, (label.min() + label.max()) / 2)) or low + high <= 0 <= least
    return not (wider or narrower)


def _with_one_column(series: Series, index: int) -> Series:
    def alone(rows: Rows) -> Rows:
        return replace(rows, x=rows.x[:, [index]])

    return Series(alone(series.core), series.rest.map(alone), (series.columns[index],))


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
    elif labeled < MIN_LABELED:
        reason = f"calibrating it takes {MIN_LABELED} labels"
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
