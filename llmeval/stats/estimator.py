"""The one estimator, mean(f) + labeled mean(label - f), and its influence values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from llmeval.arrays import Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.chances import labeling_rates
from llmeval.sampling.series import Rows, Series, totals, weighted_mean
from llmeval.stats.calibration.calibrator import RESCALED, Calibration, Calibrator
from llmeval.stats.calibration.curves import Curve
from llmeval.stats.options import Options
from llmeval.text import counted

MIN_LABELED = 10


@dataclass(frozen=True)
class Fit:
    """A series' estimate. The four arrays have one value for each core row.

    `residual` and `prediction` are the two parts of its influence on the estimate. `room_up` and
    `room_down` say how far the estimate would move if its label went to that end of the range.
    `influence` gives the same for unlabeled rows elsewhere, and `rest_variance` sums their squares.
    `chances` are the core rows' relative chances of a label, or None if equal.
    """

    series: Series
    calibrator: Calibrator
    calibration: Calibration
    labeled: Ints
    estimate: float
    residual: Floats
    prediction: Floats
    room_up: Floats
    room_down: Floats
    influence: Callable[[Rows], Floats]
    rest_variance: float
    n_unlabeled: int
    reweighted_by: list[str]
    chances: Floats | None
    clustered: bool


def fit_series(series: Series, options: Options) -> Fit:
    core = series.core
    labeled = np.flatnonzero(~np.isnan(core.labels))
    known = core if len(labeled) == len(core) else core[labeled]
    n_unlabeled = len(core) - len(known) + sum(series.rest.collect(len))
    units = len(known) if known.unit is None else int(np.count_nonzero(np.bincount(known.unit)))
    adjustable = n_unlabeled > 0 and options.method != "labeled-only"
    columns = series.predictors
    assisted = adjustable and series.predictive and bool(columns)
    census = options.population == "finite" and n_unlabeled == 0
    _require_labels(
        known, units, MIN_LABELED if assisted else 2 - census, options.bounds is not None or census
    )

    chances, reweighted_by = None if census else core.label_prob, list[str]()
    if options.method == "auto" and adjustable:
        chances, reweighted_by = labeling_rates(series, labeled, units)
    chance = None if chances is None else chances[labeled]
    weight = known.weights if chance is None else known.weights / chance
    weight = weight / weight.sum()
    calibrator = Calibrator(
        replace(known, x=known.x[:, : len(columns)], weight=weight),
        columns,
        _raw_mean(series) if assisted else None,
        options,
    )
    calibration = calibrator.fit(options.method if assisted else "labeled-only")

    f = calibration.predict(core.x)
    if calibration.cross_fitted:
        f[labeled] = calibration.held_out()
    origin = float(weight @ f[labeled])
    f = f - origin
    rest_matters = calibration.method != "labeled-only"
    rest = np.zeros(6)
    if rest_matters:
        rest = sum(series.rest.collect(partial(_sums, calibration.predict, origin)), rest)
    mass = core.weights.sum() + rest[0]
    scale = rescaling(calibration, known.labels, weight, f[labeled], *_pool_moments(core, labeled, f, rest))
    mean_f = float((core.weights @ f + rest[1]) / mass)
    level = float(weight @ known.labels)

    # The paper's Wald interval uses the fit's own residuals, and takes the two samples' sizes as fixed.
    as_published = options.interval == "wald" and options.method != "auto"
    guess = scale * (f[labeled] if as_published else calibration.held_out() - origin)
    guess = guess - weight @ guess + level
    if series.fixed_mix and n_unlabeled == 0:
        guess = _category_means(series, weight)
    centre, centres = mean_f, np.full(len(core), mean_f)
    if as_published and chance is None and rest_matters:
        centre = mean_f * mass / (mass - known.weights.sum())
        centres[:] = centre
        centres[labeled] = 0.0

    spread = scale / mass
    if assisted and options.interval == "score":
        # Choosing and fitting f use up about three labels, which held-out residuals do not fully show.
        weight = weight * np.sqrt(units / (units - 3))
    clustered = units < len(known)
    if clustered and n_unlabeled and options.interval == "score":
        weight = weight * np.sqrt(_unseen_size(series, labeled, weight))
    if options.population == "finite":
        inverse = np.ones(len(known)) if chance is None else 1 / chance
        rate = inverse.sum() / (len(known) + n_unlabeled) / inverse
        weight, spread = weight * np.sqrt((1 - rate).clip(0)), 0.0
    low, high = options.bounds or _plausible_range(known.labels)
    parts = np.zeros((3, len(core)))
    within = guess.clip(low, high)
    parts[:, labeled] = weight * np.array([known.labels - guess, high - within, within - low])
    if clustered:
        parts[1:] *= _miss_share(known, parts[:, labeled], units)
    predict = calibration.predict
    return Fit(
        series=series,
        calibrator=calibrator,
        calibration=calibration,
        labeled=labeled,
        estimate=level + scale * mean_f,
        residual=parts[0],
        prediction=spread * core.weights * (f - centres),
        room_up=parts[1],
        room_down=parts[2],
        influence=lambda rows: spread * rows.weights * (predict(rows.x) - origin - centre),
        rest_variance=spread**2 * max(rest[2] - 2 * centre * rest[3] + centre**2 * rest[4], 0.0),
        n_unlabeled=n_unlabeled,
        reweighted_by=reweighted_by,
        chances=chances,
        clustered=clustered,
    )


def _plausible_range(labels: Floats) -> Bounds:
    """A scale that nobody stated may go a step beyond the values seen."""
    values = np.unique(labels)
    step = np.ptp(values) / max(len(values) - 1, 1)
    return values[0] - step, values[-1] + step


def _unseen_size(series: Series, labeled: Ints, weight: Floats) -> float:
    """How many times heavier a typical row's unit is than a typical labeled row's, and at least 1.

    A draw of whole clusters usually misses the few largest, and with them most of its own variance.
    """

    def sums(rows: Rows) -> tuple[float, float]:
        mass = rows.by_unit(rows.weights)
        return float(mass @ mass), float(mass.sum())

    core, (squares, total) = series.core, np.sum(series.collect(sums), axis=0)
    seen = weighted_mean(core.by_unit(core.weights)[core.units[labeled]], weight)
    return max(float(squares / total / seen), 1.0)


def _miss_share(known: Rows, parts: Floats, units: int) -> float:
    """The share of a unit that an unseen miss takes: all, until labels show its rows erring apart."""
    residual, rows_per_unit = parts[0], len(known) / units
    whole = max((known.by_unit(room) ** 2).sum() for room in parts[1:]) / units
    together = (known.by_unit(residual) ** 2).sum() + whole
    return min(float(together / (rows_per_unit * (residual @ residual) + whole or 1)), 1.0)


def _require_labels(known: Rows, units: int, needed: int, may_be_constant: bool) -> None:
    if units < needed:
        clusters = "" if units == len(known) else " (a cluster, or an item's samples, counts once)"
        raise InputError(
            f"{counted(units, 'labeled item')}, and an estimate needs {needed}{clusters}. "
            f"Label {needed - units} more, drawn at random."
        )
    if not may_be_constant and np.ptp(known.labels) == 0:
        raise InputError(
            f"Every labeled value is {known.labels[0]:g} and the labels' range is unknown, so no interval "
            "is honest. Give the bounds of the scale."
        )
    if known.label_prob is not None and not (known.label_prob > 0).all():
        raise InputError(
            "A labeled row has an empty or zero label_prob. Fill it in, with 1 for a row that was sure "
            "to be labeled."
        )


def _raw_mean(series: Series) -> float | None:
    if len(series.predictors) > 1 or series.columns[0].kind != "judge":
        return None

    def sums(rows: Rows) -> tuple[Any, Any]:
        score = rows.x[:, 0]
        return (score.sum(), len(rows)) if rows.weight is None else (score @ rows.weight, rows.weight.sum())

    total, mass = np.sum(series.collect(sums), axis=0)
    return None if np.isnan(total) else float(total / mass)


def _sums(predict: Curve, origin: float, rows: Rows) -> Floats:
    """With a and b a unit's sums of weight·f and of weight: Σb, Σa, Σa², Σab, Σb², and Σ weight·f²."""
    f = predict(rows.x) - origin
    if rows.weight is None and rows.unit is None:
        total, squares = f.sum(), f @ f
        return np.array([len(f), total, squares, total, len(f), squares])
    weighted = rows.weights * f
    a, b = rows.by_unit(weighted), rows.by_unit(rows.weights)
    return np.array([b.sum(), a.sum(), a @ a, a @ b, b @ b, weighted @ f])


