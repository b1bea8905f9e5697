"""Rank models by their mean labels, on the items or tasks that they share."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from llmeval.analysis.boards.board import Board, UnrankableError
from llmeval.analysis.compare import compare_readings
from llmeval.arrays import Bools
from llmeval.errors import InputError
from llmeval.rows import Coded, Readings, Table, drawn_by_views, filled, linked_groups, split_drifts, task_mix
from llmeval.stats.contrast import Joint
from llmeval.stats.estimator import fit_series
from llmeval.stats.mean import summarise
from llmeval.stats.simultaneous import difference_floors
from llmeval.stats.tails import SKEW_NOTE

# The share of steady splits that are taken to drift, which costs them only some precision.
_DRIFT_LEVEL = 0.05
# Drifting traffic takes a comparison for each pair, and no experiment has this many arms.
_MOST_PAIR_BY_PAIR = 40
# No model's name holds this character, so it can mark the copy whose missing values are at their highest.
_RAISED = "\0"


def board_of_means(table: Table, models: Sequence[str], alpha: float) -> Board:
    """The board of the models' means. Raises UnrankableError for models that cannot take part."""
    if table.asked.failures == "ignore":
        table = table.answered()
    own, shared = table.item_counts(models)
    if stragglers := _stragglers(table, dict(zip(models, own.tolist(), strict=True))):
        raise UnrankableError(stragglers)
    common, paired, notes = table.on_common_ground(models, own, shared)
    if not paired and split_drifts(common, _DRIFT_LEVEL):
        board = pair_by_pair(table, models, alpha)
        note = "The models' shares change along the file, so each two are compared over the same periods."
        return replace(board, notes=[note, *board.notes])
    # Labels that were drawn to compare two models give their gap far better than they give their means.
    if drawn_by_views(common) and len(_labeled_models(common)) == 2:
        return pair_by_pair(table, models, alpha)

    unsure = [model for (model,) in common.count("model", where=_is_missing)]
    if unsure:
        copies = [model + _RAISED for model in unsure]
        common = filled(_with_copies(common, unsure, copies), copies)
    found, rest = linked_groups(common, task_mix(table.options.macro, paired))
    fits, refusals = [], {}
    for group in found:
        try:
            fits.append(fit_series(group.series, table.options))
        except InputError as error:
            refusals[group.key[0].removesuffix(_RAISED)] = error
    if refusals:
        raise UnrankableError(refusals)

    if any(SKEW_NOTE in fit.note for fit in fits):
        notes.append(SKEW_NOTE)
    joint, place = Joint(fits, table.options, rest), {group.key[0]: at for at, group in enumerate(found)}
    lowest, highest = ([place.get(model + mark, place[model]) for model in models] for mark in ("", _RAISED))
    floors = difference_floors(joint, lowest, highest, replace(table.options, alpha=alpha))
    values = np.array([joint.mean(at).centre for at in range(len(fits))])
    as_in_estimate = not unsure and (own == shared).all()
    estimates = [summarise(fits[at], joint.mean(at)) for at in lowest] if as_in_estimate else None
    return Board(models, (values[lowest] + values[highest]) / 2, floors, notes, estimates)


def _stragglers(table: Table, counts: dict[str, int]) -> dict[str, str]:
    """With a reason for each, the models that have under half of the items that the others share."""
    most = max(counts.values())
    others = [model for model, count in counts.items() if 2 * count >= most]
    shared = table.item_counts(others)[1] if 1 < len(others) < len(counts) else 0
    return {
        model: f"it answered {count:,} items, and the others share {shared:,}."
        for model, count in counts.items()
        if 2 * count < shared or not count
    }


def _is_missing(part: Coded) -> Bools:
    return part.failed | part.skipped


def _with_copies(table: Table, models: Sequence[str], names: Sequence[str]) -> Table:
    """The table with the rows of `models` once more, under other `names`."""
    levels = {**table.levels, "model": [*table.levels["model"], *names]}
    code_of_copy = np.full(len(table.models), -1, dtype=np.int32)
    code_of_copy[[table.models.index(model) for model in models]] = len(table.models) + np.arange(len(names))

    def doubled(part: Coded) -> Coded:
        model = part.codes["model"]
        again = np.flatnonzero(code_of_copy[model] >= 0)
        both = part[np.concatenate([np.arange(len(part)), again])]
        codes = {**both.codes, "model": np.concatenate([model, code_of_copy[model[again]]])}
        return replace(both, codes=codes, levels=levels)

    set_aside = {judge: [*own, *(model + _RAISED for model in own)] for judge, own in table.set_aside.items()}
    return replace(table, parts=table.parts.map(doubled), levels=levels, set_aside=set_aside)


def _labeled_models(table: Table) -> set[str]:
    return {model for (model,) in table.count("model", where=lambda part: ~np.isnan(part.rows.labels))}


def pair_by_pair(table: Table, models: Sequence[str], alpha: float) -> Board:
    """The board from a `compare` of each two models, with alpha divided among the pairs."""
    if len(models) > _MOST_PAIR_BY_PAIR:
        raise InputError(
            f"The shares of {len(models):,} models change along the file, and a leaderboard takes "
            f"{_MOST_PAIR_BY_PAIR} such. Rank fewer or, if the order means nothing, sort the file by model "
            "and remove its column of times."
        )
    pairs, notes = list(combinations(range(len(models)), 2)), []
    gaps, floors = np.zeros((2, len(models), len(models)))
    if bare := set(models) - _labeled_models(table):
        raise UnrankableError(dict.fromkeys(sorted(bare), "it has no labels."))
    for a, b in pairs:
        question = table.asking(baseline=models[b], candidate=models[a], alpha=alpha / len(pairs), margin=0.0)
        try:
            result = compare_readings(Readings(question))
        except InputError as error:
            floors[a, b] = floors[b, a] = -math.inf
            notes.append(f"{models[a]} and {models[b]} cannot be compared. {error}")
            continue
        gaps[a, b], gaps[b, a] = result.estimate, -result.estimate
        floors[a, b], floors[b, a] = result.low, -result.high
    return Board(models, gaps.mean(axis=1), floors, notes, gaps=gaps)
