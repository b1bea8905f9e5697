"""Find out whether a judge tells apart responses that raters see as equal.

Rows with equal views share a label. If a judge's scores of them move mostly one way, or are missing mostly
for one model, it was given something that the rows lack, such as the retrieved context. Equal labels then do
not show equal quality. A table has the same rule in rows/ties.py; the test here holds however often it is
made.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from llmeval.arrays import Floats
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.online.traffic import NOT_RUN, judge_names
from llmeval.rows import Finding
from llmeval.text import counted

# About how often, at most, merely noisy judges seem to do so. With one judge it takes 12 pairs.
_BY_CHANCE = 0.005
# A few large moves can hide among many small ones, so those above these shares of the largest are tested too.
_SIZES_OF_MOVES = (0.0, 0.25, 0.5)
_ROUNDING = 1e-9


def unseen_difference(now: Snapshot, steps: Steps) -> Finding | None:
    """The finding, if a judge does so in these steps of a baseline and one candidate."""
    view_of = dict(now.db.execute("SELECT row, view FROM requests"))
    sides: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for step, model in np.argwhere(~steps.failed).tolist():
        sides[view_of[steps.rows[step, model]]][model].append(step)
    pairs = [pair for old, new in sides.values() for pair in zip(old, new, strict=False)]
    old, new = np.array(pairs, int).reshape(-1, 2).T
    judges = judge_names(now.db)
    for at, judge in enumerate(judges):
        scores = steps.scores[:, :, at]
        tests = list(_moves(scores[old, 0], scores[new, 1], not any(map(_was_never_run, scores.T))))
        evidence = [_log_e_value(moves) for moves, _ in tests]
        if np.logaddexp.reduce(evidence) >= math.log(len(evidence) * len(judges) / _BY_CHANCE):
            moved, (if_fell, if_rose) = tests[int(np.argmax(evidence))]
            n_fell, n_rose = int((moved < 0).sum()), int((moved > 0).sum())
            action = (
                f"In {counted(max(n_fell, n_rose), 'drawn pair')} that read the same to a rater, {judge} "
                f"{if_fell if n_fell > n_rose else if_rose}, so equal labels there "
                "settle nothing. Start a new experiment whose rows hold what the judge saw, in `context` or "
                "`messages`. If the label cannot depend on that, leave the judge out."
            )
            return Finding("equal views", 2 * len(moved), action)
    return None


def _was_never_run(scores: Floats) -> bool:
    """Whether one model has no score from a judge, and rows that came without its column."""
    return bool(np.isnan(scores).all() and (scores.view(np.uint64) == NOT_RUN.view(np.uint64)).any())


def _moves(old: Floats, new: Floats, ran_for_both: bool) -> Iterator[tuple[Floats, tuple[str, str]]]:
    """The sets of moves to test, each with the words for a fall and for a rise."""
    moves = (new - old)[np.abs(new - old) > _ROUNDING]
    for share in _SIZES_OF_MOVES:
        large = moves[np.abs(moves) > share * np.abs(moves).max(initial=0)]
        yield large, ("scores the candidate lower", "scores the candidate higher")
    lost = np.isnan(old).astype(float) - np.isnan(new)
    yield (
        lost[(lost != 0) & ran_for_both],
        ("has no score for the candidate", "has no score for the baseline"),
    )


def _log_e_value(moves: Floats) -> float:
    """The evidence against a fair coin for their signs: the likelihood ratio, averaged over all coins.

    >>> round(math.exp(_log_e_value(np.ones(3))), 9)
    2.0
    """
    n_rose, n = int((moves > 0).sum()), len(moves)
    return n * math.log(2) + math.lgamma(n_rose + 1) + math.lgamma(n - n_rose + 1) - math.lgamma(n + 2)
