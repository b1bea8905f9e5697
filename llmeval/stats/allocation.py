"""Spend labels where the judges are unsure, with chances that are known."""

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.stats.estimator import Fit

# No priority is below this share of the mean, so a misleading pilot cannot starve any rows of labels.
FLOOR = 0.5
# A pilot promises gains this small by chance alone, and unequal weights then only widen the interval.
_IGNORED_GAIN, _TRUSTED_GAIN = 1.05, 1.25


def doubt(fit: Fit) -> Floats:
    """The expected squared error of each core row's prediction, as a share of the labels' squared range.

    A 0/1 label that is predicted at p has the variance p(1 - p). Labels between the ends have less, and
    depend less on p. One miss is added for what the labels have not shown yet. Differences that promise
    little gain over uniform labels are evened out.
    """
    core, known = fit.series.core, fit.calibrator.rows
    low, span = known.labels.min(), np.ptp(known.labels)
    if span == 0:
        return np.full(len(core), 1 / len(known))
    # A line reaches certainty too early, and a logistic curve can turn into a step.
    calibrations = [fit.calibrator.fit(method) for method in ("linear", "platt")]

    def at_most(guesses: list[Floats]) -> Floats:
        p = ((np.array(guesses) - low) / span).clip(0, 1)
        return np.asarray((p * (1 - p)).mean(axis=0))

    most, label = at_most([it.predict(core.x) for it in calibrations]), (known.labels - low) / span
    at_ends = max(1 - known.weights @ (label * (1 - label)) / max(most.mean(), 1e-12), 0.0)
    base = (1 - at_ends) * most.mean() + 1 / len(known)
    variance = base + at_ends * most
    gain = variance.mean() / np.sqrt(variance).mean() ** 2
    if gain > _IGNORED_GAIN:
        # A labeled row gets the chance that it would have had without its label.
        variance[fit.labeled] = base + at_ends * at_most([it.held_out() for it in calibrations])
    evened = variance ** np.interp(gain, [_IGNORED_GAIN, _TRUSTED_GAIN], [0, 1])
    return np.asarray(evened * (variance.mean() / evened.mean()))


def past_chances(fit: Fit) -> Floats:
    """Each core row's chance of having been labeled, from the rates that the fit found among its labels."""
    chance = np.ones(len(fit.series.core)) if fit.chances is None else fit.chances
    return np.asarray(chance * len(fit.labeled) / chance.sum()).clip(max=1)


def floored(priority: Floats) -> Floats:
    """Priorities with a mean of 1, of which none is below FLOOR."""
    if not priority.any():
        return np.ones(len(priority))
    least = 0.0
    for _ in range(30):
        least = FLOOR * float(np.maximum(priority, least).mean())
    return np.maximum(priority, least) * (FLOOR / least)


def round_chances(priority: Floats, so_far: Floats, free: Bools, n: int) -> Floats:
    """This round's chances, which bring the chances over all rounds as near to c·priority as they can get.

    c is such that they add up to `n` over the `free` units. The others get the chance they would have had.
    """
    if n >= np.count_nonzero(free):
        return np.ones(len(priority))
    # A unit that is free was not certain, whatever its record says.
    so_far = np.minimum(so_far, 0.999)

    def chances(c: float, among: Bools | slice) -> Floats:
        return ((c * priority[among] - so_far[among]) / (1 - so_far[among])).clip(0, 1)

    low, high = 0.0, 1 / float(priority.min())
    below, above = 0.0, float(np.count_nonzero(free))
    while above - below > 1e-3:
        total = float(chances(middle := (low + high) / 2, free).sum())
        low, below, high, above = (middle, total, high, above) if total < n else (low, below, middle, total)
    lower, upper = chances(low, slice(None)), chances(high, slice(None))
    return lower + (upper - lower) * ((n - below) / (above - below))


def draw(chance: Floats, stratum: Ints, random: np.random.Generator) -> Bools:
    """Draw exactly sum(chance) units, each with exactly its chance, and each stratum its share to within 1.

    This is systematic sampling in a random order.
    """
    order = random.permutation(len(chance))
    order = order[np.argsort(stratum[order], kind="stable")]
    drawn = chance >= 1
    order = order[~drawn[order]]
    through = np.cumsum(chance[order])
    if count := round(through[-1]) if len(order) else 0:
        points = (random.random() + np.arange(count)) * (through[-1] / count)
        drawn[order[np.searchsorted(through, points)]] = True
    return drawn
