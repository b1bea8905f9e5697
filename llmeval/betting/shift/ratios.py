"""The paper's three plug-in likelihood ratios."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull, Null, share


class RatioBet:
    """Over Bernoulli streams, the product of the ratios of the earlier batches' mean to the null's.

    A stream's ratio is 1 while that mean is 1 or not above the null's. `outcomes` counts a batch as
    [run, outcome, stream], and `null_means` is [run, stream].
    """

    def __init__(self, null_means: Floats, outcomes: Callable[[Counts], Ints]) -> None:
        self._null_means, self._outcomes = null_means, outcomes
        self._earlier = np.zeros((1, 2, null_means.shape[1]), dtype=np.int64)

    def log_factor(self, batch: Counts) -> Floats:
        mean = share(self._earlier[:, 1], self._earlier.sum(axis=1))
        betting = (mean > self._null_means) & (mean < 1) & (self._null_means > 0)
        mean, null = np.where(betting, mean, 0.5), np.where(betting, self._null_means, 0.5)
        counts = self._outcomes(batch)
        self._earlier = self._earlier + counts
        logs = counts[:, 1] * np.log(mean / null) + counts[:, 0] * np.log((1 - mean) / (1 - null))
        return np.asarray(logs.sum(axis=1))


def ratio_on_y(null: Null) -> RatioBet:
    return RatioBet(null.accuracy[:, None], _labels)


def ratio_on_x(null: LabelShiftNull) -> RatioBet:
    """Bets on the values of x that favour a right answer, so a reversed judge cannot reward a worse model."""
    null_mean = (null.p_x * null.favourable).sum(axis=1, keepdims=True)
    return RatioBet(null_mean, partial(_verdicts, null.favourable))


def ratio_on_y_given_x(null: ConceptShiftNull) -> RatioBet:
    return RatioBet(null.accuracy_given_x, attrgetter("labeled"))


def _labels(batch: Counts) -> Ints:
    return batch.by_label[:, :, None]


def _verdicts(favourable: Bools, batch: Counts) -> Ints:
    rows = batch.by_x
    ones = (rows * favourable).sum(axis=1)
    return np.stack([rows.sum(axis=1) - ones, ones], axis=1)[:, :, None]
