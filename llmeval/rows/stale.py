"""A second reading for labels whose rows have changed since the draw, in something that raters did not see.

A judge shows that if its scores have moved one way for one model alone, on rows that were never labeled.
Scores that were mended on the labeled rows, and a new judge that moves all models, are no sign of it.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from llmeval.labels.draws.judges import changed_judges, scores_now
from llmeval.rows.account import Finding
from llmeval.rows.table import Table
from llmeval.rows.ties import clear_moves, has_mixed_versions, is_scored, with_unknown_labels
from llmeval.scores.codes import item_codes, unit_codes
from llmeval.scores.schema import KNOWN_LABEL
from llmeval.scores.values import failed_rows, numbers_in
from llmeval.text import listing

# Another model's scores stand still if their mean squared move is below this share of the moved model's.
_STILL = 0.25


def moved_since_draw(frame: pd.DataFrame) -> Mapping[str, list[str]]:
    """By model, the judges whose scores have clearly moved for it and not for some other model."""
    if not (judges := changed_judges(frame)) or "opponent" in frame:
        return {}
    unlabeled = np.isnan(numbers_in(frame, "label")) & np.isnan(numbers_in(frame, KNOWN_LABEL))
    (model, names), now, candidates = frame["model"].factorize(), scores_now(frame), []
    sides = [model == code for code in range(len(names))]
    for judge in judges:
        if has_mixed_versions(frame, judge, now[judge], None):
            continue
        then = numbers_in(frame, judge)
        lost = np.where(np.isnan(then), np.nan, is_scored(frame, judge, now[judge], sides) - 1)
        for moves in ((now[judge] - then).round(9), lost):
            own = np.where(unlabeled & ~failed_rows(frame), moves, np.nan)
            sizes = pd.Series(own**2).groupby(model).mean()
            for code in sizes.index[_STILL * sizes > sizes.min()]:
                candidates.append(((str(names[code]), judge), np.nan_to_num(own) * sides[code]))
    found: dict[str, list[str]] = {}
    for name, judge in clear_moves(candidates, unit_codes(frame, item_codes(frame))):
        found.setdefault(name, []).append(judge)
    return found


def stale_labels(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The reading in which the labels of the models whose scores have moved are unknown."""
    if not (models := [name for name in table.moved if name in table.models]) or table.ratings is None:
        return
    stale = table.whole.having("model", models) & table.whole.labeled
    if not stale.any():
        return
    judges = listing(sorted({judge for name in models for judge in table.moved[name]}))
    action = (
        f"Since the labels were drawn, the scores of {judges} have moved one way for {listing(models)} "
        "alone, also on rows without labels. So those rows have changed in something that raters did not "
        "see, and their labels settle nothing. Put what the judge saw into the table, and label with "
        "--show COLUMN. If the label cannot depend on it, remove that judge's column."
    )
    yield Finding("moved scores", int(stale.sum()), action), with_unknown_labels(table, stale)
