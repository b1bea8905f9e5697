"""Work out one criterion's column from its ratings and from the labels that the table holds."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats
from llmeval.errors import InputError
from llmeval.labels.draws.carried import PURPOSE, unpack
from llmeval.labels.match import CleanedTable
from llmeval.labels.rating import UNNAMED
from llmeval.labels.ratings import SUBJECT, last_words, with_usual_fields
from llmeval.labels.sheets import Sheet
from llmeval.labels.show import OUTRANKED, SHOWN, further_columns, recorded_shows
from llmeval.scores.combine import describe_row
from llmeval.scores.raters import by_rater, carried_ratings, consensus_by_group, rater_columns
from llmeval.scores.schema import RATINGS, column_for
from llmeval.scores.values import as_text, numbers_in, parse_numbers
from llmeval.text import counted

_SAY_WHO = "If they are different people's, say who gave each, with --rater or in a column named rater."

notes = logging.getLogger("llmeval")


def _pairs(cleaned: CleanedTable, ratings: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """Each rating with each row, `at`, that agrees with it `on` these columns, and its `label` there."""
    if ratings.empty:
        return ratings.assign(rating=0, at=0, swapped=False, seen=False, label=np.nan)
    found: list[pd.DataFrame] = []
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
    halves = [(ratings[shared], ["view"]), (ratings[~shared], ["view", "row"])]
    pairs = [_pairs(cleaned, own, on) for own, on in halves if len(own)] or [
        _pairs(cleaned, ratings, ["view"])
    ]
    return pd.concat(pairs).sort_values("rating", kind="stable", ignore_index=True)


def _counting(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each rater's last word on each row, from those who saw most of it.

    Labels of a whole response go before those of its answer alone, and the latest with further columns
    before both.
    """
    if pairs["at"].is_unique:
        return pairs
    pairs = pairs.drop_duplicates(["at", "show", "rater", "final"], keep="last")
    wide = pairs[pairs["show"].str.contains(",") & pairs["label"].notna()].drop_duplicates("at", keep="last")
    if len(wide):
        latest = pairs["at"].map(wide.set_index("at")["show"])
        pairs = pairs[latest.isna() | (pairs["show"] == latest)]
    whole = pairs["show"] == "response"
    return pairs[whole | ~pairs["at"].isin(pairs["at"][whole & pairs["label"].notna()])]


def _outranked(pairs: pd.DataFrame, counting: pd.DataFrame) -> pd.DataFrame:
    """The labels that are not `counting`, since others were given to their rows with something else shown."""
    pairs = pairs.drop_duplicates(["at", "show", "rater", "final"], keep="last")
    return pairs[~pairs.index.isin(counting.index) & pairs["label"].notna()]


def labels_of(pairs: pd.DataFrame, size: int) -> Floats:
    pairs = _counting(pairs)
    at, values, final = (pairs[name].to_numpy() for name in ("at", "label", "final"))
    return consensus_by_group(at, values, final, size)


def follows_ratings(pairs: pd.DataFrame, held: Floats) -> Bools:
    """The rows whose cell holds what their ratings gave at some time, and so is nobody's own decision."""
    pairs = pairs[~np.isnan(held[pairs["at"]]) & pairs["label"].notna()]
    by_row = pairs.groupby("at")["label"]
    cells, running = held[pairs["at"]], by_row.cumsum() / (by_row.cumcount() + 1)
    earlier = np.isclose(cells, pairs["label"]) | np.isclose(cells, running)
    follows: Bools = np.isclose(held, labels_of(pairs, len(held)))
    follows[pairs["at"][earlier].to_numpy()] = True
    return follows


@dataclass
class Filled:
    """What `LabelColumn.fill` found."""

    in_cells: Bools  # The rows whose label `add-labels` writes into the user's file.
    added: pd.DataFrame  # The sheets' ratings that say something new.
    outdated: pd.DataFrame  # Stored ratings of rows without texts, whose cells now hold another label.
    stored: pd.DataFrame  # The others, each with a row, `at`, that it is for.
    counting: pd.DataFrame  # The ratings behind the labels and known labels, each with its row, `at`.
    outranked: pd.DataFrame  # Likewise, those that count only for draws that showed what their raters saw.
    is_rated: bool  # Whether the ratings are of this table, and not just of another with equal views.


