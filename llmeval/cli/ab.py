"""`llmeval ab`: a live experiment, stored in one file."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import llmeval
from llmeval.cli import options
from llmeval.cli.analysis_options import FailedRequestsIfGiven, MeanOver
from llmeval.cli.output import exit_by_verdict, show
from llmeval.cli.serving import Serving
from llmeval.errors import InputError
from llmeval.text import counted

Experiment = Annotated[Path, Argument(help="The experiment's file.", show_default=False)]

command = Typer(help="Run a live A/B test that you may stop at any time.", no_args_is_help=True)
notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class Designing:
    """The keywords of `ABTest`."""

    baseline: Annotated[str, Option(help="The model in use.")]
    candidate: Annotated[list[str], Option(help="The new model; repeatable.")]
    paired: Annotated[
        bool, Option("--paired/--unpaired", help="All models answer each request, or one chosen at random.")
    ] = True
    items_per_label: Annotated[int, Option(help="One item in this many is drawn for labeling.")] = 20
    alpha: options.Alpha = 0.05
    margin: options.Margin = 0.0
    alternative: options.Alternative = "two-sided"
    higher_is_better: options.DirectionIfGiven = None
    bounds: options.LabelBounds = None
    max_labels: Annotated[
        int | None, Option(help="The most labeled items that you will buy. The test is tuned for that many.")
    ] = None
    checks: Annotated[
        Path | None, Option("--checks", "--config", help="A TOML file of guardrails, written as for gate.")
    ] = None
    candidate_share: Annotated[
        float | None, Option(help="The candidates' share of split traffic, which the rows must bear out.")
    ] = None
    failures: FailedRequestsIfGiven = None
    mean_over: MeanOver = None
    seed: options.Seed = 0


@command.command()
@options.option_group("asked", Designing)
def new(experiment: Experiment, asked: Designing, as_json: options.Json = False) -> None:
    """Start an experiment. None of these settings can change later."""
    settings: dict[str, Any] = vars(asked) | {"checks": asked.checks or ()}
    test = llmeval.ABTest(**settings, path=experiment)
    models = f"{', '.join(asked.candidate)} against {asked.baseline}"
    traffic = "paired" if asked.paired else "split"
    scale = "" if test.design.higher_is_better else " A lower label is better."
    if test.design.bounds:
        scale += " Labels run from {:g} to {:g}.".format(*test.design.bounds)
    if test.design.failures != "unknown":
        scale += (
            f" Failed requests {'count as wrong' if test.design.failures == 'wrong' else 'are left out'}."
        )
    if test.design.mean_over:
        scale += f" The mean is over {'users' if test.design.mean_over == 'units' else 'items'}."
    started = f"Started {experiment}: {models}, on {traffic} traffic.{scale} Next: llmeval ab add."
    show(test.design if as_json else started, as_json)


@command.command()
@options.reads_table
def add(experiment: Experiment, source: options.TableSource, as_json: options.Json = False) -> None:
    """Add rows with their judge scores, in the order served."""
    from llmeval.online.intake import add_table
    from llmeval.online.ledger import Ledger
    from llmeval.online.store import ExperimentStore

    ledger = Ledger(ExperimentStore.open(experiment.expanduser()))
    n_new = add_table(ledger, source.files or [], **source.options())
    show({"added": n_new} if as_json else f"Added {counted(n_new, 'new row')}.", as_json)


@command.command()
def request(
    experiment: Experiment,
    out: Annotated[Path, Option(help="The sheet to write: .csv, .xlsx, or .json for Label Studio.")],
    n: Annotated[
        int | None, Argument(min=1, help="How many blocks to draw from; each gives a row of each model.")
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Draw nothing; write the rows that still lack a label.")
    ] = False,
    rater: Annotated[str | None, Option(help="Who will fill it in. By default, whoever rated last.")] = None,
    as_json: options.Json = False,
) -> None:
    """Draw the next rows to label, and write them to a blind sheet."""
    from llmeval.labels.sheets import check_sheet_path, write_sheet
    from llmeval.online.frames import frame_of_requests

    if again == (n is not None):
        raise InputError("Give either the number of blocks to draw from, or --again for the rows still out.")
    test = llmeval.ABTest.open(experiment)
    check_sheet_path(out)
    rows = test.pending() if n is None else test.request(n, rater)
    waiting = test.queue(rater)
    if n is None and rater:
        rows = frame_of_requests(waiting)
    if len(rows):
        # In the order drawn, so that a sheet's untouched tail is the tail of its request.
        ids = rows.filter(["task", "item", "model"])
        in_order = frame_of_requests(waiting).merge(ids)
        try:
            write_sheet(in_order, out, ordered=True)
        except InputError as error:
            raise InputError(f"{error} The rows stay requested: --again writes them.") from None
        if earlier := len(waiting) - len(rows):
            notes.info(
                f"Still out from earlier requests: {counted(earlier, 'row')}. --again writes them all."
            )
        done = f"Wrote {counted(len(rows), 'row')} to {out}. Fill in its labels, then run llmeval ab label."
    else:
        lacking = "There is nothing new to label. See llmeval ab status for what to do next."
        done = "No label is missing." if again else lacking
    show({"sheet": out if len(rows) else None, "rows": rows} if as_json else done, as_json)


@command.command()
def label(
    experiment: Experiment,
    sheets: Annotated[list[Path], Argument(help="Filled sheets, or tables with item, model and label.")],
    rater: Annotated[
        str | None, Option(help="Who filled them in. By default each file is taken for a rater of its own.")
    ] = None,
    correct: Annotated[
        bool, Option("--correct", help="Make these labels final, over all other ratings.")
    ] = False,
    revert: Annotated[bool, Option("--revert", help="Restore labels that a correction replaced.")] = False,
    as_json: options.Json = False,
) -> None:
    """Store labels, in any order and however late. Several raters' labels of a row are averaged."""
    n_new = llmeval.ABTest.open(experiment).label(sheets, rater=rater, correct=correct, revert=revert)
    show({"stored": n_new} if as_json else f"Stored {counted(n_new, 'new label')}.", as_json)


