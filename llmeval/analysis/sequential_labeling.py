"""Work out how a table's labels were drawn, and refuse labels that were visibly drawn some other way."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from llmeval.analysis.rows import renumbered
from llmeval.arrays import Floats, Ints
from llmeval.betting.replay import Sample
from llmeval.betting.uniformity import (
    chance_by_size,
    cuts,
    given_count,
    log_likelihood,
    surprise,
    surprise_within,
)
from llmeval.errors import InputError

# The bound on chance refusals that sets the bar. It is loose: about one table in a thousand is refused.
_LEVEL = 0.01
_REMEDY = (
    "A sequential comparison needs labels drawn at random. Draw them with `llmeval select`, give every row's "
    "chance in a column label_prob, or compare without --sequential."
)


def recorded_chances(unit: Ints, label_prob: Floats) -> Floats:
    chance = np.empty(unit.max() + 1)
    chance[unit] = label_prob
    if not np.allclose(chance[unit], label_prob):
        raise InputError(
            "label_prob differs among a model's rows of one item or cluster. A sequential comparison needs "
            "one chance for each: draw whole items or clusters, or compare without --sequential."
        )
    return chance


def _excess(n_labeled: int, chance: Floats) -> float:
    """How many standard errors the number of labels lies above what the chances lead one to expect."""
    return float((n_labeled - chance.sum()) / math.sqrt(chance @ (1 - chance) + 1))


def unit_chances(samples: Sequence[Sample], label_probs: Sequence[Floats | None]) -> Floats | None:
    """Each unit's chance of being labeled in all of `samples`, or None if that is the same for every unit.

    A table does not say whether whole units were drawn or single rows, so the likelier of the two is taken.
    """
    labeled = np.logical_and.reduce([sample.labeled for sample in samples])
    n_labeled = int(labeled.sum())
    whole, by_row = [], []
    for sample, label_prob in zip(samples, label_probs, strict=True):
        size = np.bincount(sample.unit)
        in_part = (np.isnan(sample.values) & sample.labeled[sample.unit]).any()
        if label_prob is None:
            whole.append(np.full(len(size), n_labeled / len(size)))
            fitted = in_part and np.ptp(size) and not sample.labeled.all()
            by_row.append(chance_by_size(size, int(sample.labeled.sum())) if fitted else whole[-1])
        else:
            whole.append(recorded_chances(sample.unit, label_prob))
            by_row.append(1 - (1 - whole[-1]) ** size if in_part else whole[-1])
    options = [np.min(whole, axis=0), np.min(by_row, axis=0), np.prod(by_row, axis=0)]
    # Too few labels mean that part of a sheet is unfilled, which thins all chances alike.
    options = [it * n_labeled / it.sum() if _excess(n_labeled, it) < -2.5 else it for it in options]
    chance: Floats = max(options, key=lambda option: log_likelihood(labeled, option))
    if np.ptp(chance) < 1e-12:
        return None
    if label_probs[0] is not None and _excess(n_labeled, chance) > 4.5:
        raise InputError(
            f"{n_labeled:,} items are labeled, but label_prob adds up to about {chance.sum():,.0f}. Keep "
            "every unlabeled row in the table, and remove labels that were not drawn by those chances."
        )
    # A certain unit is a block of its own, so the unlabeled ones need some label that was left to chance.
    certain = chance >= 1
    if (certain & ~labeled).any() or (not labeled.all() and certain[labeled].all()):
        chance = chance * 0.99
    return chance


def check_labeling(
    subject: str,
    sample: Sample,
    traits: Mapping[str, Floats],
    task: Ints,
    tasks: Sequence[object],
    score_names: Sequence[str],
) -> None:
    """Refuse if labels are rarer or commoner than due on some range of the units' `traits`, or on a task."""
    n_units, labeled = len(sample.mass), np.flatnonzero(sample.labeled)
    due = np.full(n_units, len(labeled) / n_units)
    if sample.label_prob is not None:
        due = given_count(sample.label_prob, len(labeled))
    names = [f"of task {name}" for name in tasks]
    counts = list(
        zip(*(np.bincount(task, it, len(tasks)) for it in (None, sample.labeled, due)), strict=True)
    )
    for trait, values in traits.items() if len(labeled) < n_units else ():
        for words, members in cuts(values):
            names.append(f"where {trait} is {words}")
            counts.append((np.count_nonzero(members), members[labeled].sum(), due @ members))
    bar = math.log(2 * len(names) / _LEVEL)
    size, found, expected = np.array(counts, float).T
    surprises = surprise(size, found, expected, n_units, len(labeled))
    if len(labeled) < n_units and surprises.max() > bar:
        worst = int(surprises.argmax())
        claim = "look uniform" if sample.label_prob is None else "follow their chances"
        raise InputError(
            f"The labels of {subject} do not {claim}: {found[worst]:,.0f} of {len(labeled):,} are on items "
            f"{names[worst]}, against about {expected[worst]:,.0f} by chance. {_REMEDY}"
        )

    known = ~np.isnan(sample.values)
    in_part = (sample.labeled & (np.bincount(sample.unit, ~known) > 0))[sample.unit]
    if in_part.any():
        unit = renumbered(sample.unit[in_part])
        for name, scores in zip(score_names, sample.scores[in_part].T, strict=True):
            for words, members in cuts(scores):
                if surprise_within(unit, members, known[in_part]) > bar:
                    raise InputError(
                        f"The labels of {subject} do not look uniform: within an item or cluster, they "
                        f"depend on whether {name} is {words}. {_REMEDY}"
                    )
