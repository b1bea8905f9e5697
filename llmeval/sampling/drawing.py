"""Draw units for labeling, with chances that are known."""

import numpy as np

from llmeval.arrays import Bools, Floats, Ints

# No priority is below this share of the mean, so a misleading pilot cannot starve any rows of labels.
FLOOR = 0.5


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
