"""Decide whether wealth may be called a win: the assumption must stand, and the labels must agree."""

import math

import numpy as np
from scipy.special import gammaln

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.shift.counts import NO_ROWS, Counts, share

# A law that differs is still expected to resemble the reference, as much as this many of its rows would say.
_PRIOR_ROWS = 20
_CONTRADICTION = 100  # the Bayes factor that ends a test; about 1% of sound runs ever reach it
_ROUNDING = 1e-6  # a gain of exactly the least one passes, though a stated law is rounded to counts


def log_evidence_of_difference(reference: Ints, observed: Ints) -> Floats:
    """The log Bayes factor against two sets of counts, along the last axis, having one law.

    Both sides are Dirichlet-multinomial: one has all the reference's rows, the other at most `_PRIOR_ROWS`.
    """
    discounted = reference * (_PRIOR_ROWS / (reference.sum(axis=-1, keepdims=True) + _PRIOR_ROWS))
    priors = np.array([discounted, reference]) + 0.5
    strength = priors.sum(axis=-1)
    logs = (gammaln(priors + observed) - gammaln(priors)).sum(axis=-1)
    logs += gammaln(strength) - gammaln(strength + observed.sum(axis=-1))
    return np.asarray(logs[0] - logs[1])


def stratified_accuracy(counts: Counts, prior: Floats, strength: float = 1.0) -> tuple[Floats, Floats]:
    """Σ P(x)·P(y=1|x) and its variance, for any judge. Each x starts with `strength` labels of `prior`."""
    rows, labels, right = counts.by_x, counts.labeled_by_x, counts.labeled[:, 1]
    weights = share(rows, rows.sum(axis=1, keepdims=True))
    means = (right + strength * prior[:, None]) / (labels + strength)
    accuracy = prior + (weights * (means - prior[:, None])).sum(axis=1)
    smoothed = (right + 1) / (labels + 2)
    within = (weights**2 * smoothed * (1 - smoothed) / (labels + 1)).sum(axis=1)
    between = share((weights * (means - accuracy[:, None]) ** 2).sum(axis=1), rows.sum(axis=1))
    return accuracy, within + between


def estimated_accuracy(counts: Counts) -> Floats:
    """The stratified accuracy without shrinkage. An x that has no labels takes the mean of all labels."""
    return stratified_accuracy(counts, counts.mean_label, strength=1e-12)[0]


class WinCheck:
    """Watches the same batches as a bet. It only ever withholds wins, so the bet's error rate still holds.

    `least_z` is the number of standard errors by which the stratified accuracy must exceed the
    reference's for a win, or None. A contradiction is final, and takes back an earlier win.
    """

    def __init__(self, reference: Counts, *, label_shift: bool, least_z: float | None) -> None:
        self.reference, self._label_shift, self._least_z = reference, label_shift, least_z
        self.totals = NO_ROWS
        self.contradicted: Bools = np.zeros(1, dtype=bool)
        self._confirmed: Bools = np.zeros(1, dtype=bool)

    @property
    def won(self) -> Bools:
        return self._confirmed & ~self.contradicted

    def observe(self, batch: Counts, decisive: Bools) -> None:
        """`decisive` marks the runs whose wealth has reached its goal, this batch included."""
        self.totals = self.totals + batch
        self.contradicted = self.contradicted | self.contradicts(self.totals)
        if (decisive & ~self._confirmed).any():
            self._confirmed = self._confirmed | (decisive & self.labels_agree(self.totals))

    def labels_agree(self, totals: Counts) -> Bools:
        if self._least_z is None:
            return np.ones(totals.runs, dtype=bool)
        prior = self.reference.mean_label
        before, variance_before = stratified_accuracy(self.reference, prior)
        after, variance_after = stratified_accuracy(totals, prior)
        return after - before >= self._least_z * np.sqrt(variance_before + variance_after) - _ROUNDING

    def contradicts(self, totals: Counts) -> Bools:
        """Whether the mean Bayes factor of the checks is at least 100.

        One check is that labeled and unlabeled rows share their x. The others hold P(x|y), or under
        concept shift P(x), to the reference's.
        """
        checks = 3 if self._label_shift else 2
        pairs = np.empty((2, totals.runs, checks, totals.unlabeled.shape[1]), dtype=np.int64)
        pairs[0, :, 0], pairs[1, :, 0] = totals.unlabeled, totals.labeled_by_x
        if self._label_shift:
            pairs[0, :, 1:], pairs[1, :, 1:] = self.reference.labeled, totals.labeled
        else:
            pairs[0, :, 1], pairs[1, :, 1] = self.reference.by_x, totals.by_x
        evidence = np.logaddexp.reduce(log_evidence_of_difference(pairs[0], pairs[1]), axis=1)
        return np.asarray(evidence >= math.log(checks * _CONTRADICTION))
