"""The one estimator, mean(f) + labeled mean(label - f), and its influence values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from llmeval.arrays import Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.chances import Chances, find_chances
from llmeval.sampling.series import Rows, Series, totals, weighted_mean
from llmeval.stats import tails
from llmeval.stats.calibration.calibrator import Calibration, Calibrator
from llmeval.stats.calibration.curves import Curve
from llmeval.stats.calibration.methods import LABELED_ONLY, MethodSpec, Moments, method_for
from llmeval.stats.interval import Uncertainty
from llmeval.stats.options import Options
from llmeval.stats.tries import TryNoise, try_noise
from llmeval.text import counted

# With fewer labeled units, the folds that measure a fit's error would hold under one label each.
MIN_LABELED = 10
# Choosing and fitting f use up about this many labels, which held-out residuals do not fully show.
FITTED_PARAMETERS = 3
# A task with fewer units would fit its own labels and hide their spread.
_MIN_STRATUM_UNITS = 30
# Keeps the correction finite for a cluster that holds nearly all rows.
_MOST_LEVERAGE = 0.9
# The user is told if a lognormal tail puts an end of the interval this many times as far from the estimate.
_CLEARLY_WIDER = 1.1


def fit_series(series: Series, options: Options, drawn: Chances | None = None) -> "Fit":
    """Weight the labeled rows to stand for all rows, and fit f to them. `drawn` spares checking them."""
    core, method = series.core, method_for(options.method)
    labeled = np.flatnonzero(~np.isnan(core.labels))
    known = core if len(labeled) == len(core) else core[labeled]
    n_unlabeled = len(core) - len(known) + sum(series.rest.collect(len))
    units = known.n_units
    has_scores = series.predictive and bool(series.predictors)
    assisted = has_scores and n_unlabeled > 0 and method is not LABELED_ONLY and units >= MIN_LABELED
    census = options.population == "finite" and n_unlabeled == 0
    # The bounds say how far one label can be off, but not how far a cluster's labels go together.
    needed = 1 if census or (options.bounds and len(known) <= 1) else 2
    _require_labels(known, units, needed)
    if options.bounds is None and (options.fresh_tries or not census):
        tails.require_a_range(known.labels, options.run_limits)

    # A named method on bare arrays is the published one, which takes the labels for a random sample.
    checked = method.adaptive or core.place is not None
    drawn = drawn or (find_chances(series) if checked else Chances(core.label_prob, fitted=core.label_prob))
    chances = None if census else drawn.fitted if method.adaptive or drawn.uneven else drawn.recorded
    weight = known.weights if chances is None else known.weights / chances[labeled]

    rows = replace(known, x=known.x[:, : len(series.predictors)], weight=weight / weight.sum())
    calibrator = Calibrator(rows, series.predictors, _raw_mean(series) if assisted else None, options)
    method = method if assisted else LABELED_ONLY
    if_uneven = None
    if drawn.suspect and not method_for(options.method).adaptive and not census:
        if_uneven = fit_series(series, options, replace(drawn, p_value=0.0))
    return Fit(series, options, labeled, units, n_unlabeled, chances, drawn, calibrator, method, if_uneven)


@dataclass(frozen=True)
class Fit:
    """A series' estimate, and each row's influence on it. Each step is worked out when first needed.

    `labeled` indexes the core rows that have a label, and they fall in `units` independent units.
    `chances` are the core rows' relative chances of a label, or None if equal. A core row's influence is
    its `residual` plus its `prediction`. Where a named method's labels may have been drawn unevenly, the
    interval also allows for the fit `if_uneven`, which weights them.
    """

    series: Series
    options: Options
    labeled: Ints
    units: int
    n_unlabeled: int
    chances: Floats | None
    drawn: Chances
    calibrator: Calibrator
    method: MethodSpec
    if_uneven: "Fit | None" = None

    @cached_property
    def calibration(self) -> Calibration:
        return self.method.calibrate(self.calibrator)

    @cached_property
    def estimate(self) -> float:
        return self._labeled_mean + self._scale * self._mean_f

    @property
    def shift_if_uneven(self) -> float:
        """How far the estimate would move if the labels were drawn unevenly."""
        return self.if_uneven.estimate - self.estimate if self.if_uneven else 0.0

    @property
    def note(self) -> str:
        """What the user should know of the labels' weights, and of choices that could not be followed."""
        notes, options = [self._weights_note], self.options
        wanted_scores = self.series.predictive and self.series.predictors and options.method != "labeled-only"
        if wanted_scores and self.n_unlabeled and self.units < MIN_LABELED:
            notes.append(f"From the labels alone, since the scores need {MIN_LABELED} labeled items.")
        if options.interval != "score" and np.ptp(self.calibrator.rows.labels) == 0:
            notes.append(f"All labels are equal, so the score interval is used, not {options.interval}.")
        if options.interval == "score" and options.bounds is None and self._is_widened_by_skew:
            notes.append(tails.SKEW_NOTE)
        return " ".join(filter(None, notes))

    @property
    def _weights_note(self) -> str:
        if self.chances is not None and not self.n_unlabeled and np.ptp(self.chances):
            return (
                "Every row is labeled, so they are taken for a sample and weighted by label_prob. "
                "If they are all the rows, remove that column."
            )
        return self.drawn.note

    @property
    def clustered(self) -> bool:
        return self.units < len(self.labeled)

    @cached_property
    def residual(self) -> Floats:
        """Each core row's weighted label - f; 0 where there is no label."""
        values = np.zeros(len(self.series.core))
        values[self.labeled] = self.residual_weight * (self.calibrator.rows.labels - self._fitted_labels)
        return values

    @cached_property
    def _label_range(self) -> Bounds:
        options, labels = self.options, self.calibrator.rows.labels
        return options.bounds or tails.plausible_range(labels, options.run_limits)

    @property
    def max_residual(self) -> Floats:
        """The size of each core row's `residual` if its label were the lowest, and the highest, possible."""
        sizes = self._room_in_range
        if self.options.bounds is None:
            sizes = np.maximum(sizes, self._lognormal_room)
        if len(self.labeled) == len(self.series.core):
            return sizes
        values = np.zeros((2, len(self.series.core)))
        values[:, self.labeled] = sizes
        return values

    @cached_property
    def try_noise(self) -> TryNoise:
        """What fresh tries of the same items add to the error, if the question is about those."""
        if not self.options.fresh_tries:
            return TryNoise()
        known, (low, high) = self.calibrator.rows, self._label_range
        room = np.array([known.labels - low, high - known.labels])
        if self.options.bounds is None:
            room = np.maximum(room, self._lognormal_reach[:, None])
        mass = sum(self.series.collect(lambda rows: float(rows.weights.sum())))
        return try_noise(self.series.core, mass, known.weights, room)

    @property
    def _room_in_range(self) -> Floats:
        """The labeled rows' `max_residual` at the ends of the labels' range."""
        low, high = self._label_range
        fitted = self._fitted_labels.clip(low, high)
        sizes = self.residual_weight * np.array([fitted - low, high - fitted])
        if self.clustered:
            known = self.calibrator.rows
            sizes *= _cluster_error_fraction(known, self.residual[self.labeled], sizes, self.units)
        return np.asarray(sizes)

    @cached_property
    def _lognormal_reach(self) -> Floats:
        known = self.calibrator.rows
        return tails.lognormal_reach(known.labels, known.units, self.options.run_limits, self.series.pairs)

    @cached_property
    def _lognormal_room(self) -> Floats:
        """The labeled rows' `max_residual` under a lognormal law, whose reach is that of a whole unit."""
        return np.outer(self._lognormal_reach, self.residual_weight)

    @cached_property
    def _is_widened_by_skew(self) -> bool:
        """Whether a power law makes up most of the score interval, or a lognormal one clearly widens it."""
        if not self.residual_weight.any():
            return False
        if tails.is_mostly_unseen(self.calibrator.rows.labels, self._label_range):
            return True
        in_range = self._room_in_range
        if (self._lognormal_room <= in_range).all():
            return False
        widened = self._half_widths(np.maximum(in_range, self._lognormal_room))
        return bool((widened > _CLEARLY_WIDER * self._half_widths(in_range)).any())

    def _half_widths(self, room: Floats) -> Floats:
        """The distances to both ends of the score interval, if the labeled rows had this `max_residual`."""
        known, influence = self.calibrator.rows, self.series.core.by_unit(self.residual + self.prediction)
        labeled = np.bincount(known.units) > 0
        uncertainty = Uncertainty(
            estimate=0.0,
            variance=float(influence @ influence) + self.rest_variance,
            residual=known.by_unit(self.residual[self.labeled])[labeled],
            max_residual=np.array([known.by_unit(side)[labeled] for side in room]),
            options=replace(self.options, alternative="two-sided"),
            at_least_t=True,
        )
        return np.abs(uncertainty.interval(-NormalDist().inv_cdf(self.options.tail)))

    @property
    def prediction(self) -> Floats:
        """Each core row's influence through mean(f)."""
        centres = np.full(len(self.series.core), self._centre)
        if self._two_samples:
            centres[self.labeled] = 0.0
        return np.asarray(self._prediction_weight * self.series.core.weights * (self._f - centres))

    @property
    def influence(self) -> Callable[[Rows], Floats]:
        """A function that gives the `prediction` of rows outside the core.

        It holds no series, so that it can be sent to a worker.
        """
        weight, predict = self._prediction_weight, self.calibration.predict
        centre = self._origin + self._centre
        return lambda rows: weight * rows.weights * (predict(rows.x) - centre)

    @property
    def rest_variance(self) -> float:
        """The sum of the squared influences of the units outside the core."""
        aa, ab, bb = self._rest_sums[3:]
        return float(self._prediction_weight**2 * max(aa - 2 * self._centre * ab + self._centre**2 * bb, 0.0))

    @cached_property
    def _labeled_mean(self) -> float:
        return float(self.calibrator.rows.weights @ self.calibrator.rows.labels)

    @cached_property
    def _predictions(self) -> Floats:
        f = self.calibration.predict(self.series.core.x)
        if self.calibration.cross_fitted:
            f[self.labeled] = self.calibration.held_out()
        return f

    @cached_property
    def _origin(self) -> float:
        return float(self.calibrator.rows.weights @ self._predictions[self.labeled])

    @cached_property
    def _f(self) -> Floats:
        """f on the core rows, less its labeled mean, so that sums of squares keep their precision."""
        return self._predictions - self._origin

    @cached_property
    def _rest_sums(self) -> Floats:
        """The `_sums` of the rows outside the core, or zeros for a constant f, which needs no pass."""
        sums = partial(_sums, self.calibration.predict, self._origin)
        return sum([] if self.calibration.constant else self.series.rest.collect(sums), np.zeros(6))

    @cached_property
    def _mass(self) -> float:
        return float(self.series.core.weights.sum() + self._rest_sums[0])

    @cached_property
    def _mean_f(self) -> float:
        return float((self.series.core.weights @ self._f + self._rest_sums[1]) / self._mass)

    @cached_property
    def _scale(self) -> float:
        """The multiple of f that the method uses."""
        weight, known, f = self.series.core.weights.copy(), self.calibrator.rows, self._f[self.labeled]
        weight[self.labeled] = 0
        in_core = np.array([weight.sum(), weight @ self._f, weight @ self._f**2])
        mass, total, squares = in_core + self._rest_sums[:3]
        if mass == 0:
            return 0.0
        covariance = float((known.weights * f) @ (known.labels - self._labeled_mean))
        variance, mean = float(known.weights @ f**2) if np.ptp(f) else 0.0, total / mass
        moments = Moments(covariance, variance, self._mass, mass / self._mass, mean, squares / mass - mean**2)
        return float(self.method.scale(moments))

    @property
    def _as_published(self) -> bool:
        """Whether this is the paper's Wald interval, which uses the fit's own residuals."""
        return self.options.interval == "wald" and not method_for(self.options.method).adaptive

    @property
    def _two_samples(self) -> bool:
        """Whether labeled and unlabeled rows are two samples of fixed size, each centred on its own."""
        return self._as_published and self.chances is None and not self.calibration.constant

    @cached_property
    def _centre(self) -> float:
        labeled_mass = self.series.core.weights[self.labeled].sum() if self._two_samples else 0.0
        return float(self._mean_f * self._mass / (self._mass - labeled_mass))

    @property
    def _prediction_weight(self) -> float:
        """The weight of a row's f in the error: 0 for a finite population, whose mean(f) is known."""
        return 0.0 if self.options.population == "finite" else self._scale / self._mass

    @cached_property
    def _fitted_labels(self) -> Floats:
        """The value that is subtracted from each label to give its residual."""
        weight = self.calibrator.rows.weights
        if self.series.fixed_mix and self.n_unlabeled == 0:
            return _stratum_means(self.series, weight)
        f = self._f[self.labeled] if self._as_published else self.calibration.held_out() - self._origin
        return self._labeled_mean + self._scale * (f - float(weight @ f))

    @cached_property
    def residual_weight(self) -> Floats:
        """The labels' weights, with the small-sample and finite-population corrections to the variance."""
        weight, options = self.calibrator.rows.weights, self.options
        if options.interval == "score" and self.method is not LABELED_ONLY:
            weight = weight * np.sqrt(self.units / (self.units - FITTED_PARAMETERS))
        if options.interval == "score" and self.clustered and self.n_unlabeled:
            weight = weight * np.sqrt(_cluster_size_ratio(self.series, self.labeled, weight))
        if options.interval == "score" and self.clustered and not self.n_unlabeled:
            weight = weight * _leverage_correction(self.calibrator.rows, self.units)
        if options.population == "finite":
            inverse = np.ones(len(weight)) if self.chances is None else 1 / self.chances[self.labeled]
            rate = inverse.sum() / (len(weight) + self.n_unlabeled) / inverse
            weight = weight * np.sqrt((1 - rate).clip(0))
        return weight


