"""Draw the next rows to label."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from llmeval.analysis.select.current import Current
from llmeval.analysis.select.keeping import NewRound
from llmeval.analysis.select.known import Known, Reuse
from llmeval.analysis.select.priority import Candidates
from llmeval.analysis.select.round_entry import NextRound, adopt_labels
from llmeval.analysis.select.round_goal import GoalName, settle_goal
from llmeval.arrays import Bools, Ints
from llmeval.errors import InputError, require_whole
from llmeval.labels.draws.attach import Fitted, attach
from llmeval.labels.draws.extend import going_on, models_after
from llmeval.labels.draws.fit import RowMatch, TableRows
from llmeval.labels.draws.record import Draws, Purpose
from llmeval.labels.draws.same_rater import ratings_of
from llmeval.labels.rating import UNNAMED, Show
from llmeval.labels.ratings import as_frame
from llmeval.labels.rounds import Rounds, label_pools
from llmeval.labels.sheets import require_items, write_sheet
from llmeval.labels.show import SHOWN, further_columns, without_labels
from llmeval.labels.shown import remember, remembered, remembering, settled_show
from llmeval.labels.stored import StoredLabels
from llmeval.read import ANY_LABEL, read_scores
from llmeval.rows import AnalysisOptions, ToldApart, find_unit, started_together, tied_rows
from llmeval.sampling.series import Parts
from llmeval.scores.codes import any_of, item_codes
from llmeval.scores.columns import Layout
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.schema import ANALYSED, ROW_KEY, criterion_in, judge_columns
from llmeval.scores.source import Tables
from llmeval.text import Displayed, counted, listing

_ALL_LABELED = (
    "Every response has a label already, so there is nothing to draw. If those are a grader's scores and not "
    "trusted labels, name their column with --judge-column."
)
_AFRESH = (
    "One model was labeled before the other, which may have been changed to fix those very rows. So the draw "
    "starts afresh. Earlier labels stay, and are used wherever it lands on them."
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
    show : str
        What labelers see: "response" or "answer", and after commas any further columns.
    raters : tuple of str
        Who will fill in the sheet, if they were named.
    rated_by : tuple of str
        The other raters who have labeled some of `rows`. Their labels cannot stand beside the sheet's.
    _rater_of, _draws_id, _round
        What `write_sheet` needs to keep rows for their raters, to name the draw, and to record the round.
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
    raters: tuple[str, ...] = ()
    rated_by: tuple[str, ...] = ()
    _rater_of: Mapping[int, str] = field(default_factory=dict, compare=False)  # By place in `rows`.
    _draws_id: str = field(default="", compare=False)
    _round: NewRound | None = field(default=None, compare=False)

    def write_sheet(
        self, path: str | PathLike[str], criteria: Sequence[str] = (), raters: Sequence[str] = ()
    ) -> None:
        """Write `rows` as a blind sheet: CSV, xlsx, or Label Studio tasks for a `.json` path.

        The sheet has a column to fill for each of `criteria`, or else one named `label`. Each of `raters`
        gets a run of whole items. If the rows were read from files, their project now keeps the draw.
        """
        raters = raters or self.raters
        with self._round.kept_after(criteria) if self._round else nullcontext():
            write_sheet(
                self.rows,
                path,
                show=self.show,
                criteria=criteria,
                raters=raters,
                reserved={place: name for place, name in self._rater_of.items() if name in raters},
                ordered=True,
                in_folder=self._round is not None,
                draws_id=self._draws_id,
            )

    @property
    def summary(self) -> str:
        names = " and ".join(self.models) if len(self.models) <= 2 else f"{len(self.models)} models"
        responses = f" ({counted(self.n_rows, 'response')})" if self.unit == "item" else ""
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
        if self.rated_by:
            others = listing([name or "a rater without a name" for name in self.rated_by])
            lines.append(
                f"Some responses on the sheet have labels from {others}. They are asked for again, so that "
                "no model has a rater of its own. If the same person fills it in, say so with --rater."
            )
        if self.n_skipped:
            lines.append(
                f"The sheet starts with {counted(self.n_skipped, 'response')} skipped earlier. Skipped "
                "labels count at their worst until they are filled in."
            )
        if self.n_views < self.n_rows:
            lines.append(f"The sheet has {counted(self.n_views, 'row')}, as equal responses share a label.")
        elif self.n_known:
            lines.append(f"The sheet has {counted(self.n_views, 'row')}.")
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
    show: str | Sequence[str] = (),
    raters: Sequence[str] = (),
    seed: int = 0,
) -> Selection:
    """Draw the next rows to label, favouring those where the judges are unsure.

    Rows that were drawn before and that nobody reached are taken first, and skipped ones are asked for again.
    A view is what a labeler sees: the question, the reference, and the response with its transcript and
    context. Each is asked for once, and not at all if the sheet's rater has labeled it. A comparison passes
    over the items on which both models' views are equal, unless a judge clearly tells them apart.
    The same models go on with the same draw, and other models' draws stay as they are.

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
    show : str or sequence of str, optional
        Further columns for labelers to see. The criterion remembers them, in the files' project or else in
        `table`, until "response" is named without them. "answer" shows the column `answer`, as a grader
        extracted it, in place of the response, so more views are equal.
    raters : sequence of str, optional
        Who will fill in the sheet. Their earlier labels are reused. Labels without a name are one rater's.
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
    options, paths = AnalysisOptions.among(locals()), distinct_inputs([table])
    files = [path for path in paths if isinstance(path, Path)]
    scores = read_scores(table, bounds=ANY_LABEL, expect_labels=False)
    return select_from(scores, n, goal, options, show, raters, files if len(files) == len(paths) else ())


