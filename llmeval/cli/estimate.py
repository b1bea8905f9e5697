from typing import Annotated

from typer import Option

from llmeval.cli.analysis_options import Analysis, Interval, MinBinSize, Scheduler, analyses, opened
from llmeval.cli.options import Alternative, Json, TableSource, reads_table
from llmeval.cli.output import show
from llmeval.cli.summary import format_estimates
from llmeval.errors import InputError


@reads_table
@analyses
def command(
    source: TableSource,
    analysis: Analysis,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A row for each value; repeatable.")
    ] = None,
    alternative: Alternative = "two-sided",
    interval: Interval = "score",
    min_bin_size: MinBinSize = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Estimate each model's mean label, with an interval."""
    from llmeval.analysis.estimate import estimate

    with opened(source, analysis, scheduler, by or []) as table:
        found = estimate(
            table, by, alternative=alternative, interval=interval, min_bin_size=min_bin_size, **vars(analysis)
        )
    if found["estimate"].isna().all():
        reasons = dict.fromkeys(found["model"] + ": " + found["note"])
        raise InputError("\n".join(["Nothing can be estimated.", *reasons]))
    show(found if as_json else format_estimates(found, analysis.alpha), as_json)
