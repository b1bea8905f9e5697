"""Run models on a task, grade and judge their responses, and write the score table."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import pandas as pd

from llmeval.betting.pool.goal import Goal
from llmeval.errors import InputError
from llmeval.grading.grader import GRADERS, Grader, GraderName
from llmeval.guard import locked, require_writable
from llmeval.judges.functions import ROW_NAMES, RowFunction
from llmeval.judges.load import load_function, load_judge
from llmeval.judges.protocol import Judge
from llmeval.project import find_project
from llmeval.read import read_scores
from llmeval.runs.annotations import carry_over, previous_columns
from llmeval.runs.calls import Calls
from llmeval.runs.event_loop import run_to_end
from llmeval.runs.faults import Stop
from llmeval.runs.history import History, require_same_grader, with_baseline
from llmeval.runs.job import Job, Row, plan_job
from llmeval.runs.model import Model, require_range
from llmeval.runs.pipeline import Pipeline
from llmeval.runs.preview import preview
from llmeval.runs.provenance import (
    RECORD,
    describe_run,
    first_items_limit,
    read_record,
    tell_user,
    write_record,
)
from llmeval.runs.recorded import read_recorded
from llmeval.runs.score_table import build_table
from llmeval.runs.stopping import Stopper, contenders, saving_note
from llmeval.runs.store import open_store
from llmeval.scores.formats.files import RUN_TABLE
from llmeval.scores.formats.write import write_table
from llmeval.scores.schema import RUN_FOLDER, folded
from llmeval.scores.source import TableLike
from llmeval.scores.transcripts import CONTEXT_NAMES
from llmeval.scores.unfinished import marked_unfinished
from llmeval.stats.options import Until
from llmeval.tasks.load import load_task
from llmeval.tasks.task import Task
from llmeval.text import listing

ModelLike = Model | Callable[..., Any]
JudgeLike = Judge | str | Path | Callable[..., Any]
FunctionLike = Judge | str | Callable[..., Any]

_EARLIER_VERSIONS = " For a function's responses, give it its version from earlier_versions in run.json."

notes = logging.getLogger("llmeval")


def run(
    task: Task | str | Path | None = None,
    models: Sequence[ModelLike] | ModelLike = (),
    judges: Sequence[JudgeLike] | JudgeLike = (),
    out: str | PathLike[str] | None = None,
    *,
    grader: FunctionLike | None = None,
    scorers: Sequence[FunctionLike] | FunctionLike = (),
    responses: Sequence[TableLike] | TableLike = (),
    prompt_column: str | None = None,
    response_column: str | None = None,
    samples: int = 1,
    shots: int = 0,
    limit: int | None = None,
    keep_labels: int | None = None,
    seed: int = 0,
    token_budget: int | None = None,
    dry_run: bool = False,
    until: Until | None = None,
    baseline: str | None = None,
    history: Sequence[TableLike] | TableLike = (),
    margin: float = 0.0,
    width: float | None = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Get, grade and judge models' responses, and write the score table to a folder.

    Each reply is stored as it arrives, so the same call resumes, and a wider one asks only for what is
    new. A function's replies are reused only under the same ``version=`` of its `Model` or `load_judge`.
    Labels that were added to the folder's table stay with their responses.

    Parameters
    ----------
    task : Task, str or Path, optional
        A loaded task, a built-in name, a TOML file or a file of questions. Without one, `responses` needs
        a column ``prompt`` or ``messages``.
    models : Model, callable, or a list of them
        The models to ask. A function takes the chat messages, and any of the item's columns by name. It
        returns text, messages, or a dict with ``response``, ``messages``, ``context`` and its own measures.
    judges : judge, str, Path, callable, or a list of them
        What `load_judge` returns, or its first argument.
    out : str or Path
        The run's folder. Only a dry run can do without it.
    grader : callable or str, optional
        Gives the labels, in place of the task's grader: a function of a row, a built-in scorer such as
        ``"contains"``, or a grader's name such as ``"number"``.
    scorers : callable, str, or a list of them
        Functions of a row, or built-in names. Each fills a column of its name, or one for each key if it
        returns a dict. Parameters are filled by name: ``question``, ``response``, ``messages``,
        ``context``, ``reference``, ``answer``, the measures, and the other columns. An exception is a
        missing value. The grader and the scorers are called afresh in every run.
    responses : DataFrame, path, or a list of them
        Responses that you already have, in a column ``response`` or ``messages``. They are matched to the
        task by ``item`` or ``question``.
    prompt_column, response_column : str, optional
        The columns of `responses` that hold the texts, if they are not named ``prompt`` and ``response``.
    samples : int, default 1
        Responses to ask for, per item and model.
    shots : int, default 0
        Worked examples before each question.
    limit : int, optional
        Take so many items, drawn at random. The draw is fixed, and a larger limit includes a smaller one's.
    keep_labels : int, optional
        Hide all labels but those of so many random items.
    seed : int, default 0
        The seed of the draws for `keep_labels` and `until`.
    token_budget : int, optional
        Send no more requests once this call has used so many tokens.
    dry_run : bool, default False
        Count the requests, and send none.
    until : {"verdict", "best", "width"}, optional
        Stop asking once the answer is known. "verdict" ends with the verdict that `compare` would give on
        the whole run. "best" drops the models that lose, and ends with one that is within `margin` of the
        best. "width" ends when the model's score on all items is known to that `width`. The table records
        the draws, so that every analysis of it stays valid. Without `until`, the same call completes it,
        and warns that `baseline`, `history`, `margin` and `width` then stop nothing.
    baseline : str, optional
        The model in use: one of the run's, or else one in `history`, whose rows then join the table.
    history : DataFrame, path, or a list of them
        Earlier runs, score tables or harness logs of this task, matched by question or else by item. They
        steer the draws of `until`. A misleading history costs calls, and cannot make the answer wrong.
    margin : float, default 0
        With `until`, the loss that you accept: 0.02 is two points of accuracy.
    width : float, optional
        With ``until="width"``, the distance between the interval's two ends.
    alpha : float, default 0.05
        With `until`, the chance that the answer differs from the whole run's.

    Returns
    -------
    DataFrame
        The score table, as written to ``scores.parquet``, with a row for each response. Its main columns
        are ``task``, ``item``, ``model``, ``label`` (the grader's verdict), ``judge_<name>`` for each
        judge, ``status`` ("ok", "truncated", "refused" or "failed"), ``answer`` (what the grader found),
        ``reference``, ``prompt``, ``response`` and ``judge_<name>_reasoning``. A live response has its
        ``latency`` in seconds, its ``tokens`` and ``prompt_tokens`` and, given prices, its ``cost``. The
        task's other columns follow. ``sample`` and ``error`` are there when they are needed. In a project,
        the table is as `read_scores` gives it, with the labels that people have added.

        A dry run gives a row for each model and judge instead: ``model``, ``role``, the ``requests`` to
        send, the replies ``stored``, and its ``first_prompt``.

    Raises
    ------
    InputError
        If an input cannot be used, or no later request could succeed, as with a bad key or a spent quota.
        The replies so far are kept.

    Examples
    --------
    >>> rows = pd.DataFrame({"prompt": ["Say hello.", "Say goodbye."], "response": ["Hello!", ""]})
    >>> def said_something(prompt, response):
    ...     return bool(response)
    >>> run(responses=rows, judges=[said_something], out="runs/a")["judge_said_something"]  # doctest: +SKIP
    """
    settings = {"samples": samples, "shots": shots, "limit": limit, "keep_labels": keep_labels, "seed": seed}
    settings["token_budget"] = token_budget
    for name, least in {"limit": 1, "token_budget": 1, "shots": 0, "keep_labels": 0, "seed": 0}.items():
        require_range(name, settings[name], least, math.inf, whole=True)
    if out is None and not dry_run:
        raise InputError("Name the run's folder, which keeps its replies and scores: --out DIR.")
    goal = None if until is None else Goal(until=until, margin=margin, width=width, alpha=alpha)
    if goal and keep_labels is not None:
        raise InputError("--until decides from every label that it buys, so it takes no --keep-labels.")
    if goal is None:
        _note_unused(baseline, bool(_listed(history)), margin, width)
    folder = None if out is None else Path(out).expanduser()
    loaded_judges = [judge if isinstance(judge, Judge) else load_judge(judge) for judge in _listed(judges)]
    loaded = task if task is None or isinstance(task, Task) else load_task(task)
    if isinstance(grader, str) and grader in GRADERS:
        if loaded is None:
            raise InputError(f"The grader {grader} compares with a task's references. Name the task.")
        loaded, grader = replace(loaded, grader=cast(GraderName, grader)), None
    own_grader = None if grader is None else load_function(grader, "grader")
    functions = own_grader, [load_function(scorer, "scorer") for scorer in _listed(scorers)]
    sources = _listed(responses)
    if not sources and (prompt_column or response_column):
        raise InputError("--prompt-column and --response-column name columns of --responses. Give that file.")
    again = [scorer.name for scorer in functions[1]]
    recorded = read_recorded(sources, loaded, prompt_column, response_column, again) if sources else None
    first_items = bool(folder and limit and limit == first_items_limit(read_record(folder / RECORD)))
    job = plan_job(
        loaded, recorded, _listed(models), loaded_judges, samples, shots, limit, first_items, *functions
    )
    if first_items:
        notes.warning(
            f"{folder} was begun when --limit took the first items, so it keeps them, and their labels. They "
            "may be no fair sample of the task: for a random one, use a new folder."
        )
    _note_filled_defaults(job)
    contending = contenders(job, goal, baseline) if goal else []
    earlier, given = _read_history(job, _listed(history), baseline)
    if given is not None:
        require_same_grader(given, job)
    if folder is None or dry_run:
        with open_store(folder, write=False) as store:
            return preview(job, store)
    for model in job.asked:
        if model.function is None:
            # A key that is missing is better found before the other models have been paid.
            model.address.authorization(model.api_key_env)
    previous_columns(folder / RUN_TABLE)
    read_record(folder / RECORD)
    for name in (RUN_TABLE, RECORD):
        require_writable(folder / name)
    with open_store(folder) as store, marked_unfinished(folder):
        for model in job.unversioned:
            notes.warning(
                f"{model.label} has no version, so it is called afresh. To resume this run, give it "
                f"version={model.version!r}, in llmeval.Model(name, function=...) or, for a judge function, "
                f"in llmeval.load_judge; on the command line, write @{model.version} after it. Change the "
                "version whenever the function changes."
            )
        may_fail = [one.model for one in job.judges if one.model and isinstance(one.judge, RowFunction)]
        calls = Calls(job.asked, store, token_budget, may_fail)
        stopper = Stopper(job, goal, contending, earlier, given, seed, store) if goal else None
        rows, timeouts = _produce(job, calls, folder, stopper)
        _note_no_context(job, rows)
        table = build_table(job, rows, keep_labels, seed)
        record = describe_run(job, rows, calls.usage, settings, timeouts)
        if given is not None:
            metrics = {name for row in rows for name in (*row.extras, *(column for _, column in row.metrics))}
            table = with_baseline(table, job, given, bool(stopper), {*metrics, "cost"})
        if stopper:
            table, record["stopping"] = stopper.recorded_in(table), stopper.describe(rows)
        del rows
        record |= {"first_items": first_items, "columns": table.count().to_dict()}
        with locked(folder / RUN_TABLE):
            last = read_record(folder / RECORD)
            remedy = _EARLIER_VERSIONS if job.unversioned else ""
            widened = not first_items and first_items_limit(last) is not None
            carry_over(table, folder / RUN_TABLE, store, last, remedy, widened)
            write_table(table, folder / RUN_TABLE)
            write_record(record, folder / RECORD, last)
        for new, old in store.renamed.items():
            notes.info(f"{new} has the settings that {old} had, so it took over its replies.")
    tell_user(record)
    if stopper and stopper.pool.answer.ending:
        notes.info(saving_note(record["stopping"]))
    elif calls.unsent:
        notes.warning(
            f"Stopped at the token budget, with {record['items']['done']:,} of {len(job.items):,} items "
            f"answered. The same command continues{_if_versioned(job)}."
        )
    # People's labels, the draws for them and the team's settings are in the project, and not in the file.
    if find_project([folder]).exists:
        table = read_scores(folder / RUN_TABLE, expect_labels=False)
    table.attrs[RUN_FOLDER] = str(out)
    return table


