"""Turn sheets and stored ratings into a table's labels.

A row's label is the mean of its ratings, unless one is an adjudication. It goes into `label` only if the row
was drawn for labeling. Otherwise it goes into `known_label`, which no analysis counts: people fix the
failures that they have read, so the rows whose labels happen to be known are no random sample.
"""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats
from llmeval.errors import InputError
from llmeval.labeling.match import Rows, match
from llmeval.labeling.match import still_random as still_random
from llmeval.labeling.ratings import IDENTITY, RatingStore, as_frame, current
from llmeval.labeling.sheets import Sheet, require_items
from llmeval.labeling.views import VIEW_COLUMNS, row_hashes
from llmeval.scores.combine import describe_row
from llmeval.scores.raters import adjudicated_rows, consensus, ratings_text
from llmeval.scores.schema import KNOWN_LABEL, RATINGS, folded
from llmeval.scores.source import Source
from llmeval.scores.values import as_text, parse_numbers
from llmeval.text import counted

_UNIT = ["view", "row", "criterion"]

notes = logging.getLogger("llmeval")


@dataclass
class Joined:
    table: pd.DataFrame
    columns: list[str]  # Those of the criteria that have ratings.
    added: pd.DataFrame  # The ratings that the stores lack.
    stored: pd.DataFrame  # Those that they have, and that still hold.
    outdated: pd.DataFrame  # Those of rows that have no texts, and no longer the label that they gave.


def label_name(sources: Sequence[Source]) -> str:
    """The files' own name for the column that the table calls `label`."""
    return next((it.written_as["label"] for it in sources if "label" in it.written_as), "label")


def with_labels(
    table: pd.DataFrame, sheets: Sequence[Sheet], paths: Sequence[Path] = (), label: str = "label"
) -> pd.DataFrame:
    """A cleaned table with the labels of the sheets, and of the ratings stored beside the files at `paths`.

    `label` comes from `label_name`, so that a rating stays with its criterion under --label-column.
    """
    return join(table, sheets, paths, label).table


def joined_labels(table: pd.DataFrame, sheets: Sequence[Sheet], replace: bool = False) -> Floats:
    """The labels of a cleaned table, with those of the sheets added."""
    return join(table, sheets, replace=replace).table["label"].to_numpy()


def stored_ratings(paths: Sequence[Path]) -> pd.DataFrame:
    """The history of each table's store, with the `store`'s number and the rating's `id` in it."""
    found = [RatingStore(path).history().rename_axis("id").reset_index() for path in paths]
    frames = [it.assign(store=number) for number, it in enumerate(found) if len(it)]
    return pd.concat([as_frame().assign(id=0, store=0), *frames], ignore_index=True)


def needed_columns(sheets: Sequence[Sheet], paths: Sequence[Path], keep: Collection[str] | None) -> list[str]:
    """The columns that joining must see. None, if the stores add nothing that analyses use."""
    stored = stored_ratings(paths)
    names = [*stored["criterion"].unique(), *(folded(it) for sheet in sheets for it in sheet.criteria)]
    if not len(stored) and not any(
        len(it.frame.filter(["response_hash", *VIEW_COLUMNS]).columns) for it in sheets
    ):
        return names
    # Reading and hashing every text can take longer than the analysis.
    settled = stored["merged"].all() and not stored.duplicated(_UNIT).any()
    return [] if settled and keep is not None and not sheets else [*names, *VIEW_COLUMNS]


