"""Stack cleaned tables, and check that their rows agree with each other."""

import logging
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.duplicates import duplicated
from llmeval.scores.questions import check_prompts, check_questions
from llmeval.scores.schema import ROW_KEY, question_hash
from llmeval.scores.source import Source, shown
from llmeval.scores.values import as_text
from llmeval.text import counted

Locator = Callable[[int], str]

notes = logging.getLogger("llmeval")


def describe_row(table: pd.DataFrame, position: int) -> str:
    """A row by its ids, such as "item '7', model 'new'"."""
    cells = {name: table[name].iloc[position] for name in ROW_KEY if name in table.columns}
    return ", ".join(f"{name} {shown(cell)}" for name, cell in cells.items() if pd.notna(cell))


def combine(sources: Sequence[Source]) -> pd.DataFrame:
    """One table, in which each response has one row."""

    def locate(position: int) -> str:
        for source in sources:
            if position < len(source.frame):
                break
            position -= len(source.frame)
        return source.row(position)

    table = _stack(sources)
    for names in (["model", "opponent"], ["task"]):
        _check_spelling([table[name] for name in names if name in table.columns], locate)
    if "item" not in table.columns:
        return table
    check_questions(table, locate)
    return _without_duplicates(table, locate)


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
        for name in column.unique().dropna():
            other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if other != name:
                raise InputError(
                    f"{locate(int((column == name).argmax()))}: the {column.name} {shown(name)} differs from "
                    f"{shown(other)} only in letter case or form, or a final period. Spell them alike, or "
                    "give them different names."
                )


def _without_duplicates(table: pd.DataFrame, locate: Locator) -> pd.DataFrame:
    """The first of the rows that share their ids, provided that the others say the same."""
    key = [name for name in ROW_KEY if name in table.columns]
    repeated = duplicated(table[key])
    if not repeated.any():
        return table
    copies = np.flatnonzero(repeated)
    positions = pd.Series(table.index).groupby([table[name] for name in key], sort=False, dropna=False)
    originals = positions.transform("min").to_numpy()[copies]
    # A column without a name holds the row numbers of whatever saved the file.
    for name in [it for it in table.columns if it not in key and not it.lower().startswith("unnamed")]:
        column = as_text(table[name]) if table[name].dtype == object else table[name]
        first, later = (column.take(rows).reset_index(drop=True) for rows in (originals, copies))
        conflicts = (first != later).fillna(True) & (first.notna() | later.notna())
        if conflicts.any():
            one, other = originals[conflicts.argmax()], copies[conflicts.argmax()]
            raise InputError(
                f"{locate(one)} and {locate(other)} are both {describe_row(table, one)}, but conflict in "
                f"{name!r}: {shown(table[name].iloc[one])} and {shown(table[name].iloc[other])}. Remove one "
                "of these duplicates, or tell them apart in a column named sample (for repeated responses) "
                "or task (for benchmarks). To join a file of labels, pass it as --labels."
            )
    notes.warning(f"Left out {counted(len(copies), 'duplicate row')}: each response counts once.")
    return table[~repeated].reset_index(drop=True)