@command.command("write-off")
def write_off(
    experiment: Experiment,
    sheets: Annotated[
        list[Path] | None,
        Argument(help="Copies of the lost sheets. By default, the untouched end of every request."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Give up on requests that no rater ever saw, so that they hold no verdict back."""
    n_rows = llmeval.ABTest.open(experiment).write_off(sheets or None)
    show({"written_off": n_rows} if as_json else f"Wrote off {counted(n_rows, 'requested row')}.", as_json)


@command.command()
def status(
    experiment: Experiment,
    candidate: Annotated[str | None, Option(help="One of several candidates; by default all.")] = None,
    gate: Annotated[bool, Option("--gate", help="Exit with 0 to ship, 3 to roll back, else 4.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the verdict, the guardrails, the labels still out and what to do next."""
    test = llmeval.ABTest.open(experiment)
    names = [candidate] if candidate or gate else test.design.candidates
    results = [test.status(name, path=as_json) for name in names]
    if as_json:
        show(results if len(results) > 1 else results[0], as_json)
    else:
        show("\n\n".join(map(str, results)), as_json)
    if gate:
        exit_by_verdict({"ship": "pass", "roll back": "fail"}.get(results[0].next_step, "undecided"))


@command.command()
@options.option_group("serving", Serving)
def serve(experiment: Experiment, serving: Serving) -> None:
    """Serve the labeling page, a live status page, and a JSON API that takes rows."""
    from llmeval.web.server import listening, serve_experiment

    with listening(serving.host, serving.port, serving.allowed_hosts or ()) as listener:
        serve_experiment(experiment.expanduser(), None, serving, listener, with_api=True)
