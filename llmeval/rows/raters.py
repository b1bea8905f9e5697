"""Allow for raters who are stricter or more lenient than others, where the models had different ones."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmeval.arrays import Floats, Ints
from llmeval.rows.account import Finding
from llmeval.rows.coded import Coded
from llmeval.rows.table import Table
from llmeval.sampling.clues import Clues, Shape, tell_together, telling_clues
from llmeval.sampling.series import Parts
from llmeval.scores.schema import RATER_NAMES, RATINGS, folded
from llmeval.scores.values import as_text

# Where raters are alike, allowing for them costs next to nothing, so a weaker sign of a mix is enough.
_LEVEL = 0.03


class Shift(NamedTuple):
    """How far the difference moves once the raters are allowed for, and the standard error of that."""

    size: float
    se: float


class _Labels(NamedTuple):
    """The labeled rows of all parts: each one's `item`, `model` and `value`.

    For each rating behind those: its `row` among them, its `rater`'s number, and its `share` of the value.
    """

    item: Ints
    model: Ints
    value: Floats
    row: Ints
    rater: Ints
    share: Floats


def mix_of_raters(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The reading in which raters differ, if who rated a row predicts its model."""
    if len(table.models) < 2 or "opponent" in table.levels or (labels := _labels(table)) is None:
        return
    zeros, shape = np.zeros(len(labels.row), np.int64), Shape(1, 1, {"rater": int(labels.rater.max()) + 1})
    model, item = labels.model[labels.row], labels.item[labels.row]
    # Two models are one test, and more are tested each against the others.
    tested = np.unique(model)[: 1 if len(np.unique(model)) == 2 else None]
    level = _LEVEL / len(tested) / 2

    def is_predicted(code: int) -> bool:
        """By one rater who read many, or by a crowd of whom each read a few."""
        parts = Parts([Clues(model == code, zeros, zeros, item, categories={"rater": labels.rater})])
        return bool(telling_clues(parts, shape, ["rater"], level)) or tell_together(
            parts, shape, "rater", level
        )

    if any(map(is_predicted, tested)):
        action = (
            "The models' responses went to different raters, so a verdict must also hold if some raters are "
            "more lenient than others. To settle it, have one rater label both responses to an item."
        )
        yield Finding("mix of raters", len(labels.value), action), replace(table, raters_differ=True)


def rater_shift(table: Table, models: tuple[str, str]) -> Shift:
    """What the raters could add to the difference between two models.

    Each label is a model's level, plus its raters' leniencies, plus noise. Where an item has both models'
    labels, their difference takes the item's own difficulty out. A leniency is taken to vary as much as the
    labels do, so that raters who never met leave the difference wide open, and do not make it undefined.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    labels = _labels(table.having("model", models))
    if labels is None or not (prior := float(labels.value.var())):
        return Shift(0.0, 0.0)
    item, is_new, rows = labels.item, labels.model == table.models.index(models[1]), len(labels.value)
    side = 2 * item + is_new
    size = np.bincount(side, minlength=2 * item.max() + 2)
    both = (size[::2] > 0) & (size[1::2] > 0)
    # This turns rows into items: the candidate's mean less the baseline's, or else the one model's mean.
    sign = np.where(both[item] & ~is_new, -1, 1)
    to_items = sparse.csr_array((sign / size[side], (item, np.arange(rows))), shape=(len(both), rows))
    shares = sparse.csr_array((labels.share, (labels.row, labels.rater)), (rows, labels.rater.max() + 1))
    values, raters = to_items @ labels.value, to_items @ shares
    levels = np.column_stack([size[1::2] > 0, ~both]).astype(float)[:, : 1 if both.all() else 2]

    plain = np.linalg.lstsq(levels, values)[0]
    noise = max(float(np.mean((values - levels @ plain) ** 2)), prior / len(values))
    design = sparse.hstack([sparse.csr_array(levels), raters], format="csr")
    # The tiny penalty on the levels keeps the system solvable where one model has no label of its own.
    penalty = np.r_[np.full(levels.shape[1], 1e-9), np.full(raters.shape[1], noise / prior)]
    normal = (design.T @ design + sparse.diags_array(penalty)).tocsc()
    first = np.zeros(len(penalty))
    first[0] = 1
    row_of_inverse = np.atleast_1d(spsolve(normal, first))
    added_variance = noise * (row_of_inverse[0] - np.linalg.pinv(levels.T @ levels)[0, 0])
    return Shift(float(row_of_inverse @ (design.T @ values) - plain[0]), math.sqrt(max(added_variance, 0)))


def _labels(table: Table) -> _Labels | None:
    """The labels and their raters, or None if there is one rater. Those without a name are one rater's."""
    if not table.ratings or not all(table.parts.collect(lambda part: part.raters is not None)):
        return None
    rows = pd.concat(
        dict(enumerate(table.parts.collect(partial(_labeled_rows, table.ratings)))), names=["part", "place"]
    )
    if rows.empty:
        return None
    # Few rows differ in who rated them, so the names are read once for each kind of row.
    kind, kinds = pd.MultiIndex.from_frame(rows[["rater", RATINGS]]).factorize()
    names_of_kind = [_names_in(listed) or [named] for named, listed in kinds]
    names = pd.Series(names_of_kind).explode()
    if names.nunique() < 2:
        return None
    of_kind = pd.DataFrame({"kind": names.index, "rater": names.factorize(sort=True)[0]})
    ratings = pd.DataFrame({"row": range(len(rows)), "kind": kind}).merge(of_kind)
    row = ratings["row"].to_numpy()
    return _Labels(
        item=np.asarray(rows.groupby(["part", "item"]).ngroup(), np.int64),
        model=rows["model"].to_numpy(),
        value=rows["value"].to_numpy(),
        row=row,
        rater=ratings["rater"].to_numpy(),
        share=1 / np.bincount(row)[row],
    )


def _labeled_rows(ratings: str, part: Coded) -> pd.DataFrame:
    """Each labeled row's item, model and value; its rater's name, and its cell of the column `ratings`."""
    own = part[part.labeled]
    cells = pd.DataFrame(part.raters).take(own.position)
    named = next((name for wanted in RATER_NAMES for name in cells if folded(name) == wanted), "rater")
    cells = cells.reindex(columns=[named, ratings]).set_axis(["rater", RATINGS], axis=1)
    names = {name: as_text(cells[name]).str.strip().fillna("") for name in cells.columns}
    return cells.assign(**names, item=own.item, model=own.codes["model"], value=own.rows.labels)


def _names_in(text: str) -> list[str]:
    try:
        return list(dict(json.loads(text)))
    except (ValueError, TypeError):
        return []
