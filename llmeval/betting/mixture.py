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
LOG_PRIOR = np.log(_PRIOR / _PRIOR.mean())
# With a known horizon the top stake is scaled to suit it, and the others keep only a token share.
_PLANNED_PRIOR = np.where(STAKES[0] == STAKES, 1, 0.001)
LOG_PLANNED_PRIOR = np.log(_PLANNED_PRIOR / _PLANNED_PRIOR.mean())
# Until the bets show their variance, take that of labels alone, and count it as this many steps.
_FIRST_VARIANCE, _FIRST_STEPS = 0.25, 10
_CHUNK = 4096  # Steps at a time, so that the array by side, step and stake stays near a megabyte.
# Enough to converge from the best single stake. Importing SciPy's solvers would slow `ab status` by half.
_NEWTON_STEPS = 6
_CONVERGED = 1e-9  # In log wealth, which moves an end by far less than is ever shown.
_FURTHER_STEPS = np.ceil(np.geomspace(1, 1e7, 300))  # Forecasts are rough, so a grid of 6% steps will do.


def planned_weights(bets: Bets, horizon: int, side_alpha: float) -> Floats:
    """The weights that turn the top stake into the one most likely to decide within `horizon` steps.

    That stake is sqrt(2 log(1 / alpha) / (horizon * variance)), with the variance of the earlier steps alone.
    """
    z = bets.estimates()
    earlier = _FIRST_STEPS + np.arange(len(z))
    total, squares = (term.cumsum() - term for term in (z, z**2))
    variance = (_FIRST_STEPS * _FIRST_VARIANCE + squares - total**2 / earlier) / earlier
    return np.asarray(np.minimum(np.sqrt(-2 * np.log(side_alpha) / (horizon * variance)) / STAKES[0], 1))


def _log_wealth_by_stake(bets: Bets, log_prior: Floats) -> Iterator[tuple[Ints, Floats]]:
    """Step numbers, and each stake's log(prior * product) after them, a chunk at a time."""
    carried = log_prior
    for start in range(0, bets.gain.shape[1], _CHUNK):
        chunk = Bets(*(field[:, start : start + _CHUNK] for field in bets))
        by_stake = carried + chunk.log_factors().cumsum(axis=1)
        carried = by_stake[:, -1:]
        yield start + 1 + np.arange(by_stake.shape[1]), by_stake


def _log_null_growth(null: Floats | float) -> Floats:
    """log(1 + stake * m), by side, null and stake."""
    return np.asarray(np.log1p(STAKES * np.clip([null, -null], -1, 1).reshape(2, -1, 1)))


def log_wealth(bets: Bets, null: Floats | float, log_prior: Floats = LOG_PRIOR) -> Floats:
    """log W by side and step: against a mean of at most `null`, then against one of at least `null`.

    `null` is one number, or one for each run of first steps.
    """
    chunks = []
    for steps, by_stake in _log_wealth_by_stake(bets, log_prior):
        growth = _log_null_growth(null[steps - 1] if isinstance(null, np.ndarray) else null)
        chunks.append(log_mean_exp(by_stake - steps[:, None] * growth))
    return np.concatenate([np.empty((2, 0)), *chunks], axis=1)


def confidence_sequence(
    bets: Bets, steps: Ints, side_alpha: float, log_prior: Floats = LOG_PRIOR
) -> tuple[Floats, Floats]:
    """The means at which each side's W is 1 / side_alpha, after each of the increasing `steps`."""
    chunks = [
        chunk[:, steps[(steps >= numbers[0]) & (steps <= numbers[-1])] - numbers[0]]
        for numbers, chunk in _log_wealth_by_stake(bets, log_prior)
    ]
    by_stake = np.concatenate([np.empty((2, 0, len(STAKES))), *chunks], axis=1) + np.log(side_alpha)
    count = steps[:, None]
    # The best single stake gives a bound. log W is convex and falling, so Newton's steps never pass the root.
    alone = np.expm1((by_stake - np.log(len(STAKES))) / count) / STAKES
    end = np.maximum(alone.max(axis=-1), -1)
    for _ in range(_NEWTON_STEPS):
        growth = 1 + STAKES * end[..., None]
        logs = by_stake - count * np.log(growth)
        excess = log_mean_exp(logs)
        if excess.max(initial=0) < _CONVERGED:
            break
        slope = (np.exp(logs - excess[..., None]) * count * STAKES / growth).mean(axis=-1)
        end += np.maximum(excess, 0) / slope
    return end[0], -end[1]


def steps_to_decide(bets: Bets, null: float, side_alpha: float, log_prior: Floats = LOG_PRIOR) -> Floats:
    """By side, the further steps that W would need at each stake's average growth so far; inf if too many."""
    steps, by_stake = deque(_log_wealth_by_stake(bets, log_prior), maxlen=1).pop()
    growth = (by_stake[:, -1] - log_prior) / steps[-1] - _log_null_growth(null)[:, 0]
    logs = log_mean_exp(log_prior + (steps[-1] + _FURTHER_STEPS)[:, None] * growth[:, None])
    return np.asarray(np.where(logs >= -np.log(side_alpha), _FURTHER_STEPS, np.inf).min(axis=1))
