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
from llmeval.guard import locked, require_replaceable
from llmeval.labels.edit import Changes, edit_cells
from llmeval.labels.join import label_name, with_labels
from llmeval.labels.sheets import check_sheet_path, open_sheet, row_keys
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import format_of, table_path
from llmeval.scores.formats.write import write_table
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.load import load_tables
from llmeval.scores.schema import DRAW_VIEW, ROUND_COLUMNS
from llmeval.scores.source import Source
from llmeval.scores.values import parse_numbers

_REMEDY = "Name a new table for the record with --table, such as scores.parquet, and go on from that one."


@dataclass(frozen=True)
class Destination:
    """The sheet with its `criteria` and `raters`, and a new table to write in place of the inputs."""

    sheet: Path
    table: Path | None
    criteria: Sequence[str] = ()
    raters: Sequence[str] = ()

    def check(self, inputs: Sequence[Path]) -> None:
        places = [it.resolve() for it in (*inputs, self.table) if it is not None]
        if self.sheet.resolve() in places:
            raise InputError(f"{self.sheet} is a score table here. Choose another name for the sheet.")
        check_sheet_path(self.sheet)
        if self.table is not None:
            format_of(self.table)
            require_replaceable(
                self.table, "exists, and may hold labels. Select from it, or choose another name."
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
    with locked(to.sheet, *(paths if to.table is None else [to.table])):
        to.check(paths)
        return _select(paths, layout, labels, to, draw)


def _select(
    paths: list[Path],
    layout: Layout,
    labels: Path | None,
    to: Destination,
    draw: Callable[[pd.DataFrame], Selection],
) -> tuple[Selection, list[Path]]:
    sheets = [] if labels is None else [open_sheet(table_path(labels), layout.mapped)]
    sources, from_logs = load_tables(paths, layout, sheets)
    if to.table is None and from_logs:
        raise InputError(f"Another tool's log stays as it is, and the draw must be recorded. {_REMEDY}")
    # Combining takes the sources' frames.
    frames, label = [source.frame.copy(deep=False) for source in sources], label_name(sources)
    table = with_labels(combine(sources), sheets, paths, label)
    chosen = draw(table)

    with ExitStack() as drafts:
        finished = {}
        if to.table is None:
            # Only the labels that the draw took from known views are new.
            added = chosen.table["label"].where(table["label"].isna())
            records = _by_source(chosen.table.assign(label=added), frames)
            for path, source, frame, record in zip(paths, sources, frames, records, strict=True):
                if changes := _changes(source, frame, record, layout):
                    finished[path] = _edited_copy(path, layout, changes, drafts)
        chosen.write_sheet(to.sheet, to.criteria, to.raters)
        if to.table is not None:
            write_table(chosen.table, to.table)
        for path, draft in finished.items():
            draft.replace(path.resolve())
    return chosen, paths if to.table is None else [to.table]


def _by_source(table: pd.DataFrame, frames: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """The record of each source's rows, duplicates included."""
    record = table.filter(["label", "label_prob", *ROUND_COLUMNS, DRAW_VIEW])
    ends = np.cumsum([len(frame) for frame in frames])
    if ends[-1] == len(table):
        return [record.iloc[end - len(frame) : end] for frame, end in zip(frames, ends, strict=True)]
    record = record.set_axis(row_keys(table))
    return [record.loc[row_keys(frame)] for frame in frames]


def _changes(source: Source, frame: pd.DataFrame, record: pd.DataFrame, layout: Layout) -> Changes:
    changes: dict[str, pd.Series] = {}
    # Without a column of labels, the readers would take the new columns for labels under another name.
    if "label" not in layout.mapped and source.written_as.get("label", "label") not in source.header:
        changes["label"] = pd.Series(dtype=float)
    for name in record.columns:
        new = record[name].to_numpy(float)
        changed = ~np.isnan(new)
        if name in frame:
            changed &= new != parse_numbers(frame[name])[0]
        if changed.any():
            changes[source.written_as.get(name, name)] = pd.Series(new[changed], frame.index[changed])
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
