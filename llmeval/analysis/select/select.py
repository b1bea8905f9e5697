"""Draw the next rows to label."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal

import numpy as np
import pandas as pd

from llmeval.analysis.select.goal import GoalName, settle_goal
from llmeval.analysis.select.known import Known
from llmeval.analysis.select.priority import Candidates
from llmeval.analysis.select.record import NextRound, adopt_labels
from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError, require_whole
from llmeval.labels.rounds import Rounds, label_pools
from llmeval.labels.sheets import require_items, write_sheet
from llmeval.labels.views import Show
from llmeval.read import ANY_LABEL, read_scores
from llmeval.rows import AnalysisOptions, find_unit, started_together, tied_rows
from llmeval.sampling.series import Parts
from llmeval.scores.codes import any_of, item_codes
from llmeval.scores.schema import ANALYSED, DRAW_VIEW, ROW_KEY, judge_columns
from llmeval.scores.source import Tables
from llmeval.text import Displayed, counted

_ALL_LABELED = (
    "Every response has a label already, so there is nothing to draw. If those are a grader's scores and not "
    "trusted labels, name their column with --judge-column."
)
_AFRESH = (
    "One model was labeled before the other, which may have been changed to fix those very rows. So the draw "
    "starts afresh. Earlier labels stay in the table, and are used wherever it lands on them. If they "
    "were drawn to compare it with another model, that comparison will need one more round, unless this draw "
    "goes to a --table of its own."
)
_EQUAL = (
    "The models are the same on every item that has no label, so a comparison needs no more labels. To "
    "estimate each model, select with --goal estimate."
)

notes = logging.getLogger("llmeval")


@dataclass(frozen=True, kw_only=True, repr=False)
class Selection(Displayed):
    """The result of `select`.

    Parameters
    ----------
    rows : DataFrame
        The responses to label, in the order in which to label them. `write_sheet` writes each view once.
    table : DataFrame
        The whole table with the record of the draw. Add the labels to this one.
    goal : {"estimate", "compare"}
        What the labels are for.
    models : tuple of str
        The models that they are for.
    round : int
        The number of this round.
    unit : {"response", "item"}
        What `n_drawn`, `n_waiting` and `n_left` count. Responses with one view count once.
    n_drawn : int
        How many were drawn.
    n_rows : int
        The number of responses in `rows`.
    n_views : int
        The number of different views among them, which is what labelers read.
    n_known : int
        The drawn responses whose view had a label already. It is in `table`, and they are not in `rows`.
    n_tied : int
        The items that a comparison passed over, because both models' views are equal.
    n_skipped : int
        The responses that labelers skipped on earlier sheets. They come first in `rows`.
    n_waiting : int
        How many of those drawn an earlier sheet asked for.
    n_left : int
        How many stay unlabeled after this round.
    uses_judges : bool
        Whether the judges' scores shaped the chances.
    seed : int
        The seed of the draw.
    show : {"response", "answer"}
        What labelers see of a response.
    """

    rows: pd.DataFrame = field(compare=False)
    table: pd.DataFrame = field(compare=False)
    goal: GoalName
    models: tuple[str, ...]
    round: int
    unit: Literal["response", "item"]
    n_drawn: int
    n_rows: int
    n_views: int
    n_known: int
    n_tied: int
    n_skipped: int
    n_waiting: int
    n_left: int
    uses_judges: bool
    seed: int
    show: Show

    def write_sheet(
        self, path: str | PathLike[str], criteria: Sequence[str] = (), raters: Sequence[str] = ()
    ) -> None:
        """Write `rows` as a blind sheet: CSV, xlsx, or Label Studio tasks for a `.json` path.

        The sheet has a column to fill for each of `criteria`, or else one named `label`. Each of `raters`
        gets a run of whole items.
        """
        write_sheet(self.rows, path, show=self.show, criteria=criteria, raters=raters, ordered=True)

    @property
    def summary(self) -> str:
        names = " and ".join(self.models) if len(self.models) <= 2 else f"{len(self.models)} models"
        responses = f" ({counted(self.n_rows, 'response')})" * (self.unit == "item")
        how = "favouring those where the judges are unsure" if self.uses_judges else "at random"
        lines = [
            f"Round {self.round}: {counted(self.n_drawn, self.unit)}{responses} to {self.goal} {names}, "
            f"drawn {how}. That leaves {self.n_left:,} unlabeled."
        ]
        if self.n_tied:
            lines.append(
                f"On {counted(self.n_tied, 'item')} the models are the same, which needs no label. To learn "
                "each model's own score too, select with --goal estimate."
            )
        if self.n_known:
            lines.append(f"{self.n_known:,} of the drawn responses have a label already.")
        if self.n_skipped:
            lines.append(
                f"The sheet starts with {counted(self.n_skipped, 'response')} skipped earlier. Skipped "
                "labels count at their worst until they are filled in."
            )
        if self.n_views < self.n_rows or self.n_known:
            lines.append(f"The sheet has {counted(self.n_views, 'row')}, as equal responses share a label.")
        if self.n_waiting:
            lines.append(
                f"An earlier sheet asked for {self.n_waiting:,} of them, and the table lacks their labels. "
                "If that sheet is filled, add its labels and select again."
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return f"{self.summary}\nLabel .rows, and add the labels to .table, which holds their chances."


def select(
    table: Tables,
    n: int,
    *,
    goal: GoalName | None = None,
    baseline: str | None = None,
    candidate: str | None = None,
    show: Show = "response",
    seed: int = 0,
) -> Selection:
    """Draw the next rows to label, favouring those where the judges are unsure.

    Rows that were drawn before and that nobody reached are taken first, and skipped ones are asked for again.
    A view is what a labeler sees: the question, the reference and the response. Each is asked for once, and
    not at all if it has a label. A comparison passes over the items on which both models' views are equal.

    Parameters
    ----------
    table : DataFrame, path or list of those
        The score table, with an `item` column. For a later round, the `table` of the last selection with its
        labels added.
    n : int
        How many different responses to draw; for a paired comparison, how many whole items.
    goal : {"estimate", "compare"}, optional
        What the labels are for. By default "compare" if the table has two models or you name one.
    baseline, candidate : str, optional
        The model in use, and the new one. If the table has two models and neither is named, the first is the
        baseline.
    show : {"response", "answer"}, default "response"
        "answer" shows labelers only the column `answer`, as a grader extracted it, so more views are equal.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    Selection
        The `rows` to label, and the `table` that records the draw.

    Notes
    -----
    Once a model has ten labels, a row's chance over all rounds follows the judges' expected error on it.
    Every row gets

        label_prob = 1 - Π(1 - its chance in a round)

    and the analyses weigh each label by the inverse of that, so the uneven draw biases nothing.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": range(200), "judge": 0.5})
    >>> chosen = select(rows, 50)
    >>> len(chosen.rows), chosen.table["label_prob"].round(6).unique().tolist()
    (50, [0.25])
    """
    return select_from(read_scores(table, bounds=ANY_LABEL), n, goal, AnalysisOptions.among(locals()), show)


def select_from(
    table: pd.DataFrame, n: int, goal: GoalName | None, options: AnalysisOptions, show: Show = "response"
) -> Selection:
    """`select`, for a table that `read_scores` returned."""
    n, seed = require_whole("n", n, 1), require_whole("seed", options.seed, 0)
    recorded, order, known = Rounds.of(table), _answered_in_order(table), Known.of(table, show)
    rounds = Rounds(*(column[order] for column in vars(recorded).values()))
    analysed = [*sorted(ANALYSED.intersection(table.columns)), *judge_columns(table)]
    with_units = find_unit(Parts([table]), table.columns.tolist()).assign(table)
    answered = with_units.filter(sorted({*analysed, "cluster"})).take(order).reset_index(drop=True)
    taken = _taken(answered, rounds)
    rows = Candidates.of(answered.assign(label=answered["label"].where(taken)), options)
    aim = settle_goal(rows, goal)
    adopt_labels(rows, rounds, aim)
    tied = np.zeros(len(order), bool)
    if aim.paired and known.view.max() + 1 < len(table):
        sides = [(table["model"] == model).to_numpy() for model in aim.models]
        tied = tied_rows(item_codes(table), sides, known.view)[order]
        if tied.any() and not started_together(rounds.number, taken, [it[order] for it in sides]):
            notes.warning(_AFRESH)
            for column in vars(rounds).values():
                column[aim.scope] = 0
            taken &= ~aim.scope
    coming = NextRound(rows, rounds, aim, known[order], taken, tied)

    skipped = aim.scope & taken & ~rows.labeled & ~tied
    n_open, n_waiting = coming.units(coming.open), coming.units(coming.drawn)
    if not n_open and not skipped.any():
        raise InputError(_EQUAL if (tied & ~taken).any() else _ALL_LABELED)
    if n > n_open:
        notes.warning(f"Only {counted(n_open, aim.unit)} can still be labeled, not {n:,}. All are drawn.")
    n, number = min(n, n_open), coming.number
    informed = coming.draw(n, seed)

    for whole, part in zip(vars(recorded).values(), vars(rounds).values(), strict=True):
        whole[order] = part
    wanted = np.flatnonzero(skipped | coming.drawn)
    # Within an item, a labeler must not be able to tell the models by their order.
    random = np.random.default_rng([seed, number])
    by_item, by_row = random.permutation(len(order))[rows.item[wanted]], random.permutation(len(wanted))
    wanted = order[wanted[np.lexsort([by_row, by_item, np.abs(rounds.place[wanted])])]]
    label = table["label"].to_numpy(float, copy=True)
    label[wanted] = known.label[wanted]
    asked = wanted[np.isnan(label[wanted])]
    # Rows that no round covered keep what they had.
    earlier = np.where(recorded.number < 0, np.nan, table.get("label_prob", np.nan))
    label_prob = np.where(recorded.after > 0, recorded.after, earlier)
    table = table.assign(**recorded.columns(), label=label, label_prob=label_prob)
    if tied.any():
        table[DRAW_VIEW] = known.fingerprint
    return Selection(
        rows=table.take(asked),
        table=table,
        goal=aim.name,
        models=aim.models,
        round=number,
        unit=aim.unit,
        n_drawn=n,
        n_rows=len(asked),
        n_views=len(np.unique(known.view[asked])),
        n_known=len(wanted) - len(asked),
        n_tied=coming.units(tied),
        n_skipped=int(np.isnan(label[order[skipped]]).sum()),
        n_waiting=min(n, n_waiting),
        n_left=n_open - n,
        uses_judges=informed,
        seed=int(seed),
        show=show,
    )


def _taken(answered: pd.DataFrame, rounds: Rounds) -> Bools:
    """The rows that are part of the sample so far. Any other label is merely known."""
    labeled, pool = answered["label"].notna().to_numpy(), label_pools(answered)
    reached = rounds.reached(labeled, item_codes(answered), pool, np.ones(len(pool), bool))
    undrawn = labeled & (rounds.number <= 0) & ~rounds.stray(labeled, pool)
    return reached | undrawn | ~any_of(pool, ~labeled)[pool]


def _answered_in_order(table: pd.DataFrame) -> Ints:
    """The positions of the rows that have a response, sorted by their ids."""
    require_items(table)
    ids = table[[name for name in ROW_KEY if name in table]].reset_index(drop=True)
    if "status" in table:
        ids = ids[(table["status"] != "failed").to_numpy()]
    if ids.empty:
        raise InputError("The table has no responses to label: it is empty, or every request failed.")
    return ids.sort_values(list(ids.columns)).index.to_numpy()
