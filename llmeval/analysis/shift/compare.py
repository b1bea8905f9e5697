"""Compare two models in a score table under an assumption that the user names."""

import math
from typing import get_args

import numpy as np
import pandas as pd

from llmeval.analysis.shift.counting import (
    USE_THE_DEFAULT,
    Groups,
    ScoreBins,
    count_rows,
    item_key,
    require_same_tasks,
    rows_of,
)
from llmeval.analysis.shift.streaming import CONCEPT_SHIFT, CONTRADICTED, INCONCLUSIVE, LABEL_SHIFT
from llmeval.betting.shift.finished import OneSide, difference_limits, judge_totals, running_totals
from llmeval.betting.shift.winning import estimated_accuracy
from llmeval.betting.wealth import Wealth
from llmeval.checks.effect import Measurement
from llmeval.errors import InputError, require_choice
from llmeval.rows import Hypothesis, Pair
from llmeval.scores.schema import judge_columns
from llmeval.scores.versions import require_one_version
from llmeval.stats.options import Assumption
from llmeval.text import counted


def compare_assuming(pair: Pair, assume: Assumption) -> Measurement:
    """The joint test of the candidate's rows against a null estimated from the baseline's.

    The verdict comes from the final wealth, which depends on counts alone. The seed orders only the path.
    A two-sided comparison tests for a gain and for a loss, at half of alpha each.
    """
    require_choice("assume", assume, get_args(Assumption))
    table, hypothesis, seed = pair.frame, pair.hypothesis, pair.options.seed
    _require_testable(hypothesis)
    if pair.drifts:
        raise InputError(
            "The models' shares of the traffic change along the file, which the shift tests would take for a "
            f"difference between them. {USE_THE_DEFAULT}"
        )
    label_shift = assume == "label-shift"
    old, new = rows_of(table, hypothesis.baseline), rows_of(table, hypothesis.candidate)
    both = pd.concat([old, new], ignore_index=True)
    if label_shift:  # Under concept shift, WinCheck checks this.
        require_same_tasks(old, new)
    coding = ScoreBins.of(old) if label_shift else Groups.of(both)
    if label_shift and coding.column:  # This test compares the two models' scores.
        require_one_version(both, coding.column)
    baseline = count_rows(old, coding)
    totals = running_totals(count_rows(new, coding), np.random.default_rng(seed))

    rising = {"two-sided": (True, False), "greater": (True,), "less": (False,)}[hypothesis.alternative]
    alpha = hypothesis.alpha / len(rising)
    sides = {
        up == hypothesis.higher_is_better: judge_totals(baseline, totals, alpha, label_shift, gain=up)
        for up in rising
    }
    verdict, reasons = _verdict(sides, label_shift)
    leading = np.max([side.wealth.path for side in sides.values()], axis=0)
    wealth = Wealth(hypothesis.alpha).extend(leading - math.log(len(sides)))

    estimate = estimated_accuracy(totals) - estimated_accuracy(baseline)
    low, high = difference_limits(baseline, totals, hypothesis.alpha)
    path = pd.DataFrame(
        {
            "labels": totals.by_label.sum(axis=1),
            "estimate": estimate,
            "low": -1.0 if hypothesis.alternative == "less" else np.minimum(low, estimate),
            "high": 1.0 if hypothesis.alternative == "greater" else np.maximum(high, estimate),
            "log_e_value": wealth.path,
        }
    )
    last = path.iloc[-1]
    wins = [int(side.won.argmax()) for side in sides.values() if side.won[-1]]
    labeled = both["label"].notna()
    if key := item_key(both):
        labeled = labeled.groupby([both[name] for name in key], dropna=False).any()
    return Measurement(
        estimate=float(last["estimate"]),
        low=float(last["low"]),
        high=float(last["high"]),
        p_value=min(1.0, len(sides) * min(side.p_value for side in sides.values())),
        claim=verdict,
        method=f"joint {assume}",
        paired=False,
        n_labeled=int(labeled.sum()),
        n_unlabeled=int((~labeled).sum()),
        judges=(coding.column,) if label_shift and coding.column else (),
        notes=(*reasons, *_notes(coding, both)),
        e_value=wealth.e_value,
        first_crossing=int(path["labels"].iloc[min(wins)]) if wins else None,
        assumption=LABEL_SHIFT if label_shift else CONCEPT_SHIFT,
        path=path,
    )


def _require_testable(hypothesis: Hypothesis) -> None:
    if hypothesis.margin:
        raise InputError(f"The shift tests cannot test a margin. {USE_THE_DEFAULT}")
    if hypothesis.bounds is not None and tuple(hypothesis.bounds) != (0, 1):
        raise InputError(
            f"The shift tests need labels of 0 or 1, not bounds of {hypothesis.bounds}. {USE_THE_DEFAULT}"
        )


def _verdict(sides: dict[bool, OneSide], label_shift: bool) -> tuple[str, list[str]]:
    """The verdict and what explains it. A side's key says whether it tests for an improvement."""
    if any(side.contradicted[-1] for side in sides.values()):
        how = "judge's scores go with the labels differently" if label_shift else "groups' shares differ"
        reason = f"Between these models the {how}, so this test's evidence does not count. {USE_THE_DEFAULT}"
        return CONTRADICTED, [reason]
    won = {improved for improved, side in sides.items() if side.won[-1]}
    if not won:
        withheld = any(side.wealth.decisive[-1] for side in sides.values())
        reason = "The judge's scores show a difference that the labels do not back. Label more rows."
        return INCONCLUSIVE, [reason] if withheld else []
    if label_shift:
        return "better" if True in won else "worse", []
    reason = "Another group got worse." if len(won) == 2 else "Overall accuracy may have moved either way."
    return "some group improved" if True in won else "some group got worse", [reason]


def _notes(coding: ScoreBins | Groups, rows: pd.DataFrame) -> list[str]:
    if isinstance(coding, Groups):
        notes = [f"Groups: {counted(coding.values, 'value')} of column {coding.column!r}."]
    elif coding.column is None or not len(coding.cuts):
        notes = ["No judge's scores vary on the baseline, so labels alone are used."]
    else:
        cuts = ", ".join(f"{cut:.4g}" for cut in coding.cuts)
        failed = "; failed scores count as the lowest" if rows[coding.column].isna().any() else ""
        first = ", the first judge," if len(judge_columns(rows)) > 1 else ""
        notes = [f"Column {coding.column!r}{first} is binned at {cuts}{failed}."]
    return [
        *notes,
        "The interval uses labels alone, so it can include 0 beside a win.",
        "Estimating the baseline uses half of the error rate, so p never falls below that half.",
    ]
