"""`llmeval add-labels`"""

import os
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
    raters: Annotated[
        list[str] | None,
        Option("--rater", metavar="NAME", help="Who filled in the sheets: once for all, or once for each."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Merge filled sheets into a score table: name the table or the runs, then the sheets."""
    from llmeval.labels.amend import amend_labels, split_arguments
    from llmeval.scores.columns import Layout

    options = source.options()
    files = [*(source.files or ()), *filter(None, [options.pop("labels")])]
    if len(files) < 2:
        raise InputError("Name the table and then at least one sheet: llmeval add-labels TABLE SHEET...")
    done = amend_labels(*split_arguments(files), Layout.from_options(**options), out, replace, raters or ())
    if as_json:
        totals = {
            "added": sum(sum(table.added.values()) for table in done),
            "labeled": sum(sum(table.labeled.values()) for table in done),
        }
        return show(totals | {"file": done[0].file, "tables": done}, as_json)
    sentences = [
        f"Added {counted(added, 'label')}{'' if name == 'label' else f' of {name}'} to {table.file}, "
        f"which now has {table.labeled[name]:,}."
        for table in done
        for name, added in table.added.items()
    ]
    if folder := next((table.folder for table in done if table.folder), None):
        sentences.append(
            f"They are kept in {os.path.relpath(folder)}. `llmeval export` writes a table that has them."
        )
    sentences += [
        f"Kept but not counted: {counted(table.uncounted, 'label')} for {table.file}. No draw covers those "
        "rows, as when a model's responses have changed since select. Select again: such a label counts, "
        "and is not asked for, wherever the new draw lands on it."
        for table in done
        if table.uncounted
    ]
    return show("\n".join(sentences), as_json)
