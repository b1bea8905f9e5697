"""What a pool's values are bought for, which is fixed before the first of them is seen."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Floats
from llmeval.errors import InputError, require_choice
from llmeval.stats.options import Alternative, Options, Until, require_margin

# A race bets on every ordered pair of models, so its work grows with the square of this.
MOST_MODELS = 100


@dataclass(frozen=True, kw_only=True)
class Goal:
    """When to stop.

    "verdict" takes two models, the baseline first, and ends with the verdict that `compare` would give on
    every value. "best" ends with a model that is within `margin` of the best. "width" ends when the interval
    of one model's mean, or of the second less the first, is at most `width` wide. `budget` ends any of them
    after so many draws, and the bets are sized to it. The other fields are those of `compare`.
    """

    until: Until
    margin: float = 0.0
    width: float | None = None
    budget: int | None = None
    alpha: float = 0.05
    alternative: Alternative = "two-sided"
    higher_is_better: bool = True
    bounds: tuple[float, float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        require_choice("until", self.until, get_args(Until))
        require_margin(self.margin)
        Options(alpha=self.alpha, alternative=self.alternative, bounds=self.bounds)
        object.__setattr__(self, "bounds", tuple(map(float, self.bounds)))
        if (self.until == "width") != (self.width is not None):
            raise InputError("--until width and --width go together, as in --until width --width 0.04.")
        if self.until == "width" and self.margin:
            raise InputError("A margin is for --until verdict or --until best. Remove it.")
        if self.width is not None and not 0 < self.width < self.span:
            raise InputError(
                f"The width must lie between 0 and {self.span:g}, not {self.width:g}. "
                "It is in the labels' units: 0.04 is two points of accuracy either way."
            )
        if self.margin >= self.span:
            raise InputError(
                f"A margin of {self.margin:g} would pass any model. "
                "Give it in the labels' units: 0.02 is two points of accuracy."
            )
        if self.budget is not None and not 1 <= self.budget < math.inf:
            raise InputError(f"The budget must be 1 or more, not {self.budget}.")

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def tail(self) -> float:
        """The error rate spent on each end of an interval."""
        return self.alpha / 2 if self.alternative == "two-sided" else self.alpha

    def require_models(self, count: int) -> None:
        least, most, wanted = {
            "verdict": (2, 2, "a baseline and one candidate"),
            "best": (2, MOST_MODELS, f"from 2 to {MOST_MODELS} models"),
            "width": (1, 2, "one model, or a baseline and one candidate"),
        }[self.until]
        if not least <= count <= most:
            raise InputError(f"--until {self.until} takes {wanted}, and there are {count} in all.")

    def scaled(self, values: ArrayLike) -> Floats:
        """The values on a scale from 0 for the worst label to 1 for the best."""
        share: Floats = (np.asarray(values, dtype=float) - self.bounds[0]) / self.span
        if ((share < 0) | (share > 1)).any():
            stray = np.ravel(values)[np.argmax((share < 0) | (share > 1))]
            raise InputError(
                f"The label {stray:g} is outside the bounds [{self.bounds[0]:g}, {self.bounds[1]:g}]. "
                "Correct either."
            )
        return share if self.higher_is_better else 1 - share

    def scaled_range(self, low: ArrayLike, high: ArrayLike) -> tuple[Floats, Floats]:
        """The least and the most that values can be, once scaled. NaN is a value that never came."""
        ends = self.scaled(low), self.scaled(high)
        return np.nan_to_num(np.minimum(*ends), nan=0.0), np.nan_to_num(np.maximum(*ends), nan=1.0)
