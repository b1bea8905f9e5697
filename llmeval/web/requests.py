"""An experiment's requests, as work for the labeling page."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from llmeval.checks.sequential.evidence import label_bounds
from llmeval.labels.criteria import Criterion
from llmeval.labels.sessions.session import Marks, Progress
from llmeval.online import ratings
from llmeval.online.experiment import ABTest
from llmeval.online.ledger import COUNTING, Ledger
from llmeval.online.requests import LabelRequest, in_blind_order, requests_for
from llmeval.online.status import Status
from llmeval.online.store import last_id
from llmeval.scores.values import cell_text

# Traffic alone can settle an experiment or reopen it, as through a guardrail.
_RECHECK_SECONDS = 10


class RequestWork:
    """An item is one step of the experiment. Its rows that read the same are one view, named by the first.

    Sheets and other programs may answer requests too, so all is read from the store. `budget` is the most
    items that the experiment is to have drawn in all.
    """

    def __init__(self, ledger: Ledger, budget: int | None = None) -> None:
        self.ledger, self.test, self._budget = ledger, ABTest._over(ledger), budget
        self.criteria = [Criterion("label", *label_bounds(ledger.design))]
        self._rows: dict[int, list[int]] = {}
        self._view_of: dict[int, int] = {}
        self._settled, self._as_of = False, (-1, 0.0)

    def statuses(self) -> list[Status]:
        return [self.test.status(name, path=False) for name in self.ledger.design.candidates]

    def items(self, after: int) -> dict[int, list[int]]:
        with self.ledger.store.reading() as db:
            rows = in_blind_order(db.execute(f"SELECT step, row {COUNTING} AND step > ?", [after]).fetchall())
            requests = requests_for(db, self.ledger.design, rows)
        steps: dict[int, dict[object, int]] = defaultdict(dict)
        for it in requests:
            shown = _shown(it)
            view = steps[it.step].setdefault((*shown.items(),) if "response" in shown else it.id, it.id)
            if it.id not in self._view_of:
                self._view_of[it.id] = view
                self._rows.setdefault(view, []).append(it.id)
        return {step: list(views.values()) for step, views in steps.items()}

    def draw(self, count: int = 1) -> bool:
        with self.ledger.store.reading() as db:
            drawn, now = last_id(db, "steps"), self.ledger.snapshot(db)
            count = min(count, self._budget - drawn) if self._budget else count
            if count < 1 or not now.steps_left or not now.blocks_ready:
                return False
        self.ledger.request(count)
        with self.ledger.store.reading() as db:
            return last_id(db, "steps") > drawn

    def marks(self, views: Collection[int]) -> dict[int, Marks]:
        with self.ledger.store.reading() as db:
            off = {
                row
                for (row,) in db.execute(
                    "SELECT row FROM requests JOIN steps ON steps.id = step WHERE written_off"
                )
            }
            entries = ratings.entries_of(db, [row for view in views for row in self._rows[view]])
        found: dict[int, Marks] = {}
        for view in set(views) - off:
            by_row = [
                {it.rater: it.kind != "skip" for it in entries[row] if it.kind != "unrequested"}
                for row in self._rows[view]
            ]
            found[view] = min(by_row, key=lambda marks: sum(marks.values()))
        return found

    def texts(self, view: int) -> dict[str, str]:
        with self.ledger.store.reading() as db:
            return _shown(requests_for(db, self.ledger.design, [view])[0])

    def save(self, view: int, rater: str, values: Sequence[float] | None, comment: str) -> None:
        with self.ledger.store.writing():
            for row in self._rows[view]:
                if values is None:
                    self.test.skip(row, rater, comment=comment)
                else:
                    self.test.rate(row, values[0], rater, comment=comment)

    def last(self, rater: str) -> int | None:
        with self.ledger.store.reading() as db:
            return self._view_of.get(ratings.last_of(db, rater) or 0)

    def undo(self, rater: str) -> None:
        with self.ledger.store.writing():
            view = self.last(rater)
            for _ in self._rows.get(view or 0, ()):
                if self.last(rater) == view:
                    self.ledger.undo(rater)

    def progress(self) -> Progress:
        with self.ledger.store.reading() as db:
            drawn, logged = last_id(db, "steps"), last_id(db, "labels")
            (waiting,) = db.execute(f"SELECT count(DISTINCT step) {COUNTING} AND label IS NULL").fetchone()
        if (now := (logged, time.monotonic() // _RECHECK_SECONDS)) != self._as_of:
            self._settled, self._as_of = all(map(_needs_no_labels, self.statuses())), now
        most = min(filter(None, (self._budget, self.ledger.design.most_steps)), default=None)
        spent = most is not None and drawn >= most and not waiting
        return Progress(drawn - waiting, most, "budget" if spent else "reached" if self._settled else None)


def _needs_no_labels(status: Status) -> bool:
    return status.verdict != "inconclusive" or status.next_step == "roll back"


def _shown(request: LabelRequest) -> dict[str, str]:
    texts = {name: text for name, it in request.texts.items() if (text := cell_text(it))}
    if prompt := texts.pop("prompt", None):
        texts.setdefault("question", prompt)
    return texts