def select_from(
    scores: pd.DataFrame,
    n: int,
    goal: GoalName | None,
    options: AnalysisOptions,
    show: str | Sequence[str] = (),
    raters: Sequence[str] = (),
    paths: Sequence[Path] = (),
    layout: Layout | None = None,
) -> Selection:
    """`select`, for a table from `read_scores`. If that read `paths` in a `layout`, they keep the draw."""
    n, seed = require_whole("n", n, 1), require_whole("seed", options.seed, 0)
    raters = tuple(name.strip() for name in ([raters] if isinstance(raters, str) else raters))
    label = criterion_in(scores.attrs)
    show, names = settled_show(scores, show, [label], remembered(scores.attrs))
    if names != remembered(scores.attrs):
        scores = remembering(scores, label, names)
        if paths:  # At once, since the models may turn out to need no labels.
            remember(StoredLabels(paths), label, names)
    order, hashed = _answered_in_order(scores), TableRows(scores)
    current = Current.of(scores, goal, options, label, show)
    show = current.show
    table, known = current.table, Known.of(current.table, hashed, show)
    recorded = Rounds.of(table)
    coming, afresh = _next_round(table, order, recorded.take(order), known, goal, options, raters)
    if afresh:
        notes.warning(_AFRESH)
        current = replace(current, draws=None, others=current.others + 1)
    rows, rounds, aim, taken, tied = coming.rows, coming.rounds, coming.aim, coming.taken, coming.tied

    skipped = aim.scope & taken & ~rows.labeled & ~tied
    n_open, n_waiting = coming.units(coming.open), coming.units(coming.drawn)
    if not n_open and not skipped.any():
        raise InputError(_EQUAL if (tied & ~taken).any() else _ALL_LABELED)
    if n > n_open:
        notes.warning(f"Only {counted(n_open, aim.unit)} can still be labeled, not {n:,}. All are drawn.")
    n, number = min(n, n_open), coming.number
    # A changed model must not meet yesterday's draw again: it may have been fitted to those labels.
    views = hashed.views(show).take(order[aim.scope])
    seeds = [seed, int(views.hashes.sum())] if views.seen.any() or current.others else [seed]
    rank, informed = coming.draw(n, seeds)

    wanted, asked = np.flatnonzero(skipped | coming.drawn), np.zeros(len(order), bool)
    reuse = Reuse(scores, known.label, raters, any_rater=len(aim.models) == 1 or "opponent" in rows.table)
    done = np.flatnonzero(aim.scope & taken & rows.labeled)
    asked[np.r_[wanted, done]] = reuse.to_ask(order[wanted], order[done])
    wanted = np.union1d(wanted, np.flatnonzero(asked))
    coming.issue(rank, asked)
    for whole, part in zip(vars(recorded).values(), vars(rounds).values(), strict=True):
        whole[order] = part
    # Within an item, a labeler must not be able to tell the models by their order.
    random = np.random.default_rng([seed, number])
    by_item, by_row = random.permutation(len(order))[rows.item[wanted]], random.permutation(len(wanted))
    wanted = wanted[np.lexsort([by_row, by_item, np.abs(rounds.place[wanted])])]
    listed, free = order[wanted[asked[wanted]]], order[wanted[~asked[wanted]]]

    purpose = Purpose(kind=aim.name, models=aim.models, criteria=[label], show=show, seed=int(seed))
    draws, covered = _recorded(current, purpose, hashed, recorded, reuse.earlier, known)
    draws = replace(draws, passed_over=bool(tied.any()) or "draw_view" in table)
    version = current.draws.heading.version if current.draws else 0
    if version and recorded.frame().equals(Rounds.of(table).frame()):  # It only repeats the open sheet.
        draws = replace(draws, version=version)
    if further_columns(show) and not paths:
        scores, draws = _cleared(scores, draws, covered, order[wanted], label)
    carried_as = current.draws.heading.id if current.draws and version else draws.id
    fitted = Fitted(carried_as, draws, RowMatch(draws.purpose.models, covered))
    result = attach(scores, [fitted], as_frame(), label)
    labels = result["label"].to_numpy(float, copy=True)
    labels[free] = np.where(np.isnan(labels[free]), known.label[free], labels[free])
    result["label"] = labels
    again = listed[~np.isnan(known.label[listed])]
    others = {name for given in ratings_of(scores, again, known.label[again]) for name in given or ()}
    return Selection(
        rows=result.take(listed).assign(label=np.nan),
        table=result,
        goal=aim.name,
        models=aim.models,
        round=number,
        unit=aim.unit,
        n_drawn=n,
        n_rows=len(listed),
        n_views=len(np.unique(known.view[listed])),
        n_known=len(free),
        n_tied=coming.units(tied),
        n_skipped=int((skipped & asked).sum()),
        n_waiting=min(n, n_waiting),
        n_left=n_open - n,
        uses_judges=informed,
        seed=int(seed),
        show=show,
        raters=raters,
        rated_by=tuple(sorted(others - set(raters))),
        _rater_of={
            place: reuse.rater[row] for place, row in enumerate(listed.tolist()) if row in reuse.rater
        },
        _draws_id=draws.id,
        _round=NewRound(draws, version, covered, hashed, paths, again, known.label, layout or Layout({}))
        if paths
        else None,
    )


