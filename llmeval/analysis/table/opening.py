"""A score table ready for analysis: in parts that each hold whole items, on one machine or many."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from llmeval.analysis.options import AnalysisOptions
from llmeval.analysis.table.coded import SIDE, Coded, code_table, with_both_sides
from llmeval.analysis.table.rounds import as_drawn, has_rounds
from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.read import read_scores
from llmeval.sampling.series import Column, Parts
from llmeval.scores.schema import folded, judge_columns, standard_name
from llmeval.scores.source import Tables
from llmeval.text import counted

# Below this share of the smallest model's items, items in common are chance meetings and not a design.
_PAIRED_SHARE = 0.1
# A column with more values than this holds ids, and a result for each would mean nothing.
_MOST_LEVELS = 10_000


class Partitioned(Protocol):
    """A table on a cluster, such as a Dask DataFrame."""

    @property
    def npartitions(self) -> int: ...


ScoreTable: TypeAlias = Tables | Partitioned


@dataclass(frozen=True)
class Table:
    """`columns` describes the predictors: `rows.x`, then the categories. `frame` is None on a cluster.

    `asked` are the options as the user gave them. `left_out` holds notes on the rows and labels that were
    set aside on opening.
    """

    parts: Parts[Coded]
    columns: tuple[Column, ...]
    levels: Mapping[str, Sequence[object]]
    asked: AnalysisOptions
    label_range: Bounds
    has_covariates: bool
    frame: pd.DataFrame | None
    left_out: Sequence[str] = ()

    @cached_property
    def options(self) -> AnalysisOptions:
        """The options with the bounds of the label settled."""
        return self.asked.for_labels(*self.label_range)

    def asking(self, **changes: Any) -> "Table":
        """The same rows and predictors, for a question with other options."""
        return replace(self, asked=replace(self.asked, **changes))

    @property
    def whole(self) -> Coded:
        """All rows of a table that is on one machine."""
        [part] = self.parts.collect(lambda part: part)
        return part

    def require_model(self, name: str | None) -> None:
        if name is not None and name not in self.models:
            raise InputError(f"The table has no model {name!r}. Its models are: {', '.join(self.models)}.")

    @property
    def models(self) -> list[str]:
        return [str(name) for name in self.levels["model"]]

    def where(self, chosen: Callable[[Coded], Bools]) -> "Table":
        return replace(self, parts=self.parts.map(lambda part: part[chosen(part)]))

    def having(self, column: str, values: Sequence[object]) -> "Table":
        return self.where(lambda part: part.having(column, values))

    def count(self, *columns: str, where: Callable[[Coded], Bools] | None = None) -> Counter[tuple[Any, ...]]:
        """The number of rows with each combination of values."""
        shape = [len(self.levels[name]) for name in columns]

        def count_part(part: Coded) -> Counter[tuple[Any, ...]]:
            codes = [part.codes[name] if where is None else part.codes[name][where(part)] for name in columns]
            keys, counts = np.unique(np.ravel_multi_index(codes, shape), return_counts=True)
            places = zip(columns, np.unravel_index(keys, shape), strict=True)
            values = zip(
                *([part.levels[name][code] for code in codes] for name, codes in places), strict=True
            )
            return Counter(dict(zip(values, counts.tolist(), strict=True)))

        return sum(self.parts.collect(count_part), Counter())

    def answered(self) -> tuple["Table", list[str]]:
        """Without the failed requests, and notes on all that is left out."""
        failures = self.count("model", where=lambda part: part.failed)
        notes = [f"{model}: {failure_note(count)}" for (model,), count in sorted(failures.items())]
        return self.where(lambda part: ~part.failed) if failures else self, [*self.left_out, *notes]

    def log_left_out(self) -> None:
        """For results that have no notes of their own."""
        for note in self.left_out:
            logging.getLogger("llmeval").warning(note)

    def items_labeled(self) -> tuple[int, int]:
        """How many items hold a label, and how many there are."""
        flags = self.parts.collect(
            lambda it: [_distinct(it.item[~np.isnan(it.rows.labels)]), _distinct(it.item)]
        )
        labeled, items = np.sum(flags, axis=0).tolist()
        return labeled, items

    def item_counts(self, models: Sequence[str]) -> tuple[Ints, int]:
        """How many items each of `models` answered, and how many all of them did."""

        def counts(part: Coded) -> list[int]:
            by_model, by_item = _answerers(models, part)
            return [*by_model, int((by_item == len(models)).sum())]

        *own, shared = np.sum(self.parts.collect(counts), axis=0)
        return np.array(own), int(shared)

    def on_common_ground(self, models: Sequence[str]) -> tuple["Table", bool, list[str]]:
        """The items that all `models` answered, or else the tasks: (table, whether paired, notes)."""
        table = self.having("model", models)
        own, shared = table.item_counts(models)
        if shared > 0 and shared >= _PAIRED_SHARE * own.min():
            if (own == shared).all():
                return table, True, []
            extra = (f"{n:,} of {model}" for model, n in zip(models, own - shared, strict=True) if n)
            common = table.where(lambda part: (_answerers(models, part)[1] == len(models))[part.item])
            return common, True, [f"Items that not every model answered are left out: {', '.join(extra)}."]
        notes = [f"The models share {counted(shared, 'item')}, so they are compared on different items."]
        if "task" not in self.levels:
            return table, False, notes
        holders = Counter(task for _, task in table.count("model", "task"))
        tasks = [task for task, count in holders.items() if count == len(models)]
        if not tasks:
            raise InputError(f"{' and '.join(models)} have no task in common, so they cannot be compared.")
        if others := sorted(str(task) for task in holders if task not in tasks):
            notes.append(f"Left out, since not every model has it: task {', '.join(others)}.")
        return table.having("task", tasks), False, notes


def failure_note(count: int) -> str:
    return f"{counted(count, 'request')} failed and {'is' if count == 1 else 'are'} left out."


def open_table(source: ScoreTable, options: AnalysisOptions, by: Sequence[str] = ()) -> Table:
    """Read and check `source`, keep what its rounds of labeling speak for, and code it."""
    by, covariates = ([standard_name(name) for name in names] for names in (by, options.covariates))
    if "label" in (*by, *covariates):
        raise InputError("The label cannot be a group or a covariate. Choose a column that every row has.")
    if on_dask := hasattr(source, "npartitions"):
        from llmeval.analysis.table.on_dask import spread_out

        if options.resampled:
            raise InputError(
                f"The {options.interval} needs the table on one machine. Use the score interval."
            )
        frames, example = spread_out(source, options.bounds, [*by, *covariates])
    else:
        example = read_scores(source, bounds=options.bounds, keep=[*by, *covariates])
        frames = Parts([example])
        if example.empty:
            raise InputError("The table has no rows.")
    left_out: list[str] = []
    if has_rounds(example):
        # Select drew from this table on one machine, so it fits on one.
        example, left_out = as_drawn(pd.concat(frames.collect(lambda part: part), ignore_index=True))
        frames = Parts([example])
    for name in (*by, *covariates):
        if name not in example:
            near = [column for column in example.columns if folded(column) == folded(name)]
            remedy = f"Write it as {near[0]!r}." if near else "Check its spelling."
            raise InputError(f"The table has no column {name!r}. {remedy}")
    return replace(coded_table(frames, example, options, by, on_dask=on_dask), left_out=left_out)


def coded_table(
    frames: Parts[pd.DataFrame],
    example: pd.DataFrame,
    options: AnalysisOptions,
    by: Sequence[str] = (),
    *,
    on_dask: bool = False,
) -> Table:
    """Checked `frames` with the columns of `example`, as arrays. Battles gain their mirror images, last."""
    judges = judge_columns(example)
    if "opponent" in example:
        frames = frames.kept()  # or a cluster would shuffle once for the scales, and again for the rest
        frames = frames.map(partial(with_both_sides, _scales(frames, judges, options.bounds or (0.0, 1.0))))
    covariates = [name for name in map(standard_name, options.covariates) if name not in judges]
    numbers = [name for name in covariates if pd.api.types.is_numeric_dtype(example[name])]
    implied = ["task"] * ("task" in example) + [SIDE] * ("opponent" in example)
    categories = list(dict.fromkeys([*implied, *(name for name in covariates if name not in numbers)]))
    coded = list(dict.fromkeys(["model", *by, *categories, *["opponent"] * ("opponent" in example)]))

    parts = frames.map(lambda part: code_table(part, coded, numbers)).kept()
    found = parts.collect(lambda part: (part.levels, value_range(part.rows.labels)))
    levels = {name: _in_order({level for own, _ in found for level in own[name]}, name) for name in coded}
    columns = (
        *map(Column, judges),
        *(Column(name, "number") for name in numbers),
        *(Column(name, "category", tuple(map(str, levels[name]))) for name in categories),
    )
    label_range = min(low for _, (low, _) in found), max(high for _, (_, high) in found)
    frame = None if on_dask else frames.collect(lambda whole: whole)[0]
    parts = parts.map(lambda part: part.with_levels(levels))
    return Table(parts, columns, levels, options, label_range, bool(covariates), frame)


def _scales(frames: Parts[pd.DataFrame], judges: Sequence[str], bounds: Bounds) -> dict[str, Bounds]:
    """The range of the label, and of each judge: the label's too, unless its scores leave that."""
    scales = {"label": bounds}
    ranges = np.array(frames.collect(lambda part: [value_range(part[name].to_numpy()) for name in judges]))
    for index, name in enumerate(judges):
        least, most = ranges[:, index, 0].min(), ranges[:, index, 1].max()
        scales[name] = bounds if bounds[0] <= least and most <= bounds[1] else (least, most)
    return scales


def value_range(values: Floats) -> Bounds:
    return np.fmin.reduce(values, initial=math.inf), np.fmax.reduce(values, initial=-math.inf)


def _distinct(codes: Ints) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _in_order(values: set[Any], column: str) -> list[object]:
    if len(values) > _MOST_LEVELS:
        raise InputError(
            f"Column {column!r} has {len(values):,} values, and the limit is {_MOST_LEVELS:,}. "
            "Merge them into fewer groups."
        )
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _answerers(models: Sequence[str], part: Coded) -> tuple[list[int], Any]:
    """Each model's number of items, and each item's number of models."""
    by_item, by_model = np.zeros(part.item.max(initial=-1) + 1, dtype=np.int32), []
    for model in models:
        answered = np.zeros(len(by_item), dtype=bool)
        answered[part.item[part.codes["model"] == part.levels["model"].index(model)]] = True
        by_item += answered
        by_model.append(int(answered.sum()))
    return by_model, by_item
