"""Work out each row's chance of having been labeled. This is the one check that labels were drawn at random.

Each round counts, along every axis, the labels that the rates found so far would lead one to expect. The axis
on which the real labels stray furthest, by more than chance, is cut into strata that each get a rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.sampling.axes import POSITION, Axis, find_axes
from llmeval.sampling.drift import drift_p_value
from llmeval.sampling.series import Parts, Rows, Series, totals

# People combine few criteria when they choose what to label, and each round finds one.
_ROUNDS = 4
# Twice the log-likelihood ratio that a cut must reach: for a score with two values, and for one with many.
# Uniform labels reach them on about one score in twenty, and one in ten.
_EVIDENCE = (4.0, 8.0)
# Neighbouring cuts nearly coincide, so that any number of them behaves like this many separate tries.
_MOST_TRIES = 25
# The shares of tables with uniform labels that are suspect or worse, called uneven, and refused.
_SUSPECT_LEVEL, _UNEVEN_LEVEL, _REFUSAL_LEVEL = 0.1, 0.04, 0.001
# The log-likelihood ratio for a uniform draw at which recorded chances are disbelieved.
_DISBELIEVED = -math.log(_REFUSAL_LEVEL / 10)
# One label cannot give a stratum its rate.
_LEAST_LABELS = 2
_DECILE_PAIRS = (np.array(np.triu_indices(9, 1)) + 1) / 10
# A smaller range of rows without labels cannot move an estimate by much.
_SIZEABLE_SHARE = 0.02
# A range without labels is refused at these p-values: overall, and given the nearest labels on each side.
GAP_LEVEL, _LOCAL_GAP_LEVEL, _NEIGHBOURS = 1e-5, 1e-3, 15

# By axis, the rows' cells; and their chances before any factor.
_Placed = tuple[list[Ints], Floats]
_Factors = Sequence[tuple[Axis, Floats]]


@dataclass(frozen=True)
class Chances:
    """What is known of how a series' labels were drawn.

    `recorded` and `fitted` are the core rows' relative chances of a label, or None if equal. The fitted ones
    add the rates that were found along `axes`. `p_value` tests that there are no such rates anywhere in
    the table.
    """

    recorded: Floats | None
    factors: _Factors = ()
    fitted: Floats | None = None
    p_value: float = 1.0

    @property
    def axes(self) -> str:
        return " and ".join(dict.fromkeys(axis.column.name for axis, _ in self.factors))

    @property
    def uneven(self) -> bool:
        """Whether the labels depart from their recorded chances so clearly that every analysis must act."""
        return self.p_value < _UNEVEN_LEVEL

    @property
    def suspect(self) -> bool:
        """Whether they fall just short of that, so that an interval must allow for both readings."""
        return _UNEVEN_LEVEL <= self.p_value < _SUSPECT_LEVEL

    @property
    def beyond_doubt(self) -> bool:
        """Whether an analysis that cannot weight the labels must refuse them."""
        return self.p_value < _REFUSAL_LEVEL

    @property
    def note(self) -> str:
        if not self.uneven:
            return ""
        return f"The labels are spread unevenly over {self.axes}, and were weighted to match."


class _Strata(NamedTuple):
    """A rate for each cell of an axis, its evidence beyond what chance gives, and its own p-value."""

    rates: Floats
    evidence: float
    p_value: float


def find_chances(series: Series) -> Chances:
    """The rows' chances of a label, as recorded and as the labels' spread over the rows shows them.

    Raises InputError where a sizeable range of rows has no label, since no weight can stand for it.
    """
    core = series.core
    labeled = np.flatnonzero(~np.isnan(core.labels))
    if len(labeled) in (0, sum(series.collect(len))):
        return Chances(core.label_prob, fitted=core.label_prob)
    known = core[labeled]
    if known.place is not None and drift_p_value(series) > GAP_LEVEL:
        core = replace(core, place=None)
    axes, recorded = find_axes(series.columns, core, labeled), known.label_prob
    # Labels in one unit are not independent evidence of selection.
    per_label, worth = known.n_units / len(labeled), np.ones(len(labeled))
    mean_chance = math.nan if recorded is None else _mean_recorded_chance(series)
    everywhere = not math.isnan(mean_chance)
    if recorded is not None and not everywhere:
        # The chances cannot say how many labels to expect, so they weight the labels instead.
        worth = (1 / recorded).sum() / (1 / recorded**2).sum() / recorded
    observed = [axis.count(axis.read(core)[labeled], per_label * worth) for axis in axes]
    factors: list[tuple[Axis, Floats]] = []
    p_value, counter = 1.0, _Counter(series, axes, everywhere)
    for _ in range(_ROUNDS if len(axes) > 1 else len(axes)):
        counts = counter.expected(factors)
        expected = list(map(_as_labels, axes, observed, zip(*counts, strict=True)))
        found = [_best_strata(*cells, per_label) for cells in zip(axes, observed, expected, strict=True)]
        best = max(range(len(axes)), key=lambda index: round(found[index].evidence, 6))
        if not factors:
            for axis, seen, due in zip(axes, observed, expected, strict=True):
                _refuse_gaps(axis, seen, due, len(axes))
            # Bonferroni's bound over all axes and series, with most of the level on the axes that matter.
            shares = np.array([axis.place**-3 for axis in axes])
            p_values = np.array([strata.p_value for strata in found])
            p_value = series.siblings * float(np.min(p_values / shares) * shares.sum())
        if found[best].evidence <= 0:
            break
        factors.append((axes[best], found[best].rates))
    if (
        recorded is not None
        and not factors
        and per_label * np.log(recorded / mean_chance).sum() < -_DISBELIEVED
    ):
        raise InputError(
            "The labels do not follow their chances in label_prob: a uniform draw explains them far better. "
            "Correct that column, or remove it."
        )
    fitted = _with_rates(factors, core, core.label_prob)
    return Chances(core.label_prob, factors, fitted, min(p_value, 1.0) if factors else 1.0)


def _with_rates(factors: _Factors, rows: Rows, chance: Floats | None) -> Floats | None:
    """Each row's `chance` times its rate along each axis, or None if there is neither."""
    for axis, rates in factors:
        rate = rates[axis.cells(axis.read(rows))]
        chance = rate if chance is None else chance * rate
    return chance


