"""`llmeval label`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from llmeval.cli import options
from llmeval.cli.serving import Serving
from llmeval.errors import InputError
from llmeval.stats.options import Alternative


def _stopping(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="When to stop", **more)


@dataclass(frozen=True)
class Asking:
    """With --ask and --twice, the fields of `web.asking.Asked`. None tells that an option was not given."""

    until: Annotated[
        Literal["verdict", "best", "width", "budget"] | None,
        _stopping("verdict (the default with two models), best, width or budget.", metavar="GOAL"),
    ] = None
    budget: Annotated[int | None, _stopping("The most items to label.", min=1, metavar="N")] = None
    width: Annotated[float | None, _stopping("Stop when the interval is this wide.")] = None
    baseline: options.Baseline = None
    candidate: options.Candidate = None
    margin: Annotated[float | None, _stopping("The loss that you accept: 0.02 is two points.")] = None
    alpha: Annotated[float | None, _stopping("Error rate; by default 0.05.")] = None
    alternative: Annotated[
        Alternative | None,
        _stopping("greater or less looks for a change in that direction only.", metavar="NAME"),
    ] = None
    higher_is_better: Annotated[
        bool | None,
        Option(
            "--higher-is-better/--lower-is-better",
            help="By default, higher.",
            rich_help_panel="Which way the label points",
        ),
    ] = None
    bounds: options.LabelBounds = None
    criteria: Annotated[
        list[str] | None, Option("--criterion", help="Also ask for this, as NAME or NAME:1-5; repeatable.")
    ] = None
    show: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="Show this column too; repeatable. answer stands in place of the response."
        ),
    ] = None
    seed: Annotated[int | None, Option(min=0, metavar="N", help="Seed of the draws.")] = None


@options.reads_table
@options.option_group("asking", Asking)
@options.option_group("serving", Serving)
def command(source: options.TableSource, asking: Asking, serving: Serving) -> None:
    """Label a table, a run or an experiment in the browser, until the answer is known."""
    from llmeval.databases import is_database
    from llmeval.scores.columns import Layout
    from llmeval.scores.inputs import distinct_inputs
    from llmeval.web.server import listening, serve_experiment, serve_table

    paths = [path for path in distinct_inputs(source.files or ()) if isinstance(path, Path)]
    asked, reading = vars(asking) | {"ask": serving.ask, "twice": serving.twice}, source.options()
    given = {name: value for name, value in asked.items() if value is not None}
    with listening(serving.host, serving.port, serving.allowed_hosts or ()) as listener:
        if not is_database(paths[0]):
            labels = reading.pop("labels")
            return serve_table(paths, Layout.from_options(**reading), given, labels, listener)
        if len(paths) > 1 or given.keys() - {"budget", "ask", "twice"} or any(reading.values()):
            raise InputError(
                "An experiment's models, scale and goal were fixed when it was made. Give its file alone, "
                "with no options but --budget, --ask, --twice and the server's."
            )
        return serve_experiment(paths[0], asking.budget, serving, listener, with_api=False)
