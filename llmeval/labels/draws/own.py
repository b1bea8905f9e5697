"""Tell the labels that came in a table's own cells from those that draws have brought.

Both end up in one column. A vendor's label on a row that last week's draw happened to reach is still the
vendor's, and no question that this draw does not answer may lose it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.labels.draws.carried import HAD, OWN, Carried
from llmeval.labels.draws.same_rater import has_split_item, ratings_of
from llmeval.scores.schema import IN_FOLDER, RATINGS, column_for, criterion_in
from llmeval.scores.values import as_text, numbers_in


def drawn_by(size: int, carried: Sequence[Carried]) -> Bools:
    drawn = np.zeros(size, bool)
    for draws in carried:
        drawn[draws.rows[draws.drawn]] = True
    return drawn


def marked_labels(size: int, carried: Sequence[Carried], criterion: str) -> Floats:
    """By row, the table's own label if the row was drawn too, and else NaN."""
    labels = np.full(size, np.nan)
    for draws in carried:
        labels[draws.rows] = np.fmax(labels[draws.rows], draws.numbers(OWN + criterion))
    return labels


def with_own_marked(
    bare: pd.DataFrame, before: Sequence[Carried], carried: Sequence[Carried], criterion: str, column: str
) -> list[Carried]:
    """The draws, with the `column`'s own labels on their drawn rows. The files carried those `before`."""
    size, cells = len(bare), numbers_in(bare, column)
    own = ~np.isnan(cells) & ~(numbers_in(bare, column_for(IN_FOLDER, column)) > 0)
    marked = ~np.isnan(marked_labels(size, before, criterion))
    own &= marked | ~drawn_by(size, before)
    if not own.any():
        return list(carried)
    asking = [draws for draws in carried if criterion in draws.heading.criteria or not draws.heading.on_page]
    had = marked.copy()
    for draws in asking:
        had[draws.rows[draws.numbers(HAD) == 1]] = True
    if not (
        own & ~had & ~drawn_by(size, asking)
    ).any():  # Somebody has copied the draws' labels into the cells.
        own &= had
    found = []
    for draws in carried:
        both = own[draws.rows] & draws.drawn
        marks = {OWN + criterion: np.where(both, cells[draws.rows], np.nan)} if both.any() else {}
        found.append(replace(draws, cells=draws.cells.assign(**marks)))
    return found


def own_rows(bare: pd.DataFrame, carried: Sequence[Carried]) -> Bools:
    """The rows whose `label` no draw has brought."""
    marked = ~np.isnan(marked_labels(len(bare), carried, criterion_in(bare.attrs)))
    return np.asarray(bare["label"].notna().to_numpy() & (marked | ~drawn_by(len(bare), carried)))


def as_in_own_cells(bare: pd.DataFrame, marked: Floats, asked: Ints) -> pd.DataFrame:
    """The table without what draws' raters added to the `marked` labels, for the rows `asked` about."""
    rows = np.flatnonzero(~np.isnan(marked))
    if RATINGS not in bare or not len(rows):
        return bare
    labels = bare["label"].to_numpy(float, copy=True)
    for row, given in zip(rows.tolist(), ratings_of(bare, rows, labels[rows]), strict=True):
        if given and marked[row] in given.values():
            labels[row] = marked[row]
    table = bare.assign(label=labels)
    unnamed = table.assign(**{RATINGS: as_text(bare[RATINGS]).mask(~np.isnan(marked))})
    if "rater" in bare:  # The table says itself who gave each label.
        return unnamed
    # The names may be those of the cells' own raters, whose sheets were merged into them.
    return table if has_split_item(unnamed, asked) and not has_split_item(table, asked) else unnamed
