"""Bradley-Terry ratings from a few labeled battles and many judged ones.

A model beats its opponent with chance p = expit(its rating - the opponent's), and a tie is half a win. With x
a battle's row of +1 for the model and -1 for the opponent, the ratings solve

    mean of x·(label - g - p) over the labeled battles + mean of x·g over all battles = 0.

The terms in g cancel on average, so any g leaves the ratings right. Here it is how far the judges' prediction
of a battle lies from what their own ratings expect, which is the part of label - p that they can explain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.sampling.series import Rows, totals
from llmeval.stats.estimator import Fit

# Newton's method doubles its digits in each step. One that has not converged by now runs off to infinity.
_MOST_STEPS = 40
# In log odds: the longest step, which keeps an early one from overshooting, and one that counts as none.
_LONGEST_STEP, _CONVERGED = 2.0, 1e-9
# In log odds. A gap this wide between two that met stopped growing only through rounding error.
_SURE = 20.0
# Predictions stay this far from a sure result, so that the judges' own ratings are finite.
_LEAST_CHANCE = 1e-3
# A label that alone fixes a rating has no residual. Its correction for that stops here.
_MOST_LEVERAGE = 0.75


@dataclass(frozen=True)
class Strengths:
    """The models' Bradley-Terry ratings. `values` are log odds with a mean of 0.

    Entry (a, b) of `doubt` is how far the battles of unknown result could move a minus b.
    """

    values: Floats
    covariance: Floats
    doubt: Floats


def _sides(rows: Rows) -> tuple[Ints, Ints]:
    return rows.x[:, -3].astype(np.int64), rows.x[:, -2].astype(np.int64)


def fit_ratings(fit: Fit, count: int) -> Strengths:
    """The ratings of `count` models that labeled battles connect.

    `fit` is that of all battles, with labels in [0, 1].

    A battle's last three columns number its model and the opponent, and flag a result that is unknown and
    labeled as a tie.
    """
    series, known, weight = fit.series, fit.series.core[fit.labeled], fit.calibrator.rows.weights
    explained = np.zeros(len(known))
    if judged := not fit.calibration.constant:
        predict = fit.calibration.predict
        met, predicted = np.sum(series.collect(partial(_predicted_results, predict, count)), axis=0)
        mass = met.sum()
        # At the judges' own ratings, the mean of x·g over all battles is 0, and drops out of the equation.
        by_judges = _finite_ratings(met / mass, _net(predicted) / mass, 1 / mass)[0]
        explained = fit.calibration.held_out().clip(0, 1) - _chances(by_judges, known)
    met = _by_pair(known, weight, count)
    wins = _net(_by_pair(known, weight * (known.labels - explained), count))
    values, met = _finite_ratings(met, wins, 1 / len(known))

    chance = _chances(values, known)
    response = _inverse(_information(met, values))
    first, second = _sides(known)
    spread = response[first, first] + response[second, second] - 2 * response[first, second]
    leverage = np.minimum(weight * chance * (1 - chance) * spread, _MOST_LEVERAGE)
    influence = np.zeros(len(series.core))
    influence[fit.labeled] = fit.residual_weight * (known.labels - explained - chance) / (1 - leverage)
    products = _unseen_upsets(known, fit.residual_weight, count)
    if judged and fit.options.population == "infinite":
        influence_of = partial(_judges_influence, predict, by_judges, mass)
        influence += influence_of(series.core)
        products += sum(series.rest.collect(lambda rows: _products(rows, influence_of(rows), count)))
    products += _products(series.core, influence, count)
    doubt = _doubt(_by_pair(known, weight * known.x[:, -1], count), response)
    if fit.if_uneven:
        shift = fit_ratings(fit.if_uneven, count).values - values
        doubt += abs(shift[:, None] - shift)
    return Strengths(values, response @ products @ response, doubt)


def _doubt(unknown: Floats, response: Floats) -> Floats:
    """How far the unknown results could move the gap between each two ratings, to first order.

    Each is taken half a win from a tie, in the direction that matters most.
    """
    first, second = np.nonzero(unknown)
    moves = (response[:, first] - response[:, second]) * unknown[first, second] / 2
    return np.array([abs(moves - own).sum(axis=1) for own in moves])


def _by_pair(rows: Rows, values: Floats, count: int) -> Floats:
    """Entry (a, b) sums `values` over the battles of model a against opponent b."""
    first, second = _sides(rows)
    return totals(first * count + second, values, count * count).reshape(count, count)


def _net(of_pairs: Floats) -> Floats:
    """The sum of x times the value, from its sums `_by_pair`."""
    return np.asarray(of_pairs.sum(axis=1) - of_pairs.sum(axis=0))


def _expit(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def _chances(ratings: Floats, rows: Rows) -> Floats:
    first, second = _sides(rows)
    return _expit(ratings[first] - ratings[second])


def _predicted(predict: Callable[[Floats], Floats], rows: Rows) -> Floats:
    return predict(rows.x).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)


def _predicted_results(predict: Callable[[Floats], Floats], count: int, rows: Rows) -> Floats:
    weight = rows.weights
    return np.array(
        [_by_pair(rows, values, count) for values in (weight, weight * _predicted(predict, rows))]
    )


def _judges_influence(
    predict: Callable[[Floats], Floats], ratings: Floats, mass: float, rows: Rows
) -> Floats:
    return rows.weights * (_predicted(predict, rows) - _chances(ratings, rows)) / mass


def _laplacian(links: Floats) -> Floats:
    """The sum of x·xᵀ times the value, from its sums `_by_pair`."""
    links = links + links.T
    return np.asarray(np.diag(links.sum(axis=1)) - links)


def _information(met: Floats, ratings: Floats) -> Floats:
    chance = _expit(ratings[:, None] - ratings)
    return _laplacian(met * chance * (1 - chance))


def _inverse(information: Floats) -> Floats:
    """The inverse on the vectors that sum to 0, since only differences of ratings are defined."""
    level = information.diagonal().mean() / len(information)
    return np.asarray(np.linalg.inv(information + level) - 1 / (level * len(information) ** 2))


def _solve(met: Floats, wins: Floats) -> Floats | None:
    """The ratings at which the battles `met` are expected to give the net `wins`, if there are any."""
    ratings = np.zeros(len(met))
    for _ in range(_MOST_STEPS):
        excess = wins - _net(met * _expit(ratings[:, None] - ratings))
        try:
            step = _inverse(_information(met, ratings)) @ excess
        except np.linalg.LinAlgError:
            return None
        longest = abs(step).max()
        ratings += step * _LONGEST_STEP / max(longest, _LONGEST_STEP)
        if longest < _CONVERGED:
            return ratings if np.ptp(ratings[np.argwhere(met)], axis=1).max() < _SURE else None
    return None


def _finite_ratings(met: Floats, wins: Floats, battle: float) -> tuple[Floats, Floats]:
    """The ratings, and the battles behind them. A model that never lost would have no finite rating.

    If there is one, each model gets a tie of the weight of a `battle`, spread over its opponents.
    """
    ties = battle * met / np.minimum.outer(*[(met + met.T).sum(axis=1)] * 2)
    while (ratings := _solve(met, wins)) is None:
        met, wins, ties = met + ties, wins + _net(ties) / 2, 2 * ties
    return ratings, met


def _unseen_upsets(known: Rows, weight: Floats, count: int) -> Floats:
    """The score covariance of one upset for each model, which labels that went as predicted leave open."""
    first, second = _sides(known)
    battles = np.bincount(np.concatenate([first, second]), minlength=count)
    return _laplacian(_by_pair(known, weight**2 * (1 / battles[first] + 1 / battles[second]) / 2, count))


def _products(rows: Rows, values: Floats, count: int) -> Floats:
    """The sum over units of s·sᵀ, where s is the unit's sum of x times the value."""
    if rows.n_units == len(rows):
        return _laplacian(_by_pair(rows, values**2, count))
    from scipy.sparse import csr_array

    places = np.tile(rows.units, 2), np.concatenate(_sides(rows))
    sums: Any = csr_array((np.concatenate([values, -values]), places), (rows.units.max() + 1, count))
    return np.asarray((sums.T @ sums).toarray())