def _cleared(
    scores: pd.DataFrame, draws: Draws, covered: Ints, drawn: Ints, label: str
) -> tuple[pd.DataFrame, Draws]:
    """Make room in the cells of the `drawn` rows for labels that are given with further columns in sight."""
    is_drawn = np.isin(np.arange(len(scores)), drawn)
    cleared = without_labels(scores, is_drawn)
    if SHOWN + label in scores:
        cleared = cleared.assign(**{SHOWN + label: scores[SHOWN + label].mask(is_drawn)})
    return cleared, replace(draws, frame=replace(draws.frame, had=draws.frame.had & ~is_drawn[covered]))


def _next_round(
    table: pd.DataFrame,
    order: Ints,
    rounds: Rounds,
    known: Known,
    goal: GoalName | None,
    options: AnalysisOptions,
    raters: Sequence[str],
) -> tuple[NextRound, bool]:
    """The round to come on the rows `order`; and whether it starts afresh, apart from the labels so far."""
    analysed = [*sorted(ANALYSED.intersection(table.columns)), *judge_columns(table)]
    with_units = find_unit(Parts([table]), table.columns.tolist()).assign(table)
    answered = with_units.filter(sorted({*analysed, "cluster"})).take(order).reset_index(drop=True)
    taken = _taken(answered, rounds)
    rows = Candidates.of(answered.assign(label=answered["label"].where(taken)), options)
    aim = settle_goal(rows, goal)
    adopt_labels(rows, rounds, aim)
    tied, afresh = np.zeros(len(order), bool), False
    if aim.paired:
        sides = [(table["model"] == model).to_numpy() for model in aim.models]
        if known.view.max() + 1 < len(table):
            apart = ToldApart.among(with_units, aim.models, known.view)
            tied = (tied_rows(item_codes(table), sides, known.view) & ~apart.rows)[order]
            if apart.n_items:
                notes.warning(apart.finding.action)
        if not started_together(rounds.number, taken, [side[order] for side in sides]):
            afresh = bool(tied.any()) or _rated_by_others(table, order[taken & aim.scope], raters)
    if afresh:
        for column in vars(rounds).values():
            column[aim.scope] = 0
        taken &= ~aim.scope
    return NextRound(rows, rounds, aim, known[order], taken, tied), afresh


def _rated_by_others(table: pd.DataFrame, rows: Ints, raters: Sequence[str]) -> bool:
    """Whether the labels of these rows are not all from the one person who will fill in the sheet."""
    given = ratings_of(table, rows, table["label"].to_numpy(float)[rows])
    return len({*(raters or [UNNAMED]), *(name for values in given for name in values or ())}) > 1


def _recorded(
    current: Current,
    purpose: Purpose,
    table: TableRows,
    rounds: Rounds,
    earlier: Mapping[int, Sequence[str]],
    known: Known,
) -> tuple[Draws, Ints]:
    """The draws with these `rounds`, which go with the table's rows; and the rows that they cover."""
    scores = table.table
    if "opponent" in scores and scores["opponent"].notna().any():  # Every battle has a chance.
        purpose = replace(purpose, kind="estimate", models=scores["model"].unique().tolist(), battles=True)
    models = models_after(current.draws, table, purpose.models)
    rows = np.flatnonzero(scores["model"].isin(models))
    frame = table.frame(rows, models, purpose.show, np.zeros(0, np.uint64))
    frame = replace(frame, held=np.where(frame.had | frame.failed, np.nan, known.label[rows]))
    purpose = replace(purpose, models=models)
    draws = going_on(current.draws, purpose, frame, rows, rounds.take(rows), earlier, current.unused)
    # Without a folder there is no time of the draw, only its place after the others.
    return replace(draws, started=draws.started or current.latest + 1), rows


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
