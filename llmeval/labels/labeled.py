"""Read tables together with all their labels: the one way in for analyses, `add-labels` and `export`."""

import dataclasses
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.labels.criteria import agree, checked_facts, meaning
from llmeval.labels.draws.attach import Fitted, attach
from llmeval.labels.draws.carried import drawn_rows
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.in_project import ProjectDraws
from llmeval.labels.draws.untied import records_views, with_present_views
from llmeval.labels.join import Joined, join, label_name, needed_columns
from llmeval.labels.match import CleanedTable
from llmeval.labels.own_cells import GRADER_COLUMNS, answers_another_question
from llmeval.labels.sheets import Sheet
from llmeval.labels.shown import Shown, checked_shown, shown_in_project
from llmeval.labels.stored import StoredLabels, for_table
from llmeval.labels.views import VIEW_COLUMNS
from llmeval.project import LABELS_FOLDER
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.load import load_tables, texts_for_checks
from llmeval.scores.schema import (
    ANALYSED,
    IN_FOLDER,
    KNOWN_LABEL,
    QUESTION_COLUMNS,
    RATER_COLUMNS,
    column_for,
    folded,
)
from llmeval.scores.source import Source
from llmeval.scores.values import failed_rows, numbers_in
from llmeval.text import counted

# The columns that go with a criterion's labels.
_BESIDE = (*RATER_COLUMNS, IN_FOLDER)

notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class Labeled:
    """The `sources`, the `table` that they make on their own, and that table `joined` with its ratings.

    `label` is the name of the criterion in the column `label`. `attrs` has the `criteria` and the `design`.
    `unasked` are the columns that were read only to find the ratings. `fitted` are those of the project's
    `draws` that were made from these rows.
    """

    sources: Sequence[Source]
    from_logs: bool
    stored: StoredLabels
    table: pd.DataFrame
    joined: Joined
    label: str
    attrs: dict[str, Any]
    unasked: Sequence[str]
    draws: ProjectDraws
    fitted: Sequence[Fitted]


def read_labeled(
    inputs: Sequence[Path | pd.DataFrame],
    layout: Layout,
    sheets: Sequence[Sheet] = (),
    *,
    replace: bool = False,
    apart: bool = False,
    to_analyse: bool = False,
    to_rate: bool = False,
) -> Labeled:
    """For `replace`, see `add_labels`; for `apart` and `to_analyse`, `load_tables`.

    `to_rate` says that the label is about to be rated, and so must be the project's criterion of its name.
    """
    stored = StoredLabels([given for given in inputs if isinstance(given, Path)], layout)
    draws = ProjectDraws(stored, layout)
    rated = list(dict.fromkeys([*stored.rated(), *draws.criteria()]))
    if stored.paths:
        layout = layout.with_declared(stored.project.columns)
    layout = dataclasses.replace(layout, rated=[*layout.rated, *stored.names(), *rated])
    load = partial(load_tables, inputs, sheets=sheets, apart=apart, to_analyse=to_analyse)
    texts = [*draws.shown_columns(), *(name for sheet in sheets for name in sheet.shown)]
    shown = shown_in_project(stored)
    first = _Reading.of(layout, sheets, rated, texts, layout.mapped.get("label", "label"), _names(shown))
    sources, from_logs = load(first.layout)
    # Only now is it known what an export calls its label, and which texts its views need.
    label, shown = label_name(sources), _carried_shown(sources) | shown
    kept = _names(shown)
    if any(records_views(source.frame) for source in sources):
        texts, kept = [*texts, *VIEW_COLUMNS], [*kept, "answer"]
    named = label if folded(label) in rated else layout.mapped.get("label", "label")
    reading = _Reading.of(layout, sheets, rated, texts, named, kept)
    if not {*(reading.layout.keep or ())} <= {*(first.layout.keep or ())}:
        sources, from_logs = load(reading.layout)
    carried = _carried_criteria(sources)
    for source in sources:
        _take_columns_of_label(source)
    table = combine(sources)

    # An exported table may have come from a project that asks something else under the same name.
    wanted = [
        name for name in reading.rated if name not in carried or agree(carried[name], stored.facts(name))
    ]
    cleaned = CleanedTable(table)
    fitted = draws.fitting(cleaned, label) if set(wanted) & set(draws.criteria()) else []
    adding = to_rate or any("label" in sheet.criteria for sheet in sheets)
    if folded(label) not in carried and answers_another_question(cleaned, stored, label, fitted, adding):
        notes.info(
            f"In this project, {label} {meaning(stored.facts(label))}. {stored.paths[0]} has other labels "
            "of that name, so those ratings are left out."
        )
        wanted = [name for name in wanted if name != folded(label)]
        fitted = [one for one in fitted if folded(label) not in one.draws.purpose.criteria]
    with_draws = attach(table, fitted, draws.ratings(cleaned), label) if fitted else table
    with_draws = with_present_views(with_draws, TableRows(table, cleaned.views), shown, folded(label))
    in_files = table if fitted else None
    joined = join(with_draws, sheets, stored, label, replace, cleaned.known_views, wanted, in_files)
    joined.table = _without_labels_of_lost_draws(joined.table)

    attrs: dict[str, Any] = {}
    if criteria := _criteria(joined, stored, label, carried, fitted):
        attrs["criteria"] = criteria
    design = {key: value for source in sources for key, value in source.settings.get("design", {}).items()}
    if shown:
        design["shown"] = shown
    if design := design | (stored.project.declared if stored.paths else {}):
        attrs["design"] = design
    unasked = [name for name in joined.table.columns if folded(name) in reading.unasked]
    return Labeled(sources, from_logs, stored, table, joined, label, attrs, unasked, draws, fitted)


