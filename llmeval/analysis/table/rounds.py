"""The record of the rounds drawn so far, which a table carries in three columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.analysis.table.coded import any_of
from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.series import totals
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import ROUND_COLUMNS
from llmeval.scores.values import parse_numbers
from llmeval.text import counted


@dataclass
class Rounds:
    """By row: the round that drew it (0 for none), and its chance of a label before and after the last round.

    A model's last round stays open while some of its rows have no label.
    """

    number: Ints
    before: Floats
    after: Floats

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Rounds":
        present = [name for name in ROUND_COLUMNS if name in table]
        if not present:
            return cls(np.zeros(len(table), dtype=np.int64), np.zeros(len(table)), np.zeros(len(table)))
        if missing := [name for name in ROUND_COLUMNS if name not in present]:
            raise InputError(
                f"The table has the column {present[0]!r} but not {missing[0]!r}, and select keeps its "
                f"record in {', '.join(ROUND_COLUMNS)}. Restore what is missing, or rename your own column."
            )
        number, before, after = (_numbers(table, name) for name in ROUND_COLUMNS)
        return cls(number.astype(np.int64), before, after)

    def columns(self) -> dict[str, Ints | Floats]:
        return dict(zip(ROUND_COLUMNS, (self.number, self.before, self.after), strict=True))

    def recorded(self, pool: Ints) -> Bools:
        """Whether any round covered the row's pool."""
        return any_of(pool, self.after > 0)[pool]

    def stray(self, labeled: Bools, pool: Ints) -> Bools:
        """The labels that have come since the last round without being drawn."""
        return np.asarray(self.recorded(pool) & labeled & (self.number == 0) & (self.after < 1))

    def chances_now(self, labeled: Bools, pool: Ints, usable: Bools) -> Floats:
        """Each row's chance of having a label by now.

        A sheet is in random order, so if a share f of it came back, the last round counts f times.
        """
        last = np.zeros(pool.max() + 1, dtype=np.int64)
        np.maximum.at(last, pool, self.number)
        asked = usable & (self.number > 0) & (self.number == last[pool])
        waiting = totals(pool, (asked & ~labeled).astype(float)) / totals(pool, asked.astype(float)).clip(1)
        chances: Floats = waiting[pool] * self.before + (1 - waiting[pool]) * self.after
        return chances


def has_rounds(table: pd.DataFrame) -> bool:
    return all(name in table for name in ROUND_COLUMNS)


def _numbers(table: pd.DataFrame, name: str) -> Floats:
    values, unreadable = parse_numbers(table[name])
    most = 2**31 if name == "draw_round" else 1
    if (stray := unreadable | (values < 0) | (values > most)).any():
        row = int(stray.argmax())
        raise InputError(
            f"Column {name!r} holds {table[name].iloc[row]!r} for {describe_row(table, row)}, which select "
            f"did not write. Restore it, or remove the columns {', '.join(ROUND_COLUMNS)}."
        )
    return np.nan_to_num(values)


def label_pools(table: pd.DataFrame) -> Ints:
    """Number the sets of rows that one calibrator serves: a model's, or all battles together."""
    if "opponent" in table and table["opponent"].notna().any():
        return np.zeros(len(table), dtype=np.int64)
    return np.asarray(table["model"].factorize(sort=True)[0], dtype=np.int64)


def as_drawn(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows and labels that the rounds speak for, with each row's chance by now; and notes on the rest."""
    if not has_rounds(table) or table.empty:
        return table, []
    rounds, pool, labeled = Rounds.of(table), label_pools(table), table["label"].notna().to_numpy()
    usable = (table["status"] != "failed").to_numpy() if "status" in table else np.ones(len(table), bool)
    complete = ~any_of(pool, usable & ~labeled)[pool]
    now = np.where(complete, 1.0, rounds.chances_now(labeled, pool, usable))
    chances = np.where(rounds.recorded(pool), np.where(now > 0, now, np.nan), table.get("label_prob", np.nan))
    # People volunteer labels for unusual responses, which the drawn ones already stand for.
    stray = rounds.stray(labeled, pool) & ~complete
    undrawable = usable & (now == 0) & any_of(pool, now > 0)[pool]
    notes = []
    if stray.any():
        notes.append(
            f"Not counted: {counted(stray.sum(), 'label')} that no round drew, as for "
            f"{describe_row(table, int(stray.argmax()))}. If all labels are a uniform random sample, "
            f"remove the columns label_prob, {', '.join(ROUND_COLUMNS)}."
        )
    if undrawable.any():
        notes.append(
            f"Left out: {counted(undrawable.sum(), 'row')} that no labels speak for yet. They count once a "
            "later round of `llmeval select` is labeled."
        )
    drawn = table.assign(label=table["label"].mask(stray), label_prob=chances)
    return drawn[~undrawable].reset_index(drop=True), notes
