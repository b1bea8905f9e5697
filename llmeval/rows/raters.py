"""Allow for raters who are stricter or more lenient than others, where the models had different ones."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmeval.arrays import Floats, Ints
from llmeval.rows.account import Finding
from llmeval.rows.table import Table
from llmeval.sampling.clues import Clues, Shape, telling_clues
from llmeval.sampling.series import Parts, totals
from llmeval.scores.codes import renumbered
from llmeval.scores.schema import RATINGS
from llmeval.scores.values import as_text

# Where raters are alike, allowing for them costs next to nothing, so a weaker sign of a mix is enough.
_LEVEL = 0.03


class Shift(NamedTuple):
    """How far the difference moves once the raters are allowed for, and the standard error of that."""

    size: float
    se: float


class _Ratings(NamedTuple):
    """For each rating: its row among the table's, the number of its rater, and its share of the row's."""

    row: Ints
    rater: Ints
    share: Floats


def mix_of_raters(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The reading in which raters differ, if who rated a row predicts its model."""
    if len(table.models) < 2 or "opponent" in table.levels or (ratings := _ratings(table)) is None:
        return
    part, zeros = table.whole, np.zeros(len(ratings.row), np.int64)
    shape = Shape(1, 1, {"rater": int(ratings.rater.max()) + 1})
    model, item = part.codes["model"][ratings.row], part.item[ratings.row]
    # Two models are one test, and more are tested each against the others.
    tested = np.unique(model)[: 1 if len(np.unique(model)) == 2 else None]
    checks = (
        Clues(model == code, zeros, zeros, item, categories={"rater": ratings.rater}) for code in tested
    )
    if any(telling_clues(Parts([clues]), shape, ["rater"], _LEVEL / len(tested)) for clues in checks):
        action = (
            "The models' responses went to different raters, so a verdict must also hold if some raters are "
            "more lenient than others. To settle it, have one rater label both responses to an item."
        )
        yield (
            Finding("mix of raters", len(np.unique(ratings.row)), action),
            replace(table, raters_differ=True),
        )


def rater_shift(table: Table, models: tuple[str, str]) -> Shift:
    """What the raters could add to the difference between two models.

    Each label is a model's level, plus its raters' leniencies, plus noise. Where an item has both models'
    labels, their difference takes the item's own difficulty out. A leniency is taken to vary as much as the
    labels do, so that raters who never met leave the difference wide open, and do not make it undefined.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    ratings = _ratings(table)
    part = table.whole
    labeled = np.flatnonzero(part.labeled & part.having("model", models))
    if ratings is None or len(labeled) < 2 or not (prior := float(part.rows.labels[labeled].var())):
        return Shift(0.0, 0.0)
    item, is_new = renumbered(part.item[labeled]), part.having("model", models[1:])[labeled]
    side = 2 * item + is_new
    size = np.bincount(side, minlength=2 * item.max() + 2)
    both = (size[::2] > 0) & (size[1::2] > 0)
    # This turns rows into items: the candidate's mean less the baseline's, or else the one model's mean.
    sign = np.where(both[item] & ~is_new, -1, 1)
    to_items = sparse.csr_array((sign / size[side], (item, labeled)), shape=(len(both), len(part)))
    shares = sparse.csr_array(
        (ratings.share, (ratings.row, ratings.rater)), (len(part), ratings.rater.max() + 1)
    )
    values, raters = to_items @ np.nan_to_num(part.rows.labels), to_items @ shares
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


def _ratings(table: Table) -> _Ratings | None:
    """None unless the labels come from several raters. Those without a name are one rater's."""
    frame = table.frame
    if frame is None or not table.rated or not {"rater", RATINGS} & set(frame.columns):
        return None
    labeled = np.flatnonzero(table.whole.labeled)
    cells = frame.take(table.whole.position[labeled]).reindex(columns=["rater", RATINGS])
    named, listed = as_text(cells["rater"]).str.strip().fillna(""), as_text(cells[RATINGS]).fillna("")
    names_in = {text: _names_in(text) for text in listed.unique()}
    raters = [names_in[text] or [name] for text, name in zip(listed, named, strict=True)]
    codes, names = pd.factorize(np.array([name for own in raters for name in own], dtype=object), sort=True)
    if len(names) < 2:
        return None
    row = labeled.repeat(list(map(len, raters)))
    return _Ratings(row, codes, 1 / totals(row, np.ones(len(row)))[row])


def _names_in(text: str) -> list[str]:
    try:
        return list(dict(json.loads(text)))
    except (ValueError, TypeError):
        return []
