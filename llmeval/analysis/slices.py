"""Compare two models within each value of a column."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from llmeval.checks.comparison import Comparison
from llmeval.errors import InputError
from llmeval.rows import Readings, Table, hypothesis_of, require_answers, split_by
from llmeval.stats.tails import TooSkewedError
from llmeval.text import counted, listing

Result = TypeVar("Result")
# Fewer labeled items than this may all be alike by chance, and so say little of an open scale's spread.
_FEW_ITEMS = 30


@dataclass(frozen=True)
class Slice(Generic[Result]):
    """The `result` on one value's rows, or on all if `value` is None; or else the `refusal`."""

    value: object
    rows: Readings
    result: Result | None
    refusal: str = ""


def _within_range_seen(table: Table) -> Table:
    """The table with bounds. Without any of its own, it gets the least and greatest values seen."""
    if table.options.bounds or not len(table.labels_seen):
        return table
    low, high = table.label_range
    room = 0.0 if high > low else abs(high) or 1.0
    return table.asking(bounds=(float(low - room), float(high + room)))


def on_slice(analysis: Callable[[Readings], Result], value: object, rows: Readings) -> Slice[Result]:
    """The analysis of one slice. If its rows cannot show a metric's spread, the whole table's range does."""
    table = rows.first
    few = value is not None and not table.options.bounds and table.items_labeled()[0] < _FEW_ITEMS
    try:
        return Slice(value, rows, analysis(rows.map(_within_range_seen) if few else rows))
    except InputError as error:
        if not few and not table.options.bounds and not isinstance(error, TooSkewedError):
            with suppress(InputError):
                return Slice(value, rows, analysis(rows.map(_within_range_seen)))
        return Slice(value, rows, None, str(error))


def with_slices(readings: Readings, column: str, compare: Callable[[Readings], Comparison]) -> Comparison:
    """The comparison with its `slices`. Each of m is tested at alpha / m, so that all hold together."""
    asked, models, result = readings.first.asked, hypothesis_of(readings.first).models, compare(readings)
    slices, notes = split_by(readings.map(lambda table: table.having("model", models)), column, models[0])

    def compare_within(rows: Readings) -> Comparison:
        if asked.failures != "wrong":  # Then a slice on which every request failed has a result too.
            require_answers(rows.first, models)
        return compare(rows.map(lambda table: table.asking(alpha=asked.alpha / len(slices))))

    records: list[dict[str, Any]] = []
    found = [on_slice(compare_within, value, rows) for value, rows in slices.items()]
    for piece in found:
        figures = {name: getattr(piece.result, name, math.nan) for name in ("estimate", "low", "high")}
        verdict = piece.result.verdict if piece.result else "inconclusive"
        labeled = piece.result.n_labeled if piece.result else piece.rows.first.items_labeled()[0]
        note = asked.design.worded(piece.refusal)
        records.append({**figures, "verdict": verdict, "n_labeled": labeled, "note": note})
    frame = pd.DataFrame(records)
    frame.insert(0, f"by_{column}" if column in frame else column, list(slices))
    gain = frame["estimate"] * (1 if asked.higher_is_better else -1)
    if refusals := [(piece.value, piece.refusal) for piece in found if piece.refusal]:
        notes.append(asked.design.worded(uncompared_note(column, refusals)))
    frame = frame.iloc[np.lexsort([gain, frame["verdict"] != "worse"])].reset_index(drop=True)
    return replace(result, slices=frame, notes=(*result.notes, *notes))


def uncompared_note(column: str, refusals: Sequence[tuple[object, str]]) -> str:
    names = listing([str(value) for value, _ in refusals])
    return f"{counted(len(refusals), 'slice')} could not be compared: {column} {names}. {refusals[0][1]}"
