"""A round on files: write the sheet, and record the draw in the user's own tables."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.analysis.select.select import Selection
from llmeval.errors import InputError
from llmeval.labeling.edit import Changes, edit_cells, numbers_by_row
from llmeval.labeling.join import joined_labels
from llmeval.labeling.sheets import check_sheet_path, open_sheet, row_keys
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import format_of, table_path
from llmeval.scores.formats.write import write_table
from llmeval.scores.inputs import default_names, distinct_inputs
from llmeval.scores.load import load_tables
from llmeval.scores.schema import ROUND_COLUMNS
from llmeval.scores.source import Source
from llmeval.scores.values import parse_numbers

_REMEDY = "Name a new table for the record with --table, such as scores.parquet, and go on from that one."


@dataclass(frozen=True)
class Destination:
    """The sheet, and a new table to write in place of editing the inputs."""

    sheet: Path
    table: Path | None

    def check(self, inputs: Sequence[Path]) -> None:
        places = [it.resolve() for it in (*inputs, self.table) if it is not None]
        if self.sheet.resolve() in places:
            raise InputError(f"{self.sheet} is a score table here. Choose another name for the sheet.")
        check_sheet_path(self.sheet)
        if self.table is not None:
            format_of(self.table)
            if self.table.exists():
                raise InputError(
                    f"{self.table} exists, and may hold labels. Select from it, or choose another name."
                )


def select_in_files(
    files: Sequence[Path],
    layout: Layout,
    labels: Path | None,
    to: Destination,
    draw: Callable[[pd.DataFrame], Selection],
) -> tuple[Selection, list[Path]]:
    """`draw` from the files' table. Returns the selection, and the tables that record it."""
    paths = [it for it in distinct_inputs(files) if isinstance(it, Path)]
    to.check(paths)
    sheets = [] if labels is None else [open_sheet(table_path(labels), layout.mapped)]
    sources, from_logs = load_tables(paths, layout, sheets)
    if to.table is None and from_logs:
        raise InputError(f"Another tool's log stays as it is, and the draw must be recorded. {_REMEDY}")
    if to.table is None:
        _check_names(paths, sources)
    # Combining takes the sources' frames.
    frames = [source.frame.copy(deep=False) for source in sources]
    table = combine(sources)
    if sheets:
        table["label"] = joined_labels(table, sheets)
    chosen = draw(table)

    with ExitStack() as drafts:
        finished = {}
        if to.table is None:
            records = _by_source(chosen.table, frames)
            for path, source, frame, record in zip(paths, sources, frames, records, strict=True):
                if changes := _changes(source, frame, record, layout):
                    finished[path] = _edited_copy(path, layout, changes, drafts)
        chosen.write_sheet(to.sheet)
        if to.table is not None:
            write_table(chosen.table, to.table)
        for path, draft in finished.items():
            draft.replace(path.resolve())
    return chosen, paths if to.table is None else [to.table]


def _check_names(paths: Sequence[Path], sources: Sequence[Source]) -> None:
    """Labels are added to one file at a time, which must then give its model the same name."""
    for path, source, name in zip(paths, sources, default_names(paths), strict=True):
        if [name] != default_names([path]) and (source.frame["model"] == name).all():
            raise InputError(f"{path} has no model column, and another file has the same name. {_REMEDY}")


def _by_source(table: pd.DataFrame, frames: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """The record of each source's rows, duplicates included."""
    record = table[["label_prob", *ROUND_COLUMNS]]
    ends = np.cumsum([len(frame) for frame in frames])
    if ends[-1] == len(table):
        return [record.iloc[end - len(frame) : end] for frame, end in zip(frames, ends, strict=True)]
    record = record.set_axis(row_keys(table))
    return [record.loc[row_keys(frame)] for frame in frames]


def _changes(source: Source, frame: pd.DataFrame, record: pd.DataFrame, layout: Layout) -> Changes:
    changes: dict[str, dict[int, float]] = {}
    # Without a column of labels, the readers would take the new columns for labels under another name.
    if "label" not in layout.mapped and source.written_as.get("label", "label") not in source.header:
        changes["label"] = {}
    for name in record.columns:
        new = record[name].to_numpy(float)
        changed = ~np.isnan(new)
        if name in frame:
            changed &= new != parse_numbers(frame[name])[0]
        if changed.any():
            changes[source.written_as.get(name, name)] = numbers_by_row(frame.index[changed], new[changed])
    return changes


def _edited_copy(path: Path, layout: Layout, changes: Changes, drafts: ExitStack) -> Path:
    """A copy beside the table, so that the table changes in one step or not at all."""
    try:
        folder = drafts.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=path.resolve().parent))
        draft = Path(shutil.copy(path, folder))
    except OSError as error:
        raise InputError(f"Cannot write beside {path}: {error.strerror}. {_REMEDY}") from None
    try:
        edit_cells(draft, layout, changes)
    except InputError:
        raise InputError(
            f"{path} cannot be rewritten safely, and the draw must be recorded. {_REMEDY}"
        ) from None
    return draft
