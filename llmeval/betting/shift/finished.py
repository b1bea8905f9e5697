"""Judge a finished set of candidate rows against a baseline's, by the joint test's final wealth."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import betaln, xlog1py, xlogy

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.joint import JointBet
from llmeval.betting.shift.procedure import against_baseline
from llmeval.betting.wealth import Wealth

_MOST_STEPS = 200  # enough for a smooth plot of the path
_RERUN_LOOKS = 3  # rerunning on a growing table is about as risky as this many separate looks


@dataclass(frozen=True)
class OneSide:
    """The test for a gain, or for a loss, at each of several totals. `won` needs the labels to agree."""

    wealth: Wealth
    won: Bools
    contradicted: Bools

    @property
    def p_value(self) -> float:
        """At the last totals. It is 1 if a win is withheld."""
        withheld = self.contradicted[-1] or self.wealth.decisive[-1] != self.won[-1]
        return 1.0 if withheld else self.wealth.final_p_value


def judge_totals(
    baseline: Counts, totals: Counts, alpha: float, label_shift: bool, gain: bool = True
) -> OneSide:
    """The joint test on each run of `totals`. It uses counts alone, so the rows' order cannot matter."""
    if not gain:  # With right and wrong exchanged, a test for a gain is one for a loss.
        baseline, totals = (Counts(rows.labeled[:, ::-1], rows.unlabeled) for rows in (baseline, totals))
    rng = np.random.default_rng(0)  # The joint test draws nothing.
    test = against_baseline(baseline, "joint", alpha, rng, label_shift=label_shift, looks=_RERUN_LOOKS)
    assert isinstance(test.bet, JointBet)
    wealth = Wealth(alpha, test.spent).extend(test.bet.log_wealth(totals))
    contradicted = test.check.contradicts(totals)
    return OneSide(wealth, wealth.decisive & test.check.labels_agree(totals) & ~contradicted, contradicted)


def running_totals(rows: Counts, rng: np.random.Generator) -> Counts:
    """One run's running totals in a random order, with a step on each place of the leading axis."""
    steps = min(rows.sizes[0], _MOST_STEPS)

    def running(counts: Ints) -> Ints:
        cells = rng.permutation(np.repeat(np.arange(counts.size), counts.ravel()))
        step = np.arange(len(cells)) * steps // max(len(cells), 1)
        dealt = np.bincount(step * counts.size + cells, minlength=steps * counts.size)
        return dealt.reshape(steps, *counts.shape).cumsum(axis=0)

    return Counts(running(rows.labeled[0]), running(rows.unlabeled[0]))


def difference_limits(baseline: Counts, totals: Counts, alpha: float) -> tuple[Floats, Floats]:
    """A confidence sequence for the gain in accuracy, from labels alone, however the two sets are paired."""
    old_low, old_high = _accuracy_limits(baseline, alpha / 2)
    new_low, new_high = _accuracy_limits(totals, alpha / 2)
    return new_low - old_high, new_high - old_low


def _accuracy_limits(counts: Counts, alpha: float) -> Floats:
    """The least and greatest accuracy, by run, at which a uniform mixture of ratios is below 1/alpha."""

    def margin(accuracy: Floats, wrong: Floats, right: Floats) -> Floats:
        likelihood = xlogy(right, accuracy) + xlog1py(wrong, -accuracy)
        return np.asarray(likelihood - betaln(right + 1, wrong + 1) - math.log(alpha))

    ends, mean = np.array([[0.0], [1.0]]), counts.mean_label
    roots = find_root(margin, (np.minimum(mean, ends), np.maximum(mean, ends)), args=tuple(counts.by_label.T))
    return np.where(mean == ends, ends, roots.x)
