"""`llmeval agreement`"""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli.options import Alpha, Json, TableSource, reads_table
from llmeval.cli.output import show

notes = logging.getLogger("llmeval")


@reads_table
def command(
    source: TableSource,
    alpha: Alpha = 0.05,
    out: Annotated[
        Path | None, Option(metavar="SHEET", help="Write the disputed views to a sheet, for a final word.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show how well raters agree, how harsh each is, and where they differ."""
    from llmeval.analysis.agreement import agreement
    from llmeval.labels.sheets import write_sheet

    found = agreement(source.read(), alpha=alpha)
    if out is not None and len(found.disputed):
        write_sheet(found.disputed, out, show=found.show, ordered=True, adjudicating=True)
        notes.info(
            f"Wrote the disputed views to {out}. Once it is filled in, add-labels makes its labels final."
        )
    show(found, as_json)
