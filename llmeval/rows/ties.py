"""Items on which two models give labelers the same thing to see, so that their difference is exactly zero."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.labels.rounds import Rounds, has_rounds
from llmeval.rows.coded import Coded
from llmeval.rows.pair import Pair
from llmeval.rows.table import Table
from llmeval.sampling.series import Parts, totals
from llmeval.scores.codes import any_of, group_means, renumbered
from llmeval.scores.digests import comparable, digest_codes, is_digest
from llmeval.scores.duplicates import first_alike, numbered
from llmeval.scores.schema import DRAW_VIEW
from llmeval.stats.share import Share


def tied_rows(item: Ints, sides: Sequence[Bools], view: Ints) -> Bools:
    """The rows of the items on which each view makes up the same share of both sides' samples."""
    old, new = (totals(item, side.astype(float))[item] for side in sides)
    own_view = first_alike(item, view)
    surplus = totals(own_view, sides[1] * old - sides[0] * new)[own_view]
    return np.asarray((sides[0] | sides[1]) & (old * new > 0) & ~any_of(item, surplus != 0)[item])


def started_together(number: Ints, labeled: Bools, sides: Sequence[Bools]) -> bool:
    """Whether the first labels of both sides come from one round.

    If not, one model may have been changed after reading the other's labels. Which items are unequal then
    depends on which were drawn, and those labels are no random sample of them.
    """
    return (
        len({number[side & labeled & (number > 0)].min(initial=np.iinfo(np.int64).max) for side in sides})
        == 1
    )


def passed_over(part: Coded) -> Bools:
    """The rows that a comparison's draw gave no chance of a label, since their views are equal."""
    chance = part.rows.label_prob
    return np.zeros(len(part), bool) if chance is None else (chance == 0) & np.isnan(part.rows.labels)


def drawn_by_views(table: Table) -> bool:
    """Whether some round passed over equal views. A later one may have covered them."""
    return table.frame is not None and DRAW_VIEW in table.frame


def has_passed_over(table: Table) -> bool:
    return drawn_by_views(table) and bool(passed_over(table.whole).any())


def view_codes(table: Table) -> Ints | None:
    """By row, a number that an item's rows share if their views are equal; None if the table does not say."""
    frame = table.frame
    if frame is None or "opponent" in frame:
        return None
    texts = frame[DRAW_VIEW] if DRAW_VIEW in frame else comparable(frame, "response")
    if texts is None:
        return None
    rows = table.whole.position
    view = digest_codes(texts.take(rows)) if is_digest(texts) else numbered(texts)[rows]
    return np.where((view < 0) | table.whole.failed, -1 - np.arange(len(view)), view)


@dataclass(frozen=True)
class Ties:
    """A pair's `n_tied` items with equal views, and the `n_unequal` others, which weigh `share` of all.

    The whole difference is that share of the difference on `unequal`. `n_unshared` items were left out.
    """

    unequal: Table
    share: Share
    n_tied: int
    n_tied_labeled: int
    n_unequal: int
    n_unshared: int
    passed_over: bool

    def labeled_units(self, models: Sequence[str]) -> int:
        """Among the unequal items, the number of units with a label, for the model that has fewest."""
        part = self.unequal.whole
        return min(
            len(np.unique(part.rows.units[part.having("model", [model]) & part.labeled])) for model in models
        )

    @classmethod
    def of(cls, pair: Pair) -> "Ties | None":
        """The pair's ties, or None if equal views tell nothing that the labels do not."""
        table, options = pair.relevant, pair.options
        if options.failures == "ignore":
            table = table.answered()
        if table.frame is None or not np.isnan(table.whole.rows.labels).any():
            return None
        if (view := view_codes(table)) is None:
            return None
        part, labels = table.whole, table.whole.rows.labels
        item, sides = renumbered(part.item), [part.having("model", [model]) for model in pair.models]
        tied = tied_rows(item, sides, view)
        if not np.isnan(labels[tied]).any():
            return None
        shared = (any_of(item, sides[0]) & any_of(item, sides[1]))[item]
        undrawn = bool(passed_over(part)[tied].any())
        if not undrawn and (not pair.all_shared or _contradicted(item[tied], view[tied], labels[tied])):
            return None
        if not _fair_on_unequal(table, item, sides, shared & ~tied):
            return None

        per_row = 1 / np.bincount(2 * item + sides[1])[2 * item + sides[1]]
        weight = _task_factors(part, per_row * shared) if options.macro else np.ones(len(part))
        weight *= part.rows.weights
        mass, unit = (weight * per_row)[shared], renumbered(part.rows.units[shared])
        share = Share.of(totals(unit, mass * ~tied[shared]), totals(unit, mass))
        if options.macro:
            table = table.asking(macro=False)
            part = replace(part, rows=replace(part.rows, weight=weight))
        counts = (tied, tied & ~np.isnan(labels), shared & ~tied, ~shared)
        n_tied, n_labeled, n_unequal, n_unshared = (int(any_of(item, rows).sum()) for rows in counts)
        return cls(
            replace(table, parts=Parts([part[shared & ~tied]])),
            replace(share, n=math.inf) if options.population == "finite" else share,
            *(n_tied, n_labeled, n_unequal, n_unshared),
            undrawn,
        )


def _fair_on_unequal(table: Table, item: Ints, sides: Sequence[Bools], unequal: Bools) -> bool:
    """Whether the labels, if both models have some, were drawn when both had answered."""
    part, frame = table.whole, table.frame
    labeled = ~np.isnan(part.rows.labels) | part.skipped
    if not all((side & labeled & unequal).any() for side in sides):
        return True
    if frame is not None and has_rounds(frame):
        return started_together(Rounds.of(frame).number[part.position], labeled, sides)
    old, new = (any_of(item, side & (labeled | part.failed)) for side in sides)
    return bool(((old == new) | any_of(item, part.failed))[item][unequal].all())


def _contradicted(item: Ints, view: Ints, labels: Floats) -> bool:
    """Whether equal views have different labels, as they may if the label is a cost, or raters disagree."""
    own_view = first_alike(item, view)
    usual = group_means(own_view, labels, own_view.max() + 1)[own_view]
    return bool((~np.isclose(labels, usual, atol=0) & ~np.isnan(labels)).any())


def _task_factors(part: Coded, share_of_item: Floats) -> Floats:
    """By row, the factor that makes every task weigh the same."""
    task = part.codes.get("task", np.zeros(len(part), np.int32))
    mass = totals(task, part.rows.weights * share_of_item)
    return np.asarray(mass.mean() / np.where(mass > 0, mass, np.inf)[task])
