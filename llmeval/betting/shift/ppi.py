"""The prediction-powered bet that arXiv 2605.28533 uses as a baseline."""

import math

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.nulls import Null, share

_NEWTON_STEP = 2 / (2 - math.log(3))


class PPIBet:
    """Each labeled row pays 1 + λw, with w = [y − εf(x) + ε·mean f(x̃) − θ₀] / max(1+ε−θ₀, ε+θ₀).

    f is the learner fitted on earlier batches, and x̃ the row's own share of the unlabeled rows. λ follows
    Online Newton Step within [0, ½], or [−½, ½] if two-sided. Rows are dealt in a random order, so a batch
    that arrives sorted cannot steer λ.
    """

    def __init__(self, null: Null, rng: np.random.Generator, two_sided: bool = False) -> None:
        self._null, self._rng = null, rng
        self._least_stake = -0.5 if two_sided else 0.0
        self._earlier: Counts | None = None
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
                self._stake = stake.clip(self._least_stake, 0.5)
        self._earlier = batch if self._earlier is None else self._earlier + batch
        return total

    def _payoffs(self, batch: Counts) -> Floats:
        """[run, labeled row]: w."""
        n_labeled, n_unlabeled = batch.sizes
        accuracy = self._null.accuracy[:, None]
        earlier = self._earlier
        if earlier is None or not earlier.sizes[0]:
            return self._deal(batch.by_label, n_labeled) - accuracy
        chance = self._null.predict(earlier.labeled)
        ones = self._rng.binomial(batch.labeled, chance[:, None]).sum(axis=2)
        cells = np.stack([batch.by_label - ones, ones], axis=2).reshape(batch.runs, 4)
        y, predicted = np.divmod(self._deal(cells, n_labeled), 2)

        ones = self._rng.binomial(batch.unlabeled, chance).sum(axis=1)
        unlabeled = self._deal(np.stack([n_unlabeled - ones, ones], axis=1), n_unlabeled)
        edges = np.arange(n_labeled + 1) * n_unlabeled // n_labeled
        running = np.concatenate([np.zeros((batch.runs, 1)), unlabeled.cumsum(axis=1)], axis=1)
        mean_predicted = share(np.diff(running[:, edges]), np.diff(edges))

        # A row with no unlabeled share bets on its label alone.
        weight = _prediction_weight(earlier, chance)[:, None] * (np.diff(edges) > 0)
        payoffs = y + weight * (mean_predicted - predicted) - accuracy
        return np.asarray(payoffs / (weight + np.maximum(1 - accuracy, accuracy)))

    def _deal(self, counts: Ints, rows: int) -> Ints:
        """[run, row]: the kinds that counts[run, kind] describes, shuffled."""
        kinds = np.repeat(np.tile(np.arange(counts.shape[1]), len(counts)), counts.ravel())
        return self._rng.permuted(kinds.reshape(len(counts), rows), axis=1)


def _prediction_weight(earlier: Counts, chance: Floats) -> Floats:
    """ε = Cov(y, f) / ((1 + n/N)·Var f), within [0, 1]."""
    n_labeled, n_unlabeled = earlier.sizes
    ones_by_label = (earlier.labeled * chance[:, None]).sum(axis=2) / n_labeled
    covariance = ones_by_label[:, 1] - ones_by_label.sum(axis=1) * earlier.by_label[:, 1] / n_labeled
    mean = (earlier.by_x * chance).sum(axis=1) / (n_labeled + n_unlabeled)
    variance = mean * (1 - mean)
    weight = share(covariance * n_unlabeled / (n_labeled + n_unlabeled), variance)
    return np.where(variance > 0, weight.clip(0, 1), 0.99)
