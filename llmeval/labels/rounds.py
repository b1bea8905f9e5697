"""The record of the rounds drawn so far, which a table carries in four columns."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.returns import lopsided, reached_places
from llmeval.sampling.series import totals
from llmeval.scores.codes import any_of, item_codes
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import ROUND_COLUMNS, SKIPPED
from llmeval.scores.values import failed_rows, numbers_in, parse_numbers
from llmeval.text import counted

# Tables from version 0.1.0 lack the last column, the order.
_REQUIRED = ROUND_COLUMNS[:-1]
_LIMITS = ((-(2**31), 2**31), (-1, 1), (0, 1), (-(2**31), 2**31))
# A labeler who stops within an item leaves one unfinished, and a sheet may have been split in two.
_UNFINISHED_ITEMS = 2


@dataclass
class Rounds:
    """By row: the round that drew it, its chance of a label before and after the last round, and its place.

    `number` is 0 for a row that was not drawn, and negative where that round passed over an item whose views
    are equal. If the last round covers such a row after all, `before` is -1, since the row has no chance
    until that round's labels come. `place` is that of the row's item on the open sheet, from 1; negative if
    the sheet left the row out because its view was known; 0 if no open sheet has it; and NaN if the order was
    not recorded.
    """

    number: Ints
    before: Floats
    after: Floats
    place: Floats

    @classmethod
    def none(cls, size: int) -> "Rounds":
        return cls(np.zeros(size, dtype=np.int64), *np.zeros((3, size)))

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Rounds":
        present = [name for name in _REQUIRED if name in table]
        if not present:
            return cls.none(len(table))
        if missing := [name for name in _REQUIRED if name not in present]:
            raise InputError(
                f"The table has the column {present[0]!r} but not {missing[0]!r}, and select keeps its "
                f"record in {', '.join(ROUND_COLUMNS)}. Restore what is missing, or rename your own column."
            )
        *columns, place = map(partial(_numbers, table), ROUND_COLUMNS, _LIMITS)
        number, before, after = map(np.nan_to_num, columns)
        return cls(number.astype(np.int64), before, after, place)

    def frame(self) -> pd.DataFrame:
        """The four columns, and `label_prob` for when the open sheet is filled in."""
        columns = dict(zip(ROUND_COLUMNS, vars(self).values(), strict=True))
        return pd.DataFrame({"label_prob": np.where(self.after > 0, self.after, np.nan), **columns})

    def take(self, rows: Ints) -> "Rounds":
        return Rounds(*(column[rows] for column in vars(self).values()))

    def followed_by(self, drawn: Bools, chance: Floats, passed_over: Bools | bool = False) -> "Rounds":
        """These rounds and one more, which has `drawn` rows with this `chance`. It has no open sheet."""
        latest = np.abs(self.number).max(initial=0) + 1
        covered = (chance > 0) | passed_over
        number = np.where(
            covered & (self.number <= 0), np.where(passed_over, -latest, latest * drawn), self.number
        )
        so_far = np.where(self.passed_over(self.after) & (chance > 0), -1, self.after)
        before, place = np.where(covered, so_far, self.before), np.where(covered, 0.0, self.place)
        return Rounds(number, before, self.after + (1 - self.after) * chance, place)

    def passed_over(self, chance: Floats) -> Bools:
        """The rows that have no `chance` so far because their item's views are equal."""
        return np.asarray(((self.number < 0) | (self.before < 0)) & (chance == 0))

    def recorded(self, pool: Ints) -> Bools:
        """Whether any round covered the row's pool."""
        return any_of(pool, (self.after > 0) | (self.number < 0))[pool]

    def stray(self, labeled: Bools, pool: Ints) -> Bools:
        """The labeled rows that no round drew."""
        return np.asarray(self.recorded(pool) & labeled & (self.number <= 0) & (self.after < 1))

    def reached(self, labeled: Bools, item: Ints, pool: Ints, usable: Bools) -> Bools:
        """The drawn rows that a labeler got to, and either labeled or skipped."""
        reached = usable & (self.number > 0)
        for number in np.unique(self.number[reached]):
            drawn = usable & (self.number == number)
            if (rows := drawn & (np.abs(self.place) > 0)).any():
                reached[rows] = reached_places(self.place[rows].astype(np.int64), labeled[rows])
            if (rows := drawn & np.isnan(self.place)).any() and not _were_skipped(
                labeled[rows], item[rows], pool[rows]
            ):
                reached[rows] = any_of(item[rows], labeled[rows])[item[rows]]
        return reached

    def ahead(self, labeled: Bools, borrowed: Bools, usable: Bools) -> Bools:
        """Those rows with a `borrowed` label, which no sheet of theirs brought, that no labeler has got to.

        Where borrowed labels leave no blank in a stretch that nobody reached, that stretch is finished.
        """
        ahead = np.zeros(len(labeled), bool)
        for number in np.unique(self.number[borrowed & labeled]):
            drawn = usable & (self.number == number)
            rows = np.flatnonzero(drawn & (np.abs(self.place) > 0))
            if len(rows):
                rows = rows[np.argsort(np.abs(self.place[rows]), kind="stable")]
                reached = reached_places(self.place[rows].astype(np.int64), (labeled & ~borrowed)[rows])
                stretch, blank = reached.cumsum(), ~reached & ~labeled[rows] & (self.place[rows] > 0)
                ahead[rows] = ~reached & any_of(stretch, blank)[stretch]
            unordered = drawn & np.isnan(self.place)
            ahead[unordered] = not labeled[unordered].all()
        return np.asarray(ahead & borrowed)

    def chances_now(self, reached: Bools, pool: Ints, usable: Bools) -> Floats:
        """Each row's chance of having been reached by now.

        A sheet is in random order, so if a share f of it was reached, the last round counts f times.
        """
        last = np.zeros(pool.max() + 1, dtype=np.int64)
        np.maximum.at(last, pool, self.number)
        asked = usable & (self.number > 0) & (self.number == last[pool]) & (self.place != 0)
        waiting = totals(pool, (asked & ~reached).astype(float)) / totals(pool, asked.astype(float)).clip(1)
        chances: Floats = waiting[pool] * self.before.clip(0) + (1 - waiting[pool]) * self.after
        return chances


