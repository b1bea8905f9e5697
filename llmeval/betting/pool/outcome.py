"""Count draws in the order drawn, and say when the goal is reached."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

import numpy as np

from llmeval.arrays import Bounds, Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.record import DrawArray, Start
from llmeval.betting.pool.tally import ZERO, Tally

Ending = Literal["reached", "budget", "exhausted"]

# The goal is checked whenever the draws have grown by this share, which wastes half as much on average.
_LOOK_EVERY = 1 / 32
# A width's p-value is looked up on this grid, whose steps are under one percent.
_LEAST_TAIL, _TAILS_TRIED = 1e-12, 4096
_BASELINE, _CANDIDATE = np.array([0]), np.array([1])


@dataclass(frozen=True)
class Interval:
    """An estimate and the ends of its interval, in the labels' units."""

    estimate: float
    low: float
    high: float


class Answer:
    """What the draws so far say of the goal.

    `ending` is None until the goal is "reached", the "budget" is spent or the pool is "exhausted".
    A race has the models `racing`, and at its end the `best`. `verdict` is set once it is known.
    """

    def __init__(self, goal: Goal, start: Start) -> None:
        self.goal, self.start, self.tally = goal, start, Tally(goal, start)
        self.racing = np.ones(len(start.totals), dtype=bool)
        self.ending: Ending | None = None if start.open_units else "exhausted"
        self.verdict: str | None = None
        self.best: int | None = None
        self.limit = min(goal.budget or start.open_units, start.open_units)
        self._margin = goal.margin / goal.span
        # With "greater" or "less", one end of the interval is open. These are the ends of the gain.
        gain_is = {"two-sided": "both", "greater": "low", "less": "high"}[goal.alternative]
        self._has_low = gain_is in ("both", "low" if goal.higher_is_better else "high")
        self._has_high = gain_is in ("both", "high" if goal.higher_is_better else "low")
        # A wrong verdict needs one of at most two bounds to fail, and they share alpha.
        self._outer_alpha = goal.alpha / 2 if goal.margin else goal.tail
        self._inner_alpha = goal.alpha / 2 if goal.margin else goal.alpha

    @property
    def next_look(self) -> int:
        """The number of draws at which the goal is next checked."""
        return min(self.tally.count + 1 + int(self.tally.count * _LOOK_EVERY), self.limit)

    @classmethod
    def after(cls, goal: Goal, start: Start, draws: DrawArray, low: Floats, high: Floats) -> "Answer":
        """The answer after all of these draws, even if an earlier one reached this goal."""
        answer = cls(goal, start)
        answer.limit = len(draws)
        while answer.tally.count < len(draws):
            answer._look(draws, low, high)
        return answer

    def count(self, draws: DrawArray, low: Floats, high: Floats) -> None:
        """Take all the draws so far whose values have come with none outstanding before them."""
        while self.ending is None and self.next_look <= len(draws):
            self._look(draws, low, high)

    def _look(self, draws: DrawArray, low: Floats, high: Floats) -> None:
        look = self.next_look
        while (first := self.tally.count) < look:
            dropped = np.isnan(draws["rest"][first:look])
            last = first + int((dropped == dropped[0]).all(axis=1).sum())
            self.tally.add(draws[first:last], low[first:last], high[first:last])
            # A race that is counted again, at another alpha, may have dropped others than these draws did.
            self.racing = self.racing & ~dropped[0] if (self.racing & ~dropped[0]).any() else ~dropped[0]
        if look == self.start.open_units:
            self.ending = "exhausted"
        else:
            self.ending = "reached" if self._reached() else "budget" if look == self.limit else None

    def _reached(self) -> bool:
        if self.goal.until == "best":
            self.best = self._winner()
            return self.best is not None
        if self.goal.until == "verdict":
            self.verdict = self._verdict()
            return self.verdict is not None
        interval = self.headline()
        return interval.high - interval.low <= (self.goal.width or 0)

    def _verdict(self) -> str | None:
        tally, whole, margin = self.tally, self.tally.whole, self._margin
        if not whole.usable or len(self.racing) != 2:
            return None
        evidence = whole.ends.log_wealth(np.array([1, 1, 0]), np.array([0, -margin, margin]))
        better, not_worse, worse = evidence >= -math.log(self._outer_alpha)
        if self._has_low and better:
            return "better"
        if self._has_high and worse:
            return "worse"

        def low_end_is_below(value: float) -> bool:
            least = -value - whole.least_half_width
            return not self._has_low or bool(tally.shows(_BASELINE, _CANDIDATE, least, self._inner_alpha)[0])

        if self._has_low and not_worse:
            return "not worse" if low_end_is_below(0) else None
        if not low_end_is_below(-margin):
            return None
        never_worse = tally.shows(_CANDIDATE, _BASELINE, -margin - whole.least_half_width, self._inner_alpha)
        return "inconclusive" if never_worse[0] or not self._has_high else None

    def _winner(self) -> int | None:
        """The model that is shown to be within the margin of the best, or None. Beaten ones leave the race.

        Only a bound on some model's lead over the best one can mislead, so those share alpha.
        """
        alpha, racing = self.goal.alpha / max(len(self.racing) - 1, 1), np.flatnonzero(self.racing)
        model, other = np.repeat(racing, len(racing)), np.tile(racing, len(racing))
        beats, near = (
            self.tally.shows(model, other, null, alpha).reshape(len(racing), -1)
            for null in (0, -self._margin)
        )
        staying = ~beats.any(axis=0)
        if not staying.any():  # Leads that go round in a circle: one of the bounds has failed.
            return None
        self.racing[racing] = staying
        winners = racing[staying & (near | np.eye(len(racing), dtype=bool))[:, staying].all(axis=1)]
        if not winners.size:
            return None
        return int(winners[np.argmax(self.tally.estimate(winners, np.full_like(winners, winners[0])))])

    def headline(self) -> Interval:
        """What the goal is about: the second model's lead, or the mean of the only or the leading model."""
        if len(self.racing) == 2 and self.goal.until != "best":
            return self.difference()
        return self.mean(self.leader)

    @property
    def leader(self) -> int:
        racing = np.flatnonzero(self.racing)
        by_estimate = racing[np.argmax(self.tally.estimate(racing, np.full_like(racing, ZERO)))]
        return int(by_estimate) if self.best is None else self.best

    def mean(self, model: int) -> Interval:
        """The model's mean over the whole pool."""
        estimate, low, high = self._lead(model, ZERO, self.goal.tail)
        if self.goal.until == "best" and model != (leader := self.leader):
            # The leader was asked the same items and more, which tells how hard this model's were.
            own, behind = self.tally.estimate(np.array([leader, model]), np.array([ZERO, leader]))
            estimate = own + behind
        # Equal values that nobody bought are in the totals as 0.
        hidden = self.start.hidden
        return self._in_label_units(estimate + hidden / 2, low, high + hidden, (0, 1))

    def lead(self, model: int, other: int, tail: float) -> Interval:
        """One mean less another over the whole pool, with the error rate `tail` at each end."""
        return self._in_label_units(*self._lead(model, other, tail), (-1, 1))

    def difference(self) -> Interval:
        """The second model less the first, for items like the pool's, as in `compare`."""
        estimate = float(self.tally.estimate(_CANDIDATE, _BASELINE)[0])
        whole, models = self.tally.whole, np.arange(2)
        if self.goal.until == "width":
            ends = self.tally.normal_bound(models, models[::-1], self.goal.tail, whole.variance)
        else:
            ends = whole.ends.bound(models, self._outer_alpha) if whole.usable else np.full(2, -1.0)
        return self._in_label_units(estimate, ends[1], -ends[0], (-1, 1))

    def p_value(self, null: float) -> float:
        """The least alpha at which the evidence behind `difference` rules out the difference `null`."""
        gain = null / self.goal.span * (1 if self.goal.higher_is_better else -1)
        whole, models, nulls = self.tally.whole, np.arange(2), np.array([-gain, gain])
        sides = np.array([self._has_high, self._has_low])
        if self.goal.until != "width":
            evidence = whole.ends.log_wealth(models, nulls)[sides].max() if whole.usable else 0.0
            return min(1.0, self.goal.alpha / self._outer_alpha * math.exp(-max(evidence, 0.0)))
        tails = np.geomspace(_LEAST_TAIL, 0.5, _TAILS_TRIED).tolist()

        def rules_out(tail: float) -> bool:
            return bool(
                (self.tally.normal_bound(models, models[::-1], tail, whole.variance) > nulls)[sides].any()
            )

        return min(1.0, int(sides.sum()) * [*tails, 1.0][bisect_left(tails, True, key=rules_out)])

    def _lead(self, model: int, other: int, tail: float) -> tuple[float, float, float]:
        pair: Ints = np.array([model, other])
        bound = self.tally.normal_bound if self.goal.until == "width" else self.tally.bound
        low, negated_high = bound(pair, pair[::-1], tail)
        return float(self.tally.estimate(pair[:1], pair[1:])[0]), low, -negated_high

    def _in_label_units(self, estimate: float, low: float, high: float, limits: Bounds) -> Interval:
        ends = [low if self._has_low else limits[0], high if self._has_high else limits[1]]
        values = np.clip([min(max(estimate, min(ends)), max(ends)), *ends], *limits)
        values = values * self.goal.span * (1 if self.goal.higher_is_better else -1)
        if limits[0] == 0:
            values += self.goal.bounds[0 if self.goal.higher_is_better else 1]
        return Interval(float(values[0]), float(values[1:].min()), float(values[1:].max()))
