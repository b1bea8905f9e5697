"""Weight the items that only one of two models answered, so that both stand on the same tasks and times."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.rows.account import Finding, Rule
from llmeval.rows.coded import Clock, Coded, Telling
from llmeval.rows.table import Table, answerers
from llmeval.sampling.clues import LEVEL
from llmeval.sampling.periods import balancing_weights, split_drift, weights_of_log
from llmeval.scores.codes import group_means, renumbered

# The drift, a Kolmogorov-Smirnov statistic, that a steady split exceeds in one log in 20, and in 1,000.
_LIKELY_DRIFT, _CERTAIN_DRIFT = 1.36, 1.95


def balanced(
    table: Table, models: tuple[str, str], shared_weight: float | None, by_unit: bool
) -> tuple[Table, bool]:
    """The weighted table, and whether the split between the models surely drifts along the file.

    Shared items get `shared_weight`, or with None are weighted like the others. Where the split is even an
    item weighs 1, or with `by_unit` a unit does. Rows of a task or period in which only one model served are
    left out. The periods cost some precision, so one look uses them only if the split drifts.
    """
    facts = np.hstack(table.parts.collect(partial(_facts_by_unit, models, shared_weight is None)))
    # The order is that of the times if every unit has one, and otherwise the file's.
    order = np.lexsort(facts[: 2 if np.isnan(facts[2]).any() else 3])
    model, start, _, task, items, *outcomes = facts[:, order]
    served, task = model.astype(int), task.astype(int)
    unit = np.arange(len(start)).repeat(1 if by_unit else items.astype(int))
    weight = steady = balancing_weights(task[unit], served[unit])
    drift = split_drift(served, np.bincount(unit, weight).astype(float))
    if drift > _LIKELY_DRIFT or table.asked.sequential:
        weight = weights_of_log(served, task, np.arange(len(start), dtype=float), np.array(outcomes).T, unit)
    # A file that holds one model after the other is one period, however its split looks.
    drifts = drift > _CERTAIN_DRIFT and not np.allclose(weight, steady)
    key, first = np.unique(2 * start + model, return_index=True)
    of_unit = (2 * np.bincount(unit, weight) / np.bincount(unit))[first]

    def weighted(part: Coded) -> Coded:
        chosen, unit, served, start = _units(models, shared_weight is None, part)
        factor = np.full(len(part), shared_weight or 0.0)
        own = np.empty(len(start))
        own[unit] = 2 * start[unit] + served
        order = np.argsort(own)  # Sorted keys are looked up several times faster.
        own[order] = of_unit[np.searchsorted(key, own[order])]
        factor[chosen] = own[unit]
        return replace(part, rows=replace(part.rows, weight=part.rows.weights * factor))[factor > 0]

    return replace(table, parts=table.parts.map(weighted).kept()), drifts


def _units(models: tuple[str, str], all_items: bool, part: Coded) -> tuple[Bools, Ints, Ints, Floats]:
    """The rows to balance; their units and models; and each unit's first place in the file."""
    chosen = all_items | (answerers(models, part)[1] == 1)[part.item]
    served = part.having("model", models[1:])[chosen].astype(int)
    unit = renumbered(2 * part.rows.units[chosen] + served)
    start = np.full(unit.max(initial=-1) + 1, np.inf)
    np.minimum.at(start, unit, part.rows.places[chosen].astype(float))
    return chosen, unit, served, start


def _facts_by_unit(models: tuple[str, str], all_items: bool, part: Coded) -> Floats:
    """Each unit's model, first place, first time, task, number of items, mean label and mean scores."""
    chosen, unit, served, start = _units(models, all_items, part)
    own = part[chosen]
    model, task = np.zeros((2, len(start)))
    model[unit] = served
    np.maximum.at(task, unit, own.codes.get("task", 0))
    first = np.unique(2 * own.item + served, return_index=True)[1]
    outcomes = (group_means(unit, values, len(start)) for values in (own.rows.labels, *own.rows.x.T))
    time = np.full(len(start), np.nan)
    if own.clock:
        np.fmin.at(time, unit, own.clock.seconds[own.position])
    return np.array([model, start, time, task, np.bincount(unit[first], minlength=len(start)), *outcomes])


