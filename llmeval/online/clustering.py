"""Allow for a unit that is wider than what was drawn: tenants above users, or questions above requests.

The estimate is a sum of one term for each row. The bets take the terms of different draws for independent, so
their variance lacks the products between two draws of one unit. Those are added here, which changes the
interval and never what is estimated.
"""

import math
from collections.abc import Collection
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.frozen import bets_given_labels
from llmeval.betting.predictor import LabelPredictor
from llmeval.online.sample import LiveUnit, unit_codes
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.online.tables import last_id
from llmeval.online.users import user_weights

_NO_EVIDENCE = 1e9  # A design effect that no number of labels overcomes.


class _Terms(NamedTuple):
    """The rows' parts in the estimate's error, and the `variance` that the bets allow for.

    By row: its position, its `term`, its `share` of its model's mean, its `side` (1 for the candidate) and
    the item or user as which it was drawn.
    """

    rows: Ints
    term: Floats
    share: Floats
    side: Ints
    drawn_as: Ints
    variance: float


def design_effect(now: Snapshot, arm: int, steps: Steps, units: Collection[LiveUnit]) -> float:
    """The estimate's variance if the widest of the `units` is one draw, over the variance of the bets.

    `steps` are the baseline's and this candidate's. It is at least 1.
    """
    drawn_column = now.user_column if now.draws_users else None
    wider = [unit for unit in units if unit.column not in (None, drawn_column)]
    steps = steps[steps.labeled]
    if not wider or len(steps) < 2:
        return 1.0

    def work() -> float:
        if (terms := (_terms_of_users if now.draws_users else _terms_of_blocks)(now, arm, steps)) is None:
            return 1.0
        codes = (unit_codes(now, unit, terms.rows, terms.drawn_as) for unit in wider)
        tail = now.settings.looks.shared_by(len(now.settings.candidates)).tail
        return max(_design_effect(terms, unit, tail) for unit in codes)

    # A block is whole once it is drawn from, but a user may return.
    traffic = last_id(now.db, "rows" if now.draws_users else "judges")
    labels = hash(steps.rows.tobytes() + steps.labels.tobytes())
    return now.remembered(("design effect", arm, frozenset(wider), traffic, labels), work)


def _design_effect(terms: _Terms, unit: Ints, tail: float) -> float:
    cells, cell = np.unique(unit * (terms.drawn_as.max() + 1) + terms.drawn_as, return_inverse=True)
    unit_of_cell = cells // (terms.drawn_as.max() + 1)
    if np.bincount(unit_of_cell).max() == 1:
        return 1.0
    within_draws = np.bincount(unit_of_cell, np.bincount(cell, terms.term) ** 2)
    products = np.bincount(unit, terms.term) ** 2 - within_draws
    shares = np.array([np.bincount(unit, terms.share * (terms.side == side)) for side in (0, 1)])
    # A heavy unit pulls the mean towards its own, which hides its part. This is the jackknife's remedy.
    others = (1 - shares.max(axis=0)).clip(1e-6)
    ratio = 1 + max(float(products @ others**-2), 0) / terms.variance
    effective_units = float((1 / (shares**2).sum(axis=1)).min())
    return min(ratio * few_units_factor(effective_units - 1, tail), _NO_EVIDENCE)


def few_units_factor(degrees_of_freedom: float, tail: float) -> float:
    """The squared ratio of Student's quantile to the normal one, or a little more.

    A variance from a few units is itself uncertain. Importing SciPy would slow `ab status` by half.

    >>> round(few_units_factor(9, 0.025), 2), round((2.262 / 1.96) ** 2, 2)
    (1.34, 1.33)
    """
    squared = NormalDist().inv_cdf(tail) ** 2
    if squared >= (degrees_of_freedom - 0.5) * math.log(_NO_EVIDENCE):
        return _NO_EVIDENCE
    return degrees_of_freedom * math.expm1(squared / (degrees_of_freedom - 0.5)) / squared


def _predictor(steps: Steps, side: int) -> LabelPredictor:
    return LabelPredictor(steps.scores[:, side], steps.labels[:, side], (0, 1))


def _terms_of_blocks(now: Snapshot, arm: int, steps: Steps) -> _Terms:
    """The terms of the blocks' rows: a prediction, plus a labeled row's residual over its chance."""
    rows, chance = now.blocks(steps.block)
    order = np.argsort(rows)
    found = now.block_rows(rows[order])
    own = np.isin(found.model, (0, arm)) & (chance[order] > 0)
    rows, chance, scores = rows[order][own], chance[order][own], found.scores[own]
    sides, term, share = np.sign(found.model[own]), np.zeros(len(rows)), np.zeros(len(rows))
    for side, sign in enumerate((-1, 1)):
        values = np.zeros(len(rows))
        values[sides == side] = _predictor(steps, side).predict(scores[sides == side])
        drawn = rows.searchsorted(steps.rows[:, side] - 1)
        values[drawn] += (steps.labels[:, side] - values[drawn]) / chance[drawn]
        values = values[sides == side]
        term[sides == side] = sign * (values - values.mean()) / len(values)
        share[sides == side] = 1 / len(values)
    item = np.unique(found.item[own] if now.settings.paired else rows, return_inverse=True)[1]
    spread = float(bets_given_labels(steps.frozen[:, 1], steps.labels).estimates().var())
    # With no spread at all, allow for one step that differs.
    return _Terms(rows, term, share, sides, item, max(spread, 1 / len(steps)) / len(steps))


def _terms_of_users(now: Snapshot, arm: int, steps: Steps) -> _Terms | None:
    """The terms of the users' rows: a prediction, plus a share of the user's mean residual if labeled."""
    if (weights := user_weights(now, arm, steps)) is None:
        return None
    columns, parts = now.columns, []
    for side, (sign, own) in enumerate(zip((-1, 1), weights, strict=True)):
        labels = np.full(len(columns.user), np.nan)
        labels[steps.rows[:, side] - 1] = steps.labels[:, side]
        predicted = _predictor(steps, side).predict(columns.scores[own.rows])
        residual = labels[own.rows] - predicted
        labeled = np.flatnonzero(~np.isnan(residual))
        if not len(labeled):
            return None
        share, user = own.mass[own.user] * own.share, own.user[labeled]
        stands_for = (own.mass / own.chance)[user] / np.bincount(user)[user]
        share, stands_for = share / share.sum(), stands_for / stands_for.sum()
        term = share * (predicted - share @ predicted)
        term[labeled] += stands_for * (residual[labeled] - stands_for @ residual[labeled])
        parts.append((own.rows, sign * term, share, np.full(len(share), side)))
    rows, term, share, sides = map(np.concatenate, zip(*parts, strict=True))
    variance = float(np.sum(np.bincount(columns.user[rows], term) ** 2))
    return _Terms(rows, term, share, sides, columns.user[rows], max(variance, len(steps) ** -2.0))