def _cluster_size_ratio(series: Series, labeled: Ints, weight: Floats) -> float:
    """How many times heavier a typical row's unit is than a typical labeled row's, and at least 1.

    A draw of whole clusters usually misses the few largest, and with them most of its own variance.
    """

    def sums(rows: Rows) -> tuple[float, float]:
        mass = rows.by_unit(rows.weights)
        return float(mass @ mass), float(mass.sum())

    core, (squares, total) = series.core, np.sum(series.collect(sums), axis=0)
    seen = weighted_mean(core.by_unit(core.weights)[core.units[labeled]], weight)
    return max(float(squares / total / seen), 1.0)


def _leverage_correction(known: Rows, units: int) -> Floats:
    """The factor that restores each row's residual, part of which a heavy cluster hides by pulling the mean.

    It is 1 for clusters of equal weight.
    """
    share = known.by_unit(known.weights)[known.units].clip(max=_MOST_LEVERAGE)
    return np.asarray((1 - 1 / units) / (1 - share)).clip(min=1)


def _cluster_error_fraction(known: Rows, residual: Floats, max_residual: Floats, units: int) -> float:
    """The fraction of a cluster that is assumed to be wrong when one row is.

    It starts at 1, and falls as labels show errors to be independent.
    """
    whole = max((known.by_unit(side) ** 2).sum() for side in max_residual) / units
    together = (known.by_unit(residual) ** 2).sum() + whole
    return min(float(together / (len(known) / units * (residual @ residual) + whole or 1)), 1.0)


