from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli import options
from llmeval.cli.analysis_options import Analysis, analyses
from llmeval.cli.output import show


@options.reads_table
@analyses
def command(
    source: options.TableSource,
    analysis: Analysis,
    out: Annotated[Path, Option(metavar="FILE", help="A .html page, or .md for a pull request.")] = Path(
        "report.html"
    ),
    title: Annotated[str, Option(help="The name at the top of the page.")] = "Evaluation report",
    examples: Annotated[
        int, Option(min=0, metavar="N", help="The most responses to quote; 0 quotes none.")
    ] = 4,
    baseline: options.Baseline = None,
    candidate: options.Candidate = None,
    margin: options.Margin = 0.0,
    alternative: options.Alternative = "two-sided",
    higher_is_better: options.HigherIsBetter = True,
    sequential: Annotated[bool, Option("--sequential", help="Let the sequential test decide.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write a page to hand on, for a table, a run or an experiment."""
    from llmeval.report.write import write_report

    report = write_report(
        source.files or [],
        out,
        title=title,
        examples=examples,
        baseline=baseline,
        candidate=candidate,
        margin=margin,
        alternative=alternative,
        higher_is_better=higher_is_better,
        sequential=sequential,
        **vars(analysis),
        **source.options(),
    )
    show(report, as_json)
