"""Find the values that a table lacks without saying why, where it was not by chance or by design.

A script that drops its errors leaves no row with the status failed. But the other models did unusually badly
on those items, and that gives them away. A few blank labels beside filled ones were passed over.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.rows.coded import Coded
from llmeval.rows.table import Table
from llmeval.sampling.series import totals
from llmeval.scores.codes import group_means
from llmeval.text import counted

# The share of tables with values absent at random in which some are taken for missing.
_LEVEL = 0.005
# What a model may lack: items or their labels, single samples or theirs, and labels of unshared items.
_KINDS = ("item", "label", "sample", "label", "label")
# A model that lacks more than this share of a kind was given fewer on purpose.
_MOST_ABSENT = np.array([1 / 2, 1 / 3, 1 / 3, 1 / 3, 0])
# Under this share, blanks need no further evidence, unless one draw of rows from the whole table explains
# them to within these standard errors.
_FEW_BLANKS, _AS_DRAWN = np.array([0, 1 / 6, 0, 1 / 6, 1 / 6]), 2.6
# Absent items whose places spread less than this many times their share are one stretch: a shorter run.
_SCATTERED = 1.2


def with_absences_marked(table: Table) -> Table:
    """Lost rows as failed requests, and labels left blank as skipped ones."""
    if len(table.models) < 2 or "opponent" in table.levels or table.asked.failures == "ignore":
        return table
    if not any(table.parts.collect(_is_ragged)):
        return table
    samples = np.max(table.parts.collect(_most_samples), axis=0)
    sums = np.sum(table.parts.collect(partial(_sums, samples)), axis=0)
    present, absent = sums[:, :, 0, 0].sum(axis=-1).transpose(2, 0, 1)
    share = absent / (present + absent).clip(1)
    scattered = np.array([[_is_scattered(it[0]) for it in model] for model in sums])
    unusual = np.array([[_is_unusual(it[1:], len(sums)) for it in model] for model in sums])
    # A draw that takes some of each item's samples leaves a few items with none.
    few = np.maximum(share, share[:, [3]]) < _FEW_BLANKS
    passed_over = few & ~_as_drawn_by_row(table, present + absent, absent)
    suspect = scattered & (passed_over | unusual & (share < _MOST_ABSENT))
    # Where samples go missing, a few items lose all of theirs.
    suspect[:, :2] |= suspect[:, 2:4] & (share[:, :2] > 0) & (share[:, :2] < share[:, 2:4])
    # Which rows await a round depends on the responses, so the items that remain are no fair sample.
    awaiting = np.isin(table.models, list(table.awaiting))
    suspect[awaiting, 0] = absent[awaiting, 0] > 0
    notes = [
        _note(table.models[model], _KINDS[kind], int(absent[model, kind]))
        for model, kind in np.argwhere(suspect).tolist()
        if kind or not awaiting[model]
    ]
    if not suspect.any():
        return table
    parts = table.parts.map(partial(_marked, samples, suspect)).kept()
    return replace(table, parts=parts, left_out=[*table.left_out, *notes])


def _as_drawn_by_row(table: Table, due: Floats, absent: Floats) -> Bools:
    """Whether so many blanks are what the table's share of unlabeled rows would give."""
    rows, blanks = np.sum(table.parts.collect(lambda part: [len(part), _unexplained(part).sum()]), axis=0)
    rate = blanks / rows
    return np.asarray((absent - due * rate) ** 2 <= _AS_DRAWN**2 * due * rate * (1 - rate) * (1 - due / rows))


def _note(model: str, kind: str, count: int) -> str:
    why = "where the other models' results are unusual, so those count as failed requests"
    if kind == "label":
        why = "among rows that are otherwise labeled, so those count as skipped"
    return (
        f"{model} lacks {counted(count, kind)} {why}. If they were left out on purpose, pass "
        "--failures ignore."
    )


def _is_ragged(part: Coded) -> bool:
    """False if every item has as many rows as every other, all labeled or none."""
    rows, labels = np.bincount(part.item), np.bincount(part.item, ~np.isnan(part.rows.labels))
    due = max(len(part.levels["model"]), rows.max(initial=0))
    return bool(len(part) and (rows.min() < due or ((labels > 0) & (labels < rows)).any()))


def _most_samples(part: Coded) -> list[int]:
    """By model, the most rows that an item has."""
    models = range(len(part.levels["model"]))
    return [int(np.bincount(part.item[part.codes["model"] == it]).max(initial=0)) for it in models]


