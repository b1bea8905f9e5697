"""The null law of a shift test, and the paper's learner for it. Arrays lead with an axis of runs, or of 1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtrc

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.shift.counts import Counts


def share(part: Floats | Ints, whole: Floats | Ints) -> Floats:
    """part / whole, and 0 where both are 0."""
    return np.asarray(part / np.where(whole > 0, whole, 1))


@dataclass(frozen=True)
class Null(ABC):
    accuracy: Floats  # [run]

    @property
    @abstractmethod
    def stream_accuracy(self) -> Floats:
        """[run, stream]: the accuracy behind each of the independent streams that make up the likelihood."""

    @abstractmethod
    def log_ratios(self, counts: Counts, gains: Floats) -> Floats:
        """[run, stream, gain]: the log likelihood ratio of each stream with its accuracy up by each gain."""

    @abstractmethod
    def predict(self, labeled: Ints) -> Floats:
        """[run, x]: the chance that the learner fitted on `labeled` predicts 1."""

    @abstractmethod
    def draw_predicted(self, batch: Counts, sets: int, rng: np.random.Generator) -> Ints:
        """[run]: the 1s predicted on the unlabeled rows of `sets` null data sets like the batch, in all."""


def _bernoulli_log_ratios(wrong: Ints, right: Ints, accuracy: Floats, gains: Floats) -> Floats:
    log_up, log_down = np.log1p(gains / accuracy[..., None]), np.log1p(-gains / (1 - accuracy[..., None]))
    return np.asarray(right[..., None] * log_up + wrong[..., None] * log_down)


@dataclass(frozen=True)
class LabelShiftNull(Null):
    """An accuracy δ above the null's makes the law of x `p_x + δ·slope`, where slope = P(x|1) − P(x|0).

    The streams are the labels and the unlabeled x.
    """

    p_x: Floats  # [run, x]
    slope: Floats  # [run, x]

    @classmethod
    def stated(cls, accuracy: float, p_x_given_y: Floats) -> "LabelShiftNull":
        slope = p_x_given_y[1:] - p_x_given_y[:1]
        return cls(np.array([accuracy]), p_x_given_y[:1] + accuracy * slope, slope)

    @cached_property
    def favourable(self) -> Bools:
        """[run, x]: the values that a more accurate model shows more often."""
        return self.slope > 0

    @cached_property
    def _thresholds(self) -> Floats:
        """P(x|0) / (P(x|0) + P(x|1))"""
        given_wrong = np.maximum(self.p_x - self.accuracy[:, None] * self.slope, 0)
        return np.minimum(share(given_wrong, 2 * given_wrong + self.slope), 1)

    @cached_property
    def _ladder(self) -> tuple[Floats, Floats]:
        """The thresholds in rising order, and the null's chance of a 1 with 0, 1, 2... of them passed."""
        order = np.argsort(self._thresholds, axis=1)
        covered = np.take_along_axis(self.p_x, order, axis=1).cumsum(axis=1).clip(0, 1)
        return np.take_along_axis(self._thresholds, order, axis=1), np.pad(covered, ((0, 0), (1, 0)))

    @property
    def stream_accuracy(self) -> Floats:
        return np.repeat(self.accuracy[:, None], 2, axis=1)

    def log_ratios(self, counts: Counts, gains: Floats) -> Floats:
        wrong, right = counts.by_label.T
        per_row = np.log1p(share(self.slope, self.p_x)[:, :, None] * gains[:, 1:])
        of_x = (counts.unlabeled[:, None].astype(float) @ per_row)[:, 0]
        return np.stack([_bernoulli_log_ratios(wrong, right, self.accuracy, gains[:, 0]), of_x], axis=1)

    def predict(self, labeled: Ints) -> Floats:
        by_label = labeled.sum(axis=2)
        return np.asarray(by_label[:, 1:] > by_label.sum(axis=1, keepdims=True) * self._thresholds, float)

    def draw_predicted(self, batch: Counts, sets: int, rng: np.random.Generator) -> Ints:
        # Sets whose label means pass the same thresholds predict alike, so one draw serves them all.
        n_labeled, n_unlabeled = batch.sizes
        thresholds, chance = self._ladder
        passing = np.zeros((batch.runs, thresholds.shape[1] + 2))
        passing[:, 0] = 1
        passing[:, 1:-1] = bdtrc(np.floor(n_labeled * thresholds), n_labeled, self.accuracy[:, None])
        sets_by_rung = rng.multinomial(sets, np.maximum(passing[:, :-1] - passing[:, 1:], 0))
        return np.asarray(rng.binomial(sets_by_rung * n_unlabeled, chance).sum(axis=1))


@dataclass(frozen=True)
class ConceptShiftNull(Null):
    """The streams are the groups' labels. Where `p_x` is unknown, null sets keep the batch's own groups."""

    accuracy_given_x: Floats  # [run, x]
    p_x: Floats | None  # [x]

    @classmethod
    def stated(cls, p_x: Floats, accuracy_given_x: Floats) -> "ConceptShiftNull":
        return cls(np.array([p_x @ accuracy_given_x]), accuracy_given_x[None], p_x)

    @property
    def stream_accuracy(self) -> Floats:
        return self.accuracy_given_x

    def log_ratios(self, counts: Counts, gains: Floats) -> Floats:
        return _bernoulli_log_ratios(counts.labeled[:, 0], counts.labeled[:, 1], self.accuracy_given_x, gains)

    def predict(self, labeled: Ints) -> Floats:
        return _naive_bayes(labeled[:, 0].T, labeled[:, 1].T).T

    def draw_predicted(self, batch: Counts, sets: int, rng: np.random.Generator) -> Ints:
        n_labeled, n_unlabeled = batch.sizes
        if self.p_x is None:
            rows = batch.labeled_by_x.T[:, :, None]
            right = rng.binomial(rows, self.accuracy_given_x.T[:, :, None], (*rows.shape[:2], sets))
            ones = rng.binomial(batch.unlabeled.T[:, :, None], _naive_bayes(rows - right, right))
            return np.asarray(ones.sum(axis=(0, 2)))
        p_right = self.p_x * self.accuracy_given_x[0]
        cells = rng.multinomial(n_labeled, np.append(self.p_x - p_right, p_right), batch.runs * sets)
        wrong, right = np.ascontiguousarray(cells.T).reshape(2, len(self.p_x), -1)
        chance = np.minimum(self.p_x @ _naive_bayes(wrong, right), 1)
        return np.asarray(rng.binomial(n_unlabeled, chance).reshape(batch.runs, sets).sum(axis=1))


def _naive_bayes(wrong: Ints, right: Ints) -> Floats:
    """P(y=1|x) with add-one smoothing of P(x|y), or the label mean if one x was seen. x is the first axis."""
    n_wrong, n_right, values = wrong.sum(axis=0), right.sum(axis=0), len(wrong)
    for_right = (right + 1) * (n_right / (n_right + values))
    for_wrong = (wrong + 1) * (n_wrong / (n_wrong + values))
    one_x = (wrong + right).max(axis=0) == n_wrong + n_right
    return np.where(one_x, share(n_right, n_wrong + n_right), share(for_right, for_right + for_wrong))
