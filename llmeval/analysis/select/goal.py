"""Which rows a round draws from, and which of them matter to its question."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from llmeval.analysis.compare import relevant_rows, two_models
from llmeval.analysis.comparison import Hypothesis
from llmeval.analysis.select.priority import Candidates
from llmeval.analysis.table.coded import code_table
from llmeval.analysis.table.opening import Table
from llmeval.arrays import Bools
from llmeval.errors import InputError, require_choice
from llmeval.sampling.series import Parts
from llmeval.stats.options import Options

GOALS = ("estimate", "compare")


@dataclass(frozen=True)
class Goal:
    """Every row in `scope` gets a chance, so that no estimate is biased. The `counted` ones get most.

    A `paired` comparison draws whole items.
    """

    name: str
    models: tuple[str, ...]
    scope: Bools
    counted: Bools
    paired: bool = False

    @property
    def unit(self) -> str:
        return "item" if self.paired else "response"


def settle_goal(rows: Candidates, goal: str | None, baseline: str | None, candidate: str | None) -> Goal:
    table, named = rows.table, baseline is not None or candidate is not None
    battles = "opponent" in table and bool(table["opponent"].notna().any())
    sides = table[["model", "opponent"] if battles else ["model"]]
    if battles:
        mirror = sides.dropna().rename(columns={"model": "opponent", "opponent": "model"})
        sides = pd.concat([sides, mirror], ignore_index=True)
    models = tuple(sorted(sides["model"].unique()))
    goal = ("compare" if named or len(models) == 2 else "estimate") if goal is None else goal
    require_choice("goal", goal, GOALS)
    everything = np.ones(len(table), bool)
    if goal == "estimate":
        if named:
            raise InputError(
                "A baseline and a candidate belong to the goal compare. Leave out one or the other."
            )
        return Goal(goal, models, everything, everything)

    coded = code_table(sides, list(sides.columns))
    opened = Table(Parts([coded]), (), coded.levels, Options(), False, sides)
    pair = two_models(opened, baseline, candidate)
    Hypothesis(baseline=pair[0], candidate=pair[1])
    relevant = relevant_rows(opened, *pair)[0](coded)
    own = relevant[: len(table)].copy()
    if battles:
        own[table["opponent"].notna().to_numpy()] |= relevant[len(table) :]
        return Goal(goal, pair, everything, own)

    items = Table(Parts([replace(coded, item=rows.item)]), (), coded.levels, Options(), False, None)
    common, paired, _ = items.on_common_ground(pair)
    [shared] = common.parts.collect(lambda part: part.item)
    return Goal(goal, pair, own, own & np.isin(rows.item, shared), paired)
