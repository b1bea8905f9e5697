"""Which draws the page goes on with. The same models keep theirs, so that no verdict gets a second chance."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from llmeval.arrays import Ints
from llmeval.betting.pool.goal import Goal
from llmeval.errors import InputError
from llmeval.labels.draws.attach import Fitted
from llmeval.labels.draws.carried import IN_TABLE, Carried, unpack
from llmeval.labels.draws.counted import with_draws
from llmeval.labels.draws.extend import begun, going_on, models_after, with_absent_rows
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.outgrown import showing_less, unit_columns, usable_draws
from llmeval.labels.draws.question import covering_draws, has_answer, is_used
from llmeval.labels.draws.record import Draws, Frame, Purpose
from llmeval.labels.draws.roles import led_draws, of_criterion
from llmeval.labels.rating import Show
from llmeval.labels.sessions.resume import in_rounds
from llmeval.labels.sessions.shuffled import TAKEN, rounds_so_far
from llmeval.labels.sessions.work import Keeping
from llmeval.labels.show import covers, rated_without, with_columns, without_labels
from llmeval.labels.views import Hashes
from llmeval.rows import find_unit
from llmeval.sampling.series import Parts
from llmeval.scores.codes import any_of, item_codes, renumbered, unit_codes
from llmeval.scores.values import numbers_in
from llmeval.text import listing

# As a share of the scale. No interval is this narrow, so only the budget ends draws that aim for it.
UNREACHABLE_WIDTH = 1e-9

notes = logging.getLogger("llmeval")


class Chosen(NamedTuple):
    """The `draws` to serve, the table's row for each row of their frame, and when they go to disk."""

    draws: Draws
    rows: Ints
    keeping: Keeping


