"""Options of the fixed-sample analyses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from llmeval.cli import options
from llmeval.stats import options as choices
from llmeval.stats.options import Failures


def _estimator(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="The estimator")


def _one_of(purpose: str, names: Sequence[str]) -> Any:
    """An option whose many choices are listed in its help, where they read better than beside its name."""
    return _estimator(f"{purpose}: {', '.join(names[:-1])} or {names[-1]}.", metavar="NAME")


Population = Annotated[
    choices.Population,
    _estimator(
        "infinite: items like these. finite: these items, tried afresh if they have several samples.",
        metavar="NAME",
    ),
]
FailedRequestsIfGiven = Annotated[
    Failures | None,
    Option(help="A failed request could have been right or wrong (unknown), counts as wrong, or is ignored."),
]
BlankLabels = Annotated[
    choices.Blanks | None,
    Option(help="Rows without a label were left so at random, or were skipped and count at their worst."),
]
MeanOver = Annotated[
    choices.MeanOver | None,
    Option(help="What counts the same in a mean: items, the default, or units such as users."),
]
Macro = Annotated[bool, _estimator("Weigh tasks equally, not items.", "--macro")]
Sequential = Annotated[
    bool, Option("--sequential", help="Keep the error rate however often you rerun this as labels arrive.")
]


@dataclass(frozen=True)
class Analysis:
    """Each group holds keywords of the Python function that its command calls."""

    alpha: options.Alpha = 0.05
    bounds: options.LabelBounds = None
    seed: options.Seed = 0
    method: Annotated[choices.Method, _one_of("How judges predict labels", choices.METHODS)] = "auto"
    population: Population = "infinite"
    covariates: Annotated[
        list[str] | None, _estimator("Another column that predicts the label; repeatable.", "--covariate")
    ] = None
    failures: FailedRequestsIfGiven = None
    blanks: BlankLabels = None
    mean_over: MeanOver = None
    macro: Macro = False


@dataclass(frozen=True)
class Estimating(Analysis):
    alternative: options.Alternative = "two-sided"
    interval: Annotated[choices.IntervalKind, _one_of("The kind of interval", choices.INTERVALS)] = "score"
    min_bin_size: Annotated[int, _estimator("The fewest labels in a step of --method isotonic.")] = 1
    pass_at: Annotated[
        int | None, Option(min=1, metavar="K", help="Measure pass@k: at least one of K samples passes.")
    ] = None
    pass_all: Annotated[int | None, Option(min=1, metavar="K", help="Measure pass^k: all K pass.")] = None


@dataclass(frozen=True)
class Deciding(Analysis):
    baseline: options.Baseline = None
    candidate: options.Candidate = None
    margin: options.MarginIfGiven = None
    alternative: options.Alternative = "two-sided"
    higher_is_better: options.DirectionIfGiven = None
    sequential: Sequential = False


Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Read Parquet files on the Dask cluster of this scheduler.")
]


@contextmanager
def opened(
    source: options.TableSource, analysis: Analysis, scheduler: str | None = None, by: Sequence[str] = ()
) -> Iterator[Any]:
    """The table with just the columns that the analysis needs, here or on the scheduler's cluster."""
    keep = [*by, *(analysis.covariates or ())]
    if isinstance(analysis, Deciding):
        keep.append("response_digest")
    if scheduler is None:
        yield source.read(analysis.bounds, keep, apart=isinstance(analysis, Deciding))
        return
    from llmeval.rows import parquet_on_cluster

    with parquet_on_cluster(scheduler, source.files or [], source.options()) as table:
        yield table