def join(
    table: pd.DataFrame,
    sheets: Sequence[Sheet],
    paths: Sequence[Path] = (),
    label: str = "label",
    replace: bool = False,
) -> Joined:
    stored = stored_ratings(paths)
    if folded(label) != "label" and KNOWN_LABEL in table:  # It holds the labels of another criterion.
        table = table.drop(columns=KNOWN_LABEL)
    if not sheets and stored.empty:
        return Joined(table, [], stored, stored, stored)
    if sheets:
        require_items(table)
    pool, label = Rows(table), folded(label)
    given, asked = _of_sheets(pool, sheets, paths, label)
    ratings = pd.concat([stored.assign(sheet=-1, line=-1), given.assign(id=-1, store=-1)], ignore_index=True)
    spelled = {folded(it): it for it in [*(it for sheet in sheets for it in sheet.criteria), *table.columns]}
    table, columns, added, outdated = table.copy(deep=False), list[str](), [ratings.head(0)], list[int]()
    for criterion, own in ratings.groupby("criterion", sort=False):
        column = "label" if criterion == label else spelled.get(str(criterion), str(criterion))
        # With --label-column, the ratings of `label` are for a column that was set aside.
        if column != "label" or criterion == label:
            new, old = _Criterion(pool, sheets, column, replace).fill(table, own, asked)
            columns, added, outdated = [*columns, column], [*added, new], outdated + old
    gone = stored.index.isin(outdated)
    return Joined(table, columns, pd.concat(added), stored[~gone], stored[gone])


