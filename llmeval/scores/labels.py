"""Add the labels of filled sheets to a score table."""

import pandas as pd

from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.join import joined_labels
from llmeval.scores.read import read_scores
from llmeval.scores.sheets import open_sheet
from llmeval.scores.source import TableLike, Tables


def add_labels(table: TableLike, sheet: Tables, replace: bool = False) -> pd.DataFrame:
    """The table with the labels of one sheet, or of a list of them.

    A label finds its row by the sheet's key, or else by item and whichever of task, model, sample and
    opponent the sheet has. Labels that match nothing, and those of a model whose responses have since
    changed, are reported and left out. One that fits several rows or contradicts another is refused, as is
    one that contradicts the table, unless `replace` is set.

    >>> table = pd.DataFrame({"item": [1, 2], "judge": [0.9, 0.2]})
    >>> add_labels(table, pd.DataFrame({"item": [2], "label": ["no"]}))["label"].tolist()
    [nan, 0.0]
    """
    if not replace:
        return read_scores(table, labels=sheet)
    scores = read_scores(table)
    scores["label"] = joined_labels(scores, [open_sheet(it) for it in distinct_inputs([sheet])], replace)
    return scores
