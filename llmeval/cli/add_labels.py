"""`llmeval add-labels`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli.options import Json, TableSource, reads_table
from llmeval.cli.output import show
from llmeval.errors import InputError
from llmeval.text import counted


@reads_table
def command(
    source: TableSource,
    out: Annotated[
        Path | None, Option(help="Write a new table here, and leave the old one as it is.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Let the sheets correct the table's labels.")] = False,
    as_json: Json = False,
) -> None:
    """Merge filled sheets into a score table: name the table, then the sheets."""
    from llmeval.labeling.amend import amend_labels
    from llmeval.scores.columns import Layout

    options = source.options()
    files = [*(source.files or ()), *filter(None, [options.pop("labels")])]
    if len(files) < 2:
        raise InputError("Name the table and then at least one sheet: llmeval add-labels TABLE SHEET...")
    added, labeled, file = amend_labels(files[0], files[1:], Layout.from_options(**options), out, replace)
    sentence = f"Added {counted(added, 'label')} to {file}, which now has {labeled:,}."
    show({"added": added, "labeled": labeled, "file": file} if as_json else sentence, as_json)
