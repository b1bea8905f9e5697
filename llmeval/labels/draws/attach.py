"""Put the project's draws that fit a table into its columns, with the labels that the page has counted."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.labels.draws.carried import (
    COUNTED,
    EARLIER,
    HAD,
    IN_TABLE,
    SCORE,
    WITHHELD,
    Carried,
    Heading,
    fingerprints,
    pack,
    unpack,
    with_current_names,
)
from llmeval.labels.draws.fit import RowMatch
from llmeval.labels.draws.own import with_own_marked
from llmeval.labels.draws.question import by_preference
from llmeval.labels.draws.record import Draws
from llmeval.labels.rating import UNNAMED, consensus
from llmeval.labels.ratings import as_ratings
from llmeval.labels.rounds import Rounds
from llmeval.labels.sessions.resume import session_of
from llmeval.labels.sessions.session import Session
from llmeval.labels.show import further_columns, main_text
from llmeval.scores.schema import DRAW_VIEW, folded
from llmeval.scores.values import numbers_in

_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Fitted:
    """Stored draws, with the `id` under which a table carries them and the places of their rows in it."""

    id: str
    draws: Draws
    fit: RowMatch


def column_of(table: pd.DataFrame, criterion: str, label: str) -> str:
    """The table's column for a criterion, if the one named `label` in the files is read as the label."""
    if criterion == folded(label):
        return "label"
    if criterion == "label":
        return "unused_label"
    return next((str(name) for name in table.columns if folded(name) == criterion), criterion)


def cells_of(table: pd.DataFrame, column: str, rows: Ints) -> Floats:
    """The column's numbers at these positions, and NaN at -1."""
    return np.append(numbers_in(table, column), np.nan)[rows]


def attach(table: pd.DataFrame, fitted: Sequence[Fitted], ratings: pd.DataFrame, label: str) -> pd.DataFrame:
    """The cleaned table with these draws beside any that it carries. `ratings` are the project's."""
    bare, own = unpack(table)
    labeled, carried = bare.copy(deep=False), {draws.heading.id: draws for draws in own}
    for one in fitted:
        if one.id in carried and carried[one.id].heading.version > one.draws.version:
            continue
        found = _carried(one, bare, labeled, ratings, label)
        if found.recorded or one.id not in carried:
            carried[one.id] = found
    marked = list(carried.values())
    for name in dict.fromkeys(
        [folded(label), *(name for draws in marked for name in draws.heading.criteria)]
    ):
        marked = with_own_marked(bare, own, marked, name, column_of(bare, name, label))
    return carrying(labeled, marked)


def carrying(bare: pd.DataFrame, carried: Sequence[Carried]) -> pd.DataFrame:
    """The table with these draws, of which each model's own best are in the plain columns."""
    taken_over = np.zeros(len(bare), bool)
    for draws in carried:
        if IN_TABLE in draws.heading.replaces:
            taken_over |= bare["model"].isin(draws.models(bare)).to_numpy()
    kept = [
        draws.take(~taken_over[draws.rows]) if draws.heading.id == IN_TABLE else draws for draws in carried
    ]
    return pack(bare, by_preference(bare, [draws for draws in kept if len(draws.rows)]))


def heading_of(draws: Draws) -> Heading:
    purpose = draws.purpose
    return Heading(
        id=draws.id,
        kind=purpose.kind,
        size=len(purpose.models),
        criteria=list(purpose.criteria),
        on_page=purpose.options is not None and draws.rounds is None,
        version=draws.version,
        started=draws.started,
        replaces=list(draws.replaces),
        unit_columns=draws.unit_columns,
        shown=further_columns(purpose.show),
        answers_only=main_text(purpose.show) == "answer",
    )


