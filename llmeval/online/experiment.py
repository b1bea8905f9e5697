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
from llmeval.text import counted

_FOR_LABELING = ["task", "item", "model", "prompt", "question", "reference", "response", "opponent_response"]

notes = logging.getLogger("llmeval")


class ABTest:
    """Compare a candidate with a baseline on live traffic, from judge scores and the labels that it requests.

    However often you look, and whatever the judge does, the chance of a false verdict is at most `alpha`.
    With `paired`, both models answer each item; otherwise each request goes to one of them at random.
    One item in every `items_per_label` is drawn for labeling. With `path` the experiment is stored, and
    `ABTest.open` resumes it. The other options are those of `compare`. None can change later.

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
        alternative: str = "two-sided",
        higher_is_better: bool = True,
        bounds: Bounds | None = None,
        path: str | PathLike[str] | None = None,
        seed: int = 0,
    ) -> None:
        design = Design(
            baseline=str(baseline).strip(),
            candidate=str(candidate).strip(),
            paired=paired,
            items_per_label=items_per_label,
            alpha=alpha,
            margin=margin,
            alternative=alternative,
            higher_is_better=higher_is_better,
            bounds=bounds,
            seed=seed,
        )
        self._ledger = Ledger.create(design, None if path is None else Path(path).expanduser())

    @classmethod
    def _over(cls, ledger: Ledger) -> Self:
        experiment = cls.__new__(cls)
        experiment._ledger = ledger
        return experiment

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """Resume a stored experiment. Several processes may each open it and write."""
        return cls._over(Ledger(ExperimentStore.open(Path(path).expanduser())))

    @property
    def design(self) -> Design:
        """What was fixed at creation."""
        return self._ledger.design

    def add(self, rows: Tables) -> int:
        """Store score-table rows, in the order served, and return how many were new.

        A row that is already stored changes nothing. One that conflicts with it refuses the whole delivery.
        For split traffic, a column `candidate_share` may give the split in force when each row was served.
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
        """Draw from the next `n` full blocks, or all there are, and return the rows to label: two a block."""
        return self._to_label(self._ledger.request(require_whole("The number of blocks", n, 0)))

    def pending(self) -> pd.DataFrame:
        """The requested rows that still lack a label, as `request` returned them."""
        return self._to_label(self._ledger.pending())

    def _to_label(self, ids: list[int]) -> pd.DataFrame:
        with self._ledger.store.reading() as db:
            rows = frames.frame_of(db, self.design, "id IN among", ids)
        return rows.loc[ids].filter(_FOR_LABELING).reset_index(drop=True)

    def label(self, rows: Tables, *, revert: bool = False) -> int:
        """Store labels, from filled sheets or rows with item, model and label. Returns how many were new.

        They may come in any order, however late. A different label for the same row corrects the earlier one.
        One that was since corrected is passed over unless `revert`, so an old sheet is harmless.
        A label that was not requested is kept, and never counts.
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
        """The verdict, the difference with its confidence sequence, and the state of the labeling."""
        return status_of(self._ledger)

    def table(self, *, every_row: bool = False) -> pd.DataFrame:
        """The rows that the labels speak for, as a score table for `estimate` and other analyses.

        Those are the first blocks, as far as nearly all requested labels are in. `label` holds requested
        labels, and `label_prob` their chances. For split traffic, `weight` puts both models on the same
        traffic. `every_row` gives all stored rows, with a `label_prob` of 0 where none could be drawn.
        """
        with self._ledger.store.reading():
            table = frames.score_table(self._ledger)
            if every_row:
                return table
            settled = frames.settled_rows(self._ledger, table)
        if left_out := len(table) - len(settled):
            notes.info(
                f"Left out {counted(left_out, 'row')} that no labels speak for yet. every_row=True has all."
            )
        return settled

    def replay(self) -> Self:
        """Apply the stored events again, in memory, drawing afresh: an audit of the stored result."""
        return self._over(self._ledger.replay())

    def close(self) -> None:
        """Let go of the file. Everything acknowledged is already on disk."""
        self._ledger.store.close()

    def __repr__(self) -> str:
        return repr(self.status())
