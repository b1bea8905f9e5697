"""A table whose draws stopped when the answer was known, as every analysis must read it.

Its models' means and differences come from the bets that stopped it. For anything else, such as a slice or
a cost, its rows are a weighted sample, and the error rate is divided to allow for the choice of when to stop.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.betting.pool.outcome import Answer
from llmeval.errors import InputError
from llmeval.rows.account import Finding
from llmeval.rows.design import Design
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.worst import stand_ins
from llmeval.scores.codes import item_codes
from llmeval.scores.schema import ROUND_COLUMNS, SKIPPED, STOP_COLUMNS, folded
from llmeval.scores.stopped import COMPLETE, SETTLED, UNDRAWN, DrawRecord, drawn_for, question_of, unit_values
from llmeval.scores.values import failed_rows, numbers_in
from llmeval.stats.options import Failures
from llmeval.text import counted, listing

# A normal interval at alpha / 40 holds at every size from n to 400 n at once, except with a chance of about
# alpha: that chance is near z * density(z) * log(400), as for any repeated test.
_ANY_STOP = 40


@dataclass(frozen=True)
class Stopped:
    """`item`, `labels` and `failed` go with the record's rows. `n_rows` counts the rows kept, by model.

    `known` holds all rows of the models that have a value for every item, as an ordinary table. If the bets
    have `overlooked` its weights or its units, they do not answer for it.
    """

    record: DrawRecord
    item: Ints
    labels: Floats
    failed: Bools
    n_rows: Mapping[str, int]
    metric: str
    known: pd.DataFrame
    overlooked: str | None = None

    @property
    def alpha_share(self) -> float:
        """Of the error rate, for a fixed-sample interval. A width does not stop on the estimate."""
        return 1.0 if self.record.goal.until == "width" else 1 / _ANY_STOP

    def answer(
        self,
        models: Sequence[str],
        options: AnalysisOptions,
        paired: bool = False,
        raised: str | None = None,
        **goal: Any,
    ) -> Answer:
        """What the draws say of `models`, with changes to the `goal`; if `paired`, those that asked all.

        The `raised` model's missing values are at their highest, and the others' at their lowest. With none,
        each bet takes them at their worst for itself.
        """
        record = self.record.of_models(models)
        asked = replace(record.goal, alpha=options.alpha, alternative=options.alternative, **goal)
        rows, (least, most) = record.number >= 0, asked.bounds
        # The bets need a value for every draw, so a failure that is to be ignored stays unknown.
        failures: Failures = "wrong" if options.failures == "wrong" else "unknown"
        labels = np.where(self.failed, np.nan, self.labels)[rows]
        for code, model in enumerate(models):
            instead = stand_ins(asked.bounds, model == raised, failures, options.higher_is_better)
            own = (record.model[rows] == code) & np.isnan(labels)
            if raised is not None:
                labels[own] = instead.skipped
            if raised is not None or failures == "wrong":
                labels[own & self.failed[rows]] = instead.failed
        cell, shape = (record.number * len(models) + record.model)[rows], (len(record.draws), len(models))
        ends = (unit_values(cell, self.item[rows], labels, shape, end) for end in (least, most))
        count = int((~np.isnan(record.draws["rest"])).all(axis=1).sum()) if paired else None
        return Answer.after(asked, record.start, record.draws[:count], *asked.scaled_range(*ends))


def with_own_baseline(frame: pd.DataFrame, options: AnalysisOptions) -> AnalysisOptions:
    """Unless a model is named, the baseline is the one that the draws were made against."""
    question = None if options.names_a_model else question_of(frame)
    return replace(options, baseline=question[0]) if question else options


def with_own_question(frame: pd.DataFrame, options: AnalysisOptions, metric: str) -> AnalysisOptions:
    """The options with the baseline of a run that was made for a verdict and, unless given, its margin."""
    options, question = with_own_baseline(frame, options), question_of(frame)
    if metric == "label" and question and not drawn_for(frame).any() and not options.margin_given:
        return replace(options, margin=options.margin or question[1])
    return options


def as_sampled(
    frame: pd.DataFrame, options: AnalysisOptions, metric: str, as_label: bool
) -> tuple[pd.DataFrame, AnalysisOptions, Stopped | None, list[Finding]]:
    """The rows that count with their weights, the options that the draws fixed, the record, and findings.

    The record is None if the rows are ordinary: all have values, or the question is about other models.
    `metric` is the name of the column in the label's place, which was read `as_label` or is a check's.
    """
    ours, whole = drawn_for(frame), frame.drop(columns=list(STOP_COLUMNS), errors="ignore")
    others = frame["model"][~ours].unique().tolist()
    asked_others = [name for name in (options.baseline, options.candidate) if name in others]
    if len(asked_others) == 2 or not ours.any():
        return whole[~ours].reset_index(drop=True), options, None, []
    frame = frame[ours].reset_index(drop=True)
    record, labels = DrawRecord.of(frame), frame["label"].to_numpy(float)
    failed = failed_rows(frame)
    item, goal = item_codes(frame), record.goal
    tied = (numbers_in(frame, "label_prob") == 0) & (record.number == SETTLED) & np.isnan(labels)
    frame = frame.drop(columns=[*STOP_COLUMNS, *ROUND_COLUMNS, "label_prob"], errors="ignore")
    # A table from which the unlabeled rows were deleted has no blanks either, and is still a stopped one.
    is_whole = record.whole_pool and len(np.unique(item)) >= record.start.units
    if is_whole and not (np.isnan(labels) & ~failed).any():
        return whole, options, None, []
    if asked_others:
        raise InputError(
            f"The draws were made for {listing(record.models)} and stopped early, so they cannot be set "
            f"against {asked_others[0]}. Compare those that they were made for, or {COMPLETE}."
        )
    if not len(record.draws):
        raise InputError("The draws stopped before the first of them had its values. Continue them.")
    if as_label and folded(metric) in ("label", folded(record.column)):
        recorded = Design(higher_is_better=goal.higher_is_better, bounds=goal.bounds)
        metric, options = "label", options.under(Design().filled_from(recorded, "recorded"))
        if goal.until == "verdict" and not options.margin_given:
            options = replace(options, margin=options.margin or goal.margin)

    drawn = record.number >= 0
    counts = np.zeros(len(record.models), dtype=np.int64)
    np.maximum.at(counts, record.model[drawn], record.number[drawn] + 1)
    named = [at for at, name in enumerate(record.models) if name in (options.baseline, options.candidate)]
    # Two models of a race are compared on the draws that asked both.
    counts[named] = counts[named].min(initial=len(record.draws))
    kept = (record.number != UNDRAWN) & (record.number < counts[record.model])
    weight = _weights(record, counts[record.model]) * frame.get("weight", 1.0)
    sample = frame.assign(weight=weight, **{SKIPPED: np.isnan(labels) & ~failed & ~tied})
    if tied.any():  # Equal responses were never asked for. The other rows' chances are in their weights.
        sample["label_prob"] = np.where(tied, 0.0, 1.0)
    sample = sample[kept].reset_index(drop=True)
    lacking = frame["model"][np.isnan(labels) & ~failed].unique()
    known = whole[whole["model"].isin({*record.whole_models} - {*lacking})].reset_index(drop=True)
    n_rows, overlooked = sample["model"].value_counts().to_dict(), _overlooked(frame, record)
    stopped = Stopped(record, item, labels, failed, n_rows, metric, known, overlooked)
    unit = "item" if len(record.draws) == len(np.unique(item[drawn])) else "independent unit"
    note = (
        f"The draws stopped after {len(record.draws):,} of {counted(record.start.units, unit)}, and the "
        "intervals allow for that."
    )
    findings = [Finding("early stop", len(frame) - len(sample), note)]
    if overlooked:
        note = f"The draws stopped without regard to the table's {overlooked}, so the intervals are wider."
        findings.append(Finding("early stop", 0, note))
    if tied.any() and metric == "label":
        n_tied = counted(len(np.unique(item[tied])), "item")
        note = f"The models are the same on {n_tied}, where the difference is 0 without a label."
        findings.append(Finding("early stop", 0, note))
    if others:
        left_out = f"Left out, since the draws were not made for them: {listing(others)}."
        findings.append(Finding("early stop", int((~ours).sum()), left_out))
    return sample, options, stopped, findings


def _overlooked(frame: pd.DataFrame, record: DrawRecord) -> str | None:
    """What the rows have that the bets did not allow for: "weights", wider "units", or None."""
    if "weight" in frame and frame["weight"].nunique() > 1:
        return "weights"
    if "cluster" not in frame:
        return None
    draws_in_unit = pd.Series(record.number).groupby([frame["cluster"].to_numpy(), record.model]).nunique()
    return "units" if (draws_in_unit > 1).any() else None


def _weights(record: DrawRecord, n_draws: Ints) -> Floats:
    """By row, the number of units that it stands for.

    These make a mean of the z's of `betting.pool.tally`, without predictions, a weighted sum of the values.
    The z's are weighted so that even chances give equal weights.
    """
    drawn, size = record.number >= 0, record.start.open_units
    number, count = record.number[drawn], n_draws[drawn]
    left = size - number
    weights = np.asarray(record.number == SETTLED, dtype=float)
    uneven = 1 / (left * record.draws["chance"][number]) - 1
    weights[drawn] = (1 + (size - count) / (left - 1).clip(1) * uneven) * size / count.clip(1)
    return weights
