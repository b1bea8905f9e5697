"""The bets of arXiv 2605.28533: the imputed e-statistic, its baselines, and their combination."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.shift.counts import NO_ROWS, Bet, Counts, share
from llmeval.betting.shift.nulls import ConceptShiftNull, Null
from llmeval.betting.wealth import log_mean_exp

# Per run, the 1s predicted on a batch's unlabeled rows, and on those of so many null sets in all.
Imputer = Callable[[Counts, int], tuple[Ints, Ints]]

# These are the paper's values, so that its results can be reproduced.
_NULL_SETS = 128
_GAMMA_STEP = 1e-4
_GAMMA_RANGE = (0.01, 1e6)
_NEWTON_STEP = 2 / (2 - math.log(3))
_MOST_STAKE = 0.5
_WEIGHT_OF_CONSTANT_PREDICTIONS = 0.99
_LEARNING_RATE = 0.7

_TINY = 1e-300  # Keeps a score above 0 when exp(-γ) underflows.
_LEAST_LOG_WEIGHT = np.log(1e-12)  # Lets a bet that fell behind come back.


def impute_counts(null: Null, rng: np.random.Generator, batch: Counts, sets: int) -> tuple[Ints, Ints]:
    """The paper's learner for discrete x, which needs only counts."""
    ones = rng.binomial(batch.unlabeled, null.predict(batch.labeled)).sum(axis=1)
    return ones, null.draw_predicted(batch, sets, rng)


class ImputedBet:
    """e = (M+1)·K₀ / (K₀ + K₁ + … + K_M), where K = Σ exp(γŷ) over a data set's unlabeled rows.

    Set 0 is the batch and the M others come from the null, which makes them exchangeable whatever the
    learner. γ follows AdaGrad ascent on log e. A batch that lacks either kind of row has the factor 1.
    """

    def __init__(self, impute: Imputer, null_sets: int = _NULL_SETS) -> None:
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
        step = _GAMMA_STEP * gradient / np.sqrt(self._squared_gradients)
        self.gamma = np.clip(self.gamma + step, *_GAMMA_RANGE)
        return np.asarray(np.log(score / mean_score))


class RatioBet:
    """Over Bernoulli streams, the product of the ratios of the earlier batches' mean to the null's.

    A stream's ratio is 1 while that mean is 1 or not above the null's. The one stream is the labels, unless
    `uses_x`. Then under concept shift each group's labels are a stream. Under label shift the stream is
    whether x favours a right answer, so that a reversed judge cannot reward a worse model.
    """

    def __init__(self, null: Null, *, uses_x: bool) -> None:
        self._null, self._uses_x = null, uses_x
        self._earlier = np.zeros((1, 2, 1), dtype=np.int64)

    def _streams(self, batch: Counts) -> tuple[Floats, Ints]:
        """The null's means by [run, stream], and the batch's counts by [run, outcome, stream]."""
        null = self._null
        if not self._uses_x:
            return null.accuracy[:, None], batch.by_label[:, :, None]
        if isinstance(null, ConceptShiftNull):
            return null.accuracy_given_x, batch.labeled
        counts = batch.by_x[:, None] * np.stack([~null.favourable, null.favourable], axis=1)
        return (null.p_x * null.favourable).sum(axis=1, keepdims=True), counts.sum(axis=2, keepdims=True)

    def log_factor(self, batch: Counts) -> Floats:
        null_mean, counts = self._streams(batch)
        mean = share(self._earlier[:, 1], self._earlier.sum(axis=1))
        betting = (mean > null_mean) & (mean < 1) & (null_mean > 0)
        mean, null_mean = np.where(betting, mean, 0.5), np.where(betting, null_mean, 0.5)
        self._earlier = self._earlier + counts
        logs = counts[:, 1] * np.log(mean / null_mean) + counts[:, 0] * np.log((1 - mean) / (1 - null_mean))
        return np.asarray(logs.sum(axis=1))


