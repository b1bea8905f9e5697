"""The null law of a shift test, stated or bounded from a baseline's rows, and the paper's learner for it.

Arrays lead with an axis of runs, or of 1. The likelihood is a product of independent streams. Each null has

- `stream_accuracy` [run, stream]: the accuracy behind each stream;
- `log_ratios` [run, stream, gain]: each stream's log likelihood ratio with its accuracy up by each gain;
- `predict` [run, x]: the chance that the learner fitted on the labeled rows predicts 1;
- `draw_predicted` [run]: the 1s predicted on the unlabeled rows of `sets` null data sets like the batch.

A null from a baseline is the least favourable one: every rate that a bet depends on is put at an exact upper
confidence bound, and the bets stay valid below it. The bounds all hold but with probability `risk`, which the
caller takes out of alpha. This is a union bound, so both models may answer the same items.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtrc, betaincinv

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.shift.counts import Counts, share

_ALMOST_ONE = 1 - 1e-9  # A rate of exactly 1 would make a likelihood ratio infinite.


def _bernoulli_log_ratios(wrong: Ints, right: Ints, accuracy: Floats, gains: Floats) -> Floats:
    log_up, log_down = np.log1p(gains / accuracy[..., None]), np.log1p(-gains / (1 - accuracy[..., None]))
    return np.asarray(right[..., None] * log_up + wrong[..., None] * log_down)


@dataclass(frozen=True)
class LabelShiftNull:
    """An accuracy δ above the null's makes the law of x `p_x + δ·slope`, where slope = P(x|1) − P(x|0).

    The streams are the labels and the unlabeled x.
    """

    accuracy: Floats  # [run]
    p_x: Floats  # [run, x]
    slope: Floats  # [run, x]

    @classmethod
    def stated(cls, accuracy: float, p_x_given_y: Floats) -> "LabelShiftNull":
        slope = p_x_given_y[1:] - p_x_given_y[:1]
        return cls(np.array([accuracy]), p_x_given_y[:1] + accuracy * slope, slope)

    @property
    def law(self) -> Floats:
        """[run, y, x]: P(y, x)"""
        accuracy = self.accuracy[:, None]
        right = accuracy * (self.p_x + (1 - accuracy) * self.slope)
        return np.stack([self.p_x - right, right], axis=1)

    @cached_property
    def favourable(self) -> Bools:
        """[run, x]: the values that a more accurate model shows more often."""
        return self.slope > 0

    @cached_property
    def _thresholds(self) -> Floats:
        """For each x, the accuracy above which it speaks for a right answer: P(x|0) / (P(x|0) + P(x|1))."""
        given_wrong = np.maximum(self.p_x - self.accuracy[:, None] * self.slope, 0)
        return np.minimum(share(given_wrong, 2 * given_wrong + self.slope), 1)

    @cached_property
    def _chance_by_threshold(self) -> tuple[Floats, Floats]:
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
        thresholds, chance = self._chance_by_threshold
        passing = np.zeros((batch.runs, thresholds.shape[1] + 2))
        passing[:, 0] = 1
        passing[:, 1:-1] = bdtrc(np.floor(n_labeled * thresholds), n_labeled, self.accuracy[:, None])
        sets_by_passed = rng.multinomial(sets, np.maximum(passing[:, :-1] - passing[:, 1:], 0))
        return np.asarray(rng.binomial(sets_by_passed * n_unlabeled, chance).sum(axis=1))


@dataclass(frozen=True)
class ConceptShiftNull:
    """The streams are the groups' labels. Where `p_x` is unknown, null sets keep the batch's own groups."""

    accuracy: Floats  # [run]
    accuracy_given_x: Floats  # [run, x]
    p_x: Floats | None  # [x]

    @classmethod
    def stated(cls, p_x: Floats, accuracy_given_x: Floats) -> "ConceptShiftNull":
        return cls(np.array([p_x @ accuracy_given_x]), accuracy_given_x[None], p_x)

    @property
    def law(self) -> Floats:
        """[run, y, x]: P(y, x), of a stated null."""
        right = self.accuracy_given_x * np.asarray(self.p_x)
        return np.stack([np.asarray(self.p_x) - right, right], axis=1)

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
        cells = rng.multinomial(n_labeled, self.law.ravel(), batch.runs * sets)
        wrong, right = np.ascontiguousarray(cells.T).reshape(2, len(self.p_x), -1)
        chance = np.minimum(self.p_x @ _naive_bayes(wrong, right), 1)
        return np.asarray(rng.binomial(n_unlabeled, chance).reshape(batch.runs, sets).sum(axis=1))


Null = LabelShiftNull | ConceptShiftNull


def _naive_bayes(wrong: Ints, right: Ints) -> Floats:
    """P(y=1|x) with add-one smoothing of P(x|y), or the label mean if one x was seen. x is the first axis."""
    n_wrong, n_right, values = wrong.sum(axis=0), right.sum(axis=0), len(wrong)
    for_right = (right + 1) * (n_right / (n_right + values))
    for_wrong = (wrong + 1) * (n_wrong / (n_wrong + values))
    one_x = (wrong + right).max(axis=0) == n_wrong + n_right
    return np.where(one_x, share(n_right, n_wrong + n_right), share(for_right, for_right + for_wrong))


def _upper_bound(ones: Ints, rows: Ints, risk: float) -> Floats:
    """Clopper and Pearson's upper bound on the share of ones, kept below 1."""
    bound = betaincinv(ones + 1, np.maximum(rows - ones, 1), 1 - risk)
    return np.where(ones < rows, np.minimum(bound, _ALMOST_ONE), _ALMOST_ONE)


