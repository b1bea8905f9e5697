"""Find the views and the rows that a sheet's lines belong to."""

import logging
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError
from llmeval.labels.draws.carried import drawn_rows, unpack
from llmeval.labels.sheets import MARKS, Sheet, as_read, readable_cells, response_hashes, row_keys
from llmeval.labels.show import ATTACHED_COLUMNS, BARE, further_columns, main_text, with_columns
from llmeval.labels.texts import differing
from llmeval.labels.views import (
    Hashes,
    Show,
    Views,
    attached_in,
    row_hashes,
    shown_texts,
    views_of,
    with_sides_swapped,
)
from llmeval.project import LABELS_FOLDER
from llmeval.scores.combine import describe_row
from llmeval.scores.raters import adjudicated_rows
from llmeval.scores.schema import KNOWN_LABEL, ROW_KEY
from llmeval.scores.values import NUMBER, as_text, failed_rows, numbers_in, parse_numbers
from llmeval.text import counted

# Unmatched labels that a message lists.
_EXAMPLES = 3

notes = logging.getLogger("llmeval")


@dataclass
class CleanedTable:
    """A cleaned table, with what is worked out from it at most once.

    `in_files` is the same table before the project's draws were attached, if any were.
    """

    table: pd.DataFrame
    known_views: dict[Show, Views] = field(default_factory=dict)
    in_files: pd.DataFrame | None = None
    _successors: dict[Show, pd.DataFrame] = field(default_factory=dict)

    def shown(self, show: Show) -> Show:
        """A table without answers can only have shown its responses."""
        if main_text(show) != "answer" or ("answer" in self.table and "opponent_response" not in self.table):
            return show
        return with_columns("response", further_columns(show))

    def views(self, show: Show) -> Views:
        if show not in self.known_views:
            self.known_views[show] = views_of(self.table, self.shown(show))
        return self.known_views[show]

    @cached_property
    def by_prompt(self) -> "CleanedTable | None":
        """The table without its questions, if it also has prompts."""
        has_both = {"question", "prompt"} <= set(self.table.columns)
        return CleanedTable(self.table.drop(columns="question")) if has_both else None

    def as_shown_now(self, views: Hashes, show: Show) -> tuple[Hashes, Bools]:
        """Turn the hashes of views with a row's whole prompt into those with its question.

        A run that is repeated may gain a `question` column, and its ratings and sheets still hold. Also
        returns where the two sides of a battle have changed places.
        """
        if self.by_prompt is None:
            return views, np.zeros(len(views), bool)
        now = self.views(show)
        if show not in self._successors:
            before = self.by_prompt.views(show)
            found = pd.DataFrame({"view": now.hashes, "turned": before.swapped != now.swapped}, before.hashes)
            self._successors[show] = found[~found.index.duplicated() & ~found.index.isin(now.hashes)]
        successors = self._successors[show]
        at = successors.index.get_indexer(pd.Index(views))
        hashes = np.append(successors["view"].to_numpy(), np.uint64(0))[at]
        return np.where(at < 0, views, hashes), np.append(successors["turned"].to_numpy(), False)[at]

    @cached_property
    def keys(self) -> pd.Series:
        return row_keys(self.table)

    def hashes(self, at: Ints) -> Hashes:
        return row_hashes(self.table.filter(ROW_KEY).take(at))

    @cached_property
    def drawn(self) -> Bools:
        return drawn_rows(self.table)

    def shown_by_files(self, column: str) -> Bools:
        """The rows whose label means the same without the project's folder, which may hold their draw."""
        if self.in_files is None:
            return np.ones(len(self.table), bool)
        return drawn_rows(self.in_files) | ~np.isnan(numbers_in(self.in_files, column))

    @cached_property
    def failed(self) -> Bools:
        return failed_rows(self.table)


@dataclass
class Matched:
    """`lines` has the `line`, `view`, `show`, `row` hash, `swapped`, `merged` and `draw` of each that fits.

    `asked` pairs a `line` with the position, `at`, of each row for which its label is part of the sample.
    """

    lines: pd.DataFrame
    asked: pd.DataFrame


def still_random(changed: float, labeled: int) -> bool:
    """Whether a model's labels are still a fair sample without those whose responses changed.

    The responses that a rerun leaves the same are the easy or the short ones. Dropping k of n labels can
    move a rate by k / n, which is held to a fifth of its largest standard error, 0.5 / √n.

    >>> still_random(1, 200), still_random(2, 200)
    (True, False)
    """
    return 100 * changed**2 <= labeled


