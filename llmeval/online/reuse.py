"""Answer drawn rows from the ratings of their views, with the same rater on every side of a step.

A step compares one response of each model. If a lenient rater's label stood for the baseline and a strict
one's for the candidate, the raters would pass for a difference between the models. So each step has a rater,
and takes only that person's ratings of its views. It is whoever is rating while the step waits, and not
whoever happens to know its views, since which views are known depends on the responses.

A step is `fresh` if none of its views was drawn before. It is then offered whole, and each of its rows also
takes the ratings that anyone gave that very row.
"""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

from llmeval.online import ratings
from llmeval.online.ratings import Entry, has_skipped, label_from

_AMONG = "IN (SELECT value FROM json_each(?))"
WAITING = "FROM requests JOIN steps ON steps.id = step WHERE label IS NULL AND NOT failed AND NOT written_off"


class Need(NamedTuple):
    """A row whose view needs a rating."""

    step: int
    row: int
    view: int


@dataclass(frozen=True)
class StepViews:
    """A step's `rater`, and the view of each of its rows that has a response, in the order drawn."""

    id: int
    rater: str | None
    fresh: bool
    views: dict[int, int]


class RatedSteps:
    """Some steps, with all that was said about their views."""

    def __init__(self, db: sqlite3.Connection, steps: Iterable[int]) -> None:
        query = f"""SELECT step, rater, fresh, row, view FROM requests JOIN steps ON steps.id = step
            WHERE step {_AMONG} AND NOT failed AND NOT written_off ORDER BY requests.id"""
        records = db.execute(query, [json.dumps(list(steps))])
        self.steps = [
            StepViews(step, rater, fresh, {row: view for *_, row, view in rows})
            for (step, rater, fresh), rows in groupby(records, itemgetter(0, 1, 2))
        ]
        self.logs = ratings.logs_of(db, {view for step in self.steps for view in step.views.values()})
        query = f"SELECT row, draw FROM requests JOIN steps ON steps.id = step WHERE row {_AMONG}"
        rated = [entry.row for log in self.logs.values() for entry in log]
        self._draw_of: dict[int, int] = dict(db.execute(query, [json.dumps(rated)]))

    def counting(self, step: StepViews, rater: str | None) -> dict[int, list[Entry]]:
        """By row, the entries that give its label if `rater` is the step's. An adjudication always counts."""
        logs = {row: self.logs[view] for row, view in step.views.items()}
        direct = {row: {entry.person for entry in log if entry.row in logs} for row, log in logs.items()}
        if step.fresh and all(entry.row in logs for log in logs.values() for entry in log):
            return logs
        beside = set[str]().union(*direct.values(), *(self._beside(rater, log) for log in logs.values()))
        whole = {person for person in (rater, *beside) if all(_answers(log, person) for log in logs.values())}
        borrows = any(_answers(log, rater) and not direct[row] for row, log in logs.items())
        if step.fresh and not borrows:
            return {row: _given_by(log, whole | direct[row]) for row, log in logs.items()}
        return {row: _given_by(log, whole or {rater}) for row, log in logs.items()}

    def _beside(self, rater: str | None, log: Sequence[Entry]) -> set[str]:
        """Those who rated a view for the same draw as the rater did, and so gave a second opinion."""
        draws = {self._draw_of[entry.row] for entry in log if entry.person == rater}
        return {entry.person for entry in log if self._draw_of[entry.row] in draws}

    def lacking(self, step: StepViews, rater: str | None) -> list[int]:
        """The step's rows that would still have no label if `rater` were its rater."""
        return [row for row, entries in self.counting(step, rater).items() if math.isnan(label_from(entries))]


def _given_by(log: Sequence[Entry], people: Collection[str | None]) -> list[Entry]:
    """The entries of these people, and any adjudication."""
    return [entry for entry in log if entry.person in people or entry.kind == "overrule"]


def _answers(log: Sequence[Entry], person: str | None) -> bool:
    """Whether a view has a label as far as this person is concerned."""
    return not math.isnan(label_from(_given_by(log, [person])))


def update_labels(db: sqlite3.Connection, steps: Iterable[int]) -> None:
    """Work out these steps' labels again, and what they were before any correction."""
    known, updates = RatedSteps(db, steps), []
    for step in known.steps:
        for row, entries in known.counting(step, step.rater).items():
            label = label_from(entries)
            first = [entry for entry in entries if entry.kind == "answer"]
            # SQLite stores NaN as NULL.
            updates.append((label, label if len(first) == len(entries) else label_from(first), row))
    db.executemany("UPDATE requests SET label = ?, uncorrected = ? WHERE row = ?", updates)


def waiting_steps(db: sqlite3.Connection) -> list[int]:
    return [step for (step,) in db.execute(f"SELECT DISTINCT step {WAITING} ORDER BY step")]


def append(db: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    """Log the entries, give the waiting steps to their rater, and bring the labels up to date."""
    by_person: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_person[entry.person].append(entry)
    for person, own in by_person.items():
        ratings.insert(db, own)
        db.executemany(
            "UPDATE steps SET written_off = 1 WHERE id = (SELECT step FROM requests WHERE row = ?)",
            [(entry.row,) for entry in own if entry.kind == "write-off"],
        )
        rows = [entry.row for entry in own if entry.kind not in ("write-off", "unrequested")]
        query = (
            f"SELECT DISTINCT step FROM requests WHERE view IN (SELECT view FROM requests WHERE row {_AMONG})"
        )
        changed = {step for (step,) in db.execute(query, [json.dumps(rows)])}
        if {"answer", "correction", "skip", "turn"} & set(map(attrgetter("kind"), own)):
            changed |= _take_over(db, person, changed)
        update_labels(db, changed)


def _take_over(db: sqlite3.Connection, person: str, reached: Collection[int]) -> set[int]:
    """Make this person the rater of the waiting steps, and return those that had another.

    `reached` are the steps that hold a view which they have just rated. If one of those waits in a draw
    whose rater was only presumed, the steps of that draw that were answered at once become theirs too.
    """
    db.execute("UPDATE steps SET presumed = 0 WHERE presumed AND rater = ?", [person])
    query = f"""UPDATE steps SET rater = ?1, presumed = 0 WHERE rater IS NOT ?1 AND id IN (
        SELECT step {WAITING} AND (NOT fresh OR step IN (SELECT value FROM json_each(?2)))
        UNION SELECT id FROM steps WHERE presumed AND draw IN (
            SELECT draw {WAITING} AND step IN (SELECT value FROM json_each(?2))
        )) RETURNING id"""
    return {step for (step,) in db.execute(query, [person, json.dumps(list(reached))])}


def could_answer_at_once(db: sqlite3.Connection, rater: str) -> int | None:
    """A row of a waiting step whose views this rater has all rated, if there is one."""
    query = f"SELECT DISTINCT step {WAITING} AND NOT fresh AND rater IS NOT ?"
    known = RatedSteps(db, [step for (step,) in db.execute(query, [rater])])
    return next((min(step.views) for step in known.steps if not known.lacking(step, rater)), None)


def to_rate(db: sqlite3.Connection, steps: Iterable[int], rater: str | None) -> list[Need]:
    """Where each view is first wanted, in the order drawn, less those that the `rater` skipped.

    These are the views that the steps need from that rater or, without a name, from their present raters.
    """
    known, first = RatedSteps(db, steps), dict[int, Need]()
    for step in known.steps:
        for row in known.lacking(step, rater or step.rater):
            view = step.views[row]
            if rater is None or not has_skipped(known.logs[view], rater):
                first.setdefault(view, Need(step.id, row, view))
    return list(first.values())
