"""A session that takes the items in a random order, until its budget is spent or the raters stop."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.labels.draws.record import Draws
from llmeval.labels.rounds import Rounds, has_rounds, label_pools
from llmeval.labels.sessions.answers import Answers
from llmeval.labels.sessions.session import Progress, Session
from llmeval.scores.codes import group_means, item_codes
from llmeval.scores.values import failed_rows, numbers_in

# The unit of a row that an earlier round drew. It could have been drawn now, unlike one whose unit is -1.
TAKEN = -2


class ShuffledSession(Session):
    """The units' numbers are their places in that order. Together they are one more round, at even chances.

    Hard items come back last, so only the units before the first unanswered one count.
    """

    def __init__(self, draws: Draws, answers: Answers) -> None:
        super().__init__(draws, answers)
        self._size = int(self.frame.unit.max(initial=-1)) + 1
        self._limit = min(draws.purpose.budget or self._size, self._size)
        for unit in range(len(draws.drawn)):
            self._add_unit(unit, self._of_unit[unit])

    def _draw_one(self) -> bool:
        if (unit := len(self._items)) >= self._limit:
            return False
        self._note_drawn([{"unit": unit}])
        self._add_unit(unit, self._of_unit[unit])
        return True

    def _recount(self, units: Sequence[int]) -> None:
        """The count is taken when it is asked for."""

    def progress(self) -> Progress:
        done = min(len(self._items) - len(self._waiting), self._limit)
        if done < self._limit or self._waiting:
            return Progress(done, self._limit, None)
        return Progress(done, self._limit, "exhausted" if done == self._size else "budget")

    def record(self) -> tuple[pd.DataFrame, Bools] | None:
        count, unit = min(self._waiting, default=len(self._items)), self.frame.unit
        drawn, rounds = (unit >= 0) & (unit < count), self.draws.rounds
        if not count:
            return None if rounds is None else (rounds.frame(), drawn)
        chance = np.where(unit == -1, 0, count / self._size)
        return (rounds or Rounds.none(len(unit))).followed_by(drawn, chance).frame(), drawn


def rounds_so_far(table: pd.DataFrame) -> Rounds | None:
    """What a table's labels amount to as rounds, without the part of a sheet that nobody reached.

    Labels that have no record count as a first round. None if there are no labels.
    """
    labeled, pool = table["label"].notna().to_numpy(), label_pools(table)
    if not labeled.any():
        return None
    if not has_rounds(table):
        given, share = (
            numbers_in(table, "label_prob"),
            group_means(pool, labeled.astype(float), pool.max() + 1)[pool],
        )
        return Rounds.none(len(table)).followed_by(labeled, np.where(np.isnan(given), share, given))
    rounds, usable = Rounds.of(table), ~failed_rows(table)
    reached = rounds.reached(labeled, item_codes(table), pool, usable)
    now = rounds.chances_now(reached, pool, usable)
    number = np.where(reached | (rounds.number < 0), rounds.number, 0)
    return Rounds(number, np.where(rounds.passed_over(now), -1, now), now, np.zeros(len(table)))
