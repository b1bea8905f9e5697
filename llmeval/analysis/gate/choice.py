"""Choose among several candidates. The best of many equal ones looks better than it is."""

import math
from collections.abc import Sequence
from dataclasses import replace

from llmeval.analysis.gate.decision import WORST_FIRST, Decision
from llmeval.checks.check import Check
from llmeval.rows import ReadTable
from llmeval.text import counted, listing

# A candidate that tops this many, itself included, was probably picked for that.
_FEWEST_TO_CHOOSE_FROM = 3


def best_of(decisions: Sequence[Decision], checks: Sequence[Check]) -> Decision:
    """The decision with the best verdict and, among those, the greatest gain on the leading check."""
    number, leading = _leading(checks)

    def merit(decision: Decision) -> tuple[int, float]:
        change = decision.checks.loc[decision.checks["check"] == number, "estimate"].mean()
        gain = -change if leading.lower_is_better else change
        return WORST_FIRST.index(decision.verdict), -math.inf if math.isnan(gain) else gain

    best = max(sorted(decisions, key=lambda decision: decision.candidate), key=merit)
    note = (
        f"{best.candidate} is the best of {counted(len(decisions), 'candidate')} by its verdict and then by "
        f"{leading.title}. The intervals are wider, to allow for that choice."
    )
    if also := [other.candidate for other in decisions if other.verdict == "pass" and other is not best]:
        note += f" Also passed: {listing(also)}."
    return replace(best, notes=(note, *best.notes))


def pointer_to_the_choice(read: ReadTable, decision: Decision, checks: Sequence[Check]) -> list[str]:
    """A caution, if the one candidate that was named has the best score of several in the table."""
    if len({*read.models} - {decision.baseline}) < _FEWEST_TO_CHOOSE_FROM or decision.verdict == "fail":
        return []
    leading = _leading(checks)[1]
    means = read.mean_by_model(leading.metric).dropna()
    means = means[means.index != decision.baseline]
    best = means.min() if leading.lower_is_better else means.max()
    if len(means) < _FEWEST_TO_CHOOSE_FROM or means.get(decision.candidate) != best:
        return []
    return [
        f"{decision.candidate} has the best {leading.title} of {len(means):,} candidates in this table. "
        "If that is why you chose it, the verdict is too hopeful. Name them all, each with its own "
        "--candidate, and the gate allows for the choice."
    ]


def _leading(checks: Sequence[Check]) -> tuple[int, Check]:
    """The first check on the label as a whole, or else the first of all; and its number."""
    numbered = list(enumerate(checks, 1))
    return min(numbered, key=lambda entry: (entry[1].metric != "label", entry[1].by is not None))
