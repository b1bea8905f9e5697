"""A score table ready for analysis: in parts that each hold whole items, on one machine or many."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from llmeval.analysis.options import FAILURE_RATE, RESOURCES, AnalysisOptions
from llmeval.analysis.table.coded import SIDE, Coded, code_table, metric_values, with_both_sides
from llmeval.analysis.table.copies import copied_judges, copy_notes
from llmeval.analysis.table.rounds import as_drawn, has_rounds
from llmeval.analysis.table.stopped import Stopped, as_sampled
from llmeval.analysis.table.units import find_unit
from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.read import read_scores
from llmeval.sampling.series import Column, Parts
from llmeval.scores.schema import ROUND_COLUMNS, folded, is_judge_name, judge_columns, standard_name
from llmeval.scores.source import Tables
from llmeval.scores.stopped import is_stopped
from llmeval.text import counted

# Below this share of the smallest model's items, items in common are chance meetings and not a design.
PAIRED_SHARE = 0.1
# A column with more values than this holds ids, and a result for each would mean nothing.
_MOST_LEVELS = 10_000
# Combining the judges takes time in the cube of their number, and real panels have a few dozen.
_MOST_JUDGES = 300
# Enough distinct labels to tell a scale of ratings from a continuous measure.
_MOST_VALUES = 1_000


class Partitioned(Protocol):
    """A table on a cluster, such as a Dask DataFrame."""

    @property
    def npartitions(self) -> int: ...


ScoreTable: TypeAlias = Tables | Partitioned


@dataclass(frozen=True)
class Table:
    """`columns` describes the predictors: `rows.x`, then the categories. `frame` is None on a cluster.

    `asked` are the options as the user gave them. `left_out` holds notes on the rows and labels that were
    set aside on opening. `unit` and `metric` name the independent unit and the label's column. `reopen`
    starts again from another column, where the label decides which rows count. Values on an `open_scale`,
    such as dollars, are not taken to end at 1 just because all of them lie below it. `copied` lists, by
    judge, the models whose labels its scores copy.
    """

    parts: Parts[Coded]
    columns: tuple[Column, ...]
    levels: Mapping[str, Sequence[object]]
    asked: AnalysisOptions
    labels_seen: Floats
    has_covariates: bool
    frame: pd.DataFrame | None
    left_out: Sequence[str] = ()
    unit: str = "item"
    metric: str = "label"
    open_scale: bool = False
    reopen: "Callable[[str, AnalysisOptions], Table] | None" = None
    stopped: Stopped | None = None
    copied: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def options(self) -> AnalysisOptions:
        """The options with the bounds of the label settled, and alpha lowered for an early stop."""
        asked = self.asked
        if self.stopped and not asked.sequential:
            asked = replace(asked, alpha=asked.alpha * self.stopped.alpha_share)
        return asked if self.open_scale and asked.bounds is None else asked.for_labels(self.labels_seen)

    @property
    def label_range(self) -> Bounds:
        return value_range(self.labels_seen)

    def measuring(self, name: str) -> "Table":
        """The opened table with one of its `metrics` as the label, or with FAILURE_RATE. Call it first.

        The bounds that were given for the label are dropped. A missing value counts as skipped where every
        row should have one: a judge's score, or a cost that most of some model's rows have.
        """
        name = standard_name(name)
        if name == "label":
            return self
        table = replace(self, asked=replace(self.asked, bounds=None))
        if reopen := self.reopen if name != FAILURE_RATE else None:
            table = reopen(name, table.asked)
        else:
            table = replace(table, parts=self.parts.map(partial(_with_metric, name)))
        parts = table.parts
        if not any(parts.collect(lambda part: _blanks(part).any())):
            parts = parts.map(lambda part: replace(part, rows=replace(part.rows, label_prob=None)))
        elif is_judge_name(name) or (is_automatic(name) and _is_mostly_filled(table)):
            parts = parts.map(_blanks_as_skipped)
        elif not reopen:
            parts = (table := _accounted(table)).parts
        seen = np.unique(np.concatenate(parts.collect(lambda part: _values_seen(part.rows.labels))))
        return replace(table, parts=parts, labels_seen=seen, metric=name)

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
            joined = codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, shape)
            keys, counts = np.unique(joined, return_counts=True)
            places = zip(columns, np.unravel_index(keys, shape), strict=True)
            values = zip(
                *([part.levels[name][code] for code in codes] for name, codes in places), strict=True
            )
            return Counter(dict(zip(values, counts.tolist(), strict=True)))

        return sum(self.parts.collect(count_part), Counter())

    def answered(self) -> tuple["Table", list[str]]:
        """Without the failed requests, and notes on all that is left out."""
        failures = self.count("model", where=lambda part: part.failed)
        notes = [
            f"{model}: left out {counted(n, 'failed request')}." for (model,), n in sorted(failures.items())
        ]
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
            by_model, by_item = answerers(models, part)
            return [*by_model, int((by_item == len(models)).sum())]

        *own, shared = np.sum(self.parts.collect(counts), axis=0)
        return np.array(own), int(shared)

    def on_common_ground(
        self, models: Sequence[str], own: Ints, shared: int
    ) -> tuple["Table", bool, list[str]]:
        """The items that all `models` answered, or else the tasks: (table, whether paired, notes)."""
        table = self.having("model", models)
        paired = shared > 0 and shared >= PAIRED_SHARE * own.min()
        table, notes = (
            table.on_shared_items(models, own, shared) if paired else table.on_shared_tasks(models, shared)
        )
        return table, bool(paired), notes

    def on_shared_items(self, models: Sequence[str], own: Ints, shared: int) -> tuple["Table", list[str]]:
        """`own` and `shared` are the `item_counts`."""
        if (own == shared).all():
            return self, []
        extra = (f"{n:,} of {model}" for model, n in zip(models, own - shared, strict=True) if n)
        common = self.where(lambda part: (answerers(models, part)[1] == len(models))[part.item])
        return common, [f"Items that not every model answered are left out: {', '.join(extra)}."]

    def on_shared_tasks(self, models: Sequence[str], shared: int) -> tuple["Table", list[str]]:
        notes = [f"The models share {counted(shared, 'item')}, so they are compared on different items too."]
        if not shared:
            notes = ["The models share no items, so they are compared on different ones."]
        if "task" not in self.levels:
            return self, notes
        holders = Counter(task for _, task in self.count("model", "task"))
        tasks = [task for task, count in holders.items() if count == len(models)]
        if not tasks:
            raise InputError(f"{' and '.join(models)} have no task in common, so they cannot be compared.")
        if others := sorted(str(task) for task in holders if task not in tasks):
            notes.append(f"Left out, since not every model has it: task {', '.join(others)}.")
        return self.having("task", tasks), notes


def open_table(
    source: ScoreTable,
    options: AnalysisOptions,
    by: Sequence[str] = (),
    metrics: Sequence[str] = (),
    *,
    views: bool = False,
    apart: bool = False,
) -> Table:
    """Read and check `source`, keep what its rounds of labeling speak for, and code it.

    `metrics` are the columns that `Table.measuring` may be asked for. With `views`, the frame tells which
    responses are equal. For `apart`, see `read_scores`.
    """
    by, covariates, metrics = (
        [standard_name(it) for it in names] for names in (by, options.covariates, metrics)
    )
    metrics = [name for name in dict.fromkeys(metrics) if name not in ("label", FAILURE_RATE)]
    if "label" in (*by, *covariates):
        raise InputError("The label cannot be a group or a covariate. Choose a column that every row has.")
    wanted = [*by, *covariates, *metrics]
    if on_dask := hasattr(source, "npartitions"):
        from llmeval.analysis.table.on_dask import gathered, spread_out

        if options.resampled:
            raise InputError(
                f"The {options.interval} needs the table on one machine. Use the score interval."
            )
        frames, example, unit = spread_out(source, options.bounds, wanted)
        if has_rounds(example) or is_stopped(example):
            # This table was drawn from on one machine, so it fits on one.
            example, on_dask = gathered(frames), False
    else:
        keep = [*wanted, *["response_digest"] * views]
        example = read_scores(source, bounds=options.bounds, keep=keep, apart=apart)
        if example.empty:
            raise InputError("The table has no rows.")
        unit = find_unit(Parts([example]), example.columns.tolist())
        example = unit.assign(example)
    for name in wanted:
        if name not in example:
            near = [column for column in example.columns if folded(column) == folded(name)]
            remedy = f"Write it as {near[0]!r}." if near else "Check its spelling."
            raise InputError(f"The table has no column {name!r}. {remedy}")
    names: dict[str, Any] = {"unit": unit.name, "metric": str(example.attrs.get("metric", "label"))}
    if on_dask:
        return replace(_accounted(coded_table(frames, example, options, by, metrics, on_dask=True)), **names)

    def with_label(name: str, options: AnalysisOptions) -> Table:
        frame = example if name == "label" else example.assign(label=metric_values(example, name))
        stopped = None
        if is_stopped(frame):
            frame, options, stopped, notes = as_sampled(frame, options, name)
        if stopped:
            table = coded_table(Parts([frame]), frame, options, by, metrics)
            return replace(table, left_out=notes, stopped=stopped, reopen=with_label, **names)
        if is_automatic(name):
            frame = frame.drop(columns=[*ROUND_COLUMNS, "label_prob"], errors="ignore")
        frame, left_out = as_drawn(frame)
        table = coded_table(Parts([frame]), frame, options, by, metrics)
        if is_judge_name(name):  # It matches itself, which is no sign of a copy.
            table = replace(table, left_out=(), copied={})
        table = _accounted(replace(table, left_out=[*left_out, *table.left_out]))
        again = (
            with_label
            if table.left_out or is_stopped(example) or has_rounds(frame) or "opponent" in frame
            else None
        )
        return replace(table, reopen=again, **names)

    return with_label("label", options)


def is_automatic(metric: str) -> bool:
    """Whether a run fills this column, so that no draw for labeling chose its values."""
    return is_judge_name(metric) or metric.casefold() in RESOURCES


def _accounted(table: Table) -> Table:
    from llmeval.analysis.table.absences import with_absences_marked
    from llmeval.analysis.table.stretch import within_labeled_stretch

    return within_labeled_stretch(with_absences_marked(table))


def _with_metric(name: str, part: Coded) -> Coded:
    nothing = np.zeros(len(part), bool)
    if name == FAILURE_RATE:
        return replace(
            part, rows=replace(part.rows, label=part.failed.astype(float)), failed=nothing, skipped=nothing
        )
    return replace(part, rows=replace(part.rows, label=part.metrics[name]), skipped=nothing)


def _blanks(part: Coded) -> Bools:
    return np.isnan(part.rows.labels) & ~part.failed


def _is_mostly_filled(table: Table) -> bool:
    blanks = table.count("model", where=_blanks)
    return any(2 * blanks[model] < count for model, count in table.count("model").items())


def _blanks_as_skipped(part: Coded) -> Coded:
    return replace(part, rows=replace(part.rows, label_prob=None), skipped=_blanks(part))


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
    implied = ["task"] * ("task" in example) + [SIDE] * ("opponent" in example)
    categories = list(dict.fromkeys([*implied, *(name for name in covariates if name not in numbers)]))
    coded = list(dict.fromkeys(["model", *by, *categories, *["opponent"] * ("opponent" in example)]))

    parts = frames.map(lambda part: code_table(part, coded, numbers, metrics)).kept()
    found = parts.collect(lambda part: (part.levels, _values_seen(part.rows.labels)))
    levels = {name: _in_order({level for own, _ in found for level in own[name]}, name) for name in coded}
    columns = (
        *map(Column, judges),
        *(Column(name, "number") for name in numbers),
        *(Column(name, "category", tuple(map(str, levels[name]))) for name in categories),
    )
    seen = np.unique(np.concatenate([values for _, values in found]))
    frame = None if on_dask else frames.collect(lambda whole: whole)[0]
    parts = parts.map(lambda part: part.with_levels(levels))
    copied = copied_judges(parts, judges, levels["model"])
    notes = copy_notes(copied)
    return Table(parts, columns, levels, options, seen, bool(covariates), frame, notes, copied=copied)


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


def _values_seen(labels: Floats) -> Floats:
    """The distinct labels; if there are many, the extremes and an even sample of the others."""
    values = np.unique(labels[~np.isnan(labels)])
    return values.take(np.linspace(0, len(values) - 1, min(len(values), _MOST_VALUES)).astype(int))


def _distinct(codes: Ints) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def _in_order(values: set[Any], column: str) -> list[object]:
    if len(values) > _MOST_LEVELS:
        raise InputError(
            f"Column {column!r} has {len(values):,} values, and the limit is {_MOST_LEVELS:,}. "
            "Merge them into fewer groups."
        )
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def answerers(models: Sequence[str], part: Coded) -> tuple[list[int], Any]:
    """Each model's number of items, and each item's number of models."""
    size, chosen = part.item.max(initial=-1) + 1, part.having("model", models)
    model, item = (it if chosen.all() else it[chosen] for it in (part.codes["model"], part.item))
    order = np.argsort(model.astype(np.min_scalar_type(len(part.levels["model"]))), kind="stable")
    items = np.split(item[order], np.bincount(model, minlength=len(part.levels["model"])).cumsum())
    by_item, by_model = np.zeros(size, dtype=np.int32), []
    for name in models:
        answered = np.zeros(size, dtype=bool)
        answered[items[part.levels["model"].index(name)]] = True
        by_item += answered
        by_model.append(int(answered.sum()))
    return by_model, by_item