def _as_labels(axis: Axis, observed: Floats, counts: Sequence[Floats]) -> Floats:
    expected: Floats = np.sum(counts, axis=0)
    if axis.column.predicts or axis.column.kind != "number":
        return expected * float(observed.sum() / expected.sum())
    # An item that other models lack has no gap to theirs, which says nothing about its own score.
    return np.append(expected[:-1] * observed[:-1].sum() / (expected[:-1].sum() or 1), observed[-1])


def _mean_recorded_chance(series: Series) -> float:
    """The mean of label_prob, or NaN if a row lacks it. Refuses a table in which many rows have 0."""

    def tally(rows: Rows) -> list[float]:
        chance = np.full(len(rows), np.nan) if rows.label_prob is None else rows.label_prob
        return [len(rows), (chance == 0).sum(), chance.sum()]

    size, never, total = np.sum(series.collect(tally), axis=0)
    if never >= _SIZEABLE_SHARE * size:
        raise InputError(
            f"{never / size:.0%} of the rows have a label_prob of 0, so no label speaks for them. A draw "
            "to compare two models passes over the items on which they are the same. For a model's own "
            "score, label a round of `llmeval select --goal estimate`. If the chance is only unknown, leave "
            "those cells empty."
        )
    return float(total / size)


@dataclass(frozen=True)
class _Counter:
    """Sums the rows' chances in the cells of each axis. Their label_prob counts if it is `recorded`."""

    series: Series
    axes: Sequence[Axis]
    recorded: bool

    def expected(self, factors: _Factors) -> list[list[Floats]]:
        """For each part of the series, the sums along each axis."""
        axes = self.axes
        if not factors and not self.recorded:
            return self.series.collect(lambda rows: [axis.count(axis.read(rows), None) for axis in axes])
        places = [next(at for at, axis in enumerate(axes) if axis is chosen) for chosen, _ in factors]

        def sums(part: _Placed) -> list[Floats]:
            cells, chance = part
            for at, (_, rates) in zip(places, factors, strict=True):
                chance = chance * rates[cells[at]]
            return [totals(own, chance, axis.size) for axis, own in zip(axes, cells, strict=True)]

        core, rest = self._placed
        return [sums(core), *rest.collect(sums)]

    @cached_property
    def _placed(self) -> tuple[_Placed, Parts[_Placed]]:
        """The cells and chances of the core rows, and those of the other parts.

        They are kept, since looking them up takes most of a round's time and all rounds have the same ones.
        """
        axes, recorded = self.axes, self.recorded

        def place(rows: Rows) -> _Placed:
            cells = [axis.cells(axis.read(rows)).astype(np.min_scalar_type(axis.size)) for axis in axes]
            return cells, rows.label_prob if recorded and rows.label_prob is not None else np.ones(len(rows))

        return place(self.series.core), self.series.rest.map(place).kept()


