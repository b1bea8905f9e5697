"""Turn checked frames into a table of arrays, with levels that all parts share."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds, Floats
from llmeval.errors import InputError
from llmeval.rows.coded import SIDE, code_table, time_columns, with_both_sides
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.table import Table, value_range
from llmeval.rows.traits import few_valued_columns, records_the_draw
from llmeval.sampling.series import Column, Parts
from llmeval.scores.schema import judge_columns, standard_name

# A column with more values than this holds ids, and a result for each would mean nothing.
_MOST_LEVELS = 10_000
# Combining the judges takes time in the cube of their number, and real panels have a few dozen.
_MOST_JUDGES = 300
# Enough distinct labels to tell a scale of ratings from a continuous measure.
_MOST_VALUES = 1_000


def coded_table(
    frames: Parts[pd.DataFrame],
    example: pd.DataFrame,
    options: AnalysisOptions,
    by: Sequence[str] = (),
    metrics: Sequence[str] = (),
    *,
    on_dask: bool = False,
) -> Table:
    """Checked `frames` with the columns of `example`, as arrays. Battles gain their mirror images, last."""
    judges = judge_columns(example)
    if len(judges) > _MOST_JUDGES:
        raise InputError(
            f"The table has {len(judges):,} judge columns, and the limit is {_MOST_JUDGES}. Choose among "
            "them with --judge-column."
        )
    if "opponent" in example:
        frames = frames.kept()  # or a cluster would shuffle once for the scales, and again for the rest
        frames = frames.map(partial(with_both_sides, _scales(frames, judges, options.bounds or (0.0, 1.0))))
    covariates = [name for name in map(standard_name, options.covariates) if name not in judges]
    numbers = [name for name in covariates if pd.api.types.is_numeric_dtype(example[name])]
    of_battles = [SIDE] if "opponent" in example else []
    implied = ["task", *of_battles] if "task" in example else of_battles
    categories = list(dict.fromkeys([*implied, *(name for name in covariates if name not in numbers)]))
    others = [name for name in example.columns if name not in (*covariates, *metrics)]
    traits, times = few_valued_columns(frames, others), time_columns(frames, example.columns.tolist())
    sides = ["model", "opponent"] if "opponent" in example else ["model"]
    coded = list(dict.fromkeys([*sides, *by, *categories, *traits]))

    parts = frames.map(lambda part: code_table(part, coded, numbers, metrics, times)).kept()
    found = parts.collect(lambda part: (part.levels, values_seen(part.rows.labels)))
    levels = {name: _in_order({level for own, _ in found for level in own[name]}, name) for name in coded}
    columns = (
        *map(Column, judges),
        *(Column(name, "number") for name in numbers),
        *(Column(name, "category", tuple(map(str, levels[name]))) for name in categories),
    )
    seen = np.unique(np.concatenate([values for _, values in found]))
    frame = None if on_dask else frames.collect(lambda whole: whole)[0]
    parts = parts.map(lambda part: part.with_levels(levels))
    traits = [name for name in traits if not records_the_draw(parts, name, levels[name])]
    return Table(parts, columns, levels, options, seen, bool(covariates), frame, traits, time=times.order)


def _scales(frames: Parts[pd.DataFrame], judges: Sequence[str], bounds: Bounds) -> dict[str, Bounds]:
    """The range of the label, and of each judge: the label's too, unless its scores leave that."""
    scales = {"label": bounds}
    ranges = np.array(frames.collect(lambda part: [value_range(part[name].to_numpy()) for name in judges]))
    for index, name in enumerate(judges):
        least, most = ranges[:, index, 0].min(), ranges[:, index, 1].max()
        scales[name] = bounds if bounds[0] <= least and most <= bounds[1] else (least, most)
    return scales


def values_seen(labels: Floats) -> Floats:
    """The distinct labels; if there are many, the extremes and an even sample of the others."""
    values = np.unique(labels[~np.isnan(labels)])
    return values.take(np.linspace(0, len(values) - 1, min(len(values), _MOST_VALUES)).astype(int))


def _in_order(values: set[Any], column: str) -> list[object]:
    if len(values) > _MOST_LEVELS:
        raise InputError(
            f"Column {column!r} has {len(values):,} values, and the limit is {_MOST_LEVELS:,}. "
            "Merge them into fewer groups."
        )
    return sorted(values, key=lambda value: (isinstance(value, str), value))
