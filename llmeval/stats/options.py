"""The choices that define a fixed-sample analysis."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, get_args

from llmeval.errors import InputError, require_alpha, require_choice

if TYPE_CHECKING:  # The command line takes its choices from here, and its help does not wait for NumPy.
    from llmeval.arrays import Bounds, Floats

Alternative = Literal["two-sided", "greater", "less"]
Failures = Literal["unknown", "wrong", "ignore"]
Blanks = Literal["random", "skipped"]
MeanOver = Literal["items", "units"]
Until = Literal["verdict", "best", "width"]
Assumption = Literal["label-shift", "concept-shift"]
IntervalKind = Literal["score", "wald", "bootstrap", "jackknife"]
Population = Literal["infinite", "finite"]
Method = Literal[
    "auto",
    "labeled-only",
    "ppi",
    "ppi++",
    "aipw",
    "aipw-em",
    "linear",
    "prognostic-linear",
    "platt",
    "isotonic",
    "spline",
    "histogram",
    "venn-abers",
]
ALTERNATIVES, INTERVALS, METHODS = get_args(Alternative), get_args(IntervalKind), get_args(Method)
# How far from a mark a label may lie through rounding error. A tiny cost is not 0, so this is strict.
_ROUNDED = 1e-12


def require_margin(margin: float) -> None:
    if not 0 <= margin < math.inf:
        raise InputError(f"margin is the loss that you accept: give 0 or more, not {margin}.")


def _are_marks(labels: "Floats") -> bool:
    """Whether all are halves, thirds, quarters, fifths or tenths, as verdicts and their means are."""
    return any((abs(labels * steps - (labels * steps).round()) < _ROUNDED).all() for steps in (3, 4, 10))


class Regressor(Protocol):
    """A user's own calibrator, in scikit-learn's style."""

    def fit(self, x: Any, y: Any, /) -> Any: ...

    def predict(self, x: Any, /) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Options:
    """`run_limits` are what a run allowed a value to be, with infinity where it set none.

    They are far wider than the values, so they do not stand in for `bounds`: see `tails.plausible_range`.
    With `fresh_tries`, a finite population is one of items, whose samples could come out otherwise.
    """

    method: Method | Regressor = "auto"
    interval: IntervalKind = "score"
    alpha: float = 0.05
    alternative: Alternative = "two-sided"
    bounds: "Bounds | None" = None
    run_limits: "Bounds | None" = None
    population: Population = "infinite"
    fresh_tries: bool = False
    min_bin_size: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if not (hasattr(self.method, "fit") and hasattr(self.method, "predict")):
            require_choice("method", self.method, METHODS)
        require_choice("interval", self.interval, INTERVALS)
        require_choice("alternative", self.alternative, ALTERNATIVES)
        require_choice("population", self.population, get_args(Population))
        require_alpha(self.alpha)
        if self.tail == 0.5:
            raise InputError(
                f"alpha is the error rate, such as 0.05; {self.alpha} is too large for one side."
            )
        if self.bounds is not None and not (
            len(self.bounds) == 2 and -math.inf < self.bounds[0] < self.bounds[1] < math.inf
        ):
            raise InputError(f"bounds must be two finite numbers, low then high, not {self.bounds}.")
        if self.min_bin_size < 1:
            raise InputError(f"min_bin_size must be 1 or more, not {self.min_bin_size}.")
        if self.seed < 0:
            raise InputError(f"seed must be 0 or more, not {self.seed}.")
        if self.resampled and self.population == "finite":
            raise InputError(
                f"The {self.interval} treats the rows as a sample. Use the score or wald interval."
            )

    @property
    def tail(self) -> float:
        """The error rate spent on each end that is reported."""
        return self.alpha / 2 if self.alternative == "two-sided" else self.alpha

    @property
    def resampled(self) -> bool:
        return self.interval in ("bootstrap", "jackknife")

    def for_labels(self, labels: "Floats") -> Self:
        """A copy with the bounds as given, or else [0, 1] if the labels are marks on that scale.

        Other labels have unknown bounds, so that a cost is treated alike in dollars and in cents.
        """
        least, most = labels.min(initial=math.inf), labels.max(initial=-math.inf)
        low, high = self.bounds or (0.0, 1.0)
        if low <= least and most <= high and (self.bounds or most == 1 or _are_marks(labels)):
            return replace(self, bounds=(float(low), float(high)))
        if self.bounds is not None:
            stray = least if least < low else most
            raise InputError(
                f"The label {stray:g} is outside the bounds [{low:g}, {high:g}]. Correct either."
            )
        return self

    def for_differences(self) -> Self:
        return replace(self, bounds=_of_difference(self.bounds), run_limits=_of_difference(self.run_limits))


def _of_difference(ends: "Bounds | None") -> "Bounds | None":
    return None if ends is None else (ends[0] - ends[1], ends[1] - ends[0])
