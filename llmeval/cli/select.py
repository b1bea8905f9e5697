"""`llmeval select`"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from llmeval.cli.options import Baseline, Candidate, Json, Seed, TableSource, reads_table
from llmeval.cli.output import show as print_result

if TYPE_CHECKING:
    from llmeval.analysis.select.select import Selection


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
        Path | None, Option(help="Record the draw in this new table, and not in the project's folder.")
    ] = None,
    show: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Show labelers this column too; repeatable. answer stands in place of the response.",
        ),
    ] = None,
    criterion: Annotated[
        list[str] | None, Option(metavar="NAME", help="A column to fill in place of label; repeatable.")
    ] = None,
    rater: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Who fills in a part of the sheet; repeatable. Their labels are reused."),
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw the next rows to label: write a blind sheet, and keep the draw in the project's folder."""
    from llmeval.analysis.select.on_disk import Destination, read_to_draw, select_in_files
    from llmeval.analysis.select.select import select_from
    from llmeval.labels.amend import new_file_for
    from llmeval.labels.criteria import meaning
    from llmeval.labels.labeled import convert_runs_beside
    from llmeval.labels.stored import StoredLabels
    from llmeval.rows import AnalysisOptions
    from llmeval.scores.columns import Layout
    from llmeval.scores.formats.files import format_of
    from llmeval.scores.inputs import distinct_inputs
    from llmeval.text import listing

    asked, options = AnalysisOptions(baseline=baseline, candidate=candidate, seed=seed), source.options()
    paths = [path for path in distinct_inputs(source.files or ()) if isinstance(path, Path)]
    to = Destination(out.expanduser(), table and table.expanduser(), criterion or ())

    def draw(kept_for: Sequence[Path]) -> "Selection":
        layout = Layout.from_options(**{name: value for name, value in options.items() if name != "labels"})
        if kept_for:
            convert_runs_beside(paths, layout)
        scores = read_to_draw(paths, options, to)
        return select_from(scores, n, goal, asked, show or (), rater or (), kept_for, layout)

    chosen, tables = select_in_files(paths, to, draw), [to.table] if to.table else source.files or []
    labels = options.pop("labels")
    if as_json:
        counts = {name: value for name, value in vars(chosen).items() if not name.startswith("_")}
        del counts["rows"], counts["table"]
        return print_result(counts | {"sheet": to.sheet, "tables": tables}, as_json)
    if not chosen.n_rows:
        return print_result(
            f"{chosen.summary}\nThere is nothing to fill in, and the draw counts now.", as_json
        )
    if format_of(to.sheet) == "json":
        filled, step = "export.json", f"Label the tasks of {to.sheet} in Label Studio, export them as JSON"
    else:
        columns = f"{listing(criterion or ['label'])} {'columns' if len(criterion or ()) > 1 else 'column'}"
        filled, step = str(to.sheet), f"Fill in the {columns} of {to.sheet}"
    # A sheet shows no question, and its labels will count as answers to the project's.
    stored = StoredLabels(paths)
    names = criterion or [options.get("label_column") or stored.project.columns.get("label", "label")]
    facts = {name: stored.facts(name) for name in names}
    asks = [
        f"In this project, {name} {meaning(own)}."
        for name, own in facts.items()
        if own.get("ask") or own.get("lower_is_better") or own.get("bounds", [0, 1]) != [0, 1]
    ]
    words = [filled]
    # A new table has the usual column names, and holds the joined labels.
    if not table:
        words += [str(labels)] if labels else []
        for name, value in options.items():
            for each in filter(None, value if isinstance(value, list) else [value]):
                words += [f"--{name.replace('_', '-').removesuffix('s')}", each]
    after = []
    if copy := new_file_for([to.table] if to.table else paths, chosen.rows, chosen.show):
        words += ["--out", str(copy)]
        after = [f"Labels of rows without a response need a table's cells, so go on with {copy}."]
    merge = f"  llmeval add-labels {shlex.join([*map(str, tables), *words])}"
    return print_result("\n".join([chosen.summary, *asks, f"{step}, then run:", merge, *after]), as_json)
