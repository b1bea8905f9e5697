"""The block bet: one label, drawn from a block of predicted items, stands for the whole block.

Item j of a block has a weight a, a prediction f and a chance q of being drawn. For the drawn item's value v,

    z = sum(a * f) + (a_j / q_j) * (v_j - f_j)

has expectation sum(a * v), whatever f and q are. Arrays with a leading axis of 2 hold the side that bets
on a high value, then the side that bets on a low one. docs/internals/sequential.md has the proof.
"""

from typing import NamedTuple

import numpy as np

from llmeval.arrays import Bounds, Floats, Ints

# From nearly all the wealth down to a thousandth of it, so close together that one is always near the best.
STAKES = 0.95 * 0.7 ** np.arange(20)
# Each factor is at least this, so that one label never ends a bet.
_LEAST_FACTOR = 0.02
# The share of a block's chance that is spread without regard to the judge. Less would rule out high stakes.
_UNIFORM_SHARE = 0.65


class Predictions(NamedTuple):
    """Each item's predicted value. An item with several parts, of which some are labeled, has a range."""

    mean: Floats
    lowest: Floats
    highest: Floats


class Bets(NamedTuple):
    """Bets in order. On each side, z = worst + gain + s * control, for any coefficient s in [0, 1].

    `worst` is the least that the block can be worth, `gain` >= 0 is what the label adds to that, and
    `control` is the judge's control variate: it has mean zero and is at least -`control_bound`. The bets on
    blocks of one step add up.
    """

    worst: Floats
    gain: Floats
    control: Floats
    control_bound: Floats

    def by_step(self, step: Ints, n_steps: int) -> "Bets":
        return Bets(
            *(np.array([np.bincount(step, side, n_steps) for side in field], float) for field in self)
        )

    def times(self, weights: Floats | float) -> "Bets":
        """The bets on each step's weight, which is at most 1, times z."""
        return Bets(*(weights * field for field in self))

    def beside_unknown(self, share: Floats | float) -> "Bets":
        """The bets on a whole of which this `share` cannot be drawn, and so counts at each side's worst."""
        known = self.times(1 - share)
        return known._replace(worst=known.worst - share)

    def estimates(self) -> Floats:
        """The unbiased z of each step. An unknown value stands half way between the two sides' worst."""
        high, low = self.worst + self.gain + self.control
        return np.asarray((high - low) / 2)

    def log_factors(self) -> Floats:
        """log(1 + stake * z), by side, step and stake.

        Each stake takes the largest coefficient s with which no label that might have been drawn ruins it.
        """
        worst, gain, control, control_bound = (field[..., None] for field in self)
        affordable_loss = (1 - _LEAST_FACTOR) / STAKES + worst
        control = control * affordable_loss / np.maximum(control_bound, affordable_loss)
        return np.log1p(STAKES * (worst + gain + control))


def own_stream(seed: int) -> np.random.PCG64:
    """Random bits unrelated to `default_rng(seed)`, with which the user may have sampled the data."""
    return np.random.PCG64([seed, int.from_bytes(b"bets")])


def above_worst(values: Floats, limits: Bounds) -> Floats:
    """How far values lie from the end of `limits` that is worst for each side."""
    return np.stack([values - limits[0], limits[1] - values])


def place_bets(
    block: Ints,
    weight: Floats,
    chance: Floats,
    predicted: Predictions,
    limits: Bounds,
    drawn: Ints,
    drawn_prediction: Floats,
    drawn_value: Floats,
) -> Bets:
    """One bet a block. `drawn` holds the drawn item of block 0, 1, ...; values lie within `limits`."""
    n_blocks = len(drawn)
    ip_weight = weight / chance  # the inverse-probability weight
    mass = np.bincount(block, weight, n_blocks)
    total = np.bincount(block, weight * predicted.mean, n_blocks)
    worst = np.stack([limits[0] * mass, -limits[1] * mass])
    expected = np.stack([total, -total]) - worst
    most = np.zeros((2, n_blocks))
    np.maximum.at(most[0], block, ip_weight * (predicted.highest - limits[0]))
    np.maximum.at(most[1], block, ip_weight * (limits[1] - predicted.lowest))
    return Bets(
        worst=worst,
        gain=ip_weight[drawn] * above_worst(drawn_value, limits),
        control=expected - ip_weight[drawn] * above_worst(drawn_prediction, limits),
        control_bound=np.maximum(most - expected, 0),
    )


def active_chances(block: Ints, weight: Floats, spread: Floats) -> Floats:
    """Neyman allocation, in proportion to weight * spread, above a floor that bounds z."""
    mass = np.bincount(block, weight)[block]
    neyman = weight * (spread + 1e-9)
    ideal = neyman / np.bincount(block, neyman)[block]
    floor = _UNIFORM_SHARE * weight / mass
    excess = np.maximum(ideal - floor, 0)
    return np.asarray(floor + (1 - _UNIFORM_SHARE) * excess / np.bincount(block, excess)[block])
