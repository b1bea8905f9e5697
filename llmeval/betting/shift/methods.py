"""The shift tests by name, and the paper's way of combining them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from llmeval.arrays import Floats
from llmeval.betting.shift.counts import Bet, Counts
from llmeval.betting.shift.imputed import ImputedBet, Imputer, impute_counts
from llmeval.betting.shift.joint import JointBet
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull, Null
from llmeval.betting.shift.ppi import PPIBet
from llmeval.betting.shift.ratios import ratio_on_x, ratio_on_y, ratio_on_y_given_x
from llmeval.betting.wealth import log_mean_exp
from llmeval.errors import require_choice

TWO_SIDED = "ppi-two-sided"
_LEARNING_RATE = 0.7
_LEAST_LOG_WEIGHT = np.log(1e-12)  # lets a bet that fell behind come back
_ALONE = 0.1


class Portfolio:
    """The factor Σ aₖeₖ. Afterwards aₖ ∝ aₖ·exp(0.7·eₖ / Σ aⱼeⱼ), from equal weights."""

    def __init__(self, bets: Sequence[Bet]) -> None:
        self._bets = bets
        self._log_weights: Floats = np.zeros((1, len(bets)))  # the weights have mean 1

    def log_factor(self, batch: Counts) -> Floats:
        logs = np.stack([bet.log_factor(batch) for bet in self._bets], axis=1)
        combined = log_mean_exp(self._log_weights + logs)
        weights = self._log_weights + _LEARNING_RATE * np.exp(logs - combined[:, None])
        weights = np.maximum(weights - weights.max(axis=1, keepdims=True), _LEAST_LOG_WEIGHT)
        self._log_weights = weights - log_mean_exp(weights)[:, None]
        return combined


def paper_parts(null: Null) -> tuple[str, ...]:
    return ("imputed", "lr-y", "ppi", "lr-x" if isinstance(null, LabelShiftNull) else "lr-y-given-x")


def joint_bet(null: Null, *, estimated: bool, shifts: Floats | None = None) -> JointBet:
    """Groups may improve one at a time. So may the label-shift streams, when each has a bound of its own."""
    streams_may_part = estimated or isinstance(null, ConceptShiftNull)
    return JointBet(null, shifts, _ALONE if streams_may_part and shifts is None else 0.0)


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
    # The likelihood of x needs a stated law, and a two-sided bet would win against an upper bound.
    parts = paper_parts(null) if imputer is None else paper_parts(null)[:-1]
    methods = [*(["joint"] if imputer is None else []), "paper", *parts, *([] if estimated else [TWO_SIDED])]
    require_choice("method", method, methods)
    match method, null:
        case "joint", _:
            return joint_bet(null, estimated=estimated, shifts=shifts)
        case "paper", _:
            return Portfolio([make_bet(part, null, rng, imputer=imputer) for part in parts])
        case "imputed", _:
            return ImputedBet(imputer or partial(impute_counts, null, rng))
        case "lr-y", _:
            return ratio_on_y(null)
        case "lr-x", LabelShiftNull():
            return ratio_on_x(null)
        case "lr-y-given-x", ConceptShiftNull():
            return ratio_on_y_given_x(null)
    return PPIBet(null, rng, two_sided=method == TWO_SIDED)
