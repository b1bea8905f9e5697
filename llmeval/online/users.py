"""Experiments whose rows name a user. Each user is one draw, and the result is a mean over users.

A user's value changes as they return, so no bet can be frozen. The labels are spread evenly over users, and
each look replays the users as a table's clusters are replayed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.betting.block import Bets, own_stream
from llmeval.betting.predictor import LabelPredictor, pair_scores
from llmeval.betting.replay import Sample, replay
from llmeval.online.blocks import DrawnRow, Step
from llmeval.online.rate_changes import steady_periods, steady_rates
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.sampling.periods import balancing_weights

_FEWEST_FOR_A_TREND = 20  # Labels. A slope fitted to fewer is mostly noise.
# A trend starts to count at the first of these standard errors, and counts whole from the second. Counting
# every chance trend would cost steady traffic labels.
_CLEAR_TREND = (1.5, 2.5)
# The same for how much earlier the labels lie, in their standard deviations. Daily labeling gives about 0.5.
_FAR_EARLIER = (0.6, 0.9)


class UserWeights(NamedTuple):
    """How one model's users count.

    By row: its position, its `user`, numbered from 0, and its `share` of that user. By user: their `mass`,
    whether they are `labeled`, and the `chance` of that.
    """

    rows: Ints
    user: Ints
    share: Floats
    mass: Floats
    labeled: Bools
    chance: Floats

    def sample(self, scores: Floats, values: Floats, limits: Bounds) -> Sample:
        label_prob = self.chance if np.ptp(self.chance) else None
        return Sample(limits, self.user, self.share, scores, values, self.mass, self.labeled, label_prob)


def eligible_rows(now: Snapshot, models: Sequence[int]) -> list[Ints]:
    """For each of the models, the positions of the rows that count. Paired rows line up by item."""
    return now.columns.derived(("eligible", *models), lambda: _eligible_rows(now, models))


def _eligible_rows(now: Snapshot, models: Sequence[int]) -> list[Ints]:
    columns = now.columns
    if not now.settings.paired:
        counted = columns.as_first_assigned()
        return [np.flatnonzero(counted & (columns.model == model)) for model in models]
    pairs = [columns.pairs(model) for model in models[1:]]
    n_partners = np.bincount(np.concatenate([pair.baseline for pair in pairs]), minlength=len(columns.model))
    shared = n_partners == len(pairs)
    baseline = pairs[0].baseline
    return [baseline[shared[baseline]], *(pair.candidate[shared[pair.baseline]] for pair in pairs)]


def draw_users(now: Snapshot, models: Sequence[int], n_steps: int) -> list[Step]:
    """Users take turns in a random order, the least labeled first, and each gives one of their rows."""
    user, stream = now.columns.user, own_stream(now.settings.seed)
    user_key, row_key = (np.random.Generator(stream.jumped(jumps)).random(len(user)) for jumps in (1, 2))
    requested = np.zeros(len(user), bool)
    requested[[row for (row,) in now.db.execute("SELECT row - 1 FROM requests")]] = True
    counting = np.isin(np.arange(1, len(user) + 1), now.steps.rows)

    def in_turn(rows: Ints) -> Ints:
        had = np.bincount(user[rows[counting[rows]]], minlength=len(user))
        places = np.flatnonzero(~requested[rows])
        places = places[np.lexsort((row_key[rows[places]], user[rows[places]]))]
        own = user[rows[places]]
        turn = had[own] + np.arange(len(own)) - own.searchsorted(own)
        return np.asarray(places[np.argsort(turn + user_key[own])[:n_steps]])

    eligible = eligible_rows(now, models)
    orders = [in_turn(eligible[0])] * len(models) if now.settings.paired else map(in_turn, eligible)
    queues = [(rows[order] + 1).tolist() for rows, order in zip(eligible, orders, strict=True)]
    by_model = list(zip(models, queues, strict=True))
    return [
        Step(None, [DrawnRow(model, rows[turn]) for model, rows in by_model if turn < len(rows)])
        for turn in range(min(len(queues[0]), max(map(len, queues[1:]))))
    ]


def _label_chances(labeled: Bools, users: Ints) -> Floats:
    """Each user's chance of a label, which is that of their period, since latecomers had fewer turns."""
    return steady_rates(labeled[users].astype(int), np.ones(len(users), int))


def _masses(now: Snapshot, users: list[Ints]) -> list[Floats]:
    """Weights that put both models' users on the same periods of arrivals, however the split changed."""
    if now.settings.paired:
        return [np.ones(len(users[0]))]
    order = np.argsort(everyone := np.concatenate(users))
    model = (order >= len(users[0])).astype(int)
    split = now.columns.split[now.columns.first_rows()[everyone[order]]]
    period = steady_periods(model, np.ones_like(model))
    mass = np.empty(len(order))
    mass[order] = balancing_weights(period * len(now.columns.splits) + split, model)
    return np.split(mass, [len(users[0])])


def _labeled_users(now: Snapshot, steps: Steps) -> Bools:
    labeled = np.zeros(len(now.columns.first_rows()), bool)
    labeled[now.columns.user[steps.rows - 1]] = True
    return labeled


