"""What the raters have said about the rows of a frame."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmeval.arrays import Floats, Ints
from llmeval.labels.draws.record import Draws, Frame
from llmeval.labels.draws.same_rater import ByRater, mean_of, whole_raters
from llmeval.labels.rating import UNNAMED, Rating, consensus, current


class Grouped:
    """The positions at which an array holds each value."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def __getitem__(self, key: int) -> Ints:
        sought = self._keys.dtype.type(key)
        return self._order[self._keys.searchsorted(sought) : self._keys.searchsorted(sought, "right")]


class ItemLabels(NamedTuple):
    """The `labels` of an item's rows, and whether it is `answered`: labeled, or skipped where it is not."""

    labels: list[float]
    answered: bool


def ratings_for(draws: Draws, ratings: pd.DataFrame) -> pd.DataFrame:
    """Those of a project's ratings that are about the draws' views, as they were shown."""
    near = ratings[ratings["view"].isin(draws.frame.view)]
    return near[near["show"] == draws.purpose.show]


class Answers:
    """The `ratings` of a frame's views. The table's `cells` hold labels of the first of the `criteria`.

    Unless `whole_items` is false, an item of several models has the labels of those who rated all of it.
    """

    def __init__(
        self,
        frame: Frame,
        criteria: Sequence[str],
        ratings: pd.DataFrame,
        cells: Floats,
        whole_items: bool = True,
    ) -> None:
        self.frame, self.criteria, self.stored = frame, criteria, ratings
        self._cells, self._whole_items = cells, whole_items
        self._fields = [ratings[name].to_numpy() for name in Rating._fields]
        self._of_view = Grouped(ratings["view"].to_numpy())
        # Only drawn views are looked up, and a project may have far more.
        self._history: dict[int, list[Rating]] = {}

    def history(self, view: int) -> list[Rating]:
        """The view's ratings on any criterion, oldest first."""
        if view not in self._history:
            rows = self._of_view[view]
            found = map(Rating._make, zip(*(field[rows].tolist() for field in self._fields), strict=True))
            self._history[view] = [
                rating._replace(value=None) if rating.value != rating.value else rating for rating in found
            ]
        return self._history[view]

    def take(self, ratings: Iterable[Rating]) -> None:
        for rating in ratings:
            self.history(rating.view).append(rating)

    def _ratings(self, row: int, criterion: str) -> list[Rating]:
        """The ratings of the row's view so far, as its own model sees a battle."""
        ratings = [
            rating for rating in self.history(int(self.frame.view[row])) if rating.criterion == criterion
        ]
        if not self.frame.swapped[row]:
            return ratings
        return [one if one.value is None else one._replace(value=1 - one.value) for one in ratings]

    def label(self, row: int, criterion: str) -> float:
        """The row's label by every rater, whoever rated the rest of its item."""
        ratings = self._ratings(row, criterion)
        if criterion != self.criteria[0]:
            return consensus(ratings)
        if self._is_typed(row, ratings):
            return float(self._cells[row])
        label = consensus(ratings)
        return float(self.frame.held[row]) if math.isnan(label) else label

    def by_rater(self, row: int, criterion: str) -> ByRater:
        ratings, first = self._ratings(row, criterion), criterion == self.criteria[0]
        standing = current(ratings)
        if any(one.final and one.value is not None for one in standing) or (
            first and self._is_typed(row, ratings)
        ):
            return None
        values = (
            {UNNAMED: float(self.frame.held[row])}
            if first and self.frame.held[row] == self.frame.held[row]
            else {}
        )
        return values | {one.rater: math.nan if one.value is None else one.value for one in standing}

    def _is_typed(self, row: int, ratings: Sequence[Rating]) -> bool:
        """Whether somebody has put a label into the table that its ratings never gave."""
        cell = float(self._cells[row])
        if math.isnan(cell) or math.isclose(cell, self.frame.held[row]):
            return False
        so_far = (consensus(first) for first in accumulate([rating] for rating in ratings))
        given = [*so_far, *(rating.value for rating in ratings if rating.value is not None)]
        return not any(math.isclose(cell, value, abs_tol=1e-9) for value in given)

    def is_shared(self, rows: Sequence[int]) -> bool:
        """Whether these rows of one item need the same rater."""
        return self._whole_items and len({int(self.frame.model[row]) for row in rows}) > 1

    def item(self, rows: Sequence[int], criterion: str) -> ItemLabels:
        """What counts on these answered rows of one item. A skip counts at its worst until it is labeled."""
        given = [self.by_rater(row, criterion) for row in rows]
        unsettled = [values for values in given if values is not None]
        if not self.is_shared(rows):
            return ItemLabels([self.label(row, criterion) for row in rows], all(unsettled))
        raters = whole_raters(given)
        if unsettled and not raters:
            through = sorted(set.intersection(*map(set, unsettled)))
            raters = sorted(through, key=lambda name: sum(math.isnan(row[name]) for row in unsettled))[:1]
        labels = [
            self.label(row, criterion) if values is None else mean_of(values, raters)
            for row, values in zip(rows, given, strict=True)
        ]
        return ItemLabels(labels, bool(raters) or not unsettled)

    def known_before(self, time: float) -> Floats:
        """By row, a rough label from any rater at that time, or NaN. It only serves as a prediction."""
        stored = self.stored
        earlier = stored[
            (stored["criterion"] == self.criteria[0]) & (stored["given"] < time) & ~stored["withdrawn"]
        ]
        means = earlier.groupby("view")["value"].mean().reindex(self.frame.view).to_numpy()
        return np.where(np.isnan(means), self.frame.held, np.where(self.frame.swapped, 1 - means, means))
