"""What is noted before any value is seen. With the values, it is all that the bets need.

Values are scaled to run from 0 to 1, and the units' weights add up to 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bools, Floats

DrawArray: TypeAlias = NDArray[np.void]

FORMAT = 1
OF_THE_UNIT = ("chance", "weight", "widest")
OF_EACH_MODEL = ("predicted", "rest", "fall", "rise", "variance")
# A usual variance of the difference between two models' 0/1 labels. It only tunes a bound.
USUAL_VARIANCE = 0.2


def blank_draws(count: int, n_models: int) -> DrawArray:
    """A record for each draw, in order. All is NaN for a model that a race has dropped.

    `unit` has the `weight` w, and had the `chance` q. `widest` is the largest w / q among the units that
    could have been drawn. For each model, `predicted` is the unit's prediction f, and `rest` is the sum of
    w * f over those units. The error w * (value - f) / q of the model, or of its lead over any other, could
    have been as low as -`fall` and as high as `rise`. `variance` is the one that was predicted for it.
    """
    fields: list[Any] = [("unit", np.int64), *((name, float) for name in OF_THE_UNIT)]
    draws = np.zeros(count, fields + [(name, float, (n_models,)) for name in OF_EACH_MODEL])
    for name in OF_EACH_MODEL:
        draws[name] = np.nan
    return draws


@dataclass(frozen=True)
class Start:
    """The pool before the first draw: `units` in all, of which `open_units` can be drawn.

    The others are closed, and `totals` is each model's weighted sum over them. `hidden` is the weight of
    those whose values are equal but unknown. Of their differences d, `moments` holds the sums of w, w * d
    and w * d², then of the same times w. For any differences, the sum of w² * (d - mean)² is at most
    `usual_weight` times that of w * (d - mean)², plus `excess`.
    """

    units: int
    open_units: int
    totals: list[float]
    hidden: float
    moments: list[float]
    largest_weight: float
    usual_weight: float
    excess: float

    @classmethod
    def of(cls, known: Floats, weights: Floats, closed: Bools) -> "Start":
        values, own = np.nan_to_num(known[closed]), weights[closed]
        heavy = np.sort(weights)[::-1]
        # A difference is at most 2 from the mean.
        excess = 4 * (np.cumsum(heavy**2) - heavy * np.cumsum(heavy)).clip(0)
        usual = int(np.argmin(USUAL_VARIANCE * heavy + excess))
        return cls(
            units=len(weights),
            open_units=int((~closed).sum()),
            totals=(own @ values).tolist(),
            hidden=float(own @ np.isnan(known[closed]).any(axis=1)),
            moments=moments_of(values[:, -1] - values[:, 0], own).tolist(),
            largest_weight=float(heavy[0]),
            usual_weight=float(heavy[usual]),
            excess=float(excess[usual]),
        )

    def of_models(self, chosen: Sequence[int]) -> "Start":
        """The start of a pool of only the `chosen` models, in that order."""
        signs = [1, 1 if chosen[0] < chosen[-1] else -1, 1] * 2
        moments = [sign * moment for sign, moment in zip(signs, self.moments, strict=True)]
        return replace(self, totals=[self.totals[at] for at in chosen], moments=moments)


def moments_of(differences: Floats, weights: Floats) -> Floats:
    """These units' part of `Start.moments`."""
    return np.ravel(np.array([weights, weights**2]) @ differences[:, None] ** np.arange(3))


def as_entries(draws: DrawArray) -> list[dict[str, Any]]:
    """The draws as data for JSON. A dropped model has None."""
    columns = {name: draws[name].tolist() for name in ("unit", *OF_THE_UNIT)}
    columns |= {name: np.where(np.isnan(draws[name]), None, draws[name]).tolist() for name in OF_EACH_MODEL}  # type: ignore[call-overload]
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def from_entries(entries: Sequence[Mapping[str, Any]], n_models: int) -> DrawArray:
    draws = blank_draws(len(entries), n_models)
    for name in ("unit", *OF_THE_UNIT, *OF_EACH_MODEL):
        draws[name] = np.array([entry[name] for entry in entries], dtype=float)
    return draws
