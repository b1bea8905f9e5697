"""Find the independent units of a table: its items, or the users, sessions or questions that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from pandas.util import hash_array

from llmeval.arrays import Ints
from llmeval.rows.account import Finding
from llmeval.rows.coded import PLACE, Coded
from llmeval.rows.table import Table
from llmeval.rows.unit_rule import Sharing, unit_columns, unit_name, widest
from llmeval.sampling.series import Parts
from llmeval.scores.codes import item_codes, renumbered
from llmeval.scores.digests import digest_codes, is_digest
from llmeval.scores.duplicates import numbered
from llmeval.scores.schema import INPUT_COLUMNS, QUESTION_IDS, USER_COLUMNS, folded
from llmeval.scores.values import as_text

_NO_KEY = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Unit:
    """The column whose equal values make one unit, except for its `popular` values."""

    column: str
    popular: Sequence[int] = ()
    on_dask: bool = False

    @property
    def name(self) -> str:
        return unit_name(self.column)

    def assign(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With the units in the column `cluster`. An item without a value is a unit of its own."""
        if self.column == "item" or "cluster" in frame:
            return frame
        item = item_codes(frame)
        key = _least_of_items(_codes_of_rows(frame, self.column, self.on_dask), item)
        alone = (key == _NO_KEY) | np.isin(key, self.popular)
        first = np.full(len(key), _NO_KEY)
        np.minimum.at(first, item, frame[PLACE].to_numpy() if PLACE in frame else np.arange(len(frame)))
        key[alone] = -1 - first[alone]
        return frame.assign(cluster=key[item])


def find_unit(frames: Parts[pd.DataFrame], columns: Sequence[str], on_dask: bool = False) -> Unit:
    """`cluster` if there is one; else the column of users or questions that ties most items together."""
    names = unit_columns(columns)
    if "cluster" in columns:
        users = [name for name in names if folded(name) in USER_COLUMNS and not on_dask]
        copies = (name for name in users if all(frames.collect(partial(_is_cluster, name))))
        return Unit(next(copies, "cluster"))
    values = {}

    def sharing_of(name: str) -> Sharing:
        keys, extremes = zip(*frames.collect(partial(_keys_in_part, name, on_dask)), strict=True)
        values[name], sizes = np.unique(np.concatenate(keys), return_counts=True)
        by_model = pd.concat(extremes).groupby(level=0).agg({"min": "min", "max": "max"})
        return Sharing(name, sizes, varies=bool((by_model["min"] < by_model["max"]).any()))

    if (best := widest(names, sharing_of)) is None:
        return Unit("item")
    return Unit(best.column, values[best.column][best.popular].tolist(), on_dask)


def unit_finding(table: Table) -> Finding:
    def rows_together(part: Coded) -> int:
        unit = part.rows.units
        return int((np.bincount(unit)[unit] > np.bincount(part.item)[part.item]).sum())

    action = f"Rows with the same {table.unit} count as one draw."
    return Finding("unit", sum(table.parts.collect(rows_together)), action)


def counting_units_alike(table: Table) -> Table:
    """The table with weights by which each unit counts the same for a model, however many items it has."""

    def weighted(part: Coded) -> Coded:
        item = part.own_item
        unit = renumbered(part.rows.units * len(part.levels["model"]) + part.codes["model"])
        items_in_unit = np.bincount(unit, 1 / np.bincount(item)[item])[unit]
        return replace(part, rows=replace(part.rows, weight=part.rows.weights / items_in_unit))

    return table if table.unit == "item" else replace(table, parts=table.parts.map(weighted).kept())


def with_items_as_units(table: Table) -> Table:
    parts = table.parts.map(lambda part: replace(part, rows=replace(part.rows, unit=part.item)))
    return replace(table, parts=parts, unit="item")


def _is_cluster(name: str, frame: pd.DataFrame) -> bool:
    return bool(np.array_equal(numbered(frame[name]), numbered(frame["cluster"])))


def _keys_in_part(name: str, on_dask: bool, frame: pd.DataFrame) -> tuple[Ints, pd.DataFrame]:
    """The keys of the items that have a value, and the least and the greatest key of each model's rows."""
    item, codes = item_codes(frame), _codes_of_rows(frame, name, on_dask)
    key, filled = _least_of_items(codes, item), codes >= 0
    extremes = pd.Series(codes[filled]).groupby(frame["model"].array[filled]).agg(["min", "max"])
    return key[key != _NO_KEY], extremes


def _codes_of_rows(frame: pd.DataFrame, name: str, on_dask: bool) -> Ints:
    """A number for each row's value, and -1 for a blank. Parts agree only on hashes."""
    column = frame[name]
    if folded(name) in QUESTION_IDS and "task" in frame:  # Each task may number its questions from 1.
        column = as_text(frame["task"]) + "\n" + as_text(column)
    if is_digest(column):
        return digest_codes(column)
    if folded(name) in INPUT_COLUMNS:  # It may hold a chat's messages.
        column = as_text(column).replace("", None)
    if not on_dask:
        return numbered(column).astype(np.int64)
    codes, values = column.factorize()
    hashes = (hash_array(np.asarray(values.astype("str"), dtype=object)) >> 2).astype(np.int64)
    return np.asarray(np.append(hashes, -1)[codes])


def _least_of_items(codes: Ints, item: Ints) -> Ints:
    """Each item's code: the least, if its rows have several."""
    key = np.full(item.max(initial=-1) + 1, _NO_KEY)
    np.minimum.at(key, item, np.where(codes < 0, _NO_KEY, codes))
    return key
