"""The one general check: whether anything known about the rows predicts a yes or no, such as being labeled.

For each clue this is a score test. Its statistic is the sum, over the rows, of the clue times the surprise of
the row's answer, which is that answer less the chance that its stratum gives it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bools, Floats, Ints
from llmeval.sampling.series import Parts, totals

# The share of tables in which one use of the check finds something, though only chance is at work.
LEVEL = 0.005
Codes = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Clues:
    """One part's rows: each one's `answer`, and the `numbers` and `categories` that might predict it.

    Each `group`, such as a model, is tested on its own. Within one, rows are compared only with those of
    their `stratum`, such as a task. Rows of one `unit` may answer alike. `chance` is each row's relative
    chance of a yes, where that is known to differ. A number may be NaN.
    """

    answer: Bools
    group: Codes
    stratum: Codes
    unit: Codes
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    categories: Mapping[str, Codes] = field(default_factory=dict)
    chance: Floats | None = None


class Shape(NamedTuple):
    """The numbers of groups, of strata in each, and of each category's values."""

    groups: int
    strata: int
    levels: Mapping[str, int]


class Clue(NamedTuple):
    """In this `group`, a yes goes with a higher number or with this `level`; or, unless `positive`, a no."""

    group: int
    name: str
    level: int
    positive: bool


class _Usual(NamedTuple):
    """By group and stratum, the `rate` of a yes. By group and level, the clue's `mean`."""

    rate: Floats
    mean: Floats


class _Sums(NamedTuple):
    """By group and level: the `statistic`, the `squares` of the units' terms in it, and its variance if rows
    answered independently. By group: the squared surprises `of_units` and `of_rows`, and the `units`."""

    statistic: Floats
    squares: Floats
    by_chance: Floats
    of_units: Floats
    of_rows: Floats
    units: Floats


def telling_clues(
    parts: Parts[Clues], shape: Shape, names: Sequence[str], level: float = LEVEL
) -> list[Clue]:
    """Those of the named clues that predict the answer by more than chance explains."""
    parts = parts.kept()
    scores = {name: _z_scores(parts, shape, name) for name in names}
    found = []
    for name, z in scores.items():
        # Bonferroni's bound. The two values of a category are one test.
        tests = len(names) * shape.groups * (z.shape[1] if z.shape[1] > 2 else 1)
        beyond = abs(z) > -NormalDist().inv_cdf(level / 2 / tests)
        places = np.argwhere(beyond).tolist()
        found += [Clue(group, name, value, bool(z[group, value] > 0)) for group, value in places]
    return found


def _z_scores(parts: Parts[Clues], shape: Shape, name: str) -> Floats:
    """By group and level. A number has one level."""
    counted = parts.collect(partial(_counts, shape, name))
    yes, chances, total, rows = (np.sum(values, axis=0) for values in zip(*counted, strict=True))
    usual = _Usual(yes / chances.clip(1e-12), total / rows.clip(1))
    found = parts.collect(partial(_sums, shape, name, usual))
    sums = _Sums(*(np.sum(values, axis=0) for values in zip(*found, strict=True)))
    # The spread is taken around the units' mean, so that a few units which all agree can still show a clue.
    units = sums.units.clip(1)
    spread = (sums.squares - sums.statistic**2 / units) * units / (units - 1).clip(1)
    # That spread understates the variance where the units are few, or a rare value has had no yes at all.
    design_effect = (sums.of_units / sums.of_rows.clip(1e-12)).clip(1)
    variance = np.maximum(spread, sums.by_chance * design_effect)
    return np.asarray(np.where(variance > 1e-9, sums.statistic / np.sqrt(variance.clip(1e-9)), 0))


class _Known(NamedTuple):
    """The rows on which one clue is known. A category's `value` is 1, at its `level`."""

    answer: Floats
    chance: Floats
    group: Ints
    cell: Ints
    unit: Ints
    level: Ints
    value: Floats


def _known(shape: Shape, name: str, part: Clues) -> _Known:
    ones, group = np.ones(len(part.answer)), part.group.astype(np.int64)
    value, level = part.numbers.get(name, ones), part.categories.get(name, np.zeros_like(group))
    chance = ones if part.chance is None else part.chance
    columns = (1.0 * part.answer, chance, group, group * shape.strata + part.stratum, part.unit, level, value)
    rows: Any = ~np.isnan(value) if np.isnan(value).any() else slice(None)
    return _Known(*(column[rows] for column in columns))


def _by_level(shape: Shape, name: str, group: Ints, level: Ints, values: Floats) -> Floats:
    size = shape.levels.get(name, 1)
    return totals(group * size + level, values, shape.groups * size).reshape(shape.groups, size)


def _counts(shape: Shape, name: str, part: Clues) -> tuple[Floats, Floats, Floats, Floats]:
    rows, cells = _known(shape, name, part), shape.groups * shape.strata
    return (
        totals(rows.cell, rows.answer, cells),
        totals(rows.cell, rows.chance, cells),
        _by_level(shape, name, rows.group, rows.level, rows.value),
        np.bincount(rows.group, minlength=shape.groups)[:, None].astype(float),
    )


def _sums(shape: Shape, name: str, usual: _Usual, part: Clues) -> _Sums:
    rows, by_level = _known(shape, name, part), partial(_by_level, shape, name)
    expected = (usual.rate[rows.cell] * rows.chance).clip(max=1)
    surprise, spread = rows.answer - expected, expected * (1 - expected)

    def by_group(group: Ints, values: Floats) -> Floats:
        return totals(group, values, shape.groups)[:, None]

    # A unit's term is its sum of surprise * (clue - mean), and the square of that is expanded below.
    unit, first_of_unit = _numbered(rows.unit * shape.groups + rows.group)
    pair, first_of_pair = _numbered(unit * shape.levels.get(name, 1) + rows.level)
    of_unit, of_pair = totals(unit, surprise), totals(pair, surprise * rows.value)
    places = rows.group[first_of_pair], rows.level[first_of_pair]
    of_units, mean = by_group(rows.group[first_of_unit], of_unit**2), usual.mean
    cross = by_level(*places, of_pair * of_unit[unit[first_of_pair]])
    squares = by_level(*places, of_pair**2) - 2 * mean * cross + mean**2 * of_units
    centred = rows.value * (rows.value - 2 * mean[rows.group, rows.level])
    by_chance = by_level(rows.group, rows.level, spread * centred) + mean**2 * by_group(rows.group, spread)
    return _Sums(
        statistic=by_level(*places, of_pair),
        squares=squares,
        by_chance=by_chance,
        of_units=of_units,
        of_rows=by_group(rows.group, surprise**2),
        units=by_group(rows.group[first_of_unit], np.ones(len(first_of_unit))),
    )


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Each row's number among the distinct keys, and the first row with each."""
    _, first, number = np.unique(keys, return_index=True, return_inverse=True)
    return number, first
