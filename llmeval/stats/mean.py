"""The mean of a label, from a few labels and many scores."""

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Bools, Bounds, Floats
from llmeval.errors import InputError
from llmeval.sampling.series import Column, Parts, Rows, Series
from llmeval.stats.calibration.methods import method_for
from llmeval.stats.contrast import Joint
from llmeval.stats.estimator import Fit, fit_series
from llmeval.stats.interval import Uncertainty
from llmeval.stats.leakage import copies_labels, surely_overwritten
from llmeval.stats.options import Alternative, IntervalKind, Method, Options, Population, Regressor
from llmeval.text import Displayed, decimal_style, listing, span

# Parts of this size stay in the processor's cache.
_PART_ROWS = 32_768


@dataclass(frozen=True, repr=False)
class Estimate(Displayed):
    """The result of `llmeval.mean`: a mean label with its confidence interval.

    Attributes
    ----------
    estimate : float
        The mean of f over all rows, plus the mean of label - f over the labeled ones. It is kept inside the
        label's range, unless a named method is used with an interval other than "score".
    se : float
        Its standard error. The default interval is not symmetric, so it is not estimate ± 1.96 se.
    low, high : float
        The interval's ends. The open end of a one-sided interval is the end of the label's range, or
        infinite if that is unknown.
    n_labeled, n_unlabeled : int
        The numbers of rows with a label and without.
    effective_labels : float
        How many uniformly drawn labels would, without scores, give the same variance.
    method : str
        The method that was used: the one that "auto" chose, the class name of your regressor, or
        "labeled-only" where the scores had nothing to add.
    alpha : float
        The chance that an interval made in this way leaves out the true mean.
    note : str
        How the labels were reweighted and which scores were not used, or empty.
    """

    estimate: float
    se: float
    low: float
    high: float
    n_labeled: int
    n_unlabeled: int
    effective_labels: float
    method: str
    alpha: float
    note: str = ""

    def __str__(self) -> str:
        style = decimal_style(self.high - self.low)
        return (
            f"{self.estimate:{style}}, {100 * (1 - self.alpha):g}% interval "
            f"{span(self.low, self.high, style)}, "
            f"from {self.n_labeled:,} labeled and {self.n_unlabeled:,} unlabeled rows ({self.method}), "
            f"as precise as {self.effective_labels:,.0f} labels alone. {self.note}"
        ).strip()