@dataclass
class LabelColumn:
    """One criterion's column of labels, which `fill` works out from the ratings."""

    cleaned: CleanedTable
    sheets: Sequence[Sheet]
    column: str
    replace: bool

    def fill(self, table: pd.DataFrame, ratings: pd.DataFrame, asked: pd.DataFrame) -> Filled:
        """Set the column in `table`, and that of the known labels. Stored ratings have a `sheet` of -1."""
        held, size = self._held(), len(table)
        self._refuse_contradictions(ratings[ratings["line"] >= 0])
        ratings = self._with_carried(ratings)
        old = own_pairs(self.cleaned, ratings[ratings["sheet"] < 0])
        ours = follows_ratings(old, held) | self._overruled(old)
        # Without texts, only the label in the cell shows that the row is still the one that was rated.
        gone = ~old["seen"] & ~ours[old["at"]]
        outdated = ratings.loc[old["rating"][gone].unique()]
        old, ratings = old[~gone], ratings.drop(outdated.index)
        own_cells = table if self.cleaned.in_files is None else self.cleaned.in_files
        is_rated = (
            np.isnan(numbers_in(own_cells, self.column))[old["at"]] | (ours[old["at"]] & old["merged"])
        ).any()

        pairs, wanted = old, old.head(0)
        if (ratings["sheet"] >= 0).any():
            ratings = self._with_corrections(ratings, old)
            pairs = own_pairs(self.cleaned, ratings)
            ours |= self._overruled(pairs)
            wanted = pairs.merge(asked, on=["sheet", "line", "at"])
            self._note_failed(asked.merge(ratings[["sheet", "line"]]))
        labels = labels_of(pairs, size)
        if (pairs["line"] >= 0).any():
            self._check(pairs[pairs["line"] >= 0], wanted, old, held, ours, labels)
        filled = self._marks(wanted["at"]) | self._awaited(pairs, held, ours)
        last = pairs.drop_duplicates("at", keep="last")
        filled |= self._marks(last["at"][~last["merged"] | (last["sheet"] >= 0)]) & ours
        filled |= self._marks(pairs["at"][pairs["final"]]) & ours
        filled &= ~np.isnan(labels)
        values = np.where(filled, labels, held)

        borrowed = self._borrowed(ratings, np.isnan(labels) & np.isnan(values))
        known = np.where(np.isnan(labels), labels_of(borrowed, size), labels)
        if self.sheets and self.column != "label":
            # Select leaves a drawn row off the sheet if its label is known, so its other criteria follow.
            answered = self.cleaned.drawn & self.cleaned.table["label"].notna().to_numpy()
            values = np.where(answered & np.isnan(values), known, values)
        self._set_columns(table, values, known)

        in_cells = ~np.isnan(values) & (filled | np.isnan(held))
        # Without texts, the cell is also what ties a rating to its table.
        for_cells = wanted["merged"] | ~wanted["seen"]
        in_cells &= self.cleaned.shown_by_files(self.column) | self._marks(wanted["at"][for_cells])
        new = ratings[ratings["sheet"] >= 0]
        new = new.assign(merged=new["merged"] | new.index.isin(pairs["rating"][in_cells[pairs["at"]]]))
        outranked = _outranked(pairs, counting := _counting(pairs))
        counting = pd.concat([counting, _counting(borrowed)], ignore_index=True)
        of_ratings = np.isnan(values) | np.isclose(values, labels)
        self._record_shows(table, counting[of_ratings[counting["at"]] & counting["label"].notna()])
        _record_outranked(table, outranked[of_ratings[outranked["at"]]])
        is_rated = bool(is_rated or len(borrowed) or len(new))
        return Filled(
            in_cells,
            _unstored(new, ratings[ratings["sheet"] < 0]),
            outdated,
            old,
            counting,
            outranked,
            is_rated,
        )

    def _with_carried(self, ratings: pd.DataFrame) -> pd.DataFrame:
        """The ratings, after those of the same rows that only the columns of an export hold."""
        table = self.cleaned.table
        if column_for(RATINGS, self.column) not in table:
            return ratings
        pairs = own_pairs(self.cleaned, ratings)
        rows = pairs["at"].unique()
        own = carried_ratings(table.take(rows), self.column).dropna(subset="value")
        own["at"], whose = rows[own["at"]], ["at", "rater", "final"]
        stored = pd.MultiIndex.from_frame(pairs.loc[pairs["sheet"] < 0, whose])
        own = own[~pd.MultiIndex.from_frame(own[whose]).isin(stored)]
        at = own.pop("at").to_numpy()
        shows = recorded_shows(table, ratings["criterion"].iloc[0]).fillna("response").to_numpy()[at]
        hashes, swapped = np.zeros(len(at), np.uint64), np.zeros(len(at), bool)
        for show in set(shows):
            views = self.cleaned.views(show).take(at[shows == show])
            hashes[shows == show], swapped[shows == show] = views.hashes, views.swapped
        value = own["value"].mask(swapped, 1 - own["value"])
        own = own.assign(view=hashes, show=pd.array(shows, "str"), row=self.cleaned.hashes(at), value=value)
        own = own.assign(criterion=ratings["criterion"].iloc[0], merged=True, sheet=-1, line=-1)
        return pd.concat([with_usual_fields(own).set_axis(pd.RangeIndex(-len(own), 0)), ratings])

    def _record_shows(self, table: pd.DataFrame, counting: pd.DataFrame) -> None:
        """Say what each label's raters saw, if anybody has been shown further columns of this table."""
        if counting.empty:
            return
        criterion = counting["criterion"].iloc[0]
        is_wide = any(map(further_columns, counting["show"].unique())) or SHOWN + criterion in table
        if is_wide or (PURPOSE in table and any(draws.heading.shown for draws in unpack(table)[1])):
            shows = counting.groupby("at")["show"].last().reindex(range(len(table))).set_axis(table.index)
            table[SHOWN + criterion] = as_text(shows).fillna(recorded_shows(table, criterion))

    def _set_columns(self, table: pd.DataFrame, values: Floats, known: Floats) -> None:
        if self.column in table or not np.isnan(values).all():
            table[self.column] = values
        name = f"known_{self.column}"
        if name in table:
            known = np.where(np.isnan(known), parse_numbers(table[name])[0], known)
        known = np.where(np.isnan(values), known, np.nan)
        if name in table or not np.isnan(known).all():
            table[name] = known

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

    def _awaited(self, pairs: pd.DataFrame, held: Floats, ours: Bools) -> Bools:
        """The rated rows that the table's columns record as drawn, and whose cells nobody has emptied."""
        was_merged_into = (ours[pairs["at"]] & pairs["merged"] & (pairs["sheet"] < 0)).any()
        awaited = ~pairs["merged"] | ((pairs["sheet"] < 0) & (not was_merged_into))
        return self._marks(pairs["at"][awaited]) & self.cleaned.drawn & np.isnan(held)

    def _overruled(self, pairs: pd.DataFrame) -> Bools:
        """The adjudicated rows among those whose label is the mean of ratings that the table itself holds."""
        table = self.cleaned.table
        pooled = table.reindex(columns=[RATINGS])[RATINGS].notna() & table["label"].notna()
        return self._marks(pairs["at"][pairs["final"]]) & pooled.to_numpy()

    def _with_corrections(self, ratings: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
        """The ratings, in which `replace` makes a differing label final unless it mends its rater's own."""
        if not self.replace or old.empty:
            return ratings
        new = own_pairs(self.cleaned, ratings[ratings["line"] >= 0])
        before = labels_of(old, len(self.cleaned.table))[new["at"]]
        differs = ~np.isclose(new["label"], before) & ~np.isnan(before)
        rated = old[old["label"].notna()]
        mends = pd.MultiIndex.from_frame(new[["at", "rater"]]).isin(
            pd.MultiIndex.from_frame(rated[["at", "rater"]])
        )
        final = self._marks(old["at"][old["final"]])[new["at"]]
        overruling = new["rating"][differs & (final | ~mends)]
        return ratings.assign(final=ratings["final"] | ratings.index.isin(overruling))

    def _place(self, rating: pd.Series) -> str:
        return self.sheets[int(rating["sheet"])].row(rating["line"])

    def _refuse_contradictions(self, given: pd.DataFrame) -> None:
        distinct = given.drop_duplicates([*SUBJECT, "value"])
        if (twice := distinct[distinct.duplicated(SUBJECT, keep=False)]).empty:
            return
        twice = twice.sort_values(SUBJECT, kind="stable")
        raise InputError(
            f"{self._place(twice.iloc[0])} and {self._place(twice.iloc[1])} give conflicting labels to one "
            f"response. Keep the right one. {_SAY_WHO}"
        )

    def _check(
        self,
        given: pd.DataFrame,
        wanted: pd.DataFrame,
        old: pd.DataFrame,
        held: Floats,
        ours: Bools,
        labels: Floats,
    ) -> None:
        """Refuse the sheets' labels that would undo others. Those `wanted` are for the table's cells."""
        table = self.cleaned.table
        if not self.replace:
            self._refuse_second_thoughts(given, old, held)
            at = wanted["at"].to_numpy()
            if (typed := ~np.isnan(held[at]) & ~np.isclose(held[at], labels[at]) & ~ours[at]).any():
                first = wanted.iloc[int(typed.argmax())]
                raise InputError(
                    f"{self._gives(first)}, in conflict with the table's {held[first['at']]:g}. Correct the "
                    "sheet, or use add-labels --replace."
                )
        # Where draws are recorded, a row that one of them gave no chance may be another's.
        if "label_prob" in table and not {"draw_round", PURPOSE} & set(table.columns):
            undrawn = wanted[table["label_prob"].to_numpy()[wanted["at"]] == 0]
            if len(undrawn):
                raise InputError(
                    f"{self._place(undrawn.iloc[0])} labels {describe_row(table, undrawn['at'].iloc[0])}, "
                    "which had no chance of being drawn (its label_prob is 0). Remove the label."
                )
        if disputed := given["view"][~np.isclose(given["label"], labels[given["at"]])].nunique():
            notes.warning(
                f"Raters differ on {counted(disputed, 'view')} in {self.column!r}. Each has their mean, "
                "unless it was adjudicated; llmeval agreement lists them."
            )

    def _refuse_second_thoughts(self, given: pd.DataFrame, old: pd.DataFrame, held: Floats) -> None:
        """Refuse a label that differs from its rater's earlier one, whose place it would take."""
        whose = ["at", "show", "rater", "final"]
        before = old.drop_duplicates(whose, keep="last").dropna(subset="label")
        both = given.merge(before, on=whose, suffixes=("", "_before"))
        # Emptying a cell is the other way to take back a label that was written there.
        emptied = both["merged"] & both["merged_before"] & np.isnan(held[both["at"]])
        if (changed := both[~np.isclose(both["label"], both["label_before"]) & ~emptied]).empty:
            return
        first, count = changed.iloc[0], changed["rating"].nunique()
        named = first["rater"] != UNNAMED
        whose_label = f"that {first['rater']} gave before" if named else "of an earlier sheet without a name"
        raise InputError(
            f"{self._gives(first)}, in conflict with the {first['label_before']:g} {whose_label} "
            f"({counted(count, 'label')} in all). If this is a correction, use add-labels --replace."
            + ("" if named else f" {_SAY_WHO}")
        )

    def _gives(self, pair: pd.Series) -> str:
        row = describe_row(self.cleaned.table, pair["at"])
        return f"{self._place(pair)} gives {row} the {self.column} {pair['label']:g}"

    def _note_failed(self, asked: pd.DataFrame) -> None:
        if failed := int(self.cleaned.failed[asked["at"]].sum()):
            notes.warning(f"Left out {counted(failed, 'label')} of failed requests, which have no response.")

    def _borrowed(self, ratings: pd.DataFrame, unlabeled: Bools) -> pd.DataFrame:
        """The `unlabeled` rows, paired with the ratings that were for other rows with their views."""
        others = ratings[(ratings["row"] != 0) & bool(unlabeled.any())]
        others = others.drop_duplicates(["view", "show", "rater", "final"], keep="last")
        pairs = _pairs(self.cleaned, others, ["view"])
        return pairs[pairs["seen"] & unlabeled[pairs["at"]]].sort_values("rating", kind="stable")


def _record_outranked(table: pd.DataFrame, outranked: pd.DataFrame) -> None:
    if outranked.empty:
        return
    found: dict[int, dict[str, dict[str, float]]] = {}
    columns = outranked.sort_values("final", kind="stable")[["at", "show", "rater", "label", "final"]]
    for at, show, rater, label, final in columns.itertuples(index=False):
        by_show = found.setdefault(at, {})
        by_show[show] = (
            dict.fromkeys(by_show.get(show, [rater]), label)
            if final
            else by_show.get(show, {}) | {rater: label}
        )
    texts = pd.Series({at: json.dumps(own, ensure_ascii=False) for at, own in found.items()}, dtype="str")
    name, texts = (
        OUTRANKED + outranked["criterion"].iloc[0],
        texts.reindex(range(len(table))).set_axis(table.index),
    )
    table[name] = texts.fillna(as_text(table[name])) if name in table else texts


def _unstored(new: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """The sheets' ratings that say something new."""
    if new.empty:
        return new
    new, stored = last_words(new), last_words(stored)
    # A sheet that repeats a label without its comment does not erase that.
    known = pd.concat([stored, stored.assign(comment="")])
    repeated = pd.concat([known, new]).duplicated([*SUBJECT, "value", "comment"])
    return new[~repeated.to_numpy()[len(known) :]]


def show_raters(table: pd.DataFrame, counting: pd.DataFrame, column: str = "label") -> None:
    """Put beside a column's labels who gave them, and their comments. Labels without names need no column."""
    shown = rater_columns(counting, len(table))
    if column_for(RATINGS, column) not in table and (counting["rater"] == UNNAMED).all():
        if counting["at"].is_unique:
            shown.pop(RATINGS, None)
    elif column == "label" and "rater" in table and RATINGS in shown:
        own = table[["rater", "label"]].assign(at=range(len(table))).dropna()
        named = by_rater(own["at"], as_text(own["rater"]), own["label"], len(table))
        shown[RATINGS] = shown[RATINGS].fillna(named)
    for kind, texts in shown.items():
        name, texts = column_for(kind, column), texts.set_axis(table.index)
        table[name] = texts.fillna(as_text(table[name])) if name in table else texts
