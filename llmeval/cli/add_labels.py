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
    """Merge filled sheets into a score table: name the table or the runs, then the sheets."""
    from llmeval.labels.amend import amend_labels, split_arguments
    from llmeval.scores.columns import Layout

    options = source.options()
    files = [*(source.files or ()), *filter(None, [options.pop("labels")])]
    if len(files) < 2:
        raise InputError("Name the table and then at least one sheet: llmeval add-labels TABLE SHEET...")
    done = amend_labels(*split_arguments(files), Layout.from_options(**options), out, replace)
    if as_json:
        totals = {name: sum(sum(vars(it)[name].values()) for it in done) for name in ("added", "labeled")}
        return show(totals | {"file": done[0].file, "tables": done}, as_json)
    sentences = [
        f"Added {counted(added, 'label')}{'' if name == 'label' else f' of {name}'} to {it.file}, "
        f"which now has {it.labeled[name]:,}."
        for it in done
        for name, added in it.added.items()
    ]
    return show("\n".join(sentences), as_json)
