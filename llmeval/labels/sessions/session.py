"""The ratings of a table's views, as they come in. The page and `read_scores` both count them this way."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.outcome import Ending
from llmeval.labels.old_store import Rating, as_ratings
from llmeval.labels.sessions.record import SessionRecord, SessionStore
from llmeval.labels.views import Views, shown_texts
from llmeval.scores.schema import DRAW_VIEW, ROUND_COLUMNS, folded
from llmeval.scores.values import failed_rows, numbers_in

# By rater: True for a rating, False for a skip.
Marks = Mapping[str, bool]


@dataclass(frozen=True)
class Progress:
    """The items that are `done`, of at most `most`. It tells nothing of who leads."""

    done: int
    most: int | None
    ending: Ending | None


class Grouped:
    """The positions at which an array holds each value."""

    def __init__(self, keys: Ints) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def __getitem__(self, key: int) -> Ints:
        sought = self._keys.dtype.type(key)
        return self._order[self._keys.searchsorted(sought) : self._keys.searchsorted(sought, "right")]


class Session(ABC):
    """A subclass says which units are drawn. A unit is an item, or the items that are not independent.

    `table` has the labels of its file alone, and `record.rows` and `views` go with its rows. A row whose
    unit is -1 takes no part.
    """

    def __init__(self, table: pd.DataFrame, views: Views, record: SessionRecord, store: SessionStore) -> None:
        self.table, self.record, self.store, self.views = table, record, store, views
        self.settings, self.criteria = record.settings, record.settings.criteria
        self._names = [folded(it.name) for it in self.criteria]
        spelled = {folded(it): it for it in table.columns}
        self._columns = ["label", *(spelled.get(folded(it.name), it.name) for it in self.criteria[1:])]
        self._cells = np.column_stack([numbers_in(table, it) for it in self._columns])
        self._values = self._cells.copy()
        self._values[:, 0] = np.where(np.isnan(self._cells[:, 0]), record.rows["known"], self._cells[:, 0])
        self._unit, self._failed = record.rows["unit"], failed_rows(table)
        self._to_rate = np.isnan(record.rows["known"]) & ~self._failed & (self._unit >= 0)
        self._of_unit, self._of_view = Grouped(self._unit), Grouped(views.hashes.view(np.int64))
        self._drawn: dict[int, list[int]] = {}  # Each unit's views, in the order drawn.
        self._units_of: dict[int, list[int]] = defaultdict(list)
        self._waiting: set[int] = set()

        history = store.history()
        history = history[(history["show"] == self.settings.show) & (history["row"] == 0)]
        self._ratings: dict[int, dict[int, Rating]] = defaultdict(dict)
        self._answers: dict[str, list[Rating]] = defaultdict(list)
        self._take(dict(zip(history.index.tolist(), as_ratings(history), strict=True)))

    @abstractmethod
    def draw(self) -> bool: ...

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def labeled(self) -> pd.DataFrame:
        """The table with the labels that count, and the record of how they were drawn."""

    @abstractmethod
    def _recount(self, units: Sequence[int]) -> None:
        """The ratings of these drawn units have changed."""

    def items(self, after: int) -> dict[int, list[int]]:
        return dict(enumerate(islice(self._drawn.values(), after, None), after + 1))

    def marks(self, views: Collection[int]) -> dict[int, Marks]:
        own = self._names[0]
        return {
            view: {
                it.rater: it.value is not None for it in self._ratings[view].values() if it.criterion == own
            }
            for view in views
        }

    def texts(self, view: int) -> dict[str, str]:
        row = self._rows_of(view)[:1]
        texts = shown_texts(self.table.take(row), self.settings.show).iloc[0].dropna()
        mirrored = {"response": "opponent_response", "opponent_response": "response"}
        swap = mirrored if self.views.swapped[row[0]] else {}
        return {swap.get(str(name), str(name)): text for name, text in texts.items()}

    def save(self, view: int, rater: str, values: Sequence[float] | None, comment: str) -> None:
        given = zip_longest(self._names, values or ())
        ratings = [Rating(view, name, rater, value, comment, self.settings.show) for name, value in given]
        earlier = self._given_by(rater, view)
        if list(earlier.values()) != ratings:
            self._replace(view, earlier, ratings)

    def last(self, rater: str) -> int | None:
        standing = (it for it in reversed(self._answers[rater]) if it.view in self._units_of)
        return next((it.view for it in standing if self._given_by(rater, it.view)), None)

    def undo(self, rater: str) -> None:
        if (view := self.last(rater)) is not None:
            self._replace(view, self._given_by(rater, view), [])

    def _given_by(self, rater: str, view: int) -> dict[int, Rating]:
        return {id: it for id, it in self._ratings[view].items() if it.rater == rater and not it.adjudicated}

    def _replace(self, view: int, old: Collection[int], new: Sequence[Rating]) -> None:
        ids = self.store.add(new, withdraw=old)
        for id in old:
            del self._ratings[view][id]
        self._take(dict(zip(ids, new, strict=True)), [view])
        self._check_units(self._units_of[view])
        self._recount(self._units_of[view])

    def _take(self, ratings: Mapping[int, Rating], changed: Collection[int] = ()) -> None:
        for id, rating in ratings.items():
            if rating.criterion in self._names:
                self._ratings[rating.view][id] = rating
                self._answers[rating.rater].append(rating)
        for view in {*changed, *(it.view for it in ratings.values())}:
            rows = self._rows_of(view)
            labels = np.array([_label(self._ratings[view].values(), name) for name in self._names])
            values = np.where(self.views.swapped[rows, None], 1 - labels, labels)
            values[:, 0] = np.where(np.isnan(values[:, 0]), self.record.rows["known"][rows], values[:, 0])
            self._values[rows] = np.where(np.isnan(self._cells[rows]), values, self._cells[rows])

    def _rows_of(self, view: int) -> Ints:
        rows = self._of_view[int(np.uint64(view).view(np.int64))]
        return rows[~self._failed[rows]]

    def _add_unit(self, unit: int, rows: Ints) -> None:
        """Ask for the views of these rows, in an order that tells nothing of their models."""
        self._drawn[unit] = np.unique(self.views.hashes[rows[self._to_rate[rows]]]).tolist()
        for view in self._drawn[unit]:
            self._units_of[view].append(unit)
        self._check_units([unit])

    def _check_units(self, units: Sequence[int]) -> None:
        """A skip is an answer too: it counts at its worst until another rater gives a label."""
        for unit in units:
            answered = all(self.marks(self._drawn[unit]).values())
            (self._waiting.discard if answered else self._waiting.add)(unit)

    def _with_values(self, rows: Bools) -> pd.DataFrame:
        values = np.where(rows[:, None], self._values, self._cells)
        return self.table.assign(**dict(zip(self._columns, values.T, strict=True)))

    def _with_round(self, drawn: Bools, chance: Floats, passed_over: Bools | bool = False) -> pd.DataFrame:
        """The table as if one more round of select had `drawn` these rows, each with its `chance`."""
        had = ~np.isnan(self._cells[:, 0])
        # Chances that brought this column no label belong to another, and would misweigh the page's rows.
        earlier = self.table if had.any() else self.table[[]]
        before = numbers_in(earlier, "draw_prob" if "draw_prob" in earlier else "label_prob")
        share = pd.Series(had).groupby(self.table["model"].to_numpy()).transform("mean").to_numpy()
        before = np.where(np.isnan(before), share, before)
        number = np.nan_to_num(numbers_in(earlier, "draw_round")) if "draw_round" in earlier else 1.0 * had
        latest = np.abs(number).max() + 1
        number = np.where(number > 0, number, np.where(passed_over, -latest, latest * drawn))
        after = before + (1 - before) * chance
        record: dict[str, Any] = dict(zip(ROUND_COLUMNS, (number, before, after, 0.0), strict=True))
        table = self._with_values(drawn).drop(columns=[] if had.any() else DRAW_VIEW, errors="ignore")
        return table.assign(**record, label_prob=after)


def _label(ratings: Collection[Rating], criterion: str) -> float:
    """As `scores.raters.consensus`, for one view."""
    last_words = {(it.adjudicated, it.rater): it for it in ratings if it.criterion == criterion}
    given = [(it.adjudicated, it.value) for it in last_words.values() if it.value is not None]
    values = [value for final, value in given if final][-1:] or [value for _, value in given]
    return fmean(values) if values else np.nan
