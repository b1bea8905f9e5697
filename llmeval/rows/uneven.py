"""Second readings for labels that lie unevenly: over a column, or along the file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from llmeval.arrays import Bools, Floats
from llmeval.rows.account import Finding
from llmeval.rows.clues import what_predicts
from llmeval.rows.coded import Coded, group_codes
from llmeval.rows.grouping import groups
from llmeval.rows.table import Table
from llmeval.sampling.chances import Chances
from llmeval.sampling.clues import LEVEL
from llmeval.sampling.drift import drift_p_value
from llmeval.sampling.series import Column
from llmeval.scores.columns import FEW_VALUES
from llmeval.text import counted, listing

_OUTSIDE = "\noutside"


def uneven_columns(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The reading in which rows were chosen for labeling by some column, such as their language."""
    if table.asked.blanks or not table.traits or not _has_unexplained_blanks(table):
        return
    names = _telling_columns(table, table.traits)
    if not names and len(table.levels.get("task", ())) > 1:  # Each task may favour another value.
        table, crossed = _crossed_with_tasks(table)
        names = _telling_columns(table, crossed)
    if not names:
        return
    # No weight can stand for a value that has no label at all, so its rows count at their worst.
    bare = {name: _values_without_labels(table, name) for name in names}

    def unreached(part: Coded) -> Bools:
        flags = [bare[name][part.codes["model"], part.codes[name]] for name in names]
        return np.asarray(np.any(flags, axis=0) & part.unexplained)

    columns = [
        Column(name, "category", tuple(map(str, table.levels[name])), False, chose=True) for name in names
    ]
    weighted = replace(table, columns=(*table.columns, *columns))
    remedy = (
        "Give each row's chance of a label in a column label_prob or, if it was even, pass --blanks random."
    )
    if count := table.count("model", where=unreached).total():
        action = (
            f"Some values of {listing(names)} have no label, so a verdict must also hold whatever their "
            f"{counted(count, 'row')} are worth. Label some of those, or pass --blanks random."
        )
        yield Finding("unlabeled group", count, action), weighted.with_unknown(unreached)
        return
    action = (
        f"The labels are spread unevenly over {listing(names)}, so a verdict must also hold with them "
        f"weighted to match. {remedy}"
    )
    yield Finding("uneven labels", table.count("model", where=_drawn).total(), action), weighted


def _telling_columns(table: Table, names: Sequence[str]) -> list[str]:
    found = what_predicts(table, _drawn, names, among=_without_a_record)
    return sorted({clue.name for clues in found.values() for clue in clues})


def _crossed_with_tasks(table: Table) -> tuple[Table, list[str]]:
    """The table with new columns for the traits' combinations with the task, where few; and their names."""
    levels = {
        f"{name} within tasks": [
            f"{task}: {value}" for task in table.levels["task"] for value in table.levels[name]
        ]
        for name in table.traits
        if len(table.levels["task"]) * len(table.levels[name]) <= FEW_VALUES
    }

    def crossed(part: Coded) -> Coded:
        traits = {name: name.removesuffix(" within tasks") for name in levels}
        codes = {name: group_codes(part, ["task", trait]).astype(np.int32) for name, trait in traits.items()}
        return replace(part, codes={**part.codes, **codes}, levels={**part.levels, **levels})

    return replace(table, parts=table.parts.map(crossed), levels={**table.levels, **levels}), list(levels)


def uneven_labels(drawn: Sequence[Chances], n_labels: int) -> tuple[Finding, ...]:
    """What the estimator found of the labels' rates along the scores and tasks, and weighted them by."""
    notes = dict.fromkeys(chances.note for chances in drawn if chances.uneven)
    return tuple(Finding("uneven labels", n_labels, note) for note in notes)


def _drawn(part: Coded) -> Bools:
    return part.labeled | part.skipped


def _without_a_record(part: Coded) -> Bools:
    return ~part.failed & ~part.has_chance


def _has_unexplained_blanks(table: Table) -> bool:
    return any(table.parts.collect(lambda part: bool(part.unexplained.any())))


def _values_without_labels(table: Table, column: str) -> Bools:
    """By model and value, whether it has no label although the model has some."""
    drawn = table.count("model", column, where=_drawn)
    counts = np.array([[drawn[model, value] for value in table.levels[column]] for model in table.models])
    return np.asarray((counts == 0) & counts.any(axis=1, keepdims=True))


def labeled_part(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The reading that keeps to the part of the file that has labels, as a judge may err otherwise beyond."""
    if table.asked.blanks or not table.judges or not _has_unexplained_blanks(table):
        return
    outside = partial(_outside, *_labeled_spans(table, ["model"]))
    count, rows = (table.count("model", where=flags).total() for flags in (outside, None))
    # The first and the last of n labels leave out about 2 / n of the rows, and seldom thrice as many.
    if count * table.items_labeled()[0] <= 6 * rows:
        return

    def placed(part: Coded) -> Coded:
        return replace(part, codes={**part.codes, _OUTSIDE: outside(part).astype(np.int32)})

    marked = replace(table, parts=table.parts.map(placed), levels={**table.levels, _OUTSIDE: (False, True)})
    if not what_predicts(marked, _drawn, [_OUTSIDE], among=_without_a_record):
        return
    # People sort their labeled rows to the top. That order tells nothing, unless the scores change along it.
    is_sorted = any(_is_sorted_within(table, names) for names in _sort_keys(table))
    if is_sorted and min(drift_p_value(group.series) for group in groups(table.answered())) > 2 * LEVEL:
        return
    action = (
        f"No label lies among {counted(count, 'row')} at the ends of the file, so a verdict must also hold "
        "without them. Label some of those, or pass --blanks random if all rows had the same chance."
    )
    yield Finding("labeled part", count, action), table.where(lambda part: ~outside(part))


def _labeled_spans(table: Table, names: Sequence[str]) -> tuple[Floats, Floats]:
    """By group of `names`, the first and the last place of a label that has no recorded chance."""
    size = int(np.prod([len(table.levels[name]) for name in names]))

    def spans(part: Coded) -> tuple[Floats, Floats]:
        known = part[_drawn(part) & _without_a_record(part)]
        first, last = np.full(size, np.inf), np.full(size, -np.inf)
        np.minimum.at(first, group_codes(known, names), known.rows.places)
        np.maximum.at(last, group_codes(known, names), known.rows.places)
        return first, last

    firsts, lasts = zip(*table.parts.collect(spans), strict=True)
    return np.min(firsts, axis=0), np.max(lasts, axis=0)


def _outside(first: Floats, last: Floats, part: Coded) -> Bools:
    """Flags for the units that lie wholly outside the span of labels, for each model that has any."""
    model, place, unit = part.codes["model"], part.rows.places, part.rows.units
    inside, has_say = (first[model] <= place) & (place <= last[model]), np.isfinite(first)[model]
    return np.asarray((np.bincount(unit, has_say) > 0) & (np.bincount(unit, inside) == 0))[unit]


def _sort_keys(table: Table) -> list[list[str]]:
    others = [name for name in table.levels if name != "model"]
    return [["model"], *(["model", name] for name in others)]


def _is_sorted_within(table: Table, names: Sequence[str]) -> bool:
    """Whether, in each group of `names`, no blank lies between two labels."""
    first, last = _labeled_spans(table, names)

    def has_gaps(part: Coded) -> bool:
        group, place = group_codes(part, names), part.rows.places
        return bool((part.unexplained & (first[group] < place) & (place < last[group])).any())

    return not any(table.parts.collect(has_gaps))