def _require_labels(known: Rows, units: int, needed: int) -> None:
    if not units and needed == 1:
        raise InputError("0 labeled items. Label some, drawn at random.")
    if units < needed:
        clusters = "" if units == len(known) else " (a cluster, or an item's samples, counts once)"
        raise InputError(
            f"{counted(units, 'labeled item')}, and an estimate needs {needed}{clusters}. "
            f"Label {needed - units} more, drawn at random."
        )
    if known.label_prob is not None and not (known.label_prob > 0).all():
        raise InputError(
            "A labeled row has an empty or zero label_prob. Fill it in, with 1 for a row that was sure "
            "to be labeled."
        )


def _raw_mean(series: Series) -> float | None:
    """The mean score over all rows, where there is one judge and it never fails."""
    if len(series.predictors) > 1 or series.columns[0].kind != "judge":
        return None

    def sums(rows: Rows) -> tuple[Any, Any]:
        score = rows.x[:, 0]
        return (score.sum(), len(rows)) if rows.weight is None else (score @ rows.weight, rows.weight.sum())

    total, mass = np.sum(series.collect(sums), axis=0)
    return None if np.isnan(total) else float(total / mass)


def _sums(predict: Curve, origin: float, rows: Rows) -> Floats:
    """Σb, Σa, Σ weight·f², Σa², Σab and Σb², where a is a unit's sum of weight·f, and b that of weight."""
    f = predict(rows.x) - origin
    if rows.weight is None and rows.unit is None:
        total, squares = f.sum(), f @ f
        return np.array([len(f), total, squares, squares, total, len(f)])
    weighted = rows.weights * f
    a, b = rows.by_unit(weighted), rows.by_unit(rows.weights)
    return np.array([b.sum(), a.sum(), weighted @ f, a @ a, a @ b, b @ b])


def _stratum_means(series: Series, weight: Floats) -> Floats:
    """The mean label of each row's task. With a fixed mix of tasks, only the spread about it is error."""
    first = [column.kind for column in series.columns].index("category")
    category = np.unique(series.core.x[:, first], return_inverse=True)[1]
    labels = series.core.labels
    means = (totals(category, weight * labels) / totals(category, weight))[category]
    units = np.bincount(
        category[np.unique(series.core.units, return_index=True)[1]], None, category.max() + 1
    )
    return np.where(units[category] >= _MIN_STRATUM_UNITS, means, weighted_mean(labels, weight))
