"""Checks on measures that every row has, such as latency, which may be looked at any time.

Such measures have no bounds to bet within, so these are asymptotic confidence sequences: a normal interval,
with the multiplier of Robbins' normal mixture in place of 1.96.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.live import pair_weights, runs_of
from llmeval.checks.check import Check
from llmeval.online.snapshot import Snapshot
from llmeval.text import decimal_style, span

_FEWEST_UNITS = 30  # Of each model. With fewer, the variance is too uncertain for a normal interval.
# The mixture is widest below this many units, where skew matters, and narrowest near ten times as many.
_MIXTURE_UNITS = 100


@dataclass(frozen=True)
class Guardrail:
    """Where one check stands, on one `slice` of the traffic or on all of it (None).

    `estimate`, `low` and `high` are the candidate's value minus the `baseline`'s, in the measure's units.
    """

    metric: str
    requirement: str
    slice: str | None
    baseline: float
    estimate: float
    low: float
    high: float
    verdict: Literal["pass", "fail", "undecided"]

    def __str__(self) -> str:
        name = self.metric if self.slice is None else f"{self.metric} for {self.slice}"
        state = {"pass": "holds", "fail": "is breached", "undecided": "is undecided"}[self.verdict]
        if math.isnan(self.estimate):
            return f"Guardrail on {name} ({self.requirement}) {state}: too little traffic yet."
        style = decimal_style(self.high - self.low)
        return (
            f"Guardrail on {name} ({self.requirement}) {state}. The baseline has {self.baseline:{style}}; "
            f"difference {self.estimate:+{style}}, interval {span(self.low, self.high, '+' + style)}."
        )


@dataclass(frozen=True)
class _Arm:
    """One model's rows: their values, their weights, which add up to 1, and their independent units."""

    values: Floats
    weight: Floats
    unit: Ints

    def influence(self, values: Floats, n_units: int) -> Floats:
        return np.asarray(np.bincount(self.unit, self.weight * (values - self.weight @ values), n_units))

    def quantile(self, level: float, multiplier: float) -> Floats:
        """The quantile between the ends of Woodruff's interval for it."""
        order = np.argsort(self.values)
        ordered, below = self.values[order], self.weight[order].cumsum()
        middle = ordered[below[:-1].searchsorted(level)]
        observed = np.sum(self.influence(1.0 * (self.values > middle), 0) ** 2)
        variance = max(float(observed), level * (1 - level) * float(self.weight @ self.weight))
        # The second term allows for the skew of a count of rare rows, as in Bernstein's inequality.
        reach = multiplier * math.sqrt(variance) + multiplier**2 * variance / (level * (1 - level)) / 6
        low, high = ordered[below[:-1].searchsorted([level - reach, level + reach])]
        return np.array([low if level > reach else -np.inf, middle, high if level + reach < 1 else np.inf])


def _interval(check: Check, old: _Arm, new: _Arm, factor: float, side_alpha: float) -> Floats:
    """The baseline's value, and the candidate's minus `factor` times that, with the ends of the latter."""
    sizes = [np.bincount(it.unit, it.weight) for it in (old, new)]
    n = min(1 / (it @ it) for it in sizes)
    if n < _FEWEST_UNITS:
        return np.array([np.nan, np.nan, -np.inf, np.inf])
    multiplier = math.sqrt(
        (1 + _MIXTURE_UNITS / n) * (math.log1p(n / _MIXTURE_UNITS) - 2 * math.log(side_alpha))
    )
    if check.quantile is not None:
        before, after = (it.quantile(check.quantile, multiplier) for it in (old, new))
        (old_down, old_up), (new_down, new_up) = factor * np.diff(before), np.diff(after)
        baseline, gap = before[1], after[1] - factor * before[1]
        return np.array(
            [baseline, gap, gap - math.hypot(new_down, old_up), gap + math.hypot(new_up, old_down)]
        )
    n_units, baseline = max(map(len, sizes)), old.weight @ old.values
    gap = new.weight @ new.values - factor * baseline
    influence = new.influence(new.values, n_units) - factor * old.influence(old.values, n_units)
    # A rare event that one model has not met yet shows no variance, so allow for one more extreme unit.
    means = [
        np.bincount(it.unit, it.weight * it.values)[size > 0] / size[size > 0]
        for it, size in zip((old, new), sizes, strict=True)
    ]
    extreme = np.ptp(np.concatenate([*means, check.bounds or ()]))
    if np.isin(old.values, (0, 1)).all() and np.isin(new.values, (0, 1)).all():
        extreme = 1.0
    half = multiplier * math.sqrt(influence @ influence + (extreme / n) ** 2)
    return np.array([baseline, gap, gap - half, gap + half])


