"""`llmeval export`"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import llmeval
from llmeval.cli.options import Json, TableSource, reads_table
from llmeval.cli.output import show
from llmeval.errors import InputError
from llmeval.text import counted

if TYPE_CHECKING:
    import pandas as pd


def _exported(source: TableSource, ratings: bool) -> tuple["pd.DataFrame", str]:
    """The table to write, from score tables or from one experiment, and the name of its label."""
    from llmeval.databases import is_database
    from llmeval.labels.labeled import read_labeled
    from llmeval.labels.sheets import open_sheet
    from llmeval.labels.standalone import ratings_table, standalone_table
    from llmeval.scores.columns import Layout
    from llmeval.scores.inputs import distinct_inputs

    options, inputs = source.options(), distinct_inputs(source.files or ())
    if stored := [path for path in inputs if isinstance(path, Path) and is_database(path)]:
        if len(inputs) > 1 or any(options.values()):
            raise InputError("An experiment is exported alone. Leave out other files and their options.")
        with closing(llmeval.ABTest.open(stored[0])) as experiment:
            return experiment.ratings() if ratings else experiment.table(), "label"
    labels = options.pop("labels")
    layout = Layout.from_options(**options)
    sheets = [open_sheet(labels, layout.mapped)] if labels else []
    read = read_labeled(inputs, layout, sheets, to_analyse=True)
    if ratings:
        return ratings_table(read.joined, read.label), read.label
    return standalone_table(read.joined, read.label, read.attrs), read.label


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
    from llmeval.rows import OPINION
    from llmeval.scores.formats.files import format_of
    from llmeval.scores.formats.write import write_table
    from llmeval.scores.schema import is_judge_name, standard_name

    format_of(out)
    with locked(out):
        require_replaceable(out, "exists, and may hold labels. Choose another name for --out.")
        table, label = _exported(source, ratings)
        is_opinion = any(is_judge_name(standard_name(name)) for name in label.split(", "))
        if ratings:
            counts = {"ratings": len(table)}
            written = counted(len(table), "rating")
        else:
            counts = {"rows": len(table), "labeled": int(table["label"].count())}
            values = counted(counts["labeled"], "score" if is_opinion else "label")
            written = f"{counted(len(table), 'row')} with {values}"
        write_table(table, out)
    note = {"note": f"Its label is {label}. {OPINION}"} if is_opinion else {}
    text = "\n".join([f"Wrote {written} to {out}.", *note.values()])
    show({"file": out} | counts | note if as_json else text, as_json)
