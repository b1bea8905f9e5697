"""Find the rows that some draws were made from, whatever their file, their order and their models' names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Ints
from llmeval.labels.draws.record import Draws, Frame
from llmeval.labels.match import still_random
from llmeval.labels.rating import Show
from llmeval.labels.show import columns_named, further_columns, main_text
from llmeval.labels.views import Hashes, Views, row_hashes, views_of
from llmeval.scores.schema import KNOWN_LABEL, ROW_KEY, judge_columns
from llmeval.scores.values import failed_rows, numbers_in

# So many rows of each model stand for it in the index of draws.
_SKETCHED = 32
# A table rarely holds more copies of one pair than this.
_MOST_FITS = 8
# Rounds outlast a change in at most one of so many responses, and then their sketch in a few rows.
_ONE_IN, _SKETCH_CHANGES = 100, 3


@dataclass(frozen=True)
class RowMatch:
    """For each of the draws' models its name in the table, and for each row of the frame its position there.

    What the table lacks is None, or -1. A `sure` fit rests on texts or scores, and not on ids alone.
    """

    names: Sequence[str | None]
    rows: Ints
    sure: bool = True

    @property
    def whole(self) -> bool:
        return None not in self.names


class TableRows:
    """A cleaned table, with the hashes by which draws know its rows."""

    def __init__(self, table: pd.DataFrame, views: Callable[[Show], Views] | None = None) -> None:
        self.table, self.failed = table, failed_rows(table)
        self._find_views = views or (lambda show: views_of(table, show))
        self._views: dict[Show, Views] = {}
        self._ids: dict[Show, Hashes] = {}
        self._distinct: dict[Show, Hashes] = {}
        self._sorted: dict[Show, dict[str, tuple[Ints, Hashes]]] = {}

    def can_show(self, show: Show) -> bool:
        further = further_columns(show)
        if len(columns_named(self.table, further)) < len(further):
            return False
        return main_text(show) != "answer" or (
            "answer" in self.table and "opponent_response" not in self.table
        )

    def views(self, show: Show) -> Views:
        if show not in self._views:
            self._views[show] = self._find_views(show)
        return self._views[show]

    def ids(self, show: Show) -> Hashes:
        """A hash of each row's ids but the model. Without items, equal views are told apart by a count."""
        if "item" in self.table:
            return self._item_ids
        if show not in self._ids:
            hashes = self.views(show).hashes
            repeat = pd.Series(hashes).groupby([hashes, self.table["model"].to_numpy()]).cumcount()
            self._ids[show] = (hashes + repeat.to_numpy(np.uint64)).astype(np.uint64)
        return self._ids[show]

    @cached_property
    def _item_ids(self) -> Hashes:
        return row_hashes(self.table.filter(ROW_KEY).drop(columns="model"))

    @cached_property
    def of_model(self) -> dict[str, Ints]:
        found = self.table.groupby("model", sort=False).indices
        return {str(name): np.asarray(rows, np.int64) for name, rows in found.items()}

    def has_any(self, views: Hashes, show: Show) -> bool:
        if show not in self._distinct:
            self._distinct[show] = np.sort(self.views(show).hashes)
        own = self._distinct[show]
        return bool((own[own.searchsorted(views).clip(max=len(own) - 1)] == views).any())

    def find(self, name: str, ids: Hashes, show: Show) -> Ints:
        """The positions of this model's rows with these ids, or -1."""
        known = self._sorted.setdefault(show, {})
        if name not in known:
            rows = self.of_model[name]
            rows = rows[np.argsort(self.ids(show)[rows], kind="stable")]
            known[name] = rows, self.ids(show)[rows]
        rows, own = known[name]
        place = own.searchsorted(ids).clip(max=len(own) - 1)
        return np.where(own[place] == ids, rows[place], -1)

    def find_by_views(self, name: str, views: Hashes, show: Show) -> Ints:
        """The positions of this model's rows if it has just these views, equal ones in order; or else -1."""
        rows, found = self.of_model[name], np.full(len(views), -1)
        if len(rows) == len(views):
            own = self.views(show).hashes[rows]
            found[np.argsort(views, kind="stable")] = rows[np.argsort(own, kind="stable")]
            if not np.array_equal(self.views(show).hashes[found], views):
                found[:] = -1
        return found

    def frame(self, rows: Ints, models: Sequence[str], show: Show, rated: Hashes) -> Frame:
        """A frame of these rows, with no units yet. The views `rated` have their labels in ratings."""
        part, views = self.table.take(rows), self.views(show).take(rows)
        label = part["label"].to_numpy(float)
        known = np.where(np.isnan(label), numbers_in(part, KNOWN_LABEL), label)
        usable = pd.Series(views.oriented(known)).mask(self.failed[rows])
        of_view = views.oriented(usable.groupby(views.hashes).transform("mean").to_numpy())
        # Only a rating shows that a label was given with further columns in sight.
        unrated = ~self.failed[rows] & ~np.isin(views.hashes, rated) & (not further_columns(show))
        return Frame(
            ids=self.ids(show)[rows],
            view=views.hashes,
            swapped=views.swapped,
            seen=views.seen,
            failed=self.failed[rows],
            model=np.asarray(pd.Index(models).get_indexer(pd.Index(part["model"])), np.int64),
            item=np.zeros(len(rows), np.int64),
            unit=np.full(len(rows), -1),
            had=~np.isnan(label),
            held=np.where(unrated, np.where(np.isnan(known), of_view, known), np.nan),
            scores={name: part[name].to_numpy(float) for name in judge_columns(part)},
        )


