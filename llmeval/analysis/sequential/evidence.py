"""Read block bets as evidence on a hypothesis, in the label's own units."""

import math

import numpy as np
import pandas as pd

from llmeval.analysis.comparison import Hypothesis
from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.betting.block import Bets
from llmeval.betting.mixture import confidence_sequence, log_wealth, steps_to_decide
from llmeval.betting.wealth import Wealth
from llmeval.errors import InputError

METHOD = "block betting"
_PATH_POINTS = 100  # On each of a linear and a logarithmic scale, so that a plot is smooth on either.


def label_bounds(hypothesis: Hypothesis) -> Bounds:
    """Bounds taken from the labels seen so far would void the guarantee, so they are never inferred."""
    low, high = (0.0, 1.0) if hypothesis.bounds is None else hypothesis.bounds
    if not 0 < high - low < math.inf:
        raise InputError(f"A sequential test needs finite bounds, the lower first, not {low:g} and {high:g}.")
    hypothesis.require_margin_within(low, high)
    return low, high


class Evidence:
    """`bets` are on `scale` times the difference of labels that were mapped to [0, 1].

    `wealth` is that of the leading side, against a loss of exactly the margin. `width` is the labels' range.
    """

    def __init__(self, bets: Bets, hypothesis: Hypothesis, scale: float = 1.0) -> None:
        self.bets, self.hypothesis, self.scale = bets, hypothesis, scale
        self.width = float(np.ptp(label_bounds(hypothesis)))
        self._sides = np.array([hypothesis.alternative != "less", hypothesis.alternative != "greater"])
        self._side_alpha = hypothesis.alpha / int(self._sides.sum())
        loss = hypothesis.margin * scale / self.width
        self._null = -loss if hypothesis.higher_is_better else loss  # the mean of z at exactly that loss
        self._log_e_at_margin = self._log_e(self._null)
        self.wealth = Wealth(hypothesis.alpha).extend(self._log_e_at_margin.max(axis=0))

    def _log_e(self, null: float) -> Floats:
        """By side and step, with the side that favours the candidate first. Each decides at 1 / alpha."""
        logs = log_wealth(self.bets, null) - np.log(self._sides.sum())
        logs[~self._sides] = -np.inf
        return np.asarray(logs if self.hypothesis.higher_is_better else logs[::-1])

    def standing_verdict(self) -> tuple[str, int]:
        """The verdict that any run of first steps has earned, and the longest such run.

        It stands until a later run earns the opposite one.
        """
        goal = -math.log(self.hypothesis.alpha)
        against_zero = self._log_e(0) if self.hypothesis.margin else self._log_e_at_margin
        better, not_worse, worse = (
            int(np.flatnonzero(logs > goal).max(initial=-1)) + 1
            for logs in (against_zero[0], *self._log_e_at_margin)
        )
        if worse > not_worse:
            return "worse", worse
        if better > worse:
            return "better", better
        return ("not worse", not_worse) if not_worse else ("inconclusive", 0)

    def steps_needed(self) -> float:
        """Roughly how many more steps like these would bring a verdict; inf if they lean no way."""
        return float(steps_to_decide(self.bets, self._null, self._side_alpha)[self._sides].min())

    def path(self, labels: Ints, counted: Bools, also: tuple[int, ...] = ()) -> pd.DataFrame:
        """The result after some 200 of the steps, and after those in `also`, indexed by step.

        `labels` is the number of labeled items at each step. The estimate averages the `counted` steps.
        """
        n_steps = len(labels)
        spaced = [space(1, max(n_steps, 1), _PATH_POINTS).round() for space in (np.linspace, np.geomspace)]
        steps = np.unique(np.concatenate([*spaced, also, [self.wealth.first_crossing or 1]])).astype(int)
        steps = steps[(steps >= 1) & (steps <= n_steps)]
        ends = np.array(confidence_sequence(self.bets, steps, self._side_alpha))
        ends = np.where(self._sides[:, None], ends / self.scale, [[-1], [1]]).clip(-1, 1) * self.width
        totals, counts = ((counted * it).cumsum()[steps - 1] for it in (self.bets.estimates(), 1))
        estimate = totals / np.where(counts, counts, np.nan) * self.width / self.scale
        columns = {
            "labels": labels.cumsum()[steps - 1],
            "estimate": estimate.clip(*ends),
            "low": ends[0],
            "high": ends[1],
            "log_e_value": self.wealth.path[steps - 1],
        }
        return pd.DataFrame(columns, index=pd.Index(steps, name="step"))

    def first_crossing(self, labels: Ints) -> int | None:
        step = self.wealth.first_crossing
        return None if step is None else int(labels[:step].sum())
