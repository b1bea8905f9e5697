"""Number the rows by their ids, so that checks compare numbers and not text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.arrays import Bools, Ints

# Codes index an array, which may be this many times longer than the table before they are numbered anew.
_SPARSEST = 8


def id_codes(table: pd.DataFrame, names: Sequence[str], within: Ints | None = None) -> Ints:
    """Numbers below a few times the count of rows, equal where the columns `names` and `within` all are."""
    codes = np.zeros(len(table), np.int64) if within is None else within.copy()
    for name in names:
        own, values = table[name].factorize()
        codes *= len(values) + 1
        codes += own
        codes += 1  # a null is numbered -1
        del own, values
        pa.default_memory_pool().release_unused()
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
