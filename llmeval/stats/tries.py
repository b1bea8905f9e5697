"""The noise between samples: how far a mean over fixed items would move if they were all tried again."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from llmeval.arrays import Bounds, Floats
from llmeval.sampling.series import Rows, totals


@dataclass(frozen=True)
class TryNoise:
    """The `variance` that fresh tries add to an estimate. Different models' tries are independent.

    `unseen` is how far down and up one try would move the estimate by coming out at an end of the range.
    """

    variance: float = 0.0
    unseen: Bounds = (0.0, 0.0)

    def minus(self, other: "TryNoise") -> "TryNoise":
        """The noise of this estimate less the `other`."""
        (down, up), (other_down, other_up) = self.unseen, other.unseen
        return TryNoise(self.variance + other.variance, (max(down, other_up), max(up, other_down)))

    @property
    def se(self) -> float:
        """Samples that all agree do not rule out one that differs, so this counts at least half of one."""
        return float(np.sqrt(max(self.variance, max(self.unseen) ** 2 / 2)))


def try_half_width(z: float, variance: Any, unseen: Any) -> Any:
    """What fresh tries add, in squares, to the distance to one end of an interval, or of arrays of them.

    Besides z standard errors, that is z² unseen tries: Wilson's limit for an event that no sample shows.
    """
    return np.hypot(z * np.sqrt(variance), z * z * unseen)


def try_noise(core: Rows, mass: float, weight: Floats, room: Floats) -> TryNoise:
    """The noise of a mean over rows that weigh `mass` in all, from the labeled ones among the `core`.

    By their `weight`, which adds up to 1, those stand for all rows. `room` is how far each of their labels
    lies from the lowest and from the highest possible one.
    """
    assert core.tries is not None
    labeled = ~np.isnan(core.labels)
    label, tries, share = core.labels[labeled], core.tries[labeled], core.weights[labeled] / mass
    # A label without a second one of its item is set against the mean of all. That counts the differences
    # between items as noise too, so it can only be too large.
    from_mean = (label - weight @ label) / np.sqrt(max(1 - float(weight @ weight), 0.5))
    deviation = np.where(np.isnan(tries["deviation"]), from_mean, tries["deviation"])

    # The items of a cluster, such as a dialogue's turns, may go right or wrong together within one try.
    sample = core.tries["sample"]
    joint_try = np.unique(core.units * (sample.max() + 1) + sample, return_inverse=True)[1]
    others = totals(joint_try, core.weights / mass)[joint_try[labeled]] - share
    together = _correlation(joint_try[labeled], deviation, share, others, weight, room.sum(axis=0))
    moved = share + together * others

    sizes, stands_for = room * moved * tries["sway"], weight / share
    down, up = (float(stands_for @ side**2 / (stands_for @ side or 1)) for side in sizes)
    return TryNoise(float((weight * moved) @ deviation**2), (down, up))


def _correlation(
    joint_try: Any, deviation: Floats, share: Floats, others: Floats, weight: Floats, span: Floats
) -> float:
    """How far the rows of one try of a cluster deviate together, from 0 to 1.

    It starts at 1, as if one try had gone wholly one way, and falls as the labels show them not to.
    """
    if not others.any():
        return 0.0
    scale = np.sqrt(share * weight)
    apart = float(scale**2 @ deviation**2)
    seen = float(np.sum(totals(joint_try, scale * deviation) ** 2)) - apart
    most = float(totals(joint_try, scale) @ totals(joint_try, scale * deviation**2)) - apart
    one_try = float(weight @ (weight * others * (others + share) / share * (span / 2) ** 2))
    return float(np.clip((seen + one_try) / (most + one_try), 0, 1))
