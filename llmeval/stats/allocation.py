"""What a fit says about where the next labels are worth most."""

import numpy as np

from llmeval.arrays import Floats
from llmeval.stats.calibration.methods import method_for
from llmeval.stats.estimator import Fit

# A pilot promises gains this small by chance alone, and unequal weights then only widen the interval.
_IGNORED_GAIN, _TRUSTED_GAIN = 1.05, 1.25


def residual_variance(fit: Fit) -> Floats:
    """The expected squared error of each core row's prediction, as a share of the labels' squared range.

    A 0/1 label that is predicted at p has the variance p(1 - p). Labels between the ends have less, and
    depend less on p. One error is added for what the labels have not shown yet. Differences that promise
    little gain over uniform labels are evened out.
    """
    core, known = fit.series.core, fit.calibrator.rows
    low, span = known.labels.min(), np.ptp(known.labels)
    if span == 0:
        return np.full(len(core), 1 / len(known))
    # A line reaches certainty too early, and a logistic curve can turn into a step.
    calibrations = [method_for(name).calibrate(fit.calibrator) for name in ("linear", "platt")]

    def bernoulli_variance(predictions: list[Floats]) -> Floats:
        p = ((np.array(predictions) - low) / span).clip(0, 1)
        return np.asarray((p * (1 - p)).mean(axis=0))

    most, label = bernoulli_variance([it.predict(core.x) for it in calibrations]), (known.labels - low) / span
    at_ends = max(1 - known.weights @ (label * (1 - label)) / max(most.mean(), 1e-12), 0.0)
    base = (1 - at_ends) * most.mean() + 1 / len(known)
    variance = base + at_ends * most
    gain = variance.mean() / np.sqrt(variance).mean() ** 2
    if gain > _IGNORED_GAIN:
        # A labeled row gets the chance that it would have had without its label.
        variance[fit.labeled] = base + at_ends * bernoulli_variance([it.held_out() for it in calibrations])
    evened = variance ** np.interp(gain, [_IGNORED_GAIN, _TRUSTED_GAIN], [0, 1])
    return np.asarray(evened * (variance.mean() / evened.mean()))


def past_chances(fit: Fit) -> Floats:
    """Each core row's chance of having been labeled, from the rates that the fit found among its labels."""
    chance = np.ones(len(fit.series.core)) if fit.chances is None else fit.chances
    return np.asarray(chance * len(fit.labeled) / chance.sum()).clip(max=1)
