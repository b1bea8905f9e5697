"""A second reading for a judge that matches the labels, as it would if they were written over its scores.

Such scores are perfect on the labeled rows and as biased as ever on the others, which no label can show.
"""

from dataclasses import replace

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.rows.account import Finding
from llmeval.rows.clues import what_predicts
from llmeval.rows.coded import Coded
from llmeval.rows.table import Table
from llmeval.sampling.series import Rows
from llmeval.stats.leakage import copies_labels, nearly_equals_labels, surely_overwritten
from llmeval.text import listing

# Enough of a judge's scores to tell whether they are a few marks or fine-grained.
_SCORES_TO_TELL = 10_000
# Few honest judges come so near to the labels, so a weaker sign of changed scores is enough for those.
_LEVEL = 0.02


def with_judges_in_doubt(table: Table) -> tuple[Table, list[tuple[Finding, Table]]]:
    """The first reading and any second one. Neither has the scores that were surely overwritten."""
    partly_labeled = [model for (model,) in table.count("model", where=lambda part: ~part.labeled)]
    if not table.judges or not partly_labeled:
        return table, []
    model, known = _labeled_rows(table, partly_labeled)
    doubted: dict[str, list[str]] = {}
    changed: dict[str, list[str]] = {}
    for place, judge in enumerate(table.judges):
        if models := _matched_models(table, judge, model, replace(known, x=known.x[:, [place]])):
            own = np.isin(model, [table.models.index(name) for name in models])
            others = _unlabeled_scores(table, place, models)
            sure = surely_overwritten(known.x[own, place], known.labels[own], others)
            (changed if sure else doubted)[judge] = models
    if changed:
        action = (
            f"{_matches(changed)}, and are finer on the other rows, so they are not used. Restore the scores "
            "that the judge gave, or remove its column."
        )
        table = replace(table, set_aside=changed).noting(Finding("judge equals labels", len(known), action))
    if not doubted:
        return table, []
    action = (
        f"{_matches(doubted)} too closely to tell a very good judge from scores that were corrected, so a "
        "verdict must hold both with them and without. If they were corrected, restore them."
    )
    finding, without = (
        Finding("judge equals labels", len(known), action),
        replace(table, set_aside=changed | doubted),
    )
    # If the labeled rows' scores are unlike the others', the two estimates differ, and the labels' is safer.
    if any(_differing_models(table, judge) & set(models) for judge, models in doubted.items()):
        return without, [(finding, table)]
    return table, [(finding, without)]


def _differing_models(table: Table, judge: str) -> set[str]:
    """The models whose labeled rows have other scores than the rest."""
    return set(
        what_predicts(
            table, lambda part: part.labeled, [judge], among=lambda part: ~part.failed, level=_LEVEL
        )
    )


def _labeled_rows(table: Table, models: list[str]) -> tuple[Ints, Rows]:
    """The model of each of these models' labeled rows, in order, and those rows' scores and labels."""

    def labeled(part: Coded) -> Floats:
        rows = np.flatnonzero(part.labeled & part.having("model", models))
        return np.column_stack([part.codes["model"][rows], part.rows.labels[rows], part.rows.x[rows]])

    rows = np.vstack(table.parts.collect(labeled))
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return rows[:, 0].astype(np.int64), Rows(rows[:, 2:], rows[:, 1])


def _matched_models(table: Table, judge: str, model: Ints, known: Rows) -> list[str]:
    """The models whose labels the judge matches without error, or nearly so and unlike its other scores."""
    scores, labels = known.x[:, 0], known.labels
    on_all, matched, nearly = copies_labels(scores, labels), set(), set()
    codes, starts, sizes = np.unique(model, return_index=True, return_counts=True)
    for code, own in zip(codes, map(slice, starts, starts + sizes), strict=True):
        if on_all or copies_labels(scores[own], labels[own]):
            matched.add(table.models[code])
        elif nearly_equals_labels(scores[own], labels[own]):
            nearly.add(table.models[code])
    if nearly:
        nearly &= _differing_models(table, judge)
    return sorted(matched | nearly)


def _unlabeled_scores(table: Table, place: int, models: list[str]) -> Floats:
    def scores(part: Coded) -> Floats:
        return part.rows.x[~part.labeled & part.having("model", models), place][:_SCORES_TO_TELL]

    return np.concatenate(table.parts.collect(scores))


def _matches(by_judge: dict[str, list[str]]) -> str:
    models = sorted({model for own in by_judge.values() for model in own})
    return f"The scores of {listing(list(by_judge))} match the labels of {listing(models)}"
