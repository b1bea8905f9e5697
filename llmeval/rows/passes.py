"""pass@k and pass^k: an item's samples become one row, whose label estimates them without bias."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.rows.coded import Coded, group_codes
from llmeval.rows.grouping import groups
from llmeval.rows.missing import filled
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.table import Table
from llmeval.rows.worst import stand_ins
from llmeval.sampling.chances import find_chances
from llmeval.sampling.series import TRIES, totals
from llmeval.scores.codes import any_of, group_means, renumbered
from llmeval.text import counted

# As many ids as fit a line. `estimate` returns them all.
_LISTED = 8


def chance_of_all(hits: Floats, samples: Floats, k: int) -> Floats:
    """C(hits, k) / C(samples, k): the share of the sets of k samples that hold only hits.

    >>> chance_of_all(np.array([3.0, 1.0]), np.array([4.0, 4.0]), 2).tolist()
    [0.5, 0.0]
    """
    share = np.ones(len(hits))
    for taken in range(k):
        share *= (hits - taken).clip(0) / (samples - taken).clip(1)
    return share


def at_worst(
    table: Table, raised: Collection[str], by: Sequence[str] = (), for_quantile: bool = False
) -> Table:
    """`filled`, with a row for each item if the options ask for pass@k or pass^k."""
    if not table.asked.k and not any(table.parts.collect(lambda part: (part.failed | part.skipped).any())):
        return table
    return filled(per_item(table, raised, by), raised, by, for_quantile)


def per_item(table: Table, raised: Collection[str] = (), by: Sequence[str] = ()) -> Table:
    """The table with a row for each item, if the options ask for pass@k or pass^k.

    A missing sample counts as 1 for the `raised` models, and else as 0. An unanswered item has failed.
    """
    options = table.asked
    if not options.k:
        return table
    if not np.isin(table.labels_seen, (0, 1)).all():
        raise InputError(f"{options.pass_rate} needs labels of 0 or 1, and {table.metric} has other values.")
    names = ["model", *by, "opponent"] if "opponent" in table.levels else ["model", *by]
    fewest, partly = np.array(table.parts.collect(partial(_sample_counts, names))).T
    if fewest.min() < options.k:
        raise InputError(
            f"{options.pass_rate} needs {options.k:,} samples of every item, and one has "
            f"{fewest.min():,.0f}. Run with --samples {options.k} or more, or choose a smaller number."
        )
    if partly.any():
        _require_even_chances(table, by)
    by_model = [
        stand_ins((0, 1), model in raised, options.failures, options.higher_is_better)
        for model in table.models
    ]
    parts = table.parts.map(partial(_item_rows, options, names, np.array(by_model, dtype=float))).kept()
    return replace(table, parts=parts, asked=replace(options, bounds=(0.0, 1.0)))


def disagreeing(table: Table, by: Sequence[str] = ()) -> dict[tuple[Any, ...], list[str]]:
    """By model and group, the items with both a pass and a fail. On a cluster their ids are not at hand."""
    if table.frame is None or "item" not in table.frame:
        return {}
    part, names = table.whole, ["model", *by]
    own, label = _own_item(part, names), np.where(part.failed, np.nan, part.rows.labels)
    first = np.unique(own, return_index=True)[1][any_of(own, label == 0) & any_of(own, label == 1)]
    first.sort()
    rows = table.frame.iloc[part.position[first]]
    ids = rows["task"] + "/" + rows["item"] if len(table.levels.get("task", ())) > 1 else rows["item"]
    found: dict[tuple[Any, ...], list[str]] = {}
    for row, item in zip(first, ids, strict=True):
        found.setdefault(tuple(table.levels[name][part.codes[name][row]] for name in names), []).append(item)
    return found


def disagreement_note(items: Sequence[str]) -> str:
    more = " and more" if len(items) > _LISTED else ""
    return f"The samples disagree on {counted(len(items), 'item')}: {', '.join(items[:_LISTED])}{more}."


def _own_item(part: Coded, names: Sequence[str]) -> Ints:
    group = renumbered(group_codes(part, names).astype(np.int64))
    return renumbered(part.item * (group.max(initial=0) + 1) + group)


def _sample_counts(names: Sequence[str], part: Coded) -> tuple[float, float]:
    """The fewest samples of an item, and the number of items with labels on some samples only."""
    own, labeled = _own_item(part, names), ~np.isnan(part.rows.labels) & ~part.failed
    partly = any_of(own, labeled) & any_of(own, ~labeled & ~part.failed & ~part.skipped)
    return float(np.bincount(own).astype(float).min(initial=np.inf)), float(partly.sum())


def _require_even_chances(table: Table, by: Sequence[str]) -> None:
    """Refuse partly labeled items if some of their samples were likelier to get a label than others."""
    for group in groups(table.answered(), by):
        chances = find_chances(group.series).fitted if group.n_labeled else None
        if chances is not None and np.nanmax(chances) > np.nanmin(chances):
            raise InputError(
                f"{group.key[0]}: single samples were labeled, with unequal chances, which would bias "
                f"{table.asked.pass_rate}. Label the other samples of those items too."
            )


def _item_rows(options: AnalysisOptions, names: Sequence[str], by_model: Floats, part: Coded) -> Coded:
    """A row for each item. `by_model` holds the stand-ins for a skipped and for a failed sample."""
    own, (for_skipped, for_failed) = _own_item(part, names), by_model[part.codes["model"]].T
    size = own.max(initial=-1) + 1
    label = np.where(part.failed, for_failed, np.where(part.skipped, for_skipped, part.rows.labels))
    known, answered = ~np.isnan(label), ~part.failed
    samples, passes = totals(own, known * 1.0, size), totals(own, (label == 1) * 1.0, size)
    # A failed sample is known without being drawn, so beside a few drawn ones it would count too often.
    # Such an item counts as skipped.
    waiting = any_of(own, ~known & answered) & any_of(own, part.failed & known)
    hits = samples - passes if options.pass_at else passes
    rate = chance_of_all(hits, samples, options.k)
    rate = 1 - rate if options.pass_at else rate
    drawn = np.bincount(own, known & answered, size)
    usable = np.where(waiting, drawn, samples) >= options.k
    rate = np.where(usable & ~waiting, rate, np.nan)

    first = np.zeros(size, dtype=np.int64)
    first[own[::-1]] = np.arange(len(part))[::-1]
    items, n_answered = part[first], np.bincount(own, answered, size)
    x = np.empty_like(items.rows.x)
    for index, column in enumerate(part.rows.x.T):
        x[:, index] = group_means(own, np.where(answered, column, np.nan), size)
    chance = part.rows.label_prob
    if chance is not None:
        chance = group_means(own, np.where(answered, chance, np.nan), size)
    failed = n_answered < (options.k if options.failures == "ignore" else 1)
    rows = replace(items.rows, x=x, label=np.where(failed, np.nan, rate), label_prob=chance)
    if options.fresh_tries:
        rows = replace(rows, tries=_tries(hits, samples, options.k, ~np.isnan(rows.labels)))
    return replace(items, rows=rows, failed=failed, skipped=usable & waiting)


def _tries(hits: Floats, samples: Floats, k: int, known: Bools) -> NDArray[np.void]:
    """The noise of each item's `chance_of_all`, by the jackknife, which takes more than k samples.

    Its variance is never too small on average (Efron and Stein, 1981).
    """
    tries, share = np.zeros(len(hits), TRIES), hits / samples.clip(1)
    step = chance_of_all(hits, samples - 1, k) - chance_of_all(hits - 1, samples - 1, k)
    variance = (samples - 1) * share * (1 - share) * step**2
    tries["deviation"] = np.where(known & (samples > k), np.sqrt(variance), np.nan)
    tries["sway"] = k / samples.clip(k)
    return tries
