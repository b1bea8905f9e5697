"""Second readings for the values that a table lacks without saying why: absent rows and blank labels.

A script that drops its errors leaves no failed row, and a rater who passes over a bad response leaves only a
blank. If something predicts which values are lacking, they may be missing, and so count at their worst.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.rows.account import Finding
from llmeval.rows.clues import (
    ITEM_LABELED,
    OTHERS_LABEL,
    OTHERS_SCORE,
    RowFlags,
    in_words,
    item_has_another_label,
    what_predicts,
)
from llmeval.rows.coded import Coded
from llmeval.rows.table import Table
from llmeval.rows.units import with_items_as_units
from llmeval.sampling.clues import Clue
from llmeval.scores.codes import any_of
from llmeval.text import counted, listing

# A model that lacks more than this share of its values was given fewer on purpose.
_MOST_LACKING = 0.5
# Among a part's metrics, this marks the rows that stand for absent ones.
_ABSENT = "\nabsent"


def absent_rows(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The reading in which the rows that a model lacks, where other models have the item, had failed."""
    if len(table.models) < 2 or "opponent" in table.levels or table.asked.failures == "ignore":
        return
    if not any(table.parts.collect(_is_ragged)):
        return
    samples = _samples_due(table)
    tallies = np.array(table.parts.collect(partial(_absence_tallies, samples)))
    present, absent = tallies[:, 0].sum(axis=0), tallies[:, 1].sum(axis=0)
    # A run that was cut short lacks just the end of the others' rows, and no item chose to fall there.
    shorter_run = tallies[:, 2].max(axis=0) < tallies[:, 3].min(axis=0)
    possible = (absent > 0) & (absent <= _MOST_LACKING * (present + absent)) & ~shorter_run
    if not possible.any():
        return
    whole = with_absent_rows(table, [table.models[code] for code in np.flatnonzero(possible)])
    names = [OTHERS_LABEL, *filter(partial(_describes_items, table), table.traits)]
    if table.judges:
        names.append(OTHERS_SCORE)
    # A model may have been given fewer items on purpose, but hardly an uneven number of each item's samples.
    found = what_predicts(whole, _is_present, ["model"], among=_has_a_sample) if samples.max() > 1 else {}
    if found := found | what_predicts(whole, _is_present, names):
        counts = {model: int(absent[table.models.index(model)]) for model in found}
        lacks = listing([f"{model} lacks {counted(count, 'row')}" for model, count in counts.items()])
        action = (
            f"{lacks}, and the gaps go with {_reasons(found)}. So a verdict must also hold if those "
            "requests failed. If they were left out on purpose, pass --failures ignore."
        )
        yield Finding("absent rows", sum(counts.values()), action), with_absent_rows(table, found)


def with_absent_rows(table: Table, models: Collection[str]) -> Table:
    """The table with a failed row wherever one of `models` lacks an item, or one of its samples."""
    samples = _samples_due(table)
    codes = [table.models.index(model) for model in models]
    return replace(table, parts=table.parts.map(partial(_with_absent_rows, samples, codes)).kept())


def _is_present(part: Coded) -> Bools:
    return np.asarray(part.metrics[_ABSENT] == 0)


def _has_a_sample(part: Coded) -> Bools:
    """The rows of the items of which their model has at least one sample."""
    return any_of(part.own_item, _is_present(part))[part.own_item]


def _is_ragged(part: Coded) -> bool:
    rows = np.bincount(part.item)
    return bool(len(part) and rows[rows > 0].min() < max(len(part.levels["model"]), rows.max()))


def _samples_due(table: Table) -> Ints:
    """By model, the rows that each item should have: the most that one has, unless those are extra tries.

    They are if most items have one smaller number, no other model usually has more, and no item's sample
    numbers have a gap, as lost rows would leave.
    """
    items = sum(table.parts.collect(_items_by_size), Counter[tuple[int, int]]())
    most, usual = np.zeros((2, len(table.models)), np.int64)
    of_model = np.bincount([model for model, _ in items], list(items.values()), len(most))
    for (model, size), count in items.items():
        most[model] = max(most[model], size)
        if 2 * count > of_model[model]:
            usual[model] = size
    if (usual == most).all() or any(table.parts.collect(_has_gaps)):
        return np.asarray(most)
    return np.asarray(np.minimum(most, np.where(usual > 0, usual, most).max()))


