"""Find the columns with few values, by which people may have chosen the rows to label."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from llmeval.arrays import Ints
from llmeval.rows.coded import NO_VALUE, Coded
from llmeval.sampling.series import Parts
from llmeval.scores.columns import FEW_VALUES, ROWS_A_VALUE, distinct_values, may_be_trait

# Words of a column, or of its values, that keeps track of the labeling.
_OF_LABELING = re.compile(
    r"label|annot|review|audit|human|gold|expert|manual|rate[dr]|rating|grade[dr]|checked|verif|sampl|select"
    r"|assign|done|pilot|calib|batch|round|split|subset|(?<![a-z])set(?![a-z])"
)
# What a flag says of the rows that it does not apply to.
_NOTHING = (NO_VALUE, "", "false", "no", "n", "0", "0.0", "none", "n/a", "-", "unknown", "pending", "todo")
# Of the rows that a record calls drawn, at least this share have come back with a label.
_RETURNED = 0.5


def few_valued_columns(frames: Parts[pd.DataFrame], columns: Sequence[str]) -> list[str]:
    """Those of `columns` that describe the rows with a few values."""
    names = list(filter(may_be_trait, columns))
    if not names:
        return []
    found = frames.collect(lambda frame: (len(frame), [distinct_values(frame[name]) for name in names]))
    sizes, values = zip(*found, strict=True)
    most = min(FEW_VALUES, sum(sizes) / ROWS_A_VALUE)
    return [
        name
        for name, in_parts in zip(names, zip(*values, strict=True), strict=True)
        if None not in in_parts and 1 < len(set().union(*in_parts)) <= most
    ]


def records_the_draw(parts: Parts[Coded], name: str, values: Sequence[object]) -> bool:
    """Whether a column only says which rows were drawn or labeled, as `sampled` or `annotator` do.

    Its counts cannot tell: a language that was labeled in full, beside one that was not labeled at all, has
    the same ones. So its name or its values must also read like such a record.
    """
    rows, labels = np.sum(parts.collect(partial(_rows_and_labels, name)), axis=0)
    words = np.array([str(value).strip().casefold() for value in values])
    without_labels = (rows > 0) & (labels == 0)
    if not without_labels.any() or labels.sum() < _RETURNED * rows[labels > 0].sum():
        return False
    is_flag = np.isin(words[without_labels], _NOTHING).all()
    return bool(is_flag or _OF_LABELING.search(" ".join([name.casefold(), *words])))


def _rows_and_labels(name: str, part: Coded) -> list[Ints]:
    """By value of the column, the numbers of answered rows and of labeled ones."""
    codes, size = part.codes[name], len(part.levels[name])
    return [np.bincount(codes[chosen], minlength=size) for chosen in (~part.failed, part.labeled)]
