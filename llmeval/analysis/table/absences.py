"""Find the values that a table lacks without saying why, where other models show that it was not by chance.

A script that drops its errors leaves no row with the status failed. But the other models did unusually badly
on those items, and that gives them away.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from llmeval.analysis.table.coded import Coded, group_means
from llmeval.analysis.table.opening import Table
from llmeval.arrays import Bools, Floats
from llmeval.sampling.series import totals
from llmeval.text import counted

# The share of tables with values absent at random in which some are taken for missing.
_LEVEL = 1e-3
# A model that lacks more than this share of the rows, or of the labels, was given fewer on purpose.
_MOST_ABSENT = np.array([1 / 2, 1 / 3])
# Absent items whose places spread less than this many times their share are one stretch: a shorter run.
_SCATTERED = 1.2


def with_absences_marked(table: Table) -> Table:
    """Lost rows as failed requests, and labels left blank as skipped ones."""
    if len(table.models) < 2 or "opponent" in table.levels or table.asked.failures == "ignore":
        return table
    if not any(table.parts.collect(_is_ragged)):
        return table
    sums = np.sum(table.parts.collect(_sums), axis=0)
    suspect = np.array([[_not_by_chance(it, len(sums)) for it in model] for model in sums])
    size, _, _ = sums[:, :, 0].sum(axis=-1).transpose(2, 0, 1, 3)
    suspect &= size[..., 1] < _MOST_ABSENT * size.sum(axis=-1)
    notes = [
        f"{table.models[model]} lacks {counted(int(size[model, kind, 1]), ('item', 'label')[kind])} where "
        f"the other models' results are unusual, so those count as {('failed requests', 'skipped')[kind]}. "
        "If they were left out on purpose, pass --failures ignore."
        for model, kind in np.argwhere(suspect).tolist()
    ]
    if not notes:
        return table
    return replace(
        table, parts=table.parts.map(partial(_marked, suspect)).kept(), left_out=[*table.left_out, *notes]
    )


def _is_ragged(part: Coded) -> bool:
    """False if every item has as many rows as every other, all labeled or none."""
    rows, labels = np.bincount(part.item), np.bincount(part.item, ~np.isnan(part.rows.labels))
    return bool(
        len(part) and (rows.min() < len(part.levels["model"]) or ((labels > 0) & (labels < rows)).any())
    )


def _absences(part: Coded, model: int) -> tuple[Bools, Bools]:
    """By kind, for a row and for a label, and by item: whether the model should have one, and lacks it."""
    own, labeled, size = (
        part.codes["model"] == model,
        ~np.isnan(part.rows.labels),
        part.item.max(initial=-1) + 1,
    )
    accounted = labeled | part.failed | part.skipped
    has_row, has_label, others_row, others_label = (
        np.bincount(part.item[rows], minlength=size) > 0
        for rows in (own, own & accounted, ~own, ~own & labeled)
    )
    # Recorded chances explain which labels are blank.
    due = np.array([others_row, others_label & has_row & (part.rows.label_prob is None)])
    return due, due & ~np.array([has_row, has_label])


def _sums(part: Coded) -> Floats:
    """By model, kind, signal, power, presence and task. The signals: place, others' label, others' score."""
    n_tasks, size = len(part.levels.get("task", [None])), part.item.max(initial=-1) + 1
    task, place = np.zeros(size, dtype=np.int64), np.zeros(size)
    task[part.item], place[part.item] = part.codes.get("task", 0), part.rows.places
    found = []
    for model in range(len(part.levels["model"])):
        others = part.codes["model"] != model
        values = (part.rows.labels, *part.rows.x.T[:1])
        signals = [place, *(group_means(part.item[others], it[others], size) for it in values)]
        for due, absent in zip(*_absences(part, model), strict=True):
            for signal in signals:
                known = due & ~np.isnan(signal)
                cell = (absent * n_tasks + task)[known]
                found += [totals(cell, signal[known] ** power, 2 * n_tasks) for power in range(3)]
    return np.reshape(found, (len(part.levels["model"]), 2, -1, 3, 2, n_tasks))


def _not_by_chance(sums: Floats, n_models: int) -> bool:
    """Whether the absent items are scattered, and within tasks differ from the others in some signal."""
    size, total, squares = sums[0].sum(axis=-1)
    if size.min() < 2:
        return False
    spread, overall = (
        squares / size - (total / size) ** 2,
        squares.sum() / size.sum() - (total.sum() / size.sum()) ** 2,
    )
    if spread[1] < (_SCATTERED * size[1] / size.sum()) ** 2 * overall:
        return False
    for count, total, squares in sums[1:]:
        both = count.sum(axis=0).clip(1)
        mean = total.sum(axis=0) / both
        # The variance of a sum over the absent items, were they drawn at random within each task.
        variance = count.prod(axis=0) / (both - 1).clip(1) @ (squares.sum(axis=0) / both - mean**2)
        excess = abs((total[1] - count[1] * mean).sum()) - math.sqrt(
            max(variance, 0) / count[1].sum().clip(1)
        )
        if variance > 1e-12 and 4 * n_models * math.erfc(max(excess, 0) / math.sqrt(2 * variance)) < _LEVEL:
            return True
    return False


def _marked(suspect: Bools, part: Coded) -> Coded:
    skipped, first = part.skipped.copy(), np.zeros(part.item.max(initial=-1) + 1, dtype=np.int64)
    first[part.item] = np.arange(len(part))
    rows, models = [np.arange(len(part))], [part.codes["model"]]
    for model in np.flatnonzero(suspect.any(axis=1)).tolist():
        lost, blank = _absences(part, model)[1] & suspect[model][:, None]
        skipped |= blank[part.item] & (part.codes["model"] == model)
        rows.append(first[lost])
        models.append(np.full(lost.sum(), model, dtype=np.int32))
    grown = replace(part, skipped=skipped)[np.concatenate(rows)]
    added = np.arange(len(grown)) >= len(part)
    return replace(
        grown,
        rows=replace(grown.rows, label=np.where(added, np.nan, grown.rows.labels)),
        failed=grown.failed | added,
        skipped=grown.skipped & ~added,
        codes={**grown.codes, "model": np.concatenate(models)},
    )
