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
from numpy.typing import NDArray

from llmeval.checks.comparison import Comparison
from llmeval.errors import InputError
from llmeval.rows import NO_VALUE, Coded, Pair, Table, filled
from llmeval.scores.codes import any_of, renumbered
from llmeval.text import counted, listing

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


def sliced_by_item(table: Table, column: str, baseline: str) -> Table:
    """With one value of `column` for both models' rows of an item: the baseline's, if it has one.

    Otherwise an item that was filed under another category between two runs would be compared in neither.
    """
    if "opponent" in table.levels:
        return table
    agreed = partial(_agreed_codes, column, baseline)
    moved = sum(table.parts.collect(lambda it: len(np.unique(it.item[agreed(it) != it.codes[column]]))))
    if not moved:
        return table
    parts = table.parts.map(lambda it: replace(it, codes={**it.codes, column: agreed(it)}))
    note = (
        f"The models differ in {column} on {counted(moved, 'item')}. Each counts under the value that "
        f"{baseline} has, or else under the other's."
    )
    return replace(table, parts=parts.kept(), left_out=[*table.left_out, note])


def _agreed_codes(column: str, baseline: str, part: Coded) -> NDArray[np.int32]:
    codes, item = part.codes[column], part.item
    old, new = np.full((2, item.max(initial=-1) + 1), -1, dtype=codes.dtype)
    old[item] = codes
    if (old[item] == codes).all():
        return codes
    first = part.having("model", [baseline])
    old[:] = -1
    old[item[first]], new[item[~first]] = codes[first], codes[~first]
    # A column that tells an item's samples apart, such as their temperature, says nothing of the item.
    of_samples = any_of(item, codes != np.where(first, old[item], new[item]))
    blank = np.array([level == NO_VALUE for level in part.levels[column]])
    chosen = np.where((old < 0) | blank[old] & (new >= 0), new, old)
    return np.where(of_samples[item], codes, chosen[item])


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


def with_slices(pair: Pair, column: str, compare_pair: Callable[[Pair], Comparison]) -> Comparison:
    """The comparison with its `slices`. Each of m is tested at alpha / m, so that all hold together."""
    asked, (baseline, candidate) = pair.relevant.asked, pair.models
    result, whole = compare_pair(pair), sliced_by_item(pair.relevant, column, baseline)
    tables = split_by(whole.asking(baseline=baseline, candidate=candidate), column)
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
    notes = [*result.notes, *whole.left_out[len(pair.relevant.left_out) :]]
    if blind := [(value, it["note"]) for (value, _), it in zip(tables, records, strict=True) if it["note"]]:
        notes.append(uncompared_note(column, blind))
    slices = slices.iloc[np.lexsort([gain, slices["verdict"] != "worse"])].reset_index(drop=True)
    return replace(result, slices=slices, notes=tuple(notes))


def uncompared_note(column: str, refusals: Sequence[tuple[object, str]]) -> str:
    names = listing([str(value) for value, _ in refusals])
    return f"{counted(len(refusals), 'slice')} could not be compared: {column} {names}. {refusals[0][1]}"
