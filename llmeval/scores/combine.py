"""Stack cleaned tables, and check that their rows agree with each other."""

import logging
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.scores.fingerprints import arrow_text, repeated_rows
from llmeval.scores.questions import check_prompts, check_questions
from llmeval.scores.schema import ROW_KEY, question_hash
from llmeval.scores.source import Source, shown
from llmeval.scores.values import as_text
from llmeval.text import counted

Locator = Callable[[int], str]
_BLOCK = 1 << 18
_GIVEN_UP = pd.DataFrame()

notes = logging.getLogger("llmeval")


def describe_row(table: pd.DataFrame, position: int) -> str:
    """A row by its ids, such as "item '7', model 'new'"."""
    cells = {name: table[name].iloc[position] for name in ROW_KEY if name in table.columns}
    return ", ".join(f"{name} {shown(cell)}" for name, cell in cells.items() if pd.notna(cell))


def combine(sources: Sequence[Source]) -> pd.DataFrame:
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
    for names in (["model", "opponent"], ["task"]):
        _check_spelling([table[name] for name in names if name in table.columns], locate)
    if "item" not in table.columns:
        return table
    check_questions(table, locate)
    return _without_repeats(table, locate)


def _stack(sources: Sequence[Source]) -> pd.DataFrame:
    if len(sources) == 1:
        return sources[0].frame.reset_index(drop=True)
    for name in ("item", "task", "cluster", "weight"):
        having = [source for source in sources if name in source.frame.columns]
        lacking = [source for source in sources if name not in source.frame.columns]
        if having and lacking:
            raise lacking[0].lacks(name, f"{having[0].name} has one, so add it here or remove it there.")
    check_prompts(sources)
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


def _check_spelling(columns: Sequence[pd.Series], locate: Locator) -> None:
    seen: dict[str, str] = {}
    for column in columns:
        for name in arrow_text(column).unique().drop_null().to_pylist():
            other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if other != name:
                raise InputError(
                    f"{locate(int((column == name).argmax()))}: the {column.name} {shown(name)} differs from "
                    f"{shown(other)} only in letter case or form, or a final period. Spell them alike, or "
                    "give them different names."
                )


def _changes(column: pd.Series, rows: Ints) -> Bools:
    """Whether each of the rows but the first differs from the one before it."""
    # Each take would copy a column that is in pieces, so gather the rows into one piece first.
    if column.dtype == object or 2 * len(rows) < len(column):
        wanted = np.zeros(len(column), bool)
        wanted[rows] = True
        column, rows = column[wanted], np.cumsum(wanted, dtype=np.uint32)[rows].astype(np.int64) - 1
    values = column.array
    if column.dtype in (object, "str"):
        values = pd.array(arrow_text(as_text(column)).combine_chunks(), "str")
    pa.default_memory_pool().release_unused()
    changes = np.empty(len(rows) - 1, bool)
    for start in range(0, len(changes), _BLOCK):
        block = values.take(rows[start : start + _BLOCK + 1])
        blank = np.asarray(block.isna())
        unequal = pd.Series(block[1:] != block[:-1]).to_numpy(bool, na_value=True)
        changes[start : start + _BLOCK] = unequal & ~(blank[1:] & blank[:-1])
    return changes


def _without_repeats(table: pd.DataFrame, locate: Locator) -> pd.DataFrame:
    key = [name for name in ROW_KEY if name in table.columns]
    rows = repeated_rows([table[name] for name in key])
    if not len(rows):
        return table
    repeats = ~np.logical_or.reduce([_changes(table[name], rows) for name in key])
    # A column without a name holds the row numbers of whatever saved the file.
    for name in [it for it in table.columns if it not in key and not it.lower().startswith("unnamed")]:
        for at in np.flatnonzero(repeats & _changes(table[name], rows))[:1]:
            one, other = rows[at : at + 2]
            raise InputError(
                f"{locate(one)} and {locate(other)} are both {describe_row(table, one)}, but conflict in "
                f"{name!r}: {shown(table[name].iloc[one])} and {shown(table[name].iloc[other])}. Remove one "
                "of these duplicates, or tell them apart in a column named sample (for repeated responses) "
                "or task (for benchmarks). To join a file of labels, pass it as --labels."
            )
    if repeats.any():
        notes.warning(f"Left out {counted(int(repeats.sum()), 'duplicate row')}: each response counts once.")
    kept = np.ones(len(table), bool)
    kept[rows[1:][repeats]] = False
    columns = {}
    for name in table.columns:
        pa.default_memory_pool().release_unused()
        columns[name] = table.pop(name).array[kept]
    return pd.DataFrame(columns, copy=False)
