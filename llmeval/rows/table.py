"""A score table ready for analysis: in parts that each hold whole units, on one machine or many."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.rows.coded import Coded
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.stopped import Stopped
from llmeval.sampling.series import Column, Parts
from llmeval.scores.codes import in_use
from llmeval.text import counted

# Below this share of the smallest model's items, items in common are chance meetings and not a design.
PAIRED_SHARE = 0.1


@dataclass(frozen=True)
class Table:
    """`columns` describes the predictors: `rows.x`, then the categories. `frame` is None on a cluster.

    `asked` are the options as the user gave them. `left_out` holds notes on the rows and labels that were
    set aside on opening. `unit` and `metric` name the independent unit and the label's column. `reopen`
    starts again from another column, where the label decides which rows count. Values on an `open_scale`,
    such as dollars, are not taken to end at 1 just because all of them lie below it. `copied` lists, by
    judge, the models whose labels its scores copy. In a stopped table, `open_known` opens the models that
    have a value for every item as an ordinary table. `awaiting` counts, by model, the rows that were set
    aside until a round is labeled, where a draw has passed over equal views.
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
    open_known: "Callable[[AnalysisOptions], Table] | None" = None
    awaiting: Mapping[str, int] = field(default_factory=dict)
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
            joined: Any = codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, shape)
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


def value_range(values: Floats) -> Bounds:
    return np.fmin.reduce(values, initial=math.inf), np.fmax.reduce(values, initial=-math.inf)


def _distinct(codes: Ints) -> int:
    return int(np.count_nonzero(in_use(codes)))


def answerers(models: Sequence[str], part: Coded) -> tuple[list[int], Any]:
    """Each model's number of items, and each item's number of models."""
    size, chosen = part.item.max(initial=-1) + 1, part.having("model", models)
    rows = slice(None) if chosen.all() else chosen
    model, item = part.codes["model"][rows], part.item[rows]
    order = np.argsort(model.astype(np.min_scalar_type(len(part.levels["model"]))), kind="stable")
    items = np.split(item[order], np.bincount(model, minlength=len(part.levels["model"])).cumsum())
    by_item, by_model = np.zeros(size, dtype=np.int32), []
    for name in models:
        answered = np.zeros(size, dtype=bool)
        answered[items[part.levels["model"].index(name)]] = True
        by_item += answered
        by_model.append(int(answered.sum()))
    return by_model, by_item
