"""Assemble a run's rows into the score table."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.judges.functions import RowFunction
from llmeval.judges.prompted import Pairwise, Pointwise
from llmeval.judges.protocol import Score
from llmeval.runs.columns import (
    FIGURES,
    GRADER_LABEL,
    MEASURED,
    RUN_CHANCE,
    RUN_LABEL,
    is_reserved,
)
from llmeval.runs.job import Job, Row
from llmeval.runs.origins import record_origins
from llmeval.runs.recorded import POSITION, item_hash
from llmeval.runs.row_cells import CONTEXT, is_answer_key, item_cells
from llmeval.scores.schema import (
    LIMIT_COLUMNS,
    REFERENCE_VERSION,
    SKIPPED,
    folded,
    short_hash,
    skipped_column,
    standard_name,
)
from llmeval.scores.transcripts import CONTEXT_NAMES, MESSAGES, attached_columns
from llmeval.scores.values import as_text, numbers_in
from llmeval.scores.versions import version_column
from llmeval.tasks.cells import json_text
from llmeval.tasks.task import Item, Task
from llmeval.text import counted

# Expected values say more than stated verdicts, which is worth a few missing scores and no more.
_LEAST_SHARE_EXPECTED = 0.95
# Rows of text converted at a time: some megabytes.
_PIECE = 2048

notes = logging.getLogger("llmeval")


def build_table(job: Job, rows: Sequence[Row], keep_labels: int | None, seed: int) -> pd.DataFrame:
    positions = [row.position for row in rows]
    items = {position: job.items[position] for position in set(positions)}
    prompts = {position: job.question(item) for position, item in items.items()}
    hashes = {position: item_hash(item) if item.question else None for position, item in items.items()}
    scores, versions = {}, {}
    for column in job.judges:
        scores[column.name], scale = one_scale([row.scores.get(column.name) for row in rows])
        versions[column.name] = column.version(scale)
    skipped = {"label": np.array(["label" in row.problems for row in rows])}
    answered = np.array([row.status != "failed" for row in rows])
    # A judge that only compares answers has no score for some rows by design.
    asked = [column for column in job.judges if isinstance(column.judge, Pointwise | RowFunction)]
    skipped |= {column.name: answered & np.isnan(scores[column.name]) for column in asked}
    for scorer in job.scorers:
        for name in scorer_columns(scorer, rows):
            scores[name] = np.array([row.metrics.get((scorer.name, name)) for row in rows], float)
            versions[name], skipped[name] = scorer.fingerprint, answered & np.isnan(scores[name])
    reasoning = {
        f"{column.name}_reasoning": _text([row.reasoning.get(column.name) or None for row in rows])
        for column in job.judges
        if isinstance(column.judge, Pointwise)
    }
    columns: dict[str, Any] = {
        "item": _text([items[position].id for position in positions]),
        "model": _text([row.model for row in rows]),
        "sample": np.array([row.sample for row in rows], np.int64),
        "label": np.array([row.label for row in rows], float),
        **scores,
        "status": _text([row.status for row in rows]),
        "answer": _text([row.answer for row in rows]),
        "reference": _text([items[position].reference_text for position in positions]),
        **_figures(job, rows),
        "prompt": _text([prompts[position] or None for position in positions]),
        "response": _text([None if row.status == "failed" else row.text for row in rows]),
        **reasoning,
        "error": _text([row.text or None if row.status == "failed" else None for row in rows]),
        "question_hash": _text([hashes[position] for position in positions]),
    }
    table = pd.DataFrame(columns, copy=False)
    for name in reasoning:
        # Bare ratings give no reason, and would be read as another judge.
        if not table[name].str.contains(r"[^\d\s.,]").any():
            del table[name]
    if job.task is None or job.task.grader is None:
        del table["answer"]
    if all(item.reference is None for item in job.items.values()):
        del table["reference"]
    if job.task is not None:
        table.insert(0, "task", pd.Series(job.task.name, table.index, "str"))
        _add_task_columns(table, job, [items[position] for position in positions])
    if any(isinstance(item_cells(item).get("reference"), list) for item in items.values()):
        # For scoring this table again, since `reference` joins the answers in one phrase.
        table["references"] = _text([json_text(list(items[position].references)) for position in positions])
    _add_attached(table, job, rows)
    _add_returned(table, rows)
    if job.graded:
        versions["label"] = job.grader.fingerprint if job.grader else None
    for name, version in versions.items():
        table[version_column(name)] = pd.Series(version, table.index, "str")
    marks = {skipped_column(name): flags for name, flags in skipped.items() if name in versions}
    table = table.assign(**marks)
    if job.recorded is not None:
        _pass_through(table, job.recorded.rows, rows, job.graded)
    _mark_gaps(table, rows)
    scorers = {name: scorer.name for scorer in job.scorers for name in scorer_columns(scorer, rows)}
    others = [
        name for name in table.columns if not (is_reserved(name) or name in scorers or name == "references")
    ]
    _add_reference_versions(table, job, rows, scorers)
    record_origins(table, {name: job.cells.values(rows, name) for name in others}, scorers)
    if job.task is not None:
        _add_questions(table, job.task, [items[position] for position in positions])
    if keep_labels is not None:
        _hide_labels(table, np.array(positions), keep_labels, seed)
    table = _as_battles(table, job, rows)
    table[RUN_LABEL] = table["label"]
    if "label_prob" in table.columns:
        table[RUN_CHANCE] = table["label_prob"]
    optional = ["error", "prompt", "question_hash", *map(version_column, versions)]
    unused = [name for name in optional if table[name].isna().all()]
    return table.drop(columns=[*unused, *(name for name in ("sample", *marks) if not table[name].any())])


def _add_reference_versions(
    table: pd.DataFrame, job: Job, rows: Sequence[Row], scorers: dict[str, str]
) -> None:
    """Record the right answers that each column was scored against, since people correct those too."""
    functions = {scorer.name: scorer for scorer in job.scorers}
    read = {name: functions[owner].parameters.names() for name, owner in scorers.items()}
    for column in job.judges:
        if isinstance(column.judge, RowFunction):
            read[column.name] = column.judge.parameters.names()
        elif isinstance(column.judge, Pointwise):
            read[column.name] = column.judge.columns
    if job.graded:
        read["label"] = job.grader.parameters.names() if job.grader else ["references"]
    cells = {row.position: job.cells.of(row) for row in rows}
    for scored, names in read.items():
        # `answer` is mostly the model's own, and `references` has one form whatever the other items have.
        wanted = {"references" if name == "reference" else name for name in names if name != "answer"}
        if keys := sorted(filter(is_answer_key, wanted)):
            hashes = {at: short_hash([json_text(own.get(key)) for key in keys]) for at, own in cells.items()}
            table[scored + REFERENCE_VERSION] = _text([hashes[row.position] for row in rows])


def scorer_columns(scorer: RowFunction, rows: Sequence[Row]) -> list[str]:
    """The keys of the dicts that a scorer returned, or else its name."""
    names = dict.fromkeys(name for row in rows for owner, name in row.metrics if owner == scorer.name)
    return list(names) or [scorer.name]


def item_table(job: Job, task: Task) -> pd.DataFrame:
    """What `build_table` says of an item whatever the response, for every item of the run."""
    items = list(job.items.values())
    columns: dict[str, list[Any]] = {
        "task": [task.name] * len(items),
        "item": [item.id for item in items],
        "reference": [item.reference_text for item in items],
        "question_hash": [item_hash(item) for item in items],
        "references": [json_text(list(item.references)) for item in items],
    }
    table = pd.DataFrame({name: _text(cells) for name, cells in columns.items()})
    _add_task_columns(table, job, items)
    _add_questions(table, task, items)
    # Under a template, another run's prompt may have been another.
    if "question" not in table:
        table["prompt"] = _text([job.question(item) for item in items])
    return table


def _figures(job: Job, rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """What each live response took, and the most that it could. Release 0.1.0 stored no latency."""
    models = {model.label: model for model in job.models}
    measures = [job.measures(row) for row in rows]
    figures = {name: np.array([own[name] for own in measures], float) for name in MEASURED}
    limits = [{} if row.tokens is None else models[row.model].limits(row.prompt_tokens or 0) for row in rows]
    for name, column in LIMIT_COLUMNS.items():
        # A server may overrun max_tokens, and a stored reply may have had a longer timeout.
        figures[column] = np.maximum(np.array([own.get(name) for own in limits], float), figures[name])
    return {name: values for name, values in figures.items() if not np.isnan(values).all()}


def _add_questions(table: pd.DataFrame, task: Task, items: Sequence[Item]) -> None:
    """Add the column that raters read, unless the prompts are nothing but the questions."""
    questions = _text([task.prompt.bare(item) for item in items])
    if "prompt" in table:
        prompts = table["prompt"]
    else:
        prompts = _text([item.after_history(task.prompt.fill(item)) for item in items])
    if not questions.eq(prompts).all():
        table["question"] = questions if task.prompt.show == "question" else prompts


def _add_task_columns(table: pd.DataFrame, job: Job, items: Sequence[Item]) -> None:
    """Add them as text. `item` stands for the column of ids, unless a function reads that by its name."""
    read = {folded(name) for _, function in job.functions for name in function.parameters.names()}
    ids = {folded(job.task.id_column)} - (read - {"item"}) if job.task and job.task.id_column else set()
    for name in dict.fromkeys(name for item in items for name in item.columns):
        if folded(name) not in ids:
            cells = [item.columns.get(name) or None for item in items]
            ours = standard_name(name)
            table[f"task_{name}" if is_reserved(name) and ours != "cluster" else name] = _text(cells)


def _add_attached(table: pd.DataFrame, job: Job, rows: Sequence[Row]) -> None:
    """Add the transcripts, and the contexts as judges saw them. A task's own context then steps aside."""
    cells = job.cells
    if any(MESSAGES in row.extras for row in rows):
        table[MESSAGES] = _text([cells.transcript(row) for row in rows])
    if cells.context_name or any(CONTEXT in row.extras for row in rows):
        contexts = _text([None if row.status == "failed" else json_text(cells.context(row)) for row in rows])
        for name in [name for name in table.columns if standard_name(name) in CONTEXT_NAMES]:
            if not (of_task := table.pop(name)).equals(contexts.fillna(of_task)):
                table[f"task_{name}"] = of_task
        table[cells.context_name or CONTEXT] = contexts


