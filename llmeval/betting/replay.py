"""Turn a finished table into block bets, by dealing its units into steps at random.

A unit is one independent draw, such as an item or a cluster. Its parts are the items or rows within it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.betting.block import Bets, Predictions, own_stream, place_bets
from llmeval.betting.predictor import LabelPredictor, next_refit


@dataclass(frozen=True)
class Sample:
    """One term of a difference: the paired differences, the candidate's labels, or minus the baseline's."""

    limits: Bounds
    # For each part:
    unit: Ints
    share: Floats  # of its unit
    scores: Floats
    values: Floats  # NaN without a label
    # For each unit:
    mass: Floats
    labeled: Bools
    label_prob: Floats | None = None  # None if the same for all

    @property
    def uniform(self) -> bool:
        return self.label_prob is None and bool(np.ptp(self.mass) == 0)

    @property
    def certain(self) -> Bools:
        """The units that could not have gone unlabeled."""
        return np.zeros_like(self.labeled) if self.label_prob is None else self.label_prob >= 1


def _deal(count: int, places: Ints, rng: np.random.Generator) -> Ints:
    """Spread `count` things as evenly as can be over `places`, at random."""
    return rng.permutation(np.resize(rng.permutation(places), count))


def _fill(step: Ints, sample: Sample, rng: np.random.Generator) -> Ints:
    """Deal the units still without a step among the steps whose label was left to chance."""
    waiting = step < 0
    step[waiting] = _deal(int(waiting.sum()), np.unique(step[sample.labeled & ~sample.certain]), rng)
    return step


def _steps_apart(samples: Sequence[Sample], rng: np.random.Generator) -> list[Ints]:
    places = np.arange(min(int(sample.labeled.sum()) for sample in samples))
    steps = []
    for sample in samples:
        step = np.full(len(sample.mass), -1)
        step[sample.labeled] = _deal(int(sample.labeled.sum()), places, rng)
        steps.append(_fill(step, sample, rng))
    return steps


def _steps_together(samples: Sequence[Sample], rng: np.random.Generator) -> list[Ints]:
    """Keep both models' rows of a unit in one step, and give each step a label of each model."""
    first, second = (sample.labeled for sample in samples)
    both = np.flatnonzero(first & second)
    singles = [rng.permutation(np.flatnonzero(alone)) for alone in (first & ~second, second & ~first)]
    n_matched = min(map(len, singles))
    places = rng.permutation(len(both) + n_matched)
    step = np.full(len(first), -1)
    step[both] = places[: len(both)]
    for single in singles:
        step[single[:n_matched]] = places[len(both) :]
        step[single[n_matched:]] = _deal(len(single) - n_matched, places, rng)
    return [_fill(step, samples[0], rng)] * 2


def _blocks(sample: Sample, step: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Split each step into a block for each of its labels. Returns units' blocks, and the labeled units."""
    drawn = rng.permutation(np.flatnonzero(sample.labeled))
    drawn = drawn[np.lexsort((sample.certain[drawn], step[drawn]))]
    n_open = np.bincount(step[drawn], ~sample.certain[drawn]).astype(int)
    block = np.searchsorted(step[drawn], np.arange(len(n_open)))[step]
    shared = rng.permutation(np.flatnonzero(~sample.labeled & (n_open > 1)[step]))
    shared = shared[np.argsort(step[shared], kind="stable")]
    block[shared] += np.arange(len(shared)) % n_open[step[shared]]
    block[drawn] = np.arange(len(drawn))
    return block, drawn


def _predict(sample: Sample, step: Ints, n_steps: int) -> Floats:
    """Each part's value, as predicted from the labels of earlier steps."""
    if sample.uniform and not np.isnan(sample.values).any():
        return np.zeros(len(sample.values))  # With nothing unlabeled, predictions cancel.
    edges = [0]
    while edges[-1] < n_steps:
        edges.append(next_refit(edges[-1]))
    stage = (np.searchsorted(edges, np.arange(n_steps), side="right") - 1).astype(np.int8)[step[sample.unit]]
    order = np.argsort(stage, kind="stable")
    known = order[~np.isnan(sample.values[order])]
    predicted = np.empty(len(order))
    for number, parts in enumerate(np.split(order, np.bincount(stage).cumsum()[:-1])):
        earlier = known[: np.searchsorted(stage[known], number)]
        predictor = LabelPredictor(sample.scores[earlier], sample.values[earlier], sample.limits)
        predicted[parts] = predictor.predict(sample.scores[parts])
    return predicted


def _bets_on(sample: Sample, step: Ints, weight: Floats, n_steps: int, rng: np.random.Generator) -> Bets:
    block, drawn = _blocks(sample, step, rng)
    odds = np.ones(len(step))
    if sample.label_prob is not None:
        np.divide(sample.label_prob, 1 - sample.label_prob, out=odds, where=~sample.certain)
    chance = odds / np.bincount(block, odds)[block]

    unit, part_prediction = sample.unit, _predict(sample, step, n_steps)
    mean = np.asarray(np.bincount(unit, sample.share * part_prediction), float)
    lowest, highest = mean.copy(), mean.copy()
    known = ~np.isnan(sample.values)
    if (~known & sample.labeled[unit]).any():
        np.minimum.at(lowest, unit, part_prediction)
        np.maximum.at(highest, unit, part_prediction)
    seen_share, seen_prediction, seen_value = (
        np.bincount(unit[known], sample.share[known] * quantity)[drawn]
        for quantity in (1.0, part_prediction[known], sample.values[known])
    )
    predicted = Predictions(mean, lowest, highest)
    seen = (seen_prediction / seen_share, seen_value / seen_share)
    return place_bets(block, weight, chance, predicted, sample.limits, drawn, *seen).by_step(
        step[drawn], n_steps
    )


def replay(samples: Sequence[Sample], together: bool, seed: int) -> tuple[Bets, float, list[Ints]]:
    """Bets on `scale` times the sum of the samples' means; that scale; and the step of each sample's units.

    `together` says that two samples describe the same units. If they are not uniform, the same units must
    be labeled in both.
    """
    rng = np.random.Generator(own_stream(seed))
    steps = (_steps_together if together else _steps_apart)(samples, rng)
    n_steps = int(steps[0].max()) + 1
    totals = [np.bincount(step, sample.mass) for sample, step in zip(samples, steps, strict=True)]
    # Where units differ, each keeps its own weight, and the heaviest step is made to weigh 1.
    scale = min(
        1.0 if sample.uniform else float(total.mean() / total.max())
        for sample, total in zip(samples, totals, strict=True)
    )
    terms = [
        _bets_on(
            sample,
            step,
            scale * sample.mass / (total[step] if sample.uniform else total.mean()),
            n_steps,
            rng,
        )
        for sample, step, total in zip(samples, steps, totals, strict=True)
    ]
    return Bets(*map(np.add.reduce, zip(*terms, strict=True))), scale, steps
