"""Weight split traffic so that both models stand on the same periods of the file, and the same tasks."""

from dataclasses import replace

import numpy as np

from llmeval.analysis.table.coded import group_means, renumbered
from llmeval.analysis.table.opening import Table
from llmeval.sampling.periods import weights_of_log
from llmeval.sampling.series import Parts


def balanced_over_time(table: Table, models: tuple[str, str]) -> Table:
    """Rows of a period in which only one model served are left out."""
    coded = table.whole
    rows, served = coded.rows, coded.having("model", models[1:]).astype(int)
    unit, item = (renumbered(2 * codes + served) for codes in (rows.units, coded.item))
    size = unit.max() + 1
    facts = [served, coded.codes.get("task", 0 * served), coded.position, rows.labels, *rows.x.T]
    model, task, position, *outcomes = (group_means(unit, it.astype(float), size) for it in facts)
    unit_of_item = np.empty(item.max() + 1, dtype=np.int64)
    unit_of_item[item] = unit
    weight = weights_of_log(model.astype(int), task.astype(int), position, np.array(outcomes).T, unit_of_item)
    weighted = replace(coded, rows=replace(rows, weight=rows.weights * weight[item]))
    return replace(table, parts=Parts([weighted[weight[item] > 0]]))
