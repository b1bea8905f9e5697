"""Draw units for labeling, with chances that are known."""

import numpy as np

from llmeval.arrays import Bools, Floats, Ints

# No priority is below this share of the mean, so a misleading pilot cannot starve any rows of labels.
FLOOR = 0.5
# A unit that is still free was not certain to be drawn, whatever its record says.
_MOST_PAST_CHANCE = 0.999


def floored(priority: Floats) -> Floats:
    """Priorities with a mean of 1, of which none is below FLOOR."""
    from scipy.optimize import brentq

    if not priority.any():
        return np.ones(len(priority))
    relative = priority / float(priority.mean())
    scale = brentq(lambda c: np.maximum(c * relative, FLOOR).mean() - 1, 0, 2)
    return np.maximum(scale * relative, FLOOR)


def round_chances(priority: Floats, so_far: Floats, free: Bools, n: int) -> Floats:
    """This round's chances, which bring the chances over all rounds as near to c·priority as they can get.

    c is such that they add up to `n` over the `free` units. The others get the chance they would have had.
    """
    from scipy.optimize import brentq

    if n >= np.count_nonzero(free):
        return np.ones(len(priority))
    so_far = np.minimum(so_far, _MOST_PAST_CHANCE)

    def chances(c: float) -> Floats:
        return ((c * priority - so_far) / (1 - so_far)).clip(0, 1)

    return chances(brentq(lambda c: chances(c)[free].sum() - n, 0, 1 / priority.min(), xtol=1e-15))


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
