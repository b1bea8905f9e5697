"""Keep what people added to a run's table, such as labels, for as long as the responses are the same.

A model's labels and the record of their draw form a set, which is shown or set aside as a whole.
"""

import hashlib
import json
import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from llmeval.errors import InputError
from llmeval.labeling.join import still_random
from llmeval.runs.store import RunStore
from llmeval.runs.table import OWN_COLUMNS, RUN_CHANCE, RUN_LABEL
from llmeval.scores.schema import ROUND_COLUMNS, ROW_KEY, is_judge_name
from llmeval.text import counted

_CONTENT = ("question_hash", "response", "opponent_response")
_DRAW = ("label_prob", *ROUND_COLUMNS)
# The number of the set for all other columns, which need no random sample.
_UNDRAWN = 0

notes = logging.getLogger("llmeval")


class _Row(NamedTuple):
    model: str
    ids: str
    content: str


Cells = dict[str, Any]
Sets = defaultdict[tuple[str, int], dict[_Row, Cells]]


def previous_columns(path: Path) -> list[str]:
    """The columns of the table that the run would replace, which must be an earlier run's."""
    if not path.exists():
        return []
    try:
        names: list[str] = pq.read_schema(path).names
    except (pa.ArrowException, OSError):
        names = []
    if not {RUN_LABEL, "label"} <= set(names):
        raise InputError(
            f"{path} is not a table that a run wrote, and would be lost. Move it, or use another folder."
        )
    return names


def carry_over(table: pd.DataFrame, path: Path, store: RunStore, remedy: str = "") -> None:
    """Save the additions to the table at `path` in the store, and put all that still fit into `table`.

    `remedy` ends the note about labels that are set aside.
    """
    sets: Sets = defaultdict(dict)
    for key, cells in store.annotations().items():
        number, *row = json.loads(key)
        sets[row[0], number][_Row(*row)] = cells
    labeled_before = _save_additions(path, table, sets, store)
    if not any(sets.values()):
        return
    rows = _rows(table)
    numbers = _fitting(sets, rows)
    shown = [
        sets[row.model, _UNDRAWN].get(row, {}) | sets[row.model, numbers[row.model]].get(row, {})
        for row in rows
    ]
    added = pd.DataFrame(shown, table.index)
    for name in added.columns:
        table[name] = added[name].combine_first(table[name]) if name in table.columns else added[name]
    if gone := labeled_before - {row for row, cells in zip(rows, shown, strict=True) if "label" in cells}:
        same = len(gone.intersection(rows))
        others = f" That includes {same:,} of unchanged responses, which alone are no random sample."
        notes.warning(
            f"Set aside {counted(len(gone), 'added label')}, because labeled responses have changed or left "
            f"the table.{others * bool(same)} They return with those responses.{remedy}"
        )


def _fitting(sets: Sets, rows: list[_Row]) -> dict[str, int]:
    """For each model, the last set whose responses these still are; or else the number of a new one."""
    contents = {row.ids: row.content for row in rows}

    def fits(members: dict[_Row, Cells]) -> bool:
        drawn = [row for row, cells in members.items() if "label" in cells or cells.get("draw_round")]
        return still_random(sum(contents.get(it.ids, it.content) != it.content for it in drawn), len(drawn))

    numbers = {}
    for model in {row.model for row in rows}:
        own = [number for (name, number), members in sets.items() if name == model and number and members]
        numbers[model] = max(
            (it for it in own if fits(sets[model, it])), default=max(own, default=_UNDRAWN) + 1
        )
    return numbers


def _save_additions(path: Path, table: pd.DataFrame, sets: Sets, store: RunStore) -> set[_Row]:
    """Bring the sets that the table at `path` showed up to date. Returns its rows with an added label."""
    names = previous_columns(path)
    if not names:
        return set()
    foreign = [
        name
        for name in names
        if name in _DRAW or not (name in OWN_COLUMNS or name in table.columns or is_judge_name(name))
    ]
    cells = pd.read_parquet(path, columns=["label", *foreign, *{RUN_LABEL, RUN_CHANCE}.intersection(names)])
    if RUN_CHANCE in cells and cells.pop(RUN_CHANCE).equals(cells.get("label_prob", pd.Series())):
        cells = cells.drop(columns=list(_DRAW), errors="ignore")
    as_given = cells["label"] == cells.pop(RUN_LABEL)
    if not sets and cells.assign(label=cells["label"].mask(as_given)).isna().all(axis=None):
        return set()
    rows = _rows(pd.read_parquet(path, columns=[name for name in (*ROW_KEY, *_CONTENT) if name in names]))
    numbers, changes = _fitting(sets, rows), []
    records = cells.astype(object).where(cells.notna(), None).to_dict("records")
    for row, record, given in zip(rows, records, as_given.tolist(), strict=True):
        undrawn = {str(name): cell for name, cell in record.items() if cell is not None}
        drawn = {name: undrawn.pop(name) for name in ("label", *_DRAW) if name in undrawn}
        # A person's label stays theirs when a grader comes to agree with it.
        if given and drawn["label"] != sets[row.model, numbers[row.model]].get(row, {}).get("label"):
            del drawn["label"]
        for number, new in ((_UNDRAWN, undrawn), (numbers[row.model], drawn)):
            if new != sets[row.model, number].pop(row, {}):
                changes.append((json.dumps([number, *row]), new))
            if new:
                sets[row.model, number][row] = new
    store.annotate(changes)
    return {row for row in rows if "label" in sets[row.model, numbers[row.model]].get(row, {})}


def _rows(table: pd.DataFrame) -> list[_Row]:
    def hashes(names: tuple[str, ...]) -> list[str]:
        # A table of single samples has no such column, and gains one when samples are added.
        usual = [(name, 0 if name == "sample" else None) for name in names]
        columns = [table[name].tolist() if name in table else [cell] * len(table) for name, cell in usual]
        texts = map(json.dumps, zip(*columns, strict=True))
        return [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts]

    return list(map(_Row, table["model"].tolist(), hashes(ROW_KEY), hashes(_CONTENT)))
