"""Ways to fit the prediction f to the labeled rows, and to predict each label without having seen it."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.sampling.series import Column, Rows, shuffled_units, weighted_mean
from llmeval.stats.calibration import curves
from llmeval.stats.calibration.curves import Curve, CurveFitter
from llmeval.stats.calibration.ridge import Encoder, Ridge, ridge_path
from llmeval.stats.options import Options, Regressor

# A fold costs the ridge one small matrix, but a curve a whole fit, so curves get fewer.
_RIDGE_FOLDS = 20
_CURVE_FOLDS = 10
# For many labels, where a fifth fewer hardly changes the fit, and for a user's model, which may be slow.
_FEW_FOLDS = 5
# Below these numbers of labeled units, `auto` cannot tell a flexible curve's gain from chance.
_ISOTONIC_FROM = 60
_SPLINE_FROM = 500
# With fewer distinct scores, steps already follow any shape.
_SPLINE_VALUES = 30
# `auto` keeps isotonic steps from following noise: each has this many labels, and there are about this many.
_MIN_STEP_LABELS, _MOST_STEPS = 10, 200
# In standard errors. Past this, the penalty for many judges would turn useful ones away.
_MOST_SELECTION_PENALTY = 1.5
# In standard errors. A curve that gains less on the labels that it saw is not worth cross-validating.
_LEAST_FITTED_GAIN = 2


@dataclass(frozen=True)
class Calibration:
    """`predict` maps predictors to f. `held_out` gives f for labeled rows from fits that left them out."""

    method: str
    predict: Curve
    held_out: Callable[[], Floats]
    cross_fitted: bool = False
    constant: bool = False


@dataclass(frozen=True)
class Calibrator:
    """The labeled rows, weighted to stand for all rows.

    `raw_mean` is the mean score over all rows where there is one judge that never fails, else None.
    Without it, a curve is fitted to the ridge prediction in the score's place.
    """

    rows: Rows
    columns: Sequence[Column]
    raw_mean: float | None
    options: Options

    def constant(self) -> Calibration:
        level = curves.flat(weighted_mean(self.rows.labels, self.rows.weights))
        return Calibration("labeled-only", level, lambda: level(self.rows.labels), constant=True)

    def identity(self, name: str) -> Calibration:
        return Calibration(name, self._score[0], lambda: self._score[1])

    def line(self, name: str, clipped: bool = True) -> Calibration:
        if self.raw_mean is None:
            return self._ridge_line(name, clipped)
        return self.curve(name, partial(curves.line, clipped=clipped))

    def isotonic(self, min_bin_size: int) -> Calibration:
        return self.curve("isotonic", partial(curves.isotonic, min_bin_size=min_bin_size), monotone=True)

    @cached_property
    def _unit(self) -> Ints:
        return shuffled_units(self.rows, self.options.seed)

    def _losses(self, predictions: Floats) -> Floats:
        """Each unit's share of the estimator's variance, up to a constant that no f changes."""
        residual, weight = self.rows.labels - predictions, self.rows.weights
        return self.rows.by_unit(weight * (residual - weighted_mean(residual, weight))) ** 2

    @cached_property
    def _ridge(self) -> tuple[Ridge, Floats]:
        label = self.rows.labels
        fits, held_out = ridge_path(
            self.rows.x, self.columns, label, self.rows.weights, self._unit % _RIDGE_FOLDS
        )
        best = np.argmin([self._losses(row).sum() for row in held_out.clip(label.min(), label.max())])
        return fits[best], held_out[best]

    @cached_property
    def _score(self) -> tuple[Curve, Floats]:
        """The one score that curves work on: for new rows, and for the labeled ones."""
        return self._ridge if self.raw_mean is None else (lambda x: x[:, 0], self.rows.x[:, 0])

    @cached_property
    def aipw_estimate(self) -> float:
        """The AIPW estimate, where the score is on the label's scale."""
        label, weight, score = self.rows.labels, self.rows.weights, self._score[1]
        if self.raw_mean is None or not curves.on_label_scale(score, label):
            return weighted_mean(label, weight)
        return self.raw_mean + weighted_mean(label - score, weight)

    def _ridge_line(self, name: str, clipped: bool = True) -> Calibration:
        predict, held_out = self._ridge
        low, high = (self.rows.labels.min(), self.rows.labels.max()) if clipped else (-np.inf, np.inf)
        return Calibration(name, lambda x: predict(x).clip(low, high), lambda: held_out.clip(low, high))

    def curve(self, name: str, fitter: CurveFitter, monotone: bool = False) -> Calibration:
        """The calibration by a curve of the score.

        A `monotone` fitter can only rise, so a reversed judge is turned round for it.
        """
        (score_of, score), label, weight = self._score, self.rows.labels, self.rows.weights
        covariance = (weight * score) @ (label - weighted_mean(label, weight))
        falling = monotone and self.raw_mean is not None and covariance < 0
        score = -score if falling else score
        curve = fitter(score, label, weight)

        @cache
        def held_out() -> Floats:
            values = np.empty(len(label))
            fold = self._unit % (_CURVE_FOLDS if len(label) < _SPLINE_FROM else _FEW_FOLDS)
            for number in range(fold.max() + 1):
                seen = fold != number
                values[~seen] = fitter(score[seen], label[seen], weight[seen])(score[~seen])
            return values

        return Calibration(name, lambda x: curve(-score_of(x) if falling else score_of(x)), held_out)

    def select(self) -> Calibration:
        """The candidate of least cross-validated variance. A curve must win by a standard error."""
        best = self.constant()
        least = self._losses(best.held_out())

        def wins(predictions: Floats, standard_errors: float) -> bool:
            gain = least - self._losses(predictions)
            noise = np.sqrt(max(gain @ gain - gain.sum() ** 2 / len(gain), 0.0))
            return bool(gain.sum() > standard_errors * noise + 1e-9 * least.sum())

        # The more unrelated judges there are, the likelier it is that some fit these labels by chance.
        penalty = min(np.log(self._ridge[0].independent_predictors) / 2, _MOST_SELECTION_PENALTY)
        margins = [(self._ridge_line("linear"), penalty)] + [
            (calibration, 0.0) for calibration in self._face_value()
        ]
        for candidate, margin in margins:
            if wins(candidate.held_out(), margin):
                best, least = candidate, self._losses(candidate.held_out())
        for candidate in self._flexible():
            # A curve that barely wins on the labels that it saw ends the search: smoother ones fit them less.
            if not wins(candidate.predict(self.rows.x), _LEAST_FITTED_GAIN):
                break
            if wins(candidate.held_out(), 1 + penalty / 2):
                best, least = candidate, self._losses(candidate.held_out())
        return best

    def _flexible(self) -> Iterator[Calibration]:
        units, values = self._unit.max() + 1, len(np.unique(self._score[0](self.rows.x)))
        if units < _ISOTONIC_FROM or values <= 2:
            return
        yield self.isotonic(max(_MIN_STEP_LABELS, len(self.rows) // _MOST_STEPS))
        if units >= _SPLINE_FROM and values >= _SPLINE_VALUES:
            yield self.curve("spline", curves.spline, monotone=True)

    def _face_value(self) -> list[Calibration]:
        """The AIPW calibration if a lone judge is on the label's scale, or else an empty list.

        It learns nothing, so few labels suffice.
        """
        kinds, label = [str(column.kind) for column in self.columns], self.rows.labels
        kind = "gap" if "gap" in kinds else "judge"
        if kinds.count(kind) != 1:
            return []
        index, (low, high) = kinds.index(kind), self.options.bounds or (label.min(), label.max())
        score, level = self.rows.x[:, index], weighted_mean(label, self.rows.weights)
        if (score < low).any() or (score > high).any():
            return []

        def predict(x: Floats) -> Floats:
            values: Floats = x[:, index].clip(low, high)
            np.copyto(values, level, where=np.isnan(values))
            return values

        return [Calibration("aipw", predict, lambda: predict(self.rows.x))]

    def cross_fit(self, regressor: Regressor) -> Calibration:
        encode = partial(Encoder(self.rows.x, self.columns), standardise=False)
        design, label, weight = encode(self.rows.x), self.rows.labels, self.rows.weights
        if design.shape[1] == 0 or np.ptp(label) == 0:
            return self.constant()
        weighted = np.ptp(weight) > 0 and "sample_weight" in inspect.signature(regressor.fit).parameters
        models, held_out, fold = [], np.empty(len(label)), self._unit % _FEW_FOLDS
        order = np.argsort(self._unit, kind="stable")
        for number in range(fold.max() + 1):
            seen, model = order[fold[order] != number], copy.deepcopy(regressor)
            extra = {"sample_weight": weight[seen] / weight.mean()} if weighted else {}
            model.fit(design[seen], label[seen], **extra)
            held_out[fold == number] = _expected_label(model, design[fold == number])
            models.append(model)

        def predict(x: Floats) -> Floats:
            new = encode(x)
            return (
                np.mean([_expected_label(model, new) for model in models], axis=0) if len(x) else np.empty(0)
            )

        return Calibration(type(regressor).__name__, predict, lambda: held_out, cross_fitted=True)


def _expected_label(model: Any, design: Floats) -> Floats:
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(design) @ model.classes_, dtype=float)
    return np.asarray(model.predict(design), dtype=float).reshape(len(design))
