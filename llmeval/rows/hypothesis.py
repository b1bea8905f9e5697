"""The question that a comparison asks."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from llmeval.arrays import Bounds
from llmeval.errors import InputError, require_alpha, require_choice
from llmeval.stats.options import ALTERNATIVES, Alternative, require_margin

Verdict = Literal["better", "not worse", "worse", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """What is fixed before the data are seen. Differences are candidate minus baseline, in label units.

    `alternative` is about that difference: "greater" spends all of alpha on `low`, "less" on `high`.
    """

    baseline: str
    candidate: str
    alpha: float = 0.05
    margin: float = 0.0
    alternative: Alternative = "two-sided"
    higher_is_better: bool = True
    bounds: Bounds | None = None

    def __post_init__(self) -> None:
        require_alpha(self.alpha)
        require_choice("alternative", self.alternative, ALTERNATIVES)
        require_margin(self.margin)
        if self.baseline == self.candidate:
            raise InputError(f"The baseline and the candidate are both {self.baseline!r}. Name two models.")

    @staticmethod
    def fields_of(holder: object) -> dict[str, Any]:
        """A hypothesis's fields, from anything that has them all."""
        return {entry.name: getattr(holder, entry.name) for entry in fields(Hypothesis)}

    @property
    def models(self) -> tuple[str, str]:
        return self.baseline, self.candidate

    @property
    def null_difference(self) -> float:
        """The difference at which the candidate loses exactly the margin."""
        return null_change(self.margin, self.higher_is_better)

    def require_margin_within(self, low: float, high: float) -> None:
        if self.margin >= high - low:
            raise InputError(
                f"A margin of {self.margin:g} would pass any candidate, since labels run from {low:g} to "
                f"{high:g}. Give it in the labels' units: 0.02 is two points of accuracy."
            )

    @property
    def direction_notes(self) -> list[str]:
        if self.alternative != ("less" if self.higher_is_better else "greater"):
            return []
        return [f"With --alternative {self.alternative}, the candidate can only be found worse."]

    def verdict_for(self, low: float, high: float) -> Verdict:
        return verdict_of(low, high, self.margin, self.higher_is_better)


def verdict_of(low: float, high: float, margin: float, higher_is_better: bool) -> Verdict:
    """The one rule that turns the interval of a change into a verdict."""
    least_gain, most_gain = (low, high) if higher_is_better else (-high, -low)
    if least_gain > 0:
        return "better"
    if least_gain > -margin:
        return "not worse"
    return "worse" if most_gain < -margin else "inconclusive"


def null_change(margin: float, higher_is_better: bool) -> float:
    """The change at which the candidate loses exactly the margin."""
    return -margin if higher_is_better else margin
