"""Rank the models of a stopped table by the bets that stopped it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import cast

import numpy as np

from llmeval.analysis.boards.board import Board
from llmeval.rows import Stopped, Table


def board_of_stopped(table: Table, models: Sequence[str], alpha: float) -> Board:
    """The board of a table for which `record_for` finds draws that stopped early, with any winner first."""
    answer, count = (
        cast(Stopped, table.stopped).answer(models, replace(table.asked, alternative="two-sided")),
        len(models),
    )
    values, floors = np.array([answer.mean(at).estimate for at in range(count)]), np.zeros((count, count))
    for a, b in combinations(range(count), 2):
        lead = answer.lead(a, b, alpha / (count * (count - 1)))
        floors[a, b], floors[b, a] = lead.low, -lead.high
    if answer.best is not None:
        values[answer.best] = values.max() if answer.goal.higher_is_better else values.min()
    return Board(models, values, floors, [])
