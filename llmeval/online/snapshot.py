"""An experiment as arrays, as one transaction sees it."""

import json
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.frozen import FROZEN, Frozen
from llmeval.checks.sequential.evidence import label_bounds
from llmeval.online.row_arrays import BlockRows, BlockRowsCache, RowArrays
from llmeval.online.row_keys import KeyCache, RowKeys, key_columns
from llmeval.online.settings import Settings
from llmeval.online.tables import last_id
from llmeval.online.traffic import models_in_play, unpack_scores
from llmeval.rows import stand_ins

_MOST_REMEMBERED = 256  # Results that depend on the rows alone. Each is small.
T = TypeVar("T")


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
        return Steps(**{name: array[chosen] for name, array in vars(self).items()})

    def of_pair(self, arm: int) -> "Steps":
        """The steps in which this candidate has a part, with only its column and the baseline's."""
        own = vars(self[self.rows[:, arm] > 0])
        return Steps(**{name: array[:, [0, arm]] if array.ndim > 1 else array for name, array in own.items()})

    @property
    def waiting(self) -> Bools:
        """The rows whose label may still come. A failed request has no response to label."""
        return np.asarray(np.isnan(self.labels) & ~self.failed & (self.rows > 0))

    @property
    def labeled(self) -> Bools:
        """By step, whether every model has its label."""
        return np.asarray(~np.isnan(self.labels).any(axis=1))

    @property
    def complete(self) -> Bools:
        """By step, whether no label is still to come."""
        return np.asarray(~self.waiting.any(axis=1))


class Draw(NamedTuple):
    """A call of `request`: the full blocks then, and the rows without a partner."""

    blocks: int
    unmatched: int


class SplitCount(NamedTuple):
    """How many rows, or users, a model has under one split."""

    model: int
    split: str
    n: int


def _read_steps(db: sqlite3.Connection, settings: Settings) -> Steps:
    query = "SELECT draw, coalesce(block, 0), written_off FROM steps ORDER BY id"
    draw, block, written_off = np.array(db.execute(query).fetchall(), int).reshape(-1, 3).T
    shape, n_judges = (len(draw), len(settings.arms)), last_id(db, "judges")
    rows, labels, failed = np.zeros(shape, int), np.full(shape, np.nan), np.zeros(shape, bool)
    frozen, scores = np.zeros(shape, FROZEN), np.full((*shape, n_judges), np.nan)
    query = "SELECT step - 1, model, row, label, failed, scores, frozen FROM requests"
    if records := db.execute(query).fetchall():
        step, model, row, label, failure, scored, blobs = zip(*records, strict=True)
        steps, models, (low, high) = np.array(step), np.array(model), label_bounds(settings)
        rows[steps, models], failed[steps, models] = row, failure
        scores[steps, models] = unpack_scores(scored, n_judges)
        labels[steps, models] = (np.array(label, float) - low) / (high - low)
        if bets := b"".join(filter(None, blobs)):
            frozen[steps[models > 0], models[models > 0]] = np.frombuffer(bets, FROZEN)
    if settings.failures == "wrong":  # Such a label is known, and so teaches the predictions too.
        labels[failed] = stand_ins((0, 1), False, "wrong", settings.higher_is_better).failed
    found = Steps(draw, block, rows, labels, failed, scores, frozen)
    return found[written_off == 0] if written_off.any() else found


class Memory:
    """What one snapshot leaves for the next. It holds until the store next rolls a transaction back."""

    def __init__(self, settings: Settings, rollbacks: int) -> None:
        self.columns, self.rollbacks = RowArrays(settings), rollbacks
        self.keys, self.block_rows = KeyCache([], 0), BlockRowsCache()
        self.steps: Steps | None = None
        self.lengths: list[int] = []  # of the tables that can change the steps


class Snapshot:
    """Reads each thing once, and only if it is asked for. A row's position is its id minus 1."""

    def __init__(self, db: sqlite3.Connection, settings: Settings, memory: Memory) -> None:
        self.db, self.settings, self._memory = db, settings, memory
        self.user_column: str = db.execute("SELECT unit FROM settings").fetchone()[0] or ""
        # Once a block of requests has been drawn from, users never are.
        self.draws_users = bool(self.user_column) and not last_id(db, "blocks")
        self.in_play = models_in_play(db, settings)
        self.tallies = list(map(SplitCount._make, db.execute("SELECT model, split, n FROM tallies")))
        self.n_items = last_id(db, "pairs" if settings.paired else "rows")
        self.n_blocks = self.n_items // settings.block_length

    @cached_property
    def columns(self) -> RowArrays:
        if self.user_column and not self._memory.columns.with_users:
            self._memory.columns = RowArrays(self.settings, with_users=True)
        return self._memory.columns.catch_up(self.db)

    @cached_property
    def key_columns(self) -> list[str]:
        return key_columns(self.db)

    @cached_property
    def _key_cache(self) -> KeyCache:
        memory, n_retries = self._memory, last_id(self.db, "retries")
        if (memory.keys.names, memory.keys.n_retries) != (self.key_columns, n_retries):
            memory.keys = KeyCache(self.key_columns, n_retries)
        return memory.keys

    def keys(self, rows: Ints) -> RowKeys:
        return self._key_cache.of(self.db, rows)

    def remembered(self, key: object, work: Callable[[], T]) -> T:
        """The result of `work`, which may depend on nothing but `key` and the rows' keys."""
        results = self._key_cache.results
        if key not in results:
            if len(results) >= _MOST_REMEMBERED:
                results.clear()
            results[key] = work()
        return cast("T", results[key])

    def blocks(self, numbers: Ints) -> tuple[Ints, Floats]:
        """The positions of these blocks' rows, block by block in order of arrival, and each row's chance."""
        query = "SELECT rows, chances FROM blocks WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"
        stored = self.db.execute(query, [json.dumps(numbers.tolist())]).fetchall()
        ids = np.frombuffer(b"".join(rows for rows, _ in stored), "<i8")
        return ids - 1, np.frombuffer(b"".join(chances for _, chances in stored), "<f8")

    def block_rows(self, rows: Ints) -> BlockRows:
        return self._memory.block_rows.of(self.db, rows)

    @cached_property
    def draws(self) -> list[Draw]:
        return list(map(Draw._make, self.db.execute("SELECT blocks, unmatched FROM draws ORDER BY id")))

    @cached_property
    def steps(self) -> Steps:
        """Those that count, and so none that was written off."""
        lengths = [last_id(self.db, table) for table in ("judges", "retries", "draws", "labels")]
        if self._memory.steps is None or self._memory.lengths != lengths:
            self._memory.steps, self._memory.lengths = _read_steps(self.db, self.settings), lengths
        return self._memory.steps

    def n_rows(self, *models: int) -> int:
        return sum(tally.n for tally in self.tallies if tally.model in models)

    @property
    def unmatched(self) -> int:
        """Rows of paired traffic whose item some model has not answered."""
        return self.n_rows(*self.in_play) - len(self.in_play) * self.n_items if self.settings.paired else 0

    @cached_property
    def blocks_ready(self) -> int:
        (used,) = self.db.execute(
            f"SELECT count(*) FROM {'steps' if self.draws_users else 'blocks'}"
        ).fetchone()
        return int(self.n_blocks - used)

    @property
    def steps_left(self) -> float:
        """What `max_labels` still allows."""
        return np.inf if self.settings.most_steps is None else self.settings.most_steps - len(self.steps)
