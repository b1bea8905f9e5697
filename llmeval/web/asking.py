"""What the options of `llmeval label` ask of a table."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds
from llmeval.betting.pool.goal import Goal
from llmeval.errors import InputError
from llmeval.labels.criteria import Criterion, name_and_scale, settle_criterion
from llmeval.labels.rating import Show
from llmeval.labels.show import main_text
from llmeval.labels.stored import StoredLabels
from llmeval.labels.views import views_of
from llmeval.rows import ToldApart, find_unit
from llmeval.sampling.series import Parts
from llmeval.scores.codes import item_codes
from llmeval.scores.schema import KNOWN, folded, is_draw_column, is_judge_name
from llmeval.scores.values import numbers_in
from llmeval.stats.options import Alternative, Until
from llmeval.text import counted, listing

notes = logging.getLogger("llmeval")


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The options that decide what is drawn and asked. The project may know those that are None."""

    until: Until | Literal["budget"] | None = None
    budget: int | None = None
    width: float | None = None
    baseline: str | None = None
    candidate: str | None = None
    margin: float = 0.0
    alpha: float = 0.05
    alternative: Alternative = "two-sided"
    higher_is_better: bool | None = None
    bounds: Bounds | None = None
    criteria: Sequence[str] = ()
    show: Show = "response"
    seed: int = 0
    ask: str | None = None
    twice: float = 0.0

    def settled_criteria(self, stored: StoredLabels, label: str, record: bool) -> list[Criterion]:
        """The label and the further criteria, from these options and the project, which may `record` them."""
        if self.bounds is not None and not self.bounds[0] < self.bounds[1]:
            raise InputError("--bounds takes the lowest label and then the highest, as in --bounds 1 5.")
        further = dict(map(name_and_scale, self.criteria))
        names = [folded(name) for name in (label, *further)]
        for name in names[1:]:
            if names.count(name) > 1 or name in KNOWN or is_judge_name(name) or is_draw_column(name):
                raise InputError(
                    f"--criterion {name} names a column that has another use. Choose another name."
                )
        lower = None if self.higher_is_better is None else not self.higher_is_better
        settle = partial(
            settle_criterion, stored.project, on_page=True, record=record, ratings=stored.ratings
        )
        first = settle(label, ask=self.ask, bounds=self.bounds, lower_is_better=lower)
        usual = first.low, first.high
        return [first] + [settle(name, bounds=scale, usual_bounds=usual) for name, scale in further.items()]

    def models(self, table: pd.DataFrame) -> list[str]:
        """All models, or the baseline and the candidate if either is named."""
        sides = table.filter(["model", "opponent"])
        models: list[str] = pd.concat([sides[side] for side in sides]).dropna().unique().tolist()
        if (named := [self.baseline, self.candidate]) == [None, None]:
            return models
        if unknown := [name for name in named if name is not None and name not in models]:
            raise InputError(f"The table has no model {unknown[0]!r}. Its models are {listing(models, 20)}.")
        others = [name for name in models if name not in named]
        if named[0] == named[1] or (None in named and len(others) != 1):
            raise InputError(f"Name the baseline and the candidate. The models are {listing(models, 20)}.")
        return [others[0] if name is None else name for name in named]

    def goal(self, rows: pd.DataFrame, models: Sequence[str], label: Criterion) -> Goal | None:
        """When new draws from these rows would stop. None takes the items in a random order."""
        until = self.until or ("width" if self.width is not None else None)
        if until == "budget" and self.width is not None:
            raise InputError(
                "--until budget does not stop at a width. Remove one of the two; --budget can stay."
            )
        apart = _told_apart(rows, models, self.show)
        obstacle = _obstacle(rows, len(models)) or (apart and apart.reason)
        if apart:
            notes.warning(apart.finding.action)
        if until is None and len(models) == 2 and not holds_battles(rows):
            until = "budget" if obstacle else "verdict"
            if obstacle:
                notes.info(f"The page will not stop at a verdict, since {obstacle}.")
        if until is None or until == "budget":
            return None
        if obstacle:
            raise InputError(
                f"--until {until} cannot be used, since {obstacle}. Use --until budget --budget N."
            )
        shared = {name: getattr(self, name) for name in ("margin", "width", "budget", "alpha", "alternative")}
        goal = Goal(
            until=until, higher_is_better=not label.lower_is_better, bounds=(label.low, label.high), **shared
        )
        goal.require_models(len(models))
        return goal


def holds_battles(table: pd.DataFrame) -> bool:
    return "opponent" in table and bool(table["opponent"].notna().any())


def _told_apart(rows: pd.DataFrame, models: Sequence[str], show: Show) -> ToldApart | None:
    """Equal views that judges tell apart. The pool's loop would take their shared labels at their word."""
    if len(models) < 2:
        return None
    view = views_of(rows, show).codes()
    rows = find_unit(Parts([rows]), rows.columns.tolist()).assign(rows)
    found = (ToldApart.among(rows, pair, view) for pair in combinations(models, 2))
    return next((apart for apart in found if apart.n_items), None)


def _obstacle(rows: pd.DataFrame, n_models: int) -> str | None:
    """Why the pool's loop cannot take these rows."""
    if "weight" in rows and rows["weight"].nunique() > 1:
        return "the rows have weights"
    if holds_battles(rows):
        two = len({*rows["model"], *rows["opponent"]}) == 2 and (rows["model"] != rows["opponent"]).all()
        return None if two else "the rows are not all battles of the same two models"
    item = item_codes(rows)
    answered = np.bincount(np.unique(item * n_models + rows["model"].factorize()[0]) // n_models)
    lacking = int(np.count_nonzero(answered < n_models))
    return f"some model has no row for {counted(lacking, 'item')}" if lacking else None


def require_responses(table: pd.DataFrame, show: Show) -> None:
    if "response" not in table and main_text(show) == "response":
        raise InputError("The table has no column 'response' to show. Name it with --response-column.")
    if holds_battles(table) and "opponent_response" not in table:
        raise InputError("The table holds battles, but no column 'opponent_response' to show. Add it.")


def require_scales(table: pd.DataFrame, criteria: Sequence[Criterion]) -> None:
    """Refuse scales that the table's labels, or its battles, do not fit."""
    for number, criterion in enumerate(criteria):
        name, low, high = criterion.name, criterion.low, criterion.high
        if "opponent_response" in table and (low, high) != (0, 1):
            raise InputError(f"A battle is won, lost or tied, so {name} can have no other scale. Remove it.")
        if "opponent_response" in table and criterion.lower_is_better:
            raise InputError("In a battle, the better response gets the 1. Remove --lower-is-better.")
        column = name if number else "label"
        values = np.r_[numbers_in(table, column), numbers_in(table, f"known_{column}")]
        if (outside := values[(values < low) | (values > high)]).size:
            raise InputError(
                f"The table has a {name} of {outside[0]:g}, and the page would ask for {low:g} to "
                f"{high:g}. Give the scale, as in --bounds 1 5."
            )