def match(cleaned: CleanedTable, sheet: Sheet) -> Matched:
    """Check each line against the table. A label of a response that has changed goes to no row."""
    named = _by_ids(cleaned, sheet)
    line, at = named["line"].to_numpy(), named["row"].to_numpy()
    lines = _as_marked(sheet)
    lines["show"] = _shows(cleaned.table, sheet, lines)
    for show, own in lines.groupby("show"):
        hashes, turned = cleaned.as_shown_now(own["view"].to_numpy(), str(show))
        lines.loc[own.index, "view"], lines.loc[own.index, "swapped"] = hashes, own["swapped"] ^ turned
    stale = _is_stale(cleaned, sheet, lines, line, at)
    # A line of an earlier release does not say which context its response had, so the table must.
    is_bare, asked_then = (lines["show"] == BARE).to_numpy(), _asked_by_old_sheet(cleaned, sheet, lines)
    stale |= (is_bare & lines["shared"].to_numpy())[line] & ~asked_then[at]
    _refuse_shortened_ids(cleaned.table, sheet, line, at)
    # A line without a view of its own takes that of its row.
    plain = ~stale & ~lines["marked"].to_numpy()[line]
    views = cleaned.views("response")
    lines.loc[line[plain], "view"] = views.hashes[at[plain]]
    lines.loc[line[plain], "swapped"] = views.swapped[at[plain]]
    alone = ~stale & ~lines["shared"].to_numpy()[line]
    lines.loc[line[alone], "row"] = cleaned.hashes(at[alone])

    asked = [pd.DataFrame({"line": line[~stale], "at": at[~stale]})]
    known, unrecorded = np.isin(lines["line"], line[~stale]), False
    for show in lines["show"].unique():
        held = pd.DataFrame({"view": cleaned.views(show).hashes, "at": np.arange(len(cleaned.table))})
        held = held[asked_then] if show == BARE else held
        known |= lines["view"].isin(held["view"]).to_numpy()
        sharing = lines[lines["shared"] & (lines["show"] == show)].merge(held, on="view")[["line", "at"]]
        asked.append(sharing[cleaned.drawn[sharing["at"]]])
        unrecorded |= not cleaned.drawn.any() and sharing["line"].duplicated().any()
    found = rated = pd.concat(asked).drop_duplicates()
    # The folder's draws say where these lines count, and a final word makes no row part of a sample.
    elsewhere = lines["in_folder"].to_numpy() | (lines["shared"].to_numpy() & adjudicated_rows(sheet.frame))
    counting = cleaned.drawn | cleaned.table["label"].notna().to_numpy()
    found = found[~elsewhere[found["line"]] | counting[found["at"]]]
    useful = bool(known.any())
    _report_lost(cleaned.table, sheet, np.setdiff1d(lines["line"][~known], line), useful or len(line) > 0)
    if stale.any():
        found = found[~_biased_rows(cleaned.table, sheet, line, at, stale, useful)[found["at"]]]
    if lines["in_folder"].any() and found.empty:
        notes.warning(
            f"The draw of {sheet.name} is in a folder {LABELS_FOLDER} that is not this table's, or was of "
            "other rows. Its labels count once that folder is back, or where a new draw lands on them."
        )
    if unrecorded and not elsewhere.all():
        notes.warning(
            f"{sheet.name} stands for rows that select drew, and the table has no record of that draw, so "
            "its labels only serve later draws. To count them, use the table in which select recorded it."
        )
        found = found.head(0)
    lines = lines.assign(merged=~elsewhere)
    if is_bare.any():
        converted = _under_present_views(cleaned, lines[known & is_bare].merge(rated, on="line"))
        return Matched(pd.concat([lines[known & ~is_bare], converted], ignore_index=True), found)
    return Matched(lines[known], found)


def _shows(table: pd.DataFrame, sheet: Sheet, lines: pd.DataFrame) -> pd.Series:
    """What each line showed. Its draws say which further columns it had, or else the sheet's header does."""
    by_draws = {draws.heading.draws_id: draws.heading.shown for draws in unpack(table)[1]}
    # Without transcripts and contexts, a response was shown whole.
    mains = lines["show"] if attached_in(table) else lines["show"].replace(BARE, "response")
    shows = [
        with_columns(main, by_draws.get(draw) or sheet.shown) if marked else main
        for main, draw, marked in zip(mains.tolist(), lines["draw"].tolist(), lines["marked"], strict=True)
    ]
    return pd.Series(shows, lines.index, "str")


def _asked_by_old_sheet(cleaned: CleanedTable, sheet: Sheet, lines: pd.DataFrame) -> Bools:
    """The rows that an earlier release's sheet can stand for: those drawn in the files, or in dispute."""
    if not (lines["show"] == BARE).any():
        return np.zeros(len(cleaned.table), bool)
    if adjudicated_rows(sheet.frame).any():
        return np.asarray(cleaned.table.filter(["label", KNOWN_LABEL]).notna().any(axis=1))
    return drawn_rows(cleaned.table if cleaned.in_files is None else cleaned.in_files)


