"""Keep what people added to a run's table, such as labels, while what they saw stays the same.

A model's labels, of every criterion, and the record of their draw form a set, which is shown or set aside
as a whole.
"""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from llmeval.databases import refuse_database
from llmeval.errors import InputError
from llmeval.labels.match import still_random
from llmeval.labels.stored import StoredLabels
from llmeval.runs.columns import OWN_COLUMNS, RUN_CHANCE, RUN_LABEL
from llmeval.runs.provenance import Record
from llmeval.runs.store import RunStore
from llmeval.scores.schema import ROUND_COLUMNS, ROW_KEY, folded
from llmeval.scores.transcripts import ATTACHED, attached_columns, comparable_text
from llmeval.scores.values import as_text, cell_text
from llmeval.text import counted

_CONTENT = ("question_hash", "response", "opponent_response")
_VIEW = (*_CONTENT, "question", "prompt", "reference", *ATTACHED)
_DRAW = ("label_prob", *ROUND_COLUMNS)
# The number of the set for all other columns, which need no random sample.
_UNDRAWN = 0

notes = logging.getLogger("llmeval")


class _Row(NamedTuple):
    """`content` joins hashes of the response, the question as shown, the reference, and what is attached.

    Earlier formats recorded fewer of them, and `_complete` adds the rest.
    """

    model: str
    ids: str
    content: str


Cells = dict[str, Any]
Sets = defaultdict[tuple[str, int], dict[_Row, Cells]]


def previous_columns(path: Path) -> list[str]:
    """The columns of the table that the run would replace, which must be an earlier run's."""
    if not path.exists():
        return []
    refuse_database(path)
    try:
        names: list[str] = pq.read_schema(path).names
    except (pa.ArrowException, OSError):
        names = []
    if not {RUN_LABEL, "label"} <= set(names):
        raise InputError(
            f"{path} is not a table that a run wrote, and would be lost. Move it, or use another folder."
        )
    return names


def carry_over(
    table: pd.DataFrame, path: Path, store: RunStore, last: Record, remedy: str = "", widened: bool = False
) -> None:
    """Save the additions to the table at `path` in the store, and put all that still fit into `table`.

    `last` is the record of the run that wrote that table. `remedy` ends the note about labels set aside.
    `widened` says that it held only a task's first items, and `table` holds others.
    """
    sets: Sets = defaultdict(dict)
    for key, cells in store.annotations().items():
        number, *row = json.loads(key)
        sets[row[0], number][_Row(*row)] = cells
    before = _save_additions(path, table, sets, store, last, widened)
    if not any(sets.values()):
        return
    rows, by_prompt = _rows(table), _rows_by_prompt(table)
    _complete(sets, rows, store, by_prompt)
    shown = _shown(sets, rows)
    # A renamed model that has no additions of its own yet takes over those of its former name.
    having = {row.model for row, cells in zip(rows, shown, strict=True) if cells}
    if former := _former_names(table, store.renamed.keys() - having, list(before)):
        renamed = table.assign(model=table["model"].replace(former))
        rows, by_prompt = _rows(renamed), _rows_by_prompt(renamed)
        _complete(sets, rows, store, by_prompt)
        shown = _shown(sets, rows)
    _add_columns(table, pd.DataFrame(shown, table.index))
    labeled = {
        start
        for *forms, cells in zip(rows, by_prompt or rows, shown, strict=True)
        if "label" in cells
        for row in forms
        for start in _starts(row)
    }
    if gone := {row for row, was_labeled in before.items() if was_labeled} - labeled:
        same = len(gone.intersection(rows))
        others = f" That includes {same:,} of unchanged responses, which alone are no random sample."
        notes.warning(
            f"Set aside {counted(len(gone), 'added label')}, because labeled responses, or their questions, "
            f"references or contexts, have changed or left the table.{others if same else ''} They return "
            f"with those responses.{remedy}"
        )


def _former_names(table: pd.DataFrame, models: set[str], before: list[_Row]) -> dict[str, str]:
    """For each of these models, the name under which the last table held its responses."""
    responses = {row.ids: _starts(row)[0] for row in before}
    former: dict[str, str] = {}
    for model in sorted(models):
        own = table[table["model"] == model]
        for name in dict.fromkeys([model, *(row.model for row in before)]):
            shared = [_starts(row)[0] for row in _rows(own.assign(model=name)) if row.ids in responses]
            if name not in former.values() and shared and all(responses[row.ids] == row for row in shared):
                former[model] = name
                break
    return former


