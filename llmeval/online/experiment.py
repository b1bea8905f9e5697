"""A live A/B experiment that may be looked at, and stopped, at any time."""

import logging
from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from llmeval.arrays import Bounds
from llmeval.checks.check import Checks, read_checks
from llmeval.checks.sequential.evidence import label_bounds
from llmeval.errors import InputError, require_whole
from llmeval.online.ledger import Ledger
from llmeval.online.overview import status_of
from llmeval.online.project_criteria import declared_in, project_around
from llmeval.online.ratings import Entry
from llmeval.online.requests import LabelRequest, in_blind_order, requests_for
from llmeval.online.settings import Settings
from llmeval.online.status import Status
from llmeval.online.store import ExperimentStore
from llmeval.online.tables import LARGEST_ID
from llmeval.rows import ask_direction
from llmeval.stats.options import Alternative, Failures, MeanOver
from llmeval.text import counted

# Loading pandas takes longer than most calls, so only those that read or return tables do.
if TYPE_CHECKING:
    import pandas as pd

    from llmeval.scores.source import Tables

notes = logging.getLogger("llmeval")


class ABTest:
    """Compare candidates with a baseline on live traffic, from judge scores and a few requested labels.

    `add` rows as they are served, `request` a few to label, give their labels to `label`, and read `status`.
    However often you look, and whatever the judge does, the chance of a false verdict is at most `alpha`.
    None of the settings can change later.

    Parameters
    ----------
    baseline : str
        The model in use, as the column `model` names it.
    candidate : str or list of str
        The new model, or several. Several share the baseline's labels and one error rate, and one that is
        shown worse or breaches a guardrail is dropped.
    paired : bool, default True
        Whether all models answer each item. Otherwise each request, or each user, must go to one at random.
    items_per_label : int, default 20
        One item in this many is drawn for labeling.
    alpha : float, default 0.05
        The chance of ever giving a false verdict.
    margin : float, default 0
        The loss that you accept, in the labels' units. A smaller loss gives the verdict "not worse".
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        Which way the candidate's mean may be shown to differ. One side alone gets all of alpha.
    higher_is_better : bool, optional
        Whether a higher label is a better one. By default it is, unless the project of `path` says otherwise.
    bounds : (float, float), optional
        The least and the greatest possible label; by default the project's, or 0 and 1. Never inferred.
    max_labels : int, optional
        The most labeled items that you will buy. The stakes are set for that number, which then decides a
        smaller difference than it would in an open-ended test, and `request` stops there.
    checks : list of dict, or the path of a TOML file, optional
        Guardrails, written as for `llmeval.gate`, on columns that every row has, such as latency or cost.
    candidate_share : float, optional
        The share of split traffic that goes to the candidates, evenly. `assign` follows it, and there is no
        verdict if the rows contradict it. A column of that name overrides it, as during a ramp-up.
    failures : {"unknown", "wrong", "ignore"}, optional
        How a row with the `status` "failed" counts: at its worst for each end of the interval, as the worst
        label, or not at all. "ignore" also overlooks rows that never arrive. By default the project's, or
        "unknown".
    mean_over : {"items", "units"}, optional
        The mean that you want; by default the project's. Rows that name users give the mean over users, and
        other rows the mean over items. If this asks for the other one, the rows are refused.
    path : str or path, optional
        A new SQLite file to store the experiment in, for `ABTest.open`. By default it stays in memory. If
        the file lies in a project, the experiment records the design and column names of its llmeval.toml.
    seed : int, default 0
        Seeds the draws of rows to label.

    See Also
    --------
    llmeval.compare : Compare two models in a finished table.

    Notes
    -----
    Traffic is cut into blocks of B = `items_per_label` items. Blocks are taken at random, and item j of
    a block is drawn with chance qⱼ, which is higher where the judges are less sure. With f the difference
    predicted from the judges' scores and d the difference of the labels,

        z = mean(f) + (dⱼ − fⱼ) / (B·qⱼ)

    averages to the block's true difference, whatever f is. The e-value is the wealth Π(1 + λz) of a bet on z,
    averaged over stakes λ. docs/internals/sequential.md has the proof and its conditions.

    If the rows name users, in `cluster`, `user_id` or the like, the difference is a mean over users. The
    interval allows for the unit that `compare` would find, such as a tenant or a repeated prompt.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"item": range(100)}).merge(pd.DataFrame({"model": ["old", "new"]}), how="cross")
    >>> ab = ABTest("old", "new", items_per_label=5)
    >>> ab.add(rows.assign(judge=0.5))
    200
    >>> todo = ab.request(20)
    >>> ab.label(todo.assign(label=todo["model"] == "new"))
    40
    >>> ab.status().verdict
    'better'
    """

    def __init__(
        self,
        baseline: str,
        candidate: str | Sequence[str],
        *,
        paired: bool = True,
        items_per_label: int = 20,
        alpha: float = 0.05,
        margin: float = 0.0,
        alternative: Alternative = "two-sided",
        higher_is_better: bool | None = None,
        bounds: Bounds | None = None,
        max_labels: int | None = None,
        checks: Checks = (),
        candidate_share: float | None = None,
        failures: Failures | None = None,
        mean_over: MeanOver | None = None,
        path: str | PathLike[str] | None = None,
        seed: int = 0,
    ) -> None:
        several = isinstance(candidate, list | tuple) and len(candidate)
        names = [str(name).strip() for name in (baseline, *(candidate if several else [candidate or ""]))]
        models = {"baseline": names[0], "candidate": names[1], "other_candidates": tuple(names[2:])}
        file = None if path is None else Path(path).expanduser()
        project = project_around(file)
        declared = declared_in(project)
        if higher_is_better is None and (higher_is_better := declared.direction("label")) is None:
            raise ask_direction(declared.label, "Pass --lower-is-better or --higher-is-better.")
        stated = declared.design_of("label")
        bounds = stated.bounds if bounds is None else bounds
        failures = (stated.failures or "unknown") if failures is None else failures
        of_project: dict[str, Any] = {"columns": project.columns} if project else {}
        if project and mean_over is None and stated.mean_over:
            of_project |= {"mean_over": stated.mean_over, "mean_over_file": str(project.settings_file)}
        checks = read_checks(checks, declared.direction)
        self._ledger = Ledger.create(Settings.among(locals() | models | of_project), file)

    @classmethod
    def _over(cls, ledger: Ledger) -> Self:
        experiment = cls.__new__(cls)
        experiment._ledger = ledger
        return experiment

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """Resume a stored experiment. Several processes may each open it and write.

        Parameters
        ----------
        path : str or path
            The file that ``ABTest(..., path=...)`` or ``llmeval ab new`` made.

        Returns
        -------
        ABTest
            The experiment, with its settings, rows and labels.
        """
        return cls._over(Ledger(ExperimentStore.open(Path(path).expanduser())))

    @property
    def design(self) -> Settings:
        """The settings that were fixed at creation, as fields named like the parameters."""
        return self._ledger.settings

    def assign(self, user: str | int, candidate_share: float | None = None) -> str:
        """Choose a user's model for split traffic: at random, but the same every time and on every machine.

        Parameters
        ----------
        user : str or int
            The user's id. Give it in the rows too, in a column `user_id`.
        candidate_share : float, optional
            The split now in force, as during a ramp-up. Give it in the rows too. Raising it moves users from
            the baseline to the candidates, and no others.

        Returns
        -------
        str
            The model's name. The candidates get `candidate_share` of the users, or by default as many each
            as the baseline.
        """
        return self.design.assign(user, candidate_share)

    def add(self, rows: "Tables | Sequence[Mapping[str, Any]]") -> int:
        """Store rows with their judge scores, in the order served. They are on disk when this returns.

        Parameters
        ----------
        rows : DataFrame, path, a list of those, or a list of dicts
            A score table with the columns `item` and `model`. For split traffic, a column `candidate_share`
            may give the split in force when each row was served. A request that failed has the `status`
            "failed", and may come again with its response. Labels given here are kept, but do not count.
            Dicts are the quickest way to add a few rows; they take no labels, and scores only as numbers.
            A row may have a transcript in `messages`, and a `context`, each as a list or as text.
            Columns may have the names that the project's llmeval.toml gave when the experiment was made.

        Returns
        -------
        int
            How many rows were new. A row that is already stored changes nothing.

        Raises
        ------
        InputError
            If a row conflicts with a stored one, split traffic visibly was not split at random, or the rows
            cannot give the `mean_over` that was asked for. Nothing is then added.
        """
        if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
            from llmeval.online.intake import add_table

            return add_table(self._ledger, cast("Tables", rows))
        from llmeval.online.records import add_records

        return add_records(self._ledger, rows)

    def request(self, n: int, rater: str | None = None) -> "pd.DataFrame":
        """Draw the next rows to label, at random from all the traffic that waits.

        Parameters
        ----------
        n : int
            How many full blocks of traffic to draw from. If fewer are ready, all of those are used. None are
            once `max_labels` is reached, or if no candidate can pass any more.
        rater : str, optional
            Who will label them. By default it is taken to be whoever rated last. If it is someone else,
            `pending` then lists the responses that only the earlier rater had rated.

        Returns
        -------
        DataFrame
            A row of each model for each block, with its ids and any prompt, reference, response, transcript
            and context. Add a column `label`, and give it to `label`. Equal texts are listed once, and not at
            all if the rater has rated them before, or an earlier request waits for them.
        """
        with self._ledger.store.writing():
            before = self._ledger.n_steps()
            rows = self._ledger.request(require_whole("The number of blocks", n, 0), rater)
            drawn = self._ledger.n_steps() - before
        if 0 < drawn < n:
            notes.info(f"Only {counted(drawn, 'block')} could be drawn from so far.")
        return self._to_label(rows)

    def pending(self) -> "pd.DataFrame":
        """List the requested rows that still lack a label. Of rows with equal texts, it lists the first.

        Returns
        -------
        DataFrame
            The rows as `request` returned them, in the order drawn.
        """
        return self._to_label([row for _, row in self._ledger.pending()])

    def _requests(self, rows: Sequence[int]) -> list[LabelRequest]:
        with self._ledger.store.reading() as db:
            return requests_for(db, self.design, rows)

    def _to_label(self, rows: Sequence[int]) -> "pd.DataFrame":
        from llmeval.online.frames import frame_of_requests

        return frame_of_requests(self._requests(rows))

    def queue(self, rater: str | None = "", n: int | None = None) -> list[LabelRequest]:
        """List the open requests for one rater, to be answered one by one with `rate` or `skip`.

        Parameters
        ----------
        rater : str, optional
            Who will rate them. What this rater skipped is left out, and what others skipped is offered.
            None leaves out nothing. Equal texts are listed once.
        n : int, optional
            The most to list; by default all. This draws nothing: call `request` when the list runs out.

        Returns
        -------
        list of LabelRequest
            Each with its `id`, `step`, `task`, `item`, `model` and `texts`, in the order drawn, but for a
            shuffle of the models within each block.
        """
        return self._requests(in_blind_order(self._ledger.pending(rater))[:n])

    def rate(self, id: int, label: float, rater: str = "", comment: str = "") -> None:
        """Store one rating. It replaces this rater's earlier one; several raters' ratings are averaged.

        It is a rating of the request's texts, and so of every drawn row that has the same ones.

        Parameters
        ----------
        id : int
            The request's, from `queue`.
        label : float
            Within the experiment's bounds.
        rater : str, optional
            Who gave it.
        comment : str, optional
            Kept with the rating, and shown by `table`.
        """
        low, high = label_bounds(self.design)
        if not isinstance(label, Real) or not low <= label <= high:
            raise InputError(f"A label is a number from {low:g} to {high:g}, not {label!r}.")
        self._ledger.label([Entry(self._requested(id), float(label), "answer", rater, comment)], revert=True)

    def skip(self, id: int, rater: str = "", comment: str = "") -> None:
        """Record that a rater saw a request and gave no label. It counts at its worst until someone does.

        Parameters
        ----------
        id : int
            The request's, from `queue`.
        rater : str, optional
            Who skipped it.
        comment : str, optional
            Why.
        """
        self._ledger.skip(self._requested(id), rater, comment)

    def _requested(self, id: int) -> int:
        row = require_whole("A request's id", id, 1, LARGEST_ID)
        self._ledger.view_of(row)
        return row

    def undo(self, rater: str = "") -> LabelRequest | None:
        """Take back a rater's last rating or skip. Called again, it takes back the one before.

        Parameters
        ----------
        rater : str, optional
            Whose to take back.

        Returns
        -------
        LabelRequest or None
            The request that it was about, or None if there is nothing to take back.
        """
        row = self._ledger.undo(rater)
        return None if row is None else self._requests([row])[0]

    def label(
        self, rows: "Tables", *, rater: str | None = None, correct: bool = False, revert: bool = False
    ) -> int:
        """Store labels, in any order and however late.

        A row's label is the mean of its raters' ratings, and a rater's changed rating is a correction. A
        label that was not requested is kept, and never counts.

        Parameters
        ----------
        rows : DataFrame, path, or a list of them
            Filled sheets, or rows with `item`, `model` and `label`, and `task` if the traffic has one.
        rater : str, optional
            Who gave the labels, where no column `rater` says. Otherwise each file is taken for a rater of
            its own, and all DataFrames for one.
        correct : bool, default False
            Make these labels final: they overrule all other ratings of the same texts, earlier or later.
        revert : bool, default False
            Restore labels that a correction has replaced. By default they are passed over, so that giving
            an old sheet again is harmless.

        Returns
        -------
        int
            How many labels were new or changed.

        Raises
        ------
        InputError
            If a label is out of bounds, matches no row or contradicts another. None is then stored.
        """
        from llmeval.online.intake import add_labels

        return add_labels(self._ledger, rows, rater, correct, revert)

    def write_off(self, rows: "Tables | None" = None) -> int:
        """Give up on requests that no rater ever saw. They then cost nothing, and never count.

        This is fair only if nobody chose which to leave. A request that was seen and skipped must stay.

        Parameters
        ----------
        rows : DataFrame, path, or a list of them, optional
            The lost rows, as `pending` or a copy of their sheet lists them. By default, each request's
            untouched tail: all that follows the last row that was labeled or skipped, or the whole of it.

        Returns
        -------
        int
            How many rows were written off. A block of which any row was labeled or skipped is kept.
        """
        if rows is None:
            return self._ledger.write_off(None)
        from llmeval.online.intake import write_off_sheets

        return write_off_sheets(self._ledger, rows)

    def status(self, candidate: str | None = None, *, path: bool = True) -> Status:
        """Say where the experiment stands. Looking costs nothing, however often you do.

        Parameters
        ----------
        candidate : str, optional
            Which candidate to compare with the baseline, if there are several.
        path : bool, default True
            Whether to work out the course of the test, for plots. Without it, `Status.path` is None.

        Returns
        -------
        Status
            The verdict, the difference with its confidence sequence, the guardrails, the state of the
            labeling and what to do next.
        """
        with self._ledger.store.reading() as db:
            return status_of(self._ledger.snapshot(db), self.design.arm_of(candidate), path)

    def table(self, *, every_row: bool = False) -> "pd.DataFrame":
        """Give the traffic as a score table, for `estimate` and other analyses.

        Parameters
        ----------
        every_row : bool, default False
            Give all stored rows, with a `label_prob` of 0 where none could be drawn. By default the table
            holds the blocks that were drawn from first, as far as nearly all requested labels are in.

        Returns
        -------
        DataFrame
            `label` holds the requested labels, and `label_prob` each row's chance of being drawn. Unless
            `every_row`, `weight` makes users count alike, or puts split traffic's models on the same traffic.
            `llmeval_settings` holds the label's direction and bounds, `failures` and `mean_over`, unless
            those are the defaults.
        """
        from llmeval.online import frames

        with self._ledger.store.reading() as db:
            now = self._ledger.snapshot(db)
            table = frames.score_table(now)
            kept = table if every_row else frames.sampled_rows(now, table)
        if left_out := len(table) - len(kept):
            notes.info(f"Not in this table: {counted(left_out, 'row')} from which no labels have come yet.")
        by_user = not every_row and self.design.design_of_rows(now.draws_users).mean_over == "units"
        return frames.stating(self.design, kept.reset_index(drop=True), by_user)

    def ratings(self) -> "pd.DataFrame":
        """List what each rater said of each response, as it now stands.

        Returns
        -------
        DataFrame
            A row for each rating, oldest first: the ids of the row on which it was given, the `criterion`,
            `rater`, `value` (NaN for a skip), whether it is `final`, its `comment` and `time` (in UTC), and
            the texts that the rater saw.
        """
        from llmeval.online.frames import frame_of_ratings

        with self._ledger.store.reading() as db:
            return frame_of_ratings(db, self.design)

    def replay(self) -> Self:
        """Audit the stored result, by applying the stored events again and drawing afresh.

        Returns
        -------
        ABTest
            A copy in memory, whose `status` should equal this one's.
        """
        return self._over(self._ledger.replay())

    def close(self) -> None:
        """Let go of the file. Everything acknowledged is already on disk."""
        self._ledger.store.close()

    def __repr__(self) -> str:
        return "\n\n".join(repr(self.status(name, path=False)) for name in self.design.candidates)
