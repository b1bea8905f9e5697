"""Allow for returning users in an experiment that began to draw requests before any row named a user."""

import json

import numpy as np

from llmeval.betting.live import settle
from llmeval.betting.predictor import LabelPredictor
from llmeval.online.snapshot import Snapshot, Steps


def design_effect(now: Snapshot, arm: int, steps: Steps) -> float:
    """The variance of the estimate when users are the draws, over that when requests are; at least 1.

    `steps` are the baseline's and this candidate's. Each row of their blocks adds its prediction to the
    estimate, and a labeled row also its residual over its chance. The steps' own variance lacks the products
    of these terms between two requests of one user, so it is exact if no user returns.
    """
    steps = steps[np.flatnonzero(~np.isnan(steps.labels).any(axis=1))]
    if len(steps) < 2:
        return 1.0
    query = "SELECT rows, chances FROM blocks WHERE id IN (SELECT value FROM json_each(?))"
    ids, chances = map(b"".join, zip(*now.db.execute(query, [json.dumps(steps.block.tolist())]), strict=True))
    rows, chance, columns = np.frombuffer(ids, "<i8") - 1, np.frombuffer(chances, "<f8"), now.columns
    terms, shares = np.zeros((2, len(rows)))
    for side, model in enumerate((0, arm)):
        own = np.flatnonzero((columns.model[rows] == model) & (chance > 0))
        own = own[np.argsort(rows[own])]
        drawn, labels = rows[own].searchsorted(steps.rows[:, side] - 1), steps.labels[:, side]
        values = LabelPredictor(steps.scores[:, side], labels, (0, 1)).predict(columns.scores[rows[own]])
        values[drawn] += (labels - values[drawn]) / chance[own[drawn]]
        terms[own] = (2 * side - 1) * (values - values.mean()) * len(steps) / len(own)
        shares[own] = 0.5 / len(own)
    _, first, item = np.unique(columns.item[rows], return_index=True, return_inverse=True)
    by_item, user = np.bincount(item, terms), np.unique(columns.user[rows[first]], return_inverse=True)[1]
    products = np.bincount(user, by_item) ** 2 - np.bincount(user, by_item**2)
    # A heavy user pulls the mean towards their own, which hides their part. This is the jackknife's remedy.
    others = (1 - np.bincount(user[item], shares)).clip(1 / len(steps))
    apart = len(steps) * settle(steps.frozen[:, 1], steps.labels).estimates().var()
    # With no spread at all, allow for one step that differs.
    return 1 + max(float(products @ others**-2), 0) / max(float(apart), 1)
