"""Judge a finished set of candidate rows against a baseline's, by the joint test's final wealth."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.game import against_baseline
from llmeval.betting.shift.joint import JointBet

_MOST_STEPS = 200
_RERUN_LOOKS = 3  # rerunning on a growing table is about as risky as this many separate looks


@dataclass(frozen=True)
class Evidence:
    """For a gain, at each of several totals. `won` is False wherever the labels do not back the e-value."""

    log_e_value: Floats
    p_value: Floats
    won: Bools
    contradicted: Bools


def weigh(baseline: Counts, totals: Counts, alpha: float, *, label_shift: bool) -> Evidence:
    """The joint test on each run of `totals`. It uses counts alone, so the rows' order cannot matter."""
    game = against_baseline(
        baseline, "joint", alpha, np.random.default_rng(0), label_shift=label_shift, looks=_RERUN_LOOKS
    )
    assert isinstance(game.bet, JointBet)
    log_wealth = game.bet.log_wealth(totals)
    decisive = log_wealth >= -math.log(alpha - game.risk)
    contradicted = game.referee.contradicts(totals)
    won = decisive & game.referee.backs(totals) & ~contradicted
    p_value = np.minimum(game.risk + np.exp(-np.maximum(log_wealth, 0)), 1)
    p_value[contradicted | (decisive & ~won)] = 1
    return Evidence(log_wealth + math.log1p(-game.risk / alpha), p_value, won, contradicted)


def replay(rows: Counts, rng: np.random.Generator) -> Counts:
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
    """[side, run]: the accuracies against which a uniform mixture of likelihood ratios is below 1/alpha."""
    wrong, right = counts.by_label.T
    least = betaln(right + 1, wrong + 1) + math.log(alpha)
    inside, outside = counts.mean_label, np.array([[0.0], [1.0]])
    for _ in range(40):
        middle = (inside + outside) / 2
        kept = xlogy(right, middle) + xlog1py(wrong, -middle) > least
        inside, outside = np.where(kept, middle, inside), np.where(kept, outside, middle)
    return outside
