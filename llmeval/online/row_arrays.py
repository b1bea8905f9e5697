"""The stored rows as arrays. Rows never change, so each is read once. A row's position is its id minus 1."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.online.settings import Settings
from llmeval.online.tables import last_id
from llmeval.online.traffic import DETAIL, unpack_scores
from llmeval.scores.directions import FAILURE_RATE

_ROWS_AT_ONCE = 200_000  # Bounds the memory that rows take as Python objects.
_ITEM = "task || char(31) || item"
# A request of an unknown user stands for a user of its own, whose name starts with a separator.
_USER = f"iif(unit = '', char(31) || {_ITEM}, unit)"
T = TypeVar("T")


class Pairs(NamedTuple):
    """The baseline's row and a candidate's, for each item that both answered."""

    baseline: Ints
    candidate: Ints


class _Coded:
    """A column whose values have codes that count up in order of arrival."""

    def __init__(self) -> None:
        self.codes: Ints = np.zeros(0, int)
        self.values: dict[Any, int] = {}

    def extend(self, cells: Sequence[Any]) -> None:
        new = [value for value in dict.fromkeys(cells) if value not in self.values]
        self.values.update(zip(new, count(len(self.values))))
        self.codes = np.append(self.codes, np.fromiter(map(self.values.__getitem__, cells), int, len(cells)))


def _with_later_judges(scores: Floats, n_judges: int) -> Floats:
    """The scores with an empty column for each judge that came later."""
    later = n_judges - scores.shape[1]
    return np.pad(scores, ((0, 0), (0, later)), constant_values=np.nan) if later else scores


class RowArrays:
    """Every row's model, scores, item, user and split, and the measures and slices of the guardrails."""

    def __init__(self, settings: Settings, with_users: bool = False) -> None:
        self._paired, self.with_users = settings.paired, with_users
        self._item, self._user, self._split = _Coded(), _Coded(), _Coded()
        self._slices = {check.by: _Coded() for check in settings.checks if check.by}
        self._measures = {
            check.metric: np.zeros(0) for check in settings.checks if check.metric != FAILURE_RATE
        }
        self.model: Ints = np.zeros(0, int)
        self.failed: Bools = np.zeros(0, bool)
        self.scores: Floats = np.zeros((0, 0))
        self._derived: dict[object, Any] = {}

    def catch_up(self, db: sqlite3.Connection) -> "RowArrays":
        n_judges = last_id(db, "judges")
        if self.scores.shape == (last_id(db, "rows"), n_judges):
            return self
        self.scores, self._derived = _with_later_judges(self.scores, n_judges), {}
        fields = ["model", "failed", "scores", "split", _ITEM if self._paired else "0"]
        fields.append(_USER if self.with_users else "0")
        fields += ["task" if name == "task" else DETAIL for name in self._slices]
        fields += [DETAIL for _ in self._measures]
        details = [*(name for name in self._slices if name != "task"), *self._measures]
        query = f"SELECT {', '.join(fields)} FROM rows WHERE id > ? ORDER BY id"
        cursor = db.execute(query, [*details, len(self.model)])
        while records := cursor.fetchmany(_ROWS_AT_ONCE):
            self._take_in(records, n_judges)
        return self

    def _take_in(self, records: list[Any], n_judges: int) -> None:
        cells = ([record[place] for record in records] for place in range(len(records[0])))
        self.model = np.append(self.model, next(cells))
        self.failed = np.append(self.failed, np.array(next(cells), bool))
        self.scores = np.vstack([self.scores, unpack_scores(next(cells), n_judges)])
        for column in (self._split, self._item, self._user, *self._slices.values()):
            column.extend(next(cells))
        for name, values in self._measures.items():
            self._measures[name] = np.append(values, np.array(next(cells), float))

    @property
    def item(self) -> Ints:
        return self._item.codes if self._paired else np.arange(len(self.model))

    @property
    def user(self) -> Ints:
        return self._user.codes

    @property
    def split(self) -> Ints:
        return self._split.codes

    @property
    def splits(self) -> list[str]:
        return list(self._split.values)

    def derived(self, key: object, work: Callable[[], T]) -> T:
        """The result of `work`, which depends on the rows alone, and so is kept until more of them come."""
        if key not in self._derived:
            self._derived[key] = work()
        return cast("T", self._derived[key])

    def measure(self, name: str) -> Floats:
        return self.failed.astype(float) if name == FAILURE_RATE else self._measures[name]

    def slices(self, name: str) -> tuple[Ints, list[Any]]:
        """Each row's code in this column, and the value of each code."""
        return self._slices[name].codes, list(self._slices[name].values)

    def pairs(self, arm: int) -> Pairs:
        baseline, candidate = np.full((2, len(self._item.values)), -1)
        for rows, model in ((baseline, 0), (candidate, arm)):
            own = np.flatnonzero(self.model == model)
            rows[self.item[own]] = own
        both = (baseline >= 0) & (candidate >= 0)
        return Pairs(baseline[both], candidate[both])

    @property
    def n_without_user(self) -> int:
        def work() -> int:
            unknown = np.fromiter((name.startswith("\x1f") for name in self._user.values), bool)
            return int(unknown[self.user].sum())

        return self.derived("without user", work)

    def first_rows(self) -> Ints:
        """Each user's first row."""
        return self.derived(
            "first rows", lambda: np.flatnonzero(np.diff(np.maximum.accumulate(self.user), prepend=-1))
        )

    def as_first_assigned(self) -> Bools:
        """The rows that their user's first model served under the first split.

        Only that assignment is sure to be random. Users who are moved later take their habits along.
        """

        def work() -> Bools:
            first = self.first_rows()[self.user]
            return np.asarray((self.model == self.model[first]) & (self.split == self.split[first]))

        return self.derived("as first assigned", work)


class BlockRows(NamedTuple):
    """By row: its model, a code for its item, and its scores."""

    model: Ints
    item: Ints
    scores: Floats


class BlockRowsCache:
    """Reads only the rows that are wanted, so that the cost follows the labels and not the traffic."""

    def __init__(self) -> None:
        self._rows = BlockRows(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 0)))
        self._items = _Coded()
        self._place: Ints = np.zeros(0, int)  # By position, the place in `_rows`, or -1.

    def of(self, db: sqlite3.Connection, rows: Ints) -> BlockRows:
        more = max(rows.max(initial=-1) + 1 - len(self._place), 0)
        self._place = np.pad(self._place, (0, more), constant_values=-1)
        n_judges, unread = last_id(db, "judges"), np.unique(rows[self._place[rows] < 0])
        model, scores = self._rows.model, _with_later_judges(self._rows.scores, n_judges)
        if len(unread):
            query = f"""SELECT model, {_ITEM}, scores FROM rows
                WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"""
            models, items, blobs = zip(*db.execute(query, [json.dumps((unread + 1).tolist())]), strict=True)
            self._place[unread] = len(model) + np.arange(len(unread))
            self._items.extend(items)
            model, scores = np.append(model, models), np.vstack([scores, unpack_scores(blobs, n_judges)])
        self._rows = BlockRows(model, self._items.codes, scores)
        places = self._place[rows]
        return BlockRows(model[places], self._items.codes[places], scores[places])
