"""What a table knows about its rows, put to the general check."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from llmeval.arrays import Bools, Floats
from llmeval.rows.coded import Coded
from llmeval.rows.table import Table
from llmeval.sampling.clues import LEVEL, Clue, Clues, Shape, telling_clues
from llmeval.sampling.series import totals

# Clues beside the table's own columns. The line break keeps them apart from any column's name.
OTHERS_LABEL, OTHERS_SCORE, ITEM_LABELED = "\nothers' label", "\nothers' score", "\nitem labeled"
_IN_WORDS = {
    "model": "the model",
    OTHERS_LABEL: "the other models' labels",
    OTHERS_SCORE: "the other models' scores",
    ITEM_LABELED: "whether the item has other labels",
}
RowFlags = Callable[[Coded], Bools]


def what_predicts(
    table: Table,
    answer: RowFlags,
    names: Collection[str],
    among: RowFlags | None = None,
    level: float = LEVEL,
) -> dict[str, list[Clue]]:
    """By model, the named clues that predict `answer` on the rows `among`, within tasks.

    A name is that of a judge, of a coded column, or one of those above. "model" counts for a model that has
    a yes less often than the others do.
    """
    levels = {name: len(table.levels[name]) for name in names if name in table.levels}
    shape = Shape(len(table.models), len(table.levels.get("task", [None])), levels)
    judges = {name: place for place, name in enumerate(table.judges) if name in names}
    own_names = [name for name in names if name != "model"]
    found: dict[str, list[Clue]] = {}
    if own_names:
        parts = table.parts.map(partial(_clues, answer, among, own_names, judges))
        for clue in telling_clues(parts, shape, own_names, level):
            found.setdefault(table.models[clue.group], []).append(clue)
    if "model" in names and len(table.models) > 1:
        parts = table.parts.map(partial(_clues, answer, among, ["model"], {}))
        for clue in telling_clues(parts, shape._replace(groups=1), ["model"], level):
            if not clue.positive:
                found.setdefault(table.models[clue.level], []).append(clue)
    return found


def in_words(clues: Collection[Clue]) -> list[str]:
    return list(dict.fromkeys(_IN_WORDS.get(clue.name, clue.name) for clue in clues))


def _clues(
    answer: RowFlags, among: RowFlags | None, names: list[str], judges: dict[str, int], part: Coded
) -> Clues:
    rows = np.flatnonzero(among(part)) if among else np.arange(len(part))
    numbers = {name: part.rows.x[rows, place] for name, place in judges.items()}
    if OTHERS_LABEL in names:
        numbers[OTHERS_LABEL] = _mean_of_other_models(part, part.rows.labels)[rows]
    if OTHERS_SCORE in names:
        numbers[OTHERS_SCORE] = _mean_of_other_models(part, part.rows.x[:, 0])[rows]
    if ITEM_LABELED in names:
        # Of several samples, people often label only some, on the items that they chose.
        only_sample = np.bincount(part.own_item)[part.own_item] == 1
        numbers[ITEM_LABELED] = np.where(only_sample, item_has_another_label(part), np.nan)[rows]
    zeros, chance = np.zeros(len(rows), np.int32), part.rows.label_prob
    recorded = chance is not None and not np.isnan(chance[rows]).any()
    return Clues(
        answer=answer(part)[rows],
        group=zeros if names == ["model"] else part.codes["model"][rows],
        stratum=part.codes["task"][rows] if "task" in part.codes else zeros,
        unit=part.rows.units[rows],
        numbers=numbers,
        categories={name: part.codes[name][rows] for name in names if name in part.codes},
        chance=chance[rows] if chance is not None and recorded and judges else None,
    )


def item_has_another_label(part: Coded) -> Bools:
    return np.asarray(np.bincount(part.item, part.labeled)[part.item] > part.labeled)


def _mean_of_other_models(part: Coded, values: Floats) -> Floats:
    """By row, the mean value that other models have on its item, or NaN."""
    known, own = ~np.isnan(values), part.own_item
    total, count = (
        totals(part.item, column)[part.item] - totals(own, column)[own]
        for column in (np.where(known, values, 0), 1.0 * known)
    )
    return np.where(count > 0, total / count.clip(1), np.nan)