def _add_returned(table: pd.DataFrame, rows: Sequence[Row]) -> None:
    """Add the other values that the models' functions returned: numbers as they are, and the rest as text."""
    for name in dict.fromkeys(name for row in rows for name in row.extras):
        if name not in (MESSAGES, CONTEXT, "cost"):
            values = [row.extras.get(name) for row in rows]
            are_numbers = all(value is None or isinstance(value, int | float) for value in values)
            cells = np.array(values, float) if are_numbers else _text(list(map(json_text, values)))
            table[f"model_{name}" if name in table else name] = cells


def _mark_gaps(table: pd.DataFrame, rows: Sequence[Row]) -> None:
    """Mark where a model's function left out a number that it gives on other rows, as a scorer's gaps are."""
    answered = np.array([row.status != "failed" and row.source is None for row in rows])
    returned = (name for row in rows for name, value in row.extras.items() if isinstance(value, int | float))
    for name in dict.fromkeys(name for name in returned if name in table and name != CONTEXT):
        blank = pd.Series(np.isnan(numbers_in(table, name)), table.index)
        gaps = answered & blank & ~blank.groupby(table["model"]).transform("all")
        if (gaps := gaps | (numbers_in(table, skipped_column(name)) > 0)).any():
            table[skipped_column(name)] = gaps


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
    """The values as a column of text.

    It is built in pieces: in one go, Arrow's growing buffer would take three times the text's memory.
    """
    pieces = (values[start : start + _PIECE] for start in range(0, len(values), _PIECE))
    arrays = [pa.array([text and text.encode() for text in piece], pa.large_string()) for piece in pieces]
    return pd.Series(pd.array(pa.chunked_array(arrays, pa.large_string()), dtype="str"))


