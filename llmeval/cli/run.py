"""`llmeval run`."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import llmeval
from llmeval.cli.options import Json, option_group
from llmeval.cli.output import show
from llmeval.cli.run_options import Endpoints, Stopping
from llmeval.cli.summary import format_scorecard, summarize
from llmeval.errors import InputError
from llmeval.text import counted

if TYPE_CHECKING:
    import pandas as pd

    from llmeval.runs.runfile import RunFile


@option_group("endpoints", Endpoints)
@option_group("stopping", Stopping)
def command(
    *,
    task: Annotated[
        str | None,
        Argument(metavar="TASK", help="A task, or a file of questions. Leave it out to judge any responses."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder. The same command resumes.")
    ] = None,
    responses: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Responses that you already have; repeatable.")
    ] = None,
    prompt_column: Annotated[str | None, Option(help="The column of prompts in --responses.")] = None,
    response_column: Annotated[str | None, Option(help="The column of responses in --responses.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML run file. --model, --judge and --scorer add to it.")
    ] = None,
    grader: Annotated[
        str | None, Option(metavar="NAME", help="Gives the labels: module:function, or a built-in name.")
    ] = None,
    scorer: Annotated[
        list[str] | None,
        Option(
            metavar="[ALIAS=]NAME",
            help="module:function, contains, regex:PATTERN, json_schema:FILE or tool_calls; repeatable.",
        ),
    ] = None,
    split: Annotated[str | None, Option(help="The task's split; by default test.")] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="A local copy of the task's items.")] = None,
    limit: Annotated[int | None, Option(help="Only so many items, drawn at random.")] = None,
    samples: Annotated[int | None, Option(help="Responses to ask for, per item and model.")] = None,
    shots: Annotated[int | None, Option(help="Worked examples before each question.")] = None,
    keep_labels: Annotated[
        int | None, Option(help="Hide all labels but those of so many random items.")
    ] = None,
    seed: Annotated[int | None, Option(help="Seed of the draws for --keep-labels and --until.")] = None,
    token_budget: Annotated[int | None, Option(help="Send no more requests after this many tokens.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the first prompt and count the requests.")
    ] = False,
    endpoints: Endpoints,
    stopping: Stopping,
    as_json: Json = False,
) -> None:
    """Get, grade and judge models' responses, and print the results."""
    from llmeval.runs.runfile import RunFile, read_run_file

    file = read_run_file(config) if config else RunFile()
    file.models = [replace(model, **endpoints.traffic) for model in [*file.models, *endpoints.models()]]
    file.judges = [*file.judges, *endpoints.judges(file.models)]
    file.scorers, file.grader = [*file.scorers, *(scorer or ())], grader or file.grader
    for judge in file.judges:
        judge.model = judge.model and replace(judge.model, **endpoints.traffic)
    given = {"task": task, "out": out, "responses": responses, "split": split, "data": data, "limit": limit}
    counts = {"samples": samples, "shots": shots, "keep_labels": keep_labels, "seed": seed}
    columns = {"prompt_column": prompt_column, "response_column": response_column}
    options = {**given, **counts, **columns, **vars(stopping), "token_budget": token_budget}
    file = file.model_copy(update={name: value for name, value in options.items() if value is not None})
    table = llmeval.run(**file.arguments(), dry_run=dry_run)
    if dry_run:
        show(table if as_json else _describe_requests(table), as_json)
        return
    path = Path(file.out or "", "scores.parquet")
    logging.getLogger("llmeval").info(f"Wrote {counted(len(table), 'row')} to {path}.")
    show(llmeval.estimate(table, alpha=file.alpha) if as_json else _results(table, file), as_json)


def _results(table: "pd.DataFrame", file: "RunFile") -> str:
    """What `rank`, or `estimate` and `compare`, print for the run's folder, after the scorers' results."""
    if file.until == "best":
        return str(llmeval.rank(table, alpha=file.alpha))
    summary = summarize(table, file.alpha, file.baseline, file.margin)
    return f"{_scorecard(table, file)}\n\n{summary}" if file.scorers else summary


def _scorecard(table: "pd.DataFrame", file: "RunFile") -> str:
    from llmeval.runs.provenance import RECORD, read_record

    scorers = read_record(Path(file.out or "", RECORD).expanduser())["scorers"]
    names = [name for scorer in scorers for name in scorer["columns"]]
    try:
        return format_scorecard(llmeval.estimate(table, metric=names, alpha=file.alpha), file.alpha)
    except InputError as error:
        return f"No scorecard. {error}"


def _turn_text(turn: dict[str, Any]) -> str:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in turn.get("tool_calls", ())]
    return "\n".join(filter(None, [turn["content"], *calls]))


def _describe_requests(plan: "pd.DataFrame") -> str:
    rows = plan.to_dict("records")
    shown: list[object] = []
    lines = []
    for row in rows:
        if row["first_prompt"] and row["first_prompt"] not in shown:
            shown.append(row["first_prompt"])
            lines.append(f"First prompt of {row['model']} ({row['role']}):")
            lines += [f"[{turn['role']}]\n{_turn_text(turn)}\n" for turn in row["first_prompt"]]
    for row in rows:
        lines.append(
            f"{row['model']} ({row['role']}): {counted(row['requests'], 'request')}, {row['stored']:,} stored"
        )
    return "\n".join([*lines, f"{counted(int(plan['requests'].sum()), 'request')} to send. None was sent."])
