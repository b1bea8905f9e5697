"""Read block bets as evidence on a hypothesis, in the label's own units."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.betting import mixture
from llmeval.betting.block import Bets
from llmeval.betting.wealth import Wealth
from llmeval.errors import InputError
from llmeval.rows import Hypothesis

if TYPE_CHECKING:
    import pandas as pd

METHOD = "block betting"
# A path has these points on both a linear and a logarithmic scale, so that a plot is smooth on either.
_SPACING = np.linspace(0, 1, 100)


def label_bounds(hypothesis: Hypothesis) -> Bounds:
    """Bounds taken from the labels seen so far would void the guarantee, so they are never inferred."""
    low, high = (0.0, 1.0) if hypothesis.bounds is None else hypothesis.bounds
    if not 0 < high - low < math.inf:
        raise InputError(f"A sequential test needs finite bounds, the lower first, not {low:g} and {high:g}.")
    hypothesis.require_margin_within(low, high)
    return low, high


class Evidence:
    """`bets` are on `scale` times the difference of labels that were mapped to [0, 1].

    `weights` make it evidence on a weighted mean of the steps, `horizon` suits the stakes to that many steps,
    and alpha is shared among as many `comparisons`. If dependent steps make the variance `design_effect`
    times as large, the log wealth counts that many times less. `width` is the labels' range.
    """

    def __init__(
        self,
        bets: Bets,
        hypothesis: Hypothesis,
        scale: float = 1.0,
        *,
        weights: Floats | None = None,
        horizon: int | None = None,
        comparisons: int = 1,
        design_effect: float = 1.0,
    ) -> None:
        self.hypothesis = hypothesis
        low, high = label_bounds(hypothesis)
        self.width = float(high - low)
        self.sides = np.array([hypothesis.alternative != "less", hypothesis.alternative != "greater"])
        self._shares = int(self.sides.sum()) * comparisons
        self._side_alpha = hypothesis.alpha / self._shares
        self._estimates = bets.estimates() * self.width / scale
        self.n_steps = len(self._estimates)
        self._weights = np.ones(self.n_steps) if weights is None else weights / weights.mean()
        staked, self._log_prior = self._weights, mixture.LOG_PRIOR
        if horizon:
            staked = staked * mixture.planned_weights(bets, horizon, self._side_alpha)
            self._log_prior = mixture.LOG_PLANNED_PRIOR
        self._design_effect, self._discount = design_effect, (design_effect - 1) * math.log(self._side_alpha)
        self._log_prior = self._log_prior + self._discount  # So the wealth must reach a power of 1 / alpha.
        staked = staked / staked.max(initial=1)
        self._bets = bets.times(staked)
        self._scales = scale * staked.cumsum() / np.arange(1, len(staked) + 1)  # by run of first steps
        loss = hypothesis.margin * self._scales / self.width
        self._null = -loss if hypothesis.higher_is_better else loss  # the mean of z at exactly that loss

    @cached_property
    def log_e(self) -> Floats:
        """Against a loss of exactly the margin, by side (rise, then fall) and step. 1 / alpha decides."""
        null = self._null if self.hypothesis.margin else 0.0
        logs = mixture.log_wealth(self._bets, null, self._log_prior) - self._discount
        logs = logs / self._design_effect - math.log(self._shares)
        logs[~self.sides] = -np.inf
        return logs

    @cached_property
    def wealth(self) -> Wealth:
        """That of the leading side."""
        return Wealth(self.hypothesis.alpha).extend(self.log_e.max(axis=0))

    def ends(self, steps: Ints) -> Floats:
        """Both ends of the confidence sequence after each of the increasing `steps`, even for one side."""
        ends = np.array(mixture.confidence_sequence(self._bets, steps, self._side_alpha, self._log_prior))
        return np.asarray((ends / self._scales[steps - 1]).clip(-1, 1) * self.width)

    def estimate(self, stop: int | None = None) -> float:
        """That of all steps, or of the first `stop`."""
        return float(np.average(self._estimates[:stop], weights=self._weights[:stop]))

    def steps_needed(self) -> float:
        """Roughly how many more steps like these would bring a verdict; inf if they lean no way."""
        needed = mixture.steps_to_decide(self._bets, self._null[-1], self._side_alpha, self._log_prior)
        return float(needed[self.sides].min())

    def path(self, labels: Ints, counted: Bools, also: tuple[int, ...] = ()) -> "pd.DataFrame":
        """The result after some 200 of the steps, and after those in `also`, indexed by step.

        `labels` is the number of labeled items at each step. The estimate averages the `counted` steps.
        """
        import pandas as pd

        n_steps = len(labels)
        spaced: list[Any] = [
            1 + (n_steps - 1) * _SPACING,
            n_steps**_SPACING,
            also,
            [self.wealth.first_crossing or 1],
        ]
        steps = np.unique(np.concatenate(spaced).round()).astype(int)
        steps = steps[(steps >= 1) & (steps <= n_steps)]
        ends = np.where(self.sides[:, None], self.ends(steps), [[-self.width], [self.width]])
        weights = counted * self._weights
        totals, counts = (weights * self._estimates).cumsum()[steps - 1], weights.cumsum()[steps - 1]
        columns = {
            "labels": labels.cumsum()[steps - 1],
            "estimate": (totals / np.where(counts, counts, np.nan)).clip(*ends),
            "low": ends[0],
            "high": ends[1],
            "log_e_value": self.log_e[:, steps - 1].max(axis=0),
        }
        return pd.DataFrame(columns, index=pd.Index(steps, name="step"), copy=False)

    def first_crossing(self, labels: Ints) -> int | None:
        step = self.wealth.first_crossing
        return None if step is None else int(labels[:step].sum())
