"""Split a table by the values of a column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from llmeval.errors import InputError
from llmeval.rows.coded import NO_VALUE, Coded
from llmeval.rows.readings import Readings
from llmeval.rows.table import Table
from llmeval.scores.codes import any_of, renumbered
from llmeval.text import counted, listing

# Each slice costs an analysis and a share of alpha, and nobody reads more than this many.
_MOST_SLICES = 1000


def split_by(readings: Readings, column: str, baseline: str) -> tuple[dict[object, Readings], list[str]]:
    """The readings of each value that the rows have, and notes on how those were made."""
    moved, readings = (
        _moved_items(readings.first, column, baseline),
        readings.map(partial(_by_item, column, baseline)),
    )
    counts = readings.first.count(column)
    if len(counts) > _MOST_SLICES:
        raise InputError(
            f"Column {column!r} has {len(counts):,} values, and the limit is {_MOST_SLICES:,} slices. "
            "Merge them into fewer groups."
        )
    levels = readings.first.levels[column]
    codes = [code for code, value in enumerate(levels) if counts[value,]]
    pieces = [table.parts.map(partial(_pieces, column, codes)).kept() for table in readings.tables]
    slices = {}
    for place, code in enumerate(codes):
        parts = (own.map(itemgetter(place)) for own in pieces)
        tables = [replace(table, parts=next(parts)) for table in readings.tables]
        slices[levels[code]] = readings.with_tables(tables).of_slice()
    note = (
        f"The models differ in {column} on {counted(moved, 'item')}. Each counts under the value that "
        f"{baseline} has, or else under the other's."
    )
    return slices, [*([note] if moved else []), *_doubts_within(column, slices, len(readings.others))]


def _doubts_within(column: str, slices: Mapping[object, Readings], n_shared: int) -> list[str]:
    """A note for each second reading that only some slices have, after the `n_shared` that all do."""
    values: dict[str, list[str]] = {}
    for value, own in slices.items():
        for finding, _ in own.others[n_shared:]:
            values.setdefault(finding.action, []).append(str(value))
    return [f"In {column} {listing(own)}: {action}" for action, own in values.items()]


def _by_item(column: str, baseline: str, table: Table) -> Table:
    """The table with one value of `column` for both models' rows of an item: the baseline's, if it has one.

    Otherwise an item that was filed under another category between two runs would be compared in neither.
    """
    if "opponent" in table.levels:
        return table
    agreed = partial(_agreed_codes, column, baseline)
    return replace(
        table, parts=table.parts.map(lambda part: replace(part, codes={**part.codes, column: agreed(part)}))
    )


def _moved_items(table: Table, column: str, baseline: str) -> int:
    def moved(part: Coded) -> int:
        return len(np.unique(part.item[_agreed_codes(column, baseline, part) != part.codes[column]]))

    return 0 if "opponent" in table.levels else sum(table.parts.collect(moved))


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
