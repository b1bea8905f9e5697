"""The things that people choose rows to label by, each cut into cells in which rows can be counted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.sampling.series import Column, Rows, correlation, totals

_MOST_EDGES = 256
_UNIT_SIZE = "the sizes of items or clusters"
POSITION = "the position in the file"
_Reader = Callable[[Rows], Floats]


@dataclass(frozen=True)
class Axis:
    """Its cells are: below the first edge, on it, between it and the next, ..., and missing.

    `place` is 1 for the score that says most about the label, and grows as an axis matters less. With
    `quota`, a fixed number of labels a unit would make the rate proportional to the axis's value.
    """

    column: Column
    read: _Reader
    edges: Floats
    place: float
    quota: bool

    @property
    def size(self) -> int:
        return 2 * len(self.edges) + 2

    @property
    def nearest_edges(self) -> Floats:
        """For each cell, the edge at or next above it; past the last edge, that one."""
        return self.edges.take(np.arange(self.size) // 2, mode="clip")

    def cells(self, values: Floats) -> Ints:
        below = np.searchsorted(self.edges, values)
        cells = 2 * below + (np.append(self.edges, np.inf)[below] == values)
        return np.where(np.isnan(values), self.size - 1, cells)

    def count(self, values: Floats, weights: Floats | None) -> Floats:
        if weights is not None:
            return totals(self.cells(values), weights, self.size)
        ordered = values if (values[1:] >= values[:-1]).all() else np.sort(values)
        through = np.empty(self.size + 1)
        through[0], through[-2], through[-1] = 0, ordered.searchsorted(np.nan), len(values)
        below = ordered.searchsorted(self.edges, "left")
        tied = len(values) and (ordered.take(below, mode="clip") == self.edges).any()
        through[1:-2:2], through[2:-2:2] = below, ordered.searchsorted(self.edges, "right") if tied else below
        return through[1:] - through[:-1]

    def describe(self, cell: int) -> str:
        name, edge = self.column.name, cell // 2
        if cell == self.size - 1:
            return f"no score from {name}" if self.column.kind == "judge" else f"no {name}"
        if self.column.kind == "category":
            return f"{name} {self.column.levels[edge]!r}"
        ends = {"above": self.edges[:edge][-1:], "below": self.edges[edge : edge + 1]}
        if name == _UNIT_SIZE:  # the axis holds 1 / size
            name, ends = (
                "an item or cluster of size",
                {"above": 1 / ends["below"], "below": 1 / ends["above"]},
            )
        limits = [f"{side} {value:.4g}" for side, values in ends.items() for value in values]
        return f"{name} {' and '.join(limits) or 'present'}"


def find_axes(columns: Sequence[Column], core: Rows, labeled: Ints) -> list[Axis]:
    known = core[labeled]
    scores = [index for index, column in enumerate(columns) if column.kind in ("judge", "gap")]
    links = abs(np.nan_to_num([correlation(known.x[:, at], known.labels, known.weights) for at in scores]))
    places = {index: 1 + int((links > link + 1e-9).sum()) for index, link in zip(scores, links, strict=True)}
    found: list[tuple[Column, _Reader, float, bool]] = [
        (column, partial(_column, index), places.get(index, _place(column)), False)
        for index, column in enumerate(columns)
    ]
    scored = sorted((at for at in scores if not np.isnan(known.x[:, at]).all()), key=places.__getitem__)
    return [
        Axis(column, read, _edges(column, read(core)[labeled]), place, quota)
        for column, read, place, quota in [*found, *_derived(columns, scored, core, known)]
    ]


def _place(column: Column) -> float:
    return 1 if column.chose else 1.5 if column.predicts else 3


def _derived(
    columns: Sequence[Column], scored: list[int], core: Rows, known: Rows
) -> Iterator[tuple[Column, _Reader, float, bool]]:
    judges = [index for index in scored if columns[index].kind == "judge"]
    if len(judges) > 1:
        scores = known.x[:, judges]
        constant = np.nanmin(scores, axis=0) == np.nanmax(scores, axis=0)
        scale = np.where(constant, 1, np.nanstd(scores, axis=0))
        spread = partial(_spread, judges, np.nanmean(scores, axis=0), scale)
        yield Column("the disagreement between scores", "number"), spread, 1.5, False
    for index, column in enumerate(columns):
        if scored and column.kind == "category":
            score, middle = columns[scored[0]].name, float(np.nanmean(known.x[:, scored[0]]))
            levels = tuple(f"{level}, {half}" for level in column.levels for half in ("low", "high"))
            crossed = partial(_crossed, index, scored[0], middle + 1e-9 * abs(middle))
            yield Column(f"{column.name} and {score}", "category", levels), crossed, 3, False
    if known.place is not None:
        yield Column(POSITION, "number"), lambda rows: rows.places.astype(float), 3, False
    if known.weight is not None:
        yield Column("weight", "number"), lambda rows: rows.weights, 1.5, True
    if core.unit is not None and np.bincount(core.unit).max() > 1:
        yield Column(_UNIT_SIZE, "number"), _share_of_unit, 1.5, True


def _column(index: int, rows: Rows) -> Floats:
    return rows.x[:, index]


def _spread(judges: list[int], centre: Floats, scale: Floats, rows: Rows) -> Floats:
    scaled = (rows.x[:, judges] - centre) / scale
    spread: Floats = np.fmax.reduce(scaled, axis=1) - np.fmin.reduce(scaled, axis=1)
    return spread.round(9)


def _crossed(category: int, score: int, middle: float, rows: Rows) -> Floats:
    return 2 * rows.x[:, category] + (rows.x[:, score] > middle)


def _share_of_unit(rows: Rows) -> Floats:
    shares: Floats = 1 / np.bincount(rows.units)[rows.units]
    return shares


def _edges(column: Column, values: Floats) -> Floats:
    if column.kind == "category":
        return np.arange(len(column.levels), dtype=float)
    edges = np.unique(values[~np.isnan(values)])
    if len(edges) <= _MOST_EDGES:
        return edges
    widest = np.argsort(np.diff(edges), kind="stable")[-16:]
    spaced = np.linspace(0, len(edges) - 1, _MOST_EDGES).astype(int)
    thinned: Floats = edges[np.unique(np.concatenate([spaced, widest, widest + 1]))]
    return thinned
