"""A session that draws through `betting.pool`, as a run does, and stops when the answer is known."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.labels.sessions.record import SessionRecord, SessionStore
from llmeval.labels.sessions.session import Progress, Session
from llmeval.labels.views import Views
from llmeval.scores.schema import DRAW_VIEW, judge_columns
from llmeval.scores.stopped import unit_values, with_draws


class StoppingSession(Session):
    """Every model has rows for every item. A unit counts as soon as each of its views has an answer.

    If a second rating or an undo changes a value that has been counted, all the draws are counted again.
    """

    def __init__(
        self, table: pd.DataFrame, views: Views, record: SessionRecord, store: SessionStore, goal: Goal
    ) -> None:
        super().__init__(table, views, record, store)
        self._goal, self._entries = goal, list(record.draws)
        self._model = pd.Index(self.settings.models).get_indexer(pd.Index(table["model"]))
        ids = table.filter(["task", "item"])
        item = ids.groupby(list(ids), dropna=False, sort=False).ngroup() if "item" in ids else range(len(ids))
        self._item: Ints = np.asarray(item, np.int64)
        rows, n_units = np.flatnonzero(self._unit >= 0), int(self._unit.max()) + 1
        self._shape = (n_units, len(self.settings.models))
        self._cell = self._unit * self._shape[1] + self._model
        at_start = np.where(np.isnan(record.rows["known"]), np.nan, self._values[:, 0])
        low, high = (
            unit_values(self._cell[rows], self._item[rows], at_start[rows], self._shape, end)
            for end in goal.bounds
        )
        self._known = np.where(low == high, low, np.nan)
        self._weights = np.bincount(self._unit[rows][np.unique(self._item[rows], return_index=True)[1]])
        self._same = self._equal_units(rows) & np.isnan(self._known).all(axis=1)
        self._guess, self._features = self._predictors(rows)
        self._count_afresh()

    def _equal_units(self, rows: Ints) -> Bools:
        """Where two models show the same views on the same items. A failed request equals nothing."""
        sums = np.zeros(self._shape, np.uint64)
        odd = (4 * self._item + 2 * self.views.swapped + 1).astype(np.uint64)
        np.add.at(sums.reshape(-1), self._cell[rows], (self.views.hashes * odd)[rows])
        failed = np.bincount(self._unit[rows], self._failed[rows]) > 0
        return np.asarray((sums[:, 0] == sums[:, -1]) & ~failed & (self._shape[1] == 2))

    def _predictors(self, rows: Ints) -> tuple[Floats | None, Floats | None]:
        """The judges' mean in the labels' units, and every judge's score of every model."""
        scores, (least, most) = self.table[judge_columns(self.table)].take(rows), self._goal.bounds
        if scores.columns.empty:
            return None, None
        for name in scores:
            if not scores[name].dropna().between(least, most).all():
                scores[name] = least + (most - least) * scores[name].rank(pct=True)
        by_cell = scores.groupby(self._cell[rows]).mean()
        return by_cell.mean(axis=1).to_numpy().reshape(self._shape), by_cell.to_numpy().reshape(
            self._shape[0], -1
        )

    def _count_afresh(self) -> None:
        def pool(record: Sequence[dict[str, object]] = ()) -> Pool:
            return Pool(
                self._goal,
                self._known,
                guess=self._guess if record else None,
                features=self._features if record else None,
                weights=self._weights,
                same=self._same,
                seed=self.settings.seed,
                record=record,
            )

        # The heading is worked out anew, so that a known label which was corrected counts as it is now.
        self.pool = pool([*pool().record(), *map(dict, self._entries)])
        answer = self.pool.answer
        answer.limit = min(self.settings.budget or answer.start.open_units, answer.start.open_units)
        self._given: dict[int, Floats] = {}
        self._take_draws(self.pool.outstanding)

    def _take_draws(self, units: Ints) -> None:
        for unit, wanted in zip(units.tolist(), self.pool.wanted(units), strict=True):
            if unit not in self._drawn:
                rows = self._of_unit[unit]
                self._add_unit(unit, rows[wanted[self._model[rows]]])
        self._recount(units.tolist())

    def _ends(self, units: Sequence[int]) -> Floats:
        """By unit, the least and the most that each model's value can be."""
        parts = [self._of_unit[it] for it in units]
        rows, place = np.concatenate(parts), np.repeat(np.arange(len(units)), list(map(len, parts)))
        cell, shape = place * self._shape[1] + self._model[rows], (len(units), self._shape[1])
        values = self._values[rows, 0]
        return np.stack(
            [unit_values(cell, self._item[rows], values, shape, it) for it in self._goal.bounds], 1
        )

    def _recount(self, units: Sequence[int]) -> None:
        answered = [it for it in units if it not in self._waiting]
        now = dict(zip(answered, self._ends(answered), strict=True)) if answered else {}
        if any(it in self._given and not np.array_equal(self._given[it], now.get(it, ())) for it in units):
            return self._count_afresh()
        if new := {unit: ends for unit, ends in now.items() if unit not in self._given}:
            self._given |= new
            ends = np.array(list(new.values()))
            self.pool.give(list(new), ends[:, 0], ends[:, 1])
        return None

    def draw(self) -> bool:
        units = self.pool.draw()
        if entries := self.pool.record(since=len(self._entries) + 1):
            try:
                self.store.add_draws(self.record.number or 0, len(self._entries), entries)
            except Exception:
                self._count_afresh()  # Forget a draw that is not on disk.
                raise
            self._entries += entries
        self._take_draws(units)
        return bool(len(units))

    def progress(self) -> Progress:
        answer = self.pool.answer
        return Progress(
            min(len(self.pool.draws) - len(self._waiting), answer.limit), answer.limit, answer.ending
        )

    def labeled(self) -> pd.DataFrame:
        answer, taking_part = self.pool.answer, self._unit >= 0
        had = len(np.unique(self._unit[taking_part & ~np.isnan(self._cells[:, 0])]))
        # Until then, the table's own labels say more than the draws do.
        if answer.ending is None and answer.tally.count <= had:
            return self.table
        counted = np.isin(self._unit, [*self.pool.settled, *self.pool.draws["unit"][: answer.tally.count]])
        if answer.ending != "exhausted":
            models, column = self.settings.models, self.settings.criteria[0].name
            return with_draws(self._with_values(counted), self._unit, models, self.pool, column)
        equal = taking_part & self._same[self._unit]
        if not equal.any() and taking_part.all() and not np.isnan(self._values[~self._failed, 0]).any():
            return self._with_values(counted)
        table = self._with_round(counted & ~equal, 1.0 * (counted & ~equal), equal)
        return table.assign(**{DRAW_VIEW: pd.Series(self.views.keys(), table.index, "str").where(equal)})


class HeadToHeadSession(StoppingSession):
    """Battles between two models. Each is two rows of a paired table: one's win, and the other's loss."""

    def __init__(
        self, table: pd.DataFrame, views: Views, record: SessionRecord, store: SessionStore, goal: Goal
    ) -> None:
        sides = {"model": "opponent", "response": "opponent_response"}
        mirrored, other_rows = (
            table.rename(columns=sides | {b: a for a, b in sides.items()}),
            record.rows.copy(),
        )
        other_rows["known"] = 1 - other_rows["known"]
        for name in ["label", *judge_columns(table)]:
            in_scale = table[name].dropna().between(0, 1).all()
            mirrored[name] = (1 if in_scale else table[name].min() + table[name].max()) - table[name]
        super().__init__(
            pd.concat([table, mirrored], ignore_index=True).drop(columns="opponent"),
            Views(np.tile(views.hashes, 2), np.r_[views.swapped, ~views.swapped], np.tile(views.seen, 2)),
            replace(record, rows=np.concatenate([record.rows, other_rows])),
            store,
            goal,
        )