def _note_unused(baseline: str | None, has_history: bool, margin: float, width: float | None) -> None:
    """Warn of the options that do nothing without --until.

    They are not refused, since a stopped run is completed by its own command without --until.
    """
    unused, unrecorded = [], []
    if width is not None:
        unused.append("--width")
    if baseline is not None:
        unrecorded.append("--baseline")
    elif has_history:
        unused.append("--history")
    if margin:
        unrecorded.append("--margin")
    sentences = []
    if unused:
        sentences.append(f"Nothing uses {' or '.join(unused)}.")
    if unrecorded:
        sentences.append(f"The table does not record {' or '.join(unrecorded)} for later analyses.")
    if sentences:
        notes.warning(" ".join(["Without --until, every item is asked.", *sentences]))


def _note_filled_defaults(job: Job) -> None:
    """Say where a column takes the place of a default, which may be meant as the function's own setting."""
    columns = job.item_names | set(map(folded, job.recorded.rows.columns if job.recorded else ()))
    takers = [(one.label, one.parameters) for one in (*job.models, *job.references) if one.function]
    takers += [(one.name, one.parameters) for role, one in job.functions if role == "judge"]
    for name, parameters in takers:
        optional = [one for one in parameters.names() if one not in parameters.required()]
        if filled := [one for one in optional if folded(one) in columns and one not in ROW_NAMES]:
            notes.warning(
                f"{name} gets {listing(filled)} from the column of that name, in place of its default. To "
                "keep the default, rename the parameter."
            )