def _of_sheets(
    pool: Rows, sheets: Sequence[Sheet], paths: Sequence[Path], label: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings, each with its `sheet` and `line`; and the rows, `at`, that each line was asked for."""
    given = [as_frame().assign(sheet=0, line=0)]
    asked = [pd.DataFrame(columns=["sheet", "line", "at"], dtype=int)]
    for number, sheet in enumerate(sheets):
        # A sheet without names is one rater's, who keeps that name from whichever folder it is added.
        name = f"sheet {number + 1}"
        if sheet.path is not None:
            name = os.path.relpath(sheet.path.resolve(), paths[0].resolve().parent) if paths else sheet.name
        if sheet.earlier:
            given.append(_of_earlier(pool, sheet, name, label).assign(sheet=number, line=-1))
        elif sheet.frame.empty:
            notes.warning(f"{sheet.name} holds no labels yet.")
        else:
            matched = match(pool, sheet)
            asked.append(matched.asked.assign(sheet=number))
            given += [
                _of_column(pool, sheet, matched.lines, column, name).assign(
                    criterion=label if column == "label" else folded(column), sheet=number
                )
                for column in sheet.criteria
                if column == "label" or not _is_copied(pool.table, sheet, column)
            ]
    ratings = pd.concat(given, ignore_index=True).assign(merged=True)
    return ratings, pd.concat(asked, ignore_index=True)


def _is_copied(table: pd.DataFrame, sheet: Sheet, column: str) -> bool:
    """A sheet made from the table's rows brings its other numbers along, such as a cost."""
    if "key" in sheet.frame or column not in table:
        return False
    filled, unlabeled = table[column].notna(), table["label"].isna()
    return bool(filled.all() or (sheet.frame["label"].count() and filled[unlabeled].mean() > 0.5))


def _of_column(pool: Rows, sheet: Sheet, lines: pd.DataFrame, column: str, rater: str) -> pd.DataFrame:
    values = sheet.frame[column].to_numpy()
    if "opponent_response" in pool.table and pool.views("response").swapped.any():
        sheet.refuse(
            (values < 0) | (values > 1),
            column,
            "{} is no result of a battle. Write A or 1 if the first response won, B or 0 if not, or tie.",
        )
    cells = sheet.frame.take(lines["line"].to_numpy())
    about = cells.reindex(columns=["rater", "comment"])
    ratings = lines[["line", "view", "row", "show"]].assign(
        value=np.where(lines["swapped"], 1 - cells[column], cells[column]),
        rater=as_text(about["rater"]).str.strip().replace("", None).fillna(rater).array,
        comment=as_text(about["comment"]).fillna("").array,
        adjudicated=adjudicated_rows(cells),
    )
    return ratings.dropna(subset="value")


def _of_earlier(pool: Rows, sheet: Sheet, rater: str, label: str) -> pd.DataFrame:
    """An earlier table's stored ratings, and the labels in its cells that these do not account for."""
    paths = [sheet.path] if sheet.path else []
    source = folded(sheet.written_as.get("label", "label"))
    earlier = Rows(with_labels(sheet.frame.reset_index(drop=True), [], paths, source))
    stored = current(stored_ratings(paths)).drop(columns=["id", "store"])
    pairs = _own_pairs(earlier, stored[stored["criterion"] == source])
    rated, views = _labels_of(pairs, len(earlier.table)), earlier.views("response")
    cells = earlier.table.reindex(columns=["label", "run_label"])
    # A grader's verdict is no person's label.
    values = cells["label"].mask(cells["label"] == cells["run_label"]).to_numpy()
    extra = ~np.isnan(values) & ~np.isclose(values, rated) & views.seen & ~earlier.failed
    own = pd.DataFrame(
        {"view": views.hashes, "row": row_hashes(earlier.table), "value": views.oriented(values)}
        | {"adjudicated": ~np.isnan(rated)}
    )[extra].assign(criterion=source, rater=rater, comment="", show="response")
    ratings = pd.concat([stored, own], ignore_index=True)
    ratings["criterion"] = (
        ratings["criterion"].replace(source, label) if source != "label" else ratings["criterion"]
    )
    held = [pool.views(show).hashes[pool.views(show).seen] for show in ratings["show"].unique()]
    fitting = ratings["view"].isin(np.concatenate([np.zeros(0, np.uint64), *held]))
    notes.info(
        f"{sheet.name} has labels for {counted(ratings['view'][fitting].nunique(), 'view')} of this table. "
        "They count where a draw of select lands on them."
    )
    return ratings[fitting]


def _pairs(pool: Rows, ratings: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """Each rating with each row, `at`, that agrees with it `on` these columns, and its `label` there."""
    found = [ratings.head(0).assign(rating=0, at=0, swapped=False, seen=False)]
    for show in ratings["show"].unique():
        views = pool.views(show)
        near = np.flatnonzero(pd.Series(views.hashes).isin(ratings["view"]) & ~pool.failed)
        rows = pd.DataFrame({"at": near} | {"view": views.hashes[near]})
        rows = rows.assign(swapped=views.swapped[near], seen=views.seen[near])
        if "row" in on:
            rows["row"] = pool.hashes(near)
        found.append(ratings[ratings["show"] == show].rename_axis("rating").reset_index().merge(rows, on=on))
    pairs = pd.concat(found, ignore_index=True)
    return pairs.assign(label=pairs["value"].mask(pairs["swapped"], 1 - pairs["value"]))


def _own_pairs(pool: Rows, ratings: pd.DataFrame) -> pd.DataFrame:
    """Each rating with each row that it is for, oldest first."""
    shared = ratings["row"] == 0
    pairs = [_pairs(pool, ratings[shared], ["view"]), _pairs(pool, ratings[~shared], ["view", "row"])]
    return pd.concat(pairs).sort_values("rating", kind="stable", ignore_index=True)


def _last_words(pairs: pd.DataFrame) -> pd.DataFrame:
    """The ratings that count. Those of a whole response go before those of its answer alone."""
    pairs = pairs.drop_duplicates(["at", "show", "rater", "adjudicated"], keep="last").dropna(subset="label")
    whole = pairs["show"] == "response"
    return pairs[whole | ~pairs["at"].isin(pairs["at"][whole])]


def _labels_of(pairs: pd.DataFrame, size: int) -> Floats:
    pairs = _last_words(pairs)
    return consensus(pairs["at"].to_numpy(), pairs["label"].to_numpy(), pairs["adjudicated"].to_numpy(), size)


@dataclass
class _Criterion:
    """The way of one criterion's ratings into its column."""

    pool: Rows
    sheets: Sequence[Sheet]
    column: str
    replace: bool

    def fill(
        self, table: pd.DataFrame, ratings: pd.DataFrame, asked: pd.DataFrame
    ) -> tuple[pd.DataFrame, list[int]]:
        """Set the columns in `table`. Returns the new ratings, and the index of the outdated ones."""
        held = self._held()
        self._refuse_contradictions(ratings[ratings["line"] >= 0])
        old = _own_pairs(self.pool, ratings[ratings["sheet"] < 0])
        ours = self._follow_ratings(old, held) | self._overruled(old)
        # Without texts, only the label in the cell shows that the row is still the one that was rated.
        outdated = old[~old["seen"] & ~ours[old["at"]]]
        old, ratings = old.drop(outdated.index), ratings.drop(outdated["rating"])
        ratings = self._with_corrections(ratings, old)
        pairs = _own_pairs(self.pool, ratings)
        labels = _labels_of(pairs, len(table))

        ours |= self._overruled(pairs)
        wanted = pairs.merge(asked, on=["sheet", "line", "at"])
        self._check(wanted, old, held, ours, labels)
        self._note_failed(asked.merge(ratings[["sheet", "line"]]))
        filled = self._marks(wanted["at"])
        last = pairs.drop_duplicates("at", keep="last")
        direct = self._marks(pairs["at"][~pairs["merged"]]) & self.pool.drawn & np.isnan(held)
        updated = self._marks(last["at"][~last["merged"] | (last["sheet"] >= 0)]) & ours
        filled = (filled | direct | updated) & ~np.isnan(labels)
        table[self.column] = np.where(filled, labels, held)

        known, name = self._known(ratings, labels), KNOWN_LABEL.replace("label", self.column)
        known[table[self.column].notna()] = np.nan
        if name in table:
            known = np.where(np.isnan(known), parse_numbers(table[name])[0], known)
        if not np.isnan(known).all():
            table[name] = known
        if self.column == "label":
            _show_ratings(table, _last_words(pairs))
        return self._unstored(ratings), outdated["rating"].tolist()

    def _held(self) -> Floats:
        table = self.pool.table
        if self.column not in table:
            return np.full(len(table), np.nan)
        values, unreadable = parse_numbers(table[self.column])
        if unreadable.any():
            raise InputError(
                f"The table's column {self.column!r} holds text, and there are ratings of that name. "
                "Rename the column."
            )
        return values

    def _marks(self, rows: pd.Series) -> Bools:
        marks = np.zeros(len(self.pool.table), bool)
        marks[rows.to_numpy()] = True
        return marks

    def _follow_ratings(self, old: pd.DataFrame, held: Floats) -> Bools:
        """The rows whose cell holds what their ratings gave at some time, and so is nobody's own decision."""
        running = old.groupby("at")["label"].expanding().mean().droplevel(0).sort_index()
        cells = held[old["at"]]
        earlier = np.isclose(cells, old["label"]) | np.isclose(cells, running)
        return self._marks(old["at"][earlier]) | np.isclose(held, _labels_of(old, len(held)))

    def _overruled(self, pairs: pd.DataFrame) -> Bools:
        """The adjudicated rows among those whose label is the mean of ratings that the table itself holds."""
        pooled = self.pool.table.reindex(columns=[RATINGS])[RATINGS].notna().to_numpy()
        return self._marks(pairs["at"][pairs["adjudicated"]]) & pooled

    def _with_corrections(self, ratings: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
        """With `replace`, a differing label overrules the stored ratings, unless it mends its rater's own."""
        if not self.replace or old.empty:
            return ratings
        new = _own_pairs(self.pool, ratings[ratings["line"] >= 0])
        differs = ~np.isclose(new["label"], (before := _labels_of(old, len(self.pool.table))[new["at"]]))
        mends = pd.MultiIndex.from_frame(new[["at", "rater"]]).isin(
            pd.MultiIndex.from_frame(old[["at", "rater"]])
        )
        final = self._marks(old["at"][old["adjudicated"]])[new["at"]]
        overruling = new["rating"][differs & ~np.isnan(before) & (final | ~mends)]
        return ratings.assign(adjudicated=ratings["adjudicated"] | ratings.index.isin(overruling))

    def _place(self, rating: pd.Series) -> str:
        return self.sheets[int(rating["sheet"])].row(rating["line"])

    def _refuse_contradictions(self, given: pd.DataFrame) -> None:
        distinct = given.drop_duplicates([*IDENTITY, "value"])
        if (twice := distinct[distinct.duplicated(IDENTITY, keep=False)]).empty:
            return
        twice = twice.sort_values(IDENTITY, kind="stable")
        raise InputError(
            f"{self._place(twice.iloc[0])} and {self._place(twice.iloc[1])} give conflicting labels to one "
            "response. Keep the right one, or say who gave each in a column named rater."
        )

    def _check(
        self, wanted: pd.DataFrame, old: pd.DataFrame, held: Floats, ours: Bools, labels: Floats
    ) -> None:
        table, at = self.pool.table, wanted["at"].to_numpy()
        before = old.drop_duplicates(["at", "rater", "adjudicated"], keep="last")
        own = wanted.merge(before, "left", ["at", "rater", "adjudicated"], suffixes=("", "_before"))
        retracted = (own["label_before"].notna() & (own["label_before"] != own["label"])).to_numpy()
        changed = ~np.isnan(held[at]) & ~np.isclose(held[at], labels[at])
        if not self.replace and (contradicted := changed & (~ours[at] | retracted)).any():
            first = wanted.iloc[int(contradicted.argmax())]
            raise InputError(
                f"{self._place(first)} gives {describe_row(table, first['at'])} the {self.column} "
                f"{first['label']:g}, in conflict with the table's {held[first['at']]:g}. Correct the sheet, "
                "or use add-labels --replace."
            )
        if "label_prob" in table and "draw_round" not in table:
            undrawn = wanted[table["label_prob"].to_numpy()[at] == 0]
            if len(undrawn):
                raise InputError(
                    f"{self._place(undrawn.iloc[0])} labels {describe_row(table, undrawn['at'].iloc[0])}, "
                    "which had no chance of being drawn (its label_prob is 0). Remove the label."
                )
        if disputed := wanted["view"][~np.isclose(wanted["label"], labels[at])].nunique():
            notes.warning(
                f"Raters differ on the {self.column} of {counted(disputed, 'view')}. Each has their mean, "
                "unless it was adjudicated; llmeval agreement lists them."
            )

    def _note_failed(self, asked: pd.DataFrame) -> None:
        if failed := int(self.pool.failed[asked["at"]].sum()):
            notes.warning(f"Left out {counted(failed, 'label')} of failed requests, which have no response.")

    def _known(self, ratings: pd.DataFrame, labels: Floats) -> Floats:
        """Each row's label, or else that of the other rows with its view."""
        known = labels.copy()
        for show in sorted(ratings["show"].unique(), reverse=True):
            own, views = current(ratings[ratings["show"] == show]), self.pool.views(show)
            codes, distinct = pd.factorize(own["view"].to_numpy())
            means = consensus(codes, own["value"].to_numpy(), own["adjudicated"].to_numpy(), len(distinct))
            cached = views.oriented(
                np.append(means, np.nan)[pd.Index(distinct).get_indexer(pd.Index(views.hashes))]
            )
            known = np.where(np.isnan(known) & views.seen & ~self.pool.failed, cached, known)
        return known

    def _unstored(self, ratings: pd.DataFrame) -> pd.DataFrame:
        """The sheets' ratings that say something new."""
        new = current(ratings[ratings["sheet"] >= 0])
        stored = current(ratings[ratings["sheet"] < 0])
        repeated = pd.concat([stored, new]).duplicated([*IDENTITY, "value", "comment"])
        return new[~repeated.to_numpy()[len(stored) :]]


def _show_ratings(table: pd.DataFrame, pairs: pd.DataFrame) -> None:
    """Once some row has several ratings, put each labeled row's beside its label."""
    pairs = pairs[~pairs["adjudicated"] & table["label"].notna().to_numpy()[pairs["at"]]]
    if pairs["at"].duplicated().any():
        texts = ratings_text(
            pairs["at"].to_numpy(), pairs["rater"].tolist(), pairs["label"].to_numpy(), len(table)
        )
        texts = texts.set_axis(table.index)
        table[RATINGS] = texts.fillna(as_text(table[RATINGS])) if RATINGS in table else texts
