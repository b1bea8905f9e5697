"""Items on which two models give labelers the same thing to see, so that their difference is exactly zero.

That holds only if the view has all that the label depends on. A judge that clearly tells equal views apart
has seen more, so those items do not tie, and a label that both models share there settles nothing.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.labels.draws.judges import scores_now
from llmeval.labels.draws.question import BOTH_SIDES
from llmeval.labels.rounds import Rounds, has_rounds
from llmeval.labels.views import cell_hashes
from llmeval.rows.account import Finding
from llmeval.rows.coded import Coded
from llmeval.rows.pair import Pair
from llmeval.rows.table import Table
from llmeval.sampling.series import Parts, totals
from llmeval.scores.codes import any_of, group_means, item_codes, renumbered, unit_codes
from llmeval.scores.digests import comparable, digest, digest_codes, is_digest, joined_digest
from llmeval.scores.duplicates import first_alike, numbered
from llmeval.scores.schema import DRAW_VIEW, skipped_column
from llmeval.scores.values import as_text, failed_rows, numbers_in
from llmeval.scores.versions import mixed_versions, version_column
from llmeval.stats.share import Share
from llmeval.text import counted, listing

# The most often that judges which are merely noisy may seem to tell equal views apart. It takes nine units.
_BY_CHANCE = 0.005
# A few large moves can hide among many small ones, so those above these shares of the largest are tested too.
_SIZES_OF_MOVES = (0.0, 0.25, 0.5)

_Name = TypeVar("_Name")


@dataclass(frozen=True)
class ToldApart:
    """The `rows` of the `n_items` on which two models have equal views, and these `judges` differ."""

    rows: Bools
    n_items: int = 0
    judges: Sequence[str] = ()
    direction: Floats = field(
        default_factory=lambda: np.zeros(0)
    )  # By row, the sign of the first judge's move.

    @property
    def reason(self) -> str:
        verb = "tells" if len(self.judges) == 1 else "tell"
        items = counted(self.n_items, "item")
        return f"{listing(self.judges)} {verb} the models apart on {items} that read the same to a rater"

    @property
    def finding(self) -> Finding:
        action = (
            f"{self.reason}, so these do not tie, and equal labels there settle nothing. Put what the judge "
            "saw into the table, and label with --show COLUMN. If the label cannot depend on it, remove that "
            "judge's column."
        )
        return Finding("equal views", int(self.rows.sum()), action)

    @classmethod
    def among(cls, frame: pd.DataFrame, models: Sequence[str], view: Ints) -> "ToldApart":
        """By exact sign tests over the units on which the two models' `view`s are equal.

        Responses must be equal too: a judge may well tell them apart where raters saw only their answers.
        A score that is missing for one model counts as a fall. Two versions of a judge tell nothing.
        """
        nothing, scores = cls(np.zeros(len(frame), bool)), scores_now(frame)
        if not scores or "opponent" in frame or BOTH_SIDES in frame:
            return nothing
        item, answered = item_codes(frame), ~failed_rows(frame)
        sides = [(frame["model"] == model).to_numpy() for model in models]
        tied = np.flatnonzero(tied_rows(item, sides, view) & answered)
        if not len(tied) or (responses := comparable(frame.take(tied), "response")) is None:
            return nothing
        alike = first_alike(first_alike(item[tied], view[tied]), numbered(responses).astype(np.int64))
        moves = [
            (judge, _moves(item[tied], alike, sides[1][tied], values[tied]))
            for judge, own in scores.items()
            if not has_mixed_versions(frame, judge, own, models)
            for values in (own, is_scored(frame, judge, own, sides))
        ]
        if not (clear := clear_moves(moves, renumbered(unit_codes(frame, item)[tied]))):
            return nothing
        items, judges = np.unique(item[tied][np.any(list(clear.values()), axis=0)]), list(clear)
        direction = np.zeros(len(frame))
        direction[tied] = np.sign(sum(own for judge, own in moves if judge == judges[0]))
        return cls(np.isin(item, items) & (sides[0] | sides[1]), len(items), judges, direction)

    @classmethod
    def of(cls, table: Table, models: Sequence[str]) -> "ToldApart":
        """For the rows of `table.whole`. The test reads the whole frame, so a slice cannot weaken it."""
        if table.frame is None:
            return cls(np.zeros(0, bool))
        if (view := _views_in(table.frame)) is None:
            return cls(np.zeros(len(table.whole), bool))
        found, part = cls.among(table.frame, models, view), table.whole
        rows = found.rows[part.position]
        direction = found.direction[part.position] if found.n_items else found.direction
        return cls(rows, len(np.unique(part.item[rows])), found.judges, direction)


def has_mixed_versions(frame: pd.DataFrame, judge: str, scores: Floats, models: Sequence[str] | None) -> bool:
    """`mixed_versions`, for `scores` that may have been set aside under another name."""
    rows = frame.filter(["task", "model", version_column(judge)]).assign(**{judge: scores})
    return mixed_versions(rows, judge, models) is not None


def is_scored(frame: pd.DataFrame, judge: str, scores: Floats, sides: Sequence[Bools]) -> Floats:
    """By row, 1 for a score, 0 where the judge was asked and gave none, and else NaN.

    A run marks the rows that it asked about. Without marks, a judge was asked about a model if it scored any.
    """
    scored, asked = ~np.isnan(scores), numbers_in(frame, skipped_column(judge)) > 0
    if version_column(judge) in frame:
        asked |= as_text(frame[version_column(judge)]).fillna("").ne("").to_numpy()
    for side in sides:
        if scored[side].any() and not asked[side].any():
            asked |= side
    return np.where(asked | scored, scored, np.nan)


def clear_moves(moves: Sequence[tuple[_Name, Floats]], unit: Ints) -> dict[_Name, Bools]:
    """By name, the rows that have moved, if far more units move one way than the other."""
    tests = []
    for name, own in moves:
        for moved in _by_size(own):
            p_value, least = sign_test(totals(unit, own * moved))
            if least <= _BY_CHANCE:  # Any other test has too few units to raise a false alarm.
                tests.append((name, moved, p_value))
    clear: dict[_Name, Bools] = {}
    for name, moved, p_value in tests:
        if p_value * len(tests) <= _BY_CHANCE:
            clear[name] = moved | clear.get(name, False)
    return clear


def _moves(item: Ints, view: Ints, is_new: Bools, scores: Floats) -> Floats:
    """By row, how far its item's scores rise from the baseline to the candidate.

    Samples of one view are paired off, since only equally many make a rise as likely as a fall.
    """
    scored = np.flatnonzero(~np.isnan(scores))
    number = pd.Series(scored).groupby(2 * view[scored] + is_new[scored]).cumcount()
    pair = first_alike(view[scored], np.asarray(number, np.int64))
    paired = scored[np.bincount(pair)[pair] == 2]
    signed = np.zeros(len(scores))
    signed[paired] = np.where(is_new, scores, -scores)[paired]
    return np.asarray(totals(item, signed)[item].round(9))


def _by_size(moves: Floats) -> list[Bools]:
    """The different sets of rows that move by more than one of the `_SIZES_OF_MOVES`."""
    size = np.abs(moves)
    sets = (size > share * size.max() for share in _SIZES_OF_MOVES)
    return list({int(moved.sum()): moved for moved in sets}.values())


def sign_test(moves: Floats) -> tuple[float, float]:
    """The two-sided p-value for as many rises as falls, and the least that so many moves could give."""
    from scipy.special import bdtr

    rises, falls = int((moves > 1e-9).sum()), int((moves < -1e-9).sum())
    return float(2 * bdtr(min(rises, falls), rises + falls, 0.5)), 2 * 0.5 ** (rises + falls)


def doubting_shared_labels(table: Table, models: Sequence[str]) -> list[tuple[Finding, Table]]:
    """A second reading, if judges tell equal views apart: the difference is unknown where raters saw none.

    So it is on the items that a draw passed over. Labels that differ there show that raters saw enough,
    and if they clearly move with the judge or against it, so did whoever gave the equal ones.
    """
    if table.frame is None or not _is_rated(table, table.frame):
        return []
    apart, part = ToldApart.of(table, models), table.whole
    if not apart.n_items:
        return []
    labels, item, undrawn = part.rows.labels, renumbered(part.item), passed_over(part) & apart.rows
    usual = group_means(item, labels, item.max() + 1)[item]
    differ = any_of(item, ~np.isclose(labels, usual) & ~np.isnan(labels))[item]
    is_new = part.having("model", models[1:])
    with_judge = _moves(item, item, is_new, labels) * apart.direction * apart.rows
    saw_it = bool(clear_moves([("labels", with_judge)], renumbered(part.rows.units)))
    unknown = undrawn if saw_it else undrawn | (apart.rows & ~np.isnan(labels) & ~differ)
    return [(apart.finding, with_unknown_labels(table, unknown))] if unknown.any() else []


def with_unknown_labels(table: Table, unknown: Bools) -> Table:
    """The table in which these rows count at their worst. One that was passed over stands for itself."""
    part, chance = table.whole, table.whole.rows.label_prob
    chance = None if chance is None else np.where(unknown & passed_over(part), 1.0, chance)
    rows = replace(part.rows, label=np.where(unknown, np.nan, part.rows.labels), label_prob=chance)
    parts = Parts([replace(part, rows=rows, skipped=part.skipped | unknown)])
    stopped = table.stopped and replace(table.stopped, overlooked="judges")
    return replace(table, parts=parts, stopped=stopped)


def with_untied_unknown(table: Table, models: Sequence[str]) -> Table:
    """The table in which the items that a draw passed over wait for a round, if their views differ now."""
    if not has_passed_over(table) or (view := view_codes(table)) is None:
        return table
    part = table.whole
    item, sides = renumbered(part.item), [part.having("model", [model]) for model in models]
    answered = any_of(item, sides[0]) & any_of(item, sides[1]) & ~any_of(item, part.failed)
    untied = passed_over(part) & answered[item] & ~tied_rows(item, sides, view)
    if not untied.any():
        return table
    action = (
        f"The draw passed over {counted(len(np.unique(item[untied])), 'item')} on which the models were the "
        "same, and they differ now. These count as skipped until a round of `llmeval select` is labeled."
    )
    waiting = Counter({model: int((untied & side).sum()) for model, side in zip(models, sides, strict=True)})
    table = replace(with_unknown_labels(table, untied), undrawn=waiting + Counter(table.undrawn))
    return table.noting(Finding("recorded draw", int(untied.sum()), action))


def _is_rated(table: Table, frame: pd.DataFrame) -> bool:
    """Whether people may have given the values. A grader or a scorer fills every row, drawn or not."""
    part = table.whole
    if table.ratings is None or (table.stopped and DRAW_VIEW not in frame):
        return False
    if np.isnan(part.rows.labels[~part.failed]).any():
        return True
    return has_rounds(frame) and bool((Rounds.of(frame).number[part.position] > 0)[~part.failed].all())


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
    if table.frame is None or (view := _views_in(table.frame)) is None:
        return None
    rows = table.whole.position
    return np.where(table.whole.failed, -1 - rows, view[rows])


def with_shown_in_digest(frame: pd.DataFrame, shown: Sequence[str]) -> pd.DataFrame:
    """The frame in which responses are equal only if the further columns that raters see are, too."""
    if not shown or (responses := comparable(frame, "response")) is None:
        return frame
    own = responses if is_digest(responses) else digest(responses)
    further = (pd.Series(cell_hashes(frame, name)) for name in shown if name in frame)
    return frame.assign(response_digest=joined_digest(own, further))


def _views_in(frame: pd.DataFrame) -> Ints | None:
    if "opponent" in frame:
        return None
    texts = frame[DRAW_VIEW] if DRAW_VIEW in frame else comparable(frame, "response")
    if texts is None:
        return None
    view = digest_codes(texts) if is_digest(texts) else numbered(texts)
    return np.where((view < 0) | failed_rows(frame), -1 - np.arange(len(view)), view)


@dataclass(frozen=True)
class Ties:
    """A pair's `n_tied` items with equal views, and the `n_unequal` others, which weigh `share` of all.

    The whole difference is that share of the difference on `unequal`. `n_unshared` items were left out.
    Items that judges tell `apart` are among the unequal ones, unless a draw has passed over them.
    """

    unequal: Table
    share: Share
    n_tied: int
    n_tied_labeled: int
    n_unequal: int
    n_unshared: int
    passed_over: bool
    apart: ToldApart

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
        contradicted = _contradicted(item[tied], view[tied], labels[tied])
        apart = ToldApart.of(table, pair.models)
        tied = tied & (~apart.rows | any_of(item, passed_over(part))[item])
        shared = (any_of(item, sides[0]) & any_of(item, sides[1]))[item]
        undrawn = bool(passed_over(part)[tied].any())
        if not undrawn and (not pair.all_shared or contradicted):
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
            apart,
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
    usual = group_means(own_view, labels, own_view.max(initial=0) + 1)[own_view]
    return bool((~np.isclose(labels, usual, atol=0) & ~np.isnan(labels)).any())


def _task_factors(part: Coded, share_of_item: Floats) -> Floats:
    """By row, the factor that makes every task weigh the same."""
    task = part.codes.get("task", np.zeros(len(part), np.int32))
    mass = totals(task, part.rows.weights * share_of_item)
    return np.asarray(mass.mean() / np.where(mass > 0, mass, np.inf)[task])
