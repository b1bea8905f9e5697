"""Each independent unit's chance of holding a label, which a sequential test needs in place of its rows'."""

import math
from collections.abc import Sequence

import numpy as np

from llmeval.arrays import Bools, Floats
from llmeval.errors import InputError
from llmeval.sampling.chances import Chances
from llmeval.sampling.series import Rows, totals

# Standard errors by which the number of labels must fall short of the recorded chances to mean an unfinished
# sheet, and exceed them to mean that rows were removed.
_SHORTFALL, _SURPLUS = 2.5, 4.5
_NEARLY_CERTAIN = 0.99


def labeled_units(rows: Rows) -> Bools:
    return np.bincount(rows.units, ~np.isnan(rows.labels)) > 0


def partly_labeled_units(rows: Rows) -> Bools:
    return labeled_units(rows) & (np.bincount(rows.units, np.isnan(rows.labels)) > 0)


def varies_within(rows: Rows, values: Floats) -> Bools:
    """By unit, whether its rows differ in `values`."""
    return np.bincount(rows.units, ~np.isclose(values, _unit_means(rows, values)[rows.units])) > 0


def _unit_means(rows: Rows, values: Floats) -> Floats:
    return totals(rows.units, values) / np.bincount(rows.units)


def unit_chances(models: Sequence[tuple[Rows, Chances]]) -> Floats | None:
    """Each unit's chance of being labeled for all of `models`, or None if that is the same for every unit.

    A table does not say whether whole units were drawn, or single rows, or a row of each unit in turn; nor
    whether two models' rows were drawn together. So the likeliest is taken.
    """
    labeled = np.logical_and.reduce([labeled_units(rows) for rows, _ in models])
    whole, by_row = zip(*(_whole_and_by_row(*model) for model in models), strict=True)
    n_labeled = int(labeled.sum())

    def excess(chance: Floats) -> float:
        return float((n_labeled - chance.sum()) / math.sqrt(chance @ (1 - chance) + 1))

    def log_likelihood(chance: Floats) -> float:
        return float(np.log(np.where(labeled, chance, 1 - chance).clip(1e-9)).sum())

    # Too few labels mean that part of a sheet is unfilled, which thins all chances alike.
    options = [np.min(whole, axis=0), np.min(by_row, axis=0), np.prod(by_row, axis=0)]
    if all(chances.recorded is not None and partly_labeled_units(rows).any() for rows, chances in models):
        in_turn = [np.bincount(rows.units, chances.recorded).clip(max=1) for rows, chances in models]
        options.append(np.min(in_turn, axis=0))
    options = [
        option * n_labeled / option.sum() if excess(option) < -_SHORTFALL else option for option in options
    ]
    chance: Floats = max(options, key=log_likelihood)
    if np.ptp(chance) < 1e-12:
        return None
    if models[0][1].recorded is not None and excess(chance) > _SURPLUS:
        raise InputError(
            f"{n_labeled:,} items are labeled, but label_prob adds up to about {chance.sum():,.0f}. Keep "
            "every unlabeled row in the table, and remove labels that were not drawn by those chances."
        )
    # A certain unit is a block of its own, so the unlabeled ones need some label that was left to chance.
    certain = chance >= 1
    if (certain & ~labeled).any() or (not labeled.all() and certain[labeled].all()):
        chance = chance * _NEARLY_CERTAIN
    return chance


def _whole_and_by_row(rows: Rows, chances: Chances) -> tuple[Floats, Floats]:
    """The units' chances if each was drawn whole, and if its rows were drawn one by one."""
    labeled, in_part = labeled_units(rows), partly_labeled_units(rows)
    if chances.recorded is not None and varies_within(rows, chances.recorded).any():
        raise InputError(
            "label_prob differs among a model's rows of one item or cluster, as it does after `select --goal "
            "estimate`, and a sequential comparison needs one chance for each. Compare without --sequential."
        )
    size = np.bincount(rows.units)
    if chances.recorded is not None and not chances.uneven:
        whole = _unit_means(rows, chances.recorded)
        return whole, 1 - (1 - whole) ** size if in_part.any() else whole
    rate = chances.fitted if chances.uneven and chances.fitted is not None else np.ones(len(rows))
    if chances.beyond_doubt and (in_part & varies_within(rows, rate)).any():
        raise InputError(
            f"Within an item or cluster, the labels are spread unevenly over {chances.axes}, which a "
            "sequential comparison cannot weigh. Label whole items, or compare without --sequential."
        )
    rate = _unit_means(rows, rate)
    whole = (rate * labeled.sum() / rate.sum()).clip(max=1)
    if labeled.all() or not in_part.any():
        return (np.ones(len(size)),) * 2 if labeled.all() else (whole, whole)
    return whole, _at_least_one(rate * size, int(labeled.sum()))


def _at_least_one(exposure: Floats, n_labeled: int) -> Floats:
    """1 - exp(-rate * exposure), at the rate that leads one to expect `n_labeled` units with a label."""
    from scipy.optimize import brentq

    rate = brentq(lambda rate: -np.expm1(-rate * exposure).sum() - n_labeled, 0, 50 / exposure.min())
    return -np.expm1(-rate * exposure)
