"""Draw the rows to label from live traffic, and freeze the bets on them.

Every step asks for one label of each model, scaled to [0, 1]. An axis named `model` holds the baseline, then
the candidates, which all share the baseline's label.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bounds, Floats, Ints
from llmeval.betting.block import Bets, Predictions, active_chances, place_bets
from llmeval.betting.forecast import DIFFERENCE, first_guess, forecast
from llmeval.betting.predictor import pair_scores
from llmeval.sampling.periods import balancing_weights

Frozen = NDArray[np.void]
# By side, the fields of `Bets`, with the gain if the labels come as predicted. By model, the drawn row's
# inverse-probability weight. Experiments store these bytes, so the order must stay.
FROZEN = np.dtype([(name, "<f8", 2) for name in ("worst", "control", "control_bound", "gain", "ip_weight")])
# Split traffic is balanced within runs of this many rows for each model, so a change of split that nobody
# declared spoils one run.
_RUN = 5
_CENTRED = (-0.5, 0.5)


class Drawn(NamedTuple):
    """The steps that some blocks gave."""

    blocks: Ints  # by step
    frozen: Frozen  # by step and candidate
    rows: Ints  # by step and model; -1 where a candidate never served beside the baseline
    chances: Floats  # of every row


def bets_given_labels(frozen: Frozen, labels: Floats) -> Bets:
    """One candidate's bets, given both models' labels."""
    for_candidate = np.stack([1 - labels[:, 0], labels[:, 1]], axis=1)
    gain = np.sum(frozen["ip_weight"] * np.stack([for_candidate, 1 - for_candidate]), axis=-1)
    return Bets(frozen["worst"].T, gain, frozen["control"].T, frozen["control_bound"].T)


def _pick(block: Ints, chance: Floats, uniforms: Floats) -> Ints:
    """The index of the row that is drawn from each of the sorted blocks 0, 1, ..."""
    numbers = np.arange(len(uniforms))
    drawn = np.searchsorted(chance.cumsum(), numbers + uniforms, side="right")
    return drawn.clip(np.searchsorted(block, numbers), np.searchsorted(block, numbers, side="right") - 1)


def _as_predicted(
    block: Ints, weight: Floats, chance: Floats, prediction: Floats, limits: Bounds, drawn: Ints
) -> Bets:
    predicted, seen = Predictions(prediction, prediction, prediction), prediction[drawn]
    return place_bets(block, weight, chance, predicted, limits, drawn, seen, seen)


def _add(frozen: Frozen, bets: Bets) -> None:
    for name, field in bets._asdict().items():
        frozen[name] += field.T


def draw_paired(
    scores: Floats, block_size: int, past_scores: Floats, past_labels: Floats, uniforms: Floats
) -> Drawn:
    """Draw an item from each block of `block_size` items.

    `scores` has a row of each model for each item. `past_scores` and `past_labels` are by earlier step and
    model. `uniforms` holds uniform numbers, by block and model.
    """
    n = past_labels.shape[1]
    block, guess = np.arange(len(scores) // n) // block_size, first_guess(scores)
    weight = np.full(len(block), 1 / block_size)
    forecasts = [
        forecast(
            pair_scores(scores[::n], scores[model::n]),
            guess[model::n] - guess[::n],
            pair_scores(past_scores[:, 0], past_scores[:, model]),
            past_labels[:, model] - past_labels[:, 0],
            DIFFERENCE,
        )
        for model in range(1, n)
    ]
    chance = active_chances(block, weight, np.sqrt(np.mean([spread**2 for _, spread in forecasts], axis=0)))
    drawn = _pick(block, chance, uniforms[:, 0])
    frozen = np.zeros((len(drawn), n - 1), FROZEN)
    frozen["ip_weight"] = 1 / (block_size * chance[drawn, None, None])
    for own, (prediction, _) in zip(frozen.T, forecasts, strict=True):
        _add(own, _as_predicted(block, weight, chance, prediction, DIFFERENCE, drawn))
    return Drawn(np.arange(len(drawn)), frozen, n * drawn[:, None] + np.arange(n), chance.repeat(n))


def runs_of(split: Ints, block_rows: int, n_models: int = 2) -> Ints:
    """Number the runs of split traffic within which the models are balanced. None spans two blocks."""
    place = np.arange(len(split)) % block_rows
    return np.asarray(((place % (_RUN * n_models) == 0) | (np.diff(split, prepend=split[:1]) != 0)).cumsum())


def pair_weights(run: Ints, model: Ints, candidate: int) -> Floats:
    """Weights that balance the baseline and this candidate in each run; 0 for other models' rows."""
    weight, own = np.zeros(len(model)), (model == 0) | (model == candidate)
    weight[own] = balancing_weights(run[own], np.sign(model[own]))
    return weight


def draw_unpaired(
    scores: Floats, model: Ints, run: Ints, past_scores: Floats, past_labels: Floats, uniforms: Floats
) -> Drawn:
    """As `draw_paired`, but a row of each model from each block in which it served beside the baseline.

    The blocks are equally long. `model` is -1 for a row that no longer takes part, and `run` is `runs_of`.
    """
    n, block = past_labels.shape[1], np.arange(len(model)) // (len(model) // len(uniforms))
    weights = np.array([pair_weights(run, model, candidate) for candidate in range(1, n)])
    blocks = np.unique(block[weights.any(axis=0)])
    guess, chances = first_guess(scores) - 0.5, np.zeros(len(model))
    frozen, drawn_rows = np.zeros((len(blocks), n - 1), FROZEN), np.full((len(blocks), n), -1)
    for arm in range(n):
        rows = np.flatnonzero((model == arm) & weights.any(axis=0))
        if not len(rows):
            continue
        used, step = np.unique(block[rows], return_inverse=True)
        sign, candidates, places = (
            1 if arm else -1,
            [arm - 1] if arm else range(n - 1),
            blocks.searchsorted(used),
        )
        shares = [
            own / np.maximum(np.bincount(step, own), 1e-300)[step] for own in weights[candidates][:, rows]
        ]
        history = (past_scores[:, arm], sign * (past_labels[:, arm] - 0.5))
        prediction, spread = forecast(scores[rows], sign * guess[rows], *history, _CENTRED)
        chance = chances[rows] = active_chances(step, np.mean(shares, axis=0), spread)
        drawn = _pick(step, chance, uniforms[used, arm])
        drawn_rows[places, arm] = rows[drawn]
        for candidate, share in zip(candidates, shares, strict=True):
            own = frozen[places, candidate]
            _add(own, _as_predicted(step, share, chance, prediction, _CENTRED, drawn))
            own["ip_weight"][:, min(arm, 1)] = share[drawn] / chance[drawn]
            frozen[places, candidate] = own
    return Drawn(blocks, frozen, drawn_rows, chances)
