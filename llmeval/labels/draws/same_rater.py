"""Whose ratings count on an item that several models answered.

Raters differ in how lenient they are. If one rated the baseline yesterday and another the candidate today,
that difference would pass for the models'. So an item's labels come from those who rated all of it.
"""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.labels.rating import UNNAMED
from llmeval.scores.codes import item_codes
from llmeval.scores.schema import RATINGS
from llmeval.scores.values import as_text

# One row's value by rater, with NaN for a skip. None if it has a final label, which serves with any rater's.
ByRater = Mapping[str, float] | None


def whole_raters(item: Sequence[ByRater]) -> list[str]:
    """Those who gave a value to every row of an item.

    >>> whole_raters([{"ann": 1.0, "bob": 0.0}, {"bob": 1.0}, None])
    ['bob']
    """
    rated = [
        {name for name, value in row.items() if not math.isnan(value)} for row in item if row is not None
    ]
    return sorted(set.intersection(*rated)) if rated else []


def mean_of(row: Mapping[str, float], raters: Collection[str]) -> float:
    """The mean of the values that these raters gave, or NaN."""
    values = [row[name] for name in raters if not math.isnan(row.get(name, math.nan))]
    return fmean(values) if values else math.nan


def ratings_of(table: pd.DataFrame, rows: Ints, labels: Floats) -> list[ByRater]:
    """Who gave the `labels` of these rows. One that is not its ratings' mean is a final word."""
    texts = as_text(table[RATINGS].take(rows)).tolist() if RATINGS in table else [None] * len(rows)
    found: list[ByRater] = []
    for text, label in zip(texts, labels.tolist(), strict=True):
        given = _parsed(text)
        if math.isnan(label):
            found.append({})
        elif not given:
            found.append({UNNAMED: label})
        else:
            found.append(given if math.isclose(mean_of(given, given), label, abs_tol=1e-9) else None)
    return found


def _parsed(text: object) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in json.loads(str(text)).items()}
    except (ValueError, TypeError, AttributeError):
        return {}


def items_of(table: pd.DataFrame, rows: Ints) -> list[tuple[list[int], bool]]:
    """For each item among these rows: its places in `rows`, and whether they are of several models."""
    part = table.filter(["task", "item", "model"]).take(rows)
    places: dict[int, list[int]] = {}
    for place, item in enumerate(item_codes(part).tolist()):
        places.setdefault(item, []).append(place)
    models = part["model"].tolist()
    return [(own, len({models[place] for place in own}) > 1) for own in places.values()]


def has_split_item(table: pd.DataFrame, rows: Ints) -> bool:
    """Whether, among the labeled of these rows, some item has no rater who rated all of its models."""
    if RATINGS not in table:
        return False
    labels = table["label"].to_numpy(float)
    rows = rows[~np.isnan(labels[rows])]
    given = ratings_of(table, rows, labels[rows])
    items = ([given[place] for place in places] for places, several in items_of(table, rows) if several)
    return any(any(item) and not whole_raters(item) for item in items)


def counted_ratings(
    table: pd.DataFrame, rows: Ints, earlier: Sequence[Collection[str]], borrowed: Bools
) -> list[ByRater]:
    """The ratings that count on the drawn `rows`, which the raters `earlier` had rated before.

    A sheet may be split so that nobody rates all of an item. It is blind and in random order, so its own
    ratings count all the same. Earlier ones do not, and neither do those that are `borrowed` from other
    draws, since they may all be of one model.
    """
    given = ratings_of(table, rows, table["label"].to_numpy(float)[rows])
    for places, several_models in items_of(table, rows):
        whole = whole_raters([given[place] for place in places]) if several_models else []
        for place in places:
            if (row := given[place]) is not None:
                others = row if several_models and borrowed[place] else earlier[place]
                given[place] = {name: row[name] for name in whole or sorted(row.keys() - set(others))}
    return given