def _weighted_rows(now: Snapshot, arm: int) -> tuple[list[Ints], Floats, Ints]:
    """Each model's rows, and every row's weight and unit. Split traffic is balanced as for the labels."""
    columns, settings = now.columns, now.settings
    unit = columns.user if now.user_column else columns.item
    if settings.paired:
        rows, weight = list(columns.pairs(arm).T), np.ones(len(unit))
    else:
        first = columns.first_rows() if now.unit else np.arange(len(unit))
        run = runs_of(columns.split[first], len(first) + 1, len(settings.arms))
        weight = pair_weights(run, columns.model[first], arm)
        if now.unit:
            weight = weight[unit] * columns.as_first_assigned()
        rows = [np.flatnonzero((columns.model == model) & (weight > 0)) for model in (0, arm)]
    for own in rows:
        weight[own] /= np.bincount(unit[own])[unit[own]] if now.unit else 1
    return rows, weight, unit


def _guardrail(check: Check, name: str | None, arms: list[_Arm], side_alpha: float) -> Guardrail:
    known = np.concatenate([it.values[~np.isnan(it.values)] for it in arms])
    worst = check.bounds or (known.min(initial=np.inf), known.max(initial=-np.inf))

    def interval(factor: float) -> Floats:
        """A failed request that lacks the measure counts as the most extreme value, for each end."""
        if not len(known) or not all(len(it.values) for it in arms):
            return np.array([np.nan, np.nan, -np.inf, np.inf])
        found = []
        for fills in (worst[::-1], worst)[: 1 + any(np.isnan(it.values).any() for it in arms)]:
            old, new = (
                _Arm(np.nan_to_num(it.values, nan=fill), it.weight, it.unit)
                for it, fill in zip(arms, fills, strict=True)
            )
            found.append(_interval(check, old, new, factor, side_alpha))
        return np.array([*np.mean(found, axis=0)[:2], found[0][2], found[-1][3]])

    baseline, estimate, low, high = interval(1).tolist()
    harm = 1 if check.lower_is_better else -1
    if check.relative:
        beyond = interval(1 + harm * math.copysign(check.margin, baseline))[2:] * harm
    else:
        beyond = np.array([low, high]) * harm - check.margin
    holds = check.is_alarm or beyond.max() < 0
    verdict: Literal["pass", "fail", "undecided"] = (
        "fail" if beyond.min() > 0 else "pass" if holds else "undecided"
    )
    return Guardrail(check.title, check.requirement, name, baseline, estimate, low, high, verdict)


def guardrails_of(now: Snapshot, arm: int) -> tuple[Guardrail, ...]:
    """All checks, slices and candidates share alpha."""
    if not now.settings.checks:
        return ()
    return now.columns.derived(("guardrails", arm, now.unit), lambda: _guardrails(now, arm))


def _guardrails(now: Snapshot, arm: int) -> tuple[Guardrail, ...]:
    settings = now.settings
    columns, (rows, weight, unit) = now.columns, _weighted_rows(now, arm)
    found = []
    for check in settings.checks:
        codes, names = columns.slices(check.by) if check.by else (np.zeros_like(unit), [])
        side_alpha = settings.alpha / (
            2 * len(settings.candidates) * len(settings.checks) * max(len(names), 1)
        )
        values = columns.measure(check.metric)
        for code, name in enumerate([f"{check.by} {it}" for it in names] or [None]):
            own = [it[codes[it] == code] for it in rows]
            arms = [_Arm(values[it], weight[it] / (weight[it].sum() or 1), unit[it]) for it in own]
            found.append(_guardrail(check, name, arms, side_alpha))
    return tuple(found)