def _gap(axis: Axis, observed: Floats, expected: Floats, axis_count: int) -> int | None:
    """The cell that is too large to be without a label by chance, if there is one."""
    shares = np.where(observed == 0, expected, 0) / expected.sum()
    cell, tries = int(shares.argmax()), axis_count * np.count_nonzero(shares)
    if shares[cell] < _SIZEABLE_SHARE or tries * (1 - shares[cell]) ** observed.sum() > GAP_LEVEL:
        return None
    if axis.column.kind != "category" and cell < axis.size - 1:
        # Where labels are sparse anyway, a wide gap is no sign that its rows could not be drawn.
        for side in (np.arange(cell)[::-1], np.arange(cell + 1, axis.size - 1)):
            near = side[: np.searchsorted(observed[side].cumsum(), _NEIGHBOURS) + 1]
            labels, nearby = observed[near].sum(), expected[near].sum()
            if labels > 2 and tries * (nearby / (nearby + expected[cell])) ** labels > _LOCAL_GAP_LEVEL:
                return None
    return cell


def _refuse_gaps(axis: Axis, observed: Floats, expected: Floats, axis_count: int) -> None:
    cell = _gap(axis, observed, expected, axis_count)
    if cell is None:
        return
    if axis.quota:
        # A draw of whole clusters is not expected to meet the few that hold many rows.
        by_unit = observed * axis.nearest_edges
        by_unit *= observed.sum() / by_unit.sum()
        if _gap(axis, by_unit, expected * axis.nearest_edges, axis_count) is None:
            return
    share = expected[cell] / expected.sum()
    if axis.column.name == POSITION:
        raise InputError(
            f"A part of the file with {share:.0%} of the rows has no label, and the judge's scores differ "
            "along the file. Label rows drawn from all of it, or remove that part. If the labeled rows "
            "were drawn by their scores and then moved, give their chances in label_prob, or shuffle it."
        )
    remedy = "Label some of those rows, drawn at random."
    if axis.column.kind == "judge" and (cell == axis.size - 1 or not len(axis.edges)):
        remedy += " Or have that judge score labeled and unlabeled rows alike, or remove its column."
    raise InputError(
        f"No row with {axis.describe(cell)} has a label, though {share:.0%} of the labels would "
        f"be expected there. {remedy}"
    )