def _users_of(now: Snapshot, arm: int) -> list[Ints]:
    """The users of paired traffic, or those of each of the two models."""
    parts = eligible_rows(now, [0, arm])[: 1 if now.settings.paired else 2]
    users = (np.flatnonzero(np.bincount(now.columns.user[rows])) for rows in parts)
    return now.columns.derived(("users", arm), lambda: list(users))


def count_users(now: Snapshot, arm: int, steps: Steps) -> tuple[int, int]:
    """How many users the labels of these steps stand for, and how many came too late for that."""
    labeled = _labeled_users(now, steps)
    reached = np.concatenate([_label_chances(labeled, users) > 0 for users in _users_of(now, arm)])
    return int(reached.sum()), int((~reached).sum())


def user_weights(now: Snapshot, arm: int, steps: Steps) -> list[UserWeights] | None:
    """The baseline's and this candidate's, given the labels of these steps; None if either has no label."""
    labeled = _labeled_users(now, steps)
    reached = [users[_label_chances(labeled, users) > 0] for users in _users_of(now, arm)]
    groups = list(zip(reached, _masses(now, reached), strict=True))
    if not all(labeled[users[mass > 0]].any() for users, mass in groups):
        return None

    def weights(rows: Ints, users: Ints, mass: Floats) -> UserWeights:
        users, mass = users[mass > 0], mass[mass > 0]
        chance = _label_chances(labeled, users)
        users, mass, chance = users[chance > 0], mass[chance > 0], chance[chance > 0]
        number = np.full(len(labeled), -1)
        number[users] = np.arange(len(users))
        rows = rows[number[now.columns.user[rows]] >= 0]
        user = number[now.columns.user[rows]]
        return UserWeights(rows, user, 1 / np.bincount(user)[user], mass, labeled[users], chance)

    old, new = eligible_rows(now, [0, arm])
    # Paired traffic has one group of users, whose rows line up by item if the baseline's user is both rows'.
    if now.settings.paired:
        baseline = weights(old, *groups[0])
        return [baseline, baseline._replace(rows=new[np.isin(old, baseline.rows)])]
    return [weights(old, *groups[0]), weights(new, *groups[1])]


def _drift_bias(samples: Sequence[Sample], arrivals: Sequence[Ints]) -> float:
    """How much the estimate is too high because users' early requests have most of the labels.

    It is the trend of the residuals over arrivals, times how much earlier the labels lie than the traffic up
    to the last of them. Where they lie not much earlier, only a trend that is clear counts.
    """
    bias = variance = leverage = 0.0
    for sample, arrival in zip(samples, arrivals, strict=True):
        known = np.flatnonzero(~np.isnan(sample.values))
        if len(known) < _FEWEST_FOR_A_TREND:
            return 0.0
        unit, time = sample.unit[known], arrival[known].astype(float)
        scores, values = sample.scores[known], sample.values[known]
        weight = sample.mass[unit] / np.bincount(unit)[unit]
        weight /= 1 if sample.label_prob is None else sample.label_prob[unit]
        weight /= weight.sum()
        traffic = sample.mass[sample.unit] * sample.share * (arrival <= time.max())
        earlier, time = weight @ time - traffic @ arrival / traffic.sum(), time - time.mean()
        residual = values - LabelPredictor(scores, values, sample.limits).predict(scores)
        terms = earlier * time * (residual - residual.mean()) / (time @ time)
        bias, variance = bias + terms.sum(), variance + np.sum(np.bincount(unit, terms) ** 2)
        leverage = max(leverage, abs(earlier) / time.std())
    clear = np.interp(abs(bias), np.multiply(_CLEAR_TREND, np.sqrt(variance)), [0, 1])
    return float(bias * max(clear, np.interp(leverage, _FAR_EARLIER, [0, 1])))


def bets_on_users(now: Snapshot, arm: int, steps: Steps) -> tuple[Bets, float] | None:
    """The bets that these steps give, and their scale; None if a model has no labeled user.

    Every step needs both its labels.
    """
    if (weights := user_weights(now, arm, steps)) is None:
        return None
    (old, new), scores = weights, now.columns.scores
    centred = np.full(len(scores), np.nan)
    centred[steps.rows - 1] = steps.labels - 0.5
    if now.settings.paired:
        differences = centred[new.rows] - centred[old.rows]
        samples = [old.sample(pair_scores(scores[old.rows], scores[new.rows]), differences, (-1, 1))]
    else:
        samples = [
            old.sample(scores[old.rows], -centred[old.rows], (-0.5, 0.5)),
            new.sample(scores[new.rows], centred[new.rows], (-0.5, 0.5)),
        ]
    bets, scale, _ = replay(samples, False, now.settings.seed)
    bias = _drift_bias(samples, [old.rows, new.rows][: len(samples)])
    # The side that the bias favours gives it back.
    return bets.beside_unknown(np.clip([[bias], [-bias]], 0, 1) * scale), scale


def even_chances(user: Ints, n_drawn: int) -> Floats:
    """Each row's chance, when users take turns until `n_drawn` rows are drawn."""
    sizes = np.bincount(user)
    levels = np.arange(sizes.max(initial=0) + 1)
    drawn_by_level = np.append(0, np.bincount(sizes)[:0:-1].cumsum()[::-1].cumsum())
    return np.asarray(np.minimum(np.interp(n_drawn, drawn_by_level, levels) / sizes[user], 1))
