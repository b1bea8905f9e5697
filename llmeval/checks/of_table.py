"""A table's two models, as `evaluate` measures them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist

from llmeval.checks.any_time import any_time_multiplier
from llmeval.checks.change import MeanTest, change_in_mean, change_in_quantile, relative_change
from llmeval.checks.check import Check
from llmeval.checks.effect import Looks, Measurable, Measurement, Missing
from llmeval.checks.of_model import TableModel, require_values
from llmeval.checks.stopped import record_for, stopped_change
from llmeval.checks.tied import change_with_ties
from llmeval.errors import InputError
from llmeval.rows import (
    Account,
    Finding,
    Pair,
    Readings,
    Table,
    account_of,
    at_worst,
    doubting_shared_labels,
    hypothesis_of,
    n_missing,
    rater_shift,
    relevant_rows,
    view_codes,
)


@dataclass(frozen=True)
class TablePair:
    """The rows of the two models that the table's options name: a `Measurable`.

    `test` measures the change in a mean between rows whose values are all known or undrawn.
    """

    readings: Readings
    test: MeanTest = change_in_mean

    @cached_property
    def models(self) -> tuple[str, str]:
        return hypothesis_of(self.readings.first).models

    @cached_property
    def table(self) -> Table:
        rows = relevant_rows(self.readings.first, self.models)[0]
        if rows.asked.failures == "ignore" and record_for(rows, self.models):
            rows = rows.asking(failures="unknown")  # The bets need a value for every draw.
        return rows.without_idle_judges().asking(baseline=self.models[0], candidate=self.models[1])

    @cached_property
    def account(self) -> Account:
        return account_of(self.table)

    @cached_property
    def n_missing(self) -> int:
        return n_missing(self.table)

    def second_readings(self) -> Sequence[tuple[Finding, Measurable]]:
        others = [*self.readings.others, *doubting_shared_labels(self.table, self.models)]
        return [(finding, TablePair(Readings(table), self.test)) for finding, table in others]

    def measure(self, check: Check, looks: Looks, missing: Missing) -> Measurement:
        table = self.table.asking(
            alpha=looks.alpha,
            sequential=looks.sequential,
            alternative=looks.alternative,
            higher_is_better=not check.lower_is_better,
            margin=0.0 if check.relative or check.quantile else check.margin,
            pass_at=check.pass_at,
            pass_all=check.pass_all,
        )
        require_values(self.table)
        raised = {"lowest": self.models[:1], "highest": self.models[1:], "left out": None}[missing]
        measure = partial(self._of_known_values, check, raised)
        if check.quantile is not None or check.relative:
            return measure(table)
        if recorded := stopped_change(table, self.models, raised[0] if raised and self.n_missing else None):
            return _allowing_for_raters(check, table, recorded)
        found = None
        if (
            not table.asked.assume
            and view_codes(table) is not None
            and len(table.answered().count("model")) == 2
        ):
            found = change_with_ties(Pair.of(table), measure)
        found = found or measure(table)
        # After an early stop the interval is at a share of alpha, and the p-value must agree with it.
        return replace(found, p_value=min(found.p_value * looks.alpha / table.options.alpha, 1.0))

    def _of_known_values(self, check: Check, raised: Sequence[str] | None, rows: Table) -> Measurement:
        """The change with the `raised` model's missing values at their highest, or with None left out."""
        table = rows if raised is None else at_worst(rows, raised, for_quantile=check.quantile is not None)
        if check.quantile is not None:
            found = _on_pair(table, partial(change_in_quantile, check))
        elif check.relative:
            found = _on_pair(table, partial(relative_change, check))
        elif table.asked.assume or table.content_of(self.models[0]) <= table.content_of(self.models[1]):
            found = _on_pair(table, self.test)
        else:
            # Folds and replays are random, and must fall alike whichever model is called the baseline.
            found = _mirrored(_on_pair(_swapped(table), self.test))
        # No rater gave the values that stand in for missing ones.
        return _allowing_for_raters(check, rows, found)


def measurable(check: Check, readings: Readings) -> Measurable:
    """The rows as the check needs them: the candidate's against a limit, or else the pair's."""
    return TablePair(readings) if check.limit is None else TableModel(readings)


def _on_pair(table: Table, test: MeanTest) -> Measurement:
    pair = Pair.of(table)
    found = test(pair)
    return replace(found, findings=(*pair.findings, *found.findings), notes=(*pair.notes, *found.notes))


def _swapped(table: Table) -> Table:
    """The table with the same question asked of the baseline minus the candidate."""
    asked = table.asked
    return table.asking(
        baseline=asked.candidate,
        candidate=asked.baseline,
        higher_is_better=not asked.higher_is_better,
        alternative={"greater": "less", "less": "greater"}.get(asked.alternative, asked.alternative),
    )


def _mirrored(found: Measurement) -> Measurement:
    path = found.path
    if path is not None:
        path = path.assign(estimate=0 - path["estimate"], low=0 - path["high"], high=0 - path["low"])
    return replace(found, estimate=0 - found.estimate, low=0 - found.high, high=0 - found.low, path=path)


def _allowing_for_raters(check: Check, table: Table, found: Measurement) -> Measurement:
    """The measurement moved by what the raters could add, and widened by the error of that."""
    if not table.raters_differ:
        return found
    options = table.options
    size, se = rater_shift(table, hypothesis_of(table).models)
    if check.relative:
        level = abs(table.having("model", [options.baseline]).mean_label()) or math.nan
        size, se = size / level, se / level
    z = -NormalDist().inv_cdf(options.tail)
    multiplier = any_time_multiplier(max(found.n_labeled, 1), options.tail) if options.sequential else z
    estimate, distances = found.estimate + size, (found.estimate - found.low, found.high - found.estimate)
    down, up = (math.hypot(distance, multiplier * se) for distance in distances)
    if math.isnan(estimate + down + up):
        raise InputError("The raters' part in this change cannot be worked out.")
    # The p-value is that of a normal interval with the same end.
    gap = estimate - check.null
    tail = NormalDist().cdf(-z * abs(gap) / max(down if gap > 0 else up, 1e-300))
    p_value = max(found.p_value, min(tail * options.alpha / options.tail, 1.0))
    span = math.inf if check.relative or not options.bounds else options.bounds[1] - options.bounds[0]
    low, high = max(estimate - down, -span), min(estimate + up, span)
    return replace(
        found,
        estimate=estimate,
        low=low,
        high=high,
        p_value=p_value,
        e_value=found.e_value and min(found.e_value, 1 / max(p_value, 1e-300)),
        claim=found.claim and ("inconclusive" if low <= 0 <= high else found.claim),
    )
