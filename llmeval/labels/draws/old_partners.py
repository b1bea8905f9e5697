"""Find the other tables that an earlier release's page compared with the one whose store kept the draws."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations, islice
from pathlib import Path

import numpy as np

from llmeval.arrays import Ints
from llmeval.errors import InputError
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.old_sessions import OldSession
from llmeval.labels.draws.record import Draws
from llmeval.labels.match import CleanedTable
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import RUN_TABLE
from llmeval.scores.load import load_tables

# Several sets of tables fit a session's views only if some runs are copies of others.
_MOST_TRIES = 32


def forms_of(cleaned: CleanedTable) -> list[TableRows]:
    """The table's rows. A run that has gained questions still has those that were drawn by their prompts."""
    return [TableRows(form.table, form.views) for form in (cleaned, cleaned.by_prompt) if form]


@dataclass(frozen=True)
class PartnerSearch:
    """The search for a `session`'s rows in its store's table, at `path`, and in the tables beside that.

    Tables that the user has `named` together are tried before the others.
    """

    session: OldSession
    path: Path
    layout: Layout
    named: Sequence[Path] = ()

    def needs_partners(self) -> bool:
        """Whether the session has models that its store's table lacks."""
        forms = self._read([self.path])
        return not forms or not forms[0].of_model.keys() >= set(self.session.models)

    def draws(self) -> Draws | None:
        """The session as draws, if its rows are found as they were."""
        found = self.rows()
        return self.session.as_draws(found[0][0], self.session.criteria[0]) if found else None

    def rows(self) -> list[tuple[TableRows, Ints]]:
        """The table that has the session's rows as they were, with their positions; or nothing."""
        for paths in islice(self._sets_of_tables(), _MOST_TRIES):
            for form in self._read(paths):
                if (rows := self.session.positions(form)) is not None:
                    return [(form, rows)]
        return []

    def _sets_of_tables(self) -> Iterator[list[Path]]:
        yield [self.path]
        if len(self.named) > 1:
            yield list(self.named)
        found: list[Path] = []
        for other in filter(self._was_drawn_from, self._tables_beside() if self.needs_partners() else ()):
            for size in range(len(self.session.models) - 1):
                yield from ([self.path, *more, other] for more in combinations(found, size))
            found.append(other)

    def _tables_beside(self) -> list[Path]:
        """The other runs, or files of the same format, with those first that are named after a model."""
        own = self.path.expanduser().resolve()
        own = own / RUN_TABLE if (own / RUN_TABLE).is_file() else own
        if own.name == RUN_TABLE:
            names = {path: path.parent.name for path in own.parent.parent.glob(f"*/{RUN_TABLE}")}
        else:
            names = {path: path.stem for path in own.parent.glob("*") if path.suffix == own.suffix}
        return sorted(names.keys() - {own}, key=lambda path: (names[path] not in self.session.models, path))

    def _was_drawn_from(self, path: Path) -> bool:
        """Whether the session has all the views of one of this table's models."""
        show = self.session.show
        return any(
            np.isin(form.views(show).hashes[rows], self.session.rows["view"]).all()
            for form in self._read([path])
            if form.can_show(show)
            for rows in form.of_model.values()
        )

    def _read(self, paths: Sequence[Path]) -> list[TableRows]:
        return read_quietly(paths, self.layout, self.session.criteria[0])


def read_quietly(paths: Sequence[Path], layout: Layout, criterion: str) -> list[TableRows]:
    """The tables as one, with the criterion as the label. Nothing, if they cannot be read."""
    mapped = {role: name for role, name in layout.mapped.items() if role != "label"}
    mapped |= {} if criterion == "label" else {"label": criterion}
    layout = replace(layout, mapped=mapped, keep=None, expect_labels=False, rated=[criterion])
    try:
        with _without_notes():
            return forms_of(CleanedTable(combine(load_tables(paths, layout, ())[0])))
    except (InputError, OSError):
        return []


@contextmanager
def _without_notes() -> Iterator[None]:
    """Keep quiet about tables that the user has not named."""

    def refuse(record: logging.LogRecord) -> bool:
        return False

    logging.getLogger("llmeval").addFilter(refuse)
    try:
        yield
    finally:
        logging.getLogger("llmeval").removeFilter(refuse)
