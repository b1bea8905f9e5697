"""Earlier models' results on a task's items, which predict a new model's and may hold its baseline."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from llmeval.arrays import Floats
from llmeval.errors import InputError
from llmeval.read import read_scores
from llmeval.runs.columns import FIGURES, ORIGINS, RUN_LABEL, is_reserved
from llmeval.runs.job import Job
from llmeval.runs.origins import record_origins
from llmeval.runs.recorded import POSITION, question_hashes
from llmeval.runs.row_cells import item_cells
from llmeval.runs.score_table import item_table
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.schema import REFERENCE_VERSION, SKIPPED, question_hash, skipped_column
from llmeval.scores.source import Tables, shown
from llmeval.scores.transcripts import ATTACHED
from llmeval.scores.values import failed_rows, numbers_in
from llmeval.scores.versions import version_column
from llmeval.tasks.task import Task
from llmeval.text import counted, listing

# Whether a model's question is one of the task's: shown, not stated, or stated and not found there.
_FOUND, _UNSTATED, _FOREIGN = "found", "unstated", "foreign"
_MATCH = "_match"
# What a baseline's rows bring into the run's table, besides their item.
_BASELINE_COLUMNS = ("model", "sample", "status", "answer", "response", *ATTACHED, *FIGURES, ORIGINS)

notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class History:
    """The rows of earlier runs, each with the `POSITION` of its item and the number of its `source`."""

    rows: pd.DataFrame

    @classmethod
    def read(cls, sources: Sequence[Tables], task: Task) -> "History":
        # Each is read alone, since their ids need not agree with one another.
        tables = [
            _matched(read_scores(source), task).assign(source=number)
            for number, source in enumerate(distinct_inputs(sources))
        ]
        rows = pd.concat(tables, ignore_index=True)
        if rows["label"].isna().all():
            notes.warning(
                f"The history has no labels for items of {task.name}, so it cannot steer the draws. It needs "
                "the task's item ids or questions, and no other name in a task column."
            )
        return cls(rows)

    def labels(self, positions: Sequence[int]) -> Floats:
        """By item and earlier model, the mean label, or NaN."""
        means = self.rows.groupby([POSITION, "source", "model"])["label"].mean().unstack(["source", "model"])
        return np.asarray(means.reindex(list(positions)).to_numpy(float).clip(0, 1))

    def baseline(
        self, name: str, positions: Collection[int], others: Sequence[str], remedy: str
    ) -> pd.DataFrame:
        """The baseline's rows for these items. They decide the verdict, so rows that do not fit are refused.

        `others` are the models of the run, and `remedy` ends each refusal.
        """
        own = self.rows[(self.rows["model"] == name) & self.rows[POSITION].isin(list(positions))]
        if own.empty:
            models = listing(list(dict.fromkeys([*others, *self.rows["model"].tolist()])))
            raise InputError(
                f"The baseline {name!r} is neither in the run nor in the history of this task. "
                f"Name one of {models}, {remedy}."
            )
        if own.groupby(POSITION)["source"].nunique().max() > 1:
            raise InputError(f"The baseline {name!r} is in several files of the history. Keep one of them.")
        if (foreign := own[_MATCH] == _FOREIGN).any():
            raise InputError(
                f"In the history, item {shown(own['item'][foreign].iloc[0])} of the baseline {name!r} has "
                f"another question than in this task. Check --split and --data, {remedy}."
            )
        failed = failed_rows(own) | (numbers_in(own, SKIPPED) > 0)
        if (absent := len(positions) - own[POSITION][own["label"].notna() | failed].nunique()) > 0:
            raise InputError(
                f"The history has no label of the baseline {name!r} for {counted(absent, 'item')} of "
                f"{len(positions):,}. Complete that run, {remedy}."
            )
        if (stray := (own["label"] < 0) | (own["label"] > 1)).any():
            raise InputError(
                f"The baseline {name!r} has the label {own['label'][stray].iloc[0]:g} in the history, and "
                f"the grader gives 0 or 1. Put its labels on that scale, {remedy}."
            )
        own = own[own["label"].notna() | failed].dropna(axis="columns", how="all")
        return own.assign(sample=own.groupby(POSITION).cumcount(), label=own.get("label", np.nan))


def _matched(rows: pd.DataFrame, task: Task) -> pd.DataFrame:
    """The rows of this task's items: by their question where it is one of the task's, or else by their id."""
    hashes = [question_hashes(item, task) for item in task.items]
    by_question = {key: position for position, own in enumerate(hashes) for key in own}
    by_id = {item.id: position for position, item in enumerate(task.items)}
    nothing = pd.Series(None, rows.index, object)
    stated = [rows.get("question_hash", nothing), rows.get("question", nothing).map(question_hash, "ignore")]
    keys = [*stated, rows.get("prompt", nothing).map(question_hash, "ignore")]
    named = rows.get("item", nothing).map(by_id).astype(float)
    pairs = pd.MultiIndex.from_tuples([(at, key) for at, own in enumerate(hashes) for key in own])
    found = pd.Series(np.nan, rows.index)
    for key in (column.astype(object) for column in keys if column.notna().any()):
        # A task may repeat a question, and then the id tells which of them is meant.
        agrees = pd.MultiIndex.from_arrays([named, key]).isin(pairs)
        found = found.fillna(named.where(agrees, key.map(by_question).astype(float)))
    ours = rows.get("task", nothing).fillna(task.name).str.casefold() == task.name.casefold()
    match = np.select([found.notna(), stated[0].isna() & stated[1].isna()], [_FOUND, _UNSTATED], _FOREIGN)
    position = found.fillna(named.where(ours))
    rows = rows.assign(**{POSITION: position}).assign(**{_MATCH: match})[position.notna()]
    return rows.astype({POSITION: np.int64})


def require_same_grader(baseline: pd.DataFrame, job: Job) -> None:
    """Refuse a baseline whose labels come from another function or other references than the run's will."""
    earlier = set(baseline.get(version_column("label"), pd.Series()).dropna())
    is_graded = {"label" + REFERENCE_VERSION, "reference"} <= set(baseline.columns)
    for position, reference in baseline[[POSITION, "reference"]].to_numpy() if is_graded else ():
        if isinstance(reference, str) and reference != (item := job.items[position]).reference_text:
            raise InputError(
                f"In the history, the baseline was graded against another reference for item {item.id}. "
                "Repeat its run on today's task, which asks nothing again."
            )
    if job.grader and job.grader.fingerprint and earlier - {job.grader.fingerprint}:
        raise InputError(
            f"In the history, the baseline has the labels of another grader than {job.grader.name} is now. "
            "Repeat its run with this grader, which asks nothing again."
        )