def sketch_of(draws: Draws) -> dict[str, Any]:
    """A few rows of each model, by which nearly every other table is ruled out without the whole frame."""
    frame, models = draws.frame, []
    for slot, name in enumerate(draws.purpose.models):
        rows = np.flatnonzero((frame.model == slot) & ~frame.failed)
        first = rows[np.argsort(frame.ids[rows])[:_SKETCHED]]
        hashes = np.array([frame.ids[first], frame.view[first]], "<u8")
        models.append({"name": name, "size": len(rows), "rows": hashes.tobytes().hex()})
    purpose, texts = draws.purpose, bool(frame.seen.any())
    return {
        "id": draws.id,
        "criteria": list(purpose.criteria),
        "show": purpose.show,
        "texts": texts,
        "models": models,
    }


def may_fit(sketch: Mapping[str, Any], table: TableRows, rated: Callable[[Show], bool]) -> bool:
    """Whether some model of the table agrees with the sketch of one of the draws' models.

    `rated` tells whether any of the table's views has a rating.
    """
    show = sketch["show"]
    if not table.can_show(show) or (
        sketch["texts"] and not {"response", "answer"} & set(table.table.columns)
    ):
        return False
    for model in sketch["models"]:
        ids, views = np.frombuffer(bytes.fromhex(model["rows"]), "<u8").reshape(2, -1)
        for name in table.of_model if table.has_any(views, show) else ():
            rows = table.find(name, ids, show)
            present = (rows >= 0) & ~table.failed[rows]
            changed = (table.views(show).hashes[rows[present]] != views[present]).sum()
            if present.sum() > 2 * changed and changed <= (_SKETCH_CHANGES if name == model["name"] else 0):
                return True
            own = table.of_model[name]  # Its rows may have other ids now.
            is_alike = sketch["texts"] and (~table.failed[own]).sum() == model["size"]
            if is_alike and np.isin(views, table.views(show).hashes[own]).all():
                return True
        # A small part of the table may hold none of the sketched rows.
        is_part = 0 < len(table.of_model.get(model["name"], ())) < model["size"] / 2
        if is_part and (table.find(model["name"], ids, show) < 0).all() and rated(show):
            return True
    return False


def fits_of(draws: Draws, table: TableRows) -> list[RowMatch]:
    """The ways in which the table holds some or all of the draws' models. Mostly there is one or none."""
    frame, models = draws.frame, draws.purpose.models
    members = [np.flatnonzero(frame.model == slot) for slot in range(len(models))]
    candidates = []
    for own, first_name in zip(members, models, strict=True):
        found = {other: fit for other in table.of_model if (fit := _of_model(draws, own, table, other))}
        if not found and first_name in table.of_model:
            rows = _nearly_same(draws, own, table, first_name)
            found = {} if rows is None else {first_name: (rows, True)}
        candidates.append(dict(sorted(found.items(), key=lambda pair: (pair[0] != first_name, pair[0]))))
    fits = []
    for names in islice(_namings(models, candidates), _MOST_FITS):
        rows, sure = np.full(len(frame), -1), True
        for own, found, name in zip(members, candidates, names, strict=True):
            if name is not None:
                rows[own], sure = found[name][0], sure and found[name][1]
        # In battles, a model may be only an opponent.
        named = [name if len(own) else first for name, own, first in zip(names, members, models, strict=True)]
        if _keeps_items(frame, rows, table.ids(draws.purpose.show)):
            fits.append(RowMatch(named, rows, sure))
    return fits


