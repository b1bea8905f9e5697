"""`llmeval ab`: a live experiment, stored in one file."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import llmeval
from llmeval.cli import options
from llmeval.cli.output import exit_by_verdict, show
from llmeval.errors import InputError
from llmeval.text import counted

Experiment = Annotated[Path, Argument(help="The experiment's file.", show_default=False)]

command = Typer(help="Run a live A/B test that you may stop at any time.", no_args_is_help=True)
notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class Designing:
    """The keywords of `ABTest`."""

    baseline: Annotated[str, Option(help="The model in use.")]
    candidate: Annotated[str, Option(help="The new model.")]
    paired: Annotated[
        bool, Option("--paired/--unpaired", help="Both models answer each request, or one chosen at random.")
    ] = True
    items_per_label: Annotated[int, Option(help="One item in this many is drawn for labeling.")] = 20
    alpha: options.Alpha = 0.05
    margin: options.Margin = 0.0
    alternative: options.Alternative = "two-sided"
    higher_is_better: options.HigherIsBetter = True
    bounds: options.LabelBounds = None
    seed: options.Seed = 0


@command.command()
@options.option_group("asked", Designing)
def new(experiment: Experiment, asked: Designing, as_json: options.Json = False) -> None:
    """Start an experiment. None of these settings can change later."""
    test = llmeval.ABTest(**vars(asked), path=experiment)
    models, traffic = f"{asked.candidate} against {asked.baseline}", "paired" if asked.paired else "split"
    started = f"Started {experiment}: {models}, on {traffic} traffic. Next: llmeval ab add."
    show(test.design if as_json else started, as_json)


@command.command()
@options.reads_table
def add(experiment: Experiment, source: options.TableSource, as_json: options.Json = False) -> None:
    """Add rows with their judge scores, in the order served."""
    n_new = llmeval.ABTest.open(experiment).add(source.read())
    show({"added": n_new} if as_json else f"Added {counted(n_new, 'new row')}.", as_json)


@command.command()
def request(
    experiment: Experiment,
    out: Annotated[Path, Option(help="The sheet to write: .csv, .xlsx, or .json for Label Studio.")],
    n: Annotated[
        int | None, Argument(min=1, help="How many blocks of traffic to draw from; each gives two rows.")
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Draw nothing; write the rows that still lack a label.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Draw the next rows to label, and write them to a blind sheet."""
    from llmeval.labeling.sheets import check_sheet_path, write_sheet

    if again == (n is not None):
        raise InputError("Give either the number of blocks to draw from, or --again for the rows still out.")
    test = llmeval.ABTest.open(experiment)
    check_sheet_path(out)
    rows = test.pending() if n is None else test.request(n)
    if len(rows):
        try:
            write_sheet(rows, out, test.design.seed)
        except InputError as error:
            raise InputError(f"{error} The rows stay requested: --again writes them.") from None
        if n is not None and len(rows) < 2 * n:
            notes.info(f"The traffic so far filled only {counted(len(rows) // 2, 'block')}.")
        if earlier := len(test.pending()) - len(rows):
            notes.info(
                f"Still out from earlier requests: {counted(earlier, 'row')}. --again writes them all."
            )
        done = f"Wrote {counted(len(rows), 'row')} to {out}. Fill in its labels, then run llmeval ab label."
    else:
        lacking = "No new block is full yet. Add more rows, or see llmeval ab status for any that wait."
        done = "No label is missing." if again else lacking
    show({"sheet": out if len(rows) else None, "rows": rows} if as_json else done, as_json)


@command.command()
def label(
    experiment: Experiment,
    sheets: Annotated[list[Path], Argument(help="Filled sheets, or tables with item, model and label.")],
    revert: Annotated[bool, Option("--revert", help="Restore labels that a correction replaced.")] = False,
    as_json: options.Json = False,
) -> None:
    """Store labels, in any order and however late. A changed label is a correction."""
    n_new = llmeval.ABTest.open(experiment).label(sheets, revert=revert)
    show({"stored": n_new} if as_json else f"Stored {counted(n_new, 'new label')}.", as_json)


@command.command()
def status(experiment: Experiment, gate: options.Gate = False, as_json: options.Json = False) -> None:
    """Show the verdict, the difference and the labels still out."""
    result = llmeval.ABTest.open(experiment).status()
    show(result, as_json)
    if gate:
        exit_by_verdict(result.verdict)
