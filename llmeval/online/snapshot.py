"""An experiment as arrays, as one transaction sees it."""

import json
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.live import FROZEN, Frozen
from llmeval.checks.sequential.evidence import label_bounds
from llmeval.online.settings import Settings
from llmeval.online.tables import last_id
from llmeval.online.traffic import DETAIL, models_in_play, unpack_scores
from llmeval.rows import FAILURE_RATE

_ROWS_AT_ONCE = 200_000  # Bounds the memory that rows take as Python objects.
T = TypeVar("T")


def _coded(values: list[Any], codes: dict[Any, int]) -> Ints:
    """Each value's code. New values are added to `codes`."""
    codes.update(zip([it for it in dict.fromkeys(values) if it not in codes], count(len(codes))))
    return np.fromiter(map(codes.__getitem__, values), int, len(values))


class Columns:
    """Every row's columns, at its id minus 1. Rows never change, so only new ones are read.

    Items, users and splits have codes that count up in order of arrival.
    """

    def __init__(self, settings: Settings, with_users: bool = False) -> None:
        self._paired, self.with_users = settings.paired, with_users
        self._measures = sorted({it.metric for it in settings.checks} - {FAILURE_RATE})
        self._slices = sorted({it.by for it in settings.checks if it.by})
        self._codes: list[dict[Any, int]] = [{} for _ in range(3 + len(self._slices))]
        self._coded = np.empty((len(self._codes), 0), int)
        self._numbers = np.empty((2 + len(self._measures), 0))
        self.scores = np.empty((0, 0))
        self._take_in([], 0)

    def catch_up(self, db: sqlite3.Connection) -> "Columns":
        n_judges = last_id(db, "judges")
        if self.scores.shape != (last_id(db, "rows"), n_judges):
            details = [*(it for it in self._slices if it != "task"), *self._measures]
            slices = "".join("task, " if it == "task" else f"{DETAIL}, " for it in self._slices)
            # A request of an unknown user stands for a user of its own.
            user = "iif(unit = '', char(31) || task || char(31) || item, unit)" if self.with_users else "0"
            query = f"""SELECT {"task || char(31) || item" if self._paired else "0"},
                {user}, split, {slices} model,
                failed, {f"{DETAIL}, " * len(self._measures)} scores FROM rows WHERE id > ? ORDER BY id"""
            cursor = db.execute(query, [*details, len(self.scores)])
            self._take_in(iter(lambda: cursor.fetchmany(_ROWS_AT_ONCE), []), n_judges)
        return self

    def _take_in(self, batches: Iterable[list[Any]], n_judges: int) -> None:
        later = ((0, 0), (0, n_judges - self.scores.shape[1]))
        earlier = np.pad(self.scores, later, constant_values=np.nan) if later[1][1] else self.scores
        parts = [(self._coded, self._numbers, earlier)]
        for records in batches:
            *columns, blobs = ([*map(itemgetter(it), records)] for it in range(len(records[0])))
            coded = [_coded(column, codes) for codes, column in zip(self._codes, columns, strict=False)]
            parts.append(
                (np.array(coded), np.array(columns[len(coded) :], float), unpack_scores(blobs, n_judges))
            )
        by_kind = list(zip(*parts, strict=True))
        self._coded, self._numbers, self.scores = (
            np.hstack(by_kind[0]),
            np.hstack(by_kind[1]),
            np.vstack(by_kind[2]),
        )
        item, self.user, self.split = self._coded[:3]
        self.item = item if self._paired else np.arange(len(item))
        self.model, self.failed = self._numbers[0].astype(int), self._numbers[1] > 0
        self.splits: list[str] = list(self._codes[2])
        self._derived: dict[object, Any] = {}

    def derived(self, key: object, work: Callable[[], T]) -> T:
        """The result of `work`, which depends on the rows alone, and so is kept until more of them come."""
        if key not in self._derived:
            self._derived[key] = work()
        return cast("T", self._derived[key])

    def measure(self, name: str) -> Floats:
        return np.asarray(self._numbers[1 if name == FAILURE_RATE else 2 + self._measures.index(name)])

    def slices(self, name: str) -> tuple[Ints, list[Any]]:
        place = 3 + self._slices.index(name)
        return self._coded[place], list(self._codes[place])

    def pairs(self, arm: int) -> Ints:
        """The baseline's row and this candidate's, for each item that both answered."""
        rows = np.full((len(self._codes[0]), 2), -1)
        for side, model in enumerate((0, arm)):
            own = np.flatnonzero(self.model == model)
            rows[self.item[own], side] = own
        return rows[(rows >= 0).all(axis=1)]

    @property
    def n_without_user(self) -> int:
        def work() -> int:
            unknown = np.fromiter((it.startswith("\x1f") for it in self._codes[1]), bool)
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
        first = self.first_rows()
        same = (it == it[first][self.user] for it in (self.model, self.split))
        return self.derived("as first assigned", lambda: np.asarray(np.logical_and(*same)))


