"""What the labeling page reads of an experiment. A step's rows that share a view are known by the first."""

import json
from collections import defaultdict
from collections.abc import Collection

from llmeval.labels.rating import current
from llmeval.online import reuse
from llmeval.online.ledger import Ledger, Lengths
from llmeval.online.requests import LabelRequest, in_blind_order, requests_for
from llmeval.scores.transcripts import attached_columns


class Worklist:
    """Each call reads the store afresh, since sheets and other programs may answer requests too."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._store = ledger, ledger.store

    def changes(self) -> int:
        """A number that grows with every draw and every rating."""
        with self._store.reading() as db:
            lengths = Lengths.of(db)
        return lengths.draws + lengths.labels

    def can_draw(self) -> bool:
        with self._store.reading() as db:
            now = self._ledger.snapshot(db)
            return bool(now.steps_left and now.blocks_ready)

    def waiting_steps(self) -> list[int]:
        with self._store.reading() as db:
            return reuse.waiting_steps(db)

    def views_by_step(self, after: int) -> dict[int, list[int]]:
        """The views of each step `after` this one, in an order that gives no model away."""
        query = """SELECT min(row), step FROM requests JOIN steps ON steps.id = step
            WHERE step > ? AND NOT written_off AND NOT failed GROUP BY step, view"""
        with self._store.reading() as db:
            step_of = dict(db.execute(query, [after]))
        found = defaultdict(list)
        for row in in_blind_order([(step, row) for row, step in step_of.items()]):
            found[step_of[row]].append(row)
        return found

    def first_of_view(self, row: int) -> int:
        """The first row of this one's step that has the same view."""
        query = """SELECT min(same.row) FROM requests own JOIN requests same USING (step, view)
            WHERE own.row = ?"""
        with self._store.reading() as db:
            return int(db.execute(query, [row]).fetchone()[0])

    def request(self, row: int) -> LabelRequest:
        with self._store.reading() as db:
            return requests_for(db, self._ledger.settings, [row])[0]

    def attached_beside(self, row: int) -> list[str]:
        """The columns of transcripts and contexts that any row of this one's step has."""
        query = "SELECT same.row FROM requests own JOIN requests same USING (step) WHERE own.row = ?"
        with self._store.reading() as db:
            rows = [other for (other,) in db.execute(query, [row])]
            requests = requests_for(db, self._ledger.settings, rows)
        return attached_columns(name for request in requests for name in request.texts)

    def marks(self, rows: Collection[int], rater: str) -> dict[int, dict[str, bool]]:
        """By row that can still count, who has seen its view, and whether their rating counts for the row.

        A step that waits is taken to be this `rater`'s.
        """
        with self._store.reading() as db:
            query = "SELECT step FROM requests WHERE row IN (SELECT value FROM json_each(?))"
            known = reuse.RatedSteps(db, {step for (step,) in db.execute(query, [json.dumps(list(rows))])})
        found = {}
        for step in known.steps:
            counting = known.counting(step, rater if known.lacking(step, step.rater) else step.rater)
            for row, view in step.views.items():
                given = current(entry.as_rating(view) for entry in counting[row])
                found[row] = dict.fromkeys((entry.rater for entry in known.logs[view]), False)
                found[row] |= {rating.rater: True for rating in given if rating.value is not None}
        return found