def with_baseline(
    table: pd.DataFrame, job: Job, baseline: pd.DataFrame, every_item: bool, metrics: Collection[str]
) -> pd.DataFrame:
    """The run's table, in which each item's rows are preceded by the baseline's.

    With `every_item`, the baseline also has its rows for the items that were not asked. It brings its
    values of the run's `metrics`.
    """
    items = item_table(job, cast(Task, job.task)).filter(table.columns)
    if not every_item:
        items = items[items["item"].isin(table["item"])]
    scored = [form(name) for name in ("label", *metrics) for form in (str, version_column, skipped_column)]
    own = baseline[baseline.columns.intersection([*_BASELINE_COLUMNS, *scored])]
    own = own.assign(item=[job.items[position].id for position in baseline[POSITION].tolist()])
    if not own["sample"].any():
        own = own.drop(columns="sample")
    own = items.drop(columns=own.columns.drop("item"), errors="ignore").merge(own, on="item")
    own = own.assign(status=own.get("status", "ok"), **{RUN_LABEL: own["label"]})
    cells = {item.id: item_cells(item) for item in job.items.values()}
    values = {
        name: [cells[item].get(name) for item in own["item"]]
        for name in items.columns
        if not is_reserved(name) and name != "references"
    }
    record_origins(own, values, {})
    both = pd.concat([own, table])[list(dict.fromkeys([*table.columns, *own.columns]))]
    if "sample" in both:
        both["sample"] = both["sample"].fillna(0).astype(np.int64)
    for name in both.columns.intersection([skipped_column(name) for name in ("label", *metrics)]):
        both[name] = both[name] == 1
    order = np.argsort(pd.Index(items["item"]).get_indexer(pd.Index(both["item"])), kind="stable")
    return both.take(order).reset_index(drop=True)