def _shown(sets: Sets, rows: list[_Row]) -> list[Cells]:
    numbers = _fitting(sets, rows)
    return [
        sets[row.model, _UNDRAWN].get(row, {}) | sets[row.model, numbers[row.model]].get(row, {})
        for row in rows
    ]


def _add_columns(table: pd.DataFrame, added: pd.DataFrame) -> None:
    for name in added.columns:
        if name not in table.columns:
            table[name] = added[name]
        elif name in ("label", *_DRAW) or not (added[name].notna() & table[name].notna()).any():
            table[name] = added[name].combine_first(table[name])
        else:
            table[f"{name}_added"] = added[name]
            notes.warning(
                f"The run has its own column {name}, so the one that was added is now {name}_added."
            )


def _starts(row: _Row) -> list[_Row]:
    """The row as it was recorded with one hash of its content, with two, and so on."""
    parts = row.content.split(":")
    return [row._replace(content=":".join(parts[: count + 1])) for count in range(len(parts))]


def _rows_by_prompt(table: pd.DataFrame) -> list[_Row]:
    """The rows as they were recorded while raters read the whole prompt; none if that is still so."""
    return _rows(table.drop(columns="question")) if "question" in table else []


def _complete(sets: Sets, rows: list[_Row], store: RunStore, by_prompt: Sequence[_Row] = ()) -> None:
    """Tie additions whose view was recorded in part, or `by_prompt`, to the first rows that fit them."""
    held = {row for members in sets.values() for row in members}
    whole = {
        start: row
        for forms in (rows, by_prompt)
        for row, form in zip(rows, forms, strict=False)
        for start in _starts(form)
        if start in held and start != row
    }
    if not whole:
        return
    changes: list[tuple[str, Cells]] = []
    for (_, number), members in sets.items():
        for old in whole.keys() & members.keys():
            cells = members[whole[old]] = members.pop(old)
            changes += [(json.dumps([number, *old]), {}), (json.dumps([number, *whole[old]]), cells)]
    store.annotate(changes)


def _fitting(sets: Sets, rows: list[_Row]) -> dict[str, int]:
    """For each model, the last set whose responses these still are; or else the number of a new one."""
    contents = {row.ids: row.content for row in rows}

    def fits(members: dict[_Row, Cells]) -> bool:
        drawn = [row for row, cells in members.items() if cells.keys() - _DRAW or cells.get("draw_round")]
        return still_random(
            sum(contents.get(row.ids, row.content) != row.content for row in drawn), len(drawn)
        )

    numbers = {}
    for model in {row.model for row in rows}:
        own = [number for (name, number), members in sets.items() if name == model and number and members]
        numbers[model] = max(
            (number for number in own if fits(sets[model, number])), default=max(own, default=_UNDRAWN) + 1
        )
    return numbers


def _foreign_columns(path: Path, names: list[str], last: Record) -> list[str]:
    """The columns that someone added to the table at `path`, or filled further."""
    filled: Mapping[str, int] = last.get("columns", {})
    judges = [judge["column"] for judge in last.get("judges", ())]
    own = {*judges, "label", RUN_LABEL, RUN_CHANCE, *(OWN_COLUMNS & filled.keys() if filled else OWN_COLUMNS)}
    others = [name for name in names if name not in own]
    counts = pd.read_parquet(path, columns=[name for name in others if name in filled]).count()
    return [name for name in others if name in _DRAW or name not in filled or counts[name] > filled[name]]


