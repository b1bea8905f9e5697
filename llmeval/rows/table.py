"""A score table ready for analysis: in parts that each hold whole units, on one machine or many."""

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
from llmeval.rows.account import Finding
from llmeval.rows.coded import Coded
from llmeval.rows.design import ask_direction
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.stopped import Stopped
from llmeval.sampling.series import Column, Parts
from llmeval.scores.codes import in_use
from llmeval.scores.directions import direction_by_name
from llmeval.scores.schema import RATINGS
from llmeval.text import counted

# Below this share of the smallest model's items, items in common are chance meetings and not a design.
PAIRED_SHARE = 0.1


@dataclass(frozen=True)
class Table:
    """`columns` describes the predictors: `rows.x`, then the categories. `frame` is None on a cluster.

    `asked` are the options, completed by what the project knows. `traits` are the other coded columns that
    have few values, and `findings` tell what was done on opening. `unit`, `time` and `metric` name the
    independent unit, the column of times and the label's column. `ratings` names the column that says who
    gave the labels, if people may have. Values on an `open_scale`, such as dollars, are not taken to end at 1
    just because all of them lie below it. `undrawn` counts, by model, the rows that are set aside until a
    round is labeled.

    An `automatic` metric is one that a run fills on every row, and not people.

    A second reading may have judges that are `set_aside` for some models, or hold that the `raters_differ`.
    `moved` has, by model, the judges whose scores of it alone have moved since the draw.
    """

    parts: Parts[Coded]
    columns: tuple[Column, ...]
    levels: Mapping[str, Sequence[object]]
    asked: AnalysisOptions
    labels_seen: Floats
    has_covariates: bool
    frame: pd.DataFrame | None
    traits: Sequence[str] = ()
    findings: tuple[Finding, ...] = ()
    unit: str = "item"
    time: str | None = None
    metric: str = "label"
    ratings: str | None = RATINGS
    open_scale: bool = False
    automatic: bool = False
    stopped: Stopped | None = None
    undrawn: Mapping[str, int] = field(default_factory=dict)
    set_aside: Mapping[str, Sequence[str]] = field(default_factory=dict)
    raters_differ: bool = False
    moved: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def options(self) -> AnalysisOptions:
        """The options with the bounds of the label filled in, and alpha lowered for an early stop."""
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

    def noting(self, *findings: Finding) -> "Table":
        return replace(self, findings=(*self.findings, *findings))

    def directed(self) -> "Table":
        """The table with the label's direction known. If its name leaves that open, the user is asked."""
        if (stated := self.asked.design.higher_is_better) is None:
            stated = direction_by_name(self.metric)
        if stated is None:
            raise ask_direction(self.metric, "Pass --lower-is-better, or --higher-is-better if more is.")
        return self.asking(higher_is_better=stated)

    @property
    def judges(self) -> list[str]:
        return [column.name for column in self.columns if column.kind == "judge"]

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

    def answered(self) -> "Table":
        """Without the failed requests."""
        any_failed = any(self.parts.collect(lambda part: bool(part.failed.any())))
        return self.where(lambda part: ~part.failed) if any_failed else self

    def without_missing_values(self) -> "Table":
        """Without the failed requests, and with skipped labels as if they had never been drawn."""
        parts = self.answered().parts.map(lambda part: replace(part, skipped=np.zeros(len(part), bool)))
        return replace(self, parts=parts)

    def with_unknown(self, chosen: Callable[[Coded], Bools]) -> "Table":
        """The table in which these rows, which no draw could reach, may have any value, like failures."""
        table = self.answered() if self.asked.failures == "ignore" else self
        parts = table.parts.map(lambda part: replace(part, failed=part.failed | chosen(part)))
        return replace(table.asking(failures="unknown"), parts=parts.kept())

    def without_idle_judges(self) -> "Table":
        """Without the judges' scores if no row is left for them to predict, which spares their handling."""
        if any(self.parts.collect(lambda part: bool((~part.labeled & ~part.failed).any()))):
            return self
        return self.without_judges()

    def without_judges(self) -> "Table":
        count = len(self.judges)
        parts = self.parts.map(lambda part: replace(part, rows=replace(part.rows, x=part.rows.x[:, count:])))
        return replace(self, parts=parts, columns=self.columns[count:], set_aside={})

    def mean_label(self) -> float:
        """The plain mean of the labels, with no weights and no judge. It is NaN without any."""
        sums = self.parts.collect(lambda part: [part.rows.labels[part.labeled].sum(), part.labeled.sum()])
        total, count = np.sum(sums, axis=0)
        return float(total / count) if count else math.nan

    def content_of(self, model: str) -> list[float]:
        """Sums by which models can be put in an order that depends on neither their names nor their roles."""

        def sums(part: Coded) -> list[float]:
            own = part.having("model", [model])
            columns = (part.rows.labels, part.labeled, own, *part.rows.x.T)
            return [float(np.nansum(column, where=own)) for column in columns]

        # Rounded, since the order of the rows changes a sum's last digits.
        return [float(f"{total:.9g}") for total in np.sum(self.parts.collect(sums), axis=0)]

    def scaled(self, factors: Mapping[str, float]) -> "Table":
        """The table with each model's labels multiplied by its factor."""
        by_code = np.array([factors.get(model, 1.0) for model in self.models])

        def scale(part: Coded) -> Coded:
            factor, tries = by_code[part.codes["model"]], part.rows.tries
            if tries is not None:
                tries = tries.copy()
                tries["deviation"] *= factor
            return replace(part, rows=replace(part.rows, label=part.rows.labels * factor, tries=tries))

        def spanning(ends: Bounds | None) -> Bounds | None:
            products = [factor and factor * end for factor in factors.values() for end in ends or ()]
            return ends and (float(min(products)), float(max(products)))

        table = self.asking(bounds=spanning(self.options.bounds), run_limits=spanning(self.asked.run_limits))
        seen = np.unique(np.outer(self.labels_seen, list(factors.values())))
        return replace(table, parts=self.parts.map(scale), labels_seen=seen, open_scale=True)

    def items_labeled(self) -> tuple[int, int]:
        """How many items hold a label, and how many there are."""
        flags = self.parts.collect(
            lambda part: [_distinct(part.item[~np.isnan(part.rows.labels)]), _distinct(part.item)]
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


def require_model(name: str | None, models: Sequence[str]) -> None:
    if name is not None and name not in models:
        raise InputError(f"The table has no model {name!r}. Its models are: {', '.join(models)}.")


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
