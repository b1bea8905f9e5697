"""`llmeval select`"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from llmeval.cli.options import Baseline, Candidate, Json, Seed, TableSource, reads_table
from llmeval.cli.output import show as print_result


@reads_table
def command(
    source: TableSource,
    n: Annotated[
        int,
        Option(
            "--n", min=1, metavar="N", help="Different responses to draw; for a paired comparison, items."
        ),
    ],
    out: Annotated[Path, Option(metavar="SHEET", help="The sheet: .csv, .xlsx, or .json for Label Studio.")],
    goal: Annotated[
        Literal["estimate", "compare"] | None,
        Option(help="What the labels are for. By default compare, if there are two models or you name one."),
    ] = None,
    baseline: Baseline = None,
    candidate: Candidate = None,
    table: Annotated[
        Path | None, Option(help="Record the draw in this new table, and leave the inputs as they are.")
    ] = None,
    show: Annotated[
        Literal["response", "answer"],
        Option(help="What labelers see. With the extracted answer alone, more responses share a label."),
    ] = "response",
    criterion: Annotated[
        list[str] | None, Option(metavar="NAME", help="A column to fill in place of label; repeatable.")
    ] = None,
    rater: Annotated[
        list[str] | None, Option(metavar="NAME", help="Give this person a part of the sheet; repeatable.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw the next rows to label: write a blind sheet, and record their chances in the table."""
    from llmeval.analysis.select.on_disk import Destination, select_in_files
    from llmeval.analysis.select.select import select_from
    from llmeval.rows import AnalysisOptions
    from llmeval.scores.columns import Layout
    from llmeval.scores.formats.files import format_of
    from llmeval.text import listing

    asked = AnalysisOptions(baseline=baseline, candidate=candidate, seed=seed)
    options = source.options()
    labels = options.pop("labels")
    to = Destination(out.expanduser(), table and table.expanduser(), criterion or (), rater or ())
    chosen, tables = select_in_files(
        source.files or [],
        Layout.from_options(**options),
        labels,
        to,
        lambda scores: select_from(scores, n, goal, asked, show),
    )
    if as_json:
        counts = {name: value for name, value in vars(chosen).items() if name not in ("rows", "table")}
        return print_result(counts | {"sheet": to.sheet, "tables": tables}, as_json)
    if format_of(to.sheet) == "json":
        filled, step = "export.json", f"Label the tasks of {to.sheet} in Label Studio, export them as JSON"
    else:
        columns = f"{listing(criterion or ['label'])} column{'s' * (len(criterion or ()) > 1)}"
        filled, step = str(to.sheet), f"Fill in the {columns} of {to.sheet}"
    words = [filled]
    # A new table has the usual column names, and holds the joined labels.
    if not table:
        words += [str(labels)] if labels else []
        for name, value in options.items():
            for each in value if isinstance(value, list) else [value] * (value is not None):
                words += [f"--{name.replace('_', '-').removesuffix('s')}", each]
    merge = f"  llmeval add-labels {shlex.join([*map(str, tables), *words])}"
    return print_result("\n".join([chosen.summary, f"{step}, then run:", merge]), as_json)
