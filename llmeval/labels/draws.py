"""The record of a random choice of rows to label. It belongs to those rows, and not to a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llmeval.arrays import Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.labels.rating import Show


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What the labels are for. `models` are named as they were at the time, a baseline first.

    To "compare", items on which the two models' views are equal are passed over. With a `goal`, units are
    drawn one at a time until it is reached; without one, in rounds of a chosen size.
    """

    kind: Literal["estimate", "compare"]
    models: tuple[str, ...]
    criterion: str = "label"
    show: Show = "response"
    goal: Goal | None = None
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The rows that could be drawn, as they were when the drawing began.

    A row is known by the hashes of its `item` (its ids without the model's name) and its `view`, so it is
    found in any file, order or naming. `model` indexes the purpose's models. Rows with one `unit` are drawn
    together. `scores` are the judges' at that time, by name, which later edits to the table cannot change.
    """

    item: NDArray[np.uint64]
    view: NDArray[np.uint64]
    model: Ints
    unit: Ints
    weight: Floats
    scores: Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True)
class Draw:
    """One unit that was drawn: its place in the `order`, its `round`, and the `chance` that it had.

    `bet` holds what a draw with a goal fixed before the label was seen. Whether the unit is open, labeled or
    skipped follows from the ratings, and is not stored twice.
    """

    order: int
    unit: int
    round: int
    chance: float
    bet: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Draws:
    """All that was drawn for one purpose. Any number of these stand side by side, and each only grows.

    `round_chances` gives, for each round, every row's chance of having been drawn by the end of it.
    """

    id: str
    purpose: Purpose
    frame: Frame
    drawn: Sequence[Draw] = ()
    round_chances: Sequence[Floats] = ()


def for_question(table: pd.DataFrame, models: Sequence[str] | None, criterion: str) -> pd.DataFrame:
    """The table with the labels, chances and scores of the draws that answer a question about `models`.

    Every analysis calls this once, before it looks at any row. None asks about each model on its own.
    """
    return table