def _save_additions(
    path: Path, table: pd.DataFrame, sets: Sets, store: RunStore, last: Record, widened: bool
) -> dict[_Row, bool]:
    """Bring the sets that the table at `path` showed up to date. Says which rows had an added label."""
    names = previous_columns(path)
    if not names:
        return {}
    foreign = _foreign_columns(path, names, last)
    cells = pd.read_parquet(path, columns=["label", *foreign, *{RUN_LABEL, RUN_CHANCE}.intersection(names)])
    if RUN_CHANCE in cells and cells.pop(RUN_CHANCE).equals(cells.get("label_prob", pd.Series())):
        cells = cells.drop(columns=list(_DRAW), errors="ignore")
    as_given = cells["label"] == cells.pop(RUN_LABEL)
    if not sets and cells.assign(label=cells["label"].mask(as_given)).isna().all(axis=None):
        return {}
    # An added column is no part of the view, whatever its name.
    seen = [name for name in (*ROW_KEY, *_VIEW) if name in names and name not in foreign]
    rows = _rows(pd.read_parquet(path, columns=seen), with_reference="columns" in last or "reference" in seen)
    _complete(sets, rows, store)
    _blank_repeated(cells, rows, table)
    if widened and not set(ROUND_COLUMNS) & set(cells.columns):
        cells = _as_a_round(cells, cells["label"].notna() & ~as_given, [row.model for row in rows])
    numbers, changes = _fitting(sets, rows), []
    rated = set(StoredLabels([path]).rated())
    sampled = ["label", *_DRAW, *(name for name in foreign if folded(name) in rated)]
    records = cells.astype(object).where(cells.notna(), None).to_dict("records")
    for row, record, given in zip(rows, records, as_given.tolist(), strict=True):
        undrawn = {str(name): cell for name, cell in record.items() if cell is not None}
        drawn = {name: undrawn.pop(name) for name in sampled if name in undrawn}
        # A person's label stays theirs when a grader comes to agree with it.
        if given and drawn["label"] != sets[row.model, numbers[row.model]].get(row, {}).get("label"):
            del drawn["label"]
        for number, new in ((_UNDRAWN, undrawn), (numbers[row.model], drawn)):
            if new != sets[row.model, number].pop(row, {}):
                changes.append((json.dumps([number, *row]), new))
            if new:
                sets[row.model, number][row] = new
    store.annotate(changes)
    return {row: "label" in sets[row.model, numbers[row.model]].get(row, {}) for row in rows}


def _as_a_round(cells: pd.DataFrame, added: "pd.Series[bool]", models: list[str]) -> pd.DataFrame:
    """Record that the `added` labels were drawn from these rows alone, so that they speak for no others."""
    labeled, model = cells["label"].notna(), np.array(models)
    chance = cells.get("label_prob", labeled.groupby(model).transform("mean"))
    record = dict(zip(ROUND_COLUMNS, (labeled.astype(float), 0.0, chance), strict=False))
    drawn = pd.DataFrame({**record, "label_prob": chance})[added.groupby(model).transform("any")]
    return cells.combine_first(drawn) if len(drawn) else cells


def _blank_repeated(cells: pd.DataFrame, rows: list[_Row], table: pd.DataFrame) -> None:
    """A cell that the new table has too, as from a file of responses, is no addition."""
    if shared := [name for name in cells.columns if name in table.columns and name not in ("label", *_DRAW)]:
        places = {ids: place for place, ids in enumerate(_hashes(table, ROW_KEY))}
        new = table[shared].reindex([places.get(row.ids, -1) for row in rows]).set_axis(cells.index)
        for name in shared:
            cells[name] = cells[name].mask(as_text(cells[name]) == as_text(new[name]))


def _rows(table: pd.DataFrame, with_reference: bool = True) -> list[_Row]:
    parts: list[tuple[str, ...]] = [_CONTENT, ("question" if "question" in table else "prompt",)]
    hashes = [_hashes(table, names) for names in parts]
    if with_reference:
        hashes += [_hashes(table, ("reference",)), _attached_hashes(table)]
    contents = map(":".join, zip(*hashes, strict=True))
    return list(map(_Row, table["model"].tolist(), _hashes(table, ROW_KEY), contents))


def _attached_hashes(table: pd.DataFrame) -> list[str]:
    """A hash of each row's transcript and contexts, whatever their columns are named."""
    columns = [map(partial(comparable_text, name), table[name]) for name in attached_columns(table.columns)]
    rows = zip(*columns, strict=True) if columns else [()] * len(table)
    return [hashlib.sha256("\n".join(filter(None, texts)).encode()).hexdigest()[:32] for texts in rows]


def _hashes(table: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    def cells(name: str) -> list[Any]:
        # A table gains these columns when some row has a second sample, or a reference.
        if name not in table:
            return [0 if name == "sample" else None] * len(table)
        if name == "reference":
            return [cell_text(cell) for cell in table[name].tolist()]
        return table[name].tolist()

    texts = map(json.dumps, zip(*map(cells, names), strict=True))
    return [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts]
