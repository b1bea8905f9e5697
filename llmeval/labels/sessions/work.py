"""A session as the page serves it: with its texts, and with every draw and rating put on disk."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Literal

import pandas as pd

from llmeval.arrays import Ints
from llmeval.labels.criteria import Criterion
from llmeval.labels.draws.store import DrawStore
from llmeval.labels.rating import Rating, current
from llmeval.labels.ratings import ProjectRatings, as_frame, as_ratings
from llmeval.labels.sessions.answers import Grouped, ratings_for
from llmeval.labels.sessions.session import Marks, Progress, Session
from llmeval.labels.views import other_sides, shown_texts
from llmeval.scores.schema import RESPONSES

Keeping = Literal["at once", "when rated", "never"]


@dataclass
class TableWork:
    """`rows` has the position in `table` of each row of the session's frame.

    Draws are kept "at once", before anybody sees them. If their models have a result already, they are kept
    "when rated", so that merely opening the page changes none. An open sheet's are kept already: "never".
    `record_criteria` puts the criteria into the folder, unless they are there.
    """

    session: Session
    criteria: Sequence[Criterion]
    table: pd.DataFrame
    rows: Ints
    ratings: ProjectRatings
    store: DrawStore
    keeping: Keeping
    record_criteria: Callable[[], object]
    changes: int = 0  # It rises with every change to the labels.
    _answered: dict[str, list[int]] = field(default_factory=dict)  # Each rater's views, in order.
    _added: list[Rating] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._of_view = Grouped(self.session.draws.frame.view)
        self._keep_draws()
        stored = self.session.answers.stored
        # Draws that are not kept yet have no time, and no rating that is theirs to undo.
        since = stored[stored["given"] >= (self.session.draws.started or math.inf)]
        since = since.drop_duplicates(["rater", "view"], keep="last")
        self._answered = {str(name): views.tolist() for name, views in since.groupby("rater")["view"]}
        self._files = self.ratings.folder.states("ratings")
        self._in_folder = self._read_folder()
        self._take(as_ratings(self._in_folder[~self._in_folder["given"].isin(stored["given"])]))

    def items(self, after: int) -> dict[int, list[int]]:
        self.catch_up()
        return self.session.items(after)

    def marks(self, views: Collection[int]) -> dict[int, Marks]:
        return self.session.marks(views)

    def progress(self) -> Progress:
        return self.session.progress()

    def draw(self) -> bool:
        drew = self.session.draw()
        self.changes += drew
        self._keep_draws()
        return drew

    def _keep_from_now_on(self) -> None:
        if self.keeping == "when rated":
            self.keeping = "at once"
        self._keep_draws()

    def _keep_draws(self) -> None:
        if self.keeping == "at once":
            self.session.draws = self.store.keep(self.session.draws)
            self.store.note_files(self.session.draws.id)

    @cached_property
    def _shown(self) -> "dict[str, pd.Series[str]]":
        shown = shown_texts(self.table, self.session.draws.purpose.show)
        return {str(name): cells for name, cells in shown.items()}

    def texts(self, view: int) -> dict[str, str]:
        frame, rows = self.session.draws.frame, self._of_view[view]
        row = rows[~frame.failed[rows] & (self.rows[rows] >= 0)][0]
        swap, texts = other_sides(self._shown) if frame.swapped[row] else {}, {}
        for name, cells in self._shown.items():
            text = cells.iat[self.rows[row]]
            # A rater is told that a context or a further column is empty.
            if isinstance(text, str) or name not in ("question", "reference", *RESPONSES):
                texts[swap.get(name, name)] = text if isinstance(text, str) else ""
        return texts

    def save(self, view: int, rater: str, values: Sequence[float] | None, comment: str) -> None:
        purpose, draws_id = self.session.draws.purpose, self.session.draws.id
        ratings = [
            Rating(view, name, rater, value, comment, show=purpose.show, draw=draws_id)
            for name, value in zip_longest(purpose.criteria, values or ())
        ]
        self.catch_up()
        if {rating._replace(given=0.0) for rating in self._given_by(rater, view)} != set(ratings):
            if not self._added:
                self.record_criteria()
            self._keep_from_now_on()
            self._add(ratings)
            self._answered.setdefault(rater, []).append(view)

    def last(self, rater: str) -> int | None:
        views = reversed(self._answered.get(rater, ()))
        return next(
            (view for view in views if self.session.is_drawn(view) and self._given_by(rater, view)), None
        )

    def undo(self, rater: str) -> None:
        self.catch_up()
        if (view := self.last(rater)) is not None:
            self._add([rating._replace(withdrawn=True) for rating in self._given_by(rater, view)])

    def _given_by(self, rater: str, view: int) -> list[Rating]:
        answers = self.session.answers
        standing = current(answers.history(view))
        return [
            one
            for one in standing
            if one.rater == rater and not one.final and one.criterion in answers.criteria
        ]

    def _add(self, ratings: Sequence[Rating]) -> None:
        added = self.ratings.add(ratings)
        self._added += added
        self._take(added)
        files = self.ratings.folder.states("ratings")
        if len(files.items() - self._files.items()) == 1 and self._files.keys() <= files.keys():
            self._files = files  # Only our own file has changed.

    def _take(self, ratings: Sequence[Rating]) -> None:
        self.session.answers.take(ratings)
        self.session.rated({rating.view for rating in ratings})
        self.changes += bool(ratings)

    def _read_folder(self) -> pd.DataFrame:
        return ratings_for(self.session.draws, self.ratings.frame())

    def catch_up(self) -> None:
        """Count what other writers have added, and write again what the folder has lost, as to git."""
        self.store.restore(self.session.draws.id)
        if (files := self.ratings.folder.states("ratings")) == self._files:
            return
        before, now = pd.concat([self._in_folder, as_frame(self._added)]), self._read_folder()
        # A rating's time is as good as an id.
        missing = as_ratings(before[~before["given"].isin(now["given"])])
        if lost := [
            rating for rating in missing if rating in self._added or self.session.is_drawn(rating.view)
        ]:
            self.record_criteria()
            self.ratings.add_as_given(lost)
        new = now[~now["given"].isin(before["given"])]
        self._files, self._in_folder = files, pd.concat([self._in_folder, new])
        self._take(as_ratings(new))
