"""Work out how a table's labels were drawn, and refuse labels that were visibly drawn some other way."""

import math
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from llmeval.analysis.table.coded import any_of, renumbered
from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.replay import Sample
from llmeval.betting.uniformity import (
    chance_by_quota,
    chance_by_size,
    cuts,
    given_count,
    joint_surprise,
    log_likelihood,
    surprise,
    surprise_within,
)
from llmeval.errors import InputError

# The bound on chance refusals that sets the bar. It is loose: about one table in a thousand is refused.
_LEVEL = 0.01
_QUOTA_EVIDENCE = 3.0  # a log-likelihood ratio
_REMEDY = (
    "A sequential comparison needs labels drawn at random. Draw them with `llmeval select`, give every row's "
    "chance in a column label_prob, or compare without --sequential."
)


def recorded_chances(unit: Ints, label_prob: Floats) -> Floats:
    chance = np.empty(unit.max() + 1)
    chance[unit] = label_prob
    if not np.allclose(chance[unit], label_prob):
        raise InputError(
            "label_prob differs among a model's rows of one item or cluster, as it does after `select --goal "
            "estimate`, and a sequential comparison needs one chance for each. Compare without --sequential. "
            "Or, if just a few undrawn labels differ (draw_round 0, label_prob 1), remove those rows."
        )
    return chance


def _excess(n_labeled: int, chance: Floats) -> float:
    """How many standard errors the number of labels lies above what the chances lead one to expect."""
    return float((n_labeled - chance.sum()) / math.sqrt(chance @ (1 - chance) + 1))


def _or_quota(chance: Floats, labeled: Bools, task: Ints) -> Floats:
    """`chance`, unless the same number of labels for every task explains them better."""
    quota = chance_by_quota(task, int(labeled.sum()))
    found, due, variance = (np.bincount(task, it) for it in (labeled, quota, quota * (1 - quota)))
    # Counts that are far more even than chance leaves them need no further evidence.
    too_even = np.sum((found - due) ** 2) <= 0.1 * variance.sum()
    gain = log_likelihood(labeled, quota) - log_likelihood(labeled, chance)
    return quota if gain > (1e-6 if too_even else _QUOTA_EVIDENCE) else chance


def unit_chances(
    samples: Sequence[Sample], label_probs: Sequence[Floats | None], task: Ints
) -> Floats | None:
    """Each unit's chance of being labeled in all of `samples`, or None if that is the same for every unit.

    A table does not say whether whole units were drawn, single rows, or a quota from each unit's `task`, so
    the likeliest is taken.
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
    if label_probs[0] is None and np.ptp(task) and not labeled.all():
        chance = _or_quota(chance, labeled, task)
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


class _Cells(NamedTuple):
    """Disjoint sets of units: each of the `ranges`, within each of the `tasks` if there are any."""

    ranges: Sequence[str]
    tasks: Sequence[object]
    size: Floats
    found: Floats
    expected: Floats

    def name(self, cell: int) -> str:
        if not self.tasks:
            return self.ranges[cell]
        side, task = divmod(cell, len(self.tasks))
        return f"of task {self.tasks[task]} {self.ranges[side]}".strip()


def _partitions(
    traits: Mapping[str, Floats], task: Ints, tasks: Sequence[object], labeled: Bools, due: Floats
) -> tuple[list[_Cells], list[_Cells]]:
    """The tasks and the traits' ranges; then those ranges within tasks, where leanings may cancel overall."""

    def by_task(members: Bools | slice) -> Floats:
        own = task[members]
        return np.array([np.bincount(own, it, len(tasks)) for it in (None, labeled[members], due[members])])

    everywhere, drawn = by_task(slice(None)), np.flatnonzero(labeled)
    whole, within_tasks = [_Cells([""], tasks, *everywhere)], []
    for trait, values in traits.items():
        for words, members in cuts(values):
            ranges = [f"where {trait} is {negation}{words}" for negation in ("", "not ")]
            counts = np.array([[np.count_nonzero(members)], [members[drawn].sum()], [due @ members]])
            whole.append(_Cells(ranges, (), *counts))
            if len(tasks) > 1:
                inside = by_task(members)
                within_tasks.append(_Cells(ranges, tasks, *np.hstack([inside, everywhere - inside])))
    return whole, within_tasks


def check_labeling(
    subject: str,
    sample: Sample,
    traits: Mapping[str, Floats],
    task: Ints,
    tasks: Sequence[object],
    score_names: Sequence[str],
) -> None:
    """Refuse if labels are rarer or commoner than due on a task, a range of the `traits`, or both at once."""
    n_units, labeled = len(sample.mass), np.flatnonzero(sample.labeled)
    due = np.full(n_units, len(labeled) / n_units)
    if sample.label_prob is not None:
        due = given_count(sample.label_prob, len(labeled))
    whole, within_tasks = _partitions(
        traits if len(labeled) < n_units else {}, task, tasks, sample.labeled, due
    )
    bar = math.log(2 * sum(len(it.size) for it in whole) / _LEVEL)
    # The cells within tasks are many, and have a bar of their own so as not to blunt the other checks.
    finer_bar = bar + math.log(4 * len(tasks))
    for cells, cell_bar in [*zip(whole, repeat(bar)), *zip(within_tasks, repeat(finer_bar))]:
        surprises = surprise(cells.size, cells.found, cells.expected, n_units, len(labeled))
        together = joint_surprise(surprises, cells.size, cells.expected)
        if len(labeled) < n_units and max(surprises.max(), together) > cell_bar:
            worst = int(surprises.argmax())
            claim = "look uniform" if sample.label_prob is None else "follow their chances"
            raise InputError(
                f"The labels of {subject} do not {claim}: {cells.found[worst]:,.0f} of {len(labeled):,} are "
                f"on items {cells.name(worst)}, against about {cells.expected[worst]:,.0f} by chance. "
                f"{_REMEDY}"
            )

    known = ~np.isnan(sample.values)
    in_part = (sample.labeled & any_of(sample.unit, ~known))[sample.unit]
    if in_part.any():
        unit = renumbered(sample.unit[in_part])
        for name, scores in zip(score_names, sample.scores[in_part].T, strict=True):
            for words, members in cuts(scores):
                if surprise_within(unit, members, known[in_part]) > bar:
                    raise InputError(
                        f"The labels of {subject} do not look uniform: within an item or cluster, they "
                        f"depend on whether {name} is {words}. {_REMEDY}"
                    )
