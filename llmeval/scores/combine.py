"""Stack cleaned tables, and check that their rows agree with each other."""

import logging
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.scores.duplicates import first_rows, id_codes
from llmeval.scores.questions import check_prompts, check_questions
from llmeval.scores.raters import pool_raters
from llmeval.scores.schema import DIGESTS, ROW_KEY, question_hash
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
    items = id_codes(table, [name for name in ("item", "task") if name in table.columns])
    check_prompts(sources, items)
    check_questions(table, items, locate)
    others = [name for name in ("model", "sample", "opponent") if name in table.columns]
    table = pool_raters(table)
    kept = table.index
    firsts = first_rows(id_codes(table, others, items if len(kept) == len(items) else items[kept]))
    return _without_duplicates(table.reset_index(drop=True), firsts, lambda at: locate(kept[at]))


def _question_hashes(questions: pd.Series) -> pd.Series:
    return as_text(questions).map(question_hash, na_action="ignore").astype("str")


def _stack(sources: Sequence[Source]) -> pd.DataFrame:
    if len(sources) == 1:
        return sources[0].frame.reset_index(drop=True)
    for name in ("item", "task", "cluster", "weight"):
        having = [source for source in sources if name in source.frame.columns]
        lacking = [source for source in sources if name not in source.frame.columns]
        if having and lacking:
            raise lacking[0].lacks(name, f"{having[0].name} has one, so add it here or remove it there.")
    frames = [source.frame for source in sources]
    if any("question_hash" in frame.columns for frame in frames):
        for source in sources:
            if "question" in source.texts and "question_hash" not in source.frame.columns:
                source.frame["question_hash"] = source.converted("question", _question_hashes)
    for name, usual in (("sample", 0), ("status", "ok")):
        if any(name in frame.columns for frame in frames):
            frames = [frame if name in frame.columns else frame.assign(**{name: usual}) for frame in frames]
    table = pd.concat(frames, ignore_index=True)
    if {"question", "question_hash", "prompt", "item"} <= set(table.columns) and table["question"].hasnans:
        table["question"] = _shared_questions(table)
    if "sample" in table.columns and table["sample"].dtype == object:
        table["sample"] = as_text(table["sample"])
    return table


def _shared_questions(table: pd.DataFrame) -> pd.Series:
    """The column `question`, in which a run without one has that of the other runs.

    Raters would otherwise read one run's whole prompt, and could tell it from the others.
    """
    bare = table["question"].where(table["question"] != table["prompt"])
    same_item = [table[name] for name in ("task", "item", "question_hash") if name in table.columns]
    return table["question"].fillna(bare.groupby(same_item).transform("first"))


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


def _without_duplicates(table: pd.DataFrame, first_with_ids: Ints, locate: Locator) -> pd.DataFrame:
    """The first of the rows that share their ids, provided that the others say the same."""
    key = [name for name in ROW_KEY if name in table.columns]
    repeated: Bools = first_with_ids != np.arange(len(table))
    if not repeated.any():
        return table
    copies = np.flatnonzero(repeated)
    originals = first_with_ids[copies]
    # A column without a name holds the row numbers of whatever saved the file.
    for name in [
        name for name in table.columns if name not in key and not name.lower().startswith("unnamed")
    ]:
        column = as_text(table[name]) if table[name].dtype == object else table[name]
        first, later = (column.take(rows).reset_index(drop=True) for rows in (originals, copies))
        conflicts = (first != later).fillna(True) & (first.notna() | later.notna())
        if conflicts.any():
            one, other = int(originals[conflicts.argmax()]), int(copies[conflicts.argmax()])
            cells = f": {shown(table[name].iloc[one])} and {shown(table[name].iloc[other])}"
            conflict = repr(name.removesuffix("_digest")) if name in DIGESTS else repr(name) + cells
            raise InputError(
                f"{locate(one)} and {locate(other)} are both {describe_row(table, one)}, but conflict in "
                f"{conflict}. Remove one of these duplicates, or tell them apart in a column named sample "
                "(for repeated responses) or task (for benchmarks). To join a file of labels, pass it as "
                "--labels."
            )
    notes.warning(f"Left out {counted(len(copies), 'duplicate row')}: each response counts once.")
    return table[~repeated].reset_index(drop=True)
