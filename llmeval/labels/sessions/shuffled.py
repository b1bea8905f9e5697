"""A session that takes the items in a random order, until its budget is spent or the raters stop."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.labels.sessions.record import SessionRecord, SessionStore
from llmeval.labels.sessions.session import Progress, Session
from llmeval.labels.views import Views


class ShuffledSession(Session):
    """The units' numbers are their places in that order.

    Hard items come back last, so only the units before the first unanswered one count.
    """

    def __init__(self, table: pd.DataFrame, views: Views, record: SessionRecord, store: SessionStore) -> None:
        super().__init__(table, views, record, store)
        self._open = np.unique(self._unit[self._to_rate])
        self._limit = min(self.settings.budget or len(self._open), len(self._open))
        for _ in record.draws:
            self._add_next()

    def draw(self) -> bool:
        if len(self._drawn) >= self._limit:
            return False
        entry = {"unit": int(self._open[len(self._drawn)])}
        self.store.add_draws(self.record.number or 0, len(self._drawn), [entry])
        self._add_next()
        return True

    def _add_next(self) -> None:
        unit = int(self._open[len(self._drawn)])
        self._add_unit(unit, self._of_unit[unit])

    def _recount(self, units: Sequence[int]) -> None:
        """The count is taken when it is asked for."""

    def progress(self) -> Progress:
        done = min(len(self._drawn) - len(self._waiting), self._limit)
        if done < self._limit or self._waiting:
            return Progress(done, self._limit, None)
        return Progress(done, self._limit, "exhausted" if done == len(self._open) else "budget")

    def labeled(self) -> pd.DataFrame:
        if self.settings.selected:
            return self._with_values(self._unit >= 0)
        n_units = int(self._unit.max()) + 1
        count = min(self._waiting, default=np.append(self._open, n_units)[len(self._drawn)])
        drawn = (self._unit >= 0) & (self._unit < count)
        if not (drawn & self._to_rate).any() and len(self._open):
            return self.table
        whole = not np.isnan(self._values[drawn & ~self._failed, 0]).any() and (self._unit >= 0).all()
        if whole and "label_prob" not in self.table:
            return self._with_values(drawn)
        return self._with_round(drawn, (self._unit >= 0) * count / n_units)
