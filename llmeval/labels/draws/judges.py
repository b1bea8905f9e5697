"""Give an analysis the judges' scores as they were at the draw.

A judge whose errors were mended on the labeled rows would look better than it is on all the others.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Floats
from llmeval.labels.draws.carried import IN_TABLE, Carried
from llmeval.scores.schema import judge_columns
from llmeval.scores.values import numbers_in
from llmeval.text import counted, listing

# Before a judge's name, its scores in the table, where an analysis is not to use those.
_NOW = "draw_now_"


def scores_now(table: pd.DataFrame) -> dict[str, Floats]:
    """Each judge's latest scores, also those that `with_scores_at_draw` has set aside."""
    aside = {name.removeprefix(_NOW): name for name in map(str, table.columns) if name.startswith(_NOW)}
    columns = {name: name for name in judge_columns(table)} | aside
    return {judge: table[columns[judge]].to_numpy(float) for judge in sorted(columns)}


def changed_judges(table: pd.DataFrame) -> list[str]:
    """The judges whose columns hold their scores at the draw, and not their latest."""
    return [name for name in judge_columns(table) if _NOW + name in table]


def with_scores_at_draw(
    table: pd.DataFrame, chosen: Sequence[Carried], every_judge: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The table with the scores that the `chosen` draws recorded, and sentences on what that changed.

    Unless `every_judge` is wanted, one that was added since is left out. If only such judges remain, those
    of the draw come back in their place.
    """
    recorded = [draws for draws in chosen if draws.heading.id != IN_TABLE]
    if not recorded:
        return table, []
    table, notes, present = table.copy(deep=False), [], judge_columns(table)
    at_draw = list(dict.fromkeys(name for draws in recorded for name in draws.judges))
    used = [name for name in present if name in at_draw]
    if not every_judge and (later := [name for name in present if name not in at_draw]):
        table, used = table.rename(columns={name: _NOW + name for name in later}), used or at_draw
        notes.append(
            f"Not used: {listing(later)}, added after the labels were drawn. Labels cannot correct a judge "
            "that may have been tuned on them."
        )
    for name in used:
        now = numbers_in(table, name)
        scores = now.copy()
        for draws in recorded:
            scores[draws.rows] = draws.scores(name)
        changed = int((~np.isclose(scores, now, equal_nan=True)).sum())
        if changed:
            table[name] = scores
        if changed and name in present:
            table[_NOW + name] = now
            notes.append(
                f"{counted(changed, 'score')} of {name} changed after the labels were drawn. The "
                "scores at the draw are used, since labels cannot correct a judge that was mended with them."
            )
    return table, notes