def _items_by_size(part: Coded) -> Counter[tuple[int, int]]:
    """For each model's code and number of samples, how many items have that many."""
    size, models = np.bincount(part.own_item), len(part.levels["model"])
    model = np.zeros(len(size), np.int64)
    model[part.own_item] = part.codes["model"]
    counts = np.bincount(size * models + model)
    return Counter({(key % models, key // models): int(counts[key]) for key in counts.nonzero()[0].tolist()})


def _has_gaps(part: Coded) -> bool:
    """Whether an item has a later sample without all of the earlier ones."""
    if part.samples is None:
        return False
    number = part.samples.take(part.position).factorize(sort=True, use_na_sentinel=False)[0]
    return bool((number >= np.bincount(part.own_item)[part.own_item]).any())


def _rows_and_absences(part: Coded, model: int, samples: int) -> tuple[Ints, Ints]:
    """By item that other models have too: the model's rows, and how many it lacks of its usual number."""
    everyone = np.bincount(part.item)
    own = np.bincount(part.item[part.codes["model"] == model], minlength=len(everyone))
    due = everyone > own
    return own * due, (samples - own).clip(0) * due


def _absence_tallies(samples: Ints, part: Coded) -> Floats:
    """By model: its rows, its absent rows, the last place of an item that it has, and the first of others."""
    found = []
    for model, most in enumerate(samples.tolist()):
        present, absent = _rows_and_absences(part, model, most)
        # The model's own rows may come first in the file, so the places are those of the others' rows.
        others = part.codes["model"] != model
        place = np.full(len(present), np.inf)
        np.minimum.at(place, part.item[others], part.rows.places[others].astype(float))
        ends = place[present > 0].max(initial=-np.inf), place[absent > 0].min(initial=np.inf)
        found.append([present.sum(), absent.sum(), *ends])
    return np.array(found, dtype=float).T


def _with_absent_rows(samples: Ints, models: list[int], part: Coded) -> Coded:
    any_row = np.zeros(part.item.max(initial=-1) + 1, dtype=np.int64)
    any_row[part.item] = np.arange(len(part))
    rows, codes = [np.arange(len(part))], [part.codes["model"]]
    for model in models:
        absent = _rows_and_absences(part, model, samples[model])[1]
        rows.append(any_row.repeat(absent))
        codes.append(np.full(absent.sum(), model, dtype=np.int32))
    grown = part[np.concatenate(rows)]
    added = np.arange(len(grown)) >= len(part)
    label, x = np.where(added, np.nan, grown.rows.labels), np.where(added[:, None], np.nan, grown.rows.x)
    return replace(
        grown,
        rows=replace(grown.rows, label=label, x=x),
        failed=grown.failed | added,
        skipped=grown.skipped & ~added,
        codes={**grown.codes, "model": np.concatenate(codes)},
        metrics={**grown.metrics, _ABSENT: added.astype(float)},
    )


def _describes_items(table: Table, column: str) -> bool:
    """Whether all rows of an item agree on the column, so that an absent row would too."""

    def agree(part: Coded) -> bool:
        of_item = np.zeros(part.item.max(initial=-1) + 1, np.int32)
        of_item[part.item] = part.codes[column]
        return bool((of_item[part.item] == part.codes[column]).all())

    return all(table.parts.collect(agree))


def blank_labels(table: Table) -> Iterator[tuple[Finding, Table]]:
    """The reading in which raters skipped the rows that are blank among labeled ones."""
    if table.asked.blanks or table.asked.failures == "ignore" or "opponent" in table.levels:
        return
    names, marked = ["model", OTHERS_LABEL, *table.judges, *table.traits], table
    found: dict[str, list[Clue]] = {}
    # First the blanks beside a label of the same item, which no draw of whole items or units would leave.
    for due in (_beside_a_label, _could_be_drawn):
        if models := _mostly_labeled(marked, due):
            tested = with_items_as_units(marked) if due is _beside_a_label else marked
            telling = what_predicts(tested, _accounted_for, names, among=due)
            if due is _beside_a_label:
                telling = what_predicts(marked, _accounted_for, [ITEM_LABELED], _could_be_drawn) | telling
            suspects = {model: telling[model] for model in models if model in telling}
            found, marked = found | suspects, as_skipped(marked, due, suspects)
    if found:
        before, after = (rows.count("model", where=lambda part: part.skipped) for rows in (table, marked))
        counts = {model: count for (model,), count in sorted((after - before).items())}
        lacks = listing([f"{model} lacks {counted(count, 'label')}" for model, count in counts.items()])
        action = (
            f"{lacks}, and the gaps go with {_reasons(found)}. So a verdict must also hold if raters "
            "skipped those. If they were left blank at random, pass --blanks random."
        )
        yield Finding("blank labels", sum(counts.values()), action), marked


def assumed_random(table: Table) -> Iterator[Finding]:
    """What a result assumes of blanks that do not look like those of a small, even sample."""
    blanks = table.count("model", where=lambda part: part.unexplained)
    if table.asked.blanks or not blanks or "opponent" in table.levels:
        return
    rows, labels = (
        table.count("model", where=_could_be_drawn),
        table.count("model", where=lambda part: part.labeled),
    )
    models = set(_mostly_labeled(table, _could_be_drawn))
    if len({blanks[key] / rows[key] for key in rows}) > 1:
        models |= {*what_predicts(table, lambda part: part.labeled, ["model"], among=_could_be_drawn)}
    if counts := {model: blanks[model,] for model in sorted(models) if labels[model,]}:
        lacks = listing([f"{counted(count, 'blank label')} of {model}" for model, count in counts.items()])
        action = (
            f"This assumes that chance alone left the {lacks}. If raters passed over those rows, pass "
            "--blanks skipped."
        )
        yield Finding("labels taken as random", sum(counts.values()), action)


def as_skipped(table: Table, due: RowFlags, models: Collection[str]) -> Table:
    """The table with these models' unexplained blanks as skipped labels, on the rows that are `due` one."""

    def marked(part: Coded) -> Coded:
        return replace(
            part, skipped=part.skipped | part.unexplained & due(part) & part.having("model", [*models])
        )

    return replace(table, parts=table.parts.map(marked).kept()) if models else table


def _accounted_for(part: Coded) -> Bools:
    return ~part.unexplained


def _could_be_drawn(part: Coded) -> Bools:
    """The answered rows for which no draw is on record."""
    return ~part.failed & ~part.has_chance


def _beside_a_label(part: Coded) -> Bools:
    return _could_be_drawn(part) & item_has_another_label(part)


def _mostly_labeled(table: Table, due: RowFlags) -> list[str]:
    """The models that have blanks among the rows that are `due` a label, but no more than labels."""
    blanks = table.count("model", where=lambda part: part.unexplained & due(part))
    rows = table.count("model", where=due) if blanks else blanks
    return [model for (model,), count in blanks.items() if count <= _MOST_LACKING * rows[model,]]


def _reasons(found: Mapping[str, list[Clue]]) -> str:
    return listing(in_words([clue for clues in found.values() for clue in clues]))
