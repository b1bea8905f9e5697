"""Hand out views to several raters at once, so that none is lost, and none is rated more often than asked."""

import hashlib
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from llmeval.errors import InputError
from llmeval.labels.criteria import Criterion
from llmeval.labels.sessions.session import Marks, Progress

# A rater who has not answered for so long has left, and the item goes to whoever asks next.
LEASE_SECONDS = 300
# Labels count in the order drawn, so one held item stalls the answer. It is given to someone else once
# every rater has had this many later items.
_OVERTAKEN_BY = 10


class Work(Protocol):
    """The views of a table or of an experiment that wait for ratings. A view is known by a number."""

    @property
    def criteria(self) -> Sequence[Criterion]: ...

    def items(self, after: int) -> Mapping[int, Sequence[int]]:
        """The views of each drawn item whose number is above `after`. Numbers rise from 1."""

    def draw(self) -> bool:
        """Draw another item, if there is one to draw."""

    def marks(self, views: Collection[int]) -> Mapping[int, Marks]:
        """Who has rated or skipped each view. One that can no longer count is left out."""

    def texts(self, view: int) -> Mapping[str, str]:
        """Whichever of question, reference, response and opponent_response it has, as they are shown."""

    def save(self, view: int, rater: str, values: Sequence[float] | None, comment: str) -> None:
        """Put a value for each criterion, or a skip, on disk. Saving the same again changes nothing."""

    def last(self, rater: str) -> int | None:
        """The view that `undo` would take back."""

    def undo(self, rater: str) -> None: ...

    def progress(self) -> Progress: ...


class _Lease(NamedTuple):
    number: int
    since: float
    newest: int  # The number of the last item that had been drawn then.


@dataclass(frozen=True)
class Offer:
    """What a rater sees next. Without a `view`, the work is over or has nothing for this rater just now."""

    view: str | None
    texts: Mapping[str, str]
    last: str | None
    progress: Progress


class Desk:
    """A rater gets whole items, in the order drawn. The share `twice` of them goes to a second rater.

    Only the leases are not on disk, so after a restart every unanswered view is simply free again.
    """

    def __init__(self, work: Work, twice: float = 0.0, clock: Callable[[], float] = time.monotonic) -> None:
        if not 0 <= twice <= 1:
            raise InputError(f"--twice is a share from 0 to 1, such as 0.1, not {twice:g}.")
        self.work, self._twice, self._clock = work, twice, clock
        self.lock = threading.RLock()
        self._items: dict[int, Sequence[int]] = {}
        self._open: set[int] = set()
        self._views: dict[str, int] = {}
        self._leases: dict[str, _Lease] = {}
        self._newest = 0

    def offer(self, rater: str) -> Offer:
        with self.lock:
            view = self._next_view(rater)
            return self._offer_of(view, rater)

    def rate(self, rater: str, view: str, values: Sequence[float] | None, comment: str = "") -> Offer:
        """Store a rating, or a skip if there are no `values`, and offer the next view."""
        criteria = self.work.criteria
        if values is not None and len(values) != len(criteria):
            raise InputError(
                f"Give a value for each of: {', '.join(criterion.name for criterion in criteria)}."
            )
        for criterion, value in zip(criteria, values or (), strict=False):
            criterion.check(value)
        with self.lock:
            self._take_new_items()
            if view not in self._views:
                raise InputError("This view is not among those that were drawn. Reload the page.")
            self.work.save(self._views[view], rater, values, comment)
            number = self._reopen(self._views[view])
            if rater not in self._leases:  # After a restart, a rater goes on with the item that they began.
                self._lease(rater, number)
            return self.offer(rater)

    def undo(self, rater: str, view: str) -> Offer:
        """Take back the rater's last answer, if it is still that for `view`, and show that view again."""
        with self.lock:
            self._take_new_items()
            last = self.work.last(rater)
            if last is None or self._views.get(view) != last:
                return self.offer(rater)
            self.work.undo(rater)
            self._lease(rater, self._reopen(last))
            return self._offer_of(last, rater)

    def leave(self, rater: str) -> None:
        with self.lock:
            self._leases.pop(rater, None)

    def active_raters(self) -> list[str]:
        return sorted(
            name for name, lease in self._leases.items() if self._clock() - lease.since < LEASE_SECONDS
        )

    def _offer_of(self, view: int | None, rater: str) -> Offer:
        last = self.work.last(rater)
        shown, before = (None if known is None else _blind(known) for known in (view, last))
        return Offer(shown, {} if view is None else self.work.texts(view), before, self.work.progress())

    def _take_new_items(self) -> None:
        for number, views in self.work.items(self._newest).items():
            self._items[number], self._newest = views, number
            self._open.add(number)
            self._views |= {_blind(view): view for view in views}

    def _reopen(self, view: int) -> int:
        numbers = [number for number, views in self._items.items() if view in views]
        self._open.update(numbers)
        return numbers[0]

    def _lease(self, rater: str, number: int) -> None:
        self._leases[rater] = _Lease(number, self._clock(), self._newest)

    def _next_view(self, rater: str) -> int | None:
        self._take_new_items()
        own = self._leases.pop(rater, None)
        if self.work.progress().ending == "reached":
            return None
        now, ahead = self._clock(), _OVERTAKEN_BY * (len(self._leases) + 1)
        self._leases = {
            name: lease
            for name, lease in self._leases.items()
            if now - lease.since < LEASE_SECONDS and self._newest - lease.newest < ahead
        }
        held = {view for lease in self._leases.values() for view in self._items[lease.number]}
        numbers = sorted(self._open, key=lambda number: (own is None or number != own.number, number))
        while True:
            marks = self.work.marks({view for number in numbers for view in self._items[number]})
            for number in numbers:
                wanted = 1 + int(number * self._twice) - int((number - 1) * self._twice)
                lacking = [
                    view
                    for view in self._items[number]
                    if view in marks and sum(marks[view].values()) < wanted
                ]
                if not lacking:
                    self._open.discard(number)
                if free := [view for view in lacking if rater not in marks[view] and view not in held]:
                    self._lease(rater, number)
                    return free[0]
            before = self._newest
            if not self.work.draw():
                return None
            self._take_new_items()
            numbers = sorted(number for number in self._open if number > before)


def _blind(view: int) -> str:
    """A row's number could give its model away."""
    return hashlib.blake2b(str(view).encode(), digest_size=8).hexdigest()