def convert_runs_beside(paths: Sequence[Path], layout: Layout) -> None:
    """Copy into the folder the old stores of neighbouring runs that have ratings of these tables' responses.

    An earlier release kept a comparison's ratings and draws in the folder of the run that was named first.
    """
    own = StoredLabels(paths, layout)
    try:
        beside = [ProjectDraws(other, layout) for other in own.old_runs_beside()]
        others = [
            other for other in beside if own.lacks_ratings_of(other.stored) or other.uncopied_sessions()
        ]
    except InputError as error:
        notes.warning(f"Left out the ratings of other runs. {error}")
        return
    if not others:
        return
    read = read_labeled(paths, dataclasses.replace(layout, expect_labels=False))
    read.draws.convert()
    cleaned = CleanedTable(read.table)
    for other in others:
        if for_table(cleaned, other.stored.old_history()).empty:
            continue
        has_more = own.lacks_ratings_of(other.stored)
        try:
            other.convert()
        except InputError as error:
            notes.warning(f"Left out the ratings of another run. {error}")
            continue
        if has_more:
            store = os.path.relpath(other.stored.old_stores[0])
            notes.info(f"Copied the ratings in {store} into {LABELS_FOLDER}.")


class _Reading(NamedTuple):
    """What to load, the `rated` criteria that are asked for, and the columns that only joining needs."""

    layout: Layout
    rated: Sequence[str]
    unasked: Collection[str]

    @classmethod
    def of(
        cls,
        layout: Layout,
        sheets: Sequence[Sheet],
        rated: Sequence[str],
        texts: Sequence[str],
        label: str,
        of_views: Sequence[str],
    ) -> "_Reading":
        """`texts` are further columns for joining. Those `of_views` stay, since ties depend on them."""
        if layout.keep is None:
            return cls(layout, rated, ())
        named = [folded(name) for name in (label, *layout.keep)]
        rated = [name for name in rated if name in named]
        needed = [*needed_columns(sheets, rated), *(GRADER_COLUMNS if rated else ()), *texts]
        beside = [column_for(kind, named[0]) for kind in _BESIDE]
        kept = [*layout.keep, *of_views, *beside, *(f"known_{name}" for name in named)]
        unasked = {*texts_for_checks(sheets), *needed} - {*map(folded, kept), *ANALYSED, *QUESTION_COLUMNS}
        return cls(dataclasses.replace(layout, keep=[*kept, *needed]), rated, unasked)


def _names(shown: Shown) -> list[str]:
    return sorted({name for names in shown.values() for name in names})


