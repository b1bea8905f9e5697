from typing import Annotated

from typer import Option

from llmeval.cli.analysis_options import Estimating, Scheduler, opened
from llmeval.cli.options import Json, TableSource, option_group, reads_table
from llmeval.cli.output import show
from llmeval.cli.summary import format_estimates
from llmeval.errors import InputError

By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Give a row for each value of this column; repeatable.")
]


@reads_table
@option_group("asked", Estimating)
def command(
    source: TableSource,
    asked: Estimating,
    by: By = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Estimate each model's mean label, with an interval."""
    from llmeval.analysis.estimate import estimate
    from llmeval.rows import AnalysisOptions

    with opened(source, asked, scheduler, by or []) as table:
        found = estimate(table, by, **vars(asked))
    if found["low"].isna().all():
        reasons = dict.fromkeys(found["model"] + ": " + found["note"])
        raise InputError("\n".join(["Nothing can be estimated.", *reasons]))
    options = AnalysisOptions.among(vars(asked))
    measure = options.pass_rate if options.k else "estimate"
    show(found if as_json else format_estimates(found, asked.alpha, measure), as_json)