@dataclass(frozen=True)
class Steps:
    """The steps in the order drawn. Arrays with a second axis are by model."""

    draw: Ints
    block: Ints
    rows: Ints  # 0 where the model has no part in the step
    labels: Floats  # in [0, 1]
    failed: Bools
    scores: Floats
    frozen: Frozen

    def __len__(self) -> int:
        return len(self.draw)

    def __getitem__(self, chosen: NDArray[Any] | slice) -> "Steps":
        return Steps(**{name: it[chosen] for name, it in vars(self).items()})

    def of_pair(self, arm: int) -> "Steps":
        own = self[self.rows[:, arm] > 0]
        return Steps(**{name: it[:, [0, arm]] if it.ndim > 1 else it for name, it in vars(own).items()})

    @property
    def waiting(self) -> Bools:
        """The rows whose label may still come. A failed request has no response to label."""
        return np.asarray(np.isnan(self.labels) & ~self.failed & (self.rows > 0))

    @property
    def complete(self) -> Bools:
        return np.asarray(~self.waiting.any(axis=1))


class Draw(NamedTuple):
    """A call of `request`: the full blocks and the rows without a partner then, and the models in play."""

    blocks: int
    unmatched: int
    models: list[int]


def _read_steps(db: sqlite3.Connection, settings: Settings) -> Steps:
    query = "SELECT draw, coalesce(block, 0), written_off FROM steps ORDER BY id"
    draw, block, written_off = np.array(db.execute(query).fetchall(), int).reshape(-1, 3).T
    shape, n_judges = (len(draw), len(settings.arms)), last_id(db, "judges")
    rows, labels, failed = np.zeros(shape, int), np.full(shape, np.nan), np.zeros(shape, bool)
    frozen, scores = np.zeros(shape, FROZEN), np.full((*shape, n_judges), np.nan)
    query = "SELECT step - 1, model, row, label, failed, scores, frozen FROM requests"
    if records := db.execute(query).fetchall():
        step, model, row, label, failure, scored, blobs = zip(*records, strict=True)
        places, (low, high) = (np.array(step), np.array(model)), label_bounds(settings)
        rows[places], failed[places], scores[places] = row, failure, unpack_scores(scored, n_judges)
        labels[places] = (np.array(label, float) - low) / (high - low)
        if bets := b"".join(filter(None, blobs)):
            frozen[places[0][places[1] > 0], places[1][places[1] > 0]] = np.frombuffer(bets, FROZEN)
    if settings.failures == "wrong":
        labels[failed] = not settings.higher_is_better
    steps = Steps(draw, block, rows, labels, failed, scores, frozen)
    return steps[written_off == 0] if written_off.any() else steps


class Memory:
    """What one snapshot leaves for the next. It holds until the store next rolls a transaction back."""

    def __init__(self, settings: Settings, rollbacks: int) -> None:
        self.columns, self.rollbacks = Columns(settings), rollbacks
        self.steps: Steps | None = None
        self.lengths: list[int] = []  # of the tables that can change the steps


class Snapshot:
    """Reads each thing once, and only if it is asked for."""

    def __init__(self, db: sqlite3.Connection, settings: Settings, memory: Memory) -> None:
        self.db, self.settings, self._memory = db, settings, memory
        self.user_column: str = db.execute("SELECT unit FROM settings").fetchone()[0] or ""
        # That column, if users are drawn. Once a block of requests has been drawn from, they never are.
        self.unit = "" if last_id(db, "blocks") else self.user_column
        self.in_play = models_in_play(db, settings)
        self.tallies: list[tuple[int, str, int]] = db.execute(
            "SELECT model, split, n FROM tallies"
        ).fetchall()
        self.n_items = last_id(db, "pairs" if settings.paired else "rows")
        self.n_blocks = self.n_items // settings.block_length

    @cached_property
    def columns(self) -> Columns:
        if self.user_column and not self._memory.columns.with_users:
            self._memory.columns = Columns(self.settings, with_users=True)
        return self._memory.columns.catch_up(self.db)

    @cached_property
    def draws(self) -> list[Draw]:
        stored = self.db.execute("SELECT blocks, unmatched, models FROM draws ORDER BY id").fetchall()
        models = {text: json.loads(text) for text in {it[2] for it in stored}}
        return [Draw(blocks, unmatched, models[text]) for blocks, unmatched, text in stored]

    @cached_property
    def steps(self) -> Steps:
        """Those that count, and so none that was written off."""
        lengths = [last_id(self.db, table) for table in ("judges", "retries", "draws", "labels")]
        if self._memory.steps is None or self._memory.lengths != lengths:
            self._memory.steps, self._memory.lengths = _read_steps(self.db, self.settings), lengths
        return self._memory.steps

    @property
    def unmatched(self) -> int:
        """Rows of paired traffic whose item some model has not answered."""
        stored = sum(n for model, _, n in self.tallies if model in self.in_play)
        return stored - len(self.in_play) * self.n_items if self.settings.paired else 0

    @cached_property
    def blocks_ready(self) -> int:
        (used,) = self.db.execute(f"SELECT count(*) FROM {'steps' if self.unit else 'blocks'}").fetchone()
        return int(self.n_blocks - used)

    @property
    def steps_left(self) -> float:
        """What `max_labels` still allows."""
        return np.inf if self.settings.most_steps is None else self.settings.most_steps - len(self.steps)
