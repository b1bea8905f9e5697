"""What a fit says about where the next labels are worth most."""

import numpy as np

from llmeval.arrays import Floats
from llmeval.stats.estimator import Fit

# A pilot promises gains this small by chance alone, and unequal weights then only widen the interval.
_IGNORED_GAIN, _TRUSTED_GAIN = 1.05, 1.25


def evened(variance: Floats) -> Floats:
    """The rows' expected squared errors, without differences that promise little gain over uniform labels."""
    gain = variance.mean() / np.sqrt(variance).mean() ** 2
    flatter = variance ** np.interp(gain, [_IGNORED_GAIN, _TRUSTED_GAIN], [0, 1])
    return np.asarray(flatter * (variance.mean() / flatter.mean()))


def past_chances(fit: Fit) -> Floats:
    """Each core row's chance of having been labeled, from the rates that the fit found among its labels."""
    chance = np.ones(len(fit.series.core)) if fit.chances is None else fit.chances
    return np.asarray(chance * len(fit.labeled) / chance.sum()).clip(max=1)
