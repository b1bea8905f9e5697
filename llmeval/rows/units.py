"""Find the independent units of a table: its items, or the users, sessions or questions that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from pandas.util import hash_array

from llmeval.arrays import Ints
from llmeval.rows.coded import PLACE
from llmeval.sampling.series import Parts
from llmeval.scores.codes import item_codes
from llmeval.scores.digests import digest_codes, is_digest
from llmeval.scores.duplicates import numbered
from llmeval.scores.schema import QUESTION_COLUMNS, QUESTION_IDS, USER_COLUMNS, folded
from llmeval.scores.values import as_text

# A question this many times commoner than the typical row's is a fixed part of the traffic, such as a
# greeting. Any other sample would hold it too, so its rows are separate draws.
_POPULAR = 10
# A column of prompts with fewer values names templates, not questions.
_FEWEST_QUESTIONS = 10
_NO_KEY = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Unit:
    """The column whose equal values make one unit, except for its `popular` values."""

    column: str
    popular: Sequence[int] = ()
    on_dask: bool = False

    @property
    def name(self) -> str:
        return "question" if self.column in QUESTION_COLUMNS else self.column

    def assign(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With the units in the column `cluster`. An item without a value is a unit of its own."""
        if self.column == "item" or "cluster" in frame:
            return frame
        item = item_codes(frame)
        key = _key_of_items(frame, self.column, item, self.on_dask)
        alone = (key == _NO_KEY) | np.isin(key, self.popular)
        first = np.full(len(key), _NO_KEY)
        np.minimum.at(first, item, frame[PLACE].to_numpy() if PLACE in frame else np.arange(len(frame)))
        key[alone] = -1 - first[alone]
        return frame.assign(cluster=key[item])


def find_unit(frames: Parts[pd.DataFrame], columns: Sequence[str], on_dask: bool = False) -> Unit:
    """`cluster` if there is one; else the column of users or questions that ties most items together."""
    names = sorted(name for name in columns if folded(name) in USER_COLUMNS)
    if "cluster" in columns:
        copies = (it for it in names if not on_dask and all(frames.collect(partial(_is_cluster, it))))
        return Unit(next(copies, "cluster"))
    names += [name for name in QUESTION_COLUMNS if name in columns][:1]
    names += sorted(name for name in columns if folded(name) in QUESTION_IDS)
    best, most_pairs = Unit("item"), 0.0
    if not names:
        return best
    models = set().union(*frames.collect(lambda frame: frame["model"].unique().tolist()))
    by_name = zip(*frames.collect(partial(_keys_of_items, names, on_dask)), strict=True)
    for name, keys in zip(names, map(np.concatenate, by_name), strict=True):
        values, sizes = np.unique(keys[keys != _NO_KEY], return_counts=True)
        # One value for each model names a run or an account, not a user.
        if len(values) < (_FEWEST_QUESTIONS if folded(name).startswith("prompt") else len(models) + 1):
            continue
        popular = np.zeros(len(sizes), bool)
        if folded(name) not in USER_COLUMNS:
            popular = sizes > _POPULAR * np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
        if (pairs := float(sizes[~popular] @ (sizes[~popular] - 1.0))) > most_pairs:
            best, most_pairs = Unit(name, values[popular].tolist(), on_dask), pairs
    return best


def _is_cluster(name: str, frame: pd.DataFrame) -> bool:
    return bool(np.array_equal(numbered(frame[name]), numbered(frame["cluster"])))


def _keys_of_items(names: Sequence[str], on_dask: bool, frame: pd.DataFrame) -> list[Ints]:
    item = item_codes(frame)
    return [_key_of_items(frame, name, item, on_dask) for name in names]


def _key_of_items(frame: pd.DataFrame, name: str, item: Ints, on_dask: bool) -> Ints:
    """A number for each item's value; the least, if its rows have several. Parts agree only on hashes."""
    column = frame[name]
    if folded(name) in QUESTION_IDS and "task" in frame:  # Each task may number its questions from 1.
        column = as_text(frame["task"]) + "\n" + as_text(column)
    if on_dask:
        codes, values = column.factorize()
        hashes = (hash_array(np.asarray(values.astype("str"), dtype=object)) >> 2).astype(np.int64)
        return _least_of_items(np.append(hashes, -1)[codes], item)
    if is_digest(column):
        key = _least_of_items(codes := digest_codes(column), item)
        # Among several values of an item, the one that comes first in the table must win.
        if ((key[item] == codes) | (codes < 0)).all():
            return key
    return _least_of_items(numbered(column).astype(np.int64), item)


def _least_of_items(codes: Ints, item: Ints) -> Ints:
    key = np.full(item.max(initial=-1) + 1, _NO_KEY)
    np.minimum.at(key, item, np.where(codes < 0, _NO_KEY, codes))
    return key
