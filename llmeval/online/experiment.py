"""A live A/B experiment that may be looked at, and stopped, at any time."""

import logging
from os import PathLike
from pathlib import Path
from typing import Self

import pandas as pd

from llmeval.analysis.sequential.evidence import label_bounds
from llmeval.arrays import Bounds
from llmeval.errors import require_whole
from llmeval.labeling.sheets import open_sheet
from llmeval.online import frames
from llmeval.online.ledger import Design, Ledger
from llmeval.online.status import Status, status_of
from llmeval.online.store import ExperimentStore
from llmeval.read import read_scores
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.schema import folded
from llmeval.scores.source import Tables
from llmeval.stats.options import Alternative
from llmeval.text import counted

_FOR_LABELING = ["task", "item", "model", "prompt", "question", "reference", "response", "opponent_response"]

notes = logging.getLogger("llmeval")


class ABTest:
    """Compare a candidate with a baseline on live traffic, from judge scores and a few requested labels.

    `add` rows as they are served, `request` a few to label, give their labels to `label`, and read `status`.
    However often you look, and whatever the judge does, the chance of a false verdict is at most `alpha`.
    None of the settings can change later.

    Parameters
    ----------
    baseline, candidate : str
        The models, as the column `model` names them.
    paired : bool, default True
        Whether both models answer each item. Otherwise each request must go to one of them at random.
    items_per_label : int, default 20
        One item in this many is drawn for labeling.
    alpha : float, default 0.05
        The chance of ever giving a false verdict.
    margin : float, default 0
        The loss that you accept, in the labels' units. A smaller loss gives the verdict "not worse".
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        Which way the candidate's mean may be shown to differ. One side alone gets all of alpha.
    higher_is_better : bool, default True
        Whether a higher label is a better one.
    bounds : (float, float), optional
        The least and the greatest possible label; by default 0 and 1. They are never inferred.
    path : str or path, optional
        A new SQLite file to store the experiment in, for `ABTest.open`. By default it stays in memory.
    seed : int, default 0
        Seeds the draws of rows to label.

    See Also
    --------
    llmeval.compare : Compare two models in a finished table.

    Notes
    -----
    Traffic is cut into blocks of B = `items_per_label` items. Item j of a block is drawn with chance qⱼ,
    which is higher where the judges are less sure. With f the difference predicted from the judges' scores
    and d the difference of the labels,

        z = mean(f) + (dⱼ − fⱼ) / (B·qⱼ)

    averages to the block's true difference, whatever f is. The e-value is the wealth Π(1 + λz) of a bet on z,
    averaged over stakes λ. docs/sequential.md has the proof.

    Examples
    --------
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
        candidate: str,
        *,
        paired: bool = True,
        items_per_label: int = 20,
        alpha: float = 0.05,
        margin: float = 0.0,
        alternative: Alternative = "two-sided",
        higher_is_better: bool = True,
        bounds: Bounds | None = None,
        path: str | PathLike[str] | None = None,
        seed: int = 0,
    ) -> None:
        baseline, candidate = str(baseline).strip(), str(candidate).strip()
        design = Design.among(locals())
        self._ledger = Ledger.create(design, None if path is None else Path(path).expanduser())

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
    def design(self) -> Design:
        """The settings that were fixed at creation, as fields named like the parameters."""
        return self._ledger.design

    def add(self, rows: Tables) -> int:
        """Store rows with their judge scores, in the order served.

        Parameters
        ----------
        rows : DataFrame, path, or a list of them
            A score table with the columns `item` and `model`. For split traffic, a column `candidate_share`
            may give the split in force when each row was served. Failed requests are left out. Labels given
            here are kept, but do not count.

        Returns
        -------
        int
            How many rows were new. A row that is already stored changes nothing.

        Raises
        ------
        InputError
            If a row conflicts with a stored one, or split traffic visibly was not split at random. Nothing
            is then added.
        """
        if isinstance(rows, pd.DataFrame):
            if not len(rows):
                return 0
            rows = rows if "label" in map(folded, rows.columns) else rows.assign(label=float("nan"))
        table = read_scores(rows, bounds=label_bounds(self.design))
        if "status" in table.columns and (failed := table["status"] == "failed").any():
            notes.warning(
                f"Left out {counted(failed.sum(), 'failed request')}. Add them once they are answered."
            )
            table = table[~failed]
        with self._ledger.store.writing() as db:
            n_new = self._ledger.add(frames.delivery_of(table, db, self.design))
            labeled = table[table["label"].notna()]
            if len(labeled):
                labels = frames.labels_in([open_sheet(labeled)], db, self.design)
                self._note_unrequested(self._ledger.label(labels, answering=False)["unrequested"])
        return n_new

    def request(self, n: int) -> pd.DataFrame:
        """Draw the next rows to label.

        Parameters
        ----------
        n : int
            How many full blocks of traffic to draw from. If fewer are ready, all of those are used.

        Returns
        -------
        DataFrame
            Two rows for each block, one of each model, with their ids and any prompt, reference and response.
            Add a column `label`, and give it to `label`.
        """
        return self._to_label(self._ledger.request(require_whole("The number of blocks", n, 0)))

    def pending(self) -> pd.DataFrame:
        """List the requested rows that still lack a label.

        Returns
        -------
        DataFrame
            The rows as `request` returned them, in the order drawn.
        """
        return self._to_label(self._ledger.pending())

    def _to_label(self, ids: list[int]) -> pd.DataFrame:
        with self._ledger.store.reading() as db:
            rows = frames.frame_of(db, self.design, "id IN among", ids)
        return rows.loc[ids].filter(_FOR_LABELING).reset_index(drop=True)

    def label(self, rows: Tables, *, revert: bool = False) -> int:
        """Store labels, in any order and however late.

        A different label for the same row corrects the earlier one. A label that was not requested is kept,
        and never counts.

        Parameters
        ----------
        rows : DataFrame, path, or a list of them
            Filled sheets, or rows with `item`, `model` and `label`, and `task` if the traffic has one.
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
        sheets = [open_sheet(sheet) for sheet in distinct_inputs([rows])]
        with self._ledger.store.writing() as db:
            kinds = self._ledger.label(frames.labels_in(sheets, db, self.design), revert=revert)
        self._note_unrequested(kinds["unrequested"])
        if kinds["correction"]:
            notes.warning(f"Corrected {counted(kinds['correction'], 'label')}, and recomputed the evidence.")
        if kinds["outdated"]:
            notes.warning(
                f"Passed over {counted(kinds['outdated'], 'label')} that a correction had replaced. "
                "To change back, label again with --revert (revert=True)."
            )
        return kinds.total() - kinds["repeat"] - kinds["outdated"]

    @staticmethod
    def _note_unrequested(count: int) -> None:
        if count:
            notes.warning(
                f"Kept {counted(count, 'unrequested label')}. A label counts only when it is given "
                "to `label` after `request` drew its row."
            )

    def status(self) -> Status:
        """Say where the experiment stands. Looking costs nothing, however often you do.

        Returns
        -------
        Status
            The verdict, the difference with its confidence sequence, and the state of the labeling.
        """
        return status_of(self._ledger)

    def table(self, *, every_row: bool = False) -> pd.DataFrame:
        """Give the traffic as a score table, for `estimate` and other analyses.

        Parameters
        ----------
        every_row : bool, default False
            Give all stored rows, with a `label_prob` of 0 where none could be drawn. By default the table
            ends with the last block up to which nearly all requested labels are in.

        Returns
        -------
        DataFrame
            `label` holds the requested labels, and `label_prob` each row's chance of being drawn. For split
            traffic, unless `every_row`, `weight` puts both models on the same traffic.
        """
        with self._ledger.store.reading() as db:
            table = frames.score_table(db, self.design)
            settled = table if every_row else frames.settled_rows(db, self._ledger, table)
        if left_out := len(table) - len(settled):
            notes.info(
                f"Not counted yet: {counted(left_out, 'row')} that arrived after the last labeled block. "
                "every_row=True includes them."
            )
        return settled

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
        return repr(self.status())
