"""Where an experiment stands."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from llmeval.betting.live import settle
from llmeval.checks.comparison import Comparison
from llmeval.checks.sequential.evidence import METHOD
from llmeval.online.guardrails import Guardrail
from llmeval.online.snapshot import Snapshot
from llmeval.online.standing import Standing
from llmeval.online.tables import last_id
from llmeval.online.traffic import judge_names
from llmeval.online.users import count_users
from llmeval.rows import Hypothesis
from llmeval.text import counted

if TYPE_CHECKING:
    import pandas as pd

NextStep = Literal["ship", "roll back", "wait for traffic", "label more"]
_LARGEST_LOG_E = math.log(1e300)  # So that the e-value stays a finite float.
_FEWEST_STEPS_TO_FORECAST = 20  # With fewer, the gap seen so far is mostly noise.
_ONE_SIDED_BY_CHANCE = 0.05  # A share of blocks with one model only that suggests no fault in the order.
_ROWS_SHOWN = 5  # Of the missing labels and of the history, so that the summary stays short.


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
        That of all the labels in hand. Later labels may undo it; `history` keeps the earlier ones.
    estimate : float
        The candidate's mean label minus the baseline's, or NaN before any requested label is back.
    low, high : float
        The confidence sequence: an interval that holds at all times at once, with chance 1 - alpha.
        A missing label counts at its worst for each end.
    e_value : float
        The evidence against a loss of exactly `margin`. 1/alpha decides.
    p_value : float
        One over `e_value`. It is valid whenever you stop.
    first_crossing : int or None
        The labeled items after which the e-value first reached 1/alpha.
    path : DataFrame
        The columns `labels`, `estimate`, `low`, `high` and `log_e_value`, at up to about 200 points.
    n_labeled, n_unlabeled : int
        Items with and without their requested labels. A pair counts once both its labels are in.
    unit : str
        "item", or the column that names users. The difference is then a mean over users, unless requests
        were drawn before the rows named any.
    n_missing : int
        Drawn requests that failed, and so have no response to label.
    next_step : {"ship", "roll back", "wait for traffic", "label more"}
        "ship" needs a verdict of "better" or "not worse", and every guardrail to hold. "roll back" follows
        "worse", a breached guardrail, a one-sided test that is far behind, or the end of `max_labels`.
        `advice` says it in words, with the reason.
    guardrails : tuple of Guardrail
        Each check's `metric`, `requirement`, `slice`, `baseline`, `estimate`, `low`, `high` and `verdict`
        ("pass", "fail" or "undecided"). `checks` gives them as a DataFrame.
    sample_ratio_mismatch : bool
        Whether the models' shares of the traffic contradict the declared split. There is then no verdict.
    far_behind : bool
        Whether a test that looks only for a gain would, had it looked, have found a loss.
    written_off : int
        Requested items that no rater saw, and that no longer count.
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

    next_step: NextStep
    guardrails: tuple[Guardrail, ...]
    sample_ratio_mismatch: bool
    far_behind: bool = False
    written_off: int
    pending: int
    holding_back: tuple[MissingLabel, ...]
    labels_needed: int | None
    history: tuple[RecordedVerdict, ...] = field(compare=False)
    blocks_ready: int
    unrequested_labels: int
    corrections_for_baseline: int
    corrections_for_candidate: int

    @property
    def checks(self) -> "pd.DataFrame":
        """The guardrails, with a row for each check and slice."""
        import pandas as pd

        return pd.DataFrame(map(vars, self.guardrails), columns=list(Guardrail.__annotations__))

    def decision_with(self, margin: str) -> str:
        if self.sample_ratio_mismatch:
            sentence = "No verdict: there is a sample-ratio mismatch, so some rows may have been lost."
        else:
            sentence = super().decision_with(margin)
        if breached := dict.fromkeys(it.metric for it in self.guardrails if it.verdict == "fail"):
            return f"{self.candidate} breaches the guardrail on {', '.join(breached)}. {sentence}"
        return sentence

    @property
    def advice(self) -> str:
        """`next_step`, with its reason where the verdict does not give that."""
        if self.next_step == "roll back":
            breached = any(it.verdict == "fail" for it in self.guardrails)
            unsettled = self.verdict == "inconclusive" and not (breached or self.far_behind)
            return "roll back" + ", since there is no verdict and no more labels will be drawn" * unsettled
        if self.sample_ratio_mismatch:
            return "find out why rows are missing, since more traffic or labels will not bring a verdict"
        if self.next_step == "wait for traffic" and self.verdict != "inconclusive":
            undecided = dict.fromkeys(it.metric for it in self.guardrails if it.verdict == "undecided")
            return (
                f"wait for traffic, until the guardrail on {' and that on '.join(undecided)} can be decided"
            )
        return self.next_step

    def __str__(self) -> str:
        summary = super().__str__().split("\n")
        if math.isnan(self.estimate):
            summary[1] = "No requested label has come back yet."
        lines = [
            *summary,
            *map(str, self.guardrails),
            f"Awaiting labels: {counted(self.pending, 'item')}. "
            f"Ready to request: {counted(self.blocks_ready, 'block')} of traffic.",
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
        if self.written_off:
            lines.append(f"Written off unseen: {counted(self.written_off, 'item')}.")
        record = [
            f"On record: {it.verdict} at {it.time}, with {counted(it.n_labeled, 'labeled item')}."
            for it in self.history
        ]
        if len(record) > _ROWS_SHOWN:
            record[1:-1] = [f"The verdict then changed {len(record) - 2:,} times."]
        lines += record
        return "\n".join([*lines, f"Next: {self.advice}."])


def _holding_back(standing: Standing) -> list[MissingLabel]:
    """The labels to chase.

    These are the missing ones that would bring a verdict by coming as predicted; or, failing that, those that
    later labels have overtaken, since each weakens the evidence from all that follow it.
    """
    steps, stop = standing.steps, None
    if standing.complete.all():
        return []
    if not standing.now.unit:
        bets = settle(steps.frozen[:, 1], steps.labels)
        hoped = bets._replace(gain=np.where(standing.complete, bets.gain, steps.frozen["gain"][:, 1].T))
        stop = standing.evidence_of(hoped).wealth.first_crossing
    chased = steps[: stop or np.flatnonzero(~np.isnan(steps.labels).all(axis=1)).max(initial=-1) + 1]
    query = "SELECT task, item, model FROM rows WHERE id = ?"
    found = (standing.now.db.execute(query, [it]).fetchone() for it in chased.rows[chased.waiting].tolist())
    return [MissingLabel(task or None, item, standing.settings.arms[model]) for task, item, model in found]


def _labels_needed(standing: Standing) -> int | None:
    evidence = standing.in_hand
    if evidence.n_steps < _FEWEST_STEPS_TO_FORECAST:
        return None
    steps = evidence.steps_needed()
    items_a_step = standing.labeled_items[standing.complete].sum() / evidence.n_steps
    items = max(steps, (~standing.complete).sum() if steps == 1 else 0) * items_a_step
    return int(float(f"{items:.2g}")) if math.isfinite(items) else None


def _corrections(now: Snapshot, arm: int) -> tuple[int, int]:
    """How many labels a correction has changed, in favour of the baseline and of the candidate."""
    query = (
        "SELECT model > 0, label > uncorrected FROM requests WHERE label != uncorrected AND model IN (0, ?)"
    )
    favoured = [
        bool(is_candidate) == (bool(rose) == now.settings.higher_is_better)
        for is_candidate, rose in now.db.execute(query, [arm])
    ]
    return favoured.count(False), favoured.count(True)


def _notes_on_lost_rows(standing: Standing) -> list[str]:
    now, notes, ratio = standing.now, [], standing.sample_ratio
    if ratio and standing.withheld:
        notes.append(
            f"{now.settings.arms[standing.arm]} has {ratio.expected + ratio.excess:,.0f} of "
            f"{counted(ratio.n, 'user' if now.user_column else 'row')}, where the declared split gives about "
            f"{ratio.expected:,.0f}. Find the cause, and start a new experiment with all rows in the order "
            "served. A request that got no response belongs there too, with the status failed."
        )
    elif ratio and standing.lost_share:
        notes.append(
            "One model has less traffic than the declared split gives it. "
            f"{standing.lost_share:.1%} of its rows count as lost, and so at their worst."
        )
    if standing.verdict != "inconclusive" and not now.settings.paired and now.settings.failures != "ignore":
        if ratio is None and standing.arm in now.in_play:
            notes.append("No split was declared (--candidate-share), so lost rows would have gone unnoticed.")
        elif ratio and ratio.possible_loss * standing.width > abs(standing.estimate) + now.settings.margin:
            notes.append(
                f"The counts cannot yet rule out that a model lost {ratio.possible_loss:.1%} of its rows, "
                "which could explain this verdict. Check that every request is logged, or add more traffic."
            )
        elif ratio and now.user_column:
            notes.append(
                "The split is checked by user, so rows lost from users who have others go unnoticed."
            )
    if now.unmatched:
        notes.append(f"Waiting for another model's row of the same item: {counted(now.unmatched, 'row')}.")
        if not now.n_items:
            notes[-1] += " If each request goes to one model only, start a new experiment with --unpaired."
        elif standing.lost_share:
            notes[-1] += " Until it comes, those that waited at the last request count at their worst."
    if failed := int(standing.steps.failed.sum()):
        counts = "as wrong" if now.settings.failures == "wrong" else "at their worst for each end"
        notes.append(
            f"Among the drawn rows: {counted(failed, 'failed request')}. Those count {counts}, until you add "
            "them again with a response."
        )
    return notes


def _notes_on_scope(standing: Standing) -> list[str]:
    now, settings, notes = standing.now, standing.settings, []
    if now.user_column and (unnamed := now.columns.n_without_user):
        notes.append(
            f"Without a {now.user_column}, and so each taken for a new user: {counted(unnamed, 'row')}."
        )
    if settings.other_candidates:
        notes.append(f"The error rate covers the {len(settings.candidates)} candidates together.")
    if standing.arm not in now.in_play:
        notes.append("This candidate was dropped, and costs no more labels.")
    elif not now.steps_left:
        notes.append(f"All {settings.max_labels:,} planned labels have been requested.")
    if now.unit:
        users, unreached = count_users(now, standing.arm, standing.steps[standing.complete])
        notes.append(
            f"The difference is a mean over {counted(users or unreached, 'user')}, not over requests."
        )
        if users and unreached:
            notes.append(f"Not counted yet: {counted(unreached, 'user')} from whom no labels have come.")
        if not settings.paired and (moved := int((~now.columns.as_first_assigned()).sum())):
            notes.append(
                f"Not counted: {counted(moved, 'row')} from after their user's model or split changed."
            )
        return notes
    if now.user_column:
        notes.append(
            "The difference is a mean over requests, since they are drawn one by one. As users return, "
            f"each label is worth {1 / standing.design_effect:.2g} of an independent one."
        )
    later = (now.n_blocks - standing.blocks_counted) * settings.block_length
    if standing.blocks_counted and later and standing.arm in now.in_play:
        notes.append(f"Not counted yet: {counted(later, 'item')} from which no labels have come.")
    one_sided = now.n_blocks - now.blocks_ready - last_id(now.db, "steps")
    if one_sided > _ONE_SIDED_BY_CHANCE * (now.n_blocks - now.blocks_ready):
        notes.append(
            f"In {counted(one_sided, 'period')} the models never served side by side, so nothing was drawn. "
            "Add both models' rows together, in the order served."
        )
    return notes


def _next_step(standing: Standing) -> NextStep:
    now = standing.now
    if standing.beaten:
        return "roll back"
    if standing.verdict != "inconclusive":
        return "ship" if all(it.verdict == "pass" for it in standing.guardrails) else "wait for traffic"
    if standing.withheld:
        return "wait for traffic"
    if not standing.complete.all():
        return "label more"
    if standing.arm not in now.in_play or not now.steps_left:
        return "roll back"
    return "label more" if now.blocks_ready else "wait for traffic"


def status_of(now: Snapshot, arm: int, with_path: bool = True) -> Status:
    """Without users or guardrails this reads only the requests, so its cost depends on the labels alone."""
    settings, db, standing = now.settings, now.db, Standing(now, arm)
    labeled, complete, evidence = standing.labeled_items, standing.complete, standing.in_order
    n_labeled, items_per_step = int(labeled.sum()), 1 if settings.paired else 2
    if now.unit:
        evidence = standing.in_hand
        labeled = np.diff(np.linspace(0, labeled[complete].sum(), evidence.n_steps + 1).round()).astype(int)
        complete = np.ones(evidence.n_steps, bool)
    stops = (standing.unbroken, np.flatnonzero(complete).max(initial=0) + 1)
    path = evidence.path(labeled, complete, stops).reset_index(drop=True) if with_path else None
    next_step, e_value = _next_step(standing), math.exp(min(standing.log_e_value, _LARGEST_LOG_E))
    asking = standing.verdict == "inconclusive" and next_step != "roll back" and not standing.withheld
    n_items = now.n_items if settings.paired else sum(n for model, _, n in now.tallies if model in (0, arm))
    for_baseline, for_candidate = _corrections(now, arm)
    history = db.execute("SELECT time, verdict, n_labeled FROM verdicts WHERE model = ? ORDER BY id", [arm])
    waiting = standing.steps.waiting
    hypothesis = Hypothesis.fields_of(settings)
    hypothesis["candidate"] = settings.arms[arm]
    return Status(
        **hypothesis,
        estimate=standing.estimate,
        low=standing.interval[0],
        high=standing.interval[1],
        p_value=1 / max(e_value, 1),
        e_value=e_value,
        first_crossing=None if standing.withheld else evidence.first_crossing(labeled),
        verdict=standing.verdict,
        method=METHOD,
        paired=settings.paired,
        n_labeled=n_labeled,
        n_unlabeled=n_items - n_labeled,
        judges=tuple(sorted(judge_names(db))),
        notes=(*_notes_on_lost_rows(standing), *_notes_on_scope(standing), *settings.direction_notes),
        path=path,
        unit=now.user_column or "item",
        n_missing=int(standing.steps.failed.sum()),
        next_step=next_step,
        guardrails=standing.guardrails,
        sample_ratio_mismatch=standing.withheld,
        far_behind=standing.far_behind,
        written_off=items_per_step * (last_id(db, "steps") - len(now.steps)),
        pending=int(waiting.any(axis=1).sum() if settings.paired else waiting.sum()),
        holding_back=tuple(_holding_back(standing) if asking else ()),
        labels_needed=_labels_needed(standing) if asking else None,
        history=tuple(RecordedVerdict(*record) for record in history),
        blocks_ready=now.blocks_ready,
        unrequested_labels=db.execute("SELECT count(*) FROM labels WHERE kind = 'unrequested'").fetchone()[0],
        corrections_for_baseline=for_baseline,
        corrections_for_candidate=for_candidate,
    )
