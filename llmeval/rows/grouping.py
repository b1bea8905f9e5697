"""Cut a table into the series that the estimator takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.rows.coded import Coded, group_codes
from llmeval.rows.table import Table
from llmeval.sampling.series import TRIES, Column, Parts, Rows, Series, totals
from llmeval.scores.codes import group_means, renumbered
from llmeval.stats.estimator import Fit, fit_series
from llmeval.stats.options import Options

# How tasks are weighted: the same, as in all groups together, or as each group has them.
Mix = Literal["equal", "pooled"] | None


@dataclass(frozen=True)
class Group:
    """The rows of one model, and of one value of each `by` column. `judges` are those that scored any."""

    key: tuple[Any, ...]
    series: Series
    judges: tuple[str, ...]

    @property
    def n_labeled(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.series.core.labels)))

    def fit(self, options: Options) -> Fit:
        with naming(self.key[0]):
            return fit_series(self.series, options)


def task_mix(macro: bool, paired: bool) -> Mix:
    """How to weight the tasks. Models that answered different items need the same mix of them."""
    return "equal" if macro else None if paired else "pooled"


@contextmanager
def naming(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{subject}: {error}") from None


def groups(table: Table, by: Sequence[str] = (), mix: Mix = None) -> list[Group]:
    """A series for each model and group, each on its own. For `mix`, see `_mix_factors`."""
    table = _with_gaps(table)
    keys, rows = _rows_by_group(table, ["model", *by], mix)
    split = rows.map(lambda part: [_split([group]) for group in part]).kept()
    cores = split.collect(lambda part: [core for core, _ in part])
    return [
        group_of(table, key, _stack(own)[0], split.map(partial(_rest_of, index)), mix, len(keys))
        for index, (key, *own) in enumerate(zip(keys, *cores, strict=True))
    ]


def linked_groups(table: Table, mix: Mix = None, split: bool = True) -> tuple[list[Group], Parts[list[Rows]]]:
    """A series for each model, numbering units alike; and their unlabeled units side by side.

    Unless `split`, all rows stay in the core, in their order and with the table's numbers for their units.
    """
    table = _with_gaps(table)
    keys, rows = _rows_by_group(table, ["model"], mix)
    cores, rest = cores_and_rest(rows, split)
    found = [
        group_of(table, key, cores[index], rest.map(itemgetter(index)), mix, len(keys))
        for index, key in enumerate(keys)
    ]
    return found, rest


def cores_and_rest(linked: Parts[list[Rows]], split: bool) -> tuple[list[Rows], Parts[list[Rows]]]:
    if not split:
        return linked.collect(list)[0], Parts([])
    halves = linked.map(_split).kept()
    return _stack(halves.collect(itemgetter(0))), halves.map(itemgetter(1))


def differences(table: Table, models: tuple[str, str], mix: Mix = None, split: bool = True) -> Group | None:
    """One row per shared item, with the difference as its label; None unless labels come in whole items.

    Its predictors are both models' scores and their difference.
    """
    judges = [column for column in table.columns if column.kind == "judge"]
    factors = _mix_factors(table, ["model"], mix)
    items = table.parts.map(partial(_item_differences, models, table.columns, factors)).kept()
    if not all(items.collect(lambda rows: rows is not None)):
        return None
    [core], rest = cores_and_rest(items.map(lambda rows: [] if rows is None else [rows]), split)
    columns = (
        *(Column(f"{judge.name} of {model}") for model in models for judge in judges),
        *(Column(f"the gap in {judge.name}", "gap") for judge in judges),
        *table.columns[len(judges) :],
    )
    name = f"{models[1]} minus {models[0]}"
    set_aside: dict[str, Sequence[str]] = {}
    for judge, concerned in table.set_aside.items():
        if own := [f"{judge} of {model}" for model in models if model in concerned]:
            set_aside |= dict.fromkeys([*own, f"the gap in {judge}"], (name,))
    of_items = replace(table, columns=columns, set_aside=set_aside)
    group = group_of(of_items, (name,), core, rest.map(itemgetter(0)), mix, 1)
    scored = (
        judge.name for judge in judges for model in models if f"{judge.name} of {model}" in group.judges
    )
    pairs = None if table.options.bounds else np.hstack(table.parts.collect(partial(_labeled_pairs, models)))
    return Group(group.key, replace(group.series, pairs=pairs), tuple(sorted(set(scored))))


def _item_labels(models: tuple[str, str], part: Coded, item: Ints) -> Floats:
    """A row for each model, with its mean label of each item."""
    size, sides = item.max(initial=-1) + 1, [part.having("model", [model]) for model in models]
    return np.array([group_means(item[side], part.rows.labels[side], size) for side in sides])


def _labeled_pairs(models: tuple[str, str], part: Coded) -> Floats:
    pairs = _item_labels(models, part, renumbered(part.item))
    return pairs[:, ~np.isnan(pairs).any(axis=0)]


def _rest_of(index: int, part: list[tuple[list[Rows], list[Rows]]]) -> Rows:
    return part[index][1][0]


def group_of(
    table: Table, key: tuple[Any, ...], core: Rows, rest: Parts[Rows], mix: Mix, siblings: int
) -> Group:
    if core.label_prob is not None and np.isnan(core.label_prob).all():  # recorded for other models only
        core = replace(core, label_prob=None)
    series = Series(core, rest, table.columns, fixed_mix=mix == "equal")
    filled = np.any(series.collect(lambda rows: ~np.isnan(rows.x).all(axis=0)), axis=0)
    # One level is no predictor, and would stop a named method from using the raw score.
    filled &= np.array([len(column.levels) != 1 for column in table.columns], dtype=bool)
    filled &= np.array(
        [key[0] not in table.set_aside.get(column.name, ()) for column in table.columns], dtype=bool
    )
    columns = tuple(column for column, kept in zip(table.columns, filled, strict=True) if kept)
    if not filled.all():
        core = replace(core, x=core.x[:, filled])
        rest = rest.map(lambda rows: replace(rows, x=rows.x[:, filled]))
    consulted = table.options.method != "labeled-only"
    judges = tuple(column.name for column in columns if column.kind == "judge" and consulted)
    fixed_mix = series.fixed_mix and any(column.name == "task" for column in columns)
    predictive = bool(judges) or table.has_covariates
    return Group(key, Series(core, rest, columns, fixed_mix, predictive, siblings), judges)


def _item_weights(part: Coded, factors: Floats | None) -> Floats | None:
    """Weights of one group's rows: an item counts once, however many samples it has."""
    weight, item = part.rows.weight, renumbered(part.item)
    if item.max(initial=-1) + 1 < len(part):
        weight = part.rows.weights / np.bincount(item)[item]
    if factors is not None:
        weight = factors[part.codes["task"]] * (1 if weight is None else weight)
    return weight


