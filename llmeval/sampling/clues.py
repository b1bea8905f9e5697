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


class _RowSums(NamedTuple):
    """By group and level: the `statistic`, and its variance if the rows answered independently."""

    statistic: Floats
    by_chance: Floats


class _UnitSums(NamedTuple):
    """By group and level, the `squares` of the units' terms in the statistic, and the `row_squares`.

    By group: the squared surprises `of_units` and `of_rows`, and the number of `units`.
    """

    squares: Floats
    row_squares: Floats
    of_units: Floats
    of_rows: Floats
    units: Floats


def telling_clues(
    parts: Parts[Clues], shape: Shape, names: Sequence[str], level: float = LEVEL
) -> list[Clue]:
    """Those of the named clues that predict the answer by more than chance explains."""
    parts, found = parts.kept(), []
    for name in names:
        # Bonferroni's bound. The two values of a category are one test.
        values = shape.levels.get(name, 1)
        tests = len(names) * shape.groups * (values if values > 2 else 1)
        limit = -NormalDist().inv_cdf(level / 2 / tests)
        z = _z_scores(parts, shape, name, limit)
        places = np.argwhere(abs(z) > limit).tolist()
        found += [Clue(group, name, value, bool(z[group, value] > 0)) for group, value in places]
    return found


def tell_together(parts: Parts[Clues], shape: Shape, name: str, level: float) -> bool:
    """Whether a category's values predict the answer together, though each may have too few rows to.

    This is Pearson's test. It needs answers that are far from rare.
    """
    from scipy.special import chdtrc

    z = _z_scores(parts, shape, name)
    return bool(z.any() and chdtrc(z.size, np.sum(z**2)) < level)


def _z_scores(parts: Parts[Clues], shape: Shape, name: str, limit: float = 0.0) -> Floats:
    """The z of each group and level, of which a number has one. If none can reach `limit`, upper bounds."""
    known = parts.map(partial(_known, shape, name)).kept()
    yes, chances, total, count = _added(known.collect(partial(_counts, shape, name)))
    usual = _Usual(yes / chances.clip(1e-12), total / count.clip(1))
    rows = _RowSums(*_added(known.collect(partial(_row_sums, shape, name, usual))))

    def z_with(variance: Floats) -> Floats:
        return np.asarray(np.where(variance > 1e-9, rows.statistic / np.sqrt(variance.clip(1e-9)), 0))

    # Units only add to the variance, so most tables are spared the work of adding those up.
    if abs(z_with(rows.by_chance)).max(initial=0) <= limit:
        return z_with(rows.by_chance)
    sums = _UnitSums(*_added(known.collect(partial(_unit_sums, shape, name, usual))))
    # The spread is taken around the units' mean, so that a few units which all agree can still show a clue.
    units = sums.units.clip(1)
    spread = (sums.squares - rows.statistic**2 / units) * units / (units - 1).clip(1)
    if name not in shape.levels:
        # The rows' own squares grow with a true effect, so a number takes their expectation. A category keeps
        # them, or one yes on a rare value would look like a clue.
        spread += rows.by_chance - sums.row_squares
    # That spread understates the variance where the units are few, or a rare value has had no yes at all.
    design_effect = (sums.of_units / sums.of_rows.clip(1e-12)).clip(1)
    return z_with(np.maximum(spread, rows.by_chance * design_effect))


def _added(of_parts: Sequence[Sequence[Floats]]) -> list[Floats]:
    return [np.sum(values, axis=0) for values in zip(*of_parts, strict=True)]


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


def _by_group(shape: Shape, group: Ints, values: Floats) -> Floats:
    return totals(group, values, shape.groups)[:, None]


def _counts(shape: Shape, name: str, rows: _Known) -> tuple[Floats, Floats, Floats, Floats]:
    cells = shape.groups * shape.strata
    return (
        totals(rows.cell, rows.answer, cells),
        totals(rows.cell, rows.chance, cells),
        _by_level(shape, name, rows.group, rows.level, rows.value),
        np.bincount(rows.group, minlength=shape.groups)[:, None].astype(float),
    )


def _expected(usual: _Usual, rows: _Known) -> Floats:
    return np.asarray((usual.rate[rows.cell] * rows.chance).clip(max=1))


def _row_sums(shape: Shape, name: str, usual: _Usual, rows: _Known) -> _RowSums:
    by_level, expected = partial(_by_level, shape, name, rows.group, rows.level), _expected(usual, rows)
    variance = expected * (1 - expected)
    # The sum of variance * (clue - mean)², with the square expanded, since a category is 0 at other levels.
    centred = rows.value * (rows.value - 2 * usual.mean[rows.group, rows.level])
    by_chance = by_level(variance * centred) + usual.mean**2 * _by_group(shape, rows.group, variance)
    return _RowSums(by_level((rows.answer - expected) * rows.value), by_chance)


def _unit_sums(shape: Shape, name: str, usual: _Usual, rows: _Known) -> _UnitSums:
    surprise = rows.answer - _expected(usual, rows)
    unit, first_of_unit = _numbered(rows.unit * shape.groups + rows.group)
    pair, first_of_pair = _numbered(unit * shape.levels.get(name, 1) + rows.level)
    of_unit, of_pair = totals(unit, surprise), totals(pair, surprise * rows.value)
    by_level = partial(_by_level, shape, name, rows.group[first_of_pair], rows.level[first_of_pair])
    of_units = _by_group(shape, rows.group[first_of_unit], of_unit**2)
    # A unit's term is its sum of surprise * (clue - mean), and the square of that is expanded too.
    cross = by_level(of_pair * of_unit[unit[first_of_pair]])
    row_terms = surprise * (rows.value - usual.mean[rows.group, rows.level])
    return _UnitSums(
        squares=by_level(of_pair**2) - 2 * usual.mean * cross + usual.mean**2 * of_units,
        row_squares=_by_level(shape, name, rows.group, rows.level, row_terms**2),
        of_units=of_units,
        of_rows=_by_group(shape, rows.group, surprise**2),
        units=_by_group(shape, rows.group[first_of_unit], np.ones(len(first_of_unit))),
    )


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Each row's number among the distinct keys, and the first row with each."""
    _, first, number = np.unique(keys, return_index=True, return_inverse=True)
    return number, first
