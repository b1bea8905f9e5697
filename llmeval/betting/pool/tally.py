"""What the draws counted so far say about each model's mean over the pool, and about their differences.

With S the weighted sum of the values known before a draw, each draw gives

    z = S + rest + weight * (value - predicted) / chance

whose expectation is the pool's mean, whatever the predictions and the chances are. A value that never came
counts at its worst for each end of an interval.
"""

import math
from statistics import NormalDist

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.bounds import Forecast, LowerBounds
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.record import OF_EACH_MODEL, DrawArray, Start
from llmeval.betting.pool.whole import WholeInterval

# The index of a model that always scores 0, so that a model's own mean is its lead over this one.
ZERO = -1
# The bets suit distances from the bound that fall from the largest, by this ratio, down to a share of
# 1 / sqrt(units). Below that, the pool is all but empty before any bet can win.
_LARGEST_GAP, _GAP_RATIO, _SMALLEST_GAP = 0.3, 0.6, 0.2
# With a budget, the bets suit these multiples of the smallest distance that it can show.
_BUDGET_GAPS = np.array([1.0, 1.4, 2.0, 4.0])
# The predictions count as so many draws in the forecasts of z's mean and variance.
_PRIOR_DRAWS = 4
# A normal interval allows for so many errors of the full size that have not been seen.
_UNSEEN_ERRORS = 1.0


