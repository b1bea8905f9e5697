"""The draws of the project that some files belong to."""

import logging
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import pandas as pd

from llmeval.labels.draws.attach import Fitted
from llmeval.labels.draws.fit import fits_of
from llmeval.labels.draws.old_partners import PartnerSearch, forms_of
from llmeval.labels.draws.old_sessions import OldSession, old_sessions
from llmeval.labels.draws.record import Draws
from llmeval.labels.draws.store import DrawStore
from llmeval.labels.match import CleanedTable
from llmeval.labels.migration import old_store_of
from llmeval.labels.ratings import in_order
from llmeval.labels.show import further_columns
from llmeval.labels.stored import StoredLabels, for_table
from llmeval.project import LABELS_FOLDER
from llmeval.scores.columns import Layout
from llmeval.text import listing

_OTHER_ROWS = (
    "The labeling page drew from these models when they had other rows, so its result does not hold for this "
    "table. A new draw reuses its ratings."
)


@dataclass
class ProjectDraws:
    """The draws in the folders that `stored` reads, and in old stores. Reading creates nothing.

    The `layout` is for reading the other tables that an old store's draws were made from.
    """

    stored: StoredLabels
    layout: Layout = field(default_factory=lambda: Layout({}))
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

    def shown_columns(self) -> list[str]:
        """The further columns that any draws or ratings have shown."""
        shows = [
            *(show for store in self._stores for show in store.shows()),
            *self.stored.history["show"].unique(),
        ]
        return sorted({name for show in shows for name in further_columns(show)})

    def fitting(self, cleaned: CleanedTable, label: str) -> list[Fitted]:
        """The draws that were made from some of the table's models, oldest first."""
        if cleaned.table.empty:
            return []
        forms = forms_of(cleaned)
        sessions = [session for store in self.stored.old_stores for session in old_sessions(store)]
        self._old = [
            draws for form, session in product(forms, sessions) if (draws := session.as_draws(form, label))
        ]
        near = {draws.id: draws for draws in self._old}
        for store, form in product(reversed(self._stores), forms):
            near |= {draws.id: draws for draws in store.near(form, self.stored.history["view"].to_numpy())}
        for old in self._old:
            near[old.id] = _brought_up_to_date(near[old.id], old)
        near = {name: _as_shown_now(draws, cleaned) for name, draws in near.items()}
        found = [
            Fitted(f"{draws.id}-{number}" if number else draws.id, draws, fit)
            for draws in sorted(near.values(), key=lambda draws: draws.started)
            for number, fit in enumerate(fits_of(draws, forms[0]))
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
        """Copy into the folder the ratings, the questions and the draws of old stores."""
        self.stored.convert()
        for draws in self._old:
            self._keep_old(draws)
        for path, session in self.uncopied_sessions():
            search = PartnerSearch(session, path, self.layout.with_declared(self.stored.project.columns))
            if found := search.draws():
                self._keep_old(found)
            elif search.needs_partners():
                logging.getLogger("llmeval").warning(_how_to_copy(session, old_store_of(path)))

    def _keep_old(self, old: Draws) -> None:
        copy = self.store.get(old.id)
        if (draws := _brought_up_to_date(copy, old) if copy else old) is not copy:
            self.store.keep(draws)

    def uncopied_sessions(self) -> list[tuple[Path, OldSession]]:
        """The old stores' sessions that the folder lacks in part, each with the path of its table."""
        return [
            (path, session)
            for path in self.stored.paths
            if old_store_of(path).is_file()
            for session in old_sessions(old_store_of(path))
            if len(session.drawn) > (len(copy.drawn) if (copy := self.store.get(session.id)) else 0)
        ]


def _brought_up_to_date(copy: Draws, old: Draws) -> Draws:
    """The folder's `copy` of `old` draws, with what an earlier release's page has drawn since it was made."""
    count = len(copy.drawn)
    is_behind = count < len(old.drawn) and list(old.drawn[:count]) == list(copy.drawn)
    return replace(copy, drawn=old.drawn) if is_behind and copy.version == old.version else copy


def _how_to_copy(session: OldSession, store: Path) -> str:
    criterion = session.criteria[0]
    command = "llmeval label" if criterion == "label" else f"llmeval label --label-column {criterion}"
    return (
        f"Keep {os.path.relpath(store)}: its draw for {listing(session.models)} is not in {LABELS_FOLDER}, "
        f"since their rows were not found as they were. To copy it, run `{command}` once on the tables "
        "that were labeled together. You need not rate anything."
    )


def _as_shown_now(draws: Draws, cleaned: CleanedTable) -> Draws:
    """The draws with the hashes that their views have in this table."""
    views, turned = cleaned.as_shown_now(draws.frame.view, draws.purpose.show)
    return replace(draws, frame=replace(draws.frame, view=views, swapped=draws.frame.swapped ^ turned))
