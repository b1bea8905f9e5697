"""Keep the ratings of sheets in the project's folder, and put their labels into the user's own files."""

import itertools
import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Ints
from llmeval.errors import InputError
from llmeval.guard import locked, require_replaceable, require_writable
from llmeval.labels import label_studio
from llmeval.labels.draws.asked import only_borrowed_rows
from llmeval.labels.draws.carried import drawn_rows, unpack
from llmeval.labels.edit import Changes, edit_cells, require_editable, with_numbers
from llmeval.labels.labeled import Labeled, read_labeled
from llmeval.labels.origins import score_hashes
from llmeval.labels.rating import UNNAMED, Rating, Show
from llmeval.labels.ratings import as_ratings, last_words
from llmeval.labels.sheets import Sheet, is_drawn_sheet, is_score_table, open_sheet
from llmeval.labels.standalone import standalone_table
from llmeval.labels.views import row_hashes, views_of
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import RUN_TABLE, format_of, open_table, table_path
from llmeval.scores.formats.write import write_table
from llmeval.scores.harnesses.recognise import open_path
from llmeval.scores.schema import (
    IN_FOLDER,
    KNOWN,
    RATINGS,
    SETTINGS,
    column_for,
    folded,
    is_judge_name,
    standard_name,
)
from llmeval.scores.source import Source
from llmeval.scores.values import natural_type, numbers_in

notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class Amended:
    file: Path
    added: dict[str, int]  # By criterion, the rows whose label changed.
    labeled: dict[str, int]  # By criterion, the rows that have a label now.
    folder: Path | None = None  # The project's, if the file alone lacks some of the new labels.
    uncounted: int = 0  # The new ratings that are kept as known labels, since no draw covers their rows.


