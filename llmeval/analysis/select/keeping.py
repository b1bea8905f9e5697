"""Put a round into the project's folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.guard import locked
from llmeval.labels.draws.extend import with_absent_rows
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.in_project import ProjectDraws
from llmeval.labels.draws.record import Draws
from llmeval.labels.draws.store import serving
from llmeval.labels.match import CleanedTable
from llmeval.labels.rating import Rating
from llmeval.labels.sessions.resume import in_rounds
from llmeval.labels.stored import StoredLabels
from llmeval.scores.columns import Layout
from llmeval.scores.schema import folded


@dataclass(frozen=True)
class NewRound:
    """The `draws` with a new round on the `rows` of a `table`, which was read from the files `paths`.

    `asked_again` are the rows that have a label and are on the sheet all the same, for another rater.
    """

    draws: Draws
    version_before: int
    rows: Ints
    table: TableRows
    paths: Sequence[Path]
    asked_again: Ints
    known: Floats
    layout: Layout

    @contextmanager
    def kept_after(self, criteria: Sequence[str]) -> Iterator[None]:
        """Keep the round once the block has written its sheet, which asks for these `criteria`."""
        project = ProjectDraws(StoredLabels(self.paths, self.layout), self.layout)
        folder = project.stored.project.labels_folder
        with locked(folder), serving(folder, self.draws.id):
            before = project.store.get(self.draws.id)
            draws = self._completed(project, before, criteria)
            if (
                before is not None
                and before.version > self.version_before
                and not _same_rounds(before, draws)
            ):
                raise InputError("Another round has been drawn from these rows since. Select again.")
            yield
            if project.stored.old_stores:
                project.fitting(CleanedTable(self.table.table), draws.purpose.criteria[0])
            project.convert()
            project.stored.ratings.add(self._unstored_labels(project))
            if before is None or not _same_rounds(before, draws):
                project.store.keep(replace(draws, version=self.version_before + 1))

    def _completed(self, project: ProjectDraws, before: Draws | None, criteria: Sequence[str]) -> Draws:
        draws, history = self.draws, project.stored.history
        purpose, frame = draws.purpose, draws.frame
        rated = history["view"][history["criterion"] == purpose.criteria[0]]
        frame = replace(frame, held=np.where(np.isin(frame.view, rated), np.nan, frame.held))
        names = [*purpose.criteria, *(folded(name) for name in criteria if name != "label")]
        draws = replace(draws, frame=frame, purpose=replace(purpose, criteria=list(dict.fromkeys(names))))
        before = before and in_rounds(before, project.ratings(CleanedTable(self.table.table)))
        return with_absent_rows(draws, self.rows, before, self.table)[0]

    def _unstored_labels(self, project: ProjectDraws) -> list[Rating]:
        """The labels that a second rater will join, as ratings. A cell would pass for the final word."""
        purpose, history = self.draws.purpose, project.stored.history
        views = self.table.views(purpose.show).take(self.asked_again)
        values = views.oriented(self.known[self.asked_again])
        new, rated = views.seen, history[history["criterion"] == purpose.criteria[0]]
        # A label that was given with something else shown has its rating already.
        for show in filter(self.table.can_show, rated["show"].unique()):
            new = new & ~np.isin(self.table.views(show).hashes[self.asked_again], rated["view"])
        labels = dict(zip(views.hashes[new].tolist(), values[new].tolist(), strict=True))
        return [
            Rating(view, purpose.criteria[0], value=value, show=purpose.show)
            for view, value in labels.items()
        ]


def _same_rounds(one: Draws, other: Draws) -> bool:
    """Whether a round only repeats the last one's sheet."""
    if (
        one.rounds is None
        or other.rounds is None
        or one.drawn
        or one.purpose.criteria != other.purpose.criteria
        or other.frame.scores.keys() - one.frame.scores.keys()
    ):
        return False
    orders = [np.lexsort([draws.frame.ids, draws.frame.model]) for draws in (one, other)]
    rounds = one.rounds.take(orders[0]).frame(), other.rounds.take(orders[1]).frame()
    earlier = [sorted(map(list, draws.earlier.values())) for draws in (one, other)]
    return rounds[0].equals(rounds[1]) and earlier[0] == earlier[1] and one.purpose.show == other.purpose.show
