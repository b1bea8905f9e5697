"""`llmeval plan`"""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from llmeval.cli.options import (
    Alpha,
    Alternative,
    Baseline,
    Candidate,
    Json,
    LabelBounds,
    TableSource,
    option_group,
    reads_table,
)
from llmeval.cli.output import show


def _assumed(help: str) -> Any:
    return Option(help=help, rich_help_panel="Assumed figures, in place of a pilot")


@dataclass(frozen=True)
class Question:
    width: Annotated[float | None, Option(help="The interval's whole width: 0.04 is ±0.02.")] = None
    gap: Annotated[float | None, Option(help="The true difference between two models to detect.")] = None
    power: Annotated[float, Option(help="The chance of detecting the gap.")] = 0.8
    alpha: Alpha = 0.05
    alternative: Alternative = "two-sided"
    model: Annotated[str | None, Option(help="Plan the width for this model only.")] = None
    baseline: Baseline = None
    candidate: Candidate = None
    available: Annotated[
        float | None, Option(help="The rows or items that can be judged, or inf. By default, the table's.")
    ] = None
    population: Annotated[str, Option(help="infinite: items like these. finite: exactly these rows.")] = (
        "infinite"
    )
    bounds: LabelBounds = None
    label_price: Annotated[float | None, Option(help="The price of labeling one response.")] = None
    judge_price: Annotated[float | None, Option(help="The price of judging one response.")] = None
    accuracy: Annotated[float | None, _assumed("The mean of 0/1 labels.")] = None
    disagreement: Annotated[float | None, _assumed("The share of items that just one model gets right.")] = (
        None
    )
    sd: Annotated[
        float | None, _assumed("The standard deviation of a label, or of an item's difference.")
    ] = None
    correlation: Annotated[float | None, _assumed("The judge's correlation with the label.")] = None


@reads_table
@option_group("question", Question)
def command(source: TableSource, question: Question, as_json: Json = False) -> None:
    """Say how many labels a width or a gap needs, with and without the judge."""
    from llmeval.analysis.plan.plan import plan

    table = source.read(question.bounds, keep=()) if source.files else None
    show(plan(table, **vars(question)), as_json)
