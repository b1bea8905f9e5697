"""The means, differences and race of a stopped table, from the bets that stopped it."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

from llmeval.betting.pool.outcome import Answer
from llmeval.checks.effect import Measurement
from llmeval.rows import Stopped, Table, hypothesis_of
from llmeval.scores.directions import FAILURE_RATE
from llmeval.text import counted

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
    if stopped.overlooked or (asked.mean_over == "units" and table.unit != "item"):
        return None
    rows = table.count("model")
    return stopped if all(rows[model,] == stopped.n_rows.get(model, -1) for model in models) else None


def stopped_change(table: Table, models: tuple[str, str], raised: str | None) -> Measurement | None:
    """The change by the table's record, if that answers the question. For `raised`, see `Stopped.answer`."""
    if not (stopped := record_for(table, models)):
        return None
    goal, hypothesis, notes = stopped.record.goal, hypothesis_of(table), []
    changes: dict[str, Any] = {"until": "verdict", "width": None, "margin": hypothesis.margin}
    if goal.until == "width" and not table.asked.sequential:
        changes = {}
    answer = stopped.answer(models, table.asked, paired=True, raised=raised, **changes)
    found = answer.difference()
    if len(table.models) == 2 and (race := race_result(table)):
        notes.append(str(race))
    elif goal.until == "best" and hypothesis.verdict_for(found.low, found.high) == "inconclusive":
        notes.append("The race stopped once it had a winner, which takes fewer items than this verdict.")
    if goal.alpha > table.asked.alpha:
        notes.append(f"They stopped at --alpha {goal.alpha:g}, so a stricter one may need more of them.")
    if answer.verdict == "inconclusive":
        notes.append("All the items together would not settle it either.")
    return Measurement(
        **vars(found),
        p_value=answer.p_value(hypothesis.null_difference),
        method=METHOD,
        n_labeled=table.items_labeled()[0],
        notes=tuple(notes),
    )


def stopped_estimates(table: Table) -> dict[tuple[Any, ...], dict[str, Any]] | None:
    """The fields of `estimate`, by model."""
    if not (stopped := record_for(table, table.models)):
        return None
    means = _means(table, table.models, stopped.answer(table.models, table.asked))
    return {(name,): figures for name, figures in zip(table.models, means, strict=True)}


def race_result(table: Table) -> Race | None:
    """How the table's race ended, if the table has all of its models."""
    stopped = table.stopped
    if not stopped or stopped.record.goal.until != "best" or not record_for(table, stopped.record.models):
        return None
    answer = stopped.answer(stopped.record.models, table.asked)
    return None if answer.best is None else Race(stopped.record.models[answer.best], answer.goal.margin)


def _means(table: Table, models: Sequence[str], answer: Answer) -> list[dict[str, Any]]:
    labeled = table.count("model", where=lambda part: part.labeled)
    z = -NormalDist().inv_cdf(table.asked.alpha / 2)
    items = counted(answer.start.units, "item") if table.unit == "item" else "the items"
    note = f"{'Each' if len(models) > 1 else 'The'} interval is for the model's score on all {items}."
    hidden, means = answer.start.hidden * answer.goal.span, []
    if hidden:
        note = (
            "The comparison needed no label where the models are the same, so the interval allows any value "
            "there. For each model's own score, label a round of `llmeval select --goal estimate`."
        )
    for at, name in enumerate(models):
        found = answer.mean(at)
        figures = vars(found) | {"se": (found.high - found.low) / (2 * z), "method": METHOD, "note": note}
        # Models agree mostly where both are right, so the middle is shown only if those items matter little.
        if hidden > (found.high - found.low - hidden) / 2:
            figures |= {"estimate": math.nan, "se": math.nan}
        means.append(figures | {"n_labeled": labeled[name,], "n_unlabeled": 0})
    return means
