"""The loop: predict, draw without replacement, take values, refit, and stop when the answer is known."""

import hashlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.outcome import Answer
from llmeval.betting.pool.predict import Logistic, centred, chances, dispersion, filled
from llmeval.betting.pool.record import FORMAT, DrawArray, Start, as_entries, blank_draws, from_entries
from llmeval.errors import InputError

# Predictions and chances stand until the draws have grown by this share, and by at least so many.
_REFIT_EVERY, _LEAST_BETWEEN_REFITS = 1 / 8, 8
# The share of the chance that bounds the worst error. Bets need more of it than a normal interval does.
_FLOOR_FOR_BETS, _FLOOR_FOR_WIDTH = 0.75, 0.6
# Each trial in `is_too_far_ahead` clears this share of the lead. More would take in more slow values.
_CLEARED_AT_ONCE = 1 / 16


class Pool:
    """Units whose values can be bought, one value for each model.

    Parameters
    ----------
    goal : Goal
        When to stop.
    known : array of shape (units, models)
        The values that cost nothing, and NaN for the others.
    guess : array of shape (units,) or (units, models), optional
        A first prediction of each value in the labels' units: earlier models' mean, or a judge's score.
    features : array of shape (units, any), optional
        Whatever else may predict the values. Like `guess`, it may hold NaN, and only steers.
    weights : array of shape (units,), optional
        How much each unit counts in a mean, such as its number of items.
    same : array of shape (units,), optional
        Where two models' values are known to be equal. Those units are never drawn.
    seed : int, default 0
        The seed of the draws.
    shuffled : bool, default False
        The units are in a random order already, and must be taken in it. Their chances are then even.
    record : list of dict, optional
        What `record` returned before. Its draws are `outstanding` until their values are given again, unless
        they are `known`. More may be known than then, and the goal, `guess` and `features` may differ.

    Examples
    --------
    >>> values = np.column_stack([np.arange(1000) % 2, np.arange(1000) % 10 > 0])
    >>> pool = Pool(Goal(until="verdict"), np.full((1000, 2), np.nan))
    >>> while pool.answer.ending is None:
    ...     units = pool.draw(4)
    ...     pool.give(units, values[units])
    >>> pool.answer.verdict, len(pool.draws) < 100
    ('better', True)
    """

    def __init__(
        self,
        goal: Goal,
        known: ArrayLike,
        *,
        guess: ArrayLike | None = None,
        features: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        same: ArrayLike | None = None,
        seed: int = 0,
        shuffled: bool = False,
        record: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.goal, self._seed, self._known = goal, seed, goal.scaled(known)
        self._shuffled, (n_units, n_models) = shuffled, self._known.shape
        goal.require_models(n_models)
        self._weights = np.ones(n_units) if weights is None else np.array(weights, dtype=float)
        self._weights /= self._weights.sum()
        equal = (
            np.zeros(n_units, dtype=bool) if same is None or n_models != 2 else np.asarray(same, dtype=bool)
        )
        self._known[equal] = np.fmax.reduce(self._known[equal], axis=1, keepdims=True)
        # The bound on a pair's half-width needs the closed units' differences, which a race does not keep.
        closed = equal | (~np.isnan(self._known).any(axis=1) & (n_models <= 2))
        self._heading: dict[str, Any] = {
            "format": FORMAT,
            "pool": hashlib.blake2b(self._weights.round(12).tobytes(), digest_size=8).hexdigest(),
            "settled": np.flatnonzero(closed).tolist(),
            "start": vars(Start.of(self._known, self._weights, closed)),
        }
        if record:
            self._heading = _same_pool(record[0], self._heading)
        self.answer = Answer(goal, Start(**self._heading["start"]))

        self._left = np.ones(n_units, dtype=bool)
        self._left[self.closed_units] = False
        self._number = np.full(n_units, -1)
        self._draws = blank_draws(self.answer.start.open_units, n_models)
        self._low, self._high = np.zeros((2, len(self._draws), n_models))
        self._given = np.zeros(len(self._draws) + 1, dtype=bool)
        self._seen = self._known.copy()
        self._drawn = self._planned = self._in_order = self._cleared = 0
        self._held_at = (0, 0)
        self._trials: list[Answer] = []
        self._predictors = self._build_predictors(guess, features)
        if earlier := record[1:]:
            self._draws[: len(earlier)] = from_entries(earlier, n_models)
            self._planned = len(earlier)
            self._hand_out(len(earlier))

    def _build_predictors(self, guess: ArrayLike | None, features: ArrayLike | None) -> list[Logistic]:
        (n_units, n_models), (least, most) = self._known.shape, self.goal.bounds
        first = np.full(n_units, np.nan) if guess is None else self.goal.scaled(np.clip(guess, least, most))
        first = np.broadcast_to(filled(first.reshape(n_units, -1), 0.5), (n_units, n_models))
        others = centred(np.zeros((n_units, 0)) if features is None else np.asarray(features, dtype=float))
        return [Logistic(first[:, model], others) for model in range(n_models)]

    @property
    def draws(self) -> DrawArray:
        """The draws so far, in order."""
        return self._draws[: self._drawn]

    @property
    def closed_units(self) -> Ints:
        """The units that need no draw, since their values are known or equal."""
        return np.array(self._heading["settled"], dtype=np.int64)

    @property
    def outstanding(self) -> Ints:
        """The units that are drawn and wait for their values, in the order drawn."""
        return np.asarray(self.draws["unit"][~self._given[: self._drawn]])

    def wanted(self, units: ArrayLike) -> Any:
        """By unit and model, whether the draw needs that value: it is not known, and the model was racing."""
        at = np.asarray(units)
        return np.isnan(self._known[at]) & ~np.isnan(self._draws["rest"][self._number[at]])

    def draw(self, count: int = 1) -> Ints:
        """Up to `count` more units whose values to buy. None once the answer is known, or all are drawn."""
        units: list[int] = []
        while len(units) < count and self.answer.ending is None and self._drawn < self.answer.limit:
            if self._drawn == self._planned or (self._asked_next() & ~self.answer.racing).any():
                self._plan()
            units += self._hand_out(min(count - len(units), self._planned - self._drawn)).tolist()
        return np.array(units, dtype=np.int64)

    def is_too_far_ahead(self, most: int) -> bool:
        """Whether one more draw might lie over `most` draws past the point at which the pool will stop.

        One slow value holds up the count of all later ones. So the older draws are tried out with the slow
        values at their extremes, and only if that reaches the goal must the next draw wait.
        """
        if self._drawn < max(self.answer.next_look, self._cleared) + most:
            return False
        older = self.draws[: self._drawn - most + 1 + int(most * _CLEARED_AT_ONCE)]
        tried = len(older), int(self._given[: len(older)].sum())
        if tried == self._held_at:
            return True
        # Going on from the last trials is quick. Only if they end is it worth counting the newest values in.
        can_go_on = self._trials and self._trials[0].tally.count > self.answer.tally.count
        if not can_go_on or self._some_trial_ends(older):
            self._trials = [deepcopy(self.answer) for _ in range(3)]
            if self._some_trial_ends(older):
                self._held_at = tried
                return True
        self._cleared = len(older)
        return False

    def _some_trial_ends(self, draws: DrawArray) -> bool:
        """Whether the outstanding values end the draws if all favour the leader, none do, or as predicted."""
        given, known = self._given[: len(draws), None], self._known[draws["unit"]]
        leading = np.arange(len(self._predictors)) == self.answer.leader
        for trial, guess in zip(
            self._trials, (leading, ~leading, np.nan_to_num(draws["predicted"])), strict=True
        ):
            stand_in = np.where(np.isnan(known), guess, known)
            trial.count(
                draws, *(np.where(given, ends[: len(draws)], stand_in) for ends in (self._low, self._high))
            )
        return any(trial.ending for trial in self._trials)

    def give(self, units: ArrayLike, values: ArrayLike, high: ArrayLike | None = None) -> None:
        """Take the values of outstanding units, in any order: a row for each, with a column for each model.

        Only the `wanted` ones are read. NaN is a value that will never come. One that is partly missing lies
        from `values` to `high`.
        """
        at = np.atleast_1d(np.asarray(units, dtype=np.int64))
        numbers, wanted = self._number[at], self.wanted(at)
        if (numbers < 0).any() or self._given[numbers].any():
            raise ValueError("Values can be given only for outstanding units, and only once.")
        ends = (
            np.where(wanted, np.reshape(ends, wanted.shape), np.nan)
            for ends in (values, values if high is None else high)
        )
        low, most = self.goal.scaled_range(*ends)
        known = self._known[at]
        low, most = np.where(np.isnan(known), low, known), np.where(np.isnan(known), most, known)
        self._low[numbers], self._high[numbers], self._given[numbers] = low, most, True
        self._seen[at] = np.where(low == most, low, np.nan)
        self._in_order += int(self._given[self._in_order : self._drawn + 1].argmin())
        self.answer.count(self._draws[: self._in_order], self._low, self._high)

    def record(self, since: int = 0) -> list[dict[str, Any]]:
        """Plain data that only ever grows: a heading, then an entry for each draw. All but the first `since`.

        Store an entry before its values are asked for, or a slow value could be lost together with its draw.
        """
        if since == 0:
            return [self._heading, *as_entries(self.draws)]
        return as_entries(self.draws[since - 1 :])

    def _asked_next(self) -> Any:
        return ~np.isnan(self._draws["rest"][self._drawn])

    def _hand_out(self, count: int) -> Ints:
        """Make the next planned draws. Those that need no value are counted at once, and not returned."""
        units = self._draws["unit"][self._drawn : self._drawn + count]
        self._number[units], self._left[units] = self._drawn + np.arange(count), False
        self._drawn += count
        free = ~self.wanted(units).any(axis=1)
        if free.any():
            self.give(units[free], np.full((free.sum(), len(self._predictors)), np.nan))
        return np.asarray(units[~free])

    def _plan(self) -> None:
        """Refit, and lay out the draws until the next refit."""
        asked = self.answer.racing.copy()
        if self._drawn:
            asked &= ~np.isnan(self._draws["rest"][self._drawn - 1])
        models, left = np.flatnonzero(asked), np.flatnonzero(self._left)
        seen, unknown = self._seen[:, models].T, np.isnan(self._known[:, models].T)
        predicted = self._known[:, models].T.copy()
        for row in np.flatnonzero(unknown.any(axis=1)):
            np.copyto(predicted[row], self._predictors[models[row]].refit(seen[row]), where=unknown[row])
        leader = np.argmax(np.where(np.isnan(seen), predicted, seen) @ self._weights)
        scale = dispersion(predicted, np.where(self._number >= 0, seen, np.nan))[left]
        weights, predicted, unknown = self._weights[left], predicted[:, left], unknown[:, left]
        down, up = unknown * predicted, unknown * (1 - predicted)
        fall, rise, variance = down + _most_of_others(up), up + _most_of_others(down), scale * down * up
        # The bets that can win are those on the leading model. A width has no bets.
        for_width = self.goal.until == "width"
        risk, floor = (np.ones(len(left)), _FLOOR_FOR_WIDTH) if for_width else (fall[leader], _FLOOR_FOR_BETS)
        share = chances(weights, variance.sum(axis=0), risk, floor)

        # Sorting by exponential times over shares is drawing one at a time, each in proportion to its share.
        times = np.random.default_rng([self._seed, self._drawn, FORMAT]).exponential(size=len(left)) / share
        if self._shuffled:
            share, times = np.ones(len(left)), np.arange(len(left), dtype=float)
        count = min(
            max(int(self._drawn * _REFIT_EVERY), _LEAST_BETWEEN_REFITS), self.answer.limit - self._drawn
        )
        chosen = np.argpartition(times, count - 1)[:count]
        chosen = chosen[np.argsort(times[chosen])]
        later = np.ones(len(left))
        later[chosen] = 0

        def still_there(values: Floats) -> Floats:
            """For each planned draw, the sum over the units that it can draw."""
            return np.asarray((values @ later) + values[..., chosen[::-1]].T.cumsum(axis=0)[::-1])

        ip_weight, mass = weights / share, still_there(share)
        plan = blank_draws(count, len(asked))
        plan["unit"], plan["weight"], plan["chance"] = left[chosen], weights[chosen], share[chosen] / mass
        plan["widest"] = ip_weight.max() * mass
        plan["predicted"][:, models] = predicted[:, chosen].T
        plan["rest"][:, models] = still_there(weights * predicted)
        plan["variance"][:, models] = still_there(weights * ip_weight * variance) * mass[:, None]
        plan["fall"][:, models] = np.outer(mass, (ip_weight * fall).max(axis=1))
        plan["rise"][:, models] = np.outer(mass, (ip_weight * rise).max(axis=1))
        self._planned = self._drawn + count
        self._draws[self._drawn : self._planned] = plan


def _most_of_others(values: Floats) -> Floats:
    """For each row, the greatest of the other rows, or 0 if there are none."""
    first, second = np.zeros((2, values.shape[1]))
    for row in values:
        first, second = np.maximum(first, row), np.maximum(second, np.minimum(first, row))
    return np.where(values == first, second, first)


def _same_pool(stored: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    if stored.get("format") != FORMAT:
        raise InputError("These draws were recorded by another version of llmeval. Upgrade it to continue.")
    if stored["pool"] != now["pool"] or len(stored["start"]["totals"]) != len(now["start"]["totals"]):
        raise InputError("These draws were made from other items or models. Restore those, or start afresh.")
    return dict(stored)