def _accuracy_bound(baseline: Counts, risk: float) -> Floats:
    return _upper_bound(baseline.by_label[:, 1], baseline.by_label.sum(axis=1), risk)


def bound_concept_shift(baseline: Counts, risk: float, *, overall: bool) -> ConceptShiftNull:
    """Bound each group's accuracy and, for the bets that need it, the `overall` one."""
    each = risk / (baseline.unlabeled.shape[1] + overall)
    accuracy = _accuracy_bound(baseline, each) if overall else np.full(baseline.runs, _ALMOST_ONE)
    return ConceptShiftNull(accuracy, _upper_bound(baseline.labeled[:, 1], baseline.labeled_by_x, each), None)


def bound_label_shift(baseline: Counts, risk: float) -> LabelShiftNull:
    """Bound the accuracy, and the rate of the side of a cut in x that goes best with right answers.

    Each side of each cut has one share of the risk. If the side truly favours right answers, it is spent
    on the rate's bound; if not, on mistaking its direction. Without a side whose direction is clear, x is
    left unused.
    """
    runs, values = baseline.unlabeled.shape
    if values == 1:
        return LabelShiftNull(_accuracy_bound(baseline, risk), np.ones((runs, 1)), np.zeros((runs, 1)))
    above = np.arange(values)[:, None] >= np.arange(1, values)
    sides = np.concatenate([above, ~above], axis=1)  # [x, side]
    each = risk / 2 / sides.shape[1]
    accuracy = _accuracy_bound(baseline, risk / 2)

    inside, by_label = baseline.labeled @ sides, baseline.by_label[:, :, None]
    # The direction is clear when the bounds on the side's rate among wrong and right answers do not meet.
    least_if_right = 1 - _upper_bound(by_label[:, 1] - inside[:, 1], by_label[:, 1], each / 2)
    clear = least_if_right > _upper_bound(inside[:, 0], by_label[:, 0], each / 2)
    rate = _upper_bound(baseline.by_x @ sides, baseline.by_x.sum(axis=1, keepdims=True), each)
    # The slope only sizes bets. Its cap keeps the rate below 1 at every accuracy.
    slope = np.diff(share(inside, by_label), axis=1)[:, 0] * clear
    slope = np.minimum(slope, (1 - rate) / (1 - accuracy[:, None]))

    best = np.argmax(slope / np.sqrt(rate * (1 - rate)), axis=1)
    rate, slope = rate[np.arange(runs), best, None], slope[np.arange(runs), best, None]
    side = sides.T[best]
    # Spread evenly within each side, so that only the side matters.
    spread = np.where(side, side.sum(axis=1, keepdims=True), (~side).sum(axis=1, keepdims=True))
    return LabelShiftNull(
        accuracy, np.where(side, rate, 1 - rate) / spread, np.where(side, slope, -slope) / spread
    )
