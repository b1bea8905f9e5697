"""The units that the page has drawn, and which of them have their labels."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.outcome import Ending
from llmeval.labels.draws.record import Draws
from llmeval.labels.draws.same_rater import whole_raters
from llmeval.labels.sessions.answers import Answers, Grouped

# By rater: True for a rating, False for a skip.
Marks = Mapping[str, bool]


@dataclass(frozen=True)
class Progress:
    """The items that are `done`, of at most `most`. It tells nothing of who leads."""

    done: int
    most: int | None
    ending: Ending | None


class Session(ABC):
    """A subclass says which units are drawn. A unit is an item, or the items that are not independent.

    It needs no table and writes nothing: `draws` grows, and whoever serves the page keeps it.
    """

    def __init__(self, draws: Draws, answers: Answers) -> None:
        self.draws, self.answers, self.frame = draws, answers, answers.frame
        self._labels = np.full(len(self.frame), np.nan)
        self._of_unit = Grouped(self.frame.unit)
        self._items: dict[int, list[list[int]]] = {}  # Each drawn unit's items, in the order drawn.
        self._views: dict[int, list[int]] = {}
        self._units_of: dict[int, list[int]] = defaultdict(list)
        self._waiting: set[int] = set()

    @abstractmethod
    def _draw_one(self) -> bool:
        """Draw the next unit, if there is one to draw."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def record(self) -> tuple[pd.DataFrame, Bools] | None:
        """By row of the draws' frame, the columns that say how it was drawn, and whether its label counts.

        None while nothing counts.
        """

    @abstractmethod
    def _recount(self, units: Sequence[int]) -> None:
        """The ratings of these drawn units have changed."""

    def draw(self) -> bool:
        """Draw up to the next unit that needs a rater. Those whose labels are known cost nothing."""
        before, waiting = len(self._items), len(self._waiting)
        while len(self._waiting) <= waiting and self._draw_one():
            pass
        return len(self._items) > before

    def items(self, after: int) -> dict[int, list[int]]:
        return dict(enumerate(islice(self._views.values(), after, None), after + 1))

    def is_drawn(self, view: int) -> bool:
        return bool(self._units_of.get(view))

    def marks(self, views: Collection[int]) -> dict[int, Marks]:
        """A rating counts as one only once its rater has given every criterion for the rest of its item."""
        marks: dict[int, dict[str, bool]] = {}
        units = {unit for view in views for unit in self._units_of.get(view, ())}
        for rows in (rows for unit in units for rows in self._items[unit]):
            given = [self._on_every_criterion(row) for row in rows]
            whole = whole_raters(given) if self.answers.is_shared(rows) else None
            for row, values in zip(rows, given, strict=True):
                if values is not None and (view := int(self.frame.view[row])) in views:
                    own = marks.setdefault(view, {})
                    for name, value in values.items():
                        counts = not np.isnan(value) and (whole is None or name in whole)
                        own[name] = own.get(name, True) and counts
        return dict(marks)

    def _on_every_criterion(self, row: int) -> Mapping[str, float] | None:
        first, *further = (self.answers.by_rater(row, name) for name in self.answers.criteria)
        unsettled = [values for values in (first, *further) if values is not None]
        if not unsettled:
            return None
        # Whoever skipped a view is not asked about it again.
        return {
            name: value
            for name, value in unsettled[0].items()
            if np.isnan(value) or all(name in values for values in unsettled)
        }

    def rated(self, views: Collection[int]) -> None:
        """Count the ratings that `answers` has taken for these views."""
        units = list(dict.fromkeys(unit for view in views for unit in self._units_of.get(view, ())))
        for unit in units:
            self._check(unit)
        self._recount(units)

    def labels(self, criterion: str) -> Floats:
        """By row, the label that counts on a drawn row, and else NaN."""
        if criterion == self.answers.criteria[0]:
            return self._labels
        labels = np.full(len(self.frame), np.nan)
        for rows in (rows for items in self._items.values() for rows in items):
            labels[rows] = self.answers.item(rows, criterion).labels
        return labels

    def _note_drawn(self, entries: Sequence[Mapping[str, Any]]) -> None:
        self.draws = replace(self.draws, drawn=[*self.draws.drawn, *entries])

    def _add_unit(self, unit: int, rows: Ints) -> None:
        """Ask for the views of these rows, in an order that tells nothing of their models."""
        rows = rows[~self.frame.failed[rows]]
        items: dict[int, list[int]] = defaultdict(list)
        for row, item in zip(rows.tolist(), self.frame.item[rows].tolist(), strict=True):
            items[item].append(row)
        self._items[unit], self._views[unit] = list(items.values()), np.unique(self.frame.view[rows]).tolist()
        for view in self._views[unit]:
            self._units_of[view].append(unit)
        self._check(unit)

    def _check(self, unit: int) -> None:
        self._waiting.discard(unit)
        for rows in self._items[unit]:
            self._labels[rows], answered = self.answers.item(rows, self.answers.criteria[0])
            if not answered:
                self._waiting.add(unit)
