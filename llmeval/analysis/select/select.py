"""Draw the next rows to label."""

import logging
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal

import numpy as np
import pandas as pd

from llmeval.analysis.options import AnalysisOptions
from llmeval.analysis.select.goal import Goal, GoalName, settle_goal
from llmeval.analysis.select.priority import Candidates
from llmeval.analysis.table.coded import any_of, group_means, renumbered
from llmeval.analysis.table.rounds import Rounds
from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError, require_whole
from llmeval.labeling.sheets import write_sheet
from llmeval.read import read_scores
from llmeval.sampling.drawing import draw, floored, round_chances
from llmeval.scores.schema import ANALYSED, ROW_KEY, judge_columns
from llmeval.scores.source import Tables
from llmeval.text import Displayed, counted

# Keeps the draws apart from those of other commands that are given the same seed.
_STREAM = 0x5E1EC7

notes = logging.getLogger("llmeval")


@dataclass(frozen=True, kw_only=True, repr=False)
class Selection(Displayed):
    """The result of `select`.

    Parameters
    ----------
    rows : DataFrame
        The responses to label, in random order. `write_sheet` writes them for a labeler.
    table : DataFrame
        The whole table with the record of the draw. Add the labels to this one.
    goal : {"estimate", "compare"}
        What the labels are for.
    models : tuple of str
        The models that they are for.
    round : int
        The number of this round.
    unit : {"response", "item"}
        What `n_drawn`, `n_waiting` and `n_left` count.
    n_drawn : int
        How many were drawn.
    n_rows : int
        The number of responses in `rows`.
    n_waiting : int
        How many of those drawn an earlier sheet asked for.
    n_left : int
        How many stay unlabeled after this round.
    uses_judges : bool
        Whether the judges' scores shaped the chances.
    seed : int
        The seed of the draw and of the sheet.
    """

    rows: pd.DataFrame = field(compare=False)
    table: pd.DataFrame = field(compare=False)
    goal: GoalName
    models: tuple[str, ...]
    round: int
    unit: Literal["response", "item"]
    n_drawn: int
    n_rows: int
    n_waiting: int
    n_left: int
    uses_judges: bool
    seed: int

    def write_sheet(self, path: str | PathLike[str]) -> None:
        """Write `rows` as a blind sheet: CSV, xlsx, or Label Studio tasks for a `.json` path."""
        write_sheet(self.rows, path, self.seed)

    @property
    def summary(self) -> str:
        names = " and ".join(self.models) if len(self.models) <= 2 else f"{len(self.models)} models"
        responses = f" ({counted(self.n_rows, 'response')})" * (self.unit == "item")
        how = "favouring those where the judges are unsure" if self.uses_judges else "at random"
        lines = [
            f"Round {self.round}: {counted(self.n_drawn, self.unit)}{responses} to {self.goal} {names}, "
            f"drawn {how}. That leaves {self.n_left:,}."
        ]
        if self.n_waiting:
            lines.append(
                f"An earlier sheet asked for {self.n_waiting:,} of them, and the table lacks their labels. "
                "If that sheet is filled, add its labels and select again."
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return f"{self.summary}\nLabel .rows, and add the labels to .table, which holds their chances."


def select(
    table: Tables,
    n: int,
    *,
    goal: GoalName | None = None,
    baseline: str | None = None,
    candidate: str | None = None,
    seed: int = 0,
) -> Selection:
    """Draw the next rows to label, favouring those where the judges are unsure.

    Rows that were drawn before and have no label yet are taken first.

    Parameters
    ----------
    table : DataFrame, path or list of those
        The score table, with an `item` column. For a later round, the `table` of the last selection with its
        labels added.
    n : int
        How many responses to draw; for a paired comparison, how many whole items.
    goal : {"estimate", "compare"}, optional
        What the labels are for. By default "compare" if the table has two models or you name one.
    baseline, candidate : str, optional
        The model in use, and the new one. If the table has two models and neither is named, the first is the
        baseline.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    Selection
        The `rows` to label, and the `table` that records the draw.

    Notes
    -----
    Once a model has ten labels, a row's chance over all rounds follows the judges' expected error on it.
    Every row gets

        label_prob = 1 - Π(1 - its chance in a round)

    and the analyses weigh each label by the inverse of that, so the uneven draw biases nothing.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": range(200), "judge": 0.5})
    >>> chosen = select(rows, 50)
    >>> len(chosen.rows), chosen.table["label_prob"].round(6).unique().tolist()
    (50, [0.25])
    """
    return select_from(read_scores(table), n, goal, AnalysisOptions.among(locals()))


def select_from(table: pd.DataFrame, n: int, goal: GoalName | None, options: AnalysisOptions) -> Selection:
    """`select`, for a table that `read_scores` returned."""
    n, seed = require_whole("n", n, 1), require_whole("seed", options.seed, 0)
    recorded, order = Rounds.of(table), _answered_in_order(table)
    analysed = [*sorted(ANALYSED.intersection(table.columns)), *judge_columns(table)]
    rows = Candidates.of(table[analysed].take(order).reset_index(drop=True), options)
    aim = settle_goal(rows, goal)
    rounds = Rounds(*(column[order] for column in vars(recorded).values()))
    _adopt_labels(rows, rounds, aim)
    number = int(rounds.number[rows.labeled].max(initial=0)) + 1
    # The same seed must not give a later round the same random numbers.
    random = np.random.default_rng([_STREAM, seed, number, int(np.count_nonzero(rounds.number))])
    unit = renumbered((rows.item if aim.paired else np.arange(len(order)))[aim.scope])

    def units(flags: Bools) -> int:
        return int(np.count_nonzero(any_of(unit, flags[aim.scope])))

    n_open, n_waiting = units(~rows.labeled), units(~rows.labeled & (rounds.number > 0))
    if not n_open:
        raise InputError(
            "Every response has a label already, so there is nothing to draw. If those are a grader's scores "
            "and not trusted labels, name their column with --judge-column."
        )
    if n > n_open:
        notes.warning(f"Only {counted(n_open, aim.unit)} can still be labeled, not {n:,}. All are drawn.")
    n = min(n, n_open)
    informed = _next_round(rows, rounds, aim, unit, n, number, random)

    for whole, part in zip(vars(recorded).values(), vars(rounds).values(), strict=True):
        whole[order] = part
    # Rows that no round covered keep what they had.
    label_prob = np.where(recorded.after > 0, recorded.after, table.get("label_prob", np.nan))
    table = table.assign(**recorded.columns(), label_prob=label_prob)
    asked = random.permutation(np.flatnonzero(aim.scope & ~rows.labeled & (rounds.number > 0)))
    if aim.paired:  # So that any first part of the rows holds whole items.
        asked = asked[np.argsort(random.permutation(len(order))[rows.item[asked]], kind="stable")]
    return Selection(
        rows=table.take(order[asked]),
        table=table,
        goal=aim.name,
        models=aim.models,
        round=number,
        unit=aim.unit,
        n_drawn=n,
        n_rows=len(asked),
        n_waiting=min(n, n_waiting),
        n_left=n_open - n,
        uses_judges=informed,
        seed=int(seed),
    )


def _answered_in_order(table: pd.DataFrame) -> Ints:
    """The positions of the rows that have a response, sorted by their ids."""
    if "item" not in table:
        raise InputError(
            "Labels find their rows by item, and the table has none. Add one, or pass --item-column."
        )
    ids = table[[name for name in ROW_KEY if name in table]].reset_index(drop=True)
    if "status" in table:
        ids = ids[(table["status"] != "failed").to_numpy()]
    if ids.empty:
        raise InputError("The table has no responses to label: it is empty, or every request failed.")
    return ids.sort_values(list(ids.columns)).index.to_numpy()


def _adopt_labels(rows: Candidates, rounds: Rounds, aim: Goal) -> None:
    """Enter in the record the labels that no round asked for."""
    recorded, labeled = rounds.recorded(rows.pool), rows.labeled
    stray = rounds.stray(labeled, rows.pool)
    if stray.any():
        notes.warning(
            f"No round drew {counted(stray.sum(), 'labeled row')}. From now on, such a label counts for its "
            "own row only."
        )
    rounds.before[stray] = rounds.after[stray] = 1.0
    first = ~recorded & any_of(rows.pool, labeled)[rows.pool]
    for members in rows.pools(first):
        chances = rows.earlier_chances(members)
        # With rows at no chance, and no round to give them one, a record would hide the gap from analyses.
        if chances.all() or aim.scope[members[0]]:
            rounds.after[members] = chances
        else:
            first[members] = False
    rounds.number[first & labeled] = 1
    pair = aim.scope
    if aim.paired and first[pair].all():
        item = renumbered(rows.item[pair])
        if not (any_of(item, labeled[pair]) & any_of(item, ~labeled[pair])).any():
            # The labels came in whole items, so an item has one chance.
            rounds.after[pair] = group_means(item, rounds.after[pair], item.max() + 1)[item]


def _next_round(
    rows: Candidates, rounds: Rounds, aim: Goal, unit: Ints, n: int, number: int, random: np.random.Generator
) -> bool:
    """Record a round of `n` units in `rounds`. Returns whether the judges had a say in it."""
    scope, size = aim.scope, unit.max() + 1
    chances = rounds.chances_now(rows.labeled, rows.pool, np.ones(len(scope), bool))
    variance, informed = rows.residual_variances(scope, chances)
    now, after, unlabeled = chances[scope], rounds.after[scope], ~rows.labeled[scope]
    asked = unlabeled & (rounds.number[scope] > 0)
    waiting = any_of(unit, asked)
    stratum = np.zeros(size, dtype=np.int64)
    if not aim.paired:
        stratum[unit] = rows.pool[scope]

    if n < waiting.sum():
        share = n / waiting.sum()
        asked &= draw(share * waiting, stratum, random)[unit]
        after = now + share * (after - now)
    elif n > waiting.sum():
        free = any_of(unit, unlabeled) & ~waiting
        priority = floored(group_means(unit, _priority(rows, aim, variance)[scope], size))
        # An item's least chance counts, or a model could be left with none where the other had enough.
        so_far = np.ones(size)
        np.minimum.at(so_far, unit, after)
        chance = round_chances(priority, so_far, free, int(n - waiting.sum()))
        asked |= unlabeled & draw(chance * free, stratum, random)[unit]
        after = after + (1 - after) * chance[unit]
    rounds.before[scope], rounds.after[scope] = now, after
    rounds.number[scope] = np.where(unlabeled, number * asked, rounds.number[scope])
    return informed


def _priority(rows: Candidates, aim: Goal, variance: Floats) -> Floats:
    if aim.paired:
        return rows.for_difference(variance, aim.counted)
    return rows.for_estimates(variance * aim.counted)