def _pool_moments(core: Rows, labeled: Ints, f: Floats, rest: Floats) -> tuple[float, float, float, float]:
    """The labeled weight; and the unlabeled rows' weight, and their mean and variance of f."""
    weight = core.weights.copy()
    weight[labeled] = 0
    mass = weight.sum() + rest[0]
    if mass == 0:
        return 1.0, 0.0, 0.0, 0.0
    mean = (weight @ f + rest[1]) / mass
    return core.weights[labeled].sum(), mass, mean, (weight @ f**2 + rest[5]) / mass - mean**2


def rescaling(
    calibration: Calibration,
    label: Floats,
    weight: Floats,
    f: Floats,
    labeled_mass: float,
    unlabeled_mass: float,
    unlabeled_mean: float,
    unlabeled_variance: float,
) -> float:
    """The multiple of f that the method uses. `weight` sums to 1, and f has labeled mean 0."""
    method = calibration.method
    if method == "aipw" or not (method in RESCALED or calibration.cross_fitted):
        return 1.0
    mass = labeled_mass + unlabeled_mass
    share = unlabeled_mass / mass
    if method == "ppi":
        return 1 / share
    if np.ptp(f) == 0:
        return 0.0
    covariance, variance = (weight * f) @ (label - weight @ label), weight @ f**2
    if method == "ppi++":
        pooled = (1 - share) * variance + share * (unlabeled_variance + (1 - share) * unlabeled_mean**2)
        return float(np.clip(share * covariance / pooled * max(mass - 1, 0) / mass, 0, 1) / share)
    efficient = float(covariance / (share * variance + (1 - share) * unlabeled_variance))
    return max(efficient, 0.0) if calibration.cross_fitted else efficient


def _category_means(series: Series, weight: Floats) -> Floats:
    """Where the mix of tasks is fixed, only the spread within tasks is sampling error."""
    first = [column.kind for column in series.columns].index("category")
    category = np.unique(series.core.x[:, first], return_inverse=True)[1]
    labels = series.core.labels
    means = (totals(category, weight * labels) / totals(category, weight))[category]
    # A task of few items would otherwise fit its own labels and hide their spread.
    units = np.bincount(
        category[np.unique(series.core.units, return_index=True)[1]], minlength=category.max() + 1
    )
    return np.where(units[category] >= 3 * MIN_LABELED, means, weighted_mean(labels, weight))
