"""Find out how the labeled rows were chosen, and weight them to stand for all rows.

Each round counts, along every axis, the labels that the rates found so far would lead one to expect. The axis
on which the real labels stray furthest, by more than chance, is cut into ranges that each get a rate.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.axes import Axis, find_axes
from llmeval.sampling.series import Rows, Series

_ROUNDS = 4
# Twice the log-likelihood ratio that a cut must reach; uniform labels reach it on about one score in ten.
_EVIDENCE = 8.0
_LEAST_LABELS = 2
_DECILE_PAIRS = (np.array(np.triu_indices(9, 1)) + 1) / 10
_SIZEABLE_SHARE = 0.02
_GAP_CHANCE = 1e-5
_LOCAL_GAP_CHANCE = 1e-3
_NEIGHBOURS = 15

_Factors = Sequence[tuple[Axis, Floats]]


def labeling_rates(series: Series, labeled: Ints, units: int) -> tuple[Floats | None, list[str]]:
    """Each core row's relative chance of a label (None: equal), and the axes that it varies along."""
    core = series.core
    axes, recorded = find_axes(series.columns, core, labeled), core[labeled].label_prob
    # Labels in one unit are not independent evidence of selection.
    per_label, worth = units / len(labeled), np.ones(len(labeled))
    everywhere = recorded is not None and _recorded_everywhere(series)
    if recorded is not None and not everywhere:
        # The chances cannot say how many labels to expect, so they weight the labels instead.
        worth = (1 / recorded).sum() / (1 / recorded**2).sum() / recorded
    observed = [axis.count(axis.read(core)[labeled], per_label * worth) for axis in axes]
    factors: list[tuple[Axis, Floats]] = []
    for _ in range(_ROUNDS if len(axes) > 1 else len(axes)):
        counts = series.collect(partial(_expected_counts, axes, factors, everywhere))
        expected = list(map(_as_labels, axes, observed, zip(*counts, strict=True)))
        if not factors:
            for axis, seen, due in zip(axes, observed, expected, strict=True):
                _refuse_gaps(axis, seen, due, len(axes))
        found = [_best_rates(*cells, per_label) for cells in zip(axes, observed, expected, strict=True)]
        best = max(range(len(axes)), key=lambda index: round(found[index][0], 6))
        if found[best][0] <= 0:
            break
        factors.append((axes[best], found[best][1]))
    names = list(dict.fromkeys(axis.column.name for axis, _ in factors))
    return _chances(factors, core, core.label_prob), names


def _as_labels(axis: Axis, observed: Floats, counts: Sequence[Floats]) -> Floats:
    expected: Floats = np.sum(counts, axis=0)
    if axis.column.predicts or axis.column.kind != "number":
        return expected * float(observed.sum() / expected.sum())
    # An item that other models lack has no gap to theirs, which says nothing about its own score.
    return np.append(expected[:-1] * observed[:-1].sum() / (expected[:-1].sum() or 1), observed[-1])


def _recorded_everywhere(series: Series) -> bool:
    def tally(rows: Rows) -> list[int]:
        chance = np.full(len(rows), np.nan) if rows.label_prob is None else rows.label_prob
        return [len(rows), int((chance == 0).sum()), int(np.isnan(chance).sum())]

    size, never, blank = np.sum(series.collect(tally), axis=0)
    if never >= _SIZEABLE_SHARE * size:
        raise InputError(
            f"{never / size:.0%} of the rows have a label_prob of 0, so no label speaks for them. Give them "
            "a chance and label some; or, if the chance is only unknown, leave those cells empty."
        )
    return not blank


def _chances(factors: _Factors, rows: Rows, chance: Floats | None) -> Floats | None:
    for axis, rates in factors:
        rate = rates[axis.cells(axis.read(rows))]
        chance = rate if chance is None else chance * rate
    return chance


def _expected_counts(axes: Sequence[Axis], factors: _Factors, recorded: bool, rows: Rows) -> list[Floats]:
    chance = _chances(factors, rows, rows.label_prob if recorded else None)
    return [axis.count(axis.read(rows), chance) for axis in axes]


def _gap(axis: Axis, observed: Floats, expected: Floats, axis_count: int) -> int | None:
    """The cell that is too large to be without a label by chance, if there is one."""
    shares = np.where(observed == 0, expected, 0) / expected.sum()
    cell, tries = int(shares.argmax()), axis_count * np.count_nonzero(shares)
    if shares[cell] < _SIZEABLE_SHARE or tries * (1 - shares[cell]) ** observed.sum() > _GAP_CHANCE:
        return None
    if axis.column.kind != "category" and cell < axis.size - 1:
        # Where labels are sparse anyway, a wide gap is no sign that its rows could not be drawn.
        for side in (np.arange(cell)[::-1], np.arange(cell + 1, axis.size - 1)):
            near = side[: np.searchsorted(observed[side].cumsum(), _NEIGHBOURS) + 1]
            labels, room = observed[near].sum(), expected[near].sum()
            if labels > 2 and tries * (room / (room + expected[cell])) ** labels > _LOCAL_GAP_CHANCE:
                return None
    return cell


