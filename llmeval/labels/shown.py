"""The further columns that each criterion's raters see, which a project remembers from one run to the next.

A table that was read or exported has them in its design, under "shown", as a list for each criterion.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from llmeval.errors import InputError
from llmeval.labels.folder import Folder
from llmeval.labels.rating import Show
from llmeval.labels.show import checked_show, columns_named, further_columns, with_columns
from llmeval.labels.stored import StoredLabels
from llmeval.scores.exported import with_settings
from llmeval.scores.schema import criterion_in, folded

Shown = dict[str, list[str]]


def shown_in_project(stored: StoredLabels) -> Shown:
    """By criterion, what `--show` last settled, or else all that its ratings were given with."""
    found: dict[str, set[str]] = {}
    if stored.paths:
        wide = stored.history[stored.history["show"].str.contains(",")]
        for criterion, show in wide[["criterion", "show"]].drop_duplicates().itertuples(index=False):
            found.setdefault(criterion, set()).update(further_columns(show))
    shown = {criterion: sorted(names) for criterion, names in found.items()}
    for folder in reversed(stored.folders):
        for record in sorted(folder.read("shown"), key=lambda record: str(record.get("time"))):
            shown |= checked_shown(record.get("shown"), f"A record in {folder.path / 'shown'}")
    return shown


def checked_shown(entry: object, place: str) -> Shown:
    if not isinstance(entry, dict) or not all(
        isinstance(names, list) and all(isinstance(name, str) for name in names) for names in entry.values()
    ):
        raise InputError(f"{place} does not list the shown columns as llmeval wrote them. Restore it.")
    return entry


def remembered(attrs: Mapping[Any, Any], criterion: str | None = None) -> list[str]:
    """The folded names of the criterion's further columns, by default the label's. A table may lack some."""
    return list(attrs.get("design", {}).get("shown", {}).get(folded(criterion or criterion_in(attrs)), ()))


def shown_columns(table: pd.DataFrame, criterion: str | None = None) -> list[str]:
    """Those columns of a table from `read_scores` that the criterion's raters see beside each response."""
    return list(columns_named(table, remembered(table.attrs, criterion)).values())


def settled_show(
    table: pd.DataFrame, names: str | Iterable[str], criteria: Sequence[str], before: Sequence[str]
) -> tuple[Show, list[str]]:
    """What raters see, given `--show` and the columns remembered `before`; and those to remember now.

    Names add to the remembered columns, unless "response" is among them.
    """
    names = [names] if isinstance(names, str) else list(names)
    show = checked_show(table, names, criteria)
    if "response" in {folded(part) for name in names for part in str(name).split(",")}:
        return show, further_columns(show)
    return with_columns(show, columns_named(table, before)), sorted({*before, *further_columns(show)})


def remember(stored: StoredLabels, criterion: str, names: Sequence[str]) -> None:
    record = {"shown": {criterion: list(names)}, "time": f"{time.time():017.6f}"}
    Folder(stored.project.labels_folder).append("shown", [record])


def remembering(table: pd.DataFrame, criterion: str, names: Sequence[str]) -> pd.DataFrame:
    """The table from `read_scores`, which says itself that the criterion's raters see these columns."""
    design = table.attrs.get("design", {})
    attrs = table.attrs | {"design": design | {"shown": design.get("shown", {}) | {criterion: list(names)}}}
    table = with_settings(
        table, {"criteria": attrs.get("criteria"), "design": attrs["design"], "label": criterion}
    )
    table.attrs = attrs
    return table