def _unexplained(part: Coded) -> Bools:
    """The rows without a label or a reason for that. Recorded chances are one."""
    return np.isnan(part.rows.labels) & ~part.failed & ~part.skipped & (part.rows.label_prob is None)


def _absences(part: Coded, model: int, samples: int) -> list[tuple[Ints | Bools, Ints | Bools]]:
    """For each of the _KINDS, by item: how many of those due the model has, and how many it lacks."""
    own, labeled = part.codes["model"] == model, ~np.isnan(part.rows.labels)
    rows, labels, blanks, others_rows, others_labels = (
        np.bincount(part.item[chosen], minlength=part.item.max(initial=-1) + 1)
        for chosen in (own, own & labeled, own & _unexplained(part), ~own, ~own & labeled)
    )
    item_due, label_due = others_rows > 0, (others_labels > 0) & (rows > 0)
    all_blank = (labels == 0) & (blanks > 0)
    found: list[tuple[Ints | Bools, Ints | Bools]] = [
        (item_due & (rows > 0), item_due & (rows == 0)),
        (label_due & ~all_blank, label_due & all_blank),
    ]
    if samples > 1:
        found += [(rows, (samples - rows) * (rows > 0)), (labels, blanks * (labels > 0))]
    else:
        found += [(rows[:0], rows[:0])] * 2
    return [*found, (~item_due & (labels > 0), ~item_due & all_blank)]


def _sums(samples: Ints, part: Coded) -> Floats:
    """By model, kind, signal, power, presence and task. The signals: place, others' label, others' score."""
    n_tasks, size = len(part.levels.get("task", [None])), part.item.max(initial=-1) + 1
    task, place = np.zeros(size, dtype=np.int64), np.zeros(size)
    task[part.item], place[part.item] = part.codes.get("task", 0), part.rows.places
    found = []
    for model, most in enumerate(samples.tolist()):
        others = part.codes["model"] != model
        values = (part.rows.labels, *part.rows.x.T[:1])
        signals = [place, *(group_means(part.item[others], it[others], size) for it in values)]
        for present, absent in _absences(part, model, most):
            items = np.tile(np.arange(len(present)), 2).repeat(np.concatenate([present, absent]))
            cell = task[items] + n_tasks * (np.arange(len(items)) >= present.sum())
            for signal in (it[items] for it in signals):
                known = ~np.isnan(signal)
                found += [totals(cell[known], signal[known] ** power, 2 * n_tasks) for power in range(3)]
    return np.reshape(found, (len(samples), len(_KINDS), -1, 3, 2, n_tasks))


def _is_scattered(places: Floats) -> bool:
    size, total, squares = places.sum(axis=-1)
    if size.min() < 2:
        return False
    spread, overall = (
        squares / size - (total / size) ** 2,
        squares.sum() / size.sum() - (total.sum() / size.sum()) ** 2,
    )
    return bool(spread[1] >= (_SCATTERED * size[1] / size.sum()) ** 2 * overall)


def _is_unusual(signals: Floats, n_models: int) -> bool:
    """Whether, within tasks, the absent items differ from the others in some signal."""
    for count, total, squares in signals:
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


def _marked(samples: Ints, suspect: Bools, part: Coded) -> Coded:
    skipped, first = part.skipped.copy(), np.zeros(part.item.max(initial=-1) + 1, dtype=np.int64)
    first[part.item] = np.arange(len(part))
    rows, models = [np.arange(len(part))], [part.codes["model"]]
    for model in np.flatnonzero(suspect.any(axis=1)).tolist():
        absences = _absences(part, model, samples[model])
        for kind in np.flatnonzero(suspect[model]).tolist():
            absent = absences[kind][1]
            if _KINDS[kind] == "label":
                skipped |= (absent > 0)[part.item] & (part.codes["model"] == model) & _unexplained(part)
            else:
                rows.append(first.repeat(absent))
                models.append(np.full(absent.sum(), model, dtype=np.int32))
    grown = replace(part, skipped=skipped)[np.concatenate(rows)]
    added = np.arange(len(grown)) >= len(part)
    return replace(
        grown,
        rows=replace(grown.rows, label=np.where(added, np.nan, grown.rows.labels)),
        failed=grown.failed | added,
        skipped=grown.skipped & ~added,
        codes={**grown.codes, "model": np.concatenate(models)},
    )
