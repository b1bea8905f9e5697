"""A session that draws through `betting.pool`, as a run does, and stops when the answer is known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.labels.draws.carried import MIRROR, UNIT, fingerprints
from llmeval.labels.draws.question import other_side
from llmeval.labels.draws.record import Draws, Frame
from llmeval.labels.rounds import Rounds
from llmeval.labels.sessions.answers import Answers
from llmeval.labels.sessions.session import Progress, Session
from llmeval.scores.schema import DRAW_VIEW
from llmeval.scores.stopped import DRAW, unit_values, with_draws


def with_both_sides(frame: Frame) -> Frame:
    """Battles between two models as the rows of a pair: each is one model's win, and the other's loss."""
    scores = {name: other_side(values) for name, values in frame.scores.items()}
    turned = replace(frame, model=1 - frame.model, swapped=~frame.swapped, held=1 - frame.held, scores=scores)
    return frame.followed_by(turned)


def pool_of(frame: Frame, goal: Goal, n_models: int, known: Floats | None = None, **more: Any) -> Pool:
    """The pool of a frame's units. Those on which two models show the same views are never drawn."""
    shape = int(frame.unit.max()) + 1, n_models
    sums = np.zeros(shape, np.uint64)
    odd = (4 * frame.item + 2 * frame.swapped + 1).astype(np.uint64)
    np.add.at(sums.reshape(-1), frame.unit * n_models + frame.model, frame.view * odd)
    # A failed request equals nothing.
    same = (sums[:, 0] == sums[:, -1]) & (np.bincount(frame.unit, frame.failed) == 0)
    known = np.full(shape, np.nan) if known is None else known
    weights = np.bincount(frame.unit[np.unique(frame.item, return_index=True)[1]])
    return Pool(goal, known, weights=weights, same=same & np.isnan(known).all(axis=1), **more)


class StoppingSession(Session):
    """Every model has rows for every item. A unit counts as soon as each of its items is answered.

    If a second rating or an undo changes a value that has been counted, all the draws are counted again.
    Only a `live` session can draw well, since the others do not work out the predictions.
    """

    def __init__(self, draws: Draws, answers: Answers, goal: Goal, live: bool) -> None:
        super().__init__(draws, answers)
        self._goal, self._live, self._n_models = goal, live, len(draws.purpose.models)
        self._count_afresh()

    @cached_property
    def _predictors(self) -> dict[str, Floats]:
        """A guess at each value, and every judge's score and known label of every model."""
        frame, (least, most) = self.frame, self._goal.bounds
        scores = pd.DataFrame(dict(frame.scores), range(len(frame)))
        for name in scores:
            if not scores[name].dropna().between(least, most).all():
                scores[name] = least + (most - least) * scores[name].rank(pct=True)
        known = pd.Series(self.answers.known_before(self.draws.started or np.inf))
        guess = known.fillna(scores.mean(axis=1).astype(float))
        if guess.isna().all():
            return {}
        cell, n_units = frame.unit * self._n_models + frame.model, int(frame.unit.max()) + 1
        features = pd.concat([scores, known], axis=1).groupby(cell).mean()
        return {
            "guess": guess.groupby(cell).mean().to_numpy().reshape(n_units, -1),
            "features": features.to_numpy(float).reshape(n_units, -1),
        }

    def _count_afresh(self) -> None:
        draws, purpose = self.draws, self.draws.purpose
        stop = purpose.stop or self._goal
        heading = draws.start or pool_of(self.frame, stop, self._n_models).record()[0]
        predictors = self._predictors if self._live else {}
        record = [heading, *draws.drawn]
        self.pool = pool_of(self.frame, stop, self._n_models, seed=purpose.seed, record=record, **predictors)
        answer = self.pool.answer
        answer.limit = min(purpose.budget or answer.start.open_units, answer.start.open_units)
        self._given: dict[int, Floats] = {}
        self._take_draws(self.pool.outstanding)

    def _take_draws(self, units: Ints) -> None:
        for unit, wanted in zip(units.tolist(), self.pool.wanted(units), strict=True):
            if unit not in self._items:
                rows = self._of_unit[unit]
                self._add_unit(unit, rows[wanted[self.frame.model[rows]]])
        self._recount(units.tolist())

    def _ends(self, units: Sequence[int]) -> Floats:
        """By unit, the least and the most that each model's value can be."""
        parts = [self._of_unit[unit] for unit in units]
        rows, place = np.concatenate(parts), np.repeat(np.arange(len(units)), list(map(len, parts)))
        cell, shape = place * self._n_models + self.frame.model[rows], (len(units), self._n_models)
        item, labels = self.frame.item[rows], self._labels[rows]
        return np.stack([unit_values(cell, item, labels, shape, end) for end in self._goal.bounds], 1)

    def _recount(self, units: Sequence[int]) -> None:
        answered = [unit for unit in units if unit not in self._waiting]
        now = dict(zip(answered, self._ends(answered), strict=True)) if answered else {}
        counted = [unit for unit in units if unit in self._given]
        if any(not np.array_equal(self._given[unit], now.get(unit, ())) for unit in counted):
            self._count_afresh()
        elif new := {unit: ends for unit, ends in now.items() if unit not in self._given}:
            self._given |= new
            ends = np.array(list(new.values()))
            self.pool.give(list(new), ends[:, 0], ends[:, 1])

    def _draw_one(self) -> bool:
        units = self.pool.draw()
        self._note_drawn(self.pool.record(since=len(self.draws.drawn) + 1))
        self._take_draws(units)
        return bool(len(units))

    def progress(self) -> Progress:
        answer = self.pool.answer
        done = min(len(self.pool.draws) - len(self._waiting), answer.limit)
        return Progress(done, answer.limit, answer.ending)

    def record(self) -> tuple[pd.DataFrame, Bools] | None:
        frame, answer, size = self.frame, self.pool.answer, len(self.draws.frame)
        if answer.ending is None and not answer.tally.count:
            return None
        settled = np.isin(frame.unit, self.pool.closed_units)
        # Only draws from a store of ratings settled a unit for its known labels.
        tied = settled & (np.isnan(frame.held) | (self.draws.start is None))
        counted = np.isin(frame.unit, self.pool.draws["unit"][: answer.tally.count]) | settled & ~tied
        if answer.ending == "exhausted":
            cells = Rounds.none(len(frame)).followed_by(counted, counted.astype(float), tied).frame()
        else:
            models = list(self.draws.purpose.models)
            rows = pd.DataFrame({"model": np.array(models, object)[frame.model]})
            cells = with_draws(rows, frame.unit, models, self.pool, self.answers.criteria[0], goal=self._goal)
            cells = cells.drop(columns="model").assign(**{UNIT: frame.unit})
            if tied.any():
                cells["label_prob"] = np.where(tied, 0, np.nan)
            if len(frame) > size:
                cells[MIRROR] = cells[DRAW].shift(-size)
        if tied.any():
            # Those from a store of ratings passed over equal responses, whatever their contexts.
            cells[DRAW_VIEW] = fingerprints(frame.view * ~(tied & (self.draws.start is not None)))
        return cells[:size], counted[:size]
