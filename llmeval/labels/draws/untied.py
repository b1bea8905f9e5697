"""Take back the ties that draws have recorded, where the models' views differ now.

The texts may have been edited since, or raters are now shown more than they were.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats
from llmeval.labels.draws.carried import IN_TABLE, Carried, fingerprints, pack, unpack
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.show import BARE, columns_named, with_columns
from llmeval.scores.codes import item_codes
from llmeval.scores.schema import DRAW_VIEW


def records_views(table: pd.DataFrame) -> bool:
    return any(str(name).endswith(DRAW_VIEW) for name in table.columns)


def with_present_views(
    table: pd.DataFrame, texts: TableRows, shown: Mapping[str, Sequence[str]], label: str
) -> pd.DataFrame:
    """The table whose draws have the present views of the items on which equal ones have come to differ.

    `texts` has the same rows, and `shown` the further columns of each criterion.
    """
    if not records_views(table) or "response" not in table or "opponent" in table:
        return table
    (bare, carried), item = unpack(table), item_codes(table)
    checked = []
    for draws in carried:
        further = [*draws.heading.shown, *shown.get((*draws.heading.criteria, label)[0], ())]
        main = "answer" if DRAW_VIEW in draws.cells and _showed_answers(draws, texts) else "response"
        show = with_columns(main, columns_named(table, further))
        if DRAW_VIEW in draws.cells and texts.can_show(show):
            now = fingerprints(texts.views(show).hashes[draws.rows])
            rows = pd.DataFrame(
                {"item": item[draws.rows], "model": bare["model"].factorize()[0][draws.rows]}
                | {"then": draws.numbers(DRAW_VIEW), "now": now}
            )
            # Over a model's samples, the mean is the same only if each view makes up the same share.
            means = rows[~texts.failed[draws.rows]].groupby(["item", "then", "model"])["now"].mean()
            by_view = means.groupby(["item", "then"])
            split = by_view.max() - by_view.min() > 0.5
            untied = rows["item"].isin(split[split].index.get_level_values("item")).to_numpy()
            draws = _untied(draws, untied, now) if untied.any() else draws
        checked.append(draws)
    return table if checked == carried else pack(bare, checked)


def _showed_answers(draws: Carried, texts: TableRows) -> bool:
    """An earlier release did not write that down, but its views tell."""
    if draws.heading.id != IN_TABLE or not texts.can_show("answer"):
        return draws.heading.answers_only
    answers, responses = (
        (fingerprints(texts.views(show).hashes[draws.rows]) == draws.numbers(DRAW_VIEW)).sum()
        for show in ("answer", BARE)
    )
    return bool(answers > responses or not responses)


def _untied(draws: Carried, rows: Bools, views: Floats) -> Carried:
    if draws.stopped:  # The bets have counted on those ties.
        passed_over = (rows & (draws.numbers("label_prob") == 0)).any()
        return replace(draws, heading=replace(draws.heading, untied=True)) if passed_over else draws
    cells = draws.cells.assign(**{DRAW_VIEW: np.where(rows, views, draws.numbers(DRAW_VIEW))})
    return replace(draws, cells=cells)
