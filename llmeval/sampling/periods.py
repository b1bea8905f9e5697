"""Weigh split traffic so that drift cannot pass for a difference between the models."""

from itertools import pairwise

import numpy as np

from llmeval.arrays import Floats, Ints

# The fewest rows of each model in a period: shorter ones follow the split closely, but with noisy weights.
_ROWS_A_PERIOD = 8
# Passes that bring two kinds of period into balance at once; the imbalance about halves in each.
_SWEEPS = 40


def balancing_weights(period: Ints, model: Ints) -> Floats:
    """Weights that give models 0 and 1 the same total in each period.

    A row weighs the other model's share of its period, which is 0 where only one model served.

    >>> balancing_weights(np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 1, 1])).tolist()
    [0.25, 0.25, 0.25, 0.75, 0.0]
    """
    candidate_share = (np.bincount(period, model) / np.maximum(np.bincount(period), 1))[period]
    return np.asarray(np.where(model, 1 - candidate_share, candidate_share))


def _is_sorted(values: Floats) -> bool:
    changes = np.diff(values[~np.isnan(values)])
    return bool((changes > 0).any() != (changes < 0).any())


def periods_of_log(model: Ints, task: Ints, outcomes: Floats) -> Ints:
    """Number the periods of a log that is sorted by task, then by place in its file.

    A period ends where its first model comes round again, once both have had a few rows. So a file that holds
    one model after the other is one period, and one that does so day by day has a period a day.
    """
    starts = np.zeros(len(model), int)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(task)) + 1).tolist(), len(task)]):
        starts[start] = 1
        if any(map(_is_sorted, outcomes[start:stop].T)):
            continue  # Sorted by a label or a score: periods would hide the very difference sought.
        second = model[start:stop] != model[start]
        turns = np.flatnonzero(second[:-1] & ~second[1:]) + 1
        counts = [np.append(0, served.cumsum()[turns - 1]) for served in (second, ~second)]
        enough = [np.searchsorted(count, count + _ROWS_A_PERIOD) for count in counts]
        following = np.max(enough, axis=0).tolist()
        turn = following[0]
        while turn <= len(turns):
            starts[start + turns[turn - 1]] = 1
            turn = following[turn]
    return starts.cumsum()


def split_drift(model: Ints, weight: Floats) -> float:
    """How far one model's weight ever runs ahead of the other's, in standard errors of their totals."""
    return float(np.abs(np.where(model, weight, -weight).cumsum()).max() / np.sqrt(weight @ weight + 1e-12))


def _balanced_on_both(periods: tuple[Ints, Ints], model: Ints) -> Floats:
    """Weights that give the models the same total in each period of both kinds.

    A row weighs the other model's chance under a logistic fit with a term for each period. That fit's score
    equations are the balance sought, and with one kind of period it gives `balancing_weights`.
    """
    rows = np.arange(len(model))
    # Dropping a period that only one model served may leave one of the other kind with only one model.
    while True:
        mixed = np.all([balancing_weights(period[rows], model[rows]) for period in periods], axis=0)
        if mixed.all():
            break
        rows = rows[mixed]
    served, logit, kept = model[rows], np.zeros(len(rows)), [period[rows] for period in periods]
    for period in kept * _SWEEPS:
        chance = 1 / (1 + np.exp(-logit))
        step = np.bincount(period, served - chance) / (np.bincount(period, chance * (1 - chance)) + 1e-9)
        logit += step.clip(-1, 1)[period]
    weight = np.zeros(len(model))
    weight[rows] = 1 / (1 + np.exp(np.where(served, logit, -logit)))
    return weight


def weights_of_log(model: Ints, task: Ints, position: Floats, outcomes: Floats, unit: Ints) -> Floats:
    """Items' weights that put both models on the same tasks and times. All but `unit` are given by unit."""
    own, common = np.empty((2, len(model)), int)
    order = np.lexsort((position, task))
    own[order] = periods_of_log(model[order], task[order], outcomes[order])
    weight = balancing_weights(own[unit], model[unit])
    order = np.argsort(position, kind="stable")
    # A small task's periods are long, so the whole log's are needed too. A file that holds task after task
    # has no common clock.
    interleaved = np.count_nonzero(np.diff(task[order])) > 4 * np.count_nonzero(np.bincount(task))
    if not interleaved or split_drift(model[order], np.bincount(unit, weight).astype(float)[order]) < 1:
        return weight
    common[order] = periods_of_log(model[order], np.zeros_like(task), outcomes[order])
    return _balanced_on_both((common[unit], own[unit]), model[unit])
