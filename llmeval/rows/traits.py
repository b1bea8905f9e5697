"""Find the columns with few values, by which people may have chosen the rows to label."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from llmeval.sampling.series import Parts
from llmeval.scores.columns import FEW_VALUES, distinct_values, may_be_trait
from llmeval.scores.values import failed_rows

# With fewer rows to a value, a column holds ids or measurements.
_ROWS_A_VALUE = 5


def find_traits(frames: Parts[pd.DataFrame], columns: Sequence[str]) -> tuple[str, ...]:
    """Those of `columns` that have a few values, and do more than mark the rows that lack a label."""
    names = list(filter(may_be_trait, columns))
    if not names:
        return ()
    found = frames.collect(partial(_values, names))
    rows, traits = sum(size for size, _ in found), []
    for name in names:
        if any(name not in values for _, values in found):
            continue
        overall, unlabeled = (set().union(*(values[name][kind] for _, values in found)) for kind in (0, 1))
        # A column such as `reviewed` or `annotator` follows the labels, and is the same on all other rows.
        if 1 < len(overall) <= min(FEW_VALUES, rows / _ROWS_A_VALUE) and len(unlabeled) != 1:
            traits.append(name)
    return tuple(traits)


def _values(
    names: Sequence[str], frame: pd.DataFrame
) -> tuple[int, dict[str, tuple[set[object], set[object]]]]:
    """The number of rows; and by column with few values, those values on all rows and on unlabeled ones."""
    unlabeled = np.isnan(frame["label"].to_numpy(float)) & ~failed_rows(frame)
    found = {}
    for name in names:
        if (values := distinct_values(frame[name])) is not None:
            found[name] = values, distinct_values(frame[name][unlabeled]) or set()
    return len(frame), found