def _carried_shown(sources: Sequence[Source]) -> Shown:
    """Each criterion's further columns, in exported tables and in DataFrames that were read before."""
    found: Shown = {}
    for source in sources:
        own = checked_shown(source.settings.get("design", {}).get("shown", {}), source.name)
        found |= {criterion: sorted({*found.get(criterion, ()), *names}) for criterion, names in own.items()}
    return found


def _without_labels_of_lost_draws(table: pd.DataFrame) -> pd.DataFrame:
    """The table in which a label is only known if the folder that says how it was drawn is missing."""
    if IN_FOLDER not in table:
        return table
    lost = (numbers_in(table, IN_FOLDER) > 0) & ~drawn_rows(table) & table["label"].notna().to_numpy()
    is_complete = table["label"][~failed_rows(table)].notna().all()
    table = table.drop(columns=IN_FOLDER)
    if not lost.any() or is_complete:
        return table
    notes.warning(
        f"Not counted: {counted(int(lost.sum()), 'label')} whose draw is in a folder {LABELS_FOLDER} that is "
        "not this table's, or was of other scores. Copy that folder too, or use a table from "
        "`llmeval export`."
    )
    known = np.where(lost, table["label"], numbers_in(table, KNOWN_LABEL))
    return table.assign(label=table["label"].mask(lost), **{KNOWN_LABEL: known})


def _criteria(
    joined: Joined,
    stored: StoredLabels,
    label: str,
    carried: Mapping[str, Mapping[str, Any]],
    fitted: Sequence[Fitted],
) -> dict[str, dict[str, Any]]:
    """By column, what the project and the tables say of it.

    A record speaks only for the tables that were rated or drawn for it: another's `label` may be a grader's.
    """
    names = [name for name in (*joined.filled, *joined.table.columns) if name != "label"]
    declared = stored.criteria.declared if stored.criteria else ()
    drawn_for = {name for one in fitted for name in one.draws.purpose.criteria}
    found = {}
    for name, column in ({folded(name): name for name in names} | {folded(label): "label"}).items():
        is_rated = column in joined.filled and joined.filled[column].is_rated
        applies = is_rated or name in drawn_for or name in declared
        if facts := carried.get(name) or (applies and stored.facts(name)):
            found[column] = _complete(facts)
    return found


def _complete(facts: Mapping[str, Any]) -> dict[str, Any]:
    bounds = facts.get("bounds")
    return {
        "lower_is_better": facts.get("lower_is_better"),
        "bounds": [float(end) for end in bounds] if bounds else None,
        "ask": facts.get("ask", ""),
    }


def _carried_criteria(sources: Sequence[Source]) -> dict[str, Mapping[str, Any]]:
    """What exported tables, and DataFrames that were read before, say of their criteria, by folded name."""
    found: dict[str, Mapping[str, Any]] = {}
    for source in sources:
        criteria, label = source.settings.get("criteria", {}), source.settings.get("label", "label")
        for column, given in criteria.items():
            # A table that was read lists them by column, and its label may be a criterion of another name.
            name = label if column == "label" and label not in criteria else column
            stated = (
                {key: value for key, value in given.items() if value is not None}
                if isinstance(given, dict)
                else given
            )
            facts = checked_facts(stated, f"{source.name}, criterion {name!r}")
            if not agree(facts, found.setdefault(folded(name), facts)):
                raise InputError(
                    f"{source.name} gives {name} another question, scale or direction than the other tables "
                    "do. Read them apart."
                )
    return found


def _take_columns_of_label(source: Source) -> None:
    """Give the plain names, such as `known_label`, to the columns of the criterion that is the label."""
    label, stated = label_name([source]), source.settings.get("label", "label")
    if folded(stated) == folded(label):
        own = {} if folded(label) == "label" else {column_for(IN_FOLDER, label): IN_FOLDER}
        source.frame = source.frame.rename(columns=own)
        return
    own = {column_for(kind, label): kind for kind in _BESIDE} | {f"known_{label}": KNOWN_LABEL}
    others = source.frame.drop(columns=list(own.values()), errors="ignore")
    source.frame = others.rename(columns=own)
