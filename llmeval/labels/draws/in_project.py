"""The draws of the project that some files belong to."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import pandas as pd

from llmeval.labels.draws.attach import Fitted
from llmeval.labels.draws.fit import TableRows, fits_of
from llmeval.labels.draws.old_sessions import old_draws
from llmeval.labels.draws.record import Draws
from llmeval.labels.draws.store import DrawStore
from llmeval.labels.match import CleanedTable
from llmeval.labels.ratings import in_order
from llmeval.labels.stored import StoredLabels, for_table

_OTHER_ROWS = (
    "The labeling page drew from these models when they had other rows, so its result does not hold for this "
    "table. A new draw reuses its ratings."
)


@dataclass
class ProjectDraws:
    """The draws in the folders that `stored` reads, and in old stores. Reading creates nothing."""

    stored: StoredLabels
    _old: list[Draws] = field(default_factory=list)

    @cached_property
    def store(self) -> DrawStore:
        """Where new draws go. There must be a path."""
        return DrawStore(self.stored.project.labels_folder)

    @cached_property
    def _stores(self) -> list[DrawStore]:
        own = self.stored.project.labels_folder if self.stored.paths else None
        return [
            self.store if folder.path == own else DrawStore(folder.path) for folder in self.stored.folders
        ]

    def criteria(self) -> list[str]:
        """The names of all that any draws ask for."""
        names = [name for store in self._stores for name in store.criteria()]
        names += self.stored.old_criteria()
        return list(dict.fromkeys(names))

    def fitting(self, cleaned: CleanedTable, label: str) -> list[Fitted]:
        """The draws that were made from some of the table's models, oldest first."""
        if cleaned.table.empty:
            return []
        table = TableRows(cleaned.table, cleaned.views)
        # A run that has gained a column of questions still has the rows that were drawn by their prompts.
        forms = [table]
        if earlier := cleaned.by_prompt:
            forms.append(TableRows(earlier.table, earlier.views))
        self._old = [
            draws
            for form in forms
            for store in self.stored.old_stores
            for draws in old_draws(store, form, label)
        ]
        near = {draws.id: draws for draws in self._old}
        for store, form in product(reversed(self._stores), forms):
            near |= {draws.id: draws for draws in store.near(form, self.stored.history["view"].to_numpy())}
        near = {name: _as_shown_now(draws, cleaned) for name, draws in near.items()}
        found = [
            Fitted(f"{draws.id}-{number}" if number else draws.id, draws, fit)
            for draws in sorted(near.values(), key=lambda draws: draws.started)
            for number, fit in enumerate(fits_of(draws, table))
        ]
        if not found and any(draws.purpose.goal and draws.drawn for draws in near.values()):
            logging.getLogger("llmeval").info(_OTHER_ROWS)
        surely = {name for fitted in found if fitted.fit.sure for name in fitted.fit.names if name}
        return [fitted for fitted in found if fitted.fit.sure or not surely.intersection(fitted.fit.names)]

    def ratings(self, cleaned: CleanedTable) -> pd.DataFrame:
        """The project's ratings, also under the hashes that the table's views have now."""
        history = self.stored.history
        if history.empty or cleaned.by_prompt is None:
            return history
        renamed = for_table(cleaned, history)
        renamed = renamed[renamed["view"] != history["view"][renamed.index]]
        return in_order(pd.concat([history, renamed])) if len(renamed) else history

    def convert(self) -> None:
        """Copy into the folder the ratings, the questions and the fitting draws of old stores."""
        self.stored.convert()
        for draws in self._old:
            if self.store.get(draws.id) is None:
                self.store.keep(draws)


def _as_shown_now(draws: Draws, cleaned: CleanedTable) -> Draws:
    """The draws with the hashes that their views have in this table."""
    views, turned = cleaned.as_shown_now(draws.frame.view, draws.purpose.show)
    return replace(draws, frame=replace(draws.frame, view=views, swapped=draws.frame.swapped ^ turned))
