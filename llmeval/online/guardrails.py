"""Checks on measures that every row has, such as latency, which may be looked at any time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.frozen import pair_weights, runs_of
from llmeval.checks.any_time import Served, ServedPair, level_of
from llmeval.checks.check import Check
from llmeval.checks.effect import Looks, Measurable, Outcome
from llmeval.checks.evaluate import evaluate
from llmeval.online.sample import unit_codes, unit_of
from llmeval.online.snapshot import Snapshot
from llmeval.online.tables import last_id
from llmeval.rows import Account, Finding
from llmeval.scores.directions import FAILURE_RATE
from llmeval.text import counted, decimal_style, span


@dataclass(frozen=True)
class Guardrail:
    """Where one check stands, on one `slice` of the traffic or on all of it (None).

    `estimate`, `low` and `high` are the candidate's value minus the `baseline`'s, in the measure's units.
    Rows with the same `unit` are one draw, and `n_missing` failed requests count at their worst.
    """

    metric: str
    requirement: str
    slice: str | None
    baseline: float
    estimate: float
    low: float
    high: float
    verdict: Outcome
    unit: str = "item"
    n_missing: int = 0

    @property
    def held_open(self) -> bool:
        """Whether it is undecided with an interval that the failed requests may leave without a limit."""
        unlimited = math.isinf(self.high - self.low) and not math.isnan(self.estimate)
        return self.verdict == "undecided" and self.n_missing > 0 and unlimited

    def __str__(self) -> str:
        name = self.metric if self.slice is None else f"{self.metric} for {self.slice}"
        state = {"pass": "holds", "fail": "is breached", "undecided": "is undecided"}[self.verdict]
        start = f"Guardrail on {name} ({self.requirement}) {state}"
        if math.isnan(self.estimate):
            lacking = (
                "too little traffic yet" if self.unit == "item" else f"too few values of {self.unit} yet"
            )
            return f"{start}: {lacking}."
        style = decimal_style(self.high - self.low)
        figures = (
            f"{start}. The baseline has {self.baseline:{style}}; difference {self.estimate:+{style}}, "
            f"interval {span(self.low, self.high, '+' + style)}."
        )
        if self.n_missing:
            return f"{figures} That allows for {counted(self.n_missing, 'failed request')}."
        return figures


@dataclass(frozen=True)
class _AlsoByUser(ServedPair):
    """Rows whose unit is not their user. A user's rows may lie in many units, so they get a reading too."""

    by_user: ServedPair

    def second_readings(self) -> Sequence[tuple[Finding, Measurable]]:
        n_rows = len(self.old.values) + len(self.new.values)
        return [(Finding("unit", n_rows, "Rows of the same user count as one draw."), self.by_user)]


def _weighted_rows(now: Snapshot, arm: int) -> tuple[list[Ints], Floats]:
    """Each model's rows, and every row's weight. Split traffic is balanced as it is for the labels."""
    columns, settings = now.columns, now.settings
    if settings.paired:
        rows, weight = list(columns.pairs(arm)), np.ones(len(columns.model))
    else:
        first = columns.first_rows() if now.draws_users else np.arange(len(columns.model))
        run = runs_of(columns.split[first], len(first) + 1, len(settings.arms))
        weight = pair_weights(run, columns.model[first], arm)
        if now.draws_users:
            weight = weight[columns.user] * columns.as_first_assigned()
        rows = [np.flatnonzero((columns.model == model) & (weight > 0)) for model in (0, arm)]
    if now.draws_users:
        for own in rows:
            weight[own] /= np.bincount(columns.user[own])[columns.user[own]]
    return rows, weight


def _guardrail(check: Check, name: str | None, rows: ServedPair, looks: Looks) -> Guardrail:
    baseline = level_of(check, rows.known_values(check, "left out")[0])
    # Any share of a baseline of 0 is a margin of 0.
    asked = replace(check, margin=0.0, relative=False) if check.relative and baseline == 0 else check
    effect = evaluate(asked, rows, looks)
    scale = abs(baseline) if asked.relative and math.isfinite(baseline) else 1.0
    estimate, low, high = scale * effect.estimate, scale * effect.low, scale * effect.high
    figures = (math.nan if math.isnan(estimate) else baseline, estimate, low, high)
    return Guardrail(
        check.title, check.requirement, name, *figures, effect.outcome, rows.account.unit, effect.n_missing
    )


def guardrails_of(now: Snapshot, arm: int) -> tuple[Guardrail, ...]:
    """A guardrail for each check and slice. All checks, slices and candidates share alpha."""
    if not now.settings.checks:
        return ()
    key = ("guardrails", arm, now.draws_users, last_id(now.db, "retries"))
    return now.columns.derived(key, lambda: tuple(_guardrails(now, arm)))


def _guardrails(now: Snapshot, arm: int) -> list[Guardrail]:
    settings, columns = now.settings, now.columns
    (rows, weight), everything = _weighted_rows(now, arm), np.arange(len(columns.model))
    unit = unit_of(now, everything, arm)
    by_user = columns.user if now.user_column else columns.item
    drawn_as = columns.user if now.draws_users else columns.item
    only_users = unit.column in (None, now.user_column)
    units = by_user if only_users else unit_codes(now, unit, everything, drawn_as)
    account = Account(unit.name, design=settings.design_of_rows(now.draws_users))
    per_check = Looks(settings.alpha, sequential=True).shared_by(
        len(settings.candidates) * len(settings.checks)
    )

    def served(metric: str, sides: Sequence[Ints]) -> ServedPair:
        # Whether a request failed is known of every request.
        values, failed = columns.measure(metric), columns.failed & (metric != FAILURE_RATE)
        old, new = (Served(values[own], weight[own], units[own], failed[own]) for own in sides)
        if only_users or not now.user_column:
            return ServedPair(old, new, account)
        again = ServedPair(
            replace(old, unit=by_user[sides[0]]), replace(new, unit=by_user[sides[1]]), account
        )
        return _AlsoByUser(old, new, account, again)

    found = []
    for check in settings.checks:
        codes, values = columns.slices(check.by) if check.by else (np.zeros_like(everything), [])
        names: Sequence[str | None] = [f"{check.by} {value}" for value in values] or (None,)
        for code, name in enumerate(names):
            sides = [own[codes[own] == code] for own in rows]
            found.append(
                _guardrail(check, name, served(check.metric, sides), per_check.shared_by(len(names)))
            )
    return found
