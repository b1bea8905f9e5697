"""Where an experiment stands."""

import math
import sqlite3
from dataclasses import dataclass, field, fields

import numpy as np

from llmeval.analysis.comparison import Comparison, Hypothesis
from llmeval.analysis.sequential.evidence import METHOD, Evidence
from llmeval.arrays import Floats
from llmeval.betting.live import Frozen, settle
from llmeval.online.ledger import Design, Ledger
from llmeval.online.store import last_id
from llmeval.online.traffic import judge_names
from llmeval.text import counted

_FEWEST_STEPS_TO_FORECAST = 20  # With fewer, the gap seen so far is mostly noise.
_ROWS_SHOWN = 5  # Of the missing labels, so that they fit on a line or two.


@dataclass(frozen=True)
class MissingLabel:
    """A requested row that lacks its label. `task` is None if the rows have no such column."""

    task: str | None
    item: str
    model: str

    def __str__(self) -> str:
        return f"{self.task + ' ' if self.task else ''}{self.item!r} ({self.model})"


@dataclass(frozen=True)
class RecordedVerdict:
    """A change of verdict, with its `time` (ISO 8601, in UTC) and the labeled items in hand then."""

    time: str
    verdict: str
    n_labeled: int


@dataclass(frozen=True, kw_only=True, repr=False)
class Status(Comparison):
    """Where a live experiment stands: a sequential `Comparison`, with the state of its labeling.

    It has every field of `Comparison`. Those that mean something special here are listed first.

    Attributes
    ----------
    verdict : {"better", "not worse", "worse", "inconclusive"}
        Once reached, it stands until the evidence supports the opposite one, or a correction undoes it.
    estimate : float
        The candidate's mean label minus the baseline's, or NaN before any requested label is back.
    low, high : float
        The confidence sequence: an interval that holds at all times at once, with chance 1 - alpha.
        A missing label counts at its worst for each end.
    e_value : float
        The strongest evidence so far against a loss of exactly `margin`. 1/alpha decides.
    p_value : float
        One over `e_value`. It is valid whenever you stop.
    first_crossing : int or None
        The labeled items after which the e-value first reached 1/alpha.
    path : DataFrame
        The columns `labels`, `estimate`, `low`, `high` and `log_e_value`, at up to about 200 points.
    n_labeled, n_unlabeled : int
        Items with and without their requested labels. A pair counts once both its labels are in.
    pending : int
        Items that were requested and still lack a label.
    holding_back : tuple of MissingLabel
        The `task`, `item` and `model` of each missing label that holds a verdict back.
    labels_needed : int or None
        A rough forecast of the further labeled items that a verdict needs, or None if there is none to make.
    history : tuple of RecordedVerdict
        The `time`, `verdict` and `n_labeled` of each change of verdict.
    blocks_ready : int
        Full blocks of traffic from which `request` has not yet drawn.
    unrequested_labels : int
        Labels that were kept but do not count.
    corrections_for_baseline, corrections_for_candidate : int
        Labels that now differ from their first version, by the model that the change favoured.
    """

    pending: int
    holding_back: tuple[MissingLabel, ...]
    labels_needed: int | None
    history: tuple[RecordedVerdict, ...] = field(compare=False)
    blocks_ready: int
    unrequested_labels: int
    corrections_for_baseline: int
    corrections_for_candidate: int

    def __str__(self) -> str:
        summary = super().__str__().split("\n")
        if math.isnan(self.estimate):
            summary[1] = "No requested label has come back yet."
        lines = [
            *summary,
            f"Awaiting labels: {counted(self.pending, 'item')}. "
            f"Ready to request: {counted(self.blocks_ready, 'block')}.",
        ]
        if self.holding_back:
            others = len(self.holding_back) - _ROWS_SHOWN
            shown = ", ".join(map(str, self.holding_back[:_ROWS_SHOWN]))
            more = f" and {others:,} more" if others > 0 else ""
            lines.append(f"Missing labels that hold a verdict back: {shown}{more}.")
        if self.labels_needed is not None:
            lines.append(f"At this gap, a verdict needs roughly {self.labels_needed:,} more labeled items.")
        if self.corrections_for_baseline or self.corrections_for_candidate:
            lines.append(
                f"Corrected labels: {self.corrections_for_candidate:,} in favour of {self.candidate}, "
                f"{self.corrections_for_baseline:,} in favour of {self.baseline}."
            )
        if self.unrequested_labels:
            lines.append(f"Kept but not counted: {counted(self.unrequested_labels, 'unrequested label')}.")
        lines += [
            f"On record: {it.verdict} at {it.time}, with {counted(it.n_labeled, 'labeled item')}."
            for it in self.history
        ]
        return "\n".join(lines)


def _holding_back(design: Design, frozen: Frozen, labels: Floats) -> list[int]:
    """The positions among the requests of the labels to chase.

    These are the missing ones that would bring a verdict by coming as predicted; or, failing that, those that
    later labels have overtaken, since each weakens the evidence from all that follow it.
    """
    missing = np.isnan(labels)
    waiting = missing.any(axis=1)
    if not waiting.any():
        return []
    bets = settle(frozen, labels)
    hoped = bets._replace(gain=np.where(waiting, frozen["gain"].T, bets.gain))
    last_answered = np.flatnonzero(~missing.all(axis=1)).max(initial=-1)
    stop = Evidence(hoped, design).wealth.first_crossing or last_answered + 1
    return np.flatnonzero(missing[:stop]).tolist()


