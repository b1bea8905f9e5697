"""Weigh split traffic so that drift cannot pass for a difference between the models."""

from itertools import pairwise

import numpy as np

from llmeval.arrays import Floats, Ints

_ROWS_A_PERIOD = 8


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
        following = np.max([np.searchsorted(it, it + _ROWS_A_PERIOD) for it in counts], axis=0).tolist()
        turn = following[0]
        while turn <= len(turns):
            starts[start + turns[turn - 1]] = 1
            turn = following[turn]
    return starts.cumsum()