def _tries(part: Coded) -> NDArray[np.void]:
    """What one group's rows show of the noise between tries: each label's distance from its item's mean."""
    if part.rows.tries is not None:  # Each row already sums up an item's samples.
        return part.rows.tries
    item, label, tries = renumbered(part.item), part.rows.labels, np.zeros(len(part), TRIES)
    count = np.bincount(item, ~np.isnan(label))[item]
    unbiased = np.sqrt(count / np.where(count > 1, count - 1, np.nan))
    tries["deviation"] = (label - group_means(item, label, len(part))[item]) * unbiased
    tries["sway"] = 1
    if part.samples is not None:
        tries["sample"] = part.samples.take(part.position).factorize(use_na_sentinel=False)[0]
    return tries


def _members(part: Coded, names: Sequence[str], wanted: Sequence[int]) -> list[Ints]:
    codes = group_codes(part, names)
    order = np.argsort(codes.astype(np.min_scalar_type(max(wanted, default=0))), kind="stable")
    starts, ends = (np.searchsorted(codes[order], wanted, side) for side in ("left", "right"))
    return [order[start:end] for start, end in zip(starts, ends, strict=True)]


def _present(table: Table, names: Sequence[str]) -> list[int]:
    found = table.parts.collect(lambda part: np.unique(group_codes(part, names)))
    return [int(code) for code in np.unique(np.concatenate(found))]


