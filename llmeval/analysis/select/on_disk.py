"""A round on files: write the sheet, and keep the draw in the project's folder or in a new table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from llmeval.analysis.select.select import Selection
from llmeval.errors import InputError
from llmeval.guard import locked, require_replaceable
from llmeval.labels.sheets import check_sheet_path
from llmeval.project import find_project
from llmeval.scores.formats.files import format_of
from llmeval.scores.formats.write import write_table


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
