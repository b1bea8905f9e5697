"""Rank models that met in battles by their Bradley-Terry ratings, which allow for the opponents' strength."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd

from llmeval.analysis.boards.board import Board, UnrankableError
from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError
from llmeval.rows import NO_VALUE, SIDE, Coded, Table, cores_and_rest, filled, group_of
from llmeval.sampling.series import Column, Parts, Rows, Series
from llmeval.stats.bradley_terry import fit_ratings
from llmeval.stats.estimator import fit_series
from llmeval.stats.simultaneous import normal_floors
from llmeval.text import counted

# The Elo scale: 400 points are odds of ten to one, and the models average 1,000.
_POINTS, _AVERAGE = 400 / math.log(10), 1000.0
_UNKNOWN = "unknown result"


def has_battles(table: Table) -> bool:
    return any(name != NO_VALUE for name in table.levels.get("opponent", ()))


def board_of_battles(table: Table, models: Sequence[str], alpha: float) -> Board:
    """The board of ratings. Raises UnrankableError for models that no labeled battles link to the others."""
    number = {model: at for at, model in enumerate(models)}
    codes = [
        np.array([number.get(str(name), -1) for name in table.levels[side]]) for side in ("model", "opponent")
    ]
    battles = table.where(partial(_is_battle, codes))
    _require_links(battles, codes, models)
    bounds, options = table.asked.bounds or (0.0, 1.0), replace(table.options, bounds=(0.0, 1.0))
    if any(battles.parts.collect(lambda part: (part.failed | part.skipped).any())):
        battles = filled(replace(battles, parts=battles.parts.map(partial(_flagged, options.failures))), ())

    [core], rest = cores_and_rest(battles.parts.map(partial(_as_rows, table.columns, codes, bounds)), True)
    # Battles that the judges see alike are dealt to folds in this order, which must not be the file's.
    core = core[np.lexsort([core.units, core.labels, *core.x.T])]
    core = replace(core, unit=pd.factorize(core.units)[0])
    series = _series(table, models, core, rest.map(itemgetter(0)))
    ratings = fit_ratings(fit_series(series, options), len(models))
    floors = normal_floors(ratings.values, ratings.covariance, alpha, options.seed) - ratings.doubt
    alone = table.count("opponent")[NO_VALUE,]
    notes = [f"Left out of the ratings: {counted(alone, 'row')} without an opponent."] if alone else []
    return Board(models, _AVERAGE + _POINTS * ratings.values, _POINTS * floors, notes)


def _sides(codes: Sequence[Ints], part: Coded) -> tuple[Ints, Ints]:
    return codes[0][part.codes["model"]], codes[1][part.codes["opponent"]]


def _is_battle(codes: Sequence[Ints], part: Coded) -> Bools:
    """Flags for the battles between two ranked models, without their mirror images."""
    first, second = _sides(codes, part)
    return np.asarray(part.having(SIDE, ["listed"]) & (first >= 0) & (second >= 0) & (first != second))


def _require_links(battles: Table, codes: Sequence[Ints], models: Sequence[str]) -> None:
    from scipy.sparse.csgraph import connected_components

    def met(part: Coded) -> Floats:
        links = np.zeros((len(models), len(models)))
        labeled = ~np.isnan(part.rows.labels) & ~part.failed
        links[tuple(side[labeled] for side in _sides(codes, part))] = 1
        return links

    links = np.sum(battles.parts.collect(met), axis=0)
    if not links.any():
        raise InputError("No battle has a label, so there are no ratings. Draw some with `llmeval select`.")
    league = connected_components(links, directed=False)[1]
    sizes = np.bincount(league)
    outside = league != sizes.argmax()
    if outside.any():
        reason = "no chain of labeled battles links it to the others."
        raise UnrankableError({models[at]: reason for at in np.flatnonzero(outside).tolist()})


def _flagged(failures: str, part: Coded) -> Coded:
    """The part with its battles of unknown result marked. A failure that counts as wrong is a known loss."""
    unknown = part.skipped | part.failed & (failures == "unknown")
    return replace(part, metrics={_UNKNOWN: unknown.astype(float)})


def _as_rows(columns: Sequence[Column], codes: Sequence[Ints], bounds: Bounds, part: Coded) -> list[Rows]:
    """The battles with shares of a win as labels. Their last columns are both sides and the unknown mark."""
    unknown = part.metrics.get(_UNKNOWN, np.zeros(len(part)))
    label = np.where(unknown, 0.5, (part.rows.labels - bounds[0]) / (bounds[1] - bounds[0]))
    categories = [part.codes[column.name] for column in columns if column.kind == "category"]
    x = np.column_stack([part.rows.x, *categories, *_sides(codes, part), unknown])
    return [replace(part.rows, x=x, label=label)]


def _series(table: Table, models: Sequence[str], core: Rows, rest: Parts[Rows]) -> Series:
    """One series of all battles. It has one calibration, so a judge set aside for one model is so for all."""
    # A board has two models or more, so these are kept; they also show where labels favour some models.
    sides = (Column(name, "category", tuple(models), predicts=False) for name in ("model", "opponent"))
    columns = [
        replace(column, levels=column.levels[:1]) if column.name == SIDE else column
        for column in table.columns
    ]
    columns += [*sides, Column(_UNKNOWN, "number", predicts=False)]
    battles = replace(table, columns=tuple(columns), set_aside=dict.fromkeys(table.set_aside, ("battles",)))
    return group_of(battles, ("battles",), core, rest, None, 1).series
