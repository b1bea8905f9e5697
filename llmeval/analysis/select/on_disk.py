"""A round on files: write the sheet, and keep the draw in the project's folder or in a new table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from llmeval.analysis.select.select import Selection
from llmeval.errors import InputError
from llmeval.guard import locked, require_replaceable
from llmeval.labels.sheets import check_sheet_path, open_sheet
from llmeval.project import find_project
from llmeval.read import ANY_LABEL, read_with
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import format_of, table_path
from llmeval.scores.formats.write import write_table
from llmeval.scores.schema import criterion_in, folded


@dataclass(frozen=True)
class Destination:
    """The sheet with its `criteria`, and a new `table` to record the draw in."""

    sheet: Path
    table: Path | None
    criteria: Sequence[str] = ()

    def check(self, inputs: Sequence[Path]) -> None:
        places = [path.resolve() for path in (*inputs, self.table) if path is not None]
        if self.sheet.resolve() in places:
            raise InputError(f"{self.sheet} is a score table here. Choose another name for the sheet.")
        check_sheet_path(self.sheet)
        if self.table is not None:
            format_of(self.table)
            require_replaceable(
                self.table, "exists, and may hold labels. Select from it, or choose another name."
            )


def read_to_draw(paths: Sequence[Path], options: Mapping[str, Any], to: Destination) -> pd.DataFrame:
    """The table under `read_scores`' options. A sheet without the label is drawn for its first criterion."""
    options = dict(options)
    given = options.pop("labels")
    layout = replace(Layout.from_options(**options), expect_labels=False, rated=to.criteria)
    sheets = [] if given is None else [open_sheet(table_path(given), layout.mapped)]
    table = read_with(paths, layout, sheets, ANY_LABEL)
    asked = {folded(name) for name in to.criteria}
    if not asked or to.table is not None or asked & {"label", criterion_in(table.attrs)}:
        return table
    return read_with(
        paths, replace(layout, mapped={**layout.mapped, "label": to.criteria[0]}), sheets, ANY_LABEL
    )


def select_in_files(
    paths: Sequence[Path], to: Destination, draw: Callable[[Sequence[Path]], Selection]
) -> Selection:
    """`draw` reads the files, and is given those in whose project the round is to be kept."""
    with locked(to.sheet, to.table or find_project(paths).labels_folder):
        to.check(paths)
        chosen = draw([] if to.table else paths)
        chosen.write_sheet(to.sheet, to.criteria)
        if to.table is not None:
            write_table(chosen.table, to.table)
    return chosen