def _under_present_views(cleaned: CleanedTable, lines: pd.DataFrame) -> pd.DataFrame:
    """Lines of an earlier release, once for each view that their rows, `at`, have with their contexts."""
    then, now = (cleaned.views(show).take(lines["at"].to_numpy()) for show in (BARE, "response"))
    lines = lines.assign(view=now.hashes, swapped=lines["swapped"] ^ then.swapped ^ now.swapped)
    return lines.assign(show="response").drop(columns="at").drop_duplicates(["line", "view"])


def _as_marked(sheet: Sheet) -> pd.DataFrame:
    """What each line says of its view: by its key, or else by its texts."""
    size = len(sheet.frame)
    suffixes = sheet.frame.reindex(columns=["response_hash"])["response_hash"].astype("str").fillna("")
    marked = suffixes.str.fullmatch(f"[{''.join(MARKS)}]([0-9a-f]{{16}}){{1,2}}").to_numpy(bool)
    view, swapped = np.zeros(size, np.uint64), np.zeros(size, bool)
    if "response" in sheet.frame.columns and "key" not in sheet.frame.columns:
        own = views_of(sheet.frame)
        view, swapped = np.where(own.seen, own.hashes, 0), own.swapped
    view[marked] = np.array([int(suffix[1:17], 16) for suffix in suffixes[marked].tolist()], np.uint64)
    meanings = [MARKS[letter] for letter in suffixes.str[0].where(marked, "t").tolist()]
    shared = np.array([meaning.shared for meaning in meanings], bool)
    # A line for one row keeps an identity of its own, even if the table lacks that row.
    ids = pd.util.hash_pandas_object(sheet.frame.filter(["key", *ROW_KEY]), index=False).to_numpy()
    return pd.DataFrame(
        {
            "line": np.arange(size),
            "view": view,
            "row": np.where(shared, 0, ids),
            "swapped": swapped,
            "marked": marked,
            "show": pd.array([meaning.show for meaning in meanings], "str"),
            "shared": shared,
            "draw": suffixes.str[17:].where(marked, "").array,
            "in_folder": np.array([meaning.in_folder for meaning in meanings], bool),
        }
    )


def _by_ids(cleaned: CleanedTable, sheet: Sheet) -> pd.DataFrame:
    """For each label that names a row: its `line` in the sheet, and the `row` in the table."""
    table = cleaned.table
    ids = [name for name in ROW_KEY if name in table.columns]
    if "key" in sheet.frame.columns:
        on, rows = ["key"], pd.DataFrame({"key": cleaned.keys})
    else:
        on, rows = [name for name in ids if name in sheet.frame.columns], table[ids]
    for name in sheet.frame.columns.intersection(list(ROW_KEY)).difference(ids):
        if sheet.frame[name].nunique() > 1:
            raise InputError(
                f"{sheet.name} tells its rows apart by {name}, and the table has no such column. "
                "Add it to the table, or remove it from the sheet."
            )
    wanted = sheet.frame[on].apply(as_text).assign(line=range(len(sheet.frame)))
    lead = "key" if on == ["key"] else "item"
    near = np.flatnonzero(rows[lead].isin(wanted[lead]))
    found = wanted.merge(
        pd.DataFrame({name: as_text(rows[name].take(near)) for name in rows}).assign(row=near), on=on
    )
    distinct = found.drop_duplicates(["line", *rows.columns])
    if (ambiguous := distinct["line"].duplicated()).any():
        line = distinct["line"][ambiguous].iloc[0]
        fitting = distinct[distinct["line"] == line]
        lacking = [name for name in ids if fitting[name].nunique(dropna=False) > 1]
        raise InputError(
            f"{sheet.row(line)} is ambiguous: {describe_row(sheet.frame, line)} fits {len(fitting):,} rows "
            f"of the table. Add {' and '.join(lacking)} to the sheet's columns."
        )
    return found[["line", "row"]]


def _refuse_shortened_ids(table: pd.DataFrame, sheet: Sheet, line: Ints, at: Ints) -> None:
    """A spreadsheet saves 1.10 as 1.1, and 00123 as 123, which may be the ids of other items."""
    if not sheet.shortened or len(
        table.columns.intersection(sheet.frame.filter(["prompt", "question"]).columns)
    ):
        return
    items = as_text(table["item"]).drop_duplicates()
    longer = items[items.str.fullmatch(NUMBER) & items.str.contains(r"^\+|^-?0[0-9]|\.[0-9]*0$|[eE]")]
    # One such id that has come through shows that none was shortened.
    if longer.empty or sheet.frame["item"].isin(longer).any():
        return
    numbers = parse_numbers(longer)[0]
    given = as_text(table["item"]).take(at)
    values = parse_numbers(given.where(given.str.fullmatch(NUMBER)))[0]
    if (doubtful := np.isin(values, numbers)).any():
        first = int(doubtful.argmax())
        raise InputError(
            f"{sheet.row(line[first])}: item {given.iloc[first]!r} may be "
            f"{longer[numbers == values[first]].iloc[0]!r}, shortened by a spreadsheet, and the table "
            "has both. Add the prompt to the sheet, or save it as .xlsx or .jsonl with the ids as text."
        )


