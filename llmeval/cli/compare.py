from typing import Annotated

from typer import Option

from llmeval.cli.analysis_options import Analysis, Interval, MinBinSize, Scheduler, analyses, opened
from llmeval.cli.options import (
    Alternative,
    Baseline,
    Candidate,
    Gate,
    HigherIsBetter,
    Json,
    Margin,
    TableSource,
    reads_table,
)
from llmeval.cli.output import exit_by_verdict, show


@reads_table
@analyses
def command(
    source: TableSource,
    analysis: Analysis,
    baseline: Baseline = None,
    candidate: Candidate = None,
    margin: Margin = 0.0,
    alternative: Alternative = "two-sided",
    higher_is_better: HigherIsBetter = True,
    sequential: Annotated[bool, Option("--sequential", help="Stay valid however often you look.")] = False,
    assume: Annotated[str | None, Option(help="With --sequential: label-shift or concept-shift.")] = None,
    interval: Interval = "score",
    min_bin_size: MinBinSize = 1,
    scheduler: Scheduler = None,
    gate: Gate = False,
    as_json: Json = False,
) -> None:
    """Say whether the candidate is better than the baseline."""
    from llmeval.analysis.compare import compare

    with opened(source, analysis, scheduler) as table:
        result = compare(
            table,
            baseline,
            candidate,
            margin=margin,
            alternative=alternative,
            higher_is_better=higher_is_better,
            sequential=sequential,
            assume=assume,
            interval=interval,
            min_bin_size=min_bin_size,
            **vars(analysis),
        )
    show(result, as_json)
    if gate:
        exit_by_verdict(result.verdict)
