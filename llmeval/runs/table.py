"""Assemble a run's rows into the score table."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.judges.prompted import Pairwise
from llmeval.judges.protocol import Score
from llmeval.runs.job import Job, Row
from llmeval.runs.recorded import POSITION
from llmeval.scores.schema import question_hash
from llmeval.text import counted

# The label as the run gave it. A `label` that differs from it was put there by someone else.
RUN_LABEL = "run_label"
# Likewise for a `label_prob` that came with the responses.
RUN_CHANCE = "run_label_prob"
OWN_COLUMNS = frozenset(
    ("task", "item", "model", "sample", "opponent", "label", "status", "answer", "prompt", "response")
) | {"opponent_response", "error", "question_hash", RUN_LABEL, RUN_CHANCE}
# Expected values say more than stated verdicts, which is worth a few missing scores and no more.
_LEAST_SHARE_EXPECTED = 0.95
# Rows of text converted at a time: some megabytes.
_PIECE = 2048

notes = logging.getLogger("llmeval")


def build_table(job: Job, rows: Sequence[Row], keep_labels: int | None, seed: int) -> pd.DataFrame:
    positions = [row.position for row in rows]
    items = {position: job.items[position] for position in set(positions)}
    prompts = {position: job.question(item) for position, item in items.items()}
    hashes = {position: question_hash(item.question) for position, item in items.items()}
    columns: dict[str, Any] = {
        "item": _text([items[position].id for position in positions]),
        "model": _text([row.model for row in rows]),
        "sample": np.array([row.sample for row in rows], np.int64),
        "label": np.array([row.label for row in rows], float),
        **{it.name: one_scale([row.scores.get(it.name) for row in rows])[0] for it in job.judges},
        "status": _text([row.status for row in rows]),
        "answer": _text([row.answer for row in rows]),
        "prompt": _text([prompts[position] for position in positions]),
        "response": _text([None if row.status == "failed" else row.text for row in rows]),
        "error": _text([row.text or None if row.status == "failed" else None for row in rows]),
        "question_hash": _text([hashes[position] for position in positions]),
    }
    table = pd.DataFrame(columns, copy=False)
    if job.task is None:
        del table["answer"]
    else:
        table.insert(0, "task", pd.Series(job.task.name, table.index, "str"))
    if job.recorded is not None:
        _pass_through(table, job.recorded.rows, rows)
    if keep_labels is not None:
        _hide_labels(table, np.array(positions), keep_labels, seed)
    table = _as_battles(table, job, rows)
    table[RUN_LABEL] = table["label"]
    if "label_prob" in table.columns:
        table[RUN_CHANCE] = table["label_prob"]
    unused = {"sample": not table["sample"].any(), "error": table["error"].isna().all()}
    return table.drop(columns=[name for name, dropped in unused.items() if dropped])


def one_scale(scores: Sequence[Score | None]) -> tuple[np.ndarray, str]:
    """A judge's column, and whether it holds `expected` values or `stated` verdicts. It never mixes them.

    Expected values are used when nearly every verdict has one; the few without are then missing.
    """
    stated = np.array([score and score.stated for score in scores], float)
    expected = np.array([score and score.expected for score in scores], float)
    having = np.count_nonzero(~np.isnan(expected))
    if having and having >= _LEAST_SHARE_EXPECTED * np.count_nonzero(~np.isnan(stated)):
        return expected, "expected"
    return stated, "stated"


def _text(values: list[Any]) -> "pd.Series[str]":
    """Built in pieces: in one go, Arrow's growing buffer would take three times the text's memory."""
    pieces = (values[start : start + _PIECE] for start in range(0, len(values), _PIECE))
    arrays = [pa.array([it and it.encode() for it in piece], pa.large_string()) for piece in pieces]
    return pd.Series(pd.array(pa.chunked_array(arrays, pa.large_string()), dtype="str"))


def _pass_through(table: pd.DataFrame, recorded: pd.DataFrame, rows: Sequence[Row]) -> None:
    """Carry over the file's other columns, and its labels where the grader gave none."""
    names = [
        name for name in recorded.columns if name not in (*table.columns, POSITION, "question", RUN_LABEL)
    ]
    sources = [-1 if row.source is None else row.source for row in rows]
    shared = recorded.columns.intersection(["label", "prompt"])
    given = recorded[[*names, *shared]].reindex(sources).set_axis(table.index)
    for name in names:
        table[name] = given[name]
    if "prompt" in given.columns:
        table["prompt"] = given["prompt"].fillna(table["prompt"])
    # Rows of live models have no source, but belong to their item's task and cluster.
    for name in {"task", "cluster"}.intersection(names):
        table[name] = table[name].groupby(np.array([row.position for row in rows])).transform("first")
    if "label" in given.columns:
        if count := int(((given["label"] - table["label"]).abs() > 0).sum()):
            notes.warning(f"The grader's verdict replaces {counted(count, 'differing label')} in the file.")
        table["label"] = table["label"].fillna(given["label"]).mask(table["status"] == "failed")


def _hide_labels(table: pd.DataFrame, positions: np.ndarray, count: int, seed: int) -> None:
    answered = np.unique(positions[table["label"].notna()])
    if count > len(answered):
        notes.warning(
            f"Kept every label: only {counted(len(answered), 'item')} can be labeled, not {count:,}."
        )
    kept = np.random.default_rng(seed).permutation(answered)[:count]
    table["label"] = table["label"].where(np.isin(positions, kept))


def _as_battles(table: pd.DataFrame, job: Job, rows: Sequence[Row]) -> pd.DataFrame:
    """With only pairwise judges and no labels of single responses, a row is a battle to be labeled."""
    opponents = {it.judge.against if isinstance(it.judge, Pairwise) else None for it in job.judges}
    graded = any(item.reference is not None for item in job.items.values())
    if len(opponents) != 1 or None in opponents or graded or "opponent" in table.columns:
        return table
    (opponent,) = opponents
    if table["label"][table["model"] == opponent].notna().any():
        return table
    texts: dict[int, dict[int, str]] = {}
    for row in rows:
        if row.model == opponent and row.status != "failed":
            texts.setdefault(row.position, {})[row.sample] = row.text
    faced = ((texts.get(row.position), row.sample) for row in rows)
    table.insert(table.columns.tolist().index("model") + 1, "opponent", opponent)
    table["opponent_response"] = _text([own and own.get(sample, own[min(own)]) for own, sample in faced])
    # A battle whose other side is missing cannot be labeled.
    table["status"] = table["status"].mask(table["opponent_response"].isna(), "failed")
    return table[table["model"] != opponent].reset_index(drop=True)