def _refuse_gaps(axis: Axis, observed: Floats, expected: Floats, axis_count: int) -> None:
    cell = _gap(axis, observed, expected, axis_count)
    if cell is None:
        return
    if axis.quota:
        # A draw of whole clusters is not expected to meet the few that hold many rows.
        by_unit = observed * axis.nearest_edges
        by_unit *= observed.sum() / by_unit.sum()
        if _gap(axis, by_unit, expected * axis.nearest_edges, axis_count) is None:
            return
    share = expected[cell] / expected.sum()
    remedy = "Label some of those rows, drawn at random."
    if axis.column.kind == "judge" and (cell == axis.size - 1 or not len(axis.edges)):
        remedy += " Or have that judge score labeled and unlabeled rows alike, or remove its column."
    raise InputError(
        f"No row with {axis.describe(cell)} has a label, though {share:.0%} of the labels would "
        f"be expected there. {remedy}"
    )


def _best_rates(axis: Axis, observed: Floats, expected: Floats, per_label: float) -> tuple[float, Floats]:
    """The likeliest account of the labels along this axis: (its evidence beyond chance, rate by cell)."""
    bar = _EVIDENCE + 4 * math.log(axis.place)
    used = np.flatnonzero(expected > 0)
    if axis.column.kind == "category":
        # Any levels look different once they are sorted by their rate, so that order needs more evidence.
        by_rate = used[np.argsort((observed[used] / expected[used]).round(9), kind="stable")]
        by_size = used[np.argsort(expected[used].round(9), kind="stable")]
        accounts = [
            _steps(observed, expected, by_rate, bar + len(used) - 2, per_label),
            _steps(observed, expected, by_size, bar + 2, per_label),
            _quota(observed, expected, 1 / np.where(expected > 0, expected, 1), bar / 2),
        ]
    else:
        accounts = [_steps(observed, expected, used, bar, per_label)]
    if axis.quota:
        accounts.append(_quota(observed, expected, axis.nearest_edges, bar / 2))
    return max(accounts, key=lambda account: account[0])


def _quota(observed: Floats, expected: Floats, rates: Floats, bar: float) -> tuple[float, Floats]:
    """The same number of labels for every task, item or cluster. It fits nothing, so needs less evidence."""
    rates = rates * expected.sum() / (rates @ expected)
    return float(2 * observed @ np.log(rates)) - bar, rates


def _steps(
    observed: Floats, expected: Floats, order: Ints, bar: float, per_label: float
) -> tuple[float, Floats]:
    """Cut the cells in two, again and again, while the two sides' rates differ."""
    orders, rates, evidence = [order], np.ones(len(observed)), 0.0
    while orders:
        cells = orders.pop()
        gain, inside = _best_cut(observed[cells], expected[cells], _LEAST_LABELS * per_label)
        if gain > bar:
            evidence += gain - bar
            orders += [cells[inside], np.delete(cells, inside)]
        else:
            # Up to one label more on each count keeps a very few rows from taking a huge weight.
            seen = observed[cells].sum()
            added = np.clip((8 * per_label - seen) / 6, 0, per_label)
            rates[cells] = (seen + added) / (expected[cells].sum() + added)
    return evidence, rates


def _best_cut(observed: Floats, expected: Floats, least: float) -> tuple[float, slice]:
    """The run of cells whose rate differs most from the others': one at an end, or one between deciles."""
    seen, due = observed.cumsum(), expected.cumsum()
    total = seen[-1]
    due *= total / due[-1]
    firsts, lasts = due.searchsorted(_DECILE_PAIRS * total)
    inside = np.concatenate([seen, seen[lasts] - seen[firsts]])
    allowed = np.flatnonzero(abs(inside - total / 2) < total / 2 - least + 1e-9)
    if not len(allowed):
        return 0.0, slice(0)
    inside, due_inside = inside[allowed], np.concatenate([due, due[lasts] - due[firsts]])[allowed]
    outside = total - inside
    gains = 2 * (inside * np.log(inside / due_inside) + outside * np.log(outside / (total - due_inside)))
    # A run in the middle has two free ends, so chance gives it more.
    gains -= 3.0 * (allowed >= len(seen))
    best = allowed[gains.argmax()]
    pair = best - len(seen)
    return float(gains.max()), slice(best + 1) if pair < 0 else slice(firsts[pair] + 1, lasts[pair] + 1)
