"""What a label is worth on each row, and with what chances the labels before the first round were drawn."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from llmeval.analysis.options import AnalysisOptions
from llmeval.analysis.table.coded import SIDE, group_means, renumbered
from llmeval.analysis.table.opening import Table, coded_table
from llmeval.analysis.table.rounds import label_pools
from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.series import Column, Parts, Rows, Series, totals
from llmeval.scores.combine import describe_row
from llmeval.stats.allocation import past_chances, residual_variance
from llmeval.stats.estimator import MIN_LABELED, Fit, fit_series
from llmeval.stats.options import Options


@dataclass(frozen=True)
class Candidates:
    """The answered rows of `table`, which is `opened` as for any analysis, without battles' mirror images.

    In `rows` an item's samples share its weight. See `label_pools` for `pool`.
    """

    opened: Table
    table: pd.DataFrame
    rows: Rows
    columns: tuple[Column, ...]
    item: Ints
    pool: Ints

    @classmethod
    def of(cls, table: pd.DataFrame, options: AnalysisOptions) -> "Candidates":
        if "opponent" in table and table["opponent"].isna().all():
            table = table.drop(columns="opponent")
        # Drawing needs no scale, so any that holds the labels will do.
        scale = np.fmin(table["label"].min(), 0), np.fmax(table["label"].max(), 1)
        opened = coded_table(Parts([table]), table, replace(options, bounds=scale))
        coded = opened.whole[opened.whole.position < len(table)]
        columns = tuple(it for it in opened.columns if len(it.levels) != 1 and it.name != SIDE)
        x = np.column_stack([coded.rows.x, *(coded.codes[it.name] for it in columns if it.levels)])
        pool = label_pools(table)
        own_item = renumbered(coded.item * (pool.max() + 1) + pool)
        weight = coded.rows.weights / np.bincount(own_item)[own_item]
        return cls(opened, table, replace(coded.rows, x=x, weight=weight), columns, coded.item, pool)

    def within(self, part: Table) -> Bools:
        """Whether each row, or its mirror image, is in this `part` of the opened table."""
        rows = np.arange(len(self.table))
        mirrored = rows[self.table["opponent"].notna()] if "opponent" in self.table else rows[:0]
        return np.isin(rows, np.concatenate([rows, mirrored])[part.whole.position])

    @property
    def labeled(self) -> Bools:
        return ~np.isnan(self.rows.labels)

    def pools(self, among: Bools) -> list[Ints]:
        """The positions of each pool's rows."""
        chosen = np.flatnonzero(among)
        chosen = chosen[np.argsort(self.pool[chosen], kind="stable")]
        return np.split(chosen, np.flatnonzero(np.diff(self.pool[chosen])) + 1) if len(chosen) else []

    def _fit(self, members: Ints, chances: Floats | None) -> Fit | None:
        """None if there is nothing to learn from. Raises where a range of scores was left without labels."""
        rows = self.rows[members]
        labeled = ~np.isnan(rows.labels)
        filled = np.flatnonzero(~np.isnan(rows.x).all(axis=0))
        if labeled.all() or not len(filled) or len(np.unique(rows.units[labeled])) < MIN_LABELED:
            return None
        weight = rows.weights if np.ptp(rows.weights) else None
        rows = Rows(rows.x[:, filled], rows.label, renumbered(rows.units), weight, chances)
        columns = tuple(self.columns[index] for index in filled)
        least, most = rows.labels[labeled].min(), rows.labels[labeled].max()
        return fit_series(Series(rows, Parts([]), columns), Options(bounds=(least, max(most, least + 1))))

    def earlier_chances(self, members: Ints) -> Floats:
        """The chances behind a pool's labels from before any round: as recorded, or else as they look."""
        labeled = self.labeled[members]
        given = (
            np.full(len(members), np.nan) if self.rows.label_prob is None else self.rows.label_prob[members]
        )
        known = ~np.isnan(given)
        if not known[labeled].any():
            try:
                fit = self._fit(members, None)
            except InputError:
                return labeled.astype(float)
            return np.full(len(members), labeled.mean()) if fit is None else past_chances(fit)
        if not known[~labeled].any() and np.ptp(given[known]) == 0:
            return np.full(len(members), given[known][0])
        if len(unknown := members[~known & (labeled | ~known[~labeled].any())]):
            raise InputError(
                f"label_prob is empty for {describe_row(self.table, unknown[0])}, and varies on other rows. "
                "Another round needs every row's chance so far, labeled or not. Fill it in."
            )
        return np.nan_to_num(given)

    def residual_variances(self, among: Bools, chances: Floats) -> tuple[Floats, bool]:
        """Each row's `residual_variance`, and whether the judges gave any."""
        variance, informed = np.full(len(among), np.nan), False
        for members in self.pools(among):
            if self.labeled[members].all():
                variance[members] = 0.0
            with suppress(InputError):
                if fit := self._fit(members, chances[members]):
                    variance[members] = residual_variance(fit)
                    informed |= bool(np.ptp(variance[members]) > 1e-9)
        return np.nan_to_num(variance, nan=np.fmax.reduce(variance, initial=0) or 1.0), informed

    def for_estimates(self, variance: Floats) -> Floats:
        """Each row's priority, such that every model gets the same number of labels."""
        priority = self.rows.weights * np.sqrt(variance)
        if "opponent" not in self.table:
            return np.asarray(priority / totals(self.pool, priority)[self.pool].clip(1e-300))
        sides = pd.concat([self.table["model"], self.table["opponent"]]).factorize()[0]
        share = np.where(sides < 0, 0, 1 / np.bincount(sides + 1)[sides + 1])
        worth: Floats = priority * np.hypot(*share.reshape(2, -1))
        return worth

    def for_difference(self, variance: Floats, counted: Bools) -> Floats:
        """On each row, its item's priority. A cluster's items share theirs, as a sequential test needs."""
        size = self.item.max() + 1
        samples = np.bincount(self.item, minlength=size)[self.item]
        of_item = totals(self.item, counted * samples * self.rows.weights**2 * variance, size)
        units = self.rows.units[counted]
        pooled = group_means(units, of_item[self.item[counted]], self.rows.units.max() + 1)
        return np.sqrt(np.nan_to_num(pooled))[self.rows.units]
