"""All that is stored about some files' labels: in their project's folder, and in earlier releases' stores."""

import hashlib
import os
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.errors import InputError
from llmeval.labels.criteria import Facts, ProjectCriteria, agree, within
from llmeval.labels.draws.old_views import under_present_views
from llmeval.labels.folder import Folder
from llmeval.labels.match import CleanedTable
from llmeval.labels.migration import old_criteria, old_ratings, old_store_of
from llmeval.labels.origins import own_origins, score_hashes
from llmeval.labels.rating import Rating
from llmeval.labels.ratings import ProjectRatings, as_frame, as_ratings, in_order, not_withdrawn
from llmeval.project import SETTINGS_FILE, Project, find_project
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import RUN_TABLE
from llmeval.scores.schema import folded


class StoredLabels:
    """What is stored for the tables at `paths`; nothing, if there are none. Reading creates nothing.

    A command that writes to the folder calls `convert` first. The `layout` is for reading the tables
    beside earlier releases' stores.
    """

    def __init__(self, paths: Sequence[Path] = (), layout: Layout | None = None) -> None:
        self.paths, self._layout = list(paths), layout or Layout({})

    @cached_property
    def project(self) -> Project:
        """The project that new ratings and draws go to. There must be a path."""
        return find_project(self.paths)

    @cached_property
    def ratings(self) -> ProjectRatings:
        return ProjectRatings(Folder(self.project.labels_folder))

    @cached_property
    def criteria(self) -> ProjectCriteria | None:
        return ProjectCriteria(self.project, self.ratings) if self.paths else None

    @cached_property
    def _other_projects(self) -> list[Project]:
        """The further projects that some of the tables belong to, whose labels they bring along."""
        found = [find_project([path]) for path in self.paths] if len(self.paths) > 1 else []
        others = {project.root: project for project in found if project.root != self.project.root}
        return [project for project in others.values() if project.labels_folder.is_dir()]

    @cached_property
    def folders(self) -> list[Folder]:
        """The folders to read, of which each exists."""
        projects = [self.project, *self._other_projects] if self.paths else []
        return [Folder(project.labels_folder) for project in projects if project.labels_folder.is_dir()]

    @cached_property
    def history(self) -> pd.DataFrame:
        """The ratings when this was first asked, as from `ProjectRatings.frame`."""
        readers = [
            self.ratings if folder.path == self.project.labels_folder else ProjectRatings(folder)
            for folder in self.folders
        ]
        frames = [reader.frame() for reader in readers] or [as_frame()]
        if self._at_odds:
            frames = [frame[~frame["criterion"].isin(self._at_odds)] for frame in frames]
        if len(frames) == 1 and not self._old_ratings:
            return frames[0]
        return in_order(pd.concat([*frames, as_frame(self._old_ratings)]))

    def names(self) -> list[str]:
        """The criteria that are declared, recorded or rated."""
        if self.criteria is None:
            return []
        return [*self.criteria.declared, *self.criteria.recorded, *self.old_criteria(), *self.rated()]

    def rated(self) -> list[str]:
        return self.history["criterion"].unique().tolist() if self.paths else []

    def facts(self, name: str) -> Facts:
        """What is declared or recorded of a criterion."""
        old = self._old_facts.get(folded(name), [])
        if folded(name) in self._at_odds:
            return old[0] if old else ProjectCriteria(self.project, self.ratings).as_declared(name)
        facts = self.criteria.facts(name, *old) if self.criteria else Facts()
        for project in self._other_projects:
            theirs = ProjectCriteria(project).facts(name)
            if not agree(facts, theirs):
                raise InputError(
                    f"The projects in {self.project.root} and {project.root} give {name} different "
                    "questions, scales or directions. Read their tables apart."
                )
            facts = theirs | facts
        return facts

    def ratings_of(self, cleaned: CleanedTable, criteria: Collection[str] | None = None) -> pd.DataFrame:
        """The ratings of the table's views, oldest first, with those that a later one has replaced."""
        history = self.history
        if criteria is not None:
            history = history[history["criterion"].isin(criteria)]
        if history.empty:
            return history
        if not {"response", "answer"} & set(cleaned.table.columns):
            # Hashing the ids of a large table takes time, which other tables' ratings must not cost it.
            history = history[
                history["origin"].isin(self._origins(cleaned.table, history["origin"].unique()))
            ]
        ratings = for_table(cleaned, history)
        return not_withdrawn(ratings[~self._are_foreign(cleaned, ratings)])

    def _origins(self, table: pd.DataFrame, origins: Collection[str]) -> list[str]:
        """Those of the `origins` that may be of this table."""
        if "item" not in table or not any(origins):
            return []
        scores, places = {*score_hashes(table).values(), ""}, self._places
        return [origin for origin in origins if any(own_origins([origin], places, own) for own in scores)]

    @cached_property
    def _places(self) -> list[str]:
        return [self.place_of(path) for path in self.paths]

    def _are_foreign(self, cleaned: CleanedTable, ratings: pd.DataFrame) -> Bools:
        """Which ratings are for rows without texts that have these ids in another table."""
        foreign = np.zeros(len(ratings), bool)
        for show in ratings["show"].unique():
            views = cleaned.views(show)
            if views.seen.all() or "item" not in cleaned.table:
                continue
            for model, scores in score_hashes(cleaned.table).items():
                unseen = views.hashes[~views.seen & (cleaned.table["model"] == model).to_numpy()]
                these = ratings["view"].isin(unseen)
                own = own_origins(ratings["origin"][these].unique(), self._places, scores)
                foreign |= (these & ~ratings["origin"].isin(own)).to_numpy()
        return foreign

    def place_of(self, path: Path) -> str:
        """A hash of where a table lies in the project, which is the same in every clone."""
        relative = Path(os.path.relpath(path.expanduser().resolve(), self.project.root)).as_posix()
        return hashlib.sha256(os.fsencode(relative)).hexdigest()[:16]

    def convert(self) -> None:
        """Copy into the folder the ratings and questions that only the stores of earlier releases hold."""
        if self._at_odds:
            name = self._at_odds[0]
            raise InputError(
                f"The ratings in {self.old_stores[0]} give {name} another question, scale or direction than "
                f"the project in {self.project.root} does. If both mean the same, declare them under "
                f"[criterion.{name}] in {self.project.settings_file}. If not, move the table with that file "
                f"to a folder of its own, and make an empty {SETTINGS_FILE} there."
            )
        for name in self._old_facts:
            ProjectCriteria(self.project, self.ratings).record(name, self.facts(name))
        if self._old_ratings:
            held = self.ratings.frame()
            times = [rating.given for rating in self._old_ratings]
            converted = set(as_ratings(held[held["given"].isin(times)]))
            self.ratings.add_as_given(rating for rating in self._old_ratings if rating not in converted)

    def old_runs_beside(self) -> list["StoredLabels"]:
        """The project's other runs that have old stores, in the folders that hold these."""
        runs = {path.expanduser().resolve() for path in self.paths}
        runs = {run.parent if run.name == RUN_TABLE else run for run in runs}
        parents = sorted({run.parent for run in runs if (run / RUN_TABLE).is_file()})
        tables = [table for parent in parents for table in sorted(parent.glob(f"*/{RUN_TABLE}"))]
        others = [StoredLabels([table], self._layout) for table in tables if table.parent not in runs]
        return [other for other in others if other.old_stores and other.project.root == self.project.root]

    def lacks_ratings_of(self, other: "StoredLabels") -> bool:
        """Whether the other tables' old stores have ratings that are not stored here."""
        return not other.old_history()["given"].isin(self.history["given"]).all()

    def old_history(self) -> pd.DataFrame:
        return as_frame(self._old_ratings)

    @cached_property
    def old_stores(self) -> list[Path]:
        return [store for store in map(old_store_of, self.paths) if store.is_file()]

    def old_criteria(self) -> list[str]:
        return list(self._old_facts)

    @cached_property
    def _old_facts(self) -> dict[str, list[Facts]]:
        found: dict[str, list[Facts]] = {}
        for store in self.old_stores:
            for name, facts in old_criteria(store).items():
                found.setdefault(name, []).append(facts)
        return found

    @cached_property
    def _at_odds(self) -> list[str]:
        """The criteria that mean something else in the project than in these tables' old stores."""
        names = []
        for name in dict.fromkeys([*self._old_facts, *(rating.criterion for rating in self._old_ratings)]):
            stated = self._old_facts.get(name, [])
            if not all(agree(stated[0], other) for other in stated):
                raise InputError(
                    f"These tables' ratings of {name} answer different questions. Read them apart."
                )
            if not self._old_ratings_fit(name, stated):
                names.append(name)
        return names

    def _old_ratings_fit(self, name: str, stated: Sequence[Facts]) -> bool:
        """Whether neither they nor the project's ratings would change their meaning by being joined."""
        criteria = ProjectCriteria(self.project, self.ratings)
        try:
            facts = criteria.undeclared(name, criteria.facts(name, *stated))
            for own in stated:
                criteria.require_unchanged(name, criteria.undeclared(name, own))
        except InputError:
            return False
        if any(own.get("ask") for own in stated):
            return True
        values = np.array([rating.value for rating in self._old_ratings if rating.criterion == name], float)
        implied = criteria.implied(name, values) | {key: own for one in stated for key, own in one.items()}
        is_same = all(implied.get(key, value) == value for key, value in facts.items())
        return is_same and within(values, facts.get("bounds", (-np.inf, np.inf)))

    @cached_property
    def _old_ratings(self) -> list[Rating]:
        if not self.old_stores:
            return []
        layout, copied = self._layout.with_declared(self.project.columns), set(self.ratings.frame()["given"])
        found: list[Rating] = []
        for path in dict.fromkeys(self.paths):
            if (store := old_store_of(path)).is_file():
                ratings = old_ratings(store, f"{self.place_of(path)}-")
                found += under_present_views(ratings, path, self.paths, layout, copied)
        return found


def for_table(cleaned: CleanedTable, ratings: pd.DataFrame) -> pd.DataFrame:
    """Those ratings whose views the table has, under the hashes that these have now."""
    fitting = [ratings.head(0)]
    for show, own in ratings.groupby("show"):
        hashes, turned = cleaned.as_shown_now(own["view"].to_numpy(), str(show))
        own = own.assign(view=hashes, value=own["value"].mask(turned, 1 - own["value"]))
        fitting.append(own[own["view"].isin(cleaned.views(str(show)).hashes)])
    return pd.concat(fitting).sort_index()