@dataclass
class Drawing:
    """A `table` with its labels and draws, of which the project has those `fitted`, and its `ratings`.

    The page asks for the criterion `label`, and goes on only with draws whose raters saw all of `show`.
    """

    table: TableRows
    fitted: Sequence[Fitted]
    ratings: pd.DataFrame
    label: str
    show: Show = "response"

    def __post_init__(self) -> None:
        self._bare, carried = unpack(self.table.table)
        self._bare = self._bare.copy(deep=False)
        self._bare.attrs = {"criterion": self.label}
        self._carried = of_criterion(self._bare, carried, self.label)
        others = {one.id for one in self.fitted if one.draws.purpose.criteria[0] != self.label}
        usable = led_draws(usable_draws(self._bare, self._carried)[0])
        self._led = [draws for draws in usable if draws.heading.id not in others]
        self._usable = [draws for draws in self._led if covers(draws.heading.shown, self.show)]

    @cached_property
    def rated(self) -> Hashes:
        """The views that have a rating of the criterion."""
        is_rated = (self.ratings["criterion"] == self.label) & self.ratings["value"].notna()
        return self.ratings["view"][is_rated].to_numpy()

    @cached_property
    def _stored(self) -> dict[str, Fitted]:
        return {fitted.id: fitted for fitted in self.fitted}

    def own_draws(self, models: Sequence[str]) -> Carried | None:
        """The draws that were made for just these models, and that answer for them."""
        battles = "opponent" in self._bare
        for draws in covering_draws(self._bare, self._usable, models):
            if draws.heading.id == IN_TABLE and not is_used(self._bare, draws) and not draws.stopped:
                continue
            if battles or (draws.models(self._bare) == set(models) and draws.heading.size <= len(models)):
                return draws
        return None

    def stored(self, draws: Carried | None) -> Fitted | None:
        """The project's version of carried draws, unless the table's is newer."""
        found = draws and self._stored.get(draws.heading.id)
        return found if draws and found and found.draws.version >= draws.heading.version else None

    def further_criteria(self, models: Sequence[str]) -> Sequence[str]:
        """What these models' draws ask for beside the label, even if new draws must take their place."""
        if own := self.stored(self.own_draws(models)):
            return own.draws.purpose.criteria[1:]
        outgrown = [
            one.draws.purpose.criteria
            for one in self.fitted
            if one.draws.purpose.criteria[0] == self.label and set(one.fit.names) == set(models)
        ]
        return outgrown[-1][1:] if outgrown else ()

    def open_sheet(self, models: Sequence[str], purpose: Purpose) -> Chosen | None:
        """The rows that `select` has drawn for some of these models, if any still lack labels."""
        current = self.own_draws(models)
        is_begun = current is not None and is_used(self._bare, current)
        compares = current is not None and current.heading.kind == "compare"
        for draws in sorted(self._usable, key=lambda draws: -draws.heading.started):
            stored, own = self.stored(draws), draws.models(self._bare)
            by_page = draws.heading.on_page or (stored and stored.draws.purpose.options is not None)
            if by_page or draws.stopped or not (own <= set(models) or own >= set(models)):
                continue
            # A sheet for other models must not hold up these models' own question.
            is_for_others = draws.heading.kind == "compare" and own < set(models)
            # Nor must one that another branch drew for their comparison give it a second chance.
            is_rival = compares and draws is not current and draws.heading.kind == "compare"
            if is_for_others or (is_begun and (is_rival or own != set(models))):
                continue
            table = with_draws(self._bare, self._carried, [draws], own)
            drawn = (numbers_in(table, "draw_round") > 0) & ~self.table.failed
            item = item_codes(table)
            rows = np.flatnonzero(drawn & any_of(item, drawn & table["label"].isna().to_numpy())[item])
            if len(rows):
                show = (
                    stored.draws.purpose.show if stored else with_columns(purpose.show, draws.heading.shown)
                )
                purpose = replace(purpose, show=show, models=sorted(own - set(models)) + list(models))
                frame = self._frame(rows, purpose)
                # As on the sheet, so that what is left over is a tail and not a choice.
                place = pd.Series(np.abs(np.nan_to_num(numbers_in(table, "draw_order")))[rows])
                order = place.groupby(frame.item).transform("max").to_numpy(np.int64) * len(rows)
                unit = np.unique(order + _shuffled(frame, purpose.seed), return_inverse=True)[1]
                sheet = Draws(id=draws.heading.draws_id, purpose=purpose, frame=replace(frame, unit=unit))
                return Chosen(replace(sheet, started=draws.heading.started), rows, "never")
        return None

    def for_purpose(self, purpose: Purpose) -> Chosen:
        """Go on with the models' own draws, or else begin new ones."""
        current = self.own_draws(purpose.models)
        stored, used = self.stored(current), current is not None and is_used(self._bare, current)
        earlier = stored.draws.purpose if stored else None
        if stored and earlier and earlier.options is not None and stored.fit.whole:
            alike = bool(earlier.goal) == bool(purpose.goal) and earlier.show == purpose.show
            has_all = np.isin(self._rows_of(purpose), stored.fit.rows).all()
            if has_all and (used or (alike and _same_scale(earlier.goal, purpose.goal))):
                return self._resumed(stored, purpose)
        if current is not None and current.stopped:
            raise InputError(
                "This run stopped early, so its items are no fair sample to label. Complete it by repeating "
                "it without --until."
                if current.heading.id == IN_TABLE
                else "These models were labeled on a page whose draws this project lacks. To go on with "
                "them, label the table in the project that it was exported from."
            )
        if current is not None and used:
            if purpose.goal:
                notes.info(
                    f"{listing(purpose.models)} have labels from a draw of a fixed size, so the page adds to "
                    "that, and does not stop by itself. Give it a --budget."
                )
            return self._one_more_round(current, replace(purpose, goal=None), [])
        unused = [] if current is None else [current.heading.draws_id]
        unused += showing_less(self._bare, self._led, purpose.models, purpose.show)
        if purpose.goal is None:
            chosen = self._one_more_round(None, purpose, unused)
        else:
            chosen = self._with_goal(purpose, unused)
        # Known labels would count at once, and take the place of those that answer for these models now.
        answered = has_answer(self._bare, self._carried, purpose.models)
        return chosen._replace(keeping="when rated") if answered else chosen

    def _resumed(self, stored: Fitted, wanted: Purpose) -> Chosen:
        draws, names = stored.draws, [name or "" for name in stored.fit.names]
        earlier = draws.purpose
        if earlier.show != wanted.show:
            notes.info(f"These models' draws were made with --show {earlier.show}, and go on so.")
        goal, stop = _goals(earlier, wanted)
        purpose = replace(
            wanted,
            models=names,
            kind=earlier.kind,
            show=earlier.show,
            seed=earlier.seed,
            goal=goal,
            stop=stop,
        )
        changed = replace(draws, purpose=purpose)
        if len(names) == 2 and names != list(wanted.models):
            changed = changed.swapped()
        if _facts(changed.purpose) == _facts(earlier):
            return Chosen(draws, stored.fit.rows, "at once")
        return Chosen(replace(changed, version=draws.version + 1), stored.fit.rows, "when rated")

    def _with_goal(self, purpose: Purpose, replaces: Sequence[str]) -> Chosen:
        rows = self._rows_of(purpose)
        frame = self._frame(rows, purpose)
        part = self._bare.take(rows).reset_index(drop=True)
        unit = find_unit(Parts([part]), part.columns.tolist())
        codes = _in_order_of(unit_codes(unit.assign(part), frame.item), frame.ids)
        if codes.max() < frame.item.max():
            notes.info(f"Rows with the same {unit.name} are drawn together, and count once in the budget.")
        draws = begun(self._seeded(purpose, frame), replace(frame, unit=codes), replaces)
        return Chosen(replace(draws, unit_columns=unit_columns(part)), rows, "at once")

    def _one_more_round(self, current: Carried | None, purpose: Purpose, replaces: Sequence[str]) -> Chosen:
        """Items in a random order, after the `current` rounds or the table's own labels."""
        stored = self.stored(current)
        if stored:
            purpose = replace(purpose, show=stored.draws.purpose.show)
        rows = self._rows_of(purpose)
        names = self._bare["model"].take(rows).unique().tolist() if purpose.battles else purpose.models
        purpose = replace(purpose, models=models_after(current, self.table, names))
        table = with_draws(self._bare, self._carried, [current] if current else [], purpose.models).take(rows)
        table = without_labels(table, rated_without(table, purpose.show, np.full(len(rows), bool(current))))
        frame, rounds = self._frame(rows, purpose), rounds_so_far(table)
        if current is None and rounds is not None:
            labeled, answered = rounds.number > 0, ~frame.failed
            # Labels of one model alone would leave it with a rater of its own.
            if (
                frame.model.any()
                and (any_of(frame.item, labeled) & any_of(frame.item, answered & ~labeled)).any()
            ):
                rounds = None
        taken = np.zeros(len(rows), bool) if rounds is None else rounds.number > 0
        purpose, unit = self._seeded(purpose, frame, int(taken.sum())), np.full(len(rows), TAKEN)
        unit[~taken] = np.unique(_shuffled(frame, purpose.seed)[~taken], return_inverse=True)[1]
        frame = replace(frame, unit=unit, held=np.where(taken, np.nan, frame.held))
        draws = going_on(current, purpose, frame, rows, rounds, {}, replaces)
        draws = replace(draws, passed_over="draw_view" in table)
        before = in_rounds(stored.draws, self.ratings) if stored else None
        draws, rows = with_absent_rows(draws, rows, before, self.table)
        return Chosen(draws, rows, "when rated" if current else "at once")

    def _rows_of(self, purpose: Purpose) -> Ints:
        # Battles with other models tell of these too, through the ratings.
        return np.flatnonzero(self._bare["model"].isin(purpose.models) | purpose.battles)

    def _frame(self, rows: Ints, purpose: Purpose) -> Frame:
        frame = self.table.frame(rows, purpose.models, purpose.show, self.rated)
        return replace(frame, item=_in_order_of(item_codes(self._bare.take(rows)), frame.ids))

    @staticmethod
    def _seeded(purpose: Purpose, frame: Frame, *more: int) -> Purpose:
        # A changed model must not meet yesterday's draws again: it may have been fitted to their labels.
        entropy = [purpose.seed, int(frame.view.sum()), *more]
        # Nor must a second criterion meet the first one's draws, whose ratings serve as its predictions.
        entropy += [] if purpose.criteria[0] == "label" else list(purpose.criteria[0].encode())
        return replace(purpose, seed=int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def _in_order_of(codes: Ints, ids: Hashes) -> Ints:
    """The same groups, numbered in a way that the order of the rows cannot change."""
    codes = renumbered(codes)
    least = np.full(codes.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, codes, ids)
    return np.asarray(np.argsort(np.argsort(least, kind="stable"))[codes])


def _shuffled(frame: Frame, seed: int) -> Ints:
    """By row, its item's place in a random order."""
    return np.asarray(np.random.default_rng(seed).permutation(int(frame.item.max()) + 1)[frame.item])


def _same_scale(one: Goal | None, other: Goal | None) -> bool:
    return (
        not one or not other or (one.bounds, one.higher_is_better) == (other.bounds, other.higher_is_better)
    )


def _facts(purpose: Purpose) -> Purpose:
    """The purpose in a form that is equal to itself after a trip through JSON."""
    options = {name: str(value) for name, value in (purpose.options or {}).items()}
    return replace(purpose, models=list(purpose.models), criteria=list(purpose.criteria), options=options)


def _goals(earlier: Purpose, wanted: Purpose) -> tuple[Goal | None, Goal | None]:
    """The `goal` and the `stop` with which draws go on. A result that was read by bets stays so."""
    first, goal = earlier.goal, wanted.goal
    if first is None:
        if goal:
            notes.info(
                "These models' items are taken in a random order, so the page does not stop by itself."
            )
        return None, None
    if goal is None and len(earlier.models) > 2:
        notes.info("These models are in a race, which goes on until the best is known.")
        return first, None
    goal = goal or Goal(until="width", width=UNREACHABLE_WIDTH * first.span, bounds=first.bounds)
    # The bets were sized and scaled before any label was seen.
    goal = replace(goal, budget=first.budget, bounds=first.bounds, higher_is_better=first.higher_is_better)
    if wanted.goal and (goal.until == first.until or first.until == "width"):
        return goal, None
    if first.until != "width":
        notes.info(
            f"These models' draws began --until {first.until}, and their interval still allows for that."
        )
    return first, goal
