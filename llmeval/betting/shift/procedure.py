"""Put a bet and the check of its wins together, for a stated null or one estimated from a baseline's rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri

from llmeval.arrays import Floats
from llmeval.betting.shift.counts import Bet, Counts
from llmeval.betting.shift.joint import JointBet
from llmeval.betting.shift.nulls import LabelShiftNull, Null, bound_concept_shift, bound_label_shift
from llmeval.betting.shift.paper import ImputedBet, Imputer, Portfolio, PPIBet, RatioBet, impute_counts
from llmeval.betting.shift.winning import WinCheck
from llmeval.errors import require_alpha, require_choice

TWO_SIDED = "ppi-two-sided"
_BOUNDS_SHARE = 0.5  # Of alpha, for the bounds on a baseline's rates. The bet has the other half.
_STREAM_LOOKS = 20  # Looking after every batch is about as risky as this many separate looks.
_STATED_ROWS = 10**9  # A stated law counts as a baseline so large that it has no error.
_ALONE = 0.1  # The prior on one stream moving alone. It costs a common gain only a tenth of its wealth.


@dataclass(frozen=True)
class Procedure:
    """`spent` is the part of alpha that paid for the null's estimation. The bet has the rest."""

    bet: Bet
    check: WinCheck
    alpha: float
    spent: float = 0.0


def make_bet(
    method: str,
    null: Null,
    rng: np.random.Generator,
    *,
    estimated: bool = False,
    shifts: Floats | None = None,
    imputer: Imputer | None = None,
) -> Bet:
    """The bet named `method`. `imputer` replaces the paper's learner, where x is a feature vector."""
    label_shift = isinstance(null, LabelShiftNull)
    # The likelihood of x needs a stated law, and a two-sided bet would win against an upper bound.
    parts = ["imputed", "lr-y", "ppi", *([] if imputer else ["lr-x" if label_shift else "lr-y-given-x"])]
    methods = [*([] if imputer else ["joint"]), "paper", *parts, *([] if estimated else [TWO_SIDED])]
    require_choice("method", method, methods)
    if method == "joint":
        # Groups may improve one at a time. So may the label-shift streams, when each has a bound of its own.
        return JointBet(null, shifts, _ALONE if shifts is None and (estimated or not label_shift) else 0.0)
    if method == "paper":
        return Portfolio([make_bet(part, null, rng, imputer=imputer) for part in parts])
    if method == "imputed":
        return ImputedBet(imputer or partial(impute_counts, null, rng))
    if method in ("ppi", TWO_SIDED):
        return PPIBet(null, rng, two_sided=method == TWO_SIDED)
    return RatioBet(null, uses_x=method != "lr-y")


def against_law(
    null: Null,
    method: str,
    alpha: float,
    rng: np.random.Generator,
    shifts: Floats | None = None,
    imputer: Imputer | None = None,
    rows: int = _STATED_ROWS,
) -> Procedure:
    """The test of a stated null, whose law of x was measured on so many `rows`.

    Neither a judge nor a user's learner need predict more 1s for a better model, so where either is used,
    the labels must not show a loss.
    """
    label_shift = isinstance(null, LabelShiftNull)
    labeled = np.rint(null.law * rows).astype(np.int64)
    least_z = 0.0 if (label_shift or imputer) and method != TWO_SIDED else None
    check = WinCheck(Counts(labeled, np.zeros_like(labeled[:, 0])), label_shift=label_shift, least_z=least_z)
    return Procedure(make_bet(method, null, rng, shifts=shifts, imputer=imputer), check, alpha)


def against_baseline(
    baseline: Counts,
    method: str,
    alpha: float,
    rng: np.random.Generator,
    *,
    label_shift: bool,
    looks: int = _STREAM_LOOKS,
) -> Procedure:
    """The test of the least favourable null that a baseline's rows allow.

    Two real models seldom obey label shift, and a judge's scores outrun any check that labels can make. So
    the labels must show the gain too, at the level alpha/2 shared among the `looks`.
    """
    require_alpha(alpha)
    spent = alpha * _BOUNDS_SHARE
    null: Null
    if label_shift:
        null, least_z = bound_label_shift(baseline, spent), -float(ndtri(alpha / 2 / looks))
    else:
        null, least_z = bound_concept_shift(baseline, spent, overall=method != "joint"), None
    check = WinCheck(baseline, label_shift=label_shift, least_z=least_z)
    return Procedure(make_bet(method, null, rng, estimated=True), check, alpha, spent)
