from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from llmeval.cli.analysis_options import Estimating, Scheduler, opened
from llmeval.cli.options import Json, TableSource, option_group, reads_table
from llmeval.cli.output import show
from llmeval.cli.summary import format_estimates, format_scorecard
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
    """Estimate each model's mean label, or a scorecard of each --metric, with intervals."""
    from llmeval.analysis.estimate import estimate
    from llmeval.rows import AnalysisOptions

    with _opened_with_metrics(source, asked, scheduler, by or []) as (table, metrics):
        found = estimate(table, by, metric=metrics or None, **vars(asked))
    if found["low"].isna().all():
        reasons = dict.fromkeys(found["model"] + ": " + found["note"])
        raise InputError("\n".join(["Nothing can be estimated.", *reasons]))
    options = AnalysisOptions.among(vars(asked))
    measure = options.pass_rate if options.k else "estimate"
    formatted = format_scorecard if metrics else format_estimates
    show(found if as_json else formatted(found, asked.alpha, measure), as_json)


@contextmanager
def _opened_with_metrics(
    source: TableSource, asked: Estimating, scheduler: str | None, by: Sequence[str]
) -> Iterator[tuple[Any, list[str]]]:
    """The table, and the metrics of its scorecard, if --metric asks for one."""
    from llmeval.analysis.metrics import bounds_for_reading, read_metrics

    names = source.metric or []

    def read(label: Sequence[str] | None, columns: Sequence[str] | None) -> Any:
        keep = None if columns is None else [*by, *(asked.covariates or ()), *columns]
        bounds = bounds_for_reading(names, asked.bounds)
        return replace(source, metric=None if label is None else list(label)).read(bounds, keep)

    if names and scheduler is None:
        yield read_metrics(source.files or [], names, read)
        return
    with opened(replace(source, metric=None), asked, scheduler, by) as table:
        yield table, names
