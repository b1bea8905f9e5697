"""Refuse split traffic in which neighbouring rows visibly did not get their model at random."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Floats, Ints
from llmeval.betting.live import RUN, runs_of
from llmeval.errors import InputError

# An experiment takes thousands of deliveries, so each may be refused by chance only with odds of exp(-this).
_MOST_SURPRISAL = 16


def _surprisal_of_order(scores: Floats) -> float:
    """Minus the log chance that shuffled scores would be sorted; 0 if these are not."""
    known = scores[~np.isnan(scores)]
    changes = np.diff(known)
    if (changes > 0).any() == (changes < 0).any():
        return 0.0
    ties = np.unique(known, return_counts=True)[1]
    return math.lgamma(len(known) + 1) - sum(map(math.lgamma, ties + 1)) - math.log(2)


def check_assignment(
    model: Ints, task: NDArray[np.str_], split: NDArray[np.str_], scores: Mapping[str, Floats]
) -> None:
    """The rows of one delivery, in order of arrival. `scores` are by judge."""
    run = runs_of(np.unique(split, return_inverse=True)[1], RUN)
    share = (np.bincount(run, model) / np.bincount(run).clip(1))[run]
    for judge, own in scores.items():
        # Scores that only tell the models apart follow a change of split, and sort nothing within a model.
        within_models = sum(_surprisal_of_order(own[model == arm]) for arm in (0, 1))
        if within_models > _MOST_SURPRISAL and _surprisal_of_order(own):
            raise InputError(
                f"The rows are sorted by {judge!r}, which would let that judge decide which responses are "
                "compared. Nothing was added. Add split traffic in the order served."
            )
    names, codes = np.unique(task, return_inverse=True)
    excess = np.bincount(codes, model - share)
    # Not the runs' own variance, which is too small where the rows were sorted by model and task.
    variance = np.bincount(codes) * model.var()
    surprisals = excess**2 / (2 * variance + abs(excess) + 1e-9)
    if surprisals.max() > _MOST_SURPRISAL + math.log(len(names)):
        raise InputError(
            f"The candidate's share of task {names[surprisals.argmax()]} differs from that of the other "
            "tasks, so the tasks' difficulty would pass for a difference between the models. Nothing was "
            "added. Give each row's split in a column candidate_share, or run an experiment for each task."
        )
