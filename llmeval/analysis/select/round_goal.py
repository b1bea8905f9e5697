"""Which rows a round draws from, and which of them matter to its question."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from llmeval.analysis.select.priority import Candidates
from llmeval.arrays import Bools
from llmeval.errors import InputError, require_choice
from llmeval.rows import Pair

GoalName = Literal["estimate", "compare"]


@dataclass(frozen=True)
class RoundGoal:
    """Every row in `scope` gets a chance, so that no estimate is biased. The `counted` ones get most.

    A `paired` comparison draws whole items.
    """

    name: GoalName
    models: tuple[str, ...]
    scope: Bools
    counted: Bools
    paired: bool = False

    @property
    def unit(self) -> Literal["response", "item"]:
        return "item" if self.paired else "response"


def settle_goal(rows: Candidates, goal: GoalName | None) -> RoundGoal:
    models, named = tuple(rows.opened.models), rows.opened.asked.names_a_model
    goal = ("compare" if named or len(models) == 2 else "estimate") if goal is None else goal
    require_choice("goal", goal, get_args(GoalName))
    everything = np.ones(len(rows.table), bool)
    if goal == "estimate":
        if named:
            raise InputError(
                "A baseline and a candidate belong to the goal compare. Leave out one or the other."
            )
        return RoundGoal(goal, models, everything, everything)
    pair = Pair.of(rows.opened)
    if "opponent" in rows.table:
        return RoundGoal(goal, pair.models, everything, rows.within(pair.relevant))
    return RoundGoal(goal, pair.models, rows.within(pair.relevant), rows.within(pair.common), pair.paired)