class PPIBet:
    """Each labeled row pays 1 + λw, with w = [y − εf(x) + ε·mean f(x̃) − θ₀] / max(1+ε−θ₀, ε+θ₀).

    f is the learner fitted on earlier batches, and x̃ the row's own share of the unlabeled rows. λ follows
    Online Newton Step within [0, ½], or [−½, ½] if two-sided. Rows are taken in a random order, so a batch
    that arrives sorted cannot steer λ.
    """

    def __init__(self, null: Null, rng: np.random.Generator, two_sided: bool = False) -> None:
        self._null, self._rng = null, rng
        self._least_stake = -_MOST_STAKE if two_sided else 0.0
        self._earlier = NO_ROWS
        self._stake: Floats = np.zeros(1)
        self._curvature: Floats = np.ones(1)

    def log_factor(self, batch: Counts) -> Floats:
        total = np.zeros(batch.runs)
        if batch.sizes[0]:
            for payoff in self._payoffs(batch).T:
                factor = 1 + self._stake * payoff
                total += np.log(factor)
                gradient = payoff / factor
                self._curvature = self._curvature + gradient**2
                stake = self._stake + _NEWTON_STEP * gradient / self._curvature
                self._stake = stake.clip(self._least_stake, _MOST_STAKE)
        self._earlier = self._earlier + batch
        return total

    def _payoffs(self, batch: Counts) -> Floats:
        """The payoff w of each labeled row, by run: its estimate of the accuracy, less the null's."""
        n_labeled, n_unlabeled = batch.sizes
        accuracy = self._null.accuracy[:, None]
        earlier = self._earlier
        if not earlier.sizes[0]:
            return self._shuffled(batch.by_label, n_labeled) - accuracy
        chance = self._null.predict(earlier.labeled)
        ones = self._rng.binomial(batch.labeled, chance[:, None]).sum(axis=2)
        cells = np.stack([batch.by_label - ones, ones], axis=2).reshape(batch.runs, 4)
        y, predicted = np.divmod(self._shuffled(cells, n_labeled), 2)

        ones = self._rng.binomial(batch.unlabeled, chance).sum(axis=1)
        unlabeled = self._shuffled(np.stack([n_unlabeled - ones, ones], axis=1), n_unlabeled)
        edges = np.arange(n_labeled + 1) * n_unlabeled // n_labeled
        running = np.concatenate([np.zeros((batch.runs, 1)), unlabeled.cumsum(axis=1)], axis=1)
        mean_predicted = share(np.diff(running[:, edges]), np.diff(edges))

        # A row with no unlabeled share bets on its label alone.
        weight = _prediction_weight(earlier, chance)[:, None] * (np.diff(edges) > 0)
        payoffs = y + weight * (mean_predicted - predicted) - accuracy
        return np.asarray(payoffs / (weight + np.maximum(1 - accuracy, accuracy)))

    def _shuffled(self, counts: Ints, rows: int) -> Ints:
        """The kind of each row in a random order, by run, with `counts[run, kind]` rows of each."""
        kinds = np.repeat(np.tile(np.arange(counts.shape[1]), len(counts)), counts.ravel())
        return self._rng.permuted(kinds.reshape(len(counts), rows), axis=1)


def _prediction_weight(earlier: Counts, chance: Floats) -> Floats:
    """The weight of the predictions, ε = Cov(y, f) / ((1 + n/N)·Var f), within [0, 1]."""
    n_labeled, n_unlabeled = earlier.sizes
    ones_by_label = (earlier.labeled * chance[:, None]).sum(axis=2) / n_labeled
    covariance = ones_by_label[:, 1] - ones_by_label.sum(axis=1) * earlier.by_label[:, 1] / n_labeled
    mean = (earlier.by_x * chance).sum(axis=1) / (n_labeled + n_unlabeled)
    variance = mean * (1 - mean)
    weight = share(covariance * n_unlabeled / (n_labeled + n_unlabeled), variance)
    return np.where(variance > 0, weight.clip(0, 1), _WEIGHT_OF_CONSTANT_PREDICTIONS)


class Portfolio:
    """The factor Σ aₖeₖ. Afterwards aₖ ∝ aₖ·exp(0.7·eₖ / Σ aⱼeⱼ), from equal weights."""

    def __init__(self, bets: Sequence[Bet]) -> None:
        self._bets = bets
        self._log_weights: Floats = np.zeros((1, len(bets)))  # the weights have mean 1

    def log_factor(self, batch: Counts) -> Floats:
        logs = np.stack([bet.log_factor(batch) for bet in self._bets], axis=1)
        combined = log_mean_exp(self._log_weights + logs)
        weights = self._log_weights + _LEARNING_RATE * np.exp(logs - combined[:, None])
        weights = np.maximum(weights - weights.max(axis=1, keepdims=True), _LEAST_LOG_WEIGHT)
        self._log_weights = weights - log_mean_exp(weights)[:, None]
        return combined
