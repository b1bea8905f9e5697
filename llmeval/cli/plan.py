"""`llmeval plan`"""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from llmeval.cli import options
from llmeval.cli.analysis_options import Population
from llmeval.cli.output import show


def _assumed(help: str) -> Any:
    return Option(help=help, rich_help_panel="Assumed figures, in place of a pilot")


@dataclass(frozen=True)
class Planning:
    width: Annotated[float | None, Option(help="The interval's whole width: 0.04 is ±0.02.")] = None
    gap: Annotated[float | None, Option(help="The true difference between two models to detect.")] = None
    power: Annotated[float, Option(help="The chance of detecting the gap.")] = 0.8
    alpha: options.Alpha = 0.05
    alternative: options.Alternative = "two-sided"
    model: Annotated[str | None, Option(help="Plan the width for this model only.")] = None
    baseline: options.Baseline = None
    candidate: options.Candidate = None
    available: Annotated[
        float | None, Option(help="The rows or items that can be judged, or inf. By default, the table's.")
    ] = None
    population: Population = "infinite"
    bounds: options.LabelBounds = None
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


@options.reads_table
@options.option_group("asked", Planning)
def command(source: options.TableSource, asked: Planning, as_json: options.Json = False) -> None:
    """Say how many labels a width or a gap needs, with and without the judge."""
    from llmeval.analysis.plan.plan import plan

    table = source.read(asked.bounds, keep=["response_digest"]) if source.files else None
    show(plan(table, **vars(asked)), as_json)
