"""Put a bet and its referee together, for a stated null or one estimated from a baseline's rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from llmeval.arrays import Floats
from llmeval.betting.shift.baseline import BOUNDS_SHARE, bound_concept_shift, bound_label_shift
from llmeval.betting.shift.counts import Bet, Counts
from llmeval.betting.shift.features import FeatureImputer
from llmeval.betting.shift.methods import TWO_SIDED, make_bet
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull, Null
from llmeval.betting.shift.referee import Referee, as_reference
from llmeval.errors import InputError

_STREAM_LOOKS = 20  # looking after every batch is about as risky as this many separate looks


@dataclass(frozen=True)
class Game:
    """`risk` is the part of alpha that paid for the null's estimation. The bet has the rest."""

    bet: Bet
    referee: Referee
    alpha: float
    risk: float = 0.0


def stated_label_shift(
    accuracy: float,
    p_x_given_y: Floats,
    method: str,
    alpha: float,
    rng: np.random.Generator,
    shifts: Floats | None = None,
) -> Game:
    bet = make_bet(method, LabelShiftNull.stated(accuracy, p_x_given_y), rng, shifts=shifts)
    reference = as_reference(p_x_given_y * [[1 - accuracy], [accuracy]])
    backing = None if method == TWO_SIDED else 0.0
    return Game(bet, Referee(reference, label_shift=True, backing=backing), alpha)


def stated_concept_shift(
    p_x: Floats,
    accuracy_given_x: Floats,
    method: str,
    alpha: float,
    rng: np.random.Generator,
    shifts: Floats | None = None,
) -> Game:
    bet = make_bet(method, ConceptShiftNull.stated(p_x, accuracy_given_x), rng, shifts=shifts)
    reference = as_reference(p_x * np.array([1 - accuracy_given_x, accuracy_given_x]))
    return Game(bet, Referee(reference, label_shift=False, backing=None), alpha)


def against_baseline(
    baseline: Counts,
    method: str,
    alpha: float,
    rng: np.random.Generator,
    *,
    label_shift: bool,
    looks: int = _STREAM_LOOKS,
) -> Game:
    """Two real models seldom obey label shift, and a judge's scores outrun any check that labels can make.

    So the labels must show the gain too, at the level alpha/2 shared among the `looks`.
    """
    risk = alpha * BOUNDS_SHARE
    null: Null = (
        bound_label_shift(baseline, risk)
        if label_shift
        else bound_concept_shift(baseline, risk, overall=method != "joint")
    )
    backing = -float(ndtri(alpha / 2 / looks)) if label_shift else None
    referee = Referee(baseline, label_shift=label_shift, backing=backing)
    return Game(make_bet(method, null, rng, estimated=True), referee, alpha, risk)


def against_sampler(
    imputer: FeatureImputer,
    accuracy: float,
    method: str,
    alpha: float,
    rng: np.random.Generator,
    *,
    label_shift: bool,
) -> Game:
    drawn = imputer.reference.labeled[0]
    rows = drawn.sum()
    if abs(drawn[1].sum() - rows * accuracy) > 5 * math.sqrt(rows * accuracy * (1 - accuracy)) + 1:
        raise InputError(
            f"accuracy is {accuracy:g}, but the sampler's labels average {drawn[1].sum() / rows:.3f}. "
            "Both must describe the null."
        )
    p_x_given_y = (drawn + 0.5) / (drawn + 0.5).sum(axis=1, keepdims=True)
    law = p_x_given_y * [[1 - accuracy], [accuracy]]
    null: Null = (
        LabelShiftNull.stated(accuracy, p_x_given_y)
        if label_shift
        else ConceptShiftNull.stated(law.sum(axis=0), law[1] / law.sum(axis=0))
    )
    # A user's learner need not predict more 1s for a better model, so the labels give the direction.
    backing = None if method == TWO_SIDED else 0.0
    referee = Referee(as_reference(law, rows), label_shift=label_shift, backing=backing)
    return Game(make_bet(method, null, rng, imputer=imputer), referee, alpha)
