"""What a label is worth on each row, and with what chances the labels before the first round were drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.betting.forecast import DIFFERENCE, FEWEST_LABELS, first_guess, forecast
from llmeval.betting.predictor import pair_scores
from llmeval.errors import InputError
from llmeval.labels.rounds import label_pools
from llmeval.rows import SIDE, AnalysisOptions, Table, coded_table
from llmeval.sampling.series import Column, Parts, Rows, Series, totals
from llmeval.scores.codes import group_means, renumbered
from llmeval.scores.combine import describe_row
from llmeval.stats.allocation import evened, past_chances
from llmeval.stats.estimator import MIN_LABELED, Fit, fit_series
from llmeval.stats.options import Options

# Tasks beyond the largest few hold too few labels to show how the judges err on them.
_MOST_LEVELS = 12
# A labeled row's chance comes from the other folds' labels. Five keep most of those, for few fits.
_FOLDS = 5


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
        columns = tuple(
            column for column in opened.columns if len(column.levels) != 1 and column.name != SIDE
        )
        x = np.column_stack(
            [coded.rows.x, *(coded.codes[column.name] for column in columns if column.levels)]
        )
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

    def _fit(self, members: Ints) -> Fit | None:
        """None if there is nothing to learn from. Raises where a range of scores was left without labels."""
        rows = self.rows[members]
        labeled = ~np.isnan(rows.labels)
        filled = np.flatnonzero(~np.isnan(rows.x).all(axis=0))
        if labeled.all() or not len(filled) or len(np.unique(rows.units[labeled])) < MIN_LABELED:
            return None
        weight = rows.weights if np.ptp(rows.weights) else None
        rows = Rows(rows.x[:, filled], rows.label, renumbered(rows.units), weight)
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
                fit = self._fit(members)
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

    def for_estimates(self, counted: Bools) -> tuple[Floats, bool]:
        """Each row's priority, such that all models get equally many labels; and whether judges shaped it."""
        variance = np.zeros(len(counted))
        variance[counted] = evened(self._row_errors(counted))
        informed, priority = _vary(variance[counted]), self.rows.weights * np.sqrt(variance)
        if "opponent" not in self.table:
            return priority / totals(self.pool, priority)[self.pool].clip(1e-300), informed
        sides = pd.concat([self.table["model"], self.table["opponent"]]).factorize()[0]
        share = np.where(sides < 0, 0, 1 / np.bincount(sides + 1)[sides + 1])
        return priority * np.hypot(*share.reshape(2, -1)), informed

    def for_difference(self, counted: Bools, models: Sequence[str]) -> tuple[Floats, bool]:
        """The same, by the row's item. A cluster's items share their priority, as a sequential test needs."""
        if not counted.any():
            return np.ones(len(counted)), False
        items, first, item = np.unique(self.item[counted], return_index=True, return_inverse=True)
        first = np.flatnonzero(counted)[first]
        columns = np.column_stack([self._scaled, first_guess(self._scores), self._scores])[counted]
        old, new = (
            np.column_stack([group_means(item[side], values, len(items)) for values in columns[side].T])
            for side in ((self.table["model"] == model).to_numpy()[counted] for model in models)
        )
        x = np.column_stack([pair_scores(old[:, 2:], new[:, 2:]), self._levels[first]])
        (gap, guess), units = (new - old)[:, :2].T, self.rows.units[first]
        # A gap is hard to predict where the models seem to differ, and where either response is.
        of_responses = group_means(item, self._row_errors(counted), len(items))
        variance = evened(_expected_errors(x, guess, gap, units, DIFFERENCE) * of_responses)
        weight = totals(item, self.rows.weights[counted])
        pooled = group_means(units, weight**2 * variance, self.rows.units.max() + 1)
        return np.sqrt(np.nan_to_num(pooled))[self.rows.units], _vary(variance)

    def _row_errors(self, counted: Bools) -> Floats:
        """The models share one forecast, so a new one gains from the others' labels."""
        x, units = np.column_stack([self._scores, self._levels])[counted], self.rows.units[counted]
        return _expected_errors(x, np.zeros(len(x)), self._scaled[counted], units, (0, 1))

    @property
    def _scaled(self) -> Floats:
        """The labels, from 0 to 1."""
        labels = self.rows.labels - np.fmin.reduce(self.rows.labels)
        return np.asarray(labels / (np.fmax.reduce(labels) or 1))

    @property
    def _scores(self) -> Floats:
        return self.rows.x[:, [not column.levels for column in self.columns]]

    @property
    def _levels(self) -> Floats:
        """An indicator for each of the largest tasks."""
        flags = [np.empty((len(self.rows), 0))]
        for codes in self.rows.x[:, [bool(column.levels) for column in self.columns]].T.astype(int):
            flags.append(codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LEVELS])
        return np.hstack(flags)


def _expected_errors(x: Floats, guess: Floats, values: Floats, units: Ints, limits: Bounds) -> Floats:
    """Each row's expected squared error, with a mean of 1."""

    def variances(seen: Ints, rows: Ints | slice) -> Floats:
        squares = forecast(x[rows], guess[rows], x[seen], values[seen], limits)[1] ** 2
        return np.asarray(squares / squares.mean())

    labeled = np.flatnonzero(~np.isnan(values))
    variance = variances(labeled, slice(None))
    if len(labeled) >= FEWEST_LABELS and x.shape[1]:
        # A labeled row gets the chance that it would have had without its label.
        fold, level = renumbered(units[labeled]) % _FOLDS, variance[labeled].mean()
        for number in range(fold.max() + 1):
            variance[labeled[fold == number]] = (
                level * variances(labeled[fold != number], labeled)[fold == number]
            )
    return variance


def _vary(variance: Floats) -> bool:
    return bool(np.ptp(variance) > 1e-9)
