"""One person's answer about one view, and the one rule that turns such answers into a label."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

# What a rater was shown of a row; see show.py.
Show = str
# Ratings that come without a name are all this rater's.
UNNAMED = ""


class Rating(NamedTuple):
    """What a rater said. It is never edited: a later rating with the same `subject` takes its place.

    `view` is the hash of all that the rater saw, and `criterion` names what they were asked. A `value` of
    None is a skip. A `final` rating settles a dispute, and a `withdrawn` one takes the earlier answer back.
    `row` is the hash of one row's ids if the rating is for that row alone, and else 0. `given` is the time in
    seconds since 1970, which puts the ratings of several writers in order. `draw` is the id of the draws
    whose sheet or page asked for it, if that is known. If that sheet gave an answer that was stored already,
    this is a copy with the same time, and `repeated` is when the sheet came back.

    Two fields are for `add-labels`. `merged` says that it wrote the label into a table's cell, where the user
    may have changed it since. `origin` tells apart the tables of rows without texts; see `origins`.
    """

    view: int
    criterion: str
    rater: str = UNNAMED
    value: float | None = None
    comment: str = ""
    final: bool = False
    withdrawn: bool = False
    show: Show = "response"
    row: int = 0
    given: float = 0.0
    merged: bool = False
    origin: str = ""
    draw: str = ""
    repeated: float = 0.0

    @property
    def subject(self) -> tuple[int, int, str, str, bool]:
        return self.view, self.row, self.criterion, self.rater, self.final


def current(ratings: Iterable[Rating]) -> list[Rating]:
    """Each rater's last word on each view and criterion, oldest first, unless it was withdrawn."""
    latest: dict[tuple[int, int, str, str, bool], Rating] = {}
    for rating in sorted(ratings, key=lambda rating: rating.given):
        latest.pop(rating.subject, None)
        latest[rating.subject] = rating
    return [rating for rating in latest.values() if not rating.withdrawn]


def consensus(ratings: Iterable[Rating]) -> float:
    """The label of one view on one criterion: the last final rating, or else the raters' mean, or NaN.

    >>> ann, bob = Rating(7, "label", "ann", 1.0), Rating(7, "label", "bob", 0.0)
    >>> consensus([ann, bob]), consensus([bob._replace(final=True), ann])
    (0.5, 0.0)
    """
    answers = [(rating.final, rating.value) for rating in current(ratings) if rating.value is not None]
    if finals := [value for final, value in answers if final]:
        return finals[-1]
    return fmean(value for _, value in answers) if answers else math.nan
