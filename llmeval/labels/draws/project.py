"""The draws of the project that some files belong to."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from llmeval.labels.criteria import Facts
from llmeval.labels.draws.attach import Fitted, attach
from llmeval.labels.draws.fit import TableRows, fits_of
from llmeval.labels.draws.old_sessions import old_draws, old_settings
from llmeval.labels.draws.record import Draws
from llmeval.labels.draws.store import DrawStore
from llmeval.labels.match import CleanedTable
from llmeval.labels.migration import old_store_of
from llmeval.labels.ratings import in_order
from llmeval.labels.stored import StoredLabels, for_table
from llmeval.scores.schema import folded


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

    @cached_property
    def _old_stores(self) -> list[Path]:
        return [store for store in map(old_store_of, self.stored.paths) if store.is_file()]

    def criteria(self) -> list[str]:
        """The names of all that any draws ask for."""
        names = [name for store in self._stores for name in store.criteria()]
        for settings in (found for store in self._old_stores for found in old_settings(store)):
            names += [folded(criterion["name"]) for criterion in settings["criteria"]]
        return list(dict.fromkeys(names))

    def fitting(self, table: TableRows, label: str) -> list[Fitted]:
        """The draws that were made from some of the table's models, oldest first."""
        if table.table.empty:
            return []
        self._old = [draws for store in self._old_stores for draws in old_draws(store, table, label)]
        near = {draws.id: draws for draws in self._old}
        for store in reversed(self._stores):
            near |= {draws.id: draws for draws in store.near(table, self.stored.history["view"].to_numpy())}
        found = [
            Fitted(f"{draws.id}-{number}" if number else draws.id, draws, fit)
            for draws in sorted(near.values(), key=lambda draws: draws.started)
            for number, fit in enumerate(fits_of(draws, table))
        ]
        surely = {name for fitted in found if fitted.fit.sure for name in fitted.fit.names if name}
        return [fitted for fitted in found if fitted.fit.sure or not surely.intersection(fitted.fit.names)]

    def ratings(self, cleaned: CleanedTable) -> pd.DataFrame:
        """The project's ratings, also under the hashes that the table's views have now."""
        history = self.stored.history
        if history.empty or not {"question", "prompt"} <= set(cleaned.table.columns):
            return history
        renamed = for_table(cleaned, history)
        renamed = renamed[renamed["view"] != history["view"][renamed.index]]
        return in_order(pd.concat([history, renamed])) if len(renamed) else history

    def attached(self, cleaned: CleanedTable, label: str) -> tuple[pd.DataFrame, list[Fitted]]:
        """The table with the draws that fit it in its columns, and those draws."""
        fitted = self.fitting(TableRows(cleaned.table, cleaned.views), label)
        return (
            attach(cleaned.table, fitted, self.ratings(cleaned), label) if fitted else cleaned.table
        ), fitted

    def convert(self) -> None:
        """Copy into the folder the ratings, the questions and the fitting draws of old stores."""
        criteria = self.stored.criteria
        for settings in (found for store in self._old_stores for found in old_settings(store)):
            for number, criterion in enumerate(settings["criteria"]):
                if criteria is not None and folded(criterion["name"]) not in criteria.recorded:
                    options = {} if number else settings["options"]
                    facts = Facts(ask=options.get("ask") or "", bounds=[criterion["low"], criterion["high"]])
                    if "higher_is_better" in options:
                        facts["lower_is_better"] = not options["higher_is_better"]
                    criteria.record(criterion["name"], facts)
        self.stored.convert()
        for draws in self._old:
            if self.store.get(draws.id) is None:
                self.store.keep(draws)
