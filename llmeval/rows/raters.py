"""Allow for raters who are stricter or more lenient than others, where the models had different ones."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.rows.account import Finding
from llmeval.rows.coded import Coded
from llmeval.rows.pair import Pair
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
    """The labeled rows of all parts: each one's `item`, `model`, `value` and `weight` in a mean.

    For each rating behind those: its `row` among them, its `rater`'s number, and its `share` of the value.
    """

    item: Ints
    model: Ints
    value: Floats
    weight: Floats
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

    Each label is a model's level, plus its raters' leniencies, plus noise. A rater adds their leniency times
    the amount by which they have more of the candidate's labels than of the baseline's. A leniency is taken
    to vary as much as the labels do, so that raters who never met leave the difference wide open, and do not
    make it undefined.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    labels = _labels(Pair.of(table.asking(baseline=models[0], candidate=models[1])).common)
    if labels is None or not (prior := float(labels.value.var())):
        return Shift(0.0, 0.0)
    is_new, rows = labels.model == table.models.index(models[1]), len(labels.value)
    if is_new.all() or not is_new.any():
        return Shift(0.0, 0.0)
    shares = sparse.csr_array((labels.share, (labels.row, labels.rater)), (rows, labels.rater.max() + 1))
    # Those who mostly read one model may share a leniency, as a vendor's raters do, which no number of them
    # averages out. So each rater's share of rows that are the candidate's is a predictor too.
    leaning = (shares.T @ is_new) / shares.sum(axis=0)
    raters = sparse.hstack([shares, sparse.csr_array((shares @ leaning)[:, None])], format="csr")
    levels = np.column_stack([np.ones(rows), is_new])

    equations = _equations(labels, is_new, levels)
    design = equations @ sparse.hstack([sparse.csr_array(levels), raters], format="csr")
    # The tiny penalty on the levels keeps the system solvable where only differences are in it.
    penalty = np.r_[1e-9, 1e-9, np.ones(raters.shape[1])] / prior
    precision = (design.T @ design + sparse.diags_array(penalty)).tocsc()

    weight = labels.weight / np.bincount(is_new, labels.weight)[1 * is_new]
    mix = np.r_[0, 0, raters.T @ np.where(is_new, weight, -weight)]
    solved = spsolve(precision, mix)
    return Shift(-float(solved @ (design.T @ (equations @ labels.value))), math.sqrt(max(solved @ mix, 0)))


def _equations(labels: _Labels, is_new: Bools, levels: Floats) -> Any:
    """A sparse matrix that turns the rows into one or two figures for each item, whose noise is about 1.

    An item with both models' labels gives their difference, which takes the item's own difficulty out. If
    other items have only one model's, every item also gives its mean, to set their raters beside these.
    """
    from scipy import sparse

    item, rows = labels.item, np.arange(len(labels.item))
    size = np.bincount(2 * item + is_new, minlength=2 * item.max() + 2).reshape(-1, 2)
    paired, mean = size.all(axis=1), 1 / size[item, 1 * is_new]
    kinds = [(np.where(is_new, mean, -mean), paired)]
    if not paired.all():
        kinds += [(mean / 2, paired), (mean, ~paired)]
    blocks = []
    for factors, chosen in kinds:
        block = sparse.csr_array((factors, (item, rows)))[np.flatnonzero(chosen)]
        values, design = block @ labels.value, block @ levels
        residuals = values - design @ np.linalg.lstsq(design, values)[0]
        # The labels' own variance counts as one more residual, so that a few items cannot seem exact.
        blocks.append(block / math.sqrt((residuals @ residuals + labels.value.var()) / (len(values) + 1)))
    return sparse.vstack(blocks, format="csr")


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
        weight=rows["weight"].to_numpy(),
        row=row,
        rater=ratings["rater"].to_numpy(),
        share=1 / np.bincount(row)[row],
    )


def _labeled_rows(ratings: str, part: Coded) -> pd.DataFrame:
    """Each labeled row's item, model, value and weight; its rater's name, and its cell of `ratings`."""
    own = part[part.labeled]
    cells = pd.DataFrame(part.raters).take(own.position)
    named = next((name for wanted in RATER_NAMES for name in cells if folded(name) == wanted), "rater")
    cells = cells.reindex(columns=[named, ratings]).set_axis(["rater", RATINGS], axis=1)
    names = {name: as_text(cells[name]).str.strip().fillna("") for name in cells.columns}
    chance = np.ones(len(own)) if own.rows.label_prob is None else own.rows.label_prob
    weight = own.rows.weights / np.where(chance > 0, chance, 1)
    return cells.assign(
        **names, item=own.item, model=own.codes["model"], value=own.rows.labels, weight=weight
    )


def _names_in(text: str) -> list[str]:
    try:
        return list(dict(json.loads(text)))
    except (ValueError, TypeError):
        return []
