"""Tell the draws that still hold from those that their table has outgrown."""

import logging
from collections.abc import Collection, Sequence

import pandas as pd

from llmeval.labels.draws.carried import (
    IN_TABLE,
    UNIT,
    Carried,
)
from llmeval.labels.rating import Show
from llmeval.labels.show import covers
from llmeval.scores.schema import (
    UNIT_IDS,
    criterion_in,
    folded,
)


def usable_draws(
    bare: pd.DataFrame, carried: Sequence[Carried]
) -> tuple[list[Carried], list[tuple[set[str], str]]]:
    """The draws that still hold; and for each that the table has outgrown, its models and a note."""
    replaced = {name for draws in carried for name in draws.heading.replaces if name != IN_TABLE}
    usable, notes, criterion = [], [], criterion_in(bare.attrs)
    for draws in carried:
        if draws.heading.draws_id in replaced:
            continue
        if draws.role == "partly":
            first = draws.heading.criteria[0]
            note = (
                f"Raters were asked for {criterion} on only a part of the draw for {first}, so those labels "
                f"do not count. Run llmeval label or select with --label-column {criterion} to reuse them."
            )
            notes.append((draws.models(bare), note))
        elif column := overlooked_column(bare, draws):
            command = "llmeval label" if criterion == "label" else f"llmeval label --label-column {criterion}"
            note = (
                f"The labeling page drew without regard to the column {column!r}, so its verdict is open "
                f"again. Run {command}, which asks only for views that have not been rated."
            )
            notes.append((draws.models(bare), note))
        elif draws.heading.untied:
            note = (
                "The labeling page passed over items on which the models were the same, and they differ now, "
                "so its verdict is open again. Run llmeval label, which reuses the ratings."
            )
            notes.append((draws.models(bare), note))
        elif draws.heading.picked_over:
            note = (
                "Many rows that were drawn for labeling have been removed, and hardly any others, so the "
                "rest are no random sample. Restore them, or draw again, which reuses the labels."
            )
            notes.append((draws.models(bare), note))
        else:
            usable.append(draws)
    return usable, notes


def showing_less(
    bare: pd.DataFrame, carried: Sequence[Carried], models: Collection[str], show: Show
) -> list[str]:
    """The ids of these models' draws whose raters saw less than `show`. New draws take their place."""
    replaced = [
        draws.heading.draws_id
        for draws in carried
        if not covers(draws.heading.shown, show) and draws.models(bare) == set(models)
    ]
    if replaced:
        logging.getLogger("llmeval").warning(
            "The labels so far were given without all that --show names, so the draw starts afresh."
        )
    return replaced


def unit_columns(table: pd.DataFrame) -> dict[str, int]:
    """Each column that may name independent units, with the number of pairs of rows that it ties together."""
    found = {}
    for name in table.columns:
        if folded(name) in ("cluster", *UNIT_IDS):
            sizes = table.groupby([name, "model"]).size().to_numpy()
            found[folded(name)] = int(sizes @ (sizes - 1))
    return found


def overlooked_column(bare: pd.DataFrame, draws: Carried) -> str | None:
    """A column of weights or units that the page's bets did not allow for. Rounds hold with any."""
    if not draws.stopped or UNIT not in draws.cells:
        return None
    rows = bare.take(draws.rows)
    if "weight" in rows and rows["weight"].nunique() > 1:
        return "weight"
    ties = unit_columns(rows)
    for name in rows.columns:
        # The count for one model is a part of that for all, so it can only be lower.
        if ties.get(folded(name), 0) in (0, draws.heading.unit_columns.get(folded(name))):
            continue
        if folded(name) in draws.heading.unit_columns and len(set(draws.model)) < draws.heading.size:
            continue
        units = pd.Series(draws.numbers(UNIT)).groupby(rows[name].to_numpy()).nunique()
        # One value for each model names a run or an account, not a user.
        if (units > 1).any() and len(units) > draws.heading.size:
            return str(name)
    return None
