"""The imputed statistic where x is a feature vector, with the user's learner and null sampler."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmeval.analysis.shift.arguments import as_codes, require_same_length
from llmeval.arrays import Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull, Null
from llmeval.errors import InputError
from llmeval.stats.options import Regressor

Sampler = Callable[[int, np.random.Generator], tuple[ArrayLike, ArrayLike]]
Features = NDArray[Any]

_FITTING_ROWS = 1_000  # Enough for a simple learner. A poor fit costs only power.
REFERENCE_ROWS = 10_000  # These measure the law of its predictions to within half a point.
_MOST_STANDARD_ERRORS = 5  # A sampler that has the stated accuracy is refused less than once in a million.


class FeatureImputer:
    """Refits the learner on every data set, real or null.

    A copy fitted once on null rows reduces features to 0 or 1. The other bets, and the check of the
    assumption, use that as their x.
    """

    def __init__(self, learner: Regressor, sampler: Sampler, rng: np.random.Generator) -> None:
        if not (hasattr(learner, "fit") and hasattr(learner, "predict")):
            raise InputError("The learner needs the methods fit(x, y) and predict(x).")
        self._learner, self._sampler, self._rng = deepcopy(learner), sampler, rng
        y, x = self._draw(_FITTING_ROWS)
        self._shape = x.shape[1:]
        self._reduce = self._fitted(y, x)
        y, x = self._draw(REFERENCE_ROWS)
        self._reference = Counts.of_rows(y, self._reduce(x), y[:0], 2).labeled[0]
        self._rows = y, x, x[:0]

    def null(self, accuracy: float, *, label_shift: bool) -> Null:
        """The null law of the labels and the reduced x."""
        drawn = self._reference[1].sum() / REFERENCE_ROWS
        error = np.sqrt(accuracy * (1 - accuracy) / REFERENCE_ROWS)
        if abs(drawn - accuracy) > _MOST_STANDARD_ERRORS * error + 1 / REFERENCE_ROWS:
            raise InputError(
                f"accuracy is {accuracy:g}, but the sampler's labels average {drawn:.3f}. "
                "Both must describe the null."
            )
        smoothed = self._reference + 0.5
        null = LabelShiftNull.stated(accuracy, smoothed / smoothed.sum(axis=1, keepdims=True))
        return null if label_shift else ConceptShiftNull.stated(null.p_x[0], null.law[0, 1] / null.p_x[0])

    def take(self, y: Ints, x: ArrayLike, x_unlabeled: ArrayLike) -> Counts:
        """Hold a batch's rows for the next call, and count them."""
        labeled, unlabeled = self._features("x", x), self._features("x_unlabeled", x_unlabeled)
        require_same_length(y, labeled)
        self._rows = y, labeled, unlabeled
        return Counts.of_rows(y, self._reduce(labeled), self._reduce(unlabeled), 2)

    def __call__(self, batch: Counts, sets: int) -> tuple[Ints, Ints]:
        n_labeled, n_unlabeled = batch.sizes
        y, x, x_unlabeled = self._rows
        ones, null_ones = self._fitted(y, x)(x_unlabeled).sum(), 0
        for _ in range(sets):
            y, x = self._draw(n_labeled + n_unlabeled)
            null_ones += self._fitted(y[:n_labeled], x[:n_labeled])(x[n_labeled:]).sum()
        return np.array([ones]), np.array([null_ones])

    def _features(self, name: str, x: ArrayLike) -> Features:
        features = np.asarray(x)
        if features.shape != (0,) and (not features.ndim or features.shape[1:] != self._shape):
            raise InputError(
                f"{name} has shape {features.shape}. Give rows of shape {self._shape}, as sampled."
            )
        return features

    def _draw(self, rows: int) -> tuple[Ints, Features]:
        labels, features = self._sampler(rows, self._rng)
        y, x = as_codes("The first array that the sampler returns", labels), np.asarray(features)
        if len(y) != rows or x.shape[:1] != (rows,):
            raise InputError(f"The sampler must return (y, x) with the {rows} rows that it is asked for.")
        # A sampler may return its rows sorted.
        order = self._rng.permutation(rows)
        return y[order], x[order]

    def _fitted(self, y: Ints, x: Features) -> Callable[[Features], Ints]:
        if y.min() == y.max():  # many learners refuse a single class
            return lambda rows: np.full(len(rows), y[0])
        learner = deepcopy(self._learner)
        order = self._rng.permutation(len(y))
        learner.fit(x[order], y[order])

        def predict(rows: Features) -> Ints:
            ones = as_codes("What the learner predicts", learner.predict(rows) if len(rows) else ())
            if len(ones) != len(rows):
                raise InputError(f"The learner made {len(ones)} predictions for {len(rows)} rows.")
            return ones

        return predict