def _mix_factors(table: Table, names: Sequence[str], mix: Mix) -> dict[int, Floats]:
    """By group, weights for tasks that make them count the same ("equal") or as in all groups ("pooled")."""
    if mix is None or "task" not in table.levels:
        return {}
    present, size = _present(table, names), len(table.levels["task"])

    def masses(part: Coded) -> list[Floats]:
        found = []
        for members in _members(part, names, present):
            rows = part[members]
            weight = _item_weights(rows, None)
            found.append(totals(rows.codes["task"], np.ones(len(rows)) if weight is None else weight, size))
        return found

    mass = np.sum(table.parts.collect(masses), axis=0)
    target = np.ones(size) if mix == "equal" else mass.sum(axis=0)
    factors = target / np.where(mass > 0, mass, np.inf)
    factors *= (mass.sum(axis=1) / (factors * mass).sum(axis=1))[:, None]
    return dict(zip(present, factors, strict=True))


def _predictors(part: Coded, columns: Sequence[Column], *extra: Floats) -> Floats:
    categories = [part.codes[column.name] for column in columns if column.kind == "category"]
    return np.column_stack([part.rows.x, *categories, *extra]) if categories or extra else part.rows.x


def _with_gaps(table: Table) -> Table:
    """The table with a column for the models' gap in each judge, by which people often choose labels."""
    if len(table.models) < 2:
        return table
    gaps = {judge: Column(f"the models' gap in {judge}", "number", predicts=False) for judge in table.judges}
    set_aside = {**table.set_aside, **{gaps[judge].name: table.models for judge in table.set_aside}}
    return replace(table, columns=(*table.columns, *gaps.values()), set_aside=set_aside)


def _shared_item_means(part: Coded, judges: int) -> list[Floats]:
    """Each judge's mean score of each item, or NaN if only one model answered it."""
    size, model = part.item.max(initial=-1) + 1, part.codes["model"]
    one_model, shared = np.zeros(size, dtype=model.dtype), np.zeros(size, dtype=bool)
    one_model[part.item] = model
    shared[part.item[model != one_model[part.item]]] = True
    return [np.where(shared, group_means(part.item, score, size), np.nan) for score in part.rows.x.T[:judges]]


def _rows_by_group(
    table: Table, names: Sequence[str], mix: Mix
) -> tuple[list[tuple[Any, ...]], Parts[list[Rows]]]:
    present, factors, columns = _present(table, names), _mix_factors(table, names, mix), table.columns
    fresh_tries = table.asked.fresh_tries

    def cut(part: Coded) -> list[Rows]:
        n_gaps = sum(column.kind == "number" and not column.predicts for column in columns)
        usual = _shared_item_means(part, n_gaps)
        found = []
        for code, members in zip(present, _members(part, names, present), strict=True):
            own = part[members]
            above = [own.rows.x[:, index] - means[own.item] for index, means in enumerate(usual)]
            x = _predictors(own, columns, *above)
            weight = _item_weights(own, factors.get(code))
            found.append(replace(own.rows, x=x, weight=weight, tries=_tries(own) if fresh_tries else None))
        return found

    places = np.unravel_index(np.array(present, dtype=int), [len(table.levels[name]) for name in names])
    values = ([table.levels[name][code] for code in codes] for name, codes in zip(names, places, strict=True))
    return list(zip(*values, strict=True)), table.parts.map(cut)


