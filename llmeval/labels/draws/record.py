"""All that was drawn for one purpose, by `select` or by the labeling page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.record import OF_EACH_MODEL, Start
from llmeval.labels.rating import Show
from llmeval.labels.rounds import Rounds
from llmeval.labels.views import Hashes

Kind = Literal["estimate", "compare"]


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What the labels are for. `models` are named as they were at the time, a baseline first.

    The first of the `criteria` decides what is drawn. With a `goal`, units are drawn one at a time until it
    is reached, and the result is read by it. `stop` takes its place for when to stop, if a later command
    asked for another kind of goal. The goal's budget sizes the bets and never changes, while `budget` may.
    `options` are the page's own, for when it is started again, and None if `select` drew last.
    """

    kind: Kind
    models: Sequence[str]
    criteria: Sequence[str] = ("label",)
    show: Show = "response"
    battles: bool = False
    goal: Goal | None = None
    stop: Goal | None = None
    budget: int | None = None
    seed: int = 0
    options: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The rows that could be drawn, as they were when the drawing began.

    A row is known by the hashes of its `ids`, without the model's name, and of its `view`. So it is found in
    any file, order or naming. `model` indexes the purpose's models. The page numbers each `item`, and draws
    the rows of one `unit` together; a row whose unit is -1 takes no part in that.

    `had` marks the rows that had a label already. `held` is a label that was known and that no rating gave,
    or NaN. `scores` are the judges' by name, which later edits to the table cannot change.
    """

    ids: Hashes
    view: Hashes
    swapped: Bools
    seen: Bools
    failed: Bools
    model: Ints
    item: Ints
    unit: Ints
    had: Bools
    held: Floats
    scores: Mapping[str, Floats]

    def __len__(self) -> int:
        return len(self.ids)

    def arrays(self) -> dict[str, Any]:
        """Every field but the scores."""
        return {part.name: getattr(self, part.name) for part in fields(self) if part.name != "scores"}

    def take(self, rows: Ints) -> "Frame":
        scores = {name: values[rows] for name, values in self.scores.items()}
        return Frame(**{name: values[rows] for name, values in self.arrays().items()}, scores=scores)

    def followed_by(self, other: "Frame") -> "Frame":
        arrays = {name: np.r_[values, getattr(other, name)] for name, values in self.arrays().items()}
        scores = {
            name: np.concatenate(
                [part.scores.get(name, np.full(len(part), np.nan)) for part in (self, other)]
            )
            for name in sorted({*self.scores, *other.scores})
        }
        return Frame(**arrays, scores=scores)


@dataclass(frozen=True, kw_only=True)
class Draws:
    """The `rounds` of a chosen size so far, and then the units that the page has `drawn` one at a time.

    An entry of `drawn` has the `unit`, and with a goal all that its bet fixed before the label was seen.
    Whether a drawn row is open, labeled or skipped follows from the ratings, and is not stored twice.
    `earlier` names, by row, the raters who had rated it before a round drew it. `unit_columns` has a
    fingerprint of each column that could have named the units.

    `version` rises with each round or change of purpose. `replaces` has the ids of draws that these take the
    place of. Draws from a store of ratings have the `start` of their pool, since those counted known labels
    without drawing them.
    """

    id: str
    purpose: Purpose
    frame: Frame
    rounds: Rounds | None = None
    earlier: Mapping[int, Sequence[str]] = field(default_factory=dict)
    passed_over: bool = False
    drawn: Sequence[Mapping[str, Any]] = ()
    unit_columns: Mapping[str, int] = field(default_factory=dict)
    version: int = 1
    started: float = 0.0
    replaces: Sequence[str] = ()
    start: Mapping[str, Any] | None = None

    def swapped(self) -> "Draws":
        """The same draws for two models, with the other one as the baseline."""
        drawn = [
            {name: value[::-1] if name in OF_EACH_MODEL else value for name, value in entry.items()}
            for entry in self.drawn
        ]
        start = self.start and {**self.start, "start": vars(Start(**self.start["start"]).of_models([1, 0]))}
        purpose = replace(self.purpose, models=list(self.purpose.models)[::-1])
        frame = replace(self.frame, model=1 - self.frame.model)
        return replace(self, purpose=purpose, frame=frame, drawn=drawn, start=start)
