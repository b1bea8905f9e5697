"""A plan, and how it reads."""

from dataclasses import dataclass
from typing import Literal

from llmeval.rows import Design
from llmeval.stats.options import Alternative, Population
from llmeval.text import Displayed, counted

LabelUnit = Literal["response", "item", "pair", "battle"]
# More judged rows are suggested only if they would cut the labels to under this share.
_WORTH_SAYING = 0.8


@dataclass(frozen=True, kw_only=True)
class Mix:
    """The cheapest way to the goal. `judged` is 0 if labels alone cost less."""

    labels: int
    judged: int
    cost: float
    cost_alone: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan(Displayed):
    """The result of `plan`. Counts are in `unit`s, and include the pilot's labels.

    Parameters
    ----------
    width, gap, power, alpha, alternative, population
        The goal, as it was given to `plan`.
    models : tuple of str
        The model or the pair that the plan is for; empty without a pilot.
    unit : {"response", "item", "pair", "battle"}
        What is counted. An item has both models' responses, and a pair is a response of each to any items.
    labels : int or None
        The need with the judges' scores on all `available` rows. None if even labeling them all falls short.
    views : int or None
        What labelers read for those `labels`. Equal responses share a label, within and between models.
    labels_alone : int
        The need without a judge.
    labels_unlimited : int
        The need with any number of judged rows.
    labels_low, labels_high : int or None
        An 80% range for the need, given how small the pilot is.
    n_labeled : int
        What the pilot has labeled.
    available : int or None
        The number that can be judged, or None for no limit.
    judges : tuple of str
        The pilot's judge columns.
    cheapest : Mix or None
        With prices: how many to label (`labels`) and to judge (`judged`), at what `cost`, and the
        `cost_alone` without a judge.
    notes : tuple of str
        What was left out or reweighted, and any cautions.
    opinion_of : str or None
        The pilot's label column, if that is a judge's. The counts are then of that judge's scores.
    """

    width: float | None
    gap: float | None
    power: float | None
    alpha: float
    alternative: Alternative
    population: Population
    models: tuple[str, ...]
    unit: LabelUnit
    labels: int | None
    views: int | None
    labels_alone: int
    labels_unlimited: int
    labels_low: int | None
    labels_high: int | None
    n_labeled: int
    available: int | None
    judges: tuple[str, ...]
    cheapest: Mix | None
    notes: tuple[str, ...]
    opinion_of: str | None = None

    def _count(self, number: int) -> str:
        count = counted(number, self.unit)
        return f"{count} of responses" if self.unit == "pair" else count

    @property
    def _goal(self) -> str:
        names = " and ".join(self.models)
        between = f" between {names}" if names else ""
        if self.gap is not None:
            sides = "two-sided" if self.alternative == "two-sided" else "one-sided"
            return (
                f"To detect a gap of {self.gap:g}{between} in "
                f"{100 * (self.power or 0):g}% of tries ({sides}, error rate {self.alpha:g})"
            )
        subject = f" on {names}" if names else ""
        if self.unit != "response":
            subject = f" on the difference{between}"
        return f"For a {100 * (1 - self.alpha):g}% interval {self.width:g} wide{subject}"

    def _need(self) -> list[str]:
        alone, helps = self.labels_alone, self.labels_unlimited < self.labels_alone
        verb, scored, a_judge = "label", "judged", "a judge"
        if self.opinion_of:
            verb, scored, a_judge = f"have {self.opinion_of} score", "scored by other judges", "other judges"
        if self.labels is None:
            lines = [
                f"{self._goal}, {self._count(self.available or 0)} are too few, even with every one labeled.",
                f"It takes at least {alone:,}, all labeled.",
            ]
            if helps:
                lines.append(f"With many more {scored}, labels on {self.labels_unlimited:,} would do.")
            return lines
        lines = [f"{self._goal}, {verb} {self._count(self.labels)}."]
        if self.views is not None and self.views < self.labels * (2 if self.unit == "item" else 1):
            lines.append(f"Equal responses share a label, so that is {self.views:,} to read.")
        if self.labels < alone:
            judged = "many more" if self.available is None else f"all {self.available:,}"
            scores = "other judges' scores" if self.opinion_of else "judge scores"
            lines.append(f"That is with {scores} on {judged}. Without {a_judge}, {verb} {alone:,}.")
        elif self.judges:
            lines.append("The judges save no labels here.")
        if self.labels_unlimited < _WORTH_SAYING * self.labels:
            lines.append(f"With many more {scored}, labels on {self.labels_unlimited:,} would do.")
        if self.n_labeled:
            more = self.labels - self.n_labeled
            left = f"{more:,} more to go" if more > 0 else "that is enough"
            if more <= 0 and self.available is None and self.n_labeled < alone:
                left += f", once more rows are {scored}"
            lines.append(f"The pilot has {self.n_labeled:,} labeled: {left}.")
            if more > 0:
                lines[-1] += (
                    f" The true need may be anywhere from {self.labels_low:,} to {self.labels_high:,}."
                )
        return lines

    def __str__(self) -> str:
        lines, mix = self._need(), self.cheapest
        if mix and mix.judged:
            lines.append(
                f"Cheapest: judge {self._count(mix.judged)} and label {mix.labels:,} of them, for "
                f"{_money(mix.cost)}. Labels alone cost {_money(mix.cost_alone)}."
            )
        elif mix:
            lines.append(
                f"Cheapest: use no judge and label {self._count(mix.labels)}, for {_money(mix.cost)}."
            )
        return "\n".join([*map(Design(judge=self.opinion_of).worded, lines), *self.notes])


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"
