"""The means, differences and ranks of a stopped table, from the bets that stopped it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from statistics import NormalDist
from typing import Any, NamedTuple, cast

import numpy as np

from llmeval.analysis.boards.board import Board
from llmeval.betting.pool.outcome import Answer
from llmeval.checks.comparison import Comparison
from llmeval.rows import FAILURE_RATE, Hypothesis, Stopped, Table, missing_notes

METHOD = "stopped"


class Race(NamedTuple):
    """The model with which a race ended, which is within `margin` of the best."""

    winner: str
    margin: float

    def __str__(self) -> str:
        claim = f"within {self.margin:g} of the best" if self.margin else "the best"
        return f"{self.winner} won the race: it is {claim} on the task's items."


def record_for(table: Table, models: Sequence[str]) -> Stopped | None:
    """The table's record, if the question is the one that it answers: the label's mean over all rows."""
    stopped, asked = table.stopped, table.asked
    if stopped is None or stopped.metric != "label" or table.metric == FAILURE_RATE or asked.k or asked.macro:
        return None
    rows = table.count("model")
    return stopped if all(rows[model,] == stopped.n_rows.get(model, -1) for model in models) else None


def stopped_comparison(table: Table, hypothesis: Hypothesis, raised: str | None = None) -> Comparison | None:
    """With no margin given, the verdict is for the margin at which the draws stopped.

    With `raised`, that model's missing values are the highest, and the other's the lowest.
    """
    if not (stopped := record_for(table, hypothesis.models)):
        return None
    goal, models, notes = stopped.record.goal, hypothesis.models, list(table.left_out)
    if goal.until == "verdict" and goal.margin and not hypothesis.margin:
        hypothesis = replace(hypothesis, margin=goal.margin)
    changes: dict[str, Any] = {"until": "verdict", "width": None, "margin": hypothesis.margin}
    if goal.until == "width" and not table.asked.sequential:
        changes = {}
    answer = stopped.answer(models, table.asked, paired=True, raised=raised, **changes)
    found, missing = answer.difference(), sum(map(stopped.n_missing, models))
    if len(table.models) == 2 and (race := race_result(table)):
        notes.append(str(race))
    elif goal.until == "best" and hypothesis.verdict_for(found.low, found.high) == "inconclusive":
        notes.append("The race stopped once it had a winner, which takes fewer items than this verdict.")
    if goal.alpha > table.asked.alpha:
        notes.append(f"They stopped at --alpha {goal.alpha:g}, so a stricter one may need more of them.")
    if answer.verdict == "inconclusive":
        notes.append("All the items together would not settle it either.")
    notes += missing_notes(table)
    return Comparison(
        **vars(hypothesis),
        **vars(found),
        p_value=answer.p_value(hypothesis.null_difference),
        verdict=hypothesis.verdict_for(found.low, found.high),
        method=METHOD,
        paired=True,
        n_labeled=table.having("model", models).items_labeled()[0],
        n_unlabeled=0,
        notes=tuple(notes),
        metric=table.metric,
        unit=table.unit,
        n_missing=missing,
    )


def stopped_estimates(table: Table) -> dict[tuple[Any, ...], dict[str, Any]] | None:
    """The fields of `estimate`, by model."""
    if not (stopped := record_for(table, table.models)):
        return None
    means = _means(table, table.models, stopped.answer(table.models, table.asked))
    return {(name,): figures for name, figures in zip(table.models, means, strict=True)}


def board_of_stopped(table: Table, models: Sequence[str], alpha: float) -> Board:
    """A race's winner comes first. It needs a table for which `record_for` finds the record."""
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


def race_result(table: Table) -> Race | None:
    """How the table's race ended, if the table has all of its models."""
    stopped = table.stopped
    if not stopped or stopped.record.goal.until != "best" or not record_for(table, stopped.record.models):
        return None
    answer = stopped.answer(stopped.record.models, table.asked)
    return None if answer.best is None else Race(stopped.record.models[answer.best], answer.goal.margin)


def _means(table: Table, models: Sequence[str], answer: Answer) -> list[dict[str, Any]]:
    labeled = table.count("model", where=lambda part: ~np.isnan(part.rows.labels))
    z, note = -NormalDist().inv_cdf(table.asked.alpha / 2), "The interval is for its score on all the items."
    return [
        vars(found := answer.mean(at))
        | {"se": (found.high - found.low) / (2 * z), "n_labeled": labeled[name,], "n_unlabeled": 0}
        | {"method": METHOD, "note": note}
        for at, name in enumerate(models)
    ]
