"""Rows whose value is missing for a reason that may depend on it: failed requests and skipped labels.

They count at their worst for each end of an interval, so they can delay a verdict and never cause one.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import cast

import numpy as np
import pandas as pd

from llmeval.arrays import Floats, Ints
from llmeval.rows.account import Account, Finding
from llmeval.rows.coded import Coded, group_codes
from llmeval.rows.design import Design
from llmeval.rows.table import Table
from llmeval.rows.worst import stand_ins, value_limits
from llmeval.sampling.series import totals
from llmeval.scores.codes import any_of, in_use
from llmeval.scores.combine import describe_row
from llmeval.scores.values import failed_rows
from llmeval.text import counted

# Enough to see what kind of row was skipped; `select` asks for all of them again.
_LISTED = 3
_FAR_BEYOND = 1e6


def n_missing(table: Table) -> int:
    """The rows that `filled` gives a value."""
    ignored = table.asked.failures == "ignore"
    return sum(table.parts.collect(lambda part: int((part.skipped | part.failed & (not ignored)).sum())))


def filled(
    table: Table, raised: Collection[str], by: Sequence[str] = (), for_quantile: bool = False
) -> Table:
    """With the highest value on the missing rows of the `raised` models, and the lowest on the others'.

    A skipped row was drawn like any labeled one. A failed row is known without being drawn, in each model
    and each group of `by`.
    """
    options = table.options
    if options.failures == "ignore":
        table = table.answered()
    # Sums need finite values, so a missing value without a limit is only put far beyond any that was seen.
    far = _FAR_BEYOND * max(*map(abs, table.label_range), 1)
    lowest, highest = value_limits(options.bounds, table.label_range, for_quantile)
    limits = options.bounds or (max(lowest, -far), min(highest, far))
    by_model = [
        stand_ins(limits, model in raised, options.failures, options.higher_is_better)
        for model in table.models
    ]
    unknown, for_failed = np.array(by_model, dtype=float).T

    def fill_skipped(part: Coded) -> Coded:
        label = np.where(part.skipped, unknown[part.codes["model"]], part.rows.labels)
        label[part.failed] = np.nan
        return replace(part, rows=replace(part.rows, label=label), skipped=np.zeros(len(part), bool))

    parts, names = table.parts.map(fill_skipped), ["model", *by]
    if any(parts.collect(lambda part: part.failed.any())):
        size = int(np.prod([len(table.levels[name]) for name in names]))
        counts = np.sum(parts.collect(partial(_label_counts, names, size)), axis=0)
        if options.sequential and (counts[0] > counts[1]).any():
            parts = parts.map(partial(_as_if_drawn, counts, for_failed, unknown, options.seed))
        else:
            parts = parts.map(partial(_as_certain, names, counts, for_failed))
    return replace(table, parts=parts.kept())


def _label_counts(names: Sequence[str], size: int, part: Coded) -> Floats:
    """By group: the answered rows, those with a label, and the rows that recorded chances make of those."""
    group, labeled = group_codes(part, names), ~np.isnan(part.rows.labels)
    chance = np.full(len(part), np.nan) if part.rows.label_prob is None else part.rows.label_prob
    stands_for = np.divide(1, chance, out=np.zeros(len(part)), where=labeled & (chance > 0))
    return np.array(
        [totals(group, values.astype(float), size) for values in (~part.failed, labeled, stands_for)]
    )


def _chances(part: Coded, group: Ints, counts: Floats) -> Floats:
    """Each answered row's chance of a label: as recorded, or else the same throughout its group."""
    answered, labeled, stand_for = counts
    uniform = (labeled / answered.clip(1))[group]
    return (
        uniform if part.rows.label_prob is None else np.where(stand_for[group], part.rows.label_prob, uniform)
    )


def _as_certain(names: Sequence[str], counts: Floats, value: Floats, part: Coded) -> Coded:
    """Failed rows as a stratum that is labeled throughout."""
    group, (answered, labeled, stand_for) = group_codes(part, names), counts
    chance = None
    if (labeled < answered).any() or stand_for.any():
        certain = np.divide(answered, stand_for, out=np.ones(len(answered)), where=stand_for > 0)
        chance = np.where(part.failed, certain[group], _chances(part, group, counts))
    return _answered(part, np.where(part.failed, value[part.codes["model"]], part.rows.labels), chance)