def _carried(
    fitted: Fitted, bare: pd.DataFrame, labeled: pd.DataFrame, ratings: pd.DataFrame, label: str
) -> Carried:
    """The draws as columns. The labels that they have brought go into the table `labeled`."""
    draws, rows, frame = fitted.draws, fitted.fit.rows, fitted.draws.frame
    heading, first = replace(heading_of(draws), id=fitted.id), draws.purpose.criteria[0]
    cells = pd.DataFrame(index=range(len(frame))) if draws.rounds is None else draws.rounds.frame()
    if draws.purpose.options is not None:
        own = cells_of(bare, column_of(bare, first, label), rows)
        session = session_of(draws, ratings, own)
        if record := session.record():
            counted = np.flatnonzero(record[1] & (rows >= 0) & ~frame.failed)
            unfinished = heading.on_page and session.progress().ending is None
            cells, heading = record[0], replace(heading, counted=folded(label), unfinished=unfinished)
            cells = cells.assign(**_fill_labels(labeled, session, counted, rows, label))
            heading = replace(heading, unasked=_unasked(labeled, session, counted, rows, label))
    if draws.rounds is not None:
        if len(answers := ratings.loc[ratings["draw"] == draws.id, ["given", "repeated"]]):
            heading = replace(heading, first_answer=float(answers.max(axis=1).min()))
        drawn = np.flatnonzero((draws.rounds.number > 0) & (rows >= 0))
        _fill(labeled, column_of(labeled, first, label), rows[drawn], _unjoined_labels(draws, drawn, ratings))
    if "draw_round" in cells and (rows < 0).any():
        heading = replace(heading, picked_over=_is_picked_over(Rounds.of(cells), frame.model, rows < 0))
    if len(cells.columns):
        cells = cells.assign(**{SCORE + name: scores for name, scores in frame.scores.items()})
        if frame.had.any():
            cells[HAD] = np.where(frame.had, 1, np.nan)
        if draws.passed_over or heading.shown:
            cells[DRAW_VIEW] = fingerprints(frame.view)
        if draws.earlier:
            cells[EARLIER] = pd.Series(
                {row: json.dumps(names) for row, names in draws.earlier.items()}, dtype="str"
            )
    found = Carried(heading, rows, frame.model, cells).take(rows >= 0)
    return replace(found, cells=with_current_names(found.cells, found.model, bare["model"].take(found.rows)))


def _is_picked_over(rounds: Rounds, model: Ints, absent: Bools) -> bool:
    """Whether some model has lost rows because they were read, and enough of them to move its mean."""
    drawn = rounds.number > 0
    n_drawn, n_absent, lost, by_chance = (
        np.bincount(model, values) for values in (drawn, absent, drawn & absent, rounds.after * absent)
    )
    # Losing k of n labels can move a mean by k / n, and the standard error is at most 0.5 / √n.
    matters = lost > np.sqrt(n_drawn) / 2
    return bool((matters & (lost >= _NEARLY_ALL * n_absent) & (by_chance < lost / 2)).any())


def _unjoined_labels(draws: Draws, drawn: Ints, ratings: pd.DataFrame) -> Floats:
    """The labels of these rows of the frame that joining the ratings would not find, and else NaN.

    One may have come with another table. And only the draws tell that an empty response is this table's.
    """
    frame, criterion = draws.frame, draws.purpose.criteria[0]
    labels, empty = frame.held[drawn], ~frame.seen[drawn] & frame.seen.any()
    if np.isnan(labels).all() and not empty.any():
        return labels
    own = ratings[ratings["view"].isin(frame.view[drawn]) & (ratings["criterion"] == criterion)]
    # Once others have rated the view, the label is theirs together.
    labels = np.where(np.isin(frame.view[drawn], own["view"][own["rater"] != UNNAMED]), np.nan, labels)
    for place in np.flatnonzero(empty):
        labels[place] = consensus(as_ratings(own[own["view"] == frame.view[drawn[place]]]))
    return labels


def _fill_labels(
    table: pd.DataFrame, session: Session, counted: Ints, rows: Ints, label: str
) -> dict[str, pd.Series]:
    """Give the frame's `counted` rows their labels. Returns the column for those that count otherwise."""
    columns = {}
    for criterion in session.answers.criteria:
        column, own = column_of(table, criterion, label), session.labels(criterion)[counted]
        by_all = np.array([session.answers.label(row, criterion) for row in counted.tolist()], float)
        if session.draws.start is not None:
            own = by_all
        _fill(table, column, rows[counted], by_all if column == "label" else own)
        differs = ~np.isclose(own, cells_of(table, column, rows[counted]), equal_nan=True)
        if column == "label" and differs.any():
            texts = [WITHHELD if np.isnan(value) else repr(value) for value in own[differs].tolist()]
            columns[COUNTED] = pd.Series(texts, counted[differs], "str")
    return columns


def _unasked(table: pd.DataFrame, session: Session, counted: Ints, rows: Ints, label: str) -> list[str]:
    """The further criteria that nobody has rated or skipped on some of the frame's `counted` rows."""
    found = []
    for criterion in session.answers.criteria[1:]:
        blank = counted[np.isnan(cells_of(table, column_of(table, criterion, label), rows[counted]))]
        if any(session.answers.by_rater(row, criterion) == {} for row in blank.tolist()):
            found.append(criterion)
    return found


def _fill(table: pd.DataFrame, column: str, rows: Ints, values: Floats) -> None:
    """Put the values into those of these cells that are empty."""
    if np.isnan(values).all() or (
        column in table and table[column].dtype.kind not in "fiub" and table[column].count()
    ):
        return
    cells = numbers_in(table, column).copy()
    cells[rows] = np.where(np.isnan(cells[rows]), values, cells[rows])
    table[column] = cells
