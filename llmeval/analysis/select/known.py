"""Which rows show a labeler the same thing, and which of those views have a label already."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.arrays import Floats, Ints
from llmeval.labels.views import Show, views_of
from llmeval.scores.codes import group_means
from llmeval.scores.schema import KNOWN_LABEL

# Twelve digits are few enough for a spreadsheet to keep, and enough to tell an item's views apart.
_FINGERPRINTS = 10**12


@dataclass(frozen=True)
class Known:
    """By row: the number of its `view`, the view's `fingerprint`, and its `label` or NaN."""

    view: Ints
    fingerprint: Floats
    label: Floats

    @classmethod
    def of(cls, table: pd.DataFrame, show: Show) -> "Known":
        label = table["label"].to_numpy(float)
        if KNOWN_LABEL in table:
            label = np.where(np.isnan(label), table[KNOWN_LABEL].to_numpy(float), label)
        if show == "response" and "response" not in table:
            return cls(np.arange(len(table)), np.full(len(table), np.nan), label)
        views = views_of(table, show)
        view = np.unique(views.hashes, return_inverse=True)[1]
        shared = views.oriented(group_means(view, views.oriented(label), view.max() + 1)[view])
        fingerprint = (views.hashes % np.uint64(_FINGERPRINTS)).astype(float)
        return cls(view, fingerprint, np.where(np.isnan(label), shared, label))

    def __getitem__(self, rows: Ints) -> "Known":
        return Known(self.view[rows], self.fingerprint[rows], self.label[rows])
