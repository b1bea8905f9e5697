"""Put labels into the user's own file, and leave the rest of it as it is."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.labeling.edit import edit_cells, numbers_by_row, with_numbers
from llmeval.labeling.join import joined_labels
from llmeval.labeling.sheets import is_drawn_sheet, open_sheet
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import format_of, open_table, table_path
from llmeval.scores.formats.write import write_table
from llmeval.scores.load import load_tables
from llmeval.scores.schema import KNOWN, standard_name
from llmeval.scores.source import Source
from llmeval.scores.values import natural_type


def amend_labels(
    path: Path, sheets: Sequence[Path], layout: Layout, out: Path | None = None, replace: bool = False
) -> tuple[int, int, Path]:
    """Write the table with the sheets' labels, over itself or to `out`.

    Returns the number of labels that changed, the number there are now, and the file.
    """
    path = table_path(path)
    target = path if out is None else out.expanduser()
    if any(target.resolve() == sheet.resolve() for sheet in sheets):
        raise InputError(f"{target} is one of the sheets. Choose another file for --out.")
    opened = [open_sheet(sheet, layout.mapped) for sheet in sheets]
    sources, from_logs = load_tables([path], layout, opened)
    rows, column = sources[0].frame, sources[0].written_as.get("label", "label")
    if is_drawn_sheet(rows):
        raise InputError(f"{path} is a label sheet. Name the score table first, and then the sheets.")
    # Combining checks the rows against each other; a plain table then keeps even its duplicates.
    combined = combine(sources)
    table = combined if from_logs else rows
    labels = joined_labels(table, opened, replace)
    changed = ~np.isnan(labels) & (labels != table["label"].to_numpy())
    new = numbers_by_row(table.index[changed], labels[changed])
    in_place = target.resolve() == path.resolve()
    if from_logs and in_place:
        raise InputError(f"{path} is another tool's log, and stays as it is. Name a new table with --out.")
    if from_logs:
        write_table(table.assign(label=labels), target)
    elif not in_place:
        source = open_table(path, layout.expected())
        write_table(_relabeled(source, column, new, rows["model"], target), target)
    elif new:
        edit_cells(path, layout, {column: new})
    return len(new), int(np.count_nonzero(~np.isnan(labels))), target


def _relabeled(
    source: Source, column: str, new: Mapping[int, float], models: pd.Series, target: Path
) -> pd.DataFrame:
    frame = source.frame
    frame[column] = with_numbers(frame.get(column, pd.Series(np.nan, frame.index)), new)
    if source.untyped and format_of(target) not in ("csv", "tsv"):
        for name in [name for name in frame.columns if name == column or standard_name(name) not in KNOWN]:
            frame[name] = natural_type(frame[name])
    # A model named after its file must keep that name in another.
    if models.nunique() == 1 and "model" not in map(standard_name, frame.columns):
        frame["model"] = models
    return frame
