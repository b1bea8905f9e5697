"""An experiment's requests, as work for the labeling page."""

import math
import time
from collections.abc import Collection, Sequence

from llmeval.checks.sequential.evidence import label_bounds
from llmeval.labels.criteria import Criterion
from llmeval.labels.sessions.session import Marks, Progress
from llmeval.online.experiment import ABTest
from llmeval.online.ledger import Ledger
from llmeval.online.requests import LabelRequest
from llmeval.online.status import Status
from llmeval.online.worklist import Worklist
from llmeval.scores.values import cell_text
from llmeval.web.desk import Desk, Offer

# Traffic alone can decide an experiment or reopen it, as through a guardrail.
_RECHECK_SECONDS = 10
# One call draws at most so many steps that need no rating, which takes about a second.
_MOST_ANSWERED_AT_ONCE = 2000


class RequestWork:
    """An item is one step of the experiment. Its rows that read the same are one view, named by the first.

    Sheets and other programs may answer requests too, so all is read from the store. `budget` is the most
    items that the experiment is to have drawn in all.
    """

    def __init__(self, ledger: Ledger, budget: int | None = None) -> None:
        self.ledger, self.test, self.worklist = ledger, ABTest._over(ledger), Worklist(ledger)
        self.criteria = [Criterion("label", *label_bounds(ledger.settings))]
        self._budget, self._decided, self._as_of = budget, False, (-1, 0.0)
        self._rater, self._drawn_for_rater = "", 0

    def statuses(self) -> list[Status]:
        return [self.test.status(name, path=False) for name in self.ledger.settings.candidates]

    def serve(self, rater: str) -> None:
        """Let `draw` and `marks` be for this rater, since each step needs one person's ratings."""
        self._rater, self._drawn_for_rater = rater, 0
        self.ledger.take_turn(rater)

    def items(self, after: int) -> dict[int, list[int]]:
        return self.worklist.views_by_step(after)

    def draw(self) -> bool:
        """A caller who asks again has found nothing to rate, so each draw is larger than the last."""
        drawn = self._draw(1, self._rater, self._drawn_for_rater)
        self._drawn_for_rater += drawn
        return drawn > 0

    def open_requests(self, rater: str, n: int) -> list[LabelRequest]:
        """The rater's first `n` requests. More are drawn only if fewer are open."""
        with self.ledger.store.writing():
            self.ledger.take_turn(rater)
            so_far = 0
            while (lacking := n - len(self.ledger.pending(rater))) > 0:
                if not (drawn := self._draw(math.ceil(lacking / len(self.test.design.arms)), rater, so_far)):
                    break
                so_far += drawn
            return self.test.queue(rater, n)

    def _draw(self, count: int, rater: str, so_far: int) -> int:
        """Draw `count` steps, or more if `so_far` were drawn without finding enough to rate. Counts them."""
        if so_far >= _MOST_ANSWERED_AT_ONCE or (so_far > count and self._is_decided()):
            return 0
        before, count = self.ledger.n_steps(), max(count, so_far // 4)
        count = min(count, self._budget - before) if self._budget else count
        if count > 0 and self.worklist.can_draw():
            self.ledger.request(count, rater or None)
        return self.ledger.n_steps() - before

    def marks(self, views: Collection[int]) -> dict[int, Marks]:
        return dict(self.worklist.marks(views, self._rater))

    def texts(self, view: int) -> dict[str, str]:
        cells = self.worklist.request(view).texts
        texts = dict.fromkeys(self.worklist.attached_beside(view), "")
        texts |= {name: text for name, cell in cells.items() if (text := cell_text(cell))}
        if prompt := texts.pop("prompt", None):
            texts.setdefault("question", prompt)
        return texts

    def save(self, view: int, rater: str, values: Sequence[float] | None, comment: str) -> None:
        if values is None:
            self.test.skip(view, rater, comment=comment)
        else:
            self.test.rate(view, values[0], rater, comment=comment)

    def last(self, rater: str) -> int | None:
        row = self.ledger.last_rated_row(rater)
        return None if row is None else self.worklist.first_of_view(row)

    def undo(self, rater: str) -> None:
        self.ledger.undo(rater)

    def _is_decided(self) -> bool:
        if (now := (self.worklist.changes(), time.monotonic() // _RECHECK_SECONDS)) != self._as_of:
            self._decided, self._as_of = all(map(_needs_no_labels, self.statuses())), now
        return self._decided

    def progress(self) -> Progress:
        with self.ledger.store.reading():
            drawn, waiting = self.ledger.n_steps(), len(self.worklist.waiting_steps())
        most = min(filter(None, (self._budget, self.ledger.settings.most_steps)), default=None)
        if most is not None and drawn >= most and not waiting:
            return Progress(drawn, most, "budget")
        return Progress(drawn - waiting, most, "reached" if self._is_decided() else None)


class RequestDesk(Desk):
    """The desk of an experiment, where what a step still needs depends on who asks."""

    work: RequestWork

    def offer(self, rater: str) -> Offer:
        with self.lock:
            self.work.serve(rater)
            self._take_new_items()
            # A rating that was taken back reopens every step that it had answered.
            self._open.update(self._items.keys() & set(self.work.worklist.waiting_steps()))
            return super().offer(rater)


def _needs_no_labels(status: Status) -> bool:
    return status.verdict != "inconclusive" or status.next_step == "roll back" or status.unseen_difference