def _as_if_drawn(counts: Floats, value: Floats, unknown: Floats, seed: int, part: Coded) -> Coded:
    """Failed rows with a label as often as their item's other rows have one, as a sequential test needs.

    People pass over the items on which a model gave no answer. So more of those are drawn here, until they
    have their share, and whatever else is unknown on them counts at its worst too.
    """
    item, unit, label = part.item, part.rows.units, part.rows.labels
    model, random = part.codes["model"].astype(np.int64), np.random.default_rng([seed, len(part)])
    of_item = _order_of_items(part)
    luck, wait = random.random(len(of_item))[of_item], random.exponential(size=len(of_item))[of_item]
    chance = np.where(part.failed, np.nan, _chances(part, model, counts))
    of_unit = np.full(unit.max() + 1, np.nan)
    np.fmax.at(of_unit, unit, chance)
    usual = (counts[1] / counts[0].clip(1))[model]
    chance = np.where(part.failed, np.where(np.isnan(of_unit[unit]), usual, of_unit[unit]), chance)

    flags = ~np.isnan(label), ~part.failed
    (labeled, answered), in_unit = (
        np.array([np.bincount(by, flag)[by] for flag in flags]) for by in (item, unit)
    )
    drawn = luck[item] * answered < labeled
    # An item's share is that of its unit's other items, since units may have been drawn whole.
    others_labeled, others = in_unit - [labeled, answered]
    share = np.where(others > 0, others_labeled / others.clip(1), chance)

    own = item * len(value) + model
    silent = np.flatnonzero(~any_of(own, ~part.failed)[own])
    silent = silent[np.unique(item[silent], return_index=True)[1]]
    short = max(int(share[silent].sum() + random.random()) - int(drawn[silent].sum()), 0)
    waiting = silent[~drawn[silent]]
    order = np.argsort(wait[item[waiting]] / share[waiting].clip(1e-12))
    added = np.isin(item, item[waiting[order[:short]]])
    label = np.where(added & np.isnan(label), unknown[model], label)
    label = np.where(part.failed & (drawn | added), value[model], label)
    return _answered(part, label, chance if counts[2].any() else None)


def _order_of_items(part: Coded) -> Ints:
    """Each item's rank by its task and id, so that the order of the rows has no say in a random choice."""
    any_row = np.zeros(part.item.max() + 1, np.int64)
    any_row[part.item] = np.arange(len(part))
    present = in_use(part.item)
    if part.ids is None:
        return np.cumsum(present) - 1
    ids = part.ids.times.take(part.position[any_row]).factorize(sort=True)[0]
    task = part.codes["task"][any_row] if "task" in part.codes else np.zeros(len(ids))
    return np.argsort(np.lexsort([ids, task, ~present]))


def _answered(part: Coded, label: Floats, chance: Floats | None) -> Coded:
    x = np.where(part.failed[:, None], np.nan, part.rows.x)
    rows = replace(part.rows, x=x, label=label, label_prob=chance)
    return replace(part, rows=rows, failed=np.zeros(len(part), bool))


def missing_findings(table: Table) -> list[Finding]:
    """What is missing, how it counts and what to do."""
    failed, skipped = (
        sorted(table.count("model", where=attrgetter(flag)).items()) for flag in ("failed", "skipped")
    )
    return [
        *(
            Finding("failed requests", n, f"{model}: {failure_note(table, n, model)}")
            for (model,), n in failed
        ),
        *(
            Finding("skipped labels", n, f"{model}: {skipped_note(table, n, model)}")
            for (model,), n in skipped
        ),
    ]


def account_of(table: Table) -> Account:
    """What was done with the table's rows, before any result is worked out from them."""
    options = table.options
    in_force = Design(
        bounds=options.bounds,
        higher_is_better=options.higher_is_better,
        mean_over=options.mean_over,
        failures=options.failures,
    )
    findings = [*missing_findings(table), *table.findings]
    # A second reading may count failures in another way than was asked.
    design = replace(options.design.filled_from(in_force, "default"), failures=options.failures)
    return Account(table.unit, tuple(findings), design)


def failure_note(table: Table, count: int, model: str) -> str:
    they = "It counts" if count == 1 else "They count"
    if model in table.undrawn and table.asked.failures != "ignore":
        frame = cast(pd.DataFrame, table.frame)
        any_failed = (failed_rows(frame) & (frame["model"] == model)).any()
        others = " or without a response" if any_failed or count > table.undrawn[model] else ""
        return (
            f"{counted(count, 'row')} waiting for labels{others}. {they} as {_worst(table)} until a round of "
            "`llmeval select` on these models is labeled."
        )
    how = {
        "unknown": f"{they} as {_worst(table)} for each end of the interval. Repeat the run to retry, or "
        "choose --failures wrong or --failures ignore.",
        "wrong": f"{they} as {_worst(table)}.",
        "ignore": "The result is about the answered requests only.",
    }
    return f"{counted(count, 'request')} failed. {how[table.asked.failures]}"


def skipped_note(table: Table, count: int, model: str) -> str:
    listed = ""
    if table.frame is not None:
        rows = table.whole.position[table.whole.skipped & table.whole.having("model", [model])]
        listed = "; ".join(describe_row(table.frame, row) for row in rows[:_LISTED].tolist())
        listed = f" ({listed}; ...)" if len(rows) > _LISTED else f" ({listed})"
    if table.automatic:
        return (
            f"{counted(count, 'value')} missing{listed}. Missing values count as {_worst(table)} for each "
            "end of the interval."
        )
    return (
        f"{counted(count, 'label')} skipped{listed}. Skipped labels count as {_worst(table)} for each end of "
        "the interval until they are filled in."
    )


def _worst(table: Table) -> str:
    return "the worst possible value" if table.options.bounds else "the worst value seen"
