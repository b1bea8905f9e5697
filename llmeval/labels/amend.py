"""Put labels into the user's own files, and leave the rest of them as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.guard import locked, require_replaceable
from llmeval.labels.edit import Changes, edit_cells, with_numbers
from llmeval.labels.join import Joined, join, label_name
from llmeval.labels.old_store import RatingStore, as_ratings
from llmeval.labels.sheets import is_drawn_sheet, is_score_table, open_sheet
from llmeval.labels.views import row_hashes, views_of
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import RUN_TABLE, format_of, open_table, table_path
from llmeval.scores.formats.write import write_table
from llmeval.scores.load import load_tables
from llmeval.scores.schema import KNOWN, RATINGS, standard_name
from llmeval.scores.source import Source
from llmeval.scores.values import natural_type, parse_numbers


@dataclass(frozen=True)
class Amended:
    file: Path
    added: dict[str, int]  # By criterion, the cells that changed.
    labeled: dict[str, int]  # By criterion, the rows that have a label now.


def split_arguments(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The tables that lead a list of files, and the sheets that follow. The last is never a table."""
    paths, count = [table_path(it) for it in files], 1
    while count < len(paths) - 1 and (
        paths[count].name == RUN_TABLE or is_score_table(open_table(paths[count]).frame)
    ):
        count += 1
    return list({it.resolve(): it for it in paths[:count]}.values()), paths[count:]


def amend_labels(
    paths: Sequence[Path],
    sheets: Sequence[Path],
    layout: Layout,
    out: Path | None = None,
    correct: bool = False,
) -> list[Amended]:
    """Write the tables with the sheets' labels, over themselves or to `out`, and store the ratings."""
    out = out and out.expanduser()
    if out is not None and [out.resolve()] == [it.resolve() for it in paths]:
        out = None
    for target in [out] if out else paths:
        format_of(target)
        if any(target.resolve() == sheet.resolve() for sheet in sheets):
            raise InputError(f"{target} is one of the sheets. Choose another file for the labeled table.")
    with locked(*([out] if out else paths)):
        if out is not None:
            require_replaceable(out, "exists, and may hold labels. Choose another name for --out.")
        opened = [open_sheet(it, layout.mapped) for it in {it.resolve(): it for it in sheets}.values()]
        sources, from_logs = load_tables(paths, layout, opened)
        for source in sources:
            if is_drawn_sheet(source.frame):
                raise InputError(
                    f"{source.name} is a label sheet. Name the score table first, and then the sheets."
                )
        if from_logs and out is None:
            raise InputError(
                f"{paths[0]} is a log or a folder of parts, and stays. Name a new table with --out."
            )
        table = combine(sources)
        joined = join(table, opened, paths, label_name(sources), correct)
        if out is None:
            return _in_place(paths, sources, layout, table, joined)
        if from_logs or len(sources) > 1 or _has_rater_rows(sources, table):
            labeled = table.assign(**{name: joined.table[name] for name in joined.columns})
        else:
            changes = _changes(sources[0], _positions(sources, table)[0], table, joined)
            labeled = _relabeled(
                open_table(paths[0], layout.expected()), changes, sources[0].frame["model"], out
            )
        write_table(labeled, out)
        if len(kept := pd.concat([joined.stored, joined.added])):
            RatingStore(out).add(as_ratings(kept))
        return [_summary(out, table, joined, np.arange(len(table)))]


def _in_place(
    paths: Sequence[Path], sources: Sequence[Source], layout: Layout, table: pd.DataFrame, joined: Joined
) -> list[Amended]:
    positions = _positions(sources, table)
    all_changes = [_changes(it, at, table, joined) for it, at in zip(sources, positions, strict=True)]
    if _has_rater_rows(sources, table):
        if not joined.added["adjudicated"].all():
            raise InputError(
                f"{paths[0]} has a row for each rating. Add the new ratings to it as rows, or write a table "
                "with a row for each response with --out."
            )
        # Its cells are the raters' own, so the final word stays in the store, where every reader finds it.
        joined.added["merged"], all_changes = False, [{} for _ in paths]
    done = []
    for number, (path, rows, changes) in enumerate(zip(paths, positions, all_changes, strict=True)):
        views = [
            views_of(table.take(rows), it).hashes for it in joined.added["show"].unique() if len(paths) > 1
        ]
        added = joined.added[joined.added["view"].isin(np.concatenate(views))] if views else joined.added
        outdated = joined.outdated["id"][joined.outdated["store"] == number]
        # The ratings go first: if the table's turn never comes, repeating the command completes it.
        store = RatingStore(path)
        ids = store.add(as_ratings(added), outdated) if len(added) or len(outdated) else []
        try:
            if any(map(len, changes.values())):
                edit_cells(path, layout, changes)
        except InputError:
            if ids:
                store.add([], ids)
            raise
        done.append(_summary(path, table, joined, pd.unique(rows)))
    return done


def _has_rater_rows(sources: Sequence[Source], table: pd.DataFrame) -> bool:
    return RATINGS in table and any("rater" in it.frame for it in sources)


def _positions(sources: Sequence[Source], table: pd.DataFrame) -> list[Ints]:
    """Where the combined table has each source's rows, duplicates included."""
    ends = np.cumsum([len(it.frame) for it in sources])
    if ends[-1] == len(table):
        return np.split(np.arange(len(table)), ends[:-1])
    rows = pd.Index(row_hashes(table))
    return [rows.get_indexer(pd.Index(row_hashes(it.frame))) for it in sources]


def _changed(table: pd.DataFrame, joined: Joined, column: str) -> Bools:
    held = parse_numbers(table[column])[0] if column in table else np.nan
    return np.asarray(joined.table[column].notna() & (joined.table[column] != held))


def _changes(source: Source, at: Ints, table: pd.DataFrame, joined: Joined) -> Changes:
    changes = {}
    for column in joined.columns:
        changed = _changed(table, joined, column)[at]
        values = joined.table[column].to_numpy()[at][changed]
        changes[source.written_as.get(column, column)] = pd.Series(values, source.frame.index[changed])
    return changes


def _summary(file: Path, table: pd.DataFrame, joined: Joined, rows: Ints) -> Amended:
    columns = joined.columns or ["label"]
    return Amended(
        file,
        {name: int(_changed(table, joined, name)[rows].sum()) for name in columns},
        {name: int(joined.table[name].take(rows).count()) for name in columns},
    )


def _relabeled(source: Source, changes: Changes, models: pd.Series, target: Path) -> pd.DataFrame:
    frame = source.frame
    for column, new in changes.items():
        frame[column] = with_numbers(frame.get(column, pd.Series(np.nan, frame.index)), new)
    if source.untyped and format_of(target) not in ("csv", "tsv"):
        for name in [name for name in frame.columns if name in changes or standard_name(name) not in KNOWN]:
            frame[name] = natural_type(frame[name])
    # A model named after its file must keep that name in another.
    if models.nunique() == 1 and "model" not in map(standard_name, frame.columns):
        frame["model"] = models
    return frame
