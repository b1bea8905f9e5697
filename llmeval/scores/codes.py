"""Number the items and clusters of a table, and sum over such numbers."""

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.series import totals
from llmeval.scores.duplicates import numbered

# Codes that run to this many times their number are hashed, since a flag for each would waste memory.
_SPARSE = 8


def item_codes(table: pd.DataFrame) -> Ints:
    """Number the items from 0. An id names an item within its task; without ids, each row is one."""
    if "item" not in table:
        return np.arange(len(table))
    item: Ints = numbered(table["item"]).astype(np.int64)
    if "task" in table:
        task, tasks = table["task"].factorize(use_na_sentinel=False)
        if len(tasks) > 1:
            item *= len(tasks)
            item += task
            return renumbered(item)
    return item


def unit_codes(table: pd.DataFrame, item: Ints) -> Ints:
    """Number the independent draws: the clusters if there are any, else the items."""
    if "cluster" not in table:
        return item
    cluster: Ints = table["cluster"].factorize()[0]
    of_item = np.empty(item.max(initial=-1) + 1, dtype=np.int64)
    of_item[item] = cluster
    stray = np.flatnonzero(cluster != of_item[item])
    if len(stray):
        raise InputError(
            f"Item {table['item'].iloc[stray[0]]!r} lies in more than one cluster. A cluster is a unit wider "
            "than the item: give all of an item's rows the same one."
        )
    return cluster


def renumbered(codes: Ints) -> Ints:
    """The same grouping, numbered from 0 without gaps."""
    if codes.max(initial=0) > _SPARSE * len(codes):
        return np.asarray(pd.factorize(codes)[0], dtype=np.int64)
    used = in_use(codes)
    if used.all():
        return codes.astype(np.int64)
    number = np.empty(len(used), np.int64)
    number[used] = np.arange(np.count_nonzero(used))
    return number[codes]


def in_use(codes: Ints) -> Bools:
    """For each number up to the greatest code, whether it is among them."""
    used = np.zeros(codes.max(initial=0) + 1, dtype=bool)
    used[codes] = True
    return used


def any_of(group: Ints, flags: Bools) -> Bools:
    return np.bincount(group, flags) > 0


def group_means(group: Ints, values: Floats, size: int) -> Floats:
    """The mean of each group's values that are not NaN, and NaN if there are none."""
    present = ~np.isnan(values)
    if not present.all():
        group, values = group[present], values[present]
    counts = np.bincount(group, minlength=size)
    if counts.max(initial=0) > 2:  # so that equal items get equal means, to the last digit, in any row order
        order = np.argsort(values)
        group, values = group[order], values[order]
    with np.errstate(invalid="ignore"):
        return totals(group, values, size) / counts
