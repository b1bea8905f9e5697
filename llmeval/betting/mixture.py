"""What a run of block bets says about the mean: wealth against any null, and a confidence sequence.

Against the null that the blocks so far average at most m, a side's wealth after t steps is

    W(m) = sum over stakes of  prior * prod(1 + stake * z) / (1 + stake * m) ** t
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.block import STAKES, Bets
from llmeval.betting.wealth import log_mean_exp

# The best stake after n labels is about 3 / (sd * sqrt(n)). Those for 200 to 3,000 labels start with most.
_PRIOR = np.minimum(STAKES / 0.11, 0.45 / STAKES).clip(max=1)
_LOG_PRIOR = np.log(_PRIOR / _PRIOR.mean())
_CHUNK = 4096  # Steps at a time, so that the array by side, step and stake stays near a megabyte.
# Enough to converge from the best single stake. Importing SciPy's solvers would slow `ab status` by half.
_NEWTON_STEPS = 6
_FURTHER_STEPS = np.ceil(np.geomspace(1, 1e7, 300))  # Forecasts are rough, so a grid of 6% steps will do.


def _log_wealth_by_stake(bets: Bets) -> Iterator[tuple[Ints, Floats]]:
    """Step numbers, and each stake's log(prior * product) after them, a chunk at a time."""
    carried = _LOG_PRIOR
    for start in range(0, bets.gain.shape[1], _CHUNK):
        chunk = Bets(*(field[:, start : start + _CHUNK] for field in bets))
        by_stake = carried + chunk.log_factors().cumsum(axis=1)
        carried = by_stake[:, -1:]
        yield start + 1 + np.arange(by_stake.shape[1]), by_stake


def _log_null_growth(null: float) -> Floats:
    """log(1 + stake * m), by side and stake."""
    return np.asarray(np.log1p(STAKES * np.clip([[[null]], [[-null]]], -1, 1)))


def log_wealth(bets: Bets, null: float) -> Floats:
    """log W by side and step: against a mean of at most `null`, then against one of at least `null`."""
    chunks = [
        log_mean_exp(by_stake - steps[:, None] * _log_null_growth(null))
        for steps, by_stake in _log_wealth_by_stake(bets)
    ]
    return np.concatenate([np.empty((2, 0)), *chunks], axis=1)


def confidence_sequence(bets: Bets, steps: Ints, side_alpha: float) -> tuple[Floats, Floats]:
    """The means at which each side's W is 1 / side_alpha, after each of the increasing `steps`."""
    chunks = [chunk[:, np.isin(numbers, steps)] for numbers, chunk in _log_wealth_by_stake(bets)]
    by_stake = np.concatenate([np.empty((2, 0, len(STAKES))), *chunks], axis=1) + np.log(side_alpha)
    count = steps[:, None]
    # The best single stake gives a bound. log W is convex and falling, so Newton's steps never pass the root.
    alone = np.expm1((by_stake - np.log(len(STAKES))) / count) / STAKES
    end = np.maximum(alone.max(axis=-1), -1)
    for _ in range(_NEWTON_STEPS):
        growth = 1 + STAKES * end[..., None]
        logs = by_stake - count * np.log(growth)
        excess = log_mean_exp(logs)
        slope = (np.exp(logs - excess[..., None]) * count * STAKES / growth).mean(axis=-1)
        end += np.maximum(excess, 0) / slope
    return end[0], -end[1]


def steps_to_decide(bets: Bets, null: float, side_alpha: float) -> Floats:
    """By side, the further steps that W would need at each stake's average growth so far; inf if too many."""
    steps, by_stake = deque(_log_wealth_by_stake(bets), maxlen=1).pop()
    growth = (by_stake[:, -1] - _LOG_PRIOR) / steps[-1] - _log_null_growth(null)[:, 0]
    logs = log_mean_exp(_LOG_PRIOR + (steps[-1] + _FURTHER_STEPS)[:, None] * growth[:, None])
    return np.asarray(np.where(logs >= -np.log(side_alpha), _FURTHER_STEPS, np.inf).min(axis=1))