def _item_differences(
    models: tuple[str, str], columns: Sequence[Column], factors: dict[int, Floats], part: Coded
) -> Rows | None:
    item = renumbered(part.item)
    size, rows = item.max(initial=-1) + 1, part.rows
    first = np.zeros(size, dtype=np.int64)
    first[item] = np.arange(len(part))
    labeled = ~np.isnan(rows.labels)
    shared = [rows.weight, rows.label_prob, *(part.codes[column.name] for column in columns if column.levels)]
    for values in shared if labeled.all() else [labeled, *shared]:
        if values is not None and not np.array_equal(values, values[first][item], equal_nan=True):
            return None
    judges = sum(column.kind == "judge" for column in columns)
    sides = [part.having("model", [model]) for model in models]
    items = part[first]
    x = np.empty((size, 2 * judges + len(columns)))
    x[:, 2 * judges :] = _predictors(items, columns)
    for index in range(rows.x.shape[1]):
        if index >= judges:
            x[:, 2 * judges + index] = group_means(item, rows.x[:, index], size)
            continue
        for place, side in zip((index, judges + index), sides, strict=True):
            x[:, place] = group_means(item[side], rows.x[side, index], size)
        x[:, 2 * judges + index] = x[:, judges + index] - x[:, index]
    old, new = _item_labels(models, part, item)
    weight = _item_weights(items, next(iter(factors.values()), None))
    start = items.rows.places.copy()
    np.minimum.at(start, item, rows.places)
    return replace(items.rows, x=x, label=new - old, weight=weight, place=start)


def _split(linked: Sequence[Rows]) -> tuple[list[Rows], list[Rows]]:
    """The rows of the units that hold a label in any of `linked`, and the others, each numbered afresh."""
    unit = renumbered(np.concatenate([rows.units for rows in linked]))
    units = np.split(unit, np.cumsum([len(rows) for rows in linked])[:-1])
    in_core = np.zeros(unit.max(initial=-1) + 1, dtype=bool)
    for rows, own in zip(linked, units, strict=True):
        in_core[own[~np.isnan(rows.labels)]] = True
    alone = len(linked) == 1 and len(in_core) == len(unit)
    number = None if alone else np.where(in_core, np.cumsum(in_core), np.cumsum(~in_core)) - 1
    cores, rests = [], []
    for rows, own in zip(linked, units, strict=True):
        rows = replace(rows, unit=None if number is None else number[own])
        inside = in_core[own]
        cores.append(rows if inside.all() else rows[np.flatnonzero(inside)])
        rests.append(replace(rows, label=None)[np.flatnonzero(~inside)])
    return cores, rests


def _stack(parts: Sequence[Sequence[Rows]]) -> list[Rows]:
    """Join the parts' cores, keeping their units apart."""
    if len(parts) == 1:
        return _numbered_by_content(parts[0])
    starts = np.cumsum([0, *(max(rows.units.max(initial=-1) for rows in part) + 1 for part in parts)])
    stacked = []
    for pieces in zip(*parts, strict=True):
        chances = [rows.label_prob for rows in pieces if rows.label_prob is not None]
        tries = [rows.tries for rows in pieces if rows.tries is not None]
        weighted = any(rows.weight is not None for rows in pieces)
        stacked.append(
            Rows(
                np.vstack([rows.x for rows in pieces]),
                np.concatenate([rows.labels for rows in pieces]),
                np.concatenate([rows.units + start for rows, start in zip(pieces, starts, strict=False)]),
                np.concatenate([rows.weights for rows in pieces]) if weighted else None,
                np.concatenate(chances) if chances else None,
                np.concatenate([rows.places for rows in pieces]),
                np.concatenate(tries) if tries else None,
            )
        )
    return _numbered_by_content(stacked)


def _numbered_by_content(linked: Sequence[Rows]) -> list[Rows]:
    """The rows with their units numbered by content, so that the order of the rows cannot move the folds."""
    if linked[0].unit is None:
        return list(linked)
    signature = np.zeros(max(rows.units.max(initial=-1) for rows in linked) + 1, dtype=np.uint64)
    for index, rows in enumerate(linked):
        mixed = np.full(len(rows), index, dtype=np.uint64)
        for column in (rows.labels, *rows.x.T):
            mixed = hash_array(mixed ^ hash_array(np.where(np.isnan(column), np.inf, column)))
        np.add.at(signature, rows.units, mixed)
    number = np.empty(len(signature), dtype=np.int64)
    # Units that look alike may still differ in their weights or their chances.
    ties = [
        rows.by_unit(np.nan_to_num(values), len(signature))
        for rows in linked
        for values in (rows.weight, rows.label_prob)
        if values is not None
    ]
    number[np.lexsort([*ties, signature])] = np.arange(len(signature))
    return [replace(rows, unit=number[rows.units]) for rows in linked]