def mean(
    labels: ArrayLike,
    scores: ArrayLike | None = None,
    unlabeled_scores: ArrayLike | None = None,
    method: Method | Regressor = "auto",
    alpha: float = 0.05,
    bounds: Bounds | None = None,
    *,
    interval: IntervalKind = "score",
    alternative: Alternative = "two-sided",
    population: Population = "infinite",
    weights: ArrayLike | None = None,
    unlabeled_weights: ArrayLike | None = None,
    label_prob: ArrayLike | None = None,
    min_bin_size: int = 1,
    seed: int = 0,
) -> Estimate:
    """Estimate a mean label, with a confidence interval, from a few labels and many judge scores.

    The scores are turned into a prediction f of the label, and the labels correct whatever bias f has. A
    poor judge therefore costs precision, and not correctness.

    Parameters
    ----------
    labels : array_like of shape (n,)
        The trusted labels, of rows that were drawn at random. The scores are used from 10 labels on.
    scores : array_like of shape (n,) or (n, k), optional
        The same rows' scores, on any scale: a column for each judge or numeric covariate, with NaN where a
        judge failed. Several columns are first combined by ridge regression.
    unlabeled_scores : array_like of shape (N,) or (N, k), optional
        The scores of the rows that have no label. Without them, the labels are used alone.
    method : str or regressor, default "auto"
        How f is made from the score s.

        - "auto": the best of "labeled-only", "linear", "aipw", "isotonic" and "spline" by cross-validation.
          It alone checks whether the labels are spread evenly over the scores, and reweights them if not.
        - "labeled-only": a constant, so the scores are ignored.
        - "aipw", "ppi": s itself, and s divided by the share of rows that are unlabeled.
        - "aipw-em", "ppi++": the multiple of s with the least variance, and the one that PPI++ picks.
        - "linear", "prognostic-linear": a least-squares line, clipped to the labels' range or not.
        - "platt": a logistic curve.
        - "isotonic", "spline": a monotone curve, in steps or smooth.
        - "histogram": the mean label in each decile of the scores.
        - "venn-abers": isotonic, shrunk to the "aipw" estimate where labels are sparse.
        - An object with scikit-learn's `fit` and `predict`: your model, cross-fitted on five folds.
    alpha : float, default 0.05
        The chance that the interval leaves out the true mean.
    bounds : (float, float), optional
        The lowest and highest possible label. By default (0, 1) if the labels are marks on that scale,
        and unknown for a continuous measure.
    interval : {"score", "wald", "bootstrap", "jackknife"}, default "score"
        "score" inverts a score test, stays inside the bounds and is the one for few labels. "wald" is the
        estimate ± z standard errors. The last two resample the labeled rows and refit f each time.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        "greater" spends all of alpha on the lower end, and "less" on the upper end.
    population : {"infinite", "finite"}, default "infinite"
        Whether the mean is that of the source from which the rows came, or of exactly these rows. "finite"
        needs the "score" or "wald" interval.
    weights, unlabeled_weights : array_like of shape (n,) and (N,), optional
        Positive sampling weights. Each array is scaled to a mean of 1.
    label_prob : array_like of shape (n,), optional
        Each labeled row's chance of having been drawn, in (0, 1]. Labels are weighted by its inverse.
    min_bin_size : int, default 1
        The fewest labels in a step of the "isotonic" method.
    seed : int, default 0
        Fixes the folds and the resamples.

    Returns
    -------
    Estimate
        With the fields `estimate`, `se`, `low`, `high`, `n_labeled`, `n_unlabeled`, `effective_labels`
        (how many labels alone would be as precise), `method` (the one used), `alpha` and `note`.

    Raises
    ------
    InputError
        If the arrays do not match, the labels are too few or outside the bounds, or "auto" finds a range of
        scores that the labels leave out.

    Notes
    -----
    The estimate is the prediction-powered one [1]_, with f calibrated as in [2]_::

        mean(f over all n + N rows) + mean(label - f over the n labeled rows)

    The score interval holds each θ with (θ - estimate)² ≤ z²·V(θ), where V(θ) is the variance under the
    likeliest distribution of held-out residuals that has mean θ. With scores, the residuals' variance is
    raised by n / (n - 3) for fitting f. On 0/1 labels without scores it is Wilson's interval.

    References
    ----------
    .. [1] Angelopoulos et al., "PPI++: Efficient Prediction-Powered Inference", arXiv 2311.01453.
    .. [2] van der Laan and van der Laan, arXiv 2604.21260, whose names for the methods are used here.

    Examples
    --------
    >>> result = mean([1, 1, 0, 1] * 10, [0.9, 0.8, 0.3, 0.7] * 10, [0.9, 0.8, 0.3, 0.7, 0.8] * 200)
    >>> print(f"{result.estimate:.2f} [{result.low:.2f}, {result.high:.2f}]")
    0.80 [0.71, 0.87]
    """
    options = Options(
        method=method,
        interval=interval,
        alpha=alpha,
        alternative=alternative,
        bounds=bounds,
        population=population,
        min_bin_size=min_bin_size,
        seed=seed,
    )
    series = series_from_arrays(
        labels, scores, unlabeled_scores, weights, unlabeled_weights, label_prob, method_for(method).searches
    )
    options, label = options.for_labels(series.core.labels), series.core.labels
    suspect = np.array([copies_labels(scores, label) for scores in series.core.x.T], bool)
    if suspect.any() and any(series.rest.collect(len)):
        return _with_and_without(series, suspect, options)
    return estimate_series(series, options)


def _with_and_without(series: Series, suspect: Bools, options: Options) -> Estimate:
    """The estimate whose interval holds whether or not the labels were written over the `suspect` scores."""

    def without(rows: Rows) -> Rows:
        return replace(rows, x=rows.x[:, ~suspect])

    columns = tuple(compress(series.columns, ~suspect))
    cautious = estimate_series(Series(without(series.core), series.rest.map(without), columns), options)
    names = listing([column.name for column in compress(series.columns, suspect)])
    note = (
        f"The {names} matches every label, as a corrected one would, so the interval also holds without it."
    )
    known, others = series.core, np.vstack(series.rest.collect(lambda rows: rows.x))
    if any(surely_overwritten(known.x[:, at], known.labels, others[:, at]) for at in np.flatnonzero(suspect)):
        trusting = cautious
    else:
        trusting = estimate_series(series, options)
    low, high = min(trusting.low, cautious.low), max(trusting.high, cautious.high)
    return replace(cautious, low=low, high=high, note=f"{note} {trusting.note}".strip())


