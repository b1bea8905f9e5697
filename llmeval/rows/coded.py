"""A score table, or one part of it, as arrays."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.series import Parts, Rows
from llmeval.scores.codes import item_codes, renumbered, unit_codes
from llmeval.scores.columns import holds_times, may_be_trait
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import (
    PERIOD_COLUMNS,
    RATER_NAMES,
    RATINGS,
    SKIPPED,
    TIME_COLUMNS,
    folded,
    judge_columns,
)
from llmeval.scores.source import shown
from llmeval.scores.values import as_text, failed_rows, parse_numbers

NO_VALUE = "(none)"
SIDE = "side of the battle"
# The rows' order in the file, where the frame's own is another. Duplicate rows may differ in such a column.
PLACE = "Unnamed: row"


# How a column tells the rows' order: as numbers or ISO 8601 times, as ids that count up, or as other dates.
Telling = Literal["times", "ids", "month first", "day first"]


@dataclass(frozen=True, eq=False)
class Clock:
    """A frame's column that may put the rows in time order. Few analyses need it, so it is read late."""

    times: pd.Series
    telling: Telling = "times"

    @cached_property
    def seconds(self) -> Floats:
        """NaN for what cannot be read in this way. As "times", 01/02 is NaN, since it is ambiguous."""
        if self.telling == "ids":
            return _counters(self.times)
        if pd.api.types.is_numeric_dtype(self.times):
            return self.times.to_numpy(dtype=float, na_value=np.nan)
        if self.telling == "times":
            return _as_seconds(pd.to_datetime(self.times, format="ISO8601", utc=True, errors="coerce"))
        texts = as_text(self.times)
        with warnings.catch_warnings(action="ignore"):  # pandas warns of each guess at a format.
            dates = pd.to_datetime(texts, dayfirst=self.telling == "day first", utc=True, errors="coerce")
        if dates.count() >= texts.count() / 2:
            return _as_seconds(dates)
        # Names such as "2026-W07" at least keep each period's rows together.
        return np.where(texts.isna(), np.nan, texts.factorize(sort=True)[0])


def _as_seconds(times: pd.Series) -> Floats:
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), dtype=np.float64)


def _counters(ids: pd.Series) -> Floats:
    """The numbers that end ids such as "req-17", if all have the same words before them; else NaN."""
    prefix = str(ids.iloc[0]).rstrip("0123456789") if len(ids) else ""
    digits = ids.str.slice(len(prefix))
    if not (ids.str.startswith(prefix).all() and digits.str.fullmatch("[0-9]+").all()):
        return np.full(len(ids), np.nan)
    return np.asarray(pa.array(digits).cast(pa.float64()))


class TimeColumns(NamedTuple):
    """The column whose name says that it gives the rows' `order`, and the `others` that might."""

    order: str | None
    others: list[str]


def time_columns(frames: Parts[pd.DataFrame], columns: Sequence[str]) -> TimeColumns:
    """A column that only other models filled is none of these."""
    names = list(filter(may_be_trait, columns))

    def has_times(cells: pd.Series) -> bool:
        is_named = folded(cells.name) in (*TIME_COLUMNS, *PERIOD_COLUMNS)
        return bool(cells.count()) if is_named else holds_times(cells)

    found = frames.collect(lambda frame: [has_times(frame[name]) for name in names])
    names = list(compress(names, np.any(found, axis=0)))
    order = next((name for wanted in TIME_COLUMNS for name in names if folded(name) == wanted), None)
    return TimeColumns(order, [name for name in names if name != order])


@dataclass(frozen=True)
class Coded:
    """`rows.x` holds the judges' scores, then the numeric covariates. `codes` index `levels`, by column.

    `position` is each row's place in the frame that was coded. A `skipped` row was drawn and got no label.
    `metrics` are the other columns that may serve as the label. A `clock`, `ids` or `other_times` may tell
    the rows' order, and `raters` has the frame's columns that say who gave the labels. `samples` is the
    frame's column that numbers an item's samples.
    """

    rows: Rows
    item: Ints
    failed: Bools
    skipped: Bools
    position: NDArray[np.int32]
    codes: Mapping[str, NDArray[np.int32]]
    levels: Mapping[str, Sequence[object]]
    metrics: Mapping[str, Floats]
    clock: Clock | None = None
    ids: Clock | None = None
    other_times: Sequence[pd.Series] = ()
    raters: pd.DataFrame | None = None
    samples: pd.Series | None = None

    def __len__(self) -> int:
        return len(self.item)

    @property
    def labeled(self) -> Bools:
        return ~np.isnan(self.rows.labels) & ~self.failed

    @property
    def has_chance(self) -> Bools:
        """The rows whose chance of a label is on record."""
        chance = self.rows.label_prob
        return np.zeros(len(self), bool) if chance is None else ~np.isnan(chance)

    @property
    def unexplained(self) -> Bools:
        """The rows without a label or a reason for that. A recorded chance is one."""
        return np.asarray(np.isnan(self.rows.labels) & ~self.failed & ~self.skipped & ~self.has_chance)

    @cached_property
    def own_item(self) -> Ints:
        """A number for each model's samples of each item."""
        return renumbered(self.item * len(self.levels["model"]) + self.codes["model"])

    def __getitem__(self, chosen: Bools | Ints) -> "Coded":
        if chosen.dtype == bool:
            if chosen.all():
                return self
            chosen = np.flatnonzero(chosen)  # or each array would scan the flags again
        codes = {name: values[chosen] for name, values in self.codes.items()}
        metrics = {name: values[chosen] for name, values in self.metrics.items()}
        by_row = {
            name: getattr(self, name)[chosen] for name in ("rows", "item", "failed", "skipped", "position")
        }
        return replace(self, **by_row, codes=codes, metrics=metrics)

    def having(self, column: str, values: Sequence[object]) -> Bools:
        wanted = np.array([level in values for level in self.levels[column]], dtype=bool)
        if wanted.all():
            return np.ones(len(self), dtype=bool)
        codes = self.codes[column]
        return np.asarray(codes == int(wanted.argmax())) if wanted.sum() == 1 else wanted[codes]

    def with_levels(self, levels: Mapping[str, Sequence[object]]) -> "Coded":
        """The same rows, coded by levels that all parts share."""
        codes = {}
        for name, own in self.levels.items():
            place = {level: index for index, level in enumerate(levels[name])}
            codes[name] = np.array([place[level] for level in own], dtype=np.int32)[self.codes[name]]
        return replace(self, codes=codes, levels=levels)