def _first_places(count: int, part: Coded) -> Floats:
    """The place in the file, the time, the task and the model of each model's first row of each unit."""
    order = np.argsort(part.rows.places, kind="stable")
    unit = renumbered(part.rows.units * count + part.codes["model"])
    first = order[np.unique(unit[order], return_index=True)[1]]
    task = part.codes.get("task", np.zeros(len(part)))
    time = part.clock.seconds[part.position] if part.clock else np.full(len(part), np.nan)
    return np.array(
        [column[first] for column in (part.rows.places, time, task, part.codes["model"])], dtype=float
    )


def split_drifts(table: Table, level: float) -> bool:
    """Whether some model's share of a task changes over time, by Kolmogorov and Smirnov's test at `level`."""
    facts = np.hstack(table.parts.collect(partial(_first_places, len(table.models))))
    # Within a task, the order is that of the times if every unit has one, and otherwise the file's.
    order = np.lexsort(facts[[0, 2]] if np.isnan(facts[1]).any() else facts[:3])
    task, model = (renumbered(codes.astype(int)) for codes in facts[2:, order])
    cell, sizes = task * (model.max() + 1) + model, np.bincount(model)
    if np.count_nonzero(np.diff(cell)) < len(np.unique(cell)):
        return False  # A file that holds one model after the other says nothing of time.
    time = (np.arange(len(task)) - np.searchsorted(task, task) + 0.5) / np.bincount(task)[task]
    order = np.lexsort((time, model))
    model, time = model[order], time[order]
    due = (np.arange(len(model)) - np.searchsorted(model, model) + 0.5) / sizes[model]
    statistic = abs(time - due) * np.sqrt(sizes / (1 - sizes / len(model)))[model]
    return bool(statistic.max() > math.sqrt(math.log(2 * (len(sizes) - 1) / level) / 2))


def other_orders(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The readings in which the ids, or times that are not all plain, give the order of split traffic.

    A log that was sorted by model, or shuffled, has lost its order, and a ramp in it could pass for a gain.
    """
    if len(table.models) < 2 or "opponent" in table.levels:
        return
    own, shared = table.item_counts(table.models)
    if shared == own.min() or all(table.parts.collect(lambda part: _is_complete(part.clock, part))):
        return
    remedy = "To settle it, give every row's time in a column timestamp, written as 2026-01-31 14:05."
    if all(table.parts.collect(lambda part: _is_complete(part.ids, part))):
        action = "The models' shares change along the items' ids, so a verdict must also hold if the ids are"
        yield from _in_order(table, attrgetter("ids"), "order of ids", f"{action} in time order. {remedy}")
    for name in table.parts.collect(lambda part: list(_times_by_column(part)))[0]:
        action = f"The models' shares change along {name}, so a verdict must also hold in that order."
        for telling in ("month first", "day first"):
            clock_of = partial(_read_as, name, telling)
            yield from _in_order(table, clock_of, "order of times", f"{action} {remedy}")


def _is_complete(clock: Clock | None, part: Coded) -> bool:
    return clock is not None and not np.isnan(clock.seconds[part.position]).any()


def _times_by_column(part: Coded) -> dict[str, pd.Series]:
    columns = [part.clock.times, *part.other_times] if part.clock else part.other_times
    return {str(column.name): column for column in columns}


def _read_as(name: str, telling: Telling, part: Coded) -> Clock:
    return Clock(_times_by_column(part)[name], telling)


def _in_order(
    table: Table, clock_of: Callable[[Coded], Clock], rule: Rule, action: str
) -> Iterator[tuple[Finding, Table]]:
    """The reading of the rows that have a time by this clock, if the models' shares change along it."""

    def timed(part: Coded) -> Coded:
        clock = clock_of(part)
        return replace(part, clock=clock)[~np.isnan(clock.seconds[part.position])]

    ordered = replace(table, parts=table.parts.map(timed).kept())
    # Items that several models answered are compared with each other, whatever their time.
    alone = ordered.where(lambda part: (answerers(table.models, part)[1] == 1)[part.item])
    if len(alone.count("model")) < len(table.models) or all(alone.parts.collect(_is_in_time_order)):
        return
    if split_drifts(alone, LEVEL):
        yield Finding(rule, alone.count("model").total(), action), ordered


def _is_in_time_order(part: Coded) -> bool:
    numbers = part.clock.seconds[part.position] if part.clock else np.zeros(len(part))
    return bool((np.diff(numbers[np.argsort(part.rows.places, kind="stable")]) >= 0).all())
