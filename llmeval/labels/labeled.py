"""Read tables together with all their labels: the one way in for analyses, `add-labels` and `export`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from llmeval.errors import InputError
from llmeval.labels.criteria import agree, checked_facts
from llmeval.labels.draws.attach import Fitted
from llmeval.labels.draws.project import ProjectDraws
from llmeval.labels.join import Joined, criteria_of, join, label_name, needed_columns
from llmeval.labels.match import CleanedTable
from llmeval.labels.sheets import Sheet
from llmeval.labels.stored import StoredLabels
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.load import load_tables, texts_for_checks
from llmeval.scores.schema import ANALYSED, KNOWN_LABEL, QUESTION_COLUMNS, RATER_COLUMNS, column_for, folded
from llmeval.scores.source import Source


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
) -> Labeled:
    """For `replace`, see `add_labels`; for `apart` and `to_analyse`, `load_tables`."""
    stored = StoredLabels([given for given in inputs if isinstance(given, Path)])
    if stored.paths:
        layout = layout.with_declared(stored.project.columns)
    rated, kept = stored.rated(), layout.keep
    draws = ProjectDraws(stored)
    paged = draws.criteria()
    layout = dataclasses.replace(layout, rated=[*layout.rated, *stored.names(), *paged])
    needed: list[str] = []
    if kept is not None:
        named = [folded(name) for name in (layout.mapped.get("label", "label"), *kept)]
        rated = [name for name in {*rated, *paged} if name in named]
        needed = needed_columns(sheets, rated)
        beside = [column_for(kind, named[0]) for kind in RATER_COLUMNS]
        kept = [*kept, *beside, *(f"known_{name}" for name in named)]
        layout = dataclasses.replace(layout, keep=[*kept, *needed])
    sources, from_logs = load_tables(inputs, layout, sheets, apart, to_analyse)
    label = label_name(sources)
    carried = _carried_criteria(sources)
    for source in sources:
        _take_raters_of_label(source)
    table = combine(sources)

    cleaned, fitted = CleanedTable(table), list[Fitted]()
    with_draws = table
    if paged and (kept is None or rated):  # Otherwise the texts have not been read.
        with_draws, fitted = draws.attached(cleaned, label)
    # An exported table may have come from a project that asks something else under the same name.
    rated = [
        name for name in rated if agree(carried.get(name, {}), stored.facts(name) if name in carried else {})
    ]
    joined = join(
        with_draws, sheets, stored, label, replace, cleaned.known_views, rated, table if fitted else None
    )

    criteria: dict[str, Mapping[str, Any]] = dict(criteria_of(joined, stored, label))
    columns = {folded(name): name for name in joined.table.columns if name != "label"} | {
        folded(label): "label"
    }
    criteria |= {columns[name]: facts for name, facts in carried.items() if name in columns}
    attrs: dict[str, Any] = (
        {"criteria": {name: _complete(facts) for name, facts in criteria.items()}} if criteria else {}
    )
    design = {key: value for source in sources for key, value in source.settings.get("design", {}).items()}
    if design := design | (stored.project.declared if stored.paths else {}):
        attrs["design"] = design
    unasked: set[str] = set()
    if kept is not None:
        unasked = {*texts_for_checks(sheets), *needed} - {*map(folded, kept), *ANALYSED, *QUESTION_COLUMNS}
    extra = [name for name in joined.table.columns if folded(name) in unasked]
    return Labeled(sources, from_logs, stored, table, joined, label, attrs, extra, draws, fitted)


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
        for name, given in source.settings.get("criteria", {}).items():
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


def _take_raters_of_label(source: Source) -> None:
    """Under --label-column, put that criterion's raters and known labels in the place of those of `label`."""
    label = label_name([source])
    if folded(label) in ("label", folded(source.settings.get("label", "label"))):
        return
    own = {column_for(kind, label): kind for kind in RATER_COLUMNS} | {f"known_{label}": KNOWN_LABEL}
    source.frame = source.frame.drop(columns=list(own.values()), errors="ignore").rename(columns=own)