def _were_skipped(labeled: Bools, item: Ints, pool: Ints) -> bool:
    """Whether the blanks of a sheet whose order is unknown look like a choice of the labelers'."""
    unfinished = any_of(item, labeled) & any_of(item, ~labeled)
    return int(unfinished.sum()) > _UNFINISHED_ITEMS or lopsided(labeled, pool)


def has_rounds(table: pd.DataFrame) -> bool:
    return all(name in table for name in _REQUIRED)


def _numbers(table: pd.DataFrame, name: str, limits: Bounds) -> Floats:
    if name not in table:
        return np.full(len(table), np.nan)
    values, unreadable = parse_numbers(table[name])
    if (stray := unreadable | (values < limits[0]) | (values > limits[1])).any():
        row = int(stray.argmax())
        raise InputError(
            f"Column {name!r} holds {table[name].iloc[row]!r} for {describe_row(table, row)}, which select "
            f"did not write. Restore it, or remove the columns {', '.join(ROUND_COLUMNS)}."
        )
    return np.array(values)


def label_pools(table: pd.DataFrame) -> Ints:
    """Number the sets of rows that one calibrator serves: a model's, or all battles together."""
    if "opponent" in table and table["opponent"].notna().any():
        return np.zeros(len(table), dtype=np.int64)
    return np.asarray(table["model"].factorize(sort=True)[0], dtype=np.int64)


def as_drawn(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows and labels that the rounds speak for, with each row's chance by now; and notes on the rest.

    If labelers skipped rows, the column SKIPPED marks them. Items that were passed over for their equal views
    stay, with a chance of 0.
    """
    if not has_rounds(table) or table.empty:
        return table, []
    rounds, pool, labeled = Rounds.of(table), label_pools(table), table["label"].notna().to_numpy()
    usable = ~failed_rows(table)
    item, complete = item_codes(table), ~any_of(pool, usable & ~labeled)[pool]
    reached = rounds.reached(labeled, item, pool, usable)
    now = np.where(complete, 1.0, rounds.chances_now(reached, pool, usable))
    # People volunteer labels for unusual responses, which the drawn ones already stand for.
    stray = rounds.stray(labeled, pool) & ~complete
    unreached = (rounds.number > 0) & ~reached & ~complete
    # Items with equal views join the analysis together with the others that their round covered.
    tied = rounds.passed_over(now)
    undrawable = usable & (now == 0) & any_of(pool, now > 0)[pool]
    last_reached = rounds.number[reached].max(initial=0)
    undrawable &= ~tied | (-rounds.number > last_reached) & (undrawable & ~tied).any()
    chances = np.where(
        rounds.recorded(pool), np.where((now > 0) | tied, now, np.nan), table.get("label_prob", np.nan)
    )
    notes = []
    if stray.any():
        notes.append(
            f"Not counted: {counted(stray.sum(), 'label')} that no round drew, as for "
            f"{describe_row(table, int(stray.argmax()))}. A later draw that lands on one gets it free. If "
            f"all labels are a uniform random sample, remove label_prob, {', '.join(ROUND_COLUMNS)}."
        )
    if undrawable.any():
        notes.append(
            f"Left out: {counted(undrawable.sum(), 'row')} that no labeled round could have drawn. "
            "They count once a later round of `llmeval select` is labeled."
        )
    drawn = table.assign(label=table["label"].mask(stray | unreached), label_prob=chances)
    if (skipped := reached & ~labeled).any():
        drawn[SKIPPED] = skipped | (numbers_in(table, SKIPPED) > 0)
    return drawn[~undrawable].reset_index(drop=True), notes
