"""The one way from rows to a verdict, for tables, stopped tables and live experiments."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from llmeval.checks.check import Check
from llmeval.checks.effect import Effect, Looks, Measurable, Measurement, Outcome
from llmeval.errors import InputError

SILENCED_ALARM = "The values that are missing or in doubt could hide a loss that would raise the alarm."


def evaluate(check: Check, rows: Measurable, looks: Looks) -> Effect:
    """Decide one check. The verdict holds under each reading of the rows, whatever their missing values are.

    Raises InputError if the rows allow no interval.
    """
    first, cases = _with_missing_at_their_worst(check, rows, looks)
    account, notes = rows.account, list(first.notes)
    if rows.n_missing:
        cost = abs(cases[-1].estimate - cases[0].estimate)
        account = account.pricing_missing_values(cost)
        if 0 < cost < math.inf and not check.relative:
            notes.append(f"The missing values make the interval {float(f'{cost:.2g}'):,g} wider.")
    account = account.noting(first.findings)

    overall, n_missing = first, rows.n_missing
    for finding, reading in rows.second_readings():
        try:
            second, more_cases = _with_missing_at_their_worst(check, reading, looks)
        except InputError:  # A reading that allows no interval cannot back a verdict.
            second = _without_limits(first)
            more_cases = [second]
        alone = _joined(first, [first, second], check, looks)
        account = account.noting([replace(finding, width=_added_width(first, alone), second_reading=True)])
        overall = _joined(overall, [overall, second], check, looks)
        cases, n_missing = [*cases, *more_cases], max(n_missing, reading.n_missing)

    verdict = _verdict(check, overall)
    outcome = _outcome(check, verdict, [_verdict(check, case) for case in cases])
    if check.is_alarm and outcome == "undecided":
        notes.append(SILENCED_ALARM)
    found = replace(overall, findings=account.findings, notes=tuple(dict.fromkeys([*account.notes, *notes])))
    return Effect(**vars(found), verdict=verdict, outcome=outcome, n_missing=n_missing, account=account)


def _with_missing_at_their_worst(
    check: Check, rows: Measurable, looks: Looks
) -> tuple[Measurement, list[Measurement]]:
    """One reading's measurement, and the cases that it spans, the lowest first."""
    if not rows.n_missing:
        only = rows.measure(check, looks, "lowest")
        return only, [only]
    lowest, highest = cases = [rows.measure(check, looks, "lowest"), rows.measure(check, looks, "highest")]
    middle = replace(lowest, estimate=(lowest.estimate + highest.estimate) / 2)
    # Unless a failure has a value of its own, the estimate is that of the values that were seen.
    if rows.account.design.failures != "wrong" and not (check.pass_at or check.pass_all):
        with suppress(InputError):
            middle = rows.measure(check, looks, "left out")
    against = highest if check.lower_is_better else lowest
    middle = replace(middle, findings=against.findings, notes=against.notes)
    return _joined(middle, cases, check, looks), cases


def _joined(main: Measurement, cases: Sequence[Measurement], check: Check, looks: Looks) -> Measurement:
    """`main` with the interval that holds every case's, and with the weakest of their evidence."""
    low, high = min(case.low for case in cases), max(case.high for case in cases)
    weakest = max(cases, key=lambda case: (case.p_value, -(case.e_value or 0)))
    estimates = [case.estimate for case in cases]
    # Strong evidence of a rise in one case and of a fall in another is evidence of nothing.
    opposed = looks.alternative == "two-sided" and min(estimates) <= check.null <= max(estimates)
    e_value, estimate = weakest.e_value, float(np.clip(main.estimate, low, high))
    claims = {case.claim for case in cases}
    path = weakest.path
    if path is not None:
        paths = [case.path for case in cases if case.path is not None]
        lows, highs = (
            [np.interp(path["labels"], other["labels"], other[end]) for other in paths]
            for end in ("low", "high")
        )
        ends = np.min(lows, axis=0), np.max(highs, axis=0)
        path = path.assign(
            estimate=(path["estimate"] + estimate - weakest.estimate).clip(*ends),
            low=ends[0],
            high=ends[1],
            log_e_value=path["log_e_value"].clip(upper=0 if opposed else None),
        )
    return replace(
        main,
        estimate=estimate,
        low=low,
        high=high,
        p_value=1.0 if opposed else weakest.p_value,
        e_value=min(e_value, 1.0) if opposed and e_value is not None else e_value,
        first_crossing=None if opposed else weakest.first_crossing,
        path=path,
        effective_labels=main.effective_labels if (low, high) == (main.low, main.high) else None,
        claim=claims.pop() if len(claims) == 1 else "inconclusive",
    )


def _without_limits(like: Measurement) -> Measurement:
    e_value, claim = None if like.e_value is None else 1.0, like.claim and "inconclusive"
    return replace(
        like, low=-math.inf, high=math.inf, p_value=1.0, e_value=e_value, first_crossing=None, claim=claim
    )


def _added_width(narrow: Measurement, wide: Measurement) -> float:
    ends = ((wide.low, narrow.low), (narrow.high, wide.high))
    return sum(upper - lower for lower, upper in ends if upper != lower) + 0.0


def _verdict(check: Check, found: Measurement) -> str:
    return found.claim or check.verdict_for(found.low, found.high)


def _outcome(check: Check, verdict: str, verdicts_of_cases: Sequence[str]) -> Outcome:
    if verdict == "worse":
        return "fail"
    if check.is_alarm:
        # Missing values and second readings widen an interval, and must not silence an alarm by that.
        return "undecided" if "worse" in verdicts_of_cases else "pass"
    return "pass" if verdict in ("better", "not worse") else "undecided"
