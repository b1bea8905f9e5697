"""The imputed e-statistic of arXiv 2605.28533."""

from typing import Protocol

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.nulls import Null

_STEP = 1e-4
_GAMMA_RANGE = (0.01, 1e6)
_TINY = 1e-300


class Imputer(Protocol):
    def __call__(self, batch: Counts, sets: int, /) -> tuple[Ints, Ints]:
        """Per run, the 1s predicted on the batch's unlabeled rows, and on those of all `sets` null sets."""


def impute_counts(null: Null, rng: np.random.Generator, batch: Counts, sets: int) -> tuple[Ints, Ints]:
    """The paper's learner for discrete x, which needs only counts."""
    ones = rng.binomial(batch.unlabeled, null.predict(batch.labeled)).sum(axis=1)
    return ones, null.draw_predicted(batch, sets, rng)


class ImputedBet:
    """e = (M+1)·K₀ / (K₀ + K₁ + … + K_M), where K = Σ exp(γŷ) over a data set's unlabeled rows.

    Set 0 is the batch and the M others come from the null, which makes them exchangeable whatever the
    learner. γ follows AdaGrad ascent on log e. A batch that lacks either kind of row has the factor 1.
    """

    def __init__(self, impute: Imputer, null_sets: int = 128) -> None:
        self._impute, self._sets = impute, null_sets
        self.gamma: Floats = np.ones(1)
        self._squared_gradients: Floats = np.full(1, 1e-16)

    def log_factor(self, batch: Counts) -> Floats:
        n_labeled, n_unlabeled = batch.sizes
        if not n_labeled or not n_unlabeled:
            return np.zeros(batch.runs)
        ones, null_ones = self._impute(batch, self._sets)
        mean_ones = (ones + null_ones) / (self._sets + 1)
        # Scores are in units of exp(γ), so that none overflows.
        weight_of_zero = np.exp(-self.gamma) + _TINY
        score = ones + (n_unlabeled - ones) * weight_of_zero
        mean_score = mean_ones + (n_unlabeled - mean_ones) * weight_of_zero
        gradient = ones / score - mean_ones / mean_score
        self._squared_gradients = self._squared_gradients + gradient**2
        self.gamma = (self.gamma + _STEP * gradient / np.sqrt(self._squared_gradients)).clip(*_GAMMA_RANGE)
        return np.asarray(np.log(score / mean_score))
