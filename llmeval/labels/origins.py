"""Tell which table a rating is for, where its row has no texts.

Such a row is known by its ids alone, and unrelated tables both have an item 1 of a model "new". So its rating
has an `origin`: a hash of the table's place in the project, a hyphen, and one of the model's judge scores.
The scores find the table again under another name, and the place finds it when a judge was added.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from llmeval.labels.views import mixed
from llmeval.scores.digests import digest
from llmeval.scores.schema import judge_columns


def score_hashes(table: pd.DataFrame) -> dict[str, str]:
    """For each model, a hash of its items' scores in any order; empty if it has none."""
    items = digest(table["item"]).to_numpy(np.uint64, na_value=0)
    codes, models = table["model"].factorize()
    sums = np.zeros(len(models), np.uint64)
    for name in judge_columns(table):
        # A spreadsheet keeps fewer digits than a double has.
        scores = table[name].to_numpy(np.float32)
        given = ~np.isnan(scores)
        np.add.at(sums, codes[given], mixed(items[given], scores[given].view(np.uint32).astype(np.uint64)))
    return {
        model: f"{total:016x}" if total else "" for model, total in zip(models, sums.tolist(), strict=True)
    }


def own_origins(origins: Collection[str], places: Collection[str], scores: str) -> list[str]:
    """Those `origins` of a model's ratings that are this table's: by its scores, or else its place."""
    by_scores = [origin for origin in origins if scores and origin.partition("-")[2] == scores]
    return by_scores or [origin for origin in origins if origin.partition("-")[0] in places]
