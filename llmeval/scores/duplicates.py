"""Find duplicate rows, in parts where a table is large."""

import numpy as np
import pandas as pd

from llmeval.arrays import Bools

# pandas' hash tables take several times the memory of the ids: 2.9 GB in all for ten million rows at once.
_PART_ROWS = 1_000_000


def duplicated(ids: pd.DataFrame) -> Bools:
    """Which rows repeat an earlier one, as `DataFrame.duplicated` tells. `item` must be among the columns."""
    if len(ids) <= _PART_ROWS:
        return ids.duplicated().to_numpy()
    # Equal rows have items that end alike, and so fall in one part.
    parts = ids["item"].str.slice(-2).factorize()[0] % (len(ids) // _PART_ROWS + 1)
    repeats = np.zeros(len(ids), bool)
    for part in range(parts.max() + 1):
        repeats[parts == part] = ids[parts == part].duplicated()
    return repeats