def _pass_through(table: pd.DataFrame, recorded: pd.DataFrame, rows: Sequence[Row], graded: bool) -> None:
    """Carry over the file's other columns, and its labels, which outrank the grader's."""
    names = [
        name
        for name in recorded.columns
        if name not in (*table.columns, POSITION, "question", RUN_LABEL, GRADER_LABEL)
    ]
    sources = [-1 if row.source is None else row.source for row in rows]
    returned = list(
        dict.fromkeys(name for row in rows for name in row.extras if name not in (MESSAGES, CONTEXT))
    )
    shared = recorded.columns.intersection(["label", "prompt", RUN_LABEL, GRADER_LABEL, *FIGURES, *returned])
    given = recorded[list(dict.fromkeys([*names, *shared]))].reindex(sources).set_axis(table.index)
    for name in names:
        table[name] = given[name]
    for name in shared.intersection([*FIGURES, *returned]).difference(names):
        are_numbers = table[name].dtype == float
        own = pd.to_numeric(given[name], errors="coerce") if are_numbers else as_text(given[name])
        table[name] = table[name].fillna(own)
    if "prompt" in given.columns:
        table["prompt"] = given["prompt"].fillna(table["prompt"])
    # Rows of live models have no source, but belong to their item's task and cluster.
    for name in {"task", "cluster", "reference"}.intersection(names):
        table[name] = table[name].groupby(np.array([row.position for row in rows])).transform("first")
    if "label" in given.columns:
        _take_labels(table, given, graded)


