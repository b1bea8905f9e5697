"""Find out how the labeled rows were chosen, and weight them to stand for all rows.

Each round counts, along every predictor, the labels that the rates found so far would lead one to expect.
The predictor on which the real labels stray furthest, by more than chance, is cut into ranges that each
get a rate of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.stats.diagnostics import correlation
from llmeval.stats.series import Column, Rows, Series, totals

_ROUNDS = 4
_MOST_EDGES = 256
# Twice the log-likelihood ratio that a cut must reach; uniform labels reach it on about one score in ten.
_EVIDENCE = 8.0
_LEAST_LABELS = 2
_DECILE_PAIRS = (np.array(np.triu_indices(9, 1)) + 1) / 10
_SIZEABLE_SHARE = 0.02
_GAP_CHANCE = 1e-5
_LOCAL_GAP_CHANCE = 1e-3
_NEIGHBOURS = 15


@dataclass(frozen=True)
class _Axis:
    """Cells along one predictor: below the first edge, on it, between it and the next, ..., and missing."""

    index: int
    column: Column
    edges: Floats

    @property
    def size(self) -> int:
        return 2 * len(self.edges) + 2

    def cells(self, values: Floats) -> Ints:
        below = np.searchsorted(self.edges, values)
        cells = 2 * below + (np.append(self.edges, np.inf)[below] == values)
        return np.where(np.isnan(values), self.size - 1, cells)

    def count(self, values: Floats, weights: Floats | None) -> Floats:
        if weights is not None:
            return totals(self.cells(values), weights, self.size)
        ordered = values if (values[1:] >= values[:-1]).all() else np.sort(values)
        through = np.empty(self.size + 1)
        through[0], through[-2], through[-1] = 0, np.searchsorted(ordered, np.nan), len(values)
        through[1:-2:2] = np.searchsorted(ordered, self.edges, "left")
        through[2:-2:2] = np.searchsorted(ordered, self.edges, "right")
        return np.diff(through)

    def describe(self, cell: int) -> str:
        name, edge = self.column.name, cell // 2
        if cell == self.size - 1:
            return f"no {name} score" if self.column.kind == "judge" else f"no {name}"
        if self.column.kind == "category":
            return f"{name} {self.column.levels[edge]!r}"
        limits = [f"above {self.edges[edge - 1]:.4g}"] if edge else []
        limits += [f"below {self.edges[edge]:.4g}"] if edge < len(self.edges) else []
        return f"{name} {' and '.join(limits) or 'present'}"


class _Predictors:
    """The series' columns, and what else people choose rows by: judges that disagree, and row weights."""

    def __init__(self, columns: Sequence[Column], labeled: Rows) -> None:
        self.columns, self._derived = list(columns), len(columns)
        judges = [index for index, column in enumerate(columns) if column.kind == "judge"]
        self._judges = [index for index in judges if not np.isnan(labeled.x[:, index]).all()]
        if len(self._judges) > 1:
            scores = labeled.x[:, self._judges]
            self._centre, self._scale = np.nanmean(scores, axis=0), np.nanstd(scores, axis=0)
            self._scale[np.nanmin(scores, axis=0) == np.nanmax(scores, axis=0)] = 1
            self.columns.append(Column("disagreement between judges", "number"))
        if labeled.weight is not None:
            self.columns.append(Column("weight", "number"))

    def values(self, rows: Rows, index: int) -> Floats:
        if index < self._derived:
            return rows.x[:, index]
        if index > self._derived or len(self._judges) < 2:
            return rows.weights
        scaled = (rows.x[:, self._judges] - self._centre) / self._scale
        spread: Floats = np.fmax.reduce(scaled, axis=1) - np.fmin.reduce(scaled, axis=1)
        return spread.round(9)


_Factors = Sequence[tuple[_Axis, Floats]]


def labeling_rates(series: Series, labeled: Rows, units: int) -> tuple[Floats | None, list[str]]:
    """Each labeled row's relative chance of a label (None: equal), and the predictors that it varies with."""
    predictors = _Predictors(series.columns, labeled)
    axes = [
        _Axis(index, column, _edges(column, predictors.values(labeled, index)))
        for index, column in enumerate(predictors.columns)
    ]
    # Labels in one unit are not independent evidence of selection.
    independence = units / len(labeled)
    observed = [independence * axis.count(predictors.values(labeled, axis.index), None) for axis in axes]
    bars = _bars(predictors, labeled)
    factors: list[tuple[_Axis, Floats]] = []
    for _ in range(min(_ROUNDS, len(axes))):
        counts = series.collect(partial(_expected_counts, predictors, axes, factors))
        expected = [np.sum(parts, axis=0) for parts in zip(*counts, strict=True)]
        if np.isnan(expected[0]).any():  # label_prob is recorded for the labeled rows only
            break
        expected = [count * units / count.sum() for count in expected]
        if not factors:
            for axis, seen, due in zip(axes, observed, expected, strict=True):
                _refuse_gaps(axis, seen, due, len(axes))
        found = [_rates(*cells, independence) for cells in zip(axes, observed, expected, bars, strict=True)]
        best = max(range(len(axes)), key=lambda index: found[index][0])
        if found[best][0] == 0:
            break
        factors.append((axes[best], found[best][1]))
    return _chances(predictors, factors, labeled), list(
        dict.fromkeys(axis.column.name for axis, _ in factors)
    )


