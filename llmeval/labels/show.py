"""What raters are shown of a row: its response or only its answer, and any further columns.

Ratings and draws record that as one text, such as "response" or "response,policy,sources".
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools
from llmeval.errors import InputError
from llmeval.labels.rating import Show
from llmeval.scores.schema import (
    IN_FOLDER,
    KNOWN_LABEL,
    RATER_COLUMNS,
    RATINGS,
    RESPONSES,
    criterion_in,
    folded,
    is_draw_column,
    is_judge_name,
)
from llmeval.scores.transcripts import ATTACHED
from llmeval.scores.values import as_text

# Before a column's name, the same for the other side of a battle.
OPPONENT = "opponent_"
ATTACHED_COLUMNS = (*ATTACHED, *(OPPONENT + name for name in ATTACHED))
# What earlier releases showed: the response without its transcript and context. It is never stored.
BARE: Show = "bare response"
# Before a criterion's name, what the raters of a row's label or known label were shown.
# It belongs to no single record of draws, and so stays in a table that is unpacked.
SHOWN = "draws_0_draw_shown_"
# Likewise, a JSON object of the row's ratings that were given with something else shown, by show and rater.
OUTRANKED = "draws_0_draw_outranked_"


def show_of(names: str | Iterable[str]) -> Show:
    """The one spelling of what `--show` names.

    >>> show_of(["Sources", "context", "policy"]), show_of("answer"), show_of([])
    ('response,policy,sources', 'answer', 'response')
    """
    listed = [names] if isinstance(names, str) else map(str, names)
    named = {folded(part) for name in listed for part in name.split(",")} - {""}
    if "answer" in named and "response" not in named:
        return ",".join(["answer", *sorted(named - {"answer", "question", "reference"})])
    return ",".join(["response", *sorted(named - {"question", "reference", *RESPONSES, *ATTACHED_COLUMNS})])


def main_text(show: Show) -> str:
    """What stands for the response: "response", "answer" or BARE."""
    return show.partition(",")[0]


def further_columns(show: Show) -> list[str]:
    """The folded names of the columns that are shown beside the response or the answer."""
    return show.split(",")[1:]


def with_columns(show: Show, names: Iterable[str]) -> Show:
    return ",".join([main_text(show), *sorted({*further_columns(show), *names})])


def covers(names: Iterable[str], show: Show) -> bool:
    """Whether raters who saw these further columns saw all those of `show`."""
    return set(names) >= set(further_columns(show))


def columns_named(table: pd.DataFrame, names: Sequence[str]) -> dict[str, str]:
    """The table's own spelling of each of these folded names that it has."""
    own = {folded(name): str(name) for name in table.columns[::-1]}
    return {name: own[name] for name in names if name in own}


def checked_show(table: pd.DataFrame, names: str | Iterable[str], criteria: Iterable[str]) -> Show:
    """`show_of`, for columns that the table has, and that give away neither the `criteria` nor a judge."""
    names = [names] if isinstance(names, str) else list(names)
    show, labels = show_of(names), {"label", *map(folded, criteria)}
    labels |= {prefix + name for name in labels for prefix in ("known_", "run_", "grader_", "unused_")}
    asked = [folded(part) for name in names for part in str(name).split(",")]
    for name in [*further_columns(show), *(name for name in asked if name in ATTACHED_COLUMNS)]:
        is_about_labels = name == "label_prob" or name.endswith((*RATER_COLUMNS, IN_FOLDER))
        if name in labels or is_about_labels or is_draw_column(name):
            raise InputError(f"--show {name} would tell raters about the labels. Show another column.")
        if is_judge_name(name.removeprefix("unused_")):
            raise InputError(
                f"--show {name} would tell raters what a judge thinks, and labels that follow a judge cannot "
                "correct it. Show what the judge read instead."
            )
        if not columns_named(table, [name]):
            own = ", ".join(str(column) for column in table.columns if not is_draw_column(column))
            raise InputError(f"The table has no column {name!r} for --show. Its columns are: {own}.")
    return show


def recorded_shows(table: pd.DataFrame, criterion: str) -> pd.Series:
    """By row, what the raters of its label were shown, where the table says so."""
    return as_text(table.get(SHOWN + criterion, pd.Series(None, table.index, "str"))).replace("", None)


def shown_to_any(table: pd.DataFrame) -> list[str]:
    """The further columns that the raters of any of the table's labels were shown."""
    criteria = [name.removeprefix(SHOWN) for name in map(str, table.columns) if name.startswith(SHOWN)]
    shows = {show for name in criteria for show in recorded_shows(table, name).dropna().unique()}
    return sorted({name for show in shows for name in further_columns(show)})


def rated_without(table: pd.DataFrame, show: Show, trusted: Bools) -> Bools:
    """The rows whose raters may not have seen the further columns of `show`. The `trusted` need no record."""
    if not further_columns(show):
        return np.zeros(len(table), bool)
    shows = recorded_shows(table, criterion_in(table.attrs))
    enough = [own for own in shows.dropna().unique() if covers(further_columns(own), show)]
    return np.where(shows.isna(), ~trusted, ~shows.isin(enough))


def without_labels(table: pd.DataFrame, rows: Bools) -> pd.DataFrame:
    """The table in which these rows have no label, known or not."""
    if not rows.any():
        return table
    return table.assign(
        **{name: table[name].mask(rows) for name in ("label", KNOWN_LABEL, RATINGS) if name in table}
    )
