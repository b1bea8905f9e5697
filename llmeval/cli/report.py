from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli import options
from llmeval.cli.analysis_options import Deciding
from llmeval.cli.output import show


@options.reads_table
@options.option_group("asked", Deciding)
def command(
    source: options.TableSource,
    asked: Deciding,
    out: Annotated[Path, Option(metavar="FILE", help="A .html page, or .md for a pull request.")] = Path(
        "report.html"
    ),
    config: Annotated[Path | None, Option(metavar="FILE", help="Lead with this gate's verdict.")] = None,
    title: Annotated[str, Option(help="The name at the top of the page.")] = "Evaluation report",
    examples: Annotated[
        int, Option(min=0, metavar="N", help="The most responses to quote; 0 quotes none.")
    ] = 4,
    as_json: options.Json = False,
) -> None:
    """Write a page to hand on, for a table, a run or an experiment."""
    from llmeval.report.write import write_report

    reading = source.options()
    show(
        write_report(
            source.files or [], out, title=title, examples=examples, checks=config, **vars(asked), **reading
        ),
        as_json,
    )