def _best_strata(axis: Axis, observed: Floats, expected: Floats, per_label: float) -> _Strata:
    """The rates along this axis that explain the labels best, of several ways to group its cells."""
    used = np.flatnonzero(expected > 0)
    cuts = max(len(used) - 1, 1)
    bar = min(_EVIDENCE[0] + 2 * math.log(cuts), _EVIDENCE[1]) + 4 * math.log(axis.place)
    stratify, tries = partial(_stratify, observed, expected, per_label), min(cuts, _MOST_TRIES)
    if axis.column.kind == "category" and cuts > 1:
        # Any levels look different once they are sorted by their rate, so that order needs more evidence.
        by_rate = used[np.argsort((observed[used] / expected[used]).round(9), kind="stable")]
        by_size = used[np.argsort(expected[used].round(9), kind="stable")]
        accounts = [
            stratify(by_rate, bar + cuts - 1, 2.0 ** min(cuts, 900)),
            stratify(by_size, bar + 2, tries),
        ]
    else:
        accounts = [stratify(used, bar, tries)]
    if axis.column.kind == "category":
        accounts.append(_quota(observed, expected, 1 / np.where(expected > 0, expected, 1), bar / 2))
    if axis.quota:
        accounts.append(_quota(observed, expected, axis.nearest_edges, bar / 2))
    best = max(accounts, key=lambda account: account.evidence)
    return best._replace(p_value=len(accounts) * min(account.p_value for account in accounts))


def _quota(observed: Floats, expected: Floats, rates: Floats, bar: float) -> _Strata:
    """The strata if every task, item or cluster got equally many labels.

    Nothing is fitted, so that needs less evidence.
    """
    rates = rates * expected.sum() / (rates @ expected)
    gain = float(2 * observed @ np.log(rates))
    return _Strata(rates, gain - bar, _tail(gain))


def _tail(gain: float) -> float:
    """The chance that uniform labels give one cut this much: the chi-squared tail."""
    return math.erfc(math.sqrt(max(gain, 0) / 2))


def _stratify(
    observed: Floats, expected: Floats, per_label: float, order: Ints, bar: float, tries: float
) -> _Strata:
    """The strata from cutting the cells in two, again and again, while the two sides' rates differ."""
    orders, rates, gains = [order], np.ones(len(observed)), list[float]()
    while orders:
        cells = orders.pop()
        gain, inside = _best_cut(observed[cells], expected[cells], _LEAST_LABELS * per_label)
        gains.append(gain)
        if gain > bar:
            orders += [cells[inside], np.delete(cells, inside)]
        else:
            # Up to one label more on each count keeps a very few rows from taking a huge weight.
            seen = observed[cells].sum()
            added = np.clip((8 * per_label - seen) / 6, 0, per_label)
            rates[cells] = (seen + added) / (expected[cells].sum() + added)
    return _Strata(rates, sum(max(gain - bar, 0) for gain in gains), tries * _tail(gains[0]))


def _best_cut(observed: Floats, expected: Floats, least: float) -> tuple[float, slice]:
    """The run of cells whose rate differs most from the others', after its evidence.

    It lies at an end, or between deciles.
    """
    seen, due = observed.cumsum(), expected.cumsum()
    total = seen[-1]
    due *= total / due[-1]
    firsts, lasts = due.searchsorted(_DECILE_PAIRS * total)
    inside = np.concatenate([seen, seen[lasts] - seen[firsts]])
    allowed = np.flatnonzero(abs(inside - total / 2) < total / 2 - least + 1e-9)
    if not len(allowed):
        return 0.0, slice(0)
    inside, due_inside = inside[allowed], np.concatenate([due, due[lasts] - due[firsts]])[allowed]
    outside = total - inside
    gains = 2 * (inside * np.log(inside / due_inside) + outside * np.log(outside / (total - due_inside)))
    # A run in the middle has two free ends, so chance gives it more.
    gains -= 3.0 * (allowed >= len(seen))
    best = allowed[gains.argmax()]
    pair = best - len(seen)
    return float(gains.max()), slice(best + 1) if pair < 0 else slice(firsts[pair] + 1, lasts[pair] + 1)