def code_table(
    table: pd.DataFrame,
    categories: Sequence[str],
    numbers: Sequence[str],
    metrics: Sequence[str],
    times: TimeColumns,
) -> Coded:
    def floats(name: str) -> Floats | None:
        return table[name].to_numpy(dtype=float, na_value=np.nan) if name in table else None

    codes, levels = {}, {}
    for name in categories:
        try:
            values, found = table[name].factorize()
        except (TypeError, pa.ArrowException):
            raise InputError(
                f"Column {name!r} holds lists or objects. Group by one with plain values."
            ) from None
        missing = values < 0
        levels[name] = [*found.tolist(), NO_VALUE] if missing.any() else found.tolist()
        codes[name] = np.where(missing, len(found), values).astype(np.int32)
    predictors = [*judge_columns(table), *numbers]
    x = np.empty((len(table), len(predictors)))
    for index, name in enumerate(predictors):
        x[:, index] = floats(name)
        if name in numbers and np.isinf(x[:, index]).any():
            raise InputError(f"Column {name!r} holds an infinite value. Correct it, or leave the cell empty.")
    item = item_codes(table)
    pa.default_memory_pool().release_unused()  # the table of ids that numbering built is larger than the data
    position = np.arange(len(table), dtype=np.int32)
    place = table[PLACE].to_numpy() if PLACE in table else position
    rows = Rows(x, floats("label"), unit_codes(table, item), floats("weight"), floats("label_prob"), place)
    failed = failed_rows(table)
    skipped = np.zeros(len(table), bool)
    if SKIPPED in table:
        skipped = (parse_numbers(table[SKIPPED])[0] > 0) & np.isnan(rows.labels) & ~failed
    measures = {name: metric_values(table, name) for name in metrics}
    clock = Clock(table[times.order]) if times.order else None
    ids = Clock(table["item"], "ids") if "item" in table else None
    others = [table[name] for name in times.others]
    of_raters = [name for name in table.columns if folded(name) in RATER_NAMES or str(name).endswith(RATINGS)]
    raters = table[of_raters] if of_raters else None
    of_frame = clock, ids, others, raters, table.get("sample")
    return Coded(rows, item, failed, skipped, position, codes, levels, measures, *of_frame)


def metric_values(table: pd.DataFrame, name: str) -> Floats:
    values, unreadable = parse_numbers(table[name])
    if (unusable := unreadable | np.isinf(values)).any():
        row = int(unusable.argmax())
        raise InputError(
            f"Column {name!r} holds {shown(table[name].iloc[row])} for {describe_row(table, row)}. A metric "
            "needs a number in each cell, or nothing."
        )
    return values


def group_codes(part: Coded, names: Sequence[str]) -> NDArray[Any]:
    """One number for each combination of the columns' values."""
    if len(names) == 1:
        return part.codes[names[0]]
    shape = [len(part.levels[name]) for name in names]
    return np.asarray(np.ravel_multi_index([part.codes[name] for name in names], shape))


def with_both_sides(scales: Mapping[str, Bounds], table: pd.DataFrame) -> pd.DataFrame:
    """Give each pairwise row its mirror image, the opponent's result, on the `scales` of label and judges."""
    low, high = scales["label"]
    battles = table["opponent"].notna().to_numpy()
    if ((table["label"][battles] < low) | (table["label"][battles] > high)).any():
        raise InputError(
            "A row with an opponent holds a preference: 1 for a win, 0.5 for a tie and 0 for a loss. "
            "For another scale, give its bounds."
        )
    if "item" not in table:
        table = table.assign(item=np.arange(len(table)))
    if PLACE not in table:
        table = table.assign(**{PLACE: np.arange(len(table))})
    mirror = table[battles].rename(columns={"model": "opponent", "opponent": "model"})
    # A judge's liking for one side is a constant, which the calibrator learns from SIDE.
    flipped = {name: sum(scale) - mirror[name] for name, scale in scales.items()}
    both = pd.concat([table.assign(**{SIDE: "listed"}), mirror.assign(**flipped, **{SIDE: "mirrored"})])
    return both.reset_index(drop=True)