def _labels_needed(design: Design, frozen: Frozen, labels: Floats) -> int | None:
    complete = ~np.isnan(labels).any(axis=1)
    if complete.sum() < _FEWEST_STEPS_TO_FORECAST:
        return None
    steps = Evidence(settle(frozen[complete], labels[complete]), design).steps_needed()
    items = max(steps, (~complete).sum() if steps == 1 else 0) * (1 if design.paired else 2)
    return int(float(f"{items:.2g}")) if math.isfinite(items) else None


def _corrections(db: sqlite3.Connection, design: Design) -> tuple[int, int]:
    """How many labels now differ from their first version, in favour of the baseline and of the candidate."""
    changes = db.execute("SELECT id % 2 = 0, label > first_label FROM requests WHERE label != first_label")
    favoured = [
        bool(is_candidate) == (bool(rose) == design.higher_is_better) for is_candidate, rose in changes
    ]
    return favoured.count(False), favoured.count(True)


def _traffic_notes(db: sqlite3.Connection, ledger: Ledger, n_steps: int) -> list[str]:
    notes = []
    arrived = ledger.n_arrived(db)
    if unmatched := last_id(db, "rows") - arrived:
        notes.append(f"Waiting for the other model's row of the same item: {counted(unmatched, 'row')}.")
        if not arrived:
            notes[-1] += " If each request goes to one model only, start a new experiment with --unpaired."
    if one_sided := last_id(db, "blocks") - n_steps:
        notes.append(
            f"In {counted(one_sided, 'block')} the models never served side by side, so nothing was drawn. "
            "Add both models' rows together, in the order served."
        )
    return notes


def status_of(ledger: Ledger) -> Status:
    """Reads the requests and nothing of the other rows, so its cost depends on the labels alone."""
    design = ledger.design
    with ledger.store.reading() as db:
        frozen, labels = ledger.bets(db)
        evidence = Evidence(settle(frozen, labels), design)
        verdict, decided_at = evidence.standing_verdict()
        undecided = verdict == "inconclusive"
        labeled, complete = design.labeled_items(labels), ~np.isnan(labels.sum(axis=1))
        unbroken = int(np.append(complete, False).argmin())
        path = evidence.path(
            labeled, complete, (unbroken, decided_at, np.flatnonzero(complete).max(initial=0) + 1)
        )
        notes = _traffic_notes(db, ledger, len(frozen)) + design.direction_notes

        estimate, low, high = math.nan, -evidence.width, evidence.width
        if len(path):
            # Missing labels widen the interval, so it stops where they begin to outweigh the rest.
            figures = path.loc[:, ["estimate", "low", "high"]].T
            estimate, low, high = figures[(path["high"] - path["low"]).loc[unbroken:].idxmin()]
            if decided_at and design.verdict_for(low, high) != verdict:
                notes.append(
                    f"The figures above cover the first {counted(decided_at, 'block')}. The evidence "
                    f"has since weakened, to {estimate:+.4f}, within [{low:+.4f}, {high:+.4f}]."
                )
                estimate, low, high = figures[decided_at]

        items_per_step = 1 if design.paired else 2
        query = "SELECT task, item, model FROM requests JOIN rows ON rows.id = row WHERE requests.id = ?"
        chased = _holding_back(design, frozen, labels) if undecided else []
        missing = [db.execute(query, [position + 1]).fetchone() for position in chased]
        for_baseline, for_candidate = _corrections(db, design)
        history = db.execute("SELECT time, verdict, n_labeled FROM verdicts ORDER BY id")
        return Status(
            **{it.name: getattr(design, it.name) for it in fields(Hypothesis)},
            estimate=estimate if complete.any() else math.nan,
            low=low,
            high=high,
            p_value=evidence.wealth.p_value,
            e_value=evidence.wealth.peak_e_value,
            first_crossing=evidence.first_crossing(labeled),
            verdict=verdict,
            method=METHOD,
            paired=design.paired,
            n_labeled=int(labeled.sum()),
            n_unlabeled=ledger.n_arrived(db) * items_per_step // 2 - int(labeled.sum()),
            judges=tuple(sorted(judge_names(db))),
            notes=tuple(notes),
            path=path.reset_index(drop=True),
            pending=items_per_step * len(frozen) - int(labeled.sum()),
            holding_back=tuple(
                MissingLabel(task or None, item, design.models[m]) for task, item, m in missing
            ),
            labels_needed=_labels_needed(design, frozen, labels) if undecided else None,
            history=tuple(RecordedVerdict(*record) for record in history),
            blocks_ready=ledger.n_arrived(db) // (2 * design.items_per_label) - last_id(db, "blocks"),
            unrequested_labels=db.execute(
                "SELECT count(*) FROM labels WHERE kind = 'unrequested'"
            ).fetchone()[0],
            corrections_for_baseline=for_baseline,
            corrections_for_candidate=for_candidate,
        )