def _keeps_items(frame: Frame, rows: Ints, ids: Hashes) -> bool:
    """Whether the models' rows that shared their ids, as those of one item do, still share them."""
    then, now = frame.ids[rows >= 0], ids[rows[rows >= 0]]
    if np.array_equal(then, now):
        return True
    pairs = pd.DataFrame({"then": then, "now": now}).drop_duplicates()
    return pairs["then"].is_unique and pairs["now"].is_unique


def _nearly_same(draws: Draws, own: Ints, table: TableRows, name: str) -> Ints | None:
    """The positions of the frame's rows `own`, with -1 for the changed ones, if those are too few to matter.

    A changed row then counts as one that was removed and another that was added.
    """
    frame, show = draws.frame, draws.purpose.show
    if draws.rounds is None or not frame.seen[own].any():
        return None
    rows, rounds = table.find(name, frame.ids[own], show), draws.rounds.take(own)
    compared = (rows >= 0) & ~frame.failed[own] & ~table.failed[rows]
    changed = compared & (table.views(show).hashes[rows] != frame.view[own])
    drawn, had_chance = compared & (rounds.number > 0), int((compared & (rounds.after > 0)).sum())
    if not drawn.any() or 2 * (rows >= 0).sum() < min(len(own), len(table.of_model[name])):
        return None
    share = changed.sum() / max(had_chance, 1)
    # The mean of all rows moves as much as that of the labels would, if the same share of those changed.
    most = max(share * drawn.sum(), (changed & drawn).sum())
    is_slight = share <= 1 / _ONE_IN and still_random(most, int(drawn.sum()))
    return np.where(changed, -1, rows) if is_slight else None


def _namings(models: Sequence[str], candidates: Sequence[Mapping[str, object]]) -> Iterator[list[str | None]]:
    """Choices of a different name for each model. A model that kept its name has the first claim to it."""
    best: list[str | None] = [
        name if name in found else None for name, found in zip(models, candidates, strict=True)
    ]
    for slot, found in enumerate(candidates):
        if best[slot] is None:
            best[slot] = next((name for name in found if name not in best), None)
    if any(best):
        yield best
    if len(models) == 2:
        seen = [set(best)]
        for one, other in product(*candidates):
            if one != other and {one, other} not in seen:
                seen.append({one, other})
                yield [one, other]


def _of_model(draws: Draws, own: Ints, table: TableRows, name: str) -> tuple[Ints, bool] | None:
    """The positions of the frame's rows `own` among this model's and whether that is sure, if they fit.

    Bets need every row as it was. Rounds allow for rows that were added, removed or answered since.
    """
    frame, show = draws.frame, draws.purpose.show
    rows = table.find(name, frame.ids[own], show)
    if frame.seen[own].any() and ((rows < 0) | (table.views(show).hashes[rows] != frame.view[own])).any():
        by_views = table.find_by_views(name, frame.view[own], show)
        # Under the same ids, a few short answers may be another model's, given to other items.
        if (by_views >= 0).all() and ((rows < 0).any() or pd.Index(frame.view[own]).is_unique):
            rows = by_views
    present, size = rows >= 0, len(table.of_model[name])
    if not present.any():
        return None
    same = (table.views(show).hashes[rows] == frame.view[own]) & present
    if draws.purpose.goal:
        fitting = same.all() and len(own) == size and (table.failed[rows] == frame.failed[own]).all()
    else:
        compared = present & ~frame.failed[own] & ~table.failed[rows]
        fitting = compared.any() and same[compared].all() and 2 * present.sum() >= min(len(own), size)
    if not fitting:
        return None
    if frame.seen[own].any() or draws.rounds is None:
        return rows, True
    sure = _same_without_texts(draws, own[present], table, rows[present])
    return None if sure is None else (rows, sure)


def _same_without_texts(draws: Draws, own: Ints, table: TableRows, rows: Ints) -> bool | None:
    """Whether rows with these ids are surely the same, or only probably. None if they are another run's."""
    frame = draws.frame
    drawn: Bools = np.zeros(len(own), bool) if draws.rounds is None else draws.rounds.number[own] > 0
    unchanged = []
    for name, scores in frame.scores.items():
        judged = ~drawn & ~np.isnan(scores[own])
        if name in table.table and judged.any():
            unchanged.append(np.allclose(numbers_in(table.table, name)[rows[judged]], scores[own[judged]]))
    if any(unchanged):
        return True
    new = table.table["label"].notna().to_numpy()[rows] & ~frame.had[own]
    if new.any():
        return False if (new & drawn).sum() > 0.9 * new.sum() else None
    return None if unchanged else False