def _take_labels(table: pd.DataFrame, given: pd.DataFrame, graded: bool) -> None:
    labels, verdicts = given["label"], table["label"]
    tried = verdicts.notna() | (_skipped(table) & graded)
    # An earlier run's table says which of its labels are only a grader's, and those are graded again.
    for name in given.columns.intersection([GRADER_LABEL if GRADER_LABEL in given else RUN_LABEL]):
        labels = labels.mask((labels == pd.to_numeric(given[name], errors="coerce")) & tried)
    if count := int(((labels - verdicts).abs() > 0).sum()):
        notes.warning(
            f"Kept {counted(count, 'label')} of the file that the grader disagrees with. Its verdicts are in "
            f"the column {GRADER_LABEL}; to use them, remove the file's label column."
        )
    if labels.notna().any() and (verdicts.notna().any() or "answer" in table.columns):
        table[GRADER_LABEL] = verdicts
    table["label"] = labels.fillna(verdicts).mask(table["status"] == "failed")
    if graded:
        table[version_column("label")] = table[version_column("label")].mask(labels.notna())
        table[SKIPPED] &= labels.isna()


def _skipped(table: pd.DataFrame) -> "pd.Series[bool]":
    return table[SKIPPED] == 1 if SKIPPED in table else pd.Series(False, table.index)


def _hide_labels(table: pd.DataFrame, positions: np.ndarray, count: int, seed: int) -> None:
    answered = np.unique(positions[table["label"].notna() | _skipped(table)])
    if count > len(answered):
        notes.warning(
            f"Kept every label: only {counted(len(answered), 'item')} can be labeled, not {count:,}."
        )
    kept = np.random.default_rng(seed).permutation(answered)[:count]
    for name in table.columns.intersection(["label", GRADER_LABEL]):
        table[name] = table[name].where(np.isin(positions, kept))
    if SKIPPED in table:
        table[SKIPPED] = _skipped(table) & np.isin(positions, kept)


def _as_battles(table: pd.DataFrame, job: Job, rows: Sequence[Row]) -> pd.DataFrame:
    """The table, with its rows as battles if all judges are pairwise and no single response has a label."""
    opponents = {
        column.judge.against if isinstance(column.judge, Pairwise) else None for column in job.judges
    }
    graded = job.graded
    if len(opponents) != 1 or None in opponents or graded or "opponent" in table.columns:
        return table
    # A battle holds only the opponent's text, so all else that raters see must be the same for both sides.
    attached = table[table["status"] != "failed"].groupby("item")[attached_columns(table.columns)]
    if MESSAGES in table or job.scorers or (attached.nunique(dropna=False) > 1).any(axis=None):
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
