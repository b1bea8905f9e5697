"""Number the rows by their ids, so that checks compare numbers and not text."""

import weakref
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from llmeval.arrays import Bools, Ints

# Codes index an array, which may be this many times longer than the table before they are numbered anew.
_SPARSEST = 8
# By the identity of an Arrow array, which never changes, its numbers for as long as it lives.
_numbered: dict[int, NDArray[np.int32]] = {}


def numbered(column: pd.Series) -> NDArray[np.int32]:
    """The codes of `column.factorize()`, read-only.

    Numbering ten million ids takes seconds, and reading and each step of an analysis ask for the same ones.
    """
    cells = column.array.__arrow_array__() if hasattr(column.array, "__arrow_array__") else column
    codes = _numbered.get(id(cells))
    if codes is None:
        codes = column.factorize()[0].astype(np.int32)
        codes.flags.writeable = False
        pa.default_memory_pool().release_unused()
        if cells is not column:
            _numbered[id(cells)] = codes
            weakref.finalize(cells, _numbered.pop, id(cells), None)
    return codes


def id_codes(table: pd.DataFrame, names: Sequence[str], within: Ints | None = None) -> Ints:
    """Numbers below a few times the count of rows, equal where the columns `names` and `within` all are."""
    codes = np.zeros(len(table), np.int64) if within is None else within.copy()
    for name in names:
        own = numbered(table[name])
        codes *= int(own.max(initial=0)) + 2
        codes += own
        codes += 1  # a null is numbered -1
        if codes.max(initial=0) > _SPARSEST * len(codes):
            codes = pd.factorize(codes)[0]
    return codes


def first_rows(codes: Ints, among: Bools | None = None) -> Ints:
    """For each row, the position of the first one with its number; with `among`, the first of those."""
    positions = np.arange(len(codes), dtype=np.min_scalar_type(len(codes)))
    first = np.full(codes.max(initial=0) + 1, max(len(codes) - 1, 0), positions.dtype)
    chosen = slice(None) if among is None else among
    np.minimum.at(first, codes[chosen], positions[chosen])
    return first[codes]


def first_alike(group: Ints, values: Ints) -> Ints:
    """For each row, the position of the first one with its group and its value.

    Most groups hold one or two values, and are settled without the cost of a hash table.

    >>> first_alike(np.array([0, 1, 0, 1, 1, 1]), np.array([7, 7, 8, 9, 7, 9])).tolist()
    [0, 1, 2, 3, 1, 3]
    """
    first = first_rows(group).astype(np.int64)
    others = np.flatnonzero(values != values[first])
    first[others] = others
    others = others[np.bincount(group[others])[group[others]] > 1]
    pairs = group[others].astype(np.int64) * len(others) + pd.factorize(values[others])[0]
    first[others] = others[first_rows(pd.factorize(pairs)[0])]
    return first