def _bars(predictors: _Predictors, labeled: Rows) -> Floats:
    """The evidence that a cut must reach on each predictor: more, the less its score says about the label."""
    places = np.full(len(predictors.columns), 1.5)
    scores = [index for index, column in enumerate(predictors.columns) if column.kind in ("judge", "gap")]
    links = np.nan_to_num(
        [correlation(labeled.x[:, index], labeled.labels, labeled.weights) for index in scores]
    )
    places[scores] = 1 + (abs(links)[:, None] < abs(links) - 1e-9).sum(axis=1)
    bars: Floats = _EVIDENCE + 4 * np.log(places)
    return bars


def _edges(column: Column, values: Floats) -> Floats:
    if column.kind == "category":
        return np.arange(len(column.levels), dtype=float)
    edges = np.unique(values[~np.isnan(values)])
    if len(edges) <= _MOST_EDGES:
        return edges
    widest = np.argsort(np.diff(edges), kind="stable")[-16:]
    spaced = np.linspace(0, len(edges) - 1, _MOST_EDGES).astype(int)
    return edges[np.unique(np.concatenate([spaced, widest, widest + 1]))]


def _chances(predictors: _Predictors, factors: _Factors, rows: Rows) -> Floats | None:
    chance = rows.label_prob
    for axis, rates in factors:
        rate = rates[axis.cells(predictors.values(rows, axis.index))]
        chance = rate if chance is None else chance * rate
    return chance


def _expected_counts(
    predictors: _Predictors, axes: Sequence[_Axis], factors: _Factors, rows: Rows
) -> list[Floats]:
    chance = _chances(predictors, factors, rows)
    return [axis.count(predictors.values(rows, axis.index), chance) for axis in axes]


def _refuse_gaps(axis: _Axis, observed: Floats, expected: Floats, axis_count: int) -> None:
    shares = np.where(observed == 0, expected, 0) / expected.sum()
    cell, tries = int(shares.argmax()), axis_count * np.count_nonzero(shares)
    if shares[cell] < _SIZEABLE_SHARE or tries * (1 - shares[cell]) ** observed.sum() > _GAP_CHANCE:
        return
    if axis.column.kind != "category" and cell < axis.size - 1:
        # Where labels are sparse anyway, a wide gap is no sign that its rows could not be drawn.
        for side in (np.arange(cell)[::-1], np.arange(cell + 1, axis.size - 1)):
            near = side[: np.searchsorted(observed[side].cumsum(), _NEIGHBOURS) + 1]
            labels, room = observed[near].sum(), expected[near].sum()
            if labels > 2 and tries * (room / (room + expected[cell])) ** labels > _LOCAL_GAP_CHANCE:
                return
    raise InputError(
        f"No row with {axis.describe(cell)} has a label, though {shares[cell]:.0%} of the labels would "
        "be expected there. Label some of those rows, drawn at random."
    )


def _rates(
    axis: _Axis, observed: Floats, expected: Floats, bar: float, per_label: float
) -> tuple[float, Floats]:
    """Cut the cells in two, again and again, while the two sides' rates differ: (evidence, rate by cell)."""
    used = np.flatnonzero(expected > 0)
    ratio = observed / np.maximum(expected, 1e-300)
    orders = [used]
    if axis.column.kind == "category":
        orders = [used[np.argsort(ratio[used], kind="stable")]]
        bar += len(used) - 2
    rates, evidence = np.ones(axis.size), 0.0
    while orders:
        cells = orders.pop()
        gain, inside = _best_cut(observed[cells], expected[cells], _LEAST_LABELS * per_label)
        if gain > bar:
            evidence += gain - bar
            orders += [cells[inside], np.delete(cells, inside)]
        else:
            # One label more on each count keeps a few rows from taking a huge weight.
            rates[cells] = (observed[cells].sum() + per_label) / (expected[cells].sum() + per_label)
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
