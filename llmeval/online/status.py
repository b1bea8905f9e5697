"""The result of a live experiment, and how it reads."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from llmeval.checks.comparison import Comparison
from llmeval.online.guardrails import Guardrail
from llmeval.text import counted

if TYPE_CHECKING:
    import pandas as pd

NextStep = Literal["ship", "roll back", "wait for traffic", "label more"]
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
        What was taken as one independent draw: the unit that `compare` finds in `ABTest.table`. It sets the
        interval's width, and never what the difference is a mean over.
    n_missing : int
        The failed requests and the skipped labels in `ABTest.table`.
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
    unseen_difference : bool
        Whether the candidate would pass, but a judge clearly tells apart responses that raters see as equal.
        There is then no verdict.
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
    unseen_difference: bool = False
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
        elif self.unseen_difference:
            sentence = "No verdict: a judge tells apart responses that raters see as equal."
        else:
            sentence = super().decision_with(margin)
        if breached := self._metrics_that("fail"):
            return f"{self.candidate} breaches the guardrail on {', '.join(breached)}. {sentence}"
        return sentence

    def _metrics_that(self, verdict: str) -> list[str]:
        """The metrics of the guardrails with this verdict, each once."""
        return list(dict.fromkeys(one.metric for one in self.guardrails if one.verdict == verdict))

    @property
    def advice(self) -> str:
        """`next_step`, with its reason where the verdict does not give that."""
        if self.next_step == "roll back":
            if self.verdict != "inconclusive" or self._metrics_that("fail") or self.far_behind:
                return "roll back"
            return "roll back, since there is no verdict and no more labels will be drawn"
        if self.sample_ratio_mismatch:
            return "find out why rows are missing, since more traffic or labels will not bring a verdict"
        if self.unseen_difference:
            return "find out what the judge reads and the raters do not see"
        if self.next_step == "wait for traffic" and self.verdict != "inconclusive":
            if held_open := [guardrail.metric for guardrail in self.guardrails if guardrail.held_open]:
                return f"wait for traffic, but the guardrail on {held_open[0]} may need fewer failed requests"
            undecided = " and that on ".join(self._metrics_that("undecided"))
            return f"wait for traffic, until the guardrail on {undecided} can be decided"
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
            f"On record: {one.verdict} at {one.time}, with {counted(one.n_labeled, 'labeled item')}."
            for one in self.history
        ]
        if len(record) > _ROWS_SHOWN:
            record[1:-1] = [f"The verdict then changed {len(record) - 2:,} times."]
        lines += record
        return "\n".join([*lines, f"Next: {self.advice}."])