class Tally:
    """Evidence on each model's lead over each other, whose number is `index[model, other]`."""

    def __init__(self, goal: Goal, start: Start) -> None:
        self._goal, self._start, size = goal, start, len(start.totals) + 1
        self.count, self.counts = 0, np.zeros(size - 1, dtype=np.int64)
        self.index = np.arange(size * size).reshape(size, size)
        self._known = np.tile([*start.totals, 0.0], (2, 1))  # with missing values at 0, then at 1
        self._unknown = np.append(np.full(size - 1, max(1 - start.moments[0], 0.0)), 0.0)
        steps = math.log(_LARGEST_GAP * math.sqrt(start.units) / _SMALLEST_GAP) / -math.log(_GAP_RATIO)
        self._gaps = _LARGEST_GAP * _GAP_RATIO ** np.arange(round(steps) + 1)
        self._budget = goal.budget if goal.budget and goal.budget < start.open_units else None
        n_stakes = len(_BUDGET_GAPS if self._budget else self._gaps)
        self._leads = LowerBounds(size * size, n_stakes)
        self.whole = WholeInterval(start, goal.tail, goal.margin / goal.span, n_stakes)
        # By lead, with a the weight of a draw: the sums of a, a * z, a², a² * z, a² * z², and so on.
        self._mass, self._total, self._errors, self._forecast = np.zeros((4, size * size))
        self._squares = np.zeros((4, size * size))

    def add(self, draws: DrawArray, low: Floats, high: Floats) -> None:
        """Count the next draws, which asked the same models. Their values lie from `low` to `high`."""
        asked = np.append(~np.isnan(draws["rest"][0]), True)
        model, other = np.nonzero(asked & asked[:, None] & ~np.eye(len(asked), dtype=bool))
        which = self.index[model, other]
        columns = np.zeros((2 + len(OF_EACH_MODEL), len(draws), len(asked)))
        columns[..., :ZERO] = low, high, *(draws[name] for name in OF_EACH_MODEL)
        values, (predicted, rest, fall, rise, variance) = columns[:2], columns[2:]
        fall[:, ZERO] = rise[:, ZERO] = np.inf
        weight, ip_weight = draws["weight"][:, None], (draws["weight"] / draws["chance"])[:, None]
        gained = weight * values
        centres = self._known[:, None] + gained.cumsum(axis=1) - gained + rest
        own = centres + ip_weight * (values - predicted)
        centre, z = (ends[0][:, model] - ends[1][:, other] for ends in (centres, own))

        # As the pool empties, z varies less, and counts for more.
        mass = (1 - (self.count + np.arange(len(draws)))[:, None] / self._start.open_units) ** -2.0
        modeled = (variance[:, model] + variance[:, other]).clip(1e-12)
        prior = _PRIOR_DRAWS * modeled[0] * mass[0]
        scaled = modeled * (self._errors[which] + prior) / (self._forecast[which] + prior)
        forecast = Forecast(
            least=centre - np.minimum(fall[:, model], rise[:, other]),
            mean=(self._total[which] + _PRIOR_DRAWS * centre) / (self._mass[which] + _PRIOR_DRAWS),
            variance=scaled,
            gaps=self._gaps_for(scaled * mass),
        )
        self._leads.bet(which, z, forecast)
        if len(asked) == 3 and asked.all():
            pair = (model < 2) & (other < 2)
            of_pair = Forecast(*(field[:, pair] if field.ndim > 1 else field for field in forecast))
            self.whole.add(draws, low[:, 1] - high[:, 0], high[:, 1] - low[:, 0], z[:, pair], of_pair)

        terms = np.array([z, (z - forecast.mean) ** 2, modeled, mass * z, mass * z**2])
        sums = mass[:, 0] @ terms
        self._mass[which] += mass.sum()
        self._total[which] += sums[0]
        self._errors[which] += sums[1]
        self._forecast[which] += sums[2]
        self._squares[:2, which] += sums[3:]
        self._squares[2:, which] += [[(mass**2).sum()], [((mass * ip_weight) ** 2).sum()]]
        self._known[:, asked] += gained.sum(axis=1)[:, asked]
        self._unknown[:ZERO] -= asked[:ZERO] * weight.sum()
        self.counts += asked[:ZERO] * len(draws)
        self.count += len(draws)

    def _gaps_for(self, variance: Floats) -> Floats:
        if not self._budget:
            return self._gaps
        information = self._budget / (1 - self._budget / self._start.open_units)
        return np.asarray(
            np.sqrt(-2 * math.log(self._goal.tail) * variance / information)[..., None] * _BUDGET_GAPS
        )

    def _certain(self, model: Ints, other: Ints) -> Floats:
        """The least that each lead can be, whatever the values not yet counted."""
        return np.asarray(self._known[0, model] - self._known[1, other] - self._unknown[other].clip(0))

    def estimate(self, model: Ints, other: Ints) -> Floats:
        """Each lead, with missing values halfway."""
        ahead, behind = self.index[model, other], self.index[other, model]
        halfway = (self._total[ahead] - self._total[behind]) / (2 * self._mass[ahead]).clip(1e-300)
        return np.asarray(np.clip(halfway, self._certain(model, other), -self._certain(other, model)))

    def shows(self, model: Ints, other: Ints, null: float, alpha: float) -> Bools:
        """Whether each lead is shown to be above `null`."""
        wealth = self._leads.log_wealth(self.index[model, other], null)
        return (wealth >= -math.log(alpha)) | (self._certain(model, other) > null + 1e-12)

    def bound(self, model: Ints, other: Ints, alpha: float) -> Floats:
        """A lower bound on each lead that holds at every draw, whatever the reason to stop."""
        return np.maximum(self._leads.bound(self.index[model, other], alpha), self._certain(model, other))

    def normal_bound(self, model: Ints, other: Ints, alpha: float, more_variance: float = 0.0) -> Floats:
        """A lower bound by the central limit theorem.

        It is tighter than `bound`, and is for draws that did not stop on its value.
        """
        which, least = self.index[model, other], np.where(other == ZERO, 0.0, -1.0)
        span = np.where((model == ZERO) | (other == ZERO), 1.0, 2.0)
        mass, (total, squares, mass_squared, full_errors) = self._mass[which], self._squares[:, which]
        if not self.count:
            return self._certain(model, other)
        mean = self._total[which] / mass
        errors = squares - 2 * mean * total + mean**2 * mass_squared
        variance = (errors + _UNSEEN_ERRORS * full_errors / self.count) / mass**2 + more_variance
        # Wilson's interval, for the number of 0/1 values that would be as precise.
        share = ((mean - least) / span).clip(0, 1)
        smoothed = (share * self.count + 1) / (self.count + 2)
        k = NormalDist().inv_cdf(alpha) ** 2 * variance / span**2 / (smoothed * (1 - smoothed))
        low = (share + k / 2 - np.sqrt(k * share * (1 - share) + k**2 / 4)) / (1 + k)
        return np.asarray(
            np.maximum(least + span * low, -span if more_variance else self._certain(model, other))
        )
