"""Stack cleaned tables, and check that their rows agree with each other."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.scores.fingerprints import count_repeats, repeated_rows
from llmeval.scores.schema import ROW_KEY, question_hash
from llmeval.scores.source import Source, shown
from llmeval.scores.values import as_text
from llmeval.text import counted

Locator = Callable[[int], str]
_BLOCK = 1 << 18

notes = logging.getLogger("llmeval")


def describe_row(table: pd.DataFrame, position: int) -> str:
    """A row by its ids, such as "item '7', model 'new'"."""
    cells = {name: table[name].iloc[position] for name in ROW_KEY if name in table.columns}
    return ", ".join(f"{name} {shown(cell)}" for name, cell in cells.items() if pd.notna(cell))


def combine(sources: Sequence[Source], identified_by: Sequence[str] = ("item",)) -> pd.DataFrame:
    """One table, in which each response has one row. The sources give up their frames."""
    places = [(source.name, source.frame.index) for source in sources]

    def locate(position: int) -> str:
        for name, rows in places:
            if position < len(rows):
                return f"{name}, row {rows[position]}"
            position -= len(rows)
        raise IndexError(position)

    table = _stack(sources)
    for source in sources:
        source.frame = _GIVEN_UP
    for name in ("model", "task"):
        if name in table.columns:
            _check_spelling(table[name], locate)
    if "item" in table.columns:
        _check_questions(table, locate)
    identifier = next((name for name in identified_by if name in table.columns), None)
    if identifier is None:
        return table
    key = [identifier if name == "item" else name for name in ROW_KEY]
    return _without_repeats(table, [name for name in key if name in table.columns], locate)


_GIVEN_UP = pd.DataFrame()


def _stack(sources: Sequence[Source]) -> pd.DataFrame:
    if len(sources) == 1:
        return sources[0].frame.reset_index(drop=True)
    for name in ("item", "task", "cluster", "weight"):
        having = [source for source in sources if name in source.frame.columns]
        lacking = [source for source in sources if name not in source.frame.columns]
        if having and lacking:
            raise lacking[0].lacks(name, f"{having[0].name} has one, so add it here or remove it there.")
    frames = [source.frame for source in sources]
    for frame in frames:
        if "question" in frame.columns and "question_hash" not in frame.columns:
            frame["question_hash"] = frame["question"].map(question_hash, na_action="ignore").astype("str")
    for name, usual in (("sample", 0), ("status", "ok")):
        if any(name in frame.columns for frame in frames):
            frames = [frame if name in frame.columns else frame.assign(**{name: usual}) for frame in frames]
    table = pd.concat(frames, ignore_index=True)
    if "sample" in table.columns and table["sample"].dtype == object:
        table["sample"] = as_text(table["sample"])
    return table


def _check_spelling(column: pd.Series, locate: Locator) -> None:
    seen: dict[str, str] = {}
    for name in column.array.__arrow_array__().unique().to_pylist():  # type: ignore[attr-defined]
        other = seen.setdefault(name.casefold(), name)
        if other != name:
            raise InputError(
                f"{locate(int((column == name).argmax()))}: the {column.name} {shown(name)} differs from "
                f"{shown(other)} only in letter case. Spell them alike, or give them clearly different names."
            )


def _check_questions(table: pd.DataFrame, locate: Locator) -> None:
    name = next((name for name in ("question_hash", "question") if name in table.columns), None)
    if name is None:
        return
    key = [column for column in ("task", "item") if column in table.columns]
    asked = table[[*key, name]].dropna() if table[name].hasnans else table
    ids = [asked[column] for column in key]
    if count_repeats(ids) == count_repeats([*ids, asked[name]]):
        return
    distinct = asked[[*key, name]].drop_duplicates()
    if name == "question":
        distinct = distinct.assign(question=distinct[name].map(question_hash)).drop_duplicates()
    clashes = distinct[distinct.duplicated(key)]
    if len(clashes):
        first = distinct.index[(distinct[key] == clashes[key].iloc[0]).all(axis=1)][0]
        raise InputError(
            f"Item {shown(clashes['item'].iloc[0])} names different questions in {locate(first)} and "
            f"{locate(clashes.index[0])}. Give each question one id, or tell the sets apart in a task column."
        )


def _differ(column: pd.Series, left: Ints, right: Ints) -> Bools:
    one, other = (column.take(rows).reset_index(drop=True) for rows in (left, right))
    if column.dtype == object:
        one, other = as_text(one), as_text(other)
    return ((one != other).to_numpy(bool, na_value=True) & ~(one.isna() & other.isna())).to_numpy(bool)


def _without_repeats(table: pd.DataFrame, key: list[str], locate: Locator) -> pd.DataFrame:
    rows = repeated_rows([table[name] for name in key])
    if not len(rows):
        return table
    kept = np.ones(len(table), bool)
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK + 1]
        earlier, later = block[:-1], block[1:]
        same = ~np.logical_or.reduce([_differ(table[name], earlier, later) for name in key])
        earlier, later = earlier[same], later[same]
        for name in table.columns.difference(key):
            for at in np.flatnonzero(_differ(table[name], earlier, later))[:1]:
                raise InputError(
                    f"{locate(earlier[at])} and {locate(later[at])} are both "
                    f"{describe_row(table, later[at])}, "
                    f"but conflict in {name!r}: {shown(table[name].iloc[earlier[at]])} and "
                    f"{shown(table[name].iloc[later[at]])}. Remove one of these duplicates, or number "
                    "repeated responses in a column named sample."
                )
        kept[later] = False
    if not kept.all():
        notes.warning(
            f"Left out {counted(len(kept) - kept.sum(), 'duplicate row')}: each response counts once."
        )
    return pd.DataFrame({name: table.pop(name).array[kept] for name in table.columns}, copy=False)
