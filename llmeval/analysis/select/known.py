"""Which rows show a labeler the same thing, and which of those views need no new rating."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.same_rater import ByRater, items_of, ratings_of, whole_raters
from llmeval.labels.rating import UNNAMED, Show
from llmeval.labels.show import main_text
from llmeval.scores.codes import group_means
from llmeval.scores.schema import KNOWN_LABEL
from llmeval.scores.values import numbers_in


@dataclass(frozen=True)
class Known:
    """By row: the number of its `view`, and its `label` or NaN."""

    view: Ints
    label: Floats

    @classmethod
    def of(cls, table: pd.DataFrame, rows: TableRows, show: Show) -> "Known":
        label = table["label"].to_numpy(float)
        label = np.where(np.isnan(label), numbers_in(table, KNOWN_LABEL), label)
        if main_text(show) == "response" and "response" not in table:
            return cls(np.arange(len(table)), label)
        views = rows.views(show)
        view = np.unique(views.hashes, return_inverse=True)[1]
        shared = views.oriented(group_means(view, views.oriented(label), view.max() + 1)[view])
        return cls(view, np.where(np.isnan(label), shared, label))

    def __getitem__(self, rows: Ints) -> "Known":
        return Known(self.view[rows], self.label[rows])


@dataclass
class Reuse:
    """Decides which known labels can stand beside those that a sheet's `raters` will give.

    With `any_rater`, as for a single model, all can. `to_ask` fills in the other fields, by row of `table`:
    who had rated a row `earlier`, and the `rater` who must have a row since they rated the rest of its item.
    """

    table: pd.DataFrame
    known: Floats
    raters: Sequence[str]
    any_rater: bool
    earlier: dict[int, list[str]] = field(default_factory=dict)
    rater: dict[int, str] = field(default_factory=dict)

    def to_ask(self, wanted: Ints, taken: Ints) -> Bools:
        """Which of the `wanted` rows, and then of the rows `taken`, go on the sheet.

        The latter have labels, and come again only if another rater must finish their item.
        """
        rows = np.r_[wanted, taken]
        asked: Bools = np.r_[np.isnan(self.known[wanted]), np.zeros(len(taken), bool)]
        if self.any_rater or asked[: len(wanted)].all():
            return asked
        given = ratings_of(self.table, rows, self.known[rows])
        for places, several_models in items_of(self.table, rows):
            own = [place for place in places if place < len(wanted)]
            if not own or asked[own].all():
                continue
            whole = whole_raters([given[place] for place in places]) if several_models else []
            begun_by = [name for place in places[len(own) :] if several_models for name in given[place] or ()]
            on_sheet = [name for name in begun_by if name in (self.raters or [UNNAMED])]
            rater = self._best_placed([given[place] for place in places], whole or on_sheet)
            if begun_by and not (whole or on_sheet):
                own = places
            for place in own:
                if (values := given[place]) is None:
                    continue
                asked[place] = rater not in values
                if earlier := [name for name in values if several_models or name != rater]:
                    self.earlier[int(rows[place])] = earlier
            if not asked[own].all() or begun_by:
                self.rater |= dict.fromkeys(rows[own].tolist(), rater)
        return asked

    def _best_placed(self, item: Sequence[ByRater], first_choice: Sequence[str]) -> str:
        """The rater who has least left to rate on an item."""
        names = first_choice or self.raters or [UNNAMED]
        return max(names, key=lambda name: sum(name in (values or ()) for values in item))
