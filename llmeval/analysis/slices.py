"""Compare two models within each value of a column."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from llmeval.analysis.comparison import Comparison
from llmeval.analysis.table.coded import Coded, renumbered
from llmeval.analysis.table.missing import filled
from llmeval.analysis.table.opening import Table
from llmeval.analysis.table.pair import Pair
from llmeval.errors import InputError

Result = TypeVar("Result")
# Each slice costs an analysis and a share of alpha, and nobody reads more than this many.
_MOST_SLICES = 1000
# Fewer labeled items than this may all be alike by chance, and so say little of an open scale's spread.
_FEW_ITEMS = 30


@dataclass(frozen=True)
class Slice(Generic[Result]):
    """The `result` on one value's rows, or on all if `value` is None; or else the `refusal`."""

    value: object
    table: Table
    result: Result | None
    refusal: str = ""


def split_by(table: Table, column: str) -> list[tuple[object, Table]]:
    """A table for each value that the rows have, from one pass over them."""
    counts = table.count(column)
    if len(counts) > _MOST_SLICES:
        raise InputError(
            f"Column {column!r} has {len(counts):,} values, and the limit is {_MOST_SLICES:,} slices. "
            "Merge them into fewer groups."
        )
    codes = [code for code, value in enumerate(table.levels[column]) if counts[value,]]
    pieces = table.parts.map(partial(_pieces, column, codes)).kept()
    return [
        (table.levels[column][code], replace(table, parts=pieces.map(itemgetter(place))))
        for place, code in enumerate(codes)
    ]


def _pieces(column: str, codes: Sequence[int], part: Coded) -> list[Coded]:
    """Items and units are numbered afresh, so that a slice costs what its own rows do."""
    order = np.argsort(part.codes[column].astype(np.uint16), kind="stable")
    starts, ends = (np.searchsorted(part.codes[column][order], codes, side) for side in ("left", "right"))
    pieces = []
    for start, end in zip(starts, ends, strict=True):
        piece = part[order[start:end]]
        item = renumbered(piece.item)
        unit = item if part.rows.unit is part.item else renumbered(piece.rows.units)
        pieces.append(replace(piece, item=item, rows=replace(piece.rows, unit=unit)))
    return pieces


def _within_range_seen(table: Table) -> Table:
    """An open scale, closed at the least and greatest values of the whole table."""
    if table.options.bounds or not len(table.labels_seen):
        return table
    low, high = table.label_range
    room = 0.0 if high > low else abs(high) or 1.0
    return table.asking(bounds=(float(low - room), float(high + room)))


def on_slice(analysis: Callable[[Table], Result], value: object, table: Table) -> Slice[Result]:
    """Where the rows are too few or too alike to show an open scale's spread, the range seen stands in."""
    few = value is not None and not table.options.bounds and table.items_labeled()[0] < _FEW_ITEMS
    try:
        return Slice(value, table, analysis(_within_range_seen(table) if few else table))
    except InputError as error:
        if not few and not table.options.bounds:
            with suppress(InputError):
                return Slice(value, table, analysis(_within_range_seen(table)))
        return Slice(value, table, None, str(error))


def slice_table(pair: Pair, column: str, compare_pair: Callable[[Pair], Comparison]) -> pd.DataFrame:
    """`Comparison.slices`. Each of m slices is tested at alpha / m, so that all intervals hold together."""
    asked, (baseline, candidate) = pair.relevant.asked, pair.models
    tables = split_by(pair.relevant.asking(baseline=baseline, candidate=candidate), column)
    records: list[dict[str, Any]] = []

    def compare_within(table: Table) -> Comparison:
        if asked.failures != "wrong":
            return compare_pair(Pair.of(table))
        # Then a slice on which every request failed has a result too.
        return compare_pair(replace(Pair.of(filled(table, ())), relevant=table))

    for value, table in tables:
        found = on_slice(compare_within, value, table.asking(alpha=asked.alpha / len(tables)))
        figures = {name: getattr(found.result, name, math.nan) for name in ("estimate", "low", "high")}
        verdict = found.result.verdict if found.result else "inconclusive"
        labeled = found.result.n_labeled if found.result else table.items_labeled()[0]
        records.append({**figures, "verdict": verdict, "n_labeled": labeled, "note": found.refusal})
    slices = pd.DataFrame(records)
    slices.insert(0, f"by_{column}" if column in slices else column, [value for value, _ in tables])
    gain = slices["estimate"] * (1 if asked.higher_is_better else -1)
    return slices.iloc[np.lexsort([gain, slices["verdict"] != "worse"])].reset_index(drop=True)