def _note_no_context(job: Job, rows: Sequence[Row]) -> None:
    """Warn if a context was asked for, and the models' functions turned out to return none."""
    asked = {
        *job.attached_in_prompts,
        *(name for _, one in job.functions for name in one.parameters.required()),
    }
    if asked.intersection(CONTEXT_NAMES) and all(job.cells.context(row) is None for row in rows):
        notes.warning(
            "No response has a context, so the judges and scorers that read one got an empty text. Return it "
            'from the model\'s function, as in {"response": ..., "context": ...}.'
        )


def _read_history(
    job: Job, sources: Sequence[TableLike], baseline: str | None
) -> tuple[History | None, pd.DataFrame | None]:
    """The history, and the baseline's rows if they come from there."""
    if sources and job.task is None:
        raise InputError("--history holds earlier results on a task. Name the task, or remove it.")
    history = History.read(sources, job.task) if sources and job.task else None
    if baseline is None or baseline in job.names:
        return history, None
    if history is None:
        raise InputError(
            f"The baseline {baseline!r} is not among the run's models: {', '.join(job.names)}. "
            "Add it with --model, or give its earlier results with --history."
        )
    return history, history.baseline(
        baseline, job.items, job.names, f"or run it too, with --model {baseline}"
    )


def _produce(job: Job, calls: Calls, folder: Path, stopper: Stopper | None) -> tuple[list[Row], int]:
    grader = Grader(job.task.grader) if job.task and job.task.grader else None
    try:
        rows = run_to_end(Pipeline(job, calls, grader).run(stopper))
    except KeyboardInterrupt:
        resume = f"the same command resumes{_if_versioned(job)}"
        notes.warning(f"Interrupted. The replies so far are kept in {folder}, and {resume}.")
        raise
    finally:
        if grader:
            grader.close()
    down = [model for model, usage in calls.usage.items() if usage.statuses.keys() == {"failed"}]
    down = [model for model in down if model not in calls.may_fail]
    if down and not calls.unsent:
        cause = calls.usage[down[0]].last_failure
        raise Stop(f"Every request to {down[0].label} failed ({cause}). Fix that, and run again.")
    if not rows:
        raise Stop("The token budget ran out before any item was finished. Raise it: the replies are kept.")
    return rows, grader.timeouts if grader else 0


def _if_versioned(job: Job) -> str:
    return ", if you add the versions noted above" if job.unversioned else ""


def _listed(values: Any) -> list[Any]:
    return [] if values is None else list(values) if isinstance(values, list | tuple) else [values]
