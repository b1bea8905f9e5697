"""The data behind one mean: a few labeled rows at hand, and any number of unlabeled ones in parts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bools, Floats, Ints

Part = TypeVar("Part")
Result = TypeVar("Result")
_MOST_LEVELS = 60
# What a row shows of the noise between tries: the number of its `sample`; a `deviation` whose square
# estimates its label's variance, or NaN; and the share of the label's range that one sample can `sway`.
TRIES = np.dtype([("sample", np.int64), ("deviation", float), ("sway", float)])


class Parts(Generic[Part]):
    """Pieces of data that are worked on separately. A subclass may keep them on other machines."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    def map(self, work: Callable[[Part], Result]) -> "Parts[Result]":
        return Parts(self.collect(work))

    def kept(self) -> "Parts[Part]":
        """The same parts, held in memory: a subclass may otherwise make them anew for each use."""
        return self

    def collect(self, work: Callable[[Part], Result]) -> list[Result]:
        return [work(part) for part in self._parts]


@dataclass(frozen=True)
class Column:
    """A predictor of the label. A category holds indices into `levels`; a gap is one score less another.

    Those that do not predict come last, and serve only to check how the labels were chosen. The `rare`
    levels share one prediction. A column that probably `chose` the labels needs less evidence.
    """

    name: str
    kind: Literal["judge", "gap", "number", "category"] = "judge"
    levels: tuple[str, ...] = ()
    predicts: bool = True
    rare: tuple[int, ...] = ()
    chose: bool = False


@dataclass(frozen=True)
class Rows:
    """Rows as arrays: `x` has one column per predictor, NaN where a score is missing.

    Rows that share a `unit` are one draw, and `place` gives their order in the file. None stands for: no
    labels, a unit per row, equal weights, no recorded probabilities, no meaningful order. `tries`, of
    the type TRIES, are there only if the question is about fresh tries of the same items.
    """

    x: Floats
    label: Floats | None = None
    unit: Ints | None = None
    weight: Floats | None = None
    label_prob: Floats | None = None
    place: NDArray[Any] | None = None
    tries: NDArray[np.void] | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Rows":
        arrays: list[Any] = [None if array is None else array[chosen] for array in vars(self).values()]
        return Rows(*arrays)

    @property
    def labels(self) -> Floats:
        return np.full(len(self), np.nan) if self.label is None else self.label

    @property
    def units(self) -> Ints:
        return np.arange(len(self)) if self.unit is None else self.unit

    @property
    def places(self) -> NDArray[Any]:
        return np.zeros(len(self)) if self.place is None else self.place

    @property
    def n_units(self) -> int:
        return len(self) if self.unit is None else int(np.count_nonzero(np.bincount(self.unit)))

    @property
    def weights(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight

    def by_unit(self, values: Floats, size: int = 0) -> Floats:
        """The sum of `values` in each unit."""
        return values if self.unit is None else totals(self.unit, values, size)


@dataclass(frozen=True)
class Series:
    """`core` holds every unit that has a label; `rest` holds the others, each whole within one part.

    With `fixed_mix`, the weights fix the share of each level of the first category. Unless `predictive`,
    the columns serve only to check how the labels were chosen. The table holds `siblings` series in all.
    Labels that are differences without bounds have `pairs`: the baseline's values over the candidate's.
    """

    core: Rows
    rest: Parts[Rows]
    columns: tuple[Column, ...]
    fixed_mix: bool = False
    predictive: bool = True
    siblings: int = 1
    pairs: Floats | None = None

    @cached_property
    def predictors(self) -> tuple[Column, ...]:
        return tuple(self._with_rare(index) for index, column in enumerate(self.columns) if column.predicts)

    def _with_rare(self, index: int) -> Column:
        """The column with its rare levels marked.

        All rows decide which: a choice by the labeled ones would bias the estimate.
        """
        column = self.columns[index]
        size = len(column.levels)
        if size <= _MOST_LEVELS:
            return column
        counts = np.sum(self.collect(lambda rows: np.bincount(rows.x[:, index].astype(int), None, size)), 0)
        return replace(column, rare=tuple(np.argsort(-counts, kind="stable")[_MOST_LEVELS:].tolist()))

    def collect(self, work: Callable[[Rows], Result]) -> list[Result]:
        return [work(self.core), *self.rest.collect(work)]


def totals(group: NDArray[np.integer[Any]], values: Floats, size: int = 0) -> Floats:
    return np.asarray(np.bincount(group, values, size), dtype=float)


def weighted_mean(values: Floats, weights: Floats) -> float:
    return float(values @ weights / weights.sum())


def correlation(score: Floats, label: Floats, weight: Floats) -> float:
    scored = ~np.isnan(score)
    if not scored.any() or np.ptp(score[scored]) == 0 or np.ptp(label[scored]) == 0:
        return math.nan
    pair, weight = np.array([score[scored], label[scored]]), weight[scored]
    pair -= (pair @ weight / weight.sum())[:, None]
    moments = (pair * weight) @ pair.T
    return float(moments[0, 1] / math.sqrt(moments[0, 0] * moments[1, 1]))


def shuffled_units(rows: Rows, seed: int) -> Ints:
    """Number the units from 0 in a seeded order that depends on their content; their numbers break ties."""
    random = np.random.default_rng(seed)
    content = np.nan_to_num(np.vstack([rows.weights, rows.x.T, rows.labels]), nan=np.inf)
    order = np.lexsort([rows.units, *content])
    place = np.empty(len(rows), dtype=np.int64)
    if rows.unit is None or np.bincount(rows.unit).max() == 1:
        place[order] = random.permutation(len(rows))
        return place
    changed = (content[:, order[1:]] != content[:, order[:-1]]).any(axis=0)
    place[order] = np.cumsum(np.r_[0, changed])
    unit = np.unique(rows.unit, return_inverse=True)[1]
    # Sums of whole numbers are exact, so a unit's signature is the same in any row order.
    signature = totals(unit, random.integers(2**32, size=len(rows))[place].astype(float))
    number = np.empty(len(signature), dtype=np.int64)
    number[np.argsort(signature, kind="stable")] = random.permutation(len(signature))
    return number[unit]
