"""Work out one criterion's column from its ratings and from the labels that the table holds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats
from llmeval.errors import InputError
from llmeval.labels.match import CleanedTable
from llmeval.labels.old_store import IDENTITY, current
from llmeval.labels.sheets import Sheet
from llmeval.scores.combine import describe_row
from llmeval.scores.raters import consensus, ratings_text
from llmeval.scores.schema import KNOWN_LABEL, RATINGS
from llmeval.scores.values import as_text, parse_numbers
from llmeval.text import counted

notes = logging.getLogger("llmeval")


def _pairs(cleaned: CleanedTable, ratings: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """Each rating with each row, `at`, that agrees with it `on` these columns, and its `label` there."""
    found = [ratings.head(0).assign(rating=0, at=0, swapped=False, seen=False)]
    for show in ratings["show"].unique():
        views = cleaned.views(show)
        near = np.flatnonzero(pd.Series(views.hashes).isin(ratings["view"]) & ~cleaned.failed)
        rows = pd.DataFrame({"at": near} | {"view": views.hashes[near]})
        rows = rows.assign(swapped=views.swapped[near], seen=views.seen[near])
        if "row" in on:
            rows["row"] = cleaned.hashes(near)
        found.append(ratings[ratings["show"] == show].rename_axis("rating").reset_index().merge(rows, on=on))
    pairs = pd.concat(found, ignore_index=True)
    return pairs.assign(label=pairs["value"].mask(pairs["swapped"], 1 - pairs["value"]))


def own_pairs(cleaned: CleanedTable, ratings: pd.DataFrame) -> pd.DataFrame:
    """Each rating with each row that it is for, oldest first."""
    shared = ratings["row"] == 0
    pairs = [_pairs(cleaned, ratings[shared], ["view"]), _pairs(cleaned, ratings[~shared], ["view", "row"])]
    return pd.concat(pairs).sort_values("rating", kind="stable", ignore_index=True)


def _last_words(pairs: pd.DataFrame) -> pd.DataFrame:
    """The ratings that count. Those of a whole response go before those of its answer alone."""
    pairs = pairs.drop_duplicates(["at", "show", "rater", "adjudicated"], keep="last").dropna(subset="label")
    whole = pairs["show"] == "response"
    return pairs[whole | ~pairs["at"].isin(pairs["at"][whole])]


def labels_of(pairs: pd.DataFrame, size: int) -> Floats:
    pairs = _last_words(pairs)
    return consensus(pairs["at"].to_numpy(), pairs["label"].to_numpy(), pairs["adjudicated"].to_numpy(), size)


@dataclass
class LabelColumn:
    """One criterion's column of labels, which `fill` works out from the ratings."""

    cleaned: CleanedTable
    sheets: Sequence[Sheet]
    column: str
    replace: bool

    def fill(
        self, table: pd.DataFrame, ratings: pd.DataFrame, asked: pd.DataFrame
    ) -> tuple[pd.DataFrame, list[int]]:
        """Set the columns in `table`. Returns the new ratings, and the index of the outdated ones."""
        held = self._held()
        self._refuse_contradictions(ratings[ratings["line"] >= 0])
        old = own_pairs(self.cleaned, ratings[ratings["sheet"] < 0])
        ours = self._follow_ratings(old, held) | self._overruled(old)
        # Without texts, only the label in the cell shows that the row is still the one that was rated.
        outdated = old[~old["seen"] & ~ours[old["at"]]]
        old, ratings = old.drop(outdated.index), ratings.drop(outdated["rating"])
        ratings = self._with_corrections(ratings, old)
        pairs = own_pairs(self.cleaned, ratings)
        labels = labels_of(pairs, len(table))

        ours |= self._overruled(pairs)
        wanted = pairs.merge(asked, on=["sheet", "line", "at"])
        self._check(wanted, old, held, ours, labels)
        self._note_failed(asked.merge(ratings[["sheet", "line"]]))
        filled = self._marks(wanted["at"])
        last = pairs.drop_duplicates("at", keep="last")
        direct = self._marks(pairs["at"][~pairs["merged"]]) & self.cleaned.drawn & np.isnan(held)
        updated = self._marks(last["at"][~last["merged"] | (last["sheet"] >= 0)]) & ours
        filled = (filled | direct | updated) & ~np.isnan(labels)
        values, known = np.where(filled, labels, held), self._known(ratings, labels)
        if self.sheets and self.column != "label":
            # Select leaves a drawn row off the sheet if its label is known, so its other criteria follow.
            answered = self.cleaned.drawn & self.cleaned.table["label"].notna().to_numpy()
            values = np.where(answered & np.isnan(values), known, values)
        if self.column in table or not np.isnan(values).all():
            table[self.column] = values

        name = KNOWN_LABEL.replace("label", self.column)
        known[~np.isnan(values)] = np.nan
        if name in table:
            known = np.where(np.isnan(known), parse_numbers(table[name])[0], known)
        if not np.isnan(known).all():
            table[name] = known
        if self.column == "label":
            _show_ratings(table, _last_words(pairs))
        return self._unstored(ratings), outdated["rating"].tolist()

    def _held(self) -> Floats:
        table = self.cleaned.table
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
        marks = np.zeros(len(self.cleaned.table), bool)
        marks[rows.to_numpy()] = True
        return marks

    def _follow_ratings(self, old: pd.DataFrame, held: Floats) -> Bools:
        """The rows whose cell holds what their ratings gave at some time, and so is nobody's own decision."""
        running = old.groupby("at")["label"].expanding().mean().droplevel(0).sort_index()
        cells = held[old["at"]]
        earlier = np.isclose(cells, old["label"]) | np.isclose(cells, running)
        return self._marks(old["at"][earlier]) | np.isclose(held, labels_of(old, len(held)))

    def _overruled(self, pairs: pd.DataFrame) -> Bools:
        """The adjudicated rows among those whose label is the mean of ratings that the table itself holds."""
        pooled = self.cleaned.table.reindex(columns=[RATINGS])[RATINGS].notna().to_numpy()
        return self._marks(pairs["at"][pairs["adjudicated"]]) & pooled

    def _with_corrections(self, ratings: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
        """With `replace`, a differing label overrules the stored ratings, unless it mends its rater's own."""
        if not self.replace or old.empty:
            return ratings
        new = own_pairs(self.cleaned, ratings[ratings["line"] >= 0])
        differs = ~np.isclose(new["label"], (before := labels_of(old, len(self.cleaned.table))[new["at"]]))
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
        table, at = self.cleaned.table, wanted["at"].to_numpy()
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
                f"Raters differ on {counted(disputed, 'view')} in {self.column!r}. Each has their mean, "
                "unless it was adjudicated; llmeval agreement lists them."
            )

    def _note_failed(self, asked: pd.DataFrame) -> None:
        if failed := int(self.cleaned.failed[asked["at"]].sum()):
            notes.warning(f"Left out {counted(failed, 'label')} of failed requests, which have no response.")

    def _known(self, ratings: pd.DataFrame, labels: Floats) -> Floats:
        """Each row's label, or else that of the other rows with its view."""
        known = labels.copy()
        for show in sorted(ratings["show"].unique(), reverse=True):
            own, views = current(ratings[ratings["show"] == show]), self.cleaned.views(show)
            codes, distinct = pd.factorize(own["view"].to_numpy())
            means = consensus(codes, own["value"].to_numpy(), own["adjudicated"].to_numpy(), len(distinct))
            cached = views.oriented(
                np.append(means, np.nan)[pd.Index(distinct).get_indexer(pd.Index(views.hashes))]
            )
            known = np.where(np.isnan(known) & views.seen & ~self.cleaned.failed, cached, known)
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