def split_arguments(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The tables that lead a list of files, and the sheets that follow. The last is never a table."""
    paths, count = [table_path(file) for file in files], 1
    while count < len(paths) - 1 and _is_table(paths[count], paths[-1]):
        count += 1
    return list({path.resolve(): path for path in paths[:count]}.values()), paths[count:]


def new_file_for(paths: Sequence[Path], rows: pd.DataFrame, show: Show) -> Path | None:
    """A name for `--out`, if the labels of these rows must go into cells, and the tables cannot take them."""
    if views_of(rows, show).seen.all():
        return None
    try:
        for path in map(table_path, paths):
            if path.is_dir() or isinstance(open_path(path, Layout({})), list):
                break
            require_editable(path)
        else:
            return None
    except InputError:
        pass
    stem = paths[0].resolve().stem.partition("-labeled")[0]
    names = (Path(f"{stem}-labeled{f'-{number}' if number > 1 else ''}.csv") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def _is_table(path: Path, last: Path) -> bool:
    if path.name == RUN_TABLE or path.is_dir() or isinstance(opened := open_path(path, Layout({})), list):
        return True
    sheet = open_table(last, ["key"])
    for source in (opened, sheet):
        label_studio.flatten(source)
    if is_score_table(opened.frame) or is_drawn_sheet(opened.frame) or not is_drawn_sheet(sheet.frame):
        return is_score_table(opened.frame)
    # Before a sheet of select come the tables that it drew from, which have judges' scores or unlabeled rows.
    rows = opened.frame.rename(columns=standard_name)
    return any(map(is_judge_name, rows.columns)) or ("response" in rows and "label" not in rows)


def amend_labels(
    paths: Sequence[Path],
    sheets: Sequence[Path],
    layout: Layout,
    out: Path | None = None,
    correct: bool = False,
    raters: Sequence[str] = (),
) -> list[Amended]:
    """Store the sheets' ratings, and write the tables with their labels, over themselves or to `out`.

    `raters` has one name for all the sheets, or one for each.
    """
    out = out and out.expanduser()
    if out is not None and [out.resolve()] == [path.resolve() for path in paths]:
        out = None
    for target in [out] if out else paths:
        if any(target.resolve() == sheet.resolve() for sheet in sheets):
            raise InputError(f"{target} is one of the sheets. Choose another file for the labeled table.")
    if out is not None:
        format_of(out)
    opened = _open_sheets(sheets, layout, raters)
    # A read-only table cannot change under our hands, and its labels may not need it to.
    with locked(*([out] if out else filter(_may_change, paths))):
        if out is not None:
            require_replaceable(out, "exists, and may hold labels. Choose another name for --out.")
        read = read_labeled(paths, layout, opened, replace=correct)
        for source in read.sources:
            if is_drawn_sheet(source.frame):
                raise InputError(
                    f"{source.name} is a label sheet. Name the score table first, and then the sheets."
                )
        _require_same_question(read, opened)
        _require_one_spelling(read, opened)
        return _in_place(read, layout) if out is None else [_to_new_file(read, layout, out)]


def _may_change(path: Path) -> bool:
    try:
        require_writable(path)
    except InputError:
        return False
    return path.is_file() and os.access(path.resolve().parent, os.W_OK)


def _open_sheets(paths: Sequence[Path], layout: Layout, raters: Sequence[str]) -> list[Sheet]:
    if len(raters) not in (0, 1, len(paths)):
        raise InputError(
            f"There are {len(paths)} sheets and {len(raters)} names. Give --rater once, or once for each."
        )
    names = raters if len(raters) > 1 else [raters[0] if raters else UNNAMED] * len(paths)
    distinct = {(path.resolve(), name.strip()): path for path, name in zip(paths, names, strict=True)}
    return [replace(open_sheet(path, layout.mapped), rater=name) for (_, name), path in distinct.items()]


def _require_same_question(read: Labeled, sheets: Sequence[Sheet]) -> None:
    """Refuse labels that may answer another question than their criterion's, where that could do harm."""
    assert read.stored.criteria is not None
    settings = read.stored.project.settings_file
    for column in read.joined.columns:
        filled, name = read.joined.filled[column], read.label if column == "label" else column
        facts = read.stored.facts(name)
        low, high = facts.get("bounds", (-np.inf, np.inf))
        other = f"If they answer something else, give their column another name than {name}."
        if len(outside := filled.added[(filled.added["value"] < low) | (filled.added["value"] > high)]):
            first = outside.iloc[0]
            raise InputError(
                f"{sheets[first['sheet']].row(first['line'])} has a {name} of {first['value']:g}, which in "
                f"this project is rated from {low:g} to {high:g}. Correct the labels. {other}"
            )
        # Nothing ties a sheet of the user's own to a question that the page asked about other tables.
        is_new = filled.stored.empty and (filled.added["row"] != 0).any()
        if is_new and facts.get("lower_is_better") and folded(name) not in read.stored.criteria.declared:
            asked = (
                f" answers {facts['ask']!r}, and lower is better"
                if facts.get("ask")
                else " is better if lower"
            )
            raise InputError(
                f"In this project, {name}{asked}. If that holds for these labels too, write "
                f"lower_is_better = true under [criterion.{name}] in {settings}. {other}"
            )
        if filled.stored.empty and facts.get("ask"):
            notes.info(f"In this project, {name} answers {facts['ask']!r}.")


def _require_one_spelling(read: Labeled, sheets: Sequence[Sheet]) -> None:
    """Refuse a new rater whose name is nearly another's. One person would count twice, and be asked twice."""
    names = read.stored.history["rater"].unique().tolist()
    for filled in read.joined.filled.values():
        lines = filled.added[filled.added["line"] >= 0].drop_duplicates("rater")
        for rater, sheet, line in lines[["rater", "sheet", "line"]].itertuples(index=False):
            alike = [name for name in names if folded(name).rstrip(".") == folded(rater).rstrip(".")]
            if alike and rater not in alike:
                raise InputError(
                    f"{sheets[sheet].row(line)}: the rater {rater!r} differs from {alike[0]!r} only in "
                    "letter case or form, or a final period. Spell them alike, or give them different names."
                )
            names.append(rater)


def _in_place(read: Labeled, layout: Layout) -> list[Amended]:
    paths, joined = read.stored.paths, read.joined
    positions = _positions(read.sources, read.table)
    changes = [_changes(source, at, read) for source, at in zip(read.sources, positions, strict=True)]
    to_write = any(len(cells) for own in changes for cells in own.values())
    in_cells = not _has_rater_rows(read)
    if not in_cells and not all(filled.added["final"].all() for filled in joined.filled.values()):
        raise InputError(
            f"{paths[0]} has a row for each rating. Add the new ratings to it as rows, or write a table "
            "with a row for each response with --out."
        )
    if to_write and in_cells and read.from_logs:
        raise InputError(f"{paths[0]} is a log or a folder of parts, and stays. Name a new table with --out.")
    # Where the cells are the raters' own, the final word stays in the folder, in which every reader finds it.
    edits = [
        (path, own)
        for path, own in zip(paths, changes, strict=False)
        if in_cells and any(map(len, own.values()))
    ]
    for path, _ in edits:
        require_editable(path)
    parts = (
        zip(paths, positions, strict=True)
        if len(paths) == len(positions)
        else [(paths[0], np.arange(len(read.table)))]
    )
    places = dict(parts)
    # The ratings go first: if the table's turn never comes, repeating the command completes it.
    _store(read, places, in_cells)
    for path, own in edits:
        edit_cells(path, layout, own)
    return [_summary(path, read, pd.unique(rows), in_cells) for path, rows in places.items()]


def _to_new_file(read: Labeled, layout: Layout, out: Path) -> Amended:
    labeled = standalone_table(read.joined, read.label, read.attrs)
    if not read.from_logs and len(read.sources) == 1 and not _has_rater_rows(read):
        original = open_table(read.stored.paths[0], layout.expected())
        labeled = _in_own_layout(original, read, labeled, out)
    rows, project = np.arange(len(read.table)), read.stored.project
    # The new file holds the ratings too, so tables in a read-only place are no obstacle.
    if os.access(project.labels_folder if project.labels_folder.is_dir() else project.root, os.W_OK):
        _store(read, {out: rows}, in_cells=True)
    write_table(labeled, out)
    return replace(_summary(out, read, rows, True), folder=None)


def _store(read: Labeled, places: Mapping[Path, Ints], in_cells: bool) -> None:
    """Add the new ratings to the folder. `places` has the rows of each file that they are for."""
    stored = read.stored
    read.draws.convert()
    table, new, carried = read.table, list[Rating](), list[Rating]()
    origins = np.full(len(table), "", object)
    scores = table["model"].map(score_hashes(table)).to_numpy(object)
    for path, rows in places.items():
        origins[rows] = f"{stored.place_of(path)}-" + scores[rows]
    for filled in read.joined.filled.values():
        unseen = filled.counting[~filled.counting["seen"]].drop_duplicates("rating")
        origin = pd.Series(origins[unseen["at"]], unseen["rating"], "str")
        added = filled.added.assign(origin=origin.reindex(filled.added.index).fillna(""))
        # Its place alone may have shown that a rating is of this table, or only its columns may hold one.
        kept = filled.stored.assign(origin=np.where(filled.stored["seen"], "", origins[filled.stored["at"]]))
        moved = ~kept["seen"] & (kept["origin"] != filled.stored["origin"])
        carried += as_ratings(kept[moved | ((kept["rating"] < 0) & in_cells)])
        replaced = filled.outdated[filled.outdated["origin"].isin(origins)]
        new += as_ratings(replaced.assign(withdrawn=True, value=np.nan, comment=""))
        new += as_ratings(added if in_cells else added.assign(merged=False))
    stored.ratings.add_as_given(carried)
    stored.ratings.add(new)
    if len(answers := read.joined.on_sheets[read.joined.on_sheets["draw"] != ""]):
        stored.ratings.add_as_given(_repeated_for_other_draws(answers, stored.ratings.frame()))


def _repeated_for_other_draws(answers: pd.DataFrame, history: pd.DataFrame) -> list[Rating]:
    """Copies of the stored ratings that these `answers` repeat, for the draws that have asked again.

    They say nothing new of their views, but they show how far those draws' sheets have been filled in.
    """
    whose, history = ["view", "row", "criterion", "rater"], history[history["view"].isin(answers["view"])]
    asked = answers[[*whose, "draw"]].drop_duplicates()
    is_stored = pd.MultiIndex.from_frame(asked).isin(pd.MultiIndex.from_frame(history[asked.columns]))
    copies = last_words(history).drop(columns="draw").merge(asked[~is_stored], on=whose)
    return as_ratings(copies.assign(repeated=round(time.time(), 6)))


def _has_rater_rows(read: Labeled) -> bool:
    return RATINGS in read.table and any("rater" in source.frame for source in read.sources)


def _positions(sources: Sequence[Source], table: pd.DataFrame) -> list[Ints]:
    """Where the combined table has each source's rows, duplicates included."""
    ends = np.cumsum([len(source.frame) for source in sources])
    if ends[-1] == len(table):
        return np.split(np.arange(len(table)), ends[:-1])
    rows = pd.Index(row_hashes(table))
    return [rows.get_indexer(pd.Index(row_hashes(source.frame))) for source in sources]


def _changes(source: Source, at: Ints, read: Labeled) -> Changes:
    """The cells of one file that get a new value."""
    changes = {}
    drawn_elsewhere = (drawn_rows(read.joined.table) & ~drawn_rows(read.table))[at]
    in_files = unpack(read.table)[1]
    for column in read.joined.columns:
        values = numbers_in(read.joined.table, column)[at]
        changed = read.joined.filled[column].in_cells[at] & (values != numbers_in(read.table, column)[at])
        # In a cell, another draw's label would pass for an answer to the table's own sheet.
        rated_as = folded(read.label if column == "label" else column)
        changed &= ~only_borrowed_rows(read.joined.table, in_files, rated_as)[at]
        name = source.written_as.get(column, column)
        if changed.any():
            changes[name] = pd.Series(values[changed], source.frame.index[changed])
        if (marked := changed & drawn_elsewhere).any():
            criterion = "label" if folded(name) == "label" else name
            changes[column_for(IN_FOLDER, criterion)] = pd.Series(1.0, source.frame.index[marked])
    return changes


def _summary(file: Path, read: Labeled, rows: Ints, in_cells: bool) -> Amended:
    joined, added, labeled, elsewhere = read.joined, {}, {}, False
    uncounted = 0
    for column in joined.columns or ["label"]:
        values = numbers_in(joined.table, column)
        changed = ~np.isnan(values) & (values != numbers_in(read.table, column))
        if filled := joined.filled.get(column):
            is_new = np.zeros(len(values), bool)
            for pairs in (filled.counting, filled.outranked):
                is_new[pairs["at"][pairs["rating"].isin(filled.added.index)]] = True
            changed &= is_new | (filled.in_cells & in_cells)
            elsewhere |= (is_new & ~(filled.in_cells & in_cells) & changed)[rows].any()
            # A label of an earlier run is not meant to count until a draw lands on it.
            given = filled.counting[
                filled.counting["rating"].isin(filled.added.index[filled.added["line"] >= 0])
            ]
            counting = given["rating"][~np.isnan(values[given["at"]])]
            uncounted += given["rating"][given["at"].isin(rows) & ~given["rating"].isin(counting)].nunique()
        added[column], labeled[column] = int(changed[rows].sum()), int((~np.isnan(values))[rows].sum())
    return Amended(file, added, labeled, read.stored.project.labels_folder if elsewhere else None, uncounted)


def _in_own_layout(original: Source, read: Labeled, labeled: pd.DataFrame, target: Path) -> pd.DataFrame:
    """The user's file with its own names and order, and the columns that are new or changed in `labeled`."""
    source, frame = read.sources[0], original.frame.drop(columns=SETTINGS, errors="ignore")
    at, names = _positions(read.sources, read.table)[0], dict(source.written_as)
    if read.label not in frame and "label" in frame and source.settings.get("label") == read.label:
        names["label"] = "label"  # The file is an export of that criterion.
    for column in labeled.columns:
        cells, name = labeled[column].take(at).set_axis(source.frame.index), names.get(column, column)
        if name in frame and column in read.joined.filled:
            changed = cells.notna() & (cells != numbers_in(read.table, column)[at])
            frame[name] = with_numbers(frame[name], cells[changed])
        elif column not in read.table or not labeled[column].equals(read.table[column]):
            frame[name] = cells
    if original.untyped and format_of(target) not in ("csv", "tsv"):
        for name in frame.columns:
            is_numbers = name == names.get("label", "label") or standard_name(name) not in KNOWN
            if is_numbers and frame[name].dtype.kind == "O":
                frame[name] = natural_type(frame[name])
    # A model named after its file must keep that name in another.
    if source.frame["model"].nunique() == 1 and "model" not in map(standard_name, frame.columns):
        frame["model"] = source.frame["model"]
    return frame
