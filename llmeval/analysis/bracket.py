"""One comparison from two: with the missing values making the difference lowest, and highest."""

from dataclasses import replace

import numpy as np

from llmeval.checks.comparison import Comparison


def bracket(lower: Comparison, upper: Comparison, seen: Comparison | None) -> Comparison:
    """Each end of the interval, and each verdict, must hold in the case that is worst for it.

    The estimate is that of the values `seen`, or without them the middle of the two cases.
    """
    middle = (lower.estimate + upper.estimate) / 2 if seen is None else seen.estimate
    against, favoured = (lower, upper) if lower.higher_is_better else (upper, lower)
    verdict = against.verdict
    if verdict not in ("better", "not worse") and verdict != favoured.verdict:
        verdict = "inconclusive"

    null, two_sided = lower.null_difference, lower.alternative == "two-sided"
    above = lower.alternative == "greater" or (two_sided and lower.estimate > null)
    tested = lower if above else upper
    open_question = two_sided and lower.estimate <= null <= upper.estimate
    path = tested.path
    if path is not None and lower.path is not None and upper.path is not None:
        low, high = (
            np.interp(path["labels"], it["labels"], it[end])
            for it, end in ((lower.path, "low"), (upper.path, "high"))
        )
        path = path.assign(
            estimate=(path["estimate"] + middle - tested.estimate).clip(low, high),
            low=low,
            high=high,
            log_e_value=path["log_e_value"].clip(upper=0 if open_question else None),
        )
    return replace(
        seen or lower,
        estimate=min(max(middle, lower.low), upper.high),
        low=lower.low,
        high=upper.high,
        verdict=verdict,
        p_value=1.0 if open_question else tested.p_value,
        e_value=tested.e_value and (min(tested.e_value, 1.0) if open_question else tested.e_value),
        first_crossing=None if open_question else tested.first_crossing,
        path=path,
        effective_labels=None,
        notes=against.notes,
    )