def _is_stale(cleaned: CleanedTable, sheet: Sheet, lines: pd.DataFrame, line: Ints, at: Ints) -> Bools:
    """Which of the named rows have other texts now. A line whose texts belie its key refuses the sheet."""
    given, held = sheet.frame.take(line), cleaned.table.take(at)
    marked = lines["marked"].to_numpy()[line]
    stale, belied = np.zeros(len(line), bool), np.zeros(len(line), bool)
    if "response_hash" in given and "response" in held and not marked.all():
        stale = (
            given["response_hash"].notna() & (given["response_hash"] != response_hashes(held))
        ).to_numpy()
        stale = stale & ~marked
    for show in lines["show"].unique():
        these = lines["show"].to_numpy()[line] == show
        views = cleaned.views(show).take(at)
        if "response" in held or further_columns(show):
            stale |= these & marked & (views.hashes != lines["view"].to_numpy()[line])
        swapped = (views.swapped ^ lines["swapped"].to_numpy()[line]) & marked
        texts = as_read(with_sides_swapped(shown_texts(held, cleaned.shown(show)), swapped), show)
        for name in texts.columns.intersection(given.columns):
            other = differing(given[name], texts[name])
            if name in ATTACHED_COLUMNS and other.any():  # A sheet of the user's own has the table's cells.
                other &= differing(readable_cells(name, given[name]), texts[name])
            belied |= these & other
        if "prompt" in given and "prompt" in held and not ("question" in given and "question" in held):
            # The prompt was the bare question if the run has only since been given a template.
            other = differing(given["prompt"], held["prompt"]) & differing(given["prompt"], texts["question"])
            belied |= these & other
    belied &= ~stale
    if (shifted := belied & marked).any():
        raise InputError(
            f"{sheet.row(line[shifted.argmax()])} shows other texts than its key stands for "
            f"({counted(int(shifted.sum()), 'row')} in all). Undo the sorting or shifting of a single "
            "column, and any change to the texts."
        )
    return stale | belied


def _report_lost(table: pd.DataFrame, sheet: Sheet, lost: Ints, others_fit: bool) -> None:
    if not len(lost):
        return
    examples = "; ".join(
        f"row {sheet.frame.index[at]} ({describe_row(sheet.frame, at) or sheet.frame['key'].iloc[at]})"
        for at in lost[:_EXAMPLES]
    )
    report = (
        f"{sheet.name}: no row of the table matches {len(lost):,} of {counted(len(sheet.frame), 'label')}: "
        f"{examples}{'; ...' if len(lost) > _EXAMPLES else ''}."
    )
    if not others_fit:
        start = f", which starts with {describe_row(table, 0)}" if len(table) else ""
        raise InputError(f"{report} Check that the sheet was made for this table{start}.")
    notes.warning(report)


def _biased_rows(
    table: pd.DataFrame, sheet: Sheet, line: Ints, at: Ints, stale: Bools, useful: bool
) -> Bools:
    """The rows of the models whose remaining labels are no random sample, with a note on what changed."""
    lines = pd.unique(line[stale])
    report = (
        f"{sheet.name}: {len(lines):,} of {counted(len(sheet.frame), 'label')} belong to other responses or "
        f"questions than the table has now, as in row {sheet.frame.index[lines[0]]} "
        f"({describe_row(table, at[stale.argmax()])})."
    )
    remedy = "Label the new responses on a new sheet"
    if "response_hash" not in sheet.frame or not sheet.frame["response_hash"].count():
        remedy += "; if the sheet only rewords the texts, remove their columns"
    if not useful:
        raise InputError(f"{report} The sheet is of another run. {remedy}.")
    models = table.get("model", pd.Series("", table.index))
    counts = pd.Series(stale).groupby(models.to_numpy()[at]).agg(["sum", "size"])
    names = [model for model, changed, labeled in counts.itertuples() if not still_random(changed, labeled)]
    biased = models.isin(names).to_numpy()
    report += " These were left out."
    if others := int((biased[at] & ~stale).sum()):
        report += (
            f" The same model's other {counted(others, 'label')} would be no random sample, and will count "
            "only where a new draw lands."
        )
    notes.warning(f"{report} {remedy}.")
    return biased
