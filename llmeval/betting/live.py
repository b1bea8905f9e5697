"""Draw the rows to label from live traffic, and freeze the bets on them.

Every step asks for one baseline label and one candidate label, each scaled to [0, 1]. Axes of length 2 named
`model` hold the baseline, then the candidate.
"""

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bounds, Floats, Ints
from llmeval.betting.block import Bets, Predictions, active_chances, place_bets
from llmeval.betting.predictor import LabelPredictor, pair_scores
from llmeval.sampling.periods import balancing_weights

Frozen = NDArray[np.void]
# By side, the fields of `Bets`, with the gain if the labels come as predicted. By model, the drawn row's
# inverse-probability weight. Experiments store these bytes, so the order must stay.
FROZEN = np.dtype([(name, "<f8", 2) for name in ("worst", "control", "control_bound", "gain", "ip_weight")])
# Split traffic is balanced within runs this long, so a change of split that nobody declared spoils one run.
RUN = 10
_FEWEST_LABELS = 10  # With fewer, a fit predicts worse than the judges' raw scores.
# Errors are rare, so their pattern shows late. Until then, expect them where the models seem to differ. That
# prior counts as this many labels, and gives items predicted to tie the variance of this much of a gap.
_PRIOR_LABELS, _PRIOR_FLOOR = 100, 0.1
_DIFFERENCE = (-1.0, 1.0)


def settle(frozen: Frozen, labels: Floats) -> Bets:
    """The bets, given labels by step and model. A missing label counts as the worst for each side."""
    for_candidate = np.stack([1 - labels[:, 0], labels[:, 1]], axis=1)
    gain = np.nansum(frozen["ip_weight"] * np.stack([for_candidate, 1 - for_candidate]), axis=-1)
    return Bets(frozen["worst"].T, gain, frozen["control"].T, frozen["control_bound"].T)


def _first_guess(scores: Floats) -> Floats:
    """Before there are labels, go half way with the judges: most of a good one's gain, at little risk."""
    low, high = np.fmin.reduce(scores, axis=0), np.fmax.reduce(scores, axis=0)
    centred = np.nan_to_num((scores - low) / np.where(high > low, high - low, np.nan) - 0.5)
    return np.asarray(0.5 + centred.sum(axis=1) / max(2 * scores.shape[1], 1))


def _draw(
    block: Ints,
    weight: Floats,
    scores: Floats,
    guess: Floats,
    history: tuple[Floats, Floats],
    limits: Bounds,
    uniforms: Floats,
) -> tuple[Bets, Ints, Floats]:
    """Draw from the sorted blocks 0, 1, ...; return the bets as predicted, the draws and all chances."""
    known = ~np.isnan(history[1])
    prediction, spread = guess, np.ones(len(block))
    if known.sum() >= _FEWEST_LABELS:
        predictor = LabelPredictor(history[0][known], history[1][known], limits)
        prediction, spread = predictor.predict(scores), predictor.spread(scores)
    if limits == _DIFFERENCE:
        prior = np.abs(prediction) + _PRIOR_FLOOR
        spread = np.sqrt(known.sum() * spread**2 + _PRIOR_LABELS * np.mean(spread**2) * prior / prior.mean())
    chance = active_chances(block, weight, spread)
    numbers = np.arange(len(uniforms))
    drawn = np.searchsorted(chance.cumsum(), numbers + uniforms, side="right")
    drawn = drawn.clip(np.searchsorted(block, numbers), np.searchsorted(block, numbers, side="right") - 1)
    predicted, seen = Predictions(prediction, prediction, prediction), prediction[drawn]
    return place_bets(block, weight, chance, predicted, limits, drawn, seen, seen), drawn, chance


def _freeze(bets: Bets, ip_weight: Floats) -> Frozen:
    frozen = np.empty(len(ip_weight), FROZEN)
    for name, field in bets._asdict().items():
        frozen[name] = field.T
    frozen["ip_weight"] = ip_weight
    return frozen


def draw_paired(
    scores: Floats, block_size: int, past_scores: Floats, past_labels: Floats, uniforms: Floats
) -> tuple[Frozen, Ints, Floats]:
    """Draw an item from each block. Returns the bets, the drawn rows by step and model, and all chances.

    `scores` has a baseline row, then a candidate row, for each item. `past_scores` and `past_labels` are by
    earlier step and model. `uniforms` holds uniform numbers, by block and model.
    """
    block, guess = np.arange(len(scores) // 2) // block_size, _first_guess(scores)
    bets, drawn, chance = _draw(
        block,
        np.full(len(block), 1 / block_size),
        pair_scores(scores[::2], scores[1::2]),
        guess[1::2] - guess[::2],
        (pair_scores(past_scores[:, 0], past_scores[:, 1]), past_labels[:, 1] - past_labels[:, 0]),
        _DIFFERENCE,
        uniforms[:, 0],
    )
    ip_weight = 1 / (block_size * chance[drawn, None])
    return _freeze(bets, ip_weight), 2 * drawn[:, None] + np.arange(2), chance.repeat(2)


def runs_of(split: Ints, block_size: int) -> Ints:
    """Number the runs of split traffic within which the models are balanced. None spans two blocks."""
    place = np.arange(len(split)) % (2 * block_size)
    return np.asarray(((place % RUN == 0) | (np.diff(split, prepend=split[0]) != 0)).cumsum())


def draw_unpaired(
    scores: Floats,
    model: Ints,
    split: Ints,
    block_size: int,
    past_scores: Floats,
    past_labels: Floats,
    uniforms: Floats,
) -> tuple[Frozen, Ints, Floats]:
    """As `draw_paired`, but a row of each model from every 2 * block_size rows in which both served.

    `model` is 0 or 1 for each row, and `split` changes where the traffic's split did.
    """
    block = np.arange(len(model)) // (2 * block_size)
    weight = balancing_weights(runs_of(split, block_size), model)
    chances = np.zeros(len(model))
    if not weight.any():
        return np.empty(0, FROZEN), np.empty((0, 2), int), chances
    guess, terms, drawn_rows, ip_weights = _first_guess(scores), [], [], []
    for arm, sign in enumerate((-1, 1)):
        rows = np.flatnonzero((model == arm) & (weight > 0))
        used, step = np.unique(block[rows], return_inverse=True)
        share = weight[rows] / np.bincount(step, weight[rows])[step]
        history = (past_scores[:, arm], sign * (past_labels[:, arm] - 0.5))
        bets, drawn, chance = _draw(
            step, share, scores[rows], sign * (guess[rows] - 0.5), history, (-0.5, 0.5), uniforms[used, arm]
        )
        chances[rows] = chance
        terms.append(bets)
        drawn_rows.append(rows[drawn])
        ip_weights.append(share[drawn] / chance[drawn])
    return (
        _freeze(Bets(*map(np.add, *terms)), np.stack(ip_weights, axis=1)),
        np.stack(drawn_rows, axis=1),
        chances,
    )