def estimate_series(series: Series, options: Options) -> Estimate:
    fit = fit_series(series, options)
    return summarise(fit, Joint([fit], options).mean())


def summarise(fit: Fit, uncertainty: Uncertainty) -> Estimate:
    options, se = uncertainty.options, uncertainty.se
    low, high = uncertainty.interval()
    return Estimate(
        estimate=uncertainty.reported,
        se=se,
        low=low,
        high=high,
        n_labeled=len(fit.labeled),
        n_unlabeled=fit.n_unlabeled,
        effective_labels=_effective_labels(fit, uncertainty.se_without_tries, options),
        method=fit.calibration.method,
        alpha=options.alpha,
        note=fit.note,
    )


def _effective_labels(fit: Fit, se: float, options: Options) -> float:
    rows = fit.calibrator.rows
    count, level = len(rows), rows.weights @ rows.labels
    if se == 0:
        return float(count)
    variance = rows.weights @ (rows.labels - level) ** 2
    if options.bounds and options.interval == "score":
        # The same half of an unseen error that the standard error counts.
        variance = max(variance, max(options.bounds[1] - level, level - options.bounds[0]) ** 2 / (2 * count))
    correction = variance / (count + fit.n_unlabeled) if options.population == "finite" else 0.0
    return float(variance / (se**2 + correction))


def series_from_arrays(
    labels: ArrayLike,
    scores: ArrayLike | None,
    unlabeled_scores: ArrayLike | None,
    weights: ArrayLike | None = None,
    unlabeled_weights: ArrayLike | None = None,
    label_prob: ArrayLike | None = None,
    presort: bool = False,
) -> Series:
    """Check the arrays. `presort` suits curves, which look sorted scores up several times faster."""
    label = _numbers("labels", labels)
    if label.ndim == 2 and label.shape[1] == 1:
        label = label[:, 0]
    if label.ndim != 1 or not np.isfinite(label).all():
        raise InputError("labels must be one finite number per row. Put unlabeled rows in unlabeled_scores.")
    if scores is None and unlabeled_scores is not None:
        raise InputError("unlabeled_scores needs scores: the same judges' scores for the labeled rows.")
    x = np.empty((len(label), 0)) if scores is None else _matrix("scores", scores)
    pool = x[:0] if unlabeled_scores is None else _matrix("unlabeled_scores", unlabeled_scores)
    if len(x) != len(label):
        raise InputError(
            f"There are {len(label)} labels but {len(x)} rows of scores. Give one row per label."
        )
    if len(pool) and pool.shape[1] != x.shape[1]:
        raise InputError(
            f"scores has {x.shape[1]} columns and unlabeled_scores {pool.shape[1]}. Give each one per judge."
        )
    chance = None if label_prob is None else _positive("label_prob", label_prob, len(x), most=1)
    core = Rows(x, label, None, _mean_one("weights", weights, len(x)), chance)
    weight = _mean_one("unlabeled_weights", unlabeled_weights, len(pool))
    rest = Rows(pool, weight=weight)
    parts = [rest[start : start + _PART_ROWS] for start in range(0, len(rest), _PART_ROWS)]
    if presort and x.shape[1] == 1 and weight is None:
        parts = [Rows(np.sort(part.x[:, 0])[:, None]) for part in parts]
    names = ["score"] if x.shape[1] == 1 else [f"score column {index}" for index in range(x.shape[1])]
    return Series(core, Parts(parts), tuple(map(Column, names)))


def _numbers(name: str, values: ArrayLike) -> Floats:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only ({error}).") from None


def _matrix(name: str, values: ArrayLike) -> Floats:
    matrix = _numbers(name, values)
    if matrix.ndim not in (1, 2) or np.isinf(matrix).any():
        raise InputError(f"{name} must have a row per response, of finite numbers or NaN for a failed judge.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _positive(name: str, values: ArrayLike, size: int, most: float = math.inf) -> Floats:
    vector = _numbers(name, values)
    if vector.shape != (size,) or not (np.isfinite(vector) & (vector > 0) & (vector <= most)).all():
        limit = "" if most == math.inf else f" and at most {most:g}"
        raise InputError(f"{name} must be {size} numbers, one per row, each above 0{limit}.")
    return vector


def _mean_one(name: str, values: ArrayLike | None, size: int) -> Floats | None:
    if values is None or size == 0:
        return None
    weights = _positive(name, values, size)
    return weights / float(weights.mean())
