"""Run models on a task, grade and judge their responses, and write the score table."""

import logging
import math
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from llmeval.errors import InputError
from llmeval.grading.grader import Grader
from llmeval.judges.load import load_judge
from llmeval.judges.protocol import Judge
from llmeval.runs.annotations import carry_over, previous_columns
from llmeval.runs.calls import Calls
from llmeval.runs.faults import Stop
from llmeval.runs.job import Job, plan_job
from llmeval.runs.loop import run_to_end
from llmeval.runs.model import Model, require_range
from llmeval.runs.pipeline import Pipeline, Row
from llmeval.runs.preview import preview
from llmeval.runs.record import describe_run, tell_user, write_record
from llmeval.runs.recorded import read_recorded
from llmeval.runs.store import open_store
from llmeval.runs.table import build_table
from llmeval.scores.formats.files import RUN_TABLE
from llmeval.scores.formats.write import write_table
from llmeval.scores.source import TableLike
from llmeval.tasks.load import load_task
from llmeval.tasks.task import Task

ModelLike = Model | Callable[..., Any]
JudgeLike = Judge | str | Path | Callable[..., Any]

notes = logging.getLogger("llmeval")


def run(
    task: Task | str | Path | None = None,
    models: Sequence[ModelLike] | ModelLike = (),
    judges: Sequence[JudgeLike] | JudgeLike = (),
    out: str | PathLike[str] | None = None,
    *,
    responses: Sequence[TableLike] | TableLike = (),
    samples: int = 1,
    shots: int = 0,
    limit: int | None = None,
    keep_labels: int | None = None,
    seed: int = 0,
    token_budget: int | None = None,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Return the score table of `models`, and of recorded `responses`, and write it to the folder `out`.

    Each reply is stored in `out` as it arrives, so the same call resumes and a wider one asks only for what
    is new. Without a task, the responses bring their own `prompt` column. `limit` takes the first items.
    `keep_labels` hides all labels but those of that many random items. Once this call has used
    `token_budget` tokens, it sends no more requests. `dry_run` sends none, and returns their number by model.

    >>> rows = pd.DataFrame({"prompt": ["Say hello.", "Say goodbye."], "response": ["Hello!", ""]})
    >>> def said_something(prompt, response):
    ...     return bool(response)
    >>> run(responses=rows, judges=[said_something], out="runs/a")["judge_said_something"]  # doctest: +SKIP
    """
    for name, value, least in (("limit", limit, 1), ("token_budget", token_budget, 1), ("shots", shots, 0)):
        require_range(name, value, least, math.inf, whole=True)
    for name, value in (("keep_labels", keep_labels), ("seed", seed)):
        require_range(name, value, 0, math.inf, whole=True)
    if out is None and not dry_run:
        raise InputError("Name the run's folder, which keeps its replies and scores: --out DIR, or out=.")
    folder = None if out is None else Path(out).expanduser()
    panel = [judge if isinstance(judge, Judge) else load_judge(judge) for judge in _listed(judges)]
    loaded = task if task is None or isinstance(task, Task) else load_task(task)
    recorded = read_recorded(sources, loaded) if (sources := _listed(responses)) else None
    job = plan_job(loaded, recorded, _listed(models), panel, samples, shots, limit)
    if folder is None or dry_run:
        with open_store(folder, write=False) as store:
            return preview(job, store)
    for model in job.asked:
        if model.function is None:
            # A key that is missing is better found before the other models have been paid.
            model.address.authorization(model.api_key_env)
    settings = {"samples": samples, "shots": shots, "limit": limit, "keep_labels": keep_labels, "seed": seed}
    previous_columns(folder / RUN_TABLE)
    with open_store(folder) as store:
        calls = Calls(job.asked, store, token_budget)
        rows, timeouts = _produce(job, calls, folder)
        table = build_table(job, rows, keep_labels, seed)
        record = describe_run(job, rows, calls.usage, settings | {"token_budget": token_budget}, timeouts)
        del rows
        carry_over(table, folder / RUN_TABLE, store)
        write_table(table, folder / RUN_TABLE)
        write_record(record, folder / "run.json")
    tell_user(record)
    if calls.unsent:
        notes.warning(
            f"Stopped at the token budget, with {record['items']['done']:,} of {len(job.items):,} items "
            "answered. The same command continues."
        )
    return table


def _produce(job: Job, calls: Calls, folder: Path) -> tuple[list[Row], int]:
    grader = Grader(job.task.grader) if job.task else None
    try:
        rows = run_to_end(Pipeline(job, calls, grader).run())
    except KeyboardInterrupt:
        notes.warning(f"Interrupted. The replies so far are kept in {folder}, and the same command resumes.")
        raise
    finally:
        if grader:
            grader.close()
    for model, usage in calls.usage.items():
        if usage.statuses.keys() == {"failed"} and not calls.unsent:
            raise Stop(
                f"Every request to {model.label} failed ({usage.last_failure}). Fix that, and run again."
            )
    if not rows:
        raise Stop("The token budget ran out before any item was finished. Raise it: the replies are kept.")
    return rows, grader.timeouts if grader else 0


def _listed(values: Any) -> list[Any]:
    return [] if values is None else list(values) if isinstance(values, list | tuple) else [values]
