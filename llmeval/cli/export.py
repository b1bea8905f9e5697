"""`llmeval export`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli.options import Json, TableSource, reads_table
from llmeval.cli.output import show
from llmeval.text import counted


@reads_table
def command(
    source: TableSource,
    out: Annotated[Path, Option(metavar="FILE", help="The new table, in the format of its ending.")],
    ratings: Annotated[
        bool, Option("--ratings", help="Write a row for each rating, with its rater, comment and texts.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a table that stands alone, with its labels, raters, draws and criteria."""
    from llmeval.guard import locked, require_replaceable
    from llmeval.labels.labeled import read_labeled
    from llmeval.labels.sheets import open_sheet
    from llmeval.labels.standalone import ratings_table, standalone_table
    from llmeval.scores.columns import Layout
    from llmeval.scores.formats.files import format_of
    from llmeval.scores.formats.write import write_table
    from llmeval.scores.inputs import distinct_inputs

    options = source.options()
    labels, inputs = options.pop("labels"), distinct_inputs(source.files or ())
    layout = Layout.from_options(**options)
    format_of(out)
    with locked(out):
        require_replaceable(out, "exists, and may hold labels. Choose another name for --out.")
        sheets = [open_sheet(labels, layout.mapped)] if labels else []
        read = read_labeled(inputs, layout, sheets, to_analyse=True)
        if ratings:
            table = ratings_table(read.joined, read.label)
            counts = {"ratings": len(table)}
            written = counted(len(table), "rating")
        else:
            table = standalone_table(read.joined, read.label, read.attrs)
            counts = {"rows": len(table), "labeled": int(table["label"].count())}
            written = f"{counted(len(table), 'row')} with {counted(counts['labeled'], 'label')}"
        write_table(table, out)
    show({"file": out} | counts if as_json else f"Wrote {written} to {out}.", as_json)
